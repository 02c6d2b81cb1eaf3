//! A state file. What we do not need to understand stays the JSON text that the binary wrote.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{
    estate::{ProviderSource, key_text},
    plan::{Secrets, Values, address::without_keys},
    tool::{Flavor, Version},
};

const FORMAT: u64 = 4;
const MARKS_ALL_SECRETS: Version = Version(1, 11);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    version: u64,
    #[serde(default)]
    pub terraform_version: String,
    #[serde(default)]
    pub serial: u64,
    #[serde(default)]
    pub lineage: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub outputs: BTreeMap<String, Fields>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub resources: Vec<Resource>,
    #[serde(default)]
    pub check_results: Option<Vec<Value>>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub module: String,
    pub mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
    /// Empty where each instance names its own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub provider: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub instances: Vec<Fields>,
}

/// An instance or an output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fields(IndexMap<String, Arc<RawValue>>);

/// One instance of a resource.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub resource: &'a Resource,
    pub fields: &'a Fields,
}

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// Only the stock binary can upgrade it.
    #[error("its state is in an old format")]
    Old,
    /// Without serde's message, which can quote a secret.
    #[error("the state is corrupt, encrypted or not a state (line {line}, column {column})")]
    Unreadable { line: usize, column: usize },
    #[error("the state is in format {0}, which is newer than tfcompose knows")]
    New(u64),
}

impl Fields {
    pub fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(|raw| &**raw)
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub fn set(&mut self, name: &str, value: &impl Serialize) {
        if let Ok(raw) = serde_json::value::to_raw_value(value) {
            self.0.insert(name.into(), raw.into());
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.shift_remove(name);
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(true)
    }

    /// Formatting, order and defaults that releases spell differently do not count.
    pub fn means_the_same(&self, other: &Self) -> bool {
        let meaning = |fields: &Self, name: &str| match fields.get::<Value>(name).unwrap_or_default() {
            Value::Array(mut items) if matches!(name, "dependencies" | "sensitive_attributes") => {
                items.sort_by_cached_key(Value::to_string);
                if items.is_empty() { Value::Null } else { items.into() }
            }
            Value::Number(number) if name.ends_with("schema_version") && number.as_u64() == Some(0) => Value::Null,
            Value::Bool(false) if name != "value" => Value::Null,
            value => value,
        };
        let mut names = self.0.keys().chain(other.0.keys().filter(|name| !self.0.contains_key(*name)));
        names.all(|name| {
            self.raw(name).map(RawValue::get) == other.raw(name).map(RawValue::get)
                || meaning(self, name) == meaning(other, name)
        })
    }
}

impl Resource {
    pub fn is_managed(&self) -> bool {
        self.mode == "managed"
    }

    pub fn address(&self) -> String {
        let dot = if self.module.is_empty() { "" } else { "." };
        let mode = if self.is_managed() { "" } else { "data." };
        format!("{}{dot}{mode}{}.{}", self.module, self.kind, self.name)
    }
}

impl Object<'_> {
    pub fn address(self) -> String {
        match self.fields.get("index_key") {
            Some(Value::String(key)) => format!("{}[{}]", self.resource.address(), key_text(&key)),
            Some(Value::Number(index)) => format!("{}[{index}]", self.resource.address()),
            _ => self.resource.address(),
        }
    }

    pub fn deposed(self) -> Option<String> {
        self.fields.get("deposed")
    }

    pub fn is_tainted(self) -> bool {
        self.fields.get::<String>("status").as_deref() == Some("tainted")
    }

    pub fn id(self) -> Option<String> {
        self.fields.get::<Fields>("attributes")?.get("id")
    }
}

/// The parts of `module.a.provider["host/namespace/type"].alias["key"]`.
pub struct ProviderAddress<'a> {
    /// Empty, or ending in a dot.
    pub module: &'a str,
    pub source: &'a str,
    pub alias: Option<&'a str>,
    pub key: &'a str,
}

impl<'a> ProviderAddress<'a> {
    pub fn parse(address: &'a str) -> Option<Self> {
        let (module, rest) = address.split_once("provider[\"")?;
        let (source, rest) = rest.split_once("\"]")?;
        let (alias, key) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        Some(Self { module, source, alias: alias.strip_prefix('.'), key })
    }
}

impl fmt::Display for ProviderAddress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { module, source, alias, key } = self;
        write!(
            f,
            "{module}provider[\"{source}\"]{}{}{key}",
            if alias.is_some() { "." } else { "" },
            alias.unwrap_or("")
        )
    }
}

