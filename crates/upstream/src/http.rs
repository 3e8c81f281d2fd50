//! One HTTP connection of any version, for requests whose bodies fit in memory.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use oblique_net::{Gathered, MAX_HEADERS, Stream, http3};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Connection, Connector, Error, Scheme, Setup};

/// A connection that carries HTTP requests. Dropping it closes it.
pub struct HttpConnection {
    sender: Sender,
    /// Cancelled once the connection takes no new request.
    closed: CancellationToken,
    authorization: Option<HeaderValue>,
}

enum Sender {
    Http1(Mutex<http1::SendRequest<Full<Bytes>>>),
    Http2(h2::client::SendRequest<Bytes>, Mutex<Option<h2::PingPong>>),
    Http3(h3::client::SendRequest<http3::OpenStreams, Bytes>),
}

impl HttpConnection {
    /// Sends a request with an absolute URI, and reads at most `limit` bytes of body.
    pub fn send(
        &self,
        mut request: Request<Bytes>,
        limit: usize,
    ) -> impl Future<Output = Result<Response<Bytes>, Error>> {
        if !request.body().is_empty() {
            let length = request.body().len().into();
            request.headers_mut().insert(CONTENT_LENGTH, length);
        }
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let (head, body) = request.into_parts();
        let head = Request::from_parts(head, ());
        // HTTP/2 is the hot path. Its request is sent at once and its future is not boxed, so that
        // the future need not have room for the request or for the other versions' state.
        let sending = match &self.sender {
            Sender::Http1(sender) => Either::Left(send_http1(sender, head, body, limit).boxed()),
            Sender::Http2(sender, _) => {
                let response = start_http2(sender.clone(), head, body);
                Either::Right(finish_http2(response, limit))
            }
            Sender::Http3(sender) => {
                Either::Left(send_http3(sender.clone(), head, body, limit).boxed())
            }
        };
        sending.inspect(|outcome| {
            if matches!(outcome, Err(Error::Closed | Error::Unprocessed)) {
                self.closed.cancel();
            }
        })
    }

    /// Completes when the connection takes no more requests.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Runs the future that does the connection's I/O. When that ends, the connection is closed.
    fn driven_by(sender: Sender, driver: impl Future + Send + 'static) -> Self {
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _guard = guard;
            driver.await;
        });
        Self { sender, closed, authorization: None }
    }

    async fn http1(stream: Box<dyn Stream>) -> Result<Self, Error> {
        let mut builder = http1::Builder::new();
        let (sender, driver) =
            builder.max_buf_size(MAX_HEADERS as usize).handshake(TokioIo::new(stream)).await?;
        Ok(Self::driven_by(Sender::Http1(sender.into()), driver))
    }

    async fn http2(stream: Box<dyn Stream>) -> Result<Self, Error> {
        let stream = Gathered::new(stream);
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEADERS)
            .initial_max_send_streams(ASSUMED_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_reset_streams(MAX_STREAMS)
            .handshake(stream.clone());
        let (sender, mut connection) = handshake.await?;
        let pings = Mutex::new(connection.ping_pong());
        let driver = poll_fn(move |cx| {
            let has_ended = connection.poll_unpin(cx).is_ready();
            let has_failed = matches!(stream.poll_send(cx), Poll::Ready(Err(_)));
            if has_ended || has_failed { Poll::Ready(()) } else { Poll::Pending }
        });
        Ok(Self::driven_by(Sender::Http2(sender, pings), driver))
    }

    async fn http3(connection: quinn::Connection) -> Result<Self, Error> {
        let mut builder = h3::client::builder();
        builder.max_field_section_size(MAX_HEADERS.into()).send_grease(false);
        let (mut driver, sender) = builder
            .build(http3::BoundedConnection::new(connection))
            .await
            .map_err(Error::protocol)?;
        Ok(Self::driven_by(Sender::Http3(sender), async move { driver.wait_idle().await }))
    }
}

