//! Finds the MAC address behind an IP address.
//!
//! The kernel sends a reply to the MAC address in its table. So while the cache agrees with that
//! table, an answer reaches only the device whose group it was made for.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;

use oblique_service::Failure;
use oblique_service::platform::{self, Neighbour};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Device, Mac, Origin};

#[derive(Default)]
pub(crate) struct Neighbours {
    /// It is empty until a group or a rule names a MAC address, and then nothing is looked up.
    cache: OnceLock<Mutex<Cache>>,
    /// Held while the table is read, so that a flood of new addresses takes one thread.
    reading: tokio::sync::Mutex<()>,
}

struct Cache {
    watch: OwnedFd,
    known: HashMap<IpAddr, Known>,
    /// Counts the kernel's changes. What was read across one may be out of date, and is not kept.
    changes: u64,
}

#[derive(Clone, Copy)]
enum Known {
    At(Mac),
    /// It is behind a router or a tunnel, or on this machine. It is looked for again at that time.
    NoMacUntil(Instant),
}

impl Neighbours {
    /// Fails if MAC addresses cannot be had on this system.
    pub(crate) fn check() -> Result<(), Failure> {
        Cache::open().map(drop)
    }

    /// From now on, every device's MAC address is looked up.
    pub(crate) fn start(&self) -> Result<(), Failure> {
        if self.cache.get().is_none() {
            let _ = self.cache.set(Cache::open()?.into());
        }
        Ok(())
    }

    /// Returns the device, unless that needs waiting. This is on the hot path.
    pub(crate) fn device_now(&self, origin: Origin) -> Option<Device> {
        let in_table = match self.cache_for(origin) {
            Some(cache) => cache.lock().get(origin.address)?.mac(),
            None => None,
        };
        Some(origin.device(in_table))
    }

    /// Fails for a device on one of our links that does not tell its MAC address. To give it the
    /// common lists would let a child's device slip through.
    pub(crate) async fn device(&self, origin: Origin) -> Result<Device, Failure> {
        let Some(cache) = self.cache_for(origin) else { return Ok(origin.device(None)) };
        let cause = match timeout(PATIENCE, self.find(cache, origin.address)).await {
            Ok(Ok(known)) => return Ok(origin.device(known.mac())),
            _ if origin.mac.is_some() => return Ok(origin.device(None)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer on its link".to_owned(),
        };
        Err(Failure::new(format_args!("the device's MAC address is not known: {cause}")))
    }

    fn cache_for(&self, origin: Origin) -> Option<&Mutex<Cache>> {
        self.cache.get().filter(|_| !origin.is_forwarders && !origin.address.is_loopback())
    }

    async fn find(&self, cache: &Mutex<Cache>, address: IpAddr) -> io::Result<Known> {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(known) = self.look(cache, address).await? {
                return Ok(known);
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    async fn look(&self, cache: &Mutex<Cache>, address: IpAddr) -> io::Result<Option<Known>> {
        let _turn = self.reading.lock().await;
        let changes_before = {
            let mut cache = cache.lock();
            if let Some(known) = cache.get(address) {
                return Ok(Some(known));
            }
            cache.changes
        };
        let found = tokio::task::spawn_blocking(move || ask_kernel(address)).await??;
        let mut cache = cache.lock();
        cache.catch_up();
        if let Some(known) = found.filter(|_| cache.changes == changes_before) {
            cache.insert(address, known);
        }
        Ok(found)
    }
}

/// Returns `None` while the kernel waits for the device.
fn ask_kernel(address: IpAddr) -> io::Result<Option<Known>> {
    // Several interfaces may have an entry for one address, and the latest one counts.
    let best_entry = || -> io::Result<Option<Neighbour>> {
        let entries = platform::neighbours()?.into_iter().filter(|entry| entry.address == address);
        Ok(entries.min_by_key(|entry| (entry.mac.is_none(), entry.age)))
    };
    let mut entry = best_entry()?;
    // A query alone makes no entry, and a device that knows our MAC address sends nothing before it.
    if entry.is_none_or(|entry| entry.mac.is_none()) {
        platform::solicit_neighbour(address)?;
        entry = best_entry()?;
    }
    Ok(match entry {
        Some(entry) => entry.mac.map(|mac| Known::At(Mac(mac))),
        None => Some(Known::NoMacUntil(Instant::now() + NO_MAC_LASTS)),
    })
}

impl Cache {
    fn open() -> Result<Self, Failure> {
        let watch = platform::watch_neighbours().map_err(|error| {
            Failure::new(format_args!("cannot tell devices by their MAC addresses: {error}"))
        })?;
        Ok(Self { watch, known: HashMap::new(), changes: 0 })
    }

    fn get(&mut self, address: IpAddr) -> Option<Known> {
        self.catch_up();
        self.known.get(&address).copied().filter(|known| match known {
            Known::At(_) => true,
            Known::NoMacUntil(end) => *end > Instant::now(),
        })
    }

    fn insert(&mut self, address: IpAddr, known: Known) {
        if self.known.len() >= MAX_ADDRESSES {
            self.known.clear();
        }
        self.known.insert(address, known);
    }

    /// Forgets what the kernel has changed. A task of its own could do that too late for the query
    /// that follows an address's move, so each lookup does it, with one call that does not wait.
    fn catch_up(&mut self) {
        for _ in 0..MAX_CHANGES {
            match platform::next_neighbour_change(self.watch.as_fd()) {
                Ok(Some(Neighbour { address, mac, .. })) => {
                    self.changes += 1;
                    let cached = self.known.get(&address).and_then(|known| known.mac());
                    if mac.is_none() || cached != mac.map(Mac) {
                        self.known.remove(&address);
                    }
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => break,
            }
        }
        self.changes += 1;
        self.known.clear();
    }
}

impl Known {
    fn mac(self) -> Option<Mac> {
        match self {
            Self::At(mac) => Some(mac),
            Self::NoMacUntil(_) => None,
        }
    }
}

const MAX_ADDRESSES: usize = 4096;
/// A lookup reads no more changes than a socket holds by default.
const MAX_CHANGES: usize = 256;
const NO_MAC_LASTS: Duration = Duration::from_secs(60);
/// The kernel asks again after a second, in case a sleeping phone has missed the first time.
const PATIENCE: Duration = Duration::from_millis(1500);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(100);

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn at_most_4096_addresses_of_devices_are_cached() {
        let mut cache = Cache::open().unwrap();
        let sizes = (0..5000u32).map(|number| {
            cache.insert(number.to_be_bytes().into(), Known::At(Mac([2; 6])));
            cache.known.len()
        });
        assert_eq!(sizes.max(), Some(4096));
    }
}
