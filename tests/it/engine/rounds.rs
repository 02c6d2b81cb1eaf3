//! Deferral, settling, and members that run alone.

use serde_json::json;

use super::{BASE, UPSTREAM_ID, reads};
use crate::support::{BINARIES, Estate};

fn pair(app: &str) -> Estate {
    Estate::new(&[("base/main.tf", BASE), ("app/main.tf", &(reads("base") + &app.replace("UP", UPSTREAM_ID)))])
}

#[test]
fn a_replacement_is_forecast_and_deferred_unless_let_in() {
    let estate = pair(r#"resource "terraform_data" "db" { triggers_replace = UP }"#);
    estate.apply_with(&[]);
    let app = &estate.plan_rows(&["--var", "release=2"])[1];
    assert_eq!(app["deferred"], "it would destroy terraform_data.db before base has applied");
    assert_eq!((&app["destroy"], &app["unknown_reads"]), (&json!(1), &json!(["base.id"])));
    let text = estate.tfcompose(&["plan", "--var", "release=2"]).exits(0).stdout;
    assert!(text.contains("forecast to destroy or replace:\n  -/+ app: terraform_data.db"), "{text}");
    assert_eq!(estate.apply_with(&["--var", "release=2"])[1]["round"], 2);
    assert_eq!(estate.apply_with(&["--var", "release=3", "--together"])[1]["round"], 1);
    estate.tfcompose(&["plan", "--var", "release=3", "--detailed-exitcode"]).exits(0);
}

#[test]
fn let_in_a_reader_deletes_before_its_upstream_does() {
    let logs = |name: &str, wait: &str| {
        format!(
            "resource \"terraform_data\" \"it\" {{\ncount = var.n\nprovisioner \"local-exec\" {{\nwhen = destroy\ncommand = \"sleep {wait}; echo {name} >> ../order\"\n}}\n}}\nvariable \"n\" {{ default = 1 }}\n"
        )
    };
    for binary in BINARIES {
        let estate = Estate::new(&[
            ("base/main.tf", &(logs("network", "0") + BASE)),
            ("app/main.tf", &(logs("server", "0.5") + &reads("base"))),
        ]);
        estate.apply_with(&["--binary", binary]);
        estate.apply_with(&["--binary", binary, "--var", "n=0", "--together"]);
        assert_eq!(estate.read("order"), "server\nnetwork\n");
    }
}

#[test]
fn a_provider_waits_for_an_unknown_output_or_a_lookup_through_locals_and_modules() {
    let app = "locals { up = data.terraform_remote_state.up.outputs }\nmodule \"m\" {\nsource = \"./m\"\nup = local.up\n}\n\
               provider \"tls\" {\nproxy { url = module.m.url }\n}\n\
               resource \"tls_private_key\" \"r\" { algorithm = \"ED25519\" }";
    let estate = pair(app);
    estate.write("app/port", "1");
    let lookup = "data \"local_file\" \"port\" { filename = \"port\" }";
    let cases = [
        ("", "${length(var.up.id)}", json!("a provider's configuration needs base.id, which is unknown until apply")),
        (
            lookup,
            "${data.local_file.port.content}",
            json!("a provider's configuration needs module.m.data.local_file.port, which base may change"),
        ),
        ("", "1", json!(null)),
    ];
    for (more, port, deferred) in cases {
        let module = format!("variable \"up\" {{}}\noutput \"url\" {{ value = \"http://127.0.0.1:{port}\" }}\n{more}");
        estate.write("app/m/main.tf", &module);
        assert_eq!(estate.plan_rows(&[])[1]["deferred"], deferred);
    }
}

#[test]
fn a_member_that_never_settles_is_not_applied_forever() {
    let clock =
        "resource \"terraform_data\" \"r\" { input = uuid() }\noutput \"id\" { value = terraform_data.r.output }\n";
    let estate = Estate::new(&[("a/main.tf", clock), ("b/main.tf", clock)]);
    estate.apply_with(&[]);
    for (member, other) in [("a", "b"), ("b", "a")] {
        estate.write(
            &format!("{member}/peer.tf"),
            &format!("{}output \"seen\" {{ value = {UPSTREAM_ID} }}", reads(other)),
        );
    }
    assert!(estate.apply_with(&[]).iter().all(|row| row["status"] == "applied"));
    assert!(estate.json(".report.json")["approvals"].as_array().unwrap().len() <= 6);
}

#[test]
fn only_what_an_edit_reaches_is_written() {
    let estate = pair(r#"resource "terraform_data" "r" { input = UP }"#);
    estate.apply_with(&[]);
    let app = estate.read("app/terraform.tfstate");
    estate.write("base/more.tf", r#"resource "terraform_data" "more" {}"#);
    let rows = estate.apply_with(&[]);
    assert_eq!([&rows[0]["state"], &rows[1]["state"], &rows[1]["status"]], ["written", "unchanged", "no-changes"]);
    assert_eq!(estate.read("app/terraform.tfstate"), app);
}

#[test]
fn a_linked_read_is_stored_as_the_stock_binary_stores_it() {
    for binary in BINARIES {
        let estate = pair(r#"resource "terraform_data" "r" { input = UP }"#);
        let read = || estate.json("app/terraform.tfstate")["resources"][0]["instances"][0]["attributes"].clone();
        estate.apply_with(&["--binary", binary]);
        let ours = read();
        estate.stock(binary, "app", &["apply", "-auto-approve"]).exits(0);
        assert_eq!(ours, read());
    }
}

#[test]
fn addresses_narrow_a_plan_and_must_match() {
    let estate = pair("resource \"terraform_data\" \"a\" { count = 2 }\nresource \"terraform_data\" \"b\" {}");
    estate.apply_with(&["base"]);
    for (flag, address) in [
        ("--target", "app:terraform_data.c"),
        ("--target", "app:terraform_data.a[7]"),
        ("--exclude", "app:module.x"),
        ("--replace", "base:terraform_data.x"),
    ] {
        estate.tfcompose(&["apply", "--auto-approve", flag, address]).exits(1).says("matches nothing");
    }
    assert_eq!(estate.apply_with(&["--target", "app:terraform_data.a[1]"])[0]["done"]["add"], 1);
    assert_eq!(estate.apply_with(&["--exclude", "app:terraform_data.b"])[1]["done"]["add"], 1);
    let rows = estate.apply_with(&["--replace", "base:terraform_data.r"]);
    assert_eq!([&rows[0]["done"]["destroy"], &rows[1]["done"]["add"]], [1, 1]);
}

#[test]
fn destroy_refuses_to_strand_a_reader_and_needs_no_refresh_for_its_order() {
    let logs = "resource \"terraform_data\" \"log\" {\nprovisioner \"local-exec\" {\nwhen = destroy\ncommand = \"sleep WAIT; basename $PWD >> ../order\"\n}\n}";
    let estate = pair(&logs.replace("WAIT", "0.5"));
    estate.write("base/log.tf", &logs.replace("WAIT", "0"));
    estate.apply_with(&[]);
    estate.tfcompose(&["apply", "--auto-approve", "--destroy", "base"]).exits(1).says("app, which reads it");
    estate.apply_with(&["--destroy", "--no-refresh"]);
    assert_eq!(estate.read("order"), "app\nbase\n");
    assert!(estate.apply_with(&["--destroy"]).iter().all(|row| row["status"] == "no-changes"));
}

#[test]
fn refreshing_only_records_drift_and_changes_nothing() {
    let estate =
        Estate::new(&[("app/main.tf", "resource \"local_file\" \"r\" {\nfilename = \"made\"\ncontent = \"x\"\n}")]);
    estate.apply_with(&[]);
    estate.tfcompose(&["plan", "--refresh-only", "--detailed-exitcode"]).exits(0);
    std::fs::remove_file(estate.root.join("app/made")).unwrap();
    estate.tfcompose(&["plan", "--no-refresh", "--detailed-exitcode"]).exits(0);
    estate.tfcompose(&["plan", "--refresh-only", "--detailed-exitcode"]).exits(2);
    estate.apply_with(&["--refresh-only"]);
    assert_eq!(
        (estate.read("app/made"), &estate.json("app/terraform.tfstate")["resources"]),
        (String::new(), &json!([]))
    );
}

#[test]
fn an_encrypted_member_runs_alone_and_stays_encrypted() {
    let encryption = r#"terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = "a passphrase for this test"
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.m }
  }
}"#;
    let config = "[members.base]\n[members.app]\ninputs = { id = \"base.id\" }";
    let app = "variable \"id\" {}\noutput \"id\" { value = var.id }";
    let estate = Estate::new(&[
        ("tfcompose.toml", config),
        ("base/main.tf", &format!("{encryption}{BASE}")),
        ("app/main.tf", app),
    ]);
    let rows = estate.apply_with(&[]);
    assert!(rows[0]["alone"].as_str().unwrap().contains("encrypted") && rows[0]["state"] == "written", "{rows:?}");
    assert_eq!((&rows[1]["round"], &rows[1]["outputs"]["id"]), (&json!(2), &rows[0]["outputs"]["id"]));
    assert!(estate.json("base/terraform.tfstate")["encrypted_data"].is_string());
}

#[test]
fn arguments_after_the_dashes_go_to_the_stock_plan() {
    let estate = Estate::new(&[(
        "app/main.tf",
        "import {\nto = random_uuid.r\nid = \"aabbccdd-eeff-0011-2233-445566778899\"\n}",
    )]);
    let rows = estate.plan_rows(&["app", "--", "-generate-config-out=made.tf"]);
    assert!(rows[0]["alone"].is_string() && estate.read("app/made.tf").contains("random_uuid"));
}

#[test]
fn an_upstream_that_has_nothing_to_do_defers_nobody() {
    let config = "[members.base]\nalone = true\n[members.app]\nafter = [\"base\"]";
    let estate = Estate::new(&[("tfcompose.toml", config), ("base/main.tf", "locals {}"), ("app/main.tf", BASE)]);
    assert!(estate.plan_rows(&[]).iter().all(|row| row["deferred"].is_null()));
}

#[test]
fn linking_on_a_guess_does_not_change_the_digest() {
    let estate = pair("resource \"terraform_data\" \"r\" { input = fileexists(UP) }");
    estate.apply_with(&[]);
    estate.write("base/more.tf", r#"resource "terraform_data" "more" {}"#);
    let digest = || estate.tfcompose(&["plan", "--json"]).exits(0).json()["digest"].clone();
    let guessed = digest();
    std::fs::remove_dir_all(estate.root.join(".tfcompose")).unwrap();
    assert_eq!(digest(), guessed);
}

#[test]
fn a_file_that_is_edited_during_the_plan_is_planned_again() {
    let main = r#"
data "external" "editor" {
  program = ["sh", "-c", "echo new > note; echo {}"]
  query   = { after_reading = local.note }
}
locals { note = file("note") }
resource "terraform_data" "r" { input = local.note }
"#;
    let estate = Estate::new(&[("app/note", "old\n"), ("app/main.tf", main)]);
    estate.tfcompose(&["apply", "--auto-approve"]).exits(0).says("app: the file app/note changed during the plan");
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
}

#[test]
fn a_script_that_is_edited_after_review_is_not_run() {
    let runs = |arguments: &str| {
        format!("resource \"terraform_data\" \"r\" {{\nprovisioner \"local-exec\" {{\n{arguments}\n}}\n}}")
    };
    let cases = [
        ("app/up.sh", r#"command = "sh up.sh >> log""#),
        ("app/m/my job.py", r#"command = "python3 '${path.module}/my job.py'""#),
        ("app/bin/up.sh", r#"command = "cd bin && sh ./up.sh""#),
        ("app/m/up.sh", "command = \"sh up.sh\"\nworking_dir = path.module"),
    ];
    for (script, arguments) in cases {
        let main = "module \"m\" { source = \"./m\" }";
        let estate =
            Estate::new(&[("app/main.tf", main), ("app/m/main.tf", &runs(arguments)), (script, ""), ("app/log", "")]);
        estate.tfcompose(&["plan", "--out", ".plan"]).exits(0);
        estate.write(script, "# edited");
        estate.tfcompose(&["apply", ".plan"]).exits(1).says(&format!("the script {script} changed"));
        estate.write(script, "");
        estate.write("app/log", "not a script");
        estate.tfcompose(&["apply", ".plan"]).exits(0);
    }
}

#[test]
fn a_file_that_a_provisioner_makes_neither_repeats_it_nor_changes_the_digest() {
    let estate = pair(
        r#"resource "terraform_data" "r" {
             triggers_replace = [timestamp(), UP]
             provisioner "local-exec" { command = "date +%N > made.yml; date +%N > kept.yml; echo ran >> runs" }
           }"#,
    );
    estate.apply_with(&[]);
    assert_eq!(estate.read("app/runs"), "ran\n");
    estate.write(".git/HEAD", "");
    estate.write(".gitignore", "made.yml");
    let digest = || estate.tfcompose(&["plan", "--json"]).exits(0).json()["digest"].clone();
    let before = digest();
    std::fs::remove_file(estate.root.join("app/made.yml")).unwrap();
    assert_eq!(digest(), before);
    estate.write("app/kept.yml", "edited");
    assert_ne!(digest(), before);
}

#[test]
fn an_error_that_only_a_guessed_link_causes_is_no_failure() {
    let estate = pair("output \"id\" { value = UP }");
    estate.apply_with(&[]);
    estate.write("app/clash.tf", "variable \"tfcompose_after\" { default = 1 }");
    estate.write("base/notes.tf", "# Only a comment.");
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
}

#[test]
fn an_outside_read_that_needs_a_file_of_its_member_runs_alone() {
    let read = "data \"terraform_remote_state\" \"far\" {\nbackend = \"gcs\"\nconfig = { bucket = \"b\", credentials = \"key.json\" }\n}";
    let estate = Estate::new(&[("app/main.tf", read)]);
    let alone = || estate.tfcompose(&["graph", "--json"]).exits(0).json()["members"][0]["alone"].is_string();
    assert!(!alone());
    estate.write("app/key.json", "{}");
    assert!(alone());
}

#[test]
fn a_member_that_changes_on_every_plan_applies_once_after_its_upstream() {
    let app = r#"
resource "terraform_data" "migrate" {
  triggers_replace = uuid()
  provisioner "local-exec" { command = "echo ran >> log" }
}
data "local_file" "own" { filename = "main.tf" }
"#;
    let estate = pair(app);
    estate.apply_with(&[]);
    assert_eq!(estate.read("app/log"), "ran\n");
}

#[test]
fn a_condition_on_an_unknown_defers_only_what_it_would_not_hold_back() {
    let guarded = "resource \"terraform_data\" \"guarded\" {\nlifecycle {\nprecondition {\ncondition = UP != \"\"\n\
                   error_message = \"No id.\"\n}\n}\n}\nresource \"terraform_data\" \"later\" { input = terraform_data.guarded.id }";
    let estate = pair(guarded);
    assert_eq!(estate.plan_rows(&[])[1]["deferred"], json!(null));
    estate.write("app/free.tf", r#"resource "terraform_data" "free" {}"#);
    assert_eq!(estate.plan_rows(&[])[1]["deferred"], "a condition needs base.id, which is unknown until apply");
}

#[test]
fn removing_an_output_that_is_still_read_is_pointed_out_with_its_line() {
    let estate = pair("output \"seen\" { value = UP }");
    estate.apply_with(&[]);
    estate.write("base/main.tf", &BASE.replace("output \"id\"", "output \"renamed\""));
    let plan = estate.tfcompose(&["plan"]).exits(0).says("it will fail once base.id is removed").says("app/main.tf:5");
    assert!(plan.stdout.contains("it reads base.id, which this round removes"), "{}", plan.stdout);
}

#[test]
fn a_reader_whose_provider_changes_its_plan_is_postponed_once() {
    let base = "resource \"terraform_data\" \"r\" { input = [1, substr(timestamp(), 0, 1)] }\n\
                output \"id\" { value = terraform_data.r.output[0] }";
    let app = "variable \"more\" { default = 0 }\nresource \"time_offset\" \"r\" {\n\
               base_rfc3339 = \"2030-01-01T00:00:00Z\"\noffset_days = UP + var.more\n}";
    let estate = pair(app);
    estate.write("base/main.tf", base);
    estate.apply_with(&[]);
    assert_eq!(estate.apply_with(&["--var", "more=1"])[1]["resources"][0]["values"]["day"], 3);
}
