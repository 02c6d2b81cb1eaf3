//! Authorised requests to the blobs of one container.

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, request::Parts};
use reqsign::{
    SignRequest,
    azure::{Credential, RequestSigner},
};
use serde::Deserialize;

use super::{
    arm_text,
    cloud::Cloud,
    sign_in::{SignIn, Token},
};
use crate::backend::{
    net::{
        Anonymous, Authorize, Client, Credentials, Expiring, Request, Response, Source, Surroundings, Transport,
        escape, escape_path,
    },
    settings::{Result, Settings},
};

const API_VERSION: &str = "2021-12-02";

pub struct Container {
    client: Client,
    cloud: Credentials<Cloud>,
    credentials: Credentials<Access>,
    account: String,
    name: String,
}

#[derive(Hash)]
struct Access {
    account: String,
    cloud: Cloud,
    by: Grant,
}

#[derive(Hash)]
enum Grant {
    Key(String),
    Sas(String),
    Bearer(SignIn),
    ListedKey { sign_in: SignIn, resource_group: String },
}

impl Container {
    pub fn new(settings: &Settings) -> Result<Self> {
        let account = settings.required("storage_account_name", &[])?;
        if !account.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(settings.invalid("storage_account_name", "must be letters and digits"));
        }
        let mut client = Client::new(Transport::from_env(settings));
        if let Some(seconds @ 1..) = settings.number("timeout_seconds", &["ARM_TIMEOUT_SECONDS"])? {
            client.silence_limit = std::time::Duration::from_secs(seconds.into());
        }
        let (cloud, surroundings) = (Cloud::new(settings)?, Surroundings::new(settings.spec, &client));
        let access = Access { account: account.clone(), cloud: cloud.clone(), by: Grant::new(settings)? };
        Ok(Self {
            client,
            cloud: Credentials::new(cloud, surroundings.clone()),
            credentials: Credentials::new(access, surroundings),
            account,
            name: settings.required("container_name", &[])?,
        })
    }

    pub async fn request(&self, method: Method, blob: &str) -> anyhow::Result<Request> {
        let suffix = self.cloud.get().await?.storage_suffix;
        let url = format!("https://{}.blob.{suffix}/{}/{}", self.account, escape(&self.name), escape_path(blob));
        Ok(Request::new(method, url).header("x-ms-version", API_VERSION))
    }

    pub async fn send(&self, request: Request) -> anyhow::Result<Response> {
        self.client.send(request, self).await
    }
}

#[async_trait]
impl Authorize for Container {
    async fn authorize(&self, request: &mut Parts, _: &Bytes) -> anyhow::Result<()> {
        let context = reqsign::Context::new().with_crypto(reqsign::RustCryptoProvider::new());
        let signed =
            RequestSigner::new().sign_request(&context, request, Some(&self.credentials.get().await?), None).await;
        // Its causes may quote the key.
        signed.map_err(|error| anyhow::anyhow!("cannot sign the request: {error}"))
    }

    async fn forget(&self) -> bool {
        self.credentials.forget().await
    }
}

impl Grant {
    fn new(settings: &Settings) -> Result<Self> {
        let (key, sas) = (arm_text(settings, "access_key")?, arm_text(settings, "sas_token")?);
        let uses_bearer = settings.is_on("use_azuread_auth", &["ARM_USE_AZUREAD"])?;
        let resource_group = settings.required("resource_group_name", &[]);
        let sign_in = SignIn::new(settings)?;
        Ok(match (key, sas) {
            (Some(key), _) => Self::Key(key),
            (None, Some(token)) => Self::Sas(token),
            (None, None) if uses_bearer => Self::Bearer(sign_in?),
            (None, None) => Self::ListedKey { sign_in: sign_in?, resource_group: resource_group? },
        })
    }
}

#[derive(Deserialize)]
struct Listed {
    keys: Vec<ListedKey>,
}

#[derive(Deserialize)]
struct ListedKey {
    value: String,
}

impl Access {
    async fn list_key(&self, around: &Surroundings, sign_in: &SignIn, group: &str) -> anyhow::Result<String> {
        let cloud = self.cloud.look_up(around).await?.value;
        let Token { bearer, subscription } =
            sign_in.token(around, &cloud.login, &cloud.resource_manager_audience).await?;
        let url = format!(
            "{}/subscriptions/{}/resourceGroups/{}/providers/Microsoft.Storage/storageAccounts/{}/listKeys",
            cloud.resource_manager,
            escape(&subscription.context("subscription_id is not set")?),
            escape(group),
            self.account,
        );
        let request = Request::new(Method::POST, url).query("api-version", "2023-01-01");
        let request = request.header("authorization", format!("Bearer {}", bearer.value));
        let listed: Listed = around.client.send(request, &Anonymous).await?.json()?;
        Ok(listed.keys.into_iter().next().context("it has none")?.value)
    }
}

#[async_trait]
impl Source for Access {
    type Value = Credential;

    async fn look_up(&self, around: &Surroundings) -> anyhow::Result<Expiring<Credential>> {
        let key = match &self.by {
            Grant::Sas(token) => return Ok(Expiring::lasting(Credential::with_sas_token(token))),
            Grant::Bearer(sign_in) => {
                let login = self.cloud.look_up(around).await?.value.login;
                let Expiring { value, expires } =
                    sign_in.token(around, &login, "https://storage.azure.com").await?.bearer;
                return Ok(Expiring { value: Credential::with_bearer_token(&value, None), expires });
            }
            Grant::Key(key) => key.clone(),
            Grant::ListedKey { sign_in, resource_group } => {
                let key = self.list_key(around, sign_in, resource_group).await;
                key.with_context(|| format!("cannot fetch a key of storage account {}", self.account))?
            }
        };
        Ok(Expiring::lasting(Credential::with_shared_key(&self.account, &key)))
    }
}
