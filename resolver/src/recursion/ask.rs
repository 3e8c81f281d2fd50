//! Puts one question to one zone, trying its servers until one gives a usable reply.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use oblique_wire::Name;
use tokio::time::{Instant, timeout_at};

use super::classify::{Outcome, Verdict, classify};
use super::delegation::Delegation;
use super::exchange::{Exchanged, Received, exchange};
use super::health::{Condition, ZoneHealth};
use super::pending::Pending;
use super::recursor::{HostAddresses, Recursor, Request};
use super::selection::{Attempt, ServerSelection};
use crate::lookup::{HostFault, LookupError, ServerFault, ShowServer, StepKind, Work, ZoneFault};
use crate::network::{IpProtocol, NetworkError};

/// The part of a lookup that concerns one zone, in which it may ask several questions.
#[derive(Clone, Copy)]
pub(super) struct ZoneLookup<'a> {
    pub(super) recursor: &'a Arc<Recursor>,
    pub(super) delegation: &'a Delegation,
    pub(super) health: &'a ZoneHealth,
    pub(super) deadline: Instant,
}

/// How hard a question is tried.
#[derive(Clone, Copy)]
pub(super) struct RetryLimits {
    /// How many servers are asked.
    pub(super) max_servers: usize,
    /// Whether a server that is silent is asked again.
    pub(super) repeats: bool,
    /// How long after the first query a late reply is still awaited. `None` is until the deadline.
    pub(super) listen_for: Option<Duration>,
    /// How long after the first query everything stops.
    pub(super) give_up_after: Option<Duration>,
    /// Whether silence from every server starts a check of the zone.
    pub(super) checks_zone: bool,
}

impl RetryLimits {
    pub(super) fn in_condition(condition: Condition) -> Self {
        let full = Self {
            max_servers: usize::MAX,
            repeats: true,
            listen_for: None,
            give_up_after: None,
            checks_zone: true,
        };
        match condition {
            Condition::Normal => full,
            Condition::Crowded => Self { repeats: false, listen_for: Some(CROWDED_WAIT), ..full },
            Condition::Silent => Self { max_servers: PROBED_SERVERS, ..Self::one_round() },
        }
    }

    fn one_round() -> Self {
        Self {
            max_servers: usize::MAX,
            repeats: false,
            listen_for: Some(ONE_ROUND_WAIT),
            give_up_after: None,
            checks_zone: false,
        }
    }
}

impl<'a> ZoneLookup<'a> {
    pub(super) async fn ask(
        &self,
        request: Request<'_>,
        retry_limits: RetryLimits,
    ) -> Result<Outcome, LookupError> {
        let asking = PendingQuestion {
            zone_lookup: *self,
            request,
            retry_limits,
            selection: self.recursor.select_from(self.delegation, request.avoid),
            pending: Pending::new(&self.recursor.spare_sockets),
            first_sent: None,
            awaited: None,
            servers_asked: 0,
            doubtful: None,
        };
        asking.run().await
    }

    /// After silence from every server, asks them something that they should answer. Only if they
    /// ignore that too does the zone count as silent. It is boxed because it recurses.
    fn check_zone(self, request: Request<'a>, since: Instant) -> Option<BoxFuture<'a, Event>> {
        let (name, qtype) = self.health.start_check(&self.delegation.zone, since)?;
        Some(Box::pin(async move {
            let started = Instant::now();
            let question = request.question.about(name, qtype);
            let outcome = self
                .ask(Request { question: &question, ..request }, RetryLimits::one_round())
                .await;
            let had_time = started + ONE_ROUND_WAIT <= self.deadline;
            if had_time && outcome.is_err_and(|error| !error.is_fatal()) {
                self.health.finish_check(started);
            }
            Event::CheckEnded
        }))
    }
}

/// One question to one zone, while it is being asked.
struct PendingQuestion<'a> {
    zone_lookup: ZoneLookup<'a>,
    request: Request<'a>,
    retry_limits: RetryLimits,
    selection: ServerSelection,
    pending: Pending<'a, Event>,
    first_sent: Option<Instant>,
    /// The latest query, until it is answered or the time comes to send another.
    awaited: Option<(SocketAddr, Instant)>,
    servers_asked: usize,
    doubtful: Option<Outcome>,
}

enum Event {
    Exchanged(Box<Exchanged>),
    LookedUp(Name, Result<HostAddresses, HostFault>),
    CheckEnded,
}

impl<'a> PendingQuestion<'a> {
    async fn run(mut self) -> Result<Outcome, LookupError> {
        while let Some(wake_at) = self.advance()? {
            match timeout_at(wake_at.min(self.deadline()), self.pending.next()).await {
                Ok(event) => {
                    if let Some(outcome) = self.handle(event)? {
                        return Ok(outcome);
                    }
                }
                Err(_) => self.handle_timeout(),
            }
        }
        self.doubtful.take().ok_or_else(|| self.failure())
    }

