//! One policy zone: matching its rules, and the links that they give.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use oblique_blocklist::NameTable;
use oblique_service::metrics::IntCounter;
use oblique_wire::{ExtendedError, Name, Question, RecordType};

use crate::records::{Found, Link, RrSet};

pub(super) struct PolicyZone {
    /// Denials carry it, so that clients can cache them.
    pub(super) soa: RrSet,
    /// The values here and in `networks` are indexes into `actions`.
    pub(super) names: NameTable,
    /// Sorted.
    pub(super) networks: Vec<(IpNet, u32)>,
    pub(super) prefix_lengths: BTreeSet<u8>,
    pub(super) actions: Vec<Action>,
    pub(super) rules: usize,
    pub(super) unsupported: Unsupported,
}

/// What one record of a policy zone does.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Action {
    NxDomain,
    NoData,
    PassThrough,
    /// A record that is given in place of the real ones.
    Data {
        rtype: RecordType,
        ttl: u32,
        data: Vec<u8>,
    },
}

/// The rules that are not carried out as they are written.
#[derive(Default)]
pub(super) struct Unsupported {
    pub(super) count: usize,
    /// The first few, each with its file and line.
    pub(super) examples: Vec<String>,
}

/// A rule that matches one link of a chain.
pub(crate) struct Verdict<'a> {
    pub(crate) citation: Citation<'a>,
    /// How many zones come before the rule's.
    pub(crate) earlier_zones: usize,
    /// A newer copy may have replaced it meanwhile.
    zone: Arc<PolicyZone>,
    /// Indexes into its actions. There is at least one, and several only for local data.
    actions: BTreeSet<u32>,
}

/// Which zone has decided a link, and how.
#[derive(Clone, Copy)]
pub(crate) struct Citation<'a> {
    label: &'a Label,
    outcome: &'static str,
}

/// What stays the same of a zone from one copy to the next.
pub(super) struct Label {
    /// What its answers give as their reason.
    pub(super) error: ExtendedError,
    /// What a trace calls it.
    pub(super) title: String,
    pub(super) hits: Option<IntCounter>,
}

impl PolicyZone {
    /// A zone with no rules, whose first action is NXDOMAIN.
    pub(super) fn of_denials() -> Self {
        let timers = [1, 3_600, 600, 86_400, DENIAL_TTL].map(u32::to_be_bytes).concat();
        let data = [&b"\x09localhost\0\x06nobody\x07invalid\0"[..], &timers[..]].concat();
        Self {
            soa: RrSet::single(Name::root(), RecordType::SOA, DENIAL_TTL, data),
            names: NameTable::default(),
            networks: Vec::new(),
            prefix_lengths: BTreeSet::new(),
            actions: vec![Action::NxDomain],
            rules: 0,
            unsupported: Unsupported::default(),
        }
    }

    /// The actions of the rule for `name`. An exact rule wins over a wildcard, and a longer wildcard
    /// over a shorter one. Their order puts blocks first, should one rule contradict itself.
    pub(super) fn match_name(&self, name: &Name) -> Option<BTreeSet<u32>> {
        let best = self.names.longest_match(name)?;
        let of_rule = self.names.matches(name).take_while(|found| found.depth == best.depth);
        Some(of_rule.map(|found| found.value).collect())
    }

    /// The same for the longest prefix that holds any of the addresses.
    pub(super) fn match_addresses(
        &self,
        addresses: impl Iterator<Item = IpAddr>,
    ) -> Option<BTreeSet<u32>> {
        let matches = addresses.filter_map(|address| self.longest_prefix(address));
        let rule = matches.max_by_key(|rule| rule[0].0.prefix_len())?;
        Some(rule.iter().map(|(_, action)| *action).collect())
    }

    /// Whether a rule with those actions changes an answer.
    pub(super) fn changes(&self, actions: &BTreeSet<u32>) -> bool {
        actions.first().is_some_and(|first| self.actions[*first as usize] != Action::PassThrough)
    }

