//! The table of states and the advisory locks on its rows.

use anyhow::Context;
use bytes::Bytes;
use jiff::Timestamp;

use super::connection::{Session, is_denied, lacks_table};
use crate::backend::{
    Holder, Keeper, LockRecord, location,
    settings::{Result, Settings},
};

/// What Terraform locks while a state has no row.
const TERRAFORM_CREATION_KEY: i64 = -1;
/// Queues our own `CREATE ... IF NOT EXISTS`, which fail when they race. Outside the range of the stock keys.
const SETUP_LOCK: &str = "SELECT pg_advisory_xact_lock(-8387231245791425145);";
/// Around the lineage of the empty state that gives a new state a row to lock.
const PLACEHOLDER: (&str, &str) =
    (r#"{"version":4,"serial":0,"terraform_version":"1.0.0","outputs":{},"resources":[],"lineage":""#, r#""}"#);
const HOLDERS: &str = "
    FROM pg_locks held LEFT JOIN pg_stat_activity activity USING (pid)
    WHERE held.locktype = 'advisory' AND held.granted AND held.objsubid = 1
      AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (held.classid::bigint << 32 | held.objid::bigint) = ANY($1)";
const STARTED: &str = "floor(extract(epoch FROM activity.backend_start))::bigint";

pub struct Table {
    /// Quoted, with its schema.
    pub name: String,
    pub kept_name: String,
    /// None if the settings forbid creating it.
    setup: Option<String>,
    pub creation_keys: [i64; 2],
}

pub struct StateRow {
    pub id: i64,
    pub data: Option<String>,
}

impl StateRow {
    pub fn state(&self) -> Bytes {
        let is_placeholder = |data: &str| data.starts_with(PLACEHOLDER.0) && data.len() == placeholder().len();
        self.data.clone().filter(|data| !is_placeholder(data)).unwrap_or_default().into()
    }
}

pub fn placeholder() -> String {
    format!("{}{}{}", PLACEHOLDER.0, uuid::Uuid::new_v4(), PLACEHOLDER.1)
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// What OpenTofu locks while a state has no row: minus the 32-bit FNV-1 of the names.
fn tofu_creation_key(schema: &str, table: &str) -> i64 {
    let bytes = schema.bytes().chain([0]).chain(table.bytes());
    -i64::from(bytes.fold(0x811c_9dc5_u32, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte)))
}

/// A table of kept documents that is missing, or another role's, holds nothing for us.
pub fn or_nothing<T: Default>(result: anyhow::Result<T>) -> anyhow::Result<T> {
    result.or_else(|error| if lacks_table(&error) || is_denied(&error) { Ok(T::default()) } else { Err(error) })
}

impl Table {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (schema, table) = location::pg_table(settings)?;
        let index = settings.text("index_name", &["PG_INDEX_NAME"])?.unwrap_or_else(|| "states_by_name".into());
        let skips = |what: &str| {
            settings.is_on(&format!("skip_{what}_creation"), &[&format!("PG_SKIP_{}_CREATION", what.to_uppercase())])
        };
        let name = format!("{}.{}", quote(&schema), quote(&table));
        let mut setup = SETUP_LOCK.to_owned();
        if !skips("schema")? {
            setup += &format!("CREATE SCHEMA IF NOT EXISTS {};", quote(&schema));
        }
        setup += &format!(
            "CREATE SEQUENCE IF NOT EXISTS public.global_states_id_seq AS bigint;
             CREATE TABLE IF NOT EXISTS {name} (
               id bigint NOT NULL DEFAULT nextval('public.global_states_id_seq') PRIMARY KEY, name text UNIQUE, data text);"
        );
        if !skips("index")? {
            setup += &format!("CREATE UNIQUE INDEX IF NOT EXISTS {} ON {name} (name);", quote(&index));
        }
        Ok(Self {
            name,
            kept_name: format!("{}.{}", quote(&schema), quote(&format!("tfcompose_kept_{table}"))),
            setup: (!skips("table")?).then_some(setup),
            creation_keys: [TERRAFORM_CREATION_KEY, tofu_creation_key(&schema, &table)],
        })
    }

    pub fn may_create(&self) -> bool {
        self.setup.is_some()
    }

    /// None also without the table, if `init` would create that.
    pub async fn row(&self, session: &Session, workspace: &str) -> anyhow::Result<Option<StateRow>> {
        let rows =
            session.query(&format!("SELECT id::bigint, data FROM {} WHERE name = $1", self.name), &[&workspace]).await;
        let rows = match rows {
            Err(error) if self.may_create() && lacks_table(&error) => return Ok(None),
            rows => rows?,
        };
        rows.first().map(|row| Ok(StateRow { id: row.try_get(0)?, data: row.try_get(1)? })).transpose()
    }

    /// Under both binaries' creation keys, held for this one statement. Does nothing if either is taken.
    pub async fn insert_placeholder(&self, session: &Session, workspace: &str) -> anyhow::Result<()> {
        let insert = format!(
            "INSERT INTO {} (name, data) SELECT $1, $2
             WHERE pg_try_advisory_xact_lock($3) AND pg_try_advisory_xact_lock($4) ON CONFLICT (name) DO NOTHING",
            self.name
        );
        let ([terraform, tofu], data) = (&self.creation_keys, placeholder());
        let insert = async || session.query(&insert, &[&workspace, &data, terraform, tofu]).await.map(drop);
        match (insert().await, &self.setup) {
            (Err(error), Some(setup)) if lacks_table(&error) => {
                session.batch(setup).await.with_context(|| format!("cannot create {}", self.name))?;
                insert().await
            }
            (outcome, _) => outcome,
        }
    }

    /// False if the row no longer holds what it did.
    pub async fn update(&self, session: &Session, row: &StateRow, data: &str) -> anyhow::Result<bool> {
        let update = format!(
            "UPDATE {} SET data = $3 WHERE id = $1::bigint AND data IS NOT DISTINCT FROM $2 RETURNING 1",
            self.name
        );
        Ok(!session.query(&update, &[&row.id, &row.data, &data]).await?.is_empty())
    }

    pub async fn delete_placeholder(&self, session: &Session, id: i64) -> anyhow::Result<()> {
        let delete = format!("DELETE FROM {} WHERE id = $1::bigint AND left(data, length($2::text)) = $2", self.name);
        session.query(&delete, &[&id, &PLACEHOLDER.0]).await.map(drop)
    }

    pub async fn create_kept(&self, session: &Session) -> anyhow::Result<()> {
        let columns = "name text PRIMARY KEY, document bytea NOT NULL";
        session.batch(&format!("{SETUP_LOCK} CREATE TABLE IF NOT EXISTS {} ({columns})", self.kept_name)).await
    }
}

