//! Interrupts, lost terminals and crashes: the terminal is restored and no state is lost.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use super::operator::{CTRL_C, GATE, apply_to_the_gate, instance, open, two_members};
use crate::support::Estate;

fn finished_without_the_dashboard(estate: &Estate) {
    assert!(instance(estate, "network", "gate")["status"].is_null() && instance(estate, "app", "server").is_object());
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
}

#[test]
fn hammering_ctrl_c_stops_the_apply_and_saves_what_applied() {
    let estate = two_members();
    let mut pty = apply_to_the_gate(&estate);
    pty.press(&CTRL_C.repeat(5)).wait_for("Interrupted. What had applied is saved").wait_for("tainted").quit(130);
    assert!(instance(&estate, "network", "vpc").is_object() && instance(&estate, "app", "server").is_null());
}

#[test]
fn forcing_says_what_is_in_no_state() {
    let estate = two_members();
    estate.write("network/gate.tf", GATE);
    // Keeps the interrupt from the real binary.
    let deaf = estate.outside.join("tofu");
    fs::write(&deaf, "#!/bin/sh\n[ \"$1\" = apply ] || exec tofu \"$@\"\ntrap '' INT\ntofu \"$@\" &\nwait\n").unwrap();
    fs::set_permissions(&deaf, fs::Permissions::from_mode(0o755)).unwrap();
    let mut pty = open(&estate, &["--binary", deaf.to_str().unwrap()]);
    pty.approve().wait_for("Executing").press(CTRL_C).wait_for("F force").press("Fforce\r");
    pty.wait_for("may be in no state").wait_for("terraform_data.gate").quit(130).wait_for("Import or delete");
    assert!(!pty.screen().contains("Every state is written"));
}

#[test]
fn sigterm_stops_the_apply_and_quits() {
    let estate = two_members();
    apply_to_the_gate(&estate).signal(Signal::TERM).ends_with(130).is_restored();
    assert!(instance(&estate, "network", "vpc").is_object());
}

#[test]
fn ctrl_c_in_review_writes_nothing() {
    let estate = two_members();
    open(&estate, &[]).wait_for("a approve").press(CTRL_C).ends_with(130).is_restored();
    assert!(!estate.root.join("network/terraform.tfstate").exists());
}

#[test]
fn quitting_waits_for_the_apply() {
    let estate = two_members();
    let mut pty = apply_to_the_gate(&estate);
    pty.press("q").wait_for("Quitting once this apply has ended");
    estate.write("go", "");
    pty.ends_with(0).is_restored().wait_for("network");
    finished_without_the_dashboard(&estate);
}

#[test]
fn the_apply_outlives_the_terminal() {
    let estate = two_members();
    let mut pty = apply_to_the_gate(&estate);
    pty.hang_up();
    estate.write("go", "");
    pty.ends_with(0);
    finished_without_the_dashboard(&estate);
}

#[test]
#[cfg(debug_assertions)]
fn the_apply_outlives_a_panic() {
    let mut estate = two_members();
    estate.env.insert("TFCOMPOSE_PANIC_ON_F12".to_owned(), "1".to_owned());
    let mut pty = apply_to_the_gate(&estate);
    pty.press("\x1b[24~").wait_for("the dashboard crashed").is_restored();
    estate.write("go", "");
    pty.ends_with(0);
    finished_without_the_dashboard(&estate);
}

#[test]
#[cfg(debug_assertions)]
fn ctrl_c_still_stops_the_apply_after_a_panic() {
    let mut estate = two_members();
    estate.env.insert("TFCOMPOSE_PANIC_ON_F12".to_owned(), "1".to_owned());
    let mut pty = apply_to_the_gate(&estate);
    pty.press("\x1b[24~").wait_for("ctrl-c stops it").press(CTRL_C).ends_with(130).wait_for("Every state is written");
    assert!(instance(&estate, "network", "vpc").is_object() && instance(&estate, "app", "server").is_null());
}

#[test]
fn a_killed_run_is_offered_for_recovery() {
    let estate = two_members();
    apply_to_the_gate(&estate).signal(Signal::KILL).child.wait().unwrap();
    estate.write("go", "");
    open(&estate, &["--read-only"]).wait_for("left states unwritten").press("y").quit(1);
    assert!(instance(&estate, "app", "server").is_null());
    let mut pty = open(&estate, &[]);
    pty.wait_for("An earlier run did not finish").wait_for("y recover").press("y").wait_for("No changes.").quit(0);
    finished_without_the_dashboard(&estate);
}
