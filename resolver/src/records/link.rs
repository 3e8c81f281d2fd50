use std::fmt;
use std::net::SocketAddr;

use oblique_wire::{Name, Question, Rcode, RecordType};

use super::reply::Reply;
use super::rrset::RrSet;
use super::rrsig::Rrsig;

/// One link of an alias chain: what is at a name, before any alias is followed.
///
/// Links are fetched, validated and cached one by one, since each may lie in another zone.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) found: Found,
    /// The SOA of a denial, and the NSEC or NSEC3 sets of a denial or a wildcard.
    pub(crate) proof: Vec<RrSet>,
    /// Unknown for a link that was forwarded or inferred.
    pub(crate) origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub(crate) enum Found {
    Data(RrSet),
    /// A CNAME at the name, or a DNAME above it.
    Alias(RrSet),
    NoData,
    NoName,
}

/// The authoritative server that gave a link, and the zone for which it was asked.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub(crate) zone: Name,
    pub(crate) server: SocketAddr,
}

impl Link {
    pub(crate) fn new(found: Found, proof: Vec<RrSet>) -> Self {
        Self { found, proof, origin: None }
    }

    /// The link of a set that is at the name, which is an alias if it is not of the type asked for.
    pub(crate) fn of_set(set: RrSet, qtype: RecordType) -> Self {
        let is_data = set.rtype == qtype || qtype == RecordType::ANY;
        Self::new(if is_data { Found::Data(set) } else { Found::Alias(set) }, Vec::new())
    }

    /// Takes from `reply` only what bears on `question`.
    pub(crate) fn from_reply(reply: &Reply, question: &Question) -> Self {
        let found = Found::in_reply(reply, question);
        let mut link = Self::new(found, Vec::new());
        let is_denial = link.set().is_none();
        if !is_denial && !link.set().is_some_and(may_be_from_wildcard) {
            return link;
        }
        let is_proof = |set: &&RrSet| match set.rtype {
            RecordType::NSEC | RecordType::NSEC3 => true,
            RecordType::SOA => is_denial && question.name.is_within(&set.name),
            _ => false,
        };
        link.proof = reply.authority.iter().filter(is_proof).cloned().collect();
        link
    }

    /// The data or the alias; `None` for a denial.
    pub(crate) fn set(&self) -> Option<&RrSet> {
        match &self.found {
            Found::Data(set) | Found::Alias(set) => Some(set),
            Found::NoData | Found::NoName => None,
        }
    }

    pub(crate) fn set_mut(&mut self) -> Option<&mut RrSet> {
        match &mut self.found {
            Found::Data(set) | Found::Alias(set) => Some(set),
            Found::NoData | Found::NoName => None,
        }
    }

    /// The name at which the chain goes on, if this is the link at `name` for `qtype`.
    pub(crate) fn leads_to(&self, name: &Name, qtype: RecordType) -> Option<Name> {
        match &self.found {
            // A question for the CNAME itself ends at the one that a DNAME implies.
            Found::Alias(set) if qtype != RecordType::CNAME => set.redirect(name),
            _ => None,
        }
    }

    pub(crate) fn has_soa(&self) -> bool {
        self.proof.iter().any(|set| set.rtype == RecordType::SOA)
    }

    /// For how many seconds it may be kept. A denial with neither SOA nor proof may not be.
    pub(crate) fn lifetime(&self) -> u32 {
        let own = self.set().map(|set| set.ttl);
        self.proof.iter().map(RrSet::negative_ttl).chain(own).min().unwrap_or(0)
    }

    /// Takes `seconds` off every TTL.
    pub(crate) fn age(&mut self, seconds: u32) {
        self.change_ttls(|ttl| ttl.saturating_sub(seconds));
    }

    pub(crate) fn change_ttls(&mut self, change: impl Fn(u32) -> u32) {
        if let Some(set) = self.set_mut() {
            set.ttl = change(set.ttl);
        }
        for set in &mut self.proof {
            set.ttl = change(set.ttl);
        }
    }

    /// Roughly the bytes of memory that it takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.proof.iter().chain(self.set()).map(RrSet::weight).sum::<usize>()
    }
}

impl Found {
    fn in_reply(reply: &Reply, question: &Question) -> Self {
        let Question { name, qtype, .. } = question;
        let is_redirect = |set: &&RrSet| set.rtype == RecordType::DNAME && name.is_below(&set.name);
        if let Some(dname) =
            reply.answer.iter().filter(is_redirect).min_by_key(|set| set.name.depth())
        {
            return Self::Alias(dname.clone());
        }
        let at_name = || reply.answer.iter().filter(|set| set.name == *name);
        // One set answers ANY (RFC 8482).
        if let Some(set) = at_name().find(|set| set.rtype == *qtype || *qtype == RecordType::ANY) {
            return Self::Data(set.clone());
        }
        if let Some(cname) = at_name().find(|set| set.rtype == RecordType::CNAME) {
            return Self::Alias(cname.clone());
        }
        if reply.header.rcode() == Rcode::NXDOMAIN { Self::NoName } else { Self::NoData }
    }
}

/// For traces. It shows names, and so must never be logged.
impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = match self {
            Self::NoData => return f.write_str("no records of that type"),
            Self::NoName => return f.write_str("no such name"),
            Self::Data(set) | Self::Alias(set) => set,
        };
        let values: Vec<String> = match set.rtype {
            RecordType::A | RecordType::AAAA => set.addresses().map(|ip| ip.to_string()).collect(),
            RecordType::NS | RecordType::CNAME | RecordType::DNAME | RecordType::PTR => {
                set.targets().map(|name| name.to_string()).collect()
            }
            _ if set.data.len() == 1 => vec!["(1 record)".into()],
            _ => vec![format!("({} records)", set.data.len())],
        };
        write!(f, "{} {}, TTL {}", set.rtype, values.join(" "), set.ttl)
    }
}

/// Whether some signature, as yet unchecked, says that `set` came from a wildcard.
pub(crate) fn may_be_from_wildcard(set: &RrSet) -> bool {
    Rrsig::all_of(set).any(|rrsig| rrsig.wildcard_parent(&set.name).is_some())
}

/// For how long data with this lifetime may answer other questions than the one that fetched it.
/// It is gone before the last tenth of its life, in which a prefetch wants it fresh.
pub(crate) fn reusable_seconds(lifetime: u32) -> u32 {
    let seconds = lifetime.min(MAX_REUSE_SECONDS);
    seconds - seconds.div_ceil(8)
}

/// This is short, so that the answer cache's own ceiling on TTLs stays nearly true.
const MAX_REUSE_SECONDS: u32 = 300;
