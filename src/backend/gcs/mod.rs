//! The `gcs` backend, over Cloud Storage's JSON API.

mod token;

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Method, StatusCode, request::Parts};
use md5::Md5;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use self::token::TokenSource;
use super::{
    Holder, Keeper, LockRecord, OpenError, Stored, location,
    net::{Authorize, Client, Credentials, Request, Response, Surroundings, Transport, base64, escape},
    remote::{Creation, Found, KEPT_SUFFIX, Put, Remote, Shelf, Slot, Store},
    settings::Settings,
};

/// As a condition: only if there is no such object.
const NO_GENERATION: &str = "0";

struct Bucket {
    client: Client,
    credentials: Credentials<TokenSource>,
    objects_url: String,
    upload_url: String,
}

#[derive(Clone, Default)]
struct Encryption {
    customer_key_headers: Vec<(&'static str, String)>,
    kms_key: Option<String>,
}

struct Object {
    bucket: Arc<Bucket>,
    name: String,
    encryption: Encryption,
}

struct State {
    state: Object,
    kept: Object,
}

struct Lock {
    object: Object,
    url: String,
}

pub fn open(settings: &Settings) -> Result<Remote, OpenError> {
    let variables = ["STORAGE_EMULATOR_HOST", "GOOGLE_BACKEND_UNIVERSE_DOMAIN", "GOOGLE_CLOUD_UNIVERSE_DOMAIN"];
    if let Some(variable) = variables.iter().find(|name| settings.env(&[name]).is_some()) {
        return Err(settings.unsupported(&format!("use of {variable}")));
    }
    let (name, stem) = (settings.required("bucket", &[])?, location::gcs_stem(settings)?);
    let endpoint = location::gcs_endpoint(settings)?.unwrap_or_else(|| "storage.googleapis.com".into());
    let endpoint = settings.url("storage_custom_endpoint", &endpoint)?;
    let origin = endpoint.origin().ascii_serialization();
    // Google's client resolves `b/...` against the endpoint, as a link in a page would be.
    let api = endpoint.path().rsplit_once('/').map(|(dir, _)| dir).filter(|dir| !dir.is_empty());
    let client = Client::new(Transport::from_env(settings));
    let bucket = Arc::new(Bucket {
        credentials: Credentials::new(TokenSource::new(settings)?, Surroundings::new(settings.spec, &client)),
        client,
        objects_url: format!("{origin}{}/b/{}/o", api.unwrap_or("/storage/v1"), escape(&name)),
        upload_url: format!("{origin}/upload/storage/v1/b/{}/o", escape(&name)),
    });
    let object = |suffix, encryption| Object { bucket: bucket.clone(), name: format!("{stem}{suffix}"), encryption };
    let encryption = encryption(settings)?;
    let lock = Lock { object: object(".tflock", Encryption::default()), url: format!("gs://{name}/{stem}.tflock") };
    let state = State { state: object(".tfstate", encryption.clone()), kept: object(KEPT_SUFFIX, encryption) };
    Ok(Remote::new(state, vec![Box::new(lock)]))
}

fn encryption(settings: &Settings) -> Result<Encryption, OpenError> {
    let kms_key = settings.text("kms_encryption_key", &["GOOGLE_KMS_ENCRYPTION_KEY"])?;
    let Some(key) = settings.text("encryption_key", &["GOOGLE_ENCRYPTION_KEY"])? else {
        return Ok(Encryption { kms_key, ..Encryption::default() });
    };
    if kms_key.is_some() {
        return Err(settings.invalid("encryption_key", "and kms_encryption_key exclude each other"));
    }
    let key = std::fs::read_to_string(settings.path(&key)).unwrap_or(key);
    let raw = BASE64_STANDARD.decode(key.trim()).ok().filter(|raw| raw.len() == 32);
    let raw = raw.ok_or_else(|| settings.invalid("encryption_key", "must be 32 bytes in base64, or a file of them"))?;
    let customer_key_headers = vec![
        ("x-goog-encryption-algorithm", "AES256".into()),
        ("x-goog-encryption-key", base64(&raw)),
        ("x-goog-encryption-key-sha256", base64(Sha256::digest(&raw))),
    ];
    Ok(Encryption { customer_key_headers, kms_key })
}

#[async_trait]
impl Authorize for Bucket {
    async fn authorize(&self, request: &mut Parts, _: &Bytes) -> anyhow::Result<()> {
        let bearer = self.credentials.get().await?;
        request.headers.insert("authorization", format!("Bearer {}", bearer.token).try_into()?);
        if let Some(project) = bearer.quota_project {
            request.headers.insert("x-goog-user-project", project.try_into()?);
        }
        Ok(())
    }

    async fn forget(&self) -> bool {
        self.credentials.forget().await
    }
}

impl Object {
    async fn send(&self, request: Request) -> anyhow::Result<Response> {
        self.bucket.client.send(request, self.bucket.as_ref()).await
    }

