//! Where the outputs that a member reads end up in its configuration.

mod edges;
mod sinks;

use std::collections::{BTreeSet, HashMap};

pub use edges::Symbol;
use edges::{Edges, symbol_of, symbols};
use sinks::Sinks;

use super::{Declaration, MemberId, NodeId, Tree, variables};
use crate::hcl::{Access, Attribute, Expr, Kind, Reference, Site};

/// Data sources whose answer no upstream's apply can change.
const SELF_CONTAINED: [&str; 20] = [
    "terraform_remote_state",
    "aws_iam_policy_document",
    "aws_caller_identity",
    "aws_region",
    "aws_regions",
    "aws_partition",
    "aws_arn",
    "aws_availability_zones",
    "aws_default_tags",
    "aws_service_principal",
    "aws_elb_service_account",
    "google_iam_policy",
    "google_client_config",
    "azurerm_client_config",
    "azuread_client_config",
    "cloudinit_config",
    "template_cloudinit_config",
    "template_file",
    "tls_public_key",
    "null_data_source",
];

/// Functions whose answer differs from one plan to the next.
const RESTLESS: [&str; 4] = ["timestamp", "plantimestamp", "uuid", "bcrypt"];

/// Signs that a command reads a state.
const STATE_READERS: [&str; 5] = [".tfstate", "terraform output", "tofu output", "terraform -chdir", "tofu -chdir"];

/// Stands for a module's resources, which a reference to the whole module waits for but takes nothing from.
const FINISHED: &str = "finished";

const MAX_ALIASES: usize = 16;

/// An upstream's output, as it arrives somewhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tap {
    pub member: MemberId,
    /// None for all of them, as one object.
    pub output: Option<String>,
    pub through: Through,
}

impl Tap {
    pub fn covers(&self, output: &str) -> bool {
        self.output.as_deref().is_none_or(|name| name == output)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Through {
    Values,
    /// A resource or a data source is on the way.
    Resource,
}

type Taps = BTreeSet<Tap>;

#[derive(Debug, Default)]
pub struct Flow {
    pub used: Taps,
    pub sinks: Sinks,
    /// The address of a data source that an upstream's apply could make stale.
    pub lookup: Option<String>,
    /// The address of a data source or an ephemeral block that a provider is configured from.
    pub lookup_in_provider: Option<String>,
    /// The root's outputs that a lookup goes into.
    pub looked_up_outputs: Vec<String>,
    /// Some resource changes on every plan.
    pub never_settles: bool,
    /// Some provisioner seems to read a state.
    pub reads_states: bool,
    /// Addresses that are `create_before_destroy`, or become so through a dependent.
    pub create_first: BTreeSet<String>,
    reach: HashMap<Symbol, Taps>,
    edges: Edges,
    /// The symbols that call one of `RESTLESS`.
    restless: Vec<Symbol>,
    /// The upstreams of each remote-state block.
    blocks: HashMap<Symbol, Vec<MemberId>>,
}

pub fn is_lookup(block: Declaration) -> bool {
    block.kind() == "data" && !SELF_CONTAINED.contains(&block.label(0))
}

fn ignores_changes(block: Declaration) -> bool {
    block.blocks().any(|inner| inner.attribute("ignore_changes").is_some())
}

/// Whether what a resource is created with stands, whatever a later plan finds.
fn keeps_first_values(block: Declaration) -> bool {
    block.kind() == "resource" && (ignores_changes(block) || block.provisioners().next().is_some())
}

/// Of all an upstream's outputs, those that merely passing them to this symbol looks at. None for every one.
fn looked_at<'a>(tree: &'a Tree, (node, key): &Symbol) -> Option<Vec<&'a str>> {
    if key.starts_with("local.") {
        return Some(Vec::new());
    }
    let variable = tree.nodes[*node].module.get(key).filter(|declared| declared.kind() == "variable")?;
    match variable.attribute("type").filter(|wanted| wanted.text() != "any").map(|wanted| &wanted.value().kind) {
        None => Some(Vec::new()),
        Some(Kind::Call(call)) if call.name == "object" => {
            let names = call.arguments.first()?.entries().iter().map(|(name, _)| name.as_literal());
            names.map(|name| name.filter(|name| *name != "outputs")).collect()
        }
        Some(_) => None,
    }
}

