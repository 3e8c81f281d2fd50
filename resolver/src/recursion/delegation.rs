use std::fmt;
use std::net::{IpAddr, SocketAddr};

use oblique_wire::{Name, Question, RecordType};
use tokio::time::Instant;

use crate::lookup::ShowServer;
use crate::records::{Found, Link, Origin, Reply, RrSet};

/// A zone's servers, as its parent or the operator gives them.
pub(super) struct Delegation {
    pub(super) zone: Name,
    pub(super) hosts: Vec<Name>,
    pub(super) glue: Vec<(Name, IpAddr)>,
    /// Servers from the config, which are asked even if their addresses are private.
    pub(super) configured: Vec<SocketAddr>,
    /// The DS set, or the proof that there is none, if the referral had either.
    ds: Option<Link>,
    learnt: Instant,
    /// `None` if it never expires.
    ttl: Option<u32>,
}

impl Delegation {
    pub(super) fn configured(zone: Name, servers: Vec<SocketAddr>) -> Self {
        Self {
            zone,
            hosts: Vec::new(),
            glue: Vec::new(),
            configured: servers,
            ds: None,
            learnt: Instant::now(),
            ttl: None,
        }
    }

    /// The servers in the NS set `servers`, with the glue that `reply` has for them.
    pub(super) fn from_ns_set(servers: &RrSet, reply: &Reply) -> Self {
        let hosts: Vec<Name> = servers.targets().take(MAX_HOSTS).collect();
        let mut glue = Vec::new();
        let mut ttl = servers.ttl;
        for set in reply.additional.iter().filter(|set| hosts.contains(&set.name)) {
            glue.extend(set.addresses().map(|address| (set.name.clone(), address)));
            ttl = ttl.min(set.ttl);
        }
        glue.truncate(MAX_GLUE);
        Self { hosts, glue, ttl: Some(ttl), ..Self::configured(servers.name.clone(), Vec::new()) }
    }

    /// A delegation that an earlier recursor has learnt.
    pub(super) fn restored(
        zone: Name,
        hosts: Vec<Name>,
        glue: Vec<(Name, IpAddr)>,
        ttl: u32,
    ) -> Self {
        Self { hosts, glue, ttl: Some(ttl), ..Self::configured(zone, Vec::new()) }
    }

    /// The delegation in a referral that `server` gave for this zone.
    pub(super) fn child(&self, servers: &RrSet, reply: &Reply, server: SocketAddr) -> Self {
        let mut child = Self::from_ns_set(servers, reply);
        // A child never outlives its parent, so a revoked domain cannot keep itself alive.
        child.ttl = Some(child.seconds_left().min(self.seconds_left()));
        let origin = Some(Origin { zone: self.zone.clone(), server });
        child.ds = ds_in_referral(reply, &child.zone).map(|link| Link { origin, ..link });
        child
    }

    pub(super) fn seconds_left(&self) -> u32 {
        self.ttl.map_or(u32::MAX, |ttl| ttl.saturating_sub(self.age()))
    }

    /// What the referral said of the zone's DS, while that is fresh.
    pub(super) fn ds_link(&self) -> Option<Link> {
        let age = self.age();
        let mut link = self.ds.as_ref().filter(|link| link.lifetime() >= age)?.clone();
        link.age(age);
        Some(link)
    }

    pub(super) fn has_ds(&self) -> bool {
        self.ds.as_ref().and_then(Link::set).is_some_and(|set| set.rtype == RecordType::DS)
    }

    pub(super) fn glue_of(&self, host: &Name) -> impl Iterator<Item = IpAddr> {
        self.glue.iter().filter(move |(name, _)| name == host).map(|(_, address)| *address)
    }

    /// Whether the zone is the root or a top-level domain. Their servers follow the protocol, and
    /// are the ones that have least need to learn whole names.
    pub(super) fn is_registry(&self) -> bool {
        self.zone.depth() <= 1
    }

    /// Whether `server` is only a root hint, which the root itself has not confirmed.
    pub(super) fn is_last_resort(&self, server: SocketAddr) -> bool {
        let is_glue = self.glue.iter().any(|(_, address)| *address == server.ip());
        !self.hosts.is_empty() && self.configured.contains(&server) && !is_glue
    }

    /// Roughly the bytes of memory that it takes.
    pub(super) fn weight(&self) -> usize {
        let names = NAME_WEIGHT * (self.hosts.len() + self.glue.len());
        size_of::<Self>() + names + self.ds.as_ref().map_or(0, Link::weight)
    }

    fn age(&self) -> u32 {
        self.learnt.elapsed().as_secs() as u32
    }
}

/// For traces.
impl fmt::Display for Delegation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is served by", self.zone)?;
        for host in &self.hosts {
            let glue: Vec<String> = self.glue_of(host).map(|ip| ip.to_string()).collect();
            let glue = if glue.is_empty() { "no glue".into() } else { glue.join(" ") };
            write!(f, " {host} ({glue})")?;
        }
        match self.configured[..] {
            [] => Ok(()),
            [server] => write!(f, " {}", ShowServer(server)),
            [first, ..] => {
                write!(f, " {} and {} more", ShowServer(first), self.configured.len() - 1)
            }
        }
    }
}

fn ds_in_referral(reply: &Reply, child: &Name) -> Option<Link> {
    let is_ds = |set: &&RrSet| set.rtype == RecordType::DS && set.name == *child;
    if let Some(set) = reply.authority.iter().find(is_ds) {
        return Some(Link::new(Found::Data(set.clone()), Vec::new()));
    }
    let link = Link::from_reply(reply, &Question::new(child.clone(), RecordType::DS));
    (link.set().is_some() || !link.proof.is_empty()).then_some(link)
}

pub(super) const DNS_PORT: u16 = 53;
const MAX_HOSTS: usize = 20;
const MAX_GLUE: usize = 64;
const NAME_WEIGHT: usize = 80;
