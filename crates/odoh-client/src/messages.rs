//! The parts of an HTTP exchange that a stub and a proxy have in common.

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use oblique_net::media;
use oblique_odoh::{PROBLEM_TYPE, Protocol};
use oblique_upstream::post;

/// Builds the POST that carries a sealed query. Stubs and proxies all send the same headers.
pub fn sealed_request(protocol: Protocol, uri: &Uri, sealed: Bytes) -> Request<Bytes> {
    let query_type = match protocol {
        Protocol::Odoh => const { HeaderValue::from_static(Protocol::Odoh.query_type()) },
        Protocol::Ohttp => const { HeaderValue::from_static(Protocol::Ohttp.query_type()) },
    };
    post(uri, &query_type, &answer_type(protocol), sealed)
}

/// Builds the GET for a target's own key list.
pub fn key_list_request(protocol: Protocol, uri: Uri) -> Request<Bytes> {
    let mut request = Request::new(Bytes::new());
    *request.uri_mut() = uri;
    // RFC 9540, section 6.
    if protocol.uses_gateway() {
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(protocol.key_list_type()));
    }
    request
}

/// Returns the `Content-Type` of a sealed answer.
pub fn answer_type(protocol: Protocol) -> HeaderValue {
    match protocol {
        Protocol::Odoh => const { HeaderValue::from_static(Protocol::Odoh.answer_type()) },
        Protocol::Ohttp => const { HeaderValue::from_static(Protocol::Ohttp.answer_type()) },
    }
}

/// Returns whether a reply is the `ohttp-key` problem (RFC 9458, section 5.3).
pub fn is_key_problem(response: &Response<Bytes>) -> bool {
    #[derive(serde::Deserialize)]
    struct Problem {
        r#type: String,
    }
    response.status() != StatusCode::OK
        && media::is(response.headers(), PROBLEM_TYPE)
        && serde_json::from_slice::<Problem>(response.body())
            .is_ok_and(|problem| problem.r#type.ends_with("/http-problem-types#ohttp-key"))
}
