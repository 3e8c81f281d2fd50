//! What is known of one route. It does no I/O, and the time is an argument.
//!
//! A query can fail because of its name, so it only casts *doubt* on a route and has it probed.
//! A route is *down* only when it fails a probe, which asks a name that every resolver knows.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Health {
    /// The times of the latest probes, which unlike real queries never wait for other servers.
    probe_times: [Option<Duration>; 3],
    pub(super) last_probe: Option<Instant>,
    pub(super) last_answer: Option<Instant>,
    /// How many probes in a row have failed.
    pub(super) failed_probes: u32,
    /// The last probe could not even connect, so no server was troubled by it.
    pub(super) is_unreachable: bool,
    pub(super) wants_probe: bool,
    is_doubted: bool,
    times_overtaken: u32,
}

/// How far a route is trusted to answer. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HealthRank {
    Good,
    Doubted,
    Down,
}

impl Health {
    pub(crate) fn standing(&self) -> HealthRank {
        if self.is_down() {
            return HealthRank::Down;
        }
        if self.is_doubted { HealthRank::Doubted } else { HealthRank::Good }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.failed_probes > 0
    }

    /// Returns the best of the latest probes' times, since one may have paid for a handshake.
    pub(crate) fn latency(&self) -> Option<Duration> {
        self.probe_times.into_iter().flatten().min()
    }

    pub(super) fn expected_latency(&self) -> Duration {
        self.latency().unwrap_or(ASSUMED_LATENCY)
    }

    pub(super) fn is_fully_measured(&self) -> bool {
        !self.probe_times.contains(&None)
    }

    /// Returns how long a query may take before it is sent on another route too.
    pub(super) fn hedge_delay(&self) -> Duration {
        (self.expected_latency() * 2 + TIME_TO_RESOLVE).min(MAX_HEDGE_DELAY)
    }

    pub(crate) fn has_answered_since(&self, then: Instant) -> bool {
        self.last_answer.is_some_and(|answered| answered >= then)
    }

    pub(super) fn record_answer(&mut self, now: Instant) {
        *self = Self {
            probe_times: self.probe_times,
            last_probe: self.last_probe,
            last_answer: Some(now),
            ..Self::default()
        };
    }

    pub(super) fn record_failed_query(&mut self) {
        self.is_doubted = true;
        self.wants_probe = !self.is_down();
    }

    /// Records that a query has been waiting a while, during which the route answered nothing.
    pub(super) fn record_silence(&mut self) {
        self.wants_probe = !self.is_down();
    }

    /// Records that another route answered a query first, while this one answered nothing.
    pub(super) fn record_overtaken(&mut self) {
        self.record_silence();
        self.times_overtaken += 1;
        self.is_doubted |= self.times_overtaken >= MAX_TIMES_OVERTAKEN;
    }

    pub(super) fn record_good_probe(&mut self, took: Duration, now: Instant) {
        self.record_answer(now);
        self.last_probe = Some(now);
        self.probe_times.rotate_right(1);
        self.probe_times[0] = Some(took);
    }

    /// A route that answered other queries meanwhile is busy, and not down.
    pub(super) fn record_failed_probe(&mut self, started: Instant, reached: bool, now: Instant) {
        self.last_probe = Some(now);
        self.wants_probe = false;
        if !self.has_answered_since(started) {
            self.failed_probes = self.failed_probes.saturating_add(1);
            self.is_unreachable = !reached;
        }
    }
}

const ASSUMED_LATENCY: Duration = Duration::from_millis(200);
const TIME_TO_RESOLVE: Duration = Duration::from_millis(150);
const MAX_HEDGE_DELAY: Duration = Duration::from_millis(1200);
const MAX_TIMES_OVERTAKEN: u32 = 3;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failed_probe_takes_a_route_down_and_one_answer_restores_it() {
        let now = Instant::now();
        let mut health = Health::default();
        for _ in 0..20 {
            health.record_failed_query();
            health.record_overtaken();
        }
        assert_eq!((health.standing(), health.wants_probe), (HealthRank::Doubted, true));
        health.record_failed_probe(now, true, now);
        assert_eq!(health.standing(), HealthRank::Down);
        health.record_answer(now);
        assert_eq!(health.standing(), HealthRank::Good);
        health.record_failed_probe(now, true, now);
        assert_eq!(health.standing(), HealthRank::Good, "it answered during the probe");
    }
}
