//! The proxy's metrics. No label holds anything that a client chose.

use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use oblique_service::metrics::{
    HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, SplitHistogram, counters, durations,
    gauges,
};
use oblique_upstream::Error;

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Query,
    KeyList,
    Tunnel,
}

/// The series of one target.
pub(crate) struct TargetMetrics {
    label: String,
    durations: SplitHistogram,
    successes: IntCounter,
}

/// Exports the known series at zero, so that an alert sees their first event.
pub(crate) fn register() {
    for kind in KINDS {
        for result in OWN_RESULTS.iter().chain(&TARGET_ERRORS) {
            REQUESTS.with_label_values(&[kind, result]);
        }
    }
    REQUESTS.with_label_values(&["query", "other_key"]);
    for class in &STATUS_CLASSES[1..] {
        SITE_REQUESTS.with_label_values(&[class]);
    }
    LazyLock::force(&TARGET_UP);
}

pub(crate) fn count_request(kind: Kind, result: &str) {
    REQUESTS.with_label_values(&[KINDS[kind as usize], result]).inc();
}

/// The two commonest results are counted without looking their labels up.
pub(crate) fn count_relayed() {
    static RELAYED: LazyLock<IntCounter> =
        LazyLock::new(|| REQUESTS.with_label_values(&["query", "ok"]));
    RELAYED.inc();
}

pub(crate) fn count_shed() {
    static SHED: LazyLock<IntCounter> =
        LazyLock::new(|| REQUESTS.with_label_values(&["query", Error::Overloaded.token()]));
    SHED.inc();
}

/// There is no label for the site, which would undo ECH for whoever reads the metrics.
pub(crate) fn count_site_request(status: StatusCode) {
    SITE_REQUESTS.with_label_values(&[status_class(status)]).inc();
}

/// Replaces the series of `oblique_proxy_target_up`, so that a target which a reload has dropped
/// raises no alert.
pub(crate) fn set_targets_up(targets: impl Iterator<Item = (String, bool)>) {
    TARGET_UP.reset();
    for (label, is_up) in targets {
        TARGET_UP.with_label_values(&[label]).set(is_up.into());
    }
}

impl TargetMetrics {
    pub(crate) fn new(label: String) -> Self {
        for status in STATUS_CLASSES[2..].iter().chain(&TARGET_ERRORS) {
            TARGET_REQUESTS.with_label_values(&[label.as_str(), status]);
        }
        Self {
            durations: TARGET_DURATIONS.with_label_values(&[&label]).into(),
            successes: TARGET_REQUESTS.with_label_values(&[label.as_str(), "2xx"]),
            label,
        }
    }

    pub(crate) fn count(&self, outcome: Result<StatusCode, &Error>, duration: Duration) {
        let status = match outcome {
            Ok(status) if status.is_success() => {
                self.successes.inc();
                return self.durations.observe(duration.as_secs_f64());
            }
            Ok(status) => status_class(status),
            Err(error) => error.token(),
        };
        TARGET_REQUESTS.with_label_values(&[self.label.as_str(), status]).inc();
    }
}

fn status_class(status: StatusCode) -> &'static str {
    STATUS_CLASSES[usize::from(status.as_u16() / 100).clamp(1, 5) - 1]
}

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("oblique_proxy_requests_total", "Queries and other requests.", &["kind", "result"])
});
static TARGET_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let labels = ["target", "status"];
    counters("oblique_proxy_target_requests_total", "Requests sent to targets.", &labels)
});
static TARGET_DURATIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    durations("oblique_proxy_target_duration_seconds", "What a target's answer took.", &["target"])
});
static TARGET_UP: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauges("oblique_proxy_target_up", "Zero while a listed target fails its probes.", &["target"])
});
static SITE_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("oblique_site_requests_total", "Requests for fronted sites.", &["status"])
});

const KINDS: [&str; 3] = ["query", "key_list", "tunnel"];
const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const OWN_RESULTS: [&str; 3] = ["ok", "target_refused", "http_request_error"];
/// The error types of RFC 9209 that a request to a target can end in.
const TARGET_ERRORS: [&str; 12] = [
    "dns_error",
    "http_request_denied",
    "connection_refused",
    "destination_ip_unroutable",
    "connection_timeout",
    "tls_certificate_error",
    "tls_protocol_error",
    "connection_terminated",
    "http_response_timeout",
    "connection_limit_reached",
    "http_response_body_size",
    "http_protocol_error",
];
