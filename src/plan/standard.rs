//! A member's part of a composed plan as the document that `show -json` prints for its root alone.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::address;

/// What composing changed and the plan does not tell.
#[derive(Clone, Default)]
pub struct Undo {
    /// The real address of each provider that was given another in the composed root.
    pub providers: BTreeMap<String, String>,
    /// The member's variables, as far as they are known.
    pub variables: Map<String, Value>,
}

/// Standard plan JSON for member `n`. Like the binary's own, it holds secrets in clear.
pub fn standard_json(show_json: &[u8], n: usize, undo: &Undo) -> anyhow::Result<Vec<u8>> {
    let mut plan: Value = serde_json::from_slice(show_json).context("cannot read the plan's JSON")?;
    let member = Member { n, undo };
    for (section, owner) in [
        ("resource_changes", "/address"),
        ("resource_drift", "/address"),
        ("action_invocations", "/address"),
        ("relevant_attributes", "/resource"),
        ("checks", "/address/to_display"),
    ] {
        edit(&mut plan, section, |entries| {
            retain(entries, |entry| member.owns(entry.pointer(owner)));
            member.localize(entries);
        });
    }
    edit(&mut plan, "output_changes", |outputs| member.outputs(outputs));
    edit(&mut plan, "planned_values", |values| member.values(values));
    edit(&mut plan, "prior_state", |state| edit(state, "values", |values| member.values(values)));
    edit(&mut plan, "configuration", |configuration| member.configuration(configuration));
    if let Some(plan) = plan.as_object_mut() {
        plan.remove("variables");
        if !undo.variables.is_empty() {
            let variables = undo.variables.iter().map(|(name, value)| (name.clone(), json!({"value": value})));
            plan.insert("variables".to_owned(), variables.collect());
        }
    }
    Ok(serde_json::to_vec(&plan)?)
}

struct Member<'a> {
    n: usize,
    undo: &'a Undo,
}

impl Member<'_> {
    fn own<'t>(&self, address: &'t str) -> Option<&'t str> {
        address::split(address).filter(|&(n, _)| n == self.n).map(|(_, own)| own)
    }

    fn owns(&self, address: Option<&Value>) -> bool {
        address.and_then(Value::as_str).and_then(|address| self.own(address)).is_some()
    }

    /// Gives addresses and provider names their own form, leaving users' values alone.
    fn localize(&self, value: &mut Value) {
        match value {
            Value::Array(entries) => entries.iter_mut().for_each(|entry| self.localize(entry)),
            Value::Object(fields) => fields.retain(|key, field| match (key.as_str(), &mut *field) {
                ("provider_name" | "full_name", Value::String(provider)) => {
                    if let Some(real) = self.undo.providers.get(provider) {
                        provider.clone_from(real);
                    }
                    true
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
                    !address.is_empty()
                }
                ("depends_on", Value::Array(addresses)) => {
                    *addresses =
                        addresses.iter().filter_map(|address| self.own(address.as_str()?)).map(Value::from).collect();
                    !addresses.is_empty()
                }
                ("address" | "resources" | "child_modules" | "instances" | "lifecycle_action_trigger", _) => {
                    self.localize(field);
                    true
                }
                _ => true,
            }),
            _ => {}
        }
    }

    fn outputs(&self, outputs: &mut Value) {
        let Value::Object(all) = outputs.take() else { return };
        let own = all.into_iter().filter_map(|(name, output)| {
            address::split_output(&name).filter(|&(n, _)| n == self.n).map(|(_, own)| (own.to_owned(), output))
        });
        *outputs = own.collect();
    }

    fn values(&self, values: &mut Value) {
        edit(values, "outputs", |outputs| self.outputs(outputs));
        if let Some(root) = values.get_mut("root_module") {
            let mut modules = root.get_mut("child_modules").and_then(Value::as_array_mut).into_iter().flatten();
            *root = modules.find(|module| self.owns(module.get("address"))).map_or_else(|| json!({}), Value::take);
            self.localize(root);
        }
    }

    fn configuration(&self, configuration: &mut Value) {
        let call = format!("/root_module/module_calls/{}/module", address::module_name(self.n));
        let module = configuration.pointer_mut(&call).map_or_else(|| json!({}), Value::take);
        edit(configuration, "root_module", |root| *root = module);
        edit(configuration, "provider_config", |providers| {
            providers.as_object_mut().into_iter().flatten().for_each(|(_, provider)| self.localize(provider));
        });
    }
}

/// Edits a field if it is there, and leaves it out if it ends up empty, as the binaries do.
fn edit(object: &mut Value, key: &str, change: impl FnOnce(&mut Value)) {
    let Some(fields) = object.as_object_mut() else { return };
    let Some(field) = fields.get_mut(key) else { return };
    change(field);
    if field.as_array().is_some_and(Vec::is_empty) || field.as_object().is_some_and(Map::is_empty) {
        fields.remove(key);
    }
}

fn retain(list: &mut Value, keep: impl FnMut(&Value) -> bool) {
    if let Some(entries) = list.as_array_mut() {
        entries.retain(keep);
    }
}
