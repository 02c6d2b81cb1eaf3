//! Applies an approved round and writes its states back. Nothing here is ever cancelled.

pub mod activity;
pub mod alone;
pub mod harvest;
mod pacing;
mod watch;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{
    harvest::{Harvest, Harvests, Remains, Witness},
    watch::{Watch, Watched},
};
use super::{
    Event, Failure, MemberOutcome, NoticeKind, ResourceReport, Stage, StateFate, Status, Step, Tally,
    desk::stored_view,
    prepare::{Run, cores},
    round::{Round, Unit},
    session::{Halt, describe},
    vault::{Custody, Insistence, JournalUnit},
};
use crate::{
    compose::State,
    estate::MemberId,
    plan::{Mode, Severity, Share},
};

pub fn tally(share: Option<&Share>) -> Tally {
    let mut tally = Tally::default();
    share
        .into_iter()
        .flat_map(Share::changes)
        .flat_map(|(_, action)| Step::of(action))
        .for_each(|step| tally.record(*step));
    tally
}

struct Application<'a> {
    run: &'a Run,
    round: &'a Round,
    /// Members with no planned change whose refreshed state is to be written.
    refreshed: BTreeMap<MemberId, State>,
    units: Vec<(Rc<Unit>, JournalUnit)>,
}

/// Answers with the members that must finish in another round.
pub async fn apply(run: &Run, round: &Round) -> Result<BTreeSet<MemberId>, Halt> {
    let mut application = Application { run, round, refreshed: BTreeMap::new(), units: Vec::new() };
    application.prepare()?;
    application.carry_out().await
}

