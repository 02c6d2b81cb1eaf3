//! The commands that need no binary.

use serde_json::json;

use super::{ONE_RESOURCE, member, member_names, pair};
use crate::support::Estate;

fn estate_with_an_odd_name() -> Estate {
    let estate = pair();
    estate.write("iam/main.tf", ONE_RESOURCE);
    estate.write("dns/main.tf", ONE_RESOURCE);
    let odd = r#"[members.'a"];x\']"#;
    let members = "[members.network]\n[members.app]\n[members.iam]\nalone = true\n";
    estate.write("tfcompose.toml", &format!("{members}{odd}\ndir = \"dns\"\nafter = [\"iam\"]\n"));
    estate
}

#[test]
fn json_lists_upstreams_first_and_the_independent_groups() {
    let estate = estate_with_an_odd_name();
    let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
    assert_eq!(graph["format"], 1);
    assert_eq!(graph["groups"], json!([["iam", "a\"];x\\"], ["network", "app"]]));
    let app = member(&graph, "app");
    assert_eq!(
        json!([app["dir"], app["workspace"], app["reads"], app["alone"], app["unresolved"]]),
        json!(["app", "default", ["network"], null, []])
    );
    assert!(member(&graph, "iam")["alone"].is_string());
    assert!(!estate.root.join(".tfcompose").exists());
}

#[test]
fn names_stay_text_in_every_format() {
    let estate = estate_with_an_odd_name();
    let formats = [&["graph"][..], &["graph", "--dot"], &["graph", "--mermaid"]];
    let printed = formats.map(|args| estate.tfcompose(args).exits(0).stdout).join("\n");
    insta::assert_snapshot!(printed.replace(estate.root.to_str().unwrap(), "[estate]"));
}

#[test]
fn a_name_cannot_reorder_text_and_still_names_its_member() {
    let (odd, shown) = ("a\u{202e}b", "a\u{fffd}b");
    let estate = Estate::new(&[(&format!("{odd}/main.tf"), ONE_RESOURCE), ("0/main.tf", ONE_RESOURCE)]);
    assert_eq!(member_names(&estate.tfcompose(&["graph", "--json", odd]).exits(0).json()), [shown]);
    let applied = estate.tfcompose(&["apply", "--auto-approve", odd]).exits(0).says(shown);
    assert!(!(applied.stdout + &applied.stderr).contains('\u{202e}'));

    estate.write("tfcompose.toml", &format!("[members.'{odd}']\n[members.0]\nafter = ['{odd}']\n"));
    assert_eq!(member(&estate.tfcompose(&["graph", "--json"]).exits(0).json(), "0")["after"], json!([shown]));

    estate.write("tfcompose.toml", &format!("[members.'{odd}']\n[members.'a\u{202d}b']\ndir = '0'\n"));
    estate.tfcompose(&["graph"]).exits(1).says(r#""a\u{202e}b""#).says(&format!("would both be called {shown}"));
}

#[test]
fn a_backend_that_names_no_state_says_what_is_missing_and_where() {
    let block = |settings: &str| format!("terraform {{\n  backend \"s3\" {{\n    {settings}\n  }}\n}}\n");
    let estate = Estate::new(&[("app/main.tf", &block("bucket = \"b\"")), ("late/main.tf", &block("key = uuid()"))]);
    let missing = "app/main.tf:2: the s3 backend's key is not set";
    let why = format!(
        "{missing}; correct it in that block, under `backend_config` in tfcompose.toml, or with `tofu init -backend-config`"
    );
    let text = estate.tfcompose(&["graph"]).exits(0).stdout;
    assert!(text.contains("s3 (see below)") && text.contains(&format!("app: {why}")), "{text}");
    let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
    assert_eq!(member(&graph, "app")["unlocated"], why);
    assert_eq!(member(&graph, "late")["location"], "s3");
    estate.tfcompose(&["plan", "app"]).exits(1).says(missing);
}

#[test]
fn init_writes_what_discovery_found_and_never_overwrites() {
    let estate = pair();
    estate.write("eu/\"odd\" one/main.tf", ONE_RESOURCE);
    estate.write("modules/shared/main.tf", ONE_RESOURCE);
    let discovered = estate.tfcompose(&["graph", "--json"]).exits(0).json();
    assert_eq!(member_names(&discovered).len(), 3);

    estate.tfcompose(&["init"]).exits(0).says("3 members");
    assert_eq!(estate.tfcompose(&["graph", "--json"]).exits(0).json()["members"], discovered["members"]);
    assert!(estate.read("tfcompose.toml").contains("# [members.\"modules/shared\"]"));

    estate.write("tfcompose.toml", "# mine\n");
    estate.tfcompose(&["init"]).exits(1).says("already exists");
    assert_eq!(estate.read("tfcompose.toml"), "# mine\n");
}

#[test]
fn completions_and_man_pages_know_the_options() {
    let estate = Estate::new(&[]);
    for shell in ["bash", "zsh", "fish"] {
        assert!(estate.tfcompose(&["completions", shell]).exits(0).stdout.contains("auto-approve"), "{shell}");
    }
    estate.write("completions", &estate.tfcompose(&["completions", "bash"]).stdout);
    estate.shell("bash -n completions");
    assert!(estate.tfcompose(&["man"]).exits(0).stdout.contains(".TH tfcompose 1"));
    estate.tfcompose(&["man", "--out", "man"]).exits(0);
    assert!(estate.read("man/tfcompose-apply.1").contains(r"auto\-approve"));
}
