//! Reading an estate's files as the binaries and git would.

use crate::support::{Estate, TFCOMPOSE};

const ECHO: &str = "variable \"word\" { default = \"none\" }\noutput \"word\" { value = var.word }\n";

#[test]
fn a_second_backend_block_is_refused_unless_it_overrides() {
    let backend = |name: &str| format!("terraform {{\nbackend \"local\" {{ path = \"{name}.tfstate\" }}\n}}\n");
    let estate = Estate::new(&[("dev.tf", &backend("dev")), ("a_override.tf", &backend("mine"))]);
    assert_eq!(estate.tfcompose(&["graph", "--json"]).exits(0).json()["members"][0]["location"], "mine.tfstate");
    estate.write("prod.tf", &backend("prod"));
    estate.tfcompose(&["apply", "--auto-approve"]).exits(1).says("prod.tf:2").says("dev.tf");
}

#[test]
fn a_variable_file_that_is_a_pipe_serves_every_member() {
    for text in ["word = \"given\"", "{\"word\": \"given\"}"] {
        let estate = Estate::new(&[("a/main.tf", ECHO), ("b/main.tf", ECHO)]);
        let script = r#""$0" apply --auto-approve --var-file <(echo "$1")"#;
        estate.stock("bash", "", &["-c", script, TFCOMPOSE, text]).exits(0);
        for state in ["a/terraform.tfstate", "b/terraform.tfstate"] {
            assert_eq!(estate.json(state)["outputs"]["word"]["value"], "given", "{state}");
        }
    }
}
