//! Reads, writes and locks states where they live, in step with the stock binaries.

mod azure;
mod fence;
mod gcs;
mod http;
mod local;
mod location;
mod net;
mod pg;
mod record;
mod remote;
mod s3;
mod settings;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    location::{Location, Realm, locate, locating_settings},
    net::upload_time,
};
use crate::tool::{Env, Flavor};

/// A backend as a member, or a `terraform_remote_state` block, configures it.
#[derive(Clone)]
pub struct Spec {
    /// The label of the `backend` block; `cloud` for a `cloud` block.
    pub kind: String,
    /// The block merged with partial configuration. A nested block is an object. A number or a
    /// boolean may be text. Null is a read's setting that is not known before a plan.
    pub settings: Map<String, Value>,
    pub workspace: String,
    /// The absolute directory that relative paths start from.
    pub dir: PathBuf,
    pub env: Arc<Env>,
    pub flavor: Flavor,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The stock binary must run this member. One line that names the backend or the setting.
    #[error("{0}")]
    Unsupported(String),
    /// The stock binary would refuse these settings too.
    #[error("{0}")]
    Invalid(String),
}

/// Checks the settings. Cheap: connections and credentials wait for the first request.
pub fn open(spec: &Spec) -> Result<Box<dyn Backend>, OpenError> {
    let settings = &settings::Settings::new(spec);
    let backend: Box<dyn Backend> = match spec.kind.as_str() {
        "local" => Box::new(local::open(settings)?),
        "s3" => Box::new(s3::open(settings)?),
        "gcs" => Box::new(gcs::open(settings)?),
        "azurerm" => Box::new(azure::open(settings)?),
        "http" => Box::new(http::open(settings)?),
        "pg" => Box::new(pg::open(settings)?),
        "cloud" => return Err(OpenError::Unsupported("its state is in a cloud workspace".into())),
        kind => return Err(OpenError::Unsupported(format!("tfcompose does not speak the {kind} backend"))),
    };
    settings.finish()?;
    Ok(backend)
}

/// None of our mutexes guards a value that a panic could leave half-changed.
fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A state as it is stored.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// Empty when there is no state.
    pub bytes: Bytes,
    /// The ETag or generation that fences a write, where the store has one.
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Locking {
    /// No lock is configured: locking succeeds and guards nothing.
    None,
    /// The holder can be read at any time.
    Visible,
    /// Reading the holder takes the lock for a moment.
    Probed,
}

/// What a lock says about its holder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockRecord {
    pub id: String,
    pub operation: String,
    pub info: String,
    pub who: String,
    pub version: String,
    pub created: Option<Timestamp>,
}

/// A lock as someone else sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// Names this very lock; what `force-unlock` takes, where that works.
    pub id: String,
    pub record: LockRecord,
    pub keeper: Keeper,
}

impl Holder {
    fn of_record(record: LockRecord) -> Self {
        Self { id: record.id.clone(), record, keeper: Keeper::Record }
    }
}

/// What keeps a lock alive, and so what releasing it by hand does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keeper {
    /// A stored record that outlives its holder. Releasing deletes it.
    Record,
    /// A process on this machine. Releasing interrupts it once and waits for it to let go.
    Process { pid: Option<u32>, command: String },
    /// A database connection. Releasing ends it.
    Connection { pid: i32, client: String },
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("locked by {}", .0.record.who)]
    Held(Box<Holder>),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl From<Holder> for LockError {
    fn from(holder: Holder) -> Self {
        Self::Held(Box::new(holder))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The store no longer holds what was read, or our lock is gone. Retrying cannot help.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl WriteError {
    fn changed() -> Self {
        Self::Conflict("the stored state changed after it was read".into())
    }

    fn lock_lost() -> Self {
        Self::Conflict("our lock on the state is gone".into())
    }
}

/// One stored state and its lock. The value remembers the lock that it holds.
/// Every request has a time limit, and errors name their cause and never a credential.
#[async_trait]
pub trait Backend: Send + Sync {
    fn locking(&self) -> Locking;

    /// Creates nothing. A missing bucket, container or database is an error, never "no state".
    async fn read(&self) -> anyhow::Result<Stored>;

    /// One attempt. Leaves no lock when it fails. A stored lock with `record.id` is ours already:
    /// this is how a later run takes over the lock of an earlier one.
    async fn lock(&self, record: &LockRecord) -> Result<(), LockError>;

    /// Releases the lock that this value holds. Succeeds if it holds none, or the lock is gone.
    async fn unlock(&self) -> anyhow::Result<()>;

    async fn holder(&self) -> anyhow::Result<Option<Holder>>;

    /// Frees someone else's lock, but only `shown`: `Held` reports a different holder.
    async fn release(&self, shown: &Holder) -> Result<(), LockError>;

    /// Replaces `base`, which was read under the lock or returned by the last write. Safe to repeat
    /// after a lost reply: a store that already holds `bytes` is a success, with its side records mended.
    async fn write(&self, bytes: Bytes, base: &Stored) -> Result<Stored, WriteError>;

    /// Stores a document beside the state, for a run on another machine to find.
    /// False where the backend has no such place.
    async fn keep(&self, _document: Bytes) -> anyhow::Result<bool> {
        Ok(false)
    }

    async fn kept(&self) -> anyhow::Result<Option<Bytes>> {
        Ok(None)
    }

    async fn discard_kept(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
