//! Where the outputs that a member reads end up in its configuration.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Declaration, MemberId, NodeId, Tree, files::takes_path, variables};
use crate::hcl::{Attribute, Expr, Reference, Site};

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

/// Functions that tell an absent attribute from a null one.
const PRESENCE_TESTS: [&str; 9] =
    ["try", "can", "lookup", "keys", "values", "length", "merge", "jsonencode", "yamlencode"];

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

/// A variable, local, output, resource or module call of one node, by its declaration key.
pub type Symbol = (NodeId, String);

#[derive(Debug, Default)]
pub struct Flow {
    pub used: Taps,
    /// Where it matters whether the output is there at all.
    pub tested_for_presence: Taps,
    pub in_providers: Taps,
    pub in_file_paths: Taps,
    /// The address of a data source that an upstream's apply could make stale.
    pub lookup: Option<String>,
    /// The address of a data source or an ephemeral block that a provider is configured from.
    pub lookup_in_provider: Option<String>,
    /// Addresses that are `create_before_destroy`, or become so through a dependent.
    pub create_first: BTreeSet<String>,
    reach: HashMap<Symbol, Taps>,
    edges: Edges,
    /// The upstreams of each remote-state block.
    blocks: HashMap<Symbol, Vec<MemberId>>,
}

pub fn is_lookup(block: Declaration) -> bool {
    block.kind() == "data" && !SELF_CONTAINED.contains(&block.label(0))
}

/// Whether what a resource is created with stands, whatever a later plan finds.
fn keeps_first_values(block: Declaration) -> bool {
    let mut inner = block.blocks();
    block.kind() == "resource"
        && inner.any(|inner| inner.item.kind == "provisioner" || inner.attribute("ignore_changes").is_some())
}

/// Whether it is a variable that looks at no part of its value, as a type or a validation would.
fn takes_anything(tree: &Tree, (node, key): &Symbol) -> bool {
    tree.nodes[*node].module.get(key).is_some_and(|declared| {
        declared.kind() == "variable"
            && declared.blocks().next().is_none()
            && declared.attribute("type").is_none_or(|wanted| wanted.text() == "any")
    })
}

fn resource_address(tree: &Tree, (node, key): &Symbol) -> Option<String> {
    Some(format!("{}{}", tree.nodes[*node].prefix, key.strip_prefix("resource.")?))
}

/// The dependencies between symbols.
#[derive(Debug, Default)]
struct Edges {
    needs: HashMap<Symbol, Vec<Symbol>>,
    resources: HashSet<Symbol>,
}

impl Edges {
    /// The blocks that `is_start` picks and all that they need, up to the symbols that `may_pass` refuses.
    fn behind(
        &self,
        tree: &Tree,
        is_start: impl Fn(Declaration) -> bool,
        may_pass: impl Fn(&Symbol) -> bool,
    ) -> BTreeSet<Symbol> {
        let starts = tree.declarations().filter(|(_, block)| is_start(*block));
        let mut work: Vec<Symbol> = starts.map(|(node, block)| (node, block.key.to_owned())).collect();
        let mut seen = BTreeSet::new();
        while let Some(symbol) = work.pop() {
            if may_pass(&symbol) && seen.insert(symbol.clone()) {
                work.extend(self.needs.get(&symbol).into_iter().flatten().cloned());
            }
        }
        seen
    }

    fn behind_providers(&self, tree: &Tree) -> BTreeSet<Symbol> {
        self.behind(tree, |block| block.kind() == "provider", |_| true)
    }
}

