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

impl Cloud {
    pub fn new(settings: &Settings) -> Result<Self> {
        let variables: &[&str] = match settings.spec.flavor {
            Flavor::Tofu => &["ARM_METADATA_HOST"],
            Flavor::Terraform => &["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"],
        };
        let name = settings.text("environment", &["ARM_ENVIRONMENT"])?;
        if let Some(metadata_host) = settings.text("metadata_host", variables)? {
            return Ok(Self::DescribedAt { metadata_host, name });
        }
        let (storage_suffix, login, manager) = match name.as_deref().unwrap_or("public").to_lowercase().as_str() {
            "public" | "global" => ("core.windows.net", "login.microsoftonline.com", "management.azure.com"),
            "usgovernment" => ("core.usgovcloudapi.net", "login.microsoftonline.us", "management.usgovcloudapi.net"),
            "china" => ("core.chinacloudapi.cn", "login.chinacloudapi.cn", "management.chinacloudapi.cn"),
            other => return Err(settings.unsupported(&format!("environment {other}"))),
        };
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
