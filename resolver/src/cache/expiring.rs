use std::borrow::Borrow;
use std::cell::Cell;
use std::hash::Hash;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

/// A map that holds a bounded number of bytes, and whose entries expire.
pub(crate) struct Expiring<K, V>(Cache<K, Entry<V>, ByWeight>);

#[derive(Clone)]
struct Entry<V> {
    value: V,
    expiry: Instant,
    bytes: u64,
}

impl<K: Eq + Hash, V: Clone> Expiring<K, V> {
    pub(crate) fn new(max_bytes: u64) -> Self {
        let expected_entries = (max_bytes / 1024).clamp(1, 1 << 18) as usize;
        Self(Cache::with_weighter(expected_entries, max_bytes, ByWeight))
    }

    pub(crate) fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let entry = self.0.get(key)?;
        (entry.expiry > Instant::now()).then_some(entry.value)
    }

    /// Keeps `value` for `seconds`, but at most a day. `bytes` is the memory that it points to.
    pub(crate) fn insert(&self, key: K, value: V, seconds: u32, bytes: usize) {
        self.insert_uncapped(key, value, seconds.min(MAX_SECONDS), bytes);
    }

    pub(super) fn insert_uncapped(&self, key: K, value: V, seconds: u32, bytes: usize) {
        let expiry = Instant::now() + Duration::from_secs(seconds.into());
        let bytes = (SLOT_OVERHEAD + size_of::<(K, Entry<V>)>() + bytes) as u64;
        self.0.insert(key, Entry { value, expiry, bytes });
    }

    /// The entries that have not expired, each with the seconds that it has left.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (K, V, u32)>
    where
        K: Clone,
    {
        let now = Instant::now();
        let unexpired = self.0.iter().filter(move |(_, entry)| entry.expiry > now);
        unexpired.map(move |(key, entry)| (key, entry.value, (entry.expiry - now).as_secs() as u32))
    }

    /// Returns how many entries went that had not expired.
    pub(crate) fn remove_if(&self, should_go: impl Fn(&K, &V) -> bool) -> usize {
        let now = Instant::now();
        let removed = Cell::new(0);
        self.0.retain(|key, entry| {
            let goes = should_go(key, &entry.value);
            removed.set(removed.get() + usize::from(goes && entry.expiry > now));
            !goes
        });
        removed.get()
    }
}

#[derive(Clone)]
struct ByWeight;

impl<K, V> Weighter<K, Entry<V>> for ByWeight {
    fn weight(&self, _: &K, entry: &Entry<V>) -> u64 {
        entry.bytes
    }
}

/// The table's own bookkeeping for an entry, and a key that is too long to lie inline.
const SLOT_OVERHEAD: usize = 120;
const MAX_SECONDS: u32 = 86_400;
