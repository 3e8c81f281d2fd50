//! Decides when to ping a connection on which a request is late. It does no I/O.
//!
//! TCP notices that the last packet of a burst is lost only after 200 ms, and never learns that a NAT
//! has forgotten the connection. A ping shows the first to both kernels at once, and the second to us.
//! The times come from the handshakes with the first hop, and that hop sends the pong. So a target
//! can cause a ping by being slow, but nothing that it could see.

use std::time::Duration;

use oblique_net::Bucket;
use tokio::time::Instant;

use crate::Setup;

/// The early pings of one connection.
pub(crate) struct EarlyPings {
    round_trip: Duration,
    /// One ping serves all the requests that are late together.
    not_before: Instant,
    /// Servers take many pings for an attack.
    allowance: Bucket,
}

impl EarlyPings {
    /// Returns `None` if the connection has no ping, or is so short that its round trip says less
    /// about a pong's time than the peer's load does.
    pub(crate) fn new(setup: &Setup, now: Instant) -> Option<Self> {
        // A lost packet may have lengthened either.
        let round_trip = setup.connect?.min(setup.handshake?);
        let allowance = Bucket::new(PINGS_PER_SECOND, PINGS_AT_ONCE, now);
        let pings = Self { round_trip, not_before: now, allowance };
        (setup.is_http2 && round_trip >= MIN_ROUND_TRIP).then_some(pings)
    }

    /// Returns how long a request may take before it is late.
    pub(crate) fn delay(&self) -> Duration {
        self.round_trip * 5 / 4
    }

    /// Returns how long to wait for the pong, if a ping may be sent now.
    pub(crate) fn take(&mut self, now: Instant) -> Option<Duration> {
        if now < self.not_before || !self.allowance.take(now) {
            return None;
        }
        self.not_before = now + self.round_trip;
        // The pong comes after the packet whose loss the ping has shown, which takes a second trip.
        Some(MIN_WAIT.max(self.round_trip * 5 / 2))
    }
}

const MIN_ROUND_TRIP: Duration = Duration::from_millis(5);
const MIN_WAIT: Duration = Duration::from_millis(100);
const PINGS_PER_SECOND: f64 = 2.0;
const PINGS_AT_ONCE: f64 = 10.0;

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::sync::Arc;

    use futures_util::future::{BoxFuture, join_all};
    use tokio::time::{sleep, sleep_until, timeout};

    use super::*;
    use crate::{Connection, Connector, Dialer, Error, Pool, PoolLimits, TlsOptions};

    /// A connection across a simulated link, which knows how many were opened before it.
    struct Distant(usize);

    thread_local! {
        static OPENED: Cell<usize> = const { Cell::new(0) };
        /// The connections below this number carry nothing.
        static DEAD: Cell<usize> = const { Cell::new(0) };
        /// The whole link holds its packets back until then.
        static STALL: Cell<Option<Instant>> = const { Cell::new(None) };
        /// The connection of each request.
        static SENT: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    }

    const TRIP: Duration = Duration::from_millis(40);

    impl Distant {
        async fn round_trip(&self) {
            if self.0 < DEAD.get() {
                std::future::pending::<()>().await;
            }
            sleep_until(STALL.get().unwrap_or_else(Instant::now)).await;
            sleep(TRIP).await;
        }
    }

    impl Connection for Distant {
        fn open(_: &Connector) -> BoxFuture<'_, Result<(Self, Setup), Error>> {
            Box::pin(async {
                let connection = Self(OPENED.replace(OPENED.get() + 1));
                connection.round_trip().await;
                connection.round_trip().await;
                let (connect, handshake) = (Some(TRIP), Some(TRIP));
                Ok((connection, Setup { connect, handshake, is_http2: true, ..Setup::default() }))
            })
        }

        fn capacity(&self) -> usize {
            100
        }

        fn is_closed(&self) -> bool {
            false
        }

        async fn ping(&self, wait: Duration) -> bool {
            timeout(wait, self.round_trip()).await.is_ok()
        }
    }

    async fn warm_pool() -> Pool<Distant> {
        OPENED.set(0);
        DEAD.set(0);
        SENT.take();
        let url = "https://proxy.test".parse().unwrap();
        let connector = Connector::new(url, Dialer::default(), TlsOptions::default());
        let pool = Pool::new(connector, PoolLimits { pings_early: true, ..PoolLimits::default() });
        pool.warm().await.unwrap();
        sleep(TRIP).await;
        pool
    }

    /// Returns the round trips until the answer, for which the target takes `delay`.
    async fn ask(pool: &Pool<Distant>, delay: Duration) -> f64 {
        let started = Instant::now();
        let request = |connection: Arc<Distant>| async move {
            SENT.with_borrow_mut(|sent| sent.push(connection.0));
            connection.round_trip().await;
            sleep(delay).await;
            Ok(())
        };
        pool.run(request).await.unwrap();
        started.elapsed().div_duration_f64(TRIP)
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_connection_is_left_early_by_twenty_requests_and_then_by_one_in_125() {
        let pool = warm_pool().await;
        let quick_after_a_drop = async |requests| {
            sleep(TRIP).await;
            DEAD.set(OPENED.get());
            let trips = join_all((0..requests).map(|_| ask(&pool, Duration::ZERO))).await;
            assert!(trips.iter().all(|trips| *trips < 17.0), "{trips:?}");
            trips.iter().filter(|trips| **trips < 8.0).count()
        };
        assert_eq!(quick_after_a_drop(30).await, 20);
        assert_eq!(quick_after_a_drop(100).await, 0);
        assert_eq!(quick_after_a_drop(100).await, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn no_delay_of_the_targets_has_a_request_sent_twice_or_a_connection_opened() {
        let pool = warm_pool().await;
        for trips in 0..60 {
            ask(&pool, TRIP * trips).await;
        }
        assert_eq!((SENT.take(), OPENED.get()), (vec![0; 60], 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_of_the_link_has_no_request_sent_twice_and_leaves_no_spare() {
        let pool = warm_pool().await;
        STALL.set(Some(Instant::now() + TRIP * 10));
        join_all([0, 20].map(|trips| ask(&pool, TRIP * trips))).await;
        ask(&pool, Duration::ZERO).await;
        assert_eq!(SENT.take(), [0, 0, 1]);
    }

    #[test]
    fn late_requests_cause_ten_pings_and_then_two_a_second() {
        let (start, round_trip) = (Instant::now(), Some(TRIP));
        let setup = Setup {
            connect: round_trip,
            handshake: round_trip,
            is_http2: true,
            ..Setup::default()
        };
        assert!(EarlyPings::new(&Setup { is_http2: false, ..setup }, start).is_none());
        let mut pings = EarlyPings::new(&setup, start).unwrap();
        let mut sent = |milliseconds: std::ops::Range<u64>| {
            milliseconds.filter_map(|ms| pings.take(start + Duration::from_millis(ms))).count()
        };
        assert_eq!([sent(0..40), sent(40..450), sent(450..5250)], [1, 9, 10]);
    }
}
