//! The party behind a request, and the checks that each of its requests goes through.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use oblique_net::Requester;
use oblique_service::Budget;
use oblique_service::workers::{self, PerWorker};
use tokio::time::Instant;

use super::datagrams::Datagrams;
use super::sampler::ClientSampler;
use super::sources::{Source, SourceKey, Sources};
use super::{DenyList, Event, Seat};
use crate::metrics::{Refusal, Transport, count_refusal};
use crate::overload::{FlowId, InFlight, Overloaded, Permit, Scheduler, Ticket, Work};
use crate::settings::Limits;

/// What one server knows of all its clients.
pub(crate) struct Clients {
    pub(crate) deny_list: DenyList,
    pub(crate) sampler: ClientSampler,
    pub(crate) schedulers: PerWorker<Scheduler>,
    pub(crate) in_flight: InFlight,
    /// The part of that which unproven sources hold. One forger can be all of them.
    unproven_in_flight: InFlight,
    budget: ArcSwap<Budget>,
    sources: Sources,
    pub(super) datagrams: Datagrams,
}

/// The party behind a request. A service asks it for leave before doing costly work.
///
/// It has no `Debug`, so that an address cannot slip into a log.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    address: IpAddr,
    source: Arc<Source>,
    /// The IPv6 network of an unproven source. One party can send from all the millions of sources
    /// in it, so beside other networks they count as one.
    network: Option<Arc<Source>>,
    clients: Arc<Clients>,
    is_exempt: bool,
    is_unproven: bool,
    /// Whether this is a connection of the client's own, which may be closed to stem a flood.
    is_active_connection: AtomicBool,
    is_flooding: AtomicBool,
    /// Whether a query has waited long, or been refused, since this was last asked.
    has_backlog: AtomicBool,
}

/// A query's place in the queue for costly work.
pub(crate) struct QueryTicket(Ticket);

impl Clients {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            deny_list: DenyList::new(&limits.deny),
            sampler: ClientSampler::default(),
            schedulers: PerWorker::new(|| Scheduler::new(limits.max_lag)),
            in_flight: InFlight::default(),
            unproven_in_flight: InFlight::default(),
            budget: ArcSwap::from_pointee(limits.budget()),
            sources: Sources::new(),
            datagrams: Datagrams::new(),
        }
    }

    pub(crate) fn set_limits(&self, limits: &Limits) {
        self.schedulers.iter().for_each(|scheduler| scheduler.set_max_lag(limits.max_lag));
        self.deny_list.set_configured(&limits.deny);
        self.budget.store(limits.budget().into());
    }

    pub(crate) fn identify(self: &Arc<Self>, address: IpAddr, limits: &Limits) -> Client {
        let key = SourceKey::Proven(limits.prefix_of(address));
        self.client(address, key, None, limits.is_exempt(address))
    }

    /// Returns the client of a datagram, whose address may be forged.
    pub(crate) fn unproven(self: &Arc<Self>, address: IpAddr, limits: &Limits) -> Client {
        let key = SourceKey::Unproven(limits.prefix_of(address));
        let network = (address.is_ipv6() && limits.ipv6_prefix > NETWORK_PREFIX)
            .then(|| SourceKey::Network(IpNet::new_assert(address, NETWORK_PREFIX).trunc()));
        self.client(address, key, network, limits.is_exempt(address))
    }

    /// Returns a client that shares one allowance with all others whose address is unknown or
    /// unproven. `address` is only what services are told.
    pub(crate) fn anonymous(self: &Arc<Self>, address: IpAddr) -> Client {
        self.client(address, SourceKey::Unknown, None, false)
    }

    /// Returns whether `address` is denied, and if so counts the refusal.
    pub(crate) fn denies(&self, address: IpAddr) -> bool {
        let is_denied = self.deny_list.contains(address);
        if is_denied {
            self.note_refusal(address, Refusal::Denied);
        }
        is_denied
    }

    /// Returns whether `limits.allow` leaves `address` out, and if so counts the refusal.
    pub(crate) fn excludes(&self, address: IpAddr, limits: &Limits) -> bool {
        let is_excluded = limits.allow.as_ref().is_some_and(|allow| !allow.contain(address));
        if is_excluded {
            self.note_refusal(address, Refusal::NotAllowed);
        }
        is_excluded
    }

    /// Returns whether `transport` answers `address`, and if not counts the refusal.
    pub(crate) fn is_in_audience(
        &self,
        address: IpAddr,
        transport: Transport,
        limits: &Limits,
    ) -> bool {
        let is_in = limits.audience(transport).contains(address);
        if !is_in {
            self.note_refusal(address, Refusal::NotAllowed);
        }
        is_in
    }

    pub(crate) fn note_refusal(&self, address: IpAddr, refusal: Refusal) {
        count_refusal(refusal);
        self.sampler.record(address, Event::Refusal);
    }

    /// Forgets some of what has expired. `turn` goes up by one with each call.
    pub(crate) fn sweep(&self, turn: usize) {
        self.sources.sweep(turn, Instant::now());
        self.deny_list.remove_expired();
    }

    /// Counts a refusal unless the client `is_within_rate`, and returns that.
    pub(super) fn note_rate(&self, address: IpAddr, is_within_rate: bool) -> bool {
        if !is_within_rate {
            self.note_refusal(address, Refusal::ClientRate);
        }
        is_within_rate
    }

    pub(super) fn source(&self, key: SourceKey) -> Arc<Source> {
        self.sources.get(key, self.budget.load().sources())
    }

    fn client(
        self: &Arc<Self>,
        address: IpAddr,
        key: SourceKey,
        network: Option<SourceKey>,
        is_exempt: bool,
    ) -> Client {
        Client(Arc::new(Inner {
            address,
            source: self.source(key),
            network: network.map(|network| self.source(network)),
            clients: self.clone(),
            is_exempt,
            is_unproven: key.is_unproven(),
            is_active_connection: AtomicBool::new(false),
            is_flooding: AtomicBool::new(false),
            has_backlog: AtomicBool::new(false),
        }))
    }
}

