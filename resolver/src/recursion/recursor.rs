use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use oblique_wire::{Name, Question, RecordType};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::delegation::Delegation;
use super::failures::FailureCache;
use super::health::Health;
use super::local_root::LocalRoot;
use crate::cache::{Expiring, Flush};
use crate::feeds::RootZone;
use crate::floods::Floods;
use crate::lookup::Context;
use crate::network::Network;
use crate::records::Link;
use crate::settings::RecursionSettings;

/// Fetches links from authoritative servers, and holds what it has learnt on the way.
pub(crate) struct Recursor {
    pub(super) settings: RecursionSettings,
    pub(crate) network: Arc<dyn Network>,
    pub(super) root_hints: Arc<Delegation>,
    pub(crate) local_root: Option<RootZone>,
    pub(super) priming: Mutex<Priming>,
    /// Zones whose servers the operator has named.
    stub_zones: HashMap<Name, Arc<Delegation>>,
    /// `None` marks a name that is known not to start a zone.
    pub(super) cuts: Expiring<Name, Option<Arc<Delegation>>>,
    /// The addresses of name servers, from their own zones.
    pub(super) addresses: Expiring<(Name, RecordType), HostAddresses>,
    pub(super) failures: FailureCache,
    pub(super) health: Health,
    pub(crate) spare_sockets: Semaphore,
    pub(crate) floods: Floods,
}

/// What the root has said of its own servers.
#[derive(Default)]
pub(super) struct Priming {
    pub(super) primed: Option<Arc<Delegation>>,
    /// `None` until the root is first needed, so that an idle resolver sends nothing.
    pub(super) next_priming: Option<Instant>,
}

/// A name server's addresses of one family. `None` if its name does not exist.
pub(super) type HostAddresses = Option<Arc<[IpAddr]>>;

/// A question for the recursor, with what it needs to know of the lookup that asks.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) question: &'a Question,
    /// Servers that must not be asked, because their answers have failed validation.
    pub(super) avoid: &'a [SocketAddr],
    /// The zones that are waiting for this answer to learn their servers' addresses, outermost first.
    pub(super) dependents: &'a [Name],
    pub(super) zone_asked: Option<&'a ZoneAsked>,
    pub(super) context: &'a Context,
}

/// Tells a validator which zone's servers are being asked, so that it can fetch the keys meanwhile.
pub(crate) type ZoneAsked = watch::Sender<Option<Name>>;

impl Recursor {
    /// Its caches take at most `max_bytes`.
    pub(crate) fn new(
        settings: RecursionSettings,
        root_servers: Vec<SocketAddr>,
        local_root: Option<RootZone>,
        stub_zones: &[(Name, Vec<SocketAddr>)],
        network: Arc<dyn Network>,
        max_bytes: u64,
    ) -> Self {
        let stub_zone = |(zone, servers): &(Name, Vec<SocketAddr>)| {
            (zone.clone(), Arc::new(Delegation::configured(zone.clone(), servers.clone())))
        };
        Self {
            spare_sockets: Semaphore::new(settings.spare_sockets),
            settings,
            network,
            root_hints: Arc::new(Delegation::configured(Name::root(), root_servers)),
            local_root,
            priming: Mutex::default(),
            stub_zones: stub_zones.iter().map(stub_zone).collect(),
            cuts: Expiring::new(max_bytes / 2),
            addresses: Expiring::new(max_bytes / 8),
            failures: FailureCache::new(max_bytes / 8),
            health: Health::new(max_bytes / 4),
            floods: Floods::default(),
        }
    }

    /// A recursor with the same settings, which has learnt nothing yet.
    pub(crate) fn afresh(&self, max_bytes: u64) -> Self {
        let root_servers = self.root_hints.configured.clone();
        let fresh = Self::new(
            self.settings.clone(),
            root_servers,
            self.local_root.clone(),
            &[],
            self.network.clone(),
            max_bytes,
        );
        Self { stub_zones: self.stub_zones.clone(), ..fresh }
    }

    /// The deepest zone above `zone` whose servers are known, other than the root.
    pub(crate) fn known_zone_above(&self, zone: &Name) -> Option<Name> {
        self.closest_delegation(&zone.parent()).map(|delegation| delegation.zone.clone())
    }

    /// What the referral to `zone` said of its DS. That does for validation, but lacks a SOA.
    pub(crate) fn ds_from_referral(&self, zone: &Name) -> Option<Link> {
        self.cuts.get(zone).flatten()?.ds_link()
    }

    /// Returns how many entries went.
    pub(crate) fn flush(&self, flush: &Flush) -> usize {
        self.health.flush(flush);
        // A name that is flushed from a flooded zone must stay known, or it could not come back.
        if flush.subtree && flush.takes_data(&Name::root()) {
            self.floods.known.clear();
        }
        self.cuts.remove_if(|zone, _| flush.takes_data(zone))
            + self.addresses.remove_if(|(host, _), _| flush.takes_data(host))
            + self.failures.flush(flush)
    }

    /// The deepest known zone at or above `name`. `None` stands for the root's own servers.
    pub(super) fn closest_delegation(&self, name: &Name) -> Option<Arc<Delegation>> {
        name.suffixes().find_map(|zone| {
            self.stub_zones.get(zone).cloned().or_else(|| self.cuts.get(zone).flatten())
        })
    }

    /// The local copy of the root zone, unless it has expired or a rule names the root's servers.
    pub(super) fn usable_local_root(&self) -> Option<Arc<LocalRoot>> {
        let local_root = self.local_root.as_ref()?.current()?;
        let is_overridden = self.stub_zones.contains_key(&Name::root());
        (!is_overridden && local_root.is_usable(self.network.unix_time())).then_some(local_root)
    }

    pub(crate) fn is_root_silent(&self) -> bool {
        self.health.of_zone(&Name::root()).is_silent()
    }

    pub(crate) fn root_hints(&self) -> &[SocketAddr] {
        &self.root_hints.configured
    }

    pub(super) fn remember(&self, delegation: &Arc<Delegation>) {
        let zone = delegation.zone.clone();
        let seconds = delegation.seconds_left();
        self.cuts.insert(zone, Some(delegation.clone()), seconds, delegation.weight());
    }

    /// Whether an address that a stranger has named may be asked.
    pub(super) fn may_ask(&self, address: IpAddr) -> bool {
        let is_allowed = |network: &ipnet::IpNet| network.contains(&address);
        self.uses_family_of(address)
            && (self.settings.allow_private.iter().any(is_allowed)
                || oblique_net::is_public(address))
    }

    pub(super) fn uses_family_of(&self, address: IpAddr) -> bool {
        if address.is_ipv4() { self.settings.ipv4 } else { self.settings.ipv6 }
    }
}
