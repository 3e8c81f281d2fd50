//! The open connections, and which of them go when connections or memory run short.
//!
//! | Share of `max-connections` or `max-memory` | What happens |
//! |---|---|
//! | Over 75% | Idle timeouts shrink |
//! | 90% | The longest-idle connections go, and for memory, those whose clients hold up much data |
//! | 100% of connections, or 95% of memory | New connections are refused |

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use oblique_service::workers::{self, PerWorker};
use oblique_service::{release_free_memory, resident_memory};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::settings::Limits;

pub(crate) struct Registry {
    entries: PerWorker<Mutex<HashMap<usize, Arc<Entry>>>>,
    /// How many there are on all workers.
    open: AtomicUsize,
    max_connections: AtomicUsize,
    /// Zero if there is no limit.
    max_memory: AtomicU64,
    /// Resident memory as last measured, as a percentage of the limit.
    memory_percent: AtomicU64,
    /// The bytes that connections have taken since that measurement.
    growth: AtomicU64,
    /// What is left of idle timeouts, as a percentage.
    timeout_percent: AtomicU64,
    under_pressure: Notify,
    /// When all workers last gave their free memory back.
    last_release: Mutex<Instant>,
    /// Entries give times as microseconds since this, which fit an atomic.
    epoch: Instant,
}

/// How the registry sees and reaches one connection.
#[derive(Default)]
pub(super) struct Entry {
    worker: usize,
    last_active: AtomicU64,
    idle_timeout_micros: AtomicU64,
    /// Whether an answer is still to come.
    pub(super) is_busy: AtomicBool,
    /// The bytes that are waiting for the client, either to read them or to send their rest.
    backlog: AtomicUsize,
    pub(super) is_evicted: AtomicBool,
    has_new_settings: AtomicBool,
    pub(super) waker: AtomicWaker,
}

impl Registry {
    pub(crate) fn new(limits: &Limits) -> Self {
        let registry = Self {
            entries: PerWorker::default(),
            open: 0.into(),
            max_connections: 0.into(),
            max_memory: 0.into(),
            memory_percent: 0.into(),
            growth: 0.into(),
            timeout_percent: 100.into(),
            under_pressure: Notify::new(),
            last_release: Instant::now().into(),
            epoch: Instant::now(),
        };
        registry.set_limits(limits);
        registry
    }

    pub(crate) fn set_limits(&self, limits: &Limits) {
        let budget = limits.budget();
        let most = budget.connections();
        let wanted = limits.max_connections.map_or(most, usize::from);
        self.max_connections.store(wanted.min(most), Relaxed);
        self.max_memory.store(budget.memory().unwrap_or(0), Relaxed);
        self.measure_memory();
    }

    /// Returns how many connections are open, and how many may be.
    pub(crate) fn connections(&self) -> (usize, usize) {
        (self.open.load(Relaxed), self.max_connections.load(Relaxed))
    }

    pub(crate) fn max_memory(&self) -> Option<u64> {
        Some(self.max_memory.load(Relaxed)).filter(|limit| *limit > 0)
    }

    pub(crate) fn is_short_of_memory(&self) -> bool {
        self.memory_percent.load(Relaxed) >= EVICT_FROM_PERCENT
    }

    /// Makes every connection look again at its settings, the deny list and the shutdown.
    pub(crate) fn notify_all(&self) {
        for entry in self.all() {
            entry.has_new_settings.store(true, Release);
            entry.waker.wake();
        }
    }

    /// Waits about a second, or less under pressure, and then frees or closes what must go.
    pub(crate) async fn maintain(&self) {
        tokio::time::sleep(MIN_PERIOD).await;
        let _ = tokio::time::timeout(MAX_PERIOD - MIN_PERIOD, self.under_pressure.notified()).await;
        self.release_memory();
        self.measure_memory();
        self.evict(Instant::now());
    }

    /// Returns `None` if there is no room for another connection.
    pub(super) fn add(&self, now: Instant) -> Option<Arc<Entry>> {
        self.note_growth(NEW_CONNECTION_BYTES);
        let others = self.open.fetch_add(1, Relaxed);
        let percent = self.connections_percent(others);
        if percent >= EVICT_FROM_PERCENT {
            self.under_pressure.notify_one();
        }
        let is_out_of_memory = self.memory_percent.load(Relaxed) >= REFUSE_FROM_PERCENT;
        if percent >= 100 || (is_out_of_memory && others >= MIN_CONNECTIONS) {
            self.open.fetch_sub(1, Relaxed);
            return None;
        }
        let entry = Arc::new(Entry { worker: workers::current(), ..Entry::default() });
        self.touch(&entry, now);
        self.entries.local().lock().insert(Arc::as_ptr(&entry).addr(), entry.clone());
        Some(entry)
    }

