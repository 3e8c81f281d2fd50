//! DNS over TCP and TLS. Queries are pipelined, and answered in any order (RFC 7766).

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use oblique_net::{Stream, next_frame, write_frame, yield_task};
use oblique_wire::{Answer, Query, Rejection, ReplyStyle};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use super::service::Start;
use super::{Asked, DnsService};
use crate::connection::{MemoryBudget, Phase, Session};
use crate::metrics::{CloseReason, Transport};

pub(crate) async fn serve(
    stream: impl Stream,
    session: &mut Session,
    service: &dyn DnsService,
    server_name: Option<&str>,
) {
    let mut connection = Connection {
        stream,
        session,
        service,
        server_name,
        unread: Vec::new(),
        unsent: Vec::new(),
        sent: 0,
        lookups: FuturesUnordered::new(),
        postponed: VecDeque::new(),
        is_reading: true,
    };
    if poll_fn(|cx| connection.poll(cx)).await.is_ok() {
        let _ = Box::pin(tokio::time::timeout(LINGER, close(&mut connection.stream))).await;
    }
}

struct Connection<'a, S> {
    stream: S,
    session: &'a mut Session,
    service: &'a (dyn DnsService + 'static),
    server_name: Option<&'a str>,
    /// Queries that are incomplete, or that came while there was no room for their answers.
    unread: Vec<u8>,
    /// Answers that are ready together leave in one write.
    unsent: Vec<u8>,
    sent: u64,
    lookups: FuturesUnordered<BoxFuture<'a, (Asked, Answer)>>,
    /// Queries whose answers came while the client was not reading. They are asked again later,
    /// most often of the cache, since keeping the answers could take megabytes.
    postponed: VecDeque<Asked>,
    is_reading: bool,
}

