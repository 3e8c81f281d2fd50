//! Builds the parts of a resolver from its settings.

use std::collections::HashMap;
use std::sync::Arc;

use oblique_wire::{Name, Question, RecordType};

use crate::cache::{AnswerCache, LinkCache};
use crate::chase::Engine;
use crate::dnssec::{Anchors, RuleZones, Validator};
use crate::error::{SetupError, Wildcard};
use crate::feeds::RootZone;
use crate::fetch::{Fetcher, InFlight};
use crate::floods::Floods;
use crate::policy::{Dns64, PolicySet, RebindingFilter};
use crate::recursion::{Recursor, root_servers};
use crate::settings::{RuleUpstream, Settings, ViewSettings};
use crate::upstreams::Upstreams;
use crate::zones::{self, Zone, Zones};

pub(super) fn answer_cache(settings: &Settings) -> Result<AnswerCache, SetupError> {
    if settings.cache.min_ttl > settings.cache.max_ttl {
        return Err(SetupError::TtlBounds);
    }
    Ok(AnswerCache::new(&settings.cache, 5 * eighth_of_cache(settings)))
}

pub(super) fn engine(settings: &Settings) -> Result<Engine, SetupError> {
    let ruled = settings.rules.iter().map(|rule| &rule.zone);
    let limited = settings.cache.miss_limits.iter().map(|(zone, _)| zone);
    let listed =
        [&settings.dnssec.negative_anchors, &settings.private_zones, &settings.recurse_special];
    ruled.chain(limited).chain(listed.into_iter().flatten()).try_for_each(Wildcard::refuse)?;
    let special = match settings.forward {
        Some(_) => zones::always_local()?,
        None => zones::never_recursed(&settings.recurse_special)?,
    };
    let policy_set = Arc::new(PolicySet::load(settings)?);
    Ok(Engine {
        zones: Arc::new(local_zones(settings)?),
        fetcher: Arc::new(fetcher(settings, &special)?),
        special: Arc::new(special),
        rebinding: rebinding_filter(settings, settings.filter_rebinding),
        policy: Arc::new(policy_set.select(&settings.policy_zones)),
        policy_set,
        dns64: settings.dns64.map(Dns64::new),
        root_key_sentinel: settings.dnssec.root_key_sentinel,
    })
}

/// The engine of a view, which shares all but its filters with that of the default view.
pub(super) fn engine_of(view: &ViewSettings, settings: &Settings, default: &Engine) -> Engine {
    let zones = settings.policy_zones.iter().chain(&view.policy_zones);
    let filters_rebinding = view.filter_rebinding.unwrap_or(settings.filter_rebinding);
    Engine {
        policy: Arc::new(default.policy_set.select(zones)),
        dns64: view.dns64.unwrap_or(settings.dns64).map(Dns64::new),
        rebinding: rebinding_filter(settings, filters_rebinding),
        ..default.clone()
    }
}

fn local_zones(settings: &Settings) -> Result<Zones, SetupError> {
    let mut zones = Zones::default();
    for file in &settings.zones {
        if !zones.add(Zone::load(file)?) {
            return Err(SetupError::DuplicateZone(file.clone()));
        }
    }
    Ok(zones)
}

fn fetcher(settings: &Settings, special: &Zones) -> Result<Fetcher, SetupError> {
    let mut rule_zones = RuleZones::default();
    for rule in &settings.rules {
        // A special-use zone has no public parent to ask.
        let is_special = special.link(&Question::new(rule.zone.clone(), RecordType::SOA)).is_some();
        rule_zones.add(rule.zone.clone(), rule.validate.or(is_special.then_some(false)));
    }
    let anchors = Arc::new(Anchors::load(&settings.dnssec, rule_zones)?);
    let upstreams = Arc::new(upstreams(settings, &anchors)?);
    let validator = Validator::new(
        anchors,
        upstreams.clone(),
        settings.network.clone(),
        settings.dnssec.aggressive_nsec,
        eighth_of_cache(settings),
    );
    Ok(Fetcher {
        upstreams,
        validator,
        in_flight: InFlight::new(settings.max_lookups),
        generation: Default::default(),
        links: LinkCache::new(&settings.cache, eighth_of_cache(settings)),
    })
}

fn upstreams(settings: &Settings, anchors: &Arc<Anchors>) -> Result<Upstreams, SetupError> {
    if !settings.recursion.ipv4 && !settings.recursion.ipv6 {
        return Err(SetupError::NoAddressFamily);
    }
    let mut rules = HashMap::new();
    let mut stub_zones = Vec::new();
    if let Some(source) = &settings.forward {
        rules.insert(Name::root(), Some(source.clone()));
    }
    for rule in &settings.rules {
        let source = match &rule.upstream {
            RuleUpstream::Forward(source) => Some(source.clone()),
            RuleUpstream::Stub(servers) => {
                stub_zones.push((rule.zone.clone(), servers.clone()));
                None
            }
        };
        if rules.insert(rule.zone.clone(), source).is_some() {
            return Err(SetupError::DuplicateRule(rule.zone.clone()));
        }
    }
    let load_local_root = |source| RootZone::load(source, settings, anchors);
    let mut recursor = Recursor::new(
        settings.recursion.clone(),
        root_servers(settings.recursion.root_hints.as_deref())?,
        settings.recursion.root_zone.as_ref().map(load_local_root).transpose()?,
        &stub_zones,
        settings.network.clone(),
        eighth_of_cache(settings),
    );
    recursor.floods = Floods::new(&settings.cache);
    Ok(Upstreams { rules, recursor: Arc::new(recursor) })
}

fn rebinding_filter(settings: &Settings, is_on: bool) -> Option<Arc<RebindingFilter>> {
    is_on.then(|| Arc::new(RebindingFilter { private_zones: settings.private_zones.clone() }))
}

/// Answers get five of these, and links, the recursor and the validator one each.
fn eighth_of_cache(settings: &Settings) -> u64 {
    settings.cache.max_bytes / 8
}
