//! DNS over QUIC (RFC 9250). Each query has a stream of its own.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use oblique_net::{append, next_frame, within, write_frame};
use oblique_tls::quic::HandshakeData;
use oblique_wire::{Query, Rejection, ReplyStyle};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream};
use tokio::time::Instant;

use super::service::Start;
use super::{Asked, DnsService};
use crate::connection::{MemoryBudget, QuicProtocol, Session, StreamEnd, serve_quic};
use crate::metrics::{CloseReason, Transport};

pub(crate) async fn serve(connection: Connection, session: Session, service: Arc<dyn DnsService>) {
    let budget = MemoryBudget::new(session.limits());
    let session = Mutex::new(session);
    let handshake = connection.handshake_data().and_then(|data| data.downcast().ok());
    let server_name = handshake.and_then(|data: Box<HandshakeData>| data.server_name);
    let server_name = server_name.as_deref();
    let accept = async |()| Some((connection.accept_bi().await.ok()?, ()));
    let streams = pin!(stream::unfold((), accept));
    let answer = |(send, receive)| answer(&*service, server_name, send, receive, &session, &budget);
    serve_quic(&connection, Doq(Some(streams)), &session, &budget, answer).await;
}

/// The client's new streams, until the connection starts closing.
struct Doq<'a, S>(Option<Pin<&'a mut S>>);

impl<S: Stream> QuicProtocol for Doq<'_, S> {
    const NO_ERROR: u32 = 0;
    const PROTOCOL_ERROR: u32 = 2;
    const EXCESSIVE_LOAD: u32 = EXCESSIVE_LOAD;

    type Stream = S::Item;

    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.0.as_mut().map_or(Poll::Pending, |streams| streams.poll_next_unpin(cx))
    }

    /// DoQ has no GOAWAY. A client asks its unanswered queries again on a new connection.
    fn start_closing(&mut self) {
        self.0 = None;
    }
}

async fn answer(
    service: &(dyn DnsService + 'static),
    server_name: Option<&str>,
    mut send: SendStream,
    mut receive: RecvStream,
    session: &Mutex<Session>,
    budget: &MemoryBudget,
) -> StreamEnd {
    let timeout = session.lock().limits().request_timeout;
    let framed = match within(timeout, read_query(&mut receive, budget)).await {
        Some(Ok(framed)) => framed,
        Some(Err(StreamEnd::Violation)) => return StreamEnd::Violation,
        _ => return reset(send, REQUEST_CANCELLED),
    };
    let Some(reply) = reply_to(service, server_name, framed, session).await else {
        return StreamEnd::Violation;
    };

    let Some(charge) = budget.charge_reply(reply.len()) else { return reset(send, EXCESSIVE_LOAD) };
    let length = reply.len();
    match within(timeout, send.write_chunk(reply.into())).await {
        Some(Ok(())) if send.finish().is_ok() => {
            charge.note_sent(length);
            StreamEnd::Answered
        }
        Some(_) => StreamEnd::Abandoned,
        None => {
            session.lock().close(CloseReason::Slow);
            reset(send, REQUEST_CANCELLED)
        }
    }
}

async fn read_query(receive: &mut RecvStream, budget: &MemoryBudget) -> Result<Bytes, StreamEnd> {
    let mut charge = budget.charge_request(0).ok_or(StreamEnd::Abandoned)?;
    let mut framed = Bytes::new();
    loop {
        let chunk = receive.read_chunk(MAX_QUERY, true).await.map_err(|_| StreamEnd::Abandoned)?;
        let Some(chunk) = chunk else { return Ok(framed) };
        if framed.len() + chunk.bytes.len() > MAX_QUERY {
            return Err(StreamEnd::Violation);
        }
        if !charge.grow(chunk.bytes.len()) {
            return Err(StreamEnd::Abandoned);
        }
        framed = append(framed, chunk.bytes);
    }
}

/// Returns the reply behind its length, or `None` if the query breaks the rules of DoQ: one
/// message on a stream, with ID 0 and no keepalive option.
async fn reply_to(
    service: &(dyn DnsService + 'static),
    server_name: Option<&str>,
    framed: Bytes,
    session: &Mutex<Session>,
) -> Option<Vec<u8>> {
    let started = Instant::now();
    let mut rest = &framed[..];
    let message = next_frame(&mut rest)?;
    if !rest.is_empty() || !message.starts_with(&[0, 0]) {
        return None;
    }
    let mut out = Vec::with_capacity(USUAL_REPLY);
    match Query::parse(message) {
        Ok(query) if query.edns.as_ref().is_some_and(|edns| edns.keepalive.is_some()) => {
            return None;
        }
        Ok(query) => {
            drop(framed);
            let client = session.lock().client().address();
            let asked = Asked { query, transport: Transport::Doq, client, at: started };
            let (question, asker) = (&asked.query.question, asked.asker(server_name));
            let start = service.start(question, asker, session.lock().admit_query(started));
            let answer = match start {
                Start::Answered(answer) => answer,
                Start::Miss(miss) => Box::pin(service.finish(question, asker, miss)).await,
            };
            let style = ReplyStyle::Encrypted;
            write_frame(&mut out, |out| service.write_reply(&asked, &answer, style, out));
        }
        Err(Rejection::Reply(refusal)) => {
            Transport::Doq.count_reply(&refusal, started);
            write_frame(&mut out, |out| out.extend(refusal));
        }
        Err(Rejection::NotAQuery) => return None,
    }
    Some(out)
}

fn reset(mut send: SendStream, code: u32) -> StreamEnd {
    // This fails only if the stream has ended already.
    let _ = send.reset(code.into());
    StreamEnd::Abandoned
}

const MAX_QUERY: usize = 8192;
const USUAL_REPLY: usize = 512;
const REQUEST_CANCELLED: u32 = 3;
const EXCESSIVE_LOAD: u32 = 4;