impl Application<'_> {
    /// The members that would have had to succeed before this one was run at all.
    fn blockers(&self, id: MemberId) -> BTreeSet<MemberId> {
        let estate = self.run.estate();
        let comes_first = |other: &MemberId| match self.run.options.mode {
            Mode::Destroy => estate.relations[*other].ancestors.contains(id),
            Mode::Normal | Mode::RefreshOnly => estate.relations[id].ancestors.contains(*other),
        };
        self.round.applying().filter(comes_first).collect()
    }

    fn prepare(&mut self) -> Result<(), Failure> {
        let (run, round) = (self.run, self.round);
        let mut quiet_alone = BTreeSet::new();
        for (unit, members) in round.units(|_, entry| !entry.changes && entry.deferred.is_none()) {
            // An encrypted plan cannot be opened, and then nothing is known to need writing.
            let mut states = unit.refreshed().unwrap_or_default();
            for (id, state) in members.into_iter().filter_map(|id| Some((id, states.remove(&id)?))) {
                match run.vault.state(id) {
                    Some(stored) if stored.means_the_same(&state) => {}
                    _ if unit.alone().is_some() => drop(quiet_alone.insert(id)),
                    _ => drop(self.refreshed.insert(id, state)),
                }
            }
        }
        // What runs alone with no change cannot be held back if an upstream fails, so it is left for another run.
        quiet_alone.retain(|id| self.blockers(*id).is_empty());
        for (unit, members) in round.units(|id, entry| entry.applies() || quiet_alone.contains(&id)) {
            let record = JournalUnit {
                dir: unit.dir.file_name().unwrap_or_default().to_string_lossy().into(),
                alone: unit.alone(),
                maps: unit.maps(),
                planned: members.iter().map(|id| (*id, tally(unit.share(*id)))).collect(),
                blockers: members.iter().map(|id| (*id, self.blockers(*id))).collect(),
            };
            self.units.push((unit, record));
        }
        if self.units.is_empty() {
            return Ok(());
        }
        let members = self.units.iter().flat_map(|(_, record)| record.planned.keys().copied());
        let journaled = run.vault.journal(members, |journal| {
            journal.approvals = run.session.ledger.borrow().approvals.clone();
            journal.units = self.units.iter().map(|(_, record)| record.clone()).collect();
        });
        journaled.map_err(|error| {
            let _ = run.vault.journal([], |journal| journal.units.clear());
            run.session.failure(error).hint("nothing was applied; free some space and run again")
        })
    }

    fn guarded(&self) -> BTreeSet<MemberId> {
        let has_secret = |id: MemberId| self.round.entries[&id].share(id).is_some_and(Share::has_unknown_secret);
        let sources: BTreeSet<_> = self.round.applying().filter(|id| has_secret(*id)).collect();
        let is_guarded = |id: &MemberId| {
            sources.contains(id)
                || self.round.entries[id].role(*id).is_some_and(|role| !role.waits_for.is_disjoint(&sources))
        };
        self.round.applying().filter(is_guarded).collect()
    }

    async fn run_all(&self) -> Vec<Watched> {
        let (guarded, turns) = (self.guarded(), Semaphore::new((2 * cores()).max(8)));
        let (running, all_ended) = (Cell::new(self.units.len()), CancellationToken::new());
        let applies = self.units.iter().map(async |(unit, record)| {
            let mut watch = Watch::new(self.run, unit, record, &guarded);
            let turn = turns.acquire().await;
            watch.apply().await;
            drop(turn);
            if running.replace(running.get() - 1) == 1 {
                all_ended.cancel();
            }
            watch.finish(&all_ended).await
        });
        join_all(applies).await
    }

    async fn carry_out(mut self) -> Result<BTreeSet<MemberId>, Halt> {
        let (run, session, estate) = (self.run, &self.run.session, self.run.estate());
        self.round.applying().for_each(|id| session.status(&estate[id].name, Status::Waiting));
        let is_idle = |id: &MemberId| !self.round.entries[id].changes && !self.refreshed.contains_key(id);
        run.vault.unlock(self.round.undeferred().filter(is_idle)).await;
        let mut watched = self.run_all().await;
        session.enter(Stage::Write);

        let was_interrupted = session.control.interrupt.is_cancelled();
        let remains = self.units.iter().zip(&mut watched).map(|((unit, record), seen)| {
            let witness = Witness::ThisRun { snapshot: seen.snapshot.as_deref(), status: seen.status };
            Remains::new(record, &unit.dir, std::mem::take(&mut seen.activity), witness)
        });
        let mut remains: Vec<_> = remains.collect();
        let mut harvests = Harvests::gather(&mut remains, session, &run.vault, was_interrupted);
        let mut states = std::mem::take(&mut self.refreshed);
        states.retain(|id, _| self.blockers(*id).is_disjoint(&harvests.unfinished) && !was_interrupted);
        states.extend(harvests.take_states(&run.vault));
        let Harvests { mut members, unfinished, mut custody } = harvests;
        let applied = states.clone();
        custody &= run.vault.write(states, Insistence::For(run.options.write_timeout)).await;
        let mut unread = None;
        for (id, harvest) in members.iter_mut().filter(|(_, harvest)| remains[harvest.apply].unit.alone.is_some()) {
            unread = unread.or(alone::read_back(run, *id, harvest, &remains[harvest.apply]).await.err());
        }
        if custody == Custody::Safe && !self.units.is_empty() {
            let _ = run.vault.journal([], |journal| journal.units.clear());
        }

        let is_postponed = !was_interrupted
            && remains.iter().all(|remains| remains.ended_cleanly)
            && self.postpone(&mut watched, &mut members);
        for (id, harvest) in &members {
            let stored = run.vault.state(*id);
            self.conclude(*id, harvest, &remains[harvest.apply], applied.get(id).or(stored.as_deref()), &unfinished);
        }
        self.round.undeferred().for_each(|id| run.vault.show_unchanged(id));
        let failure = self.publish(watched.into_iter().zip(&remains)).or(unread);
        let is_held_back = |id: &MemberId| unfinished.contains(id) || !self.blockers(*id).is_disjoint(&unfinished);
        let held_back = self.round.undeferred().filter(|id| is_postponed && is_held_back(id)).collect();
        match failure {
            _ if was_interrupted && !unfinished.is_empty() => Err(Halt::Stopped),
            Some(failure) => Err(failure.into()),
            None if !unfinished.is_empty() && !is_postponed => {
                Err(Failure::new(Stage::Apply, "the apply did not finish").into())
            }
            None => self.unwritten().map_or(Ok(held_back), |failure| Err(failure.into())),
        }
    }

    /// Takes the errors back if links caused them all: some providers plan otherwise once a value is known.
    fn postpone(&self, watched: &mut [Watched], harvests: &mut BTreeMap<MemberId, Harvest>) -> bool {
        let is_linked = |id: &MemberId| self.round.entries[id].role(*id).is_some_and(|role| !role.links.is_empty());
        let errors = watched.iter().flat_map(|seen| &seen.remarks).filter(|(_, remark)| remark.raw.is_error());
        let readers = errors.map(|(id, remark)| id.filter(|id| is_linked(id) && remark.raw.is_about_late_value()));
        let mut postponed = self.run.postponed.borrow_mut();
        let Some(readers) =
            readers.collect::<Option<BTreeSet<_>>>().filter(|all| !all.is_empty() && all.is_disjoint(&postponed))
        else {
            return false;
        };
        watched.iter_mut().for_each(|seen| seen.remarks.retain(|(_, remark)| !remark.raw.is_error()));
        for id in readers {
            postponed.insert(id);
            harvests.entry(id).and_modify(|harvest| harvest.outcome = MemberOutcome::Partial);
            let text = "a provider changed its plan once the upstream's values were known, so another round follows";
            self.run.session.notice(NoticeKind::Info, format!("{}: {text}", self.run.estate()[id].name));
        }
        true
    }

    fn conclude(
        &self,
        id: MemberId,
        harvest: &Harvest,
        remains: &Remains,
        state: Option<&State>,
        unfinished: &BTreeSet<MemberId>,
    ) {
        let (session, estate, entry) = (&self.run.session, self.run.estate(), &self.round.entries[&id]);
        if !entry.changes {
            return;
        }
        let member = &estate[id].name;
        harvest.record(session, member);
        let objects: BTreeMap<_, _> = state
            .into_iter()
            .flat_map(State::objects)
            .filter(|object| object.deposed().is_none())
            .map(|object| (object.address(), object))
            .collect();
        let was_done =
            |address: &str| harvest.outcome == MemberOutcome::Applied || remains.activity(id).touched.contains(address);
        let changes = entry.share(id).into_iter().flat_map(Share::changes).filter(|(address, _)| was_done(address));
        let resources = changes.map(|(address, action)| {
            let values =
                objects.get(address).zip(state).and_then(|(object, state)| state.values(*object, &session.secrets));
            ResourceReport {
                address: session.secrets.mask_address(address),
                action,
                values: values.map_or_default(|values| values.masked_after()),
            }
        });
        session.note(member, |report| report.resources.extend(resources));
        let status = match harvest.outcome {
            MemberOutcome::Applied | MemberOutcome::NoChanges => Status::Applied,
            MemberOutcome::Failed => Status::Failed,
            MemberOutcome::Partial => Status::Partial,
            MemberOutcome::NotStarted => {
                let is_cause = |other: &&MemberId| unfinished.contains(other) && remains.activity(**other).failed;
                let cause = remains.unit.blockers[&id]
                    .iter()
                    .find(is_cause)
                    .filter(|_| !session.control.interrupt.is_cancelled());
                Status::NotStarted {
                    because: cause
                        .map_or("the apply was stopped".into(), |cause| format!("{} failed", estate[*cause].name)),
                }
            }
        };
        session.status(member, status);
        if let Some(state) = state.filter(|_| harvest.outcome != MemberOutcome::NotStarted) {
            session.emit(Event::Applied {
                member: member.clone(),
                stored: Arc::new(stored_view(Some(state), &session.secrets)),
            });
        }
    }

    /// Shows the text that had to wait until the new secrets were known, and answers with the first error.
    fn publish<'r>(&self, applies: impl Iterator<Item = (Watched, &'r Remains<'r>)>) -> Option<Failure> {
        let (session, estate) = (&self.run.session, self.run.estate());
        let (mut first, mut unowned) = (None, BTreeSet::new());
        for (seen, remains) in applies {
            // Without a whole state, the secrets are still unknown.
            for (id, address, line) in seen.withheld.iter().filter(|_| remains.ended_cleanly) {
                session.log(&estate[*id].name, address, line);
            }
            for (id, remark) in
                seen.remarks.iter().filter(|(id, remark)| id.is_some() || unowned.insert(remark.raw.summary.clone()))
            {
                let (member, diagnostic) = (id.map(|id| estate[id].name.clone()), session.diagnostic(remark));
                if diagnostic.severity == Severity::Error {
                    let message = describe(&diagnostic);
                    member.iter().for_each(|member| {
                        session.note(member, |report| _ = report.error.get_or_insert_with(|| message.clone()))
                    });
                    if first.as_ref().is_none_or(|first: &Failure| first.member.is_none() && member.is_some()) {
                        let hint = "what applied is in the states; correct the cause and run again";
                        first =
                            Some(Failure { member: member.clone(), ..Failure::new(Stage::Apply, message).hint(hint) });
                    }
                }
                session.emit(Event::Diagnostic { member, diagnostic });
            }
        }
        first
    }

    fn unwritten(&self) -> Option<Failure> {
        let ledger = self.run.session.ledger.borrow();
        let report = ledger.members.values().find(|report| report.state == StateFate::NotWritten)?;
        Some(
            Failure::new(Stage::Write, report.error.clone().unwrap_or_default())
                .of(&report.name)
                .hint("run `tfcompose recover`"),
        )
    }
}
