//! Tells a forwarder's own queries from its clients', in a capture that has both.
//!
//! Both ask for recursion, and a router sends from another address than it listens on. What shows
//! an upstream is that its queries repeat ones that have just gone elsewhere and are not answered
//! yet, and that they come from very few addresses.

use std::net::{IpAddr, SocketAddr};

use oblique_wire::{Header, Query, Question};
use quick_cache::unsync::Cache;

/// A DNS message's way through the network.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub(super) time_us: u64,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
}

pub(super) struct Forwarding {
    /// The latest query of a client for each question, with its ID.
    asked: Cache<Question, (Hop, u16)>,
    unanswered: Cache<(SocketAddr, u16), ()>,
    destinations: Cache<SocketAddr, Destination>,
}

#[derive(Default)]
struct Destination {
    sources: Vec<IpAddr>,
    queries: u64,
    repeats: u64,
}

impl Default for Forwarding {
    fn default() -> Self {
        Self {
            asked: Cache::new(MAX_REMEMBERED),
            unanswered: Cache::new(MAX_REMEMBERED),
            destinations: Cache::new(MAX_REMEMBERED),
        }
    }
}

impl Forwarding {
    /// Takes each message in turn, and returns whether it is a query to an upstream.
    pub(super) fn is_forwarded(&mut self, message: &[u8], hop: Hop) -> bool {
        if let Some(reply) = Header::parse(message).ok().filter(|header| header.has(Header::QR)) {
            self.unanswered.remove(&(hop.to, reply.id));
        }
        let Ok(query) = Query::parse(message) else { return false };
        if !query.header.has(Header::RD) {
            return false;
        }
        // A forwarder may set DO or CD for itself.
        let question = Question::new(query.question.name, query.question.qtype);
        let mut destination = self.destinations.remove(&hop.to).unzip().1.unwrap_or_default();
        destination.count(hop.from.ip(), self.repeats(&question, hop));
        let is_upstream = destination.is_upstream();
        self.destinations.insert(hop.to, destination);
        if !is_upstream {
            self.asked.insert(question, (hop, query.header.id));
            self.unanswered.insert((hop.from, query.header.id), ());
        }
        is_upstream
    }

    fn repeats(&self, question: &Question, hop: Hop) -> bool {
        self.asked.get(question).is_some_and(|(first, id)| {
            // A client may well ask two servers at once. On loopback, all have one address.
            let is_by_another = hop.from.ip() != first.from.ip() || hop.from.ip() == first.to.ip();
            is_by_another
                && hop.to != first.to
                && hop.time_us.abs_diff(first.time_us) <= MAX_DELAY_US
                && self.unanswered.get(&(first.from, *id)).is_some()
        })
    }
}

impl Destination {
    fn count(&mut self, source: IpAddr, is_repeat: bool) {
        if self.sources.len() <= MAX_SOURCES && !self.sources.contains(&source) {
            self.sources.push(source);
        }
        self.queries += 1;
        self.repeats += u64::from(is_repeat);
    }

    /// The forwarder also asks for DNSSEC keys, and refreshes its cache, and those repeat nothing.
    fn is_upstream(&self) -> bool {
        self.sources.len() <= MAX_SOURCES && 4 * self.repeats >= self.queries
    }
}

const MAX_REMEMBERED: usize = 32_768;
const MAX_SOURCES: usize = 4;
/// It leaves time to open a connection to the upstream.
const MAX_DELAY_US: u64 = 250_000;
