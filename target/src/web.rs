//! The target's HTTP routes.

use std::net::SocketAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use oblique_odoh::{PublicKey, Suite, WELL_KNOWN_PATH};
use oblique_resolver::Resolver;
use oblique_transport::media;
use oblique_transport::server::{HttpService, Transport, text_response};
use oblique_wire::{Header, Query, Rcode, Rejection, ReplyStyle};

use crate::odoh::Keys;

pub(crate) struct Web {
    pub(crate) path: String,
    pub(crate) resolver: Resolver,
    pub(crate) keys: Keys,
}

impl HttpService for Web {
    const BODY_LIMIT: usize = 8192;

    async fn respond(&self, request: Request<Bytes>, _: SocketAddr) -> Response<Bytes> {
        let (path, headers) = (request.uri().path(), request.headers());
        match *request.method() {
            Method::POST if path == self.path && media::is(headers, media::DNS) => {
                self.doh(request.body()).await
            }
            Method::POST if path == self.path && media::is(headers, media::ODOH) => {
                sealed_response(self.keys.answer(&self.resolver, request.body()).await)
            }
            Method::POST if path == self.path => {
                let expected = format!("Content-Type must be {} or {}", media::DNS, media::ODOH);
                text_response(StatusCode::UNSUPPORTED_MEDIA_TYPE, &expected)
            }
            Method::GET | Method::HEAD if path == self.path => {
                let encoded = parameter(&request, "dns").unwrap_or_default();
                match BASE64_URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('=')) {
                    Ok(message) if !message.is_empty() => self.doh(&message).await,
                    _ => {
                        text_response(StatusCode::BAD_REQUEST, "give a query in base64url as ?dns=")
                    }
                }
            }
            Method::GET | Method::HEAD if path == WELL_KNOWN_PATH => self.key_list(&request),
            _ if path == self.path => wrong_method("GET, HEAD, POST"),
            _ if path == WELL_KNOWN_PATH => wrong_method("GET, HEAD"),
            _ => text_response(StatusCode::NOT_FOUND, "no such path"),
        }
    }
}

impl Web {
    async fn doh(&self, message: &[u8]) -> Response<Bytes> {
        let (reply, lifetime) = match Query::parse(message) {
            Ok(query) => {
                let answer = self.resolver.resolve(&query.question).await;
                let lifetime = answer.lifetime().filter(|_| answer.rcode() != Rcode::SERVFAIL);
                (query.reply(&answer, ReplyStyle::Encrypted), lifetime)
            }
            Err(Rejection::Reply(reply)) => (reply, None),
            Err(Rejection::NotAQuery) => {
                return text_response(StatusCode::BAD_REQUEST, "not a DNS query");
            }
        };
        Transport::Doh.count(Header::parse(&reply).unwrap_or_default().rcode());
        typed(reply.into(), media::DNS, max_age(lifetime.unwrap_or(0).into()))
    }

    /// One key alone: some clients refuse a list with a suite they lack, and others pick at random.
    fn key_list(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let suite =
            match parameter(request, "suite").map_or(Ok(Suite::MANDATORY), |name| name.parse()) {
                Ok(suite) => suite,
                Err(error) => return text_response(StatusCode::BAD_REQUEST, &error.to_string()),
            };
        let Some((mut published, seconds)) = self.keys.published() else {
            return text_response(StatusCode::SERVICE_UNAVAILABLE, "there is no ODoH key");
        };
        published.retain(|key| key.suite() == suite);
        typed(PublicKey::encode_list(&published).into(), media::KEY_LIST, max_age(seconds))
    }
}

fn sealed_response(outcome: Result<Bytes, StatusCode>) -> Response<Bytes> {
    // Refusals carry the media type too, or some relays turn a 401 into a 502.
    let status = outcome.as_ref().err().copied().unwrap_or(StatusCode::OK);
    let mut response =
        typed(outcome.unwrap_or_default(), media::ODOH, HeaderValue::from_static("no-store"));
    *response.status_mut() = status;
    response
}

fn typed(body: Bytes, media_type: &'static str, caching: HeaderValue) -> Response<Bytes> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(CACHE_CONTROL, caching);
    response
}

fn max_age(seconds: u64) -> HeaderValue {
    HeaderValue::try_from(format!("max-age={seconds}"))
        .unwrap_or(HeaderValue::from_static("no-store"))
}

fn wrong_method(allowed: &'static str) -> Response<Bytes> {
    let mut response = text_response(StatusCode::METHOD_NOT_ALLOWED, "method not allowed");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

fn parameter<'a>(request: &'a Request<Bytes>, name: &str) -> Option<std::borrow::Cow<'a, str>> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value)
}
