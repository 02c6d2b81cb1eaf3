//! The course of one run: discover, recover, lock and pull, then plan, approve and apply until all has settled.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{
    Approval, ApprovalRecord, Event, Failure, MemberOutcome, NoticeKind, Options, Purpose, Refusal, Stage, Status,
    apply::{self, tally},
    hooks,
    prepare::{self, Run},
    recovery,
    round::{
        self, Manifest, Round,
        saved::{self, Saved},
    },
    session::{Halt, Session, describe},
    settling::Settling,
    setup::{self, Setup},
    vault::{LockFailure, Vault},
};
use crate::{
    estate::{MemberId, Moment},
    plan::{Digest, Plan, Severity},
    tool::Flavor,
};

pub struct Course<'a> {
    session: &'a Rc<Session>,
    purpose: &'a Purpose,
    current: &'a watch::Sender<Option<Rc<Run>>>,
    /// Held for as long as this run may change states.
    exclusive: Option<File>,
    saved: Option<Saved>,
}

/// A round with all that its approval rests on.
struct Proposal {
    round: Round,
    manifest: Manifest,
    digest: Digest,
}

fn stale(session: &Session, changes: &[String]) -> Failure {
    let list: String = changes.iter().take(20).map(|line| format!("\n  {line}")).collect();
    session.failure(format!("the plan is stale, and nothing was applied:{list}")).hint("plan and review again")
}

impl<'a> Course<'a> {
    pub fn new(session: &'a Rc<Session>, purpose: &'a Purpose, current: &'a watch::Sender<Option<Rc<Run>>>) -> Self {
        Self { session, purpose, current, exclusive: None, saved: None }
    }

    fn is_review(&self) -> bool {
        matches!(self.purpose, Purpose::Review { .. })
    }

    pub async fn follow(mut self, mut options: Options) -> Result<(), Halt> {
        let session = self.session;
        session.enter(Stage::Discover);
        if let Purpose::Recover { discard } = self.purpose {
            return self.only_recover(&options, discard).await;
        }
        if let Purpose::Apply(Approval::Saved(path)) | Purpose::Review { saved: Some(path), .. } = self.purpose {
            let saved = Saved::open(path)
                .map_err(|error| session.failure(error).hint("make one with `tfcompose plan --out FILE`"))?;
            if saved.selects_nothing() {
                return Ok(());
            }
            options = saved.options(options, &session.dir);
            self.saved = Some(saved);
        }
        let mut run = self.begin(&options, self.saved.as_ref().map(Saved::flavor)).await?;
        if let Some(other) = run.rightful_binary().filter(|_| self.saved.is_none()) {
            self.current.send_replace(None);
            drop(run);
            run = self.begin(&options, Some(other)).await?;
        }
        let ended = self.rounds(&run).await;
        let closed = run.vault.close().await;
        run.selected.iter().for_each(|id| run.vault.report(*id));
        round::remember_settled(&run);
        run.work.sweep();
        ended.and(closed.map_err(Halt::from))
    }

    fn take_exclusive(&mut self) -> Result<(), Failure> {
        let session = self.session;
        if self.exclusive.is_none() {
            let taken = session
                .home
                .try_exclusive()
                .map_err(|error| session.failure(format!("cannot write in .tfcompose: {error}")))?;
            let busy = || {
                session.failure("another tfcompose is already applying in this estate").hint("wait for it to finish")
            };
            self.exclusive = Some(taken.ok_or_else(busy)?);
        }
        Ok(())
    }

