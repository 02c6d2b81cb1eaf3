//! How far a member's approved changes have got, for whoever watches the events.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{Progress, Step};
use crate::plan::Slice;

#[derive(Default)]
pub struct Work {
    /// In changes, of which a replacement is one.
    pub done: usize,
    pub total: usize,
    /// Replacements, whose first step does not finish them.
    two_steps: HashSet<String>,
    /// By address, since OpenTofu reports one end for operations that overlap at one.
    in_flight: HashMap<String, (Step, Timestamp)>,
}

/// A step that has begun and not ended.
#[derive(Clone, Copy)]
pub struct Flight<'a> {
    pub since: Timestamp,
    pub address: &'a str,
    pub step: Step,
}

impl Work {
    /// Adds one round's changes.
    pub fn expect(&mut self, slice: &Slice) {
        self.total += slice.resources.len() + slice.invocations.len();
        let replaced = slice.resources.iter().filter(|change| Step::of(change.action).len() > 1);
        self.two_steps = replaced.map(|change| change.address.clone()).collect();
    }

    /// Answers when a step that ends had begun.
    pub fn track(&mut self, address: &str, step: Step, progress: &Progress, now: Timestamp) -> Option<Timestamp> {
        match progress {
            Progress::Started => {
                self.in_flight.insert(address.to_owned(), (step, now));
                return None;
            }
            Progress::Done { .. } if !self.two_steps.remove(address) => self.done = self.total.min(self.done + 1),
            Progress::Done { .. } | Progress::Failed => {}
        }
        self.in_flight.remove(address).map(|(_, since)| since)
    }

    /// Counts in the changes that send no event, such as moves.
    pub fn complete(&mut self) {
        self.done = self.total;
        self.halt();
    }

    pub fn halt(&mut self) {
        self.in_flight.clear();
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn flights(&self) -> impl Iterator<Item = Flight<'_>> {
        self.in_flight.iter().map(|(address, &(step, since))| Flight { since, address, step })
    }

    /// The step that has been under way for longest, and how many others are.
    pub fn oldest(&self) -> Option<(Flight<'_>, usize)> {
        Some((self.flights().min_by_key(|flight| (flight.since, flight.address))?, self.in_flight.len() - 1))
    }
}
