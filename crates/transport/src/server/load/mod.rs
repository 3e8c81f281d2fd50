//! Sheds costly work when the event loop falls behind.
//!
//! One task wakes at a steady pace, and so times each round of the loop. After long rounds in a row,
//! each kind of costly work gets a quota a round, which is steered to keep rounds near
//! a target. That bounds every wait, and leaves the processor busy with work that will be finished.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oblique_service::Shutdown;
use oblique_service::metrics::durations;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::metrics::{Refusal, count_refusal};

/// Work that can be refused for far less than it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A new connection: the first to go.
    Handshake,
    /// Opening or relaying an oblivious query.
    Oblivious,
    /// A cache miss.
    Lookup,
}

/// Whether `work` is to be refused now. If so, that is counted.
pub fn sheds(work: Work) -> bool {
    if IS_DOZING.load(Relaxed) && IS_DOZING.swap(false, Relaxed) {
        WAKE.notify_one();
    }
    let is_shed = QUOTAS[work as usize].is_spent();
    if is_shed {
        count_refusal(if work == Work::Handshake {
            Refusal::OverloadHandshake
        } else {
            Refusal::OverloadQuery
        });
    }
    is_shed
}

pub(super) fn set_max_lag(max_lag: Duration) {
    MAX_LAG.store(max_lag.as_micros() as u64, Relaxed);
}

pub(super) fn watch(max_lag: Duration, shutdown: &Shutdown) {
    set_max_lag(max_lag);
    let lags = durations("oblique_event_loop_lag_seconds", "How late a timer ran.", &[])
        .with_label_values::<&str>(&[]);
    shutdown.spawn_chore(async move {
        let (mut governors, mut last_work) = (Default::default(), Instant::now());
        loop {
            let due = Instant::now() + PERIOD;
            tokio::time::sleep_until(due).await;
            let lag = due.elapsed();
            lags.observe(lag.as_secs_f64());
            if steer_all(&mut governors, &QUOTAS, lag, Duration::from_micros(MAX_LAG.load(Relaxed)))
            {
                last_work = due;
            } else if last_work.elapsed() > DOZE_AFTER {
                IS_DOZING.store(true, Relaxed);
                WAKE.notified().await;
            }
        }
    });
}

struct Quota {
    asked: AtomicU64,
    allowed: AtomicU64,
}

impl Quota {
    const fn unlimited() -> Self {
        Self { asked: AtomicU64::new(0), allowed: AtomicU64::new(u64::MAX) }
    }

    fn is_spent(&self) -> bool {
        self.asked.fetch_add(1, Relaxed) >= self.allowed.load(Relaxed)
    }
}

/// Steers one kind of work's quota.
#[derive(Default)]
struct Governor {
    late_rounds: u32,
    late_for: Duration,
    /// For how much longer the quota applies, unless it is needed again.
    strain_left: Duration,
}

impl Governor {
    /// Sets the next round's quota, and says whether there is anything to watch.
    fn steer(
        &mut self,
        quota: &Quota,
        (share, least): (f64, u64),
        lag: Duration,
        max_lag: Duration,
    ) -> bool {
        let (round, bearable) = (PERIOD + lag, max_lag.mul_f64(share));
        (self.late_rounds, self.late_for) = match lag > bearable {
            true => (self.late_rounds.saturating_add(1), self.late_for + round),
            false => Default::default(),
        };
        // One burst is served whole, and so is what came during one stall.
        let is_lasting = self.late_rounds > 1 && self.late_for > 2 * max_lag;
        let (asked, allowed) = (quota.asked.swap(0, Relaxed), quota.allowed.load(Relaxed));
        self.strain_left = if is_lasting || asked > allowed {
            STRAIN_LINGERS
        } else {
            self.strain_left.saturating_sub(round)
        };
        let scale = (PERIOD + bearable).div_duration_f64(round);
        let next = match allowed {
            _ if self.strain_left.is_zero() => u64::MAX,
            u64::MAX if is_lasting && asked > least => (asked as f64 * scale) as u64,
            // A quota that is not being used says nothing about what there is room for.
            _ if asked < allowed / 2 => allowed,
            _ => (allowed as f64 * scale.sqrt().clamp(0.7, 1.3)).round() as u64,
        };
        quota.allowed.store(next.max(least), Relaxed);
        asked > 0 || !self.strain_left.is_zero()
    }
}

fn steer_all(
    governors: &mut [Governor; 3],
    quotas: &[Quota; 3],
    lag: Duration,
    max_lag: Duration,
) -> bool {
    [0, 1, 2]
        .map(|kind| governors[kind].steer(&quotas[kind], TERMS[kind], lag, max_lag))
        .contains(&true)
}

static QUOTAS: [Quota; 3] = [const { Quota::unlimited() }; 3];
/// In microseconds.
static MAX_LAG: AtomicU64 = AtomicU64::new(0);
static IS_DOZING: AtomicBool = AtomicBool::new(false);
static WAKE: Notify = Notify::const_new();

/// For each kind of work: the share of `max-lag` that it is steered to, and its least quota.
const TERMS: [(f64, u64); 3] = [(0.5, 8), (1.0, 24), (1.0, 24)];
const PERIOD: Duration = Duration::from_millis(10);
/// An idle laptop is not woken.
const DOZE_AFTER: Duration = Duration::from_millis(200);
const STRAIN_LINGERS: Duration = Duration::from_secs(1);

/// Since the first call.
pub(super) fn micros(at: Instant) -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    at.saturating_duration_since(*EPOCH).as_micros() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A loop on which a handshake takes 200 µs and a query 40. Each millisecond of a round brings
    /// `offered` of each for the next. Returns what the last round admitted, and its length.
    fn simulate(
        quotas: &[Quota; 3],
        governor: &mut [Governor; 3],
        offered: [u128; 2],
        rounds: usize,
    ) -> ([u32; 2], Duration) {
        (0..rounds).fold(([0; 2], PERIOD), |(_, last), _| {
            let admitted = [0, 1].map(|kind| {
                (0..offered[kind] * last.as_millis()).filter(|_| !quotas[kind].is_spent()).count()
                    as u32
            });
            let round = PERIOD.max(Duration::from_micros(40) * (5 * admitted[0] + admitted[1]));
            steer_all(governor, quotas, round - PERIOD, Duration::from_millis(50));
            (admitted, round)
        })
    }

    #[test]
    fn rounds_stay_short_and_full_handshakes_go_first_and_relief_is_prompt() {
        let (quotas, governor) = (&[const { Quota::unlimited() }; 3], &mut Default::default());
        assert_eq!(simulate(quotas, governor, [500, 0], 1).0, [5000, 0], "one burst");
        simulate(quotas, governor, [0, 0], 1);
        let ([handshakes, _], round) = simulate(quotas, governor, [15, 0], 50);
        assert!(
            (150..200).contains(&handshakes) && round < Duration::from_millis(40),
            "{handshakes}"
        );

        let ([handshakes, queries], round) = simulate(quotas, governor, [15, 20], 200);
        assert!(
            handshakes < 50 && u128::from(queries) >= 19 * round.as_millis(),
            "{handshakes} {queries} {round:?}"
        );
        simulate(quotas, governor, [1, 1], 110);
        assert!(quotas.iter().all(|quota| quota.allowed.load(Relaxed) == u64::MAX));
    }
}
