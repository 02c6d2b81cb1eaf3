//! Constants, from JSON values to HCL text and back.

use std::fmt::Write;

use serde_json::Value;

use super::{Expr, Kind, parse_expression};

/// A string literal that means exactly this text.
pub fn quote(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            // Doubling the sign would go wrong in a run of them.
            '$' | '%' if matches!(chars.peek(), Some('{' | '$' | '%') | None) => escape(&mut quoted, c),
            _ if c.is_control() => escape(&mut quoted, c),
            _ => quoted.push(c),
        }
    }
    quoted.push('"');
    quoted
}

fn escape(quoted: &mut String, c: char) {
    let _ = write!(quoted, "\\u{:04x}", u32::from(c));
}

/// An expression, on one line, with this value.
pub fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{} = {}", quote(key), literal(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// The value of text that is made only of literals. Numbers keep every digit.
pub fn constant(text: &str) -> Option<Value> {
    value_of(&parse_expression(text).ok()?)
}

fn value_of(expr: &Expr) -> Option<Value> {
    Some(match &expr.kind {
        Kind::Null => Value::Null,
        Kind::Bool(flag) => Value::Bool(*flag),
        Kind::Number(digits) => Value::Number(digits.parse().ok()?),
        Kind::Negate(inner) => Value::Number(format!("-{}", value_of(inner)?.as_number()?).parse().ok()?),
        Kind::Parenthesised(inner) => value_of(inner)?,
        Kind::Tuple(items) => items.iter().map(value_of).collect::<Option<_>>()?,
        Kind::Object(entries) => {
            let entry = |(key, value): &(Expr, Expr)| Some((key.as_literal()?.to_owned(), value_of(value)?));
            Value::Object(entries.iter().map(entry).collect::<Option<_>>()?)
        }
        _ => expr.as_literal()?.into(),
    })
}
