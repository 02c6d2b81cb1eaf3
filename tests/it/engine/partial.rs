//! Runs that cover only part of an estate, or only part of a change.

use super::{BASE, UPSTREAM_ID, reads};
use crate::support::{Estate, Ran};

const PASSWORD: &str = "variable \"password\" { default = \"first-secret\" }\n\
                        output \"id\" {\nvalue = var.password\nsensitive = true\n}";

/// `middle` only passes on what `base` gives, and `top` makes something of it.
fn chain(base: &str) -> Estate {
    let middle = format!("{}output \"id\" {{ value = \"for ${{{UPSTREAM_ID}}}\" }}", reads("base"));
    let top = format!("{}resource \"terraform_data\" \"r\" {{ input = {UPSTREAM_ID} }}", reads("middle"));
    let estate = Estate::new(&[("base/main.tf", base), ("middle/main.tf", &middle), ("top/main.tf", &top)]);
    estate.apply_with(&[]);
    estate
}

fn wired(base: &str) -> Estate {
    let app = "variable \"id\" { type = string }\nresource \"terraform_data\" \"r\" { triggers_replace = var.id }";
    let config = "[members.base]\n[members.app]\ninputs = { id = \"base.id\" }";
    Estate::new(&[("base/main.tf", base), ("app/main.tf", app), ("tfcompose.toml", config)])
}

#[test]
fn a_secret_stays_masked_when_its_owner_is_not_selected_and_after_it_is_rotated() {
    let estate = chain(PASSWORD);
    let shown = |arguments: &[&str]| estate.tfcompose(arguments).exits(0).stdout;
    let destroy = shown(&["plan", "--destroy", "top"]);
    assert!(destroy.contains("for (sensitive)") && !destroy.contains("first-secret"), "{destroy}");
    for member in ["base", "middle"] {
        estate.apply_with(&[member, "--only", "--var", "password=second-secret"]);
        let plan = shown(&["plan", "--var", "password=second-secret"]);
        assert!(plan.contains("terraform_data.r") && !plan.contains("-secret"), "{plan}");
    }
}

#[test]
fn a_destroy_spares_what_a_surviving_reader_needs() {
    let estate = chain(BASE);
    estate.tfcompose(&["plan", "--destroy", "base"]).exits(1).says("while top, which reads it");
    estate.tfcompose(&["plan", "--destroy", "--exclude", "top:terraform_data.r"]).exits(1).says("while top");
}

#[test]
fn a_reader_with_an_unresolved_read_is_destroyed_first() {
    let app = reads("base")
        .replace("\"../base/terraform.tfstate\"", "urlencode(\"\") == \"\" ? \"../base/terraform.tfstate\" : \"\"");
    let estate =
        Estate::new(&[("base/main.tf", BASE), ("app/main.tf", &(app + "resource \"terraform_data\" \"r\" {}"))]);
    estate.apply_with(&[]);
    let rows = estate.plan_rows(&["--destroy"]);
    let base = rows.iter().find(|row| row["name"] == "base").unwrap();
    assert_eq!(base["deferred"], "app may read it, and is destroyed first");
}

#[test]
fn an_input_is_null_only_when_its_output_is_known_to_be() {
    let estate = wired(&format!("{BASE}resource \"terraform_data\" \"other\" {{}}"));
    let targets = ["--target", "base:terraform_data.other", "--target", "app:terraform_data.r"];
    estate.tfcompose(&[&["apply", "--auto-approve"][..], &targets].concat()).exits(1).says("input `id` has no value");
    assert_eq!(estate.read("app/terraform.tfstate"), "");

    let estate = wired("output \"id\" { value = null }\noutput \"name\" { value = 1 }");
    estate.apply_with(&[]);
    estate.tfcompose(&["plan", "app", "--only", "--detailed-exitcode"]).exits(0);
}

#[test]
fn a_replacement_that_is_done_is_named_for_the_next_plan() {
    let estate = wired(BASE);
    estate.apply_with(&[]);
    estate.tfcompose(&["plan", "--replace", "base:terraform_data.r", "--out", "saved"]).exits(0);
    estate.tfcompose(&["apply", "saved"]).exits(2).says("base:terraform_data.r is replaced; leave its --replace out");
}

