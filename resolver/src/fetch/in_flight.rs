use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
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
    running: Arc<Mutex<Running>>,
    pub(crate) capacity: usize,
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
        Self { running: Arc::default(), capacity }
    }

    pub(crate) fn count(&self) -> usize {
        self.running.lock().len()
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
        let mut running = self.running.lock();
        if let Some((lookup, _)) = running.get(&key) {
            return Some(lookup.clone());
        }
        if running.len() >= self.capacity && !self.make_room(&mut running) {
            return None;
        }
        let work = traces::span(traces::Parent::current(), "lookup", look_up());
        // The future is large, and each wrapper would copy it.
        let work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
        let (table, own_key) = (self.running.clone(), key.clone());
        METRICS.lookups_in_flight.inc();
        let task = tokio::spawn(async move {
            let outcome = work.await;
            remove(&mut table.lock(), &own_key);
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
    fn make_room(&self, running: &mut Running) -> bool {
        let abandoned =
            running.iter().filter(|(_, (lookup, _))| lookup.outcome.strong_count() == Some(1));
        let mut oldest: Vec<_> =
            abandoned.map(|(key, (lookup, _))| (lookup.started, key)).collect();
        oldest.sort_unstable_by_key(|(started, _)| *started);
        // Several go at once, since finding them takes a look at all.
        let keys: Vec<_> =
            oldest.iter().take(self.capacity / 16 + 1).map(|(_, key)| (*key).clone()).collect();
        keys.iter().filter_map(|key| remove(running, key)).for_each(|task| task.abort());
        !keys.is_empty()
    }
}

fn remove(running: &mut Running, key: &Key) -> Option<AbortHandle> {
    let (_, task) = running.remove(key)?;
    METRICS.lookups_in_flight.dec();
    Some(task)
}

/// When places run short, none is held for longer than a client would wait.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(4);
