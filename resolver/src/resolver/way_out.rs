//! Notices when this machine can reach neither the root's servers nor any of its forwarders.
//!
//! A lookup that fails only starts a probe. The probe asks a fixed question on a connection of its
//! own, and it alone decides, so no client can cut a machine off by the names that it asks.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use oblique_service::Status;
use oblique_service::metrics::{IntGauge, gauge};
use oblique_wire::{Answer, ExtendedError, Name, Question, RecordType};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::front::Resolver;

/// Whether a daemon's resolver can reach those whom it asks. It outlives a reload.
#[derive(Default)]
pub struct WayOut {
    is_cut: AtomicBool,
    doubt: Notify,
}

impl WayOut {
    /// Takes note of how `resolver` has answered a question that it had to look up.
    pub fn note(&self, resolver: &Resolver, question: &Question, answer: &Answer) {
        let is_silence = |error: &ExtendedError| {
            let codes = [ExtendedError::NO_REACHABLE_AUTHORITY, ExtendedError::NETWORK_ERROR];
            error.is_stale() || codes.contains(&error.code)
        };
        if answer.error.as_ref().is_some_and(is_silence) && !resolver.has_rule_for(&question.name) {
            self.doubt.notify_one();
        }
    }

    /// Probes through the `current` resolver whenever there is doubt. It never returns.
    pub async fn keep_watching(&self, current: impl Fn() -> Resolver) {
        loop {
            self.doubt.notified().await;
            sleep(PERIOD).await;
            if probe_until(&current, 1, FAILURES_TO_CUT).await {
                // A busy resolver always has some lookup that fails.
                sleep(REST).await;
                continue;
            }
            self.is_cut.store(true, Relaxed);
            tracing::error!("{CUT}");
            probe_until(&current, SUCCESSES_TO_MEND, u32::MAX).await;
            self.is_cut.store(false, Relaxed);
            tracing::info!("the way out works again");
        }
    }

    /// Adds the problem, if there is one.
    pub fn report(&self, status: &mut Status) {
        let is_cut = self.is_cut.load(Relaxed);
        IS_CUT.set(is_cut.into());
        if is_cut {
            status.cut_off(CUT);
        }
    }
}

/// Probes until so many in a row have worked, or so many have failed, and returns which it was.
async fn probe_until(current: impl Fn() -> Resolver, successes: u32, failures: u32) -> bool {
    let (mut worked, mut failed) = (0, 0);
    loop {
        let next = Instant::now() + PERIOD;
        let works = timeout(PERIOD, current().probe()).await.unwrap_or(false);
        (worked, failed) = if works { (worked + 1, 0) } else { (0, failed + 1) };
        if worked == successes || failed == failures {
            return works;
        }
        sleep_until(next).await;
    }
}

impl Resolver {
    async fn probe(&self) -> bool {
        let question = Question::new(Name::root(), RecordType::SOA);
        let upstreams = &self.0.engine.fetcher.upstreams;
        match upstreams.route(&question.name).source {
            Some(source) => source.probe(&question).await,
            None => upstreams.recursor.probe(&question).await,
        }
    }

    fn has_rule_for(&self, name: &Name) -> bool {
        self.0.engine.fetcher.upstreams.route(name).rule.is_some()
    }
}

static IS_CUT: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_cut_off", "Whether the target's way out is cut."));

const CUT: &str = "the way out is cut: no root server or forwarder replies to this machine";
const PERIOD: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_secs(8);
const FAILURES_TO_CUT: u32 = 3;
const SUCCESSES_TO_MEND: u32 = 5;
