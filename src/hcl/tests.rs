use std::path::Path;

use serde_json::{Value, json};

use super::*;

fn file(text: &str, syntax: Syntax) -> File {
    File::parse(Path::new("main.tf"), text.as_bytes(), syntax)
}

fn error_line(text: &str) -> (usize, String) {
    let (origin, message) = file(text, Syntax::Native).error.unwrap_or_else(|| panic!("it parsed: {text}"));
    (origin.line, message)
}

#[test]
fn line_ends_separate_items_only_outside_brackets() {
    let parsed = file("a = 1e3\nb {\n  c = {\n    x = y\n    (k) = [1,\n 2] # z\n  }\n}\n", Syntax::Native);
    assert_eq!(parsed.error, None);
    assert_eq!((parsed.body.blocks[0].kind.as_str(), parsed.body.blocks[0].labels.len()), ("b", 0));
    assert_eq!(parsed.body.blocks[0].body.attributes[0].value.entries().len(), 2);
}

#[test]
fn constants_have_the_values_that_the_binaries_give_them() {
    for (text, value) in [
        (r#""a\n\u00e9 $${b} %%{c} $ % \\""#, json!("a\né ${b} %{c} $ % \\")),
        ("<<-EOT\n    one\n\n      two\n    EOT\n", json!("one\n\n  two\n")),
        ("(<<EOT\r\n \"x\" \\n\r\nEOT\r\n)", json!(" \"x\" \\n\r\n")),
        ("{ a = -1.5, \"b\" : [true, null], a = 2 }", json!({"a": 2, "b": [true, null]})),
    ] {
        assert_eq!(constant(text), Some(value), "{text}");
    }
    let digits = "123456789012345678901234567890";
    assert_eq!(constant(digits).map(|number| number.to_string()).as_deref(), Some(digits));
}

#[test]
fn errors_name_the_line_and_never_the_text() {
    for (text, line, message) in [
        ("a = 1\nb = \"hunter2\nc = 2\n", 2, "never closed"),
        ("\n\nresource \"a\" \"b\" {\n  x = 1\n", 3, "never closed"),
        ("a = \u{201c}hunter2\u{201d}\n", 1, "typographic quote"),
        ("a = 1\na = 2\n", 2, "set twice"),
        ("a = hunter2 hunter2\n", 1, "a new line"),
        ("a = \"C:\\data\"\n", 1, "backslash"),
    ] {
        let found = error_line(text);
        assert!(found.0 == line && found.1.contains(message) && !found.1.contains("hunter2"), "{text}: {found:?}");
    }
    let wide: Vec<u8> = "\u{feff}a = 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(File::parse(Path::new("x"), &wide, Syntax::Native).error.unwrap().1.contains("not UTF-8"));
}

#[test]
fn deep_nesting_is_refused_and_long_chains_are_not() {
    for opener in ["[", "(", "{a=", "-", "!", "f(", "\"${", "a?a:", "a[", "[for a in ", "\"%{if "] {
        let (_, message) = error_line(&format!("a = {}", opener.repeat(200_000)));
        assert!(message.contains("levels deep"), "{opener}: {message}");
    }
    assert!(error_line(&"a {\n".repeat(200_000)).1.contains("levels deep"));
    assert!(error_line(&format!("a = \"{}\"", "%{if a}".repeat(200_000))).1.contains("levels deep"));
    let deep = format!("{{\"locals\": {{\"a\": {}1{}}}}}", "[".repeat(10_000), "]".repeat(10_000));
    assert!(file(&deep, Syntax::JsonModule).error.is_some());
    for link in [" + 1", ".a", " == 1 * 2"] {
        assert_eq!(file(&format!("a = a{}", link.repeat(200_000)), Syntax::Native).error, None);
    }
}

#[test]
fn any_text_survives_quoting() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let text: String = (0..rng.usize(..8))
            .map(|_| rng.choice(['$', '%', '{', '}', '"', '\\', '\n', '~', 'é', '\0']).unwrap())
            .collect();
        let value = json!({ &text: [&text] });
        assert_eq!(constant(&literal(&value)), Some(value));
    }
}

#[test]
fn edited_lines_keep_their_origin() {
    let parsed = file("a { b = 1 }\n\nc {\n  d = 2\n}\ne = 3\n", Syntax::Native);
    let mut edits = Edits::default();
    edits.add_argument(&parsed.body.blocks[0], "added", "true");
    edits.cut(&parsed.body.blocks[1].span);
    let edited = edits.apply_to(&parsed).unwrap();
    let origin = |text| {
        edited.text.lines().position(|line| line.contains(text)).map(|line| edited.origins[line].as_ref().unwrap().line)
    };
    assert_eq!([origin("added"), origin("b = 1"), origin("d = 2"), origin("e = 3")], [Some(1), Some(1), None, Some(6)]);
    assert_eq!(file(&edited.text, Syntax::Native).error, None);
}

#[test]
fn json_comes_back_as_json_with_its_lines() {
    let source = r#"{"variable": {"v": {"default": "${plain}", "type": "list(string)"}},
        "resource": {"t": {"n": {"block": [{"x": "a${var.v}"}], "depends_on": ["t.m"], "n": -1.5e3}}}}"#;
    let written = Edits::default().apply_to(&file(source, Syntax::JsonModule)).unwrap();
    let again: Value = serde_json::from_str(&written.text).unwrap();
    assert_eq!(again["variable"]["v"], json!({"default": "${plain}", "type": "list(string)"}));
    assert_eq!(again["resource"]["t"]["n"]["block"], json!([{"x": "${(\"a${(var.v)}\")}"}]));
    assert_eq!(again["resource"]["t"]["n"]["depends_on"], json!(["t.m"]));
    let line = written.text.lines().position(|line| line.contains("depends_on")).unwrap();
    assert_eq!(written.origins[line].as_ref().unwrap().line, 2);
}
