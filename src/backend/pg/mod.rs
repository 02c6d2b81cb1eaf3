//! The `pg` backend: a row, locked by an advisory lock that ends with its connection.
//!
//! A server allows about a hundred connections, so members of one database share two: one that
//! holds their locks and carries their writes, and one for everything else.

mod connection;
pub mod dsn;
mod table;

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use tokio::{sync::Mutex, time::sleep};

use self::{
    connection::{Refusal, Server, Session},
    table::{Table, or_nothing},
};
use super::{
    Backend, Holder, Keeper, LockError, LockRecord, Locking, OpenError, Stored, WriteError,
    fence::{Fence, Verdict},
    guard, location,
    net::shared,
    settings::Settings,
};

const PAUSE: Duration = Duration::from_millis(50);
/// Keeps members from each waiting out a server that does not answer.
const RECONNECT_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Sessions {
    reading: Mutex<Reading>,
    /// Open while any member holds a lock on it.
    locking: Mutex<Weak<Session>>,
}

#[derive(Default)]
enum Reading {
    #[default]
    NotYet,
    Open(Arc<Session>),
    Failed {
        error: String,
        at: Instant,
    },
}

pub struct Pg {
    server: Server,
    sessions: Arc<Sessions>,
    table: Table,
    workspace: String,
    held: Mutex<Option<Held>>,
    fence: Fence,
}

/// This value's claim to a state on the locking session.
struct Held {
    session: Arc<Session>,
    state: String,
    /// Set before the lock is asked for, so that `unlock` also clears up after a lost answer.
    row_id: Option<i64>,
    is_granted: bool,
}

impl Drop for Held {
    fn drop(&mut self) {
        guard(&self.session.locks).remove(&self.state);
    }
}

pub fn open(settings: &Settings) -> Result<Pg, OpenError> {
    let server = Server::new(settings)?;
    Ok(Pg {
        sessions: shared(&server),
        server,
        table: Table::new(settings)?,
        workspace: location::workspace(settings).into(),
        held: Mutex::default(),
        fence: Fence::default(),
    })
}

impl Pg {
    fn state_name(&self) -> String {
        format!("{}/{}", self.table.name, self.workspace)
    }

    /// Tries again on a new connection if an old one fails: it may have been dropped while idle.
    async fn reading<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        work: impl Fn(Arc<Session>) -> F,
    ) -> anyhow::Result<T> {
        let mut slot = self.sessions.reading.lock().await;
        match &*slot {
            Reading::Open(session) => match work(session.clone()).await {
                Err(error) if !error.is::<Refusal>() => {}
                outcome => return outcome,
            },
            Reading::Failed { error, at } if at.elapsed() < RECONNECT_GAP => return Err(anyhow!(error.clone())),
            _ => {}
        }
        let connected = self.server.connect("tfcompose").await.map(Arc::new);
        *slot = match &connected {
            Ok(session) => Reading::Open(session.clone()),
            Err(error) => Reading::Failed { error: format!("{error:#}"), at: Instant::now() },
        };
        work(connected?).await
    }

    async fn claim(&self, record: &LockRecord) -> Result<Held, LockError> {
        let mut slot = self.sessions.locking.lock().await;
        let session = match slot.upgrade().filter(|session| !session.is_closed()) {
            Some(session) => session,
            None => Arc::new(self.server.connect(&format!("tfcompose {}", record.who)).await?),
        };
        *slot = Arc::downgrade(&session);
        let state = self.state_name();
        let mut locks = guard(&session.locks);
        if let Some(other) = locks.get(&state) {
            return Err(Holder::of_record(other.clone()).into());
        }
        locks.insert(state.clone(), record.clone());
        drop(locks);
        Ok(Held { session, state, row_id: None, is_granted: false })
    }

    /// A stock binary on its first apply holds only a creation key, even once it has written the row.
    fn keys(&self, row_id: Option<i64>) -> Vec<i64> {
        self.table.creation_keys.into_iter().chain(row_id).collect()
    }

    async fn take(&self, held: &mut Held) -> Result<(), LockError> {
        let session = held.session.clone();
        let mut seen: Option<Holder> = None;
        // Stock contenders hold the creation keys for a moment, so a holder counts when seen twice.
        for _ in 0..20 {
            if self.table.row(&session, &self.workspace).await?.is_none() {
                self.table.insert_placeholder(&session, &self.workspace).await?;
            }
            held.row_id = self.table.row(&session, &self.workspace).await?.map(|row| row.id);
            let is_granted = match held.row_id {
                Some(id) => is_true(session.query("SELECT pg_try_advisory_lock($1)", &[&id]).await?)?,
                None => false,
            };
            let other = table::holder(&session, &self.keys(held.row_id)).await?;
            if is_granted
                && other.is_none()
                && self.table.row(&session, &self.workspace).await?.map(|row| row.id) == held.row_id
            {
                return Ok(());
            }
            if is_granted {
                self.let_go(held).await?;
            }
            held.row_id = None;
            match other {
                Some(other) if seen.as_ref() == Some(&other) => return Err(other.into()),
                other => seen = other,
            }
            sleep(PAUSE).await;
        }
        Err(anyhow!("the lock keeps changing hands").into())
    }

    async fn let_go(&self, held: &Held) -> anyhow::Result<()> {
        let Some(id) = held.row_id else { return Ok(()) };
        // A placeholder that stays is a valid empty state.
        if table::holder(&held.session, &[id]).await.is_ok_and(|other| other.is_none()) {
            _ = self.table.delete_placeholder(&held.session, id).await;
        }
        match held.session.query("SELECT pg_advisory_unlock($1)", &[&id]).await {
            Err(error) if held.session.is_alive().await => Err(error),
            _ => Ok(()),
        }
    }

    async fn holder_and_keys(&self) -> anyhow::Result<(Option<Holder>, Vec<i64>)> {
        let look = async |session: Arc<Session>| {
            let keys = self.keys(self.table.row(&session, &self.workspace).await?.map(|row| row.id));
            Ok((table::holder(&session, &keys).await?, keys))
        };
        self.reading(look).await
    }

    /// The server stores no record, but this process knows those of its own locks.
    async fn own_record(&self) -> Option<LockRecord> {
        let session = self.sessions.locking.lock().await.upgrade().filter(|session| !session.is_closed())?;
        guard(&session.locks).get(&self.state_name()).cloned()
    }

    async fn write_on(&self, held: &Held, bytes: &Bytes, base: &Stored) -> Result<(), WriteError> {
        let row = self.table.row(&held.session, &self.workspace).await?;
        let row = row.filter(|row| Some(row.id) == held.row_id).ok_or_else(WriteError::changed)?;
        let text = std::str::from_utf8(bytes).context("the state is not UTF-8")?;
        if self.fence.check(&row.state(), &base.bytes, bytes)? == Verdict::Write
            && !self.table.update(&held.session, &row, text).await?
        {
            return Err(WriteError::changed());
        }
        Ok(())
    }
}

