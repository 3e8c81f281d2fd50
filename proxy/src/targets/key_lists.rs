//! One copy of a target's key list for all clients, so that the target cannot tell them apart by
//! the key that each uses.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use oblique_net::Bucket;
use oblique_odoh::PublicKey;
use oblique_odoh::key_headers::NamedKey;
use oblique_upstream::Error;
use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::tunnel_ration::TunnelRation;
use crate::response::Refusal;

/// One target's lists, by the path at which it serves each.
#[derive(Default)]
pub(crate) struct KeyLists {
    /// The lock is held while fetching, so that one fetch serves all who wait.
    copies: Mutex<HashMap<String, SharedCopy>>,
    /// What queries are checked against, so that they wait for no fetch. An entry outlives its copy,
    /// since it is the same for all clients however old it is.
    choices: RwLock<HashMap<String, Arc<[NamedKey]>>>,
    /// How often a list has been reported stale.
    reports: AtomicU64,
    /// The tunnels through which stubs confirm what they have read.
    pub(super) tunnels: parking_lot::Mutex<TunnelRation>,
}

/// A key list, and for how long it may be kept.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyList {
    pub(crate) bytes: Bytes,
    pub(crate) lifetime: Duration,
    /// The key that the target has announced as the one to follow.
    pub(crate) next: Option<PublicKey>,
    /// The keys that stubs take from it.
    pub(crate) choices: Arc<[NamedKey]>,
}

struct SharedCopy {
    list: Result<KeyList, Refusal>,
    expiry: Instant,
    reports_seen: u64,
    /// However often it is reported stale, a target gets few chances to swap its key.
    early_refreshes: Bucket,
}

impl KeyLists {
    /// Notes that the target refused a key, or that a client saw another one.
    pub(crate) fn report_stale(&self) {
        self.reports.fetch_add(1, Relaxed);
    }

    /// Returns whether a valid list has ever been fetched.
    pub(crate) fn has_had_one(&self) -> bool {
        !self.choices.read().is_empty()
    }

    /// Returns whether `key` is what stubs take from the latest list at `path`.
    pub(crate) fn is_current(&self, path: &str, key: &NamedKey) -> bool {
        self.choices.read().get(path).is_some_and(|choices| choices.contains(key))
    }

    /// Returns the copy of the list at `path`, after awaiting `fetch` if a new one is due.
    pub(crate) async fn get(
        &self,
        path: &str,
        fetch: impl Future<Output = Result<KeyList, Refusal>>,
    ) -> Result<KeyList, Refusal> {
        let reports = self.reports.load(Relaxed);
        let copies = tokio::time::timeout(MAX_WAIT, self.copies.lock()).await;
        let mut copies = copies.map_err(|_| Error::Timeout)?;
        let now = Instant::now();
        let copy = copies.entry(path.to_owned()).or_insert_with(|| SharedCopy::new(now));
        let is_live = copy.expiry > now;
        let is_reported = copy.reports_seen < reports && copy.list.is_ok();
        if !is_live || (is_reported && copy.early_refreshes.take(now)) {
            copy.reports_seen = self.reports.load(Relaxed);
            let fetched = fetch.await;
            let lifetime = match &fetched {
                Ok(list) => {
                    let old = self.choices.write().insert(path.to_owned(), list.choices.clone());
                    if old.is_some_and(|old| old != list.choices) {
                        self.tunnels.lock().handle_new_key(Instant::now());
                    }
                    list.lifetime.clamp(MIN_LIFETIME, MAX_LIFETIME)
                }
                // A failure must not clear a live copy, or failing would be a way to swap keys.
                Err(_) if is_live => return fetched,
                Err(_) => RETRY_AFTER,
            };
            copy.list = fetched;
            copy.expiry = Instant::now() + lifetime;
        }
        let lifetime = copy.expiry.saturating_duration_since(Instant::now());
        Ok(KeyList { lifetime, ..copy.list.clone()? })
    }
}

impl SharedCopy {
    /// Makes a copy that has expired already.
    fn new(now: Instant) -> Self {
        Self {
            list: Err(Error::Timeout.into()),
            expiry: now,
            reports_seen: 0,
            early_refreshes: Bucket::new(1.0 / MIN_LIFETIME.as_secs_f64(), 3.0, now),
        }
    }
}

const MIN_LIFETIME: Duration = Duration::from_secs(10);
const MAX_LIFETIME: Duration = Duration::from_secs(3600);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the copy, where a fetch would give the one-byte list `version`.
    async fn get(lists: &KeyLists, version: u8, seconds: u64) -> (u8, u64) {
        let list = KeyList {
            bytes: vec![version].into(),
            lifetime: Duration::from_secs(seconds),
            ..KeyList::default()
        };
        let copy = lists.get("/keys", async { Ok(list) }).await.unwrap();
        (copy.bytes[0], copy.lifetime.as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_list_is_kept_between_ten_seconds_and_an_hour() {
        let lists = KeyLists::default();
        assert_eq!(get(&lists, 1, 0).await, (1, 10));
        tokio::time::advance(Duration::from_secs(9)).await;
        assert_eq!(get(&lists, 2, 86_400).await, (1, 1));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(get(&lists, 2, 86_400).await, (2, 3600));
    }

    #[tokio::test(start_paused = true)]
    async fn reports_refresh_a_key_list_three_times_and_then_once_in_ten_seconds() {
        let lists = KeyLists::default();
        let mut versions = Vec::new();
        for version in 0..8 {
            if version == 6 {
                tokio::time::advance(Duration::from_secs(10)).await;
            }
            lists.report_stale();
            versions.push(get(&lists, version, 3600).await.0);
        }
        assert_eq!(versions, [0, 1, 2, 3, 3, 3, 6, 6]);
    }
}
