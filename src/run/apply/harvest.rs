//! Works out each member's state and outcome from what an apply left behind. Recovery uses it too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
    process::ExitStatus,
};

use anyhow::{Context, bail};

use super::activity::{Activity, MemberActivity};
use crate::{
    compose::{self, State, WORKING_LINEAGE, WORKING_STATE},
    estate::MemberId,
    name::MemberName,
    run::{
        MemberOutcome, Orphan, Tally,
        session::Session,
        vault::{Custody, JournalUnit, Vault},
    },
};

/// Where the binary puts a state that it could not save.
pub const ERRORED_STATE: &str = "errored.tfstate";

/// A finished apply.
pub struct Remains<'a> {
    pub unit: &'a JournalUnit,
    pub activity: Activity,
    /// The binary ended by itself, so that its last state is whole.
    pub ended_cleanly: bool,
    /// None if it saved none.
    working: anyhow::Result<Option<State>>,
}

/// Who saw an apply end.
pub enum Witness<'a> {
    ThisRun { snapshot: Option<&'a [u8]>, status: Option<ExitStatus> },
    Nobody,
}

/// What came of all the applies of a round.
pub struct Harvests {
    pub members: BTreeMap<MemberId, Harvest>,
    pub unfinished: BTreeSet<MemberId>,
    /// Lost if a working state could not be read.
    pub custody: Custody,
}

pub struct Harvest {
    /// The position of its apply.
    pub apply: usize,
    pub outcome: MemberOutcome,
    pub done: Tally,
    /// None where the stored state must stay as it is.
    state: Option<State>,
    /// Not masked yet.
    pub orphans: Vec<Orphan>,
}

impl Harvest {
    /// Puts it in the report, apart from its state.
    pub fn record(&self, session: &Session, member: &MemberName) {
        let mask = |orphan: &Orphan| Orphan {
            address: session.secrets.mask_address(&orphan.address),
            id: orphan.id.as_ref().map(|id| session.mask(id)),
        };
        session.note(member, |report| {
            report.status = self.outcome;
            report.done += self.done;
            report.to_import.extend(self.orphans.iter().map(mask));
        });
    }

    /// What to write. A member that is not known to have begun keeps its stored outputs.
    fn take_state(&mut self, stored: Option<&State>) -> Option<State> {
        let mut state = self.state.take()?;
        if self.outcome == MemberOutcome::NotStarted {
            state.outputs = stored.map_or_default(|stored| stored.outputs.clone());
        }
        Some(state).filter(|state| self.outcome != MemberOutcome::NotStarted || stored.is_some() || !state.is_empty())
    }
}

impl Harvests {
    pub fn gather(applies: &mut [Remains], session: &Session, vault: &Vault, was_interrupted: bool) -> Self {
        let unfinished = applies.iter().flat_map(|remains| remains.unfinished(was_interrupted)).collect();
        let (mut members, mut custody) = (BTreeMap::new(), Custody::Safe);
        for (position, remains) in applies.iter_mut().enumerate() {
            let working = std::mem::replace(&mut remains.working, Ok(None)).unwrap_or_else(|error| {
                custody &= remains.hold(session, vault, &error);
                None
            });
            working.iter().for_each(|state| state.teach(&session.secrets));
            members.extend(remains.harvest(position, working, &unfinished, was_interrupted));
        }
        Self { members, unfinished, custody }
    }

    /// What to write, given what the vault has last read.
    pub fn take_states(&mut self, vault: &Vault) -> BTreeMap<MemberId, State> {
        let members = self.members.iter_mut();
        members.filter_map(|(id, harvest)| Some((*id, harvest.take_state(vault.state(*id).as_deref())?))).collect()
    }
}

/// The best state that an apply left. None if it saved none.
fn working_state(dir: &Path, activity: &Activity, received: Option<&[u8]>) -> anyhow::Result<Option<State>> {
    let load = |name: &str| {
        let path = dir.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| Ok(Some(State::parse(&bytes)?))),
        }
        .with_context(|| format!("the working state {} cannot be read", path.display()))
    };
    let state = if let Some(dump) = &activity.dump {
        Some(State::parse(dump.get().as_bytes())?)
    } else if let Some(errored) = load(ERRORED_STATE)? {
        Some(errored)
    } else if let Some(bytes) = received {
        Some(State::parse(bytes).context("the working state cannot be read")?)
    } else {
        load(WORKING_STATE)?
    };
    // A state that the binary began afresh lacks all that the members had.
    if state.as_ref().is_some_and(|state| state.lineage != WORKING_LINEAGE) {
        bail!("the working state in {} is not the one that the apply was given", dir.display());
    }
    Ok(state)
}

impl<'a> Remains<'a> {
    pub fn new(unit: &'a JournalUnit, dir: &Path, activity: Activity, witness: Witness) -> Self {
        let (received, has_ended) = match witness {
            Witness::ThisRun { snapshot, status } => {
                (snapshot, matches!(status.and_then(|end| end.code()), Some(0 | 1)))
            }
            // Each of these comes after its last state.
            Witness::Nobody => {
                let is_rescued = unit.alone.is_none() && (activity.dump.is_some() || dir.join(ERRORED_STATE).exists());
                (None, is_rescued || activity.succeeded || activity.diagnosed)
            }
        };
        let working = if unit.alone.is_some() { Ok(None) } else { working_state(dir, &activity, received) };
        // A binary that gave up before it began, on a stale plan for one, saves nothing.
        let is_saved = unit.alone.is_some() || working.as_ref().is_ok_and(Option::is_some);
        Self { unit, activity, ended_cleanly: is_saved && has_ended, working }
    }

