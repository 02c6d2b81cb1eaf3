//! What the engine has said so far. Knows nothing of keys or panes.

mod changes;
mod log;
mod member;
mod search;

use std::{collections::HashMap, sync::Arc};

pub use changes::{Change, Filter, Item, Part};
use jiff::Timestamp;
pub use log::{Log, LogLine, Said};
pub use member::{Applied, Member, Standing};
pub use search::{Haystack, Search};

use crate::{
    name::MemberName,
    plan::{Counts, Diagnostic, Plan, Severity},
    run::{Event, Failure, MemberReport, Overview, Refusal, Report, Stage, Unfinished},
};

const LINES_PER_MEMBER: usize = 500;
const LINES_IN_ALL: usize = 10_000;

#[derive(Clone, Debug)]
pub enum Phase {
    Planning(Stage),
    Review,
    /// From the approval until the round is written.
    Applying(Stage),
    Finished(Arc<Report>),
}

/// What the detail is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    All,
    Member(usize),
}

impl Scope {
    pub fn member(self) -> Option<usize> {
        match self {
            Self::All => None,
            Self::Member(index) => Some(index),
        }
    }

    pub fn covers(self, member: usize) -> bool {
        self.member().is_none_or(|index| index == member)
    }
}

pub struct Run {
    pub overview: Option<Arc<Overview>>,
    /// The selected ones, upstreams first.
    pub members: Vec<Member>,
    by_name: HashMap<MemberName, usize>,
    pub phase: Phase,
    pub round: u32,
    pub plan: Option<Arc<Plan>>,
    /// By member; within one, deletes and replacements first.
    pub changes: Arc<[Arc<Change>]>,
    /// The positions in `changes` of the deletes and replacements.
    pub destructive: Vec<usize>,
    /// Without the forecasts of deferred members.
    pub totals: Counts,
    pub planning_since: Timestamp,
    pub applying_since: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub log: Log,
    /// From an apply, and about no one member.
    pub diagnostics: Vec<Diagnostic>,
    /// What changed under a plan whose approval was refused.
    pub stale: Vec<String>,
    pub unfinished: Vec<Unfinished>,
    /// Rises with every event but the frequent ones, which only the log and the members show.
    pub revision: u64,
}

impl Run {
    pub fn new(now: Timestamp) -> Self {
        Self {
            overview: None,
            members: Vec::new(),
            by_name: HashMap::new(),
            phase: Phase::Planning(Stage::Discover),
            round: 1,
            plan: None,
            changes: Arc::default(),
            destructive: Vec::new(),
            totals: Counts::default(),
            planning_since: now,
            applying_since: None,
            finished_at: None,
            log: Log::new(LINES_IN_ALL),
            diagnostics: Vec::new(),
            stale: Vec::new(),
            unfinished: Vec::new(),
            revision: 0,
        }
    }

