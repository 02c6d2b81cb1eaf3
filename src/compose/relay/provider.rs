//! One running provider, started as the binary would start it.

use std::{path::Path, time::Duration};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::{net::UnixStream, task::JoinSet};

use super::grpc::{self, Body};
use crate::{
    compose::Launch,
    private,
    tool::{Env, Invocation, Server},
};

/// What a provider expects of whoever starts it. Public, and no secret.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";

/// As long as the binaries wait for a provider to start.
const PATIENCE: Duration = Duration::from_secs(60);

/// Ends when dropped.
pub struct Provider {
    pub protocol: u8,
    client: SendRequest<Body>,
    _tasks: JoinSet<()>,
    _process: Server,
    _sockets: TempDir,
}

impl Provider {
    pub async fn start(launch: &Launch, env: &Env) -> anyhow::Result<Self> {
        let sockets = private::socket_dir()?;
        let command = Invocation::of_binary(&launch.executable, &launch.root, env)
            .env("TF_PLUGIN_MAGIC_COOKIE", COOKIE)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", sockets.path());
        let (process, greeting) = tokio::time::timeout(PATIENCE, command.greeting()).await??;
        let [_, protocol, "unix", socket, "grpc", ..] = greeting.split('|').collect::<Vec<_>>()[..] else {
            bail!("its greeting is unfamiliar");
        };
        // The directory takes the place of the certificates that the binary would exchange with it.
        if !Path::new(socket).starts_with(sockets.path()) {
            let _ = std::fs::remove_file(socket);
            bail!("it listens where other users might reach it");
        }
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (client, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { drop(connection.await) });
        tasks.spawn(discard_output(client.clone()));
        Ok(Self { protocol: protocol.parse()?, client, _tasks: tasks, _process: process, _sockets: sockets })
    }

    pub async fn forward(&self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        Ok(self.client.clone().send_request(request.map(BodyExt::boxed)).await?.map(BodyExt::boxed))
    }

    /// None if it does not implement the method.
    pub async fn ask(&self, method: &str, message: &[u8]) -> anyhow::Result<Option<Bytes>> {
        let request = grpc::request(&format!("/tfplugin{}.Provider/{method}", self.protocol), message)?;
        let (head, body) = self.client.clone().send_request(request).await?.into_parts();
        let body = body.collect().await?;
        match body.trailers().unwrap_or(&head.headers).get(grpc::STATUS) {
            Some(status) if *status == grpc::UNIMPLEMENTED => Ok(None),
            Some(status) if *status == grpc::OK => grpc::unframe(body.to_bytes()).context("a garbled answer").map(Some),
            status => bail!("{method} failed with status {status:?}"),
        }
    }
}

/// A provider blocks on what it prints, unless someone reads this stream.
async fn discard_output(mut client: SendRequest<Body>) {
    let Ok(request) = grpc::request("/plugin.GRPCStdio/StreamStdio", &[]) else { return };
    let Ok(mut output) = client.send_request(request).await else { return };
    while let Some(Ok(_)) = output.frame().await {}
}
