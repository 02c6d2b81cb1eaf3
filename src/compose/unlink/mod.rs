//! Undoes the linker's work in a plan's JSON, for tools that expect the plan of a single root.

mod expressions;
mod providers;

use serde_json::{Map, Value, json};

use self::providers::Providers;
use super::MemberMap;
use crate::{
    estate::{Assigned, Declaration, Member, MemberId, NodeId, flag},
    hcl,
    plan::{ComposedPlan, Undo},
};

/// What `show -json` would print for the member planned alone. It holds secrets in clear.
pub fn standard_plan(composed: &ComposedPlan, id: MemberId, member: &Member, map: &MemberMap) -> Value {
    let undo = Undo { providers: map.providers.outward.clone(), variables: variables(member) };
    let mut plan = composed.standard(id, &undo);
    let composed_providers = plan["configuration"]["provider_config"].take();
    let providers = Providers::new(id, member, &map.providers);
    restore_module(&mut plan["configuration"]["root_module"], member, 0, &providers);
    plan["configuration"]["provider_config"] = providers.configurations(&composed_providers);
    drop_empty(&mut plan["configuration"], &["provider_config"]);
    if let Some(root) = plan.pointer_mut("/prior_state/values/root_module") {
        restore_reads(root, map);
    }
    plan
}

/// Those that come from `inputs` are left out: they may be unknown until apply.
fn variables(member: &Member) -> Map<String, Value> {
    let evaluator = member.evaluator();
    let value = |variable: Declaration| {
        let name = variable.label(0);
        // The binary records a value as it was given, before it is converted to the declared type.
        let given = match member.variables.values.get(name) {
            Some(Assigned::Constant { text, .. }) => hcl::constant(text),
            _ => None,
        };
        Some((name.to_owned(), given.or_else(|| evaluator.variable(0, name).to_json())?))
    };
    let declared = member.tree.root().declared("variable");
    declared.filter(|variable| !flag(*variable, "ephemeral")).filter_map(value).collect()
}

fn restore_module(module: &mut Value, member: &Member, node: NodeId, providers: &Providers) {
    let written = &member.tree.nodes[node].module;
    for (section, kind) in [("variables", "variable"), ("outputs", "output")] {
        if let Some(entries) = module.get_mut(section).and_then(Value::as_object_mut) {
            entries.retain(|name, _| written.get(&format!("{kind}.{name}")).is_some());
        }
    }
    drop_empty(module, &["variables", "outputs"]);
    for (name, output) in entries(module, "outputs") {
        if let Some(value) = written.get(&format!("output.{name}")).and_then(|output| output.attribute("value")) {
            expressions::restore(&mut output["expression"], value.value(), value.text());
        }
    }
    for resource in module.get_mut("resources").and_then(Value::as_array_mut).into_iter().flatten() {
        let address = resource["address"].as_str().unwrap_or_default();
        if let Some(block) = written.get(address).or_else(|| written.get(&format!("resource.{address}"))) {
            expressions::restore_block(resource, block);
            resource["provider_config_key"] = providers.key_of(node, block).into();
        }
    }
    for (name, call) in entries(module, "module_calls") {
        let (Some(block), Some(&child)) =
            (written.get(&format!("module.{name}")), member.tree.nodes[node].children.get(name))
        else {
            continue;
        };
        expressions::restore_block(call, block);
        for (argument, field) in [("source", "source"), ("version", "version_constraint")] {
            if let Some(text) = block.attribute(argument).and_then(|given| given.value().as_literal()) {
                call[field] = text.into();
            }
        }
        restore_module(&mut call["module"], member, child, providers);
    }
}

/// Gives redirected reads the arguments that their blocks have.
fn restore_reads(module: &mut Value, map: &MemberMap) {
    for resource in module.get_mut("resources").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(read) = resource["address"].as_str().and_then(|address| map.reads.get(address)) {
            let values = &mut resource["values"];
            values["backend"] = read.backend.clone();
            values["workspace"] = read.workspace.clone();
            values["config"] = read.config.clone().into();
            resource["sensitive_values"]["config"] = if read.sensitive { json!(true) } else { json!({}) };
        }
    }
    let children = module.get_mut("child_modules").and_then(Value::as_array_mut);
    children.into_iter().flatten().for_each(|child| restore_reads(child, map));
}

fn entries<'v>(object: &'v mut Value, key: &str) -> impl Iterator<Item = (&'v String, &'v mut Value)> + use<'v> {
    object.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten()
}

/// The binaries leave empty fields out.
fn drop_empty(object: &mut Value, keys: &[&str]) {
    let is_empty = |field: &Value| field.is_null() || *field == json!({}) || *field == json!([]);
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, field| !(keys.contains(&key.as_str()) && is_empty(field)));
    }
}
