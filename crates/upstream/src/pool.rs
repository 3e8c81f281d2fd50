//! Connections to one server, shared by all who ask it.
//!
//! Connections die without notice, so a request that meets only silence marks its connection as
//! *suspect*, and is sent again if another opens before the suspect has shown life. The suspect may
//! only be slow. It keeps its requests, and serves new ones for as long as no other can be opened.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Shared, select};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::member::{MIN_SILENCE, Member};
use crate::{Connection, Connector, Error, HedgeBudget, Setup};

/// Shares connections among requests, and sends again what a dying connection dropped.
///
/// It dials one connection at a time, and only when all the others are full.
pub struct Pool<C>(Arc<Inner<C>>);

/// The bounds of a [`Pool`].
#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    /// Multiplexed connections. HTTP/1.1 gets 16 times as many.
    pub connections: usize,
    /// Requests in flight or waiting for a connection.
    pub requests: usize,
    /// How long an unused connection is kept.
    pub idle_timeout: Duration,
    /// Pings as soon as a request is late, and so finds a lost packet or a dead connection within a
    /// few round trips. It is for a client on a home or mobile network.
    pub pings_early: bool,
}

impl Default for PoolLimits {
    fn default() -> Self {
        Self {
            connections: 4,
            requests: 4096,
            idle_timeout: Duration::from_secs(120),
            pings_early: false,
        }
    }
}

struct Inner<C> {
    connector: Connector,
    limits: PoolLimits,
    requests: AtomicUsize,
    /// How many requests all the connections could carry, as learnt when they were last full.
    capacity: AtomicUsize,
    state: Mutex<State<C>>,
    /// Tells those who wait for a dial that a suspect connection has answered after all.
    suspect_answered: Notify,
    /// Bounds the requests that are sent again on the word of an early ping alone.
    hedges: HedgeBudget,
}

struct State<C> {
    members: Vec<Arc<Member<C>>>,
    dial: Option<Dial>,
    last_failure: Option<(Instant, Error)>,
    idle_timeout: Duration,
    last_setup: Option<Setup>,
}

type Dial = Shared<BoxFuture<'static, Result<(), Error>>>;

impl<C: Connection> Pool<C> {
    /// Makes an empty pool, which connects when it is first used.
    pub fn new(connector: Connector, limits: PoolLimits) -> Self {
        let state = State {
            members: Vec::new(),
            dial: None,
            last_failure: None,
            idle_timeout: limits.idle_timeout,
            last_setup: None,
        };
        Self(Arc::new(Inner {
            connector,
            limits,
            requests: AtomicUsize::new(0),
            capacity: AtomicUsize::new(limits.requests),
            state: state.into(),
            suspect_answered: Notify::new(),
            hedges: HedgeBudget::one_in(REQUESTS_PER_HEDGE),
        }))
    }

    /// Returns how it connects.
    pub fn connector(&self) -> &Connector {
        &self.0.connector
    }

    /// Runs `request` on a connection, and again on another if that one closes or falls silent.
    /// The caller sets the deadline.
    pub async fn run<T, F>(&self, request: impl Fn(Arc<C>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let _slot = RequestSlot::take(&self.0.requests, self.0.limits.requests)?;
        let started = Instant::now();
        if self.0.limits.pings_early {
            self.0.hedges.count_query();
        }
        let mut tries = 0;
        loop {
            let lease = match self.lease().await {
                Ok(lease) => lease,
                Err(error) => self.lease_suspect().ok_or(error)?,
            };
            let member = &lease.0;
            let attempt = pin!(self.attempt(member, &request));
            let replacement = pin!(self.wait_for_replacement(member, started));
            let outcome = match select(attempt, replacement).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right((lease, attempt)) => {
                    let resent = Box::pin(async {
                        let lease = lease?;
                        self.attempt(&lease.0, &request).await
                    });
                    return first_success(attempt, resent).await;
                }
            };
            tries += 1;
            let max_tries = if member.has_worked() { MAX_TRIES } else { MAX_FRUITLESS_TRIES };
            let was_dropped = matches!(outcome, Err(Error::Closed | Error::Unprocessed));
            if !was_dropped || tries >= max_tries {
                return outcome;
            }
        }
    }

    /// Returns how many more requests it could take before one had to wait for another's end.
    pub fn room(&self) -> usize {
        self.0.capacity.load(Relaxed).saturating_sub(self.0.requests.load(Relaxed))
    }

    /// Opens a connection unless there is a good one.
    pub async fn warm(&self) -> Result<(), Error> {
        self.lease().await.map(drop)
    }

    /// Whether it has a connection that is neither closed nor suspect.
    pub fn is_connected(&self) -> bool {
        let state = self.0.state.lock();
        state.members.iter().any(|member| !member.is_suspect() && !member.connection.is_closed())
    }

