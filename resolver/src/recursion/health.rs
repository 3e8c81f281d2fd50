//! What has been learnt of authoritative servers.
//!
//! A failure is charged to the narrowest thing that it proves. Silence about a question only moves
//! a server down the order, and only for that zone and type. No server is ever written off, so no
//! client can stop a working one from being asked.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use oblique_wire::{Name, Question, RecordType};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::cache::{Expiring, Flush};

pub(super) struct Health {
    servers: Expiring<SocketAddr, ServerHealth>,
    zones: Cache<Name, Arc<ZoneHealth>>,
}

/// What is known of servers, on its way to another recursor. Silent zones get a fresh start.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedHealth {
    /// Each server's round trip, and how long ago it was silent.
    servers: Vec<(SocketAddr, Option<Duration>, Option<Duration>)>,
    /// Each zone, a server of it, a type, and how often in a row that has failed.
    failures: Vec<(Name, SocketAddr, u16, u32)>,
}

/// What holds for a server whichever zone it is asked about.
#[derive(Clone, Copy, Default)]
struct ServerHealth {
    /// A moving average.
    round_trip: Option<Duration>,
    /// When it last let a query time out, unless it has replied since.
    silent_at: Option<Instant>,
}

impl Health {
    pub(super) fn new(max_bytes: u64) -> Self {
        let zones = (max_bytes / 2 / ZONE_WEIGHT).max(MIN_ZONES);
        Self { servers: Expiring::new(max_bytes / 2), zones: Cache::new(zones as usize) }
    }

    pub(super) fn of_zone(&self, zone: &Name) -> Arc<ZoneHealth> {
        let Ok(health) =
            self.zones.get_or_insert_with(zone, || Ok::<_, Infallible>(Arc::default()));
        health
    }

    /// The lower, the sooner `server` is asked about `qtype`.
    pub(super) fn rank(
        &self,
        server: SocketAddr,
        zone: &ZoneHealth,
        qtype: RecordType,
    ) -> Duration {
        let health = self.of_server(server);
        let mut penalty = FAILURE_PENALTY * zone.recent_failures(server, qtype);
        if health.silent_at.is_some_and(|at| at.elapsed() < SILENCE_MEMORY) {
            penalty += SILENCE_PENALTY;
        }
        // Now and then a server that is unknown, or was once slow, gets its turn.
        if penalty.is_zero() && rand::random_ratio(1, 100) {
            return Duration::ZERO;
        }
        // The noise spreads load over servers that are about equally near.
        let noise = NOISE.mul_f32(rand::random());
        health.round_trip.unwrap_or(UNKNOWN_ROUND_TRIP) + penalty + noise
    }

    /// How long to wait for `server` before another query is sent. Each retry doubles it.
    pub(super) fn timeout(&self, server: SocketAddr, retries: u32) -> Duration {
        let Some(round_trip) = self.of_server(server).round_trip else {
            return FIRST_TIMEOUT * (1 << retries);
        };
        let usual = (3 * round_trip).clamp(MIN_TIMEOUT, round_trip + MAX_TIMEOUT_MARGIN);
        usual * (1 << retries)
    }

    pub(super) fn note_round_trip(&self, server: SocketAddr, took: Duration) {
        let average = self.of_server(server).round_trip.map_or(took, |old| (old * 3 + took) / 4);
        self.store(server, ServerHealth { round_trip: Some(average), silent_at: None });
    }

    pub(super) fn note_silence(&self, server: SocketAddr) {
        let silent_at = Some(Instant::now());
        self.store(server, ServerHealth { silent_at, ..self.of_server(server) });
    }

    /// Gives the zones that `flush` touches a fresh start.
    pub(super) fn flush(&self, flush: &Flush) {
        for (_, health) in self.zones.iter().filter(|(zone, _)| flush.touches_zone(zone)) {
            let mut state = health.0.lock();
            state.silent_at = None;
            state.failures.clear();
        }
    }

