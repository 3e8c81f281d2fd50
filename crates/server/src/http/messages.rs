//! Small helpers for reading requests and making responses.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ALLOW, ALT_SVC, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use oblique_net::Stream;

use crate::clients::Tokens;
use crate::metrics::{Refusal, count_refusal};

/// Returns a reply of one line, for a person.
pub fn text_response(status: StatusCode, line: &str) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(format!("{line}\n")));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    response
}

/// Returns a 200 that may be cached for `max_age` seconds, or without one, not at all.
pub fn typed_response(
    body: Bytes,
    media_type: &'static str,
    max_age: Option<u64>,
) -> Response<Bytes> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    headers.insert(CACHE_CONTROL, cache_control(max_age));
    response
}

/// Returns a 405 that names the `allowed` methods.
pub fn wrong_method(allowed: &'static str) -> Response<Bytes> {
    let mut response = text_response(StatusCode::METHOD_NOT_ALLOWED, "method not allowed");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

/// Returns the first query parameter of that name.
pub fn parameter<'a>(request: &'a Request<Bytes>, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value)
}

/// Returns what will give the client's stream once a 200 has answered its HTTP/1.1 CONNECT.
/// Returns `None` for any other request.
pub fn tunnel_of(
    request: &mut Request<Bytes>,
) -> Option<impl Future<Output = Option<impl Stream + use<>>> + use<>> {
    let upgrade = request.extensions_mut().remove::<OnUpgrade>()?;
    Some(async move { upgrade.await.ok().map(TokioIo::new) })
}

impl Tokens {
    /// Returns a 401, unless the request may pass.
    pub fn challenge(&self, headers: &HeaderMap) -> Option<Response<Bytes>> {
        if self.accepts(headers) {
            return None;
        }
        count_refusal(Refusal::Token);
        let mut response = text_response(StatusCode::UNAUTHORIZED, "a bearer token is needed");
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        Some(response)
    }
}

pub(super) fn declares_more_than(headers: &HeaderMap, limit: usize) -> bool {
    let declared =
        headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    declared.is_some_and(|length: u64| length > limit as u64)
}

/// Returns about how many bytes the head of a request holds in memory.
pub(super) fn head_size<B>(request: &Request<B>) -> usize {
    const FIELD_OVERHEAD: usize = 32;
    let uri = request.uri();
    let authority = uri.authority().map_or(0, |authority| authority.as_str().len());
    let path = uri.path_and_query().map_or(0, |path| path.as_str().len());
    let fields = request.headers().iter();
    let fields = fields.map(|(name, value)| name.as_str().len() + value.len() + FIELD_OVERHEAD);
    authority + path + fields.sum::<usize>()
}

/// Splits a reply into what HTTP/2 and HTTP/3 send first, and what they send after it.
pub(super) fn split_response(response: Response<Bytes>, is_head: bool) -> (Response<()>, Bytes) {
    let (mut head, body) = response.into_parts();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    (Response::from_parts(head, ()), if is_head { Bytes::new() } else { body })
}

pub(super) fn advertise_http3(headers: &mut HeaderMap, port: Option<u16>) {
    if let Some(Ok(value)) = port.map(|port| format!("h3=\":{port}\"; ma=86400").try_into()) {
        headers.insert(ALT_SVC, value);
    }
}

fn cache_control(max_age: Option<u64>) -> HeaderValue {
    const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");
    let Some(seconds) = max_age else { return NO_STORE };
    let text = ["max-age=", itoa::Buffer::new().format(seconds)].concat();
    let mut value = HeaderValue::from_maybe_shared(Bytes::from(text)).unwrap_or(NO_STORE);
    // The number differs from answer to answer. This keeps it out of HTTP/2's header table, which
    // it would only fill on every connection.
    value.set_sensitive(true);
    value
}
