//! A planted secret is in no output, log or report, and not in `.tfcompose/`.

use std::{fs, path::Path};

use super::reads;
use crate::support::{BINARIES, Estate};

const SECRET: &str = "planted-0f7c-secret";

const VAULT: &str = r#"
variable "password" { sensitive = true }
resource "terraform_data" "login" { input = var.password }
output "password" {
  value     = var.password
  sensitive = true
}
output "copied" { value = "was ${terraform_data.login.output}" }
"#;

/// Remote state drops the mark, so the binary itself would print all of these.
const READER: &str = r#"
locals { password = data.terraform_remote_state.vault.outputs.password }
resource "terraform_data" "client" {
  input = { url = "db://app:${local.password}@host", script = "login\nuse ${local.password}\n" }
  provisioner "local-exec" { command = "echo using ${nonsensitive(sensitive(local.password))}" }
}
output "document" { value = jsonencode({ key = nonsensitive(sensitive(local.password)) }) }
"#;

const FAILING: &str = r#"
resource "terraform_data" "broken" {
  provisioner "local-exec" { command = "echo refused ${local.password} >&2; exit 1" }
}
"#;

fn assert_clean(path: &Path) {
    if path.is_symlink() {
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| assert_clean(&entry.unwrap().path()));
    } else {
        assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains(SECRET), "{}", path.display());
    }
}

#[test]
fn a_secret_stays_hidden_across_members_and_in_errors() {
    for binary in BINARIES {
        let hook = "[members.vault]\nhooks.after_plan = 'echo hook got $TF_VAR_password'\n[members.app]\n";
        let mut estate = Estate::new(&[
            ("vault/main.tf", VAULT),
            ("app/main.tf", &(reads("vault") + READER)),
            ("tfcompose.toml", &format!("binary = \"{binary}\"\n{hook}")),
        ]);
        estate.env.insert("TF_VAR_password".into(), SECRET.into());
        let report = estate.beside("report.json");
        let run = |args: &[&str], code| {
            let ran = estate.tfcompose(args).exits(code);
            let printed = ran.stdout + &ran.stderr;
            assert!(!printed.contains(SECRET), "{binary} {args:?}:\n{printed}");
            assert!(!estate.read(&report).contains(SECRET), "{binary} {args:?}");
            assert_clean(&estate.root.join(".tfcompose"));
            printed
        };
        assert!(run(&["plan", "--markdown"], 0).contains("hook got (sensitive)"));
        assert!(run(&["apply", "--auto-approve", "--report", &report], 0).contains("db://app:(sensitive)@host"));
        assert!(estate.read("app/terraform.tfstate").contains(SECRET));

        estate.write("app/failing.tf", FAILING);
        let failed = run(&["apply", "app", "--only", "--auto-approve", "--json", "--report", &report], 1);
        assert!(failed.contains("refused (sensitive)"), "{failed}");
        assert!(run(&["plan", "--destroy"], 0).contains("was (sensitive)"));
        run(&["runs", "--json"], 0);
    }
}
