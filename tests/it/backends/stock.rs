//! The stock binary's side of a backend: one root with one output.

use std::{
    io::Read,
    process::{Child, Stdio},
};

use tfcompose::{backend::Spec, tool::Flavor};

use super::{
    ours::{Ours, spec},
    place::Place,
};
use crate::support::{Estate, Ran};

const ROOT: &str = r#"
variable "value" {}
output "value" { value = var.value }
"#;

pub struct Stock {
    pub estate: Estate,
    place: Place,
    binary: &'static str,
}

impl Stock {
    pub fn init(place: &Place, binary: &'static str) -> Self {
        let mut estate = Estate::new(&[("main.tf", ROOT), ("backend.tf", &place.block())]);
        estate.env.extend(place.env.clone());
        let stock = Self { estate, place: place.clone(), binary };
        stock.run(&["init"]).exits(0);
        stock
    }

    pub fn ours(&self, workspace: &str) -> Ours {
        let flavor = if self.binary == "tofu" { Flavor::Tofu } else { Flavor::Terraform };
        Ours::open(&Spec { flavor, ..spec(&self.place, &self.estate.root, workspace) })
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.estate.stock(self.binary, "", args)
    }

    pub fn apply(&self, value: &str, options: &[&str]) -> Ran {
        self.run(&[&["apply", "-no-color", "-auto-approve", "-var", &format!("value={value}")], options].concat())
    }

    #[track_caller]
    pub fn value(&self) -> String {
        self.run(&["output", "-raw", "value"]).exits(0).stdout
    }

    /// An apply that waits at its prompt, holding the lock.
    pub fn hold(&self) -> Holding {
        let mut command = self.estate.command(self.binary, "", &["apply", "-no-color", "-var", "value=held"]);
        let mut holding =
            Holding(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let (stdout, mut seen) = (holding.0.stdout.as_mut().unwrap(), Vec::new());
        while !seen.ends_with(b"Enter a value:") {
            let mut byte = [0];
            stdout.read_exact(&mut byte).expect("the apply ended before its prompt");
            seen.extend(byte);
        }
        holding
    }
}

/// Killed when dropped, which leaves a stored lock behind.
pub struct Holding(pub Child);

impl Drop for Holding {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
