//! One member, through planning, review and apply.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Change, Log, is_error};
use crate::{
    plan::{Counts, Deferral, Diagnostic, MemberPlan, Mode},
    run::{HeldLock, LockView, MemberInfo, MemberOutcome, Progress, StateView, Status, Step, StoredView, Work},
};

/// The one word that sums a member up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unplanned,
    Planning,
    /// Its share of the plan has not arrived yet.
    Planned,
    Unchanged,
    Changing,
    Deferred,
    Waiting,
    Applying,
    Applied,
    Failed,
    Partial,
    NotStarted,
}

/// What one round's changes came to.
pub struct Applied {
    pub changes: Vec<Arc<Change>>,
    pub stored: Arc<StoredView>,
}

pub struct Member {
    pub info: MemberInfo,
    pub upstreams: Vec<usize>,
    pub readers: Vec<usize>,
    pub status: Option<Status>,
    pub refreshed: Option<(usize, usize)>,
    pub plan: Option<MemberPlan>,
    pub counts: Counts,
    /// Approving this round would change it.
    pub changing: bool,
    pub seen: bool,
    /// The run's failure names it.
    pub(super) blamed: bool,
    pub work: Work,
    /// `work` includes this round's changes.
    counted: bool,
    /// When its first step began, and when the latest was heard of.
    pub active: Option<(Timestamp, Timestamp)>,
    /// From an apply.
    pub diagnostics: Vec<Diagnostic>,
    pub log: Log,
    pub lock: Option<LockView>,
    pub state: Option<StateView>,
    pub applied: Vec<Applied>,
    pub stored: Option<Arc<StoredView>>,
}

impl Member {
    pub(super) fn new(info: MemberInfo, log: Log) -> Self {
        Self {
            info,
            upstreams: Vec::new(),
            readers: Vec::new(),
            status: None,
            refreshed: None,
            plan: None,
            counts: Counts::default(),
            changing: false,
            seen: false,
            blamed: false,
            work: Work::default(),
            counted: false,
            active: None,
            diagnostics: Vec::new(),
            log,
            lock: None,
            state: None,
            applied: Vec::new(),
            stored: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn deferral(&self) -> Option<&Deferral> {
        self.plan.as_ref()?.deferred.as_ref()
    }

    pub fn held_lock(&self) -> Option<&HeldLock> {
        match &self.lock {
            Some(LockView::Held(held)) => Some(held),
            _ => None,
        }
    }

    pub fn guards_kept_state(&self) -> bool {
        self.lock.as_ref().is_some_and(LockView::guards_kept_state)
    }

    pub fn has_write_trouble(&self) -> bool {
        matches!(self.state, Some(StateView::NotWritten { .. } | StateView::Retrying { .. }))
    }

    pub fn plan_diagnostics(&self) -> &[Diagnostic] {
        self.plan.as_ref().map_or(&[], |plan| &plan.diagnostics)
    }

    pub fn first_error(&self) -> Option<&Diagnostic> {
        self.diagnostics.iter().chain(self.plan_diagnostics()).find(|diagnostic| is_error(diagnostic))
    }

    pub fn destroys(&self) -> bool {
        self.counts.delete + self.counts.replace > 0
    }

    pub fn standing(&self) -> Standing {
        match &self.status {
            Some(Status::Applied) => Standing::Applied,
            _ if self.plan.as_ref().is_some_and(MemberPlan::failed) => Standing::Failed,
            Some(Status::Failed) => Standing::Failed,
            Some(Status::Partial) => Standing::Partial,
            _ if self.blamed => Standing::Failed,
            Some(Status::Planning) => Standing::Planning,
            _ if self.deferral().is_some() => Standing::Deferred,
            Some(Status::Waiting) => Standing::Waiting,
            Some(Status::Applying) => Standing::Applying,
            Some(Status::NotStarted { .. }) => Standing::NotStarted,
            _ if self.changing && !self.counted => Standing::Changing,
            _ if !self.applied.is_empty() && (self.work.total > 0 || self.changing) => Standing::Applied,
            _ if self.changing => Standing::Waiting,
            Some(Status::NoChanges) => Standing::Unchanged,
            _ if self.plan.is_some() => Standing::Unchanged,
            Some(Status::Planned) => Standing::Planned,
            None => Standing::Unplanned,
        }
    }

    /// From its first step to its last, or to now while it is at work.
    pub fn span(&self, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let (first, latest) = self.active?;
        Some((first, if self.work.is_idle() && self.status != Some(Status::Applying) { latest } else { now }))
    }

    pub(super) fn leave_round(&mut self) {
        if self.plan.take().is_some() && !self.changing {
            self.status = Some(Status::NoChanges);
        }
        self.counts = Counts::default();
        self.changing = false;
    }

    pub(super) fn enter_round(&mut self, plan: &MemberPlan, mode: Mode) {
        self.counts = plan.slice.counts();
        self.changing = plan.deferred.is_none() && plan.slice.has_changes(mode);
        self.plan = Some(plan.clone());
        self.status = self.status.take().filter(|status| matches!(status, Status::NotStarted { .. }));
        self.seen = false;
        self.counted = false;
    }

    pub(super) fn begin_apply(&mut self) {
        let Some(plan) = self.plan.as_ref().filter(|_| self.changing && !self.counted) else { return };
        self.counted = true;
        self.work.expect(&plan.slice);
    }

    pub(super) fn set_status(&mut self, status: Status, now: Timestamp) {
        if status == Status::Applied {
            self.work.complete();
            self.active.get_or_insert((now, now));
        }
        self.status = Some(status);
    }

    /// Answers when a step that ends had begun.
    pub(super) fn track(
        &mut self,
        address: &str,
        step: Step,
        progress: &Progress,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.active.get_or_insert((now, now)).1 = now;
        self.work.track(address, step, progress, now)
    }

    pub(super) fn halt(&mut self) {
        self.work.halt();
        self.status.take_if(|status| *status == Status::Planning);
    }

    pub(super) fn conclude(&mut self, outcome: MemberOutcome, now: Timestamp) {
        let status = match outcome {
            MemberOutcome::Applied => Status::Applied,
            MemberOutcome::NoChanges => Status::NoChanges,
            MemberOutcome::Failed => Status::Failed,
            MemberOutcome::Partial => Status::Partial,
            MemberOutcome::NotStarted if matches!(self.status, Some(Status::NotStarted { .. })) => return,
            MemberOutcome::NotStarted => Status::NotStarted { because: "the run ended first".to_owned() },
        };
        self.set_status(status, now);
    }
}
