//! The `azurerm` backend: a blob, locked by a lease on it.

mod account;
mod blob;
mod cloud;
mod sign_in;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, StatusCode};

pub use self::cloud::{PUBLIC, cloud_name, environment, metadata_host};
use self::{
    account::Container,
    blob::{Blob, Lease},
};
use super::{
    Stored, location,
    net::Request,
    remote::{KEPT_SUFFIX, Put, Remote, Shelf, Store},
    settings::{Result, Settings},
};

struct State {
    blob: Blob,
    kept: Blob,
    takes_snapshots: bool,
}

pub fn open(settings: &Settings) -> Result<Remote> {
    // The stock binaries ignore it too.
    settings.accept(&["endpoint"]);
    if settings.is_on("lookup_blob_endpoint", &["ARM_USE_DNS_ZONE_ENDPOINT"])? {
        return Err(settings.unsupported("lookup_blob_endpoint setting"));
    }
    let encryption = ["ARM_CUSTOMER_PROVIDED_KEY", "ARM_ENCRYPTION_SCOPE"];
    if let Some(variable) = encryption.iter().find(|name| settings.env(&[name]).is_some()) {
        return Err(settings.unsupported(&format!("use of {variable}")));
    }
    let name = location::azure_blob(settings)?;
    settings.refuse_dot_segments(&name)?;
    let path = format!("{}/{name}", settings.required("container_name", &[])?);
    // Any name that starts with `<key>env:` would be listed as a workspace.
    let kept = format!("{}{KEPT_SUFFIX}.{}", settings.required("key", &[])?, location::workspace(settings));
    let container = Arc::new(Container::new(settings)?);
    let (blob, kept) = (Blob { container: container.clone(), name }, Blob { container, name: kept });
    let lease = Lease::new(blob.clone(), path);
    let takes_snapshots = arm_switch(settings, "snapshot")?.unwrap_or(false);
    Ok(Remote::new(State { blob, kept, takes_snapshots }, vec![Box::new(lease)]))
}

fn arm_variable(setting: &str) -> String {
    format!("ARM_{}", setting.to_ascii_uppercase())
}

fn arm_text(settings: &Settings, name: &str) -> Result<Option<String>> {
    settings.text(name, &[&arm_variable(name)])
}

fn arm_switch(settings: &Settings, name: &str) -> Result<Option<bool>> {
    settings.switch(name, &[&arm_variable(name)])
}

#[async_trait]
impl Store for State {
    async fn get(&self) -> anyhow::Result<Stored> {
        let found = blob::present(self.blob.call(Method::GET, |request| request).await?)?;
        Ok(found.map_or_default(|found| Stored { version: found.header("etag"), bytes: found.body }))
    }

    async fn put(&self, bytes: Bytes, current: &Stored, lock_id: Option<&str>) -> anyhow::Result<Put> {
        let Some(properties) = self.blob.properties().await? else {
            return Ok(Put::Refused(anyhow::anyhow!("the blob was deleted, and our lease with it")));
        };
        let fenced = |request: Request| {
            let request = request.header("x-ms-lease-id", lock_id.unwrap_or_default());
            request.header("if-match", current.version.as_deref().unwrap_or_default())
        };
        let mut response = None;
        if self.takes_snapshots && !current.bytes.is_empty() {
            let snapshot = self.blob.call(Method::PUT, |request| fenced(request.query("comp", "snapshot"))).await?;
            response = Some(snapshot).filter(|snapshot| !snapshot.status.is_success());
        }
        let response = match response {
            Some(failed_snapshot) => failed_snapshot,
            None => self.blob.upload(bytes, |request| fenced(request).headers(&blob::metadata(&properties))).await?,
        };
        if response.status == StatusCode::PRECONDITION_FAILED || blob::lacks_lease(&response) {
            return Ok(Put::Refused(response.error()));
        }
        Ok(Put::Done { version: response.success()?.header("etag") })
    }

    fn shelf(&self) -> Option<&dyn Shelf> {
        Some(self)
    }
}

#[async_trait]
impl Shelf for State {
    async fn put_kept(&self, document: Bytes) -> anyhow::Result<()> {
        self.kept.upload(document, |request| request).await?.success().map(drop)
    }

    async fn get_kept(&self) -> anyhow::Result<Option<Bytes>> {
        let response = self.kept.call(Method::GET, |request| request).await?;
        if response.status == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        Ok(blob::present(response)?.map(|found| found.body))
    }

    async fn delete_kept(&self) -> anyhow::Result<()> {
        blob::present(self.kept.call(Method::DELETE, |request| request).await?).map(drop)
    }
}
