//! Sends requests with a member's proxy and trust settings, time limits and short retries.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use reqwest::{NoProxy, Proxy, redirect};
use tokio::{sync::OnceCell, time::timeout};

use super::{MaybeDelivered, Request, Response, Tls, message::displayable, shared};
use crate::backend::settings::Settings;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 50_000;
/// No retry starts later than this, however many are allowed.
const RETRY_WINDOW: Duration = Duration::from_secs(45);
const NEVER_PROXIED: &str = "localhost,127.0.0.0/8,::1,169.254.0.0/16,metadata.google.internal";

/// On the slowest line that still counts as working.
pub fn upload_time(bytes: usize) -> Duration {
    Duration::from_secs(bytes as u64 / SLOWEST_UPLOAD_BYTES_PER_SECOND)
}

#[derive(Clone, Hash)]
pub struct Transport {
    pub tls: Tls,
    pub http_proxy: Option<String>,
    pub https_proxy: Option<String>,
    pub no_proxy: Option<String>,
}

impl Transport {
    pub fn from_env(settings: &Settings) -> Self {
        Self {
            tls: Tls::from_env(settings),
            http_proxy: settings.env(&["HTTP_PROXY", "http_proxy"]),
            https_proxy: settings.env(&["HTTPS_PROXY", "https_proxy"]),
            no_proxy: settings.env(&["NO_PROXY", "no_proxy"]),
        }
    }

    fn build(&self) -> anyhow::Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("tfcompose/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(self.tls.config()?)
            .connect_timeout(CONNECT_LIMIT)
            // Following a 302 would turn a write into a GET that succeeds.
            .redirect(redirect::Policy::none())
            .no_proxy();
        let exceptions = format!("{NEVER_PROXIED},{}", self.no_proxy.as_deref().unwrap_or_default().replace("*.", "."));
        let proxies = [self.http_proxy.as_ref().map(Proxy::http), self.https_proxy.as_ref().map(Proxy::https)];
        for proxy in proxies.into_iter().flatten() {
            let proxy = proxy.map_err(|_| anyhow!("the proxy's address is not a URL"))?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(exceptions.trim_end_matches(','))));
        }
        Ok(builder.build()?)
    }
}

#[async_trait]
pub trait Authorize: Send + Sync {
    async fn authorize(&self, request: &mut http::request::Parts, body: &Bytes) -> anyhow::Result<()>;

    /// Called on a refusal. True if the next request will look for new credentials.
    async fn forget(&self) -> bool {
        false
    }
}

pub struct Anonymous;

#[async_trait]
impl Authorize for Anonymous {
    async fn authorize(&self, _: &mut http::request::Parts, _: &Bytes) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct Client {
    pub(super) transport: Arc<Transport>,
    connections: Arc<OnceCell<reqwest::Client>>,
    pub retries: u32,
    pub first_pause: Duration,
    pub longest_pause: Duration,
    /// How long the server may stay silent.
    pub silence_limit: Duration,
}

impl Client {
    pub fn new(transport: Transport) -> Self {
        Self {
            connections: shared(&transport),
            transport: Arc::new(transport),
            retries: 3,
            first_pause: Duration::from_millis(200),
            longest_pause: Duration::from_secs(5),
            silence_limit: Duration::from_secs(30),
        }
    }

    /// For a metadata service, which is close by or not there at all.
    pub fn impatient(&self) -> Self {
        Self { retries: 1, silence_limit: Duration::from_secs(3), ..self.clone() }
    }

    /// Any status is an answer. Every request must be safe to repeat.
    pub async fn send(&self, request: Request, authority: &dyn Authorize) -> anyhow::Result<Response> {
        self.send_built(request.build()?, authority).await
    }

    pub(super) async fn send_built(
        &self,
        request: http::Request<Bytes>,
        authority: &dyn Authorize,
    ) -> anyhow::Result<Response> {
        let connections = self.connections.get_or_try_init(async || self.transport.build()).await?;
        let (head, body) = request.into_parts();
        let start = Instant::now();
        let (mut retries, mut pause) = (self.retries, self.first_pause);
        let (mut is_repeat, mut may_renew) = (false, true);
        loop {
            let mut signed = head.clone();
            let outcome = match authority.authorize(&mut signed, &body).await {
                Ok(()) => self.exchange(connections, http::Request::from_parts(signed, body.clone())).await,
                Err(error) => return Err(if is_repeat { MaybeDelivered(error).into() } else { error }),
            };
            let outcome = outcome.map(|response| Response { is_repeat, ..response });
            match &outcome {
                Ok(response) if may_renew && refuses_credentials(response) && authority.forget().await => {
                    may_renew = false;
                    continue;
                }
                Ok(response) if !is_transient(response) => return outcome,
                Ok(response) => is_repeat |= response.status.is_server_error(),
                Err(error) => is_repeat |= !error.downcast_ref().is_some_and(reqwest::Error::is_connect),
            }
            if retries == 0 || start.elapsed() + pause > RETRY_WINDOW {
                let outcome = outcome.with_context(|| format!("cannot reach {}", displayable(&head.uri.to_string())));
                return outcome.map_err(|error| if is_repeat { MaybeDelivered(error).into() } else { error });
            }
            tokio::time::sleep(pause).await;
            (retries, pause) = (retries - 1, (pause * 2).min(self.longest_pause));
        }
    }

    async fn exchange(&self, connections: &reqwest::Client, request: http::Request<Bytes>) -> anyhow::Result<Response> {
        let url = request.uri().to_string();
        let upload = upload_time(request.body().len());
        let silent = || format!("no answer for {} s", self.silence_limit.as_secs());
        let request = reqwest::Request::try_from(request).map_err(reqwest::Error::without_url)?;
        let sent = timeout(self.silence_limit + upload, connections.execute(request)).await;
        let mut response = sent.ok().with_context(silent)?.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        loop {
            let chunk = timeout(self.silence_limit, response.chunk()).await.ok().with_context(silent)?;
            match chunk.map_err(reqwest::Error::without_url)? {
                Some(chunk) => body.extend_from_slice(&chunk),
                None => break,
            }
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Response { status: response.status(), headers, body: body.into(), is_repeat: false, url })
    }
}

fn refuses_credentials(response: &Response) -> bool {
    matches!(response.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        || ["ExpiredToken", "InvalidToken", "UnrecognizedClient"].iter().any(|code| response.code().starts_with(code))
}

fn is_transient(response: &Response) -> bool {
    const CODES: [&str; 5] =
        ["Throttling", "ProvisionedThroughput", "RequestLimit", "RequestTimeout", "ConditionalRequestConflict"];
    matches!(response.status.as_u16(), 408 | 429 | 500 | 502..=504)
        || CODES.iter().any(|code| response.code().starts_with(code))
}
