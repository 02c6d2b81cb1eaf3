//! A member's plan JSON is what `show -json` prints for its root planned alone.

use serde_json::Value;

use super::{NETWORK, reads};
use crate::support::{BINARIES, Estate};

const APP: &str = r#"
terraform {
  required_providers {
    random = { source = "hashicorp/random", version = ">= 3.0.0" }
  }
}
provider "random" {}
provider "random" { alias = "second" }

variable "size" { default = 2 }
variable "zones" { type = list(string) }
variable "token" {
  default   = "not-much-of-a-secret"
  sensitive = true
}

resource "random_pet" "name" {
  count    = 2
  provider = random.second
  length   = var.size
  keepers  = { vpc = data.terraform_remote_state.network.outputs.vpc_id, zone = var.zones[0] }
}
resource "terraform_data" "files" {
  input      = [file("${path.module}/motd"), terraform.workspace, random_pet.name[0].id, module.pet["a"].name]
  depends_on = [module.pet]
  provisioner "local-exec" { command = "true" }
  lifecycle {
    precondition {
      condition     = var.size > 0
      error_message = "Too small."
    }
  }
}
module "pet" {
  source    = "../modules/pet"
  for_each  = toset(["a"])
  providers = { random = random.second }
  prefix    = path.root
}
output "names" { value = random_pet.name[*].id }
output "token" {
  value     = var.token
  sensitive = true
}
"#;

const ADDED: &str = r#"
import {
  to = terraform_data.adopted
  id = "elsewhere"
}
resource "terraform_data" "adopted" {}
"#;

const PET: &str = r#"
terraform {
  required_providers {
    random = { source = "hashicorp/random" }
  }
}
variable "prefix" {}
resource "random_pet" "it" { prefix = "${var.prefix}${path.module}" }
output "name" { value = random_pet.it.id }
"#;

fn differences(path: &str, ours: &Value, stock: &Value, found: &mut Vec<String>) {
    match (ours, stock) {
        (Value::Object(our_fields), Value::Object(stock_fields)) => {
            for key in our_fields.keys().chain(stock_fields.keys().filter(|key| !our_fields.contains_key(*key))) {
                differences(&format!("{path}/{key}"), &ours[key], &stock[key], found);
            }
        }
        (Value::Array(ours), Value::Array(stock)) if ours.len() == stock.len() => {
            for (at, (ours, stock)) in ours.iter().zip(stock).enumerate() {
                differences(&format!("{path}/{at}"), ours, stock, found);
            }
        }
        _ if ours != stock => found.push(format!("{path}:\n   ours {ours}\n  stock {stock}")),
        _ => {}
    }
}

/// Without what differs between two stock plans.
fn steady(mut plan: Value) -> Value {
    plan["timestamp"].take();
    if let Some(checks) = plan["checks"].as_array_mut() {
        checks.sort_by_key(Value::to_string);
    }
    plan
}

#[track_caller]
fn assert_standard(estate: &Estate, binary: &str, mut ours: Value) {
    estate.stock(binary, "app", &["plan", "-out", &estate.beside("stock")]).exits(0);
    let mut stock = estate.stock(binary, "app", &["show", "-json", &estate.beside("stock")]).exits(0).json();
    // Inside a module, the binary also counts what feeds the outputs as relevant.
    let [ours_relevant, relevant] = [&mut ours, &mut stock].map(|plan| plan["relevant_attributes"].take());
    assert!(relevant.as_array().unwrap().iter().all(|one| ours_relevant.as_array().unwrap().contains(one)));
    let mut found = Vec::new();
    differences("", &steady(ours), &steady(stock), &mut found);
    assert!(found.is_empty(), "{binary}:\n{}", found.join("\n"));
}

#[test]
fn a_composed_member_s_plan_is_the_stock_one() {
    for binary in BINARIES {
        let hook = "[members.network]\n[members.app]\nhooks.after_plan = 'cp \"$TFCOMPOSE_PLAN_JSON\" ~/hook.json'\n";
        let estate = Estate::new(&[
            ("network/main.tf", NETWORK),
            ("app/main.tf", &(reads("network") + APP)),
            ("app/motd", "hello"),
            ("app/terraform.tfvars", "zones = [\"a\"]"),
            ("modules/pet/main.tf", PET),
            ("tfcompose.toml", &format!("binary = \"{binary}\"\n{hook}")),
        ])
        .applied();
        estate.stock(binary, "app", &["init"]).exits(0);
        let plan = || {
            let plan = estate.tfcompose(&["plan", "--json", "--plan-json", &estate.beside("plans")]).exits(0).json();
            assert_eq!(super::member(&plan, "app")["alone"], Value::Null);
            let ours = estate.json("../home/plans/app.json");
            assert_eq!(estate.json("../home/hook.json"), ours);
            ours
        };
        assert_standard(&estate, binary, plan());

        estate.write("app/terraform.tfvars", "zones = [\"b\"]\nsize = 3");
        estate.write("app/added.tf", ADDED);
        assert_standard(&estate, binary, plan());
    }
}

#[test]
fn nothing_of_the_link_shows_in_a_reader_s_plan() {
    let estate = super::pair();
    estate.tfcompose(&["plan", "--plan-json", "plans"]).exits(0);
    let text = estate.read("plans/app.json");
    assert!(!text.contains("tfcompose") && !text.contains("module.m"), "{text}");
    let plan = estate.json("plans/app.json");
    assert_eq!(plan["resource_changes"][0]["change"]["after_unknown"]["input"], true);
    assert_eq!(
        plan["configuration"]["root_module"]["resources"][0]["expressions"]["input"]["references"][0],
        "data.terraform_remote_state.network.outputs.vpc_id"
    );
}
