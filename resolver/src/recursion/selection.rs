//! Chooses which of a zone's servers to ask next. It does no I/O.

use std::net::SocketAddr;
use std::time::Duration;

use oblique_wire::{Name, RecordType};

use crate::lookup::{HostFault, ServerFault, ZoneFault};
use crate::network::IpProtocol;

/// The state of one question to one zone: who has been asked, and how that went.
#[derive(Default)]
pub(super) struct ServerSelection {
    servers: Vec<Candidate>,
    /// Lookups that might give more servers, the most promising last.
    unresolved: Vec<(Name, RecordType)>,
    lookups_started: usize,
    /// A server that has replied, and must be asked again in another way.
    retry: Option<Attempt>,
    /// The first reason why a name server had no address.
    host_fault: Option<(Name, HostFault)>,
}

struct Candidate {
    /// How it was last asked, or will first be.
    attempt: Attempt,
    sent: u32,
    fault: Option<ServerFault>,
}

/// One way of asking one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Attempt {
    pub(super) server: SocketAddr,
    pub(super) protocol: IpProtocol,
    pub(super) edns: bool,
}

impl ServerSelection {
    pub(super) fn set_lookups(&mut self, unresolved: Vec<(Name, RecordType)>) {
        self.unresolved = unresolved;
    }

    pub(super) fn add_server(&mut self, server: SocketAddr) {
        if self.candidate(server).is_none() {
            let attempt = Attempt { server, protocol: IpProtocol::Udp, edns: true };
            self.servers.push(Candidate { attempt, sent: 0, fault: None });
        }
    }

    pub(super) fn has_servers(&self) -> bool {
        !self.servers.is_empty()
    }

    pub(super) fn take_retry(&mut self) -> Option<Attempt> {
        self.retry.take()
    }

    /// The best server that has not been asked yet.
    pub(super) fn next_untried(
        &mut self,
        rank: impl Fn(SocketAddr) -> Duration,
    ) -> Option<Attempt> {
        self.take_best(|candidate| candidate.sent == 0, rank).map(|(attempt, _)| attempt)
    }

    /// The best server to ask again after silence, and how often it has been asked before.
    pub(super) fn next_silent(
        &mut self,
        rank: impl Fn(SocketAddr) -> Duration,
    ) -> Option<(Attempt, u32)> {
        let may_repeat = |candidate: &Candidate| {
            candidate.fault == Some(ServerFault::Silent) && candidate.sent < MAX_TRIES
        };
        self.take_best(may_repeat, rank)
    }

    /// The next name server whose addresses should be looked up.
    pub(super) fn next_lookup(&mut self) -> Option<(Name, RecordType)> {
        if self.lookups_started == MAX_LOOKUPS {
            return None;
        }
        let lookup = self.unresolved.pop()?;
        self.lookups_started += 1;
        Some(lookup)
    }

    /// Has the same server asked again at once, as `attempt` says.
    pub(super) fn retry_as(&mut self, attempt: Attempt) {
        if let Some(candidate) = self.candidate(attempt.server) {
            candidate.attempt = attempt;
            candidate.fault = None;
        }
        self.retry = Some(attempt);
    }

    pub(super) fn record_fault(&mut self, server: SocketAddr, fault: ServerFault) {
        if let Some(candidate) = self.candidate(server) {
            candidate.fault = Some(fault);
        }
    }

    pub(super) fn record_host_fault(&mut self, host: Name, fault: HostFault) {
        // A name that does not exist has no address of the other family either.
        if matches!(fault, HostFault::NoName) {
            self.unresolved.retain(|(other, _)| *other != host);
        }
        self.host_fault.get_or_insert((host, fault));
    }

    /// Why there is no answer. A server's own reply says more than silence does.
    pub(super) fn fault(&self) -> ZoneFault {
        let failed = || self.servers.iter().filter_map(|c| Some((c.attempt.server, c.fault?)));
        let most_telling = failed().min_by_key(|(_, fault)| match fault {
            ServerFault::NoRoute => 2,
            ServerFault::Silent => 1,
            _ => 0,
        });
        if let Some((server, fault)) = most_telling {
            return ZoneFault::Server { server, fault, others: failed().count() - 1 };
        }
        if let Some(asked) = self.servers.iter().find(|candidate| candidate.sent > 0) {
            return ZoneFault::Overdue(asked.attempt.server);
        }
        match self.host_fault.clone() {
            Some((host, fault)) => ZoneFault::Host(host, fault),
            None => ZoneFault::NoServer,
        }
    }

    fn take_best(
        &mut self,
        is_eligible: impl Fn(&Candidate) -> bool,
        rank: impl Fn(SocketAddr) -> Duration,
    ) -> Option<(Attempt, u32)> {
        let has_choice = self.servers.len() > 1;
        let eligible = self.servers.iter_mut().filter(|candidate| is_eligible(candidate));
        let best = eligible.min_by_key(|candidate| {
            (candidate.sent, has_choice.then(|| rank(candidate.attempt.server)))
        })?;
        best.sent += 1;
        Some((best.attempt, best.sent - 1))
    }

    fn candidate(&mut self, server: SocketAddr) -> Option<&mut Candidate> {
        self.servers.iter_mut().find(|candidate| candidate.attempt.server == server)
    }
}

/// RFC 9520, section 3.1.
const MAX_TRIES: u32 = 3;
/// A referral to many names without glue must not turn us into a weapon against their zone
/// (CVE-2020-12662).
const MAX_LOOKUPS: usize = 8;
