//! A headless apply under signals, lost readers and rivals.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{ONE_RESOURCE, member};
use crate::support::{Estate, Ran, TFCOMPOSE, wait_until};

/// Its second resource is in flight from when `started` exists until `go` does.
pub fn gated() -> Estate {
    let gate = r#"
resource "terraform_data" "gate" {
  depends_on = [terraform_data.it]
  provisioner "local-exec" { command = "touch started; timeout 120 sh -c 'until [ -e go ]; do sleep 0.05; done'" }
}
"#;
    Estate::new(&[("app/main.tf", &format!("{ONE_RESOURCE}{gate}"))])
}

fn apply_up_to_the_gate(estate: &Estate, more: &[&str]) -> Child {
    let mut command = estate.command(TFCOMPOSE, "", &[&["apply", "--auto-approve"], more].concat());
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the gate", || estate.root.join("app/started").exists());
    child
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[track_caller]
fn assert_settled(estate: &Estate, resources: usize) {
    assert_eq!(estate.json("app/terraform.tfstate")["resources"].as_array().unwrap().len(), resources);
    assert!(member(&estate.tfcompose(&["locks", "--json"]).exits(0).json(), "app")["lock"].is_null());
}

#[test]
fn hammering_interrupts_once_and_forces_nothing() {
    let estate = gated();
    let child = apply_up_to_the_gate(&estate, &[]);
    for signal in [Signal::TERM, Signal::INT, Signal::INT, Signal::TERM] {
        kill_process(Pid::from_child(&child), signal).unwrap();
    }
    finish(child).exits(130).says("tainted").says("terraform_data.gate").says("Every state is written");
    assert_settled(&estate, 2);
}

#[test]
fn a_hang_up_lets_the_apply_finish() {
    let estate = gated();
    let child = apply_up_to_the_gate(&estate, &[]);
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    estate.write("app/go", "");
    finish(child).exits(0).says("2 added");
    assert_settled(&estate, 2);
}

#[test]
fn the_apply_finishes_without_its_readers() {
    let estate = gated();
    let mut child = apply_up_to_the_gate(&estate, &["--json"]);
    drop((child.stdout.take(), child.stderr.take()));
    estate.write("app/go", "");
    finish(child).exits(0);
    assert_settled(&estate, 2);
}

#[test]
fn a_slow_resource_is_not_met_with_silence() {
    let estate = gated();
    let mut child = apply_up_to_the_gate(&estate, &[]);
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("app: terraform_data.gate: still creating")));
    estate.write("app/go", "");
    finish(child).exits(0);
}

#[test]
fn a_blocked_pipe_does_not_hold_up_the_write() {
    let estate = gated();
    let chatty = r#"resource "terraform_data" "chatty" {
  depends_on = [terraform_data.gate]
  provisioner "local-exec" { command = "seq 5000" }
}"#;
    estate.write("app/chatty.tf", chatty);
    estate.write("app/go", "");
    let mut child = apply_up_to_the_gate(&estate, &["--json"]);
    wait_until("the state", || estate.read("app/terraform.tfstate").contains("chatty"));
    let last = BufReader::new(child.stdout.take().unwrap()).lines().last().unwrap().unwrap();
    assert!(last.contains(r#""type":"finished""#), "{last}");
    finish(child).exits(0);
}

#[test]
fn a_running_apply_shows_as_a_lock_and_keeps_a_second_one_out() {
    let estate = gated();
    let child = apply_up_to_the_gate(&estate, &[]);
    estate
        .tfcompose(&["apply", "--auto-approve"])
        .exits(1)
        .says("already applying")
        .says(&format!("pid {}", child.id()));
    let locks = estate.tfcompose(&["locks", "--json"]).exits(0).json();
    let lock = &member(&locks, "app")["lock"];
    assert!(["id", "who", "operation", "created"].iter().all(|key| lock[key].is_string()), "{lock}");
    let id = lock["id"].as_str().unwrap();
    assert!(estate.tfcompose(&["locks"]).exits(0).stdout.contains(id));
    estate.tfcompose(&["unlock", "app"]).exits(1).says("still running").says(&format!("unlock app --id {id}"));
    estate.tfcompose(&["unlock", "app", "--id", "another"]).exits(1).says("nothing was released");

    estate.tfcompose(&["unlock", "app", "--id", id]).exits(0).says("Released");
    finish(child).exits(130);
    assert_settled(&estate, 2);
    assert!(estate.tfcompose(&["runs"]).exits(0).stdout.contains("unlocked app"));
    estate.tfcompose(&["unlock", "app"]).exits(0).says("not locked");
}

#[test]
fn a_backend_that_uses_a_variable_can_be_unlocked_and_recovered() {
    let estate = gated();
    let backend = "terraform {\n  backend \"local\" { path = \"${var.file}.tfstate\" }\n}\n";
    estate.write("app/backend.tf", &format!("variable \"file\" {{ default = \"other\" }}\n{backend}"));
    let with_variable = |args: &[&str]| estate.tfcompose(&[args, &["--var", "file=terraform"]].concat());
    let child = apply_up_to_the_gate(&estate, &["--var", "file=terraform"]);
    let locks = with_variable(&["locks", "--json"]).exits(0).json();
    with_variable(&["unlock", "app"]).exits(1).says("with the same variables");
    with_variable(&["unlock", "app", "--id", member(&locks, "app")["lock"]["id"].as_str().unwrap()]).says("Released");
    finish(child).exits(130);

    estate.shell("rm app/started app/terraform.tfstate");
    let mut child = apply_up_to_the_gate(&estate, &["--var", "file=terraform"]);
    child.kill().unwrap();
    child.wait().unwrap();
    estate.write("app/go", "");
    assert_ne!(estate.tfcompose(&["recover"]).says("variables").code, Some(0));
    with_variable(&["recover"]).exits(0);
    with_variable(&["plan", "--detailed-exitcode"]).exits(0);
}
