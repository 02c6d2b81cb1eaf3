//! Which specs name the same state, and which settings send a member to the stock binary.

use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use tfcompose::backend::{OpenError, locate, locating_settings};

use super::{
    ours::{assert_has, refusal, spec},
    place::Place,
    servers::http::Dialect,
};
use crate::support::{BINARIES, Estate};

fn located(place: &Place, dir: &Path, workspace: &str) -> String {
    let location = locate(&spec(place, dir, workspace)).unwrap().0;
    let mut reduced = place.clone();
    reduced.settings.retain(|name, _| locating_settings(place.kind).contains(&name.as_str()));
    assert_eq!(locate(&spec(&reduced, dir, workspace)).unwrap().0, location, "a locating setting is not listed");
    location
}

#[test]
fn every_spelling_of_a_local_path_is_one_location() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let state = root.join("a/spaces/prod/terraform.tfstate");
    fs::create_dir_all(root.join("a/deep")).unwrap();
    symlink("a/deep", root.join("link")).unwrap();
    symlink(&state, root.join("file-link")).unwrap();
    let by_path = |path: &str| Place::local().with("path", path);
    let spellings = [
        (by_path("../a/./spaces/prod/terraform.tfstate"), "b", "default"),
        (by_path(state.to_str().unwrap()), "b", "default"),
        (by_path("../spaces/prod/terraform.tfstate"), "link", "default"),
        (by_path("file-link"), "", "default"),
        (by_path("ignored").with("workspace_dir", "spaces"), "a", "prod"),
    ];
    for _before_and_after_it_exists in 0..2 {
        for (place, dir, workspace) in &spellings {
            assert_eq!(located(place, &root.join(dir), workspace), state.to_str().unwrap());
        }
        fs::create_dir_all(state.parent().unwrap()).unwrap();
        fs::write(&state, "").unwrap();
    }
}

