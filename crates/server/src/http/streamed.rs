//! HTTP connections whose bodies are streamed, and so may be of any size.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use oblique_net::{MAX_HEADERS, Stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::clients::Client;
use crate::connection::{Phase, Session};

/// A body that flows as it is read.
pub type StreamedBody = BoxBody<Bytes, hyper::Error>;

/// Answers the requests on a connection that named it in its TLS hello.
pub trait StreamingService: Send + Sync + 'static {
    /// Returns the reply's head, within a stated time.
    fn respond(
        self: Arc<Self>,
        request: Request<StreamedBody>,
        client: IpAddr,
    ) -> BoxFuture<'static, Response<StreamedBody>>;
}

pub(crate) async fn serve(
    stream: impl Stream,
    session: &mut Session,
    service: Arc<dyn StreamingService>,
) {
    let limits = session.limits();
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None).max_buf_size(STREAM_BUFFER);
    builder
        .http2()
        .max_concurrent_streams(u32::from(limits.max_streams.get().min(MAX_STREAMS)))
        .initial_connection_window_size(WINDOW)
        .max_pending_accept_reset_streams(usize::from(limits.max_resets))
        .max_header_list_size(MAX_HEADERS)
        .max_send_buf_size(STREAM_BUFFER);
    let session = Mutex::new(session);
    let activity = Arc::<Activity>::default();
    let respond = service_fn(|mut request: Request<Incoming>| {
        let client = session.lock().admit_request(&mut request, false, Instant::now());
        respond(service.clone(), request, client, Waiting::new(&activity))
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), respond));

    let mut is_closing = false;
    poll_fn(|cx| {
        while connection.as_mut().poll(cx).is_pending() {
            let mut session = session.lock();
            if activity.has_moved.swap(false, Relaxed) {
                session.note_streaming();
            }
            session.note_backlog(0, activity.streaming.load(Relaxed) * STREAM_BUFFER, 0);
            match session.poll_phase(activity.waiting.load(Relaxed) > 0, cx) {
                Phase::Over => break,
                Phase::Closing if !is_closing => {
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

/// What the requests of a connection, which run as tasks of their own, tell its task.
#[derive(Default)]
struct Activity {
    has_moved: AtomicBool,
    /// Requests whose reply has not begun.
    waiting: AtomicUsize,
    /// Replies that have begun and not ended.
    streaming: AtomicUsize,
}

/// A request whose reply has not begun.
struct Waiting(Arc<Activity>);

impl Waiting {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.waiting.fetch_add(1, Relaxed);
        Self(activity.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
        self.0.has_moved.store(true, Relaxed);
    }
}

/// A reply whose body is on its way.
struct Streaming(Arc<Activity>);

impl Streaming {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.streaming.fetch_add(1, Relaxed);
        Self(activity.clone())
    }

    fn note_frame(&self) {
        self.0.has_moved.store(true, Relaxed);
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.0.streaming.fetch_sub(1, Relaxed);
    }
}

async fn respond(
    service: Arc<dyn StreamingService>,
    request: Request<Incoming>,
    client: Result<Client, StatusCode>,
    waiting: Waiting,
) -> Result<Response<StreamedBody>, Infallible> {
    let response = match client {
        Ok(client) => service.respond(request.map(BodyExt::boxed), client.address()).await,
        Err(status) => {
            let mut refusal = Response::default();
            *refusal.status_mut() = status;
            refusal
        }
    };
    let streaming = Streaming::new(&waiting.0);
    let note_frame = move |frame| {
        streaming.note_frame();
        frame
    };
    Ok(response.map(|body| body.map_frame(note_frame).boxed()))
}

/// How much of a streamed body is buffered at each step.
pub const STREAM_BUFFER: usize = 32 * 1024;
/// Each stream has buffers of its own, so a connection gets fewer than one for DNS.
const MAX_STREAMS: u16 = 32;
/// How much a client may upload before the service has read it.
const WINDOW: u32 = 256 * 1024;
