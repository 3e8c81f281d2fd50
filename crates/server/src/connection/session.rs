//! The life of one connection, whatever its protocol: its client, its deadlines and its end.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, StatusCode};
use oblique_service::Throttle;
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, Sleep, sleep_until};

use super::log::Record;
use super::registry::Entry;
use super::{Frontend, MemoryBudget, Settings, Shared, Stage};
use crate::clients::{Client, Event, forwarded};
use crate::metrics::{CloseReason, Refusal, SetupFailure, Transport};
use crate::overload::Batching;
use crate::settings::Limits;

/// A protocol's task reports what its connection does to this, and asks it when to close.
pub(crate) struct Session {
    frontend: Arc<Frontend>,
    settings: Arc<Settings>,
    entry: Arc<Entry>,
    client: Client,
    /// Whether the connection counts against its client's limit.
    is_counted: bool,
    /// True until the protocol first asks for the connection's phase.
    is_setting_up: bool,
    certificate: Option<Arc<CertificateDer<'static>>>,
    opened: Instant,
    last_active: Instant,
    /// When a request that has begun to arrive must be whole.
    request_deadline: Option<Instant>,
    /// Present while replies are waiting for the client to read.
    stall: Option<Stall>,
    first_and_last_query: Option<(Instant, Instant)>,
    queries: u64,
    close_reason: Option<CloseReason>,
    batching: Batching,
    /// One timer serves every deadline. It is put off only when it fires, so that a query costs no
    /// timer operation.
    timer: Pin<Box<Sleep>>,
}

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// It takes no new query, and finishes those that it has.
    Closing,
    /// The time for that is up.
    Over,
}

#[derive(Clone, Copy)]
struct Stall {
    /// How many bytes had been sent when the client stopped reading.
    sent: u64,
    deadline: Instant,
}

