//! Provider requirements and configurations in the composed root.
//!
//! Every configuration is a process to start, so those that need nothing from their member's
//! module move to the composed root, where members with equal ones share.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};

use super::{
    Packages, ProviderMap,
    launchers::{Launcher, Launchers},
    merge::ProviderBlock,
};
use crate::{
    estate::{
        Declaration, Member, MemberId, NodeId, ProviderSource, Requirement, flag, hands_on, requirements, takes_path,
        variable,
    },
    hcl::{Body, Edits, Expr, Generated, Kind, Origin, Reference, Site, Syntax, literal, parenthesised, quote},
};

/// Bounds how many locals one configuration may pull in.
const MAX_INLINED: usize = 64;

#[derive(PartialEq, Eq, Hash)]
struct Configuration {
    launcher: Launcher,
    /// Keeps two equal blocks of one member apart, since its state tells them apart.
    alias: Option<String>,
    body: String,
}

pub struct RootProviders {
    pub launchers: Launchers,
    lifted: IndexMap<Configuration, (Origin, Vec<MemberId>)>,
    /// For an import, OpenTofu installs the provider that the target's type implies in the root, and
    /// then uses the target's own. So these names are given to one that needs no installing, after
    /// which it lets no default configuration be passed down under them.
    placeholders: BTreeSet<String>,
}

/// What one member's copy needs to know about providers.
pub struct MemberProviders {
    /// By node and local name.
    requirements: Vec<BTreeMap<String, Requirement>>,
    sources: BTreeMap<ProviderSource, String>,
    /// The keys of the blocks that its root module loses.
    moved: BTreeSet<String>,
    /// The names for which its root module gains an empty block.
    added: Vec<String>,
    /// The `providers` argument of its module call.
    pub passed: BTreeMap<String, String>,
    pub map: ProviderMap,
}

impl RootProviders {
    pub fn new(placeholders: BTreeSet<String>) -> Self {
        Self { launchers: Launchers::default(), lifted: IndexMap::new(), placeholders }
    }

    pub fn add(&mut self, id: MemberId, member: &Member, packages: &Packages) -> MemberProviders {
        let launchers: BTreeMap<_, _> =
            packages.iter().map(|(source, package)| (source, self.launchers.assign(member, package))).collect();
        let sources: BTreeMap<_, _> =
            launchers.iter().map(|(source, launcher)| ((*source).clone(), self.launchers.source(*launcher))).collect();
        let mut requirements: Vec<_> =
            (0..member.tree.nodes.len()).map(|node| requirements(&member.tree, node, member.backend.flavor)).collect();
        let mut map = ProviderMap {
            inward: sources.iter().map(|(own, composed)| (own.to_string(), composed.clone())).collect(),
            outward: sources
                .iter()
                .map(|(own, composed)| (composed.clone(), packages[own].source.to_string()))
                .collect(),
            blocks: Vec::new(),
        };
        let root = member.tree.root();
        let calls_functions =
            |name: &str| root.files.iter().any(|file| file.text.contains(&format!("provider::{name}::")));
        // OpenTofu never starts a passed provider that has no configuration and no resource. It is inherited anyway.
        let defaults = requirements[0]
            .iter()
            .filter(|(name, _)| !calls_functions(name) || hands_on(root, name))
            .filter_map(|(name, wanted)| Some((name.clone(), launchers.get(&wanted.source)?.local_name())));
        let (mut passed, mut moved) = (defaults.collect::<BTreeMap<_, _>>(), BTreeSet::new());

        // A call can name only a provider that was passed, or that has a block.
        let needs_block = |name: &str| self.placeholders.contains(name) && hands_on(root, name);
        let mut added = Vec::new();
        for (name, wanted) in &requirements[0] {
            if let Some(source) = sources.get(&wanted.source)
                && needs_block(name)
                && root.get(&format!("provider.{name}")).is_none()
            {
                map.blocks.push(ProviderBlock { source: source.clone(), alias: None, lifted: None });
                added.push(name.clone());
            }
        }
        for block in root.declared("provider") {
            let Some(requirement) = requirements[0].get_mut(block.label(0)) else { continue };
            let Some(&launcher) = launchers.get(&requirement.source) else { continue };
            let alias = block.attribute("alias").and_then(|alias| alias.value().as_literal()).map(str::to_owned);
            let name = block.key.strip_prefix("provider.").unwrap_or_default();
            let lifted = match standalone_body(member, block) {
                Some(body) if body.is_empty() && alias.is_none() && !needs_block(name) => {
                    moved.insert(block.key.to_owned());
                    continue;
                }
                Some(body) if !self.placeholders.contains(name) => {
                    let entry = self.lifted.entry(Configuration { launcher, alias: alias.clone(), body });
                    let lifted = format!("c{}", entry.index());
                    entry.or_insert_with(|| (block.base().origin(), Vec::new())).1.push(id);
                    moved.insert(block.key.to_owned());
                    passed.insert(name.into(), format!("{}.{lifted}", launcher.local_name()));
                    requirement.aliases.extend(alias.is_some().then(|| name.to_owned()));
                    Some(lifted)
                }
                _ => {
                    passed.remove(name);
                    None
                }
            };
            map.blocks.push(ProviderBlock { source: self.launchers.source(launcher), alias, lifted });
        }
        passed.retain(|name, _| !self.placeholders.contains(name));
        MemberProviders { requirements, sources, moved, added, passed, map }
    }

