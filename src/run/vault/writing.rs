//! Writes states back, each fenced on what was read.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use jiff::Timestamp;

use super::{Vault, content_hash, each};
use crate::{
    backend::{self, WriteError},
    compose::State,
    estate::MemberId,
    run::{StateFate, StateView},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// How long a write may take even when the time for retries is over: a short limit must not fail a slow, sound backend.
pub(super) fn fair_time(bytes: &[u8]) -> Duration {
    Duration::from_secs(10) + backend::upload_time(bytes.len())
}

#[derive(Clone, Copy)]
pub enum Insistence {
    /// A snapshot: one try, since another will follow.
    Once,
    /// Retries for this long, and then keeps the state.
    For(Duration),
}

/// Whether all that applied is written or kept. If not, the journal must stay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Custody {
    Lost,
    Safe,
}

impl std::ops::BitAndAssign for Custody {
    fn bitand_assign(&mut self, other: Self) {
        *self = other.min(*self);
    }
}

pub(super) struct Pending {
    pub id: MemberId,
    pub state: Arc<State>,
    pub bytes: Bytes,
}

impl Vault {
    /// Writes those that differ in meaning from what is stored, upstreams first.
    pub async fn write(&self, states: BTreeMap<MemberId, State>, insistence: Insistence) -> Custody {
        let mut pending: Vec<_> = states.into_iter().filter_map(|(id, state)| self.stamp(id, state)).collect();
        if pending.is_empty() {
            return Custody::Safe;
        }
        // Without the journal, recovery would not know these writes for ours. They matter more than that.
        if let Err(error) = self.journal(pending.iter().map(|write| write.id), |_| {}) {
            tracing::warn!("{error:#}");
        }
        pending.sort_by_key(|write| self.slot(write.id).wave);
        let (start, mut failed, mut rest) = (Instant::now(), Vec::new(), &pending[..]);
        let try_first = async |write| match insistence {
            // Cut short, a snapshot could land after the final state.
            Insistence::Once => self.attempt(write).await,
            Insistence::For(patience) => self.attempt_within(write, patience.saturating_sub(start.elapsed())).await,
        };
        while let Some(next) = rest.first().map(|write| self.slot(write.id).wave) {
            // After a failure the order is broken anyway, and a silent backend would hold up each wave in turn.
            let due = rest.partition_point(|write| self.slot(write.id).wave == next || !failed.is_empty());
            let attempts = each(&rest[..due], async |write| try_first(write).await.err().map(|error| (write, error)));
            failed.extend(attempts.await.into_iter().flatten());
            rest = &rest[due..];
        }
        let Insistence::For(patience) = insistence else { return Custody::Safe };
        let retries = failed.into_iter().map(|(write, error)| self.insist(write, error, start, patience));
        futures::future::join_all(retries).await.into_iter().min().unwrap_or(Custody::Safe)
    }

    /// Gives a state the member's lineage and its next serial. None if the backend holds as much already.
    pub(super) fn stamp(&self, id: MemberId, mut state: State) -> Option<Pending> {
        let slot = self.slot(id);
        let mut seen = slot.seen.borrow_mut();
        state.teach(&self.session.secrets);
        if !seen.in_doubt && seen.state.as_ref().is_some_and(|stored| stored.means_the_same(&state)) {
            return None;
        }
        let lineage = seen.state.as_ref().map(|stored| &stored.lineage).filter(|lineage| !lineage.is_empty());
        state.lineage = lineage.cloned().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        seen.serial = seen.serial.saturating_add(1);
        state.serial = seen.serial;
        let bytes = Bytes::from(state.to_bytes(slot.flavor));
        seen.ours.push(content_hash(&bytes, Some(&state)));
        Some(Pending { id, state: Arc::new(state), bytes })
    }

