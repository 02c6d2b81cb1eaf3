//! Reviewing and operating, through the real executable and binaries.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::*;

use super::operator::{APP, GATE, NETWORK, applied, instance, open, two_members};
use crate::support::{BINARIES, Estate, wait_until};

#[test]
fn from_plan_to_written_states() {
    for binary in BINARIES {
        let estate = two_members();
        let mut pty = open(&estate, &["--binary", binary]);
        pty.wait_for("a approve").press("jj").wait_for("Plan: app").wait_for("(known after apply)");
        pty.press("\rw").wait_for("Plan: network").wait_for("read by app");
        pty.approve().wait_for("Applied 2 changes. 2 states written.");

        let id = instance(&estate, "network", "vpc")["attributes"]["id"].as_str().unwrap().to_owned();
        assert_eq!(instance(&estate, "app", "server")["attributes"]["input"]["value"], id.as_str());
        pty.press("jj").wait_for("Result: app").wait_for(&format!("input  = \"{id}\""));
        assert!(pty.output().contains('\x07'));
        pty.press("p").wait_for("No changes.").quit(0).wait_for("2 added").wait_for("The last run:");
    }
}

#[test]
fn a_reader_that_replaces_waits_for_a_second_approval() {
    let estate =
        Estate::new(&[("network/main.tf", NETWORK), ("app/main.tf", &APP.replace("input =", "triggers_replace ="))]);
    let estate = applied(estate);
    let old = instance(&estate, "app", "server");
    let mut pty = open(&estate, &["--replace", "network:terraform_data.vpc"]);
    pty.wait_for("deferred").approve().wait_for("round 2").wait_for("a approve");
    assert_eq!(instance(&estate, "app", "server"), old);
    pty.approve().wait_for("2 states written").quit(0);
    assert_ne!(instance(&estate, "app", "server"), old);

    let mut pty = open(&estate, &["--replace", "network:terraform_data.vpc"]);
    pty.wait_for("i let in").press("i").wait_for("Destroys 2 objects").approve().wait_for("2 states written").quit(0);
}

#[test]
fn a_failure_is_shown_with_who_it_held_up_and_can_be_retried() {
    let estate = two_members();
    let flaky = "resource \"terraform_data\" \"flaky\" {\n  provisioner \"local-exec\" {\n    command = \"test -e ../mended\"\n  }\n}\n";
    estate.write("network/flaky.tf", flaky);
    let mut pty = open(&estate, &[]);
    pty.approve().wait_for("network failed, so app did not start").press("e").wait_for("network/flaky.tf:2");
    assert!(instance(&estate, "network", "vpc").is_object() && instance(&estate, "app", "server").is_null());

    estate.write("mended", "");
    pty.press("p").wait_for("tainted").approve().wait_for("2 states written").quit(0);
    assert!(instance(&estate, "app", "server").is_object());
}

#[test]
fn a_broken_member_is_dropped_with_its_readers() {
    let broken = NETWORK.replace("input", "inptu");
    let other = "terraform {\n  backend \"local\" {}\n}\nresource \"terraform_data\" \"zone\" {}\n";
    let local = "terraform {\n  backend \"local\" {}\n}\n";
    let estate = Estate::new(&[("network/main.tf", &(broken + local)), ("app/main.tf", APP), ("dns/main.tf", other)]);
    let mut pty = open(&estate, &[]);
    pty.wait_for("d drop").wait_for("network/main.tf:3");
    assert!(!pty.screen().contains("a approve"));
    pty.press("d").approve().wait_for("1 state written").quit(0);
    assert!(instance(&estate, "dns", "zone").is_object() && instance(&estate, "app", "server").is_null());
}

