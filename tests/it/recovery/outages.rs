//! Backends that refuse a write.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{FIRST, finish, resource_names};
use crate::{
    backends::{
        ours::{Ours, parsed},
        place::Place,
        servers::{
            SEAWEEDFS,
            relay::{Fault, relay},
            web::{Asked, Web},
        },
    },
    support::{BINARIES, Estate, wait_until},
};

/// `network` is on S3, which refuses to take its state until it is mended. `app` is local and reads it.
struct Outage {
    place: Place,
    relay: Web,
    is_down: Arc<AtomicBool>,
}

fn writes_state(asked: &Asked) -> bool {
    asked.method == "PUT" && asked.path().ends_with(".tfstate")
}

impl Outage {
    fn new() -> Self {
        let is_down = Arc::new(AtomicBool::new(true));
        let down = is_down.clone();
        let relay = relay(&SEAWEEDFS.url(), move |asked| {
            (down.load(Ordering::SeqCst) && writes_state(asked)).then_some(Fault::Refuse(403))
        });
        Self { place: Place::s3().through(&relay), relay, is_down }
    }

    fn checkout(&self) -> Estate {
        let app = self.place.read_as("network")
            + r#"resource "terraform_data" "it" { input = data.terraform_remote_state.network.outputs.id }"#;
        let mut estate = Estate::new(&[("network/main.tf", &(self.place.block() + FIRST)), ("app/main.tf", &app)]);
        estate.env.extend(self.place.env.clone());
        estate
    }

    fn with_a_kept_state(&self) -> Estate {
        let estate = self.checkout();
        estate
            .tfcompose(&["apply", "--auto-approve", "--write-timeout", "1s", "--report", "report.json"])
            .exits(3)
            .says("tfcompose recover");
        self.is_down.store(false, Ordering::SeqCst);
        estate
    }

    fn stored_id(&self) -> serde_json::Value {
        parsed(&Ours::at(&self.place).read())["outputs"]["id"]["value"].clone()
    }
}

fn id_that_app_saw(estate: &Estate) -> serde_json::Value {
    estate.json("report.json")["members"][1]["resources"][0]["values"]["input"].clone()
}

#[test]
fn a_write_is_retried_until_the_backend_answers() {
    let outage = Outage::new();
    let estate = outage.checkout();
    let child = estate.spawn(&["apply", "--auto-approve"]);
    wait_until("a retry", || outage.relay.asked(writes_state).len() >= 2);
    assert_eq!(resource_names(&estate.json("app/terraform.tfstate")), ["it"]);
    outage.is_down.store(false, Ordering::SeqCst);
    finish(child).exits(0).says("retry");
    assert!(outage.stored_id().is_string());
    estate.assert_nothing_is_left();
}