    fn request(&self, method: Method) -> Request {
        Request::new(method, format!("{}/{}", self.bucket.objects_url, escape(&self.name)))
    }

    async fn download(&self) -> anyhow::Result<Response> {
        self.send(self.request(Method::GET).query("alt", "media").headers(&self.encryption.customer_key_headers)).await
    }

    async fn stored(&self, download: Response) -> anyhow::Result<Stored> {
        if download.status == StatusCode::NOT_FOUND {
            // A missing bucket gives 404 too, and a listing tells them apart.
            if !String::from_utf8_lossy(&download.body).contains("No such object") {
                let list = Request::new(Method::GET, &self.bucket.objects_url).query("prefix", &self.name);
                self.send(list.query("maxResults", "1")).await?.success()?;
            }
            return Ok(Stored::default());
        }
        let download = download.success()?;
        let generation = download.header("x-goog-generation").ok_or_else(|| download.unreadable())?;
        Ok(Stored { bytes: download.body, version: Some(generation) })
    }

    async fn get(&self) -> anyhow::Result<Stored> {
        self.stored(self.download().await?).await
    }

    async fn upload(&self, bytes: &[u8], if_generation: Option<&str>) -> anyhow::Result<Response> {
        let boundary = uuid::Uuid::new_v4().simple().to_string();
        let part = |content_type| format!("--{boundary}\r\nContent-Type: {content_type}\r\n\r\n");
        let metadata = json!({"name": self.name, "md5Hash": base64(Md5::digest(bytes))});
        let head = format!("{}{metadata}\r\n{}", part("application/json"), part("text/plain; charset=utf-8"));
        let body = [head.as_bytes(), bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let mut request = Request::new(Method::POST, &self.bucket.upload_url).query("uploadType", "multipart");
        for (name, value) in [("ifGenerationMatch", if_generation), ("kmsKeyName", self.encryption.kms_key.as_deref())]
        {
            if let Some(value) = value {
                request = request.query(name, value);
            }
        }
        let request = request.query("name", &self.name).headers(&self.encryption.customer_key_headers);
        self.send(request.body(&format!("multipart/related; boundary={boundary}"), body)).await
    }

    /// Succeeds if the object is gone or has another generation.
    async fn delete(&self, request: Request) -> anyhow::Result<()> {
        let response = self.send(request).await?;
        if matches!(response.status.as_u16(), 404 | 412) { Ok(()) } else { response.success().map(drop) }
    }
}

#[derive(Deserialize)]
struct Uploaded {
    generation: String,
}

#[async_trait]
impl Store for State {
    async fn get(&self) -> anyhow::Result<Stored> {
        self.state.get().await
    }

    async fn put(&self, bytes: Bytes, current: &Stored, _: Option<&str>) -> anyhow::Result<Put> {
        let response = self.state.upload(&bytes, Some(current.version.as_deref().unwrap_or(NO_GENERATION))).await?;
        if response.status == StatusCode::PRECONDITION_FAILED {
            return Ok(Put::Refused(response.error()));
        }
        Ok(Put::Done { version: Some(response.json::<Uploaded>()?.generation) })
    }

    fn shelf(&self) -> Option<&dyn Shelf> {
        Some(self)
    }
}

#[async_trait]
impl Shelf for State {
    async fn put_kept(&self, document: Bytes) -> anyhow::Result<()> {
        self.kept.upload(&document, None).await?.success().map(drop)
    }

    async fn get_kept(&self) -> anyhow::Result<Option<Bytes>> {
        let download = self.kept.download().await?;
        if download.status == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        Ok(Some(self.kept.stored(download).await?.bytes).filter(|bytes| !bytes.is_empty()))
    }

    async fn delete_kept(&self) -> anyhow::Result<()> {
        self.kept.delete(self.kept.request(Method::DELETE)).await
    }
}

#[async_trait]
impl Slot for Lock {
    async fn create(&self, record: &LockRecord) -> anyhow::Result<Creation> {
        let response = self.object.upload(record.encode(&self.url).as_bytes(), Some(NO_GENERATION)).await?;
        if response.status == StatusCode::PRECONDITION_FAILED {
            return Ok(Creation::exists(&response));
        }
        response.success().map(|_| Creation::Created)
    }

    /// `force-unlock` takes the generation, not the record's id.
    async fn find(&self) -> anyhow::Result<Option<Found>> {
        let Stored { bytes, version } = self.object.get().await?;
        Ok(version.map(|version| {
            let record = LockRecord::decode(&bytes).unwrap_or_else(|| LockRecord::anonymous(version.clone()));
            Found { holder: Holder { id: version.clone(), record, keeper: Keeper::Record }, version }
        }))
    }

    async fn remove(&self, found: &Found) -> anyhow::Result<()> {
        self.object.delete(self.object.request(Method::DELETE).query("ifGenerationMatch", &found.version)).await
    }
}