    /// Returns what setting up the latest connection took.
    pub fn last_setup(&self) -> Option<Setup> {
        self.0.state.lock().last_setup
    }

    /// Keeps unused connections no longer than the server says it will.
    pub fn honour_keepalive(&self, timeout: Duration) {
        self.0.state.lock().idle_timeout = timeout.min(self.0.limits.idle_timeout);
    }

    /// Drops every connection and session ticket, as after a change of network.
    pub fn reset(&self) {
        let mut state = self.0.state.lock();
        state.members.clear();
        state.last_failure = None;
        self.0.connector.forget_network();
    }

    /// Does what [`Pool::reset`] does, but keeps the old connections until a new one is open.
    pub async fn renew(&self) {
        let (old, dial) = {
            let mut state = self.0.state.lock();
            self.0.connector.forget_network();
            let old = state.members.clone();
            let dial = (!old.is_empty()).then(|| self.join_or_start_dial(&mut state));
            (old, dial)
        };
        if let Some(Ok(dial)) = dial {
            let _ = dial.await;
        }
        let is_old = |member: &Arc<_>| old.iter().any(|other| Arc::ptr_eq(other, member));
        self.0.state.lock().members.retain(|member| !is_old(member));
    }

    async fn attempt<T, F>(
        &self,
        member: &Member<C>,
        request: &impl Fn(Arc<C>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let reply = request(member.connection.clone()).await?;
        self.note_sign_of_life(member);
        Ok(reply)
    }

    fn note_sign_of_life(&self, member: &Member<C>) {
        member.signs_of_life.fetch_add(1, Relaxed);
        if member.is_suspect() {
            member.is_suspect.store(false, Relaxed);
            self.0.suspect_answered.notify_waiters();
        }
    }

    /// Completes with another connection, once `member` has stayed silent while that was opened.
    /// A delay on the path holds both up, and so has no request sent twice.
    async fn wait_for_replacement(
        &self,
        member: &Member<C>,
        request_started: Instant,
    ) -> Result<Lease<C>, Error> {
        loop {
            member.wait_until_suspect(request_started).await;
            let lease = Box::pin(self.lease_while_listening(member, request_started)).await;
            if member.is_suspect() {
                return lease;
            }
        }
    }

    async fn lease_while_listening(
        &self,
        suspect: &Member<C>,
        request_started: Instant,
    ) -> Result<Lease<C>, Error> {
        let leasing = async {
            let lease = self.lease().await;
            let is_hedge = self.0.limits.pings_early && lease.is_ok() && suspect.is_suspect();
            if is_hedge && !self.0.hedges.spend() {
                sleep_until(request_started + 2 * suspect.max_silence).await;
            }
            lease
        };
        let listening = async {
            if suspect.connection.ping(MAX_CHECK_INTERVAL).await {
                self.note_sign_of_life(suspect);
            }
            std::future::pending().await
        };
        tokio::select! {
            lease = leasing => lease,
            never = listening => never,
        }
    }

    /// Leases a connection that is not suspect, and waits for one to be dialled if need be.
    async fn lease(&self) -> Result<Lease<C>, Error> {
        let mut fruitless_tries = 0;
        for _ in 0..MAX_TRIES {
            let dial = match self.lease_or_dial()? {
                Either::Left(lease) => return Ok(lease),
                Either::Right(dial) => dial,
            };
            let suspect_answered = Box::pin(self.0.suspect_answered.notified());
            if let Either::Left((dialled, _)) = select(dial, suspect_answered).await
                && !self.is_connected()
            {
                dialled?;
                fruitless_tries += 1;
            }
            if fruitless_tries == MAX_FRUITLESS_TRIES {
                break;
            }
        }
        Err(Error::Closed)
    }

    fn lease_or_dial(&self) -> Result<Either<Lease<C>, Dial>, Error> {
        let mut state = self.0.state.lock();
        state.members.retain(|member| !member.connection.is_closed());
        let good = || state.members.iter().filter(|member| !member.is_suspect());
        // Filling connections in order keeps writes batched, and lets the spare ones expire.
        if let Some(member) = good().find(|member| member.has_room()) {
            return Ok(Either::Left(Lease::new(member)));
        }
        let Some(least_loaded) = good().min_by_key(|member| member.in_flight.load(Relaxed)) else {
            return self.join_or_start_dial(&mut state).map(Either::Right);
        };

        let lease = Lease::new(least_loaded);
        let streams = least_loaded.connection.capacity();
        let is_serial = streams == 1;
        let max_connections = self.0.limits.connections * if is_serial { 16 } else { 1 };
        self.0.capacity.store(self.0.limits.requests.min(max_connections * streams), Relaxed);
        // What fills a connection is often slow, so a request rather waits for the next one. On
        // HTTP/1.1 that would serve only one of those who wait.
        if good().count() < max_connections
            && let Ok(dial) = self.join_or_start_dial(&mut state)
            && !is_serial
        {
            return Ok(Either::Right(dial));
        }
        Ok(Either::Left(lease))
    }

    fn lease_suspect(&self) -> Option<Lease<C>> {
        let state = self.0.state.lock();
        state.members.iter().find(|member| !member.connection.is_closed()).map(Lease::new)
    }

    /// The dial runs as a task of its own, so that it outlives a caller who gives up.
    fn join_or_start_dial(&self, state: &mut State<C>) -> Result<Dial, Error> {
        if let Some((failed_at, error)) = &state.last_failure
            && failed_at.elapsed() < REDIAL_PAUSE
        {
            return Err(error.clone());
        }
        let start = || {
            let task = tokio::spawn(self.0.clone().dial());
            task.map(|joined| joined.unwrap_or(Err(Error::Closed))).boxed().shared()
        };
        Ok(state.dial.get_or_insert_with(start).clone())
    }
}

impl<C: Connection> Inner<C> {
    async fn dial(self: Arc<Self>) -> Result<(), Error> {
        let opened = C::open(&self.connector).await;
        let mut state = self.state.lock();
        state.dial = None;
        state.last_failure = opened.as_ref().err().map(|error| (Instant::now(), error.clone()));
        let (connection, setup) = opened?;
        let member = Arc::new(Member::new(connection, &setup, &self.limits));
        tokio::spawn(remove_when_idle(Arc::downgrade(&self), Arc::downgrade(&member)));
        // A spare would die unseen with the other, and its round trip is the older measurement.
        state.members.retain(|member| !member.has_faltered.load(Relaxed));
        state.members.push(member);
        state.last_setup = Some(setup);
        Ok(())
    }
}

/// Returns the first success of the two, or else the error of `resent`, which says more than the
/// silence of `original`.
async fn first_success<T>(
    original: impl Future<Output = Result<T, Error>> + Unpin,
    resent: impl Future<Output = Result<T, Error>> + Unpin,
) -> Result<T, Error> {
    match select(original, resent).await {
        Either::Left((Ok(reply), _)) | Either::Right((Ok(reply), _)) => Ok(reply),
        Either::Left((Err(_), resent)) => resent.await,
        Either::Right((Err(error), original)) => original.await.map_err(|_| error),
    }
}

async fn remove_when_idle<C: Connection>(pool: Weak<Inner<C>>, member: Weak<Member<C>>) {
    let mut pause = Duration::from_secs(1);
    loop {
        sleep(pause).await;
        let (Some(pool), Some(member)) = (pool.upgrade(), member.upgrade()) else { return };
        let mut state = pool.state.lock();
        let time_left = state.idle_timeout.saturating_sub(member.last_used.lock().elapsed());
        let is_idle = time_left.is_zero() && member.in_flight.load(Relaxed) == 0;
        // A suspect gets one round of this loop in which to answer.
        let is_dead = member.was_suspect.swap(member.is_suspect(), Relaxed) && member.is_suspect();
        if is_idle || is_dead || member.connection.is_closed() {
            state.members.retain(|other| !Arc::ptr_eq(other, &member));
            return;
        }
        pause = time_left.clamp(MIN_SILENCE, MAX_CHECK_INTERVAL);
    }
}

/// Counts a request against a connection until it is dropped.
struct Lease<C>(Arc<Member<C>>);

impl<C> Lease<C> {
    fn new(member: &Arc<Member<C>>) -> Self {
        member.in_flight.fetch_add(1, Relaxed);
        *member.last_used.lock() = Instant::now();
        Self(member.clone())
    }
}

impl<C> Drop for Lease<C> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

/// Counts a request against the pool until it is dropped.
struct RequestSlot<'a>(&'a AtomicUsize);

