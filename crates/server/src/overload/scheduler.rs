//! Paces one worker's costly work by the turns of its event loop.
//!
//! Each turn has a budget of so many items. Work that finds the budget spent waits in a fair
//! queue. One task refills the budget, and then waits until the loop has polled its sockets again.
//! So the loop's own speed sets the pace, cached answers never wait behind more than one turn of
//! costly work, and an idle daemon runs no timer.
//!
//! A little of each turn is reserved for sources that have nothing waiting, so that a light source
//! usually does not wait at all.

use std::io::{self, PipeWriter, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::unix::pipe;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::fair_queue::FairQueue;
use super::{FloodControl, FlowId, Overloaded};
use crate::metrics;

/// The kinds of costly work. Each has its own budget and queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// A TLS handshake. Its budget is small, so clients that are already connected come first.
    Handshake,
    /// A QUIC packet that starts a handshake, or asks it to go on.
    Initial,
    /// A cache miss, or an oblivious query to open or relay.
    Query,
}

pub(crate) struct Scheduler {
    handshakes: Lane,
    initials: Lane,
    queries: Lane,
    max_lag_micros: AtomicU64,
    /// Tells the refilling task that a budget is running out.
    needs_refill: Notify,
    /// How the sources that have no connection to spare have fared together.
    pub(crate) crowd: Mutex<FloodControl>,
}

/// The right to do one piece of work, now or after a wait.
pub(crate) struct Ticket(Option<oneshot::Receiver<Grant>>);

/// What a piece of work learns when its wait ends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grant {
    /// Whether it waited for most of `max-lag`, which means that refusals are near.
    pub(crate) was_slow: bool,
}

/// Tells when the event loop has polled its sockets. `yield_now` does not promise that, but a byte
/// in a pipe of our own can be noticed in no other way.
pub(crate) struct Turns(pipe::Receiver, PipeWriter);

struct Lane {
    /// What is left of this turn's budget.
    budget: AtomicIsize,
    state: Mutex<LaneState>,
}

struct LaneState {
    queue: FairQueue<oneshot::Sender<Grant>>,
    /// The queue's clock. It runs only while there is work, and a stall of the whole process
    /// counts for little, so that the work which waited through one is still served.
    clock: Duration,
    /// How many more sources may pass the queue in this turn.
    reserve: usize,
}

impl Scheduler {
    pub(crate) fn new(max_lag: Duration) -> Self {
        Self {
            handshakes: Lane::new(),
            initials: Lane::new(),
            queries: Lane::new(),
            max_lag_micros: AtomicU64::new(max_lag.as_micros() as u64),
            needs_refill: Notify::new(),
            crowd: Mutex::default(),
        }
    }

    pub(crate) fn set_max_lag(&self, max_lag: Duration) {
        self.max_lag_micros.store(max_lag.as_micros() as u64, Relaxed);
    }

    /// Asks to do one piece of work. It is refused at once if its flow's line is too long.
    pub(crate) fn request(&self, work: Work, flow: FlowId) -> Result<Ticket, Overloaded> {
        let lane = self.lane(work);
        let budget = lane.budget.fetch_sub(1, Relaxed);
        if budget > 0 {
            if budget == 1 {
                self.needs_refill.notify_one();
            }
            return Ok(Ticket(None));
        }

        let LaneState { queue, clock, reserve } = &mut *lane.state.lock();
        if *reserve > 0 && queue.serve_if_new(flow.source) {
            *reserve -= 1;
            return Ok(Ticket(None));
        }
        if queue.is_full(flow) {
            return Err(Overloaded);
        }
        if queue.len() == 0 {
            self.needs_refill.notify_one();
        }
        let (sender, receiver) = oneshot::channel();
        queue.push(flow, sender, *clock);
        Ok(Ticket(Some(receiver)))
    }

    /// Returns whether a new connection should be refused before its hello comes, which is cheaper
    /// than afterwards. Half of the line is left for the connections that are accepted already.
    pub(crate) fn has_too_many_handshakes(&self, flow: FlowId) -> bool {
        let lane = &self.handshakes;
        lane.budget.load(Relaxed) <= 0 && lane.state.lock().queue.is_half_full(flow)
    }

