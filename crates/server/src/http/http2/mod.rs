//! HTTP/2 connections.

mod exchange;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::num::NonZeroU16;
use std::ops::ControlFlow;
use std::task::{Context, Poll, Waker};

use futures_util::TryFutureExt;
use h2::server::{self, Builder};
use h2::{Reason, RecvStream};
use http::Request;
use oblique_net::{Gathered, MAX_HEADERS, Stream, yield_task};
use tokio::time::Instant;

use super::HttpService;
use super::messages::head_size;
use crate::connection::{MemoryBudget, Phase, Session, StreamEnd, Streams};
use crate::metrics::{CloseReason, SetupFailure};
use exchange::{Exchange, ReplyBody};

pub(crate) async fn serve<H: HttpService>(
    stream: impl Stream,
    session: &mut Session,
    service: &H,
    http3_port: Option<u16>,
) {
    let budget = MemoryBudget::new(session.limits());
    let transport = Gathered::new(stream);
    let Some(http) = Box::pin(handshake(transport.clone(), session)).await else { return };
    let mut connection = Connection {
        http,
        transport,
        max_streams: session.limits().max_streams,
        session,
        budget: &budget,
        answer: |exchange| Exchange::run(exchange, service, &budget),
        is_relayed: H::is_relayed,
        streams: Streams::new(),
        held_back: VecDeque::new(),
        http3_port,
        is_closing: false,
    };
    poll_fn(|cx| match connection.take_turn(cx) {
        ControlFlow::Continue(()) => Poll::Pending,
        ControlFlow::Break(()) => Poll::Ready(()),
    })
    .await;
}

type Http<'a, S> = server::Connection<Gathered<S>, ReplyBody<'a>>;

/// `Break` means that the connection has ended.
type Flow<T = ()> = ControlFlow<(), T>;

struct Connection<'a, S, A, F> {
    http: Box<Http<'a, S>>,
    transport: Gathered<S>,
    session: &'a mut Session,
    budget: &'a MemoryBudget,
    answer: A,
    is_relayed: fn(&Request<RecvStream>) -> bool,
    streams: Streams<F>,
    /// Requests that wait until the client has read some of the earlier replies.
    held_back: VecDeque<Exchange<'a>>,
    /// The limit that the client was told. The library cannot change it.
    max_streams: NonZeroU16,
    /// Taken by the first reply, so that a connection is told of HTTP/3 only once.
    http3_port: Option<u16>,
    is_closing: bool,
}

impl<'a, S, A, F> Connection<'a, S, A, F>
where
    S: Stream,
    A: Fn(Exchange<'a>) -> F,
    F: Future<Output = StreamEnd>,
{
    fn take_turn(&mut self, cx: &mut Context<'_>) -> Flow {
        if self.session.is_io_paused(cx) {
            self.streams.poll(cx);
            return ControlFlow::Continue(());
        }
        let now = Instant::now();
        self.check_phase(cx)?;
        // A reply wakes whichever task drove the library last. Driving it with no waker first
        // spares this task a second turn in the usual case of one request.
        self.accept(false, now, cx)?;
        let mut accepted = 0;
        loop {
            self.start_held_back(now, cx);
            self.streams.poll(cx);
            if accepted > usize::from(self.max_streams.get()) {
                // A client that keeps asking must not keep the worker to itself.
                yield_task(cx);
                break;
            }
            accepted += 1;
            // Driving the library also writes the replies so far, which may make room for more.
            let has_accepted = self.accept(true, now, cx)?;
            if !has_accepted && (self.held_back.is_empty() || !self.budget.has_room_to_reply()) {
                break;
            }
        }

        if let Poll::Ready(Err(_)) = self.transport.poll_send(cx) {
            return ControlFlow::Break(());
        }
        if !self.streams.report(self.session) {
            return ControlFlow::Break(());
        }
        self.session.note_budget(self.budget);
        if self.session.finish_turn(self.streams.len() > 0) && !self.is_closing {
            cx.waker().wake_by_ref();
        }
        ControlFlow::Continue(())
    }

    fn check_phase(&mut self, cx: &mut Context<'_>) -> Flow {
        let mut phase = self.session.poll_phase(self.streams.len() > 0, cx);
        if self.session.limits().max_streams < self.max_streams && phase == Phase::Open {
            // Only a new connection can be told the lower limit that a reload has set.
            self.session.close(CloseReason::MaxAge);
            phase = Phase::Closing;
        }
        match phase {
            Phase::Over => return ControlFlow::Break(()),
            Phase::Closing if !self.is_closing => {
                self.is_closing = true;
                self.http.graceful_shutdown();
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// Lets the library read and write, and takes one request if there is one.
    fn accept(&mut self, should_wake: bool, now: Instant, cx: &mut Context<'_>) -> Flow<bool> {
        let waker = if should_wake { cx.waker() } else { Waker::noop() };
        let next = self.http.poll_accept(&mut Context::from_waker(waker));
        let (mut request, mut responder) = match next {
            Poll::Pending => return ControlFlow::Continue(false),
            Poll::Ready(Some(Ok(stream))) => stream,
            Poll::Ready(Some(Err(error))) if error.reason() == Some(Reason::ENHANCE_YOUR_CALM) => {
                self.session.close(CloseReason::Resets);
                return ControlFlow::Break(());
            }
            Poll::Ready(_) => return ControlFlow::Break(()),
        };
        // Streams that the client has reset no longer count in the library, but they do here.
        let unfinished = self.streams.len() + self.held_back.len();
        let charge = self.budget.charge_request(head_size(&request));
        let Some(charge) = charge.filter(|_| unfinished < 2 * usize::from(self.max_streams.get()))
        else {
            responder.send_reset(Reason::REFUSED_STREAM);
            self.streams.note_end(StreamEnd::Abandoned, now);
            return ControlFlow::Continue(true);
        };
        let is_relayed = (self.is_relayed)(&request);
        let exchange = Exchange {
            client: self.session.admit_request(&mut request, is_relayed, now),
            request,
            responder,
            charge,
            timeout: self.session.limits().request_timeout,
            http3_port: self.http3_port.take(),
        };
        if self.held_back.is_empty() && self.budget.has_room_to_reply() {
            self.streams.start((self.answer)(exchange), now, cx);
        } else {
            self.held_back.push_back(exchange);
        }
        ControlFlow::Continue(true)
    }

    fn start_held_back(&mut self, now: Instant, cx: &mut Context<'_>) {
        while self.budget.has_room_to_reply()
            && let Some(exchange) = self.held_back.pop_front()
        {
            self.streams.start((self.answer)(exchange), now, cx);
        }
        if self.held_back.is_empty() {
            self.held_back.shrink_to_fit();
        }
    }
}

async fn handshake<'a, S: Stream>(
    transport: Gathered<S>,
    session: &mut Session,
) -> Option<Box<Http<'a, S>>> {
    let limits = session.limits();
    // Our SETTINGS wait for the client's preface, and so leave in one write with the first reply.
    let handshake = Builder::new()
        .max_concurrent_streams(limits.max_streams.get().into())
        .max_concurrent_reset_streams(limits.max_streams.get().into())
        .max_pending_accept_reset_streams(limits.max_resets.into())
        .max_header_list_size(MAX_HEADERS)
        .data_frame_budget(DATA_FRAME_BUDGET)
        .handshake(transport);
    session.set_up(handshake.map_ok(Box::new).map_err(|_| SetupFailure::Protocol)).await
}

/// Every query is a small DATA frame, and by default the library takes many of those for an attack.
const DATA_FRAME_BUDGET: usize = 512 * 1024;
