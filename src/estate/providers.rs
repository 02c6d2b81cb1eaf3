//! Which providers a module needs, and the dependency lock that pins them.

use std::{collections::BTreeMap, fmt, path::Path};

use super::{Declaration, Module, NodeId, Problem, Tree, read_values};
use crate::{
    hcl::{Expr, File},
    tool::Flavor,
};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
const BUILT_IN: &str = "terraform.io/builtin/terraform";

/// `host/namespace/type`, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct ProviderSource(String);

impl ProviderSource {
    pub fn parse(source: &str, flavor: Flavor) -> Self {
        let source = source.to_lowercase();
        Self(match source.matches('/').count() {
            0 => format!("{}/hashicorp/{source}", flavor.registry()),
            1 => format!("{}/{source}", flavor.registry()),
            _ => source,
        })
    }

    fn implied(local_name: &str, flavor: Flavor) -> Self {
        Self::parse(if local_name == "terraform" { BUILT_IN } else { local_name }, flavor)
    }

    pub fn is_built_in(&self) -> bool {
        self.0 == BUILT_IN
    }

    pub fn host(&self) -> &str {
        self.0.split_once('/').map_or("", |(host, _)| host)
    }

    /// `namespace/type`.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }

    pub fn kind(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// OpenTofu reads Terraform's default host in a state as its own.
    pub fn as_adopted_by(&self, flavor: Flavor) -> Self {
        let adopts = flavor == Flavor::Tofu && self.flavor() == Some(Flavor::Terraform);
        if adopts { Self::parse(self.name(), flavor) } else { self.clone() }
    }

    /// The binary that uses this host by default.
    pub fn flavor(&self) -> Option<Flavor> {
        Flavor::ALL.into_iter().find(|flavor| flavor.registry() == self.host())
    }
}

impl fmt::Display for ProviderSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Requirement {
    pub source: ProviderSource,
    pub constraints: Vec<String>,
    /// Its `configuration_aliases`, such as `aws.west`.
    pub aliases: Vec<String>,
}

/// A provider reference such as `aws.west`, which old configurations quote.
fn reference_text<'a>(file: &'a File, expr: &'a Expr) -> &'a str {
    expr.as_literal().unwrap_or_else(|| file.slice(&expr.span))
}

fn local_name(reference: &str) -> &str {
    reference.split(['.', '[']).next().unwrap_or_default().trim()
}

/// The local name of the provider that serves a block.
pub fn served_by(block: Declaration<'_>) -> Option<&str> {
    match (block.kind(), block.attribute("provider")) {
        ("provider", _) => Some(block.label(0)),
        ("module" | "variable" | "output", _) => None,
        (_, Some(chosen)) => Some(local_name(reference_text(chosen.file, chosen.value()))),
        (_, None) => block.label(0).split('_').next(),
    }
}

/// The references in a call's `providers`: the child's, and the caller's.
fn passed(call: Declaration<'_>) -> impl Iterator<Item = [&str; 2]> {
    call.attribute("providers").into_iter().flat_map(|map| {
        let entries = map.value().entries().iter();
        entries.map(move |(child, own)| [child, own].map(|expr| reference_text(map.file, expr)))
    })
}

/// Whether a module names this default provider in a module call.
pub fn hands_on(module: &Module, name: &str) -> bool {
    module.declared("module").flat_map(passed).any(|[_, own]| own == name)
}

fn declared(module: &Module, flavor: Flavor) -> BTreeMap<String, Requirement> {
    let entries =
        module.settings().filter(|block| block.item.kind == "required_providers").flat_map(|block| block.attributes());
    entries
        .map(|entry| {
            let (name, value) = (&entry.item.name, entry.value());
            let text = |key| value.entry(key).and_then(Expr::as_literal);
            let aliases = value.entry("configuration_aliases").map_or_default(Expr::items);
            let requirement = Requirement {
                source: text("source").map_or_else(
                    || ProviderSource::implied(name, flavor),
                    |source| ProviderSource::parse(source, flavor),
                ),
                constraints: text("version").or(value.as_literal()).map(str::to_owned).into_iter().collect(),
                aliases: aliases.iter().map(|alias| reference_text(entry.file, alias).to_owned()).collect(),
            };
            (name.clone(), requirement)
        })
        .collect()
}

/// By local name, every provider that a module declares or implies.
pub fn requirements(tree: &Tree, node: NodeId, flavor: Flavor) -> BTreeMap<String, Requirement> {
    let module = &tree.nodes[node].module;
    let mut requirements = declared(module, flavor);
    let received = tree.call(node).into_iter().flat_map(|(_, call)| passed(call)).map(|[name, _]| local_name(name));
    let handed_on = module.declared("module").flat_map(passed).map(|[_, name]| local_name(name));
    let checks =
        module.blocks().filter(|block| block.item.kind == "check").flat_map(|check| check.item.body.blocks_of("data"));
    let checked = checks
        .filter(|data| data.body.attribute("provider").is_none())
        .filter_map(|data| data.label(0).split('_').next());
    for name in module.declarations().filter_map(served_by).chain(received).chain(handed_on).chain(checked) {
        if !requirements.contains_key(name) {
            let source = ProviderSource::implied(name, flavor);
            requirements.insert(name.into(), Requirement { source, constraints: Vec::new(), aliases: Vec::new() });
        }
    }
    for block in module.declared("provider") {
        let constraint = block.attribute("version").and_then(|version| version.value().as_literal());
        if let Some(requirement) = requirements.get_mut(block.label(0)) {
            requirement.constraints.extend(constraint.map(str::to_owned));
        }
    }
    requirements
}

/// The entries of a `.terraform.lock.hcl`, as written.
#[derive(Debug, Default)]
pub struct DependencyLock(Vec<(ProviderSource, String)>);

impl DependencyLock {
    pub fn read(dir: &Path) -> Result<Self, Problem> {
        let path = dir.join(LOCK_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let file = read_values(&path)?;
        let entry = |block: &crate::hcl::Block| (ProviderSource(block.label(0).into()), file.slice(&block.span).into());
        Ok(Self(file.body.blocks_of("provider").map(entry).collect()))
    }

    /// Those of any host, since OpenTofu takes over the version that Terraform locked.
    pub fn entries_for(&self, source: &ProviderSource) -> String {
        let entries = self.0.iter().filter(|(locked, _)| locked.name() == source.name());
        entries.flat_map(|(_, text)| [text, "\n"]).collect()
    }

    /// The binary that wrote it, where that shows.
    pub fn flavor(&self) -> Option<Flavor> {
        written_by(self.0.iter().map(|(source, _)| source))
    }
}

/// OpenTofu can be told to use Terraform's host, but nobody does the reverse.
pub fn written_by<'a>(sources: impl Iterator<Item = &'a ProviderSource>) -> Option<Flavor> {
    sources.filter_map(ProviderSource::flavor).min_by_key(|flavor| *flavor != Flavor::Tofu)
}
