//! Works out a member's backend as `init` would: the block, then partial configuration.

use std::path::Path;

use serde_json::{Map, Value};

use super::{Module, Problem, eval::Evaluator, read_values};
use crate::hcl::{self, Body};

/// The settings of any backend that take a list, a map or an object.
const STRUCTURED: [&str; 18] = [
    "allowed_account_ids",
    "assume_role",
    "assume_role_policy_arns",
    "assume_role_tags",
    "assume_role_transitive_tag_keys",
    "assume_role_with_web_identity",
    "config_paths",
    "endpoints",
    "exec",
    "forbidden_account_ids",
    "headers",
    "impersonate_service_account_delegates",
    "labels",
    "lock_tags",
    "shared_config_files",
    "shared_credentials_files",
    "state_tags",
    "workspaces",
];

/// One `-backend-config` argument.
#[derive(Clone, Debug)]
pub enum Partial {
    File(std::path::PathBuf),
    Pair(String, Value),
}

impl Partial {
    /// As for the binaries, the setting's type decides whether text is an expression: a password may look like one.
    pub fn pair(name: &str, value: Value) -> Self {
        let parsed = value.as_str().filter(|_| STRUCTURED.contains(&name)).and_then(hcl::constant);
        Self::Pair(name.into(), parsed.unwrap_or(value))
    }

    pub fn parse(argument: &str, dir: &Path) -> Self {
        match argument.split_once('=') {
            Some((name, value)) => Self::pair(name, value.into()),
            None => Self::File(dir.join(argument)),
        }
    }
}

pub fn kind(root: &Module) -> &str {
    root.backend().map_or("local", |block| if block.item.kind == "cloud" { "cloud" } else { block.item.label(0) })
}

/// None if some setting is not a constant.
pub fn settings(body: &Body, evaluator: &Evaluator) -> Option<Map<String, Value>> {
    let attributes = body
        .attributes
        .iter()
        .map(|setting| Some((setting.name.clone(), evaluator.evaluate(&setting.value, 0, &Vec::new()).to_json()?)));
    let blocks = body.blocks.iter().map(|block| Some((block.kind.clone(), settings(&block.body, evaluator)?.into())));
    attributes.chain(blocks).collect()
}

pub fn merged(partials: &[Partial], evaluator: &Evaluator) -> Result<Map<String, Value>, Problem> {
    let mut merged = Map::new();
    for partial in partials {
        match partial {
            Partial::Pair(name, value) => drop(merged.insert(name.clone(), value.clone())),
            Partial::File(path) => {
                let file = read_values(path)?;
                let invalid = || Problem::new("backend settings must be constants").at(file.origin(0));
                merged.extend(settings(&file.body, evaluator).ok_or_else(invalid)?);
            }
        }
    }
    Ok(merged)
}

pub fn without_nulls(settings: &Map<String, Value>) -> Map<String, Value> {
    let set = settings.iter().filter(|(_, value)| !value.is_null());
    let pruned = |value: &Value| value.as_object().map_or_else(|| value.clone(), |inner| without_nulls(inner).into());
    set.map(|(name, value)| (name.clone(), pruned(value))).collect()
}