fn address(tree: &Tree, (node, block): (NodeId, Declaration)) -> String {
    format!("{}{}", tree.nodes[node].prefix, block.address())
}

fn resource_address(tree: &Tree, (node, key): &Symbol) -> Option<String> {
    Some(format!("{}{}", tree.nodes[*node].prefix, key.strip_prefix("resource.")?))
}

impl Flow {
    pub fn trace(tree: &Tree, blocks: HashMap<Symbol, Vec<MemberId>>, inputs: Vec<(String, Tap)>) -> Self {
        let mut flow = Self { blocks, ..Self::default() };
        for (variable, tap) in inputs {
            flow.used.insert(tap.clone());
            flow.reach.entry((0, format!("variable.{variable}"))).or_default().insert(tap);
        }
        for (id, node) in tree.nodes.iter().enumerate() {
            for local in node.module.local_names().filter_map(|name| node.module.local(name)) {
                flow.connect(tree, (id, format!("local.{}", local.item.name)), id, local.item);
            }
            node.module.declarations().for_each(|block| flow.connect_block(tree, id, block));
        }
        flow.spread();
        flow.sinks = Sinks::find(&flow, tree);
        flow.used.append(&mut flow.sinks.used);
        flow.find_lookups(tree);

        let create_first = flow.edges.behind(symbols(tree, asks_to_create_first), |_| true);
        flow.create_first = create_first.iter().filter_map(|symbol| resource_address(tree, symbol)).collect();
        let ignoring = BTreeSet::from_iter(symbols(tree, ignores_changes));
        let restless = flow.edges.ahead(std::mem::take(&mut flow.restless), |symbol| !ignoring.contains(symbol));
        flow.never_settles = restless.iter().any(|(_, key)| key.starts_with("resource."));
        let provisioners = tree.declarations().flat_map(|(_, block)| block.provisioners());
        flow.reads_states = (provisioners.filter_map(|provisioner| provisioner.attribute("command")))
            .any(|command| STATE_READERS.iter().any(|sign| command.text().contains(sign)));
        flow
    }

    fn find_lookups(&mut self, tree: &Tree) {
        let address = |found| address(tree, found);
        self.lookup = tree.declarations().find(|(_, block)| is_lookup(*block)).map(address);
        let in_providers = self.edges.behind(symbols(tree, |block| block.kind() == "provider"), |_| true);
        let mut opened = tree.declarations().filter(|(_, block)| is_lookup(*block) || block.kind() == "ephemeral");
        self.lookup_in_provider = opened.find(|found| in_providers.contains(&symbol_of(*found))).map(address);
        let fed = self.edges.ahead(symbols(tree, is_lookup), |_| true);
        let outputs = tree.root().declared("output").filter(|output| fed.contains(&symbol_of((0, *output))));
        self.looked_up_outputs = outputs.map(|output| output.label(0).into()).collect();
    }

    /// What can wait for the apply because it goes only into resources that are not `stored`, and must because
    /// one of them keeps its first values.
    pub fn kept_by_new_resources(&self, tree: &Tree, stored: &BTreeSet<String>) -> BTreeSet<Symbol> {
        let is_stored =
            |symbol: &Symbol| resource_address(tree, symbol).is_some_and(|address| stored.contains(&address));
        let mut in_use = symbols(tree, |block| block.kind() == "resource");
        in_use.retain(is_stored);
        in_use.extend(symbols(tree, |block| block.kind() == "provider"));
        &self.edges.behind(symbols(tree, keeps_first_values), |_| true) - &self.edges.behind(in_use, |_| true)
    }

    /// A lookup that cannot wait for the apply, though one of these resources would keep it.
    pub fn kept_early_lookup(
        &self,
        tree: &Tree,
        created: &BTreeSet<String>,
        stored: &BTreeSet<String>,
    ) -> Option<String> {
        let keepers = created.iter().filter_map(|address| tree.find(address)).filter(|(_, it)| keeps_first_values(*it));
        let is_made = |symbol: &Symbol| resource_address(tree, symbol).is_none_or(|address| created.contains(&address));
        let kept = self.edges.behind(keepers.map(symbol_of).collect(), is_made);
        let early = &kept - &self.kept_by_new_resources(tree, stored);
        let mut lookups = tree.declarations().filter(|found| is_lookup(found.1) && early.contains(&symbol_of(*found)));
        lookups.find(|(node, block)| self.reaching(*node, *block).next().is_none()).map(|found| address(tree, found))
    }