impl<S: Stream> Connection<'_, S> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.session.is_io_paused(cx) {
            self.collect_answers(cx);
            return Poll::Pending;
        }
        for _ in 0..READS_PER_TURN {
            let was_held_back = self.take_up_held_queries();
            let has_read = self.read(cx)?;
            let was_full = self.is_full();
            self.collect_answers(cx);
            let is_flushed = self.write(cx)?.is_ready();
            // What the stream itself has buffered counts as unsent too.
            let unsent = self.unsent.len() + usize::from(!is_flushed);
            self.session.note_backlog(unsent, self.unread.len(), self.sent);

            match self.session.poll_phase(!self.lookups.is_empty(), cx) {
                Phase::Open => {}
                Phase::Closing if self.is_reading => {
                    // One more read takes what the client sent before it could know.
                    self.read(cx)?;
                    self.is_reading = false;
                    continue;
                }
                Phase::Closing => {}
                Phase::Over => return Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
            }
            let may_have_more = was_held_back || has_read || was_full || !self.postponed.is_empty();
            if !may_have_more && !self.is_reading && is_flushed && self.lookups.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if !may_have_more || !self.has_room_to_reply() || self.lookups.len() >= MAX_LOOKUPS {
                return Poll::Pending;
            }
        }
        yield_task(cx);
        Poll::Pending
    }

    fn has_room_to_reply(&self) -> bool {
        self.unsent.len() < MemoryBudget::MAX_UNSENT
    }

    /// A client that asks faster than it is answered, or does not read, gets back-pressure.
    fn is_full(&self) -> bool {
        self.lookups.len() + self.postponed.len() >= MAX_LOOKUPS || !self.has_room_to_reply()
    }

    /// Returns whether it took up any.
    fn take_up_held_queries(&mut self) -> bool {
        let held_before = (self.postponed.len(), self.unread.len());
        while self.has_room_to_reply()
            && let Some(asked) = self.postponed.pop_front()
        {
            let asker = asked.asker(self.server_name);
            let start = self.service.start(&asked.query.question, asker, Ok(self.session.client()));
            self.proceed(asked, start);
        }
        if !self.unread.is_empty() {
            self.take_queries(&[]);
        }
        held_before != (self.postponed.len(), self.unread.len())
    }

    /// Reads one chunk, and returns whether there may be another.
    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); READ_SIZE];
        let mut chunk = ReadBuf::uninit(&mut space);
        let mut has_read = false;
        // The second read costs no system call, and leaves the task ready to be woken.
        for _ in 0..2 {
            if !self.is_reading || self.is_full() {
                return Ok(has_read);
            }
            chunk.clear();
            if Pin::new(&mut self.stream).poll_read(cx, &mut chunk)?.is_pending() {
                return Ok(false);
            }
            if chunk.filled().is_empty() {
                // A client may close its half and still want its answers.
                self.is_reading = false;
                self.session.close(CloseReason::Client);
            }
            self.take_queries(chunk.filled());
            has_read = true;
        }
        Ok(true)
    }

    /// Takes the whole queries in `unread` and `chunk`, as far as there is room for their answers.
    fn take_queries(&mut self, chunk: &[u8]) {
        let mut earlier = std::mem::take(&mut self.unread);
        let mut rest = chunk;
        if !earlier.is_empty() {
            earlier.extend_from_slice(chunk);
            rest = &earlier;
        }
        let now = Instant::now();
        while !self.is_full() && !rest.is_empty() {
            let Some(message) = next_frame(&mut rest) else {
                self.session.note_partial_request();
                break;
            };
            self.take_query(message, now);
        }
        // A large query that arrives in small pieces is not copied for each.
        let is_untouched = !earlier.is_empty() && rest.len() == earlier.len();
        self.unread = if is_untouched { earlier } else { rest.to_vec() };
    }

    fn take_query(&mut self, message: &[u8], now: Instant) {
        let (transport, address) = (self.session.transport(), self.session.client().address());
        let client = self.session.admit_query(now);
        match Query::parse(message) {
            Ok(query) => {
                let asked = Asked { query, transport, client: address, at: now };
                let asker = asked.asker(self.server_name);
                let start = self.service.start(&asked.query.question, asker, client);
                self.proceed(asked, start);
            }
            Err(Rejection::Reply(reply)) => {
                transport.count_reply(&reply, now);
                write_frame(&mut self.unsent, |frame| frame.extend(reply));
            }
            Err(Rejection::NotAQuery) => self.session.close(CloseReason::Client),
        }
    }

    fn proceed(&mut self, asked: Asked, start: Start) {
        let (service, server_name) = (self.service, self.server_name);
        match start {
            Start::Answered(answer) => self.reply(&asked, &answer),
            Start::Miss(miss) => self.lookups.push(Box::pin(async move {
                let asker = asked.asker(server_name);
                let answer = service.finish(&asked.query.question, asker, miss).await;
                (asked, answer)
            })),
        }
    }

    fn collect_answers(&mut self, cx: &mut Context<'_>) {
        while !self.lookups.is_empty()
            && let Poll::Ready(Some((asked, answer))) = self.lookups.poll_next_unpin(cx)
        {
            if self.has_room_to_reply() || answer.message.len() <= USUAL_REPLY {
                self.reply(&asked, &answer);
            } else {
                self.postponed.push_back(asked);
            }
        }
    }

    fn reply(&mut self, asked: &Asked, answer: &Answer) {
        let style = match asked.transport {
            Transport::Dot => ReplyStyle::Tls(self.session.keepalive()),
            _ => ReplyStyle::Tcp(self.session.keepalive()),
        };
        self.unsent.reserve(USUAL_REPLY);
        write_frame(&mut self.unsent, |out| self.service.write_reply(asked, answer, style, out));
    }

    fn write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.unsent.drain(..written);
            self.sent += written as u64;
            self.session.touch(Instant::now());
        }
        // An idle connection holds no buffer.
        self.unsent = Vec::new();
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

/// Closing with queries unread would send a reset, which can destroy answers still in transit.
async fn close(stream: &mut impl Stream) -> io::Result<()> {
    stream.shutdown().await?;
    while stream.read(&mut [0; 512]).await? > 0 {}
    Ok(())
}

const READ_SIZE: usize = 8192;
/// After this many rounds of reading, the other connections get their turn.
const READS_PER_TURN: usize = 4;
const MAX_LOOKUPS: usize = 256;
const USUAL_REPLY: usize = 512;
const LINGER: Duration = Duration::from_secs(1);