    /// Up to the first reading of the states, which takes no lock.
    async fn begin(&mut self, options: &Options, sign: Option<Flavor>) -> Result<Rc<Run>, Halt> {
        let session = self.session;
        let mut setting = Setup::setting(options, session, sign)?;
        self.saved.iter().for_each(|saved| saved.complete(&mut setting));
        let (mut setup, tool) = session.unless_stopped(Setup::with_tool(setting, session)).await?;
        if tool.flavor == Flavor::Terraform && !options.excludes.is_empty() {
            return Err(session
                .failure("--exclude needs OpenTofu; Terraform has no such option")
                .hint("use --target instead")
                .into());
        }
        if matches!(self.purpose, Purpose::Apply(_)) {
            self.take_exclusive()?;
        }
        session.enter(Stage::Init);
        session.unless_stopped(prepare::initialise(&mut setup, &tool, options, session)).await?;
        let run = Rc::new(Run::new(session, options.clone(), setup, tool, self.purpose)?);
        run.announce();
        self.current.send_replace(Some(run.clone()));
        self.recover_first(&run).await?;
        // The dashboard plans what it can, and lets the operator drop a broken member.
        if !self.is_review() {
            setup::check(&run.estate(), &run.selected, session)
                .map_err(|failure| Failure { stage: Stage::Discover, ..failure })?;
        }
        run.check_variables()?;
        session.enter(Stage::Pull);
        session.unless_stopped(run.pull(&run.involved())).await?;
        Ok(run)
    }

    async fn only_recover(&mut self, options: &Options, discard: &[crate::name::MemberName]) -> Result<(), Halt> {
        let session = self.session;
        let Setup { estate, .. } = Setup::read(Setup::setting(options, session, None)?, session)?;
        discard.iter().try_for_each(|name| estate.id(name).map(drop)).map_err(|problem| session.refusal(&problem))?;
        self.take_exclusive()?;
        session.enter(Stage::Recover);
        for abandoned in recovery::abandoned(session)? {
            abandoned.finish(session, &estate, options.write_timeout).await?;
        }
        let vault = Vault::new(session, session.lock.clone(), estate.ids().map(|id| (id, &estate[id], 0)));
        let kept = recovery::kept(&vault, estate.ids()).await?;
        recovery::write_kept(session, &estate, &kept, discard, options.write_timeout).await?;
        Ok(recovery::refuse_stranded(session, &estate)?)
    }

    /// A plan on states that an earlier run has not written would be wrong.
    async fn recover_first(&mut self, run: &Run) -> Result<(), Halt> {
        let (session, estate, patience) = (self.session, run.estate(), run.options.write_timeout);
        let abandoned = recovery::abandoned(session)?;
        let kept = session.unless_stopped(recovery::kept(&run.vault, run.involved())).await?;
        if abandoned.is_empty() && kept.is_empty() {
            return Ok(());
        }
        let kept_summaries = kept.iter().map(|(_, kept)| recovery::kept_summary(kept));
        session.emit(Event::Unfinished(
            abandoned.iter().map(recovery::Abandoned::summary).chain(kept_summaries).collect(),
        ));
        // While we hold these, other runs take them for alive.
        drop(abandoned);
        if self.is_review() {
            session.control.stop.run_until_cancelled(session.control.recover.notified()).await.ok_or(Halt::Stopped)?;
        }
        self.take_exclusive()?;
        session.enter(Stage::Recover);
        for abandoned in recovery::abandoned(session)? {
            abandoned.finish(session, &estate, patience).await?;
        }
        let kept = recovery::kept(&run.vault, run.involved()).await?;
        recovery::write_kept(session, &estate, &kept, &[], patience).await?;
        recovery::refuse_orphans(session)?;
        // The rest of the report is about this run alone.
        session.ledger.borrow_mut().members.clear();
        run.announce();
        self.exclusive.take_if(|_| !matches!(self.purpose, Purpose::Apply(_)));
        Ok(())
    }

    async fn lock(&self, run: &Run, members: impl Iterator<Item = MemberId>) -> Result<(), LockFailure> {
        self.session.enter(Stage::Lock);
        let (alone, composed) = members.partition(|id| run.is_alone(*id));
        run.vault.lock(&composed, &alone, run.lock_timeout()).await
    }

    fn refused(&self, failure: LockFailure) -> Halt {
        match failure {
            LockFailure::Held(member, holder) => LockFailure::explain(&member, &holder, self.session).into(),
            LockFailure::Failed(failure) => failure.into(),
            LockFailure::Stopped => Halt::Stopped,
        }
    }

