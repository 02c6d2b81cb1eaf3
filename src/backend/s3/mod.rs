//! The `s3` backend, locked by a lock file, a DynamoDB row, both or neither.

mod bucket;
mod chain;
mod dynamodb;
mod endpoints;
mod service;
mod sts;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::bail;
use async_trait::async_trait;
use bytes::Bytes;
use md5::{Digest, Md5};

use self::{
    bucket::{Bucket, Condition, LockFile},
    chain::Chain,
    dynamodb::Table,
    endpoints::Endpoints,
    service::Service,
};
pub use self::{chain::endpoint_in_profile, endpoints::REGION_VARIABLES};
use super::{
    OpenError, Stored, location,
    net::{Client, Pem, Transport, Verify},
    remote::{KEPT_SUFFIX, Put, Remote, Shelf, Slot, Store},
    settings::Settings,
};

/// How long a stock writer may take between a state and its digest.
const DIGEST_WAIT: Duration = Duration::from_secs(4);

struct State {
    bucket: Arc<Bucket>,
    key: String,
    tags: String,
    table: Option<Table>,
}

pub fn open(settings: &Settings) -> Result<Remote, OpenError> {
    settings.accept(&["skip_credentials_validation", "skip_region_validation", "skip_requesting_account_id"]);
    settings.accept(&["retry_mode", "endpoints.iam", "iam_endpoint"]);
    let (name, key) = (settings.required("bucket", &[])?, location::s3_key(settings)?);
    settings.refuse_dot_segments(&key)?;
    let endpoints = Endpoints::new(settings)?;
    let client = client(settings)?;
    let credentials = Arc::new(Chain::credentials(settings, &endpoints, &client)?);
    let service = |name| Service::new(name, &endpoints.region, &client, &credentials);
    let bucket = Arc::new(Bucket::new(settings, endpoints.bucket(&name)?, service("s3"))?);
    let path = format!("{name}/{key}");

    let mut slots: Vec<Box<dyn Slot>> = Vec::new();
    let lock_tags = bucket::tagging(settings, "lock_tags")?;
    if settings.is_on("use_lockfile", &[])? {
        let key = format!("{key}.tflock");
        slots.push(Box::new(LockFile { bucket: bucket.clone(), key, tags: lock_tags, state_path: path.clone() }));
    }
    let url = endpoints.service("dynamodb", &endpoints.region)?;
    let table = settings.text("dynamodb_table", &[])?;
    let table = table.map(|name| Table { service: service("dynamodb"), url, name, state_path: path });
    slots.extend(table.clone().map(|table| Box::new(table) as _));
    Ok(Remote::new(State { bucket, key, tags: bucket::tagging(settings, "state_tags")?, table }, slots))
}

fn client(settings: &Settings) -> Result<Client, OpenError> {
    let mut transport = Transport::from_env(settings);
    let http_proxy = settings.text("http_proxy", &[])?;
    transport.https_proxy = settings.text("https_proxy", &[])?.or(transport.https_proxy).or(http_proxy.clone());
    transport.http_proxy = http_proxy.or(transport.http_proxy);
    transport.no_proxy = settings.text("no_proxy", &[])?.or(transport.no_proxy);
    let bundle = settings.text("custom_ca_bundle", &["AWS_CA_BUNDLE"])?;
    transport.tls.authorities = bundle.map(|path| Pem::File(settings.path(&path)));
    if settings.is_on("insecure", &[])? {
        transport.tls.verify = Verify::Nothing;
    }
    let mut client = Client::new(transport);
    client.retries = settings.number("max_retries", &[])?.unwrap_or(client.retries);
    Ok(client)
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Md5::digest(bytes))
}

impl State {
    fn kept_key(&self) -> String {
        format!("{}{KEPT_SUFFIX}", self.key)
    }
}

#[async_trait]
impl Store for State {
    async fn get(&self) -> anyhow::Result<Stored> {
        bucket::stored(self.bucket.get(&self.key).await?)
    }

    async fn get_verified(&self) -> anyhow::Result<Stored> {
        let start = Instant::now();
        loop {
            let stored = self.get().await?;
            let Some(table) = &self.table else { return Ok(stored) };
            let actual = digest(&stored.bytes);
            let Some(expected) = table.digest().await?.filter(|expected| *expected != actual) else {
                return Ok(stored);
            };
            if start.elapsed() > DIGEST_WAIT {
                let Table { name, state_path, .. } = table;
                bail!(
                    "the state does not match its digest in table {name}: it has {actual}, and row {state_path}-md5 \
                     says {expected}; if the state is the right one, delete that row"
                );
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn put(&self, bytes: Bytes, current: &Stored, _: Option<&str>) -> anyhow::Result<Put> {
        // A missing digest passes and a stale one fails, so dying after the write leaves a readable state.
        if let Some(table) = &self.table {
            table.delete_digest().await?;
        }
        let condition = current.version.as_deref().map_or(Condition::Absent, Condition::Matches);
        let mut response = self.bucket.put(&self.key, bytes.clone(), &self.tags, condition).await?;
        if self.bucket.may_lack_conditions(&response) && self.get().await?.version == current.version {
            response = self.bucket.put(&self.key, bytes, &self.tags, Condition::None).await?;
        }
        if bucket::failed_condition(&response) {
            return Ok(Put::Refused(response.error()));
        }
        Ok(Put::Done { version: response.success()?.header("etag") })
    }

    async fn mend(&self, stored: &[u8]) -> anyhow::Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        table.put_digest(&digest(stored)).await
    }

    fn shelf(&self) -> Option<&dyn Shelf> {
        Some(self)
    }
}

#[async_trait]
impl Shelf for State {
    async fn put_kept(&self, document: Bytes) -> anyhow::Result<()> {
        self.bucket.put(&self.kept_key(), document, &self.tags, Condition::None).await?.success().map(drop)
    }

    async fn get_kept(&self) -> anyhow::Result<Option<Bytes>> {
        let response = self.bucket.get(&self.kept_key()).await?;
        if response.code() == "AccessDenied" {
            return Ok(None);
        }
        Ok(Some(bucket::stored(response)?.bytes).filter(|bytes| !bytes.is_empty()))
    }

    async fn delete_kept(&self) -> anyhow::Result<()> {
        self.bucket.delete(&self.kept_key(), Condition::None).await?.success().map(drop)
    }
}
