//! Taking and releasing locks that are stored records, when any reply may be lost.

use std::sync::Mutex;

use anyhow::anyhow;
use async_trait::async_trait;

use crate::backend::{
    Holder, LockError, LockRecord, Locking, WriteError, guard,
    net::{MaybeDelivered, Response},
};

pub struct Found {
    pub holder: Holder,
    /// What a removal is conditional on.
    pub version: String,
}

pub enum Creation {
    Created,
    /// There is a record, perhaps with our id.
    Exists {
        /// It may come from an earlier try of this very request.
        after_repeat: bool,
    },
    HeldBy(Box<Holder>),
}

impl Creation {
    pub fn exists(response: &Response) -> Self {
        Self::Exists { after_repeat: response.is_repeat }
    }
}

/// The place for one lock record.
#[async_trait]
pub trait Slot: Send + Sync {
    fn locking(&self) -> Locking {
        Locking::Visible
    }

    async fn create(&self, record: &LockRecord) -> anyhow::Result<Creation>;

    async fn find(&self) -> anyhow::Result<Option<Found>>;

    /// Leaves any other lock than `found` alone.
    async fn remove(&self, found: &Found) -> anyhow::Result<()>;

    async fn is_ours(&self, record: &LockRecord) -> anyhow::Result<bool> {
        Ok(self.find().await?.is_some_and(|found| found.holder.record.id == record.id))
    }

    async fn remove_ours(&self, record: &LockRecord) -> anyhow::Result<()> {
        match self.find().await? {
            Some(found) if found.holder.record.id == record.id => self.remove(&found).await,
            _ => Ok(()),
        }
    }
}

pub struct Locks {
    slots: Vec<Box<dyn Slot>>,
    /// Set from before the first request, so that `unlock` also clears up after an attempt that was cut short.
    ours: Mutex<Option<LockRecord>>,
}

#[derive(PartialEq)]
enum Taken {
    Anew,
    Over,
}

impl Locks {
    pub fn new(slots: Vec<Box<dyn Slot>>) -> Self {
        Self { slots, ours: Mutex::default() }
    }

    pub fn locking(&self) -> Locking {
        self.slots.first().map_or(Locking::None, |slot| slot.locking())
    }

    pub async fn lock(&self, record: &LockRecord) -> Result<(), LockError> {
        let before = guard(&self.ours).replace(record.clone());
        let mut new_slots = Vec::new();
        for slot in &self.slots {
            let error = match take(slot.as_ref(), record).await {
                Ok(taken) => {
                    new_slots.extend((taken == Taken::Anew).then_some(slot));
                    continue;
                }
                Err(error) => error,
            };
            let mut doubt = matches!(&error, LockError::Failed(error) if error.is::<MaybeDelivered>());
            for slot in new_slots {
                doubt |= slot.remove_ours(record).await.is_err();
            }
            if doubt {
                let remains = format!("lock {} may have been left behind", record.id);
                return Err(anyhow::Error::from(error).context(remains).into());
            }
            *guard(&self.ours) = before;
            return Err(error);
        }
        Ok(())
    }

    pub async fn unlock(&self) -> anyhow::Result<()> {
        let Some(record) = guard(&self.ours).clone() else { return Ok(()) };
        let mut outcome = Ok(());
        for slot in &self.slots {
            outcome = outcome.and(slot.remove_ours(&record).await);
        }
        outcome.inspect(|()| *guard(&self.ours) = None)
    }

    /// The id of our lock, once it is known to be in place. None where no lock is configured.
    pub async fn confirm(&self) -> Result<Option<String>, WriteError> {
        if self.slots.is_empty() {
            return Ok(None);
        }
        let record = guard(&self.ours).clone().ok_or_else(WriteError::lock_lost)?;
        for slot in &self.slots {
            if !slot.is_ours(&record).await? {
                return Err(WriteError::lock_lost());
            }
        }
        Ok(Some(record.id))
    }

    pub async fn holder(&self) -> anyhow::Result<Option<Holder>> {
        for slot in &self.slots {
            if let Some(found) = slot.find().await? {
                return Ok(Some(found.holder));
            }
        }
        Ok(None)
    }

    pub async fn release(&self, shown: &Holder) -> Result<(), LockError> {
        let (mut removed_any, mut other) = (false, None);
        for slot in &self.slots {
            match slot.find().await? {
                Some(found) if found.holder.id == shown.id => {
                    slot.remove(&found).await?;
                    if slot.find().await.ok().flatten().is_some_and(|found| found.holder.id == shown.id) {
                        return Err(anyhow!("the store did not let lock {} go", shown.id).into());
                    }
                    removed_any = true;
                }
                found => other = other.or(found),
            }
        }
        other.filter(|_| !removed_any).map_or(Ok(()), |other| Err(other.holder.into()))
    }
}

async fn take(slot: &dyn Slot, record: &LockRecord) -> Result<Taken, LockError> {
    // The holder may let go between our refusal and our look at its record.
    for _ in 0..10 {
        let after_repeat = match slot.create(record).await {
            Ok(Creation::Created) => return Ok(Taken::Anew),
            Ok(Creation::HeldBy(holder)) => return Err(LockError::Held(holder)),
            Ok(Creation::Exists { after_repeat }) => after_repeat,
            Err(error) => match error.downcast::<MaybeDelivered>() {
                Ok(doubt) => return settle(slot, record, doubt).await,
                Err(error) => return Err(error.into()),
            },
        };
        match slot.find().await {
            Ok(None) => {}
            Ok(Some(found)) if found.holder.record.id != record.id => return Err(found.holder.into()),
            Ok(Some(_)) => return Ok(if after_repeat { Taken::Anew } else { Taken::Over }),
            Err(error) if after_repeat => return Err(anyhow!(MaybeDelivered(error)).into()),
            // Only looked, so nothing is in doubt.
            Err(error) => return Err(anyhow!("it is locked, and the holder cannot be read: {error:#}").into()),
        }
    }
    Err(anyhow!("the lock keeps changing hands").into())
}

/// Finds out what a request without an answer did.
async fn settle(slot: &dyn Slot, record: &LockRecord, doubt: MaybeDelivered) -> Result<Taken, LockError> {
    match slot.find().await {
        Ok(Some(found)) if found.holder.record.id == record.id => Ok(Taken::Anew),
        Ok(Some(found)) if slot.remove_ours(record).await.is_ok() => Err(found.holder.into()),
        Ok(None) => Err(doubt.0.into()),
        _ => Err(anyhow!(doubt).into()),
    }
}
