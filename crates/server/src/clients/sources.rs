//! What each source has used. A source is the prefix that a client's address lies in.
//!
//! The table holds no address. It knows a prefix only by its hash under a secret key.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::overload::{FloodControl, InFlight};

pub(super) struct Sources {
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
    epoch: Instant,
}

#[derive(Default)]
struct Shard {
    sources: HashMap<u64, Arc<Source>>,
    /// How many sources the last sweep left.
    survivors: usize,
}

/// Whose allowances a request spends.
#[derive(Clone, Copy, Hash)]
pub(super) enum SourceKey {
    Proven(IpNet),
    /// Anyone could have sent it, so it spends nothing of the prefix's own.
    Unproven(IpNet),
    /// All the unproven sources in one IPv6 network.
    Network(IpNet),
    /// All clients whose address is unknown.
    Unknown,
}

impl SourceKey {
    pub(super) fn is_unproven(self) -> bool {
        matches!(self, Self::Unproven(_) | Self::Network(_))
    }
}

pub(super) struct Source {
    pub(super) id: u64,
    pub(super) connections: AtomicU32,
    /// The connections that are set up and are not closing.
    pub(super) active_connections: AtomicU32,
    /// A bit for each worker that has one of its TCP connections.
    pub(super) seats: AtomicU64,
    pub(super) in_flight: InFlight,
    pub(super) flood: Mutex<FloodControl>,
    /// Whether it has lost a connection as one of a crowd, and waits for room to come back.
    pub(super) is_shut_out: AtomicBool,
    /// When its allowance of queries will be whole again, in nanoseconds since `epoch`. Unlike a
    /// `Bucket`, this needs no lock, which a proxy's queries would take on every worker.
    whole_at: AtomicU64,
    epoch: Instant,
}

impl Sources {
    pub(super) fn new() -> Self {
        let shards = std::array::from_fn(|_| Mutex::default());
        Self { hasher: RandomState::new(), shards, epoch: Instant::now() }
    }

    /// Returns the source for a key. The table tells at most `capacity` apart.
    pub(super) fn get(&self, key: SourceKey, capacity: usize) -> Arc<Source> {
        let hash = self.hasher.hash_one(key);
        let index = hash as usize % SHARDS;
        let mut shard = self.shards[index].lock();
        // Growth prompts a sweep, so that sources which come and go never fill the table.
        if shard.sources.len() > 2 * shard.survivors + MIN_GROWTH {
            shard.sweep(Instant::now());
        }
        let has_room = shard.sources.len() < capacity / SHARDS || shard.sources.contains_key(&hash);
        // In a full shard, newcomers share one source, and unproven ones another.
        let id =
            if has_room { hash } else { (index + SHARDS * usize::from(key.is_unproven())) as u64 };
        shard.sources.entry(id).or_insert_with(|| Source::new(id, self.epoch).into()).clone()
    }

    /// To keep each call short, it sweeps one shard, which `turn` chooses.
    pub(super) fn sweep(&self, turn: usize, now: Instant) {
        self.shards[turn % SHARDS].lock().sweep(now);
    }
}

impl Shard {
    /// Forgets the sources that have left and whose allowance is whole again.
    fn sweep(&mut self, now: Instant) {
        self.sources.retain(|_, source| {
            Arc::strong_count(source) > 1 || source.whole_at.load(Relaxed) > source.nanoseconds(now)
        });
        self.survivors = self.sources.len();
        self.sources.shrink_to(2 * self.survivors + MIN_GROWTH);
    }
}

impl Source {
    fn new(id: u64, epoch: Instant) -> Self {
        Self {
            id,
            connections: AtomicU32::new(0),
            active_connections: AtomicU32::new(0),
            seats: AtomicU64::new(0),
            in_flight: InFlight::default(),
            flood: Mutex::default(),
            is_shut_out: AtomicBool::new(false),
            whole_at: AtomicU64::new(0),
            epoch,
        }
    }

    /// Spends one query of an allowance of `rate` a second, and returns whether there was one. Two
    /// seconds' worth may be spent at once.
    pub(super) fn spend_query(&self, rate: u32, now: Instant) -> bool {
        let now = self.nanoseconds(now);
        let spend = |whole_at: u64| {
            let whole_at = whole_at.max(now) + SECOND / u64::from(rate.max(1));
            (whole_at <= now + 2 * SECOND).then_some(whole_at)
        };
        self.whole_at.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }

    fn nanoseconds(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}

const SHARDS: usize = 64;
const MIN_GROWTH: usize = 16;
const SECOND: u64 = 1_000_000_000;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use super::*;

    fn prefix(number: u32) -> SourceKey {
        SourceKey::Proven(IpNet::V4(Ipv4Addr::from_bits(number).into()))
    }

    fn len(sources: &Sources) -> usize {
        sources.shards.iter().map(|shard| shard.lock().sources.len()).sum()
    }

    #[test]
    fn an_allowance_outlives_its_connections_until_it_is_whole_again() {
        let (sources, now) = (Sources::new(), Instant::now());
        let sweep = |now| (0..SHARDS).for_each(|turn| sources.sweep(turn, now));
        let outcomes = [1, 1, 1, 2].map(|number| {
            sweep(now);
            sources.get(prefix(number), 1024).spend_query(1, now)
        });
        assert_eq!(outcomes, [true, true, false, true]);
        sweep(now + Duration::from_secs(2));
        assert_eq!(len(&sources), 0);
    }

    #[test]
    fn sources_that_have_left_make_room_without_waiting_for_a_sweep() {
        let sources = Sources::new();
        (0..20_000).for_each(|number| drop(sources.get(prefix(number), 1 << 20)));
        assert!(len(&sources) <= SHARDS * (MIN_GROWTH + 1));
    }

    #[test]
    fn prefixes_beyond_the_table_share_allowances() {
        let (sources, now) = (Sources::new(), Instant::now());
        let spend = |number: &u32| sources.get(prefix(*number), 256).spend_query(1, now);
        assert_eq!((0..10_000).filter(spend).count(), 256 + 2 * SHARDS);
        assert_eq!(len(&sources), 256 + SHARDS);
        let forged = SourceKey::Unproven(IpNet::V4(Ipv4Addr::LOCALHOST.into()));
        assert!(sources.get(forged, 256).spend_query(1, now));
    }
}