    pub(super) fn remove(&self, entry: &Arc<Entry>) {
        self.entries.of(entry.worker).lock().remove(&Arc::as_ptr(entry).addr());
        self.open.fetch_sub(1, Relaxed);
    }

    pub(super) fn touch(&self, entry: &Entry, now: Instant) {
        entry.last_active.store(self.micros(now), Relaxed);
    }

    /// Notes a connection's backlog, and evicts it at once if there is no memory for that.
    pub(super) fn set_backlog(&self, entry: &Entry, bytes: usize) {
        let before = entry.backlog.load(Relaxed);
        entry.backlog.store(bytes, Relaxed);
        if bytes > before {
            self.note_growth((bytes - before) as u64);
            if bytes > MAX_BACKLOG_UNDER_PRESSURE && self.is_short_of_memory() {
                entry.evict();
            }
        }
    }

    /// Returns what is left of an idle timeout under the present pressure.
    pub(super) fn shrink(&self, idle_timeout: Duration) -> Duration {
        match self.timeout_percent.load(Relaxed) {
            100 => idle_timeout,
            percent => idle_timeout * percent as u32 / 100,
        }
    }

    /// A burst can take memory faster than a timer would notice, so growth itself prompts a look.
    fn note_growth(&self, bytes: u64) {
        let Some(limit) = self.max_memory() else { return };
        if self.growth.fetch_add(bytes, Relaxed) + bytes > limit / 100 {
            self.measure_memory();
        }
    }

    /// Each worker can give back only what it has allocated itself, and an idle one never would.
    fn release_memory(&self) {
        let is_urgent = self.memory_percent.load(Relaxed) > SHRINK_FROM_PERCENT;
        release_free_memory(is_urgent);
        let mut last_release = self.last_release.lock();
        if workers::count() > 1 && (is_urgent || last_release.elapsed() >= RELEASE_PERIOD) {
            *last_release = Instant::now();
            for worker in 0..workers::count() {
                workers::on(worker, || tokio::spawn(async move { release_free_memory(is_urgent) }));
            }
        }
    }

    fn measure_memory(&self) {
        self.growth.store(0, Relaxed);
        let percent_of = |limit| resident_memory() * 100 / limit;
        self.memory_percent.store(self.max_memory().map_or(0, percent_of), Relaxed);
        if self.is_short_of_memory() {
            self.under_pressure.notify_one();
        }
    }

    fn evict(&self, now: Instant) {
        let memory_percent = self.memory_percent.load(Relaxed);
        let percent = memory_percent.max(self.connections_percent(self.open.load(Relaxed)));
        let cut = 4 * percent.saturating_sub(SHRINK_FROM_PERCENT);
        self.timeout_percent.store(100 - cut.min(90), Relaxed);
        if cut == 0 {
            return;
        }

        let staying: Vec<_> = self.all().filter(|entry| !entry.is_evicted.load(Relaxed)).collect();
        let room = self.max_connections.load(Relaxed) * EVICT_FROM_PERCENT as usize / 100;
        let over_connections = staying.len().saturating_sub(room);
        // Freed memory is slow to show, so that limit takes a few connections at a time.
        let over_memory = match memory_percent {
            ..EVICT_FROM_PERCENT => 0,
            EVICT_FROM_PERCENT..100 => staying.len().div_ceil(100),
            _ => staying.len().div_ceil(10),
        };

        let mut idle = Vec::new();
        for entry in staying {
            if over_memory > 0 && entry.backlog.load(Relaxed) > MAX_BACKLOG_UNDER_PRESSURE {
                entry.evict();
            } else if !entry.is_busy.load(Relaxed) {
                let micros = self.micros(now).saturating_sub(entry.last_active.load(Relaxed));
                idle.push((Duration::from_micros(micros), entry));
            }
        }
        idle.sort_unstable_by_key(|(idle_for, _)| std::cmp::Reverse(*idle_for));
        for (rank, (idle_for, entry)) in idle.into_iter().enumerate() {
            let idle_timeout = Duration::from_micros(entry.idle_timeout_micros.load(Relaxed));
            if rank < over_connections
                || (rank < over_memory && idle_for >= Duration::from_secs(1))
                || idle_for > self.shrink(idle_timeout)
            {
                entry.evict();
            }
        }
    }

