//! Backends and locks through the real executable.

use std::{fs, path::Path, process::Stdio};

use serde_json::Value;

use super::{
    ours::{Ours, assert_has, parsed, spec, state},
    place::Place,
    servers::{
        CLOSED_PORT, SEAWEEDFS, gcs,
        http::Dialect,
        relay::{Fault, relay},
        web::Asked,
    },
};
use crate::support::{BINARIES, Estate, Ran, TFCOMPOSE, wait_until};

const APPLY: [&str; 2] = ["apply", "--auto-approve"];

/// Members `m0`, `m1`, ... in these places. Each adds its digit to the output of the one before.
fn chain(places: &[Place]) -> Estate {
    let mut estate = Estate::new(&[]);
    for (n, place) in places.iter().enumerate() {
        let (read, before) = match n {
            0 => (String::new(), ""),
            _ => (places[n - 1].read_as("before"), "${data.terraform_remote_state.before.outputs.value}"),
        };
        let body = format!(
            "resource \"terraform_data\" \"it\" {{ input = \"{before}{n}\" }}\n\
             output \"value\" {{ value = terraform_data.it.output }}\n"
        );
        estate.write(&format!("m{n}/main.tf"), &(place.block() + &read + &body));
        estate.env.extend(place.env.clone());
    }
    estate
}

/// Each member's lock, by `locks --json`.
fn locks(estate: &Estate) -> Vec<Value> {
    let document = estate.tfcompose(&["locks", "--json"]).exits(0).json();
    document["members"].as_array().unwrap().iter().map(|member| member["lock"].clone()).collect()
}

fn assert_unlocked(places: &[Place]) {
    assert!(places.iter().all(|place| Ours::at(place).holder().is_none()));
}

fn a_mixed_estate_applies_as_one(binary: &str) {
    let local = tempfile::tempdir().unwrap();
    let places = [
        Place::s3().with_table(),
        Place::gcs(),
        Place::azure(),
        Place::http(Dialect::GitLab),
        Place::pg(),
        Place::local().with("path", local.path().join("m5.tfstate").to_str().unwrap()),
    ];
    let estate = chain(&places);
    estate.tfcompose(&["apply", "--auto-approve", "--binary", binary, "--report", "report.json"]).exits(0);
    for member in estate.json("report.json")["members"].as_array().unwrap() {
        assert_eq!((&member["round"], &member["state"]), (&1.into(), &"written".into()), "{member}");
    }
    assert_eq!(parsed(&Ours::at(&places[5]).read())["outputs"]["value"]["value"], "012345");
    assert_unlocked(&places);
    for n in 0..places.len() {
        estate.stock(binary, &format!("m{n}"), &["init"]).exits(0);
        estate.stock(binary, &format!("m{n}"), &["plan", "-detailed-exitcode"]).exits(0);
    }
    estate.tfcompose(&["plan", "--detailed-exitcode", "--binary", binary]).exits(0);
}

#[test]
fn a_mixed_estate_applies_as_one_with_tofu() {
    a_mixed_estate_applies_as_one(BINARIES[0]);
}

#[test]
fn a_mixed_estate_applies_as_one_with_terraform() {
    a_mixed_estate_applies_as_one(BINARIES[1]);
}

#[test]
fn a_held_lock_is_listed_refuses_an_apply_and_is_released_by_its_id() {
    for held in [Place::s3(), Place::gcs(), Place::azure(), Place::http(Dialect::Plain), Place::pg()] {
        let places = [Place::s3(), held];
        let estate = chain(&places);
        estate.tfcompose(&APPLY).exits(0);
        let holder = Ours::at(&places[1]);
        holder.lock();

        let [Value::Null, lock] = &locks(&estate)[..] else { panic!("only the second member is locked") };
        let (id, who) = (lock["id"].as_str().unwrap(), lock["who"].as_str().unwrap());
        assert!(lock["created"].is_string(), "{lock}");
        estate.tfcompose(&["plan"]).exits(0);
        estate.tfcompose(&APPLY).exits(1).says("m1").says(who);
        assert_unlocked(&places[..1]);

        estate.tfcompose(&["unlock", "m1", "--id", "another"]).exits(1);
        assert_eq!(locks(&estate)[1], *lock);
        estate.tfcompose(&["unlock", "m1", "--id", id]).exits(0);
        assert_unlocked(&places);
    }
}

