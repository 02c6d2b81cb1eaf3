//! The course of one run: discover, recover, lock and pull, then plan, approve and apply until all has settled.

mod approval;

use std::{collections::BTreeSet, fs::File, rc::Rc, time::Duration};

use tokio::sync::watch;

use super::{
    Approval, Event, Failure, NoticeKind, Options, Purpose, Stage, Status, apply, desk, hooks,
    prepare::{self, Run},
    recovery,
    round::{self, Manifest, Round, saved::Saved},
    secrets,
    session::{Halt, Session},
    settling::Settling,
    setup::{self, Setup},
    vault::{LockFailure, Vault},
};
use crate::{
    estate::{MemberId, Moment},
    plan::Digest,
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

    /// A saved plan replaces the options with its own, so that a run that follows it asks the same.
    pub async fn follow(mut self, options: &mut Options) -> Result<(), Halt> {
        let session = self.session;
        session.enter(Stage::Discover);
        if let Purpose::Recover { discard } = self.purpose {
            return self.only_recover(options, discard).await;
        }
        if let Purpose::Apply(Approval::Saved(path)) | Purpose::Review { saved: Some(path), .. } = self.purpose {
            let saved = Saved::open(path)
                .map_err(|error| session.failure(error).hint("make one with `tfcompose plan --out FILE`"))?;
            if saved.selects_nothing() {
                return Ok(());
            }
            *options = saved.options(options.clone(), &session.dir);
            self.saved = Some(saved);
        }
        session.emit(Event::Started(Box::new(options.clone())));
        let mut run = self.begin(options, self.saved.as_ref().map(Saved::flavor)).await?;
        if let Some(other) = run.rightful_binary().filter(|_| self.saved.is_none()) {
            self.current.send_replace(None);
            drop(run);
            run = self.begin(options, Some(other)).await?;
        }
        run.mention_unlisted_roots();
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
                .try_exclusive(&format!("{} ({})", session.lock.who, session.lock.info))
                .map_err(|error| session.failure(format!("cannot write in .tfcompose: {error}")))?;
            let busy = |holder: String| {
                let message = format!("another tfcompose is already applying in this estate: {holder}");
                session.failure(message.trim_end_matches([':', ' '])).hint("wait for it to finish")
            };
            self.exclusive = Some(taken.map_err(busy)?);
        }
        Ok(())
    }

    /// Up to the first reading of the states, which takes no lock.
    async fn begin(&mut self, options: &Options, sign: Option<Flavor>) -> Result<Rc<Run>, Halt> {
        let session = self.session;
        let setting = Setup::setting(options, session, sign)?;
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
        // A hook may yet write a variable file.
        let estate = run.estate();
        run.check_variables(run.selected.iter().copied().filter(|id| !hooks::exist(&estate, *id, Moment::BeforePlan)))?;
        session.enter(Stage::Pull);
        session.unless_stopped(run.pull()).await?;
        session.control.stop.run_until_cancelled(secrets::learn_upstream(&run)).await.ok_or(Halt::Stopped)?;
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
        recovery::refuse_stranded(session, &estate)?;
        Ok(recovery::refuse_unknown_runs(session, &estate, &vault).await?)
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
        if matches!(self.purpose, Purpose::Review { read_only: true, .. }) {
            let failure = session.failure("an earlier run has left states unwritten, so a plan would be wrong");
            return Err(failure.hint("run `tfcompose recover`, which a read-only session cannot do").into());
        }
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
                session.unless_stopped(run.pull()).await?;
            }
            if matches!(self.purpose, Purpose::Plan { .. }) {
                session.unless_stopped(desk::show_held_locks(run)).await?;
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
            candidates = applied?;
            candidates.extend(settling.next(run, &proposal.round, &proposal.manifest, &before)?);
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
            run.check_variables(candidates.iter().copied())?;
        }
        let before = Manifest::take(run, &run.estate());
        let mut round = round::plan(run, candidates.clone()).await?;
        let mut manifest = Manifest::take(run, &run.estate());
        // Functions read such a file in place, at some moment of the plan. Only once: a data source may write it.
        if let Some(change) = before.changed_file(&manifest).filter(|_| round.applying().next().is_some()) {
            self.session.notice(NoticeKind::Info, format!("{change} during the plan; planning again"));
            run.reload()?;
            round = round::plan(run, candidates).await?;
            manifest = Manifest::take(run, &run.estate());
        }
        round.show(run, matches!(self.purpose, Purpose::Plan { plan_json: Some(_), .. })).await?;
        Ok(Proposal { digest: manifest.digest(run, &round), round, manifest })
    }
}

async fn restore(run: &Run, mut saved: Saved) -> Result<Proposal, Failure> {
    let session = &run.session;
    let unusable = |error| session.failure(error).hint("plan and review again");
    let is_other_binary = saved.manifest().binary != run.tool.to_string();
    if !is_other_binary {
        saved.prepare(run).await.map_err(unusable)?;
    }
    let manifest = Manifest::take(run, &run.estate()).cut_down_to(saved.manifest());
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
