//! How the stub finds its upstreams, and what it trusts of them.

use std::net::SocketAddr;
use std::sync::Arc;

use oblique_resolver::{CacheSettings, DnssecSettings, Resolver, Settings, Source};
use oblique_service::Failure;
use oblique_upstream::{AddressLookup, Dialer, Host, Scheme, TlsOptions, Trust};

use super::schema::Config;

impl Config {
    pub(crate) fn tls_options(&self) -> Result<TlsOptions, Failure> {
        Ok(TlsOptions { trust: Trust::load(self.ca.as_deref())?, ..TlsOptions::default() })
    }

    pub(crate) fn dnssec_settings(&self) -> DnssecSettings {
        self.dnssec.with_state("client", self.state_dir.as_deref())
    }

    /// The dialer never asks the C library for an address, since that may ask this very stub.
    pub(crate) fn dialer(&self) -> Result<Dialer, Failure> {
        let lookup = self.named_bootstrap()?.unwrap_or_else(|| self.system_servers());
        Ok(Dialer { lookup, ..Dialer::default() })
    }

    /// Returns the bootstrap servers, if the user has named some.
    pub(crate) fn named_bootstrap(&self) -> Result<Option<AddressLookup>, Failure> {
        let servers = self.bootstrap_servers()?;
        Ok((!servers.is_empty()).then(|| AddressLookup::Servers(servers.into())))
    }

    pub(crate) fn system_servers(&self) -> AddressLookup {
        AddressLookup::SystemServersExcept(self.dns.listen.clone().into())
    }

    pub(crate) fn bootstrap_servers(&self) -> Result<Vec<SocketAddr>, Failure> {
        let mut servers = Vec::new();
        for url in &self.bootstrap {
            let (Scheme::Udp, &Host::Address(address)) = (url.scheme, &url.host) else {
                return Err(Failure::new(format_args!("bootstrap server {url} must be IP[:PORT]")));
            };
            let server = SocketAddr::new(address, url.port);
            if self.listens_at(server) {
                return Err(Failure::new(format_args!(
                    "bootstrap server {server} is this stub itself"
                )));
            }
            servers.push(server);
        }
        Ok(servers)
    }

    fn listens_at(&self, server: SocketAddr) -> bool {
        self.dns.listen.iter().any(|own| {
            let is_any = own.ip().is_unspecified() && server.ip().is_loopback();
            own.port() == server.port() && (own.ip() == server.ip() || is_any)
        })
    }
}

/// Puts `source` under DNSSEC, whether or not clients' answers are validated.
pub(crate) fn validating(
    source: Arc<dyn Source>,
    dnssec: DnssecSettings,
) -> Result<Resolver, Failure> {
    Ok(Resolver::new(Settings {
        forward: Some(source),
        cache: CacheSettings { max_bytes: 512 << 10, ..CacheSettings::default() },
        dnssec: DnssecSettings { validate: true, ..dnssec },
        ..Settings::default()
    })?)
}