    /// Starts whatever is due, and returns when to look again. `None` means that nothing is left.
    fn advance(&mut self) -> Result<Option<Instant>, LookupError> {
        let now = Instant::now();
        if now >= self.deadline() {
            return Ok(None);
        }
        if let Some(attempt) = self.selection.take_retry() {
            return self.send(attempt, 0).map(Some);
        }
        if let Some((_, until)) = self.awaited {
            return Ok(Some(until));
        }
        if let Some(wake_at) = self.try_another_server()? {
            return Ok(Some(wake_at));
        }
        if self.doubtful.is_some() {
            return Ok(None);
        }
        self.start_zone_check();
        let repeats = self.retry_limits.repeats && !self.zone_lookup.health.is_silent();
        if repeats && let Some((attempt, retries)) = self.selection.next_silent(self.ranking()) {
            return self.send(attempt, retries).map(Some);
        }
        Ok(self.end_of_listening().filter(|end| *end > now))
    }

    /// Asks a server that has not been asked yet, or else looks up the addresses of one.
    fn try_another_server(&mut self) -> Result<Option<Instant>, LookupError> {
        if self.servers_asked >= self.retry_limits.max_servers {
            return Ok(None);
        }
        if let Some(attempt) = self.selection.next_untried(self.ranking()) {
            self.servers_asked += 1;
            return self.send(attempt, 0).map(Some);
        }
        if self.obstacle_to_lookups().is_some() {
            return Ok(None);
        }
        let Some((host, rtype)) = self.selection.next_lookup() else { return Ok(None) };
        let ZoneLookup { recursor, delegation, .. } = self.zone_lookup;
        let lookup = recursor.look_up_host(host.clone(), rtype, &delegation.zone, self.request);
        self.pending.push_lookup(lookup.map(|found| Event::LookedUp(host, found)).boxed());
        // The zone of one name server may be dead while that of the next is well.
        Ok(Some(Instant::now() + LOOKUP_HEAD_START))
    }

    /// Why looking up this zone's name servers would be in vain, if it would.
    fn obstacle_to_lookups(&self) -> Option<LookupError> {
        let zone = self.zone();
        if self.request.dependents.contains(zone) {
            return Some(LookupError::zone(zone, ZoneFault::Cycle));
        }
        self.request.context.addressless(zone)
    }

    fn start_zone_check(&mut self) {
        if self.retry_limits.checks_zone
            && self.request.avoid.is_empty()
            && let Some(since) = self.first_sent
            && let Some(check) = self.zone_lookup.check_zone(self.request, since)
        {
            self.retry_limits.checks_zone = false;
            self.pending.push_lookup(check);
        }
    }

    /// With nothing more to send, until when what is pending is worth waiting for.
    fn end_of_listening(&self) -> Option<Instant> {
        if self.pending.has_lookups() {
            return Some(self.deadline());
        }
        let first_sent = self.first_sent.filter(|_| self.pending.has_queries())?;
        Some(self.retry_limits.listen_for.map_or(self.deadline(), |wait| first_sent + wait))
    }

    /// Sends a query, and returns the time at which it counts as unanswered.
    fn send(&mut self, attempt: Attempt, retries: u32) -> Result<Instant, LookupError> {
        let Request { question, context, .. } = self.request;
        let ZoneLookup { recursor, delegation, .. } = self.zone_lookup;
        context.budget.charge(Work::Query, 1)?;
        context.trace(StepKind::Query, || {
            format!("{} {} to {attempt}", question.name, question.qtype)
        });
        // Only now is a server's address known, so the query for the keys need not look one up too.
        if let Some(zone_asked) = self.request.zone_asked.filter(|_| self.first_sent.is_none()) {
            zone_asked.send_replace(Some(delegation.zone.clone()));
        }
        let exchange = exchange(recursor, attempt, question, &delegation.zone);
        self.pending.push_query(exchange.map(|done| Event::Exchanged(Box::new(done))).boxed());

        let now = Instant::now();
        let round_trips = if attempt.protocol == IpProtocol::Tcp { 2 } else { 1 };
        let overdue_at = now + round_trips * recursor.health.timeout(attempt.server, retries);
        self.first_sent.get_or_insert(now);
        self.awaited = Some((attempt.server, overdue_at));
        Ok(overdue_at)
    }

    fn handle(&mut self, event: Event) -> Result<Option<Outcome>, LookupError> {
        match event {
            Event::Exchanged(exchanged) => return self.handle_exchange(*exchanged),
            Event::LookedUp(_, Err(HostFault::Lookup(error))) if error.is_fatal() => {
                return Err(error);
            }
            Event::LookedUp(host, found) => {
                let avoid = self.request.avoid;
                self.zone_lookup.recursor.add_looked_up(&mut self.selection, &host, found, avoid);
            }
            Event::CheckEnded => {}
        }
        Ok(None)
    }

