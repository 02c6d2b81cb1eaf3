//! Finds a Google access token in the order that the stock binaries do.

use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use reqsign::{
    GrantCredential, ProvideCredential,
    google::{
        Credential, DefaultCredentialProvider, ServiceAccountImpersonationGrant, ServiceAccountImpersonationGranter,
        ServiceAccountTokenCredentialProvider, StaticCredentialProvider, Token, VmMetadataCredentialProvider,
    },
};

use crate::backend::{
    net::{Expiring, Source, Surroundings},
    settings::{Result, Settings},
};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const NO_TOKEN: &str = "the Google credentials give no access token";

#[derive(Hash)]
pub struct TokenSource {
    access_token: Option<String>,
    /// JSON, or the path of it.
    credentials: Option<String>,
    impersonate: Option<String>,
    delegates: Vec<String>,
}

#[derive(Clone)]
pub struct Bearer {
    pub token: String,
    pub quota_project: Option<String>,
}

impl TokenSource {
    pub fn new(settings: &Settings) -> Result<Self> {
        let impersonation = ["GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"];
        Ok(Self {
            access_token: settings.text("access_token", &["GOOGLE_OAUTH_ACCESS_TOKEN"])?,
            credentials: settings.text("credentials", &["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"])?,
            impersonate: settings.text("impersonate_service_account", &impersonation)?,
            delegates: settings.list("impersonate_service_account_delegates")?,
        })
    }

    async fn own_credential(&self, around: &Surroundings) -> anyhow::Result<Credential> {
        const NONE: &str = "no Google credentials in the backend's settings, the environment or gcloud's default file";
        if let Some(token) = &self.access_token {
            return Ok(Credential::with_token(Token::new(token, None)));
        }
        let context = around.context();
        let found = match &self.credentials {
            Some(json) if json.trim_start().starts_with('{') => {
                StaticCredentialProvider::new(json).provide_credential(&context).await?
            }
            Some(path) => {
                StaticCredentialProvider::new(around.read_text(path, "credentials")?)
                    .provide_credential(&context)
                    .await?
            }
            None => DefaultCredentialProvider::builder().no_vm_metadata().build().provide_credential(&context).await?,
        };
        let Some(credential) = found else {
            let machine = VmMetadataCredentialProvider::new().provide_credential(&around.impatient().context()).await;
            return machine.context(NONE)?.context(NONE);
        };
        let Some(account) = credential.service_account().filter(|_| !credential.has_token()) else {
            return Ok(credential);
        };
        let mut exchange = ServiceAccountTokenCredentialProvider::new(account.clone()).with_scope(SCOPE);
        if let Some(uri) = account.token_uri() {
            exchange = exchange.with_token_uri(uri)?;
        }
        exchange.provide_credential(&context).await?.context(NONE)
    }
}

#[async_trait]
impl Source for TokenSource {
    type Value = Bearer;

    async fn look_up(&self, around: &Surroundings) -> anyhow::Result<Expiring<Bearer>> {
        let mut credential = self.own_credential(around).await.context("cannot sign in to Google")?;
        let mut quota_project = credential.quota_project_id().map(str::to_owned);
        if let Some(account) = &self.impersonate {
            credential = impersonate(&around.context(), &credential, account, &self.delegates).await?;
            quota_project = None;
        }
        let token = credential.token().context(NO_TOKEN)?;
        let quota_project = around.var(&["GOOGLE_CLOUD_QUOTA_PROJECT"]).or(quota_project);
        let bearer = Bearer { token: token.access_token().into(), quota_project };
        Ok(Expiring::until_second(bearer, token.expires_at().map(|time| time.as_second())))
    }
}

async fn impersonate(
    context: &reqsign::Context,
    own: &Credential,
    account: &str,
    delegates: &[String],
) -> anyhow::Result<Credential> {
    let delegates = delegates.iter().map(|name| name.trim_start_matches("projects/-/serviceAccounts/"));
    let granter = ServiceAccountImpersonationGranter::new(
        ServiceAccountImpersonationGrant::new(account, [SCOPE]).with_delegates(delegates),
    );
    // The granter insists on an expiry, which a token from the settings does not come with.
    let own = own.token().context(NO_TOKEN)?;
    let expires = own.expires_at().unwrap_or_else(|| reqsign::time::Timestamp::now() + Duration::from_secs(600));
    let own = Credential::with_token(Token::new(own.access_token(), Some(expires)));
    granter.grant_credential(context, &own, None).await.with_context(|| format!("cannot impersonate {account}"))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use serde_json::{Value, json};

    use super::*;

    /// Takes the network's place: Google's service has no endpoint setting.
    #[derive(Debug)]
    struct Issuer;

    impl reqsign::HttpSend for Issuer {
        async fn http_send(&self, request: http::Request<Bytes>) -> reqsign::Result<http::Response<Bytes>> {
            let body: Value = serde_json::from_slice(request.body()).unwrap();
            assert_eq!(body["delegates"], json!(["projects/-/serviceAccounts/via@p.iam.gserviceaccount.com"]));
            assert_eq!(request.headers()["authorization"], "Bearer own");
            let expires = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
            Ok(http::Response::new(json!({"accessToken": "borrowed", "expireTime": expires}).to_string().into()))
        }
    }

    #[tokio::test]
    async fn a_plain_access_token_can_impersonate_through_a_delegate() {
        let (context, own) =
            (reqsign::Context::new().with_http_send(Issuer), Credential::with_token(Token::new("own", None)));
        let delegates = ["projects/-/serviceAccounts/via@p.iam.gserviceaccount.com".into()];
        let borrowed = impersonate(&context, &own, "deploy@p.iam.gserviceaccount.com", &delegates).await.unwrap();
        assert_eq!(borrowed.token().unwrap().access_token(), "borrowed");
    }
}
