//! What a run has done so far, on its way to becoming the report.

use indexmap::IndexMap;
use jiff::Timestamp;

use super::{
    ApprovalRecord, Failure, MemberOutcome, MemberReport, Outcome, ReleaseRecord, Report, Stage, StateFate, Tally,
    home::FORMAT,
    session::{Halt, Session},
};
use crate::name::MemberName;

#[derive(Default)]
pub struct Ledger {
    pub members: IndexMap<MemberName, MemberReport>,
    pub approvals: Vec<ApprovalRecord>,
    pub releases: Vec<ReleaseRecord>,
}

impl Ledger {
    pub fn member(&mut self, name: &MemberName) -> &mut MemberReport {
        self.members.entry(name.clone()).or_insert_with(|| MemberReport {
            name: name.clone(),
            round: None,
            alone: None,
            status: MemberOutcome::NotStarted,
            planned: Tally::default(),
            done: Tally::default(),
            state: StateFate::Unchanged,
            serial: None,
            kept: None,
            lock_held: false,
            error: None,
            outputs: IndexMap::new(),
            resources: Vec::new(),
            tainted: Vec::new(),
            to_import: Vec::new(),
        })
    }
}

impl Session {
    pub fn note(&self, member: &MemberName, update: impl FnOnce(&mut MemberReport)) {
        update(self.ledger.borrow_mut().member(member));
    }

    pub fn report(&self, ended: Result<(), Halt>) -> Report {
        let mut ledger = self.ledger.borrow_mut();
        if let Err(Halt::Failed(Failure { member: Some(member), message, .. })) = &ended {
            ledger.member(member).error.get_or_insert_with(|| message.clone());
        }
        let outcome = match &ended {
            _ if ledger.members.values().any(|member| member.state == StateFate::NotWritten) => Outcome::Unwritten,
            Ok(()) => Outcome::Done,
            Err(Halt::Failed(_)) => Outcome::Failed,
            Err(Halt::Unapproved) => Outcome::ChangesRemain,
            Err(Halt::Stopped) if self.control.interrupt.is_cancelled() => Outcome::Interrupted,
            Err(Halt::Stopped) if !ledger.approvals.is_empty() => Outcome::ChangesRemain,
            Err(Halt::Stopped) if self.control.declined.get() => Outcome::Declined,
            Err(Halt::Stopped) => Outcome::Interrupted,
        };
        Report {
            format: FORMAT,
            ok: outcome == Outcome::Done,
            outcome,
            run: self.id.clone(),
            who: self.lock.who.clone(),
            started: self.started,
            finished: Timestamp::now(),
            approvals: ledger.approvals.clone(),
            releases: ledger.releases.clone(),
            failure: if let Err(Halt::Failed(failure)) = ended { Some(failure) } else { None },
            members: ledger.members.values().cloned().collect(),
        }
    }
}

/// The report of an engine that panicked, or whose thread did not start.
pub fn crashed(error: Option<std::io::Error>) -> Report {
    let message = error.map_or("tfcompose itself failed".into(), |error| format!("cannot start the run: {error}"));
    Report {
        format: FORMAT,
        ok: false,
        outcome: Outcome::Unwritten,
        run: String::new(),
        who: String::new(),
        started: Timestamp::now(),
        finished: Timestamp::now(),
        approvals: Vec::new(),
        releases: Vec::new(),
        failure: Some(Failure::new(Stage::Write, message).hint("run `tfcompose recover`")),
        members: Vec::new(),
    }
}