    pub(super) fn save(&self) -> SavedHealth {
        let server = |(server, health, _): (_, ServerHealth, _)| {
            (server, health.round_trip, health.silent_at.map(|at| at.elapsed()))
        };
        let mut failures = Vec::new();
        for (zone, health) in self.zones.iter() {
            let state = health.0.lock();
            let recent = state.failures.iter().filter(|failed| failed.are_recent());
            failures.extend(
                recent.map(|failed| (zone.clone(), failed.server, failed.qtype.0, failed.count)),
            );
        }
        SavedHealth { servers: self.servers.entries().map(server).collect(), failures }
    }

    pub(super) fn restore(&self, saved: SavedHealth) {
        let now = Instant::now();
        for (server, round_trip, silent_ago) in saved.servers {
            let silent_at = silent_ago.and_then(|ago| now.checked_sub(ago));
            self.store(server, ServerHealth { round_trip, silent_at });
        }
        for (zone, server, qtype, count) in saved.failures {
            let failures = Failures { server, qtype: RecordType(qtype), count, last: now };
            self.of_zone(&zone).0.lock().failures.push(failures);
        }
    }

    fn of_server(&self, server: SocketAddr) -> ServerHealth {
        self.servers.get(&server).unwrap_or_default()
    }

    fn store(&self, server: SocketAddr, health: ServerHealth) {
        self.servers.insert(server, health, SERVER_MEMORY_SECONDS, 0);
    }
}

/// How the servers of one zone have behaved, and how many lookups are waiting for them.
#[derive(Default)]
pub(super) struct ZoneHealth(Mutex<ZoneState>);

#[derive(Default)]
struct ZoneState {
    /// Lookups that were admitted while the zone did not count as silent, and while it did.
    waiting: usize,
    probing: usize,
    replied_at: Option<Instant>,
    /// The last question that got a usable reply.
    answered: Option<(Name, RecordType)>,
    checked_at: Option<Instant>,
    /// When a check found every server silent, unless one has replied since.
    silent_at: Option<Instant>,
    failures: Vec<Failures>,
}

/// How often in a row a server has failed questions of one type.
#[derive(Clone)]
struct Failures {
    server: SocketAddr,
    qtype: RecordType,
    count: u32,
    last: Instant,
}

/// How a zone stood when a lookup was admitted to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Normal,
    /// So many lookups are waiting that a new one must not wait long.
    Crowded,
    /// Its servers ignore even a question that they should answer.
    Silent,
}

/// A lookup's place among those that wait for a zone. Dropping it frees the place.
pub(super) struct Admission {
    pub(super) zone: Arc<ZoneHealth>,
    pub(super) condition: Condition,
}

impl ZoneHealth {
    /// Admits a lookup, unless too many are waiting: one zone must not hold all of the resolver's.
    pub(super) fn admit(self: Arc<Self>) -> Option<Admission> {
        let condition = self.0.lock().admit()?;
        Some(Admission { zone: self, condition })
    }

    pub(super) fn is_silent(&self) -> bool {
        self.0.lock().is_silent()
    }

    /// Any reply, however useless, shows that the zone is not silent.
    pub(super) fn note_reply(&self) {
        let mut state = self.0.lock();
        state.replied_at = Some(Instant::now());
        state.silent_at = None;
    }

    pub(super) fn note_answer(&self, server: SocketAddr, question: &Question) {
        let mut state = self.0.lock();
        state.answered = Some((question.name.clone(), question.qtype));
        state.failures.retain(|failures| !failures.are_for(server, question.qtype));
    }

    pub(super) fn note_failure(&self, server: SocketAddr, qtype: RecordType) {
        let failures = &mut self.0.lock().failures;
        let known = failures.iter().position(|failures| failures.are_for(server, qtype));
        let count = known.map_or(0, |index| failures.remove(index).count);
        if failures.len() >= MAX_FAILURE_ENTRIES {
            failures.remove(0);
        }
        let count = (count + 1).min(MAX_FAILURE_COUNT);
        failures.push(Failures { server, qtype, count, last: Instant::now() });
    }

