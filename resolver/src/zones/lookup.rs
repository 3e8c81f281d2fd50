//! Answers from local zones (RFC 1034 section 4.3.2, RFC 4592, RFC 6672).

use std::collections::HashMap;

use oblique_wire::{Name, Question, RecordType};

use super::zone::{Node, Zone};
use crate::records::{Found, Link, RrSet};

/// A set of zones, by apex.
#[derive(Default)]
pub(crate) struct Zones(HashMap<Name, Zone>);

/// What a zone has at a name.
enum Entry<'a> {
    Records(&'a Node),
    /// A DNAME above the name.
    Redirect(RrSet),
    Missing,
}

impl Zones {
    /// Returns false, and changes nothing, if there is a zone with that apex already.
    pub(crate) fn add(&mut self, zone: Zone) -> bool {
        let is_new = !self.0.contains_key(&zone.apex);
        self.0.entry(zone.apex.clone()).or_insert(zone);
        is_new
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Zone> {
        self.0.values()
    }

    /// `None` if the name is in no zone, or is delegated out of its zone.
    pub(crate) fn link(&self, Question { name, qtype, .. }: &Question) -> Option<Link> {
        // Most resolvers have no zones, and this is on the path of every cache miss.
        if self.0.is_empty() {
            return None;
        }
        let zone = name.suffixes().find_map(|apex| self.0.get(apex))?;
        let denial = match find_in_zone(zone, name, *qtype)? {
            Entry::Redirect(dname) => return Some(Link::new(Found::Alias(dname), Vec::new())),
            Entry::Missing => Found::NoName,
            Entry::Records(node) => {
                // One set answers ANY (RFC 8482).
                let rtype = node.types().find(|rtype| rtype == qtype || *qtype == RecordType::ANY);
                match node.set(name, rtype.unwrap_or(RecordType::CNAME)) {
                    Some(set) => return Some(Link::of_set(set, *qtype)),
                    None => Found::NoData,
                }
            }
        };
        Some(Link::new(denial, zone.soa().into_iter().collect()))
    }
}

impl FromIterator<Zone> for Zones {
    fn from_iter<I: IntoIterator<Item = Zone>>(zones: I) -> Self {
        Self(zones.into_iter().map(|zone| (zone.apex.clone(), zone)).collect())
    }
}

/// Walks down from the apex to `name`. Gives `None` if a delegation is on the way.
fn find_in_zone<'a>(zone: &'a Zone, name: &Name, qtype: RecordType) -> Option<Entry<'a>> {
    let (apex_depth, full_depth) = (zone.apex.depth(), name.depth());
    for depth in apex_depth..=full_depth {
        let Some(node) = zone.nodes.get(name.suffixes().nth(full_depth - depth)?) else {
            let wildcard = name.ancestor(depth - 1).wildcard();
            let node = wildcard.and_then(|wildcard| zone.nodes.get(wildcard.wire()));
            return Some(node.map_or(Entry::Missing, Entry::Records));
        };
        let is_the_name = depth == full_depth;
        let is_cut = depth > apex_depth && node.has(RecordType::NS);
        // A DS record lives on the parent's side of its cut.
        if is_cut && !(is_the_name && qtype == RecordType::DS) {
            return None;
        }
        if is_the_name {
            return Some(Entry::Records(node));
        }
        if node.has(RecordType::DNAME) {
            return node.set(&name.ancestor(depth), RecordType::DNAME).map(Entry::Redirect);
        }
    }
    None
}