    async fn rounds(&mut self, run: &Run) -> Result<(), Halt> {
        let session = self.session;
        apply::alone::refuse_errored_states(run)?;
        // The binary locks a missing state in some backends, so it gets a moment to let go.
        let mut confirming = std::pin::pin!(run.confirm_missing_states());
        if let Err(halt) = session.unless_stopped(&mut confirming).await {
            if matches!(halt, Halt::Stopped) {
                let _ = tokio::time::timeout(Duration::from_secs(5), confirming).await;
            }
            return Err(halt);
        }
        let (mut candidates, mut settling) = (run.selected.clone(), Settling::default());
        // An empty selection has a plan too, with a digest that a pipeline can pass on.
        while !candidates.is_empty() || session.round.get() == 1 {
            if matches!(self.purpose, Purpose::Apply(_)) {
                self.lock(run, candidates.iter().copied()).await.map_err(|failure| self.refused(failure))?;
                session.unless_stopped(run.repull()).await?;
            }
            run.check_destroy()?;
            session.enter(Stage::Plan);
            let proposal = match self.saved.take() {
                Some(saved) => session.unless_stopped(restore(run, saved)).await?,
                None => session.unless_stopped(self.propose(run, candidates)).await?,
            };
            if !self.present(run, &proposal).await? {
                return Ok(());
            }
            let before = run.states();
            let applied = self.carry_out(run, &proposal).await;
            session.control.applying.set(false);
            if applied.is_err() {
                let because = "its round was not reached".to_owned();
                let deferred = proposal.round.entries.iter().filter(|(_, entry)| entry.deferred.is_some());
                deferred.for_each(|(id, _)| {
                    session.status(&run.estate()[*id].name, Status::NotStarted { because: because.clone() })
                });
            }
            applied?;
            candidates = settling.next(run, &proposal.round, &proposal.manifest, &before)?;
            if !candidates.is_empty() && session.control.stop.is_cancelled() {
                return Err(Halt::Stopped);
            }
            session.round.set(session.round.get() + 1);
        }
        Ok(())
    }

    async fn propose(&self, run: &Run, candidates: BTreeSet<MemberId>) -> Result<Proposal, Failure> {
        if hooks::run_all(self.session, &run.estate(), candidates.iter().copied(), Moment::BeforePlan).await? {
            run.reload()?;
        }
        let round = round::plan(run, candidates).await?;
        round.show(run, matches!(self.purpose, Purpose::Plan { plan_json: Some(_), .. })).await?;
        let manifest = Manifest::take(run, &run.estate());
        Ok(Proposal { digest: manifest.digest(run, &round), round, manifest })
    }

    /// Shows the plan, and answers whether the run goes on to apply it.
    async fn present(&self, run: &Run, Proposal { round, manifest, digest }: &Proposal) -> Result<bool, Halt> {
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
            return Err(Halt::Unapproved);
        }
        if !round.has_errors() && !is_restored {
            round.check_addresses(run)?;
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
        run.repull().await?;
        let mut changes = match run.reread() {
            Ok(estate) => proposal.manifest.changes(&Manifest::take(run, &estate)),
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

    async fn carry_out(&mut self, run: &Run, proposal: &Proposal) -> Result<(), Halt> {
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
            reports[id].is_some_and(|(status, state)| {
                status == MemberOutcome::Applied && state != super::StateFate::NotWritten
            })
        };
        let hooks = hooks::run_all(session, &estate, applying.iter().copied().filter(is_finished), Moment::AfterApply);
        let hooked = session.control.interrupt.run_until_cancelled(hooks).await.ok_or(Halt::Stopped);
        applied?;
        Ok(hooked?.map(drop)?)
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

async fn restore(run: &Run, mut saved: Saved) -> Result<Proposal, Failure> {
    let session = &run.session;
    let unusable = |error| session.failure(error).hint("plan and review again");
    let is_other_binary = saved.manifest().binary != run.tool.to_string();
    if !is_other_binary {
        saved.prepare(run).await.map_err(unusable)?;
    }
    let manifest = Manifest::take(run, &run.estate());
    let changes = saved.manifest().changes(&manifest);
    if !changes.is_empty() {
        return Err(stale(session, &changes));
    }
    let round = saved.restore(run).await.map_err(unusable)?;
    let digest = manifest.digest(run, &round);
    if digest != *saved.digest() {
        return Err(unusable(anyhow::anyhow!("the saved plan is damaged: its changes do not match its digest")));
    }
    Ok(Proposal { round, manifest, digest })
}
