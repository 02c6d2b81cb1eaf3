//! Gets an Entra token by the first method that the settings enable.

use anyhow::Context;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{arm_switch, arm_text};
use crate::backend::{
    net::{Anonymous, Expiring, Request, Surroundings, escape},
    settings::{Result, Settings},
};

const INSTANCE_IDENTITY: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
/// Taken for a token that does not say when it expires.
const ASSUMED_LIFETIME_SECONDS: i64 = 300;

#[derive(Hash)]
pub struct SignIn {
    proof: Proof,
    client_id: Option<Given>,
    tenant: Option<String>,
    subscription: Option<String>,
}

#[derive(Hash)]
enum Proof {
    Secret(Given),
    Assertion(Given),
    /// The CI system hands out assertions, each good for minutes only.
    AssertionService {
        url: String,
        token: String,
    },
    ManagedIdentity {
        endpoint: String,
    },
    Cli,
}

#[derive(Hash)]
enum Given {
    Text(String),
    File(String),
}

impl Given {
    fn from_settings(settings: &Settings, name: &str) -> Result<Option<Self>> {
        let file = arm_text(settings, &format!("{name}_file_path"))?;
        Ok(arm_text(settings, name)?.map(Self::Text).or(file.map(Self::File)))
    }

    fn get(&self, around: &Surroundings, purpose: &str) -> anyhow::Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => around.read_text(path, purpose),
        }
    }
}

pub struct Token {
    pub bearer: Expiring<String>,
    pub subscription: Option<String>,
}

#[derive(Deserialize)]
struct Issued {
    #[serde(alias = "accessToken")]
    access_token: String,
    /// Numbers from some issuers, strings from others.
    #[serde(default)]
    expires_in: Value,
    #[serde(default)]
    expires_on: Value,
    subscription: Option<String>,
}

#[derive(Deserialize)]
struct Assertion {
    value: String,
}

impl SignIn {
    /// Reads every sign-in setting. The inner error only counts if we do need to sign in.
    pub fn new(settings: &Settings) -> Result<Result<Self>> {
        let is_aks = arm_switch(settings, "use_aks_workload_identity")?.unwrap_or(false);
        let aks_variable = |name| settings.env(&[name]).filter(|_| is_aks);
        let client_id =
            Given::from_settings(settings, "client_id")?.or(aks_variable("AZURE_CLIENT_ID").map(Given::Text));
        let tenant = arm_text(settings, "tenant_id")?.or(aks_variable("AZURE_TENANT_ID"));
        let subscription = arm_text(settings, "subscription_id")?;

        let secret = Given::from_settings(settings, "client_secret")?.map(Proof::Secret);
        let url = settings.text("oidc_request_url", &["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL"])?;
        let token =
            settings.text("oidc_request_token", &["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"])?;
        let service = url.zip(token).map(|(url, token)| Proof::AssertionService { url, token });
        let is_oidc = arm_switch(settings, "use_oidc")?.unwrap_or(false);
        let oidc = Given::from_settings(settings, "oidc_token")?.map(Proof::Assertion).or(service).filter(|_| is_oidc);
        let endpoint = arm_text(settings, "msi_endpoint")?.unwrap_or_else(|| INSTANCE_IDENTITY.into());
        let is_managed = arm_switch(settings, "use_msi")?.unwrap_or(false);
        let managed = is_managed.then_some(Proof::ManagedIdentity { endpoint });
        let aks = aks_variable("AZURE_FEDERATED_TOKEN_FILE").map(|path| Proof::Assertion(Given::File(path)));
        let cli = arm_switch(settings, "use_cli")?.unwrap_or(true).then_some(Proof::Cli);
        let is_application = client_id.is_some() && tenant.is_some();
        let proof = secret.or(oidc).filter(|_| is_application).or(managed).or(aks).or(cli);

        let pipeline = [
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
            "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
        ];
        let certificate = arm_text(settings, "client_certificate")?.or(arm_text(settings, "client_certificate_path")?);
        settings.accept(&["client_certificate_password"]);
        Ok(if certificate.is_some() {
            Err(settings.unsupported("sign-in by client certificate"))
        } else if is_oidc && settings.env(&pipeline).is_some() {
            Err(settings.unsupported("sign-in by Azure Pipelines service connection"))
        } else if is_managed && settings.env(&["IDENTITY_ENDPOINT", "MSI_ENDPOINT"]).is_some() {
            Err(settings.unsupported("managed identities outside virtual machines"))
        } else {
            let proof = proof.ok_or_else(|| settings.invalid("settings", "give no key, token or way to sign in"));
            proof.map(|proof| Self { proof, client_id, tenant, subscription })
        })
    }

    pub async fn token(&self, around: &Surroundings, login: &str, resource: &str) -> anyhow::Result<Token> {
        let issued = self.issue(around, login, resource).await.context("cannot sign in to Azure")?;
        let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        let lifetime = number(&issued.expires_in).unwrap_or(ASSUMED_LIFETIME_SECONDS);
        let expires = number(&issued.expires_on).unwrap_or(Timestamp::now().as_second().saturating_add(lifetime));
        let bearer = Expiring::until_second(issued.access_token, Some(expires));
        Ok(Token { bearer, subscription: self.subscription.clone().or(issued.subscription) })
    }

    async fn issue(&self, around: &Surroundings, login: &str, resource: &str) -> anyhow::Result<Issued> {
        let client_id = self.client_id.as_ref().map(|id| id.get(around, "client id")).transpose()?;
        let assertion = |token| {
            let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
            vec![("client_assertion_type", kind.to_owned()), ("client_assertion", token)]
        };
        let mut fields = match &self.proof {
            Proof::Cli => return self.by_cli(around, resource).await,
            Proof::ManagedIdentity { endpoint } => {
                let request = Request::new(Method::GET, endpoint).header("metadata", "true");
                let request = request.query("api-version", "2018-02-01").query("resource", resource);
                let request = client_id.iter().fold(request, |request, id| request.query("client_id", id));
                return around.client.send(request, &Anonymous).await?.json();
            }
            Proof::Secret(secret) => vec![("client_secret", secret.get(around, "client secret")?)],
            Proof::Assertion(token) => assertion(token.get(around, "OIDC token")?),
            Proof::AssertionService { url, token } => {
                let request = Request::new(Method::GET, url).query("audience", "api://AzureADTokenExchange");
                let request = request.header("authorization", format!("Bearer {token}"));
                assertion(around.client.send(request, &Anonymous).await?.json::<Assertion>()?.value)
            }
        };
        fields.extend([
            ("grant_type", "client_credentials".into()),
            ("client_id", client_id.context("client_id is not set")?),
            ("scope", format!("{resource}/.default")),
        ]);
        let tenant = self.tenant.as_deref().context("tenant_id is not set")?;
        let request = Request::new(Method::POST, format!("{login}/{}/oauth2/v2.0/token", escape(tenant)));
        around.client.send(request.form(&fields), &Anonymous).await?.json()
    }

    async fn by_cli(&self, around: &Surroundings, resource: &str) -> anyhow::Result<Issued> {
        let mut args = vec!["account", "get-access-token", "--output", "json", "--resource", resource];
        // `az` takes only one of the two.
        match (&self.subscription, &self.tenant) {
            (Some(subscription), _) => args.extend(["--subscription", subscription]),
            (None, Some(tenant)) => args.extend(["--tenant", tenant]),
            (None, None) => {}
        }
        around.run("az", &args).await.context("az account get-access-token failed")
    }
}
