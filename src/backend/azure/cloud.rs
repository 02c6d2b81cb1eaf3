//! Which Azure a storage account is in.

use anyhow::Context;
use async_trait::async_trait;
use http::Method;
use serde_json::Value;

use crate::{
    backend::{
        net::{Anonymous, Expiring, Request, Source, Surroundings},
        settings::{Result, Settings},
    },
    tool::Flavor,
};

#[derive(Clone, Hash)]
pub struct Endpoints {
    pub storage_suffix: String,
    pub login: String,
    pub resource_manager: String,
    pub resource_manager_audience: String,
}

#[derive(Clone, Hash)]
pub enum Cloud {
    Known(Endpoints),
    DescribedAt { metadata_host: String, name: Option<String> },
}

pub const PUBLIC: &str = "public";

struct BuiltIn {
    /// The first is the usual one.
    names: &'static [&'static str],
    storage_suffix: &'static str,
    login: &'static str,
    /// Also its metadata host.
    manager: &'static str,
}

const BUILT_IN: [BuiltIn; 3] = [
    BuiltIn {
        names: &[PUBLIC, "global"],
        storage_suffix: "core.windows.net",
        login: "login.microsoftonline.com",
        manager: "management.azure.com",
    },
    BuiltIn {
        names: &["usgovernment"],
        storage_suffix: "core.usgovcloudapi.net",
        login: "login.microsoftonline.us",
        manager: "management.usgovcloudapi.net",
    },
    BuiltIn {
        names: &["china"],
        storage_suffix: "core.chinacloudapi.cn",
        login: "login.chinacloudapi.cn",
        manager: "management.chinacloudapi.cn",
    },
];

/// Environments that only the stock binaries sign in to, and the cloud whose storage they use.
const VARIANTS: [(&str, &str); 4] = [
    ("canary", PUBLIC),
    ("usgovernmentl4", "usgovernment"),
    ("usgovernmentl5", "usgovernment"),
    ("dod", "usgovernment"),
];

/// The built-in cloud that an environment or a metadata host stands for.
pub fn cloud_name(given: &str) -> Option<&'static str> {
    let built_in = BUILT_IN.iter().find(|cloud| cloud.names.contains(&given) || cloud.manager == given);
    built_in.map(|cloud| cloud.names[0]).or_else(|| Some(VARIANTS.iter().find(|(name, _)| *name == given)?.1))
}

fn given_environment(settings: &Settings) -> Result<Option<String>> {
    settings.text("environment", &["ARM_ENVIRONMENT"])
}

/// In lower case.
pub fn environment(settings: &Settings) -> Result<Option<String>> {
    Ok(given_environment(settings)?.map(|name| name.to_lowercase()))
}

pub fn metadata_host(settings: &Settings) -> Result<Option<String>> {
    let variables: &[&str] = match settings.spec.flavor {
        Flavor::Tofu => &["ARM_METADATA_HOST"],
        Flavor::Terraform => &["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"],
    };
    settings.text("metadata_host", variables)
}

impl Cloud {
    pub fn new(settings: &Settings) -> Result<Self> {
        if let Some(metadata_host) = metadata_host(settings)? {
            return Ok(Self::DescribedAt { metadata_host, name: given_environment(settings)? });
        }
        let name = environment(settings)?.unwrap_or_else(|| PUBLIC.into());
        let cloud = BUILT_IN.iter().find(|cloud| cloud.names.contains(&name.as_str()));
        let &BuiltIn { storage_suffix, login, manager, .. } =
            cloud.ok_or_else(|| settings.unsupported(&format!("environment {name}")))?;
        Ok(Self::Known(Endpoints {
            storage_suffix: storage_suffix.into(),
            login: format!("https://{login}"),
            resource_manager: format!("https://{manager}"),
            resource_manager_audience: format!("https://{manager}"),
        }))
    }
}

#[async_trait]
impl Source for Cloud {
    type Value = Endpoints;

    async fn look_up(&self, around: &Surroundings) -> anyhow::Result<Expiring<Endpoints>> {
        let (host, name) = match self {
            Self::Known(endpoints) => return Ok(Expiring::lasting(endpoints.clone())),
            Self::DescribedAt { metadata_host, name } => (metadata_host, name),
        };
        let request = Request::new(Method::GET, format!("https://{host}/metadata/endpoints"));
        let answer: Value = around.client.send(request.query("api-version", "2022-09-01"), &Anonymous).await?.json()?;
        let cloud = match &answer {
            Value::Array(clouds) if clouds.len() == 1 => clouds.first(),
            Value::Array(clouds) => clouds.iter().find(|cloud| cloud["name"].as_str() == name.as_deref()),
            cloud => Some(cloud),
        };
        let field = |path: &str| {
            let text = cloud.and_then(|cloud| cloud.pointer(path)?.as_str());
            text.map(|text| text.trim_end_matches('/').to_owned())
                .with_context(|| format!("{host} does not give {path}"))
        };
        Ok(Expiring::lasting(Endpoints {
            storage_suffix: field("/suffixes/storage")?,
            login: field("/authentication/loginEndpoint")?,
            resource_manager: field("/resourceManager")?,
            resource_manager_audience: field("/authentication/audiences/0").or_else(|_| field("/resourceManager"))?,
        }))
    }
}
