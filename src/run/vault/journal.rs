//! What a later run needs in order to finish this one. Synced before each step that it describes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Vault;
use crate::{
    backend::{Location, LockRecord},
    compose::MemberMap,
    estate::MemberId,
    name::MemberName,
    private,
    run::{ApprovalRecord, Tally, home::FORMAT, session::Session},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    pub format: u32,
    pub run: String,
    pub started: Timestamp,
    pub lock: LockRecord,
    pub approvals: Vec<ApprovalRecord>,
    /// Those whose lock we may hold, by their number in the composed root.
    pub members: BTreeMap<MemberId, JournalMember>,
    /// The applies that may have begun, and whose results are not all written or kept.
    pub units: Vec<JournalUnit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JournalMember {
    pub name: MemberName,
    pub location: Option<Location>,
    /// The hashes of what the backend may hold without anyone else having written.
    pub ours: Vec<String>,
    pub serial: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JournalUnit {
    /// Inside the run's directory.
    pub dir: String,
    /// The member that the stock binary runs in its own directory.
    pub alone: Option<MemberId>,
    pub maps: BTreeMap<MemberId, MemberMap>,
    /// The members whose states come from this apply, with the operations planned for each.
    pub planned: BTreeMap<MemberId, Tally>,
    /// For each of them, the members that would have had to succeed before it was run at all.
    pub blockers: BTreeMap<MemberId, BTreeSet<MemberId>>,
}

impl Journal {
    pub fn new(session: &Session) -> Self {
        let (approvals, members, units) = Default::default();
        Self {
            format: FORMAT,
            run: session.id.clone(),
            started: session.started,
            lock: session.lock.clone(),
            approvals,
            members,
            units,
        }
    }
}

impl Vault {
    /// Records the change, and where each of `members` stands.
    pub fn journal(
        &self,
        members: impl IntoIterator<Item = MemberId>,
        change: impl FnOnce(&mut Journal),
    ) -> anyhow::Result<()> {
        let Some((dir, journal)) = &self.journal else { return Ok(()) };
        let mut journal = journal.borrow_mut();
        for id in members {
            let (slot, seen) = (self.slot(id), self.slot(id).seen.borrow());
            let (name, location) = (slot.name.clone(), slot.location.clone());
            journal.members.insert(id, JournalMember { name, location, ours: seen.ours.clone(), serial: seen.serial });
        }
        change(&mut journal);
        private::write_durably(&dir.journal(), serde_json::to_vec(&*journal)?)
    }

    /// Removes the journal, unless it holds an apply or a lock is left that no kept state accounts for.
    pub fn close_journal(&self) {
        let Some((dir, journal)) = &self.journal else { return };
        let is_stranded = |slot: &super::Slot| slot.may_stay_locked() && !self.has_kept_file(slot);
        if journal.borrow().units.is_empty() && !self.slots.values().any(is_stranded) {
            let _ = std::fs::remove_file(dir.journal());
        }
    }
}
