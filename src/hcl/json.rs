//! Translates the JSON syntax to native text and back, so that one rewriter serves both.
//!
//! Without a provider's schema a nested block looks like an object argument. It stays one in the
//! translation, which is why an edited JSON file must be written as JSON again.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    Body, Expr, Generated, Kind, Part, Syntax, SyntaxError, is_name, parenthesised, parse_expression, parse_template,
    parser::{MAX_DEPTH, Parsed},
    quote,
};

/// How many labels a block of this kind has inside `parent`; none if it is an argument.
fn labels(parent: &str, kind: &str) -> Option<usize> {
    match (parent, kind) {
        ("", "resource" | "data" | "ephemeral" | "action") | ("check", "data") => Some(2),
        ("", "variable" | "output" | "module" | "provider" | "check") => Some(1),
        ("terraform", "backend" | "provider_meta" | "state_store") | ("resource" | "removed", "provisioner") => Some(1),
        ("", _)
        | ("terraform", "required_providers" | "cloud" | "encryption")
        | ("resource" | "data" | "ephemeral" | "removed" | "module", "lifecycle")
        | ("lifecycle" | "output", "precondition" | "postcondition")
        | ("variable", "validation") => Some(0),
        _ => None,
    }
}

/// What the strings of an argument are.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Templates,
    Literal,
    /// Native expressions, such as the addresses in `depends_on`.
    Expressions,
}

fn strings(parent: &str, argument: &str) -> Strings {
    match (parent, argument) {
        ("resource" | "data" | "ephemeral" | "module" | "output", "depends_on")
        | ("resource" | "data" | "ephemeral" | "action" | "import", "provider")
        | ("module", "providers")
        | ("variable", "type")
        | ("import", "to")
        | ("moved" | "removed", "from" | "to")
        | ("lifecycle", "ignore_changes" | "replace_triggered_by") => Strings::Expressions,
        ("variable" | "terraform" | "backend" | "cloud" | "required_providers" | "values", _)
        | ("output", "description") => Strings::Literal,
        _ => Strings::Templates,
    }
}

/// An object's members in order, repeated names included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;
        impl<'de> Visitor<'de> for InOrder {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}

/// The native text, and pairs of offsets in it and in the source that correspond.
pub(super) fn to_native(source: &str, syntax: Syntax) -> Parsed<(String, Vec<(usize, usize)>)> {
    let root: &RawValue = serde_json::from_str(source).map_err(|error| SyntaxError {
        offset: source.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum(),
        message: format!("invalid JSON: {error}"),
    })?;
    let mut translation = ToNative { source, syntax, text: String::new(), marks: Vec::new() };
    translation.body(if syntax == Syntax::JsonValues { "values" } else { "" }, root)?;
    Ok((translation.text, translation.marks))
}

struct ToNative<'a> {
    source: &'a str,
    syntax: Syntax,
    text: String,
    marks: Vec<(usize, usize)>,
}

impl<'a> ToNative<'a> {
    fn offset(&self, raw: &RawValue) -> usize {
        self.source.substr_range(raw.get()).map_or_default(|range| range.start)
    }

    fn error(&self, raw: &RawValue, message: impl Into<String>) -> SyntaxError {
        SyntaxError { offset: self.offset(raw), message: message.into() }
    }

