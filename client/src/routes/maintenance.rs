//! What the routes do between queries: probes, open connections, and changes of network.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::health::Health;
use super::network_change::{Change, NetworkWatch};
use super::probes::{ProbeSchedule, Usage};
use super::route::Route;

pub(super) struct Maintenance {
    routes: Vec<Arc<Route>>,
    probe_wanted: Arc<Notify>,
    keep_warm: Duration,
    usage: Mutex<Usage>,
    /// It is set while [`Maintenance::run`] polls it.
    network: Mutex<Option<NetworkWatch>>,
    /// The routes have been reset, and the rest of the stub has not been told.
    has_moved: AtomicBool,
}

#[derive(Clone, Copy)]
enum Job {
    Probe,
    Warm,
}

impl Maintenance {
    pub(super) fn new(
        routes: Vec<Arc<Route>>,
        probe_wanted: Arc<Notify>,
        keep_warm: Duration,
    ) -> Self {
        let usage = Usage { queries: 0, last_query: Instant::now(), is_active: true };
        Self {
            routes,
            probe_wanted,
            keep_warm,
            usage: usage.into(),
            network: Mutex::default(),
            has_moved: AtomicBool::new(false),
        }
    }

    pub(super) fn note_query(&self) {
        self.follow_network(NetworkWatch::poll_for_query);
        let mut usage = self.usage.lock();
        usage.queries += 1;
        usage.last_query = Instant::now();
    }

    pub(super) async fn run(self: Arc<Self>, on_network_change: impl Fn()) {
        let mut schedule = ProbeSchedule::new(self.routes.len(), Instant::now());
        *self.network.lock() = Some(NetworkWatch::new());
        let mut busy = vec![false; self.routes.len()];
        let mut running = FuturesUnordered::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_started = false;
        loop {
            let is_tick = tokio::select! {
                _ = ticks.tick() => true,
                () = self.probe_wanted.notified() => false,
                Some(index) = running.next() => {
                    busy[index] = false;
                    false
                }
            };
            if is_tick {
                self.follow_network(NetworkWatch::poll);
            }
            if self.has_moved.swap(false, Relaxed) {
                on_network_change();
            }

            let mut usage = *self.usage.lock();
            usage.is_active = !has_started || usage.last_query.elapsed() <= self.keep_warm;
            has_started |= is_tick;
            let health: Vec<_> = self.routes.iter().map(|route| route.health()).collect();
            let probes = schedule.take_due(&health, &busy, usage, Instant::now());
            let mut jobs: Vec<_> = probes.into_iter().map(|index| (index, Job::Probe)).collect();
            if is_tick && usage.is_active {
                jobs.extend(routes_to_keep_warm(&health).map(|index| (index, Job::Warm)));
            }
            for (index, job) in jobs {
                if !std::mem::replace(&mut busy[index], true) {
                    running.push(self.perform(index, job));
                }
            }
        }
    }

    fn follow_network(&self, poll: fn(&mut NetworkWatch) -> Option<Change>) {
        // The lock keeps other queries off the old connections until those are gone.
        let mut network = self.network.lock();
        let Some(change) = network.as_mut().and_then(poll) else { return };
        for route in &self.routes {
            route.reset(change.slept);
        }
        tracing::info!(
            "the network or the clock has changed; dropping the cache, connections and session tickets"
        );
        self.has_moved.store(true, Relaxed);
        self.probe_wanted.notify_one();
    }

    async fn perform(&self, index: usize, job: Job) -> usize {
        match job {
            Job::Probe => self.routes[index].probe().await,
            Job::Warm => _ = self.routes[index].warm().await,
        }
        index
    }
}

/// Returns the fastest route and its stand-in. The others connect when they are needed.
fn routes_to_keep_warm(health: &[Health]) -> impl Iterator<Item = usize> {
    let mut working: Vec<_> = (0..health.len()).filter(|index| !health[*index].is_down()).collect();
    working.sort_by_key(|index| health[*index].expected_latency());
    working.into_iter().take(2)
}

const TICK: Duration = Duration::from_secs(1);
