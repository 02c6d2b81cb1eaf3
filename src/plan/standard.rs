//! A member's part of a composed plan as the document that `show -json` prints for its root alone.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{address, json};

const LISTS: [&str; 5] = ["resource_changes", "resource_drift", "action_invocations", "relevant_attributes", "checks"];
const VALUES: [&[&str]; 2] = [&["planned_values"], &["prior_state", "values"]];

/// What composing changed and the plan does not tell.
#[derive(Clone, Default)]
pub struct Undo {
    /// The real address of each provider that was given another in the composed root.
    pub providers: BTreeMap<String, String>,
    /// The member's variables, as far as they are known.
    pub variables: Map<String, Value>,
}

/// A composed plan, dealt out once so that each member costs only its own size.
pub struct ComposedPlan<'a> {
    /// What every member's document starts from: versions, flags and the root's providers.
    common: Value,
    parts: HashMap<usize, Vec<Part<'a>>>,
}

/// A piece of the plan, and where it goes in its member's document.
struct Part<'a> {
    path: Vec<&'static str>,
    slot: Slot,
    raw: &'a RawValue,
}

enum Slot {
    Entry,
    Output(String),
    /// The member's module, among values.
    Module,
    /// The member's module, in the configuration.
    Configuration,
}

/// The fields by which the entries of different sections name their owner.
#[derive(Deserialize)]
struct Owned {
    #[serde(alias = "resource")]
    address: Value,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn fields<'a>(parent: &Fields<'a>, key: &str) -> Fields<'a> {
    parent.get(key).and_then(|raw| json::fields(raw.get())).unwrap_or_default()
}

fn scalars(fields: &Fields) -> Value {
    let scalars = fields.iter().filter(|(_, raw)| !raw.get().starts_with(['{', '[']));
    scalars.map(|(key, raw)| (key, json::parse(raw.get()))).collect()
}

impl<'a> ComposedPlan<'a> {
    pub fn parse(show_json: &'a [u8]) -> anyhow::Result<Self> {
        let top =
            std::str::from_utf8(show_json).ok().and_then(json::fields).context("the plan's JSON cannot be read")?;
        let mut plan = Self { common: scalars(&top), parts: HashMap::new() };
        for section in LISTS {
            plan.deal_entries(top.get(section), &[section], || Slot::Entry);
        }
        plan.deal_outputs(fields(&top, "output_changes"), &["output_changes"]);

        let prior_state = fields(&top, "prior_state");
        for (path, values) in VALUES.into_iter().zip([fields(&top, "planned_values"), fields(&prior_state, "values")]) {
            plan.deal_outputs(fields(&values, "outputs"), &[path, &["outputs"]].concat());
            let modules = fields(&values, "root_module");
            plan.deal_entries(modules.get("child_modules"), &[path, &["root_module"]].concat(), || Slot::Module);
        }
        plan.common["planned_values"] = json!({"root_module": {}});
        plan.common["prior_state"] = scalars(&prior_state);

        let configuration = fields(&top, "configuration");
        let providers = configuration.get("provider_config").map(|raw| json::parse(raw.get()));
        plan.common["configuration"] = json!({"provider_config": providers, "root_module": {}});
        let calls = fields(&fields(&configuration, "root_module"), "module_calls");
        for name in calls.keys() {
            if let (Some((n, _)), Some(raw)) =
                (address::split(&format!("module.{name}")), fields(&calls, name).get("module"))
            {
                plan.give(n, &["configuration", "root_module"], Slot::Configuration, raw);
            }
        }
        Ok(plan)
    }

    fn give(&mut self, n: usize, path: &[&'static str], slot: Slot, raw: &'a RawValue) {
        self.parts.entry(n).or_default().push(Part { path: path.to_vec(), slot, raw });
    }

    fn deal_entries(&mut self, list: Option<&&'a RawValue>, path: &[&'static str], slot: fn() -> Slot) {
        for raw in list.and_then(|list| json::elements(list.get())).unwrap_or_default() {
            let Ok(Owned { address }) = serde_json::from_str(raw.get()) else { continue };
            if let Some((n, _)) = address.as_str().or(address["to_display"].as_str()).and_then(address::split) {
                self.give(n, path, slot(), raw);
            }
        }
    }

