use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

fn resource(address: &str, actions: &[&str], more: Value) -> Value {
    let mut resource = json!({"address": address, "mode": "managed", "change": {"actions": actions}});
    for (key, value) in more.as_object().unwrap() {
        let in_change = key.starts_with("before") || key.starts_with("after") || key == "importing";
        let target = if in_change { &mut resource["change"] } else { &mut resource };
        target[key] = value.clone();
    }
    resource
}

fn read(mut document: Value, shape: Shape, secrets: &Secrets) -> BTreeMap<usize, Share> {
    document["format_version"] = "1.2".into();
    shares(document.to_string().into(), shape, secrets).unwrap()
}

fn alone(document: Value) -> Share {
    read(document, Shape::Alone(0), &Secrets::default()).remove(&0).unwrap()
}

#[test]
fn each_member_gets_its_real_changes_by_its_own_addresses() {
    let changes = [
        resource("module.m1.a.same", &["no-op"], json!({})),
        resource("module.m1.a.moved", &["no-op"], json!({"previous_address": "module.m1.a.old"})),
        resource("module.m1.a.imported", &["no-op"], json!({"importing": {"id": "i-1"}})),
        resource("module.m1.data.a.checked", &["read"], json!({"action_reason": "read_because_check_nested"})),
        resource("module.m1.ephemeral.a.b", &["open"], json!({"mode": "ephemeral"})),
        resource("module.m12.module.m1.a.b", &["create", "delete"], json!({})),
        resource("module.m12.a.b", &["delete"], json!({"deposed": "00ff"})),
    ];
    let secrets = Secrets::default();
    let shares = read(json!({"resource_changes": changes}), Shape::Composed, &secrets);
    assert_eq!(shares[&1].changes().collect::<Vec<_>>(), [("a.moved", Action::Move), ("a.imported", Action::Import)]);
    assert_eq!(shares[&1].addresses().count(), 5);
    assert_eq!(
        shares[&12].changes().collect::<Vec<_>>(),
        [("module.m1.a.b", Action::ReplaceCreateFirst), ("a.b", Action::Delete)]
    );
    let slice = shares[&1].slice(Mode::Normal, &secrets);
    assert_eq!(slice.resources[0].moved_from.as_deref(), Some("a.old"));
    assert_eq!(slice.resources[1].importing.as_deref(), Some("i-1"));
}

#[test]
fn what_cannot_be_shown_is_refused() {
    let error = |document: Value| {
        format!("{:#}", shares(document.to_string().into(), Shape::Composed, &Secrets::default()).unwrap_err())
    };
    let changes = [resource("module.m1.a.b", &["shred"], json!({}))];
    assert!(error(json!({"format_version": "1.9", "resource_changes": changes})).contains("shred"));
    assert!(error(json!({"format_version": "2.0"})).contains("not supported"));
    assert!(!error(json!({"format_version": "1.2", "resource_changes": "hunter22"})).contains("hunter22"));
}

#[test]
fn secrets_are_learned_from_every_section() {
    let marked = |secret| json!({"before": {"key": secret, "plain": "in-clear"}, "before_sensitive": {"key": true}});
    let data = json!({"values": {"key": "from-data"}, "sensitive_values": {"key": true}});
    let secrets = Secrets::default();
    let document = json!({
        "resource_changes": [resource("a.b", &["no-op"], marked("from-no-op"))],
        "resource_drift": [resource("a.b", &["update"], marked("from-drift"))],
        "output_changes": {"o": {"actions": ["create"], "after": ["from-output"], "after_sensitive": true}},
        "prior_state": {"values": {"root_module": {"child_modules": [{"resources": [data]}]}}},
        "variables": {"v": {"value": "from-variable"}, "w": {"value": "in-clear"}},
        "configuration": {"root_module": {"variables": {"v": {"sensitive": true}, "w": {}}}},
    });
    read(document, Shape::Alone(0), &secrets);
    assert_eq!(
        secrets.mask("from-no-op from-drift from-output from-data from-variable in-clear"),
        "(sensitive) ".repeat(5) + "in-clear"
    );
}

