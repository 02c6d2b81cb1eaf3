//! Looks credentials up once for all members that would find the same, and renews them in time.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    hash::Hash,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::{Anonymous, Client, shared};
use crate::{
    backend::{Spec, guard},
    paths::command_depends_on,
    tool::Env,
};

const RENEW_AHEAD: SignedDuration = SignedDuration::from_mins(2);
/// Keeps hundreds of members from each repeating a look-up that just failed or was just refused.
const LOOKUP_GAP: Duration = Duration::from_secs(2);
const COMMAND_LIMIT: Duration = Duration::from_secs(90);

/// What a look-up may touch: the member's environment, directory and network settings.
#[derive(Clone)]
pub struct Surroundings {
    pub client: Client,
    env: Arc<Env>,
    dir: PathBuf,
    used_dir: Arc<AtomicBool>,
    commands: Arc<std::sync::Mutex<BTreeSet<String>>>,
}

impl Surroundings {
    pub fn new(spec: &Spec, client: &Client) -> Self {
        Self {
            client: client.clone(),
            env: spec.env.clone(),
            dir: spec.dir.clone(),
            used_dir: Arc::default(),
            commands: Arc::default(),
        }
    }

    pub fn set_var(&mut self, name: &str, value: String) {
        Arc::make_mut(&mut self.env).insert(name.into(), value);
    }

    pub fn var(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.env.get(*name).filter(|value| !value.is_empty())).cloned()
    }

    fn read(&self, path: &str) -> std::io::Result<Vec<u8>> {
        if let (Some(rest), Some(home)) = (path.strip_prefix("~/"), self.var(&["HOME"])) {
            return std::fs::read(Path::new(&home).join(rest));
        }
        self.used_dir.fetch_or(Path::new(path).is_relative(), Ordering::Relaxed);
        std::fs::read(self.dir.join(path))
    }

    /// Trimmed. The error names the `purpose`, since a mistaken path may be the secret itself.
    pub fn read_text(&self, path: &str, purpose: &str) -> anyhow::Result<String> {
        let bytes = self.read(path).with_context(|| format!("cannot read the {purpose} file"))?;
        Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    async fn output(&self, program: &str, args: &[&str]) -> anyhow::Result<std::process::Output> {
        let line = format!("{program} {}", args.join(" "));
        self.used_dir.fetch_or(command_depends_on(&self.dir, &line), Ordering::Relaxed);
        guard(&self.commands).insert(line);
        let mut command = tokio::process::Command::new(program);
        command.args(args).env_clear().envs(self.env.iter()).current_dir(&self.dir);
        let output =
            tokio::time::timeout(COMMAND_LIMIT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
        Ok(output.ok().with_context(|| format!("it did not finish in {} s", COMMAND_LIMIT.as_secs()))??)
    }

    /// Runs a command that prints credentials as JSON.
    pub async fn run<T: serde::de::DeserializeOwned>(&self, program: &str, args: &[&str]) -> anyhow::Result<T> {
        let output = self.output(program, args).await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.trim().lines().last().unwrap_or_default().replace(crate::characters::is_unsafe, " ");
        ensure!(output.status.success(), "{}: {complaint}", output.status);
        serde_json::from_slice(&output.stdout).ok().context("its output is not understood")
    }

    pub fn impatient(&self) -> Self {
        Self { client: self.client.impatient(), ..self.clone() }
    }

    pub fn context(&self) -> reqsign::Context {
        reqsign::Context::new()
            .with_crypto(reqsign::RustCryptoProvider::new())
            .with_sleep(reqsign::TokioSleep)
            .with_env(self.clone())
            .with_file_read(self.clone())
            .with_http_send(self.clone())
            .with_command_execute(self.clone())
    }
}

impl fmt::Debug for Surroundings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Surroundings")
    }
}

impl reqsign::Env for Surroundings {
    fn var(&self, name: &str) -> Option<String> {
        Self::var(self, &[name])
    }

    fn vars(&self) -> HashMap<String, String> {
        Env::clone(&self.env).into_iter().collect()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        Self::var(self, &["HOME"]).map(PathBuf::from)
    }
}

impl reqsign::FileRead for Surroundings {
    async fn file_read(&self, path: &str) -> reqsign::Result<Vec<u8>> {
        Ok(self.read(path)?)
    }
}

