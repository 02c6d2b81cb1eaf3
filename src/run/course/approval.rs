//! From a plan on show to its apply: what an approval covers, and the checks that it still holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Course, Proposal, stale};
use crate::{
    estate::{MemberId, Moment},
    plan::{Plan, Severity, text::one_line},
    run::{
        Approval, ApprovalRecord, Event, Failure, MemberAddress, MemberOutcome, NoticeKind, Purpose, Refusal, Stage,
        StateFate, Status,
        apply::{self, tally},
        hooks,
        prepare::Run,
        recovery,
        round::{Manifest, saved},
        session::{Halt, Session, describe},
        vault::LockFailure,
    },
};

impl Course<'_> {
    /// Shows the plan, and answers whether the run goes on to apply it.
    pub(super) async fn present(
        &self,
        run: &Run,
        Proposal { round, manifest, digest }: &Proposal,
    ) -> Result<bool, Halt> {
        let (session, estate) = (self.session, run.estate());
        let (is_first, has_changes) = (session.round.get() == 1, round.applying().next().is_some());
        let is_restored = is_first
            && matches!(self.purpose, Purpose::Apply(Approval::Saved(_)) | Purpose::Review { saved: Some(_), .. });
        if !is_first
            && (has_changes || round.has_errors())
            && matches!(self.purpose, Purpose::Apply(Approval::Digest(_) | Approval::Saved(_)))
        {
            round
                .applying()
                .for_each(|id| session.note(&estate[id].name, |report| report.status = unfinished(report.status)));
            for MemberAddress { member, address } in
                run.options.replaces.iter().filter(|given| run.has_applied(&given.member))
            {
                let text = format!("{member}:{address} is replaced; leave its --replace out of the next plan");
                session.notice(NoticeKind::Info, one_line(&text));
            }
            return Err(Halt::Unapproved);
        }
        if !round.has_errors() && !is_restored {
            round.check_addresses(run)?;
        }
        if is_first && !self.is_review() {
            run.mention_missing_locks(round.applying());
        }
        let plan = Arc::new(round.review(run, digest.clone()));
        for (member, (&id, entry)) in plan.members.iter().zip(&round.entries) {
            let is_settled = !entry.changes && entry.deferred.is_none() && !member.failed();
            session.note(&member.name, |report| {
                report.round = report.round.or(entry.deferred.is_none().then_some(plan.round));
                report.planned += tally(entry.share(id).filter(|_| entry.applies()));
                report.status = match report.status {
                    _ if member.failed() => MemberOutcome::Failed,
                    MemberOutcome::NotStarted if is_settled => MemberOutcome::NoChanges,
                    status if is_settled => status,
                    status => unfinished(status),
                };
            });
        }
        // A later round that only confirms that nothing is left needs no review.
        if is_first || has_changes || round.has_errors() {
            session.emit(Event::Planned(plan.clone()));
        }
        for (member, entry) in plan.members.iter().zip(round.entries.values()) {
            let was_applied = session
                .ledger
                .borrow()
                .members
                .get(&member.name)
                .is_some_and(|report| report.status == MemberOutcome::Applied);
            let status = match () {
                () if member.failed() => Status::Failed,
                () if entry.changes || entry.deferred.is_some() => Status::Planned,
                () if was_applied => Status::Applied,
                () => Status::NoChanges,
            };
            session.status(&member.name, status);
        }
        first_error(session, &plan)?;
        if !is_restored && (is_first || has_changes) {
            session.unless_stopped(round.run_after_plan_hooks(run)).await?;
        }
        match self.purpose {
            Purpose::Plan { out, plan_json } => {
                manifest.remember(run, digest);
                plan_json.iter().try_for_each(|dir| round.write_plan_json(run, dir))?;
                out.iter()
                    .try_for_each(|path| saved::write(path, run, round, manifest, digest))
                    .map_err(|error| session.failure(error))?;
                Ok(false)
            }
            Purpose::Apply(Approval::Digest(approved)) if is_first && approved != digest => {
                let changes = Manifest::recall(run, approved)
                    .map(|old| old.changes(manifest))
                    .filter(|changes| !changes.is_empty());
                let unknown = "the changes, a source file, a variable, a state, a dependency lock or the binary differ";
                let lines = changes
                    .unwrap_or_else(|| vec![unknown.into()])
                    .into_iter()
                    .chain([format!("its digest is now {digest}, not {approved}")]);
                Err(stale(session, &Vec::from_iter(lines)).into())
            }
            Purpose::Review { read_only, .. } => Ok(has_changes && !read_only),
            _ => Ok(true),
        }
    }

    /// Waits for the approval, then makes sure that what was reviewed is what applies.
    async fn secure(&mut self, run: &Run, proposal: &Proposal) -> Result<(), Halt> {
        let (session, round) = (self.session, &proposal.round);
        let has_changes = round.applying().next().is_some();
        loop {
            if has_changes && matches!(self.purpose, Purpose::Review { .. } | Purpose::Apply(Approval::Ask)) {
                session.control.applying.set(false);
                session.enter(Stage::Review);
                if !session.control.approval_of(&proposal.digest).await {
                    return Err(Halt::Stopped);
                }
            } else if session.control.stop.is_cancelled() {
                return Err(Halt::Stopped);
            }
            match self.take_exclusive() {
                Err(busy) if self.is_review() => {
                    session.notice(NoticeKind::Error, busy);
                    continue;
                }
                taken => taken?,
            }
            match self.lock(run, round.undeferred()).await {
                Ok(()) => break,
                Err(LockFailure::Held(member, holder)) if self.is_review() => {
                    self.exclusive = None;
                    session.emit(Event::Refused(Refusal::Locked { member, holder }));
                }
                Err(failure) => return Err(self.refused(failure)),
            }
        }
        session.control.applying.set(true);
        run.pull().await?;
        let mut changes = match run.reread() {
            Ok(estate) => proposal.manifest.changes(&Manifest::take(run, &estate).cut_down_to(&proposal.manifest)),
            Err(failure) => vec![failure.to_string()],
        };
        if !(recovery::abandoned(session)?.is_empty() && recovery::kept(&run.vault, run.involved()).await?.is_empty()) {
            changes.push("another run has left states unwritten".into());
        }
        if changes.is_empty() {
            return Ok(());
        }
        let failure = stale(session, &changes);
        if self.is_review() {
            session.emit(Event::Refused(Refusal::Stale(changes)));
        }
        Err(failure.into())
    }

    /// Answers with the members that must finish in another round.
    pub(super) async fn carry_out(&mut self, run: &Run, proposal: &Proposal) -> Result<BTreeSet<MemberId>, Halt> {
        let (session, round, estate) = (self.session, &proposal.round, run.estate());
        self.secure(run, proposal).await?;
        let applying: BTreeSet<_> = round.applying().collect();
        if !applying.is_empty() {
            let (who, digest) = (session.lock.who.clone(), proposal.digest.clone());
            session.ledger.borrow_mut().approvals.push(ApprovalRecord {
                round: session.round.get(),
                digest,
                who,
                at: Timestamp::now(),
            });
            session.enter(Stage::Apply);
            let hooks = hooks::run_all(session, &estate, applying.iter().copied(), Moment::BeforeApply);
            session.control.interrupt.run_until_cancelled(hooks).await.ok_or(Halt::Stopped)??;
        }
        let applied = apply::apply(run, round).await;
        // A headless run keeps the locks of those that it knows will need another round.
        let is_done =
            |id: &MemberId| self.is_review() || round.entries.get(id).is_none_or(|entry| entry.deferred.is_none());
        run.vault.unlock(run.selected.iter().copied().filter(is_done)).await;
        if self.is_review() {
            self.exclusive = None;
        }
        let reports: BTreeMap<_, _> = applying
            .iter()
            .map(|id| (*id, session.ledger.borrow().members.get(&estate[*id].name).map(|own| (own.status, own.state))))
            .collect();
        let is_finished = |id: &MemberId| {
            reports[id]
                .is_some_and(|(status, state)| status == MemberOutcome::Applied && state != StateFate::NotWritten)
        };
        let hooks = hooks::run_after_apply(session, &estate, applying.iter().copied().filter(is_finished));
        let hooked = session.control.interrupt.run_until_cancelled(hooks).await.ok_or(Halt::Stopped);
        let postponed = applied?;
        hooked??;
        Ok(postponed)
    }
}

/// The outcome of a member that has changes left.
fn unfinished(so_far: MemberOutcome) -> MemberOutcome {
    if matches!(so_far, MemberOutcome::Applied | MemberOutcome::Partial) {
        MemberOutcome::Partial
    } else {
        MemberOutcome::NotStarted
    }
}

fn first_error(session: &Session, plan: &Plan) -> Result<(), Failure> {
    let mut first = None;
    for member in &plan.members {
        let Some(error) = member.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error) else {
            continue;
        };
        session.note(&member.name, |report| report.error = Some(describe(error)));
        first.get_or_insert_with(|| Failure::new(Stage::Plan, describe(error)).of(&member.name));
    }
    let hint = if plan.round == 1 {
        "nothing was applied; correct it and plan again"
    } else {
        "earlier rounds are applied; correct it and plan again"
    };
    first.map_or(Ok(()), |failure| Err(failure.hint(hint)))
}
