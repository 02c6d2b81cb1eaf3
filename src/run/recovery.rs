//! Finishes what earlier runs left: applies that were never written back, kept states and locks.
//!
//! Every step is fenced and can be repeated, so recovery may itself be killed.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use super::{
    Failure, MemberOutcome, NoticeKind, Outcome, Report, StateFate, Unfinished,
    apply::{
        activity::{self, Activity, EVENTS, Tail},
        harvest::{self, Harvests, Remains, Witness},
    },
    home::{self, WorkDir},
    round::locate,
    session::{Halt, Session, run_and_pid},
    vault::{self, Custody, Insistence, Journal, JournalUnit, Kept, Vault},
};
use crate::{
    backend::Location,
    compose::{SourceMap, State},
    estate::{Estate, MemberId},
    name::MemberName,
    plan::text::{counted, one_line},
    tool::{self, Message},
};

/// A run that died with something left to do.
pub struct Abandoned {
    dir: Rc<WorkDir>,
    journal: Journal,
}

/// Those that died before they could change anything are swept away here.
pub fn abandoned(session: &Session) -> Result<Vec<Abandoned>, Failure> {
    let dirs =
        session.home.abandoned().map_err(|error| session.failure(format!("cannot write in .tfcompose: {error}")))?;
    let unfinished = dirs.into_iter().filter(|dir| dir.journal().exists());
    unfinished
        .map(|dir| {
            Ok(Abandoned {
                journal: home::read(&dir.journal()).map_err(|error| session.failure(error))?,
                dir: Rc::new(dir),
            })
        })
        .collect()
}

impl Abandoned {
    fn is_running(&self) -> bool {
        self.journal.units.iter().any(|unit| tool::still_running(&self.dir.path.join(&unit.dir).join(EVENTS)))
    }

    pub fn summary(&self) -> Unfinished {
        let journal = &self.journal;
        let applied: BTreeSet<_> = journal.units.iter().flat_map(|unit| unit.planned.keys()).collect();
        let affected = journal.members.iter().filter(|(id, _)| applied.is_empty() || applied.contains(id));
        let what = match () {
            () if applied.is_empty() => "It ended while it held locks; no state is unwritten.",
            () if self.is_running() => {
                "It ended during an apply, which is still running. Recovery waits for it and writes the states."
            }
            () => "It ended during an apply, and the states are not written yet.",
        };
        let members = affected.map(|(_, member)| member.name.clone()).collect();
        Unfinished {
            run: journal.run.clone(),
            started: journal.started,
            who: journal.lock.who.clone(),
            members,
            what: what.into(),
        }
    }

