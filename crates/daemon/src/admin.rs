//! The admin port: `/metrics`, `/healthz`, `/readyz` and `/flush`.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, ORIGIN};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use oblique_server::{
    Client, HttpService, Limits, Listener, Server, ServerError, Transport, parameter, text_response,
};
use oblique_service::{Problem, Severity, Shutdown, metrics};

use crate::ctl::{Command, Controller, SharedCommand, no_such_command};
use crate::{Daemon, HostFilter};

pub(crate) fn serve<D: Daemon>(
    address: SocketAddr,
    hosts: HostFilter,
    controller: Controller<D::Command>,
    shutdown: &Shutdown,
) -> Result<(), ServerError> {
    // The port has a server of its own, so that a full daemon can still be watched.
    let limits = Limits {
        max_connections: MAX_CONNECTIONS.try_into().ok(),
        max_memory: Some(oblique_service::Size(0)),
        ..Limits::default()
    };
    let server = Server::new(&limits, None, shutdown)?;
    server.http(
        &Listener::at(address),
        Transport::Admin,
        Arc::new(Admin::<D> { hosts, controller }),
    )?;
    Ok(())
}

struct Admin<D: Daemon> {
    hosts: HostFilter,
    controller: Controller<D::Command>,
}

impl<D: Daemon> HttpService for Admin<D> {
    const BODY_LIMIT: usize = 0;

    async fn respond(&self, request: Request<Bytes>, client: Client) -> Response<Bytes> {
        // A request with no `Host` is not a browser's.
        if let Some(host) = request.headers().get(HOST)
            && let Err(advice) = (self.hosts)(host.to_str().unwrap_or_default())
        {
            return text_response(StatusCode::FORBIDDEN, advice);
        }
        match request.uri().path() {
            "/metrics" => self.metrics().await,
            "/healthz" => text_response(StatusCode::OK, "ok"),
            "/readyz" => self.readiness(parameter(&request, "strict").is_some()).await,
            "/flush" => self.flush(&request, &client).await,
            _ => text_response(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
        }
    }
}

impl<D: Daemon> Admin<D> {
    async fn metrics(&self) -> Response<Bytes> {
        // Asking for the status brings `oblique_ready` up to date.
        let _ = self.controller.call(Command::Shared(SharedCommand::Status)).await;
        let mut response = Response::new(metrics::render().into());
        let format = HeaderValue::from_static("text/plain; version=0.0.4");
        response.headers_mut().insert(CONTENT_TYPE, format);
        response
    }

    async fn readiness(&self, is_strict: bool) -> Response<Bytes> {
        let counts = |problem: &Problem| match problem.severity {
            Severity::Warning => false,
            Severity::CutOff => is_strict,
            Severity::NotReady => true,
        };
        let reasons: Vec<_> =
            match self.controller.call(Command::Shared(SharedCommand::Status)).await {
                Ok(status) => {
                    status.problems().into_iter().filter(counts).map(|p| p.message).collect()
                }
                Err(error) => vec![error.to_string()],
            };
        match &reasons[..] {
            [] => text_response(StatusCode::OK, "ready"),
            _ => text_response(StatusCode::SERVICE_UNAVAILABLE, &reasons.join("\n")),
        }
    }

    async fn flush(&self, request: &Request<Bytes>, client: &Client) -> Response<Bytes> {
        // A browser on this machine sends `Origin`, so a web page cannot flush.
        if !client.address().is_loopback() || request.headers().contains_key(ORIGIN) {
            return text_response(StatusCode::FORBIDDEN, "only from this machine");
        }
        let name = parameter(request, "name").filter(|_| request.method() == Method::POST);
        let Some(name) = name else {
            return text_response(StatusCode::BAD_REQUEST, "POST /flush?name=NAME");
        };
        let Some(command) = D::flush_command(&name) else {
            return text_response(StatusCode::BAD_REQUEST, &no_such_command::<D>());
        };
        match self.controller.execute(command).await {
            Ok(_) => text_response(StatusCode::OK, "flushed"),
            Err(cause) => text_response(StatusCode::BAD_REQUEST, &cause.to_string()),
        }
    }
}

const MAX_CONNECTIONS: usize = 64;
