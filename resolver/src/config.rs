use std::sync::Arc;

use oblique_service::Failure;
use oblique_service::config::{ConfigPath, one_or_many};
use oblique_transport::ServerUrl;
use oblique_transport::client::{Dialer, TlsOptions, Trust};
use serde::Deserialize;

use crate::{CacheSettings, Forwarder, Resolver, Zone, Zones};

/// The target's `[resolver]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Master files whose names are answered here.
    #[serde(deserialize_with = "one_or_many")]
    pub zones: Vec<ConfigPath>,
    /// Resolvers that get every other name, in order of preference.
    #[serde(deserialize_with = "one_or_many")]
    pub forward: Vec<ServerUrl>,
    /// The authorities to trust for them, in place of the system's.
    pub ca: Option<ConfigPath>,
}

impl Config {
    /// Reads the files and makes the resolver.
    pub fn build(&self, cache: &CacheSettings) -> Result<Resolver, Failure> {
        let mut zones = Zones::default();
        for path in &self.zones {
            zones.add(Zone::load(path)?).map_err(|error| error.within(path.display()))?;
        }
        let tls = TlsOptions { trust: Trust::load(self.ca.as_deref())?, ..TlsOptions::default() };
        let forwarder = Forwarder::new(&self.forward, &Dialer::default(), &tls);
        Resolver::new(zones, Arc::new(forwarder), cache, crate::front::DEADLINE)
    }
}