    /// Returns whether so many sources have queries waiting that one of them may be shut out. Fewer
    /// can do little harm with a connection each, since those are read only now and then.
    pub(crate) fn is_crowded(&self) -> bool {
        self.queries.state.lock().queue.sources() > MAX_SOURCES_WITHOUT_CROWD
    }

    /// Returns how many pieces of work are waiting.
    pub(crate) fn waiting(&self) -> usize {
        self.waiting_handshakes() + self.queries.state.lock().queue.len()
    }

    pub(crate) fn waiting_handshakes(&self) -> usize {
        self.handshakes.state.lock().queue.len()
    }

    /// Refills the budgets after each turn. It goes on while the daemon drains, so that the work
    /// which is waiting then gets done.
    pub(crate) async fn run(&self, mut turns: Turns) {
        let runtime = tokio::runtime::Handle::current().metrics();
        let mut busy_before = Duration::ZERO;
        let mut queries_per_turn = MIN_QUERIES_PER_TURN;
        let mut has_waiters = false;
        loop {
            if !has_waiters {
                self.needs_refill.notified().await;
            }
            let started = Instant::now();
            turns.next().await;
            let turn = started.elapsed();
            metrics::observe_lag(turn);

            let max_lag = Duration::from_micros(self.max_lag_micros.load(Relaxed));
            // A budget may be spent before this task wakes, so `turn` can leave its cost out.
            let busy = runtime.worker_total_busy_duration(0);
            let spent = busy.saturating_sub(std::mem::replace(&mut busy_before, busy));
            if self.queries.budget.load(Relaxed) <= 0 {
                queries_per_turn = adapt(queries_per_turn, spent, max_lag / TURNS_PER_MAX_LAG);
            }
            let elapsed = turn.min(max_lag / 2);
            has_waiters = self.queries.refill(queries_per_turn, elapsed, max_lag)
                | self.handshakes.refill(HANDSHAKES_PER_TURN, elapsed, max_lag)
                | self.initials.refill(INITIALS_PER_TURN, elapsed, max_lag);
        }
    }

    fn lane(&self, work: Work) -> &Lane {
        match work {
            Work::Handshake => &self.handshakes,
            Work::Initial => &self.initials,
            Work::Query => &self.queries,
        }
    }
}

impl Ticket {
    pub(crate) fn is_immediate(&self) -> bool {
        self.0.is_none()
    }

    /// Waits until the work may be done.
    pub(crate) async fn wait(self) -> Result<Grant, Overloaded> {
        match self.0 {
            Some(grant) => grant.await.map_err(|_| Overloaded),
            None => Ok(Grant::default()),
        }
    }
}

impl Turns {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self(pipe::Receiver::from_owned_fd(reader.into())?, writer))
    }

    async fn next(&mut self) {
        if self.1.write_all(&[0]).is_ok() && self.0.readable().await.is_ok() {
            // Only a read that finds nothing makes the pipe count as empty again.
            while let Ok(1..) = self.0.try_read(&mut [0]) {}
        } else {
            tokio::task::yield_now().await;
        }
    }
}

impl Lane {
    fn new() -> Self {
        let state = LaneState { queue: FairQueue::new(), clock: Duration::ZERO, reserve: 0 };
        Self { budget: AtomicIsize::new(1), state: Mutex::new(state) }
    }

    /// Gives the new budget to those who wait, and keeps the rest for newcomers. Returns whether
    /// the budget is spent already, so that another refill is due.
    fn refill(&self, mut budget: usize, elapsed: Duration, max_lag: Duration) -> bool {
        let LaneState { queue, clock, reserve } = &mut *self.state.lock();
        *reserve = budget.div_ceil(BUDGET_PER_RESERVE);
        *clock += elapsed;
        while budget > 0
            && let Some((waiter, waited)) = queue.pop(*clock, max_lag)
        {
            // A waiter whose client has gone costs nothing.
            if waiter.send(Grant { was_slow: waited > max_lag / 2 }).is_ok() {
                budget -= 1;
            }
        }
        self.budget.store(budget as isize, Relaxed);
        budget == 0
    }
}

