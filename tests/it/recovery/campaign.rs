//! Kills at random moments, and failing, slow and lost-reply requests, on local and S3 members.
//!
//! `TFCOMPOSE_SEEDS=0..200 scripts/test recovery::campaign -- --nocapture` is the full campaign.

use std::{
    collections::BTreeMap,
    fs,
    process::Child,
    sync::{Arc, Mutex},
    thread::sleep,
    time::Duration,
};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{finish, kill_children, processes_in};
use crate::{
    backends::{
        ours::Ours,
        place::Place,
        servers::{
            SEAWEEDFS,
            relay::{Fault, relay},
        },
    },
    support::{BINARIES, Estate, seeds, wait_until},
};

const LONGEST_DELAY: Duration = Duration::from_millis(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    None,
    Interrupt,
    HangUp,
    KillRun,
    KillRunAndUnderstudy,
    KillBinary,
    KillEverything,
}

const BLOWS: [Blow; 8] = [
    Blow::KillRun,
    Blow::Interrupt,
    Blow::KillEverything,
    Blow::None,
    Blow::KillBinary,
    Blow::KillRun,
    Blow::KillRunAndUnderstudy,
    Blow::HangUp,
];

/// Each object is a file, named for its member, its address and its id.
fn root(number: usize, places: &[Place], count: usize) -> String {
    let (read, input) = match number.checked_sub(1) {
        Some(upstream) => (places[upstream].read_as("up"), "data.terraform_remote_state.up.outputs.id"),
        None => (String::new(), "0"),
    };
    let make = format!(
        "touch '@ROOT@/objects/m{number} terraform_data.it[${{count.index}}] ${{self.id}}'; sleep 0.0${{count.index * 2}}"
    );
    format!(
        "{}{read}resource \"terraform_data\" \"it\" {{\ncount = {count}\ninput = {input}\nprovisioner \"local-exec\" {{ command = \"{make}\" }}\n}}\n\
         output \"id\" {{ value = terraform_data.it[{count} - 1].id }}\n",
        places[number].block()
    )
}

fn strike(child: &mut Child, blow: Blow) {
    let victims: &[&str] = match blow {
        Blow::KillRunAndUnderstudy => &["tfcompose"],
        Blow::KillBinary => &BINARIES,
        Blow::KillEverything => &["tfcompose", "tofu", "terraform"],
        _ => &[],
    };
    kill_children(child, victims);
    let signal = match blow {
        Blow::None | Blow::KillBinary => return,
        Blow::Interrupt => Signal::INT,
        Blow::HangUp => Signal::HUP,
        Blow::KillRun | Blow::KillRunAndUnderstudy | Blow::KillEverything => Signal::KILL,
    };
    let _ = kill_process(Pid::from_child(child), signal);
}

