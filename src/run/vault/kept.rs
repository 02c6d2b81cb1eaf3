//! States that applied and could not be written: kept on disk, and beside the real one where that is possible.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{
    Custody, Insistence, LockFailure, Slot, Vault,
    writing::{Pending, fair_time},
};
use crate::{
    backend::{Location, LockRecord},
    compose::State,
    estate::MemberId,
    name::MemberName,
    private,
    run::{
        Failure, LockView, NoticeKind, StateFate, StateView,
        home::{self, FORMAT},
    },
};

#[derive(Serialize, Deserialize)]
pub struct Kept {
    format: u32,
    pub run: String,
    pub at: Timestamp,
    pub member: MemberName,
    pub location: Option<Location>,
    /// The lock that was left to guard it.
    pub lock: LockRecord,
    /// The hashes of the states that it may replace.
    ours: Vec<String>,
    /// A copy went beside the real state, where another machine may since have dealt with it.
    is_shared: bool,
    state: Box<RawValue>,
}

fn summary(state: Option<&State>) -> String {
    state.map_or("no state".into(), |state| {
        format!("serial {}, lineage {}, {} objects", state.serial, state.lineage, state.objects().count())
    })
}

impl Vault {
    /// The record. Beside it, as `.tfstate`, stands the bare state for the stock binary and for people.
    fn kept_file(&self, slot: &Slot) -> PathBuf {
        // By location, since a name can change, and can stand for another workspace tomorrow.
        let file = |place: &str| {
            self.session.home.path("kept").join(format!("{}.json", &hex::encode(Sha256::digest(place))[..16]))
        };
        let Some(location) = &slot.location else { return file(&slot.name) };
        // Earlier releases left the realm out, so their file can only be that of a state with no namesake.
        let namesakes = self.slots.values().flat_map(|slot| &slot.location).filter(|it| it.object == location.object);
        let earlier = Some(file(&location.object)).filter(|earlier| earlier.exists() && namesakes.count() == 1);
        earlier.unwrap_or_else(|| file(&location.stored()))
    }

    pub(super) fn has_kept_file(&self, slot: &Slot) -> bool {
        self.kept_file(slot).exists()
    }

    pub(super) async fn keep(&self, write: &Pending, why: &str) -> Custody {
        let slot = self.slot(write.id);
        let (record, bare) = (self.kept_file(slot), self.kept_file(slot).with_extension("tfstate"));
        let Ok(state) = serde_json::from_slice(&write.bytes) else { return Custody::Lost };
        let mut kept = Kept {
            format: FORMAT,
            run: self.session.id.clone(),
            at: Timestamp::now(),
            member: slot.name.clone(),
            location: slot.location.clone(),
            lock: self.record.clone(),
            ours: slot.seen.borrow().ours.clone(),
            is_shared: false,
            state,
        };
        let document = |kept: &Kept| serde_json::to_vec(kept).unwrap_or_default();
        let on_disk =
            private::write_durably(&bare, &write.bytes).and_then(|()| private::write_durably(&record, document(&kept)));
        if let Ok(backend) = self.backend(write.id) {
            // Without a copy on disk, this one is worth any wait.
            let patience = if on_disk.is_ok() { fair_time(&write.bytes) } else { Duration::MAX };
            let shared = tokio::time::timeout(patience, backend.keep(document(&kept).into())).await;
            match shared.map_err(anyhow::Error::from).flatten() {
                Ok(is_shared) => kept.is_shared = is_shared,
                Err(error) => {
                    tracing::warn!("{}: cannot keep a copy beside its state: {}", slot.name, self.session.mask(error))
                }
            }
        }
        if kept.is_shared {
            let _ = private::write_durably(&record, document(&kept));
        }
        let why =
            on_disk.as_ref().map_or_else(|error| format!("{why}; {}", self.session.mask(error)), |()| why.to_owned());
        self.mark_unwritten(write.id, &format!("its state was not written: {why}"), on_disk.is_ok().then_some(bare));
        on_disk.map_or(Custody::Lost, |()| Custody::Safe)
    }

    /// Keeps a state that there is no point in trying to write.
    pub async fn set_aside(&self, id: MemberId, state: State, why: &str) -> Custody {
        match self.stamp(id, state) {
            Some(write) => self.keep(&write, why).await,
            None => Custody::Safe,
        }
    }

    /// Its lock then stays held.
    pub fn mark_unwritten(&self, id: MemberId, error: &str, kept: Option<PathBuf>) {
        self.session.note(&self.slot(id).name, |report| {
            (report.state, report.kept) = (StateFate::NotWritten, kept.clone());
            report.error = Some(report.error.take().map_or(error.into(), |earlier| format!("{error}\n{earlier}")));
        });
        self.show(id, StateView::NotWritten { error: error.into(), kept });
        if self.is_locked(id) {
            self.show_lock(id, LockView::Ours { guards_kept_state: true });
        }
    }

