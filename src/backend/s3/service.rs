//! Signed requests to one AWS service.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::request::Parts;
use reqsign::{
    SignRequest,
    aws::{Credential, RequestSigner},
};
use sha2::{Digest, Sha256};

use super::chain::Chain;
use crate::backend::net::{Authorize, Client, Credentials, Request, Response};

#[derive(Clone)]
pub struct Service {
    name: &'static str,
    region: String,
    client: Client,
    credentials: Arc<Credentials<Chain>>,
}

impl Service {
    pub fn new(name: &'static str, region: &str, client: &Client, credentials: &Arc<Credentials<Chain>>) -> Self {
        Self { name, region: region.into(), client: client.clone(), credentials: credentials.clone() }
    }

    pub async fn send(&self, request: Request) -> anyhow::Result<Response> {
        self.client.send(request, self).await
    }
}

#[async_trait]
impl Authorize for Service {
    async fn authorize(&self, request: &mut Parts, body: &Bytes) -> anyhow::Result<()> {
        let credential = &self.credentials.get().await?;
        Signature { service: self.name, region: &self.region, credential }.authorize(request, body).await
    }

    async fn forget(&self) -> bool {
        self.credentials.forget().await
    }
}

pub struct Signature<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub credential: &'a Credential,
}

#[async_trait]
impl Authorize for Signature<'_> {
    async fn authorize(&self, request: &mut Parts, body: &Bytes) -> anyhow::Result<()> {
        request.headers.insert("x-amz-content-sha256", hex::encode(Sha256::digest(body)).try_into()?);
        let context = reqsign::Context::new().with_crypto(reqsign::RustCryptoProvider::new());
        let signer = RequestSigner::new(self.service, self.region);
        Ok(signer.sign_request(&context, request, Some(self.credential), None).await?)
    }
}