impl Client {
    /// Returns the client's address, or what a listed load balancer says that it is.
    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    /// Returns the client's source, for a service that shares out limits of its own.
    pub fn requester(&self) -> Requester {
        let id = self.0.source.id;
        if self.0.is_unproven { Requester::Unproven(id) } else { Requester::Proven(id) }
    }

    /// Waits until the processor has room for a costly query of this client's.
    ///
    /// A client's turns are shared among its `destination`s, so a proxy passes a number for the
    /// target. Other callers pass zero.
    pub async fn wait_for_turn(&self, destination: u64) -> Result<(), Overloaded> {
        self.wait_with_ticket(self.request_turn(destination)?).await
    }

    /// Returns how much the server has room for.
    pub fn budget(&self) -> Budget {
        **self.0.clients.budget.load()
    }

    /// Takes one of the server's `capacity` slots for a query that will wait for another server.
    pub fn acquire_slot(&self, capacity: usize) -> Result<Permit<'_>, Overloaded> {
        let Inner { clients, source, network, is_unproven, .. } = &*self.0;
        let groups = [
            is_unproven.then_some(&clients.unproven_in_flight),
            network.as_ref().map(|network| &network.in_flight),
        ];
        let permit = clients.in_flight.acquire_in(groups, &source.in_flight, capacity);
        permit.inspect_err(|_| self.note_refusal(Refusal::OverloadQuery))
    }

    /// Refuses a query for a server that has only `free` slots left, if this client holds more
    /// slots than that. So one client gets half of them at most.
    pub fn check_share(&self, free: usize) -> Result<(), Overloaded> {
        let is_within_share = self.0.source.in_flight.count() < free;
        is_within_share
            .then_some(())
            .ok_or(Overloaded)
            .inspect_err(|_| self.note_refusal(Refusal::OverloadQuery))
    }

    pub(crate) fn request_turn(&self, destination: u64) -> Result<QueryTicket, Overloaded> {
        let ticket = self.scheduler().request(Work::Query, self.flow(destination));
        ticket.map(QueryTicket).inspect_err(|_| self.note_shed_query())
    }

    pub(crate) async fn wait_with_ticket(
        &self,
        QueryTicket(ticket): QueryTicket,
    ) -> Result<(), Overloaded> {
        if ticket.is_immediate() {
            return Ok(());
        }
        let grant = ticket.wait().await.inspect_err(|_| self.note_shed_query())?;
        if grant.was_slow {
            self.0.has_backlog.store(true, Relaxed);
        }
        self.0.source.flood.lock().note_served(grant.was_slow, Instant::now);
        self.scheduler().crowd.lock().note_served(grant.was_slow, Instant::now);
        Ok(())
    }

    /// Counts a query, and returns whether the client is within `rate` a second. 0 is no limit.
    pub(crate) fn admits_query(&self, rate: u32, now: Instant) -> bool {
        let Inner { address, source, clients, is_exempt, .. } = &*self.0;
        clients.sampler.record(*address, Event::Query);
        *is_exempt || rate == 0 || clients.note_rate(*address, source.spend_query(rate, now))
    }

    /// Chooses the worker for a new TCP connection.
    pub(crate) fn take_seat(&self, preferred: usize) -> Seat {
        Seat::take(&self.0.source, preferred)
    }

    /// Counts a connection against the client's source, and returns whether it is within the
    /// limit. Either way, [`remove_connection`](Self::remove_connection) must follow.
    pub(crate) fn add_connection(&self, limits: &Limits) -> bool {
        let others = self.0.source.connections.fetch_add(1, Relaxed);
        let limit = limits.client_connections;
        let is_within_limit = self.0.is_exempt || limit == 0 || others < limit;
        if !is_within_limit {
            self.note_refusal(Refusal::ClientConnections);
        }
        is_within_limit
    }

    pub(crate) fn remove_connection(&self) {
        self.set_active(false);
        self.0.source.connections.fetch_sub(1, Relaxed);
    }

    /// Notes whether the client's connection is taking queries.
    pub(crate) fn set_active(&self, is_active: bool) {
        let active = &self.0.source.active_connections;
        match (self.0.is_active_connection.swap(is_active, Relaxed), is_active) {
            (false, true) => active.fetch_add(1, Relaxed),
            (true, false) => active.fetch_sub(1, Relaxed),
            _ => return,
        };
    }

    /// Returns whether the connection is to be closed, because too much of its work is refused.
    pub(crate) fn is_flooding(&self) -> bool {
        self.0.is_flooding.load(Relaxed)
    }

    /// Returns whether a query has waited long, or been refused, since the last call.
    pub(crate) fn take_backlog(&self) -> bool {
        self.0.has_backlog.load(Relaxed) && self.0.has_backlog.swap(false, Relaxed)
    }

    /// Returns whether the source is kept from opening a connection, after a flood of queries.
    pub(crate) fn is_restricted(&self) -> bool {
        let (source, now) = (&self.0.source, Instant::now());
        if source.is_shut_out.load(Relaxed) && self.scheduler().crowd.lock().admits_connection(now)
        {
            source.is_shut_out.store(false, Relaxed);
        }
        let is_restricted =
            source.is_shut_out.load(Relaxed) || !source.flood.lock().admits_connection(now);
        if is_restricted {
            self.note_refusal(Refusal::OverloadHandshake);
        }
        is_restricted
    }

    /// Returns whether a new connection is to be refused before anything is spent on it.
    pub(crate) fn has_too_many_handshakes(&self) -> bool {
        let has_too_many = self.scheduler().has_too_many_handshakes(self.flow(0));
        if has_too_many {
            self.note_refusal(Refusal::OverloadHandshake);
        }
        has_too_many
    }

    pub(crate) async fn wait_for_handshake_turn(&self) -> Result<(), Overloaded> {
        let ticket = self.scheduler().request(Work::Handshake, self.flow(0));
        let granted = async { ticket?.wait().await }.await;
        granted.map(drop).inspect_err(|_| self.note_refusal(Refusal::OverloadHandshake))
    }

    fn scheduler(&self) -> &Scheduler {
        self.0.clients.schedulers.local()
    }

    fn flow(&self, destination: u64) -> FlowId {
        let Inner { source, network, .. } = &*self.0;
        let Some(network) = network else { return FlowId { source: source.id, destination } };
        // A network's light sources share a line, in which its heavy ones cannot hold them up. Each
        // of a source's unanswered datagrams holds a reference to it.
        let is_light = Arc::strong_count(source) <= LIGHT_SOURCE_QUERIES;
        let line = if is_light { 0 } else { 1 + source.id % (FlowId::MAX_DESTINATIONS as u64 - 1) };
        FlowId { source: network.id, destination: line }
    }

    fn note_refusal(&self, refusal: Refusal) {
        self.0.clients.note_refusal(self.0.address, refusal);
    }

    fn note_shed_query(&self) {
        self.note_refusal(Refusal::OverloadQuery);
        let Inner { source, is_active_connection, is_flooding, has_backlog, .. } = &*self.0;
        has_backlog.store(true, Relaxed);
        // What a closing connection still brings is no reason to close another.
        if self.is_flooding() {
            return;
        }
        let is_active = is_active_connection.load(Relaxed);
        // A source keeps a connection for each worker, or one might have nothing left to do.
        let has_spare = source.active_connections.load(Relaxed) as usize > workers::count();
        let mut flood = source.flood.lock();
        let must_close = flood.note_refused(is_active && has_spare, Instant::now);
        let is_culprit = is_active && flood.is_excessive();
        drop(flood);
        if must_close || (!has_spare && self.note_refused_in_crowd(is_culprit)) {
            self.set_active(false);
            is_flooding.store(true, Relaxed);
        }
    }

    /// Returns whether the source is shut out. Only one that `is_culprit` by itself can be.
    fn note_refused_in_crowd(&self, is_culprit: bool) -> bool {
        let may_close = is_culprit && self.scheduler().is_crowded();
        let must_close = self.scheduler().crowd.lock().note_refused(may_close, Instant::now);
        if must_close {
            self.0.source.is_shut_out.store(true, Relaxed);
        }
        must_close
    }
}

