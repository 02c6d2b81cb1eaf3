//! Typed access to a backend's settings. It notes what was read, so that none is ever ignored.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde_json::Value;
use url::Url;

use super::{OpenError, Spec};

pub type Result<T> = std::result::Result<T, OpenError>;

/// A setting's name is its path: `endpoints.s3` is `s3` inside `endpoints`.
pub struct Settings<'a> {
    pub spec: &'a Spec,
    read: RefCell<BTreeSet<String>>,
}

impl<'a> Settings<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        Self { spec, read: RefCell::default() }
    }

    fn value(&self, name: &str) -> Option<Value> {
        self.read.borrow_mut().insert(name.to_owned());
        let value = match name.split_once('.') {
            Some((outer, inner)) => structured(self.spec.settings.get(outer)?).get(inner)?.clone(),
            None => self.spec.settings.get(name)?.clone(),
        };
        (!value.is_null()).then_some(value)
    }

    pub fn is_unknown(&self, name: &str) -> bool {
        self.spec.settings.get(name).is_some_and(Value::is_null)
    }

    pub fn invalid(&self, name: &str, problem: &str) -> OpenError {
        OpenError::Invalid(format!("the {} backend's {name} {problem}", self.spec.kind))
    }

    pub fn unsupported(&self, what: &str) -> OpenError {
        OpenError::Unsupported(format!("tfcompose does not implement the {} backend's {what}", self.spec.kind))
    }

    /// The first of these variables that is set and not empty.
    pub fn env(&self, variables: &[&str]) -> Option<String> {
        variables.iter().find_map(|name| self.spec.env.get(*name).filter(|value| !value.is_empty())).cloned()
    }

    pub fn env_is_true(&self, variables: &[&str]) -> bool {
        self.env(variables).is_some_and(|value| value.eq_ignore_ascii_case("true") || value == "1")
    }

    /// For the few settings where empty differs from unset.
    pub fn text_or_empty(&self, name: &str) -> Result<Option<String>> {
        self.value(name).map(|value| scalar(&value).ok_or_else(|| self.invalid(name, "must be a string"))).transpose()
    }

    pub fn text(&self, name: &str, fallbacks: &[&str]) -> Result<Option<String>> {
        Ok(self.text_or_empty(name)?.filter(|text| !text.is_empty()).or_else(|| self.env(fallbacks)))
    }

    pub fn required(&self, name: &str, fallbacks: &[&str]) -> Result<String> {
        self.text(name, fallbacks)?.ok_or_else(|| self.invalid(name, "is not set"))
    }

    pub fn switch(&self, name: &str, fallbacks: &[&str]) -> Result<Option<bool>> {
        let parse = |text: String| match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(self.invalid(name, "must be true or false")),
        };
        self.text(name, fallbacks)?.map(parse).transpose()
    }

    pub fn is_on(&self, name: &str, fallbacks: &[&str]) -> Result<bool> {
        Ok(self.switch(name, fallbacks)?.unwrap_or(false))
    }

    pub fn number(&self, name: &str, fallbacks: &[&str]) -> Result<Option<u32>> {
        let parse = |text: String| text.parse().map_err(|_| self.invalid(name, "must be a whole number"));
        self.text(name, fallbacks)?.map(parse).transpose()
    }

    pub fn list(&self, name: &str) -> Result<Vec<String>> {
        let Some(value) = self.value(name) else { return Ok(Vec::new()) };
        let items = value.as_array().and_then(|items| items.iter().map(scalar).collect());
        items.ok_or_else(|| self.invalid(name, "must be a list of strings"))
    }

    pub fn map(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let Some(value) = self.value(name) else { return Ok(BTreeMap::new()) };
        let entry = |(key, value): (&String, &Value)| Some((key.clone(), scalar(value)?));
        let entries = value.as_object().and_then(|entries| entries.iter().map(entry).collect());
        entries.ok_or_else(|| self.invalid(name, "must be a map of strings"))
    }

    /// Whether a nested block is there. Its settings still have to be read.
    pub fn has_block(&self, name: &str) -> bool {
        self.spec.settings.get(name).is_some_and(|value| structured(value).is_object())
    }

    /// Resolves a path as a binary started in the member's directory would, `~` included.
    pub fn path(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), self.env(&["HOME"])) {
            (Some(rest), Some(home)) => PathBuf::from(home).join(rest),
            _ => self.spec.dir.join(path),
        }
    }

    /// An `http` or `https` URL; the latter if no scheme is given.
    pub fn url(&self, name: &str, text: &str) -> Result<Url> {
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") });
        url.ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| self.invalid(name, "is not a URL"))
    }

    /// URL parsers drop such segments, which would address another object.
    pub fn refuse_dot_segments(&self, key: &str) -> Result<()> {
        match key.split('/').any(|segment| matches!(segment, "." | "..")) {
            true => Err(self.unsupported("keys with a . or .. segment")),
            false => Ok(()),
        }
    }

    /// Accepts settings that only switch off checks or set-up that we never perform.
    pub fn accept(&self, names: &[&str]) {
        self.read.borrow_mut().extend(names.iter().map(|name| (*name).to_owned()));
    }

    /// Refuses the first setting that has a value and was never read.
    pub fn finish(&self) -> Result<()> {
        let read = self.read.borrow();
        let is_ignored = |name: &String, value: &Value| !read.contains(name) && !is_unset(value);
        for (name, value) in self.spec.settings.iter().filter(|(name, value)| is_ignored(name, value)) {
            let Value::Object(block) = structured(value) else {
                return Err(self.unsupported(&format!("{name} setting")));
            };
            let mut nested = block.iter().map(|(inner, value)| (format!("{name}.{inner}"), value));
            if let Some((name, _)) = nested.find(|(name, value)| is_ignored(name, value)) {
                return Err(self.unsupported(&format!("{name} setting")));
            }
        }
        Ok(())
    }
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value.as_str() == Some("") || value.as_array().is_some_and(Vec::is_empty)
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A nested block may also arrive as a list of one object.
fn structured(value: &Value) -> &Value {
    match value.as_array().map(Vec::as_slice) {
        Some([block @ Value::Object(_)]) => block,
        _ => value,
    }
}
