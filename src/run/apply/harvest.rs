//! Works out each member's state and outcome from what an apply left behind. Recovery uses it too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use anyhow::{Context, bail};

use super::activity::{Activity, MemberActivity};
use crate::{
    compose::{self, State, WORKING_LINEAGE, WORKING_STATE},
    estate::MemberId,
    run::{MemberOutcome, Orphan, vault::JournalUnit},
};

/// Where the binary puts a state that it could not save.
pub const ERRORED_STATE: &str = "errored.tfstate";

/// A finished apply.
pub struct Remains<'a> {
    pub unit: &'a JournalUnit,
    pub activity: Activity,
    /// The binary ended by itself, so that its last state is whole.
    pub ended_cleanly: bool,
}

pub struct Harvest {
    pub outcome: MemberOutcome,
    /// None where the stored state must stay as it is.
    state: Option<State>,
    /// Not masked yet.
    pub orphans: Vec<Orphan>,
}

impl Harvest {
    /// What to write. A member that is not known to have begun keeps its stored outputs.
    pub fn take_state(&mut self, stored: Option<&State>) -> Option<State> {
        let mut state = self.state.take()?;
        if self.outcome == MemberOutcome::NotStarted {
            state.outputs = stored.map(|stored| stored.outputs.clone()).unwrap_or_default();
        }
        Some(state).filter(|state| self.outcome != MemberOutcome::NotStarted || stored.is_some() || !state.is_empty())
    }
}

/// The best state that an apply left, and whether that is surely its last. None if it saved none.
/// `received` is the last snapshot, if we were there to receive it.
pub fn working_state(
    dir: &Path,
    activity: &Activity,
    received: Option<&[u8]>,
) -> anyhow::Result<Option<(State, bool)>> {
    let load = |name: &str| {
        let path = dir.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| Ok(Some(State::parse(&bytes)?))),
        }
        .with_context(|| format!("the working state {} cannot be read", path.display()))
    };
    let (state, is_last) = if let Some(dump) = &activity.dump {
        (Some(State::parse(dump.get().as_bytes())?), true)
    } else if let Some(errored) = load(ERRORED_STATE)? {
        (Some(errored), true)
    } else if let Some(bytes) = received {
        (Some(State::parse(bytes).context("the working state cannot be read")?), false)
    } else {
        (load(WORKING_STATE)?, false)
    };
    // A state that the binary began afresh lacks all that the members had.
    if state.as_ref().is_some_and(|state| state.lineage != WORKING_LINEAGE) {
        bail!("the working state in {} is not the one that the apply was given", dir.display());
    }
    Ok(state.map(|state| (state, is_last)))
}

impl Remains<'_> {
    fn activity(&self, id: MemberId) -> &MemberActivity {
        static IDLE: std::sync::LazyLock<MemberActivity> = std::sync::LazyLock::new(MemberActivity::default);
        self.activity.members.get(&id).unwrap_or(&IDLE)
    }

    /// By its own events alone.
    fn own_outcome(&self, id: MemberId, was_interrupted: bool) -> MemberOutcome {
        let (activity, planned) = (self.activity(id), self.unit.planned[&id].total());
        match () {
            () if self.activity.succeeded => MemberOutcome::Applied,
            () if activity.failed && !was_interrupted => MemberOutcome::Failed,
            () if activity.touched.is_empty() && (planned > 0 || was_interrupted || !self.ended_cleanly) => {
                MemberOutcome::NotStarted
            }
            () if activity.failed || activity.done.total() < planned || !self.ended_cleanly => MemberOutcome::Partial,
            () => MemberOutcome::Applied,
        }
    }

    pub fn unfinished(&self, was_interrupted: bool) -> impl Iterator<Item = MemberId> {
        self.unit
            .planned
            .keys()
            .copied()
            .filter(move |id| self.own_outcome(*id, was_interrupted) != MemberOutcome::Applied)
    }

    /// `unfinished` is over every apply of the round. Run root by root, a member after one of those
    /// would not have been touched, so its outputs, moves and imports are not written either.
    pub fn harvest(
        &self,
        working: Option<State>,
        unfinished: &BTreeSet<MemberId>,
        was_interrupted: bool,
    ) -> BTreeMap<MemberId, Harvest> {
        let mut parts = working.map(|state| compose::split(state, &self.unit.maps)).unwrap_or_default();
        let harvest = |&id: &MemberId| {
            let activity = self.activity(id);
            let is_blocked = activity.touched.is_empty()
                && self.unit.blockers.get(&id).is_some_and(|blockers| !blockers.is_disjoint(unfinished));
            let outcome = if is_blocked { MemberOutcome::NotStarted } else { self.own_outcome(id, was_interrupted) };
            // A log with no ending may have been cut short, by a full disk or a lost machine, and then proves nothing.
            let is_log_whole = self.activity.succeeded || self.activity.diagnosed;
            let state = parts.remove(&id).filter(|_| outcome != MemberOutcome::NotStarted || !is_log_whole);
            let orphans = if self.unit.alone.is_some() { Vec::new() } else { orphans(activity, state.as_ref()) };
            (id, Harvest { outcome, state, orphans })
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
