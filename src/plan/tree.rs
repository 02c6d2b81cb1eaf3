//! A value together with what is unknown and what is sensitive in it. Unmasked.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Number, Value};

use super::json::{marks_all, marks_any, step_text};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) enum Node {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
    Unknown,
    Secret(Box<Node>),
}

impl Node {
    pub fn plain(value: Value) -> Self {
        Self::planned(value, &Value::Null, &Value::Null)
    }

    /// One side of a planned change. Its masks may name keys and elements that the value lacks.
    pub fn planned(value: Value, unknown: &Value, sensitive: &Value) -> Self {
        if marks_all(sensitive) {
            return Self::Secret(Box::new(Self::planned(value, unknown, &Value::Null)));
        }
        if marks_all(unknown) {
            return Self::Unknown;
        }
        match value {
            Value::Null if unknown.is_object() && marks_any(unknown) => Self::map(Map::new(), unknown, sensitive),
            Value::Null if marks_any(unknown) => Self::list(Vec::new(), unknown, sensitive),
            Value::Null => Self::Null,
            Value::Array(elements) if !marks_other_shape(sensitive, Value::is_array) => {
                Self::list(elements, unknown, sensitive)
            }
            Value::Object(fields) if !marks_other_shape(sensitive, Value::is_object) => {
                Self::map(fields, unknown, sensitive)
            }
            value if marks_any(sensitive) => Self::planned(value, unknown, &Value::Bool(true)),
            Value::Bool(flag) => Self::Bool(flag),
            Value::Number(number) => Self::Number(number),
            Value::String(text) => Self::Text(text),
            Value::Array(_) | Value::Object(_) => Self::Null,
        }
    }

    fn list(mut elements: Vec<Value>, unknown: &Value, sensitive: &Value) -> Self {
        let marked = unknown.as_array().and_then(|masks| masks.iter().rposition(marks_any)).map_or(0, |last| last + 1);
        elements.resize(elements.len().max(marked), Value::Null);
        let nodes = elements.into_iter().enumerate();
        Self::List(nodes.map(|(at, element)| Self::planned(element, &unknown[at], &sensitive[at])).collect())
    }

    fn map(mut fields: Map<String, Value>, unknown: &Value, sensitive: &Value) -> Self {
        for (key, mask) in unknown.as_object().into_iter().flatten() {
            if marks_any(mask) && !fields.contains_key(key) {
                fields.insert(key.clone(), Value::Null);
            }
        }
        let nodes = fields.into_iter().map(|(key, field)| {
            let node = Self::planned(field, &unknown[&key], &sensitive[&key]);
            (key, node)
        });
        Self::Map(nodes.collect())
    }

    /// A stored instance's attributes, marked by its `sensitive_attributes`.
    pub fn stored(attributes: Value, sensitive_paths: &Value) -> Self {
        let mut root = Self::plain(attributes);
        if let Self::Map(attributes) = &mut root {
            for attribute in attributes.values_mut() {
                attribute.unwrap_dynamic();
            }
        }
        for path in sensitive_paths.as_array().into_iter().flatten() {
            root.mark(path.as_array().map_or(std::slice::from_ref(path), Vec::as_slice));
        }
        root
    }

    /// State wraps a dynamically typed value as `{value, type}`.
    fn unwrap_dynamic(&mut self) {
        let Self::Map(fields) = self else { return };
        let is_type = match fields.get("type") {
            Some(Self::Text(name)) => matches!(name.as_str(), "string" | "number" | "bool" | "dynamic"),
            Some(Self::List(parts)) => matches!(
                parts.as_slice(),
                [Self::Text(kind), _, ..] if matches!(kind.as_str(), "list" | "set" | "map" | "object" | "tuple")
            ),
            _ => false,
        };
        if is_type
            && fields.len() == 2
            && let Some(value) = fields.remove("value")
        {
            *self = value;
        }
    }

    fn mark(&mut self, path: &[Value]) {
        let Some((step, rest)) = path.split_first() else { return self.conceal() };
        let key = step_text(step["value"].get("value").unwrap_or(&step["value"]));
        if matches!(self, Self::Map(fields) if !fields.contains_key(&key)) {
            self.unwrap_dynamic();
        }
        let is_map = matches!(self, Self::Map(_));
        let child = match self {
            Self::Map(fields) => fields.get_mut(&key),
            Self::List(elements) => key.parse().ok().and_then(|at: usize| elements.get_mut(at)),
            _ => None,
        };
        match child {
            Some(child) => child.mark(rest),
            // A path into a set, or below a cut, cannot be followed: all that it might mean is hidden.
            None if !is_map => self.conceal(),
            None => {}
        }
    }

    fn conceal(&mut self) {
        if !self.is_secret() {
            *self = Self::Secret(Box::new(std::mem::take(self)));
        }
    }

    pub fn is_secret(&self) -> bool {
        matches!(self, Self::Secret(_))
    }

    /// The node without its own mark.
    pub fn unmarked(&self) -> &Self {
        match self {
            Self::Secret(inner) => inner,
            plain => plain,
        }
    }

    pub fn is_null(&self) -> bool {
        *self.unmarked() == Self::Null
    }

    /// Collects the strings and numbers under a mark.
    pub fn secret_leaves(&self, marked: bool, leaves: &mut BTreeSet<String>) {
        match self {
            Self::Text(text) if marked => drop(leaves.insert(text.clone())),
            Self::Number(number) if marked => drop(leaves.insert(number.to_string())),
            Self::List(elements) => elements.iter().for_each(|element| element.secret_leaves(marked, leaves)),
            Self::Map(fields) => fields.values().for_each(|field| field.secret_leaves(marked, leaves)),
            Self::Secret(inner) => inner.secret_leaves(true, leaves),
            _ => {}
        }
    }
}

/// A mask that does not fit its value cannot say which part is meant.
fn marks_other_shape(mask: &Value, fits: fn(&Value) -> bool) -> bool {
    !fits(mask) && marks_any(mask)
}
