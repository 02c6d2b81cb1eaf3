//! The backend that the last `init` in a directory recorded.

use std::{collections::BTreeMap, fs, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::backend_spec::without_nulls;

#[derive(Deserialize)]
pub struct Initialised {
    #[serde(rename = "type")]
    pub kind: String,
    /// The block merged with `-backend-config`, and null for every other setting of this backend.
    config: Map<String, Value>,
    /// Of the block alone.
    hash: Option<u64>,
}

/// How a backend block has changed since.
#[derive(PartialEq, Eq)]
pub enum Change {
    /// So where the record differs, `-backend-config` overruled the block.
    None,
    /// Nothing was given by hand, so the record adds nothing to the block.
    Replaced,
    /// The record's values for the block's settings were the block's own.
    Edited,
    Unclear,
}

impl Initialised {
    pub fn read(data_dir: &Path) -> Option<Self> {
        #[derive(Deserialize)]
        struct Record {
            backend: Initialised,
        }
        let record: Record = serde_json::from_slice(&fs::read(data_dir.join("terraform.tfstate")).ok()?).ok()?;
        Some(record.backend)
    }

    pub fn settings(&self) -> Map<String, Value> {
        without_nulls(&self.config)
    }

    pub fn change_to(&self, block: &Map<String, Value>) -> Change {
        let recorded = self.config.iter().filter(|(name, _)| block.contains_key(*name));
        if block.keys().all(|name| self.config.contains_key(name)) && self.is_of(block.clone()) {
            Change::None
        } else if self.is_of(self.config.clone()) {
            Change::Replaced
        } else if self.is_of(recorded.map(|(name, value)| (name.clone(), value.clone())).collect()) {
            Change::Edited
        } else {
            Change::Unclear
        }
    }

    fn is_of(&self, block: Map<String, Value>) -> bool {
        let hashed = format!("<{:?};{};>", self.kind, spell("", &block.into(), &self.config.clone().into()));
        self.hash == Some(crc32fast::hash(hashed.as_bytes()).into())
    }
}

/// A setting as the binaries spell it for their hash. The `recorded` value stands in for its type.
fn spell(name: &str, written: &Value, recorded: &Value) -> String {
    let is_map = ["tags", "headers", "labels"].iter().any(|ending| name.ends_with(ending));
    let text = || written.as_str().map_or_else(|| written.to_string(), str::to_owned);
    match (written, recorded) {
        // A block that may be repeated is a list, also when it is absent or alone.
        (Value::Null, Value::Array(blocks)) if blocks.is_empty() => "[]".into(),
        (Value::Object(_), Value::Array(_)) => format!("[{};]", spell(name, written, &recorded[0])),
        (Value::Null, _) => "~".into(),
        (Value::Object(entries), _) if is_map => {
            let entries = BTreeMap::from_iter(entries).into_iter();
            let spelt = entries.map(|(key, value)| format!("{key:?}:{};", spell(key, value, &Value::Null)));
            format!("{{{}}}", spelt.collect::<String>())
        }
        (Value::Object(_), _) => {
            let fields = BTreeMap::from_iter(recorded.as_object().into_iter().flatten()).into_iter();
            format!("<{}>", fields.map(|(name, field)| spell(name, &written[name], field) + ";").collect::<String>())
        }
        (Value::Array(items), _) => {
            // A set is recorded in the order in which it is hashed.
            let is_same = |set: &&Vec<Value>| set.len() == items.len() && items.iter().all(|item| set.contains(item));
            let items = recorded.as_array().filter(is_same).unwrap_or(items).iter();
            format!("[{}]", items.map(|item| spell(name, item, &recorded[0]) + ";").collect::<String>())
        }
        (_, Value::Bool(_)) => if text() == "true" { "T" } else { "F" }.into(),
        (_, Value::Number(_)) => text(),
        _ => format!("{:?}", text()),
    }
}
