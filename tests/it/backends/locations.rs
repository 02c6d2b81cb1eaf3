//! Which specs name the same state, and which settings send a member to the stock binary.

use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tfcompose::backend::{Location, OpenError, locate, locating_settings};

use super::{
    ours::{Ours, assert_has, parsed, refusal, spec},
    place::Place,
    servers::http::Dialect,
};
use crate::support::{BINARIES, Estate};

fn at(place: &Place) -> Location {
    locate(&spec(place, Path::new("/"), "default")).unwrap()
}

fn located(place: &Place, dir: &Path, workspace: &str) -> String {
    let object = locate(&spec(place, dir, workspace)).unwrap().object;
    let mut reduced = place.clone();
    reduced.settings.retain(|name, _| locating_settings(place.kind).contains(&name.as_str()));
    assert_eq!(locate(&spec(&reduced, dir, workspace)).unwrap().object, object, "a locating setting is not listed");
    object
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
            json!({"bucket": "b", "key": "k", "endpoints": {"s3": "LOCALHOST:90"}}),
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
fn the_same_names_in_another_cloud_are_another_state() {
    let home =
        Estate::new(&[("config", "[profile minio]\nendpoint_url = http://minio:9000\n[profile aws]\noutput = json\n")]);
    let s3 = Place::new("s3", json!({"bucket": "b", "key": "k"}));
    let s3 = s3.with_env("AWS_CONFIG_FILE", home.root.join("config").to_str().unwrap());
    let region = |name: &str| s3.clone().with("region", name);
    let through = |endpoint: &str| region("us-east-1").with("endpoint", endpoint);
    let azure = Place::new("azurerm", json!({"storage_account_name": "a", "container_name": "c", "key": "k"}));
    let azure_with = |name: &str, value: &str| azure.clone().with(name, value);
    let gcs = Place::new("gcs", json!({"bucket": "b"}));
    let oci = |region: &str| Place::new("oci", json!({"bucket": "b", "namespace": "n", "region": region}));
    let states = [
        vec![
            region("us-east-1"),
            region("eu-west-1").with_env("AWS_REGION", "cn-north-1"),
            region("us-east-1").with("profile", "aws"),
            through("bucket.vpce-1.s3.us-east-1.vpce.amazonaws.com").with("profile", "minio"),
            through("s3-fips.us-east-1.amazonaws.com"),
        ],
        vec![region("cn-north-1"), s3.clone().with_env("AWS_REGION", "cn-northwest-1")],
        vec![region("us-gov-west-1"), region("us-gov-east-1").with("endpoint", "s3.us-gov-east-1.amazonaws.com")],
        vec![region("us-iso-east-1")],
        vec![region("us-isob-east-1")],
        vec![region("eusc-de-east-1")],
        vec![through("s3-proxy-1.us-east-1.elb.amazonaws.com")],
        vec![through("ec2-1-2-3-4.compute.amazonaws.com")],
        vec![region("us-east-1").with("profile", "minio"), region("cn-north-1").with_env("AWS_PROFILE", "minio")],
        vec![through("store.example"), through("store.example/").with("region", "cn-north-1")],
        vec![through("store.example/one"), through("https://store.example/one/")],
        vec![azure.clone(), azure_with("environment", "Public"), azure_with("metadata_host", "management.azure.com")],
        vec![azure_with("environment", "china"), azure.clone().with_env("ARM_ENVIRONMENT", "china")],
        vec![azure_with("environment", "usgovernment"), azure_with("metadata_host", "management.usgovcloudapi.net")],
        vec![azure_with("metadata_host", "stack.example").with("environment", "public")],
        vec![gcs.clone(), gcs.clone().with("universe_domain", "googleapis.com")],
        vec![
            gcs.clone().with("universe_domain", "u.example"),
            gcs.with_env("GOOGLE_BACKEND_UNIVERSE_DOMAIN", "u.example"),
        ],
        vec![oci("eu-frankfurt-1")],
        vec![oci("us-ashburn-1")],
    ];
    let spellings =
        states.iter().enumerate().flat_map(|(state, places)| places.iter().map(move |place| (state, at(place))));
    let spellings: Vec<_> = spellings.collect();
    for (state, location) in &spellings {
        assert_eq!(serde_json::from_value::<Location>(json!(location)).unwrap(), *location);
        for (other_state, other) in &spellings {
            assert_eq!(location.may_be(other), state == other_state, "{location:?} and {other:?}");
        }
    }
}

#[test]
fn a_read_is_of_the_member_in_its_own_partition() {
    let place = |key: &str, region: Value| Place::new("s3", json!({"bucket": "b", "key": key})).with("region", region);
    let reads = |key: &str, region: Value| Place::local().block() + &place(key, region).read_as("it");
    let computed =
        |key| reads(key, "?".into()).replace("\"?\"", "terraform_data.it.id") + "resource \"terraform_data\" \"it\" {}";
    let mut estate = Estate::new(&[
        ("usual/main.tf", &place("k", "us-east-1".into()).block()),
        ("china/main.tf", &place("k", "cn-north-1".into()).block()),
        ("only/main.tf", &place("only", "cn-north-1".into()).block()),
        ("of-usual/main.tf", &reads("k", "eu-west-1".into())),
        ("of-china/main.tf", &reads("k", "cn-northwest-1".into())),
        ("of-neither/main.tf", &reads("k", "us-gov-west-1".into())),
        ("of-either/main.tf", &reads("k", Value::Null)),
        ("of-only/main.tf", &reads("only", Value::Null)),
        ("computed-either/main.tf", &computed("k")),
        ("computed-only/main.tf", &computed("only")),
    ]);
    let member = |estate: &Estate, name: &str| {
        let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
        graph["members"].as_array().unwrap().iter().find(|member| member["name"] == name).unwrap().clone()
    };
    assert_eq!(member(&estate, "usual")["location"], "s3://b/k");
    assert_eq!(member(&estate, "china")["location"], "s3://b/k in aws-cn");
    assert_eq!(member(&estate, "of-usual")["reads"], json!(["usual"]));
    assert_eq!(member(&estate, "of-china")["reads"], json!(["china"]));
    assert_eq!(member(&estate, "of-only")["reads"], json!(["only"]));
    assert_eq!(member(&estate, "of-neither")["outside"], json!(["s3://b/k in aws-us-gov"]));
    assert_has(member(&estate, "of-either")["unresolved"][0].as_str().unwrap(), "it may read china or usual");

    // The environment stands in for a region that is left out, but not for one that is computed.
    estate.env.insert("AWS_REGION".into(), "us-east-2".into());
    assert_eq!(member(&estate, "of-either")["reads"], json!(["usual"]));
    assert_eq!(member(&estate, "computed-only")["reads"], json!(["only"]));
    assert_has(member(&estate, "computed-either")["unresolved"][0].as_str().unwrap(), "it may read china or usual");

    estate.write("china/main.tf", &place("k", "eu-west-1".into()).block());
    estate.tfcompose(&["graph"]).exits(1).says("china/main.tf:2: it has the same state as usual");
}

#[test]
fn a_state_kept_without_its_realm_is_written_and_one_of_another_realm_is_not() {
    let place = Place::azure();
    let Location { object, .. } = at(&place);
    let mut estate = Estate::new(&[("app/main.tf", &place.block())]);
    estate.env.extend(place.env.clone());
    let keep = |location: &str| {
        let file = format!(".tfcompose/kept/{}.json", &hex::encode(Sha256::digest(location))[..16]);
        estate
            .write(&file, &include_str!("../../formats/1/kept.json").replace("@ROOT@/app/terraform.tfstate", location));
        estate.root.join(file)
    };
    let foreign = keep(&format!("[china] {object}"));
    estate.tfcompose(&["recover"]).exits(3).says("in china unfinished");
    assert!(Ours::at(&place).read().bytes.is_empty());
    fs::remove_file(foreign).unwrap();

    let earlier = keep(&object);
    estate.tfcompose(&["recover"]).exits(0);
    assert_eq!(parsed(&Ours::at(&place).read())["resources"][0]["name"], "it");
    assert!(!earlier.exists());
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
        (s3.clone().with("endpoints", json!({"kms": "x"})), "endpoints.kms setting"),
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
            let given = locate(&spec(&place, &estate.root, "default")).unwrap().to_string();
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
