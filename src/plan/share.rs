//! One member's part of a plan, unmasked: the facts that the engine decides on.

use std::{collections::HashMap, fmt, sync::Arc};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Action, FailedCheck, Mode, OutputChange, ResourceChange, Secrets, Slice, Values, address,
    json::{self, Json},
    text::{one_line, spell_out},
    values::Sides,
};

#[derive(Clone, Default)]
pub struct Share {
    pub(super) resources: Vec<Entry>,
    pub(super) drift: Vec<Entry>,
    pub(super) invocations: Vec<Entry>,
    pub(super) outputs: Vec<Output>,
    pub(super) failed_checks: Vec<FailedCheck>,
    /// By resource, the attribute paths that the planned changes depend on.
    pub(super) relevant: HashMap<String, Vec<Json>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub address: String,
    pub deposed: Option<String>,
    /// `None` where nothing changes.
    pub action: Option<Action>,
    pub cause: Option<String>,
    pub moved_from: Option<String>,
    pub importing: Option<Value>,
    pub sides: Arc<Sides>,
}

#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub action: Option<Action>,
    pub sides: Arc<Sides>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedOutput {
    pub name: String,
    pub changed: bool,
    /// Wholly or partly unknown until apply.
    pub unknown: bool,
    pub wholly_unknown: bool,
    /// Known to be null or absent afterwards.
    pub null: bool,
    pub sensitive: bool,
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Share(..)")
    }
}

impl Share {
    /// The real changes, invoked actions included, by the member's own addresses.
    pub fn changes(&self) -> impl Iterator<Item = (&str, Action)> {
        self.entries().filter_map(|entry| Some((entry.address.as_str(), entry.action?)))
    }

    /// Everything that the plan considered, changed or not.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.entries().map(|entry| entry.address.as_str())
    }

    pub fn outputs(&self) -> impl Iterator<Item = PlannedOutput> {
        self.outputs.iter().map(Output::planned)
    }

    /// Whether some value is both sensitive and unknown until apply.
    pub fn has_unknown_secret(&self) -> bool {
        let outputs = self.outputs.iter().map(|output| &output.sides);
        self.changed().map(|entry| &entry.sides).chain(outputs).any(|sides| {
            let sensitive = sides.after_sensitive.mask();
            !sensitive.is_null() && json::masks_overlap(&sensitive, &sides.after_unknown.mask())
        })
    }

    /// Whether the values of a changed resource contain the text.
    pub fn mentions(&self, text: &str) -> bool {
        let spellings = json::escaped(text);
        self.changed()
            .flat_map(|entry| [entry.sides.before.text(), entry.sides.after.text()])
            .any(|side| spellings.iter().any(|spelling| side.contains(spelling)))
    }

    /// Names the changes with their values, whatever the member's number, the order, the providers'
    /// host and the time.
    pub fn fingerprint(&self, mode: Mode) -> [u8; 32] {
        let drift = self.drift.iter().filter(|_| mode == Mode::RefreshOnly).map(|entry| ("drift", entry));
        let resources = self.changed().map(|entry| ("change", entry)).chain(drift).map(|(section, entry)| {
            let importing = entry.importing.as_ref().map(Value::to_string);
            let [deposed, moved_from, importing] =
                [&entry.deposed, &entry.moved_from, &importing].map(|text| text.as_deref().unwrap_or_default());
            hash_change(&[section, &entry.address, deposed, moved_from, importing], entry.action, &entry.sides)
        });
        let outputs = self.outputs.iter().filter(|output| output.action.is_some());
        let outputs = outputs.map(|output| hash_change(&["output", &output.name], output.action, &output.sides));
        let mut hashes: Vec<_> = resources.chain(outputs).collect();
        hashes.sort_unstable();
        Sha256::digest(hashes.as_flattened()).into()
    }

    /// The share as it may be shown. Call it once `secrets` has learned from every plan of the round.
    pub fn slice(&self, mode: Mode, secrets: &Secrets) -> Slice {
        let shown = |entry: &Entry| entry.shown(secrets);
        let mut slice = Slice {
            resources: self.resources.iter().filter_map(shown).collect(),
            drift: Vec::new(),
            outputs: self.outputs.iter().filter_map(|output| output.shown(secrets)).collect(),
            invocations: self.invocations.iter().filter_map(shown).collect(),
            failed_checks: (self.failed_checks.iter())
                .map(|check| FailedCheck {
                    address: secrets.mask_address(&check.address),
                    messages: check.messages.iter().map(|message| secrets.mask(message)).collect(),
                })
                .collect(),
        };
        if mode == Mode::RefreshOnly {
            slice.drift = self.drift.iter().filter_map(shown).collect();
        } else if slice.has_changes(mode) {
            slice.drift = self.drift.iter().filter(|entry| self.is_relevant(entry)).filter_map(shown).collect();
        }
        slice
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.resources.iter().chain(&self.invocations)
    }

    fn changed(&self) -> impl Iterator<Item = &Entry> {
        self.entries().filter(|entry| entry.action.is_some())
    }

    /// Whether the drift touches an attribute that a planned change depends on.
    fn is_relevant(&self, drift: &Entry) -> bool {
        let names = [drift.address.clone(), address::without_keys(&drift.address)];
        let paths: Vec<&Json> = names.iter().filter_map(|name| self.relevant.get(name)).flatten().collect();
        if paths.is_empty() {
            return false;
        }
        let (before, after) = (drift.sides.before.parse(), drift.sides.after.parse());
        paths.iter().any(|path| {
            let path = path.parse();
            let steps = path.as_array().map_or(&[][..], Vec::as_slice);
            follow(&before, steps) != follow(&after, steps)
        })
    }
}

