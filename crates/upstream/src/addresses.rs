//! Keeps the addresses of one server between connections.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::lookup::Found;
use crate::{AddressLookup, Error};

/// The addresses of one name. Past their TTL they still serve while they are looked up again.
#[derive(Clone, Debug, Default)]
pub(crate) struct AddressCache {
    entry: Arc<Mutex<Option<Entry>>>,
    /// What the entry held when a connection last succeeded. A captive portal's lie never does.
    last_good: Arc<Mutex<Vec<IpAddr>>>,
}

#[derive(Debug)]
struct Entry {
    addresses: Vec<IpAddr>,
    expiry: Instant,
    last_lookup: Instant,
    /// A connection to these addresses has failed. They may be a captive portal's, whose TTL can
    /// be hours long.
    has_failed: bool,
}

impl AddressCache {
    pub(crate) async fn get(
        &self,
        name: &str,
        lookup: &AddressLookup,
    ) -> Result<Vec<IpAddr>, Error> {
        let Some((addresses, need)) = self.read(Instant::now()) else {
            return self.refresh(name, lookup).await;
        };
        if need == Refresh::NotDue {
            return Ok(addresses);
        }
        let cache = self.clone();
        let name = name.to_owned();
        let lookup = lookup.clone();
        let refreshing = tokio::spawn(async move { cache.refresh(&name, &lookup).await });
        if need == Refresh::WorthWaitingFor
            && let Ok(Ok(Ok(fresh))) = timeout(WAIT_FOR_BETTER, refreshing).await
        {
            return Ok(fresh);
        }
        Ok(addresses)
    }

    /// Has the name looked up again before the next connection, whatever its TTL.
    pub(crate) fn distrust(&self) {
        if let Some(entry) = &mut *self.entry.lock() {
            entry.has_failed = true;
        }
    }

    /// Notes that a connection to the addresses has succeeded.
    pub(crate) fn confirm(&self) {
        if let Some(entry) = &*self.entry.lock() {
            self.set_last_good(entry.addresses.clone());
        }
    }

    pub(crate) fn set_last_good(&self, mut addresses: Vec<IpAddr>) {
        addresses.truncate(MAX_ADDRESSES);
        *self.last_good.lock() = addresses;
    }

    pub(crate) fn last_good(&self) -> Vec<IpAddr> {
        self.last_good.lock().clone()
    }

    /// Returns the addresses, and whether the caller is the one to look them up again.
    fn read(&self, now: Instant) -> Option<(Vec<IpAddr>, Refresh)> {
        let mut entry = self.entry.lock();
        let entry = entry.as_mut()?;
        let is_due = entry.has_failed || entry.expiry <= now;
        if !is_due || now < entry.last_lookup + MIN_LOOKUP_INTERVAL {
            return Some((entry.addresses.clone(), Refresh::NotDue));
        }
        entry.last_lookup = now;
        let need = if entry.has_failed { Refresh::WorthWaitingFor } else { Refresh::InBackground };
        Some((entry.addresses.clone(), need))
    }

    async fn refresh(&self, name: &str, lookup: &AddressLookup) -> Result<Vec<IpAddr>, Error> {
        let mut found = match (lookup.find(name).await, self.last_good()) {
            (Err(_), addresses) if !addresses.is_empty() => {
                Found { addresses, ttl: Duration::ZERO }
            }
            (found, _) => found?,
        };
        found.addresses.truncate(MAX_ADDRESSES);
        let now = Instant::now();
        *self.entry.lock() = Some(Entry {
            addresses: found.addresses.clone(),
            expiry: now + found.ttl,
            last_lookup: now,
            has_failed: false,
        });
        Ok(found.addresses)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refresh {
    NotDue,
    InBackground,
    WorthWaitingFor,
}

const MAX_ADDRESSES: usize = 16;
const MIN_LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
/// Short, because the old addresses may well be right and the bootstrap server down.
const WAIT_FOR_BETTER: Duration = Duration::from_millis(300);

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failed_address_is_looked_up_again_at_most_once_a_second() {
        let cache = AddressCache::default();
        cache.get("localhost", &AddressLookup::System).await.unwrap();
        let start = Instant::now();
        let need_at = |ms| cache.read(start + Duration::from_millis(ms)).unwrap().1;
        assert_eq!(need_at(5000), Refresh::NotDue);
        cache.distrust();
        assert_eq!(need_at(5000), Refresh::WorthWaitingFor);
        assert_eq!(need_at(5999), Refresh::NotDue);
        assert_eq!(need_at(6000), Refresh::WorthWaitingFor);
    }
}
