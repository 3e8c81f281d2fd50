//! How the stub finds its upstreams, and what it trusts of them.

use std::net::SocketAddr;
use std::sync::Arc;

use oblique_net::is_public;
use oblique_resolver::{CacheSettings, DnssecSettings, Resolver, Settings, Source};
use oblique_service::{Context, Failure};
use oblique_upstream::{AddressLookup, Dialer, Host, Scheme, ServerUrl, TlsOptions, Trust};

use super::schema::Config;

impl Config {
    pub(crate) fn tls_options(&self) -> Result<TlsOptions, Failure> {
        let trust = Trust::load(self.ca.as_deref())?;
        Ok(TlsOptions { trust, never_resume: self.imported.never_resume, ..TlsOptions::default() })
    }

    pub(crate) fn dnssec_settings(&self) -> DnssecSettings {
        self.dnssec.with_state("client", self.state_dir.as_deref())
    }

    /// Returns how proxies, servers and the hosts of lists are reached. With `via`, each dialer has
    /// a SOCKS login of its own.
    pub(crate) fn dialer(&self) -> Result<Dialer, Failure> {
        let direct = self.direct_dialer()?;
        let Some(via) = &self.via else { return Ok(direct) };
        if self.plain.fallback {
            return Err(Failure::usage("plain.fallback would go round `via`; remove one of them"));
        }
        Ok(direct.through(via, self.tls_options()?))
    }

    /// Returns how a rule's forwarders are reached. A first hop cannot reach this network's own,
    /// and its far end must not see plain DNS.
    pub(crate) fn dialer_for_rule(&self, forwarders: &[ServerUrl]) -> Result<Dialer, Failure> {
        let is_direct = |url: &&ServerUrl| {
            let is_local = match (&url.host, url.address) {
                (_, Some(address)) | (&Host::Address(address), _) => !is_public(address),
                (Host::Name(name), None) => name == "localhost",
            };
            is_local || !url.scheme.is_encrypted()
        };
        match forwarders.iter().filter(is_direct).count() {
            direct if direct == forwarders.len() || self.via.is_none() => self.direct_dialer(),
            0 => {
                forwarders.iter().try_for_each(|url| self.check_reach(url))?;
                self.dialer()
            }
            _ => Err(Failure::usage(
                "with `via`, a rule cannot mix public encrypted forwarders with local or plain ones",
            )),
        }
    }

    /// Fails if `server` cannot be reached through the first hop.
    pub(crate) fn check_reach(&self, server: &ServerUrl) -> Result<(), Failure> {
        if self.via.is_some() && matches!(server.scheme, Scheme::Quic | Scheme::Http3) {
            let cause = "`via` cannot carry QUIC; use https:// or tls://";
            return Err(Failure::usage(cause).within(server));
        }
        Ok(())
    }

    /// It never asks the C library for an address, since that may ask this very stub.
    fn direct_dialer(&self) -> Result<Dialer, Failure> {
        let lookup = match self.bootstrap_servers()? {
            servers if servers.is_empty() => self.system_servers(),
            servers => AddressLookup::Servers(servers.into()),
        };
        Ok(Dialer { lookup, ..Dialer::default() })
    }

    /// Returns the bootstrap servers, if the user has named some and may ask them about servers.
    pub(crate) fn named_bootstrap(&self) -> Result<Option<AddressLookup>, Failure> {
        let is_named = !self.bootstrap.is_empty() && self.via.is_none();
        Ok(is_named.then_some(self.direct_dialer()?.lookup))
    }

    pub(crate) fn system_servers(&self) -> AddressLookup {
        let own = self.dns.listen.iter().copied().chain([crate::containers::ADDRESS]);
        AddressLookup::SystemServersExcept(own.collect())
    }

    pub(crate) fn bootstrap_servers(&self) -> Result<Vec<SocketAddr>, Failure> {
        let mut servers = Vec::new();
        for url in &self.bootstrap {
            let (Scheme::Udp, &Host::Address(address)) = (url.scheme, &url.host) else {
                return Err(Failure::new(format_args!("bootstrap server {url} must be IP[:PORT]")));
            };
            let server = url.socket_address(address).context("bootstrap")?;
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
