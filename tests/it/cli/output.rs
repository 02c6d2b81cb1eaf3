//! What `plan` and `apply` print.

use serde_json::{Value, json};

use super::{ONE_RESOURCE, member, pair};
use crate::support::{Estate, Ran, TFCOMPOSE};

fn snapshot(name: &str, text: &str) {
    let filters = vec![(r"[0-9a-f]{64}", "[digest]"), (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[id]")];
    insta::with_settings!({filters => filters, omit_expression => true}, { insta::assert_snapshot!(name, text) });
}

#[test]
fn a_change_across_members_in_each_format() {
    let estate = pair();
    estate.write("idle/main.tf", ONE_RESOURCE);
    let estate = estate.applied();
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
    estate.write("network/terraform.tfvars", "cidr = \"10.1.0.0/16\"");

    snapshot("text", &estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(2).stdout);
    snapshot("markdown", &estate.tfcompose(&["plan", "--markdown"]).exits(0).stdout);
    let plan = estate.tfcompose(&["plan", "--json"]).exits(0).json();
    let facts =
        |name| ["add", "change", "destroy", "unknown_reads", "deferred", "alone"].map(|key| &member(&plan, name)[key]);
    assert_eq!(
        json!([plan["format"], facts("network"), facts("app"), facts("idle")]),
        json!([1, [1, 0, 1, [], null, null], [0, 1, 0, ["network.vpc_id"], null, null], [0, 0, 0, [], null, null]])
    );
}

#[test]
fn refresh_only_detects_drift() {
    let file = "resource \"local_file\" \"it\" {\n  filename = \"made.txt\"\n  content = \"x\"\n}\n";
    let estate = Estate::new(&[("app/main.tf", file)]).applied();
    estate.tfcompose(&["plan", "--refresh-only", "--detailed-exitcode"]).exits(0);
    estate.shell("rm app/made.txt");
    let plan = estate.tfcompose(&["plan", "--refresh-only", "--detailed-exitcode"]).exits(2).stdout;
    assert!(plan.contains("local_file.it  # deleted outside the configuration"), "{plan}");
}

#[test]
fn a_failed_plan_names_its_stage_member_and_line() {
    let estate = pair();
    estate.write("network/bad.tf", "\noutput \"bad\" { value = tonumber(\"x\") }\n");
    let failure = estate.tfcompose(&["plan", "--json"]).exits(1).says("network/bad.tf:2").json();
    assert_eq!(json!([failure["stage"], failure["member"], failure["digest"]]), json!(["plan", "network", null]));
    assert!(failure["error"].is_string());
    let comment = estate.tfcompose(&["plan", "--markdown"]).exits(1).stdout;
    assert!(
        comment.contains("failed") && comment.contains("network/bad.tf:2") && !comment.contains("Digest"),
        "{comment}"
    );
}

#[test]
fn plain_progress_names_its_member_and_stays_off_stdout() {
    let ran = pair().tfcompose(&["apply", "--auto-approve"]).exits(0);
    let ran = ran.says("network: terraform_data.vpc: created").says("app: terraform_data.service: creating");
    assert!(ran.stdout.contains("network.vpc_id = ") && !ran.stdout.contains("creating"), "{}", ran.stdout);
    assert!(!(ran.stdout + &ran.stderr).contains('\x1b'));
}

#[test]
fn json_events_tell_the_whole_run() {
    let ran = pair().tfcompose(&["apply", "--auto-approve", "--json"]).exits(0);
    let events: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().all(|event| event["format"] == 1 && event["time"].is_string()));
    let done = events.iter().filter(|event| event["type"] == "operation" && event["progress"] == "done");
    assert_eq!(
        done.map(|event| json!([event["member"], event["address"]])).collect::<Value>(),
        json!([["network", "terraform_data.vpc"], ["app", "terraform_data.service"]])
    );
    let last = events.last().unwrap();
    assert_eq!(json!([last["type"], member(&last["report"], "app")["status"]]), json!(["finished", "applied"]));
}

#[test]
fn data_that_cannot_be_written_is_a_failure() {
    let estate = pair();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    Ran::of(estate.command(TFCOMPOSE, "", &["graph", "--json"]).stdout(full))
        .exits(1)
        .says("cannot write to standard output");
}

/// The comment without its fenced code, by CommonMark's rules.
fn prose(comment: &str) -> String {
    let mut fence = None;
    let mut prose = String::new();
    for line in comment.split(['\n', '\r']) {
        let ticks = line.trim_start().chars().take_while(|&c| c == '`').count();
        match fence {
            Some(opening) if ticks >= opening && line.trim().len() == ticks => fence = None,
            Some(_) => {}
            None if ticks >= 3 => fence = Some(ticks),
            None => prose += &format!("{line}\n"),
        }
    }
    assert_eq!(fence, None, "a code block is left open");
    prose
}

#[test]
fn no_value_breaks_out_of_the_comment_s_code() {
    let root = r#"
locals { text = "a\n```\n</details>\r````\n# LOOSE @everyone\n\u001b[2J" }
resource "terraform_data" "it" {
  for_each = toset([local.text])
  input    = { (local.text) = local.text }
}
output "text" { value = local.text }
"#;
    let estate = Estate::new(&[("app/main.tf", root), ("tfcompose.toml", "[members.'a|`<b>']\ndir = \"app\"\n")]);
    let comment = estate.tfcompose(&["plan", "--markdown"]).exits(0).stdout;
    assert!(comment.contains("# LOOSE") && !comment.contains('\x1b'));
    let prose = prose(&comment);
    assert!(!prose.contains("LOOSE") && prose.matches("</details>").count() == 1, "{comment}");
    assert!(prose.contains(r"| `` a\|`<b> `` | 1 |"), "{prose}");
}

#[test]
fn a_huge_comment_is_shortened_and_keeps_every_delete() {
    let many = |name: &str, count: usize| {
        let input = r#"join("-", range(count.index, count.index + 300))"#;
        format!("resource \"terraform_data\" \"{name}\" {{\n  count = {count}\n  input = {input}\n}}\n")
    };
    let estate = Estate::new(&[("a/main.tf", ONE_RESOURCE), ("z/main.tf", &many("old", 40))]).applied();
    estate.write("a/more.tf", &many("new", 100));
    estate.write("z/main.tf", ONE_RESOURCE);
    let comment = estate.tfcompose(&["plan", "--markdown"]).exits(0).stdout;
    assert!((30_000..=65_536).contains(&comment.len()), "{}", comment.len());
    assert!(prose(&comment).contains("Shortened to fit"));
    let list = comment.split("```").nth(1).unwrap();
    assert!((0..40).all(|n| list.contains(&format!("- terraform_data.old[{n}]"))), "{list}");
}
