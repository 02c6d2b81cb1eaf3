//! Finds AWS credentials in the order that the stock binaries do.

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use reqsign::{
    ProvideCredential,
    aws::{Credential, ECSCredentialProvider, IMDSv2CredentialProvider, Profile, SSOCredentialProvider, SharedConfig},
};

use super::{
    endpoints::Endpoints,
    sts::{Keys, Proof, Role, Sts},
};
use crate::backend::{
    net::{Client, Credentials, Expiring, Source, Surroundings, Transport},
    settings::{Result, Settings},
};

const LONGEST_PROFILE_CHAIN: usize = 16;
/// These would send requests elsewhere than the backend's own settings say.
const UNSUPPORTED_IN_PROFILE: [&str; 5] =
    ["endpoint_url", "services", "ca_bundle", "use_fips_endpoint", "use_dualstack_endpoint"];

#[derive(Hash)]
pub struct Chain {
    start: Start,
    role: Option<Role>,
    sts: Sts,
    sso_endpoint: Option<String>,
    allowed_accounts: Vec<String>,
    forbidden_accounts: Vec<String>,
}

#[derive(Hash)]
enum Start {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    WebIdentity {
        role: Role,
        token: Token,
    },
    /// None is the default profile, which need not exist.
    Profile(Option<String>),
}

#[derive(Hash)]
enum Token {
    Text(String),
    File(String),
}

impl Chain {
    pub fn credentials(settings: &Settings, endpoints: &Endpoints, client: &Client) -> Result<Credentials<Self>> {
        let surroundings = surroundings(settings, client)?;
        let named = settings.text("profile", &[])?;
        let profile = profile_name(settings)?;
        refuse_unsupported_profile(settings, &surroundings, profile.as_deref())?;
        let from_env = || keys_from_env(&surroundings).or_else(|| web_identity_from_env(settings));
        let start = web_identity_from_settings(settings)?
            .or(keys_from_settings(settings)?)
            .or_else(|| if named.is_some() { None } else { from_env() })
            .unwrap_or(Start::Profile(profile));
        let region = settings.text("sts_region", &[])?.unwrap_or_else(|| endpoints.region.clone());
        let chain = Self {
            start,
            role: role_from_settings(settings)?,
            sts: Sts { url: endpoints.service("sts", &region)?, region },
            sso_endpoint: endpoints.custom("sso")?.map(|url| url.as_str().trim_end_matches('/').into()),
            allowed_accounts: settings.list("allowed_account_ids")?,
            forbidden_accounts: settings.list("forbidden_account_ids")?,
        };
        Ok(Credentials::new(chain, surroundings))
    }

    async fn begin(&self, start: &Start, around: &Surroundings) -> anyhow::Result<Credential> {
        match start {
            Start::Keys { id, secret, token } => Ok(lasting_keys(id, secret, token.as_deref())),
            Start::WebIdentity { role, token } => self.assume_by_token(around, role, token).await,
            Start::Profile(None) => self.by_profile(around, load_profile(around, None).await?, 0).await,
            Start::Profile(Some(name)) => self.by_named_profile(around, name, 0).await,
        }
    }

    async fn assume_by_token(&self, around: &Surroundings, role: &Role, token: &Token) -> anyhow::Result<Credential> {
        let token = match token {
            Token::Text(text) => text.clone(),
            Token::File(path) => around.read_text(path, "web identity token")?,
        };
        self.sts.assume(around, role, Proof::WebIdentity(token)).await
    }

    async fn by_named_profile(&self, around: &Surroundings, name: &str, depth: usize) -> anyhow::Result<Credential> {
        const SIGNS_OF_LIFE: [&str; 7] = [
            "aws_access_key_id",
            "role_arn",
            "sso_account_id",
            "credential_process",
            "credential_source",
            "region",
            "output",
        ];
        ensure!(depth < LONGEST_PROFILE_CHAIN, "source_profile leads in a circle");
        let profile = load_profile(around, Some(name)).await?;
        // A mistyped name must not fall through to the machine's own role.
        ensure!(
            SIGNS_OF_LIFE.iter().any(|key| profile.get(key).is_some()),
            "AWS profile {name} does not exist or is empty"
        );
        self.by_profile(around, profile, depth).await.with_context(|| format!("AWS profile {name}"))
    }

