//! Everything that is made from one config, and that a reload replaces.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use oblique_resolver::{Resolver, RuleSettings, Settings, Source};
use oblique_service::{Failure, Shutdown};
use zeroize::Zeroizing;

use crate::blocking::Blocking;
use crate::config::Config;
use crate::local::{Hosts, PrivateNames, SearchDomains, ZoneSet};
use crate::plain::{Fallback, PlainDns, PlainSources};
use crate::routes::Routes;
use crate::rules;
use crate::vpn::VpnZone;

/// A config with every file read, which is ready to answer.
pub struct Live {
    pub(crate) config: Config,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) blocking: Arc<Blocking>,
    pub(crate) page_password: Option<Zeroizing<String>>,
    pub(crate) private_names: PrivateNames,
    pub(crate) search_domains: Arc<SearchDomains>,
    /// The zones of the `[[rule]]` tables.
    pub(crate) ruled: ZoneSet,
    /// The last of the config's rules are not the user's, but have been made for these.
    pub(crate) vpn_zones: Vec<VpnZone>,
    pub(crate) bypassed: ZoneSet,
    pub(crate) time_servers: ZoneSet,
    pub(crate) plain: Arc<PlainDns>,
    pub(crate) plain_sources: PlainSources,
    pub(crate) routes: Arc<Routes>,
    pub(crate) resolver: Resolver,
    /// Counts the times that the machine may have moved.
    pub(crate) network_changes: Arc<AtomicU64>,
    /// Runs the background tasks of this config.
    pub(crate) tasks: Shutdown,
}

impl Live {
    pub(crate) fn new(config: Config) -> Result<Self, Failure> {
        if config.tls.certificate.is_some() || config.tls.key.is_some() {
            config.tls.load()?;
        }
        let page_password = config.page_password()?;
        let hosts = Hosts::load(&config.hosts, config.is_being_checked)?.into();
        let blocking = Blocking::load(&config)?.into();
        Self::assemble(config, hosts, blocking, page_password)
    }

    /// Makes the routes anew, after a list of servers has changed.
    pub(crate) fn with_new_routes(&self) -> Result<Self, Failure> {
        self.with_vpn_zones(self.vpn_zones.clone())
    }

    pub(crate) fn with_vpn_zones(&self, vpn_zones: Vec<VpnZone>) -> Result<Self, Failure> {
        let mut config = self.config.clone();
        config.rule = self.users_rules().to_vec();
        for zone in &vpn_zones {
            config.rule.push(zone.rule()?);
        }
        let (hosts, blocking) = (self.hosts.clone(), self.blocking.clone());
        Ok(Self {
            vpn_zones,
            ..Self::assemble(config, hosts, blocking, self.page_password.clone())?
        })
    }

    pub(crate) fn users_rules(&self) -> &[RuleSettings] {
        &self.config.rule[..self.config.rule.len() - self.vpn_zones.len()]
    }

    fn assemble(
        config: Config,
        hosts: Arc<Hosts>,
        blocking: Arc<Blocking>,
        page_password: Option<Zeroizing<String>>,
    ) -> Result<Self, Failure> {
        let routes = Arc::new(Routes::new(&config)?);
        let plain = Arc::new(PlainDns::new(config.bootstrap_servers()?, config.system_servers()));
        let forward: Arc<dyn Source> = if config.plain.fallback {
            Arc::new(Fallback::new(routes.clone(), plain.clone()))
        } else {
            routes.clone()
        };
        let private_names = PrivateNames::new();
        let settings = Settings {
            forward: Some(forward),
            rules: rules::connect(&config, &private_names, &routes)?,
            filter_rebinding: config.filter_rebinding,
            private_zones: config.private_zones.clone(),
            cache: config.cache.clone(),
            dnssec: config.dnssec_settings(),
            client_timeout: config.dialer()?.stretch(CLIENT_TIMEOUT),
            ..Settings::default()
        };
        let resolver = Resolver::new(settings.within(config.limits.budget()))?;
        let bypassed: ZoneSet = config.plain.bypass.iter().collect();
        // Whoever goes through a first hop wants nothing to go round it.
        let time_servers: ZoneSet =
            config.plain.time_servers.iter().filter(|_| config.via.is_none()).collect();
        let tasks = Shutdown::default();
        Ok(Self {
            ruled: config.rule.iter().map(|rule| &rule.zone).collect(),
            plain_sources: PlainSources::new(
                &plain,
                [bypassed.clone(), time_servers.clone()],
                routes.clone(),
            ),
            vpn_zones: Vec::new(),
            bypassed,
            time_servers,
            config,
            hosts,
            blocking,
            page_password,
            private_names,
            plain,
            routes,
            resolver,
            search_domains: SearchDomains::read(),
            network_changes: Arc::default(),
            tasks,
        })
    }
}

/// This is just over the routes' own deadline, whose error names the hop at fault.
const CLIENT_TIMEOUT: Duration = Duration::from_millis(2850);
