//! The metrics of queries and connections, and the values of their labels.

use std::sync::LazyLock;
use std::time::Duration;

use oblique_service::metrics::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, SplitHistogram, counters,
    durations, gauges, histograms,
};
use oblique_tls::HandshakeError;
use oblique_wire::{Header, Rcode};
use tokio::time::Instant;

/// How a client reached us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the transports' usual names")]
pub enum Transport {
    Udp,
    Tcp,
    Dot,
    Doh,
    Odoh,
    Doq,
    Doh3,
    /// DoH inside Oblivious HTTP.
    Ohttp,
    /// HTTP/3 connections to a proxy.
    Odoh3,
    /// Connections for key operations, between a fleet's own machines.
    Keys,
    /// Connections for `/metrics` and the like, which are not counted.
    Admin,
}

impl Transport {
    /// Counts `reply`, a DNS message that answers a query which was read at `started`.
    pub fn count_reply(self, reply: &[u8], started: Instant) {
        let Some(metrics) = QUERIES.get(self as usize) else { return };
        let rcode = Header::parse(reply).unwrap_or_default().rcode();
        metrics.by_rcode[usize::from(rcode.0).min(RCODE_LABELS - 1)].inc();
        metrics.durations.observe(started.elapsed().as_secs_f64());
    }

    pub(crate) fn label(self) -> &'static str {
        ["udp", "tcp", "dot", "doh", "odoh", "doq", "doh3", "ohttp", "odoh3", "keys", "admin"]
            [self as usize]
    }

    /// Whether it carries HTTP, and not bare DNS messages.
    pub(crate) fn is_http(self) -> bool {
        !matches!(self, Self::Udp | Self::Tcp | Self::Dot | Self::Doq)
    }

    pub(crate) fn is_on_udp(self) -> bool {
        matches!(self, Self::Udp | Self::Doq | Self::Doh3 | Self::Odoh3)
    }

    /// The operator's own machines and monitors are never denied, limited or shed.
    pub(crate) fn is_internal(self) -> bool {
        matches!(self, Self::Keys | Self::Admin)
    }
}

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloseReason {
    Client,
    Handshake,
    Idle,
    MaxAge,
    MaxQueries,
    Shutdown,
    Shed,
    Evicted,
    Slow,
    Resets,
    Denied,
}

impl CloseReason {
    const LABELS: [&str; 11] = [
        "client",
        "handshake",
        "idle",
        "max_age",
        "max_queries",
        "shutdown",
        "shed",
        "evicted",
        "slow",
        "resets",
        "denied",
    ];

    pub(crate) fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}

/// Why a connection was not set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetupFailure {
    Timeout,
    Closed,
    Protocol,
    Alert,
    Signature,
    ProxyHeader,
    Shed,
}

impl SetupFailure {
    const LABELS: [&str; 7] =
        ["timeout", "closed", "protocol", "alert", "signature", "proxy_header", "shed"];
}

impl From<HandshakeError> for SetupFailure {
    fn from(error: HandshakeError) -> Self {
        match error {
            HandshakeError::Closed => Self::Closed,
            HandshakeError::Protocol => Self::Protocol,
            HandshakeError::Alert => Self::Alert,
            HandshakeError::Signature => Self::Signature,
        }
    }
}

/// Why a query or a connection is turned away.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    ClientRate,
    ClientConnections,
    Full,
    OverloadHandshake,
    OverloadQuery,
    Token,
    Denied,
    NotAllowed,
    UnprovenBytes,
}

impl Refusal {
    const LABELS: [&str; 9] = [
        "client_rate",
        "client_connections",
        "full",
        "overload_handshake",
        "overload_query",
        "token",
        "denied",
        "not_allowed",
        "unproven_bytes",
    ];
}

pub(crate) fn count_refusal(refusal: Refusal) {
    REFUSALS[refusal as usize].inc();
}

/// Returns how much work has been turned away for want of room, as against by policy.
pub(crate) fn shed_for_overload() -> u64 {
    let reasons = [Refusal::Full, Refusal::OverloadHandshake, Refusal::OverloadQuery];
    reasons.iter().map(|reason| REFUSALS[*reason as usize].get()).sum()
}

pub(crate) fn queries_answered() -> u64 {
    let transports = LazyLock::get(&QUERIES).into_iter().flatten();
    transports.flat_map(|metrics| &metrics.by_rcode).map(IntCounter::get).sum()
}

pub(crate) fn observe_lag(lag: Duration) {
    LAG.observe(lag.as_secs_f64());
}

/// Exports the series that every daemon has at zero, so that an alert sees their first event.
pub(crate) fn register_server() {
    LazyLock::force(&REFUSALS);
    LazyLock::force(&LAG);
}

/// The same for a daemon that answers DNS.
pub(crate) fn register_queries() {
    LazyLock::force(&QUERIES);
    LazyLock::force(&EXTENDED_ERRORS);
}

/// One transport's share of the connection metrics.
pub(crate) struct ConnectionMetrics {
    open: IntGauge,
    full_handshakes: IntCounter,
    resumed_handshakes: IntCounter,
    handshake_durations: SplitHistogram,
    failures: [IntCounter; SetupFailure::LABELS.len()],
    closed: [IntCounter; CloseReason::LABELS.len()],
    queries: SplitHistogram,
    ages: SplitHistogram,
}