#[test]
fn a_plan_that_went_stale_is_not_applied() {
    let estate = two_members();
    let mut pty = open(&estate, &[]);
    pty.wait_for("a approve");
    estate.write("network/main.tf", &NETWORK.replace("10.0", "10.9"));
    pty.approve().wait_for("out of date").wait_for("p plan again");
    assert!(instance(&estate, "network", "vpc").is_null());
    pty.press("p").approve().wait_for("2 states written").quit(0);
    assert_eq!(instance(&estate, "network", "vpc")["attributes"]["input"]["value"], "10.9.0.0/16");
}

#[test]
fn a_held_lock_is_released_by_hand() {
    let estate = two_members();
    estate.write("network/gate.tf", GATE);
    let mut stock = estate.command("tofu", "network", &["apply", "-auto-approve"]);
    let mut stock = stock.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
    wait_until("the gate", || estate.root.join("waiting").exists());

    let mut pty = open(&estate, &[]);
    pty.wait_for("Cannot approve: network is locked by").press("u").wait_for("still running on this machine");
    pty.press("app\r").wait_for("That does not match");
    assert!(stock.try_wait().unwrap().is_none());
    pty.press("\x7f\x7f\x7fnetwork\r").wait_for("a approve");
    stock.wait().unwrap();
    pty.quit(0);
}

#[test]
fn missing_variables_are_asked_for() {
    let main = "variable \"token\" {\n  type      = string\n  sensitive = true\n}\nvariable \"zones\" {\n  type = list(string)\n}\n\
                resource \"terraform_data\" \"site\" {\n  input = [var.token, var.zones[1]]\n}\n";
    let estate = Estate::new(&[("site/main.tf", main)]);
    let mut pty = open(&estate, &[]);
    pty.wait_for("Variables with no value").press("typed-in-secret\r[\r\"a\",\r\"b\"]\x13");
    pty.approve().wait_for("1 state written").quit(0);
    assert_eq!(
        instance(&estate, "site", "site")["attributes"]["input"]["value"],
        serde_json::json!(["typed-in-secret", "b"])
    );
    assert!(!pty.output().contains("in-secret"));
}

#[test]
fn resources_are_targeted_replaced_and_destroyed_from_the_screen() {
    let estate = Estate::new(&[(
        "site/main.tf",
        "resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {}\n",
    )]);
    let mut pty = open(&estate, &[]);
    pty.wait_for("a approve").press("\rt").wait_for("[target]").press("p").wait_for("targeted");
    pty.approve().wait_for("Applied 1 change");
    let first = instance(&estate, "site", "a");
    assert!(first.is_object() && instance(&estate, "site", "b").is_null());

    pty.press("b").wait_for("Resources").press("Jr").wait_for("[replace]").press("p").wait_for("replacement requested");
    pty.approve().wait_for("Applied 1 change");
    assert_ne!(instance(&estate, "site", "a"), first);

    pty.press("P \r").wait_for("DESTROY").approve().wait_for("Applied 1 change").quit(0);
    assert!(instance(&estate, "site", "a").is_null());
}

#[test]
fn a_saved_plan_is_shown_and_planned_again_with_its_own_options() {
    let main = "variable \"size\" {}\nresource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {}\n";
    let mut estate = Estate::new(&[("site/main.tf", main)]);
    estate.env.insert("TF_VAR_size".to_owned(), "3".to_owned());
    let mut estate = applied(estate);
    estate.tfcompose(&["plan", "--destroy", "--target", "site:terraform_data.a", "--out", "../saved"]).exits(0);
    estate.env.remove("TF_VAR_size");

    let mut pty = open(&estate, &["--plan", "../saved"]);
    pty.wait_for("a approve").press("a").wait_for("Only these targets:").wait_for_no("a approve");
    pty.press("\x1b").wait_for("a approve");
    // The help hides the footer, so the next `a approve` is the new plan's.
    pty.press("?").wait_for_no("a approve").press("?p").approve().wait_for("Applied 1 change").quit(0);
    assert!(instance(&estate, "site", "a").is_null() && instance(&estate, "site", "b").is_object());
}