    /// Forgets all but the locks, which the engine reports only when they change.
    pub fn restart(&mut self, overview: Option<Arc<Overview>>, now: Timestamp) {
        let old = std::mem::replace(self, Self { revision: self.revision + 1, ..Self::new(now) });
        let selected = overview.iter().flat_map(|overview| &overview.members).filter(|info| info.selected);
        self.members = selected.map(|info| Member::new(info.clone(), Log::new(LINES_PER_MEMBER))).collect();
        self.by_name = self.members.iter().enumerate().map(|(at, member)| (member.info.name.clone(), at)).collect();
        for reader in 0..self.members.len() {
            let info = &self.members[reader].info;
            let mut upstreams: Vec<usize> =
                info.reads.iter().chain(&info.after).filter_map(|name| self.find(name)).collect();
            upstreams.sort_unstable();
            upstreams.dedup();
            for &upstream in &upstreams {
                self.members[upstream].readers.push(reader);
            }
            self.members[reader].upstreams = upstreams;
        }
        for earlier in old.members {
            self.update(&earlier.info.name, |member| member.lock = earlier.lock);
        }
        self.overview = overview;
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn in_scope(&self, scope: Scope) -> impl Iterator<Item = (usize, &Member)> + Clone {
        self.members.iter().enumerate().filter(move |(index, _)| scope.covers(*index))
    }

    pub fn names<'a>(&'a self, members: &'a [usize]) -> impl Iterator<Item = &'a str> {
        members.iter().map(|&index| self.members[index].name())
    }

    pub fn changes_in(&self, scope: Scope) -> &[Arc<Change>] {
        let Scope::Member(member) = scope else { return &self.changes };
        let start = self.changes.partition_point(|change| change.member < member);
        &self.changes[start..self.changes.partition_point(|change| change.member <= member)]
    }

    pub fn report(&self) -> Option<&Report> {
        match &self.phase {
            Phase::Finished(report) => Some(report),
            _ => None,
        }
    }

    pub fn member_reports(&self, scope: Scope) -> impl Iterator<Item = (usize, &MemberReport)> {
        let reports = self.report().into_iter().flat_map(|report| &report.members);
        reports.filter_map(move |report| Some((self.find(&report.name).filter(|at| scope.covers(*at))?, report)))
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.report()?.failure.as_ref()
    }

    /// The stage at which the engine is busy.
    pub fn working(&self) -> Option<Stage> {
        match self.phase {
            Phase::Planning(stage) | Phase::Applying(stage) => Some(stage),
            Phase::Review | Phase::Finished(_) => None,
        }
    }

    /// Whether this round is one of several.
    pub fn has_rounds(&self) -> bool {
        self.round > 1 || self.members.iter().any(|member| member.deferral().is_some())
    }

    pub fn is_applying(&self) -> bool {
        matches!(self.phase, Phase::Applying(_))
    }

    /// Changes done, and changes approved.
    pub fn progress(&self) -> (usize, usize) {
        self.members.iter().fold((0, 0), |(done, total), member| (done + member.work.done, total + member.work.total))
    }

    pub fn take(&mut self, event: Event, now: Timestamp) {
        if !matches!(event, Event::Operation { .. } | Event::Log { .. } | Event::Refreshed { .. }) {
            self.revision += 1;
        }
        match event {
            Event::Started(_) => self.restart(self.overview.clone(), now),
            Event::Estate(overview) => self.restart(Some(overview), now),
            Event::Unfinished(runs) => self.unfinished = runs,
            Event::Stage { round, stage } => self.enter(round, stage, now),
            Event::Status { member, status } => self.update(&member, |member| member.set_status(status, now)),
            Event::Refreshed { member, done, total } => {
                self.update(&member, |member| member.refreshed = Some((done, total)));
            }
            Event::Planned(plan) => self.adopt(plan),
            Event::Refused(Refusal::Stale(reasons)) => self.stale = reasons,
            Event::Operation { member, address, step, progress } => {
                let Some(index) = self.find(&member) else { return };
                let since = self.members[index].track(&address, step, &progress, now);
                self.say(index, now, Said::Step { address, step, progress, since });
            }
            Event::Log { member, origin, line } => {
                if let Some(index) = self.find(&member) {
                    self.say(index, now, Said::output(origin, line));
                }
            }
            Event::Diagnostic { member, diagnostic } => match member.and_then(|name| self.find(&name)) {
                Some(index) => {
                    self.say(index, now, Said::Diagnostic(Box::new(diagnostic.clone())));
                    self.members[index].diagnostics.push(diagnostic);
                }
                None => self.diagnostics.push(diagnostic),
            },
            Event::Lock { member, lock } => self.update(&member, |member| member.lock = Some(lock)),
            Event::State { member, state } => self.update(&member, |member| member.state = Some(state)),
            Event::Applied { member, stored } => {
                let Some(index) = self.find(&member) else { return };
                let changes = self.changes_in(Scope::Member(index)).to_vec();
                self.members[index].applied.push(Applied { changes, stored });
                self.members[index].stored = None;
            }
            Event::Stored { member, stored } => self.update(&member, |member| member.stored = Some(stored)),
            Event::Finished(report) => self.finish(report, now),
            Event::MissingVariables(_) | Event::Notice { .. } | Event::Refused(Refusal::Locked { .. }) => {}
        }
    }

    fn update(&mut self, name: &MemberName, change: impl FnOnce(&mut Member)) {
        if let Some(index) = self.find(name) {
            change(&mut self.members[index]);
        }
    }

    fn say(&mut self, member: usize, at: Timestamp, said: Said) {
        let line = Arc::new(LogLine { at, member, said });
        self.members[member].log.push(line.clone());
        self.log.push(line);
    }

    fn enter(&mut self, round: u32, stage: Stage, now: Timestamp) {
        let approved = self.is_applying() && round == self.round;
        if round != self.round {
            self.planning_since = now;
        }
        self.round = round;
        self.finished_at = None;
        self.phase = match stage {
            Stage::Review => Phase::Review,
            Stage::Apply | Stage::Stopping | Stage::Write => Phase::Applying(stage),
            Stage::Lock | Stage::Pull | Stage::Init if approved => Phase::Applying(stage),
            _ => Phase::Planning(stage),
        };
        if stage == Stage::Recover {
            self.unfinished.clear();
        }
        if stage == Stage::Apply {
            self.applying_since.get_or_insert(now);
            self.members.iter_mut().for_each(Member::begin_apply);
        }
    }

    fn adopt(&mut self, plan: Arc<Plan>) {
        // A later round that finds nothing leaves the applied plan on show.
        let settled = plan.round > 1 && !plan.has_changes() && !plan.has_errors();
        if !settled {
            self.members.iter_mut().for_each(Member::leave_round);
        }
        for planned in &plan.members {
            self.update(&planned.name, |member| match settled && member.deferral().is_none() {
                true => member.status = None,
                false => member.enter_round(planned, plan.mode),
            });
        }
        self.changes = Change::all(&self.members);
        self.destructive = (0..self.changes.len()).filter(|&at| self.changes[at].destroys()).collect();
        self.totals = Counts::default();
        for change in self.changes.iter().filter(|change| !change.forecast) {
            if let (Part::Resource, Item::Resource(resource)) = (change.part, change.item()) {
                self.totals.record(resource);
            }
        }
        if !settled {
            self.plan = Some(plan);
        }
    }

    fn finish(&mut self, report: Arc<Report>, now: Timestamp) {
        self.members.iter_mut().for_each(Member::halt);
        if self.applying_since.is_some() {
            for reported in &report.members {
                self.update(&reported.name, |member| member.conclude(reported.status, now));
            }
        }
        if let Some(name) = report.failure.as_ref().and_then(|failure| failure.member.as_ref()) {
            self.update(name, |member| member.blamed = true);
        }
        self.finished_at = Some(now);
        self.phase = Phase::Finished(report);
    }
}

pub fn is_error(diagnostic: &Diagnostic) -> bool {
    diagnostic.severity == Severity::Error
}
