use serde_json::{Value, json, value::to_raw_value};

use crate::plan::{Secrets, Unchanged, Values};

fn text(values: &Values) -> String {
    values.diff(Unchanged::Folded).iter().map(|line| format!("{line}\n")).collect()
}

fn diff(change: Value) -> String {
    text(&Values::from_change(&change, &Secrets::default()))
}

#[test]
fn an_update_folds_what_stays() {
    insta::assert_snapshot!(diff(json!({
        "before": {"id": "i-1", "size": 1, "zone": "a", "old": "x", "new": null, "none": null, "arn": "arn:1",
                   "tags": {"team": "web", "kubernetes.io/role": "elb"}},
        "after": {"id": "i-1", "size": 2, "zone": "a", "old": null, "new": [], "none": null,
                  "tags": {"team": "web", "kubernetes.io/role": "internal"}},
        "after_unknown": {"arn": true, "tags": {"added": true}},
        "replace_paths": [["size"], ["tags", "kubernetes.io/role"]],
    })));
}

#[test]
fn lists_are_aligned() {
    let rule = |port: u32, name: &str| json!({"port": port, "name": name, "open": true});
    insta::assert_snapshot!(diff(json!({
        "before": {"plain": [1, 2, 3, 4, 5, 6, 7], "rules": [rule(22, "ssh"), rule(80, "web"), rule(443, "tls")]},
        "after": {"plain": [1, 2, 3, 9, 4, 5, 6, null], "rules": [rule(8080, "web"), rule(443, "tls")]},
        "after_unknown": {"plain": [false, false, false, false, false, false, false, true]},
        "replace_paths": [["rules", {"port": 22}]],
    })));
}

