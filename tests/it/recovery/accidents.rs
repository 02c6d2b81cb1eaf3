//! Processes that die at the worst moment.

use std::{fs, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use super::{FIRST, GATE, finish, kill_children, processes_in, resource_names};
use crate::{
    backends::{
        ours::{Ours, parsed},
        place::Place,
    },
    support::{BINARIES, Estate, wait_until},
};

/// The binaries send a snapshot when an operation ends at least 20 seconds after the first did.
const PAST_A_SNAPSHOT: &str = r#"
resource "terraform_data" "early" {}
resource "terraform_data" "first" {
  depends_on = [terraform_data.early]
  provisioner "local-exec" { command = "touch sleeping; sleep 21" }
}
"#;

fn on_s3(body: &str) -> (Estate, Place) {
    let place = Place::s3();
    let mut estate = Estate::new(&[("app/main.tf", &(place.block() + body))]);
    estate.env.extend(place.env.clone());
    (estate, place)
}

fn stored(place: &Place) -> serde_json::Value {
    parsed(&Ours::at(place).read())
}

fn composed_root(estate: &Estate) -> PathBuf {
    let run = fs::read_dir(estate.root.join(".tfcompose/work")).unwrap().next().unwrap().unwrap().path();
    fs::read_dir(run).unwrap().map(|entry| entry.unwrap().path()).find(|dir| dir.join("apply.jsonl").exists()).unwrap()
}

#[test]
fn a_stop_during_the_plan_leaves_nothing() {
    let slow = r#"data "external" "slow" { program = ["sh", "-c", "touch started; sleep 100"] }"#;
    for signal in [Signal::INT, Signal::HUP] {
        let (estate, place) = on_s3(&format!("{FIRST}{slow}"));
        let child = estate.apply_up_to_the_gate("tofu", &[]);
        assert_eq!(estate.locked_members(), ["app"]);
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(child).exits(130);
        wait_until("its processes to end", || processes_in(&estate.root) == 0);
        assert!(Ours::at(&place).read().bytes.is_empty());
        estate.assert_nothing_is_left();
    }
}

#[test]
fn after_a_kill_the_apply_finishes_and_recovery_waits_for_it() {
    for (binary, recovery) in
        BINARIES.into_iter().zip([&["recover"][..], &["apply", "--auto-approve", "--binary", "terraform"]])
    {
        let (estate, place) = on_s3(&format!("{FIRST}{GATE}"));
        let mut child = estate.apply_up_to_the_gate(binary, &[]);
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(estate.locked_members(), ["app"]);

        let log = || {
            fs::read_dir(estate.root.join(".tfcompose/logs"))
                .unwrap()
                .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
                .collect::<String>()
        };
        let recovering = estate.spawn(recovery);
        wait_until("recovery to wait", || log().contains("still running"));
        estate.write("app/go", "");
        finish(recovering).exits(0);
        assert_eq!(resource_names(&stored(&place)), ["first", "gate", "last"]);
        estate.assert_nothing_is_left();

        let before = Ours::at(&place).read().bytes;
        estate.tfcompose(&["recover"]).exits(0);
        assert_eq!(Ours::at(&place).read().bytes, before);
        assert!(estate.tfcompose(&["runs"]).exits(0).stdout.contains("interrupted"));
    }
}

#[test]
fn an_orphaned_apply_outlasts_its_next_snapshot() {
    let (estate, place) = on_s3(&format!("{PAST_A_SNAPSHOT}{GATE}"));
    estate.write("app/go", "");
    let mut child = estate.spawn(&["apply", "--auto-approve"]);
    wait_until("the slow resource", || estate.root.join("app/sleeping").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(resource_names(&stored(&place)), ["early", "first", "gate", "last"]);
    estate.assert_nothing_is_left();
}

#[test]
fn with_no_server_left_the_errored_state_is_written() {
    for binary in BINARIES {
        let (estate, place) = on_s3(&format!("{FIRST}{GATE}"));
        let mut child = estate.apply_up_to_the_gate(binary, &[]);
        kill_children(&child, &["tfcompose"]);
        child.kill().unwrap();
        child.wait().unwrap();
        estate.write("app/go", "");
        let errored = composed_root(&estate).join("errored.tfstate");
        wait_until("the binary to give up", || processes_in(&estate.root) == 0);

        // As a full disk would leave it.
        let whole = fs::read(&errored).unwrap();
        fs::write(&errored, &whole[..whole.len() / 2]).unwrap();
        estate.tfcompose(&["recover"]).exits(3).says("errored.tfstate cannot be read").says("terraform_data.gate");
        assert!(Ours::at(&place).read().bytes.is_empty());
        assert_eq!(estate.locked_members(), ["app"]);

        fs::write(&errored, whole).unwrap();
        estate.tfcompose(&["recover"]).exits(0);
        assert_eq!(resource_names(&stored(&place)), ["first", "gate", "last"]);
        estate.assert_nothing_is_left();
    }
}

#[test]
fn when_the_binary_dies_what_it_made_is_listed_and_nothing_stored_is_lost() {
    for binary in BINARIES {
        let estate = Estate::new(&[("app/main.tf", "resource \"terraform_data\" \"old\" {}")]);
        estate.tfcompose(&["apply", "--auto-approve", "--binary", binary]).exits(0);
        estate.write("app/new.tf", &format!("{FIRST}{GATE}"));
        let child = estate.apply_up_to_the_gate(binary, &["--report", "report.json"]);
        kill_children(&child, &[binary]);
        finish(child).exits(1).says("import");
        let lost = &estate.json("report.json")["members"][0]["to_import"];
        assert_eq!(
            (&lost[0]["address"], lost[0]["id"].as_str().map(str::len)),
            (&"terraform_data.first".into(), Some(36))
        );
        assert_eq!((&lost[1]["address"], &lost[1]["id"]), (&"terraform_data.gate".into(), &().into()));
        assert_eq!(resource_names(&estate.json("app/terraform.tfstate")), ["old"]);
        wait_until("its provisioner to end", || processes_in(&estate.root) == 0);
        estate.assert_nothing_is_left();
    }
}

#[test]
fn a_long_apply_passes_snapshots_on_and_the_last_survives_a_crash() {
    let (estate, place) = on_s3(&format!("{PAST_A_SNAPSHOT}{GATE}"));
    let child = estate.apply_up_to_the_gate("terraform", &[]);
    wait_until("a snapshot", || !Ours::at(&place).read().bytes.is_empty());
    assert_eq!(resource_names(&stored(&place)), ["early", "first"]);
    kill_children(&child, &["terraform"]);
    finish(child).exits(1);
    assert_eq!(resource_names(&stored(&place)), ["early", "first"]);
    estate.assert_nothing_is_left();
}

#[test]
fn a_local_state_that_changed_after_the_kill_is_not_overwritten() {
    let estate = Estate::new(&[("app/main.tf", &format!("{FIRST}{GATE}"))]);
    let mut child = estate.apply_up_to_the_gate("tofu", &[]);
    child.kill().unwrap();
    child.wait().unwrap();
    estate.write("app/go", "");
    estate.stock("tofu", "app", &["apply", "-auto-approve", "-target=terraform_data.first"]).exits(0);
    let theirs = estate.read("app/terraform.tfstate");
    for command in [&["recover"][..], &["apply", "--auto-approve"]] {
        estate.tfcompose(command).exits(3).says("stored: serial 1").says("3 objects").says("--discard app");
    }
    estate.tfcompose(&["recover", "--discard", "app"]).exits(0);
    assert_eq!(estate.read("app/terraform.tfstate"), theirs);
    estate.assert_nothing_is_left();
}

#[test]
fn recovery_in_another_workspace_writes_nothing_there() {
    let mut estate = Estate::new(&[("app/main.tf", &format!("{FIRST}{GATE}"))]);
    estate.env.insert("TF_WORKSPACE".into(), "staging".into());
    let mut child = estate.apply_up_to_the_gate("tofu", &[]);
    child.kill().unwrap();
    child.wait().unwrap();
    estate.write("app/go", "");
    estate.env.insert("TF_WORKSPACE".into(), "default".into());
    estate.tfcompose(&["recover"]).exits(1).says("staging").says("TF_WORKSPACE");
    assert_eq!(estate.read("app/terraform.tfstate"), "");
    estate.env.insert("TF_WORKSPACE".into(), "staging".into());
    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(resource_names(&estate.json("app/terraform.tfstate.d/staging/terraform.tfstate")).len(), 3);
}

#[test]
fn a_state_is_written_though_the_log_of_its_apply_is_lost() {
    let estate = Estate::new(&[("app/main.tf", &format!("{FIRST}{GATE}"))]);
    let mut child = estate.apply_up_to_the_gate("tofu", &[]);
    child.kill().unwrap();
    child.wait().unwrap();
    estate.write("app/go", "");
    wait_until("the apply", || processes_in(&estate.root) == 0);
    fs::write(composed_root(&estate).join("apply.jsonl"), "").unwrap();
    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(resource_names(&estate.json("app/terraform.tfstate")), ["first", "gate", "last"]);
}

#[test]
fn an_interrupt_still_arrives_after_a_hang_up() {
    let estate = Estate::new(&[("app/main.tf", &format!("{FIRST}{GATE}"))]);
    let child = estate.apply_up_to_the_gate("tofu", &[]);
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    assert_eq!(estate.locked_members(), ["app"]);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    finish(child).exits(130);
    assert_eq!(resource_names(&estate.json("app/terraform.tfstate")), ["first", "gate"]);
}

#[test]
fn members_fall_back_to_running_alone_in_order_when_a_linked_plan_crashes() {
    let crashes_once = r#"data "external" "crash" {
  program = ["sh", "-c", "if [ -e armed ]; then rm armed; kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); elif [ -e arm ]; then mv arm armed; fi; echo {}"]
}"#;
    let base = "variable \"v\" { default = 1 }\nresource \"terraform_data\" \"r\" { input = var.v }\noutput \"v\" { value = terraform_data.r.output }\n";
    let app = Place::local().with("path", "../base/terraform.tfstate").read_as("base")
        + "resource \"terraform_data\" \"r\" { input = data.terraform_remote_state.base.outputs.v }\n"
        + crashes_once;
    let estate = Estate::new(&[("base/main.tf", base), ("app/main.tf", &app)]);
    estate.tfcompose(&["apply", "--auto-approve"]).exits(0);
    estate.write("app/arm", "");
    estate.tfcompose(&["apply", "--auto-approve", "--var", "v=2", "--report", "report.json"]).exits(0);
    let report = estate.json("report.json");
    assert!(report["members"][0]["alone"].is_string() && report["members"][1]["round"] == 2, "{report}");
    estate.tfcompose(&["plan", "--var", "v=2", "--detailed-exitcode"]).exits(0);
    wait_until("its providers to end", || processes_in(&estate.root) == 0);
}

#[test]
fn a_recovery_that_is_repeated_keeps_the_list_of_what_to_import() {
    let estate = Estate::new(&[("app/main.tf", &format!("{FIRST}{GATE}"))]);
    let mut child = estate.apply_up_to_the_gate("tofu", &[]);
    kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
    kill_children(&child, &["tofu"]);
    child.kill().unwrap();
    child.wait().unwrap();
    estate.write("app/go", "");
    let path = composed_root(&estate).with_file_name("journal.json");
    let mut journal: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    estate.tfcompose(&["recover"]).exits(0).says("terraform_data.first");

    // As if that recovery had been killed just before it released the locks.
    journal["units"] = serde_json::json!([]);
    estate.write(path.to_str().unwrap(), &journal.to_string());
    estate.tfcompose(&["recover"]).exits(0).says("terraform_data.first");
}

#[test]
fn recovery_does_not_vouch_for_a_run_whose_files_are_gone() {
    let (estate, _place) = on_s3(&format!("{FIRST}{GATE}"));
    let mut child = estate.apply_up_to_the_gate("tofu", &[]);
    child.kill().unwrap();
    child.wait().unwrap();
    estate.write("app/go", "");
    wait_until("the apply to end", || processes_in(&estate.root) == 0);
    fs::remove_dir_all(estate.root.join(".tfcompose")).unwrap();
    estate.tfcompose(&["recover"]).exits(1).says("which this checkout has no record of").says("tfcompose unlock app");
}
