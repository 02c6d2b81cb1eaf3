//! Serves the working state to the binary as an `http` backend on loopback.
//!
//! On a local file Terraform would rewrite all of it after every resource, and both binaries can
//! leave it empty. Here only a complete snapshot is ever accepted.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use super::checkpoint;
use crate::{
    private,
    tool::{self, Env, Invocation},
};

/// The address comes from the environment because a saved plan keeps what the backend block says.
pub const ADDRESS_VARIABLE: &str = "TF_HTTP_ADDRESS";

/// The last snapshot, in the composed root.
pub const WORKING_STATE: &str = "working.tfstate";

/// Sets what the user's own `TF_HTTP_*` variables could otherwise change.
pub(super) const RETRIES: &str = "retry_max = 2\nretry_wait_min = 1\nretry_wait_max = 1\n";

/// No command takes a lock on it.
pub(super) fn backend_block() -> String {
    format!("backend \"http\" {{\nupdate_method = \"POST\"\n{RETRIES}}}")
}

/// Makes the executable act as the understudy of a run's server, and nothing else.
pub const UNDERSTUDY_ARGUMENT: &str = "--serve-working-state";

/// Stops serving when dropped.
pub struct WorkingState {
    /// Its path is the password.
    pub address: String,
    root: PathBuf,
    socket: OwnedFd,
    current: watch::Sender<Bytes>,
    answered: watch::Sender<usize>,
    _server: JoinSet<()>,
}

struct Service {
    path: String,
    file: PathBuf,
    /// It has no state to hand out, so an apply that has not read one yet does nothing.
    is_understudy: bool,
    current: watch::Sender<Bytes>,
    /// How many checkpoints may pass.
    answered: watch::Sender<usize>,
}

/// The understudy: takes over the socket on its stdout once its stdin closes, for as long as the apply runs.
///
/// The binaries abandon an apply when a snapshot cannot be saved, so the server must outlive a killed run.
pub async fn understudy(events: &Path) -> anyhow::Result<()> {
    let address = url::Url::parse(&std::env::var(ADDRESS_VARIABLE)?)?;
    let listener = TcpListener::from_std(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    let service = Service {
        path: address.path().into(),
        file: WORKING_STATE.into(),
        is_understudy: true,
        current: watch::Sender::default(),
        answered: watch::Sender::new(usize::MAX),
    };
    let _server = JoinSet::from_iter([Arc::new(service).accept_from(listener?)]);
    while tool::still_running(events) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

impl WorkingState {
    /// Starts with no state, which spares `init` from reading it.
    pub async fn serve(root: &Path) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
        let path = format!("/{}", uuid::Uuid::new_v4().simple());
        let address = format!("http://{}{path}", listener.local_addr()?);
        let (socket, current) = (listener.as_fd().try_clone_to_owned()?, watch::Sender::default());
        let answered = watch::Sender::new(usize::MAX);
        let service = Arc::new(Service {
            path,
            file: root.join(WORKING_STATE),
            is_understudy: false,
            current: current.clone(),
            answered: answered.clone(),
        });
        Ok(Self {
            address,
            root: root.into(),
            socket,
            current,
            answered,
            _server: JoinSet::from_iter([service.accept_from(listener)]),
        })
    }

    /// `events` is the stdout of the apply that it is to see through.
    pub fn start_understudy(&self, events: &Path) -> anyhow::Result<tokio::process::Child> {
        // An upgrade may have replaced the file while a review was open.
        let executable = Some(std::env::current_exe()?).filter(|path| path.exists());
        Invocation::new(executable.unwrap_or_else(|| "/proc/self/exe".into()), &self.root, &Env::new())
            .args([UNDERSTUDY_ARGUMENT.as_ref(), events])
            .env(ADDRESS_VARIABLE, &self.address)
            .companion(self.socket.try_clone()?)
    }

    pub fn set(&self, state: Bytes) {
        self.current.send_replace(state);
    }

    /// Holds back every checkpoint but the first so many.
    pub fn answer_checkpoints(&self, count: usize) {
        self.answered.send_replace(count);
    }

    /// Changes with each snapshot that the binary sends from now on.
    pub fn snapshots(&self) -> watch::Receiver<Bytes> {
        self.current.subscribe()
    }
}

impl Service {
    async fn accept_from(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let service = self.clone();
            let respond = service_fn(move |request| service.clone().respond(request));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), respond));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, body) = match *request.method() {
            _ if request.uri().path() != self.path => (StatusCode::FORBIDDEN, Bytes::new()),
            Method::GET if let Some(number) = checkpoint::number(request.headers()) => {
                let _ = self.answered.subscribe().wait_for(|answered| *answered > number).await;
                (StatusCode::OK, checkpoint::ANSWER.into())
            }
            Method::GET if self.is_understudy => (StatusCode::SERVICE_UNAVAILABLE, Bytes::new()),
            Method::GET => (StatusCode::OK, self.current.borrow().clone()),
            Method::POST => (self.store(request).await, Bytes::new()),
            _ => (StatusCode::METHOD_NOT_ALLOWED, Bytes::new()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        Ok(response)
    }

    async fn store(&self, request: Request<Incoming>) -> StatusCode {
        let body = request.into_body().collect().await.map(|body| body.to_bytes());
        let Some(state) = body.ok().filter(|state| !state.is_empty()) else { return StatusCode::BAD_REQUEST };
        let (file, copy) = (self.file.clone(), state.clone());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || private::write_durably(&file, copy)).await {
            tracing::warn!("{error:#}");
            // Refused, the binary saves its state in its own ways.
            if self.is_understudy {
                return StatusCode::INSUFFICIENT_STORAGE;
            }
            // The copy in memory can still reach the members' backends, and an older one must never follow it there.
            let _ = std::fs::remove_file(&self.file);
        }
        self.current.send_replace(state);
        StatusCode::OK
    }
}