    /// Starts a check of whether the zone is silent or only ignores some questions, and returns the
    /// question for it. Gives `None` if a server has replied `since`, or a check is recent.
    pub(super) fn start_check(&self, zone: &Name, since: Instant) -> Option<(Name, RecordType)> {
        let mut state = self.0.lock();
        if state.has_replied_since(since) || is_recent(state.checked_at, CHECK_INTERVAL) {
            return None;
        }
        state.checked_at = Some(Instant::now());
        drop(state);
        Some(self.sure_question(zone))
    }

    /// A question that the servers should answer if they are well.
    pub(super) fn sure_question(&self, zone: &Name) -> (Name, RecordType) {
        self.0.lock().answered.clone().unwrap_or_else(|| (zone.clone(), RecordType::A))
    }

    /// Ends a check that began at `started`.
    pub(super) fn finish_check(&self, started: Instant) {
        let mut state = self.0.lock();
        if !state.has_replied_since(started) {
            state.silent_at = Some(Instant::now());
        }
    }

    fn recent_failures(&self, server: SocketAddr, qtype: RecordType) -> u32 {
        let state = self.0.lock();
        let failures = state.failures.iter().find(|failures| failures.are_for(server, qtype));
        failures.filter(|failures| failures.are_recent()).map_or(0, |failures| failures.count)
    }
}

impl ZoneState {
    fn admit(&mut self) -> Option<Condition> {
        if self.is_silent() {
            return take_place(&mut self.probing, MAX_PROBING).then_some(Condition::Silent);
        }
        let is_answering = is_recent(self.replied_at, ANSWERING_FOR);
        let limit = if is_answering { MAX_WAITING } else { MAX_WAITING_UNANSWERED };
        if !take_place(&mut self.waiting, limit) {
            return None;
        }
        Some(if self.waiting > limit / 4 { Condition::Crowded } else { Condition::Normal })
    }

    fn is_silent(&self) -> bool {
        is_recent(self.silent_at, SILENT_FOR)
    }

    fn has_replied_since(&self, time: Instant) -> bool {
        self.replied_at.is_some_and(|at| at > time)
    }
}

impl Failures {
    /// They count for longer the more there are, and then the server gets another chance.
    fn are_recent(&self) -> bool {
        self.last.elapsed() < FAILURE_MEMORY * self.count
    }

    fn are_for(&self, server: SocketAddr, qtype: RecordType) -> bool {
        self.server == server && self.qtype == qtype
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut state = self.zone.0.lock();
        match self.condition {
            Condition::Silent => state.probing -= 1,
            Condition::Normal | Condition::Crowded => state.waiting -= 1,
        }
    }
}

fn take_place(taken: &mut usize, limit: usize) -> bool {
    let has_room = *taken < limit;
    *taken += usize::from(has_room);
    has_room
}

fn is_recent(time: Option<Instant>, within: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < within)
}

const UNKNOWN_ROUND_TRIP: Duration = Duration::from_millis(100);
const NOISE: Duration = Duration::from_millis(20);
const FIRST_TIMEOUT: Duration = Duration::from_millis(600);
const MIN_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_TIMEOUT_MARGIN: Duration = Duration::from_millis(800);
const SERVER_MEMORY_SECONDS: u32 = 900;

const SILENCE_PENALTY: Duration = Duration::from_millis(500);
const SILENCE_MEMORY: Duration = Duration::from_secs(300);
const FAILURE_PENALTY: Duration = Duration::from_secs(1);
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
const MAX_FAILURE_COUNT: u32 = 15;
const MAX_FAILURE_ENTRIES: usize = 32;

const CHECK_INTERVAL: Duration = Duration::from_secs(4);
const SILENT_FOR: Duration = Duration::from_secs(60);
const ANSWERING_FOR: Duration = Duration::from_secs(10);
const MAX_WAITING: usize = 2048;
const MAX_WAITING_UNANSWERED: usize = 512;
const MAX_PROBING: usize = 64;

/// Roughly the bytes that a zone's entry takes, with a few failures.
const ZONE_WEIGHT: u64 = 600;
const MIN_ZONES: u64 = 64;
