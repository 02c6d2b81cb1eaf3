//! A backend made of a store and locks that are stored records: s3, gcs, azurerm and http.

mod locks;

use async_trait::async_trait;
use bytes::Bytes;

use self::locks::Locks;
pub use self::locks::{Creation, Found, Slot};
use super::{
    Backend, Holder, LockError, LockRecord, Locking, Stored, WriteError,
    fence::{Fence, Verdict},
};

/// Ends the name of a kept document.
pub const KEPT_SUFFIX: &str = ".tfcompose-kept";

pub enum Put {
    Done {
        version: Option<String>,
    },
    /// The store's condition failed, in its own words.
    Refused(anyhow::Error),
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self) -> anyhow::Result<Stored>;

    /// The state, checked against any side record of it.
    async fn get_verified(&self) -> anyhow::Result<Stored> {
        self.get().await
    }

    /// On condition that the store still holds `current`, where it can tell.
    async fn put(&self, bytes: Bytes, current: &Stored, lock_id: Option<&str>) -> anyhow::Result<Put>;

    /// Brings side records in step with the stored state.
    async fn mend(&self, _stored: &[u8]) -> anyhow::Result<()> {
        Ok(())
    }

    fn shelf(&self) -> Option<&dyn Shelf> {
        None
    }
}

/// The place beside the state for a kept document.
///
/// Access is often granted for the state's exact name. What cannot be read here cannot have been
/// kept either, so a denied `get` is an empty shelf.
#[async_trait]
pub trait Shelf: Send + Sync {
    async fn put_kept(&self, document: Bytes) -> anyhow::Result<()>;

    async fn get_kept(&self) -> anyhow::Result<Option<Bytes>>;

    async fn delete_kept(&self) -> anyhow::Result<()>;
}

pub struct Remote {
    store: Box<dyn Store>,
    locks: Locks,
    fence: Fence,
}

impl Remote {
    /// The slots are taken, and released, in the order given.
    pub fn new(store: impl Store + 'static, slots: Vec<Box<dyn Slot>>) -> Self {
        Self { store: Box::new(store), locks: Locks::new(slots), fence: Fence::default() }
    }

    /// Compares before each try: not every store honours conditions, and a refusal may be the
    /// answer to a repeat of our own write.
    async fn replace(&self, bytes: Bytes, base: &Stored) -> Result<Stored, WriteError> {
        let mut refusals = Vec::new();
        loop {
            let current = self.store.get().await?;
            if self.fence.check(&current.bytes, &base.bytes, &bytes)? == Verdict::AlreadyWritten {
                return Ok(current);
            }
            if let [_, last] = &refusals[..] {
                return Err(WriteError::Conflict(format!("the write was refused: {last:#}")));
            }
            let lock_id = self.locks.confirm().await?;
            match self.store.put(bytes.clone(), &current, lock_id.as_deref()).await? {
                Put::Done { version } => return Ok(Stored { bytes, version }),
                Put::Refused(refusal) => refusals.push(refusal),
            }
        }
    }
}

#[async_trait]
impl Backend for Remote {
    fn locking(&self) -> Locking {
        self.locks.locking()
    }

    async fn read(&self) -> anyhow::Result<Stored> {
        self.store.get_verified().await
    }

    async fn lock(&self, record: &LockRecord) -> Result<(), LockError> {
        self.locks.lock(record).await
    }

    async fn unlock(&self) -> anyhow::Result<()> {
        self.locks.unlock().await
    }

    async fn holder(&self) -> anyhow::Result<Option<Holder>> {
        self.locks.holder().await
    }

    async fn release(&self, shown: &Holder) -> Result<(), LockError> {
        self.locks.release(shown).await
    }

    async fn write(&self, bytes: Bytes, base: &Stored) -> Result<Stored, WriteError> {
        let stored = self.replace(bytes, base).await?;
        self.store.mend(&stored.bytes).await?;
        self.fence.confirm();
        Ok(stored)
    }

    async fn keep(&self, document: Bytes) -> anyhow::Result<bool> {
        let Some(shelf) = self.store.shelf() else { return Ok(false) };
        shelf.put_kept(document).await.map(|()| true)
    }

    async fn kept(&self) -> anyhow::Result<Option<Bytes>> {
        let Some(shelf) = self.store.shelf() else { return Ok(None) };
        shelf.get_kept().await
    }

    async fn discard_kept(&self) -> anyhow::Result<()> {
        match self.store.shelf() {
            Some(shelf) if shelf.get_kept().await?.is_some() => shelf.delete_kept().await,
            _ => Ok(()),
        }
    }
}
