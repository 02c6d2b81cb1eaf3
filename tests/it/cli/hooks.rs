//! Hooks at the five moments.

use super::{member, pair};
use crate::support::Estate;

const MOMENTS: [&str; 5] = ["before_init", "before_plan", "after_plan", "before_apply", "after_apply"];

fn configure(estate: &Estate, shared: &str, of_app: &str) {
    estate.write("tfcompose.toml", &format!("[hooks]\n{shared}\n[members.network]\n[members.app]\n{of_app}\n"));
}

#[test]
fn hooks_run_in_order_in_the_member_s_directory_and_environment() {
    let estate = pair();
    let hooks = MOMENTS.map(|moment| format!("{moment} = 'echo {moment} ${{TEAM:-none}} >> trace'\n")).concat();
    configure(&estate, &hooks, "env = { TEAM = \"web\" }");
    estate.tfcompose(&["apply", "--auto-approve"]).exits(0);
    assert_eq!(estate.read("network/trace"), MOMENTS.map(|moment| format!("{moment} none\n")).concat());
    assert_eq!(estate.read("app/trace"), MOMENTS.map(|moment| format!("{moment} web\n")).concat());
}

#[test]
fn a_failing_hook_stops_the_run_and_only_the_last_comes_too_late() {
    for moment in MOMENTS {
        let estate = pair();
        configure(&estate, "", &format!("hooks.{moment} = 'echo \"no $((6 * 7))\"; exit 3'"));
        let report = estate.beside("report.json");
        estate.tfcompose(&["apply", "--auto-approve", "--report", &report]).exits(1).says("no 42").says(moment);
        let report = estate.json(&report);
        assert_eq!((&report["ok"], &report["failure"]["member"]), (&false.into(), &"app".into()), "{moment}");
        let written = moment == "after_apply";
        assert_eq!(estate.states().map(|state| !state.is_empty()), [written; 2], "{moment}");
        assert_eq!(member(&report, "network")["state"], if written { "written" } else { "unchanged" });
        assert_eq!(member(&report, "app")["lock_held"], false);
    }
}

#[test]
fn a_plan_that_a_hook_refuses_cannot_be_approved() {
    let estate = pair();
    configure(&estate, "", "hooks.after_plan = '! grep -q \\\"terraform_data.service \"$TFCOMPOSE_PLAN_JSON\"'");
    let plan = estate.tfcompose(&["plan", "--json", "--out", "saved"]).exits(1).json();
    assert!(plan["digest"].is_null() && plan["member"] == "app", "{plan:#}");
    assert!(!estate.root.join("saved").exists());
    assert!(!estate.tfcompose(&["plan"]).exits(1).stdout.contains("Digest"));
}