/// The value at the path, or as far along it as the steps fit.
fn follow<'v>(mut value: &'v Value, steps: &[Value]) -> &'v Value {
    for step in steps {
        value = match (value, json::step_text(step)) {
            (Value::Object(_), key) => &value[key],
            (Value::Array(_), index) if let Ok(index) = index.parse::<usize>() => &value[index],
            _ => break,
        };
    }
    value
}

/// The binaries print values with sorted keys, so equal values have equal text.
fn hash_change(identity: &[&str], action: Option<Action>, sides: &Sides) -> [u8; 32] {
    let action = serde_json::json!(action).to_string();
    let values = [&sides.before, &sides.after, &sides.after_unknown, &sides.before_sensitive, &sides.after_sensitive];
    let mut hash = Sha256::new();
    for part in identity.iter().copied().chain([action.as_str()]).chain(values.map(Json::text)) {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

impl Entry {
    fn shown(&self, secrets: &Secrets) -> Option<ResourceChange> {
        Some(ResourceChange {
            action: self.action?,
            address: secrets.mask_address(&self.address),
            deposed: self.deposed.as_deref().map(one_line),
            cause: self.cause.as_deref().map(|cause| secrets.mask_address(cause)),
            moved_from: self.moved_from.as_deref().map(|address| secrets.mask_address(address)),
            importing: self.importing.as_ref().map(|importing| match (&importing["id"], &importing["identity"]) {
                (Value::String(id), _) if !id.is_empty() => spell_out(&secrets.conceal(id)).into_owned(),
                (_, Value::Null) => super::secrets::UNKNOWN.to_owned(),
                (_, identity) => secrets.mask_value(identity).to_string(),
            }),
            source: None,
            reads: Vec::new(),
            values: Values::of_resource(self.sides.clone(), secrets),
        })
    }
}

impl Output {
    fn planned(&self) -> PlannedOutput {
        let unknown = self.sides.after_unknown.mask();
        let deleted = self.action == Some(Action::Delete);
        let sensitive = if deleted { &self.sides.before_sensitive } else { &self.sides.after_sensitive };
        PlannedOutput {
            name: self.name.clone(),
            changed: self.action.is_some(),
            unknown: json::marks_any(&unknown),
            wholly_unknown: json::marks_all(&unknown),
            null: self.sides.after.is_null() && !json::marks_any(&unknown),
            sensitive: json::marks_any(&sensitive.mask()),
        }
    }

    fn shown(&self, secrets: &Secrets) -> Option<OutputChange> {
        let action = self.action?;
        let planned = self.planned();
        Some(OutputChange {
            name: one_line(&self.name),
            action,
            unknown: planned.unknown,
            sensitive: planned.sensitive || json::marks_any(&self.sides.before_sensitive.mask()),
            read_by: Vec::new(),
            source: None,
            values: Values::of_output(self.sides.clone(), secrets),
        })
    }
}
