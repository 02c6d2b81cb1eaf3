//! The `provider_config` of a member's own plan, and the keys by which its resources point there.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::expressions;
use crate::{
    compose::ProviderMap,
    estate::{Declaration, In, Member, MemberId, NodeId, Requirement, requirements, served_by},
    hcl::{Attribute, Expr},
    plan::address::module_name,
};

pub struct Providers<'a> {
    id: MemberId,
    member: &'a Member,
    map: &'a ProviderMap,
    /// By node and local name.
    required: Vec<BTreeMap<String, Requirement>>,
}

impl<'a> Providers<'a> {
    pub fn new(id: MemberId, member: &'a Member, map: &'a ProviderMap) -> Self {
        let required = (0..member.tree.nodes.len()).map(|node| requirements(&member.tree, node, member.backend.flavor));
        Self { id, member, map, required: required.collect() }
    }

    pub fn key_of(&self, node: NodeId, resource: Declaration) -> String {
        let chosen = resource.attribute("provider").map(|chosen| reference(chosen, chosen.value()));
        let (node, name) = self.origin(node, chosen.or(served_by(resource)).unwrap_or_default());
        self.key(node, name)
    }

    /// Follows a name such as `aws.west` up the calls to the module that configures it.
    fn origin<'n>(&self, node: NodeId, name: &'n str) -> (NodeId, &'n str)
    where
        'a: 'n,
    {
        let tree = &self.member.tree;
        let is_own = tree.nodes[node].module.get(&format!("provider.{name}")).is_some();
        let Some((caller, call)) = tree.call(node).filter(|_| !is_own) else { return (node, name) };
        let passed = call.attribute("providers").and_then(|map| {
            let entry = map.value().entries().iter().find(|(inside, _)| reference(map, inside) == name);
            entry.map(|(_, outside)| reference(map, outside))
        });
        match passed {
            Some(outside) => self.origin(caller, outside),
            None if self.required[caller].contains_key(name) => self.origin(caller, name),
            None => (node, name),
        }
    }

    fn module_address(&self, node: NodeId) -> &str {
        self.member.tree.nodes[node].prefix.trim_end_matches('.')
    }

    fn key(&self, node: NodeId, name: &str) -> String {
        if node == 0 { name.to_owned() } else { format!("{}:{name}", self.module_address(node)) }
    }

    pub fn configurations(&self, composed: &Value) -> Value {
        let mut entries = Map::new();
        for (node, required) in self.required.iter().enumerate() {
            let blocks = self.member.tree.nodes[node].module.declared("provider");
            let configured = blocks.map(|block| (block.key.trim_start_matches("provider."), Some(block)));
            let implied =
                required.keys().filter(|name| self.origin(node, name).0 == node).map(|name| (name.as_str(), None));
            for (name, block) in implied.chain(configured) {
                let (local_name, alias) =
                    name.split_once('.').map_or((name, None), |(name, alias)| (name, Some(alias)));
                let Some(requirement) = required.get(local_name) else { continue };
                let mut entry = json!({"name": local_name, "full_name": requirement.source.to_string()});
                let constraints = requirement.constraints.join(", ");
                let optional = [
                    ("alias", alias.unwrap_or_default()),
                    ("version_constraint", &constraints),
                    ("module_address", self.module_address(node)),
                ];
                for (field, text) in optional.into_iter().filter(|(_, text)| !text.is_empty()) {
                    entry[field] = text.into();
                }
                if let Some(block) = block {
                    entry["expressions"] =
                        self.composed(composed, node, name, alias, requirement)["expressions"].clone();
                    expressions::restore_block(&mut entry, block);
                }
                entries.insert(self.key(node, name), entry);
            }
        }
        entries.into()
    }

    /// A block's entry in the composed plan, wherever the linker put it.
    fn composed<'v>(
        &self,
        composed: &'v Value,
        node: NodeId,
        name: &str,
        alias: Option<&str>,
        requirement: &Requirement,
    ) -> &'v Value {
        let source = self.map.inward.get(&requirement.source.to_string());
        let block =
            self.map.blocks.iter().find(|block| Some(&block.source) == source && block.alias.as_deref() == alias);
        if let Some(lifted) = block.and_then(|block| block.lifted.as_deref()).filter(|_| node == 0) {
            let mut in_root = composed.as_object().into_iter().flat_map(Map::values);
            return in_root
                .find(|entry| entry["alias"] == lifted && entry["module_address"].is_null())
                .unwrap_or(&Value::Null);
        }
        let module = format!("module.{}.{}", module_name(self.id), self.module_address(node));
        &composed[format!("{}:{name}", module.trim_end_matches('.'))]
    }
}

/// Without any instance key. Old configurations quote a reference.
fn reference<'t>(argument: In<'t, Attribute>, expr: &'t Expr) -> &'t str {
    let text = expr.as_literal().unwrap_or_else(|| argument.file.slice(&expr.span));
    text.split('[').next().unwrap_or_default().trim()
}
