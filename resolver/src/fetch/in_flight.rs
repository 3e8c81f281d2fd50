use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use oblique_traces as traces;
use oblique_wire::Question;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lookup::{Context, LOOKUP_TIMEOUT, LookupError};
use crate::metrics::METRICS;
use crate::records::KnownLink;

/// The lookups that are under way, so that all who miss the same link share one.
#[derive(Default)]
pub(crate) struct InFlight(Arc<Mutex<HashMap<Key, SharedLookup>>>);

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
    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// How long the lookups of a question that comes now may go on.
    pub(crate) fn time_limit(&self) -> Duration {
        if self.count() >= MAX_LOOKUPS / 2 { CROWDED_TIMEOUT } else { LOOKUP_TIMEOUT }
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
        let mut running = self.0.lock();
        if let Some(lookup) = running.get(&key) {
            return Some(lookup.clone());
        }
        if running.len() >= MAX_LOOKUPS {
            return None;
        }
        let work = traces::span(traces::Parent::current(), "lookup", look_up());
        // The future is large, and each wrapper would copy it.
        let work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
        let (table, own_key) = (self.0.clone(), key.clone());
        METRICS.lookups_in_flight.inc();
        let task = tokio::spawn(async move {
            let outcome = work.await;
            table.lock().remove(&own_key);
            METRICS.lookups_in_flight.dec();
            outcome.ok()
        });
        let outcome = task.map(|joined| joined.ok().flatten().unwrap_or(Err(LookupError::Timeout)));
        let lookup = SharedLookup {
            outcome: outcome.boxed().shared(),
            context: context.clone(),
            started: Instant::now(),
        };
        running.insert(key, lookup.clone());
        Some(lookup)
    }
}

const MAX_LOOKUPS: usize = 4096;
/// When places run short, none is held for longer than a client would wait.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(4);
