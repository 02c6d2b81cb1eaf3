//! As much of gRPC as it takes to pass calls on, and to make and answer simple ones.

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Empty, Full, combinators::BoxBody};

pub type Body = BoxBody<Bytes, hyper::Error>;

pub const OK: HeaderValue = HeaderValue::from_static("0");
pub const UNIMPLEMENTED: HeaderValue = HeaderValue::from_static("12");
pub const UNAVAILABLE: HeaderValue = HeaderValue::from_static("14");
pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");

/// None for the plugin system's own services.
pub fn provider_method(path: &str) -> Option<&str> {
    Some(path.strip_prefix("/tfplugin")?.split_once(".Provider/")?.1)
}

pub fn request(path: &str, message: &[u8]) -> http::Result<Request<Body>> {
    let request = Request::post(format!("http://provider{path}"));
    request.header(CONTENT_TYPE, GRPC).header("te", "trailers").body(frame(message))
}

pub fn reply(message: &Bytes) -> Response<Body> {
    let status = std::future::ready(Some(Ok(HeaderMap::from_iter([(STATUS, OK)]))));
    let mut response = Response::new(frame(message).with_trailers(status).boxed());
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    response
}

pub fn refusal(status: HeaderValue) -> Response<Body> {
    let mut response = Response::new(Empty::new().map_err(|never| match never {}).boxed());
    response.headers_mut().extend([(CONTENT_TYPE, GRPC), (STATUS, status)]);
    response
}

/// The envelope says that the message is not compressed, and how long it is.
fn frame(message: &[u8]) -> Body {
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    Full::from(framed).map_err(|never| match never {}).boxed()
}

pub fn unframe(mut framed: Bytes) -> Option<Bytes> {
    (framed.try_get_u8().ok()? == 0 && framed.try_get_u32().ok()? as usize == framed.len()).then_some(framed)
}
