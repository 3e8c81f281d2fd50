//! What a [`Resolver`](crate::Resolver) is made from. The defaults are those of a target.

mod policy_zones;
mod rules;
mod views;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use oblique_service::config::{duration, one_or_many, path, paths, size};
use oblique_service::{Budget, Failure, state_dir};
use oblique_upstream::{ServerUrl, TlsOptions, Trust};
use oblique_wire::Name;
use serde::{Deserialize, Deserializer};

use crate::nat64_prefix::Nat64Prefix;
use crate::network::{Internet, Network};
use crate::source::Source;
use crate::upstreams::Forwarder;
pub use policy_zones::{BlockReason, PolicyZoneSettings, ZoneSource};
use policy_zones::{policy_zones, root_zone};
pub use rules::{Rule, RuleSettings, RuleUpstream, WhenDown};
pub use views::ViewSettings;

/// Everything that decides how a resolver works.
///
/// It is also the target's `[resolver]` table. That names servers and addresses, from which
/// [`Settings::connect`] makes `forward`, `rules` and `network`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Master files whose names are answered locally.
    #[serde(deserialize_with = "paths")]
    pub zones: Vec<PathBuf>,
    /// The servers of `forward`, in order of preference.
    #[serde(rename = "forward", deserialize_with = "one_or_many")]
    pub forwarders: Vec<ServerUrl>,
    /// The servers of `rules`.
    pub rule: Vec<RuleSettings>,
    /// The CAs to trust for all those servers, in place of the system's.
    #[serde(deserialize_with = "path")]
    pub ca: Option<PathBuf>,
    /// The addresses that queries leave from.
    #[serde(deserialize_with = "one_or_many")]
    pub source_addresses: Vec<IpAddr>,
    /// Who is asked about the names that no rule takes. With `None`, the resolver recurses.
    #[serde(skip)]
    pub forward: Option<Arc<dyn Source>>,
    /// Zones that are sent elsewhere.
    #[serde(skip)]
    pub rules: Vec<Rule>,
    /// Special-use zones, such as `test`, that a recursing resolver looks up like any other.
    #[serde(deserialize_with = "one_or_many")]
    pub recurse_special: Vec<Name>,
    /// Whether private addresses are withheld when a public name gives them.
    pub filter_rebinding: bool,
    /// Zones that may give private addresses all the same, as those of rules may.
    #[serde(deserialize_with = "one_or_many")]
    pub private_zones: Vec<Name>,
    /// Response policy zones, in order of precedence.
    #[serde(deserialize_with = "policy_zones")]
    pub policy_zones: Vec<PolicyZoneSettings>,
    /// Whether the resolver is made even though such a zone cannot be read. A file must then have a
    /// last good copy.
    #[serde(skip)]
    pub zones_fail_alone: bool,
    /// Where the last good copies of zones are kept. With `None`, they last as long as the process.
    #[serde(skip)]
    pub state_dir: Option<PathBuf>,
    /// The NAT64 prefix in which IPv6 addresses are made up for names that have none (RFC 6147).
    pub dns64: Option<Nat64Prefix>,
    /// Audiences whose filters differ from those above.
    #[serde(skip)]
    pub views: Vec<ViewSettings>,
    /// How answers are kept.
    #[serde(skip)]
    pub cache: CacheSettings,
    /// How they are validated.
    #[serde(skip)]
    pub dnssec: DnssecSettings,
    /// How authoritative servers are asked.
    #[serde(skip)]
    pub recursion: RecursionSettings,
    /// How long a client waits for an answer. The lookup itself may go on, to fill the cache.
    #[serde(skip)]
    pub client_timeout: Duration,
    /// How many lookups may be under way.
    #[serde(skip)]
    pub max_lookups: usize,
    /// The way to authoritative servers, and the clock by which signatures are judged.
    #[serde(skip)]
    pub network: Arc<dyn Network>,
}

impl Settings {
    /// Lowers the cache's size and the number of lookups to what fits in `budget`.
    pub fn within(mut self, budget: Budget) -> Self {
        self.cache.max_bytes = self.cache.max_bytes.min(budget.stored_bytes());
        self.max_lookups = budget.lookups();
        self.recursion.spare_sockets = budget.spare_sockets();
        self
    }

    /// Every mention of a policy zone.
    pub(crate) fn all_policy_zones(&self) -> impl Iterator<Item = &PolicyZoneSettings> {
        self.policy_zones.iter().chain(self.views.iter().flat_map(|view| &view.policy_zones))
    }

    /// Makes the ways to the servers that the table names.
    pub fn connect(self) -> Result<Self, Failure> {
        if self.rule.iter().any(|rule| rule.interface.is_some() || rule.when_down.is_some()) {
            return Err(Failure::new("a rule's `interface` and `when-down` are for the stub"));
        }
        let tls = TlsOptions { trust: Trust::load(self.ca.as_deref())?, ..TlsOptions::default() };
        let forwarder = |urls: &[ServerUrl]| -> Arc<dyn Source> {
            Arc::new(Forwarder::with_sources(urls, &self.source_addresses, &tls))
        };
        Ok(Self {
            forward: (!self.forwarders.is_empty()).then(|| forwarder(&self.forwarders)),
            rules: RuleSettings::connect(&self.rule, |urls| Ok(forwarder(urls)))?,
            network: Arc::new(Internet::from_addresses(self.source_addresses.clone())?),
            ..self
        })
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            zones: Vec::new(),
            forwarders: Vec::new(),
            rule: Vec::new(),
            ca: None,
            source_addresses: Vec::new(),
            forward: None,
            rules: Vec::new(),
            recurse_special: Vec::new(),
            filter_rebinding: false,
            private_zones: Vec::new(),
            policy_zones: Vec::new(),
            zones_fail_alone: false,
            state_dir: None,
            dns64: None,
            views: Vec::new(),
            cache: CacheSettings::default(),
            dnssec: DnssecSettings::default(),
            recursion: RecursionSettings::default(),
            // Resolver libraries give up after five seconds.
            client_timeout: Duration::from_secs(4),
            max_lookups: Budget::UNLIMITED.lookups(),
            network: Arc::new(Internet::default()),
        }
    }
}