    fn deal_outputs(&mut self, outputs: Fields<'a>, path: &[&'static str]) {
        for (name, raw) in outputs {
            if let Some((n, own)) = address::split_output(&name) {
                self.give(n, path, Slot::Output(own.to_owned()), raw);
            }
        }
    }

    /// Standard plan JSON for member `n`. Like the binary's own, it holds secrets in clear. Its
    /// `configuration` is still that of the rewritten copy, with the composed root's providers.
    pub fn standard(&self, n: usize, undo: &Undo) -> Value {
        let member = Member { n, undo };
        let mut plan = self.common.clone();
        for part in self.parts.get(&n).into_iter().flatten() {
            let place = part.path.iter().fold(&mut plan, |parent, key| &mut parent[key]);
            let mut value = json::parse(part.raw.get());
            if matches!(part.slot, Slot::Entry | Slot::Module) {
                member.localize(&mut value);
            }
            match (&part.slot, place) {
                (Slot::Entry, Value::Array(entries)) => entries.push(value),
                (Slot::Entry, place) => *place = json!([value]),
                (Slot::Output(name), place) => place[name] = value,
                (Slot::Module | Slot::Configuration, place) => *place = value,
            }
        }
        if plan["prior_state"]["values"].is_null() {
            plan.as_object_mut().map(|plan| plan.remove("prior_state"));
        } else if plan["prior_state"]["values"]["root_module"].is_null() {
            plan["prior_state"]["values"]["root_module"] = json!({});
        }
        if !undo.variables.is_empty() {
            plan["variables"] = undo.variables.iter().map(|(name, value)| (name, json!({"value": value}))).collect();
        }
        if plan["applyable"] == true {
            plan["applyable"] = has_effect(&plan).into();
        }
        plan
    }
}

/// Drift counts only in a plan that just refreshes, which lists no resource changes.
fn has_effect(plan: &Value) -> bool {
    let acts = |change: &Value| change["actions"] != json!(["no-op"]) || !change["importing"].is_null();
    let mut resources = plan["resource_changes"].as_array().into_iter().flatten();
    resources.any(|entry| acts(&entry["change"]) || !entry["previous_address"].is_null())
        || plan["output_changes"].as_object().into_iter().flatten().any(|(_, change)| acts(change))
        || !plan["action_invocations"][0].is_null()
        || (plan["resource_changes"][0].is_null() && !plan["resource_drift"][0].is_null())
}

struct Member<'a> {
    n: usize,
    undo: &'a Undo,
}

impl Member<'_> {
    fn own<'t>(&self, address: &'t str) -> Option<&'t str> {
        address::split(address).filter(|&(n, _)| n == self.n).map(|(_, own)| own)
    }

    /// Gives addresses and provider names their own form, leaving users' values alone.
    fn localize(&self, value: &mut Value) {
        match value {
            Value::Array(entries) => entries.iter_mut().for_each(|entry| self.localize(entry)),
            Value::Object(fields) => fields.retain(|key, field| self.localize_field(key, field)),
            _ => {}
        }
    }

    /// False for a field that the root module does not have.
    fn localize_field(&self, key: &str, field: &mut Value) -> bool {
        match (key, &mut *field) {
            ("provider_name", Value::String(provider)) => {
                if let Some(real) = self.undo.providers.get(provider) {
                    provider.clone_from(real);
                }
            }
            (
                "address"
                | "previous_address"
                | "module_address"
                | "module"
                | "resource"
                | "to_display"
                | "triggering_resource_address",
                Value::String(address),
            ) => {
                *address = self.own(address).unwrap_or(address).to_owned();
                return !address.is_empty();
            }
            ("depends_on", Value::Array(addresses)) => {
                *addresses =
                    addresses.iter().filter_map(|address| self.own(address.as_str()?)).map(Value::from).collect();
                return !addresses.is_empty();
            }
            ("address" | "resources" | "child_modules" | "instances" | "lifecycle_action_trigger", _) => {
                self.localize(field);
            }
            _ => {}
        }
        true
    }
}