    pub async fn finish(self, session: &Rc<Session>, estate: &Estate, patience: Duration) -> Result<(), Halt> {
        let journal = &self.journal;
        session.notice(NoticeKind::Info, format!("recovering run {}", journal.run));
        if self.is_running() {
            session.notice(NoticeKind::Info, "its apply is still running; waiting for it to finish");
        }
        while self.is_running() {
            session
                .control
                .stop
                .run_until_cancelled(tokio::time::sleep(Duration::from_millis(50)))
                .await
                .ok_or(Halt::Stopped)?;
        }
        let members = journal.members.iter().map(|(&old, member)| {
            let now = match &member.location {
                Some(location) => {
                    estate.owner(location).ok_or_else(|| unreachable(session, &journal.run, &member.name, location))?
                }
                None => estate.id(&member.name).map_err(|problem| session.refusal(&problem))?,
            };
            Ok::<_, Failure>((old, &estate[now], estate.relations[now].wave))
        });
        let members: Vec<_> = members.collect::<Result<_, _>>()?;
        members.iter().flat_map(|(_, member, _)| member.secrets()).for_each(|secret| session.secrets.learn(&secret));
        let names: BTreeMap<_, _> = members.iter().map(|(old, member, _)| (*old, member.name.clone())).collect();
        let native: Vec<_> = members.iter().filter(|(_, member, _)| member.native).map(|(old, ..)| *old).collect();
        let vault = Vault::new(session, journal.lock.clone(), members).with_journal(self.dir.clone(), journal.clone());

        let mut remains: Vec<_> = journal.units.iter().map(|unit| self.remains(unit)).collect();
        let mut harvests = Harvests::gather(&mut remains, session, &vault, false);
        let taken = vault::each(native, async |id| (id, vault.take_over(id, &journal.lock).await)).await;
        let (mut writable, mut custody, mut failure) = (harvests.take_states(&vault), harvests.custody, None);
        for (id, mut harvest) in harvests.members {
            let (Some(name), remains) = (names.get(&id), &remains[harvest.apply]) else { continue };
            // The stock binary wrote this state itself, as far as it got.
            if remains.unit.alone.is_some() && taken.iter().any(|(read, taken)| *read == id && taken.is_ok()) {
                harvest.orphans = harvest::orphans(remains.activity(id), vault.state(id).as_deref());
            }
            harvest.record(session, name);
            session.note(name, |report| report.planned = remains.unit.planned[&id]);
        }
        for (id, taken) in taken {
            let member = &journal.members[&id];
            let is_ours = vault.inherit(id, &member.ours, member.serial);
            let is_there = |state: &State| vault.state(id).is_some_and(|stored| stored.means_the_same(state));
            let why = match (taken, writable.get(&id)) {
                (Err(refused), Some(_)) => refused.message,
                (Ok(()), Some(state)) if !is_ours && !is_there(state) => {
                    "the stored state has changed since that run read it".into()
                }
                // If someone else holds the lock, that run has none to release.
                (Err(refused), None) if !vault.is_held_by_another(id).await => {
                    failure.get_or_insert(refused);
                    continue;
                }
                _ => continue,
            };
            if let Some(state) = writable.remove(&id) {
                custody &= vault.set_aside(id, state, &why).await;
            }
        }
        custody &= vault.write(writable, Insistence::For(patience)).await;
        journal.members.keys().for_each(|id| vault.report(*id));
        // The list of what to import must be on disk before the log that it comes from is gone. A
        // recovery that finds only locks left repeats that list, which nobody may have seen.
        match session.home.report(&journal.run).filter(|_| journal.units.is_empty()) {
            Some(earlier) => {
                earlier.members.into_iter().filter(|member| !member.to_import.is_empty()).for_each(|member| {
                    session.note(&member.name, |report| report.to_import = member.to_import);
                })
            }
            None => drop(session.home.record(&self.report(session, names.values()))),
        }
        if custody == Custody::Safe {
            vault.journal([], |journal| journal.units.clear()).map_err(|error| session.failure(error))?;
        }
        if let Some(failure) = failure {
            vault.unlock(journal.members.keys().copied()).await;
            return Err(failure.hint("run `tfcompose recover` when its backend answers").into());
        }
        vault.close().await?;
        let ledger = session.ledger.borrow();
        match ledger.members.values().find(|report| report.state == StateFate::NotWritten && report.kept.is_none()) {
            Some(held) => Err(session
                .failure(held.error.as_deref().unwrap_or_default())
                .of(&held.name)
                .hint("then run `tfcompose recover` again")
                .into()),
            None => Ok(()),
        }
    }

    fn remains<'a>(&self, unit: &'a JournalUnit) -> Remains<'a> {
        let dir = self.dir.path.join(&unit.dir);
        Remains::new(unit, &dir, replay(unit, Tail::new(&dir.join(EVENTS))), Witness::Nobody)
    }

    /// The report that the run did not live to write.
    fn report<'a>(&self, session: &Session, names: impl Iterator<Item = &'a MemberName>) -> Report {
        let mut report = session.report(Err(Halt::Stopped));
        let names: BTreeSet<_> = names.collect();
        report.members.retain(|member| names.contains(&member.name));
        let outcome = if report.outcome == Outcome::Unwritten { Outcome::Unwritten } else { Outcome::Interrupted };
        let Journal { run, started, lock, approvals, .. } = self.journal.clone();
        Report { outcome, run, started, who: lock.who, approvals, ..report }
    }
}

fn replay(unit: &JournalUnit, messages: Tail) -> Activity {
    let mut seen = Activity::default();
    for message in messages {
        match seen.overall(message) {
            Some(Message::Operation { address, action, phase, id: object }) => {
                if let Some(((id, own), step)) = locate(unit.alone, &address).zip(activity::step(&action)) {
                    seen.members.entry(id).or_default().record(own, step, phase, object.as_deref());
                }
            }
            Some(Message::Diagnostic(diagnostic)) if diagnostic.is_error() => {
                let members = unit.alone.map_or_else(|| SourceMap::default().trace(diagnostic).members, |id| vec![id]);
                members.into_iter().for_each(|id| seen.members.entry(id).or_default().failed = true);
            }
            _ => {}
        }
    }
    seen
}