#[test]
fn strings_differ_by_line_or_by_structure() {
    insta::assert_snapshot!(diff(json!({
        "before": {"script": "1\n2\n3\n4\n5\n6\n", "policy": r#"{"Allow":["get"],"V":1}"#, "same": "[1]", "end": "a\nb"},
        "after": {"script": "1\n2\n3\n4\n5\nsix\r\n", "policy": r#"{"Allow":["get","put"],"V":1,"N":null}"#,
                  "same": "[ 1 ]", "end": "a\nb\n"},
    })));
}

#[test]
fn a_value_is_hidden_if_either_side_marks_it_or_it_repeats_a_secret() {
    insta::assert_snapshot!(diff(json!({
        "before": {"gains": true, "loses": "plain-now", "key": "old-secret", "url": "db://old-secret@host",
                   "script": "a\nuse old-secret\n", "policy": r#"{"k":"old-secret"}"#, "list": [false], "late": "was-set"},
        "after": {"gains": true, "loses": "plain-now", "key": "new-secret", "url": "db://new-secret@host",
                  "script": "a\nuse new-secret\n", "policy": r#"{"k":"new-secret"}"#, "list": [false],
                  "by_key": {"new-secret": 1}},
        "before_sensitive": {"loses": true, "key": true, "late": true},
        "after_sensitive": {"gains": true, "key": true, "list": [true], "missing": true},
        "after_unknown": {"late": true},
    })));
}

#[test]
fn a_secret_that_spans_a_document_s_structure_stays_hidden() {
    let secret = r#""user":"u1","pin":12"#;
    let shown =
        diff(json!({"after": {"key": secret, "copy": format!("{{{secret}}}")}, "after_sensitive": {"key": true}}));
    assert_eq!(shown, "+ copy = \"{(sensitive)}\"\n+ key = (sensitive)\n");
}

#[test]
fn numbers_keep_every_digit() {
    let change = r#"{"before":{"n":123456789012345678901234567890},"after":{"n":123456789012345678901234567891}}"#;
    assert_eq!(
        diff(serde_json::from_str(change).unwrap()),
        "~ n = 123456789012345678901234567890 -> 123456789012345678901234567891\n"
    );
}

#[test]
fn a_stored_object_is_unwrapped_and_masked() {
    let attributes = json!({
        "id": "1",
        "input": {"value": {"pin": "open-sesame", "port": 80}, "type": ["object", {"pin": "string", "port": "number"}]},
        "output": {"value": "is open-sesame", "type": "string"},
        "set": [{"on": true}],
    });
    let attribute = |name| json!({"type": "get_attr", "value": name});
    let index = |key| json!({"type": "index", "value": {"value": key, "type": "string"}});
    let paths = json!([[attribute("input"), index(json!("pin"))], [attribute("set"), index(json!({"on": true}))]]);
    let (attributes, paths) = (to_raw_value(&attributes).unwrap(), to_raw_value(&paths).unwrap());
    let values = Values::stored(&attributes, Some(&paths), &Secrets::default());
    assert_eq!(
        values.masked_after(),
        json!({"id": "1", "input": {"pin": "(sensitive)", "port": 80}, "output": "is (sensitive)", "set": "(sensitive)"})
    );
    assert!(text(&values).contains("      port = 80\n"));
}

#[test]
fn a_value_too_deep_to_parse_is_still_shown() {
    let deep = format!("{}\"bottom\"{}", "[".repeat(5_000), "]".repeat(5_000));
    let raw = serde_json::value::RawValue::from_string(deep).unwrap();
    assert!(text(&Values::stored_output(&raw, false, &Secrets::default())).contains("bottom"));
    assert_eq!(text(&Values::stored_output(&raw, true, &Secrets::default())), "  (sensitive)\n");
}

#[test]
fn long_lists_with_nothing_in_common_are_shown_whole() {
    let side = |from: usize| json!({"list": (from..from + 20_000).collect::<Vec<_>>()});
    assert_eq!(Values::between(&side(0), &side(20_000)).diff(Unchanged::Folded).len(), 40_002);
}

/// Every leaf is a word that no other leaf of the run has.
fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
    let children = |random: &mut fastrand::Rng| -> Vec<_> {
        (0..random.usize(..4)).map(|_| random_value(random, depth + 1)).collect()
    };
    match random.u32(if depth < 3 { 0..7 } else { 4..7 }) {
        0 => children(random).into(),
        1 | 2 => ["a", "b", "c"].into_iter().zip(children(random)).collect(),
        3 => Value::from(children(random)).to_string().into(),
        4 => format!("<{:x}>\n<{:x}>", random.u64(..), random.u64(..)).into(),
        _ => format!("<{:x}>", random.u64(..)).into(),
    }
}

fn edited(random: &mut fastrand::Rng, value: &Value) -> Value {
    match value {
        _ if random.u32(..6) == 0 => random_value(random, 1),
        Value::Array(elements) => {
            elements.iter().skip(random.usize(..2)).map(|element| edited(random, element)).collect()
        }
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, edited(random, field))).collect(),
        leaf => leaf.clone(),
    }
}

fn words(value: &Value) -> Vec<String> {
    value.to_string().split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0.to_owned())).collect()
}

#[test]
fn whatever_comes_or_goes_is_shown_unless_it_is_secret() {
    for seed in 0..500 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let before = json!({"a": random_value(random, 0), "b": random_value(random, 0)});
        let after = json!({"a": edited(random, &before["a"]), "b": edited(random, &before["b"])});
        let (old, new) = (words(&before), words(&after));
        let shown = diff(json!({"before": before, "after": after}));
        for word in old.iter().chain(&new).filter(|word| old.contains(word) != new.contains(word)) {
            assert!(shown.contains(word), "seed {seed}: no {word} in\n{shown}");
        }

        let with_copy = json!({"a": after["a"], "b": after["b"], "copy": [after["a"], after["a"].to_string()]});
        let shown = diff(json!({"before": before, "after": with_copy, "after_sensitive": {"a": true}}));
        for word in words(&after["a"]) {
            assert!(!shown.contains(&word), "seed {seed}: {word} in\n{shown}");
        }
    }
}