    fn longest_prefix(&self, address: IpAddr) -> Option<&[(IpNet, u32)]> {
        self.prefix_lengths.iter().rev().find_map(|&length| {
            let wanted = IpNet::new(address, length).ok()?.trunc();
            let start = self.networks.partition_point(|(network, _)| *network < wanted);
            let rest = &self.networks[start..];
            let count = rest.iter().take_while(|(network, _)| *network == wanted).count();
            (count > 0).then(|| &rest[..count])
        })
    }
}

impl<'a> Verdict<'a> {
    pub(super) fn new(
        zone: Arc<PolicyZone>,
        actions: BTreeSet<u32>,
        label: &'a Label,
        earlier_zones: usize,
    ) -> Option<Self> {
        let outcome = match zone.actions[*actions.first()? as usize] {
            Action::NxDomain => "given NXDOMAIN",
            Action::NoData => "given no records",
            Action::PassThrough => "let through",
            Action::Data { .. } => "given local data",
        };
        Some(Self { citation: Citation { label, outcome }, earlier_zones, zone, actions })
    }

    /// The link that the rule gives in place of the real one, unless it lets that through.
    pub(crate) fn link(&self, question: &Question) -> Option<Link> {
        let found = match self.actions().next()? {
            Action::PassThrough => return None,
            Action::NxDomain => Found::NoName,
            Action::NoData => Found::NoData,
            Action::Data { .. } => {
                match self.alias(&question.name).or_else(|| self.set(question)) {
                    Some(set) => return Some(Link::of_set(set, question.qtype)),
                    None => Found::NoData,
                }
            }
        };
        let soa = RrSet { name: question.name.clone(), ..self.zone.soa.clone() };
        Some(Link::new(found, vec![soa]))
    }

    /// A CNAME among the local data. In `*.garden.example`, `name` takes the place of the `*`.
    fn alias(&self, name: &Name) -> Option<RrSet> {
        let (rtype, ttl, data) = self.data().find(|(rtype, ..)| *rtype == RecordType::CNAME)?;
        let mut target = Name::from_wire(data).ok()?;
        if target.first_label() == b"*" {
            target = name.replace_suffix(&Name::root(), &target.parent())?;
        }
        Some(RrSet::single(name.clone(), rtype, ttl, target.wire().to_vec()))
    }

    /// The local data of the question's type. One set answers ANY (RFC 8482).
    fn set(&self, Question { name, qtype, .. }: &Question) -> Option<RrSet> {
        let (rtype, ..) =
            self.data().find(|(rtype, ..)| rtype == qtype || *qtype == RecordType::ANY)?;
        let wanted = || self.data().filter(|(other, ..)| *other == rtype);
        Some(RrSet {
            name: name.clone(),
            rtype,
            ttl: wanted().map(|(_, ttl, _)| ttl).min()?,
            data: wanted().map(|(.., data)| data.to_vec()).collect(),
            signatures: Vec::new(),
        })
    }

    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.actions.iter().map(|index| &self.zone.actions[*index as usize])
    }

    fn data(&self) -> impl Iterator<Item = (RecordType, u32, &[u8])> {
        self.actions().filter_map(|action| match action {
            Action::Data { rtype, ttl, data } => Some((*rtype, *ttl, &data[..])),
            _ => None,
        })
    }
}

impl Citation<'_> {
    pub(crate) fn error(self) -> ExtendedError {
        self.label.error.clone()
    }

    /// Notes that a client has been given an answer that the zone has changed.
    pub(crate) fn count_hit(self) {
        self.label.hits.iter().for_each(IntCounter::inc);
    }
}

/// For traces.
impl fmt::Display for Citation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.outcome, self.label.title)
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.examples.join("; "))?;
        match self.count - self.examples.len() {
            0 => Ok(()),
            1 => f.write_str("; and 1 more rule that is not supported"),
            more => write!(f, "; and {more} more rules that are not supported"),
        }
    }
}

/// It is short, so that clients soon notice when a block is taken back.
const DENIAL_TTL: u32 = 60;
