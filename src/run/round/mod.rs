//! One round, from its candidates to a plan that can be approved.

mod budget;
mod findings;
mod hazards;
mod linking;
mod manifest;
mod packing;
mod planner;
mod provisional;
mod review;
pub mod saved;
mod scripts;
mod unit;
mod views;

use std::{collections::BTreeMap, rc::Rc};

pub use manifest::{Manifest, remember_settled};
pub use planner::plan;
pub use provisional::Impact;
pub use unit::{Runner, Unit, locate};

use super::session::Remark;
use crate::{
    compose::Role,
    estate::MemberId,
    plan::{Deferral, Share},
};

pub struct Round {
    pub entries: BTreeMap<MemberId, Entry>,
}

/// One member's place in a round.
#[derive(Default)]
pub struct Entry {
    /// The plan that it is in. For a deferred member, a forecast that is never applied.
    pub unit: Option<Rc<Unit>>,
    pub changes: bool,
    pub deferred: Option<Deferral>,
    pub remarks: Vec<Remark>,
}

impl Entry {
    /// Whether approving the round applies it.
    pub fn applies(&self) -> bool {
        self.changes && self.deferred.is_none()
    }

    pub fn share(&self, id: MemberId) -> Option<&Share> {
        self.unit.as_ref()?.share(id)
    }

    pub fn role(&self, id: MemberId) -> Option<&Role> {
        self.unit.as_ref()?.recipe.get(&id)
    }
}

impl Round {
    pub fn applying(&self) -> impl Iterator<Item = MemberId> {
        self.entries.iter().filter(|(_, entry)| entry.applies()).map(|(id, _)| *id)
    }

    pub fn undeferred(&self) -> impl Iterator<Item = MemberId> {
        self.entries.iter().filter(|(_, entry)| entry.deferred.is_none()).map(|(id, _)| *id)
    }

    /// The plans of the entries that `wanted` picks, each with those members.
    pub fn units(&self, wanted: impl Fn(MemberId, &Entry) -> bool) -> Vec<(Rc<Unit>, Vec<MemberId>)> {
        let mut units = indexmap::IndexMap::new();
        for (id, entry) in self.entries.iter().filter(|(id, entry)| wanted(**id, entry)) {
            if let Some(unit) = &entry.unit {
                units.entry(Rc::as_ptr(unit)).or_insert_with(|| (unit.clone(), Vec::new())).1.push(*id);
            }
        }
        units.into_values().collect()
    }
}