    /// Whether each of these blocks waits for the guard.
    pub fn holds_back(&self, tree: &Tree, guard: &Symbol, addresses: &BTreeSet<String>) -> bool {
        let waiting = self.edges.ahead(vec![guard.clone()], |_| true);
        addresses.iter().all(|address| tree.find(address).is_some_and(|found| waiting.contains(&symbol_of(found))))
    }

    /// The members that a remote-state block reads. None for any other block.
    fn upstreams(&self, block: &Symbol) -> &[MemberId] {
        self.blocks.get(block).map_or(&[], Vec::as_slice)
    }

    fn connect_block(&mut self, tree: &Tree, node: NodeId, block: Declaration) {
        let symbol = symbol_of((node, block));
        let child = tree.nodes[node].children.get(block.label(0)).filter(|_| block.kind() == "module");
        match (block.kind(), child) {
            ("variable", _) => {}
            (_, Some(&child)) => {
                // Everything in a module waits for the call's own arguments, which `each` also stands for.
                let call = (child, "call".to_owned());
                self.edges.add(call.clone(), (node, "call".into()));
                self.edges.add((node, "all".into()), (child, "all".into()));
                self.edges.add((child, "outputs".into()), (child, FINISHED.into()));
                self.edges.add((child, FINISHED.into()), (child, "all".into()));
                for argument in block.attributes() {
                    let target = match argument.item.name.as_str() {
                        "count" | "for_each" | "depends_on" => call.clone(),
                        name => (child, format!("variable.{name}")),
                    };
                    self.edges.add(target.clone(), call.clone());
                    self.connect(tree, target, node, argument.item);
                }
                for inner in block.blocks() {
                    inner.item.body.each_attribute(&mut |given| self.connect(tree, call.clone(), node, given));
                }
            }
            (kind, None) => {
                block.each_attribute(&mut |attribute| self.connect(tree, symbol.clone(), node, attribute));
                self.edges.add((node, "all".into()), symbol.clone());
                if kind == "output" {
                    self.edges.add((node, "outputs".into()), symbol);
                } else {
                    self.edges.add(symbol.clone(), (node, "call".into()));
                    self.edges.blocks.insert(symbol);
                }
            }
        }
    }

    fn connect(&mut self, tree: &Tree, target: Symbol, node: NodeId, attribute: &Attribute) {
        let only_orders = attribute.name == "depends_on";
        // A name for the whole of a read uses nothing by itself: its own users are traced through it.
        let looked_at = attribute.value.as_reference().and_then(|_| looked_at(tree, &target));
        attribute.value.each_site(&mut |site| match site {
            Site::Reference(reference) => {
                let direct = if only_orders { Taps::new() } else { self.direct(tree, node, reference) };
                let is_whole_expression = attribute.value.span.start == reference.root_span().start;
                let narrow = |tap: Tap| match looked_at.as_ref().filter(|_| is_whole_expression && tap.output.is_none())
                {
                    Some(names) => names.iter().map(|name| Tap { output: Some((*name).into()), ..tap }).collect(),
                    None => vec![tap],
                };
                for tap in direct.into_iter().flat_map(narrow) {
                    self.used.insert(tap.clone());
                    self.reach.entry(target.clone()).or_default().insert(tap);
                }
                let needed = symbol(tree, node, reference, only_orders);
                let finished = repeated_module(tree, node, reference).map(|child| (child, FINISHED.into()));
                needed.into_iter().chain(finished).for_each(|needed| self.edges.add(target.clone(), needed));
            }
            Site::Call(call) if RESTLESS.contains(&call.name.as_str()) => self.restless.push(target.clone()),
            _ => {}
        });
    }

    fn spread(&mut self) {
        let starts = std::mem::take(&mut self.reach);
        let mut work: Vec<_> =
            starts.iter().flat_map(|(at, taps)| taps.iter().map(move |tap| (at, tap.clone()))).collect();
        while let Some((at, mut tap)) = work.pop() {
            if self.edges.blocks.contains(at) {
                tap.through = Through::Resource;
            }
            if at.1 != FINISHED && self.reach.entry(at.clone()).or_default().insert(tap.clone()) {
                work.extend(self.edges.dependents.get(at).into_iter().flatten().map(|next| (next, tap.clone())));
            }
        }
    }

