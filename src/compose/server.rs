//! Serves the working state to the binary as an `http` backend on loopback.
//!
//! On a local file Terraform would rewrite all of it after every resource, and both binaries can
//! leave it empty. Here only a complete snapshot is ever accepted.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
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

use crate::private;

/// The address comes from the environment because a saved plan keeps what the backend block says.
pub const ADDRESS_VARIABLE: &str = "TF_HTTP_ADDRESS";

/// The last snapshot, in the composed root.
pub const WORKING_STATE: &str = "working.tfstate";

/// Sets what the user's own `TF_HTTP_*` variables could otherwise change. No command takes a lock on it.
pub(super) const BACKEND_BLOCK: &str = r#"backend "http" {
update_method = "POST"
retry_max = 2
retry_wait_min = 1
retry_wait_max = 1
}"#;

/// Stops serving when dropped.
pub struct WorkingState {
    /// Its path is the password.
    pub address: String,
    current: watch::Sender<Bytes>,
    _server: JoinSet<()>,
}

struct Service {
    path: String,
    file: PathBuf,
    current: watch::Sender<Bytes>,
}

impl WorkingState {
    /// Starts with no state, which spares `init` from reading it.
    pub async fn serve(root: &Path) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
        let path = format!("/{}", uuid::Uuid::new_v4().simple());
        let address = format!("http://{}{path}", listener.local_addr()?);
        let current = watch::Sender::new(Bytes::new());
        let service = Arc::new(Service { path, file: root.join(WORKING_STATE), current: current.clone() });
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let service = service.clone();
                let respond = service_fn(move |request| service.clone().respond(request));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), respond));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, current, _server: server })
    }

    pub fn set(&self, state: Bytes) {
        self.current.send_replace(state);
    }

    /// Changes with each snapshot that the binary sends from now on.
    pub fn snapshots(&self) -> watch::Receiver<Bytes> {
        self.current.subscribe()
    }
}

impl Service {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, body) = match *request.method() {
            _ if request.uri().path() != self.path => (StatusCode::FORBIDDEN, Bytes::new()),
            Method::GET => (StatusCode::OK, self.current.borrow().clone()),
            Method::POST => (self.accept(request).await, Bytes::new()),
            _ => (StatusCode::METHOD_NOT_ALLOWED, Bytes::new()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        Ok(response)
    }

    async fn accept(&self, request: Request<Incoming>) -> StatusCode {
        let body = request.into_body().collect().await.map(|body| body.to_bytes());
        let Some(state) = body.ok().filter(|state| !state.is_empty()) else { return StatusCode::BAD_REQUEST };
        let (file, copy) = (self.file.clone(), state.clone());
        // With the disk full, the copy in memory can still reach the members' backends.
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || private::write_durably(&file, copy)).await {
            tracing::warn!("{error:#}");
        }
        self.current.send_replace(state);
        StatusCode::OK
    }
}
