//! Stands between `plan` or `show` and their providers, through `TF_REATTACH_PROVIDERS`.
//!
//! By itself the binary starts a provider once for its schema, and for each configuration once to
//! validate and once to plan, one after another. A relay gives it a remembered schema, validates
//! everything in one process, and starts the others side by side.
//!
//! An apply is never relayed: its providers must outlive us.

mod grpc;
mod provider;
mod schemas;

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use bytes::Bytes;
use futures::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Map, Value, json};
use tokio::{
    net::UnixListener,
    sync::{Mutex, OnceCell, RwLock},
    task::JoinSet,
};

use self::{grpc::Body, provider::Provider, schemas::Schemas};
use super::Launch;
use crate::{
    private,
    tool::{Env, Finished, Invocation},
};

/// The providers of one composed root that are worth relaying, and can be.
pub struct Relays(Vec<Arc<Relay>>);

struct Relay {
    launch: Launch,
    env: Arc<Env>,
    schemas: Schemas,
    /// A process that nobody has configured, which therefore answers alike for everyone.
    spare: RwLock<OnceCell<Provider>>,
    /// By provider configuration. The binary has each validated twice, which a large provider is slow at.
    verdicts: Mutex<HashMap<Bytes, Bytes>>,
    failure: OnceLock<String>,
}

impl Relays {
    /// `types` are the resource and data source types that the binary may ask about.
    pub async fn prepare(launches: &[Launch], env: &Arc<Env>, types: &BTreeSet<String>) -> Self {
        let wanted = launches.iter().filter(|launch| launch.package.is_heavy() || launch.package.has_fixed_schema());
        let prepared = join_all(wanted.map(async |launch| {
            let relay = Relay::prepare(launch, env, types).await;
            relay.map_err(|error| tracing::warn!("{} is not relayed: {error:#}", launch.package.source)).ok()
        }));
        Self(prepared.await.into_iter().flatten().map(Arc::new).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Has `finish` run the command. An error means that its result may be our fault, and must be thrown away.
    pub async fn run(
        &self,
        command: Invocation,
        finish: impl AsyncFnOnce(Invocation) -> anyhow::Result<Finished>,
    ) -> anyhow::Result<Finished> {
        let (sockets, mut servers, mut entries) = (private::socket_dir()?, JoinSet::new(), Map::new());
        for (number, relay) in self.0.iter().enumerate() {
            let socket = sockets.path().join(number.to_string());
            servers.spawn(relay.clone().accept_from(UnixListener::bind(&socket)?));
            // `Test` tells the binary that the process is not its to end.
            let entry = json!({
                "Protocol": "grpc",
                "ProtocolVersion": relay.schemas.protocol,
                "Pid": std::process::id(),
                "Test": true,
                "Addr": {"Network": "unix", "String": socket.to_str().context("TMPDIR is not text")?},
            });
            entries.insert(relay.launch.source.clone(), entry);
        }
        let done = finish(command.env("TF_REATTACH_PROVIDERS", Value::Object(entries).to_string())).await;
        drop(servers);
        for relay in &self.0 {
            relay.spare.write().await.take();
        }
        match self.0.iter().find_map(|relay| Some((&relay.launch.package.source, relay.failure.get()?))) {
            Some((source, failure)) => anyhow::bail!("{source}: {failure}"),
            None => done,
        }
    }
}

impl Relay {
    async fn prepare(launch: &Launch, env: &Arc<Env>, types: &BTreeSet<String>) -> anyhow::Result<Self> {
        let spare = Provider::start(launch, env).await?;
        let schemas = Schemas::of(&launch.package, &spare).await?.only(types).context("its schema is damaged")?;
        Ok(Self {
            launch: launch.clone(),
            env: env.clone(),
            schemas,
            spare: RwLock::new(spare.into()),
            verdicts: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    /// The binary opens a connection wherever it would have started a process.
    async fn accept_from(self: Arc<Self>, listener: UnixListener) {
        let mut connections = JoinSet::new();
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => return drop(self.failure.set(error.to_string())),
            };
            let (relay, own) = (self.clone(), Arc::new(OnceCell::new()));
            let respond = service_fn(move |request| relay.clone().respond(own.clone(), request));
            let mut server = http2::Builder::new(TokioExecutor::new());
            server.max_concurrent_streams(None);
            connections.spawn(server.serve_connection(TokioIo::new(stream), respond));
        }
    }

    async fn respond(
        self: Arc<Self>,
        own: Arc<OnceCell<Provider>>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        Ok(self.route(&own, request).await.unwrap_or_else(|error| {
            let _ = self.failure.set(format!("{error:#}"));
            grpc::refusal(grpc::UNAVAILABLE)
        }))
    }

    /// `own` is the process of this connection, from when it is configured.
    async fn route(&self, own: &OnceCell<Provider>, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let Some(method) = grpc::provider_method(request.uri().path()) else {
            return Ok(grpc::refusal(grpc::UNIMPLEMENTED));
        };
        if let Some(answer) = self.schemas.answer(method) {
            request.into_body().collect().await?;
            return Ok(grpc::reply(answer));
        }
        if own.initialized() || matches!(method, "Configure" | "ConfigureProvider") {
            return own.get_or_try_init(|| self.claim()).await?.forward(request).await;
        }
        if matches!(method, "PrepareProviderConfig" | "ValidateProviderConfig") {
            let method = method.to_owned();
            let asked = grpc::unframe(request.into_body().collect().await?.to_bytes()).context("a garbled call")?;
            return Ok(grpc::reply(&self.verdict(&method, asked).await?));
        }
        // Held until the answer has come, so that nobody configures the process under this call.
        let spare = self.spare.read().await;
        spare.get_or_try_init(|| self.start()).await?.forward(request).await
    }

    async fn verdict(&self, method: &str, configuration: Bytes) -> anyhow::Result<Bytes> {
        if let Some(known) = self.verdicts.lock().await.get(&configuration) {
            return Ok(known.clone());
        }
        let spare = self.spare.read().await;
        let verdict = spare.get_or_try_init(|| self.start()).await?.ask(method, &configuration).await?;
        let verdict = verdict.context("it validates no configuration")?;
        self.verdicts.lock().await.insert(configuration, verdict.clone());
        Ok(verdict)
    }

    async fn claim(&self) -> anyhow::Result<Provider> {
        let spare = self.spare.write().await.take();
        match spare {
            Some(spare) => Ok(spare),
            None => self.start().await,
        }
    }

    async fn start(&self) -> anyhow::Result<Provider> {
        let provider = Provider::start(&self.launch, &self.env).await?;
        self.schemas.introduce(&provider).await?;
        Ok(provider)
    }
}
