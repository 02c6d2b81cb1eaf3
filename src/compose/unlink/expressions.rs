//! Expressions as the plan's `configuration` spells them, from the user's own text. The binary's
//! JSON keeps its shape, since only the binary knows which arguments are blocks.

use serde_json::{Value, json};

use super::drop_empty;
use crate::{
    compose::linker::ORDER_VARIABLE,
    estate::{Declaration, In},
    hcl::{self, Access, Block, Expr, Kind, Reference, Site},
};

/// A resource, a data source, a module call or a provider.
pub fn restore_block(entry: &mut Value, block: Declaration) {
    for (argument, field) in [("count", "count_expression"), ("for_each", "for_each_expression")] {
        if let (Some(given), Some(expression)) = (block.attribute(argument), entry.get_mut(field)) {
            restore(expression, given.value(), given.text());
        }
    }
    if block.is_remote_state() {
        // The linker wrote this block anew, and its arguments are all plain ones.
        let arguments = ["backend", "config", "defaults", "workspace"].into_iter();
        entry["expressions"] =
            arguments.filter(|name| block.attribute(name).is_some()).map(|name| (name, json!({}))).collect();
    }
    if let Some(expressions) = entry.get_mut("expressions") {
        restore_body(expressions, &block.parts().collect::<Vec<_>>());
    }
    let provisioners = nested(&block.parts().collect::<Vec<_>>(), "provisioner");
    for (entry, provisioner) in elements(entry.get_mut("provisioners")).zip(provisioners) {
        restore_body(&mut entry["expressions"], &[provisioner]);
        drop_empty(entry, &["expressions"]);
    }
    if let Some(Value::Array(addresses)) = entry.get_mut("depends_on") {
        addresses.retain(|address| *address != format!("var.{ORDER_VARIABLE}"));
    }
    drop_empty(entry, &["expressions", "depends_on"]);
}

/// `parts` are a block and its overrides. What none of them has, the linker added.
fn restore_body(expressions: &mut Value, parts: &[In<Block>]) {
    let Some(expressions) = expressions.as_object_mut() else { return };
    expressions.retain(|name, entry| {
        if let Some(given) = parts.iter().rev().find_map(|part| part.attribute(name)) {
            restore(entry, given.value(), given.text());
            return true;
        }
        let blocks = nested(parts, name);
        for (entry, block) in elements(Some(entry)).zip(&blocks) {
            restore_body(entry, &[*block]);
        }
        !blocks.is_empty() || nested(parts, "dynamic").iter().any(|dynamic| dynamic.item.label(0) == name)
    });
}

/// An override replaces all the nested blocks of a kind.
fn nested<'a>(parts: &[In<'a, Block>], kind: &str) -> Vec<In<'a, Block>> {
    let of_kind = |part: &In<'a, Block>| part.blocks().filter(|inner| inner.item.kind == kind).collect::<Vec<_>>();
    parts.iter().rev().map(of_kind).find(|blocks| !blocks.is_empty()).unwrap_or_default()
}

fn elements(entry: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    match entry {
        Some(Value::Array(entries)) => entries.iter_mut(),
        Some(single) => std::slice::from_mut(single).iter_mut(),
        None => [].iter_mut(),
    }
}

pub fn restore(entry: &mut Value, written: &Expr, text: &str) {
    let is_expression = |fields: &serde_json::Map<_, _>| {
        fields.keys().all(|key: &String| matches!(key.as_str(), "constant_value" | "references"))
    };
    // In JSON syntax, what we read as an argument may be a nested block.
    if !entry.as_object().is_some_and(is_expression) {
        return;
    }
    let mut references = Vec::new();
    written.each_site(&mut |site| {
        if let Site::Reference(reference) = site {
            references.extend(spellings(reference));
        }
    });
    if !references.is_empty() {
        *entry = json!({"references": references});
    } else if entry.get("constant_value").is_none() || !written.is_constant() {
        let constant = hcl::constant(text).filter(|_| written.is_constant());
        *entry = constant.map_or_else(|| json!({}), |value| json!({"constant_value": value}));
    }
}

/// A reference as far as its steps are constant, then each shorter form down to the block it names.
fn spellings(reference: Reference) -> Vec<String> {
    let shortest = if matches!(reference.root, "data" | "ephemeral" | "action") {
        2
    } else {
        usize::from(reference.root != "self")
    };
    let mut forms = vec![reference.root.to_owned()];
    let mut text = reference.root.to_owned();
    for step in reference.steps {
        text += &match &step.access {
            Access::Attribute(name) => format!(".{name}"),
            Access::Index(Expr { kind: Kind::Number(digits), .. }) => format!("[{digits}]"),
            Access::Index(key) if let Some(key) = key.as_literal() => format!("[{}]", Value::from(key)),
            Access::Index(_) | Access::Splat => break,
        };
        forms.push(text.clone());
    }
    // The output of a module's instance leads down to that instance, not to the call.
    let is_keyed_output = reference.root == "module" && forms.len() > 3 && forms[2].ends_with(']');
    forms.into_iter().skip(shortest + usize::from(is_keyed_output)).rev().collect()
}