/// Another connection that holds one of the keys. A row's own lock comes before a creation key.
pub async fn holder(session: &Session, keys: &[i64]) -> anyhow::Result<Option<Holder>> {
    let select = format!(
        "SELECT pid, {STARTED}, activity.usename::text, host(activity.client_addr), activity.application_name,
                held.classid::bigint << 32 < 0
         {HOLDERS} AND pid <> pg_backend_pid() ORDER BY 6 LIMIT 1"
    );
    let Some(row) = session.query(&select, &[&keys]).await?.pop() else { return Ok(None) };
    let text = |column| row.try_get::<_, Option<String>>(column).map(|text| text.filter(|text| !text.is_empty()));
    let (pid, started): (i32, Option<i64>) = (row.try_get(0)?, row.try_get(1)?);
    let address = text(3)?.unwrap_or_else(|| "unknown".into());
    let creation_note = "a first apply in this database, which locks out its other states too";
    let record = LockRecord {
        who: format!("{}@{address}", text(2)?.unwrap_or_default()),
        info: if row.try_get(5)? { creation_note.into() } else { text(4)?.unwrap_or_default() },
        created: started.and_then(|second| Timestamp::from_second(second).ok()),
        ..LockRecord::anonymous(format!("{pid}-{}", started.unwrap_or_default()))
    };
    let client = text(4)?.map_or(address.clone(), |application| format!("{application} from {address}"));
    Ok(Some(Holder { id: record.id.clone(), record, keeper: Keeper::Connection { pid, client } }))
}

/// Only while that connection still holds one of the keys.
pub async fn terminate(session: &Session, pid: i32, keys: &[i64]) -> anyhow::Result<()> {
    session.query(&format!("SELECT pg_terminate_backend(pid) {HOLDERS} AND pid = $2"), &[&keys, &pid]).await.map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn computes_the_key_that_opentofu_holds() {
        assert_eq!(super::tofu_creation_key("terraform_remote_state", "states"), -3_797_183_428);
    }
}