impl Flow {
    pub fn trace(tree: &Tree, blocks: HashMap<Symbol, Vec<MemberId>>, inputs: Vec<(String, Tap)>) -> Self {
        let mut flow = Self { blocks, ..Self::default() };
        let mut edges = Edges::default();
        for (variable, tap) in inputs {
            flow.used.insert(tap.clone());
            flow.reach.entry((0, format!("variable.{variable}"))).or_default().insert(tap);
        }
        for (id, node) in tree.nodes.iter().enumerate() {
            for local in node.module.local_names().filter_map(|name| node.module.local(name)) {
                flow.connect(tree, &mut edges, (id, format!("local.{}", local.item.name)), id, local.item);
            }
            node.module.declarations().for_each(|block| flow.connect_block(tree, &mut edges, id, block));
        }
        flow.spread(&edges);
        flow.find_sinks(tree);
        let create_first = edges.behind(tree, asks_to_create_first, |_| true);
        let create_first = create_first.iter().filter_map(|symbol| resource_address(tree, symbol)).collect();
        let in_providers = edges.behind_providers(tree);
        let lookup_in_provider = tree.declarations().find_map(|(node, block)| {
            let is_found = (is_lookup(block) || block.kind() == "ephemeral")
                && in_providers.contains(&(node, block.key.to_owned()));
            is_found.then(|| format!("{}{}", tree.nodes[node].prefix, block.address()))
        });
        Self { create_first, lookup_in_provider, edges, ..flow }
    }

    /// All that goes into the resources that are not `stored` and keep their first values, apart from what
    /// configures a provider.
    pub fn kept_by_new_resources(&self, tree: &Tree, stored: &BTreeSet<String>) -> BTreeSet<Symbol> {
        let is_new = |symbol: &Symbol| resource_address(tree, symbol).is_none_or(|address| !stored.contains(&address));
        &self.edges.behind(tree, keeps_first_values, is_new) - &self.edges.behind_providers(tree)
    }

    fn connect_block(&mut self, tree: &Tree, edges: &mut Edges, node: NodeId, block: Declaration) {
        let symbol = (node, block.key.to_owned());
        let child = tree.nodes[node].children.get(block.label(0)).filter(|_| block.kind() == "module");
        match (block.kind(), child) {
            ("variable", _) => {}
            (_, Some(&child)) => {
                // Everything in a module waits for the call's own arguments, which `each` also stands for.
                let call = (child, "call".to_owned());
                edges.needs.entry(call.clone()).or_default().push((node, "call".into()));
                edges.needs.entry((node, "all".into())).or_default().push((child, "all".into()));
                for argument in block.attributes() {
                    let target = match argument.item.name.as_str() {
                        "count" | "for_each" | "depends_on" => call.clone(),
                        name => (child, format!("variable.{name}")),
                    };
                    edges.needs.entry(target.clone()).or_default().push(call.clone());
                    self.connect(tree, edges, target, node, argument.item);
                }
                for inner in block.blocks() {
                    inner.item.body.each_attribute(&mut |given| self.connect(tree, edges, call.clone(), node, given));
                }
            }
            (kind, None) => {
                block.each_attribute(&mut |attribute| self.connect(tree, edges, symbol.clone(), node, attribute));
                edges.needs.entry((node, "all".into())).or_default().push(symbol.clone());
                if kind == "output" {
                    edges.needs.entry((node, "outputs".into())).or_default().push(symbol);
                } else {
                    edges.needs.entry(symbol.clone()).or_default().push((node, "call".into()));
                    edges.resources.insert(symbol);
                }
            }
        }
    }

    fn connect(&mut self, tree: &Tree, edges: &mut Edges, target: Symbol, node: NodeId, attribute: &Attribute) {
        let only_orders = attribute.name == "depends_on";
        // A name for the whole of a read uses nothing by itself: its own users are traced through it.
        let names_it = target.1.starts_with("local.") || takes_anything(tree, &target);
        let is_alias = names_it && attribute.value.as_reference().is_some();
        attribute.value.each_site(&mut |site| {
            let Site::Reference(reference) = site else { return };
            let direct = if only_orders { Taps::new() } else { self.direct(tree, node, reference) };
            let is_whole_expression = attribute.value.span.start == reference.span_through(0).start;
            let counted = direct.into_iter().filter(|tap| tap.output.is_some() || !(is_alias && is_whole_expression));
            for tap in counted {
                self.used.insert(tap.clone());
                self.reach.entry(target.clone()).or_default().insert(tap);
            }
            let needed = symbol(tree, node, reference, only_orders);
            edges.needs.entry(target.clone()).or_default().extend(needed);
        });
    }

