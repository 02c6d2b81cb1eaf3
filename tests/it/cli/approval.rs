//! What was reviewed is what applies.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::{NETWORK, member, pair, reads};
use crate::support::{BINARIES, Estate};

fn digest(estate: &Estate, args: &[&str]) -> String {
    let plan = estate.tfcompose(&[&["plan", "--json"], args].concat()).exits(0).json();
    plan["digest"].as_str().unwrap().to_owned()
}

/// Applied, and then given a variable that replaces the network and updates the app.
fn edited_pair() -> Estate {
    let estate = pair().applied();
    estate.write("network/terraform.tfvars", "cidr = \"10.1.0.0/16\"\n");
    estate
}

fn with_field(state: &str, pointer: &str, value: Value) -> String {
    let mut state: Value = serde_json::from_str(state).unwrap();
    *state.pointer_mut(pointer).unwrap() = value;
    state.to_string()
}

#[test]
fn a_saved_plan_is_private_and_applies_once() {
    for binary in BINARIES {
        let estate = pair();
        let file = estate.beside("saved");
        estate.tfcompose(&["plan", "--binary", binary, "--out", &file]).exits(0);
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(estate.states(), ["", ""]);

        estate.tfcompose(&["apply", "--binary", binary, &file]).exits(0).says("2 added");
        let states = estate.states();
        let vpc = estate.json("network/terraform.tfstate")["outputs"]["vpc_id"]["value"].clone();
        assert!(states[1].contains(vpc.as_str().unwrap()));

        estate.tfcompose(&["apply", "--binary", binary, &file]).exits(1).says("network").says("state");
        assert_eq!(estate.states(), states);
    }
}

#[test]
fn a_saved_plan_is_refused_once_anything_it_rests_on_has_changed() {
    let estate = edited_pair();
    let file = estate.beside("saved");
    estate.tfcompose(&["plan", "--out", &file]).exits(0);
    let state = estate.read("app/terraform.tfstate");
    let edits = [
        ("app/terraform.tfstate", with_field(&state, "/serial", json!(99)), "state"),
        ("app/terraform.tfstate", with_field(&state, "/lineage", json!("another")), "state"),
        ("app/terraform.tfstate", with_field(&state, "/resources/1/instances/0/attributes/id", json!("x")), "state"),
        ("network/main.tf", format!("{NETWORK}# edited\n"), "main.tf"),
        ("app/new.tf", "locals {}\n".to_owned(), "new.tf"),
        ("network/terraform.tfvars", "cidr = \"10.2.0.0/16\"\n".to_owned(), "network"),
        ("app/.terraform.lock.hcl", "# edited\n".to_owned(), "lock"),
    ];
    for (name, text, cause) in edits {
        let original = estate.read(name);
        estate.write(name, &text);
        let states = estate.states();
        estate.tfcompose(&["apply", &file]).exits(1).says(name.split('/').next().unwrap()).says(cause);
        assert_eq!(estate.states(), states, "{name}");
        match original.as_str() {
            "" => fs::remove_file(estate.root.join(name)).unwrap(),
            original => estate.write(name, original),
        }
    }
    let states = estate.states();
    estate.tfcompose(&["apply", &file, "--var", "cidr=10.3.0.0/16"]).exits(1).says("network").says("variable");
    estate.tfcompose(&["apply", &file, "--binary", "terraform"]).exits(1).says("terraform");
    estate.tfcompose(&["apply", &file, "--destroy"]).exits(1).says("--destroy cannot change a saved plan");
    assert_eq!(estate.states(), states);

    estate.tfcompose(&["apply", &file]).exits(0);
    assert!(estate.states()[0].contains("10.1.0.0/16"));
}

#[test]
fn a_saved_plan_remembers_its_options() {
    let estate = pair();
    let file = estate.beside("saved");
    estate.tfcompose(&["plan", "network", "--var", "cidr=10.7.0.0/16", "--out", &file]).exits(0);
    estate.tfcompose(&["apply", &file]).exits(0);
    let [network, app] = estate.states();
    assert!(network.contains("10.7.0.0/16") && app.is_empty());
}

#[test]
fn a_file_that_is_no_saved_plan_is_refused() {
    let estate = pair();
    estate.write("notes.txt", "not a plan");
    estate.tfcompose(&["apply", "notes.txt"]).exits(1).says("notes.txt");
    assert_eq!(estate.states(), ["", ""]);
}

