//! The user's environment, earlier `init`s, and provider packages.

use std::fs;

use super::BASE;
use crate::support::{BINARIES, Estate};

const ECHO: &str =
    "variable \"word\" { default = \"none\" }\noutput \"all\" { value = \"${var.word} ${terraform.workspace}\" }\n";
const UUID: &str = "resource \"random_uuid\" \"r\" {}\n";

fn with_env(files: &[(&str, &str)], env: &[(&str, &str)]) -> Estate {
    let mut estate = Estate::new(files);
    estate.env.extend(env.iter().map(|(name, value)| ((*name).into(), (*value).into())));
    estate
}

#[test]
fn injected_arguments_are_honoured_per_member_or_refused() {
    let env = [
        ("TF_CLI_ARGS", "-no-color"),
        ("TF_CLI_ARGS_plan", "-var-file 'my vars' -parallelism=2"),
        ("TF_WORKSPACE", "blue"),
        ("TF_DATA_DIR", ".data"),
        ("TF_LOG", "trace"),
    ];
    let mut estate = with_env(
        &[("a/main.tf", ECHO), ("a/my vars", "word = \"one\""), ("b/main.tf", ECHO), ("b/my vars", "word = \"two\"")],
        &env,
    );
    let rows = estate.apply_with(&[]);
    assert_eq!([&rows[0]["outputs"]["all"], &rows[1]["outputs"]["all"]], ["one blue", "two blue"]);
    assert!(estate.read("a/terraform.tfstate.d/blue/terraform.tfstate").contains("one blue"));
    for (name, value) in
        [("TF_CLI_ARGS_plan", "-destroy"), ("TF_CLI_ARGS_apply", "-target=a.b"), ("TF_DATA_DIR", "/shared")]
    {
        let old = estate.env.insert(name.into(), value.into());
        estate.tfcompose(&["apply", "--auto-approve"]).exits(1).says(name);
        estate.env.insert(name.into(), old.unwrap_or_default());
    }
}

#[test]
fn the_users_http_settings_stay_theirs() {
    let env = [
        ("TF_HTTP_ADDRESS", "http://127.0.0.1:1/theirs"),
        ("TF_HTTP_LOCK_ADDRESS", "http://127.0.0.1:1/lock"),
        ("TF_HTTP_UPDATE_METHOD", "PUT"),
    ];
    let main = r#"data "external" "e" { program = ["sh", "-c", "echo \"{\\\"a\\\": \\\"$TF_HTTP_ADDRESS\\\"}\""] }
resource "terraform_data" "r" {
  provisioner "local-exec" { command = "echo $TF_HTTP_ADDRESS ${data.external.e.result.a} > seen" }
}"#;
    let estate = with_env(&[("app/main.tf", main)], &env);
    estate.apply_with(&[]);
    assert_eq!(estate.read("app/seen"), "http://127.0.0.1:1/theirs http://127.0.0.1:1/theirs\n");
}

#[test]
fn what_init_and_workspace_select_recorded_still_holds() {
    let estate =
        Estate::new(&[("a/main.tf", &format!("terraform {{\nbackend \"local\" {{}}\n}}{BASE}")), ("b/main.tf", BASE)]);
    estate.stock("tofu", "a", &["init", "-backend-config=path=../a.tfstate"]).exits(0);
    estate.stock("tofu", "b", &["workspace", "new", "blue"]).exits(0);
    for member in ["a", "b"] {
        estate.stock("tofu", member, &["apply", "-auto-approve"]).exits(0);
    }
    assert_eq!(estate.apply_with(&[]).iter().map(|row| &row["status"]).collect::<Vec<_>>(), ["no-changes"; 2]);

    estate.write("a/main.tf", &format!("terraform {{\nbackend \"local\" {{ path = \"moved.tfstate\" }}\n}}{BASE}"));
    estate.tfcompose(&["plan"]).exits(1).says("a.tfstate").says("-migrate-state");
}

#[test]
fn an_estate_gets_the_binary_that_it_belongs_to() {
    for main in [BASE, UUID] {
        let estate = Estate::new(&[("app/main.tf", main)]);
        estate.stock("terraform", "app", &["init"]).exits(0);
        estate.stock("terraform", "app", &["apply", "-auto-approve"]).exits(0);
        estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0).says("with terraform");
        let _ = fs::remove_file(estate.root.join("app/.terraform.lock.hcl"));
        estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0).says("with terraform");
        estate.tfcompose(&["plan", "--detailed-exitcode", "--binary", "tofu"]).exits(0).says("with tofu");
    }
}

#[test]
fn packages_are_those_that_the_lock_file_names_and_are_checked_against_it() {
    for binary in BINARIES {
        let pinned = format!("terraform {{\nrequired_providers {{\nrandom = {{ version = \"3.7.2\" }}\n}}\n}}\n{UUID}");
        let mut estate = Estate::new(&[("app/main.tf", &pinned)]);
        let cache = estate.outside.join("cache");
        fs::create_dir(&cache).unwrap();
        estate.stock(binary, "app", &["init"]).exits(0);
        estate.env.insert("TF_PLUGIN_CACHE_DIR".into(), cache.to_str().unwrap().into());
        estate.write("app/main.tf", UUID);
        estate.apply_with(&[]);
        let hosts: Vec<_> = fs::read_dir(&cache).unwrap().map(|host| host.unwrap().path()).collect();
        assert!(hosts.len() == 1 && hosts[0].join("hashicorp/random/3.7.2").exists(), "{hosts:?}");

        let lock = estate.read("app/.terraform.lock.hcl");
        let (before, hash) = lock.split_once("h1:").unwrap();
        estate.write("app/.terraform.lock.hcl", &format!("{before}h1:AAAA{}", &hash[4..]));
        estate.tfcompose(&["plan"]).exits(1).says("app").says("checksums");
    }
}

#[test]
fn general_arguments_outrank_a_commands_own_and_a_provisioner_sees_the_exported_workspace() {
    let main = "variable \"size\" {}\nresource \"terraform_data\" \"r\" {\n\
                provisioner \"local-exec\" { command = \"echo ${var.size} $TF_WORKSPACE > seen\" }\n}";
    let mut estate = Estate::new(&[("app/main.tf", main)]);
    let env = [("TF_CLI_ARGS", "-var=size=general"), ("TF_CLI_ARGS_plan", "-var=size=own"), ("TF_WORKSPACE", "blue")];
    estate.env.extend(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
    estate.apply_with(&[]);
    assert_eq!(estate.read("app/seen"), "general blue\n");
}
