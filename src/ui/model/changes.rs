//! Every change of a round in one list that is quick to search.

use std::sync::Arc;

use super::{Member, Search};
use crate::plan::{Action, OutputChange, OutputRef, ResourceChange, Slice, SourceLine, Values};

/// In the order shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Resource,
    Invocation,
    Output,
    Drift,
}

pub enum Item<'a> {
    Resource(&'a ResourceChange),
    Output(&'a OutputChange),
}

pub struct Change {
    pub member: usize,
    pub part: Part,
    pub action: Action,
    /// Its member is deferred, so this approval does not apply it.
    pub forecast: bool,
    slice: Arc<Slice>,
    index: usize,
    /// Among all changes.
    position: usize,
    /// The member and the address, in lower case.
    pub label: String,
}

impl Change {
    pub(super) fn all(members: &[Member]) -> Arc<[Arc<Self>]> {
        let changes = members.iter().enumerate().flat_map(|(index, member)| Self::of(index, member));
        changes.enumerate().map(|(position, change)| Arc::new(Self { position, ..change })).collect()
    }

    fn of(member: usize, owner: &Member) -> Vec<Self> {
        let Some(plan) = &owner.plan else { return Vec::new() };
        let slice = &plan.slice;
        let make = |part, index, action, address: &str| {
            let label = [owner.name(), ":", address].concat().to_lowercase();
            let forecast = plan.deferred.is_some();
            Self { member, part, action, forecast, slice: slice.clone(), index, position: 0, label }
        };
        let resources = |part, changes: &[ResourceChange]| -> Vec<_> {
            changes.iter().enumerate().map(|(at, change)| make(part, at, change.action, &change.address)).collect()
        };
        let mut changes = resources(Part::Resource, &slice.resources);
        changes.sort_by_key(|change| !change.destroys());
        changes.extend(resources(Part::Invocation, &slice.invocations));
        let outputs = slice.outputs.iter().enumerate();
        changes.extend(
            outputs.map(|(at, output)| make(Part::Output, at, output.action, &format!("output.{}", output.name))),
        );
        changes.extend(resources(Part::Drift, &slice.drift));
        changes
    }

    pub fn item(&self) -> Item<'_> {
        match self.part {
            Part::Resource => Item::Resource(&self.slice.resources[self.index]),
            Part::Invocation => Item::Resource(&self.slice.invocations[self.index]),
            Part::Drift => Item::Resource(&self.slice.drift[self.index]),
            Part::Output => Item::Output(&self.slice.outputs[self.index]),
        }
    }

    pub fn destroys(&self) -> bool {
        self.part == Part::Resource && self.action.destroys()
    }

    /// For an output, its name.
    pub fn address(&self) -> &str {
        match self.item() {
            Item::Resource(resource) => &resource.address,
            Item::Output(output) => &output.name,
        }
    }

    pub fn source(&self) -> Option<&SourceLine> {
        match self.item() {
            Item::Resource(resource) => resource.source.as_ref(),
            Item::Output(output) => output.source.as_ref(),
        }
    }

    pub fn values(&self) -> &Values {
        match self.item() {
            Item::Resource(resource) => &resource.values,
            Item::Output(output) => &output.values,
        }
    }

    pub fn reads(&self) -> &[(String, OutputRef)] {
        match self.item() {
            Item::Resource(resource) => &resource.reads,
            Item::Output(_) => &[],
        }
    }

    fn kind(&self) -> Kind {
        match (self.part, self.action) {
            (Part::Output, _) => Kind::Outputs,
            (Part::Drift, _) => Kind::Drift,
            _ if self.destroys() => Kind::Destroys,
            (_, Action::Create) => Kind::Creates,
            (_, Action::Update) => Kind::Updates,
            _ => Kind::Others,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Destroys,
    Creates,
    Updates,
    Others,
    Outputs,
    Drift,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    /// In lower case. Each must occur in the member's name, the address or an attribute.
    words: Vec<String>,
    kind: Option<Kind>,
    reading: Option<OutputRef>,
}

impl Filter {
    pub fn reading(output: OutputRef) -> Self {
        Self { reading: Some(output), ..Self::default() }
    }

    pub fn search(&mut self, query: &str) {
        self.words = query.split_whitespace().map(str::to_lowercase).collect();
    }

    /// Moves to the next kind that occurs, and from the last to all kinds.
    pub fn cycle(&mut self, changes: &[Arc<Change>]) {
        self.kind = changes.iter().map(|change| change.kind()).filter(|kind| Some(*kind) > self.kind).min();
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// `search` must be looking for these words among the changes.
    pub fn admits(&self, change: &Change, search: &Search) -> bool {
        self.kind.is_none_or(|kind| kind == change.kind())
            && self.reading.as_ref().is_none_or(|output| change.reads().iter().any(|(_, read)| read == output))
            && (self.words.is_empty() || search.finds(change.position, &change.label))
    }

    pub fn describe(&self) -> String {
        let kind = self.kind.map(|kind| match kind {
            Kind::Destroys => "deletes and replacements",
            Kind::Creates => "creates",
            Kind::Updates => "updates",
            Kind::Others => "imports, moves and others",
            Kind::Outputs => "outputs",
            Kind::Drift => "drift",
        });
        let reading = self.reading.as_ref().map(|output| format!("readers of {output}"));
        let words = (!self.words.is_empty()).then(|| format!("\"{}\"", self.words.join(" ")));
        [kind.map(str::to_owned), reading, words].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
