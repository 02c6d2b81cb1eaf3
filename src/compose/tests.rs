use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{merge::ProviderBlock, *};
use crate::tool::Flavor;

const REAL: &str = "example.test/acme/cloud";
const MODULES: [&str; 5] = ["", "module.m0", "module.m1.module.m0", r#"module.a["module.m1.\"]"]"#, "module.m10[3]"];

fn random_state(rng: &mut Rng) -> Value {
    let attributes =
        r#"{"big":123456789012345678901234567890,"third":0.3333333333333333333333333,"text":"module.m0.\u003c"}"#;
    let resources = (0..rng.usize(..6)).map(|number| {
        let module = rng.choice(MODULES).unwrap();
        let provider = match rng.u8(..4) {
            0 => format!("provider[\"{REAL}\"].{}", rng.choice(["east", "west", "gone", "c0"]).unwrap()),
            1 => format!("module.m1.provider[\"{REAL}\"]"),
            2 => "provider[\"terraform.io/builtin/terraform\"]".into(),
            _ => format!("provider[\"{REAL}\"]"),
        };
        let instances = (0..rng.usize(1..3)).map(|key| {
            let mut instance = json!({"index_key": key, "attributes": serde_json::from_str::<Value>(attributes).unwrap(), "later": [key]});
            if rng.bool() {
                instance["dependencies"] = json!(["module.m1.thing.a", "thing.b"]);
                instance["create_before_destroy"] = true.into();
            }
            instance
        });
        let mut resource = json!({"type": "thing", "name": format!("r{number}"), "provider": provider, "instances": instances.collect::<Value>()});
        resource["mode"] = rng.choice(["managed", "data"]).into();
        if !module.is_empty() {
            resource["module"] = module.into();
        }
        resource
    });
    let resources: Value = resources.collect();
    let outputs: Value = ["a", "m1_a", "_b"]
        .into_iter()
        .filter(|_| rng.bool())
        .map(|name| (name, json!({"value": name, "type": "string"})))
        .collect();
    json!({"version": 4, "terraform_version": "1", "serial": 0, "lineage": "", "outputs": outputs, "resources": resources, "check_results": null})
}

fn random_map(rng: &mut Rng) -> MemberMap {
    let source = format!("p{}.tfcompose.invalid/acme/cloud", rng.u8(..2));
    let aliases = [None, Some("east"), Some("west")].into_iter().enumerate();
    let blocks = aliases.filter_map(|(number, alias)| {
        let lifted = rng.bool().then(|| format!("c{number}"));
        rng.bool().then(|| ProviderBlock { source: source.clone(), alias: alias.map(str::to_owned), lifted })
    });
    let blocks = blocks.collect();
    let providers =
        ProviderMap { inward: [(REAL.into(), source.clone())].into(), outward: [(source, REAL.into())].into(), blocks };
    MemberMap { providers, ..MemberMap::default() }
}

#[test]
fn splitting_a_merged_state_gives_each_state_back() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let ids: Vec<usize> = [0, 1, 2, 10, 11].into_iter().filter(|_| rng.bool()).collect();
        let originals: BTreeMap<_, _> = ids.iter().map(|id| (*id, random_state(rng))).collect();
        let states: BTreeMap<_, _> =
            originals.iter().map(|(id, json)| (*id, State::parse(json.to_string().as_bytes()).unwrap())).collect();
        let maps = ids.iter().map(|id| (*id, random_map(rng))).collect();
        let role = |id: usize| Role {
            deletes_before: ids.iter().copied().filter(|other| *other < id).collect(),
            ..Role::default()
        };
        let working = merge(&ids.iter().map(|id| (*id, role(*id))).collect(), &maps, |id| states.get(&id), "1");

        let parts = split(State::parse(&working.to_bytes(Flavor::Terraform)).unwrap(), &maps);
        for id in &ids {
            let part: Value = serde_json::from_slice(&parts[id].to_bytes(Flavor::Tofu)).unwrap();
            assert_eq!(part, originals[id], "seed {seed}, member {id}");
            assert!(parts[id].means_the_same(&states[id]));
        }
    }
}

#[test]
fn only_a_difference_in_meaning_counts() {
    let state = |instance: Value| {
        let resource = json!({"mode": "managed", "type": "t", "name": "n", "provider": "provider[\"a/b/c\"]", "instances": [instance]});
        State::parse(json!({"version": 4, "resources": [resource]}).to_string().as_bytes()).unwrap()
    };
    let plain = state(json!({"attributes": {"n": 1}, "dependencies": ["a", "b"]}));
    let respelt = json!({"dependencies": ["b", "a"], "attributes": {"n": 1}, "sensitive_attributes": [], "identity_schema_version": 0});
    assert!(plain.means_the_same(&state(respelt)));
    for (field, value) in [
        ("status", json!("tainted")),
        ("dependencies", json!(["a"])),
        ("attributes", json!({"n": 2})),
        ("deposed", json!("1")),
    ] {
        let mut instance = json!({"attributes": {"n": 1}, "dependencies": ["a", "b"]});
        instance[field] = value;
        assert!(!plain.means_the_same(&state(instance)), "{field}");
    }
}

#[test]
fn what_is_not_a_whole_state_is_refused() {
    for text in ["", "{}", "[]", r#"{"version": 4, "resources": [{"mode""#, r#"{"serial": 1, "encrypted_data": "x"}"#] {
        std::assert_matches!(State::parse(text.as_bytes()), Err(StateError::Unreadable { .. }), "{text}");
    }
    std::assert_matches!(State::parse(br#"{"version": 3, "modules": []}"#), Err(StateError::Old));
    std::assert_matches!(State::parse(br#"{"version": 5}"#), Err(StateError::New(5)));
}