    /// The inside of the composed root's `required_providers`.
    pub fn required(&self) -> String {
        let entry = |(launcher, _): (Launcher, _)| {
            format!("{} = {{ source = {} }}\n", launcher.local_name(), quote(&self.launchers.source(launcher)))
        };
        let placeholder = |name: &String| format!("{name} = {{ source = \"terraform.io/builtin/terraform\" }}\n");
        self.launchers.all().map(entry).chain(self.placeholders.iter().map(placeholder)).collect()
    }

    /// Each shared configuration: its alias, its block, and the members that use it.
    pub fn blocks(&self) -> impl Iterator<Item = (String, Generated, Vec<MemberId>)> {
        self.lifted.iter().enumerate().map(|(number, (Configuration { launcher, body, .. }, (origin, members)))| {
            let mut block = Generated::default();
            block.line(
                format!("provider \"{}\" {{\nalias = \"c{number}\"\n{body}}}", launcher.local_name()),
                Some(origin),
            );
            (format!("c{number}"), block, members.clone())
        })
    }
}

/// Tells which processes of heavy providers each member needs. Members that can share one get the same number.
pub struct HeavyProcesses {
    providers: RootProviders,
    /// By source, with the shared configuration or else the member's own block.
    numbers: IndexSet<(String, Option<String>)>,
}

impl Default for HeavyProcesses {
    fn default() -> Self {
        Self { providers: RootProviders::new(BTreeSet::new()), numbers: IndexSet::new() }
    }
}

impl HeavyProcesses {
    pub fn of(&mut self, id: MemberId, member: &Member, packages: &Packages) -> BTreeSet<usize> {
        let mut heavy = packages.clone();
        heavy.retain(|_, package| package.is_heavy());
        if heavy.is_empty() {
            return BTreeSet::new();
        }
        let ProviderMap { outward, blocks, .. } = self.providers.add(id, member, &heavy).map;
        let is_configured =
            |source: &String| blocks.iter().any(|block| block.source == *source && block.alias.is_none());
        let implied = outward.into_keys().filter(|source| !is_configured(source)).map(|source| (source, None));
        let configured = blocks.iter().enumerate().map(|(position, block)| {
            (block.source.clone(), Some(block.lifted.clone().unwrap_or_else(|| format!("{id}.{position}"))))
        });
        implied.chain(configured).map(|process| self.numbers.insert_full(process).0).collect()
    }
}