    /// Everything that reaches an expression.
    pub fn taps(&self, tree: &Tree, node: NodeId, expr: &Expr) -> Taps {
        let mut taps = Taps::new();
        each_reference(expr, |reference| {
            taps.extend(self.direct(tree, node, reference));
            let reach = symbol(tree, node, reference, false).and_then(|symbol| self.reach.get(&symbol));
            taps.extend(reach.into_iter().flatten().cloned());
        });
        taps
    }

    /// Everything that reaches a block.
    pub fn reaching(&self, node: NodeId, block: Declaration) -> impl Iterator<Item = &Tap> {
        self.reach.get(&symbol_of((node, block))).into_iter().flatten()
    }

    /// The outputs that a reference names, itself or through locals and variables that only rename them.
    fn direct<'a>(&self, tree: &'a Tree, mut node: NodeId, mut reference: Reference<'a>) -> Taps {
        let mut after: Vec<Option<&str>> = Vec::new();
        for _ in 0..MAX_ALIASES {
            let steps = |from: usize| (from..reference.steps.len()).map(move |step| reference.name(step));
            let Some(name) = reference.name(0) else { break };
            let renamed = match (reference.root, name) {
                ("data", "terraform_remote_state") => {
                    let key = (node, format!("data.{name}.{}", reference.name(1).unwrap_or_default()));
                    let repeated = tree.nodes[node].module.get(&key.1).is_some_and(Declaration::is_repeated);
                    let mut rest = steps(2).chain(after).skip(usize::from(repeated));
                    let output = (rest.next().flatten() == Some("outputs")).then(|| rest.next().flatten()).flatten();
                    let tap = |id: &MemberId| Tap {
                        member: *id,
                        output: output.map(str::to_owned),
                        through: Through::Values,
                    };
                    return self.upstreams(&key).iter().map(tap).collect();
                }
                ("local", _) => tree.nodes[node].module.local(name).map(|local| (node, local)),
                ("var", _) => tree.call(node).and_then(|(parent, call)| Some((parent, call.attribute(name)?))),
                _ => None,
            };
            let Some((next, target)) = renamed.and_then(|(next, value)| Some((next, value.value().as_reference()?)))
            else {
                break;
            };
            after = steps(1).chain(after).collect();
            (node, reference) = (next, target);
        }
        Taps::new()
    }
}

fn each_reference<'a>(expr: &'a Expr, mut visit: impl FnMut(Reference<'a>)) {
    expr.each_site(&mut |site| {
        if let Site::Reference(reference) = site {
            visit(reference);
        }
    });
}

fn symbol(tree: &Tree, node: NodeId, reference: Reference, only_orders: bool) -> Option<Symbol> {
    let name = reference.name(0)?;
    Some(match reference.root {
        "var" => (node, format!("variable.{name}")),
        "local" => (node, format!("local.{name}")),
        "data" | "ephemeral" | "resource" => (node, format!("{}.{name}.{}", reference.root, reference.name(1)?)),
        "module" => {
            let child = *tree.nodes[node].children.get(name)?;
            match reference.name(1 + usize::from(tree.call(child)?.1.is_repeated())) {
                _ if only_orders => (child, "all".into()),
                Some(output) => (child, format!("output.{output}")),
                None => (child, "outputs".into()),
            }
        }
        "each" | "count" | "self" | "path" | "terraform" | "tofu" => return None,
        kind => (node, format!("resource.{kind}.{name}")),
    })
}

/// The module that a reference goes into by a splat or a computed key, which to the binary names all of it.
fn repeated_module(tree: &Tree, node: NodeId, reference: Reference) -> Option<NodeId> {
    let is_open = match &reference.steps.get(1)?.access {
        Access::Index(key) => !key.is_constant(),
        access => matches!(access, Access::Splat),
    };
    tree.nodes[node].children.get(reference.name(0)?).copied().filter(|_| reference.root == "module" && is_open)
}

fn asks_to_create_first(block: Declaration) -> bool {
    let lifecycles = block.blocks().filter(|inner| inner.item.kind == "lifecycle");
    lifecycles
        .filter_map(|lifecycle| lifecycle.attribute("create_before_destroy"))
        .next_back()
        .is_some_and(variables::is_true)
}
