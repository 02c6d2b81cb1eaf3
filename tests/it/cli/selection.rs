//! Names, globs, `--only`, `--changed` and addresses.

use super::{ONE_RESOURCE, member, member_names, pair};
use crate::support::{Estate, Ran, TFCOMPOSE};

#[track_caller]
fn selects(estate: &Estate, args: &[&str], expected: &[&str]) {
    let graph = estate.tfcompose(&[&["graph", "--json"], args].concat()).exits(0).json();
    assert_eq!(member_names(&graph), expected, "{args:?}");
}

#[test]
fn a_name_brings_what_it_reads_unless_only() {
    let estate = pair();
    estate.write("eu/a/main.tf", ONE_RESOURCE);
    estate.write("eu/b/main.tf", ONE_RESOURCE);
    selects(&estate, &["eu/*"], &["eu/a", "eu/b"]);
    selects(&estate, &["app/", "--only"], &["app"]);

    estate.tfcompose(&["apply", "app", "--auto-approve", "--report", "report.json"]).exits(0);
    assert_eq!(member_names(&estate.json("report.json")), ["network", "app"]);
    assert_eq!(estate.read("eu/a/terraform.tfstate"), "");
    estate.tfcompose(&["plan", "app", "--only", "--var", "network:cidr=x", "--detailed-exitcode"]).exits(0);
    estate.tfcompose(&["plan", "network", "--destroy"]).exits(1).says("app");
    assert_eq!(member_names(&estate.tfcompose(&["plan", "app", "--destroy", "--json"]).exits(0).json()), ["app"]);
}

#[test]
fn changed_follows_modules_variable_files_links_and_readers() {
    let estate = pair();
    estate.write("modules/tag/main.tf", ONE_RESOURCE);
    estate.write("network/tag.tf", "module \"tag\" { source = \"../modules/tag\" }\n");
    estate.write("iam/main.tf", "variable \"team\" {}\n");
    estate.write("shared/team.tfvars", "team = \"web\"\n");
    estate.write("shared/common.tf", "locals {}\n");
    let members = "[members.network]\n[members.app]\n[members.iam]\nvar_files = [\"../shared/team.tfvars\"]\n";
    estate.write("tfcompose.toml", members);
    estate.shell(
        "ln -s ../shared/common.tf app/common.tf && git init -q && git add . &&
         git -c user.name=tester -c user.email=tester@example.invalid commit -qm start",
    );
    selects(&estate, &["--changed", "HEAD"], &[]);
    let saved = estate.beside("saved");
    let nothing = estate.tfcompose(&["plan", "--changed", "HEAD", "--json", "--out", &saved]).exits(0).json();
    assert_eq!(nothing["has_changes"], false);
    estate.tfcompose(&["apply", "--changed", "HEAD", "--digest", nothing["digest"].as_str().unwrap()]).exits(0);
    estate.tfcompose(&["apply", &saved]).exits(0);
    assert_eq!(estate.states(), ["", ""]);
    for (file, expected) in [
        ("modules/tag/main.tf", &["network", "app"][..]),
        ("shared/team.tfvars", &["iam"]),
        ("shared/common.tf", &["app"]),
        ("iam/untracked.tf", &["iam"]),
    ] {
        estate.write(file, &(estate.read(file) + "\n# edited\n"));
        selects(&estate, &["--changed", "HEAD"], expected);
        estate.shell("git checkout -q . && git clean -qf iam");
    }
    estate.tfcompose(&["graph", "--changed", "no-such-ref"]).exits(1).says("no-such-ref");
}

#[test]
fn addresses_reach_their_member_and_must_match() {
    let estate = pair().applied();
    let plan = estate.tfcompose(&["plan", "--json", "--replace", "app:terraform_data.service"]).exits(0).json();
    assert_eq!((&member(&plan, "app")["destroy"], &member(&plan, "network")["destroy"]), (&1.into(), &0.into()));
    for option in ["--replace", "--target", "--exclude"] {
        estate.tfcompose(&["plan", option, "app:terraform_data.typo"]).exits(1).says("terraform_data.typo");
    }
}

#[test]
fn paths_start_from_the_current_directory() {
    let estate = pair();
    estate.write("../home/cidr.tfvars", "cidr = \"10.9.0.0/16\"");
    estate.shell("ln -s \"$(command -v tofu)\" ~/tofu");
    let args = ["-C", "../estate", "apply", "--auto-approve", "--binary", "./tofu", "--report", "report.json"];
    let args = [&args[..], &["--var", "cidr=overruled", "--var-file", "network:cidr.tfvars"]].concat();
    Ran::of(&mut estate.command(TFCOMPOSE, "../home", &args)).exits(0);
    assert!(estate.states()[0].contains("10.9.0.0/16"));
    assert_eq!(estate.json("../home/report.json")["ok"], true);
}