    /// Boxed, since profiles nest.
    fn by_source_profile<'a>(
        &'a self,
        around: &'a Surroundings,
        name: &'a str,
        depth: usize,
    ) -> BoxFuture<'a, anyhow::Result<Credential>> {
        self.by_named_profile(around, name, depth).boxed()
    }

    async fn by_profile(&self, around: &Surroundings, profile: Profile, depth: usize) -> anyhow::Result<Credential> {
        let get = |key| profile.get(key).filter(|value| !value.is_empty());
        let keys = get("aws_access_key_id").zip(get("aws_secret_access_key"));
        let keys = keys.map(|(id, secret)| lasting_keys(id, secret, get("aws_session_token")));
        // A source profile with keys ends the chain, whatever else it says.
        let role = get("role_arn")
            .filter(|_| depth == 0 || keys.is_none())
            .map(|arn| Role::new(arn, get("role_session_name")).with("DurationSeconds", get("duration_seconds")));
        ensure!(role.is_none() || get("mfa_serial").is_none(), "its role needs an MFA code, which cannot be asked for");
        let base = if let (Some(source), Some(_)) = (get("source_profile"), &role) {
            self.by_source_profile(around, source, depth + 1).await?
        } else if let Some(keys) = keys {
            keys
        } else if let Some(source) = get("credential_source") {
            match (source, keys_from_env(around)) {
                ("Environment", Some(Start::Keys { id, secret, token })) => {
                    lasting_keys(&id, &secret, token.as_deref())
                }
                ("EcsContainer" | "Ec2InstanceMetadata", _) => machine_role(around).await?,
                _ => bail!("credential_source {source} has no credentials"),
            }
        } else if let (Some(file), Some(role)) = (get("web_identity_token_file"), &role) {
            return self.assume_by_token(around, role, &Token::File(file.into())).await;
        } else if get("sso_account_id").is_some() {
            self.by_sso(around, profile.name()).await?
        } else if let Some(command) = get("credential_process") {
            around.run::<Keys>("/bin/sh", &["-c", command]).await.context("credential_process failed")?.into()
        } else {
            machine_role(around).await?
        };
        let Some(role) = role else { return Ok(base) };
        self.sts.assume(around, &role.with("ExternalId", get("external_id")), Proof::Keys(&base)).await
    }

    async fn by_sso(&self, around: &Surroundings, profile: &str) -> anyhow::Result<Credential> {
        let mut provider = SSOCredentialProvider::new().with_profile(profile);
        if let Some(endpoint) = &self.sso_endpoint {
            provider = provider.with_endpoint(format!("{endpoint}/federation/credentials"));
        }
        provider.provide_credential(&around.context()).await?.context("its SSO settings are not in the config file")
    }

    async fn check_account(&self, around: &Surroundings, credential: &Credential) -> anyhow::Result<()> {
        if self.allowed_accounts.is_empty() && self.forbidden_accounts.is_empty() {
            return Ok(());
        }
        let account = self.sts.account(around, credential).await?;
        ensure!(!self.forbidden_accounts.contains(&account), "AWS account {account} is in forbidden_account_ids");
        let is_allowed = self.allowed_accounts.is_empty() || self.allowed_accounts.contains(&account);
        ensure!(is_allowed, "AWS account {account} is not in allowed_account_ids");
        Ok(())
    }
}

#[async_trait]
impl Source for Chain {
    type Value = Credential;

    async fn look_up(&self, around: &Surroundings) -> anyhow::Result<Expiring<Credential>> {
        let mut credential = self.begin(&self.start, around).await?;
        if let Some(role) = &self.role {
            credential = self.sts.assume(around, role, Proof::Keys(&credential)).await?;
        }
        self.check_account(around, &credential).await?;
        let expires = credential.expires_in.map(|time| time.as_second());
        Ok(Expiring::until_second(credential, expires))
    }
}

async fn machine_role(around: &Surroundings) -> anyhow::Result<Credential> {
    const NONE: &str = "no AWS credentials in the backend's settings, the environment or a profile";
    let context = around.impatient().context();
    if let Some(credential) = ECSCredentialProvider::new().provide_credential(&context).await? {
        return Ok(credential);
    }
    IMDSv2CredentialProvider::new().provide_credential(&context).await.context(NONE)?.context(NONE)
}

async fn load_profile(around: &Surroundings, name: Option<&str>) -> anyhow::Result<Profile> {
    Ok(SharedConfig::new().with_profile(name.unwrap_or("default")).load(&around.context()).await?)
}

fn lasting_keys(id: &str, secret: &str, token: Option<&str>) -> Credential {
    let session_token = token.map(str::to_owned);
    Credential { access_key_id: id.into(), secret_access_key: secret.into(), session_token, expires_in: None }
}

/// Settings that the credential providers only know as variables become variables.
fn surroundings(settings: &Settings, client: &Client) -> Result<Surroundings> {
    let only_file = |name: &str| {
        let mut files = settings.list(name)?;
        if files.len() > 1 { Err(settings.unsupported(&format!("{name} with several files"))) } else { Ok(files.pop()) }
    };
    let old_credentials_file = settings.text("shared_credentials_file", &[])?;
    let credentials_file = only_file("shared_credentials_files")?.or(settings.env(&["AWS_SHARED_CREDENTIALS_FILE"]));
    let variables = [
        ("AWS_SHARED_CREDENTIALS_FILE", credentials_file.or(old_credentials_file)),
        ("AWS_CONFIG_FILE", only_file("shared_config_files")?.or(settings.env(&["AWS_SHARED_CONFIG_FILE"]))),
        ("AWS_EC2_METADATA_DISABLED", settings.is_on("skip_metadata_api_check", &[])?.then(|| "true".into())),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", settings.text("ec2_metadata_service_endpoint", &[])?),
    ];
    let mut surroundings = Surroundings::new(settings.spec, client);
    for (name, value) in variables {
        if let Some(value) = value {
            surroundings.set_var(name, value);
        }
    }
    Ok(surroundings)
}

