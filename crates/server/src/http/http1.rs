//! HTTP/1.1 connections, which carry one request at a time.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use oblique_net::{MAX_HEADERS, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::HttpService;
use super::messages::{advertise_http3, declares_more_than};
use crate::connection::{MemoryBudget, Phase, Session};

pub(crate) async fn serve(
    stream: impl Stream,
    session: &mut Session,
    service: &impl HttpService,
    http3_port: Option<u16>,
) {
    let session = Mutex::new(session);
    let activity = Arc::<Activity>::default();
    let respond = service_fn(|request| respond(service, request, &session, &activity, http3_port));
    let stream = TokioIo::new(Observed { stream, activity: activity.clone() });
    let mut builder = Builder::new();
    // The library's own deadline for headers would also run while the connection is idle.
    builder.max_buf_size(MAX_HEADERS as usize).header_read_timeout(None).half_close(true);
    let mut connection = pin!(builder.serve_connection(stream, respond).with_upgrades());

    let mut is_closing = false;
    poll_fn(|cx| {
        while connection.as_mut().poll(cx).is_pending() {
            let mut session = session.lock();
            let is_busy = activity.is_busy.load(Relaxed);
            if !is_busy && activity.has_read.swap(false, Relaxed) {
                session.note_partial_request();
            }
            session.note_backlog(activity.unsent.load(Relaxed), 0, activity.sent.load(Relaxed));
            match session.poll_phase(is_busy, cx) {
                Phase::Over => break,
                // A busy connection is closed by its reply's header, which a tunnel's lacks.
                Phase::Closing if !is_closing && !is_busy => {
                    is_closing = true;
                    connection.as_mut().graceful_shutdown();
                }
                _ => return Poll::Pending,
            }
        }
        Poll::Ready(())
    })
    .await;
}

/// What the library does not tell of a connection.
#[derive(Default)]
struct Activity {
    is_busy: AtomicBool,
    /// Whether bytes have come since the last reply.
    has_read: AtomicBool,
    /// About how many bytes are waiting for the client to read.
    unsent: AtomicUsize,
    sent: AtomicU64,
}

async fn respond<H: HttpService>(
    service: &H,
    mut request: Request<Incoming>,
    session: &Mutex<&mut Session>,
    activity: &Activity,
    http3_port: Option<u16>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    activity.is_busy.store(true, Relaxed);
    let is_tunnel = request.method() == Method::CONNECT;
    let is_relayed = H::is_relayed(&request);
    let client = session.lock().admit_request(&mut request, is_relayed, Instant::now());
    let timeout = session.lock().limits().request_timeout;
    let request = read_body(request, H::BODY_LIMIT, timeout).await;
    let is_body_unread = request.is_err();
    let mut response = match (request, client) {
        (Ok(request), Ok(client)) => service.respond(request, client).await,
        (Err(status), _) | (_, Err(status)) => service.reject(status),
    };

    let mut session = session.lock();
    if is_body_unread || (session.is_closing() && !is_tunnel) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    advertise_http3(response.headers_mut(), http3_port.filter(|_| session.queries() == 1));
    session.touch(Instant::now());
    activity.has_read.store(false, Relaxed);
    activity.is_busy.store(false, Relaxed);
    Ok(response.map(Full::new))
}

async fn read_body(
    request: Request<Incoming>,
    limit: usize,
    timeout: Duration,
) -> Result<Request<Bytes>, StatusCode> {
    let (head, body) = request.into_parts();
    if declares_more_than(&head.headers, limit) {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    match oblique_net::within(timeout, Limited::new(body, limit).collect()).await {
        Some(Ok(body)) => Ok(Request::from_parts(head, body.to_bytes())),
        Some(Err(error)) if error.is::<LengthLimitError>() => Err(StatusCode::PAYLOAD_TOO_LARGE),
        Some(Err(_)) => Err(StatusCode::BAD_REQUEST),
        None => Err(StatusCode::REQUEST_TIMEOUT),
    }
}

/// A stream that records its [`Activity`].
struct Observed<S> {
    stream: S,
    activity: Arc<Activity>,
}

impl<S> Observed<S> {
    fn note_blocked<T>(&self, outcome: Poll<T>) -> Poll<T> {
        let unsent = if outcome.is_pending() { MemoryBudget::MAX_UNSENT } else { 0 };
        self.activity.unsent.store(unsent, Relaxed);
        outcome
    }
}

impl<S: Stream> AsyncRead for Observed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        self.activity.has_read.store(true, Relaxed);
        Poll::Ready(outcome)
    }
}

impl<S: Stream> AsyncWrite for Observed<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        let written = ready!(self.note_blocked(outcome))?;
        self.activity.sent.fetch_add(written as u64, Relaxed);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_blocked(outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
