use std::sync::LazyLock;

use oblique_service::metrics::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, counters, gauges,
};
use oblique_wire::Rcode;

/// How a client reached us, as metrics label it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the transports' usual names")]
pub enum Transport {
    Udp,
    Tcp,
    Dot,
    Doh,
    Odoh,
    /// Connections for key operations, between our own machines.
    Keys,
    /// Connections for `/metrics`, which are not counted.
    Admin,
}

impl Transport {
    /// Counts a reply to a query.
    pub fn count(self, rcode: Rcode) {
        if let Some(by_rcode) = QUERIES.get(self as usize) {
            by_rcode[usize::from(rcode.0).min(by_rcode.len() - 1)].inc();
        }
    }

    pub(super) fn label(self) -> &'static str {
        ["udp", "tcp", "dot", "doh", "odoh", "keys", "admin"][self as usize]
    }
}

/// One listener's share of the connection metrics.
pub(super) struct ConnectionMetrics {
    transport: Transport,
    pub(super) open: IntGauge,
    pub(super) full_handshakes: IntCounter,
    pub(super) resumed_handshakes: IntCounter,
}

impl ConnectionMetrics {
    pub(super) fn new(transport: Transport) -> Option<Self> {
        let label = transport.label();
        (transport != Transport::Admin).then(|| Self {
            transport,
            open: OPEN.with_label_values(&[label]),
            full_handshakes: HANDSHAKES.with_label_values(&[label, "full"]),
            resumed_handshakes: HANDSHAKES.with_label_values(&[label, "resumed"]),
        })
    }

    pub(super) fn closed(&self, reason: &'static str) {
        CLOSED.with_label_values(&[self.transport.label(), reason]).inc();
    }
}

pub(super) static QUERIES: LazyLock<[[IntCounter; 8]; 5]> = LazyLock::new(|| {
    use Transport::{Doh, Dot, Odoh, Tcp, Udp};
    let family =
        counters("oblique_queries_total", "DNS queries answered.", &["transport", "rcode"]);
    [Udp, Tcp, Dot, Doh, Odoh].map(|transport| {
        std::array::from_fn(|code| {
            family.with_label_values(&[transport.label(), Rcode(code as u8).mnemonic()])
        })
    })
});
static OPEN: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauges("oblique_connections_open", "Open connections.", &["transport"]));
static HANDSHAKES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("oblique_handshakes_total", "TLS handshakes completed.", &["transport", "kind"])
});
static CLOSED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("oblique_connections_closed_total", "Connections closed.", &["transport", "reason"])
});