#[test]
fn only_what_names_the_object_counts() {
    let cases: &[(&str, Value, &str, &str)] = &[
        ("s3", json!({"bucket": "b", "key": "k", "region": "eu-west-1", "novel": 1}), "default", "s3://b/k"),
        ("s3", json!({"bucket": "b", "key": "k", "endpoint": "s3.eu-west-1.amazonaws.com"}), "w", "s3://b/env:/w/k"),
        ("s3", json!({"bucket": "b", "key": "env:/w/k"}), "default", "s3://b/env:/w/k"),
        ("s3", json!({"bucket": "b", "key": "k", "workspace_key_prefix": ""}), "w", "s3://b/w/k"),
        (
            "s3",
            json!({"bucket": "b", "key": "k", "endpoint": "http://127.0.0.1:90/"}),
            "default",
            "s3://b/k at localhost:90",
        ),
        (
            "s3",
            json!({"bucket": "b", "key": "k", "endpoints": r#"{ s3 = "LOCALHOST:90" }"#}),
            "default",
            "s3://b/k at localhost:90",
        ),
        ("gcs", json!({"bucket": "b", "prefix": "/a//b/"}), "default", "gs://b/a/b/default.tfstate"),
        (
            "gcs",
            json!({"bucket": "b", "storage_custom_endpoint": "https://x.p.googleapis.com/storage/v1/"}),
            "w",
            "gs://b/w.tfstate",
        ),
        (
            "azurerm",
            json!({"storage_account_name": "a", "container_name": "c", "key": "k"}),
            "w",
            "azurerm://a/c/kenv:w",
        ),
        ("http", json!({"address": "https://me:secret@Host.example:443/s"}), "default", "https://host.example/s"),
        (
            "pg",
            json!({"conn_str": "postgres://me:secret@db/main"}),
            "w",
            "pg://db:5432/main/terraform_remote_state.states/w",
        ),
        ("pg", json!({"conn_str": "host=db dbname=main", "schema_name": "s"}), "w", "pg://db:5432/main/s.states/w"),
        (
            "cloud",
            json!({"organization": "o", "workspaces": {"name": "app-w"}}),
            "default",
            "remote://app.terraform.io/o/app-w",
        ),
        (
            "cloud",
            json!({"organization": "o", "workspaces": {"tags": ["app"]}}),
            "app-w",
            "remote://app.terraform.io/o/app-w",
        ),
        (
            "remote",
            json!({"organization": "o", "workspaces": [{"prefix": "app-"}]}),
            "w",
            "remote://app.terraform.io/o/app-w",
        ),
        ("consul", json!({"path": "p", "address": "127.0.0.1:8500"}), "w", "consul://localhost:8500/p-env:w"),
        ("kubernetes", json!({"secret_suffix": "s"}), "w", "kubernetes:///default/tfstate-w-s"),
        ("oss", json!({"bucket": "b"}), "w", "oss://b/env:/w/terraform.tfstate"),
        ("cos", json!({"bucket": "b", "prefix": "p"}), "default", "cos://b/p/terraform.tfstate"),
        ("oci", json!({"bucket": "b", "namespace": "n", "key": "k"}), "w", "oci://n/b/tf-state-env/w/k"),
    ];
    for (kind, settings, workspace, expected) in cases {
        assert_eq!(located(&Place::new(kind, settings.clone()), Path::new("/"), workspace), *expected);
    }
}

#[test]
fn a_query_tells_http_states_apart_without_being_shown() {
    let at = |address: &str| located(&Place::new("http", json!({"address": address})), Path::new("/"), "default");
    let (a, b) = (at("http://host/?name=a&token=secret"), at("http://host/?name=b&token=secret"));
    assert!(a != b && !a.contains("secret"), "{a} {b}");
}

#[test]
fn a_missing_setting_is_named() {
    let error = locate(&spec(&Place::new("s3", json!({"bucket": "b"})), Path::new("/"), "default")).unwrap_err();
    assert_eq!(error, "the s3 backend's key is not set");
}

#[test]
fn what_is_not_implemented_is_never_ignored() {
    let s3 = Place::new("s3", json!({"bucket": "b", "key": "k", "region": "r"}));
    let azure = Place::new("azurerm", json!({"storage_account_name": "a", "container_name": "c", "key": "k"}));
    let cases = [
        (Place::new("consul", json!({"path": "p"})), "consul backend"),
        (Place::local().with("novel", true), "novel setting"),
        (s3.clone().with("assume_role", json!({"role_arn": "a", "novel": "x"})), "assume_role.novel setting"),
        (s3.clone().with("endpoints", r#"{ kms = "x" }"#), "endpoints.kms setting"),
        (s3.clone().with("key", "a/../k"), ". or .. segment"),
        (s3.with("shared_config_files", json!(["a", "b"])), "several files"),
        (Place::new("gcs", json!({"bucket": "b", "universe_domain": "u"})), "universe_domain setting"),
        (azure.clone().with_env("ARM_CLIENT_CERTIFICATE_PATH", "a.pfx"), "client certificate"),
        (azure.with("access_key", "a").with("encryption_scope", "s"), "encryption_scope setting"),
        (Place::new("pg", json!({"conn_str": "user=me service=main"})), "parameter service"),
    ];
    for (place, reason) in cases {
        let OpenError::Unsupported(text) = refusal(&place) else { panic!("{reason} is called invalid") };
        assert_has(&text, reason);
    }
}

#[test]
fn what_init_was_given_overrules_the_block_on_every_backend() {
    let s3 = Place::s3().with("max_retries", "2").with("encrypt", "false").with("shared_config_files", json!(["none"]));
    let http = Place::http(Dialect::Plain);
    let elsewhere = http.text("address").replace("127.0.0.1", "block.invalid");
    let cases = [
        (Place::local().with("path", "given.tfstate"), "path", "block.tfstate"),
        (s3.with("forbidden_account_ids", json!([])), "key", ""),
        (Place::gcs(), "prefix", "block"),
        (Place::azure(), "key", "block"),
        (http, "address", &elsewhere),
        (Place::pg().with("schema_name", "given"), "schema_name", "block"),
    ];
    for (place, name, in_block) in cases {
        for binary in BINARIES {
            let place = match (place.kind, binary) {
                ("http", "tofu") => place.clone().with("headers", json!({"x-b": "1", "x-a": "\"2\""})),
                _ => place.clone(),
            };
            let mut estate = Estate::new(&[("main.tf", &place.clone().with(name, in_block).block())]);
            estate.env.extend(place.env.clone());
            estate.stock(binary, "", &["init", &format!("-backend-config={name}={}", place.text(name))]).exits(0);
            let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
            let given = locate(&spec(&place, &estate.root, "default")).unwrap().0;
            let given = given.strip_prefix(&format!("{}/", estate.root.display())).unwrap_or(&given);
            assert_eq!(graph["members"][0]["location"], given, "{} with {binary}", place.kind);
        }
    }
}

#[test]
fn an_edited_block_holds_unless_init_may_have_overruled_it() {
    let block = |path: &str| Place::local().with("path", path).block() + "output \"o\" { value = 1 }\n";
    let estate = Estate::new(&[("main.tf", &block("dev.tfstate"))]);
    estate.stock("tofu", "", &["init"]).exits(0);
    estate.stock("tofu", "", &["apply", "-auto-approve"]).exits(0);
    estate.write("moved.tfstate", &estate.read("dev.tfstate"));
    estate.write("main.tf", &block("moved.tfstate"));
    estate.tfcompose(&["plan", "--detailed-exitcode"]).exits(0);
    estate.write("main.tf", &Place::local().block());
    assert_eq!(estate.tfcompose(&["graph", "--json"]).exits(0).json()["members"][0]["location"], "terraform.tfstate");

    estate.write("main.tf", &block("moved.tfstate"));
    estate.stock("tofu", "", &["init", "-reconfigure", "-backend-config=path=prod.tfstate"]).exits(0);
    estate.tfcompose(&["apply", "--auto-approve"]).exits(0);
    estate.stock("tofu", "", &["plan", "-detailed-exitcode"]).exits(0);
    estate.write("main.tf", &block("dev.tfstate"));
    estate.tfcompose(&["plan"]).exits(1).says("dev.tfstate").says("prod.tfstate").says("-reconfigure");
}
