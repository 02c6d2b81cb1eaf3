//! What the backends hold while a run is under way, which is all that is left if the machine is lost.

use super::{FIRST, GATE, finish, resource_names};
use crate::support::{BINARIES, Estate, wait_until};

fn is_stored(estate: &Estate, member: &str) -> bool {
    let state = serde_json::from_str(&estate.read(&format!("{member}/terraform.tfstate")));
    state.is_ok_and(|state| resource_names(&state) == ["first"])
}

fn a_finished_member_is_stored_while_another_is_slow(binary: &str, arguments: &[&str]) {
    let estate = Estate::new(&[("done/main.tf", FIRST), ("app/main.tf", &format!("{FIRST}{GATE}"))]);
    let child = estate.apply_up_to_the_gate(binary, arguments);
    wait_until("its state", || is_stored(&estate, "done"));
    estate.write("app/go", "");
    finish(child).exits(0);
    estate.stock(binary, "done", &["plan", "-detailed-exitcode"]).exits(0);
    assert!(!estate.read("done/terraform.tfstate").contains("checkpoint"));
    estate.assert_nothing_is_left();
}

#[test]
fn a_member_is_stored_while_its_composed_root_goes_on() {
    std::thread::scope(|scope| {
        for binary in BINARIES {
            scope.spawn(|| a_finished_member_is_stored_while_another_is_slow(binary, &[]));
        }
    });
}

#[test]
fn a_composed_root_is_stored_while_another_apply_goes_on() {
    a_finished_member_is_stored_while_another_is_slow("tofu", &["--exclude", "app:terraform_data.last"]);
}

#[test]
fn a_checkpoint_is_answered_after_the_run_is_killed() {
    for binary in BINARIES {
        let mut estate = Estate::new(&[("done/main.tf", FIRST), ("app/main.tf", &format!("{FIRST}{GATE}"))]);
        estate.env.insert("TF_HTTP_RETRY_MAX".into(), "0".into());
        let mut child = estate.apply_up_to_the_gate(binary, &[]);
        child.kill().unwrap();
        child.wait().unwrap();
        estate.write("app/go", "");
        estate.tfcompose(&["recover"]).exits(0);
        estate.tfcompose(&["plan", "--binary", binary, "--detailed-exitcode"]).exits(0);
    }
}

#[test]
fn a_failure_that_sends_no_event_does_not_leave_the_apply_waiting() {
    let checked = r#"resource "terraform_data" "checked" {
      lifecycle {
        precondition {
          condition     = terraform_data.first.id == ""
          error_message = "It is never so."
        }
      }
    }"#;
    let estate = Estate::new(&[("done/main.tf", FIRST), ("app/main.tf", &format!("{FIRST}{checked}"))]);
    estate.tfcompose(&["apply", "--auto-approve"]).exits(1).says("It is never so.");
    assert!(is_stored(&estate, "done") && is_stored(&estate, "app"));
}
