//! The stub's config file.

mod stamp;
mod upstream;

use std::net::SocketAddr;

use ipnet::IpNet;
use oblique_resolver::{CacheSettings, DnssecSettings, Rule};
use oblique_service::config::{ConfigPath, one_or_many};
use oblique_service::{Failure, Settings, Span};
use oblique_transport::client::{Dialer, Lookup};
use oblique_transport::server::Listener;
use oblique_transport::{Host, Scheme, ServerUrl};
use serde::Deserialize;

pub(crate) use stamp::Role;
pub(crate) use upstream::{Address, Party};

/// The stub's config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub(crate) ca: Option<ConfigPath>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) bootstrap: Vec<ServerUrl>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) allow_clients: Vec<IpNet>,
    pub(crate) dns: Listener,
    pub(crate) proxy: Vec<Party>,
    pub(crate) target: Vec<Party>,
    pub(crate) server: Vec<Party>,
    pub(crate) routes: RouteSettings,
    pub(crate) rule: Vec<Rule>,
    pub(crate) dnssec: DnssecSettings,
    pub(crate) cache: CacheSettings,
    pub(crate) service: Settings,
}

/// The `[routes]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct RouteSettings {
    pub(crate) strategy: Strategy,
    pub(crate) allow_same_operator: bool,
    pub(crate) allow_direct_key_fetch: bool,
    pub(crate) post_quantum: bool,
    pub(crate) idle_timeout: Span,
    pub(crate) keep_warm: Span,
}

impl Default for RouteSettings {
    fn default() -> Self {
        Self {
            strategy: Strategy::Fastest,
            allow_same_operator: false,
            allow_direct_key_fetch: false,
            post_quantum: false,
            idle_timeout: Span::seconds(120),
            keep_warm: Span::seconds(1800),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Strategy {
    Fastest,
    RoundRobin,
    Random,
}

impl Config {
    /// Never asks the C library for an address: its resolver may be this stub.
    pub(crate) fn dialer(&self) -> Result<Dialer, Failure> {
        let own: Vec<SocketAddr> = self.dns.listen.clone();
        let server = |url: &ServerUrl| match (url.scheme, &url.host) {
            (Scheme::Udp, &Host::Address(address)) => {
                let server = SocketAddr::new(address, url.port);
                let is_us = |own: &SocketAddr| {
                    *own == server
                        || own.port() == url.port
                            && own.ip().is_unspecified()
                            && address.is_loopback()
                };
                match own.iter().any(is_us) {
                    true => Err(Failure::new(format_args!(
                        "bootstrap server {server} is this stub itself"
                    ))),
                    false => Ok(server),
                }
            }
            _ => Err(Failure::new(format_args!("bootstrap server {url} must be IP[:PORT]"))),
        };
        let servers = self.bootstrap.iter().map(server).collect::<Result<Vec<_>, _>>()?;
        let lookup = match servers.is_empty() {
            true => Lookup::SystemServersExcept(own.into()),
            false => Lookup::Servers(servers.into()),
        };
        Ok(Dialer { lookup, ..Dialer::default() })
    }
}
