//! Which parts of a member's configuration need which.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::estate::{Declaration, NodeId, Tree};

/// A variable, local, output, resource or module call of one node, by its declaration key.
pub type Symbol = (NodeId, String);

pub fn symbol_of((node, block): (NodeId, Declaration)) -> Symbol {
    (node, block.key.to_owned())
}

pub fn symbols(tree: &Tree, is_wanted: impl Fn(Declaration) -> bool) -> Vec<Symbol> {
    tree.declarations().filter(|(_, block)| is_wanted(*block)).map(symbol_of).collect()
}

type Neighbours = HashMap<Symbol, Vec<Symbol>>;

#[derive(Debug, Default)]
pub struct Edges {
    needs: Neighbours,
    pub dependents: Neighbours,
    /// Resources and data sources, as opposed to mere values.
    pub blocks: HashSet<Symbol>,
}

impl Edges {
    pub fn add(&mut self, dependent: Symbol, needed: Symbol) {
        self.needs.entry(dependent.clone()).or_default().push(needed.clone());
        self.dependents.entry(needed).or_default().push(dependent);
    }

    /// These and all that they need, up to the symbols that `may_pass` refuses.
    pub fn behind(&self, starts: Vec<Symbol>, may_pass: impl Fn(&Symbol) -> bool) -> BTreeSet<Symbol> {
        walk(&self.needs, starts, may_pass)
    }

    /// These and all that needs them, likewise.
    pub fn ahead(&self, starts: Vec<Symbol>, may_pass: impl Fn(&Symbol) -> bool) -> BTreeSet<Symbol> {
        walk(&self.dependents, starts, may_pass)
    }
}

fn walk(neighbours: &Neighbours, mut work: Vec<Symbol>, may_pass: impl Fn(&Symbol) -> bool) -> BTreeSet<Symbol> {
    let mut seen = BTreeSet::new();
    while let Some(symbol) = work.pop() {
        if may_pass(&symbol) && seen.insert(symbol.clone()) {
            work.extend(neighbours.get(&symbol).into_iter().flatten().cloned());
        }
    }
    seen
}