impl<'a> RequestSlot<'a> {
    fn take(requests: &'a AtomicUsize, limit: usize) -> Result<Self, Error> {
        let slot = Self(requests);
        if requests.fetch_add(1, Relaxed) >= limit {
            return Err(Error::Overloaded);
        }
        Ok(slot)
    }
}

impl Drop for RequestSlot<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// A server that ends its connections after a few queries may turn one request away many times.
const MAX_TRIES: usize = 64;
/// The limit on connections that have never answered anything.
const MAX_FRUITLESS_TRIES: usize = 3;
/// With the stub's hedges on a second route, this stays under a twentieth of its queries.
const REQUESTS_PER_HEDGE: usize = 125;
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const REDIAL_PAUSE: Duration = Duration::from_millis(200);

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;
    use crate::{Dialer, TlsOptions};

    /// A connection to a simulated server, which carries `CAPACITY` requests at once. It knows
    /// how many connections were opened before it.
    struct Simulated<const CAPACITY: usize>(usize);

    thread_local! {
        static OPENED: Cell<usize> = const { Cell::new(0) };
        /// The server accepts this many connections. Later ones fail, after that long.
        static ACCEPTS: Cell<(usize, Duration)> = const { Cell::new((usize::MAX, Duration::ZERO)) };
    }

    impl<const CAPACITY: usize> Connection for Simulated<CAPACITY> {
        fn open(_: &Connector) -> BoxFuture<'_, Result<(Self, Setup), Error>> {
            Box::pin(async {
                let (most, delay) = ACCEPTS.get();
                if OPENED.get() >= most {
                    sleep(delay).await;
                    return Err(Error::Refused);
                }
                Ok((Self(OPENED.replace(OPENED.get() + 1)), Setup::default()))
            })
        }

        fn capacity(&self) -> usize {
            CAPACITY
        }

        fn is_closed(&self) -> bool {
            false
        }

        async fn ping(&self, wait: Duration) -> bool {
            sleep(wait).await;
            false
        }
    }

    /// Returns a pool with one connection, which was opened a moment ago.
    async fn warm_pool<const CAPACITY: usize>() -> Pool<Simulated<CAPACITY>> {
        OPENED.set(0);
        let url = "tls://server.test".parse().unwrap();
        let connector = Connector::new(url, Dialer::default(), TlsOptions::default());
        let pool = Pool::new(connector, PoolLimits::default());
        pool.warm().await.unwrap();
        sleep(ms(10)).await;
        pool
    }

    /// Starts a request after `delay`, and returns the connection that answers it after `takes`.
    async fn ask<const CAPACITY: usize>(
        pool: &Pool<Simulated<CAPACITY>>,
        delay: u64,
        takes: u64,
    ) -> Result<usize, Error> {
        sleep(ms(delay)).await;
        pool.run(|connection| sleep(ms(takes)).map(move |()| Ok(connection.0))).await
    }

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_is_used_when_no_new_connection_can_be_had() {
        for time_to_fail in [ms(0), ms(2000)] {
            ACCEPTS.set((1, time_to_fail));
            let pool = warm_pool::<100>().await;
            let started = Instant::now();
            let (slow, meanwhile) = tokio::join!(ask(&pool, 0, 1200), ask(&pool, 700, 0));
            assert_eq!((slow, meanwhile), (Ok(0), Ok(0)));
            assert_eq!(started.elapsed(), ms(1200));
            assert_eq!(ask(&pool, 60_000, 0).await, Ok(0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_is_replaced_after_600_ms() {
        let pool = warm_pool::<100>().await;
        let started = Instant::now();
        let first_is_dead = |connection: Arc<Simulated<100>>| async move {
            if connection.0 == 0 {
                std::future::pending::<()>().await;
            }
            Ok(connection.0)
        };
        assert_eq!(pool.run(first_is_dead).await, Ok(1));
        assert_eq!(started.elapsed(), ms(600));
        assert_eq!(ask(&pool, 0, 0).await, Ok(1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspect_that_never_answers_is_dropped() {
        ACCEPTS.set((1, ms(0)));
        let pool = warm_pool::<100>().await;
        tokio::time::timeout(ms(25_000), ask(&pool, 0, 60_000)).await.unwrap_err();
        assert_eq!(ask(&pool, 0, 0).await, Err(Error::Refused));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pool_opens_no_more_connections_than_its_limit() {
        let multiplexed = warm_pool::<2>().await;
        join_all((0..200).map(|delay| ask(&multiplexed, delay, 250))).await;
        assert_eq!(OPENED.get(), 4);

        let serial = warm_pool::<1>().await;
        join_all((0..200).map(|delay| ask(&serial, delay, 250))).await;
        assert_eq!(OPENED.get(), 64);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_goes_on_a_new_connection_and_not_behind_slow_ones() {
        let pool = warm_pool::<2>().await;
        let outcomes = join_all([250, 250, 0].map(|takes| ask(&pool, 0, takes))).await;
        assert_eq!((outcomes, pool.room()), (vec![Ok(0), Ok(0), Ok(1)], 4 * 2));
    }

    #[tokio::test(start_paused = true)]
    async fn requests_past_the_limit_are_refused() {
        let pool = warm_pool::<100>().await;
        let outcomes = join_all((0..4100).map(|_| ask(&pool, 0, 250))).await;
        let refused = outcomes.iter().filter(|outcome| **outcome == Err(Error::Overloaded));
        assert_eq!(refused.count(), 4);
        assert!(ask(&pool, 0, 0).await.is_ok());
    }
}
