//! Which worker serves a new TCP connection.
//!
//! The kernel chooses by a hash. That is even enough for many clients, but would often put two of a
//! proxy's few, busy connections on one worker while another has none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oblique_service::workers;

use super::sources::Source;

/// A connection's place on a worker.
pub(crate) struct Seat {
    pub(crate) worker: usize,
    /// Present if the connection is the one that marks this worker as having that source.
    source: Option<Arc<Source>>,
}

impl Seat {
    /// Chooses the first worker, from `preferred` on, that has no connection of the source's yet.
    pub(super) fn take(source: &Arc<Source>, preferred: usize) -> Self {
        let claim = |worker: &usize| {
            let (seats, bit) = (&source.seats, bit(*worker));
            seats.load(Relaxed) & bit == 0 && seats.fetch_or(bit, Relaxed) & bit == 0
        };
        match (preferred..workers::count()).chain(0..preferred).find(claim) {
            Some(worker) => Self { worker, source: Some(source.clone()) },
            None => Self { worker: preferred, source: None },
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(source) = &self.source {
            source.seats.fetch_and(!bit(self.worker), Relaxed);
        }
    }
}

/// Beyond 64, workers share bits, and a source's further connections go where the kernel says.
fn bit(worker: usize) -> u64 {
    1 << (worker % 64)
}
