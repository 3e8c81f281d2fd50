//! The short time in which names go to the network's own resolver, so that the user can log in to
//! a hotel's or a train's captive portal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oblique_service::Deadline;
use parking_lot::Mutex;
use tokio::time::sleep;

#[derive(Default)]
pub(crate) struct Portal {
    /// Every query reads this, so that only those during a login need the lock and the clock.
    is_open: AtomicBool,
    deadline: Mutex<Option<Deadline>>,
}

impl Portal {
    pub(crate) const DURATION: Duration = Duration::from_secs(120);

    /// Returns for how much longer it is open, or `None` if it is closed.
    pub(crate) fn remaining(&self) -> Option<Duration> {
        if !self.is_open.load(Relaxed) {
            return None;
        }
        self.deadline.lock().as_ref()?.remaining()
    }

    /// Opens it, or starts its time again. If this returns true, the caller must run [`Self::watch`].
    pub(super) fn open(&self) -> bool {
        let mut deadline = self.deadline.lock();
        self.is_open.store(true, Relaxed);
        tracing::warn!("for a captive portal, names now go unencrypted to this network's resolver");
        deadline.replace(Deadline::after(Self::DURATION)).is_none()
    }

    pub(crate) fn end_early(&self) {
        self.is_open.store(false, Relaxed);
    }

    /// Closes it when its time is up, or as soon as a route works.
    pub(super) async fn watch<F: Future<Output = bool>>(&self, route_works: impl Fn() -> F) {
        while self.remaining().is_some() && !route_works().await {
            sleep(Duration::from_secs(1)).await;
        }
        let mut deadline = self.deadline.lock();
        self.is_open.store(false, Relaxed);
        *deadline = None;
        tracing::info!("the time for a captive portal has ended; names are encrypted again");
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_portal_closes_after_two_minutes_if_no_route_ever_works() {
        let portal = Portal::default();
        let started = Instant::now();
        assert!(portal.open() && !portal.open());
        portal.watch(|| async { false }).await;
        assert_eq!((started.elapsed(), portal.remaining()), (Duration::from_secs(120), None));
    }
}
