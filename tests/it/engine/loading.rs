//! Reading an estate's files as the binaries and git would.

use std::time::Instant;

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

fn selected(estate: &Estate, arguments: &[&str]) -> Vec<String> {
    let graph = estate.tfcompose(&[&["graph", "--json"], arguments].concat()).exits(0).json();
    graph["members"].as_array().unwrap().iter().map(|member| member["name"].as_str().unwrap().into()).collect()
}

#[test]
fn an_ignore_file_above_the_repository_hides_no_member() {
    let ignores = [("../.gitignore", "prod\n"), (".gitignore", "scratch\n")];
    let roots = ["dev/main.tf", "prod/main.tf", "scratch/main.tf"].map(|name| (name, ECHO));
    let estate = Estate::new(&[&ignores[..], &roots].concat());
    estate.stock("git", "", &["init"]).exits(0);
    assert_eq!(selected(&estate, &[]), ["dev", "prod"]);
}

#[test]
fn changed_sees_a_file_that_left_a_listing_and_one_named_like_a_state() {
    let listing = "output \"all\" { value = fileset(\"../policies\", \"*.json\") }\n";
    let estate = Estate::new(&[("iam/main.tf", listing), ("policies/a.json", "{}"), ("app/s3.tfstate.tf", ECHO)]);
    let commit =
        "git init && git add . && git -c user.name=tester -c user.email=tester@example.invalid commit -m start";
    estate.stock("sh", "", &["-c", commit]).exits(0);
    for name in ["terraform.tfstate", "terraform.tfstate.17.backup", ".terraform.tfstate.lock.info"] {
        estate.write(&format!("app/{name}"), "");
    }
    std::fs::remove_file(estate.root.join("policies/a.json")).unwrap();
    assert_eq!(selected(&estate, &["--changed", "HEAD"]), ["iam"]);
    estate.write("app/s3.tfstate.tf", "locals {}\n");
    assert_eq!(selected(&estate, &["--changed", "HEAD"]), ["app", "iam"]);
}

#[test]
fn dev_overrides_are_found_wherever_the_binaries_look() {
    let overrides = "provider_installation {\n  dev_overrides {\n  }\n}\n";
    for (variable, value, file) in [
        ("TERRAFORM_CONFIG", "old", "old"),
        ("XDG_CONFIG_HOME", "xdg", "xdg/opentofu/tofurc"),
        ("HOME", "", ".terraform.d/dev.tfrc"),
    ] {
        let mut estate = Estate::new(&[("app/main.tf", ECHO), (&format!("../home/{file}"), overrides)]);
        estate.env.remove("TF_CLI_CONFIG_FILE");
        estate.env.insert(variable.into(), estate.outside.join(value).to_str().unwrap().into());
        let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
        assert_eq!(graph["members"][0]["alone"], "the CLI configuration has dev_overrides", "{variable}");
    }
}

#[test]
fn a_file_function_in_any_template_looks_in_the_members_directory() {
    let by_file = r#"output "seen" { value = templatefile("templates/made.tf", {}) }"#;
    let by_string = r#"
locals { template = "$${tostring(fileexists(\"only-here\"))}" }
output "seen" { value = templatestring(local.template, {}) }"#;
    let template = ("a/templates/made.tf", r#"is ${fileexists("only-here")}"#);
    let estate = Estate::new(&[
        ("tfcompose.toml", "[members.a]\n[members.b]\n"),
        ("a/main.tf", by_file),
        ("b/main.tf", by_string),
        ("a/only-here", ""),
        ("b/only-here", ""),
        template,
    ]);
    let rows = estate.apply_with(&[]);
    assert_eq!([&rows[0]["outputs"]["seen"], &rows[1]["outputs"]["seen"]], ["is true", "true"]);
}

/// Repeating the work for each instance or call would take minutes.
#[test]
fn many_listed_files_and_many_template_strings_load_in_proportionate_time() {
    let site = "resource \"terraform_data\" \"f\" {\nfor_each = fileset(\"www\", \"**\")\ninput = filemd5(\"www/${each.key}\")\n}";
    let strings: String = (0..10_000).map(|n| format!("t{n} = templatestring(local.text, {{}})\n")).collect();
    let strings = format!("locals {{\ntext = \"plain\"\n{strings}}}");
    let estate = Estate::new(&[("site/main.tf", site), ("strings/main.tf", &strings)]);
    (0..4_500).for_each(|n| estate.write(&format!("site/www/{n}"), ""));
    let start = Instant::now();
    let loaded = super::evaluation::load(&estate).unwrap();
    assert!(start.elapsed().as_secs() < 20, "{:?}", start.elapsed());
    assert_eq!((loaded[0].files.paths.len(), &loaded[1].alone), (4_500, &None));
}

#[test]
fn a_root_that_the_list_of_members_leaves_out_is_mentioned() {
    let root = "terraform {\nbackend \"local\" {}\n}";
    let estate = Estate::new(&[
        ("tfcompose.toml", "[members.app]"),
        ("app/main.tf", root),
        ("cache/main.tf", root),
        ("lib/main.tf", ""),
    ]);
    estate.tfcompose(&["plan"]).exits(0).says("cache is passed over: it has a backend");
    let passed_over = estate.tfcompose(&["graph", "--json"]).exits(0).json()["passed_over"].clone();
    assert_eq!((passed_over.as_array().unwrap().len(), passed_over[0]["dir"].as_str()), (1, Some("cache")));
}

#[test]
fn a_file_named_by_a_loop_or_a_templates_argument_makes_a_plan_stale() {
    let main = r#"
resource "terraform_data" "r" {
  input = [templatefile("page.tftpl", { dir = path.module }), [for name in ["listed"] : file("${name}.txt")]]
  triggers_replace = [for pattern in ["*.json"] : fileset(".", pattern)]
}"#;
    let estate = Estate::new(&[("app/main.tf", main), ("app/page.tftpl", "${file(\"${dir}/footer.txt\")}")]);
    let files = ["app/footer.txt", "app/listed.txt"];
    files.iter().for_each(|file| estate.write(file, "old"));
    estate.tfcompose(&["plan", "--out", "saved"]).exits(0);
    files.iter().for_each(|file| estate.write(file, "new"));
    estate.write("app/new.json", "{}");
    estate
        .tfcompose(&["apply", "saved"])
        .exits(1)
        .says("file list changed")
        .says("app/footer.txt changed")
        .says("app/listed.txt changed");
}

#[test]
fn a_nested_block_may_be_repeated_in_json_syntax() {
    let source = |name: &str| format!(r#""source": {{"filename": "{name}", "content": "{name}"}}"#);
    let zip = format!(r#"{{"type": "zip", "output_path": "out.zip", {}, {}}}"#, source("first"), source("second"));
    let estate = Estate::new(&[("app/main.tf.json", &format!(r#"{{"data": {{"archive_file": {{"zip": {zip}}}}}}}"#))]);
    estate.tfcompose(&["plan"]).exits(0);
    let archive = zip::ZipArchive::new(std::fs::File::open(estate.root.join("app/out.zip")).unwrap()).unwrap();
    assert_eq!(archive.len(), 2);
}
