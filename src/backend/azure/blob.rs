//! One blob, and the lease on it that is the lock.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Method, StatusCode};
use md5::{Digest, Md5};

use super::account::Container;
use crate::backend::{
    Holder, LockRecord,
    net::{MaybeDelivered, Request, Response, base64},
    remote::{Creation, Found, Slot},
};

const RECORD_HEADER: &str = "x-ms-meta-terraformlockid";
/// Starts the id of a lease that has no record.
const BARE_LEASE: &str = "lease-";

#[derive(Clone)]
pub struct Blob {
    pub container: Arc<Container>,
    pub name: String,
}

impl Blob {
    pub async fn call(&self, method: Method, shape: impl FnOnce(Request) -> Request) -> anyhow::Result<Response> {
        self.container.send(shape(self.container.request(method, &self.name).await?)).await
    }

    pub async fn upload(&self, bytes: Bytes, shape: impl FnOnce(Request) -> Request) -> anyhow::Result<Response> {
        let md5 = base64(Md5::digest(&bytes));
        let upload = |request: Request| request.header("x-ms-blob-type", "BlockBlob").header("content-md5", md5);
        self.call(Method::PUT, |request| shape(upload(request).body("application/json", bytes))).await
    }

    pub async fn properties(&self) -> anyhow::Result<Option<Response>> {
        present(self.call(Method::HEAD, |request| request).await?)
    }
}

/// None only for a missing blob in a container that exists.
pub fn present(response: Response) -> anyhow::Result<Option<Response>> {
    if response.code() == "BlobNotFound" { Ok(None) } else { response.success().map(Some) }
}

/// Every write replaces all metadata, so it has to be sent again.
pub fn metadata(properties: &Response) -> Vec<(String, String)> {
    let names = properties.headers.keys().map(|name| name.as_str()).filter(|name| name.starts_with("x-ms-meta-"));
    names.filter_map(|name| Some((name.to_owned(), properties.header(name)?))).collect()
}

pub fn lacks_lease(response: &Response) -> bool {
    matches!(response.status, StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED)
        && response.code().starts_with("Lease")
        || response.code() == "BlobNotFound"
}

pub struct Lease {
    blob: Blob,
    /// `<container>/<blob>`
    path: String,
    created_blob: AtomicBool,
}

impl Lease {
    pub fn new(blob: Blob, path: String) -> Self {
        Self { blob, path, created_blob: AtomicBool::new(false) }
    }

    async fn act(&self, action: &str, headers: &[(&str, String)]) -> anyhow::Result<Response> {
        let shape =
            |request: Request| request.query("comp", "lease").header("x-ms-lease-action", action).headers(headers);
        self.blob.call(Method::PUT, shape).await
    }

    async fn set_record(
        &self,
        properties: &Response,
        id: &str,
        record: Option<&LockRecord>,
    ) -> anyhow::Result<Response> {
        let mut headers = metadata(properties);
        headers.retain(|(name, _)| name != RECORD_HEADER);
        headers.extend(record.map(|record| (RECORD_HEADER.into(), base64(record.encode(&self.path)))));
        let shape = |request: Request| request.query("comp", "metadata").header("x-ms-lease-id", id).headers(&headers);
        self.blob.call(Method::PUT, shape).await
    }

    async fn sign(&self, record: &LockRecord) -> anyhow::Result<()> {
        let properties = self.blob.call(Method::HEAD, |request| request).await?.success()?;
        self.set_record(&properties, &record.id, Some(record)).await?.success().map(drop)
    }

    /// The service itself refuses each step unless the lease has this id.
    async fn end(&self, id: &str) -> anyhow::Result<()> {
        let Some(properties) = self.blob.properties().await? else { return Ok(()) };
        if self.created_blob.load(Ordering::Relaxed) && properties.header("content-length").as_deref() == Some("0") {
            let etag = properties.header("etag").unwrap_or_default();
            let shape = |request: Request| request.header("x-ms-lease-id", id).header("if-match", etag);
            if self.blob.call(Method::DELETE, shape).await?.status.is_success() {
                return Ok(());
            }
        }
        if properties.header(RECORD_HEADER).is_some() {
            // A record that stays behind means nothing once the lease is gone.
            self.set_record(&properties, id, None).await?;
        }
        let response = self.act("release", &[("x-ms-lease-id", id.into())]).await?;
        if lacks_lease(&response) { Ok(()) } else { response.success().map(drop) }
    }
}

#[async_trait]
impl Slot for Lease {
    async fn create(&self, record: &LockRecord) -> anyhow::Result<Creation> {
        let terms = [("x-ms-lease-duration", "-1".into()), ("x-ms-proposed-lease-id", record.id.clone())];
        let mut response = self.act("acquire", &terms).await?;
        if response.code() == "BlobNotFound" {
            let created = self.blob.upload(Bytes::new(), |request| request.header("if-none-match", "*")).await?;
            if !matches!(created.status.as_u16(), 409 | 412) {
                created.success()?;
                self.created_blob.store(true, Ordering::Relaxed);
            }
            response = self.act("acquire", &terms).await?;
        }
        if lacks_lease(&response) {
            // Not ours, whatever the record says: our own id would have been granted again.
            let found = self.find().await.map_err(|error| anyhow::anyhow!("it is locked: {error:#}"))?;
            return Ok(
                found.map_or(Creation::Exists { after_repeat: false }, |found| Creation::HeldBy(found.holder.into()))
            );
        }
        response.success()?;
        match self.sign(record).await {
            Ok(()) => Ok(Creation::Created),
            Err(error) => Err(MaybeDelivered(error).into()),
        }
    }

    async fn find(&self) -> anyhow::Result<Option<Found>> {
        let properties = self.blob.properties().await?;
        Ok(properties.filter(|it| it.header("x-ms-lease-status").as_deref() == Some("locked")).map(|properties| {
            let version = properties.header("etag").unwrap_or_default();
            let json = properties.header(RECORD_HEADER).and_then(|text| BASE64_STANDARD.decode(text).ok());
            let record = json.and_then(|json| LockRecord::decode(&json));
            let record =
                record.unwrap_or_else(|| LockRecord::anonymous(format!("{BARE_LEASE}{}", version.trim_matches('"'))));
            Found { holder: Holder::of_record(record), version }
        }))
    }

    async fn remove(&self, found: &Found) -> anyhow::Result<()> {
        if !found.holder.id.starts_with(BARE_LEASE) {
            return self.end(&found.holder.id).await;
        }
        let response =
            self.act("break", &[("x-ms-lease-break-period", "0".into()), ("if-match", found.version.clone())]).await?;
        if matches!(response.status.as_u16(), 409 | 412) { Ok(()) } else { response.success().map(drop) }
    }

    /// The write itself carries the lease's id.
    async fn is_ours(&self, _: &LockRecord) -> anyhow::Result<bool> {
        Ok(true)
    }

    async fn remove_ours(&self, record: &LockRecord) -> anyhow::Result<()> {
        self.end(&record.id).await
    }
}
