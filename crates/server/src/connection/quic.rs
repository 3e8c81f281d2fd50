//! The loop that DoQ and HTTP/3 share: accept streams, answer them, and close in good order.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use quinn::Connection;
use tokio::time::{Instant, Sleep, sleep};

use super::{MemoryBudget, Phase, Session, StreamEnd, Streams};
use crate::metrics::Transport;
use crate::settings::Limits;

/// A protocol that carries each request on a QUIC stream of its own.
pub(crate) trait QuicProtocol {
    /// The error codes with which the protocol closes a connection.
    const NO_ERROR: u32;
    const PROTOCOL_ERROR: u32;
    const EXCESSIVE_LOAD: u32;

    type Stream;

    /// Returns the next stream, or `None` once the connection has ended.
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<Self::Stream>>;

    /// Stops taking new streams.
    fn start_closing(&mut self);
}

/// Serves `connection` until it ends. `answer` serves one stream.
pub(crate) async fn serve_quic<P: QuicProtocol, F: Future<Output = StreamEnd>>(
    connection: &Connection,
    mut protocol: P,
    session: &Mutex<Session>,
    budget: &MemoryBudget,
    answer: impl Fn(P::Stream) -> F,
) {
    let mut streams = Streams::new();
    let mut accepted = 0;
    let mut max_streams = {
        let session = session.lock();
        quic_max_streams(session.transport(), session.limits(), accepted)
    };
    let mut is_closing = false;
    let mut linger: Option<Pin<Box<Sleep>>> = None;
    let code = poll_fn(|cx| {
        let was_busy = streams.len() > 0;
        let mut has_started = false;
        loop {
            streams.poll(cx);
            // Streams that are left unaccepted hold no more than flow control allows.
            if !budget.has_room_to_reply() || !streams.report(&mut session.lock()) {
                break;
            }
            match protocol.poll_accept(cx) {
                Poll::Ready(Some(stream)) => streams.start(answer(stream), Instant::now(), cx),
                Poll::Ready(None) => return Poll::Ready(P::NO_ERROR),
                Poll::Pending => break,
            }
            has_started = true;
            accepted += 1;
        }

        let session = &mut *session.lock();
        if streams.has_violation() {
            return Poll::Ready(P::PROTOCOL_ERROR);
        }
        if !streams.report(session) {
            return Poll::Ready(P::EXCESSIVE_LOAD);
        }
        session.note_budget(budget);
        let phase = session.poll_phase(streams.len() > 0, cx);
        let allowed = quic_max_streams(session.transport(), session.limits(), accepted);
        if std::mem::replace(&mut max_streams, allowed) != allowed {
            connection.set_max_concurrent_bi_streams(allowed.into());
        }
        match phase {
            Phase::Open => return Poll::Pending,
            Phase::Over => return Poll::Ready(P::NO_ERROR),
            Phase::Closing => {}
        }

        if !std::mem::replace(&mut is_closing, true) {
            protocol.start_closing();
        }
        if was_busy || has_started {
            linger = None;
        }
        if streams.len() > 0 {
            return Poll::Pending;
        }
        // Closing discards what has not been acknowledged, so the last reply gets some time.
        let linger = linger.get_or_insert_with(|| Box::pin(sleep(LINGER + 3 * connection.rtt())));
        linger.as_mut().poll(cx).map(|()| P::NO_ERROR)
    });
    connection.close(code.await.into(), b"");
}

/// Returns how many streams at once a client is allowed, when it has opened `accepted` so far.
pub(crate) fn quic_max_streams(transport: Transport, limits: &Limits, accepted: u64) -> u16 {
    // RFC 9114, section 6.1, asks for 100 streams from the start. DoQ has no such rule.
    let is_starting = transport == Transport::Doq && accepted < u64::from(FIRST_DOQ_STREAMS / 2);
    limits.max_streams.get().min(if is_starting { FIRST_DOQ_STREAMS } else { MAX_QUIC_STREAMS })
}

/// The library keeps a little memory for each stream that is allowed, so QUIC gets fewer than
/// HTTP/2 does.
pub(crate) const MAX_QUIC_STREAMS: u16 = 100;
/// Most connections carry a few queries. This many streams just fill the library's hash tables.
const FIRST_DOQ_STREAMS: u16 = 28;
const LINGER: Duration = Duration::from_millis(50);
