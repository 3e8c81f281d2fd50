//! One connection of a pool, and the watch for its silence.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::select;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::early_pings::EarlyPings;
use crate::{Connection, PoolLimits, Setup};

/// A connection in a pool.
pub(crate) struct Member<C> {
    pub(crate) connection: Arc<C>,
    opened_at: Instant,
    /// After this much silence it is pinged, and after as much again it is suspect.
    pub(crate) max_silence: Duration,
    early_pings: Option<Mutex<EarlyPings>>,
    pub(crate) in_flight: AtomicUsize,
    /// Counts answers and pongs.
    pub(crate) signs_of_life: AtomicU64,
    pub(crate) last_used: Mutex<Instant>,
    pub(crate) is_suspect: AtomicBool,
    pub(crate) was_suspect: AtomicBool,
    /// It has been suspect at some time, and makes way for the next connection.
    pub(crate) has_faltered: AtomicBool,
}

impl<C: Connection> Member<C> {
    pub(crate) fn new(connection: C, setup: &Setup, limits: &PoolLimits) -> Self {
        let early_pings = EarlyPings::new(setup, Instant::now()).filter(|_| limits.pings_early);
        let round_trip = setup.connect.or(setup.handshake).unwrap_or_default();
        Self {
            connection: connection.into(),
            opened_at: Instant::now(),
            max_silence: MIN_SILENCE.max(2 * round_trip),
            early_pings: early_pings.map(Mutex::new),
            in_flight: AtomicUsize::new(0),
            signs_of_life: AtomicU64::new(0),
            last_used: Instant::now().into(),
            is_suspect: AtomicBool::new(false),
            was_suspect: AtomicBool::new(false),
            has_faltered: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.is_suspect.load(Relaxed)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.in_flight.load(Relaxed) < self.connection.capacity()
    }

    pub(crate) fn has_worked(&self) -> bool {
        self.signs_of_life.load(Relaxed) > 0
    }

    /// Completes, and marks the connection as suspect, when it has gone silent.
    pub(crate) async fn wait_until_suspect(&self, request_started: Instant) {
        // Silence on a connection that was made for this very request means a slow server.
        let is_new = self.opened_at >= request_started;
        if is_new {
            std::future::pending::<()>().await;
        }
        match &self.early_pings {
            Some(pings) => {
                select(Box::pin(self.fall_silent()), Box::pin(self.miss_early_pong(pings))).await;
            }
            None => self.fall_silent().await,
        }
        self.is_suspect.store(true, Relaxed);
        self.has_faltered.store(true, Relaxed);
    }

    /// Completes when an early ping has gone unanswered, whichever request sent it.
    async fn miss_early_pong(&self, pings: &Mutex<EarlyPings>) {
        let mut delay = pings.lock().delay();
        loop {
            sleep(delay).await;
            if self.is_suspect() {
                return;
            }
            let Some(wait) = pings.lock().take(Instant::now()) else { continue };
            let signs_before = self.signs_of_life.load(Relaxed);
            if self.connection.ping(wait).await {
                self.signs_of_life.fetch_add(1, Relaxed);
                delay *= 2;
            } else if self.signs_of_life.load(Relaxed) == signs_before {
                return;
            }
        }
    }

    async fn fall_silent(&self) {
        loop {
            let signs_before = self.signs_of_life.load(Relaxed);
            let is_silent = || self.signs_of_life.load(Relaxed) == signs_before;
            sleep(self.max_silence).await;
            if !is_silent() {
                continue;
            }
            if Box::pin(self.connection.ping(self.max_silence)).await {
                self.signs_of_life.fetch_add(1, Relaxed);
            } else if is_silent() {
                return;
            }
        }
    }
}

pub(crate) const MIN_SILENCE: Duration = Duration::from_millis(300);