impl State {
    pub fn new(release: &str, lineage: String) -> Self {
        let (outputs, resources) = Default::default();
        Self {
            version: FORMAT,
            terraform_version: release.into(),
            serial: 0,
            lineage,
            outputs,
            resources,
            check_results: None,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, StateError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let state: Self = serde_json::from_slice(bytes)
            .map_err(|error| StateError::Unreadable { line: error.line(), column: error.column() })?;
        let is_legacy =
            |resource: &Resource| !resource.provider.is_empty() && ProviderAddress::parse(&resource.provider).is_none();
        match state.version {
            FORMAT if !state.resources.iter().any(is_legacy) => Ok(state),
            ..=FORMAT => Err(StateError::Old),
            newer => Err(StateError::New(newer)),
        }
    }

    /// Laid out as that binary would, since the layout is one sign of which binary owns a state.
    pub fn to_bytes(&self, flavor: Flavor) -> Vec<u8> {
        let mut bytes = match flavor {
            Flavor::Tofu => serde_json::to_vec(self),
            Flavor::Terraform => serde_json::to_vec_pretty(self),
        }
        .expect("a state has only text for keys");
        bytes.push(b'\n');
        bytes
    }

    /// Instances of managed resources.
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        let managed = self.resources.iter().filter(|resource| resource.is_managed());
        managed.flat_map(|resource| resource.instances.iter().map(move |fields| Object { resource, fields }))
    }

    /// The addresses of its resources, without instance keys.
    pub fn blocks(&self) -> BTreeSet<String> {
        self.resources.iter().map(|resource| without_keys(&resource.address())).collect()
    }

    /// What its `terraform_remote_state` blocks last read, by the name of the output.
    pub fn outputs_read(&self) -> impl Iterator<Item = (String, Value)> {
        let reads = self.resources.iter().filter(|resource| resource.kind == "terraform_remote_state");
        let outputs = |fields: &Fields| fields.get::<Fields>("attributes")?.get::<Fields>("outputs")?.get("value");
        reads.flat_map(|read| &read.instances).filter_map(outputs).flat_map(BTreeMap::into_iter)
    }

    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.objects().next().is_none()
    }

    pub fn providers(&self, flavor: Flavor) -> BTreeSet<ProviderSource> {
        let mut addresses = BTreeSet::new();
        for resource in &self.resources {
            addresses.insert(resource.provider.clone());
            addresses.extend(resource.instances.iter().filter_map(|fields| fields.get("provider")));
        }
        let addresses = addresses.iter().filter_map(|address| ProviderAddress::parse(address));
        addresses.map(|address| ProviderSource::parse(address.source, flavor)).collect()
    }

    pub fn has_same_outputs(&self, other: &Self) -> bool {
        self.outputs.keys().eq(other.outputs.keys())
            && self.outputs.values().zip(other.outputs.values()).all(|(one, other)| one.means_the_same(other))
    }

    /// Data sources and check results are only a record of the last plan, and do not count.
    pub fn means_the_same(&self, other: &Self) -> bool {
        fn by_address(state: &State) -> BTreeMap<(String, Option<String>), Object<'_>> {
            state.objects().map(|object| ((object.address(), object.deposed()), object)).collect()
        }
        let (ours, theirs) = (by_address(self), by_address(other));
        self.has_same_outputs(other)
            && ours.keys().eq(theirs.keys())
            && ours.values().zip(theirs.values()).all(|(one, other)| {
                one.resource.provider == other.resource.provider && one.fields.means_the_same(other.fields)
            })
    }

    /// An object's attributes, fit to show. Older releases left unmarked what only the provider's
    /// schema calls sensitive, so of their objects nothing is shown but the id.
    pub fn values(&self, object: Object, secrets: &Secrets) -> Option<Values> {
        let marks_all = Version::parse(&self.terraform_version).is_some_and(|version| version >= MARKS_ALL_SECRETS);
        if marks_all || object.resource.kind == "terraform_data" {
            return Some(Values::stored(
                object.fields.raw("attributes")?,
                object.fields.raw("sensitive_attributes"),
                secrets,
            ));
        }
        let id = object.id().filter(|_| !object.resource.kind.starts_with("random_"));
        Some(Values::stored(&serde_json::value::to_raw_value(&serde_json::json!({ "id": id })).ok()?, None, secrets))
    }

    /// Tells `secrets` every value that this state marks as sensitive.
    pub fn teach(&self, secrets: &Secrets) {
        for output in self.outputs.values().filter(|output| output.flag("sensitive")) {
            secrets.learn(&output.get("value").unwrap_or_default());
        }
        // A read's configuration is marked whole, and most of it is no secret.
        let resources = self.resources.iter().filter(|resource| resource.kind != "terraform_remote_state");
        for fields in resources.flat_map(|resource| &resource.instances) {
            if let Some((attributes, marks)) = fields.raw("attributes").zip(fields.raw("sensitive_attributes")) {
                secrets.learn_stored(attributes, marks);
            }
        }
    }
}
