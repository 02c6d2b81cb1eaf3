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
