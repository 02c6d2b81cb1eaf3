//! A small HTTP server around a function, which remembers what it was asked.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{CERTIFICATE, RUNTIME};

#[derive(Clone, Debug)]
pub struct Asked {
    pub method: String,
    pub uri: http::Uri,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Asked {
    pub fn path(&self) -> String {
        percent_encoding::percent_decode_str(self.uri.path()).decode_utf8_lossy().into_owned()
    }

    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn query(&self, name: &str) -> Option<String> {
        pairs(self.uri.query().unwrap_or_default().as_bytes()).remove(name)
    }

    pub fn form(&self) -> BTreeMap<String, String> {
        pairs(&self.body)
    }
}

fn pairs(encoded: &[u8]) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

/// None hangs up without an answer.
pub type Reply = Option<http::Response<Bytes>>;

pub fn reply(status: u16, body: impl Into<Bytes>) -> Reply {
    reply_with(status, &[], body)
}

pub fn reply_with(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Reply {
    let builder = http::Response::builder().status(status);
    Some(
        headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, *value)).body(body.into()).unwrap(),
    )
}

pub fn reply_json(status: u16, body: serde_json::Value) -> Reply {
    reply_with(status, &[("content-type", "application/json")], body.to_string())
}

#[derive(Clone)]
pub struct Web {
    /// Without a final slash.
    pub url: String,
    log: Arc<Mutex<Vec<Asked>>>,
}

impl Web {
    /// The function may block.
    pub fn serve(answer: impl Fn(&Asked) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, Arc::new(answer))
    }

    pub fn serve_tls(answer: impl Fn(&Asked) -> Reply + Send + Sync + 'static) -> Self {
        let chain = vec![CertificateDer::from_pem_slice(CERTIFICATE.pem.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(CERTIFICATE.key.as_bytes()).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        Self::start(Some(Arc::new(config).into()), Arc::new(answer))
    }

    fn start(tls: Option<TlsAcceptor>, answer: Arc<dyn Fn(&Asked) -> Reply + Send + Sync>) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let web = Self { url, log: Arc::default() };
        let log = web.log.clone();
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (answer, log) = (answer.clone(), log.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let asked = Asked { method: head.method.to_string(), uri: head.uri, headers: head.headers, body };
                log.lock().unwrap().push(asked.clone());
                let reply = tokio::task::spawn_blocking(move || answer(&asked)).await?;
                reply.map(|reply| reply.map(Full::new)).ok_or_else(|| anyhow::anyhow!("hanging up"))
            }
        });
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, service, server) = (tls.clone(), service.clone(), http1::Builder::new());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => {
                            server.serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service).await.ok()
                        }
                        None => server.serve_connection(TokioIo::new(stream), service).await.ok(),
                    }
                });
            }
        });
        web
    }

    /// The requests so far that pass the filter.
    pub fn asked(&self, filter: impl Fn(&Asked) -> bool) -> Vec<Asked> {
        self.log.lock().unwrap().iter().filter(|asked| filter(asked)).cloned().collect()
    }
}
