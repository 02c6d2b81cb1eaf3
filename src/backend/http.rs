//! The `http` backend, and GitLab's use of it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, bail};
use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    Holder, LockRecord, Locking, OpenError, Stored, guard, location,
    net::{Anonymous, Client, MaybeDelivered, Pem, Request, Response, Transport, Verify, base64, shared},
    remote::{Creation, Found, Put, Remote, Slot, Store},
    settings::Settings,
};

/// The id of a lock whose holder the server does not name.
const UNNAMED: &str = "unknown";
const PROBE: &str = "probe";

struct Server {
    client: Client,
    headers: Vec<(String, String)>,
    authorization: Option<String>,
}

struct State {
    server: Arc<Server>,
    address: Url,
    update: Method,
}

#[derive(Clone)]
struct Lock {
    server: Arc<Server>,
    /// The id that the server last granted us.
    granted: Arc<Mutex<Option<String>>>,
    /// Keeps this process's probes from refusing its own runs.
    turn: Arc<tokio::sync::Mutex<()>>,
    lock: (Method, Url),
    unlock: (Method, Url),
}

pub fn open(settings: &Settings) -> Result<Remote, OpenError> {
    if location::named_workspace(settings).is_some() {
        return Err(OpenError::Invalid("the http backend has no workspaces".into()));
    }
    let text = |name: &str| settings.text(name, &[&variable(name)]);
    let url = |name: &str| text(name)?.map(|text| settings.url(name, &text)).transpose();
    let method = |name: &str, default: &str| {
        Method::try_from(text(name)?.as_deref().unwrap_or(default))
            .map_err(|_| settings.invalid(name, "is not a method"))
    };
    let password = text("password")?.unwrap_or_default();
    let server = Arc::new(Server {
        client: client(settings)?,
        headers: settings.map("headers")?.into_iter().collect(),
        authorization: text("username")?.map(|user| basic(&user, &password)),
    });
    let (lock_method, unlock_method) = (method("lock_method", "LOCK")?, method("unlock_method", "UNLOCK")?);
    let slots: Vec<Box<dyn Slot>> = match (url("lock_address")?, url("unlock_address")?) {
        (None, _) => Vec::new(),
        (Some(_), None) => return Err(settings.unsupported("lock_address without an unlock_address")),
        (Some(lock), Some(unlock)) => {
            vec![Box::new(Lock {
                server: server.clone(),
                granted: Arc::default(),
                turn: shared(&lock),
                lock: (lock_method, lock),
                unlock: (unlock_method, unlock),
            })]
        }
    };
    let address = url("address")?.ok_or_else(|| settings.invalid("address", "is not set"))?;
    Ok(Remote::new(State { server, address, update: method("update_method", "POST")? }, slots))
}

fn variable(setting: &str) -> String {
    format!("TF_HTTP_{}", setting.to_ascii_uppercase())
}

fn client(settings: &Settings) -> Result<Client, OpenError> {
    let pem = |name: &str| Ok::<_, OpenError>(settings.text(name, &[&variable(name)])?.map(Pem::Text));
    let number = |name: &str| settings.number(name, &[&variable(name)]);
    let mut transport = Transport::from_env(settings);
    transport.tls.authorities = pem("client_ca_certificate_pem")?;
    transport.tls.identity = match (pem("client_certificate_pem")?, pem("client_private_key_pem")?) {
        (None, None) => None,
        (Some(certificate), Some(key)) => Some((certificate, key)),
        _ => return Err(settings.invalid("client_certificate_pem", "and client_private_key_pem go together")),
    };
    if settings.is_on("skip_cert_verification", &[])? {
        transport.tls.verify = Verify::Nothing;
    }
    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    let mut client = Client::new(transport);
    client.retries = number("retry_max")?.unwrap_or(client.retries);
    client.first_pause = number("retry_wait_min")?.map_or(client.first_pause, seconds);
    client.longest_pause = number("retry_wait_max")?.map_or(client.longest_pause, seconds);
    Ok(client)
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", base64(format!("{user}:{password}")))
}

impl Server {
    /// Follows redirects that keep the method, and keeps credentials from other hosts.
    async fn send(&self, method: &Method, address: &Url, body: Option<Bytes>) -> anyhow::Result<Response> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_address = (!address.username().is_empty())
            .then(|| basic(&decode(address.username()), &decode(address.password().unwrap_or_default())));
        let authorization = self.authorization.clone().or(in_address);
        let mut url = address.clone();
        for _ in 0..10 {
            _ = (url.set_username(""), url.set_password(None));
            let mut request = Request::new(method.clone(), url.as_str());
            let is_upgrade = url.host() == address.host() && url.scheme() == "https" && url.port().is_none();
            if url.origin() == address.origin() || is_upgrade {
                request = request.headers(&self.headers);
                request.headers.extend(authorization.clone().map(|value| ("authorization".into(), value)));
            }
            if let Some(body) = &body {
                request =
                    request.header("content-md5", base64(Md5::digest(body))).body("application/json", body.clone());
            }
            let response = self.client.send(request, &Anonymous).await?;
            let keeps_method = matches!(response.status.as_u16(), 307 | 308) || method == Method::GET;
            match response.header("location").filter(|_| response.status.is_redirection() && keeps_method) {
                Some(target) => url = url.join(&target).context("the server redirects to an invalid URL")?,
                None => return Ok(response),
            }
        }
        bail!("the server redirects in a circle")
    }
}

