//! `/metrics` and `/healthz`.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use oblique_service::{Failure, Settings, metrics};
use tokio::sync::Semaphore;

use super::{HttpService, Listener, Server, Transport, text_response};

impl Server {
    /// Serves `/metrics` and `/healthz`, if the settings ask for it. Call it last: an answer from
    /// `/healthz` means that every listener is up.
    pub fn admin(&self, settings: &Settings) -> Result<(), Failure> {
        let Some(address) = settings.metrics else { return Ok(()) };
        // An allowance of its own, so that a full server can still be watched.
        let server = Self { connections: Semaphore::new(MAX_CONNECTIONS).into(), ..self.clone() };
        server.http(&Listener::at(address), Transport::Admin, Arc::new(Admin)).map(drop)
    }
}

struct Admin;

impl HttpService for Admin {
    const BODY_LIMIT: usize = 0;

    async fn respond(&self, request: Request<Bytes>, _: SocketAddr) -> Response<Bytes> {
        match request.uri().path() {
            "/healthz" => text_response(StatusCode::OK, "ok"),
            "/metrics" => {
                let mut response = Response::new(metrics::render().into());
                let format = HeaderValue::from_static("text/plain; version=0.0.4");
                response.headers_mut().insert(CONTENT_TYPE, format);
                response
            }
            _ => text_response(StatusCode::NOT_FOUND, "try /metrics or /healthz"),
        }
    }
}

const MAX_CONNECTIONS: usize = 64;
