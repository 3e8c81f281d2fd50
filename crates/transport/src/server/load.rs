//! Sheds costly work when the event loop falls behind.
//!
//! One task wakes at a steady pace. While it is overdue, the loop is still working through one
//! round of ready connections. So each round does a bounded amount of costly work and refuses the
//! rest, which bounds every wait, and nothing is refused from the moment that the load eases.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oblique_service::Shutdown;
use oblique_service::metrics::durations;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::metrics::{Refusal, count_refusal};

/// Work that can be refused for far less than it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// The first to go.
    Handshake,
    /// Opening or relaying an oblivious query.
    Oblivious,
    /// A cache miss.
    Lookup,
}

/// Whether `work` is to be refused now. If so, that is counted.
pub fn sheds(work: Work) -> bool {
    let now = micros(Instant::now());
    if PACE.due.load(Relaxed) == ASLEEP {
        PACE.on_time.store(now, Relaxed);
        PACE.due.store(now, Relaxed);
        WAKE.notify_one();
    }
    // Written seldom, so that the cores do not fight over it.
    if now > PACE.last_work.load(Relaxed) + DOZE_AFTER / 2 {
        PACE.last_work.store(now, Relaxed);
    }
    let is_shed = PACE.sheds(work, now);
    if is_shed {
        count_refusal(
            [Refusal::OverloadHandshake, Refusal::OverloadQuery, Refusal::OverloadQuery]
                [work as usize],
        );
    }
    is_shed
}

pub(super) fn set_max_lag(max_lag: Duration) {
    PACE.max_lag.store(max_lag.as_micros() as u64, Relaxed);
}

pub(super) fn watch(max_lag: Duration, shutdown: &Shutdown) {
    set_max_lag(max_lag);
    let lags = durations("oblique_event_loop_lag_seconds", "How late a timer ran.", &[])
        .with_label_values::<&str>(&[]);
    shutdown.spawn_chore(async move {
        loop {
            let due = Instant::now() + PERIOD;
            PACE.due.store(micros(due), Relaxed);
            tokio::time::sleep_until(due).await;
            let (lag, now) = (due.elapsed(), micros(Instant::now()));
            lags.observe(lag.as_secs_f64());
            PACE.ran(lag.as_micros() as u64, now);
            if now > PACE.last_work.load(Relaxed) + DOZE_AFTER {
                PACE.due.store(ASLEEP, Relaxed);
                WAKE.notified().await;
            }
        }
    });
}

/// All in microseconds.
#[derive(Default)]
struct Pace {
    max_lag: AtomicU64,
    due: AtomicU64,
    last_lag: AtomicU64,
    on_time: AtomicU64,
    strained_until: AtomicU64,
    last_work: AtomicU64,
}

impl Pace {
    fn ran(&self, lag: u64, now: u64) {
        self.last_lag.store(lag, Relaxed);
        if lag < self.max_lag.load(Relaxed) / 2 {
            self.on_time.store(now, Relaxed);
        }
    }

    fn sheds(&self, work: Work, now: u64) -> bool {
        let (overdue, max_lag) =
            (now.saturating_sub(self.due.load(Relaxed)), self.max_lag.load(Relaxed));
        let is_late = match work {
            Work::Handshake => overdue > max_lag,
            Work::Oblivious => overdue > max_lag * 3 / 2,
            // Most of its cost falls in later rounds.
            Work::Lookup => overdue.max(self.last_lag.load(Relaxed)) > max_lag * 3 / 2,
        };
        // One burst is served whole. So is what came during one stall, unless more follow.
        let is_lasting = || {
            self.last_lag.load(Relaxed) >= max_lag / 2
                && now > self.on_time.load(Relaxed) + BURST_IN_LAGS * max_lag
        };
        let is_shed = is_late && (now < self.strained_until.load(Relaxed) || is_lasting());
        if is_shed {
            self.strained_until.store(now + STRAIN_LINGERS, Relaxed);
        }
        is_shed
    }
}

/// Since the first call.
pub(super) fn micros(at: Instant) -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    at.saturating_duration_since(*EPOCH).as_micros() as u64
}

static PACE: LazyLock<Pace> = LazyLock::new(Pace::default);
static WAKE: Notify = Notify::const_new();

const PERIOD: Duration = Duration::from_millis(10);
const ASLEEP: u64 = u64::MAX;
/// An idle laptop is not woken.
const DOZE_AFTER: u64 = 200_000;
const BURST_IN_LAGS: u64 = 4;
const STRAIN_LINGERS: u64 = 2_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lasting_lag_sheds_and_handshakes_go_first() {
        let pace = Pace { max_lag: 50.into(), ..Pace::default() };
        let shed_at = |now| [Work::Handshake, Work::Oblivious].map(|work| pace.sheds(work, now));
        assert_eq!(shed_at(1000), [false, false], "one stall");
        pace.ran(1000, 1000);
        pace.due.store(1010, Relaxed);
        assert_eq!([1020, 1070, 1090].map(shed_at), [[false, false], [true, false], [true, true]]);
        pace.ran(1, 1100);
        pace.due.store(1110, Relaxed);
        assert_eq!(shed_at(1111), [false, false]);
    }
}
