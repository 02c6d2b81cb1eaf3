//! Objects in a bucket, with the headers that its settings ask for, and the lock file.

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Method, StatusCode};
use md5::Md5;
use sha2::{Digest, Sha256};

use super::{endpoints::BucketUrl, service::Service};
use crate::backend::{
    Holder, LockRecord, OpenError, Stored,
    net::{Request, Response, base64, escape, escape_path},
    remote::{Creation, Found, Slot},
    settings::Settings,
};

type Headers = Vec<(&'static str, String)>;

pub struct Bucket {
    service: Service,
    url: BucketUrl,
    read_headers: Headers,
    write_headers: Headers,
    sends_checksum: bool,
}

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    None,
    Absent,
    Matches(&'a str),
}

impl Bucket {
    pub fn new(settings: &Settings, url: BucketUrl, service: Service) -> Result<Self, OpenError> {
        let (read_headers, mut write_headers) = encryption_headers(settings)?;
        write_headers.extend(settings.text("acl", &[])?.map(|acl| ("x-amz-acl", acl)));
        Ok(Self {
            service,
            url,
            read_headers,
            write_headers,
            sends_checksum: !settings.is_on("skip_s3_checksum", &[])?,
        })
    }

    fn request(&self, method: Method, key: &str, condition: Condition) -> Request {
        let request = Request::new(method, format!("{}/{}", self.url.base, escape_path(key)));
        match condition {
            Condition::None => request,
            Condition::Absent => request.header("if-none-match", "*"),
            Condition::Matches(etag) => request.header("if-match", etag),
        }
    }

    pub async fn get(&self, key: &str) -> anyhow::Result<Response> {
        self.service.send(self.request(Method::GET, key, Condition::None).headers(&self.read_headers)).await
    }

    pub async fn put(&self, key: &str, body: Bytes, tags: &str, condition: Condition<'_>) -> anyhow::Result<Response> {
        let mut request = self.request(Method::PUT, key, condition).headers(&self.write_headers);
        request = match self.sends_checksum {
            true => request.header("x-amz-checksum-sha256", base64(Sha256::digest(&body))),
            false => request.header("content-md5", base64(Md5::digest(&body))),
        };
        if !tags.is_empty() {
            request = request.header("x-amz-tagging", tags);
        }
        self.service.send(request.body("application/json", body)).await
    }

    pub async fn delete(&self, key: &str, condition: Condition<'_>) -> anyhow::Result<Response> {
        self.service.send(self.request(Method::DELETE, key, condition)).await
    }

    /// Some S3-compatible stores refuse any conditional request, even one whose condition holds.
    pub fn may_lack_conditions(&self, response: &Response) -> bool {
        self.url.is_custom && matches!(response.status.as_u16(), 400 | 412 | 501)
    }
}

/// For reads and for writes.
fn encryption_headers(settings: &Settings) -> Result<(Headers, Headers), OpenError> {
    let kms_key = settings.text("kms_key_id", &[])?;
    let customer_key = settings.text("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"])?;
    let method = |name: &str| ("x-amz-server-side-encryption", name.to_owned());
    Ok(match (settings.is_on("encrypt", &[])?, kms_key, customer_key) {
        (_, Some(_), Some(_)) => return Err(settings.invalid("kms_key_id", "and sse_customer_key exclude each other")),
        (false, ..) => (vec![], vec![]),
        (true, None, None) => (vec![], vec![method("AES256")]),
        (true, Some(id), None) => {
            (vec![], vec![method("aws:kms"), ("x-amz-server-side-encryption-aws-kms-key-id", id)])
        }
        (true, None, Some(key)) => {
            let raw = BASE64_STANDARD.decode(&key).ok().filter(|raw| raw.len() == 32);
            let raw = raw.ok_or_else(|| settings.invalid("sse_customer_key", "must be 32 bytes in base64"))?;
            let headers = vec![
                ("x-amz-server-side-encryption-customer-algorithm", "AES256".into()),
                ("x-amz-server-side-encryption-customer-key", key),
                ("x-amz-server-side-encryption-customer-key-md5", base64(Md5::digest(raw))),
            ];
            (headers.clone(), headers)
        }
    })
}

pub fn tagging(settings: &Settings, name: &str) -> Result<String, OpenError> {
    let tags = settings.map(name)?;
    Ok(tags.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect::<Vec<_>>().join("&"))
}

/// Only `NoSuchKey` means no object: a bare 404 may come from a wrong endpoint.
pub fn stored(response: Response) -> anyhow::Result<Stored> {
    if response.code() == "NoSuchKey" {
        return Ok(Stored::default());
    }
    let response = response.success()?;
    let version = response.header("etag").ok_or_else(|| response.unreadable())?;
    Ok(Stored { bytes: response.body, version: Some(version) })
}

pub fn failed_condition(response: &Response) -> bool {
    response.status == StatusCode::PRECONDITION_FAILED || response.code() == "NoSuchKey"
}

pub struct LockFile {
    pub bucket: Arc<Bucket>,
    pub key: String,
    pub tags: String,
    pub state_path: String,
}

#[async_trait]
impl Slot for LockFile {
    async fn create(&self, record: &LockRecord) -> anyhow::Result<Creation> {
        let body = record.encode(&self.state_path).into();
        let response = self.bucket.put(&self.key, body, &self.tags, Condition::Absent).await?;
        if failed_condition(&response) {
            return Ok(Creation::exists(&response));
        }
        response.success().map(|_| Creation::Created)
    }

    async fn find(&self) -> anyhow::Result<Option<Found>> {
        let Stored { bytes, version } = stored(self.bucket.get(&self.key).await?)?;
        Ok(version.map(|version| {
            let record = LockRecord::decode(&bytes);
            let record = record.unwrap_or_else(|| LockRecord::anonymous(version.trim_matches('"').into()));
            Found { holder: Holder::of_record(record), version }
        }))
    }

    async fn remove(&self, found: &Found) -> anyhow::Result<()> {
        let mut response = self.bucket.delete(&self.key, Condition::Matches(&found.version)).await?;
        if self.bucket.may_lack_conditions(&response) {
            if self.find().await?.is_none_or(|now| now.version != found.version) {
                return Ok(());
            }
            response = self.bucket.delete(&self.key, Condition::None).await?;
        }
        if failed_condition(&response) { Ok(()) } else { response.success().map(drop) }
    }
}
