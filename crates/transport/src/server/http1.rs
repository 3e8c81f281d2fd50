//! HTTP/1.1 connections.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;

use super::HttpService;
use super::http::{BODY_TIMEOUT, declares_more_than};
use super::session::{Phase, Session};
use crate::{MAX_HEADERS, Stream};

pub(super) async fn serve<H: HttpService>(
    stream: impl Stream,
    session: &mut Session,
    service: Arc<H>,
) {
    let (begun, finished) = (&AtomicU64::new(0), &AtomicU64::new(0));
    let (peer, certificate) = (session.peer, &session.certificate.clone());
    let last = session.port.settings.max_queries.map(u64::from);
    let service = &*service;
    let respond = hyper::service::service_fn(move |request: Request<Incoming>| async move {
        let number = begun.fetch_add(1, Relaxed) + 1;
        let (mut response, is_last) = match read_body(request, H::BODY_LIMIT).await {
            Ok(mut request) => {
                certificate.clone().map(|certificate| request.extensions_mut().insert(certificate));
                let is_tunnel = request.method() == http::Method::CONNECT;
                (service.respond(request, peer).await, Some(number) == last && !is_tunnel)
            }
            Err(status) => (service.reject(status), true),
        };
        if is_last {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        finished.fetch_add(1, Relaxed);
        Ok::<_, Infallible>(response.map(Full::new))
    });
    let mut builder = Builder::new();
    // Headers that dribble in meet the idle timeout, which only whole requests put off.
    builder.max_buf_size(MAX_HEADERS as usize).header_read_timeout(None).half_close(true);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), respond).with_upgrades());

    let mut counted = 0;
    let mut is_closing = false;
    poll_fn(|cx| {
        loop {
            let is_done = connection.as_mut().poll(cx).is_ready();
            let answered = finished.load(Relaxed);
            if answered > counted {
                session.count_queries(answered - std::mem::replace(&mut counted, answered));
                session.touch();
            }
            match session.phase(begun.load(Relaxed) > answered, cx) {
                _ if is_done => return Poll::Ready(()),
                Phase::Over => return Poll::Ready(()),
                Phase::Closing if !is_closing => {
                    is_closing = true;
                    connection.as_mut().graceful_shutdown();
                }
                _ => return Poll::Pending,
            }
        }
    })
    .await;
}

async fn read_body(request: Request<Incoming>, limit: usize) -> Result<Request<Bytes>, StatusCode> {
    let (head, body) = request.into_parts();
    if declares_more_than(&head.headers, limit) {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(Request::from_parts(head, body.to_bytes())),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(StatusCode::PAYLOAD_TOO_LARGE),
        Ok(Err(_)) => Err(StatusCode::BAD_REQUEST),
        Err(_) => Err(StatusCode::REQUEST_TIMEOUT),
    }
}
