//! One route: a proxy and a target, or a server that is asked directly.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ipnet::IpNet;
use oblique_odoh::Protocol;
use oblique_odoh_client::{Cause, Hop, Route as OdohRoute, RouteError};
use oblique_service::Throttle;
use oblique_service::metrics::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, counters, durations,
};
use oblique_upstream::{Connector, Error, Upstream};
use oblique_wire::{Answer, ExtendedError, Name, Question, RecordType};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::health::Health;

pub(crate) struct Route {
    kind: RouteKind,
    label: String,
    health: Mutex<Health>,
    last_failure: Mutex<Option<String>>,
    /// Wakes the task that sends probes.
    probe_wanted: Arc<Notify>,
    probe_finished: Notify,
    warning: Throttle,
    has_warned: AtomicBool,
    /// Its last probe failed on the dates of a certificate.
    is_clock_failure: AtomicBool,
    latencies: Histogram,
    failures: IntCounter,
}

pub(super) enum RouteKind {
    Oblivious {
        route: OdohRoute,
        /// The target's network, if the proxy's address is looked up and must not lie in it.
        target_network: Option<IpNet>,
    },
    Direct(Box<Upstream>),
}

/// Why a route gave no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failed {
    #[error(transparent)]
    Oblivious(#[from] RouteError),
    #[error("server {0}: {1}")]
    Direct(String, Error),
    #[error(
        "the proxy's address is next to the target's, so one operator may run both; choose others, or set allow-same-operator"
    )]
    SameNetwork,
}

impl Route {
    pub(super) fn new(kind: RouteKind, probe_wanted: Arc<Notify>) -> Self {
        let label = match &kind {
            RouteKind::Oblivious { route, .. } => {
                let path = route.path();
                let (target, proxy) = (path.target().authority(), path.first_hop().authority());
                match path.protocol() {
                    Protocol::Odoh => format!("{target} via {proxy}"),
                    Protocol::Ohttp => format!("{target} via {proxy} (OHTTP)"),
                }
            }
            RouteKind::Direct(server) => {
                format!("{}://{}", server.url().scheme, server.url().authority())
            }
        };
        Self {
            kind,
            latencies: LATENCIES.with_label_values(&[&label]),
            failures: FAILURES.with_label_values(&[&label]),
            label,
            health: Mutex::default(),
            last_failure: Mutex::default(),
            probe_wanted,
            probe_finished: Notify::new(),
            warning: Throttle::new(),
            has_warned: AtomicBool::new(false),
            is_clock_failure: AtomicBool::new(false),
        }
    }

    pub(crate) fn label(&self) -> &str {
        &self.label
    }

