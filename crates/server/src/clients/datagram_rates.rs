//! The rates of sources whose address is unproven. Anyone can forge millions of those, so a source
//! must take no memory.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ipnet::IpNet;
use tokio::time::Instant;

/// A count-min sketch of rate limits. A secret hash gives each source two cells, and the source is
/// within its rate if either is. So it suffers for others only if both are shared with heavy ones.
pub(super) struct DatagramRates {
    hasher: RandomState,
    /// When each cell's allowance will be whole again, in nanoseconds since `epoch`. They are made
    /// when first needed, since a stub limits nobody.
    cells: OnceLock<Box<[AtomicU64]>>,
    epoch: Instant,
}

impl DatagramRates {
    pub(super) fn new() -> Self {
        Self { hasher: RandomState::new(), cells: OnceLock::new(), epoch: Instant::now() }
    }

    /// Spends `amount` of an allowance of `rate` a second, if there is that much. Two seconds'
    /// worth may be spent at once.
    pub(super) fn spend(&self, prefix: IpNet, amount: u32, rate: u32, now: Instant) -> bool {
        let cells = self.cells.get_or_init(|| (0..CELLS).map(|_| AtomicU64::new(0)).collect());
        let hash = self.hasher.hash_one(prefix);
        let own = [hash, hash >> 32].map(|bits| &cells[bits as usize % CELLS]);
        let now = now.saturating_duration_since(self.epoch).as_nanos() as u64;
        let whole_at = own[0].load(Relaxed).min(own[1].load(Relaxed)).max(now)
            + SECOND * u64::from(amount) / u64::from(rate.max(1));
        if whole_at > now + 2 * SECOND {
            return false;
        }
        for cell in own {
            cell.fetch_max(whole_at, Relaxed);
        }
        true
    }
}

const CELLS: usize = 65_536;
const SECOND: u64 = 1_000_000_000;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_source_keeps_its_own_rate_among_more_sources_than_cells() {
        let (rates, now) = (DatagramRates::new(), Instant::now());
        let spend =
            |source, now| rates.spend(IpNet::V4(Ipv4Addr::from_bits(source).into()), 1, 100, now);
        let admitted = |source, now| (0..500).filter(|_| spend(source, now)).count();
        assert_eq!(admitted(0, now), 200);
        assert!((1..200_000).all(|source| spend(source, now)));
        assert!(admitted(200_000, now) > 180);
        assert_eq!([0, 1].map(|seconds| admitted(0, now + Duration::from_secs(seconds))), [0, 100]);
    }
}