impl Connection for HttpConnection {
    fn open(connector: &Connector) -> BoxFuture<'_, Result<(Self, Setup), Error>> {
        Box::pin(async move {
            let (connection, setup) = if connector.url().scheme == Scheme::Http3 {
                let (connection, setup) = connector.quic(b"h3").await?;
                (Self::http3(connection).await?, setup)
            } else {
                let (stream, setup) = connector.stream().await?;
                if setup.is_http2 {
                    (Self::http2(stream).await?, setup)
                } else {
                    (Self::http1(stream).await?, setup)
                }
            };
            Ok((Self { authorization: connector.authorization().cloned(), ..connection }, setup))
        })
    }

    fn capacity(&self) -> usize {
        match &self.sender {
            Sender::Http1(_) => 1,
            Sender::Http2(sender, _) => sender.current_max_send_streams().clamp(1, MAX_STREAMS),
            Sender::Http3(_) => ASSUMED_STREAMS,
        }
    }

    fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    async fn ping(&self, wait: Duration) -> bool {
        let Sender::Http2(_, pings) = &self.sender else {
            tokio::time::sleep(wait).await;
            return false;
        };
        let round_trip = async {
            let mut pings = pings.lock().await;
            let Some(pings) = pings.as_mut() else { return false };
            // The pong of an abandoned ping may be long past, and says nothing of now.
            let _ = poll_fn(|cx| pings.poll_pong(cx)).now_or_never();
            // This fails if an abandoned ping is still out, whose pong will do as well.
            let _ = pings.send_ping(h2::Ping::opaque());
            poll_fn(|cx| pings.poll_pong(cx)).await.is_ok()
        };
        tokio::time::timeout(wait, round_trip).await.unwrap_or(false)
    }
}

async fn send_http1(
    sender: &Mutex<http1::SendRequest<Full<Bytes>>>,
    mut head: Request<()>,
    body: Bytes,
    limit: usize,
) -> Result<Response<Bytes>, Error> {
    let uri = std::mem::take(head.uri_mut());
    if let Some(Ok(host)) = uri.authority().map(|host| HeaderValue::from_str(host.as_str())) {
        head.headers_mut().insert(HOST, host);
    }
    *head.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();

    let mut sender = sender.lock().await;
    sender.ready().await.map_err(|_| Error::Unprocessed)?;
    let response = sender.send_request(head.map(|()| Full::new(body))).await;
    let (head, body) = match response {
        Ok(response) => response.into_parts(),
        Err(error) if error.is_canceled() => return Err(Error::Unprocessed),
        Err(error) => return Err(error.into()),
    };
    let body = Limited::new(body, limit).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() { Error::TooLarge } else { Error::Closed }
    })?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn start_http2(
    mut sender: h2::client::SendRequest<Bytes>,
    head: Request<()>,
    body: Bytes,
) -> Result<h2::client::ResponseFuture, Error> {
    let (response, mut stream) =
        sender.send_request(head, body.is_empty()).map_err(|_| Error::Unprocessed)?;
    if !body.is_empty() {
        // If this fails, so does the response, and with the better reason.
        let _ = stream.send_data(body, true);
    }
    Ok(response)
}

async fn finish_http2(
    response: Result<h2::client::ResponseFuture, Error>,
    limit: usize,
) -> Result<Response<Bytes>, Error> {
    let (head, mut stream) = response?.await?.into_parts();
    let mut body = Bytes::new();
    while !stream.is_end_stream() {
        let Some(chunk) = stream.data().await.transpose()? else { break };
        let _ = stream.flow_control().release_capacity(chunk.len());
        if body.len() + chunk.len() > limit {
            return Err(Error::TooLarge);
        }
        body = oblique_net::append(body, chunk);
    }
    Ok(Response::from_parts(head, body))
}

async fn send_http3(
    mut sender: h3::client::SendRequest<http3::OpenStreams, Bytes>,
    head: Request<()>,
    body: Bytes,
    limit: usize,
) -> Result<Response<Bytes>, Error> {
    let mut stream = sender.send_request(head).await.map_err(|_| Error::Unprocessed)?;
    // A server may answer, and stop reading, before we finish.
    if !body.is_empty() {
        let _ = stream.send_data(body).await;
    }
    let _ = stream.finish().await;
    let head = stream.recv_response().await.map_err(|_| Error::Closed)?;
    let mut body = BytesMut::new();
    while let Some(chunk) = stream.recv_data().await.map_err(|_| Error::Closed)? {
        if body.len() + chunk.remaining() > limit {
            return Err(Error::TooLarge);
        }
        bytes::BufMut::put(&mut body, chunk);
    }
    Ok(head.map(|()| body.freeze()))
}

/// The number of streams that RFC 9113 and RFC 9114 ask every server to allow.
const ASSUMED_STREAMS: usize = 100;
const MAX_STREAMS: usize = 256;
const STREAM_WINDOW: u32 = 128 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;
