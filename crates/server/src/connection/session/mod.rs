//! The life of one connection, whatever its protocol: its start, its state and its end.

mod admission;
mod deadlines;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use oblique_service::Throttle;
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, Sleep, sleep_until};

use super::log::Record;
use super::registry::Entry;
use super::{Frontend, Settings, Shared};
use crate::clients::{Client, Seat};
use crate::metrics::{CloseReason, Refusal, SetupFailure, Transport};
use crate::overload::Batching;
use crate::settings::Limits;
pub(crate) use deadlines::Phase;
use deadlines::Stall;

/// A protocol's task reports what its connection does to this, and asks it when to close.
pub(crate) struct Session {
    frontend: Arc<Frontend>,
    settings: Arc<Settings>,
    entry: Arc<Entry>,
    client: Client,
    _seat: Option<Seat>,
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

impl Session {
    /// Returns `None` if the server is full.
    pub(crate) fn new(frontend: Arc<Frontend>, client: Client, seat: Option<Seat>) -> Option<Self> {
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
            _seat: seat,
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

    pub(crate) fn note_handshake(&self, is_resumed: bool) {
        if let Some(metrics) = &self.frontend.metrics {
            metrics.count_handshake(is_resumed, self.opened.elapsed());
        }
    }

    pub(crate) fn set_certificate(&mut self, certificate: Option<&CertificateDer<'static>>) {
        self.certificate = certificate.cloned().map(Arc::new);
    }

    /// Returns whether the socket is to be left alone in this turn. See [`Batching`].
    pub(crate) fn is_io_paused(&mut self, cx: &mut Context<'_>) -> bool {
        !self.is_closing() && self.batching.is_paused(|| self.client.take_backlog(), cx)
    }

    fn shared(&self) -> &Shared {
        &self.frontend.shared
    }

    fn fail_setup(&mut self, failure: SetupFailure) {
        if let Some(metrics) = &self.frontend.metrics {
            metrics.count_failure(failure);
        }
        let is_shed = failure == SetupFailure::Shed;
        self.close_reason = Some(if is_shed { CloseReason::Shed } else { CloseReason::Handshake });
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
