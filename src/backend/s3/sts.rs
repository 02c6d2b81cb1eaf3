//! Assuming roles, and asking whose credentials these are.

use anyhow::Context;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use reqsign::aws::Credential;
use serde::{Deserialize, de::DeserializeOwned};

use super::service::Signature;
use crate::backend::{
    net::{Anonymous, Request, Surroundings},
    settings::{Result, Settings},
};

#[derive(Clone, Hash)]
pub struct Role {
    arn: String,
    session_name: Option<String>,
    /// Further parameters of the STS call.
    options: Vec<(String, String)>,
}

impl Role {
    pub fn new(arn: &str, session_name: Option<&str>) -> Self {
        Self { arn: arn.into(), session_name: session_name.map(str::to_owned), options: Vec::new() }
    }

    pub fn with(mut self, parameter: &str, value: Option<impl Into<String>>) -> Self {
        self.options.extend(value.map(|value| (parameter.into(), value.into())));
        self
    }

    /// `name` gives the setting that holds each of a role's fields.
    pub fn from_settings(settings: &Settings, arn: &str, name: impl Fn(&str) -> String) -> Result<Self> {
        let text = |field| settings.text(&name(field), &[]);
        let seconds = text("duration")?.map(|text| text.parse::<SignedDuration>()).transpose();
        let seconds = seconds.map_err(|_| settings.invalid(&name("duration"), "is not a duration"))?;
        let mut role = Self::new(arn, text("session_name")?.as_deref())
            .with("DurationSeconds", seconds.map(|it| it.as_secs().to_string()).or(text("duration_seconds")?))
            .with("ExternalId", text("external_id")?)
            .with("Policy", text("policy")?)
            .with("SourceIdentity", text("source_identity")?);
        for (n, arn) in (1..).zip(settings.list(&name("policy_arns"))?) {
            role.options.push((format!("PolicyArns.member.{n}.arn"), arn));
        }
        for (n, key) in (1..).zip(settings.list(&name("transitive_tag_keys"))?) {
            role.options.push((format!("TransitiveTagKeys.member.{n}"), key));
        }
        for (n, (key, value)) in (1..).zip(settings.map(&name("tags"))?) {
            role.options.extend([(format!("Tags.member.{n}.Key"), key), (format!("Tags.member.{n}.Value"), value)]);
        }
        Ok(role)
    }

    pub fn or_session_name(self, name: Option<String>) -> Self {
        Self { session_name: self.session_name.or(name), ..self }
    }
}

pub enum Proof<'a> {
    Keys(&'a Credential),
    WebIdentity(String),
}

#[derive(Hash)]
pub struct Sts {
    pub url: String,
    pub region: String,
}

/// As STS and a `credential_process` give them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<Timestamp>,
}

impl From<Keys> for Credential {
    fn from(Keys { access_key_id, secret_access_key, session_token, expiration }: Keys) -> Self {
        let expires_in = expiration.and_then(|time| reqsign::time::Timestamp::from_second(time.as_second()).ok());
        Self { access_key_id, secret_access_key, session_token: session_token.filter(|it| !it.is_empty()), expires_in }
    }
}

#[derive(Deserialize)]
struct Answer<T> {
    #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult", alias = "GetCallerIdentityResult")]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    credentials: Keys,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Identity {
    account: String,
}

impl Sts {
    async fn call<T: DeserializeOwned>(
        &self,
        surroundings: &Surroundings,
        action: &str,
        mut fields: Vec<(String, String)>,
        proof: Proof<'_>,
    ) -> anyhow::Result<T> {
        fields.extend([("Action".into(), action.into()), ("Version".into(), "2011-06-15".into())]);
        let (client, request) = (&surroundings.client, Request::new(Method::POST, format!("{}/", self.url)));
        let response = match proof {
            Proof::Keys(credential) => {
                client
                    .send(request.form(&fields), &Signature { service: "sts", region: &self.region, credential })
                    .await
            }
            Proof::WebIdentity(token) => {
                fields.push(("WebIdentityToken".into(), token));
                client.send(request.form(&fields), &Anonymous).await
            }
        };
        Ok(response?.xml::<Answer<T>>()?.result)
    }

    pub async fn assume(
        &self,
        surroundings: &Surroundings,
        role: &Role,
        proof: Proof<'_>,
    ) -> anyhow::Result<Credential> {
        let action = if matches!(proof, Proof::Keys(_)) { "AssumeRole" } else { "AssumeRoleWithWebIdentity" };
        let session =
            role.session_name.clone().unwrap_or_else(|| format!("tfcompose-{}", Timestamp::now().as_second()));
        let mut fields = vec![("RoleArn".into(), role.arn.clone()), ("RoleSessionName".into(), session)];
        fields.extend(role.options.iter().cloned());
        let assumed = self.call::<Assumed>(surroundings, action, fields, proof).await;
        Ok(assumed.with_context(|| format!("cannot assume role {}", role.arn))?.credentials.into())
    }

    pub async fn account(&self, surroundings: &Surroundings, credential: &Credential) -> anyhow::Result<String> {
        let identity =
            self.call::<Identity>(surroundings, "GetCallerIdentity", Vec::new(), Proof::Keys(credential)).await;
        Ok(identity.context("cannot tell which AWS account this is")?.account)
    }
}
