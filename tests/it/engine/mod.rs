//! How runs are composed, linked and deferred, seen through the executable.

mod environment;
mod errors;
mod evaluation;
mod fuzz;
mod loading;
mod partial;
mod providers;
mod rounds;
mod stored;

use serde_json::Value;

use crate::support::Estate;

fn reads(upstream: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"up\" {{\nbackend = \"local\"\nconfig = {{ path = \"../{upstream}/terraform.tfstate\" }}\n}}\n"
    )
}

const BASE: &str = r#"
variable "release" { default = "1" }
resource "terraform_data" "r" { triggers_replace = var.release }
output "id" { value = terraform_data.r.id }
"#;

const UPSTREAM_ID: &str = "data.terraform_remote_state.up.outputs.id";

impl Estate {
    /// Applies, and answers with the report's rows.
    #[track_caller]
    fn apply_with(&self, arguments: &[&str]) -> Vec<Value> {
        self.tfcompose(&[&["apply", "--auto-approve", "--report", ".report.json"], arguments].concat()).exits(0);
        self.json(".report.json")["members"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn plan_rows(&self, arguments: &[&str]) -> Vec<Value> {
        self.tfcompose(&[&["plan", "--json"], arguments].concat()).exits(0).json()["members"]
            .as_array()
            .unwrap()
            .clone()
    }
}
