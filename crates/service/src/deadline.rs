//! The end of something that was switched on for a while.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

/// It passes when either clock says so. The monotonic one stands still while a laptop sleeps, and
/// the wall clock can be set back. One that is read back has at most the time that it had left
/// when it was stored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Deadline {
    monotonic: Instant,
    wall: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    unix_ms: u64,
    left_ms: u64,
}

impl Deadline {
    /// Returns the deadline that is `duration` from now.
    pub fn after(duration: Duration) -> Self {
        let duration = duration.min(LONGEST);
        Self { monotonic: Instant::now() + duration, wall: SystemTime::now() + duration }
    }

    /// Returns the time that is left, which is zero once it has passed.
    pub fn time_left(&self) -> Duration {
        let by_wall = self.wall.duration_since(SystemTime::now()).unwrap_or_default();
        by_wall.min(self.monotonic.duration_since(Instant::now()))
    }

    /// Returns the time that is left, rounded up to a second, or `None` once it has passed.
    pub fn remaining(&self) -> Option<Duration> {
        let left = self.time_left();
        (!left.is_zero()).then(|| Duration::from_secs(left.as_secs_f64().ceil() as u64))
    }

    /// Returns when it passes by the wall clock, as the time since 1970.
    pub fn unix_time(&self) -> Duration {
        self.wall.duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// Waits until it has passed. Timers do not follow the wall clock, so it looks now and then.
    pub async fn passed(self) {
        while self.remaining().is_some() {
            sleep(self.time_left().min(Duration::from_secs(10))).await;
        }
    }
}

impl From<Stored> for Deadline {
    fn from(Stored { unix_ms, left_ms }: Stored) -> Self {
        let latest = Self::after(Duration::from_millis(left_ms));
        Self { wall: UNIX_EPOCH + Duration::from_millis(unix_ms).min(latest.unix_time()), ..latest }
    }
}

impl From<Deadline> for Stored {
    fn from(deadline: Deadline) -> Self {
        let [unix_ms, left_ms] =
            [deadline.unix_time(), deadline.time_left()].map(|time| time.as_millis() as u64);
        Self { unix_ms, left_ms }
    }
}

/// No clock overflows within a century.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_deadline_never_gains_time_whatever_the_clock_says() {
        let now = crate::unix_time() * 1000;
        let minutes_left = |unix_ms| {
            let left = Deadline::from(Stored { unix_ms, left_ms: 630_000 }).time_left();
            left.as_secs() / 60
        };
        assert_eq!([now - 1, now + 330_000, u64::MAX].map(minutes_left), [0, 5, 10]);
    }
}