#[async_trait]
impl Store for State {
    async fn get(&self) -> anyhow::Result<Stored> {
        let response = self.server.send(&Method::GET, &self.address, None).await?;
        match response.status.as_u16() {
            200 => Ok(Stored { bytes: response.body, version: None }),
            204 | 404 => Ok(Stored::default()),
            _ => Err(response.error()),
        }
    }

    async fn put(&self, bytes: Bytes, _: &Stored, lock_id: Option<&str>) -> anyhow::Result<Put> {
        let mut url = self.address.clone();
        if let Some(id) = lock_id {
            url.query_pairs_mut().append_pair("ID", id);
        }
        let response = self.server.send(&self.update, &url, Some(bytes)).await?;
        match response.status.as_u16() {
            200 | 201 | 204 => Ok(Put::Done { version: None }),
            // GitLab answers 422 to a serial that it has seen.
            409 | 412 | 422 | 423 => Ok(Put::Refused(response.error())),
            _ => Err(response.error()),
        }
    }
}

impl Lock {
    /// The holder, which may be us, or None if the lock is granted.
    async fn request(&self, record: &LockRecord) -> anyhow::Result<Option<LockRecord>> {
        let (method, url) = &self.lock;
        let response = self.server.send(method, url, Some(record.encode("").into())).await?;
        match response.status.as_u16() {
            200 => Ok(None),
            409 | 423 => {
                let mut holder =
                    LockRecord::decode(&response.body).unwrap_or_else(|| LockRecord::anonymous(UNNAMED.into()));
                // GitLab does not store these, and answers with the ones that we sent.
                if url.path().contains("/terraform/state/") {
                    (holder.operation, holder.info, holder.version) = Default::default();
                }
                Ok(Some(holder))
            }
            _ => Err(response.error()),
        }
    }

    async fn unlock(&self, record: &LockRecord) -> anyhow::Result<()> {
        let (method, url) = &self.unlock;
        let response = self.server.send(method, url, Some(record.encode("").into())).await?;
        match response.status.as_u16() {
            200 | 204 => Ok(()),
            404 | 409 | 423 if response.is_repeat => Ok(()),
            _ => Err(response.error()),
        }
    }

    async fn probe(self) -> anyhow::Result<Option<LockRecord>> {
        let _turn = self.turn.lock().await;
        let probe = LockRecord::new("tfcompose is checking for a lock".into(), env!("CARGO_PKG_VERSION").into());
        let probe = LockRecord { operation: PROBE.into(), ..probe };
        let remains = || format!("lock {} was taken to check, and may remain", probe.id);
        let holder = match self.request(&probe).await {
            Err(error) if error.is::<MaybeDelivered>() => self.request(&probe).await.with_context(remains)?,
            outcome => outcome?,
        };
        match holder {
            Some(other) if other.id != probe.id => Ok(Some(other)),
            _ => self.unlock(&probe).await.with_context(remains).map(|()| None),
        }
    }
}

#[async_trait]
impl Slot for Lock {
    fn locking(&self) -> Locking {
        Locking::Probed
    }

    async fn create(&self, record: &LockRecord) -> anyhow::Result<Creation> {
        let _turn = self.turn.lock().await;
        let mut holder = self.request(record).await?;
        if holder.as_ref().is_some_and(|holder| holder.operation == PROBE) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            holder = self.request(record).await?;
        }
        if let Some(other) = holder.filter(|holder| holder.id != record.id) {
            return Ok(Creation::HeldBy(Holder::of_record(other).into()));
        }
        *guard(&self.granted) = Some(record.id.clone());
        Ok(Creation::Created)
    }

    /// In a task of its own, so that a caller who stops waiting leaves no lock behind.
    async fn find(&self) -> anyhow::Result<Option<Found>> {
        let holder = tokio::spawn(self.clone().probe()).await??;
        Ok(holder.map(|record| Found { holder: Holder::of_record(record), version: String::new() }))
    }

    async fn remove(&self, found: &Found) -> anyhow::Result<()> {
        self.unlock(&found.holder.record).await
    }

    /// Not every server takes a second request well, so a lock that was granted stays ours until
    /// another holder is named.
    async fn is_ours(&self, record: &LockRecord) -> anyhow::Result<bool> {
        let was_granted = guard(&self.granted).as_ref() == Some(&record.id);
        match self.request(record).await {
            Ok(Some(holder)) => Ok(holder.id == record.id || (was_granted && holder.id == UNNAMED)),
            Err(error) if !was_granted => Err(error),
            _ => Ok(true),
        }
    }

    /// Checks first, since many servers unlock whatever the id.
    async fn remove_ours(&self, record: &LockRecord) -> anyhow::Result<()> {
        if self.is_ours(record).await? { self.unlock(record).await } else { Ok(()) }
    }
}
