//! A rate limit that allows bursts.

use tokio::time::Instant;

/// A token bucket. It starts full.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    per_second: f64,
    burst: f64,
    tokens: f64,
    filled: Instant,
}

impl Bucket {
    /// Allows `burst` at once and `per_second` in the long run.
    pub fn new(per_second: f64, burst: f64, now: Instant) -> Self {
        Self { per_second, burst, tokens: burst, filled: now }
    }

    /// Allows `per_second`, and two seconds' worth at once.
    pub fn for_rate(per_second: u32, now: Instant) -> Self {
        Self::new(per_second.into(), 2.0 * f64::from(per_second), now)
    }

    /// Changes the rate, as after a reload, and keeps the tokens.
    pub fn at_rate(&mut self, per_second: u32) -> &mut Self {
        *self = Self { tokens: self.tokens, ..Self::for_rate(per_second, self.filled) };
        self
    }

    /// Returns whether it has refilled completely.
    pub fn is_full(&self, now: Instant) -> bool {
        self.tokens_at(now) >= self.burst
    }

    fn tokens_at(&self, now: Instant) -> f64 {
        let gained = now.saturating_duration_since(self.filled).as_secs_f64() * self.per_second;
        (self.tokens + gained).min(self.burst)
    }

    /// Takes a token, if there is one.
    pub fn take(&mut self, now: Instant) -> bool {
        self.take_leaving(0.0, now)
    }

    /// Takes a token, if that leaves at least `reserve` of them.
    pub fn take_leaving(&mut self, reserve: f64, now: Instant) -> bool {
        self.tokens = self.tokens_at(now);
        self.filled = now.max(self.filled);
        if self.tokens < 1.0 + reserve {
            return false;
        }
        self.tokens -= 1.0;
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_then_the_rate() {
        let start = Instant::now();
        let mut bucket = Bucket::new(2.0, 3.0, start);
        let mut granted =
            |seconds| (0..9).filter(|_| bucket.take(start + Duration::from_secs(seconds))).count();
        assert_eq!([granted(0), granted(1), granted(60)], [3, 2, 3]);
    }
}