#[test]
fn an_unwritten_state_is_kept_under_its_lock_until_recover() {
    let outage = Outage::new();
    let estate = outage.with_a_kept_state();
    let report = estate.json("report.json");
    let (network, app) = (&report["members"][0], &report["members"][1]);
    assert_eq!((&network["state"], &network["lock_held"]), (&"not-written".into(), &true.into()));
    assert_eq!((&app["state"], &app["lock_held"]), (&"written".into(), &false.into()));
    let kept = serde_json::from_slice(&fs::read(network["kept"].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(resource_names(&kept), ["first"]);
    assert!(estate.tfcompose(&["locks"]).exits(0).stdout.contains("guards a kept state"));

    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(outage.stored_id(), id_that_app_saw(&estate));
    estate.assert_nothing_is_left();
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
}

#[test]
fn a_silent_backend_is_not_waited_for_past_the_write_timeout() {
    let is_frozen = Arc::new(AtomicBool::new(true));
    let frozen = is_frozen.clone();
    let relay = relay(&SEAWEEDFS.url(), move |asked| {
        (frozen.load(Ordering::SeqCst) && writes_state(asked)).then(|| {
            wait_until("the thaw", || !frozen.load(Ordering::SeqCst));
            Fault::Refuse(503)
        })
    });
    let outage = Outage { place: Place::s3().through(&relay), relay, is_down: is_frozen };
    let estate = outage.with_a_kept_state();
    assert_eq!(outage.relay.asked(writes_state).len(), 1);
    let report = estate.json("report.json");
    assert!(report["members"][0]["error"].as_str().unwrap().contains("its backend gave no answer"), "{report}");
    assert_eq!(report["members"][1]["state"], "written");
    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(outage.stored_id(), id_that_app_saw(&estate));
    estate.assert_nothing_is_left();
}

#[test]
fn a_backend_without_a_lock_is_pointed_out_when_its_member_would_change() {
    const WARNING: &str = "no lock is configured for app";
    let place = Place::s3().without("use_lockfile");
    let mut estate = Estate::new(&[("app/main.tf", &(place.block() + FIRST))]);
    estate.env.extend(place.env.clone());
    estate.tfcompose(&["apply", "--auto-approve"]).exits(0).says(WARNING);
    assert!(!estate.tfcompose(&["plan"]).exits(0).stderr.contains(WARNING));
}

#[test]
fn another_machine_takes_the_lock_over_and_writes_the_kept_state_first() {
    let outage = Outage::new();
    let (here, there) = (outage.with_a_kept_state(), outage.checkout());
    there.write("network/more.tf", r#"resource "terraform_data" "more" {}"#);
    there.tfcompose(&["apply", "--auto-approve", "network"]).exits(0).says("kept");
    assert_eq!(outage.stored_id(), id_that_app_saw(&here));
    there.assert_nothing_is_left();

    here.tfcompose(&["recover"]).exits(0).says("dealt with elsewhere");
    assert_eq!(resource_names(&parsed(&Ours::at(&outage.place).read())), ["first", "more"]);
    here.assert_nothing_is_left();
}

#[test]
fn a_kept_state_never_replaces_one_that_it_did_not_come_from() {
    let outage = Outage::new();
    let (_here, there) = (outage.with_a_kept_state(), outage.checkout());
    there.stock("tofu", "network", &["init"]).exits(0);
    there.stock("tofu", "network", &["apply", "-auto-approve", "-lock=false"]).exits(0);
    let theirs = outage.stored_id();
    there.tfcompose(&["apply", "--auto-approve"]).exits(3).says("stored: serial").says("kept:   serial");
    assert_eq!((outage.stored_id(), there.locked_members()), (theirs.clone(), vec!["network".into()]));
    there.tfcompose(&["recover", "--discard", "network"]).exits(0);
    assert_eq!(outage.stored_id(), theirs);
    there.assert_nothing_is_left();
}

#[test]
fn a_kept_state_follows_its_location_and_not_its_name() {
    let outage = Outage::new();
    let mut estate = outage.with_a_kept_state();
    estate.env.insert("TF_WORKSPACE".into(), "other".into());
    estate.tfcompose(&["plan", "network"]).exits(0);
    estate.tfcompose(&["recover"]).exits(3).says("no member is there now");
    estate.env.remove("TF_WORKSPACE");
    fs::rename(estate.root.join("network"), estate.root.join("renamed")).unwrap();
    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(outage.stored_id(), id_that_app_saw(&estate));
    estate.assert_nothing_is_left();
}

#[test]
fn what_the_stock_binary_could_not_write_for_a_member_alone_is_kept_too() {
    let outage = Outage::new();
    let estate = outage.checkout();
    estate.write("tfcompose.toml", "[members.network]\nalone = true");
    estate.tfcompose(&["apply", "--auto-approve"]).exits(3);
    outage.is_down.store(false, Ordering::SeqCst);
    estate.tfcompose(&["recover"]).exits(0);
    assert!(outage.stored_id().is_string());
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
}

#[test]
fn planning_a_workspace_that_does_not_exist_writes_nothing_and_says_so() {
    for binary in BINARIES {
        let s3 = relay(&SEAWEEDFS.url(), |_| None);
        let place = Place::s3().through(&s3);
        let mut estate = Estate::new(&[("app/main.tf", &(place.block() + "resource \"random_pet\" \"r\" {}"))]);
        estate.env.extend(place.env.clone());
        estate.tfcompose(&["apply", "--auto-approve", "--binary", binary]).exits(0);
        let writes = || s3.asked(|asked| asked.method == "PUT").len();
        let before = writes();
        estate.write("tfcompose.toml", "[members.app]\nworkspace = \"prdo\"");
        let plan =
            estate.tfcompose(&["plan", "--binary", binary]).exits(0).says("the workspace `prdo` has no state yet");
        assert!(!plan.stdout.contains("alone"), "{}", plan.stdout);
        assert_eq!(writes(), before);
    }
}