    fn spread(&mut self, edges: &Edges) {
        let mut dependents: HashMap<&Symbol, Vec<&Symbol>> = HashMap::new();
        for (dependent, needs) in &edges.needs {
            needs.iter().for_each(|needed| dependents.entry(needed).or_default().push(dependent));
        }
        let starts = std::mem::take(&mut self.reach);
        let mut work: Vec<_> =
            starts.iter().flat_map(|(at, taps)| taps.iter().map(move |tap| (at, tap.clone()))).collect();
        while let Some((at, mut tap)) = work.pop() {
            if edges.resources.contains(at) {
                tap.through = Through::Resource;
            }
            if self.reach.entry(at.clone()).or_default().insert(tap.clone()) {
                work.extend(dependents.get(at).into_iter().flatten().map(|next| (*next, tap.clone())));
            }
        }
    }

    fn find_sinks(&mut self, tree: &Tree) {
        let (mut used, mut tested, mut providers, mut paths) = (Taps::new(), Taps::new(), Taps::new(), Taps::new());
        let whole = |tap: &Tap| tap.output.is_none() && tap.through == Through::Values;
        for (node, block) in
            tree.nodes.iter().enumerate().flat_map(|(id, node)| node.module.blocks().map(move |block| (id, block)))
        {
            let kind = block.item.kind.as_str();
            block.item.body.each_attribute(&mut |attribute| {
                let is_provider = kind == "provider";
                if is_provider || matches!(kind, "import" | "check" | "removed") {
                    let taps = self.taps(tree, node, &attribute.value);
                    providers.extend(taps.iter().filter(|_| is_provider).cloned());
                    used.extend(taps.into_iter().filter(|tap| tap.through == Through::Values));
                }
                if let Some(all) = attribute.value.as_reference().filter(|_| attribute.name == "for_each") {
                    tested.extend(self.direct(tree, node, all).into_iter().filter(whole));
                }
                attribute.value.each_site(&mut |site| match site {
                    Site::Call(call) if takes_path(call) => paths.extend(self.taps(tree, node, &call.arguments[0])),
                    Site::Call(call) if PRESENCE_TESTS.contains(&call.name.as_str()) => {
                        for argument in &call.arguments {
                            tested.extend(self.taps(tree, node, argument).into_iter().filter(whole));
                            if matches!(call.name.as_str(), "try" | "can") {
                                each_reference(argument, |reference| tested.extend(self.direct(tree, node, reference)));
                            }
                        }
                    }
                    Site::Loop(collection) => {
                        tested.extend(self.taps(tree, node, collection).into_iter().filter(whole))
                    }
                    _ => {}
                });
            });
        }
        self.used.extend(used);
        for (node, block) in tree.declarations() {
            let upstreams = self.blocks.get(&(node, block.key.to_owned())).into_iter().flatten();
            // Alone, the condition would stop the member at its plan.
            if block.blocks().any(|inner| inner.item.body.blocks_of("postcondition").next().is_some()) {
                let all = upstreams.clone().map(|id| Tap { member: *id, output: None, through: Through::Values });
                self.used.extend(all.clone());
                tested.extend(all);
            }
            if keeps_first_values(block) {
                tested.extend(self.reaching(node, block).filter(|tap| tap.output.is_none()).cloned());
            }
            if block.attribute("defaults").is_some() {
                tested.extend(upstreams.flat_map(|id| self.used.iter().filter(move |tap| tap.member == *id)).cloned());
            }
            if self.lookup.is_none() && is_lookup(block) {
                self.lookup = Some(format!("{}{}", tree.nodes[node].prefix, block.address()));
            }
        }
        (self.tested_for_presence, self.in_providers, self.in_file_paths) = (tested, providers, paths);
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
        self.reach.get(&(node, block.key.to_owned())).into_iter().flatten()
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
                    return self.blocks.get(&key).into_iter().flatten().map(tap).collect();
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

fn asks_to_create_first(block: Declaration) -> bool {
    let lifecycles = block.blocks().filter(|inner| inner.item.kind == "lifecycle");
    lifecycles
        .filter_map(|lifecycle| lifecycle.attribute("create_before_destroy"))
        .last()
        .is_some_and(variables::is_true)
}