    /// From this machine, or else from beside the state.
    pub async fn kept(&self, id: MemberId) -> Result<Option<Kept>, Failure> {
        let slot = self.slot(id);
        let found = match &slot.backend {
            _ if self.has_kept_file(slot) => home::read(&self.kept_file(slot)).map(Some),
            // Credentials that reach only the state and its lock could not have kept one either.
            Ok(backend) => (backend.kept().await.ok().flatten())
                .map(|bytes| home::parse(&bytes).context("cannot read the state that is kept beside its own"))
                .transpose(),
            Err(_) => Ok(None),
        };
        let found: Option<Kept> = found.map_err(|error| self.session.failure(error).of(&slot.name))?;
        if let (Some(kept), Ok(backend)) = (found.as_ref().filter(|kept| kept.is_shared), &slot.backend)
            && matches!(backend.kept().await, Ok(None))
            && backend.holder().await.is_ok_and(|holder| holder.is_none_or(|holder| holder.record.id != kept.lock.id))
        {
            return self.shelve(slot, kept, "was dealt with elsewhere").map(|()| None);
        }
        Ok(found)
    }

    /// Takes over the lock and writes the kept state, if the backend still holds what it came from.
    pub async fn write_kept(&self, id: MemberId, kept: &Kept, patience: Duration) -> Result<(), Failure> {
        let (slot, session) = (self.slot(id), &self.session);
        let bare = self.kept_file(slot).with_extension("tfstate");
        let stuck = |failure: Failure| {
            let copied = bare.exists() || private::write(&bare, kept.state.get()).is_ok();
            self.mark_unwritten(id, &failure.message, copied.then(|| bare.clone()));
            failure
        };
        let state =
            State::parse(kept.state.get().as_bytes()).map_err(|error| stuck(session.failure(error).of(&slot.name)))?;
        self.take_over(id, &kept.lock).await.map_err(stuck)?;
        let is_there = self.state(id).is_some_and(|stored| stored.means_the_same(&state));
        if !self.inherit(id, &kept.ours, state.serial) && !is_there {
            let message = format!(
                "its kept state cannot be written, because the stored one has changed since\n  stored: {} ({})\n  kept:   {} ({})",
                summary(self.state(id).as_deref()),
                slot.location.as_ref().map_or_default(Location::to_string),
                summary(Some(&state)),
                bare.display(),
            );
            let discard = shell_words::join(["tfcompose", "recover", "--discard", &slot.name]);
            let hint =
                format!("compare them, run `{discard}` to keep the stored one, and import what only the kept one has");
            return Err(stuck(session.failure(message).of(&slot.name).hint(hint)));
        }
        self.write([(id, state)].into(), Insistence::For(patience)).await;
        let ledger = session.ledger.borrow().members.get(&slot.name).map(|report| (report.state, report.error.clone()));
        if let Some((StateFate::NotWritten, error)) = ledger {
            return Err(session
                .failure(error.unwrap_or_default())
                .of(&slot.name)
                .hint("run `tfcompose recover` when the backend answers"));
        }
        session.notice(NoticeKind::Info, format!("{}: wrote the state that run {} kept", slot.name, kept.run));
        self.withdraw(id).await?;
        self.remove_kept_files(slot);
        Ok(())
    }

    /// Gives the kept state up, leaving a copy on disk, and releases its lock.
    pub async fn discard_kept(&self, id: MemberId, kept: &Kept) -> Result<(), Failure> {
        // Someone else's lock is not ours to release.
        let _ = self.lock_one(id, &kept.lock).await;
        self.withdraw(id).await?;
        self.shelve(self.slot(id), kept, "is discarded")
    }

    /// Stops treating a state as kept, and leaves a copy in case that was a mistake.
    fn shelve(&self, slot: &Slot, kept: &Kept, what: &str) -> Result<(), Failure> {
        let copy = self.kept_file(slot).with_extension(format!("{}.discarded", kept.run.replace(['/', '.'], "")));
        private::write_durably(&copy, kept.state.get()).map_err(|error| self.session.failure(error))?;
        self.remove_kept_files(slot);
        self.session
            .notice(NoticeKind::Info, format!("{}: its kept state {what}; a copy is at {}", slot.name, copy.display()));
        Ok(())
    }

    fn remove_kept_files(&self, slot: &Slot) {
        let _ = fs::remove_file(self.kept_file(slot).with_extension("tfstate"));
        let _ = fs::remove_file(self.kept_file(slot));
    }

    /// Removes the copy beside the state, and the lock. Our files go after this, so that a recovery
    /// that is killed here is repeated.
    async fn withdraw(&self, id: MemberId) -> Result<(), Failure> {
        let slot = self.slot(id);
        let fail = |error| self.session.failure(error).of(&slot.name).hint("run `tfcompose recover` again");
        self.backend(id)?.discard_kept().await.context("cannot remove the copy beside its state").map_err(fail)?;
        self.unlock([id]).await;
        if slot.may_stay_locked() {
            return Err(fail(anyhow::anyhow!("its lock could not be released")));
        }
        Ok(())
    }

    /// Takes the lock under an earlier run's record, whether or not that still stands, and reads the state.
    pub async fn take_over(&self, id: MemberId, record: &LockRecord) -> Result<(), Failure> {
        self.lock_one(id, record).await.map_err(|failure| match failure {
            LockFailure::Held(member, holder) => LockFailure::explain(&member, &holder, &self.session),
            LockFailure::Failed(failure) => failure,
            LockFailure::Stopped => self.session.failure("stopped"),
        })?;
        self.pull(id).await.map_err(|error| error.into_failure(&self.session))
    }
}
