//! A rate that is divided fairly among sources. It does no I/O.

use oblique_net::{Bucket, Requester};
use tokio::time::Instant;

use super::loads::Loads;

/// One token bucket, in which a source must leave the more tokens the more it has had lately.
///
/// So a lone source gets the whole rate, heavy sources end up level, and a light one finds tokens
/// that the heavy ones may not take.
pub(super) struct Shares {
    per_second: f64,
    bucket: Bucket,
    granted: Loads,
}

impl Shares {
    pub(super) fn new(per_second: f64, now: Instant) -> Self {
        // A heavy source leaves about a second's worth, so it may take two at once.
        let bucket = Bucket::new(per_second, 3.0 * per_second, now);
        Self { per_second, bucket, granted: Loads::default() }
    }

    /// Takes a token, if there is one that `requester` may have.
    pub(super) fn take(&mut self, requester: Requester, now: Instant) -> bool {
        // With a square root, even a hundred heavy sources leave whole tokens for a light one.
        let reserve = |load: f64| (load.min(self.per_second) * self.per_second).sqrt();
        let standing = self.granted.of(requester, now);
        let reserve = reserve(standing.among_all) + reserve(standing.among_unproven) / 2.0;
        let is_granted = self.bucket.take_leaving(reserve, now);
        if is_granted {
            self.granted.count(requester, now);
        }
        is_granted
    }
}