fn profile_name(settings: &Settings) -> Result<Option<String>> {
    settings.text("profile", &["AWS_PROFILE", "AWS_DEFAULT_PROFILE"])
}

/// Files are read without waiting, so the future is ready at once.
fn profile_now(around: &Surroundings, name: Option<&str>) -> Option<Profile> {
    load_profile(around, name).now_or_never()?.ok()
}

/// Where the stock binaries send their requests if no setting or variable names an endpoint.
pub fn endpoint_in_profile(settings: &Settings) -> Option<String> {
    let is_unknown = ["profile", "shared_config_files"].iter().any(|name| settings.is_unknown(name));
    if is_unknown || settings.env_is_true(&["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"]) {
        return None;
    }
    let around = surroundings(settings, &Client::new(Transport::from_env(settings))).ok()?;
    let profile = profile_now(&around, profile_name(settings).ok()?.as_deref())?;
    let is_ignored = profile.get("ignore_configured_endpoint_urls").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    profile.get("endpoint_url").filter(|url| !url.is_empty() && !is_ignored).map(str::to_owned)
}

fn refuse_unsupported_profile(settings: &Settings, around: &Surroundings, name: Option<&str>) -> Result<()> {
    let unreadable = || settings.unsupported("reading of AWS config files with this syntax");
    let profile = profile_now(around, name).ok_or_else(unreadable)?;
    match UNSUPPORTED_IN_PROFILE.iter().find(|key| profile.get(key).is_some_and(|value| value != "false")) {
        Some(key) => Err(settings.unsupported(&format!("use of {key} in AWS profile {}", profile.name()))),
        None => Ok(()),
    }
}

fn keys_from_settings(settings: &Settings) -> Result<Option<Start>> {
    let token = settings.text("token", &[])?;
    match (settings.text("access_key", &[])?, settings.text("secret_key", &[])?) {
        (Some(id), Some(secret)) => Ok(Some(Start::Keys { id, secret, token })),
        (None, None) => Ok(None),
        _ => Err(settings.invalid("access_key", "and secret_key go together")),
    }
}

fn keys_from_env(around: &Surroundings) -> Option<Start> {
    Some(Start::Keys {
        id: around.var(&["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"])?,
        secret: around.var(&["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"])?,
        token: around.var(&["AWS_SESSION_TOKEN"]),
    })
}

fn web_identity_from_env(settings: &Settings) -> Option<Start> {
    let role = Role::new(&settings.env(&["AWS_ROLE_ARN"])?, settings.env(&["AWS_ROLE_SESSION_NAME"]).as_deref());
    Some(Start::WebIdentity { role, token: Token::File(settings.env(&["AWS_WEB_IDENTITY_TOKEN_FILE"])?) })
}

fn web_identity_from_settings(settings: &Settings) -> Result<Option<Start>> {
    const BLOCK: &str = "assume_role_with_web_identity";
    if !settings.has_block(BLOCK) {
        return Ok(None);
    }
    let name = |field: &str| format!("{BLOCK}.{field}");
    let arn = settings.required(&name("role_arn"), &["AWS_ROLE_ARN"])?;
    let role = Role::from_settings(settings, &arn, name)?.or_session_name(settings.env(&["AWS_ROLE_SESSION_NAME"]));
    let token = settings.text(&name("web_identity_token"), &[])?.map(Token::Text);
    let token = token.or(settings.text(&name("web_identity_token_file"), &[])?.map(Token::File));
    let token = token.or_else(|| settings.env(&["AWS_WEB_IDENTITY_TOKEN"]).map(Token::Text));
    let token = token.or_else(|| settings.env(&["AWS_WEB_IDENTITY_TOKEN_FILE"]).map(Token::File));
    Ok(Some(Start::WebIdentity { role, token: token.ok_or_else(|| settings.invalid(BLOCK, "has no token"))? }))
}

fn role_from_settings(settings: &Settings) -> Result<Option<Role>> {
    let nested = |field: &str| format!("assume_role.{field}");
    let flat = |field: &str| match field {
        "session_name" | "external_id" => field.to_owned(),
        _ => format!("assume_role_{field}"),
    };
    if let Some(arn) = settings.text(&nested("role_arn"), &[])? {
        return Role::from_settings(settings, &arn, nested).map(Some);
    }
    settings.text("role_arn", &[])?.map(|arn| Role::from_settings(settings, &arn, flat)).transpose()
}
