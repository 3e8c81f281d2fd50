//! The memory that all lists share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

use crate::config::Config;

pub(super) struct Room {
    bytes: usize,
    claimed: Arc<AtomicUsize>,
    reading: Mutex<()>,
}

/// The bytes that one copy of a list takes, until it is dropped.
#[derive(Default)]
pub(super) struct Claim {
    bytes: usize,
    claimed: Arc<AtomicUsize>,
}

impl Room {
    /// The lists get what the cache leaves of the memory for stored things.
    pub(super) fn new(config: &Config) -> Self {
        let stored = config.limits.budget().stored_bytes();
        let bytes = stored.saturating_sub(config.cache.max_bytes).max(stored / 4);
        let bytes = bytes.try_into().unwrap_or(usize::MAX);
        Self { bytes, claimed: Arc::default(), reading: Mutex::default() }
    }

    /// Waits until no other list is being read, and returns how large a copy that replaces `old`
    /// may be. The copy must be claimed before the guard is dropped.
    pub(super) fn offer(&self, old: &Claim) -> (usize, MutexGuard<'_, ()>) {
        let turn = self.reading.lock();
        (self.bytes.saturating_sub(self.claimed.load(Relaxed) - old.bytes), turn)
    }

    pub(super) fn claim(&self, bytes: usize) -> Claim {
        self.claimed.fetch_add(bytes, Relaxed);
        Claim { bytes, claimed: self.claimed.clone() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claimed.fetch_sub(self.bytes, Relaxed);
    }
}
