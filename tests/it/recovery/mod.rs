//! No state is lost, whatever happens to a run.

mod accidents;
mod campaign;
mod outages;
mod progress;

use std::{
    fs,
    path::Path,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Estate, Ran, TFCOMPOSE, wait_until};

/// In flight from when `started` exists until `go` does.
const GATE: &str = r#"
resource "terraform_data" "gate" {
  depends_on = [terraform_data.first]
  provisioner "local-exec" { command = "touch started; timeout --foreground 120 sh -c 'until [ -e go ]; do sleep 0.05; done'" }
}
resource "terraform_data" "last" { depends_on = [terraform_data.gate] }
"#;
const FIRST: &str = "resource \"terraform_data\" \"first\" {}\noutput \"id\" { value = terraform_data.first.id }\n";

impl Estate {
    fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(TFCOMPOSE, "", arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn apply_up_to_the_gate(&self, binary: &str, more: &[&str]) -> Child {
        let child = self.spawn(&[&["apply", "--auto-approve", "--binary", binary], more].concat());
        wait_until("the gate", || self.root.join("app/started").exists());
        child
    }

    fn locked_members(&self) -> Vec<String> {
        let locks = self.tfcompose(&["locks", "--json"]).exits(0).json();
        let held = locks["members"].as_array().unwrap().iter().filter(|member| !member["lock"].is_null());
        held.map(|member| member["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert_eq!(self.locked_members(), [""; 0]);
        for dir in ["work", "kept"] {
            let left = fs::read_dir(self.root.join(".tfcompose").join(dir)).into_iter().flatten().flatten();
            let left: Vec<_> =
                left.map(|entry| entry.path()).filter(|path| !path.to_str().unwrap().ends_with(".discarded")).collect();
            assert!(left.is_empty(), "{left:?}");
        }
    }
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

fn resource_names(state: &Value) -> Vec<&str> {
    let managed = state["resources"].as_array().into_iter().flatten().filter(|resource| resource["mode"] == "managed");
    managed.map(|resource| resource["name"].as_str().unwrap()).collect()
}

/// The processes that this child of ours has started, each with its name.
fn children_of(parent: &Child) -> Vec<(Pid, String)> {
    let child = |process: fs::DirEntry| {
        let stat = fs::read_to_string(process.path().join("stat")).ok()?;
        let ((pid, name), rest) =
            stat.rsplit_once(") ").and_then(|(head, rest)| Some((head.split_once(" (")?, rest)))?;
        (rest.split(' ').nth(1)? == parent.id().to_string())
            .then_some((Pid::from_raw(pid.parse().ok()?)?, name.to_owned()))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
}

fn kill_children(parent: &Child, names: &[&str]) {
    for (pid, _) in children_of(parent).iter().filter(|(_, name)| names.contains(&name.as_str())) {
        let _ = kill_process(*pid, Signal::KILL);
    }
}

/// How many processes have their directory in this tree.
fn processes_in(dir: &Path) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.filter(|process| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(dir))).count()
}
