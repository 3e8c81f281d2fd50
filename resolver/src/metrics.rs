//! The resolver's Prometheus metrics. No label comes from a query.

use std::sync::LazyLock;

use oblique_service::metrics::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, counters, durations, gauge,
    gauges,
};

pub(crate) struct Metrics {
    pub(crate) cache_hits: IntCounter,
    pub(crate) cache_misses: IntCounter,
    pub(crate) cache_bytes: IntGauge,
    pub(crate) cache_evictions: IntCounter,
    pub(crate) stale_answers: IntCounter,
    pub(crate) lookups_in_flight: IntGauge,
    pub(crate) limited_lookups: IntCounter,
    pub(crate) defended_zones: IntGauge,
    pub(crate) flood_refusals: IntCounter,
    pub(crate) validations: Validations,
    pub(crate) negative_anchors: IntGauge,
    pub(crate) root_negative_anchor: IntGauge,
    pub(crate) local_root_expiry: IntGauge,
    pub(crate) policy_zones: PolicyZoneMetrics,
    pub(crate) iterative_queries: IntCounter,
    pub(crate) upstream_queries: IntCounterVec,
    pub(crate) upstream_durations: HistogramVec,
}

/// Each has the label `zone`, whose value comes from the config.
pub(crate) struct PolicyZoneMetrics {
    pub(crate) hits: IntCounterVec,
    pub(crate) rules: IntGaugeVec,
    pub(crate) age: IntGaugeVec,
    pub(crate) failing: IntGaugeVec,
}

/// Lookups, by what validation made of them.
pub(crate) struct Validations {
    pub(crate) secure: IntCounter,
    pub(crate) insecure: IntCounter,
    pub(crate) bogus: IntCounter,
    pub(crate) negative_anchor: IntCounter,
}

/// Every series whose labels are known exists from the start, so that its first event shows as an
/// increase.
pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let lookups =
        counters("oblique_cache_lookups_total", "Questions put to the cache.", &["result"]);
    let validations = counters(
        "oblique_dnssec_validations_total",
        "Lookups, by what validation made of them.",
        &["result"],
    );
    Metrics {
        cache_hits: lookups.with_label_values(&["hit"]),
        cache_misses: lookups.with_label_values(&["miss"]),
        cache_bytes: gauge("oblique_cache_bytes", "Memory that cached answers take."),
        cache_evictions: counter(
            "oblique_cache_evictions_total",
            "Answers that were dropped for lack of room before they expired.",
        ),
        stale_answers: counter(
            "oblique_stale_answers_total",
            "Expired answers that stood in for a failure.",
        ),
        lookups_in_flight: gauge("oblique_lookups_in_flight", "Lookups that are under way."),
        limited_lookups: counter(
            "oblique_limited_lookups_total",
            "Lookups that a zone's limit has stopped.",
        ),
        defended_zones: gauge(
            "oblique_defended_zones",
            "Zones whose heaviest sources the defence against floods limits.",
        ),
        flood_refusals: counter(
            "oblique_flood_refusals_total",
            "Lookups that the defence against floods has stopped.",
        ),
        validations: Validations {
            secure: validations.with_label_values(&["secure"]),
            insecure: validations.with_label_values(&["insecure"]),
            bogus: validations.with_label_values(&["bogus"]),
            negative_anchor: validations.with_label_values(&["negative_anchor"]),
        },
        negative_anchors: gauge("oblique_negative_trust_anchors", "Zones that are not validated."),
        root_negative_anchor: gauge(
            "oblique_root_negative_anchor",
            "Whether a negative trust anchor covers every name.",
        ),
        local_root_expiry: gauge(
            "oblique_local_root_expiry_timestamp_seconds",
            "When the local root zone expires; zero if there is none.",
        ),
        policy_zones: PolicyZoneMetrics {
            hits: counters(
                "oblique_policy_zone_hits_total",
                "Answers that a policy zone has changed.",
                &["zone"],
            ),
            rules: gauges("oblique_policy_zone_rules", "Rules that are in force.", &["zone"]),
            age: gauges(
                "oblique_policy_zone_age_seconds",
                "The time since its source gave or confirmed the zone.",
                &["zone"],
            ),
            failing: gauges(
                "oblique_policy_zone_failing",
                "Whether the last attempt to read or fetch the zone failed.",
                &["zone"],
            ),
        },
        iterative_queries: counter(
            "oblique_iterative_queries_total",
            "Queries sent to authoritative servers.",
        ),
        upstream_queries: counters(
            "oblique_upstream_queries_total",
            "Queries sent to other DNS servers.",
            &["upstream", "status"],
        ),
        upstream_durations: durations(
            "oblique_upstream_duration_seconds",
            "What their replies took.",
            &["upstream"],
        ),
    }
});

fn counter(name: &str, help: &str) -> IntCounter {
    counters(name, help, &[]).with_label_values::<&str>(&[])
}
