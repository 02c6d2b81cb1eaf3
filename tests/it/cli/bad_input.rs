//! Bad input gets a clear error, with nothing locked or changed.

use super::{ONE_RESOURCE, member, pair};
use crate::support::{Estate, Ran};

#[track_caller]
fn refused(estate: &Estate, args: &[&str]) -> Ran {
    let listing = || estate.shell("find . -name .tfcompose -prune -o -type f -exec cksum {} + | sort").stdout;
    let before = listing();
    let ran = estate.tfcompose(&[&["apply", "--auto-approve"], args].concat()).exits(1);
    assert_eq!(listing(), before);
    ran
}

#[test]
fn no_binary() {
    let mut estate = pair();
    refused(&estate, &["--binary", "no-such-binary"]).says("no-such-binary");
    estate.env.insert("PATH".into(), estate.beside(""));
    estate.tfcompose(&["plan"]).exits(1).says("tofu").says("terraform");
    estate.tfcompose(&["graph"]).exits(0);
}

#[test]
fn no_members() {
    let estate = Estate::new(&[("README.md", "nothing here")]);
    refused(&estate, &[]).says("no members");
    assert!(!estate.root.join(".tfcompose").exists());
    refused(&estate, &["-C", "nowhere"]).says("cannot open nowhere");
}

#[test]
fn invalid_toml_or_hcl_is_pointed_at() {
    let estate = pair();
    estate.write("app/broken.tf", "locals {\n  a = = 1\n}\n");
    refused(&estate, &[]).says("app/broken.tf:2");
    estate.write("tfcompose.toml", "[members.network]\n\nworkspce = \"prod\"\n");
    refused(&estate, &[]).says("tfcompose.toml:3").says("workspce");
}

#[test]
fn a_mistake_in_a_members_table_is_pointed_at() {
    let estate = pair();
    estate.write("empty/README", "");
    estate.write("bare/main.tf", "variable \"v\" {}\n");
    estate.write("partial/main.tf", "terraform {\n  backend \"local\" {}\n}\n");
    for (table, complaint) in [
        ("dir = 'empty'", "empty holds no Terraform files"),
        ("dir = 'bare'\nworkspace = 'a/b'", "\"a/b\" cannot be the name of a workspace"),
        ("dir = 'bare'\nbackend_config = { path = 'x' }", "it has backend settings in tfcompose.toml but no"),
        ("dir = 'bare'\ninputs = { v = 'network.absent' }", "its input `v`: there is no output `absent`"),
        ("dir = 'partial'\nbackend_config_files = ['absent']", "cannot read partial/absent"),
    ] {
        estate.write("tfcompose.toml", &format!("[members.network]\n\n[members.odd]\n{table}\n"));
        estate.tfcompose(&["graph"]).exits(1).says(&format!("odd: tfcompose.toml:3: {complaint}"));
    }
}

#[test]
fn an_unknown_member_gets_a_suggestion() {
    let estate = pair();
    refused(&estate, &["netwrok"]).says("did you mean `network`");
    refused(&estate, &["--target", "netwrok:a.b"]).says("did you mean `network`");
    refused(&estate, &["--var", "netwrok:cidr=x"]).says("did you mean `network`");
    estate.tfcompose(&["unlock", "netwrok"]).exits(1).says("did you mean `network`");
}

#[test]
fn a_cycle_is_named() {
    let root = "variable \"v\" { default = 1 }\noutput \"o\" { value = 1 }\n";
    let estate = Estate::new(&[("hen/main.tf", root), ("egg/main.tf", root)]);
    for link in ["after = [\"hen\"]", "inputs = { v = \"hen.o\" }"] {
        estate.write(
            "tfcompose.toml",
            &format!("[members.hen]\n{}\n[members.egg]\n{link}\n", link.replace("hen", "egg")),
        );
        refused(&estate, &[]).says("tfcompose.toml:3: `after` and `inputs` form a cycle: egg → hen → egg");
    }
}

#[test]
fn a_corrupt_state_is_left_as_it_is() {
    let estate = pair();
    estate.write("network/terraform.tfstate", "{\"version\": 4, \"resources\": [");
    refused(&estate, &[]).says("network").says("state");
    let failure = estate.tfcompose(&["plan", "--json"]).exits(1).json();
    assert_eq!((&failure["member"], &failure["stage"]), (&"network".into(), &"pull".into()), "{failure}");
    assert!(member(&estate.tfcompose(&["locks", "--json"]).exits(0).json(), "network")["lock"].is_null());
}

#[test]
fn missing_variables_are_listed_at_once() {
    let estate = Estate::new(&[("a/main.tf", "variable \"first\" {}\n"), ("b/main.tf", "variable \"second\" {}\n")]);
    refused(&estate, &[]).says("first").says("second");
}

#[test]
fn misuse_exits_with_one_before_anything_starts() {
    let estate = Estate::new(&[("main.tf", ONE_RESOURCE)]);
    for (args, complaint) in [
        (&["--frobnicate"][..], "--frobnicate"),
        (&["--destroy", "--refresh-only"], "cannot be used with"),
        (&["--lock-timeout", "soon"], "such as 30s"),
        (&["--target", "terraform_data.it"], "MEMBER:ADDRESS"),
        (&["--var", "novalue"], "NAME=VALUE"),
        (&["--var-file", "missing.tfvars"], "missing.tfvars"),
        (&["--report", "no/such/report.json"], "its directory does not exist"),
        (&["--", "-invoke=action.a.b"], "name exactly one"),
        (&[".", "--", "-destroy"], "put `--destroy` before"),
        (&[".", "--", "-var", "a=b", "--destroy=true"], "put `--destroy` before"),
    ] {
        refused(&estate, args).says(complaint);
    }
    estate.tfcompose(&["--destroy", "apply", "--auto-approve"]).exits(1).says("must come after 'apply'");
    estate.tfcompose(&[]).exits(1).says("tfcompose plan");
    assert!(!estate.root.join(".tfcompose").exists());
}

#[test]
fn one_root_on_its_own_works() {
    let estate = Estate::new(&[("main.tf", ONE_RESOURCE)]).applied();
    assert_eq!(estate.json("terraform.tfstate")["resources"][0]["name"], "it");
}

#[test]
fn habits_from_the_stock_binary_get_a_pointer() {
    let estate = pair();
    estate.tfcompose(&["destroy"]).exits(1).says("did you mean `tfcompose apply --destroy`?");
    estate.tfcompose(&["pln"]).exits(1).says("did you mean `tfcompose plan`?");
    estate.tfcompose(&["apply", "-auto-approve"]).exits(1).says("'--auto-approve'");
    estate.tfcompose(&["plan", "-var=cidr=x"]).exits(1).says("'--var'");
    estate.write("state/main.tf", ONE_RESOURCE);
    estate.tfcompose(&["state"]).exits(1).says("needs a terminal");
}