/// What a provider is usually given.
const NETWORK_PREFIX: u8 = 32;
const LIGHT_SOURCE_QUERIES: usize = 16;

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn in_a_crowd_a_flooding_source_loses_its_last_connection_until_there_is_room() {
        let limits = Limits::default();
        let clients = Arc::new(Clients::new(&limits));
        let connect = |host| {
            let client = clients.identify([192, 0, 2, host].into(), &limits);
            client.set_active(true);
            let tickets = [client.request_turn(0), client.request_turn(0)];
            (client, tickets)
        };
        let is_closed_after = |client: &Client, refusals| {
            (0..refusals).for_each(|_| client.note_shed_query());
            client.is_flooding()
        };
        let few: Vec<_> = (0..8).map(connect).collect();
        let (heavy, light) = (&few[0].0, &few[1].0);
        assert!(!is_closed_after(heavy, 1000));

        let _ninth = connect(8);
        assert!(!is_closed_after(light, 20) && is_closed_after(heavy, 1));
        assert!(heavy.is_restricted() && !light.is_restricted() && !connect(9).0.is_restricted());
        tokio::time::advance(std::time::Duration::from_millis(30)).await;
        assert!(!heavy.is_restricted());
    }

    #[test]
    fn an_ipv6_network_waits_as_one_source_and_its_light_sources_not_behind_its_heavy_ones() {
        let limits = Limits::default();
        let clients = Arc::new(Clients::new(&limits));
        let from = |network, source| {
            let address = Ipv6Addr::new(0x2001, network, source, 0, 0, 0, 0, 1);
            let client = clients.unproven(address.into(), &limits);
            client.request_turn(0).ok().map(|ticket| (client, ticket))
        };
        let heavy: Vec<_> = (0..10_000).map_while(|_| from(1, 0)).collect();
        assert!(heavy.len() < 8300 && from(1, 1).is_some());
        let spread: Vec<_> = (0..10_000).map_while(|source| from(2, source)).collect();
        assert!(spread.len() == 8192 && from(3, 0).is_some());
    }
}
