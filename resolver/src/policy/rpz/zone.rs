//! One policy zone: matching its rules, and the links that they give.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use oblique_blocklist::NameTable;
use oblique_wire::{ExtendedError, Name, Question, RecordType};

use crate::records::{Found, Link, RrSet};

pub(super) struct PolicyZone {
    pub(super) file: PathBuf,
    /// What its answers give as their reason.
    pub(super) error: ExtendedError,
    /// Denials carry it, so that clients can cache them.
    pub(super) soa: RrSet,
    /// The values here and in `networks` are indexes into `actions`.
    pub(super) names: NameTable,
    pub(super) networks: HashMap<IpNet, Vec<u32>>,
    pub(super) prefix_lengths: BTreeSet<u8>,
    pub(super) actions: Vec<Action>,
    pub(super) rules: usize,
    pub(super) unsupported: Unsupported,
    pub(super) fingerprint: u64,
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
    /// Several only for local data.
    actions: Vec<&'a Action>,
}

/// Which zone has decided a link, and how.
#[derive(Clone, Copy)]
pub(crate) struct Citation<'a> {
    zone: &'a PolicyZone,
    action: &'a Action,
}

impl PolicyZone {
    /// An exact rule wins over a wildcard, and a longer wildcard over a shorter one.
    pub(super) fn check_name(&self, name: &Name, position: usize) -> Option<Verdict<'_>> {
        let best = self.names.longest_match(name)?;
        let of_rule = self.names.matches(name).take_while(|found| found.depth == best.depth);
        self.verdict(of_rule.map(|found| found.value), position)
    }

    /// The longest prefix that holds any of the addresses wins.
    pub(super) fn check_addresses(
        &self,
        addresses: impl Iterator<Item = IpAddr>,
        position: usize,
    ) -> Option<Verdict<'_>> {
        let matches = addresses.filter_map(|address| self.longest_prefix(address));
        let (_, actions) = matches.max_by_key(|(length, _)| *length)?;
        self.verdict(actions.iter().copied(), position)
    }

    fn longest_prefix(&self, address: IpAddr) -> Option<(u8, &[u32])> {
        self.prefix_lengths.iter().rev().find_map(|&length| {
            let network = IpNet::new(address, length).ok()?.trunc();
            Some((length, &self.networks.get(&network)?[..]))
        })
    }

    fn verdict(&self, indexes: impl Iterator<Item = u32>, position: usize) -> Option<Verdict<'_>> {
        // Sorting puts blocks first, should one rule contradict itself.
        let indexes: BTreeSet<u32> = indexes.collect();
        let actions: Vec<_> =
            indexes.into_iter().map(|index| &self.actions[index as usize]).collect();
        let citation = Citation { zone: self, action: actions.first()? };
        Some(Verdict { citation, earlier_zones: position, actions })
    }
}

impl Verdict<'_> {
    pub(super) fn passes(&self) -> bool {
        *self.citation.action == Action::PassThrough
    }

    /// The link that the rule gives in place of the real one, unless it lets that through.
    pub(crate) fn link(&self, question: &Question) -> Option<Link> {
        let found = match self.citation.action {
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
        let soa = RrSet { name: question.name.clone(), ..self.citation.zone.soa.clone() };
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

    fn data(&self) -> impl Iterator<Item = (RecordType, u32, &[u8])> {
        self.actions.iter().filter_map(|action| match action {
            Action::Data { rtype, ttl, data } => Some((*rtype, *ttl, &data[..])),
            _ => None,
        })
    }
}

impl Citation<'_> {
    pub(crate) fn error(self) -> ExtendedError {
        self.zone.error.clone()
    }
}

/// For traces.
impl fmt::Display for Citation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::NxDomain => "given NXDOMAIN",
            Action::NoData => "given no records",
            Action::PassThrough => "let through",
            Action::Data { .. } => "given local data",
        };
        write!(f, "{action} by policy zone {}", self.zone.file.display())
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.examples.join("; "))?;
        match self.count - self.examples.len() {
            0 => Ok(()),
            more => write!(f, "; and {more} more rules that are not supported"),
        }
    }
}