    /// Keeps the lock of each member that the apply may have touched and whose state cannot be told.
    fn hold(&self, session: &Session, vault: &Vault, error: &anyhow::Error) -> Custody {
        let why =
            format!("its state was not written: {error:#}. Restore that file, or remove it to give its contents up");
        let spared_the_untouched = self.is_log_whole() && !self.activity.succeeded;
        let mut custody = Custody::Safe;
        for id in self.unit.planned.keys().filter(|id| !self.activity(**id).touched.is_empty() || !spared_the_untouched)
        {
            vault.mark_unwritten(*id, &session.mask(&why), None);
            custody = Custody::Lost;
        }
        custody
    }

    /// A log with no ending may have been cut short, by a full disk or a lost machine, and then proves nothing.
    fn is_log_whole(&self) -> bool {
        self.activity.succeeded || self.activity.diagnosed
    }

    pub fn activity(&self, id: MemberId) -> &MemberActivity {
        static IDLE: std::sync::LazyLock<MemberActivity> = std::sync::LazyLock::new(MemberActivity::default);
        self.activity.members.get(&id).unwrap_or(&IDLE)
    }

    /// An update that turns out to be none sends no event. That a reader has begun shows that it is over.
    fn was_overtaken(&self, id: MemberId) -> bool {
        let (done, planned) = (self.activity(id).done, self.unit.planned[&id]);
        let mut readers = self.unit.blockers.iter().filter(|(_, blockers)| blockers.contains(&id));
        self.ended_cleanly
            && (done.add, done.destroy) == (planned.add, planned.destroy)
            && readers.any(|(reader, _)| self.activity(*reader).has_built)
    }

    /// Whatever became of its upstreams.
    fn own_outcome(&self, id: MemberId, was_interrupted: bool) -> MemberOutcome {
        let (activity, planned) = (self.activity(id), self.unit.planned[&id].total());
        match () {
            () if self.activity.succeeded => MemberOutcome::Applied,
            () if activity.failed && !was_interrupted => MemberOutcome::Failed,
            () if !activity.failed && self.was_overtaken(id) => MemberOutcome::Applied,
            () if activity.touched.is_empty() && (planned > 0 || was_interrupted || !self.ended_cleanly) => {
                MemberOutcome::NotStarted
            }
            () if activity.failed || activity.done.total() < planned || !self.ended_cleanly => MemberOutcome::Partial,
            () => MemberOutcome::Applied,
        }
    }

    fn unfinished(&self, was_interrupted: bool) -> impl Iterator<Item = MemberId> {
        self.unit
            .planned
            .keys()
            .copied()
            .filter(move |id| self.own_outcome(*id, was_interrupted) != MemberOutcome::Applied)
    }

    /// `unfinished` is over every apply of the round. Run root by root, a member after one of those
    /// would not have been touched, so its outputs, moves and imports are not written either.
    fn harvest(
        &self,
        apply: usize,
        working: Option<State>,
        unfinished: &BTreeSet<MemberId>,
        was_interrupted: bool,
    ) -> BTreeMap<MemberId, Harvest> {
        let mut parts = working.map_or_default(|state| compose::split(state, &self.unit.maps));
        let harvest = |&id: &MemberId| {
            let activity = self.activity(id);
            let is_blocked = activity.touched.is_empty()
                && self.unit.blockers.get(&id).is_some_and(|blockers| !blockers.is_disjoint(unfinished));
            let outcome = if is_blocked { MemberOutcome::NotStarted } else { self.own_outcome(id, was_interrupted) };
            let state = parts.remove(&id).filter(|_| outcome != MemberOutcome::NotStarted || !self.is_log_whole());
            let orphans = if self.unit.alone.is_some() { Vec::new() } else { orphans(activity, state.as_ref()) };
            (id, Harvest { apply, outcome, done: activity.done, state, orphans })
        };
        self.unit.planned.keys().map(harvest).collect()
    }
}

/// What the events show as created, or as begun and never ended, and the state lacks.
pub fn orphans(activity: &MemberActivity, state: Option<&State>) -> Vec<Orphan> {
    if activity.created.is_empty() && activity.creating.is_empty() {
        return Vec::new();
    }
    let stored: BTreeMap<_, _> = state
        .into_iter()
        .flat_map(State::objects)
        .filter(|object| object.deposed().is_none())
        .map(|object| (object.address(), object))
        .collect();
    let is_lost = |(address, id): &(&String, &Option<String>)| {
        stored.get(*address).is_none_or(|object| id.is_some() && object.id() != **id)
    };
    let begun = activity.creating.iter().map(|address| (address, &None));
    let lost = activity.created.iter().filter(is_lost).chain(begun.filter(is_lost));
    lost.map(|(address, id)| Orphan { address: address.clone(), id: id.clone() }).collect()
}
