//! What a run is doing now, gathered from its events.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use indexmap::IndexMap;

use crate::{
    name::MemberName,
    run::{Event, Progress, Stage, Status, Step},
};

pub struct Activity {
    pub stage: Stage,
    since: Instant,
    /// Objects refreshed and objects stored, by member.
    refreshed: HashMap<MemberName, (usize, usize)>,
    /// The members with approved work in this round.
    pub members: IndexMap<MemberName, Work>,
}

#[derive(Default)]
pub struct Work {
    pub done: usize,
    pub total: usize,
    pub in_flight: HashMap<(String, Step), Instant>,
    pub status: Option<Status>,
}

impl Work {
    /// Longest first.
    pub fn operations(&self) -> Vec<(&str, Step, Duration)> {
        let mut operations: Vec<_> = self.in_flight.iter().collect();
        operations.sort_by_key(|&(_, started)| started);
        operations.into_iter().map(|((address, step), started)| (address.as_str(), *step, started.elapsed())).collect()
    }
}

impl Activity {
    pub fn new() -> Self {
        Self { stage: Stage::Discover, since: Instant::now(), refreshed: HashMap::new(), members: IndexMap::new() }
    }

    pub fn in_stage(&self) -> Duration {
        self.since.elapsed()
    }

    /// Done and total: refreshed objects while planning, steps afterwards.
    pub fn progress(&self) -> (usize, usize) {
        let add = |sum: (usize, usize), part: (usize, usize)| (sum.0 + part.0, sum.1 + part.1);
        match self.stage {
            Stage::Plan => self.refreshed.values().copied().fold((0, 0), add),
            Stage::Apply | Stage::Stopping => {
                self.members.values().map(|work| (work.done, work.total)).fold((0, 0), add)
            }
            _ => (0, 0),
        }
    }

    /// Whether the event tells only what is known already, from an earlier one or from the plan.
    pub fn is_repeated_by(&self, event: &Event) -> bool {
        match event {
            Event::Stage { stage, .. } => *stage == self.stage,
            Event::Status { member, status } => {
                self.stage == Stage::Plan
                    || self.members.get(member).is_some_and(|work| work.status.as_ref() == Some(status))
            }
            _ => false,
        }
    }

    /// Answers how long the operation took that this event ends.
    pub fn note(&mut self, event: &Event) -> Option<Duration> {
        match event {
            Event::Stage { stage, .. } if *stage != self.stage => (self.stage, self.since) = (*stage, Instant::now()),
            Event::Refreshed { member, done, total } => drop(self.refreshed.insert(member.clone(), (*done, *total))),
            Event::Planned(plan) => {
                self.refreshed.clear();
                let approved = plan.members.iter().filter(|member| member.deferred.is_none());
                let work = approved.map(|member| {
                    let changes = member.slice.resources.iter().chain(&member.slice.invocations);
                    let total = changes.map(|change| Step::of(change.action).len()).sum();
                    (member.name.clone(), Work { total, ..Work::default() })
                });
                self.members = work.collect();
            }
            Event::Status { member, status } => {
                let work = self.members.get_mut(member)?;
                work.status = Some(status.clone());
                if *status == Status::Applied {
                    work.done = work.total;
                }
                // A failed member's other operations go on.
                if !matches!(status, Status::Applying | Status::Failed) {
                    work.in_flight.clear();
                }
            }
            Event::Operation { member, address, step, progress } => {
                let work = self.members.entry(member.clone()).or_default();
                let operation = (address.clone(), *step);
                if *progress == Progress::Started {
                    work.in_flight.insert(operation, Instant::now());
                    return None;
                }
                work.done = work.total.min(work.done + usize::from(*progress != Progress::Failed));
                return work.in_flight.remove(&operation).map(|started| started.elapsed());
            }
            _ => {}
        }
        None
    }
}
