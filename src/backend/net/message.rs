//! Requests and responses, whole in memory, and errors that repeat no secret from either.

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Keeps the slashes.
pub fn escape_path(text: &str) -> String {
    escape(text).replace("%2F", "/")
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        Self { method, url: url.into(), headers: Vec::new(), body: Bytes::new() }
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn headers(self, headers: &[(impl AsRef<str>, String)]) -> Self {
        headers.iter().fold(self, |request, (name, value)| request.header(name.as_ref(), value))
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url += &format!("{}{name}={}", if self.url.contains('?') { '&' } else { '?' }, escape(value));
        self
    }

    pub fn body(self, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self.header("content-type", content_type) }
    }

    pub fn form(self, fields: &[(impl AsRef<str>, String)]) -> Self {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.body("application/x-www-form-urlencoded", body)
    }

    pub(super) fn build(&self) -> anyhow::Result<http::Request<Bytes>> {
        let mut builder = http::Request::builder().method(&self.method).uri(&self.url);
        if !matches!(self.method, Method::GET | Method::HEAD) {
            builder = builder.header("content-length", self.body.len());
        }
        let builder = self.headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        builder.body(self.body.clone()).context("a setting cannot be sent in an HTTP request")
    }
}

/// A URL without its user and query, where credentials may be.
pub(super) fn displayable(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return "an invalid URL".into() };
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Marks the failure of a request that the server may have carried out all the same.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct MaybeDelivered(pub anyhow::Error);

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// An earlier try failed in a way that leaves its effect unknown.
    pub is_repeat: bool,
    pub(super) url: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct XmlError {
    code: String,
    message: String,
    error: Option<Box<XmlError>>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name)?.to_str().ok().map(str::to_owned)
    }

    /// The error code and message, in any of the shapes that the clouds use.
    fn complaint(&self) -> (String, String) {
        if let Ok(json) = serde_json::from_slice::<Value>(&self.body) {
            let first = |paths: &[&str]| paths.iter().find_map(|path| json.pointer(path)?.as_str()).unwrap_or_default();
            let code = first(&["/__type", "/error/code", "/error"]).rsplit('#').next().unwrap_or_default();
            return (code.into(), first(&["/message", "/Message", "/error/message", "/error_description"]).into());
        }
        let mut xml: XmlError = quick_xml::de::from_reader(&self.body[..]).unwrap_or_default();
        let XmlError { code, message, .. } = xml.error.take().map_or(xml, |inner| *inner);
        (self.header("x-ms-error-code").unwrap_or(code), message)
    }

    /// Empty for a success.
    pub fn code(&self) -> String {
        if self.status.is_success() { String::new() } else { self.complaint().0 }
    }

    pub fn error(&self) -> anyhow::Error {
        let (code, message) = self.complaint();
        let line = |text: String| -> String { text.lines().next().unwrap_or_default().chars().take(300).collect() };
        let mut parts = vec![format!("{} answered {}", displayable(&self.url), self.status), line(code), line(message)];
        parts.retain(|part| !part.is_empty());
        let error = anyhow!(parts.join(": ").replace(crate::characters::is_unsafe, " "));
        if self.is_repeat || self.status.is_server_error() { MaybeDelivered(error).into() } else { error }
    }

    pub fn success(self) -> anyhow::Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.error()) }
    }

    /// The parser's own error is dropped, since it may quote a token.
    pub fn json<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        let response = self.success()?;
        serde_json::from_slice(&response.body).map_err(|_| response.unreadable())
    }

    pub fn xml<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        let response = self.success()?;
        quick_xml::de::from_reader(&response.body[..]).map_err(|_| response.unreadable())
    }

    pub fn unreadable(&self) -> anyhow::Error {
        anyhow!("{} gave an answer that is not understood", displayable(&self.url))
    }
}
