//! Works out which cached entries a change of settings makes wrong.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use oblique_wire::{Answer, Name, Question, RecordType};
use serde::{Deserialize, Serialize};

use crate::chase::Engine;
use crate::dnssec::EntryPoints;
use crate::settings::{RuleUpstream, Settings};
use crate::source::Source;

/// The settings on which cached entries rest. No filter is among them, since each hit is held
/// against the filters that are in force then.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Basis {
    by_zone: HashSet<(Name, ZoneSetting)>,
    ttl_bounds: TtlBounds,
}

/// A setting that decides what is cached at and below a zone.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum ZoneSetting {
    Forwarded,
    /// The zone's servers are named by a rule.
    Stub,
    Forwarder(String),
    Server(SocketAddr),
    TrustAnchor(EntryPoints),
    NegativeAnchor,
    Unvalidated,
    /// With a fingerprint of its records.
    LocalZone(u64),
    ValidatedIfSigned,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct TtlBounds {
    min: Duration,
    max: Duration,
    max_negative: Duration,
}

/// The difference between two sets of settings.
pub(super) struct Change<'a> {
    old: &'a Basis,
    new: &'a Basis,
    /// Zones in which answers are wrong.
    zones: HashSet<Name>,
    /// Those in which delegations are wrong too, because other servers are now asked.
    rerouted: HashSet<Name>,
}

impl Basis {
    pub(super) fn new(settings: &Settings, engine: &Engine) -> Self {
        let cache = &settings.cache;
        Self {
            by_zone: upstream_settings(settings, engine)
                .chain(other_settings(settings, engine))
                .collect(),
            ttl_bounds: TtlBounds {
                min: cache.min_ttl,
                max: cache.max_ttl,
                max_negative: cache.max_negative_ttl,
            },
        }
    }
}

impl<'a> Change<'a> {
    pub(super) fn new(old: &'a Basis, new: &'a Basis) -> Self {
        use ZoneSetting::{Forwarded, Forwarder, Server, Stub};
        let removed = old.by_zone.difference(&new.by_zone);
        // One more upstream beside the old ones makes nothing wrong that they have said.
        let added = new
            .by_zone
            .difference(&old.by_zone)
            .filter(|(_, setting)| !matches!(setting, Forwarder(_) | Server(_)));
        let mut change = Self { old, new, zones: HashSet::new(), rerouted: HashSet::new() };
        for (zone, setting) in removed.chain(added) {
            change.zones.insert(zone.clone());
            if matches!(setting, Forwarded | Stub | Forwarder(_) | Server(_)) {
                change.rerouted.insert(zone.clone());
            }
        }
        change
    }

    pub(super) fn is_empty(&self) -> bool {
        self.zones.is_empty() && self.old.ttl_bounds == self.new.ttl_bounds
    }

    pub(super) fn affects(&self, name: &Name) -> bool {
        name.suffixes().any(|zone| self.zones.contains(zone))
    }

    pub(super) fn reroutes(&self, name: &Name) -> bool {
        name.suffixes().any(|zone| self.rerouted.contains(zone))
    }

    pub(super) fn makes_wrong(&self, question: &Question, answer: &Answer, lifetime: u32) -> bool {
        self.affects(&question.name)
            || !self.zones.is_empty() && answer.alias_targets().any(|target| self.affects(&target))
            || self.changes_ttl(answer, Duration::from_secs(lifetime.into()))
    }

    fn changes_ttl(&self, answer: &Answer, lifetime: Duration) -> bool {
        let (old, new) = (self.old.ttl_bounds, self.new.ttl_bounds);
        if old == new {
            return false;
        }
        let is_denial = answer.records().any(|record| record.rtype == RecordType::SOA);
        let may_have_been_raised = new.min < old.min && lifetime <= old.min;
        may_have_been_raised || lifetime > new.max || is_denial && lifetime > new.max_negative
    }
}

fn upstream_settings(
    settings: &Settings,
    engine: &Engine,
) -> impl Iterator<Item = (Name, ZoneSetting)> {
    let forwarded = |source: &dyn Source| -> Vec<ZoneSetting> {
        let upstreams = source.upstreams().into_iter();
        let forwarders = upstreams.map(|one| ZoneSetting::Forwarder(one.label + &one.path));
        forwarders.chain([ZoneSetting::Forwarded]).collect()
    };
    let servers = |servers: &[SocketAddr]| {
        servers.iter().copied().map(ZoneSetting::Server).collect::<Vec<_>>()
    };
    let mut by_zone = vec![(Name::root(), servers(engine.fetcher.upstreams.recursor.root_hints()))];
    by_zone.extend(settings.forward.as_deref().map(|source| (Name::root(), forwarded(source))));
    for rule in &settings.rules {
        let of_rule = match &rule.upstream {
            RuleUpstream::Forward(source) => forwarded(&**source),
            RuleUpstream::Stub(addresses) => [servers(addresses), vec![ZoneSetting::Stub]].concat(),
        };
        by_zone.push((rule.zone.clone(), of_rule));
    }
    by_zone.into_iter().flat_map(|(zone, settings)| {
        settings.into_iter().map(move |setting| (zone.clone(), setting))
    })
}

fn other_settings(settings: &Settings, engine: &Engine) -> Vec<(Name, ZoneSetting)> {
    let mut all = Vec::new();
    let anchors = &engine.fetcher.validator.anchors;
    for anchor in anchors.trust_anchors().filter(|_| anchors.validates) {
        all.push((anchor.zone.clone(), ZoneSetting::TrustAnchor(anchor.configured.clone())));
    }
    for zone in &settings.dnssec.negative_anchors {
        all.push((zone.clone(), ZoneSetting::NegativeAnchor));
    }
    for rule in &settings.rules {
        match rule.validate {
            Some(true) => {}
            Some(false) => all.push((rule.zone.clone(), ZoneSetting::Unvalidated)),
            None => all.push((rule.zone.clone(), ZoneSetting::ValidatedIfSigned)),
        }
    }
    for zone in engine.zones.iter().chain(engine.special.iter()) {
        all.push((zone.apex.clone(), ZoneSetting::LocalZone(zone.fingerprint())));
    }
    all
}