#[test]
fn a_lock_on_a_state_that_is_not_written_yet_does_not_stop_a_plan() {
    for place in [Place::gcs(), Place::azure()] {
        Ours::at(&place).lock();
        let estate = chain(&[place]);
        estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(2);
        estate.tfcompose(&APPLY).exits(1).says("ours@test");
    }
}

#[test]
fn planning_a_new_workspace_stores_no_state_for_it_or_the_default_one() {
    for binary in BINARIES {
        let places = [Place::gcs(), Place::azure()];
        let mut estate = chain(&places[..1]);
        estate.write("m1/main.tf", &places[1].block());
        estate.env.extend(places[1].env.clone());
        estate.env.insert("TF_WORKSPACE".into(), "prod".into());
        estate.tfcompose(&["plan", "--detailed-exitcode", "--binary", binary]).exits(2);
        for (place, workspace) in places.iter().flat_map(|place| [(place, "default"), (place, "prod")]) {
            let stored = Ours::open(&spec(place, &estate.root, workspace)).read();
            assert_eq!(stored.version, None, "{workspace} on {} with {binary}", place.kind);
        }
    }
}

#[test]
fn a_workspace_that_only_the_binary_finds_is_not_planned_as_new() {
    let store = gcs::serve();
    let is_ours = |asked: &Asked| asked.header("user-agent").starts_with("tfcompose/");
    let hiding = relay(&store.url, move |asked| {
        (is_ours(asked) && asked.path().ends_with("prod.tfstate")).then_some(Fault::Refuse(404))
    });
    let ours = Ours::open(&spec(&Place::gcs_on(&store), Path::new("/"), "prod"));
    ours.lock();
    ours.write(state(1), &ours.read()).unwrap();
    ours.unlock();
    for binary in BINARIES {
        let mut estate = chain(&[Place::gcs_on(&hiding)]);
        estate.env.insert("TF_WORKSPACE".into(), "prod".into());
        let plan = estate.tfcompose(&["plan", "--json", "--binary", binary]).exits(0).json();
        assert_eq!(plan["members"][0]["alone"], "the binary finds a state where tfcompose finds none", "{binary}");
    }
}

#[test]
fn the_type_of_a_setting_decides_whether_a_pair_is_an_expression() {
    let place = Place::s3();
    let pairs = format!("endpoints = '{}', key = '[\"{}\"]'", place.settings["endpoints"], place.text("key"));
    let ours = Ours::at(&place.clone().with("key", format!("[\"{}\"]", place.text("key"))));
    let estate = chain(&[place.without("endpoints").without("key")]);
    let member = format!("[members.m0]\nbackend_config = {{ {pairs} }}\n");
    estate.write("tfcompose.toml", &member);
    estate.tfcompose(&APPLY).exits(0);
    assert_eq!(parsed(&ours.read())["outputs"]["value"]["value"], "0");
    estate.write("tfcompose.toml", &(member + "alone = true\n"));
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
}

#[test]
fn an_apply_waits_for_a_lock_until_its_timeout() {
    let (place, s3) = (Place::s3(), relay(&SEAWEEDFS.url(), |_| None));
    let (estate, holder) = (chain(&[place.clone().through(&s3)]), Ours::at(&place));
    holder.lock();
    let refusal = estate.tfcompose(&["apply", "--auto-approve", "--lock-timeout", "1s"]).exits(1).stderr.to_lowercase();
    let error = refusal.lines().find(|line| line.starts_with("error")).unwrap();
    ["m0", "ours@test for ", "apply"].iter().for_each(|part| assert_has(error, part));

    let tries = || s3.asked(|asked| asked.path().ends_with(".tflock")).len();
    let before = tries();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| estate.tfcompose(&["apply", "--auto-approve", "--lock-timeout", "2m"]));
        wait_until("several tries", || tries() > before + 3);
        holder.unlock();
        waiting.join().unwrap().exits(0);
    });
    assert_eq!(parsed(&holder.read())["outputs"]["value"]["value"], "0");
}