#[test]
fn keys_typed_ahead_approve_nothing() {
    let estate = two_members();
    let mut pty = open(&estate, &[]);
    pty.press("ay\ray").wait_for("a approve").press("ay").wait_for("y apply").quit(0);
    assert!(instance(&estate, "network", "vpc").is_null());
}

#[test]
fn read_only_applies_nothing() {
    let estate = two_members();
    let mut pty = open(&estate, &["--read-only"]);
    pty.wait_for("terraform_data.vpc").press("a").wait_for("This dashboard is read-only").press("y").quit(0);
    assert!(!pty.output().contains(" approve") && instance(&estate, "network", "vpc").is_null());
}

#[test]
fn the_editor_gets_the_terminal_and_the_line() {
    let mut estate = two_members();
    let editor = estate.outside.join("my editor");
    fs::write(&editor, "#!/bin/sh\necho \"editing $*\"\nread -r line\n").unwrap();
    fs::set_permissions(&editor, fs::Permissions::from_mode(0o755)).unwrap();
    estate.env.insert("EDITOR".to_owned(), format!("'{}' --wait", editor.display()));
    let mut pty = open(&estate, &[]);
    pty.wait_for("a approve").press("j\ro").wait_for("editing --wait +2 /").wait_for("network/main.tf").is_restored();
    pty.press("\r")
        .wait_for("a approve")
        .resize(30, 6)
        .wait_for("Too small")
        .resize(80, 24)
        .wait_for("a approve")
        .quit(0);
}

#[test]
fn a_secret_reaches_no_screen_clipboard_or_file_of_ours() {
    const SECRET: &str = "planted-7f3a9c";
    let vault = "variable \"token\" {\n  sensitive = true\n}\noutput \"token\" {\n  value     = var.token\n  sensitive = true\n}\n";
    let leaky = "resource \"terraform_data\" \"leaky\" {\n  input = \"url://${data.terraform_remote_state.network.outputs.token}@host\"\n  \
                 provisioner \"local-exec\" {\n    command = \"printf '\\\\033]0;owned\\\\007said %s' '${self.input}'; exit 1\"\n  }\n}\n";
    let mut estate = two_members();
    estate.write("network/vault.tf", vault);
    estate.write("app/leaky.tf", leaky);
    estate.env.insert("TF_VAR_token".to_owned(), SECRET.to_owned());

    let mut pty = open(&estate, &[]);
    pty.wait_for("a approve").press("-").wait_for("(sensitive)").press("/leaky\r-.C").wait_for("clipboard");
    pty.approve().wait_for("app failed").wait_for("p plan again").press("[").wait_for("Log: all").wait_for("said");
    pty.press("]e").wait_for("Result: app").press("Cb").wait_for("Resources").press("-").wait_for("url://").quit(1);

    let output = pty.output();
    let copied = output.split("\x1b]52;c;").skip(1).map(|rest| rest.split(['\x1b', '\x07']).next().unwrap());
    let copied: Vec<String> =
        copied.map(|text| String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()).collect();
    assert_eq!(copied.len(), 2);
    assert!(estate.read("app/terraform.tfstate").contains(SECRET));
    assert!(!output.contains("7f3a9c") && !copied.concat().contains(SECRET));
    assert!(!output.contains("\x1b]0;"));
    let found = estate.command("grep", "", &["-rl", SECRET, ".tfcompose"]).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{}", String::from_utf8_lossy(&found.stdout));
}

#[test]
fn the_demo_shows_a_real_plan_and_leaves_nothing_behind() {
    let mut estate = Estate::new(&[]);
    estate.env.insert("TMPDIR".to_owned(), estate.root.display().to_string());
    let mut pty = open(&estate, &["demo"]);
    pty.wait_for("a approve")
        .wait_for("Destroys 2 objects")
        .press("nn")
        .wait_for("Plan: database")
        .wait_for("(sensitive)");
    assert!(!pty.screen().contains("deferred") && !pty.output().contains("demo-only"));
    pty.quit(0);
    assert_eq!(fs::read_dir(&estate.root).unwrap().count(), 0);
}
