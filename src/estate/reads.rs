//! Which state each `terraform_remote_state` block names.

use std::path::Path;

use serde_json::{Map, Value as Json};

use super::{
    Declaration, NodeId, Tree,
    backend_spec::without_nulls,
    eval::{Evaluator, Instance, ScopeId, Value},
};
use crate::{
    backend::{self, Location, Spec},
    hcl::Origin,
};

#[derive(Debug)]
pub struct Read {
    pub node: NodeId,
    pub name: String,
    pub origin: Origin,
    /// Over every instance of its module.
    pub instances: Vec<ReadInstance>,
}

#[derive(Debug)]
pub struct ReadInstance {
    pub address: String,
    /// The block's arguments, with null for what is unknown.
    pub backend: Json,
    pub workspace: Json,
    pub config: Map<String, Json>,
    /// Otherwise why it could not be worked out.
    pub location: Result<Location, String>,
}

impl Read {
    pub fn block<'a>(&self, tree: &'a Tree) -> Option<Declaration<'a>> {
        tree.nodes[self.node].module.get(&format!("data.terraform_remote_state.{}", self.name))
    }

    pub fn is_resolved(&self) -> bool {
        self.instances.iter().all(|instance| instance.location.is_ok())
    }
}

impl ReadInstance {
    /// Whether a setting such as `credentials` is a relative path.
    pub fn names_a_file_in(&self, dir: &Path) -> bool {
        fn names(value: &Json, dir: &Path) -> bool {
            match value {
                Json::String(path) => !path.starts_with('/') && dir.join(path).is_file(),
                Json::Array(items) => items.iter().any(|item| names(item, dir)),
                Json::Object(entries) => entries.values().any(|entry| names(entry, dir)),
                _ => false,
            }
        }
        let locating = backend::locating_settings(self.backend.as_str().unwrap_or_default());
        self.config.iter().any(|(name, value)| !locating.contains(&name.as_str()) && names(value, dir))
    }
}

/// `own` is the member's backend, which lends its directory and environment.
pub fn find(tree: &Tree, evaluator: &Evaluator, own: &Spec) -> Vec<Read> {
    let blocks = tree.declarations().filter(|(_, block)| block.is_remote_state());
    blocks
        .map(|(node, block)| {
            let instances = evaluator.scopes_of(node).into_iter().flat_map(|scope| {
                let instances = evaluator.instances(block, scope).into_iter();
                instances.map(move |instance| resolve(block, scope, &instance, evaluator, own))
            });
            Read { node, name: block.label(1).into(), origin: block.base().origin(), instances: instances.collect() }
        })
        .collect()
}

fn resolve(block: Declaration, scope: ScopeId, instance: &Instance, evaluator: &Evaluator, own: &Spec) -> ReadInstance {
    let argument = |name| {
        block.attribute(name).map_or(Value::Null, |given| evaluator.evaluate(given.value(), scope, &instance.bindings))
    };
    let (kind, workspace, config) = (argument("backend"), argument("workspace"), argument("config"));
    let settings = config.known_parts().as_object().cloned().unwrap_or_default();
    let unknown = |what: &str| format!("its {what} is not known before a plan");
    let locate = || {
        let kind = kind.text().map_err(|_| unknown("backend"))?.to_string();
        if config == Value::Unknown {
            return Err(unknown("config"));
        }
        let is_unknown = |name: &&str| config.index(&Value::from(*name)).is_ok_and(|value| value.known().is_err());
        if let Some(name) = backend::locating_settings(&kind).iter().copied().find(is_unknown) {
            return Err(unknown(name));
        }
        let workspace = match &workspace {
            Value::Null => "default".to_owned(),
            named => named.text().map_err(|_| unknown("workspace"))?.to_string(),
        };
        let unknowns = settings.iter().filter(|(name, value)| value.is_null() && is_unknown(&name.as_str()));
        let unknowns = unknowns.map(|(name, _)| (name.clone(), Json::Null));
        let settings = without_nulls(&settings).into_iter().chain(unknowns).collect();
        backend::locate(&Spec { kind, workspace, settings, ..own.clone() })
    };
    ReadInstance {
        address: format!("{}{}{}", evaluator.prefix(scope), block.address(), instance.key),
        location: locate(),
        backend: kind.known_parts(),
        workspace: workspace.known_parts(),
        config: settings,
    }
}
