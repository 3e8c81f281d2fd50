//! How much each source has used lately.

use std::collections::HashMap;

use oblique_net::Requester;
use tokio::time::Instant;

/// Each source's lookups a second. It keeps the heaviest sources, and counts the rest as idle.
#[derive(Default)]
pub(super) struct Loads {
    /// The program itself has no number.
    proven: Table<Option<u64>>,
    /// These are kept apart, so that forged sources push no proven one out.
    unproven: Table<u64>,
    all_unproven: Load,
}

/// The loads by which a requester is judged.
pub(super) struct Standing {
    /// Its own if it is proven, and otherwise that of all unproven sources, which count as one.
    pub(super) among_all: f64,
    /// Its own if it is unproven, and otherwise zero.
    pub(super) among_unproven: f64,
}

impl Loads {
    pub(super) fn of(&self, requester: Requester, now: Instant) -> Standing {
        let (among_all, among_unproven) = match requester {
            Requester::Proven(id) => (self.proven.rate(Some(id), now), 0.0),
            Requester::Internal => (self.proven.rate(None, now), 0.0),
            Requester::Unproven(id) => (self.all_unproven.rate(now), self.unproven.rate(id, now)),
        };
        Standing { among_all, among_unproven }
    }

    pub(super) fn count(&mut self, requester: Requester, now: Instant) {
        match requester {
            Requester::Proven(id) => self.proven.count(Some(id), now),
            Requester::Internal => self.proven.count(None, now),
            Requester::Unproven(id) => {
                self.all_unproven.count(now);
                self.unproven.count(id, now);
            }
        }
    }
}

#[derive(Default)]
struct Table<K>(HashMap<K, Load>);

impl<K: Copy + Eq + std::hash::Hash> Table<K> {
    fn rate(&self, key: K, now: Instant) -> f64 {
        self.0.get(&key).map_or(0.0, |load| load.rate(now))
    }

    fn count(&mut self, key: K, now: Instant) {
        if self.0.len() >= MAX_SOURCES && !self.0.contains_key(&key) {
            self.forget_lighter_half(now);
        }
        self.0.entry(key).or_default().count(now);
    }

    fn forget_lighter_half(&mut self, now: Instant) {
        let mut all: Vec<_> = self.0.drain().map(|entry| (entry.1.rate(now), entry)).collect();
        all.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        self.0.extend(all.into_iter().take(MAX_SOURCES / 2).map(|(_, entry)| entry));
    }
}

/// A moving average, and when it was last brought up to date.
#[derive(Default)]
struct Load(Option<(f64, Instant)>);

impl Load {
    fn rate(&self, now: Instant) -> f64 {
        let Some((rate, at)) = self.0 else { return 0.0 };
        rate * (-now.saturating_duration_since(at).as_secs_f64() / MEMORY_SECONDS).exp()
    }

    fn count(&mut self, now: Instant) {
        self.0 = Some((self.rate(now) + 1.0 / MEMORY_SECONDS, now));
    }
}

const MEMORY_SECONDS: f64 = 5.0;
const MAX_SOURCES: usize = 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_remembers_its_1024_heaviest_sources_of_each_kind() {
        let (mut loads, now) = (Loads::default(), Instant::now());
        for requester in [Requester::Proven(0), Requester::Proven(0), Requester::Unproven(0)] {
            loads.count(requester, now);
        }
        for id in 1..10_000 {
            loads.count(Requester::Proven(id), now);
            loads.count(Requester::Unproven(id), now);
            assert!(loads.proven.0.len().max(loads.unproven.0.len()) <= 1024);
        }
        assert_eq!(loads.of(Requester::Proven(0), now).among_all, 2.0 / MEMORY_SECONDS);
    }
}
