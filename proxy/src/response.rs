//! The proxy's replies, each of which explains itself in a `Proxy-Status` header (RFC 9209).

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use oblique_odoh::Protocol;
use oblique_odoh::key_headers::{KEY_CHECK, set_next_key};
use oblique_server::{text_response, typed_response};
use oblique_upstream::Error;

use crate::metrics::{self, Kind};
use crate::targets::KeyList;

/// Why the proxy answers a request itself.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    /// The error type of RFC 9209.
    error: &'static str,
    /// What the target said, if it said anything.
    received: Option<StatusCode>,
    reason: Cow<'static, str>,
}

impl Refusal {
    /// The request is wrong in itself.
    pub(crate) fn malformed(status: StatusCode, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { status, error: "http_request_error", received: None, reason: reason.into() }
    }

    /// The request is against the proxy's policy or limits.
    pub(crate) fn denied(status: StatusCode, reason: &'static str) -> Self {
        Self { error: "http_request_denied", ..Self::malformed(status, reason) }
    }

    pub(crate) fn too_many_queries() -> Self {
        Self::denied(StatusCode::TOO_MANY_REQUESTS, "too many queries for that target")
    }

    /// The target said something that is not to be relayed.
    pub(crate) fn bad_reply(received: StatusCode, reason: &'static str) -> Self {
        Self {
            status: StatusCode::BAD_GATEWAY,
            error: "http_protocol_error",
            received: Some(received),
            reason: reason.into(),
        }
    }

    pub(crate) fn into_response(self, kind: Kind) -> Response<Bytes> {
        metrics::count_request(kind, self.error);
        let mut report = format!("oblique; error={}", self.error);
        if let Some(received) = self.received {
            report += &format!("; received-status={}", received.as_u16());
        }
        let mut response = text_response(self.status, &self.reason);
        let headers = response.headers_mut();
        headers.insert(PROXY_STATUS, report.try_into().unwrap_or(OWN_NAME));
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Forbidden => StatusCode::FORBIDDEN,
            Error::ConnectTimeout | Error::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Error::Overloaded | Error::Exhausted(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        let reason = format!("the target: {error}").into();
        Self { status, error: error.token(), received: None, reason }
    }
}

/// Passes on what a target said. The headers are made here, so none of the target's gets through.
pub(crate) fn passed_on(
    kind: Kind,
    status: StatusCode,
    media_type: HeaderValue,
    body: Bytes,
) -> Response<Bytes> {
    let report = if (kind, status) == (Kind::Query, StatusCode::OK) {
        metrics::count_relayed();
        const { HeaderValue::from_static("oblique; received-status=200") }
    } else {
        let result = if status == StatusCode::OK { "ok" } else { "target_refused" };
        metrics::count_request(kind, result);
        format!("oblique; received-status={}", status.as_u16()).try_into().unwrap_or(OWN_NAME)
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, media_type);
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    headers.insert(PROXY_STATUS, report);
    response
}

/// Answers a request for the shared copy of a key list.
pub(crate) fn shared_copy(protocol: Protocol, copy: KeyList) -> Response<Bytes> {
    metrics::count_request(Kind::KeyList, "ok");
    with_copy(StatusCode::OK, "oblique; received-status=200", protocol, copy)
}

/// Refuses a query whose key is not the shared one, and gives the stub the copy to try again with.
pub(crate) fn refused_key(protocol: Protocol, copy: KeyList) -> Response<Bytes> {
    metrics::count_request(Kind::Query, "other_key");
    with_copy(StatusCode::CONFLICT, "oblique; error=http_request_denied", protocol, copy)
}

fn with_copy(
    status: StatusCode,
    report: &'static str,
    protocol: Protocol,
    copy: KeyList,
) -> Response<Bytes> {
    let max_age = copy.lifetime.as_secs().max(1);
    let mut response = typed_response(copy.bytes, protocol.key_list_type(), Some(max_age));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(PROXY_STATUS, HeaderValue::from_static(report));
    headers.insert(KEY_CHECK, HeaderValue::from_static("?1"));
    if let Some(next) = &copy.next {
        set_next_key(headers, next);
    }
    response
}

/// Returns a 503 that costs as little as a reply can, since there may be very many.
pub(crate) fn overloaded() -> Response<Bytes> {
    metrics::count_shed();
    let report = const { HeaderValue::from_static("oblique; error=connection_limit_reached") };
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response.headers_mut().insert(PROXY_STATUS, report);
    response
}

pub(crate) fn tunnel_opened() -> Response<Bytes> {
    metrics::count_request(Kind::Tunnel, "ok");
    let mut response = Response::default();
    response.headers_mut().insert(PROXY_STATUS, OWN_NAME);
    response
}

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const OWN_NAME: HeaderValue = HeaderValue::from_static("oblique");