#[test]
fn outputs_tell_unknown_from_null() {
    let share = alone(json!({"output_changes": {
        "gone": {"actions": ["delete"], "before": 1, "after": null},
        "kept": {"actions": ["no-op"], "before": 1, "after": 1},
        "part": {"actions": ["create"], "after": {}, "after_unknown": {"id": true}},
        "whole": {"actions": ["create"], "after_unknown": true},
    }}));
    let facts: Vec<_> =
        share.outputs().map(|output| (output.changed, output.unknown, output.wholly_unknown, output.null)).collect();
    assert_eq!(
        facts,
        [
            (true, false, false, true),
            (false, false, false, false),
            (true, true, false, false),
            (true, true, true, false)
        ]
    );
}

#[test]
fn an_unknown_secret_needs_both_marks_on_one_value() {
    let has = |unknown: Value, sensitive: Value| {
        let masks = json!({"after": {}, "after_unknown": unknown, "after_sensitive": sensitive});
        alone(json!({"resource_changes": [resource("a.b", &["create"], masks)]})).has_unknown_secret()
    };
    assert!(has(json!({"a": [false, true]}), json!({"a": true})));
    assert!(!has(json!({"a": true}), json!({"b": true})));
    assert!(!has(json!({"a": [true]}), json!({"a": [false, true]})));
}

#[test]
fn mentions_sees_through_escaping() {
    let document = r#"{"format_version":"1.2","resource_changes":[
        {"address":"a.b","change":{"actions":["create"],"after":{"path":"/R\u0026D/x"}}},
        {"address":"a.c","change":{"actions":["no-op"],"after":{"path":"/idle"}}}]}"#;
    let share = &shares(document.into(), Shape::Alone(0), &Secrets::default()).unwrap()[&0];
    assert!(share.mentions("/R&D") && !share.mentions("/idle"));
}

#[test]
fn the_fingerprint_follows_the_changes_and_nothing_else() {
    let create = |address: &str, size: u32| resource(address, &["create"], json!({"after": {"size": size}}));
    let of = |changes: &[Value], shape| {
        let shares = read(json!({"resource_changes": changes}), shape, &Secrets::default());
        shares.into_values().next().unwrap().fingerprint(Mode::Normal)
    };
    let base = of(&[create("a.x", 1), create("a.y", 2)], Shape::Alone(0));
    let idle = resource("module.m7.a.z", &["no-op"], json!({}));
    assert_eq!(base, of(&[create("module.m7.a.y", 2), idle, create("module.m7.a.x", 1)], Shape::Composed));
    assert_ne!(base, of(&[create("a.x", 2), create("a.y", 1)], Shape::Alone(0)));
}

#[test]
fn drift_shows_where_a_change_depends_on_it_or_nothing_else_is_planned() {
    let drifted =
        |address| resource(address, &["update"], json!({"before": {"a": 1, "b": 1}, "after": {"a": 2, "b": 1}}));
    let share = alone(json!({
        "resource_changes": [resource("c.d", &["create"], json!({}))],
        "resource_drift": [drifted("a.used[0]"), drifted("a.other_attribute"), drifted("a.unused")],
        "relevant_attributes": [
            {"resource": "a.used", "attribute": ["a"]},
            {"resource": "a.other_attribute", "attribute": ["b"]},
        ],
    }));
    let drift = |mode| -> Vec<_> {
        share.slice(mode, &Secrets::default()).drift.into_iter().map(|change| change.address).collect()
    };
    assert_eq!(drift(Mode::Normal), ["a.used[0]"]);
    assert_eq!(drift(Mode::RefreshOnly).len(), 3);
    assert_ne!(share.fingerprint(Mode::Normal), share.fingerprint(Mode::RefreshOnly));
}

#[test]
fn failed_checks_and_actions_reach_their_member() {
    let failed =
        json!({"address": {"to_display": "module.m2.check.up"}, "status": "fail", "problems": [{"message": "down"}]});
    let trigger = json!({"triggering_resource_address": "module.m2.a.b", "action_trigger_event": "AfterCreate"});
    let document = json!({
        "checks": [{"address": {"to_display": "module.m2.check.up"}, "status": "fail", "instances": [failed]},
                   {"address": {"to_display": "module.m2.check.fine"}, "status": "pass"}],
        "action_invocations": [{"address": "module.m2.action.a.b", "lifecycle_action_trigger": trigger}],
    });
    let slice = read(document, Shape::Composed, &Secrets::default())[&2].slice(Mode::Normal, &Secrets::default());
    assert_eq!(slice.failed_checks, [FailedCheck { address: "check.up".into(), messages: vec!["down".into()] }]);
    assert_eq!(slice.invocations[0].cause.as_deref(), Some("AfterCreate of a.b"));
}