#[test]
fn a_failing_store_is_named_and_the_other_members_stay_unlocked() {
    let closed = format!("http://127.0.0.1:{}", *CLOSED_PORT);
    let cases = [
        (Place::s3().with("access_key", "testkey").with("secret_key", "wrong-secret"), "SignatureDoesNotMatch"),
        (Place::gcs().with("bucket", "absent"), "bucket does not exist"),
        (Place::s3().with_endpoint("s3", closed).with("max_retries", 0), "refused"),
    ];
    for (broken, cause) in cases {
        let places = [Place::azure(), Place::s3(), broken];
        let failed = chain(&places).tfcompose(&APPLY).exits(1).says("m2").says(cause);
        assert!(!failed.stderr.contains("wrong-secret"));
        assert_unlocked(&places[..2]);
        assert!(Ours::at(&places[1]).read().bytes.is_empty());
    }
}

#[test]
fn a_member_with_an_unimplemented_setting_runs_alone() {
    let files = Estate::new(&[("a", ""), ("b", "")]);
    let places = [
        Place::s3().with("shared_config_files", serde_json::json!([files.root.join("a"), files.root.join("b")])),
        Place::s3(),
    ];
    let estate = chain(&places);
    let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
    assert_has(graph["members"][0]["alone"].as_str().unwrap(), "shared_config_files");
    estate.tfcompose(&APPLY).exits(0);
    assert_eq!(parsed(&Ours::at(&places[1]).read())["outputs"]["value"]["value"], "01");
}

/// Each run has a checkout of its own and three of four members. A member's provisioner takes a
/// marker that only one run can have, and every apply must build on the state of the one before.
#[test]
fn racing_runs_never_hold_one_member_at_once() {
    let places = [Place::s3(), Place::s3().without("use_lockfile").with_table(), Place::gcs(), Place::azure()];
    let markers = tempfile::tempdir().unwrap();
    let checkout = |run: usize| {
        let mut estate = Estate::new(&[]);
        for (n, place) in places.iter().enumerate().filter(|(n, _)| *n != run % places.len()) {
            let marker = markers.path().join(n.to_string()).display().to_string();
            let body = format!(
                "resource \"terraform_data\" \"run{run}\" {{\n  provisioner \"local-exec\" {{\n    \
                 command = \"mkdir {marker} && echo {run} >> {marker}.log && sleep 0.2 && rmdir {marker}\"\n  }}\n}}\n"
            );
            // Checkouts name their members in different orders.
            estate.write(&format!("m{}/main.tf", (n + run) % places.len()), &(place.block() + &body));
            estate.env.extend(place.env.clone());
        }
        estate
    };
    let checkouts: Vec<_> = (0..8).map(checkout).collect();
    let start = |estate: &Estate| {
        let mut command = estate.command(TFCOMPOSE, "", &["apply", "--auto-approve", "--lock-timeout", "5m"]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for run in checkouts.iter().map(start).collect::<Vec<_>>() {
        Ran::from(run.wait_with_output().unwrap()).exits(0);
    }
    assert_unlocked(&places);
    for (n, place) in places.iter().enumerate() {
        let log = fs::read_to_string(markers.path().join(format!("{n}.log"))).unwrap();
        let state = parsed(&Ours::at(place).read());
        assert_eq!(log.lines().count(), 6);
        assert_eq!(state["resources"][0]["name"], format!("run{}", log.lines().last().unwrap()));
        assert!(state["resources"].as_array().unwrap().len() == 1 && state["serial"].as_u64() >= Some(6), "{state}");
    }
}