fn is_true(rows: Vec<tokio_postgres::Row>) -> anyhow::Result<bool> {
    Ok(rows.first().context("the database gave no answer")?.try_get(0)?)
}

#[async_trait]
impl Backend for Pg {
    fn locking(&self) -> Locking {
        Locking::Visible
    }

    async fn read(&self) -> anyhow::Result<Stored> {
        let row = self.reading(async |session| self.table.row(&session, &self.workspace).await).await?;
        Ok(Stored { bytes: row.map_or_default(|row| row.state()), version: None })
    }

    async fn lock(&self, record: &LockRecord) -> Result<(), LockError> {
        let mut slot = self.held.lock().await;
        if let Some(earlier) = slot.as_ref() {
            if earlier.is_granted && earlier.session.is_alive().await {
                return Ok(());
            }
            self.let_go(earlier).await?;
            *slot = None;
        }
        let held = slot.insert(self.claim(record).await?);
        let outcome = self.take(held).await;
        held.is_granted = outcome.is_ok();
        if outcome.is_err() {
            _ = self.let_go(held).await;
            *slot = None;
        }
        outcome
    }

    async fn unlock(&self) -> anyhow::Result<()> {
        let mut slot = self.held.lock().await;
        if let Some(held) = slot.as_ref() {
            self.let_go(held).await?;
        }
        *slot = None;
        Ok(())
    }

    async fn holder(&self) -> anyhow::Result<Option<Holder>> {
        let Some(holder) = self.holder_and_keys().await?.0 else { return Ok(None) };
        Ok(Some(match self.own_record().await {
            Some(record) => Holder { id: record.id.clone(), record, ..holder },
            None => holder,
        }))
    }

    async fn release(&self, shown: &Holder) -> Result<(), LockError> {
        if self.own_record().await.is_some_and(|record| record.id == shown.id) {
            return Err(anyhow!("this very process holds the lock").into());
        }
        let (Some(holder), keys) = self.holder_and_keys().await? else { return Ok(()) };
        let (Keeper::Connection { pid, .. }, true) = (&holder.keeper, holder.id == shown.id) else {
            return Err(holder.into());
        };
        self.reading(async |session| table::terminate(&session, *pid, &keys).await).await?;
        for _ in 0..200 {
            if self.holder_and_keys().await?.0.is_none_or(|holder| holder.id != shown.id) {
                return Ok(());
            }
            sleep(PAUSE).await;
        }
        Err(anyhow!("connection {pid} was told to end and still holds the lock").into())
    }

    async fn write(&self, bytes: Bytes, base: &Stored) -> Result<Stored, WriteError> {
        let slot = self.held.lock().await;
        let held = slot.as_ref().filter(|held| held.is_granted).ok_or_else(WriteError::lock_lost)?;
        match self.write_on(held, &bytes, base).await {
            Err(WriteError::Failed(_)) if !held.session.is_alive().await => {
                if self.read().await?.bytes != bytes {
                    return Err(WriteError::lock_lost());
                }
            }
            outcome => outcome?,
        }
        self.fence.confirm();
        Ok(Stored { bytes, version: None })
    }

    async fn keep(&self, document: Bytes) -> anyhow::Result<bool> {
        if !self.table.may_create() {
            return Ok(false);
        }
        let upsert = format!(
            "INSERT INTO {} VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET document = $2",
            self.table.kept_name
        );
        let keep = async |session: Arc<Session>| {
            self.table.create_kept(&session).await?;
            session.query(&upsert, &[&self.workspace, &&document[..]]).await
        };
        self.reading(keep).await.map(|_| true)
    }

    async fn kept(&self) -> anyhow::Result<Option<Bytes>> {
        let select = format!("SELECT document FROM {} WHERE name = $1", self.table.kept_name);
        let rows = self.reading(async |session| or_nothing(session.query(&select, &[&self.workspace]).await)).await?;
        rows.first().map(|row| Ok(row.try_get::<_, Vec<u8>>(0)?.into())).transpose()
    }

    async fn discard_kept(&self) -> anyhow::Result<()> {
        let delete = format!("DELETE FROM {} WHERE name = $1", self.table.kept_name);
        self.reading(async |session| or_nothing(session.query(&delete, &[&self.workspace]).await)).await.map(drop)
    }
}