/// Matching by name instead could put one workspace's state in another.
fn unreachable(session: &Session, run: &str, member: &MemberName, location: &Location) -> Failure {
    let failure =
        session.failure(format!("run {run} left its state at {location} unfinished, and no member is there now"));
    failure
        .of(member)
        .hint("run `tfcompose recover` with that run's configuration, variables and environment, such as TF_WORKSPACE")
}

/// Fails for a state on this machine's disk that no member of the estate can write.
pub fn refuse_stranded(session: &Session, estate: &Estate) -> Result<(), Failure> {
    let records =
        session.home.list("kept").into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "json"));
    for kept in records.filter_map(|path| home::read::<Kept>(&path).ok()) {
        if let Some(location) = kept.location.as_ref().filter(|location| estate.owner(location).is_none()) {
            session.note(&kept.member, |report| report.state = StateFate::NotWritten);
            return Err(unreachable(session, &kept.run, &kept.member, location));
        }
    }
    Ok(())
}

/// Fails for a lock of a run that left no journal here, since nothing shows that its states were written.
pub async fn refuse_unknown_runs(session: &Session, estate: &Estate, vault: &Vault) -> Result<(), Failure> {
    for (id, held) in vault.held(estate, estate.ids()).await {
        if let Some((run, _)) = run_and_pid(&held.holder.record).filter(|_| !held.alive_here) {
            let (member, who) = (&estate[id].name, &held.holder.record.who);
            let message = format!("it is locked by run {run} of {who}, which this checkout has no record of");
            let hint = format!(
                "if that run has died, recover in its checkout. If that is gone, run `{}` and import what the state lacks",
                shell_words::join(["tfcompose", "unlock", member])
            );
            return Err(session.failure(one_line(&message)).of(member).hint(hint));
        }
    }
    Ok(())
}

/// The kept states of these members, from this machine or another.
pub async fn kept(
    vault: &Vault,
    members: impl IntoIterator<Item = MemberId>,
) -> Result<Vec<(MemberId, Kept)>, Failure> {
    let found = vault::each(members, async |id| Ok(vault.kept(id).await?.map(|kept| (id, kept)))).await;
    found.into_iter().filter_map(Result::transpose).collect()
}

pub fn kept_summary(kept: &Kept) -> Unfinished {
    let what = "Its apply went through, but this state could not be written and is kept.".into();
    Unfinished {
        run: kept.run.clone(),
        started: kept.at,
        who: kept.lock.who.clone(),
        members: vec![kept.member.clone()],
        what,
    }
}

/// Writes each one, also after another has failed.
pub async fn write_kept(
    session: &Rc<Session>,
    estate: &Estate,
    all: &[(MemberId, Kept)],
    discard: &[MemberName],
    patience: Duration,
) -> Result<(), Failure> {
    let written = vault::each(all, async |(id, kept)| {
        let (member, wave) = (&estate[*id], estate.relations[*id].wave);
        let vault = Vault::new(session, kept.lock.clone(), [(*id, member, wave)]);
        session.note(&member.name, |report| {
            (report.state, report.kept, report.error) = (StateFate::Unchanged, None, None)
        });
        let written = match discard.contains(&member.name) {
            true => vault.discard_kept(*id, kept).await,
            false => vault.write_kept(*id, kept, patience).await,
        };
        if written.is_ok() {
            session.note(&member.name, |report| {
                report.lock_held = false;
                report.status =
                    if report.status == MemberOutcome::NotStarted { MemberOutcome::Applied } else { report.status };
            });
        }
        vault.report(*id);
        written.and(vault.close().await)
    });
    written.await.into_iter().collect()
}

/// Planning now would create these objects a second time.
pub fn refuse_orphans(session: &Session) -> Result<(), Failure> {
    let ledger = session.ledger.borrow();
    let Some(member) = ledger.members.values().find(|member| !member.to_import.is_empty()) else { return Ok(()) };
    let count = counted(ledger.members.values().map(|member| member.to_import.len()).sum(), "object");
    let failure = session.failure(format!("the recovered run made {count} that no state records")).of(&member.name);
    Err(failure.hint("import or delete them, then run again"))
}