/// Answers how the run ended, and how many objects had to be listed for import.
fn trial(seed: u64, blow: Blow) -> (Option<i32>, usize) {
    let mut rng = Rng::with_seed(seed);
    let binary = rng.choice(BINARIES).unwrap();
    let weather: Arc<Mutex<Option<(Rng, u8)>>> = Arc::default();
    let forecast = weather.clone();
    let relay = relay(&SEAWEEDFS.url(), move |_| {
        let mut forecast = forecast.lock().unwrap();
        let (rng, percent) = forecast.as_mut()?;
        let faults = [Fault::Refuse(500), Fault::Refuse(403), Fault::LoseReply, Fault::Delay(LONGEST_DELAY)];
        (rng.u8(..100) < *percent).then(|| rng.choice(faults))?
    });
    let mut estate = Estate::new(&[("objects/.keep", "")]);
    let local = Place::local().with("path", estate.outside.join("m1.tfstate").to_str().unwrap());
    let places = [Place::s3().through(&relay), local, Place::s3().through(&relay)];
    estate.env.extend(places[0].env.clone());
    let write =
        |count| (0..3).for_each(|number| estate.write(&format!("m{number}/main.tf"), &root(number, &places, count)));
    let apply = ["apply", "--auto-approve", "--binary", binary, "--write-timeout", "1s"];
    if rng.u8(..3) > 0 {
        write(1);
        estate.tfcompose(&apply).exits(0);
    }
    write(4);

    let objects = || {
        fs::read_dir(estate.root.join("objects")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap())
    };
    let progress = || relay.asked(|_| true).len() + objects().count();
    let (start, made) = (progress(), objects().count());
    let (moment, percent) = (start + rng.usize(..30), rng.choice([0, 15, 40, 70]).unwrap());
    // Mostly the weather turns once something has been made, since that is when there is something to lose.
    let turns_early = rng.u8(..4) == 0;
    let mut child = estate.spawn(&apply);
    let mut struck = false;
    wait_until("the run to end", || {
        if turns_early || objects().count() > made {
            weather.lock().unwrap().get_or_insert_with(|| (rng.fork(), percent));
        }
        if !struck && progress() >= moment {
            sleep(Duration::from_millis(rng.u64(..60)));
            strike(&mut child, blow);
            struck = true;
        }
        child.try_wait().unwrap().is_some()
    });
    let ended = finish(child);
    sleep(LONGEST_DELAY * 2);

    let mut recovery = estate.spawn(&["recover", "--write-timeout", "1s"]);
    sleep(Duration::from_millis(rng.u64(..400)));
    strike(&mut recovery, rng.choice([Blow::None, Blow::KillRun]).unwrap());
    finish(recovery);
    *weather.lock().unwrap() = None;
    sleep(LONGEST_DELAY * 2);
    estate.tfcompose(&["recover"]).exits(0);
    wait_until("stray provisioners", || processes_in(&estate.root) == 0);
    estate.assert_nothing_is_left();

    let states = places.each_ref().map(|place| String::from_utf8(Ours::at(place).read().bytes.into()).unwrap());
    let reports =
        fs::read_dir(estate.root.join(".tfcompose/runs")).into_iter().flatten().map(|file| file.unwrap().path());
    let reports: Vec<Value> =
        reports.filter_map(|path| serde_json::from_slice(&fs::read(path).unwrap()).ok()).collect();
    let mut listed = 0;
    for object in objects().filter(|name| name != ".keep") {
        let [member, address, id] = object.split(' ').collect::<Vec<_>>()[..] else { panic!("{object}") };
        let is_object = |state: &&String| {
            let state: Value = serde_json::from_str(state).unwrap_or_default();
            let resources = state["resources"].as_array().into_iter().flatten();
            resources
                .flat_map(|resource| resource["instances"].as_array().unwrap())
                .any(|object| object["attributes"]["id"] == id)
        };
        let holders = states.iter().filter(is_object).count();
        let rows =
            reports.iter().flat_map(|report| report["members"].as_array().unwrap()).filter(|row| row["name"] == member);
        let mut lost = rows.flat_map(|row| row["to_import"].as_array().unwrap());
        let is_listed = lost.any(|lost| lost["address"] == address && (lost["id"] == id || lost["id"].is_null()));
        let is_stored = is_object(&&states[member[1..].parse::<usize>().unwrap()]);
        assert!(holders <= 1 && (is_stored || is_listed), "{object} is lost after:\n{}", ended.stderr);
        assert!(
            is_stored || matches!(blow, Blow::KillBinary | Blow::KillEverything),
            "{object} needs importing after:\n{}",
            ended.stderr
        );
        listed += usize::from(!is_stored);
    }
    estate.tfcompose(&apply).exits(0);
    estate.tfcompose(&["plan", "--detailed-exitcode", "--binary", binary]).exits(0);
    (ended.code, listed)
}

#[test]
fn no_object_is_lost_and_no_lock_is_left() {
    let mut tally = BTreeMap::<(Blow, Option<i32>), (usize, usize)>::new();
    for seed in seeds(0..8) {
        let blow = BLOWS[seed as usize % BLOWS.len()];
        let (code, listed) =
            std::panic::catch_unwind(|| trial(seed, blow)).unwrap_or_else(|_| panic!("seed {seed}, {blow:?}"));
        let (runs, imports) = tally.entry((blow, code)).or_default();
        (*runs, *imports) = (*runs + 1, *imports + listed);
    }
    tally.iter().for_each(|((blow, code), (runs, listed))| {
        eprintln!("{blow:?}, exit {code:?}: {runs} runs, {listed} objects listed for import")
    });
}
