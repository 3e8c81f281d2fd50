use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use oblique_traces as traces;
use oblique_wire::Question;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::lookup::{Context, LOOKUP_TIMEOUT, LookupError};
use crate::metrics::METRICS;
use crate::records::KnownLink;

/// The lookups that are under way, so that all who miss the same link share one.
pub(crate) struct InFlight {
    table: Arc<Table>,
    pub(crate) capacity: usize,
}

/// It is in shards, since every miss on every worker starts its lookup under the lock.
struct Table {
    shards: [Mutex<Running>; SHARDS],
    hasher: RandomState,
    count: AtomicUsize,
}

type Running = HashMap<Key, (SharedLookup, AbortHandle)>;

/// The link's question, and the generation of the cache that it missed.
type Key = (Question, u64);
type Outcome = Result<Arc<KnownLink>, LookupError>;

/// A lookup that runs as a task, and so finishes even if nobody waits for it.
#[derive(Clone)]
pub(crate) struct SharedLookup {
    pub(crate) outcome: Shared<BoxFuture<'static, Outcome>>,
    /// That of the question that started it.
    pub(crate) context: Arc<Context>,
    pub(crate) started: Instant,
}

impl InFlight {
    pub(crate) fn new(capacity: usize) -> Self {
        let shards = std::array::from_fn(|_| Mutex::default());
        let table = Table { shards, hasher: RandomState::new(), count: AtomicUsize::new(0) };
        Self { table: table.into(), capacity }
    }

    pub(crate) fn count(&self) -> usize {
        self.table.count.load(Relaxed)
    }

    /// How long the lookups of a question that comes now may go on.
    pub(crate) fn time_limit(&self) -> Duration {
        if self.count() >= self.capacity / 2 { CROWDED_TIMEOUT } else { LOOKUP_TIMEOUT }
    }

    /// Gives `None` if a lookup would have to be started, and too many are under way.
    pub(super) fn join_or_start<F>(
        &self,
        key: Key,
        context: &Arc<Context>,
        look_up: impl FnOnce() -> F,
    ) -> Option<SharedLookup>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let shard = self.table.shard(&key);
        if self.count() >= self.capacity {
            let is_new = !shard.lock().contains_key(&key);
            if is_new && !self.make_room() {
                return None;
            }
        }
        let mut running = shard.lock();
        if let Some((lookup, _)) = running.get(&key) {
            return Some(lookup.clone());
        }
        let work = traces::span(traces::Parent::current(), "lookup", look_up());
        // The future is large, and each wrapper would copy it.
        let work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
        let (table, own_key) = (self.table.clone(), key.clone());
        table.count.fetch_add(1, Relaxed);
        METRICS.lookups_in_flight.inc();
        let task = tokio::spawn(async move {
            let outcome = work.await;
            table.remove_if(&own_key, |_| true);
            outcome.ok()
        });
        let abort = task.abort_handle();
        let outcome = task.map(|joined| joined.ok().flatten().unwrap_or(Err(LookupError::Timeout)));
        let lookup = SharedLookup {
            outcome: outcome.boxed().shared(),
            context: context.clone(),
            started: Instant::now(),
        };
        running.insert(key, (lookup.clone(), abort));
        Some(lookup)
    }

    /// Ends the oldest lookups that nobody waits for, and returns whether there were any. A client
    /// pays for a lookup only while it waits, so these must not keep another's out.
    fn make_room(&self) -> bool {
        let is_abandoned = |lookup: &SharedLookup| lookup.outcome.strong_count() == Some(1);
        let mut oldest = Vec::new();
        for shard in &self.table.shards {
            let running = shard.lock();
            let abandoned = running.iter().filter(|(_, (lookup, _))| is_abandoned(lookup));
            oldest.extend(abandoned.map(|(key, (lookup, _))| (lookup.started, key.clone())));
        }
        oldest.sort_unstable_by_key(|(started, _)| *started);
        // Several go at once, since finding them takes a look at all.
        for (_, key) in oldest.iter().take(self.capacity / 16 + 1) {
            // A client of another worker may have joined it since.
            if let Some(task) = self.table.remove_if(key, is_abandoned) {
                task.abort();
            }
        }
        !oldest.is_empty()
    }
}

impl Table {
    fn shard(&self, key: &Key) -> &Mutex<Running> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    fn remove_if(&self, key: &Key, is_due: impl Fn(&SharedLookup) -> bool) -> Option<AbortHandle> {
        let mut running = self.shard(key).lock();
        running.get(key).filter(|(lookup, _)| is_due(lookup))?;
        self.count.fetch_sub(1, Relaxed);
        METRICS.lookups_in_flight.dec();
        running.remove(key).map(|(_, task)| task)
    }
}

const SHARDS: usize = 64;
/// When places run short, none is held for longer than a client would wait.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(4);
