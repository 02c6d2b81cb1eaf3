//! What an operator does at the terminal, and the small estates that the stories play on.

use std::num::NonZeroU16;

use portable_pty::PtySize;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::pty::Pty;
use crate::support::{Estate, TFCOMPOSE, wait_until};

pub const CTRL_C: &str = "\x03";

pub const NETWORK: &str = r#"
resource "terraform_data" "vpc" {
  input = "10.0.0.0/16"
}

output "id" {
  value = terraform_data.vpc.id
}
"#;

pub const APP: &str = r#"
data "terraform_remote_state" "network" {
  backend = "local"
  config  = { path = "../network/terraform.tfstate" }
}

resource "terraform_data" "server" {
  input = data.terraform_remote_state.network.outputs.id
}
"#;

/// Is created once the file `go` exists in the estate.
pub const GATE: &str = r#"
resource "terraform_data" "gate" {
  depends_on = [terraform_data.vpc]
  provisioner "local-exec" {
    command = "touch ../waiting; while [ ! -e ../go ] && [ -e ../waiting ]; do sleep 0.05; done"
  }
}
"#;

pub fn two_members() -> Estate {
    Estate::new(&[("network/main.tf", NETWORK), ("app/main.tf", APP)])
}

pub fn applied(estate: Estate) -> Estate {
    estate.tfcompose(&["apply", "--auto-approve"]).exits(0);
    estate
}

pub fn open(estate: &Estate, args: &[&str]) -> Pty {
    Pty::spawn(&estate.command(TFCOMPOSE, "", args), 100, 28)
}

/// The first instance of a managed resource in a member's state; null if there is none.
pub fn instance(estate: &Estate, member: &str, name: &str) -> Value {
    let state: Value = serde_json::from_str(&estate.read(&format!("{member}/terraform.tfstate"))).unwrap_or_default();
    let mut resources = state["resources"].as_array().into_iter().flatten();
    let found = resources.find(|resource| resource["mode"] == "managed" && resource["name"] == name);
    found.map_or_default(|resource| resource["instances"][0].clone())
}

/// Approves a first apply, and returns while `GATE` holds it up.
pub fn apply_to_the_gate(estate: &Estate) -> Pty {
    estate.write("network/gate.tf", GATE);
    let mut pty = open(estate, &[]);
    pty.approve().wait_for("[APPLY]");
    wait_until("the gate", || estate.root.join("waiting").exists());
    pty
}

impl Pty {
    #[track_caller]
    pub fn approve(&mut self) -> &mut Self {
        self.wait_for("a approve").press("a").wait_for("y apply").press("y")
    }

    #[track_caller]
    pub fn wait_for_no(&mut self, text: &str) -> &mut Self {
        self.wait_until(&format!("end of {text:?}"), |seen| !seen.emulator.screen().contents().contains(text))
    }

    pub fn screen(&self) -> String {
        self.seen.0.lock().unwrap().emulator.screen().contents()
    }

    /// Everything that was ever sent to the terminal.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.seen.0.lock().unwrap().bytes).into_owned()
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        let size = (NonZeroU16::new(rows).unwrap(), NonZeroU16::new(columns).unwrap());
        self.seen.0.lock().unwrap().emulator.set_size(size.0, size.1);
        self.master.as_ref().unwrap().resize(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_raw(self.child.process_id().unwrap().cast_signed()).unwrap(), signal).unwrap();
        self
    }

    /// As when an SSH connection drops. The reader lets go after the next frame.
    pub fn hang_up(&mut self) {
        self.seen.0.lock().unwrap().closed = true;
        (self.keyboard, self.master) = (None, None);
        wait_until("the terminal to close", || std::sync::Arc::strong_count(&self.seen) == 1);
    }

    #[track_caller]
    pub fn ends_with(&mut self, code: u32) -> &mut Self {
        wait_until("the exit", || self.child.try_wait().unwrap().is_some());
        self.wait_until("end of output", |seen| seen.closed);
        let status = self.child.wait().unwrap();
        assert_eq!((status.exit_code(), status.signal()), (code, None), "{}", self.screen());
        self
    }

    #[track_caller]
    pub fn is_restored(&mut self) -> &mut Self {
        let modes = format!("{:?}", self.master.as_ref().unwrap().get_termios().unwrap().local_flags);
        assert!(modes.contains("ICANON") && modes.contains("ISIG"), "{modes}");
        self.wait_until("restored terminal", |seen| {
            let screen = seen.emulator.screen();
            let mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
            !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste() || mouse)
        })
    }

    #[track_caller]
    pub fn quit(&mut self, code: u32) -> &mut Self {
        self.press("q").ends_with(code).is_restored()
    }
}
