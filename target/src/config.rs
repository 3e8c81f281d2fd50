//! The target's config file.

use std::net::IpAddr;
use std::sync::Arc;

use oblique_credentials::acme::AcmeSettings;
use oblique_credentials::{EchSettings, FleetSettings, OdohSettings};
use oblique_daemon::config::ServiceTable;
use oblique_net::Networks;
use oblique_resolver::{CacheSettings, DnssecSettings, RecursionSettings, Settings, ViewSettings};
use oblique_server::{Audience, Audiences, Limits, Listener, Listeners, TlsSettings, Transport};
use oblique_service::config::{ConfigPath, one_or_many};
use oblique_service::{Failure, state_dir};
use oblique_traces::Exporter;
use oblique_upstream::stamp::Properties;
use serde::Deserialize;

use crate::dnstap::DnstapTable;

/// The target's config file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub(crate) name: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) addresses: Vec<IpAddr>,
    path: Option<String>,
    ohttp: Option<bool>,
    server_id: Option<String>,
    pub(crate) state_dir: Option<ConfigPath>,
    pub(crate) tokens: Option<ConfigPath>,
    pub(crate) allow_clients: Networks,
    pub(crate) pinned_key: bool,
    pub(crate) record_hook: Option<ConfigPath>,
    pub(crate) doh: Listener,
    pub(crate) doh3: Listener,
    pub(crate) dot: Listener,
    pub(crate) doq: Listener,
    pub(crate) http: Listener,
    pub(crate) dns: Listener,
    pub(crate) limits: Limits,
    pub(crate) tls: TlsSettings,
    pub(crate) acme: AcmeSettings,
    pub(crate) ech: Option<EchSettings>,
    pub(crate) odoh: Option<OdohSettings>,
    pub(crate) keys: Option<FleetSettings>,
    pub(crate) resolver: Settings,
    pub(crate) view: Vec<ViewSettings>,
    pub(crate) recursion: RecursionSettings,
    pub(crate) dnssec: DnssecSettings,
    pub(crate) cache: CacheSettings,
    pub(crate) dnstap: Option<DnstapTable>,
    pub(crate) traces: Option<Exporter>,
    pub(crate) service: ServiceTable,
}

impl Config {
    pub(crate) fn query_path(&self) -> Result<String, Failure> {
        match self.path.as_deref().map_or("/dns-query", str::trim) {
            path if path.starts_with('/') && path.len() <= MAX_PATH => Ok(path.to_owned()),
            path => Err(Failure::new(format_args!(
                "path {path:?} must start with a slash, and have at most {MAX_PATH} bytes"
            ))),
        }
    }

    /// Returns whether the target is also a gateway of Oblivious HTTP.
    pub(crate) fn has_gateway(&self) -> bool {
        self.ohttp.unwrap_or(true)
    }

    pub(crate) fn server_id(&self) -> Result<Option<Arc<str>>, Failure> {
        match self.server_id.as_deref().map(str::trim) {
            Some(id) if !(1..=MAX_SERVER_ID).contains(&id.len()) => Err(Failure::new(
                format_args!("server-id must have from 1 to {MAX_SERVER_ID} bytes"),
            )),
            id => Ok(id.map(Arc::from)),
        }
    }

    /// What the target's DNS stamps say of it, unless a view has zones of its own.
    pub(crate) fn stamp_properties(&self) -> Properties {
        Properties {
            dnssec: self.dnssec.validate,
            no_logs: self.dnstap.is_none(),
            no_filter: self.resolver.policy_zones.is_empty(),
        }
    }

    pub(crate) fn resolver_settings(&self) -> Result<Settings, Failure> {
        let settings = Settings {
            cache: self.cache.clone(),
            dnssec: self.dnssec.with_state("target", self.state_dir.as_deref()),
            recursion: self.recursion.clone(),
            views: self.view.clone(),
            state_dir: state_dir(self.state_dir.as_deref()).ok(),
            ..self.resolver.clone()
        };
        settings.within(self.limits.budget()).connect()
    }

    /// With no encrypted listener named, it takes all the usual ones, unless it has been set up for
    /// plain DNS or cleartext HTTP alone.
    pub(crate) fn listen_by_default(&mut self) {
        let has_certificate = self.tls != TlsSettings::default()
            || self.acme != AcmeSettings::default()
            || self.keys.is_some();
        let is_plain_only = self.dns.port().is_some() && !has_certificate;
        if self.encrypted().are_off() && self.http.port().is_none() && !is_plain_only {
            for (listener, port) in [
                (&mut self.doh, 443),
                (&mut self.doh3, 443),
                (&mut self.dot, 853),
                (&mut self.doq, 853),
            ] {
                listener.listen_everywhere(port);
            }
        }
    }

    pub(crate) fn audiences(&self) -> Audiences {
        let plain = self.limits.own_clients(&self.allow_clients, Audience::Private);
        if self.tokens.is_none() {
            return Audiences { plain, ..Audiences::default() };
        }
        // DoT and DoQ cannot carry a token, so only addresses can keep them private.
        let encrypted =
            if self.limits.allow.is_some() { Audience::Everyone } else { plain.clone() };
        Audiences { plain, encrypted, web: Audience::TokenHolders }
    }

    pub(crate) fn log_audiences(&self) {
        self.limits.log_audiences(&[
            ("doh", &self.doh, Transport::Doh),
            ("doh3", &self.doh3, Transport::Doh3),
            ("http", &self.http, Transport::Doh),
            ("dot", &self.dot, Transport::Dot),
            ("doq", &self.doq, Transport::Doq),
            ("dns", &self.dns, Transport::Udp),
        ]);
    }

    pub(crate) fn listeners(&self) -> Listeners {
        Listeners::new(
            &[&self.doh, &self.dot, &self.http, &self.dns],
            &[&self.doh3, &self.doq, &self.dns],
        )
    }

    pub(crate) fn encrypted(&self) -> Listeners {
        Listeners::new(&[&self.doh, &self.dot], &[&self.doh3, &self.doq])
    }

    pub(crate) fn key_tables(&self) -> oblique_credentials::Settings {
        oblique_credentials::Settings {
            tls: self.tls.clone(),
            acme: self.acme.clone(),
            ech: self.ech.clone(),
            keys: self.keys.clone(),
            state_dir: self.state_dir.clone(),
        }
    }
}

/// A stamp gives it one byte of length.
pub(crate) const MAX_PATH: usize = 255;
const MAX_SERVER_ID: usize = 64;
