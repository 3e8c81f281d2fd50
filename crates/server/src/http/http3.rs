//! HTTP/3 connections.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, TryFutureExt};
use h3::error::Code;
use h3::frame::FrameStream;
use h3::server::{self, RequestResolver};
use h3::stream::BufRecvStream;
use http::{Method, Response, StatusCode};
use oblique_net::http3::{BidiStream, BoundedConnection};
use oblique_net::{MAX_HEADERS, append, within};
use parking_lot::Mutex;
use quinn::Connection;
use tokio::time::Instant;

use super::HttpService;
use super::messages::{head_size, split_response};
use crate::connection::{
    Charge, MAX_QUIC_STREAMS, MemoryBudget, QuicProtocol, Session, StreamEnd, serve_quic,
};
use crate::metrics::{CloseReason, SetupFailure};

pub(crate) async fn serve(quic: Connection, mut session: Session, service: Arc<impl HttpService>) {
    let Some(http) = Box::pin(handshake(&quic, &mut session)).await else { return };
    let budget = MemoryBudget::new(session.limits());
    let session = Mutex::new(session);
    let answer = |resolver| {
        exchange(&*service, resolver, &session, &budget)
            .map(|end| end.unwrap_or(StreamEnd::Abandoned))
    };
    serve_quic(&quic, http, &session, &budget, answer).await;
}

struct Http3 {
    connection: Box<server::Connection<BoundedConnection, Bytes>>,
    has_sent_goaway: bool,
}

type Resolver = RequestResolver<BoundedConnection, Bytes>;
type RequestStream = server::RequestStream<BidiStream, Bytes>;

impl QuicProtocol for Http3 {
    const NO_ERROR: u32 = 0x100;
    const PROTOCOL_ERROR: u32 = 0x101;
    const EXCESSIVE_LOAD: u32 = 0x107;

    type Stream = Resolver;

    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<Resolver>> {
        for _ in 0..=MAX_QUIC_STREAMS {
            match ready!(self.connection.poll_accept_request_stream(cx)) {
                Ok(Some(stream)) => {
                    let frames = FrameStream::new(BufRecvStream::new(stream));
                    return Poll::Ready(Some(self.connection.create_resolver(frames)));
                }
                // The library says this after a GOAWAY, once every reply is written, and again for
                // each stream that it rejects. To close now would discard replies not yet sent.
                Ok(None) if self.has_sent_goaway => {}
                Ok(None) => break,
                Err(_) => return Poll::Ready(None),
            }
        }
        Poll::Pending
    }

    fn start_closing(&mut self) {
        // The GOAWAY frame names the first stream that will not be served, which is the next one.
        self.connection.shutdown(1).now_or_never();
        self.has_sent_goaway = true;
    }
}

async fn handshake(quic: &Connection, session: &mut Session) -> Option<Http3> {
    let mut builder = server::builder();
    builder.max_field_section_size(MAX_HEADERS.into()).send_grease(false);
    let building = builder.build(BoundedConnection::new(quic.clone()));
    let connection = session.set_up(building.map_err(|_| SetupFailure::Protocol)).await?;
    Some(Http3 { connection: Box::new(connection), has_sent_goaway: false })
}

async fn exchange<H: HttpService>(
    service: &H,
    resolver: Resolver,
    session: &Mutex<Session>,
    budget: &MemoryBudget,
) -> Option<StreamEnd> {
    let timeout = session.lock().limits().request_timeout;
    let (mut request, mut stream) = within(timeout, resolver.resolve_request()).await?.ok()?;
    let Some(mut charge) = budget.charge_request(head_size(&request)) else {
        return Some(reject(stream));
    };
    let is_relayed = H::is_relayed(&request);
    let client = session.lock().admit_request(&mut request, is_relayed, Instant::now());
    let is_head = request.method() == Method::HEAD;
    let body = match *request.method() {
        Method::CONNECT => Some(Ok(Bytes::new())),
        _ => within(timeout, read_body(&mut stream, H::BODY_LIMIT, &mut charge)).await,
    };
    charge.start_work();
    let response = match (body.unwrap_or(Err(StatusCode::REQUEST_TIMEOUT)), client) {
        (Ok(body), Ok(client)) => service.respond(request.map(|()| body), client).await,
        (Err(status), _) | (_, Err(status)) => service.reject(status),
    };

    let (head, body) = split_response(response, is_head);
    let length = body.len();
    let Some(charge) = budget.charge_reply(length) else { return Some(reject(stream)) };
    let Some(sent) = within(timeout, send(&mut stream, head, body)).await else {
        session.lock().close(CloseReason::Slow);
        return Some(reject(stream));
    };
    charge.note_sent(length);
    sent.ok().map(|()| StreamEnd::Answered)
}

async fn read_body(
    stream: &mut RequestStream,
    limit: usize,
    charge: &mut Charge<'_>,
) -> Result<Bytes, StatusCode> {
    let mut body = Bytes::new();
    while let Some(mut piece) = stream.recv_data().await.map_err(|_| StatusCode::BAD_REQUEST)? {
        let length = piece.remaining();
        if body.len() + length > limit {
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }
        if !charge.grow(length) {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        body = append(body, piece.copy_to_bytes(length));
    }
    Ok(body)
}

async fn send(
    stream: &mut RequestStream,
    head: Response<()>,
    body: Bytes,
) -> Result<(), h3::error::StreamError> {
    stream.send_response(head).await?;
    if !body.is_empty() {
        stream.send_data(body).await?;
    }
    stream.finish().await
}

/// A DNS query is safe to repeat, which is what this code invites the client to do.
fn reject(mut stream: RequestStream) -> StreamEnd {
    stream.stop_stream(Code::H3_REQUEST_REJECTED);
    StreamEnd::Abandoned
}