impl ConnectionMetrics {
    pub(crate) fn new(transport: Transport) -> Self {
        let label = transport.label();
        let all = &*CONNECTIONS;
        Self {
            open: all.open.with_label_values(&[label]),
            full_handshakes: all.handshakes.with_label_values(&[label, "full"]),
            resumed_handshakes: all.handshakes.with_label_values(&[label, "resumed"]),
            handshake_durations: all.handshake_durations.with_label_values(&[label]).into(),
            failures: SetupFailure::LABELS.map(|why| all.failures.with_label_values(&[label, why])),
            closed: CloseReason::LABELS.map(|why| all.closed.with_label_values(&[label, why])),
            queries: all.queries.with_label_values(&[label]).into(),
            ages: all.ages.with_label_values(&[label]).into(),
        }
    }

    pub(crate) fn count_opened(&self) {
        self.open.inc();
    }

    pub(crate) fn count_handshake(&self, is_resumed: bool, duration: Duration) {
        let counter = if is_resumed { &self.resumed_handshakes } else { &self.full_handshakes };
        counter.inc();
        self.handshake_durations.observe(duration.as_secs_f64());
    }

    pub(crate) fn count_failure(&self, failure: SetupFailure) {
        self.failures[failure as usize].inc();
    }

    pub(crate) fn count_closed(&self, reason: CloseReason, queries: u64, age: Duration) {
        self.open.dec();
        self.closed[reason as usize].inc();
        if !matches!(reason, CloseReason::Shed | CloseReason::Handshake | CloseReason::Denied) {
            self.queries.observe(queries as f64);
            self.ages.observe(age.as_secs_f64());
        }
    }
}

struct ConnectionFamilies {
    open: IntGaugeVec,
    handshakes: IntCounterVec,
    handshake_durations: HistogramVec,
    failures: IntCounterVec,
    closed: IntCounterVec,
    queries: HistogramVec,
    ages: HistogramVec,
}

struct QueryMetrics {
    by_rcode: [IntCounter; RCODE_LABELS],
    durations: SplitHistogram,
}

static CONNECTIONS: LazyLock<ConnectionFamilies> = LazyLock::new(|| ConnectionFamilies {
    open: gauges("oblique_connections_open", "Open connections.", &["transport"]),
    handshakes: counters(
        "oblique_handshakes_total",
        "TLS handshakes completed.",
        &["transport", "kind"],
    ),
    handshake_durations: durations(
        "oblique_handshake_duration_seconds",
        "From accepting a connection to the end of its handshake.",
        &["transport"],
    ),
    failures: counters(
        "oblique_handshake_failures_total",
        "Handshakes that failed.",
        &["transport", "reason"],
    ),
    closed: counters(
        "oblique_connections_closed_total",
        "Connections closed.",
        &["transport", "reason"],
    ),
    queries: histograms(
        "oblique_connection_queries",
        "Queries that a connection carried.",
        &["transport"],
        &[0.0, 1.0, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0, 1e3, 1e4],
    ),
    ages: histograms(
        "oblique_connection_age_seconds",
        "A connection's age when it closed.",
        &["transport"],
        &[0.1, 1.0, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, 3600.0],
    ),
});

/// Counts an answer that carries an Extended DNS Error (RFC 8914).
pub(crate) fn count_extended_error(code: u16) {
    EXTENDED_ERRORS[usize::from(code).min(EXTENDED_ERRORS.len() - 1)].inc();
}

/// One for each code from 0 to 30, and the last for all others, which an upstream may make up.
static EXTENDED_ERRORS: LazyLock<Vec<IntCounter>> = LazyLock::new(|| {
    let counts =
        counters("oblique_extended_errors_total", "Answers with an Extended DNS Error.", &["code"]);
    let labels = (0..=30).map(|code| code.to_string()).chain(["other".to_owned()]);
    labels.map(|label| counts.with_label_values(&[label])).collect()
});

/// In the order of [`Transport`], for those that carry DNS.
static QUERIES: LazyLock<[QueryMetrics; 8]> = LazyLock::new(|| {
    use Transport::{Doh, Doh3, Doq, Dot, Odoh, Ohttp, Tcp, Udp};
    let counts =
        counters("oblique_queries_total", "DNS queries answered.", &["transport", "rcode"]);
    let durations = durations(
        "oblique_query_duration_seconds",
        "From reading a query to its answer.",
        &["transport"],
    );
    [Udp, Tcp, Dot, Doh, Odoh, Doq, Doh3, Ohttp].map(Transport::label).map(|label| QueryMetrics {
        by_rcode: std::array::from_fn(|code| {
            counts.with_label_values(&[label, Rcode(code as u8).mnemonic()])
        }),
        durations: durations.with_label_values(&[label]).into(),
    })
});

/// Returns how often a client has been turned away for who it is.
pub(crate) fn not_allowed() -> u64 {
    REFUSALS[Refusal::NotAllowed as usize].get()
}

static REFUSALS: LazyLock<[IntCounter; Refusal::LABELS.len()]> = LazyLock::new(|| {
    let family =
        counters("oblique_shed_total", "Connections and queries turned away.", &["reason"]);
    Refusal::LABELS.map(|reason| family.with_label_values(&[reason]))
});

static LAG: LazyLock<SplitHistogram> = LazyLock::new(|| {
    durations("oblique_event_loop_lag_seconds", "How long a turn of the event loop took.", &[])
        .with_label_values::<&str>(&[])
        .into()
});

/// The seven codes that have names, and one label for all others.
const RCODE_LABELS: usize = 8;
