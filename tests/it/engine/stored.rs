//! What users have stored must open in every later release: their files, and the examples in the manual.

use std::{fs, path::Path};

use sha2::{Digest, Sha256};

use super::BASE;
use crate::support::Estate;

const MAIN: &str = "resource \"terraform_data\" \"it\" {}\n";

fn sample(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1").join(name)).unwrap()
}

fn estate_with(samples: &[(&str, &str)]) -> Estate {
    let estate = Estate::new(&[("app/main.tf", MAIN)]);
    for (name, place) in samples {
        let location = hex::encode(Sha256::digest(estate.root.join("app/terraform.tfstate").to_str().unwrap()));
        estate.write(
            &format!(".tfcompose/{}", place.replace("LOCATION", &location[..16])),
            &String::from_utf8(sample(name)).unwrap(),
        );
    }
    estate
}

#[test]
fn format_1_opens() {
    let journal = [
        ("journal.json", "work/r/journal.json"),
        ("working.json", "work/r/0/working.tfstate"),
        ("apply.jsonl", "work/r/0/apply.jsonl"),
    ];
    for samples in [&journal[..], &[("kept.json", "kept/LOCATION.json")]] {
        let estate = estate_with(samples);
        estate.tfcompose(&["recover"]).exits(0);
        assert_eq!(estate.json("app/terraform.tfstate")["resources"][0]["name"], "it");
        estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
    }
    let estate = estate_with(&[("report.json", "runs/r.json")]);
    assert!(estate.tfcompose(&["runs"]).exits(0).stdout.contains("tester@"));
    fs::write(estate.root.join("saved.plan"), sample("saved.plan")).unwrap();
    estate.tfcompose(&["apply", "saved.plan"]).exits(0).says("1 added");
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let estate = estate_with(&[]);
    estate.write(".tfcompose/work/r/journal.json", r#"{"format": 2}"#);
    estate.tfcompose(&["recover"]).exits(1).says("later tfcompose");
    assert_eq!(estate.json(".tfcompose/work/r/journal.json")["format"], 2);
}

#[test]
fn the_manuals_configuration_does_what_it_says() {
    let example =
        include_str!("../../../docs/configuration.md").split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let app = r#"terraform {
  backend "local" {}
}
variable "size" {}
variable "replicas" { type = number }
variable "vpc_id" {}
resource "terraform_data" "r" {
  provisioner "local-exec" { command = "echo $AWS_PROFILE ${terraform.workspace} ${var.size} ${var.replicas} ${var.vpc_id} > seen" }
}"#;
    let estate = Estate::new(&[
        ("tfcompose.toml", example),
        ("iam/main.tf", BASE),
        ("network/main.tf", "output \"vpc_id\" { value = \"vpc-1\" }"),
        ("app/main.tf", app),
        ("app/prod.tfvars", "size = \"large\""),
        ("app/prod.tfbackend", "workspace_dir = \"overruled\""),
    ]);
    estate.apply_with(&[]);
    assert_eq!(estate.read("app/seen"), "prod prod large 3 vpc-1\n");
    assert_eq!(estate.json("states/prod/terraform.tfstate")["serial"], 1);
}