/// `[cache]`: how answers are kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CacheSettings {
    /// Five eighths of this are for answers, and the rest for links, delegations and keys.
    #[serde(rename = "size", deserialize_with = "size")]
    pub max_bytes: u64,
    /// Shorter TTLs are raised to this.
    #[serde(deserialize_with = "duration")]
    pub min_ttl: Duration,
    /// Longer TTLs are cut to this.
    #[serde(deserialize_with = "duration")]
    pub max_ttl: Duration,
    /// The same for answers that say that something does not exist.
    #[serde(deserialize_with = "duration")]
    pub max_negative_ttl: Duration,
    /// How long a SERVFAIL is given again without any lookup (RFC 9520).
    #[serde(deserialize_with = "duration")]
    pub failure_ttl: Duration,
    /// How long past its TTL an answer may stand in for a failure (RFC 8767).
    #[serde(deserialize_with = "duration")]
    pub serve_stale: Duration,
    /// Whether popular answers are refreshed in the last tenth of their TTL.
    pub prefetch: bool,
    /// Zones, and how many cache misses a second are looked up in each. The rest are refused.
    #[serde(deserialize_with = "miss_limits")]
    pub miss_limits: Vec<(Name, u32)>,
    /// Whether a zone's heaviest sources are limited while its servers time out.
    pub flood_defence: bool,
}

fn miss_limits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Name, u32)>, D::Error> {
    HashMap::<Name, u32>::deserialize(deserializer).map(Vec::from_iter)
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self {
            max_bytes: 128 << 20,
            min_ttl: Duration::ZERO,
            max_ttl: Duration::from_hours(24),
            max_negative_ttl: Duration::from_hours(1),
            failure_ttl: Duration::from_secs(2),
            serve_stale: Duration::from_hours(24),
            prefetch: true,
            miss_limits: Vec::new(),
            flood_defence: true,
        }
    }
}

/// `[dnssec]`: how answers are validated.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DnssecSettings {
    /// Whether they are validated at all.
    pub validate: bool,
    /// Files of DS or DNSKEY records. One for the root replaces the built-in anchors.
    #[serde(deserialize_with = "paths")]
    pub trust_anchors: Vec<PathBuf>,
    /// Zones that are not validated (RFC 7646).
    #[serde(deserialize_with = "one_or_many")]
    pub negative_anchors: Vec<Name>,
    /// Whether validated records may answer other questions (RFC 8198).
    pub aggressive_nsec: bool,
    /// Whether trust anchors follow their zones' key rollovers (RFC 5011).
    pub update_anchors: bool,
    /// Where what has been learnt that way is kept. With `None`, it lasts as long as the resolver.
    #[serde(skip)]
    pub anchor_state: Option<PathBuf>,
    /// Whether clients can find out which root keys are trusted (RFC 8509).
    pub root_key_sentinel: bool,
}

impl DnssecSettings {
    /// Returns them with `anchor_state` in the state folder of `role`, if there is one.
    pub fn with_state(&self, role: &str, configured_folder: Option<&Path>) -> Self {
        let folder = state_dir(configured_folder).ok();
        let anchor_state = folder.map(|folder| folder.join(format!("{role}-trust-anchors.json")));
        Self { anchor_state, ..self.clone() }
    }
}

impl Default for DnssecSettings {
    fn default() -> Self {
        Self {
            validate: true,
            trust_anchors: Vec::new(),
            negative_anchors: Vec::new(),
            aggressive_nsec: true,
            update_anchors: true,
            anchor_state: None,
            root_key_sentinel: true,
        }
    }
}

/// `[recursion]`: how authoritative servers are asked.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct RecursionSettings {
    /// A master file with the addresses of the root's servers, in place of the built-in ones.
    #[serde(deserialize_with = "path")]
    pub root_hints: Option<PathBuf>,
    /// A copy of the root zone, which is asked in place of the root's servers (RFC 8806).
    #[serde(deserialize_with = "root_zone")]
    pub root_zone: Option<ZoneSource>,
    /// Whether each zone sees only as much of a name as it needs (RFC 9156).
    pub minimise_names: bool,
    /// Whether the letters of a name are sent in random case, which a forger would have to guess.
    pub randomise_case: bool,
    /// Whether IPv4 addresses are asked.
    pub ipv4: bool,
    /// Whether IPv6 addresses are asked.
    pub ipv6: bool,
    /// Networks in which delegated servers may be asked although they are not public.
    #[serde(deserialize_with = "one_or_many")]
    pub allow_private: Vec<IpNet>,
    /// How many sockets may wait for late replies, beside the one that each lookup has.
    #[serde(skip)]
    pub spare_sockets: usize,
}

impl Default for RecursionSettings {
    fn default() -> Self {
        Self {
            root_hints: None,
            root_zone: None,
            minimise_names: true,
            randomise_case: false,
            ipv4: true,
            ipv6: true,
            allow_private: Vec::new(),
            spare_sockets: Budget::UNLIMITED.spare_sockets(),
        }
    }
}
