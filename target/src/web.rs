//! The target's HTTP routes.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use oblique_credentials::SealedQuery;
use oblique_net::media;
use oblique_odoh::key_headers::set_next_key;
use oblique_odoh::{KEY_PROBLEM, PROBLEM_TYPE, Protocol, Suite};
use oblique_server::{
    Client, Doh, HttpService, parameter, text_response, typed_response, wrong_method,
};
use oblique_traces as trace;

use crate::json;
use crate::live::Target;
use crate::odoh::{Keys, UNKNOWN_KEY};

pub(crate) struct Web {
    pub(crate) doh: Arc<Doh>,
    pub(crate) target: Arc<Target>,
    pub(crate) keys: Arc<Keys>,
}

enum Route {
    KeyList(Protocol),
    Oblivious(Protocol),
    /// A POST to the gateway that is not OHTTP.
    WrongType,
    Json,
    /// DoH itself refuses whatever fits no route.
    Doh,
}

impl HttpService for Web {
    const BODY_LIMIT: usize = Doh::BODY_LIMIT;

    fn is_relayed<B>(request: &Request<B>) -> bool {
        let holds = |protocol: Protocol| media::is(request.headers(), protocol.query_type());
        request.method() == Method::POST && Protocol::ALL.into_iter().any(holds)
    }

    async fn respond(&self, request: Request<Bytes>, client: Client) -> Response<Bytes> {
        let route = self.route(&request);
        // The key list is open to all: a client checks it through a tunnel, and has no token.
        if !matches!(route, Route::KeyList(_))
            && let Some(challenge) = self.target.live.load().tokens.challenge(request.headers())
        {
            return challenge;
        }
        let is_private = request.method() != Method::POST
            && matches!(route, Route::Json | Route::Doh)
            && self.target.live.load().views.depend_on_address();
        // The other futures are boxed, so that they do not make that of a DoH query larger.
        let mut response = match route {
            Route::KeyList(protocol) => self.key_list(protocol, &request),
            Route::WrongType => {
                let reason = format!("Content-Type must be {}", Protocol::Ohttp.query_type());
                text_response(StatusCode::UNSUPPORTED_MEDIA_TYPE, &reason)
            }
            Route::Oblivious(_) if client.wait_for_turn(0).await.is_err() => overloaded(),
            Route::Oblivious(protocol) => {
                Box::pin(self.oblivious(protocol, request, &client)).await
            }
            Route::Json => Box::pin(json::respond(&self.doh, request, &client)).await,
            Route::Doh => self.doh.respond(request, client).await,
        };
        // A cache in front of us cannot tell which view a client's address would choose.
        if is_private {
            response.headers_mut().append(CACHE_CONTROL, HeaderValue::from_static("private"));
        }
        response
    }
}

impl Web {
    fn route(&self, request: &Request<Bytes>) -> Route {
        let path = request.uri().path();
        let is_query_path = self.doh.has_path(path);
        let is_gateway =
            path == Protocol::Ohttp.well_known_path() && self.keys.serve(Protocol::Ohttp);
        let holds = |protocol: Protocol| media::is(request.headers(), protocol.query_type());
        match *request.method() {
            _ if path == Protocol::Odoh.well_known_path() => Route::KeyList(Protocol::Odoh),
            Method::POST if is_query_path && holds(Protocol::Odoh) => {
                Route::Oblivious(Protocol::Odoh)
            }
            Method::POST if is_gateway && holds(Protocol::Ohttp) => {
                Route::Oblivious(Protocol::Ohttp)
            }
            Method::POST if is_gateway => Route::WrongType,
            _ if is_gateway => Route::KeyList(Protocol::Ohttp),
            Method::GET | Method::HEAD if is_query_path && json::is_wanted(request) => Route::Json,
            Method::GET | Method::HEAD if !is_query_path && path == json::PATH => Route::Json,
            _ => Route::Doh,
        }
    }

    async fn oblivious(
        &self,
        protocol: Protocol,
        request: Request<Bytes>,
        client: &Client,
    ) -> Response<Bytes> {
        let view_path = Some(request.uri().path())
            .filter(|path| !protocol.uses_gateway() && *path != self.doh.path);
        let query = SealedQuery { protocol, sealed: request.body(), view_path, client };
        let answering = self.keys.answer(&self.doh, query);
        let outcome = trace::span(trace::Parent::sampled(), "odoh", answering).await;
        let (status, media_type, body) = match (outcome, protocol) {
            (Ok(answer), _) => (StatusCode::OK, protocol.answer_type(), answer),
            // Refusals carry the media type too, or some relays would turn a 401 into a 502.
            (Err(status), Protocol::Odoh) => (status, protocol.answer_type(), Bytes::new()),
            (Err(UNKNOWN_KEY), Protocol::Ohttp) => {
                (StatusCode::BAD_REQUEST, PROBLEM_TYPE, KEY_PROBLEM.into())
            }
            (Err(status), Protocol::Ohttp) => {
                return text_response(status, "the request could not be opened");
            }
        };
        let mut response = typed_response(body, media_type, None);
        *response.status_mut() = status;
        response
    }

    fn key_list(&self, protocol: Protocol, request: &Request<Bytes>) -> Response<Bytes> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return match protocol {
                Protocol::Odoh => wrong_method("GET, HEAD"),
                Protocol::Ohttp => wrong_method("GET, HEAD, POST"),
            };
        }
        let suite = match parameter(request, "suite").map(|name| name.parse::<Suite>()).transpose()
        {
            Ok(suite) => suite.unwrap_or(Suite::MANDATORY),
            Err(error) => return text_response(StatusCode::BAD_REQUEST, &error.to_string()),
        };
        match self.keys.list(protocol, suite) {
            Some(list) => {
                let body = protocol.encode_keys(&list.current).into();
                let mut response =
                    typed_response(body, protocol.key_list_type(), Some(list.max_age));
                if let Some(next) = list.next.first() {
                    set_next_key(response.headers_mut(), next);
                }
                response
            }
            None => {
                let reason = format!("there is no {} key", protocol.title());
                text_response(StatusCode::SERVICE_UNAVAILABLE, &reason)
            }
        }
    }
}

/// Returns a 503 that costs as little as a reply can, since there may be very many.
fn overloaded() -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}