impl reqsign::HttpSend for Surroundings {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign::Result<http::Response<Bytes>> {
        let answer = self.client.send_built(request, &Anonymous).await?;
        let mut response = http::Response::new(answer.body);
        (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
        Ok(response)
    }
}

impl reqsign::CommandExecute for Surroundings {
    async fn command_execute(&self, program: &str, args: &[&str]) -> reqsign::Result<reqsign::CommandOutput> {
        let std::process::Output { status, stdout, stderr } = self.output(program, args).await?;
        Ok(reqsign::CommandOutput { status: status.code().unwrap_or(-1), stdout, stderr })
    }
}

#[derive(Clone)]
pub struct Expiring<T> {
    pub value: T,
    pub expires: Option<Timestamp>,
}

impl<T> Expiring<T> {
    pub fn lasting(value: T) -> Self {
        Self { value, expires: None }
    }

    pub fn until_second(value: T, unix_second: Option<i64>) -> Self {
        Self { value, expires: unix_second.and_then(|second| Timestamp::from_second(second).ok()) }
    }

    fn outlasts(&self, margin: SignedDuration) -> bool {
        self.expires.is_none_or(|expires| expires.duration_since(Timestamp::now()) > margin)
    }
}

/// The settings that say where credentials come from.
#[async_trait]
pub trait Source: Hash + Send + Sync {
    type Value: Clone + Send + 'static;

    async fn look_up(&self, surroundings: &Surroundings) -> anyhow::Result<Expiring<Self::Value>>;
}

struct Lookup<T> {
    outcome: Result<Expiring<T>, String>,
    at: Instant,
    /// They may depend on another member's directory, though not on the one that they ran in.
    commands: BTreeSet<String>,
}

/// By the member directory that a look-up depended on, if it did.
type Lookups<T> = HashMap<Option<PathBuf>, Lookup<T>>;

pub struct Credentials<S: Source> {
    source: S,
    surroundings: Surroundings,
    lookups: Arc<Mutex<Lookups<S::Value>>>,
}

impl<S: Source> Credentials<S> {
    pub fn new(source: S, surroundings: Surroundings) -> Self {
        let is_per_member = |name: &str| matches!(name, "PWD" | "TF_DATA_DIR");
        let env: Vec<_> = surroundings.env.iter().filter(|(name, _)| !is_per_member(name)).collect();
        Self { lookups: shared((&source, env, &surroundings.client.transport)), source, surroundings }
    }

    fn key(&self, lookups: &Lookups<S::Value>) -> Option<PathBuf> {
        let dir = &self.surroundings.dir;
        let mut shared = lookups.get(&None).into_iter().flat_map(|lookup| &lookup.commands);
        let is_own = lookups.contains_key(&Some(dir.clone())) || shared.any(|line| command_depends_on(dir, line));
        is_own.then(|| dir.clone())
    }

    pub async fn get(&self) -> anyhow::Result<S::Value> {
        let mut lookups = self.lookups.lock().await;
        let known = lookups.get(&self.key(&lookups));
        let usable = known.and_then(|known| known.outcome.clone().ok()).filter(|it| it.outlasts(SignedDuration::ZERO));
        let recent = known.filter(|known| known.at.elapsed() < LOOKUP_GAP);
        match (&usable, recent) {
            (Some(usable), _) if recent.is_some() || usable.outlasts(RENEW_AHEAD) => return Ok(usable.value.clone()),
            (_, Some(Lookup { outcome: Err(error), .. })) => return Err(anyhow!(error.clone())),
            _ => {}
        }
        let outcome = self.source.look_up(&self.surroundings).await.or_else(|error| usable.ok_or(format!("{error:#}")));
        let key = self.surroundings.used_dir.load(Ordering::Relaxed).then(|| self.surroundings.dir.clone());
        let commands = guard(&self.surroundings.commands).clone();
        lookups.insert(key, Lookup { outcome: outcome.clone(), at: Instant::now(), commands });
        outcome.map(|found| found.value).map_err(|error| anyhow!(error))
    }

    /// After a refusal: the user may have signed in again since.
    pub async fn forget(&self) -> bool {
        let mut lookups = self.lookups.lock().await;
        let key = self.key(&lookups);
        let is_recent = lookups.get(&key).is_some_and(|known| known.at.elapsed() < LOOKUP_GAP);
        if !is_recent {
            lookups.remove(&key);
        }
        !is_recent
    }
}