impl MemberProviders {
    pub fn is_moved(&self, block: Declaration) -> bool {
        self.moved.contains(block.key)
    }

    /// A module's `terraform` block. It needs no version constraints: each launcher has one version.
    pub fn required(&self, node: NodeId) -> String {
        let entry = |(name, wanted): (&String, &Requirement)| {
            // The built-in provider needs no launcher, but its functions need this entry.
            let built_in = wanted.source.is_built_in().then(|| wanted.source.to_string());
            let source = quote(self.sources.get(&wanted.source).or(built_in.as_ref())?);
            let aliases = Vec::from_iter(BTreeSet::from_iter(wanted.aliases.iter().map(String::as_str))).join(", ");
            Some(format!("{name} = {{ source = {source}, configuration_aliases = [{aliases}] }}\n"))
        };
        let added = self.added.iter().filter(|_| node == 0).map(|name| format!("\nprovider {} {{}}", quote(name)));
        format!(
            "terraform {{\nrequired_providers {{\n{}}}\n}}{}",
            self.requirements[node].iter().filter_map(entry).collect::<String>(),
            added.collect::<String>()
        )
    }
}

/// The block's arguments in a canonical order, if they can stand outside its module.
fn standalone_body(member: &Member, block: Declaration) -> Option<String> {
    let base = block.base();
    let may_be_block = |value: &Expr| matches!(value.kind, Kind::Tuple(_) | Kind::Object(_));
    let ambiguous = base.file.syntax != Syntax::Native && base.attributes().any(|given| may_be_block(given.value()));
    if ambiguous || block.parts().count() > 1 || block.attribute("for_each").is_some() {
        return None;
    }
    Inliner { member, left: MAX_INLINED }.body(&base.file.text, &base.item.body, &["alias", "version"])
}

struct Inliner<'a> {
    member: &'a Member,
    left: usize,
}

impl Inliner<'_> {
    fn body(&mut self, source: &str, body: &Body, omitted: &[&str]) -> Option<String> {
        let given = body.attributes.iter().filter(|attribute| !omitted.contains(&attribute.name.as_str()));
        let lines =
            given.map(|attribute| Some(format!("{} = {}\n", attribute.name, self.expr(source, &attribute.value)?)));
        let mut text: String = lines.collect::<Option<BTreeSet<_>>>()?.into_iter().collect();
        for block in &body.blocks {
            let inner = self.body(source, &block.body, &[]).filter(|_| block.labels.is_empty())?;
            text += &format!("{} {{\n{inner}}}\n", block.kind);
        }
        Some(text)
    }

    fn expr(&mut self, source: &str, expr: &Expr) -> Option<String> {
        let (mut edits, mut possible) = (Edits::default(), true);
        expr.each_site(&mut |site| match site {
            Site::Reference(reference) if possible => match self.value(reference) {
                Some(value) => edits.replace(reference.span_through(0), parenthesised(&value)),
                None => possible = false,
            },
            Site::Call(call) => possible &= !takes_path(call) && !call.name.contains("::"),
            _ => {}
        });
        possible.then(|| edits.apply(source, &expr.span))
    }

    fn value(&mut self, reference: Reference) -> Option<String> {
        self.left = self.left.checked_sub(1)?;
        let root = self.member.tree.root();
        match (reference.root, reference.name(0)?) {
            ("terraform" | "tofu", "workspace") => Some(quote(self.member.workspace())),
            ("local", name) => root.local(name).and_then(|local| self.expr(&local.file.text, local.value())),
            ("var", name) => {
                let declared = variable(root, name)?;
                // A literal would lose these marks, and would loop over a set as over a list.
                let has_set = declared.attribute("type").is_some_and(|wanted| wanted.text().contains("set"));
                if has_set || flag(declared, "sensitive") || flag(declared, "ephemeral") {
                    return None;
                }
                self.member.evaluator().variable(0, name).to_json().as_ref().map(literal)
            }
            _ => None,
        }
    }
}