impl Session {
    /// Returns `None` if the server is full.
    pub(crate) fn new(frontend: Arc<Frontend>, client: Client) -> Option<Self> {
        let now = Instant::now();
        if let Some(metrics) = &frontend.metrics {
            metrics.count_opened();
        }
        let Some(entry) = frontend.shared.registry.add(now) else {
            report_full(&frontend, &client);
            return None;
        };
        // Loaded after the entry is there, so that no reload can be missed.
        let settings = frontend.settings.load_full();
        entry.set_idle_timeout(settings.listener.idle_timeout);
        Some(Self {
            timer: Box::pin(sleep_until(now + settings.limits.handshake_timeout)),
            frontend,
            settings,
            entry,
            client,
            is_counted: false,
            is_setting_up: true,
            certificate: None,
            opened: now,
            last_active: now,
            request_deadline: None,
            stall: None,
            first_and_last_query: None,
            queries: 0,
            close_reason: None,
            batching: Batching::default(),
        })
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn transport(&self) -> Transport {
        self.frontend.transport
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    pub(crate) fn queries(&self) -> u64 {
        self.queries
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.close_reason.is_some()
    }

    /// Returns the idle timeout to tell the client. Zero asks it to close (RFC 7828).
    pub(crate) fn keepalive(&self) -> Duration {
        if self.is_closing() {
            return Duration::ZERO;
        }
        self.shared().registry.shrink(self.settings.listener.idle_timeout)
    }

    /// Runs one step of setting the connection up, within the handshake's deadline.
    pub(crate) async fn set_up<T>(
        &mut self,
        step: impl Future<Output = Result<T, SetupFailure>>,
    ) -> Option<T> {
        let mut step = pin!(step);
        let outcome = poll_fn(|cx| {
            if let Poll::Ready(outcome) = step.as_mut().poll(cx) {
                return Poll::Ready(outcome);
            }
            self.entry.waker.register(cx.waker());
            if self.entry.is_evicted.load(Relaxed) {
                return Poll::Ready(Err(SetupFailure::Shed));
            }
            self.timer.as_mut().poll(cx).map(|()| Err(SetupFailure::Timeout))
        });
        outcome.await.inspect_err(|failure| self.fail_setup(*failure)).ok()
    }

    /// Changes whose connection this is, once a PROXY header or a QUIC handshake has shown that.
    pub(crate) fn set_client_address(&mut self, address: IpAddr) {
        self.release_client();
        self.client = self.shared().clients.identify(address, self.limits());
    }

    /// Counts a new connection against its client, and returns `None` unless it may stay.
    pub(crate) async fn admit_connection(&mut self) -> Option<()> {
        if self.transport().is_internal() {
            return Some(());
        }
        self.shared().clients.sampler.record(self.client.address(), Event::Connection);
        self.check_client();
        if !self.is_closing() && self.client.is_restricted() {
            self.close(CloseReason::Shed);
            self.timer.as_mut().reset(Instant::now() + RESTRICTED_DELAY);
            self.timer.as_mut().await;
        }
        (!self.is_closing()).then_some(())
    }

    pub(crate) fn note_handshake(&self, is_resumed: bool) {
        if let Some(metrics) = &self.frontend.metrics {
            metrics.count_handshake(is_resumed, self.opened.elapsed());
        }
    }

    pub(crate) fn set_certificate(&mut self, certificate: Option<&CertificateDer<'static>>) {
        self.certificate = certificate.cloned().map(Arc::new);
    }

    /// Ends the set-up, and starts the idle timeout.
    pub(crate) fn establish(&mut self) {
        self.client.set_active(self.is_counted && !self.is_closing());
        self.touch(Instant::now());
        self.check_by(self.next_deadline(false, self.last_active).0);
    }

    /// Notes that a query came or an answer left. Bytes alone do not count.
    pub(crate) fn touch(&mut self, now: Instant) {
        self.last_active = now;
        self.shared().registry.touch(&self.entry, now);
    }

    /// Notes that a streamed body has moved. It may outlast a graceful close as long as it does.
    pub(crate) fn note_streaming(&mut self) {
        self.touch(Instant::now());
        if self.close_reason.is_some_and(|reason| !is_urgent(reason)) {
            self.timer.as_mut().reset(self.last_active + CLOSING_TIME);
        }
    }

    /// Notes that part of a request has come, so that the rest is due within `request-timeout`.
    pub(crate) fn note_partial_request(&mut self) {
        if self.request_deadline.is_none() {
            let deadline = Instant::now() + self.limits().request_timeout;
            self.request_deadline = Some(deadline);
            self.check_by(deadline);
        }
    }

    /// Notes how many bytes are `unsent`, and how many others the client holds up, after `sent`
    /// bytes have left in all. A client that reads nothing for `request-timeout` is closed.
    pub(crate) fn note_backlog(&mut self, unsent: usize, arriving: usize, sent: u64) {
        self.shared().registry.set_backlog(&self.entry, unsent + arriving);
        if unsent == 0 {
            self.stall = None;
        } else if self.stall.is_none_or(|stall| stall.sent != sent) {
            let deadline = Instant::now() + self.limits().request_timeout;
            self.stall = Some(Stall { sent, deadline });
            self.check_by(deadline);
        }
    }

    /// Does [`note_backlog`](Self::note_backlog) for a connection that keeps a budget.
    pub(crate) fn note_budget(&mut self, budget: &MemoryBudget) {
        self.note_backlog(budget.held(Stage::Unsent), budget.held(Stage::Arriving), budget.sent());
    }

    /// Counts a DNS query, and returns its client unless that is denied or over its rate.
    pub(crate) fn admit_query(&mut self, now: Instant) -> Option<&Client> {
        self.count_query(now);
        let is_admitted = self.close_reason != Some(CloseReason::Denied)
            && self.client.admits_query(self.limits(), now);
        is_admitted.then_some(&self.client)
    }

    /// Counts an HTTP request, and returns its client or the status with which to refuse it.
    pub(crate) fn admit_request<B>(
        &mut self,
        request: &mut Request<B>,
        now: Instant,
    ) -> Result<Client, StatusCode> {
        self.count_query(now);
        if let Some(certificate) = &self.certificate {
            request.extensions_mut().insert(certificate.clone());
        }
        if self.close_reason == Some(CloseReason::Denied) {
            return Err(StatusCode::FORBIDDEN);
        }
        if self.transport().is_internal() {
            return Ok(self.client.clone());
        }
        let client =
            if self.is_balancer() { self.forwarded_client(request)? } else { self.client.clone() };
        if !client.admits_query(self.limits(), now) {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        Ok(client)
    }

    /// Starts closing, unless that has begun.
    pub(crate) fn close(&mut self, reason: CloseReason) {
        if self.close_reason.is_some_and(|earlier| is_urgent(earlier) || !is_urgent(reason)) {
            return;
        }
        self.close_reason = Some(reason);
        self.client.set_active(false);
        let time = if is_urgent(reason) { URGENT_CLOSING_TIME } else { CLOSING_TIME };
        self.timer.as_mut().reset(Instant::now() + time);
    }

    /// Returns the connection's phase, and wakes its task when that may have changed. A connection
    /// that `is_busy`, with an answer still to come, is never idle.
    pub(crate) fn poll_phase(&mut self, is_busy: bool, cx: &mut Context<'_>) -> Phase {
        self.entry.waker.register(cx.waker());
        self.entry.is_busy.store(is_busy, Relaxed);
        if std::mem::take(&mut self.is_setting_up) && !self.is_closing() {
            // A timer that was only put off would still wake a worker at the handshake's deadline.
            self.timer.set(sleep_until(self.next_deadline(is_busy, self.last_active).0));
        }
        if self.entry.take_new_settings() {
            self.reload();
        }
        if self.entry.is_evicted.load(Relaxed) {
            self.close(CloseReason::Evicted);
            // Its memory is needed now, and a client that does not read would miss a farewell.
            if self.stall.is_some() {
                return Phase::Over;
            }
        }
        if self.client.is_flooding() {
            self.close(CloseReason::Shed);
        }
        loop {
            if self.shared().shutdown.has_begun() {
                self.close_for_shutdown();
            }
            match (self.timer.as_mut().poll(cx), self.close_reason) {
                (Poll::Pending, None) => return Phase::Open,
                (Poll::Pending, Some(_)) => return Phase::Closing,
                (Poll::Ready(()), Some(_)) => return Phase::Over,
                (Poll::Ready(()), None) => self.check_deadlines(is_busy),
            }
        }
    }

    /// Returns whether the socket is to be left alone in this turn. See [`Batching`].
    pub(crate) fn is_io_paused(&mut self, cx: &mut Context<'_>) -> bool {
        !self.is_closing() && self.batching.is_paused(|| self.client.take_backlog(), cx)
    }

    /// Ends a turn that began with [`poll_phase`](Self::poll_phase). Returns whether the turn has
    /// given a reason to close, so that the phase must be asked for again.
    pub(crate) fn finish_turn(&self, is_busy: bool) -> bool {
        self.entry.is_busy.store(is_busy, Relaxed);
        self.is_closing() || self.client.is_flooding()
    }

    fn shared(&self) -> &Shared {
        &self.frontend.shared
    }

    fn is_balancer(&self) -> bool {
        self.settings.listener.forwarded_for.contain(self.client.address())
    }

    fn forwarded_client<B>(&self, request: &Request<B>) -> Result<Client, StatusCode> {
        static WARNING: Throttle = Throttle::new();
        let clients = &self.shared().clients;
        match forwarded::client_address(request.headers()) {
            Some(address) if clients.denies(address) => Err(StatusCode::FORBIDDEN),
            Some(address) => Ok(clients.identify(address, self.limits())),
            None => {
                if WARNING.is_due() {
                    tracing::warn!(
                        "a load balancer's X-Forwarded-For is missing or is not an address; \
                         all such requests share one client's allowance"
                    );
                }
                Ok(clients.anonymous(self.client.address()))
            }
        }
    }

    fn check_client(&mut self) {
        if self.transport().is_internal() {
            return;
        }
        if self.shared().clients.denies(self.client.address()) {
            return self.close(CloseReason::Denied);
        }
        // A balancer's connections carry many clients, whose requests are limited one by one.
        if !self.is_balancer() {
            self.is_counted = true;
            if !self.client.add_connection(self.limits()) {
                self.release_client();
                self.close(CloseReason::Shed);
            }
        }
    }

    fn release_client(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.client.remove_connection();
        }
    }

    /// Takes up new settings as if the connection had just been opened under them.
    fn reload(&mut self) {
        self.settings = self.frontend.settings.load_full();
        self.entry.set_idle_timeout(self.settings.listener.idle_timeout);
        self.set_client_address(self.client.address());
        self.check_client();
        self.client.set_active(self.is_counted && !self.is_closing());
        self.check_by(Instant::now());
    }

    fn count_query(&mut self, now: Instant) {
        self.queries += 1;
        self.request_deadline = None;
        let first = self.first_and_last_query.map_or(now, |(first, _)| first);
        self.first_and_last_query = Some((first, now));
        if self.settings.listener.max_queries.is_some_and(|max| self.queries >= max.get()) {
            self.close(CloseReason::MaxQueries);
        }
    }

    fn fail_setup(&mut self, failure: SetupFailure) {
        if let Some(metrics) = &self.frontend.metrics {
            metrics.count_failure(failure);
        }
        let is_shed = failure == SetupFailure::Shed;
        self.close_reason = Some(if is_shed { CloseReason::Shed } else { CloseReason::Handshake });
    }

    fn close_for_shutdown(&mut self) {
        // A client that connected just before a restart gets to ask its first query.
        let grace = self.opened + FIRST_QUERY_GRACE;
        if self.queries == 0 && grace > Instant::now() {
            self.check_by(grace);
        } else {
            self.close(CloseReason::Shutdown);
        }
    }

    fn check_deadlines(&mut self, is_busy: bool) {
        let now = Instant::now();
        match self.next_deadline(is_busy, now) {
            (deadline, reason) if deadline <= now => self.close(reason),
            (deadline, _) => self.timer.as_mut().reset(deadline),
        }
    }

    fn next_deadline(&self, is_busy: bool, now: Instant) -> (Instant, CloseReason) {
        let listener = &self.settings.listener;
        // The extra millisecond keeps an idle timeout of zero from closing a busy connection.
        let idle_since = if is_busy { now + Duration::from_millis(1) } else { self.last_active };
        let others = [
            Some((idle_since + listener.idle_timeout, CloseReason::Idle)),
            self.request_deadline.map(|deadline| (deadline, CloseReason::Slow)),
            self.stall.map(|stall| (stall.deadline, CloseReason::Slow)),
        ];
        let max_age = (self.opened + listener.max_age, CloseReason::MaxAge);
        let earlier = |a, b| std::cmp::min_by_key(a, b, |(deadline, _): &(Instant, _)| *deadline);
        others.into_iter().flatten().fold(max_age, earlier)
    }

    /// Makes sure that the timer fires no later than `deadline`.
    fn check_by(&mut self, deadline: Instant) {
        if !self.is_closing() && deadline < self.timer.deadline() {
            self.timer.as_mut().reset(deadline);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared().registry.remove(&self.entry);
        self.release_client();
        let Some(metrics) = &self.frontend.metrics else { return };
        let reason = self.close_reason.unwrap_or(CloseReason::Client);
        let age = self.opened.elapsed();
        metrics.count_closed(reason, self.queries, age);
        if let Some(log) = self.shared().log.as_ref().filter(|_| !self.transport().is_internal()) {
            let active =
                self.first_and_last_query.map_or(Duration::ZERO, |(first, last)| last - first);
            let transport = self.transport();
            log.write(&Record { transport, reason, queries: self.queries, active, age });
        }
    }
}

fn report_full(frontend: &Frontend, client: &Client) {
    static WARNING: Throttle = Throttle::new();
    frontend.shared.clients.note_refusal(client.address(), Refusal::Full);
    if let Some(metrics) = &frontend.metrics {
        metrics.count_closed(CloseReason::Shed, 0, Duration::ZERO);
    }
    if WARNING.is_due() {
        tracing::warn!(
            "refusing connections; raise max-connections, max-memory or the limit on open files"
        );
    }
}

/// A connection that ends for one of these reasons does not get to finish its queries.
fn is_urgent(reason: CloseReason) -> bool {
    use CloseReason::{Denied, Evicted, Resets, Slow};
    matches!(reason, Evicted | Slow | Resets | Denied)
}

/// Longer than any answer takes.
const CLOSING_TIME: Duration = Duration::from_secs(6);
const URGENT_CLOSING_TIME: Duration = Duration::from_millis(100);
const FIRST_QUERY_GRACE: Duration = Duration::from_secs(1);
/// A source that is kept out after a flood waits this long for its refusal, so that it cannot try
/// again in a tight loop.
const RESTRICTED_DELAY: Duration = Duration::from_millis(250);