    /// It copies one worker's entries at a time, so that no worker waits long for its lock.
    fn all(&self) -> impl Iterator<Item = Arc<Entry>> {
        self.entries.iter().flat_map(|own| own.lock().values().cloned().collect::<Vec<_>>())
    }

    fn connections_percent(&self, open: usize) -> u64 {
        (open * 100 / self.max_connections.load(Relaxed).max(1)) as u64
    }

    fn micros(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.epoch).as_micros() as u64
    }
}

impl Entry {
    pub(super) fn set_idle_timeout(&self, timeout: Duration) {
        self.idle_timeout_micros.store(timeout.as_micros() as u64, Relaxed);
    }

    /// Returns whether [`Registry::notify_all`] has been called since the last time.
    pub(super) fn take_new_settings(&self) -> bool {
        self.has_new_settings.load(Relaxed) && self.has_new_settings.swap(false, Acquire)
    }

    fn evict(&self) {
        self.is_evicted.store(true, Relaxed);
        self.waker.wake();
    }
}

const SHRINK_FROM_PERCENT: u64 = 75;
const EVICT_FROM_PERCENT: u64 = 90;
const REFUSE_FROM_PERCENT: u64 = 95;
/// Even when the cache alone has taken all the memory, this many clients are served at a time.
const MIN_CONNECTIONS: usize = 64;
/// About what a connection takes during its handshake.
const NEW_CONNECTION_BYTES: u64 = 48 * 1024;
const MAX_BACKLOG_UNDER_PRESSURE: usize = 32 * 1024;
const RELEASE_PERIOD: Duration = Duration::from_secs(3);
const MIN_PERIOD: Duration = Duration::from_millis(100);
const MAX_PERIOD: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Opens connections a tenth of a second apart, until `tries` have been made or one is refused.
    fn fill(registry: &Registry, tries: u32) -> Vec<Arc<Entry>> {
        let open = |number| {
            let entry = registry.add(registry.epoch + number * Duration::from_millis(100))?;
            entry.set_idle_timeout(MINUTE);
            Some(entry)
        };
        (0..tries).map_while(open).collect()
    }

    fn evicted(entries: &[Arc<Entry>]) -> Vec<usize> {
        (0..entries.len()).filter(|index| entries[*index].is_evicted.load(Relaxed)).collect()
    }

    fn registry(max_connections: usize) -> Registry {
        let max_connections = max_connections.try_into().ok();
        let registry = Registry::new(&Limits { max_connections, ..Limits::default() });
        // The tests set the share of memory themselves.
        registry.max_memory.store(0, Relaxed);
        registry.memory_percent.store(0, Relaxed);
        registry
    }

    #[test]
    fn a_full_server_refuses_newcomers_and_closes_the_longest_idle_that_is_not_busy() {
        let registry = registry(10);
        let entries = fill(&registry, 12);
        assert_eq!(entries.len(), 10);
        entries[0].is_busy.store(true, Relaxed);
        registry.evict(registry.epoch + Duration::from_secs(1));
        assert_eq!((evicted(&entries), registry.shrink(MINUTE)), (vec![1], MINUTE / 10));

        entries[5..].iter().for_each(|entry| registry.remove(entry));
        registry.evict(registry.epoch + Duration::from_secs(50));
        assert_eq!((evicted(&entries), registry.shrink(MINUTE)), (vec![1], MINUTE));
    }

    #[test]
    fn short_of_memory_backlogs_go_at_once_and_newcomers_are_refused() {
        let registry = registry(400);
        registry.memory_percent.store(95, Relaxed);
        let entries = fill(&registry, 100);
        assert_eq!(entries.len(), 64);
        registry.set_backlog(&entries[9], 32 * 1024);
        registry.set_backlog(&entries[10], 32 * 1024 + 1);
        assert_eq!(evicted(&entries), [10]);
        registry.evict(registry.epoch + Duration::from_secs(2));
        assert_eq!(evicted(&entries), [0, 10]);
    }
}