#[test]
fn a_deferred_member_keeps_no_plan_json_from_an_earlier_plan() {
    let estate = wired(BASE);
    estate.apply_with(&[]);
    for (release, is_there) in [("release=1", true), ("release=2", false)] {
        estate.tfcompose(&["plan", "--plan-json", "plans", "--var", release]).exits(0);
        assert_eq!(estate.root.join("plans/app.json").exists(), is_there);
    }
}

#[test]
fn an_instance_can_be_excluded_before_it_exists() {
    let main = "variable \"n\" { default = 1 }\nresource \"terraform_data\" \"r\" { count = var.n }";
    let estate = Estate::new(&[("app/main.tf", main)]);
    estate.apply_with(&[]);
    assert_eq!(estate.plan_rows(&["--var", "n=3", "--exclude", "app:terraform_data.r[2]"])[0]["add"], 1);
}

#[test]
fn a_variable_after_the_dashes_reaches_the_apply_too() {
    let estate = Estate::new(&[("base/main.tf", BASE), ("base/terraform.tfvars", "release = \"1\"")]);
    let rows = estate.apply_with(&["base", "--", "-var", "release=2"]);
    assert_eq!(rows[0]["resources"][0]["values"]["triggers_replace"], "2");
}

#[test]
fn a_saved_plan_keeps_what_a_pipe_gave_and_notices_a_new_hook_or_state_path() {
    let main = format!("terraform {{\nbackend \"local\" {{}}\n}}\n{BASE}");
    let config = |path: &str| format!("[members.base]\nbackend_config = {{ path = \"{path}\" }}\n");
    let estate = Estate::new(&[("base/main.tf", &main), ("tfcompose.toml", &config("dev.tfstate"))]);
    let plan = "\"$0\" plan --out saved --var-file <(echo 'release = \"piped\"')";
    Ran::of(&mut estate.command("bash", "", &["-c", plan, crate::support::TFCOMPOSE])).exits(0);
    estate.write("tfcompose.toml", &(config("prod.tfstate") + "hooks.before_apply = \"true\""));
    estate.tfcompose(&["apply", "saved"]).exits(1).says("path of its state changed").says("hooks changed");
    estate.write("tfcompose.toml", &config("dev.tfstate"));
    estate.tfcompose(&["apply", "saved"]).exits(0);
    assert!(estate.read("base/dev.tfstate").contains("piped"));
}

#[test]
fn hooks_mask_from_the_start_may_give_a_variable_and_all_follow_an_apply() {
    let config = r#"
[hooks]
after_apply = "touch notified; false"
[members.one]
hooks.before_init = "echo using $TF_VAR_token"
hooks.before_plan = "echo 'size = 1' > size.auto.tfvars"
[members.two]
"#;
    let one = format!("{BASE}variable \"size\" {{}}\nvariable \"token\" {{ sensitive = true }}");
    let mut estate = Estate::new(&[("one/main.tf", &one), ("two/main.tf", BASE), ("tfcompose.toml", config)]);
    estate.env.insert("TF_VAR_token".into(), "open-sesame".into());
    estate.tfcompose(&["apply", "--auto-approve"]).exits(1).says("using (sensitive)");
    assert!(["one", "two"].iter().all(|member| estate.root.join(member).join("notified").exists()));
}

#[test]
fn a_change_outside_a_member_selects_it_if_a_string_names_the_place() {
    let main = "resource \"terraform_data\" \"r\" { input = \"${path.module}/../code\" }";
    let estate = Estate::new(&[("app/main.tf", main), ("base/main.tf", BASE), ("code/handler.py", "")]);
    let commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm first";
    Ran::of(&mut estate.command("sh", "", &["-c", commit])).exits(0);
    estate.write("code/handler.py", "pass");
    let graph = estate.tfcompose(&["graph", "--json", "--changed", "HEAD"]).exits(0).json();
    assert_eq!(Vec::from_iter(graph["members"].as_array().unwrap().iter().map(|member| &member["name"])), ["app"]);
}

#[test]
fn a_members_directory_is_not_taken_for_an_estate_of_its_own() {
    let estate = wired(BASE);
    estate.tfcompose(&["plan", "-C", "base"]).exits(1).says("lists this directory");
    estate.write("base/tfcompose.toml", "");
    estate.tfcompose(&["plan", "-C", "base"]).exits(0);
}
