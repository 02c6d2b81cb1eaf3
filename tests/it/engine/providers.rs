//! How providers are started for a plan, and how many at once.

use serde_json::{Value, json};

use super::{BASE, UPSTREAM_ID, reads};
use crate::support::{BINARIES, Estate, Ran};

impl Estate {
    /// Bytes after an executable's end change nothing but its size.
    fn enlarge(&mut self, provider: &str) {
        let mirror = self.env["TF_CLI_CONFIG_FILE"].replace(".tfrc", "/plugins/registry.terraform.io/hashicorp");
        let copy = format!(
            "for host in registry.opentofu.org registry.terraform.io; do dir=$HOME/m/$host/hashicorp
             mkdir -p $dir; cp -r '{mirror}/{provider}' $dir; truncate -s 101M $dir/*/*/*/*; done"
        );
        Ran::of(&mut self.command("sh", "", &["-ec", &copy])).exits(0);
        let (config, mirror) = (self.outside.join("large.tfrc"), self.outside.join("m"));
        std::fs::write(&config, format!("provider_installation {{\nfilesystem_mirror {{ path = {mirror:?} }}\n}}"))
            .unwrap();
        self.env.insert("TF_CLI_CONFIG_FILE".into(), config.to_str().unwrap().into());
    }

    /// Lines of the log, which is then removed.
    fn logged<const N: usize>(&self, texts: [&str; N]) -> [usize; N] {
        let log = Ran::of(&mut self.command("sh", ".tfcompose/logs", &["-ec", "cat *; rm *"])).exits(0).stdout;
        texts.map(|text| log.matches(text).count())
    }
}

/// A data source whose result says which provider process read it, and who may enter that one's socket directory.
fn probe(name: &str, provider: &str) -> String {
    let script = r#"printf '{"pid": "%s", "mode": "%.10s"}' $PPID "$(ls -ld $PLUGIN_UNIX_SOCKET_DIR)""#;
    let program = json!(["sh", "-c", script]).to_string();
    format!("data \"external\" \"{name}\" {{\nprovider = {provider}\nprogram = {program}\n}}\n")
}

#[test]
fn a_relayed_plan_is_the_plan_of_the_stock_binary() {
    let main = "resource \"random_password\" \"r\" { length = 9 }\nresource \"time_static\" \"t\" {}\n\
                output \"year\" { value = provider::time::rfc3339_parse(\"2001-02-03T04:05:06Z\").year }\n\
                removed {\nfrom = random_pet.old\nlifecycle { destroy = false }\n}\n\
                terraform {\nrequired_providers {\ntime = { source = \"hashicorp/time\" }\n}\n}\n";
    for binary in BINARIES {
        let estate = Estate::new(&[("app/main.tf", main)]);
        estate.stock(binary, "app", &["init"]).exits(0);
        estate.stock(binary, "app", &["plan", "-out=plan"]).exits(0);
        let expected = estate.stock(binary, "app", &["show", "-json", "plan"]).json();
        // The second time, from remembered schemas.
        for _ in 0..2 {
            estate.tfcompose(&["plan", "--binary", binary, "--plan-json", ".json"]).exits(0);
            for section in ["resource_changes", "output_changes"] {
                assert_eq!(estate.json(".json/app.json")[section], expected[section]);
            }
            // Terraform calls a function unconfigured, which takes a third process if the first is configured by then.
            let most = if binary == "terraform" { 3 } else { 2 };
            std::assert_matches!(estate.logged(["terraform-provider-", "relay"]), [started, 0] if (2..=most).contains(&started));
        }
    }
}

#[test]
fn each_configuration_gets_a_private_process_of_its_own() {
    let aliases = "provider \"external\" { alias = \"b\" }\nprovider \"external\" { alias = \"c\" }\n";
    let outputs = "output \"all\" { value = [data.external.a.result, data.external.b.result, data.external.c.result] }";
    let main =
        [aliases, &probe("a", "external"), &probe("b", "external.b"), &probe("c", "external.c"), outputs].concat();
    for binary in BINARIES {
        let mut estate = Estate::new(&[("app/main.tf", &main)]);
        estate.enlarge("external");
        estate.tfcompose(&["plan", "--binary", binary, "--plan-json", ".json"]).exits(0);
        let seen = estate.json(".json/app.json")["output_changes"]["all"]["after"].as_array().unwrap().clone();
        let pids: std::collections::HashSet<&Value> = seen.iter().map(|result| &result["pid"]).collect();
        assert_eq!(pids.len(), 3, "{seen:?}");
        assert!(seen.iter().all(|result| result["mode"] == "drwx------"), "{seen:?}");
        assert_eq!(estate.logged(["terraform-provider-", "relay"]), [3, 0]);
        for pid in pids {
            let pid = rustix::process::Pid::from_raw(pid.as_str().unwrap().parse().unwrap()).unwrap();
            crate::support::wait_until("the provider to end", || rustix::process::test_kill_process(pid).is_err());
        }
    }
}

#[test]
fn a_provider_that_dies_behind_a_relay_is_tried_without_one() {
    let main = r#"data "external" "once" { program = ["sh", "-c", "mkdir died && kill -9 $PPID; echo {}"] }"#;
    let mut estate = Estate::new(&[("app/main.tf", main)]);
    estate.enlarge("external");
    assert_eq!(estate.plan_rows(&[])[0]["alone"], Value::Null);
    assert_eq!(estate.logged(["planning again without a relay"]), [1]);
}

#[test]
fn a_misspelt_type_still_gets_the_suggestion_of_the_binary() {
    for binary in BINARIES {
        let estate = Estate::new(&[("app/main.tf", "resource \"random_pasword\" \"r\" {}")]);
        estate.tfcompose(&["plan", "--binary", binary]).exits(1).says("Did you mean \"random_password\"?");
    }
}

#[test]
fn only_so_many_large_providers_share_a_binary() {
    let mut estate = Estate::new(&[("base/main.tf", BASE)]);
    estate.enlarge("external");
    let reader = format!("{}{}output \"id\" {{ value = {UPSTREAM_ID} }}", reads("base"), probe("a", "external"));
    (10..44).for_each(|number| estate.write(&format!("r{number}/main.tf"), &reader));
    let rows = estate.plan_rows(&[]);
    let deferred: Vec<_> = rows.iter().filter_map(|row| row["deferred"].as_str()).collect();
    assert_eq!(deferred, ["linking it too would run too many large providers at once"; 2]);

    // Unlinked, they all share one round, in three composed roots.
    estate.apply_with(&["base"]);
    estate.logged([]);
    assert!(estate.plan_rows(&[]).iter().all(|row| row["deferred"].is_null()));
    assert_eq!(estate.logged(["verb=Some(\"plan\")"]), [3]);
}

#[test]
fn a_provider_that_the_lock_file_lacks_is_pointed_out() {
    let estate = Estate::new(&[("app/main.tf", "resource \"random_pet\" \"r\" {}")]);
    estate.stock("tofu", "app", &["init"]).exits(0);
    assert!(!estate.tfcompose(&["plan"]).exits(0).stderr.contains("lock.hcl"));
    estate.write("app/more.tf", "resource \"time_static\" \"t\" {}");
    estate.tfcompose(&["plan"]).exits(0).says("hashicorp/time 0.14.0 is used, and is not in its .terraform.lock.hcl");
}
