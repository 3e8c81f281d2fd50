//! What is known of one route.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Health {
    /// The latest probes, which unlike real queries never wait for a resolver.
    probes: [Option<Duration>; 3],
    last_probe: Option<Instant>,
    last_answer: Option<Instant>,
    failures: u32,
    times_overtaken: u32,
}

impl Health {
    pub(super) fn is_suspended(&self) -> bool {
        self.failures > 0
    }

    pub(super) fn is_working(&self) -> bool {
        self.last_answer.is_some() && !self.is_suspended()
    }

    /// The best of the latest probes, since one of them may have paid for a handshake.
    pub(super) fn latency(&self) -> Duration {
        self.probes.into_iter().flatten().min().unwrap_or(UNMEASURED)
    }

    /// How long a query may take before it counts as slow.
    pub(super) fn patience(&self) -> Duration {
        (self.latency() * 2 + RESOLVING).min(MAX_PATIENCE)
    }

    pub(super) fn has_answered_since(&self, then: Instant) -> bool {
        self.last_answer.is_some_and(|answered| answered >= then)
    }

    pub(super) fn is_probe_due(&self, now: Instant) -> bool {
        let gap = match self.failures {
            0 if self.probes.contains(&None) => Duration::ZERO,
            0 => PROBE_PERIOD,
            failures => Duration::from_secs(1 << (failures - 1).min(4)),
        };
        self.last_probe.is_none_or(|last| now >= last + gap)
    }

    pub(super) fn probed(&mut self, latency: Option<Duration>, now: Instant) {
        self.last_probe = Some(now);
        if latency.is_some() {
            self.probes.rotate_right(1);
            self.probes[0] = latency;
        }
    }

    pub(super) fn answered(&mut self, now: Instant) {
        (self.last_answer, self.failures, self.times_overtaken) = (Some(now), 0, 0);
    }

    pub(super) fn failed(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }

    /// Another route answered first, and this one has been silent since that query began.
    pub(super) fn overtaken(&mut self) {
        self.times_overtaken += 1;
        if self.times_overtaken >= 3 {
            self.failures = self.failures.max(1);
        }
    }
}

const UNMEASURED: Duration = Duration::from_millis(200);
const RESOLVING: Duration = Duration::from_millis(150);
const MAX_PATIENCE: Duration = Duration::from_millis(1200);
const PROBE_PERIOD: Duration = Duration::from_secs(20);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_route_is_probed_ever_less_often_and_one_answer_restores_it() {
        let (mut health, now) = (Health::default(), Instant::now());
        health.probed(None, now);
        for gap in [1, 2, 4, 8, 16, 16] {
            health.failed();
            let due = now + Duration::from_secs(gap);
            assert!(
                health.is_probe_due(due) && !health.is_probe_due(due - Duration::from_millis(1))
            );
        }
        assert!(health.is_suspended());
        health.answered(now);
        assert!(!health.is_suspended());
    }
}
