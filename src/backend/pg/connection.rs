//! Connections to one database, with time limits.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use anyhow::{Context, anyhow};
use tokio_postgres::{
    Client, Config, Row,
    config::SslMode,
    error::{Severity, SqlState},
    types::ToSql,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::dsn::{self, Parameters};
use crate::backend::{
    LockRecord,
    net::{Pem, Tls, Verify, shared},
    settings::{Result, Settings},
};

const CONNECT_LIMIT_SECONDS: u64 = 15;
const QUERY_LIMIT: Duration = Duration::from_secs(60);
const PING_LIMIT: Duration = Duration::from_secs(5);
const UNDERSTOOD: [&str; 13] = [
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "passfile",
    "options",
    "application_name",
    "connect_timeout",
    "sslmode",
    "sslcert",
    "sslkey",
    "sslrootcert",
];
/// These change nothing for statements that name their schema.
const HARMLESS: [&str; 3] = ["search_path", "binary_parameters", "fallback_application_name"];

#[derive(Hash)]
pub struct Server {
    host: String,
    port: u16,
    database: String,
    user: String,
    password: Option<String>,
    password_file: PathBuf,
    options: Option<String>,
    application: Option<String>,
    connect_limit: Duration,
    tls: Option<Tls>,
}

impl Server {
    pub fn new(settings: &Settings) -> Result<Self> {
        let parameters = dsn::parameters(settings)?;
        if let Some(name) =
            parameters.keys().find(|name| !UNDERSTOOD.iter().chain(&HARMLESS).any(|known| known == name))
        {
            // A stray word before `=` may be part of a password.
            let name =
                if name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_')) { name } else { "of unknown name" };
            return Err(settings.unsupported(&format!("connection parameter {name}")));
        }
        let get = |name: &str| parameters.get(name).cloned();
        let host = get("host").unwrap_or_else(|| "localhost".into());
        if host.contains(',') {
            return Err(settings.unsupported("lists of hosts"));
        }
        let user = get("user").or_else(|| settings.env(&["USER"]));
        let user = user.ok_or_else(|| settings.unsupported("connections without a user name"))?;
        let seconds = get("connect_timeout").and_then(|text| text.parse().ok()).filter(|seconds| *seconds > 0);
        Ok(Self {
            port: get("port")
                .map_or(Ok(5432), |port| port.parse())
                .map_err(|_| settings.invalid("port", "is not a number"))?,
            database: get("dbname").unwrap_or_else(|| user.clone()),
            password: get("password"),
            password_file: settings.path(get("passfile").as_deref().unwrap_or("~/.pgpass")),
            options: get("options"),
            application: get("application_name"),
            connect_limit: Duration::from_secs(seconds.unwrap_or(CONNECT_LIMIT_SECONDS)),
            tls: tls(settings, &parameters)?.filter(|_| !host.starts_with('/')),
            host,
            user,
        })
    }

    fn password(&self) -> Option<String> {
        let host = if self.host.starts_with('/') { "localhost" } else { &self.host };
        let wanted = [host, &self.port.to_string(), &self.database, &self.user];
        self.password.clone().or_else(|| dsn::password_in(&std::fs::read_to_string(&self.password_file).ok()?, wanted))
    }

    /// `label` tells people whose connection this is.
    pub async fn connect(&self, label: &str) -> anyhow::Result<Session> {
        let mut config = Config::new();
        config.host(&self.host).port(self.port).dbname(&self.database).user(&self.user);
        config.application_name(self.application.as_deref().unwrap_or(label));
        // A lock's connection idles for as long as an apply takes.
        config.keepalives_idle(Duration::from_secs(30)).keepalives_interval(Duration::from_secs(10));
        if let Some(password) = self.password() {
            config.password(password);
        }
        if let Some(options) = &self.options {
            config.options(options);
        }
        let connecting = async {
            anyhow::Ok(match &self.tls {
                None => spawn(config.ssl_mode(SslMode::Disable).connect(tokio_postgres::NoTls).await?),
                Some(tls) => spawn(config.ssl_mode(SslMode::Require).connect(connector(tls)?).await?),
            })
        };
        let connected = tokio::time::timeout(self.connect_limit, connecting).await;
        let connected = connected.unwrap_or_else(|_| Err(anyhow!("no answer for {} s", self.connect_limit.as_secs())));
        connected
            .with_context(|| format!("cannot connect to database {} at {}:{}", self.database, self.host, self.port))
    }
}

fn connector(tls: &Tls) -> anyhow::Result<MakeRustlsConnect> {
    let cell = shared::<OnceLock<MakeRustlsConnect>>(tls);
    if let Some(connector) = cell.get() {
        return Ok(connector.clone());
    }
    let connector = MakeRustlsConnect::new(tls.config()?);
    Ok(cell.get_or_init(|| connector).clone())
}

fn tls(settings: &Settings, parameters: &Parameters) -> Result<Option<Tls>> {
    let given = |name: &str| parameters.get(name).map(|path| settings.path(path));
    let or_usual = |name, usual: &str| given(name).or_else(|| Some(settings.path(usual)).filter(|path| path.exists()));
    let mut tls = Tls::from_env(settings);
    tls.authorities = given("sslrootcert").map(Pem::File);
    let certificate = or_usual("sslcert", "~/.postgresql/postgresql.crt").map(Pem::File);
    tls.identity = certificate.zip(or_usual("sslkey", "~/.postgresql/postgresql.key").map(Pem::File));
    tls.verify = match parameters.get("sslmode").map_or("require", String::as_str) {
        "disable" => return Ok(None),
        "require" if !given("sslrootcert").is_some_and(|path| path.exists()) => Verify::Nothing,
        "require" | "verify-ca" => Verify::Chain,
        "verify-full" => Verify::ChainAndName,
        mode => return Err(settings.unsupported(&format!("sslmode {mode}"))),
    };
    Ok(Some(tls))
}

fn spawn((client, connection): (Client, impl Future<Output: Send> + Send + 'static)) -> Session {
    Session { client, task: tokio::spawn(connection).abort_handle(), locks: Mutex::default() }
}

/// Dropping it closes the connection, which frees its locks.
pub struct Session {
    client: Client,
    task: tokio::task::AbortHandle,
    /// By state. The server would grant a session the same lock twice.
    pub locks: Mutex<HashMap<String, LockRecord>>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Session {
    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// False once the connection is known to be gone. One that merely stalls may still hold locks.
    pub async fn is_alive(&self) -> bool {
        !matches!(tokio::time::timeout(PING_LIMIT, self.client.batch_execute("")).await, Ok(Err(_)))
    }

    pub async fn query(&self, statement: &str, values: &[&(dyn ToSql + Sync)]) -> anyhow::Result<Vec<Row>> {
        limited(self.client.query(statement, values)).await
    }

    /// Runs the statements as one transaction.
    pub async fn batch(&self, statements: &str) -> anyhow::Result<()> {
        limited(self.client.batch_execute(statements)).await
    }
}

/// Only the server's message: its detail may quote a whole state.
#[derive(Debug, thiserror::Error)]
#[error("the database answered: {message}")]
pub struct Refusal {
    code: SqlState,
    message: String,
}

pub fn lacks_table(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|it| [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME].contains(&it.code))
}

pub fn is_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|it| it.code == SqlState::INSUFFICIENT_PRIVILEGE)
}

async fn limited<T>(query: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(QUERY_LIMIT, query).await;
    let answer = answer.ok().with_context(|| format!("no answer from the database for {} s", QUERY_LIMIT.as_secs()))?;
    answer.map_err(|error| match error.as_db_error() {
        Some(error) if error.parsed_severity() == Some(Severity::Fatal) => anyhow!("{}", error.message()),
        Some(error) => Refusal { code: error.code().clone(), message: error.message().into() }.into(),
        None => error.into(),
    })
}
