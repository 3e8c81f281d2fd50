//! Counts things by key, only while an operator is asking for that.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

/// It tells at most `MAX_KEYS` keys apart, and keeps nothing once a sample has been returned.
pub struct Sampler<K, V, const MAX_KEYS: usize> {
    /// The hot path reads only this, unless a sample is being taken.
    is_on: AtomicBool,
    counts: Mutex<HashMap<Option<K>, V>>,
}

impl<K: Eq + Hash, V: Default, const MAX_KEYS: usize> Sampler<K, V, MAX_KEYS> {
    /// Updates the counts of a key, if a sample is being taken.
    pub fn count(&self, key: impl FnOnce() -> K, update: impl FnOnce(&mut V)) {
        if !self.is_on.load(Relaxed) {
            return;
        }
        let key = Some(key());
        let mut counts = self.counts.lock();
        // The sample may have ended meanwhile, and then nothing must be kept.
        if self.is_on.load(Relaxed) {
            let key = if counts.len() < MAX_KEYS || counts.contains_key(&key) { key } else { None };
            update(counts.entry(key).or_default());
        }
    }

    /// Counts for `duration`, unless another sample is being taken. The key `None` stands for all
    /// those that there was no room for.
    pub async fn sample(&self, duration: Duration) -> Option<HashMap<Option<K>, V>> {
        if self.is_on.swap(true, Relaxed) {
            return None;
        }
        let _running = Running(self);
        tokio::time::sleep(duration).await;
        Some(std::mem::take(&mut *self.counts.lock()))
    }
}

impl<K, V, const MAX_KEYS: usize> Default for Sampler<K, V, MAX_KEYS> {
    fn default() -> Self {
        Self { is_on: AtomicBool::new(false), counts: Mutex::default() }
    }
}

/// Ends the sample and forgets it, even if whoever asked for it has left.
struct Running<'a, K, V, const MAX_KEYS: usize>(&'a Sampler<K, V, MAX_KEYS>);

impl<K, V, const MAX_KEYS: usize> Drop for Running<'_, K, V, MAX_KEYS> {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        self.0.is_on.store(false, Relaxed);
        *counts = HashMap::new();
    }
}
