//! JSON that stays unparsed until it is needed, and the binaries' sparse masks over it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, value::RawValue};

/// Where a value that is too deep for the parser is cut. The rest becomes a string of its JSON text.
const CUT_DEPTH: usize = 64;

/// The text of one JSON value, usually a slice of a whole document. Empty stands for null.
#[derive(Clone, Default)]
pub(super) struct Json(Bytes);

impl Json {
    /// `raw` must borrow from `document`.
    pub fn within(document: &Bytes, raw: Option<&RawValue>) -> Self {
        Self(raw.map_or_default(|raw| document.slice_ref(raw.get().as_bytes())))
    }

    pub fn copy(raw: &RawValue) -> Self {
        Self(Bytes::copy_from_slice(raw.get().as_bytes()))
    }

    pub fn of(value: &Value) -> Self {
        Self(if value.is_null() { Bytes::new() } else { value.to_string().into() })
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }

    pub fn is_null(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parse(&self) -> Value {
        parse(self.text())
    }

    /// As a mask. Most mark nothing, and are not worth parsing.
    pub fn mask(&self) -> Value {
        parse_mask(self.text())
    }
}

pub(super) fn parse(text: &str) -> Value {
    if text.is_empty() {
        return Value::Null;
    }
    serde_json::from_str(text).unwrap_or_else(|_| parse_to_depth(text, CUT_DEPTH))
}

pub(super) fn parse_mask(text: &str) -> Value {
    if text.contains("true") { parse(text) } else { Value::Null }
}

fn parse_to_depth(text: &str, depth: usize) -> Value {
    let inner = |raw: &RawValue| parse_to_depth(raw.get(), depth - 1);
    if depth > 0 {
        if let Some(fields) = fields(text) {
            return fields.into_iter().map(|(key, raw)| (key, inner(raw))).collect();
        }
        if let Some(elements) = elements(text) {
            return elements.into_iter().map(inner).collect();
        }
    }
    let scalar = if text.starts_with(['[', '{']) { None } else { serde_json::from_str(text).ok() };
    scalar.unwrap_or_else(|| text.into())
}

pub(super) fn fields(text: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(text).ok()
}

pub(super) fn elements(text: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(text).ok()
}

/// The object or array that a string spells, as a policy document does.
pub(super) fn embedded(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok())?
}

/// The ways in which text appears between the quotes of a JSON string: plainly escaped, and as Go
/// writes it.
pub(super) fn escaped(text: &str) -> [String; 2] {
    let quoted = Value::from(text).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let go = ['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .filter(|&c| plain.contains(c))
        .fold(plain.to_owned(), |text, c| text.replace(c, &format!("\\u{:04x}", u32::from(c))));
    [plain.to_owned(), go]
}

/// As other encoders write it: in ASCII alone, with slashes escaped, or both.
pub(super) fn escaped_further(text: &str) -> [String; 3] {
    let [plain, _] = escaped(text);
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x80) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let ascii: String = plain.encode_utf16().map(unit).collect();
    [plain.replace('/', "\\/"), ascii.replace('/', "\\/"), ascii]
}

/// Whether a mask marks the whole value. One that was cut marks all that lies below the cut.
pub(super) fn marks_all(mask: &Value) -> bool {
    match mask {
        Value::Bool(marked) => *marked,
        Value::String(cut) => cut.contains("true"),
        _ => false,
    }
}

pub(super) fn marks_any(mask: &Value) -> bool {
    match mask {
        Value::Array(masks) => masks.iter().any(marks_any),
        Value::Object(masks) => masks.values().any(marks_any),
        leaf => marks_all(leaf),
    }
}

/// Whether some part of a value is marked by both masks.
pub(super) fn masks_overlap(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(ones), Value::Array(others)) => ones.iter().zip(others).any(|(a, b)| masks_overlap(a, b)),
        (Value::Object(ones), Value::Object(_)) => ones.iter().any(|(key, mask)| masks_overlap(mask, &other[key])),
        _ => (marks_all(one) && marks_any(other)) || (marks_all(other) && marks_any(one)),
    }
}

/// A step of an attribute path, which is a key or an index, as text.
pub(super) fn step_text(step: &Value) -> String {
    step.as_str().map_or_else(|| step.to_string(), str::to_owned)
}