/// Returns a budget that takes nearer to `aim` to spend. It moves by small steps, because part of
/// what a query costs falls in later turns.
fn adapt(budget: usize, spent: Duration, aim: Duration) -> usize {
    let next = if spent > aim { budget - budget / 4 } else { budget + budget / 8 };
    next.clamp(MIN_QUERIES_PER_TURN, MAX_QUERIES_PER_TURN)
}

/// A relayed query takes about five turns of two workers, which should be well under `max-lag`.
const TURNS_PER_MAX_LAG: u32 = 16;
/// The reserve comes on top of the budget, and is this many times smaller.
const BUDGET_PER_RESERVE: usize = 8;
const MAX_SOURCES_WITHOUT_CROWD: usize = 8;
const HANDSHAKES_PER_TURN: usize = 2;
/// A hello may take two packets.
const INITIALS_PER_TURN: usize = 2 * HANDSHAKES_PER_TURN;
const MIN_QUERIES_PER_TURN: usize = 8;
const MAX_QUERIES_PER_TURN: usize = 512;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::*;

    fn source(source: u64) -> FlowId {
        FlowId { source, destination: 0 }
    }

    fn start() -> Arc<Scheduler> {
        let scheduler = Arc::new(Scheduler::new(Duration::from_millis(50)));
        let running = scheduler.clone();
        tokio::spawn(async move { running.run(Turns::new().unwrap()).await });
        scheduler
    }

    #[tokio::test(start_paused = true)]
    async fn a_latecomer_overtakes_a_backlog_and_each_turn_takes_few_handshakes() {
        let scheduler = start();
        let request = |from| scheduler.request(Work::Handshake, source(from)).unwrap();
        let backlog: Vec<_> = (0..1000).map(|_| request(1)).collect();
        request(2).wait().await.unwrap();
        assert!(scheduler.waiting() >= 1000 - 3 * HANDSHAKES_PER_TURN);
        for ticket in backlog {
            ticket.wait().await.unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_light_source_passes_a_backlog_but_only_once_in_a_turn() {
        let scheduler = start();
        let request = |from| scheduler.request(Work::Query, source(from)).unwrap();
        let mut backlog: Vec<_> = (0..1000).map(|_| request(1)).collect();
        backlog.remove(1).wait().await.unwrap();
        let are_immediate = [1, 2, 2].map(|from| request(from).is_immediate());
        assert_eq!(are_immediate, [false, true, false]);
        assert!((3..1000).filter(|from| request(*from).is_immediate()).count() < 3);
    }

    #[tokio::test]
    async fn a_socket_is_noticed_within_a_turn_however_long_the_backlog() {
        let scheduler = start();
        let request = |_| scheduler.request(Work::Handshake, source(1)).unwrap();
        let _backlog: Vec<_> = (0..1000).map(request).collect();
        let (mut near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        far.set_nonblocking(true).unwrap();
        let far = tokio::net::UnixStream::from_std(far).unwrap();
        near.write_all(&[0]).unwrap();
        far.readable().await.unwrap();
        assert!(scheduler.waiting() >= 1000 - 3 * HANDSHAKES_PER_TURN);
    }

    #[tokio::test(start_paused = true)]
    async fn work_survives_one_stall_but_not_a_lasting_one() {
        let scheduler = start();
        let request = |_| scheduler.request(Work::Handshake, source(1)).unwrap();
        let burst: Vec<_> = (0..100).map(request).collect();
        tokio::task::yield_now().await;
        tokio::time::advance(Duration::from_secs(5)).await;
        for ticket in burst {
            ticket.wait().await.unwrap();
        }

        let last: Vec<_> = (0..1000).map(request).collect();
        for _ in 0..20 {
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        let refused = last.into_iter().filter_map(|ticket| ticket.wait().now_or_never()?.err());
        assert!(refused.count() > 100);
        assert_eq!(scheduler.waiting(), 0);
    }
}
