//! Answers from local zones (RFC 1034 section 4.3.2, RFC 4592, RFC 6672).

use std::collections::HashMap;

use oblique_wire::{Name, Question, RecordType};

use super::zone::Zone;
use crate::records::{Found, Link, RrSet};

/// A set of zones, by apex.
#[derive(Default)]
pub(crate) struct Zones(HashMap<Name, Zone>);

/// What a zone has at a name.
enum Node<'a> {
    Sets(&'a [RrSet]),
    /// A DNAME above the name.
    Redirect(&'a RrSet),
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
            Node::Redirect(dname) => {
                return Some(Link::new(Found::Alias(dname.clone()), Vec::new()));
            }
            Node::Missing => Found::NoName,
            Node::Sets(sets) => {
                // One set answers ANY (RFC 8482).
                let data = sets.iter().find(|set| set.rtype == *qtype || *qtype == RecordType::ANY);
                match data.or_else(|| of_type(sets, RecordType::CNAME)) {
                    Some(set) => {
                        return Some(Link::of_set(
                            RrSet { name: name.clone(), ..set.clone() },
                            *qtype,
                        ));
                    }
                    None => Found::NoData,
                }
            }
        };
        Some(Link::new(denial, zone.soa().into_iter().cloned().collect()))
    }
}

impl FromIterator<Zone> for Zones {
    fn from_iter<I: IntoIterator<Item = Zone>>(zones: I) -> Self {
        Self(zones.into_iter().map(|zone| (zone.apex.clone(), zone)).collect())
    }
}

/// Walks down from the apex to `name`. Gives `None` if a delegation is on the way.
fn find_in_zone<'a>(zone: &'a Zone, name: &Name, qtype: RecordType) -> Option<Node<'a>> {
    let labels_below_apex = name.depth() - zone.apex.depth();
    let mut encloser = &zone.apex;
    for labels_left in (0..=labels_below_apex).rev() {
        let Some((owner, sets)) = zone.nodes.get_key_value(name.suffixes().nth(labels_left)?)
        else {
            let wildcard = encloser.wildcard().and_then(|wildcard| zone.nodes.get(&wildcard));
            return Some(wildcard.map_or(Node::Missing, |sets| Node::Sets(sets)));
        };
        let is_the_name = labels_left == 0;
        let is_cut = labels_left < labels_below_apex && of_type(sets, RecordType::NS).is_some();
        // A DS record lives on the parent's side of its cut.
        if is_cut && !(is_the_name && qtype == RecordType::DS) {
            return None;
        }
        if is_the_name {
            return Some(Node::Sets(sets));
        }
        if let Some(dname) = of_type(sets, RecordType::DNAME) {
            return Some(Node::Redirect(dname));
        }
        encloser = owner;
    }
    None
}

fn of_type(sets: &[RrSet], rtype: RecordType) -> Option<&RrSet> {
    sets.iter().find(|set| set.rtype == rtype)
}
