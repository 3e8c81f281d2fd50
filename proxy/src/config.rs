//! The proxy's config file.

use std::collections::HashMap;
use std::num::NonZeroU8;

use oblique_credentials::acme::AcmeSettings;
use oblique_credentials::{EchSettings, FleetSettings};
use oblique_daemon::config::ServiceTable;
use oblique_server::{Limits, Listener, Listeners, TlsSettings};
use oblique_service::config::{ConfigPath, one_or_many};
use oblique_service::{Failure, Span};
use oblique_upstream::{Host, Scheme, ServerUrl};
use serde::Deserialize;

use crate::destination::Authority;
use crate::targets::DeniedHost;

/// The proxy's config file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub(crate) name: Option<String>,
    pub(crate) state_dir: Option<ConfigPath>,
    pub(crate) tokens: Option<ConfigPath>,
    pub(crate) record_hook: Option<ConfigPath>,
    pub(crate) https: Listener,
    pub(crate) http3: Listener,
    pub(crate) http: Listener,
    pub(crate) limits: Limits,
    pub(crate) tls: TlsSettings,
    pub(crate) acme: AcmeSettings,
    pub(crate) ech: Option<EchSettings>,
    pub(crate) keys: Option<FleetSettings>,
    pub(crate) targets: TargetsTable,
    pub(crate) site: Vec<SiteTable>,
    pub(crate) service: ServiceTable,
}

/// The `[targets]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct TargetsTable {
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) allow: Vec<Authority>,
    pub(crate) allow_only: bool,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) deny: Vec<DeniedHost>,
    pub(crate) ca: Option<ConfigPath>,
    /// Files of bearer tokens, for listed targets that want one.
    pub(crate) tokens: HashMap<Authority, ConfigPath>,
    pub(crate) rate: Option<u32>,
    pub(crate) connections: NonZeroU8,
    pub(crate) timeout: Span,
    pub(crate) idle_timeout: Span,
}

/// A `[[site]]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct SiteTable {
    #[serde(deserialize_with = "one_or_many")]
    names: Vec<String>,
    pub(crate) upstream: ServerUrl,
    pub(crate) ca: Option<ConfigPath>,
    pub(crate) timeout: Option<Span>,
    #[serde(default)]
    pub(crate) forward_address: bool,
}

impl Config {
    pub(crate) fn listeners(&self) -> Listeners {
        Listeners::new(&[&self.https, &self.http], &[&self.http3])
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

impl Default for TargetsTable {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            allow_only: false,
            deny: Vec::new(),
            ca: None,
            tokens: HashMap::new(),
            rate: None,
            connections: const { NonZeroU8::new(16).unwrap() },
            timeout: Span::seconds(5),
            idle_timeout: Span::seconds(120),
        }
    }
}

impl TargetsTable {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        if self.allow_only && self.allow.is_empty() {
            return Err(Failure::usage("allow-only is set, but no target is allowed"));
        }
        if let Some(stray) = self.tokens.keys().find(|target| !self.allow.contains(target)) {
            let stray = stray.0.authority();
            return Err(Failure::new(format!("{stray} has a token, and so must be under `allow`")));
        }
        Ok(())
    }

    /// Returns whether the limits on each target are the same in both tables.
    pub(crate) fn treats_targets_like(&self, other: &Self) -> bool {
        let limits =
            |table: &Self| (table.rate, table.connections, table.timeout, table.idle_timeout);
        limits(self) == limits(other)
    }
}

impl SiteTable {
    /// Checks the table, and returns its names in lower case.
    pub(crate) fn checked_names(&self) -> Result<Vec<String>, Failure> {
        let is_origin = matches!(self.upstream.scheme, Scheme::Http | Scheme::Https)
            && self.upstream.path.len() <= 1;
        if self.names.is_empty() || !is_origin {
            return Err(Failure::new(
                "a [[site]] needs `names`, and an `upstream` of http:// or https:// with no path",
            ));
        }
        let check = |name: &String| match name.parse() {
            Ok(Host::Name(name)) => Ok(name),
            _ => Err(Failure::new(format_args!("site {name:?} is not a DNS name"))),
        };
        self.names.iter().map(check).collect()
    }
}