#[test]
fn a_digest_and_a_saved_plan_hold_in_another_checkout() {
    let estate = edited_pair();
    let file = estate.beside("saved");
    let reviewed = digest(&estate, &["--out", &file]);
    for (copy, approval) in [("one", &["--digest", &reviewed][..]), ("two", &[&file])] {
        let copy = estate.beside(copy);
        estate.shell(&format!("mkdir {copy} && cp -r network app {copy}"));
        estate
            .tfcompose(&[&["apply", "-C", &copy], approval].concat())
            .exits(0)
            .says("1 added, 1 changed, 1 destroyed");
        assert!(fs::read_to_string(format!("{copy}/network/terraform.tfstate")).unwrap().contains("10.1.0.0/16"));
    }
    assert!(!estate.states()[0].contains("10.1.0.0/16"));
}

#[test]
fn a_digest_is_refused_once_the_plan_or_its_sources_differ() {
    let estate = edited_pair();
    let reviewed = digest(&estate, &[]);
    let refused = |args: &[&str]| {
        let states = estate.states();
        estate.tfcompose(&[&["apply", "--digest", &reviewed], args].concat()).exits(1).says("digest");
        assert_eq!(estate.states(), states);
    };
    refused(&["--var", "cidr=10.2.0.0/16"]);
    refused(&["--binary", "terraform"]);
    refused(&["--destroy"]);
    let state = estate.read("app/terraform.tfstate");
    let edits = [
        ("network/main.tf", format!("{NETWORK}# edited\n")),
        ("app/terraform.tfstate", with_field(&state, "/resources/1/instances/0/attributes/id", json!("x"))),
        ("app/.terraform.lock.hcl", "# edited\n".to_owned()),
    ];
    for (name, text) in edits {
        let original = estate.read(name);
        estate.write(name, &text);
        refused(&[]);
        estate.write(name, &original);
    }
}

#[test]
fn a_digest_or_a_saved_plan_covers_one_round() {
    let server = r#"resource "terraform_data" "server" {
  triggers_replace = data.terraform_remote_state.network.outputs.vpc_id
}"#;
    let estate = Estate::new(&[("network/main.tf", NETWORK), ("app/main.tf", &(reads("network") + server))]).applied();
    let file = estate.beside("saved");
    for (cidr, saved) in [("10.1.0.0/16", false), ("10.2.0.0/16", true)] {
        estate.write("network/terraform.tfvars", &format!("cidr = \"{cidr}\""));
        let before = estate.states();
        let plan = estate.tfcompose(&["plan", "--json", "--out", &file]).exits(0).json();
        assert!(member(&plan, "app")["deferred"].is_string(), "{plan:#}");
        let approval = if saved { vec![file.as_str()] } else { vec!["--digest", plan["digest"].as_str().unwrap()] };
        estate.tfcompose(&[vec!["apply"], approval].concat()).exits(2).says("Changes remain");
        let after = estate.states();
        assert!(after[0].contains(cidr) && after[1] == before[1]);
    }
}

#[test]
fn without_a_terminal_or_an_approval_apply_touches_nothing() {
    let estate = pair();
    estate.tfcompose(&["apply"]).exits(1).says("--auto-approve");
    estate.tfcompose(&["apply", "--digest", "9f3c2a1e"]).exits(1).says("64 hexadecimal digits");
    assert!(!estate.root.join(".tfcompose").exists());
}

#[test]
fn the_history_tells_who_approved_which_digest() {
    let estate = pair();
    let reviewed = digest(&estate, &[]);
    estate.tfcompose(&["apply", "--digest", &reviewed]).exits(0);
    let id = estate.tfcompose(&["runs", "--json"]).exits(0).json()["runs"][0]["run"].as_str().unwrap().to_owned();
    assert!(estate.tfcompose(&["runs"]).exits(0).stdout.contains(&reviewed[..8]));
    let run = estate.tfcompose(&["runs", &id]).exits(0).stdout;
    assert!(run.contains(&reviewed) && run.contains("approved by tester@") && run.contains("network"), "{run}");
    estate.tfcompose(&["runs", "nonesuch"]).exits(1).says("there is no run nonesuch");
    estate.tfcompose(&["recover"]).exits(0).says("Nothing is left to recover");
}
