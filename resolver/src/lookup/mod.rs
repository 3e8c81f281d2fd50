//! What belongs to the lookup of one client's question: its budget, its deadline, its trace, and
//! the ways in which it can fail.

mod budget;
mod error;
mod trace;

use std::net::SocketAddr;
use std::time::Duration;

use oblique_net::Requester;
use oblique_wire::Name;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use budget::{Budget, Exhausted, Work};
pub(crate) use error::{
    Bogus, DnssecFault, HostFault, LookupError, ServerFault, ShowServer, ZoneFault,
};
pub use trace::{Step, StepKind};

/// The state that all the steps of one lookup share, including those that run side by side.
pub(crate) struct Context {
    pub(crate) budget: Budget,
    pub(crate) deadline: Instant,
    pub(crate) started: Instant,
    /// Whose share of a zone's limit the lookups spend.
    pub(crate) requester: Requester,
    notes: Mutex<Notes>,
    /// `None` unless the lookup is traced.
    steps: Option<Mutex<Vec<Step>>>,
}

#[derive(Default)]
struct Notes {
    /// The server that most recently let a query time out, and the zone that it was asked about.
    overdue: Option<(Name, SocketAddr)>,
    /// The time taken by minimised queries that found no zone cut.
    lost_to_minimising: Duration,
    /// Zones for whose servers no address could be found, and why.
    addressless: Vec<(Name, LookupError)>,
}

impl Context {
    pub(crate) fn new(time_limit: Duration) -> Self {
        Self::asked_by(Requester::Internal, time_limit)
    }

    pub(crate) fn asked_by(requester: Requester, time_limit: Duration) -> Self {
        let started = Instant::now();
        Self {
            budget: Budget::new(),
            deadline: started + time_limit,
            started,
            requester,
            notes: Mutex::default(),
            steps: None,
        }
    }

    /// A context that records its steps.
    pub(crate) fn traced() -> Self {
        Self { steps: Some(Mutex::default()), ..Self::new(LOOKUP_TIMEOUT) }
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.steps.is_some()
    }

    /// Records a step, if the lookup is traced. Otherwise `describe` is not called.
    pub(crate) fn trace(&self, kind: StepKind, describe: impl FnOnce() -> String) {
        if let Some(steps) = &self.steps {
            let step = Step { elapsed: self.started.elapsed(), kind, text: describe() };
            steps.lock().push(step);
        }
    }

    pub(crate) fn steps(&self) -> Vec<Step> {
        self.steps.as_ref().map(|steps| steps.lock().clone()).unwrap_or_default()
    }

    pub(crate) fn note_overdue(&self, zone: &Name, server: SocketAddr) {
        self.notes.lock().overdue = Some((zone.clone(), server));
    }

    /// The error for a client that cannot wait until the lookup ends.
    pub(crate) fn timeout_error(&self) -> LookupError {
        match self.notes.lock().overdue.clone() {
            Some((zone, server)) => LookupError::zone(&zone, ZoneFault::Overdue(server)),
            None => LookupError::Timeout,
        }
    }

    pub(crate) fn lost_to_minimising(&self) -> Duration {
        self.notes.lock().lost_to_minimising
    }

    pub(crate) fn add_lost_to_minimising(&self, time: Duration) {
        self.notes.lock().lost_to_minimising += time;
    }

    pub(crate) fn note_addressless(&self, zone: &Name, error: &LookupError) {
        self.notes.lock().addressless.push((zone.clone(), error.clone()));
    }

    /// Why no address was found for the servers of `zone`, if this lookup has tried already.
    pub(crate) fn addressless(&self, zone: &Name) -> Option<LookupError> {
        let notes = self.notes.lock();
        notes.addressless.iter().find(|(known, _)| known == zone).map(|(_, error)| error.clone())
    }

    pub(crate) fn forget_addressless(&self) {
        self.notes.lock().addressless.clear();
    }
}

/// How long a lookup may go on. Its client has been answered by then, but the cache still gains.
pub(crate) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(12);