    fn decode<T: Deserialize<'a>>(&self, raw: &'a RawValue, what: &str) -> Parsed<T> {
        serde_json::from_str(raw.get()).map_err(|_| self.error(raw, format!("expected {what}")))
    }

    /// An array of objects stands for each of them, and null for none.
    fn objects(&self, raw: &'a RawValue) -> Parsed<Vec<&'a RawValue>> {
        match raw.get().as_bytes().first() {
            Some(b'[') => self.decode(raw, "an array"),
            Some(b'n') => Ok(Vec::new()),
            _ => Ok(vec![raw]),
        }
    }

    fn members(&self, raw: &'a RawValue) -> Parsed<Vec<(String, &'a RawValue)>> {
        let mut members = Vec::new();
        for object in self.objects(raw)? {
            members.extend(self.decode::<Members>(object, "an object")?.0);
        }
        Ok(members)
    }

    fn body(&mut self, parent: &str, raw: &'a RawValue) -> Parsed<()> {
        let members = self.members(raw)?;
        // The only name that may be repeated is that of a nested block, which a list of them stands for as well.
        let mut nested = IndexMap::<&str, Vec<&RawValue>>::new();
        if matches!(parent, "resource" | "data" | "ephemeral" | "provider" | "lifecycle") {
            let unknown =
                members.iter().filter(|(name, value)| labels(parent, name).is_none() && value.get().starts_with('{'));
            unknown.for_each(|(name, value)| nested.entry(name).or_default().push(value));
        }
        for &(ref name, value) in &members {
            let repeated = nested.get(name.as_str()).filter(|all| all.len() > 1);
            if name == "//" || repeated.is_some_and(|all| value.get().starts_with('{') && !std::ptr::eq(all[0], value))
            {
                continue;
            }
            if !is_name(name) {
                if parent == "values" {
                    continue;
                }
                return Err(self.error(value, format!("{name:?} is not the name of an argument or a block")));
            }
            match labels(parent, name) {
                Some(count) => self.blocks(name, name.clone(), count, value)?,
                None => {
                    self.marks.push((self.text.len(), self.offset(value)));
                    self.text.extend([name, " = "]);
                    let strings = match parent {
                        "backend" | "cloud" if self.syntax == Syntax::TofuJsonModule => Strings::Templates,
                        _ => strings(parent, name),
                    };
                    match repeated {
                        Some(all) => self.list(strings, all, 0)?,
                        None => self.value(strings, value, 0)?,
                    }
                    self.text.push('\n');
                }
            }
        }
        Ok(())
    }

    fn blocks(&mut self, kind: &str, header: String, labels_left: usize, raw: &'a RawValue) -> Parsed<()> {
        if labels_left > 0 {
            let mut members = self.members(raw)?.into_iter();
            return members.try_for_each(|(label, inner)| {
                self.blocks(kind, format!("{header} {}", quote(&label)), labels_left - 1, inner)
            });
        }
        for object in self.objects(raw)? {
            self.marks.push((self.text.len(), self.offset(object)));
            self.text.extend([&header, " {\n"]);
            self.body(kind, object)?;
            self.text.push_str("}\n");
        }
        Ok(())
    }

    fn value(&mut self, strings: Strings, raw: &'a RawValue, depth: usize) -> Parsed<()> {
        if depth > MAX_DEPTH {
            return Err(self.error(raw, format!("nested more than {MAX_DEPTH} levels deep")));
        }
        match raw.get().as_bytes().first() {
            Some(b'"') => self.string(strings, &self.decode::<String>(raw, "a valid string")?, raw)?,
            Some(b'[') => self.list(strings, &self.decode::<Vec<_>>(raw, "an array")?, depth)?,
            Some(b'{') => {
                self.text.push('{');
                for (key, value) in self.decode::<Members>(raw, "an object")?.0 {
                    self.string(strings, &key, value)?;
                    self.text.push_str(" = ");
                    // In a nested block this is a comment, which need not be a valid template.
                    let is_comment = key == "//" && parse_template(value.get()).is_err();
                    self.value(if is_comment { Strings::Literal } else { strings }, value, depth + 1)?;
                    self.text.push_str(", ");
                }
                self.text.push('}');
            }
            _ => self.text.push_str(raw.get()),
        }
        Ok(())
    }

    fn list(&mut self, strings: Strings, items: &[&'a RawValue], depth: usize) -> Parsed<()> {
        self.text.push('[');
        for item in items {
            self.value(strings, item, depth + 1)?;
            self.text.push_str(", ");
        }
        self.text.push(']');
        Ok(())
    }

    fn string(&mut self, strings: Strings, text: &str, raw: &RawValue) -> Parsed<()> {
        let native = match strings {
            Strings::Literal => Ok(quote(text)),
            Strings::Expressions => {
                Ok(parse_expression(text).map_or_else(|_| quote(text), |expr| text[expr.span].into()))
            }
            Strings::Templates => parse_template(text).map(|template| {
                let Kind::Template(parts) = &template.kind else { return quote(text) };
                format!("\"{}\"", quoted_parts(parts, text))
            }),
        };
        let native = native.map_err(|error| self.error(raw, error.message))?;
        self.text.push_str(&native);
        Ok(())
    }
}

/// The inside of a quoted template with these parts.
fn quoted_parts(parts: &[Part], source: &str) -> String {
    let code = |expr: &Expr| parenthesised(&source[expr.span.clone()]);
    let part = |part: &Part| match part {
        Part::Literal(text) => {
            let quoted = quote(text);
            quoted[1..quoted.len() - 1].to_owned()
        }
        Part::Interpolation(expr) => format!("${{{}}}", code(expr)),
        Part::If(condition, yes, no) => {
            let (yes, no) = (quoted_parts(yes, source), quoted_parts(no, source));
            format!("%{{if {}}}{yes}%{{else}}{no}%{{endif}}", code(condition))
        }
        Part::For(over, body) => {
            let key = over.key.as_ref().map_or_default(|key| format!("{key}, "));
            let body = quoted_parts(body, source);
            format!("%{{for {key}{} in {}}}{body}%{{endfor}}", over.value, code(&over.collection))
        }
    };
    parts.iter().map(part).collect()
}

pub(super) fn from_native(body: &Body, native: &Generated) -> Generated {
    let mut translation = FromNative { native, json: Generated::default() };
    translation.json.push("{", None);
    translation.body("", body);
    translation.json.push("}\n", None);
    translation.json
}

struct FromNative<'a> {
    native: &'a Generated,
    json: Generated,
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl FromNative<'_> {
    fn body(&mut self, parent: &str, body: &Body) {
        let mut separator = "\n";
        let mut start = |this: &mut Self, offset: usize, text: String| {
            let line = this.native.line_starts.partition_point(|start| *start <= offset).saturating_sub(1);
            this.json.push(std::mem::replace(&mut separator, ",\n"), None);
            this.json.push(&text, this.native.origins.get(line).and_then(Option::as_ref));
        };
        for attribute in &body.attributes {
            let value = self.value(strings(parent, &attribute.name), &attribute.value);
            start(self, attribute.span.start, format!("{}: {value}", json_string(&attribute.name)));
        }
        for block in &body.blocks {
            let names = || std::iter::once(&block.kind).chain(&block.labels);
            start(self, block.span.start, names().map(|name| json_string(name) + ": {").collect());
            self.body(&block.kind, &block.body);
            self.json.push(&"}".repeat(names().count()), None);
        }
    }

    fn value(&self, strings: Strings, expr: &Expr) -> String {
        let source = &self.native.text[expr.span.clone()];
        match (&expr.kind, expr.as_literal()) {
            (Kind::Null | Kind::Bool(_) | Kind::Number(_), _) => source.to_owned(),
            (Kind::Negate(inner), _) if matches!(inner.kind, Kind::Number(_)) => source.to_owned(),
            (Kind::Tuple(items), _) => {
                format!("[{}]", items.iter().map(|item| self.value(strings, item)).collect::<Vec<_>>().join(","))
            }
            (Kind::Object(entries), _) => {
                let entry = |(key, value): &(Expr, Expr)| self.value(strings, key) + ":" + &self.value(strings, value);
                format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(","))
            }
            (_, Some(text)) if strings != Strings::Templates || !(text.contains("${") || text.contains("%{")) => {
                json_string(text)
            }
            _ if strings == Strings::Expressions => json_string(source),
            _ => json_string(&format!("${{{}}}", parenthesised(source))),
        }
    }
}
