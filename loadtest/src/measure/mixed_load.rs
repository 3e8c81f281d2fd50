//! Short bursts of a chosen mix of queries and set-ups, and the CPU that each takes.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::MeasureError;
use super::probe::Probe;
use crate::engine::{Client, Lane, OpenLoop, Outcome, random_gap, thread_cpu_seconds};
use crate::results::Tally;
use crate::workload::{Behaviour, Endpoint, Names, Workload, is_in_share};

/// A load in which a share of the queries each open a new connection.
pub(super) struct Mix {
    /// At most a half.
    pub(super) setup_share: f64,
    resumes: bool,
    lane: Rc<Lane>,
    queries: u64,
}

impl Mix {
    pub(super) async fn new(
        workload: &Workload,
        endpoint: &Endpoint,
        names: &Names,
        setup_share: f64,
        resumes: bool,
    ) -> Self {
        let behaviour = Behaviour { resumed_share: 1.0, ..Behaviour::default() };
        let mut workload = workload.with_only(endpoint, behaviour);
        workload.names = names.with_new_misses().into();
        let lane = Rc::new(Lane::new(&workload, 0));
        lane.prepare().await;
        Self { setup_share, resumes, lane, queries: 0 }
    }

    fn is_setup(&self, position: u64) -> bool {
        is_in_share(self.setup_share, position)
    }

    fn take_tally(&self) -> Tally {
        self.lane.recorder.take().tally
    }
}

/// Sends mixes to one server, from clients that take turns and that all the mixes share.
///
/// Each set-up replaces a connection that has rested, as real clients' set-ups do. One that was
/// opened, used and closed at once would stay in the processor's caches, and seem cheaper.
pub(super) struct MixSender<'a> {
    probe: &'a Probe,
    idle_cores: f64,
    stop: CancellationToken,
    clients: Vec<Rc<Client>>,
    /// How many of the clients take turns at present.
    active: usize,
    turn: usize,
    /// Every query that has been sent.
    pub(super) sent: u64,
}

impl<'a> MixSender<'a> {
    pub(super) fn new(probe: &'a Probe, idle_cores: f64, stop: CancellationToken) -> Self {
        Self { probe, idle_cores, stop, clients: Vec::new(), active: 0, turn: 0, sent: 0 }
    }

    /// Has `count` clients take turns from now on. Each asks once, so that its connection is open.
    pub(super) async fn keep_open(&mut self, mix: &mut Mix, count: u64) {
        let numbers = self.clients.len() as u64..count;
        self.clients.extend(numbers.map(|number| Rc::new(mix.lane.client(number))));
        self.active = count as usize;
        for clients in self.clients[..self.active].chunks(OPENED_AT_ONCE) {
            let asking = (mix.queries..)
                .zip(clients)
                .map(|(position, client)| mix.lane.ask(client, position, Instant::now()));
            let outcomes = join_all(asking).await;
            mix.queries += clients.len() as u64;
            if self.stop.is_cancelled() || !outcomes.contains(&Outcome::Answered) {
                break;
            }
        }
        self.sent += mix.take_tally().sent;
    }

    /// Sends a mix at random intervals, `rate` queries a second, and waits for the answers.
    pub(super) async fn send(
        &mut self,
        mix: &mut Mix,
        rate: f64,
        time: Duration,
    ) -> Result<Usage, MeasureError> {
        let mut sender = OpenLoop::new(None, &self.stop)?;
        let before = self.probe.sample()?;
        let generator_before = thread_cpu_seconds();
        let start = Instant::now();
        let mut offset = Duration::ZERO;
        // A burst that has closed a connection also opens the next, so that it pays for both.
        while (offset < time || mix.is_setup(mix.queries))
            && sender.wait_until(start + offset).await?
        {
            sender.send(&mix.lane, self.next_client(mix), mix.queries, start + offset);
            mix.queries += 1;
            offset += Duration::from_secs_f64(random_gap(rate));
        }
        sender.drain().await;
        // The server has yet to see the last connections close.
        tokio::time::sleep(CLOSING_TIME).await;
        let generator_cpu_seconds = thread_cpu_seconds() - generator_before;
        let after = self.probe.sample()?;

        let tally = mix.take_tally();
        self.sent += tally.sent;
        let idle_cpu = self.idle_cores * (after.at - before.at).as_secs_f64();
        Ok(Usage {
            cpu_seconds: after.cpu_since(&before) - idle_cpu,
            core_seconds: after.spread_since(&before) * time.as_secs_f64(),
            seconds: time.as_secs_f64(),
            generator_cpu_seconds,
            tally,
        })
    }

    /// The query before a set-up ends its client's connection, and the set-up opens another.
    fn next_client(&mut self, mix: &Mix) -> &Rc<Client> {
        if !mix.is_setup(mix.queries) {
            self.turn = (self.turn + 1) % self.active;
            if mix.is_setup(mix.queries + 1) {
                self.clients[self.turn].close_after_next_query();
            }
        } else if !mix.resumes {
            // A new client has no session ticket.
            self.clients[self.turn] = mix.lane.client(self.turn as u64).into();
        }
        &self.clients[self.turn]
    }
}

/// What one or more bursts of a mix took.
#[derive(Default)]
pub(super) struct Usage {
    /// The server's CPU, beyond what it uses when idle.
    pub(super) cpu_seconds: f64,
    /// The CPU that the cores which it used could have given.
    pub(super) core_seconds: f64,
    pub(super) seconds: f64,
    pub(super) generator_cpu_seconds: f64,
    pub(super) tally: Tally,
}

impl Usage {
    pub(super) fn merge(&mut self, other: &Self) {
        self.cpu_seconds += other.cpu_seconds;
        self.core_seconds += other.core_seconds;
        self.seconds += other.seconds;
        self.generator_cpu_seconds += other.generator_cpu_seconds;
        self.tally.merge(&other.tally);
    }

    pub(super) fn busy_share(&self) -> f64 {
        self.cpu_seconds / self.core_seconds
    }

    pub(super) fn rate(&self) -> f64 {
        self.tally.scheduled as f64 / self.seconds
    }
}

const OPENED_AT_ONCE: usize = 16;
const CLOSING_TIME: Duration = Duration::from_millis(5);
