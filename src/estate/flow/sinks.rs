//! The places where it matters that an output is unknown, stale or absent.

use super::{Flow, Tap, Taps, Through, each_reference, edges::symbol_of, keeps_first_values};
use crate::{
    estate::{Declaration, NodeId, Tree, files::takes_path},
    hcl::{Attribute, Block, Expr, Reference, Site, Step},
};

/// Functions that tell an absent attribute from a null one.
const PRESENCE_TESTS: [&str; 9] =
    ["try", "can", "lookup", "keys", "values", "length", "merge", "jsonencode", "yamlencode"];

/// Any other name may be `each`, an iterator or a loop variable.
const TRACED_ROOTS: [&str; 7] = ["var", "local", "data", "module", "path", "terraform", "tofu"];

#[derive(Debug, Default)]
pub struct Sinks {
    /// Where it matters whether the output is there at all.
    pub tested_for_presence: Taps,
    pub in_providers: Taps,
    pub in_file_paths: Taps,
    /// In resources that keep their first values.
    pub kept: Taps,
    /// The blocks with a condition that, alone, would stop the member at its plan, and what it looks at.
    pub guards: Vec<(super::Symbol, Taps)>,
    /// By blocks that nothing else depends on.
    pub(super) used: Taps,
}

fn is_whole(tap: &Tap) -> bool {
    tap.output.is_none() && tap.through == Through::Values
}

impl Sinks {
    pub(super) fn find(flow: &Flow, tree: &Tree) -> Self {
        let mut sinks = Self::default();
        for (node, own) in tree.nodes.iter().enumerate() {
            for block in own.module.blocks().map(|block| block.item) {
                block.body.each_attribute(&mut |attribute| sinks.in_attribute(flow, tree, node, block, attribute));
            }
        }
        tree.declarations().for_each(|(node, block)| sinks.in_declaration(flow, tree, node, block));
        // All that is used is known only now.
        for found in tree.declarations().filter(|(_, block)| block.attribute("defaults").is_some()) {
            let upstreams = flow.upstreams(&symbol_of(found));
            let used = flow.used.union(&sinks.used).filter(|tap| upstreams.contains(&tap.member));
            sinks.tested_for_presence.extend(used.cloned());
        }
        sinks
    }

    fn in_attribute(&mut self, flow: &Flow, tree: &Tree, node: NodeId, block: &Block, attribute: &Attribute) {
        let taps = |expr: &Expr| flow.taps(tree, node, expr);
        if block.kind == "provider" {
            self.in_providers.extend(taps(&attribute.value));
        }
        if matches!(block.kind.as_str(), "provider" | "import" | "check" | "removed" | "variable") {
            self.used.extend(taps(&attribute.value).into_iter().filter(|tap| tap.through == Through::Values));
        }
        let ends_in_outputs = |all: &Reference| all.steps.last().and_then(Step::name) == Some("outputs");
        if let Some(all) =
            attribute.value.as_reference().filter(|all| attribute.name == "for_each" && ends_in_outputs(all))
        {
            self.tested_for_presence.extend(flow.direct(tree, node, all));
        }
        let with_collections = |argument: &Expr| {
            let mut is_repeated = false;
            each_reference(argument, |reference| is_repeated |= !TRACED_ROOTS.contains(&reference.root));
            let collections = if is_repeated { collections(block, attribute) } else { Vec::new() };
            collections.into_iter().flat_map(taps).chain(taps(argument)).collect::<Taps>()
        };
        attribute.value.each_site(&mut |site| match site {
            Site::Call(call) if takes_path(call) => self.in_file_paths.extend(with_collections(&call.arguments[0])),
            Site::Call(call) if PRESENCE_TESTS.contains(&call.name.as_str()) => {
                for argument in &call.arguments {
                    let tested = &mut self.tested_for_presence;
                    tested.extend(with_collections(argument).into_iter().filter(is_whole));
                    if matches!(call.name.as_str(), "try" | "can") {
                        each_reference(argument, |reference| tested.extend(flow.direct(tree, node, reference)));
                    }
                }
            }
            Site::Loop(collection) => self.tested_for_presence.extend(taps(collection).into_iter().filter(is_whole)),
            _ => {}
        });
    }

    fn in_declaration(&mut self, flow: &Flow, tree: &Tree, node: NodeId, block: Declaration) {
        let inner = || block.blocks().flat_map(|inner| inner.blocks().chain([inner])).map(|inner| inner.item);
        let mut guarded = Taps::new();
        for guard in inner().filter(|inner| matches!(inner.kind.as_str(), "precondition" | "validation")) {
            guarded
                .extend(guard.body.attribute("condition").into_iter().flat_map(|it| flow.taps(tree, node, &it.value)));
        }
        guarded.retain(|tap| tap.through == Through::Values);
        if block.kind() == "data" && inner().any(|inner| inner.kind == "postcondition") {
            guarded.extend(flow.reaching(node, block).cloned());
            let all = flow.upstreams(&symbol_of((node, block))).iter();
            let all = all.map(|&member| Tap { member, output: None, through: Through::Values });
            self.used.extend(all.clone());
            guarded.extend(all);
        }
        if !guarded.is_empty() {
            self.guards.push((symbol_of((node, block)), guarded));
        }
        if keeps_first_values(block) {
            self.kept.extend(flow.reaching(node, block).cloned());
            self.tested_for_presence.extend(flow.reaching(node, block).filter(|tap| tap.output.is_none()).cloned());
        }
    }
}

/// All that an attribute's `each`, iterators and loop variables may go through.
fn collections<'a>(block: &'a Block, attribute: &'a Attribute) -> Vec<&'a Expr> {
    let mut found = Vec::new();
    block.body.each_attribute(&mut |given| found.extend((given.name == "for_each").then_some(&given.value)));
    attribute.value.each_site(&mut |site| {
        if let Site::Loop(collection) = site {
            found.push(collection);
        }
    });
    found
}