    /// Tells the vault what an earlier run read and wrote, and answers whether the backend still holds one of those.
    pub fn inherit(&self, id: MemberId, ours: &[String], serial: u64) -> bool {
        let mut seen = self.slot(id).seen.borrow_mut();
        let is_ours = seen.ours.last().is_some_and(|stored| ours.contains(stored));
        let stored = seen.ours.pop().filter(|_| is_ours);
        seen.ours = ours.iter().cloned().chain(stored).collect();
        seen.serial = seen.serial.max(serial);
        // A write that was cut short may have left a side record, such as DynamoDB's digest, behind the state.
        seen.in_doubt = is_ours && ours.len() > 1;
        is_ours
    }

    async fn attempt(&self, write: &Pending) -> Result<(), WriteError> {
        let slot = self.slot(write.id);
        let backend = self.backend(write.id).map_err(anyhow::Error::from)?;
        self.show(write.id, StateView::Writing);
        let base = slot.seen.borrow().stored.clone();
        let was_in_doubt = std::mem::replace(&mut slot.seen.borrow_mut().in_doubt, true);
        let stored = match backend.write(write.bytes.clone(), &base).await {
            // What is in the way may be an earlier write of ours, whose reply was lost.
            Err(conflict @ WriteError::Conflict(_)) if was_in_doubt => {
                let found = backend.read().await?;
                let hash = content_hash(&found.bytes, State::parse(&found.bytes).ok().as_ref());
                if !slot.seen.borrow().ours.contains(&hash) {
                    return Err(conflict);
                }
                backend.write(write.bytes.clone(), &found).await?
            }
            other => other?,
        };
        let mut seen = slot.seen.borrow_mut();
        (seen.stored, seen.state, seen.in_doubt) = (stored, Some(write.state.clone()), false);
        self.session
            .note(&slot.name, |report| (report.state, report.serial) = (StateFate::Written, Some(write.state.serial)));
        self.show(write.id, StateView::Written { serial: write.state.serial });
        Ok(())
    }

    /// Stops waiting for an answer once the time is up, or the operator forces it.
    async fn attempt_within(&self, write: &Pending, left: Duration) -> Result<(), WriteError> {
        let start = Instant::now();
        let given_up = futures::future::join(
            tokio::time::sleep(fair_time(&write.bytes)),
            self.session.control.force.run_until_cancelled(tokio::time::sleep(left)),
        );
        tokio::select! {
            biased;
            written = self.attempt(write) => written,
            _ = given_up => Err(anyhow::anyhow!("its backend gave no answer for {} s", start.elapsed().as_secs()).into()),
        }
    }

    async fn insist(&self, write: &Pending, mut error: WriteError, start: Instant, patience: Duration) -> Custody {
        let (control, mut pause) = (&self.session.control, FIRST_PAUSE);
        let after = |wait: Duration| Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX);
        for attempt in 1.. {
            let left = patience.saturating_sub(start.elapsed());
            if left.is_zero() || matches!(error, WriteError::Conflict(_)) || control.force.is_cancelled() {
                break;
            }
            let (shown, wait) = (self.session.mask(&error), pause.min(left));
            self.show(
                write.id,
                StateView::Retrying { error: shown, attempt, next: after(wait), gives_up: after(left) },
            );
            tokio::select! {
                () = tokio::time::sleep(wait) => pause = (pause * 2).min(LONGEST_PAUSE),
                () = control.retry_writes.notified() => {}
                () = control.force.cancelled() => break,
            }
            match self.attempt_within(write, left - wait).await {
                Ok(()) => return Custody::Safe,
                Err(again) => error = again,
            }
        }
        self.keep(write, &self.session.mask(&error)).await
    }

    pub fn show_unchanged(&self, id: MemberId) {
        let is_untouched = self
            .session
            .ledger
            .borrow()
            .members
            .get(&self.slot(id).name)
            .is_none_or(|report| report.state == StateFate::Unchanged);
        if is_untouched {
            self.show(id, StateView::Unchanged { serial: self.state(id).map(|state| state.serial) });
        }
    }
}