    /// Returns the path at which the target or the server takes the queries.
    pub(super) fn query_path(&self) -> &str {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => &route.path().target().path,
            RouteKind::Direct(server) => &server.url().path,
        }
    }

    pub(crate) fn health(&self) -> Health {
        *self.health.lock()
    }

    pub(crate) fn last_failure(&self) -> Option<String> {
        self.last_failure.lock().clone()
    }

    pub(super) fn is_down_for_dates(&self) -> bool {
        self.health().is_down() && self.is_clock_failure.load(Relaxed)
    }

    pub(crate) fn oblivious(&self) -> Option<&OdohRoute> {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => Some(route),
            RouteKind::Direct(_) => None,
        }
    }

    /// Returns the connector of its first hop.
    pub(crate) fn connector(&self) -> &Connector {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => route.pool().connector(),
            RouteKind::Direct(server) => server.pool().connector(),
        }
    }

    /// Lengthens a wait if the route leads through a first hop.
    pub(crate) fn stretch(&self, wait: Duration) -> Duration {
        self.connector().dialer().stretch(wait)
    }

    /// Moves to a new SOCKS login and a new connection, after about `interval` each time.
    pub(super) async fn keep_rotating(self: Arc<Self>, interval: Duration) {
        loop {
            // Routes that moved at the same moment could be matched.
            sleep(interval.max(MIN_ROTATION).mul_f64(rand::random_range(0.5..1.0))).await;
            match &self.kind {
                RouteKind::Oblivious { route, .. } => route.pool().renew().await,
                RouteKind::Direct(server) => server.pool().renew().await,
            }
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => route.pool().is_connected(),
            RouteKind::Direct(server) => server.pool().is_connected(),
        }
    }

    /// Connects to its first hop, unless it is connected.
    pub(crate) async fn connect(&self) -> Result<(), Error> {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => route.pool().warm().await,
            RouteKind::Direct(server) => server.pool().warm().await,
        }
    }

    pub(crate) async fn ask(
        &self,
        question: &Question,
        deadline: Instant,
    ) -> Result<Answer, ExtendedError> {
        let started = Instant::now();
        match self.exchange(question, deadline).await {
            Ok(answer) => {
                self.latencies.observe(started.elapsed().as_secs_f64());
                self.health.lock().record_answer(Instant::now());
                self.log_recovery();
                Ok(answer)
            }
            Err(error) => {
                self.failures.inc();
                // A route that is answering other queries needs no probe.
                let halfway = started + started.elapsed() / 2;
                self.record_unless_answered_since(halfway, Health::record_failed_query);
                Err(ExtendedError::new(ExtendedError::NETWORK_ERROR, error.to_string()))
            }
        }
    }

    /// Records that another route has answered a query that was sent here first.
    pub(super) fn record_overtaken(&self, query_started: Instant) {
        self.record_unless_answered_since(query_started, Health::record_overtaken);
    }

    /// Records that a query is still waiting.
    pub(super) fn record_silence(&self, query_started: Instant) {
        self.record_unless_answered_since(query_started, Health::record_silence);
    }

    /// Waits until no probe that a query has called for is outstanding.
    pub(super) async fn wait_for_verdict(&self) {
        let finished = self.probe_finished.notified();
        if self.health().wants_probe {
            finished.await;
        }
    }

    /// Times a name that every resolver answers by itself.
    pub(super) async fn probe(&self) {
        if !self.warm().await {
            return;
        }
        let started = Instant::now();
        let question = Question::new(Name::localhost(), RecordType::A);
        match self.exchange(&question, started + self.stretch(PROBE_TIMEOUT)).await {
            Ok(_) => {
                self.health.lock().record_good_probe(started.elapsed(), Instant::now());
                self.probe_finished.notify_waiters();
                self.log_recovery();
            }
            Err(error) => self.fail_probe(started, true, &error),
        }
    }

    /// Connects and learns the key, unless that is done, and says whether both worked. A failure
    /// counts as a failed probe, since no name is involved.
    pub(super) async fn warm(&self) -> bool {
        let started = Instant::now();
        // A check opens a tunnel while the connection is made. A route that is down is spared that.
        if let Some(route) = self.oblivious()
            && !self.health().is_down()
            && self.check_networks().await.is_ok()
        {
            route.start_check();
        }
        if let Err(error) = self.connect().await {
            self.fail_probe(started, false, &self.blame_first_hop(error));
            return false;
        }
        let learnt = async {
            self.check_networks().await?;
            if let Some(route) = self.oblivious() {
                route.key().await?;
            }
            Ok(())
        };
        learnt.await.inspect_err(|error| self.fail_probe(started, true, error)).is_ok()
    }

    /// Forgets its connections, tickets and measurements.
    pub(super) fn reset(&self, slept: Duration) {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => route.reset(slept),
            RouteKind::Direct(server) => server.pool().reset(),
        }
        *self.health.lock() = Health::default();
    }

    /// Fails if the proxy's address, once it is known, turns out to be next to the target's.
    pub(crate) async fn check_networks(&self) -> Result<(), Failed> {
        let RouteKind::Oblivious { target_network: Some(network), .. } = &self.kind else {
            return Ok(());
        };
        let addresses = Box::pin(self.connector().addresses()).await;
        let addresses = addresses.map_err(|error| self.blame_first_hop(error))?;
        if addresses.iter().any(|address| network.contains(address)) {
            return Err(Failed::SameNetwork);
        }
        Ok(())
    }

    async fn exchange(&self, question: &Question, deadline: Instant) -> Result<Answer, Failed> {
        match &self.kind {
            RouteKind::Oblivious { route, .. } => {
                let asking = async {
                    self.check_networks().await?;
                    let (answer, _) = route.ask(question).await?;
                    Ok(answer)
                };
                timeout_at(deadline, asking).await.unwrap_or_else(|_| Err(route.timed_out().into()))
            }
            RouteKind::Direct(server) => {
                let asked = timeout_at(deadline, server.ask(question)).await;
                asked.unwrap_or(Err(Error::Timeout)).map_err(|error| self.blame_first_hop(error))
            }
        }
    }

    fn record_unless_answered_since(&self, then: Instant, record: fn(&mut Health)) {
        let mut health = self.health.lock();
        if !health.has_answered_since(then) {
            record(&mut health);
            self.probe_wanted.notify_one();
        }
    }

    fn fail_probe(&self, started: Instant, reached: bool, error: &Failed) {
        *self.last_failure.lock() = Some(error.to_string());
        let is_clock_failure = matches!(
            error,
            Failed::Direct(_, Error::Clock(_))
                | Failed::Oblivious(RouteError { cause: Cause::Transport(Error::Clock(_)), .. })
        );
        self.is_clock_failure.store(is_clock_failure, Relaxed);
        self.health.lock().record_failed_probe(started, reached, Instant::now());
        self.probe_finished.notify_waiters();
        if self.health().is_down() && self.warning.is_due() {
            self.has_warned.store(true, Relaxed);
            tracing::warn!(route = self.label, "{error}");
        }
    }

    fn log_recovery(&self) {
        if self.has_warned.swap(false, Relaxed) {
            tracing::info!(route = self.label, "the route works again");
        }
    }

    fn blame_first_hop(&self, error: Error) -> Failed {
        match self.oblivious() {
            Some(route) => route.path().blame(Hop::Proxy, error).into(),
            None => Failed::Direct(self.label.clone(), error),
        }
    }
}

static LATENCIES: LazyLock<HistogramVec> = LazyLock::new(|| {
    durations("oblique_route_duration_seconds", "Answered queries' time on a route.", &["route"])
});
static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("oblique_route_failures_total", "Queries that a route failed.", &["route"])
});

/// A probe that a query's silence has started ends before that query's own deadline.
const PROBE_TIMEOUT: Duration = Duration::from_millis(2100);
const MIN_ROTATION: Duration = Duration::from_secs(1);
