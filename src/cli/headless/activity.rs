//! What a run is doing now, gathered from its events.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use jiff::Timestamp;

use crate::{
    name::MemberName,
    run::{Event, Stage, Status, Work},
};

pub struct Activity {
    pub stage: Stage,
    since: Instant,
    /// Objects refreshed and objects stored, by member.
    refreshed: HashMap<MemberName, (usize, usize)>,
    /// The members with approved work in this round.
    pub members: IndexMap<MemberName, Member>,
}

#[derive(Default)]
pub struct Member {
    pub work: Work,
    pub status: Option<Status>,
}

pub fn since(start: Timestamp) -> Duration {
    Timestamp::now().duration_since(start).try_into().unwrap_or_default()
}

impl Activity {
    pub fn new() -> Self {
        Self { stage: Stage::Discover, since: Instant::now(), refreshed: HashMap::new(), members: IndexMap::new() }
    }

    pub fn in_stage(&self) -> Duration {
        self.since.elapsed()
    }

    /// Done and total: refreshed objects while planning, changes afterwards.
    pub fn progress(&self) -> (usize, usize) {
        let add = |sum: (usize, usize), part: (usize, usize)| (sum.0 + part.0, sum.1 + part.1);
        match self.stage {
            Stage::Plan => self.refreshed.values().copied().fold((0, 0), add),
            Stage::Apply | Stage::Stopping => {
                self.members.values().map(|member| (member.work.done, member.work.total)).fold((0, 0), add)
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
                    || self.members.get(member).is_some_and(|member| member.status.as_ref() == Some(status))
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
                let members = approved.map(|planned| {
                    let mut member = Member::default();
                    member.work.expect(&planned.slice);
                    (planned.name.clone(), member)
                });
                self.members = members.collect();
            }
            Event::Status { member, status } => {
                let member = self.members.get_mut(member)?;
                member.status = Some(status.clone());
                match status {
                    Status::Applied => member.work.complete(),
                    // A failed member's other operations go on.
                    Status::Applying | Status::Failed => {}
                    _ => member.work.halt(),
                }
            }
            Event::Operation { member, address, step, progress } => {
                let work = &mut self.members.entry(member.clone()).or_default().work;
                return work.track(address, *step, progress, Timestamp::now()).map(since);
            }
            _ => {}
        }
        None
    }
}
