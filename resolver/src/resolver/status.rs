//! The resolver's part of a daemon's status.

use oblique_service::{Status, counted};
use oblique_wire::Name;
use serde::Serialize;

use super::front::Resolver;
use crate::metrics::METRICS;

impl Resolver {
    /// Adds the resolver's lines and warnings, and brings its gauges up to date.
    ///
    /// No problem here makes a daemon unready. An outage upstream hits every machine alike, and each
    /// can still answer from its cache.
    pub fn report(&self, status: &mut Status) {
        self.report_upstreams(status);
        self.report_without_upstreams(status);
    }

    /// Does the same for the stub, which describes its routes by itself.
    pub fn report_without_upstreams(&self, status: &mut Status) {
        self.report_cache(status);
        self.report_validation(status);
        self.report_local_root(status);
        self.0.engine.policy_set.report(status);
        self.report_floods(status);
    }

    fn report_floods(&self, status: &mut Status) {
        let defended = self.floods().defence.list().len();
        METRICS.defended_zones.set(defended as i64);
        if defended > 0 {
            let text = format_args!("{defended}; see `oblique ctl limit list`");
            status.set("defended_zones", text, defended);
            status.warn(
                "a zone's servers time out under a flood, so its heaviest sources are limited",
            );
        }
        let limited = self.floods().limits.list().len();
        if limited > 0 {
            status.set(
                "limited_zones",
                format_args!("{limited}; see `oblique ctl limit list`"),
                limited,
            );
        }
    }

    fn report_cache(&self, status: &mut Status) {
        let cache = &self.0.cache;
        let lookups = self.0.engine.fetcher.in_flight.count();
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let text = format!(
            "{} in {:.1} of {:.1} MiB; {} in flight",
            counted(cache.len(), "answer"),
            mebibytes(cache.bytes()),
            mebibytes(cache.max_bytes()),
            counted(lookups, "lookup"),
        );
        let (answers, bytes, max_bytes) = (cache.len(), cache.bytes(), cache.max_bytes());
        status.set("cache", text, CacheEntry { answers, bytes, max_bytes, lookups });
        METRICS.cache_bytes.set(cache.bytes() as i64);
    }

    fn report_upstreams(&self, status: &mut Status) {
        let upstreams = &self.0.engine.fetcher.upstreams;
        let mut rules: Vec<_> = upstreams.rules.iter().collect();
        rules.sort_by(|a, b| a.0.canonical_cmp(b.0));
        if !rules.first().is_some_and(|(zone, _)| zone.is_root()) {
            status.push(
                "upstreams",
                "recursion from the root",
                UpstreamEntry::Recursion { zone: &Name::root(), server: () },
            );
        }
        for (zone, source) in rules {
            let Some(source) = source else {
                status.push(
                    "upstreams",
                    format_args!("its own servers for {zone}"),
                    UpstreamEntry::Recursion { zone, server: () },
                );
                continue;
            };
            for upstream in source.upstreams() {
                let (server, failure) = (upstream.label.as_str(), upstream.failure.as_deref());
                let entry = UpstreamEntry::Forwarder { zone, server, failure };
                status.push("upstreams", format_args!("{server} for {zone}"), entry);
                if let Some(failure) = failure {
                    status.warn(format_args!("the upstream {server} is failing: {failure}"));
                }
            }
        }
        if upstreams.recursor.is_root_silent() {
            status.warn("no root server answers; check this machine's network");
        }
    }

    fn report_validation(&self, status: &mut Status) {
        let anchors = self.anchors();
        let negative = anchors.negative_anchors().len();
        let mut text = if anchors.validates { "validating" } else { "not validating" }.to_owned();
        if negative > 0 {
            let anchors = counted(negative, "negative trust anchor");
            text += &format!(", with {anchors}; see `oblique ctl nta list`");
        }
        status.set(
            "dnssec",
            text,
            DnssecEntry { validating: anchors.validates, negative_anchors: negative },
        );
        METRICS.negative_anchors.set(negative as i64);
        let is_off = anchors.negative_anchors().iter().any(|anchor| anchor.zone.is_root());
        METRICS.root_negative_anchor.set(is_off.into());
        if is_off {
            status.warn("no name is validated, because the root has a negative trust anchor");
        }
        for anchor in anchors.trust_anchors().filter(|_| anchors.validates) {
            anchor.report(status);
        }
    }

    fn report_local_root(&self, status: &mut Status) {
        let recursor = &self.0.engine.fetcher.upstreams.recursor;
        match &recursor.local_root {
            Some(root) => root.report(status, recursor.network.unix_time()),
            None => METRICS.local_root_expiry.set(0),
        }
    }
}

#[derive(Serialize)]
struct CacheEntry {
    answers: usize,
    bytes: u64,
    max_bytes: u64,
    lookups: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum UpstreamEntry<'a> {
    Recursion { zone: &'a Name, server: () },
    Forwarder { zone: &'a Name, server: &'a str, failure: Option<&'a str> },
}

#[derive(Serialize)]
struct DnssecEntry {
    validating: bool,
    negative_anchors: usize,
}