    fn handle_exchange(&mut self, exchanged: Exchanged) -> Result<Option<Outcome>, LookupError> {
        let Exchanged { attempt, took, outcome } = exchanged;
        let ZoneLookup { recursor, delegation, health, .. } = self.zone_lookup;
        let Request { question, context, .. } = self.request;
        let server = attempt.server;
        self.awaited.take_if(|(awaited, _)| *awaited == server);
        let trace = |what: &dyn std::fmt::Display| {
            let took = took.as_secs_f64() * 1e3;
            context.trace(StepKind::Reply, || {
                format!("{} after {took:.1} ms: {what}", ShowServer(server))
            });
        };
        let received = match outcome {
            Ok(received) => received,
            Err(error) => {
                trace(&error);
                return self.handle_network_error(attempt, error).map(|()| None);
            }
        };
        health.note_reply();
        if attempt.protocol == IpProtocol::Udp {
            recursor.health.note_round_trip(server, took);
        }
        let verdict = match received {
            Received::Reply(reply) => classify(reply, question, delegation, server),
            Received::Malformed => Verdict::Unusable(ServerFault::Malformed),
            Received::AskAgain(next, reason) => {
                trace(&reason);
                self.selection.retry_as(next);
                return Ok(None);
            }
        };
        trace(&verdict);
        match verdict {
            Verdict::Usable(outcome) => {
                health.note_answer(server, question);
                return Ok(Some(outcome));
            }
            Verdict::Doubtful(outcome) => {
                self.doubtful.get_or_insert(outcome);
                self.record_fault(server, ServerFault::Lame);
            }
            Verdict::Unusable(fault) => self.record_fault(server, fault),
        }
        Ok(None)
    }

    fn handle_network_error(
        &mut self,
        attempt: Attempt,
        error: NetworkError,
    ) -> Result<(), LookupError> {
        let fault = match (error, attempt.protocol) {
            (NetworkError::OutOfSockets, _) => return Err(LookupError::OutOfSockets),
            (_, IpProtocol::Tcp) => ServerFault::NoTcp,
            (NetworkError::Closed, IpProtocol::Udp) => ServerFault::PortClosed,
            (NetworkError::NoRoute, IpProtocol::Udp) => {
                // Nothing left the machine.
                self.request.context.budget.refund(Work::Query);
                self.servers_asked = self.servers_asked.saturating_sub(1);
                ServerFault::NoRoute
            }
        };
        if attempt.protocol == IpProtocol::Udp {
            self.zone_lookup.recursor.health.note_silence(attempt.server);
        }
        self.record_fault(attempt.server, fault);
        Ok(())
    }

    fn handle_timeout(&mut self) {
        let now = Instant::now();
        let Some((server, _)) = self.awaited.take_if(|(_, overdue_at)| *overdue_at <= now) else {
            return;
        };
        let context = self.request.context;
        context.trace(StepKind::Timeout, || format!("{} has not answered yet", ShowServer(server)));
        context.note_overdue(self.zone(), server);
        self.zone_lookup.recursor.health.note_silence(server);
        self.zone_lookup.recursor.floods.defence.note_timeout(self.zone());
        self.record_fault(server, ServerFault::Silent);
    }

    fn record_fault(&mut self, server: SocketAddr, fault: ServerFault) {
        self.zone_lookup.health.note_failure(server, self.request.question.qtype);
        self.selection.record_fault(server, fault);
    }

    fn failure(&self) -> LookupError {
        let context = self.request.context;
        if self.selection.has_servers() {
            return LookupError::zone(self.zone(), self.selection.fault());
        }
        if let Some(error) = self.obstacle_to_lookups() {
            return error;
        }
        if self.pending.has_lookups() {
            return context.timeout_error();
        }
        let error = LookupError::zone(self.zone(), self.selection.fault());
        // Without this, every name in the zone would start the same vain lookups again.
        if self.request.avoid.is_empty() {
            context.note_addressless(self.zone(), &error);
        }
        error
    }

    fn deadline(&self) -> Instant {
        match self.first_sent.zip(self.retry_limits.give_up_after) {
            Some((first_sent, patience)) => self.zone_lookup.deadline.min(first_sent + patience),
            None => self.zone_lookup.deadline,
        }
    }

    fn zone(&self) -> &Name {
        &self.zone_lookup.delegation.zone
    }

    /// Orders the zone's servers: the lower, the sooner one is asked.
    fn ranking(&self) -> impl Fn(SocketAddr) -> Duration + use<'a> {
        let ZoneLookup { recursor, delegation, health, .. } = self.zone_lookup;
        let qtype = self.request.question.qtype;
        move |server| {
            let rank = recursor.health.rank(server, health, qtype);
            if delegation.is_last_resort(server) { rank + LAST_RESORT_PENALTY } else { rank }
        }
    }
}

const LOOKUP_HEAD_START: Duration = Duration::from_millis(800);
const CROWDED_WAIT: Duration = Duration::from_millis(1200);
/// This is long enough that a slow server is not taken for a silent one.
const ONE_ROUND_WAIT: Duration = Duration::from_secs(3);
const PROBED_SERVERS: usize = 2;
/// This is less than the penalty for silence, so that a hint is preferred to a dead server.
const LAST_RESORT_PENALTY: Duration = Duration::from_millis(400);
