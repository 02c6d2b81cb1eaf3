//! The headless commands.

mod approval;
mod bad_input;
mod examples;
mod graph;
mod hooks;
mod output;
mod secrets;
mod selection;
mod signals;
mod standard_json;
mod terminal;

use serde_json::Value;

use crate::support::{Estate, Ran};

const NETWORK: &str = r#"
variable "cidr" { default = "10.0.0.0/16" }
resource "terraform_data" "vpc" { triggers_replace = var.cidr }
output "vpc_id" { value = terraform_data.vpc.id }
"#;

const ONE_RESOURCE: &str = r#"resource "terraform_data" "it" {}"#;

fn reads(upstream: &str) -> String {
    format!(
        r#"data "terraform_remote_state" "{upstream}" {{
  backend = "local"
  config  = {{ path = "../{upstream}/terraform.tfstate" }}
}}
"#
    )
}

/// `app` reads `network`.
fn pair() -> Estate {
    let service =
        r#"resource "terraform_data" "service" { input = data.terraform_remote_state.network.outputs.vpc_id }"#;
    Estate::new(&[("network/main.tf", NETWORK), ("app/main.tf", &(reads("network") + service))])
}

impl Estate {
    #[track_caller]
    fn applied(self) -> Self {
        self.tfcompose(&["apply", "--auto-approve"]).exits(0);
        self
    }

    fn states(&self) -> [String; 2] {
        ["network", "app"].map(|member| self.read(&format!("{member}/terraform.tfstate")))
    }

    /// A path beside the estate.
    fn beside(&self, name: &str) -> String {
        self.outside.join(name).to_str().unwrap().to_owned()
    }

    #[track_caller]
    fn shell(&self, script: &str) -> Ran {
        Ran::of(&mut self.command("bash", "", &["-euo", "pipefail", "-c", script])).exits(0)
    }
}

#[track_caller]
fn member<'a>(document: &'a Value, name: &str) -> &'a Value {
    let members = document["members"].as_array().unwrap_or_else(|| panic!("no members in {document:#}"));
    members.iter().find(|member| member["name"] == name).unwrap_or_else(|| panic!("no {name} in {document:#}"))
}

fn member_names(document: &Value) -> Vec<&str> {
    document["members"].as_array().unwrap().iter().map(|member| member["name"].as_str().unwrap()).collect()
}
