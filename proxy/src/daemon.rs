use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use oblique_service::config::ConfigPath;
use oblique_service::{Daemon, Failure, Flags, Settings, Shutdown};
use oblique_transport::server::{
    CertificateFiles, CertificateWatch, Listener, Server, TlsServer, Transport,
};
use serde::Deserialize;

use crate::relay::Relay;
use crate::targets::{Authority, Policy, Targets};

/// Relays oblivious queries to targets, and hides who sent them
#[derive(Debug, clap::Parser)]
#[command(name = "oblique-proxy", version)]
pub struct Args {
    /// Serve HTTPS here [default: [::]:443]
    #[arg(long, value_name = "IP:PORT")]
    listen: Vec<SocketAddr>,
    /// The PEM certificate chain
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Relay to this target even on a private address or another port than 443
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<Authority>,
    /// Relay to no target but those of --allow
    #[arg(long)]
    allow_only: bool,
    /// Trust these authorities for targets, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

/// The proxy's config file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    https: Listener,
    tls: CertificateFiles,
    targets: Policy,
    service: Settings,
}

/// A proxy that is ready to start.
pub struct Prepared {
    config: Config,
    certificate: Arc<CertificateWatch>,
    targets: Targets,
}

impl Daemon for Args {
    type Config = Config;
    type Prepared = Prepared;

    fn flags(&self) -> &Flags {
        &self.flags
    }

    fn apply(&self, config: &mut Config) -> Result<(), Failure> {
        oblique_service::replace_unless_empty(&mut config.https.listen, &self.listen);
        if config.https.listen.is_empty() {
            config.https.listen.push((Ipv6Addr::UNSPECIFIED, 443).into());
        }
        config.tls.apply(self.certificate.as_ref(), self.key.as_ref());
        config.targets.allow.extend(self.allow.iter().cloned());
        config.targets.allow_only |= self.allow_only;
        config.targets.ca = self.ca.clone().map(ConfigPath).or(config.targets.ca.take());
        Ok(())
    }

    fn settings(config: &mut Config) -> &mut Settings {
        &mut config.service
    }

    fn prepare(config: Config) -> Result<Prepared, Failure> {
        Ok(Prepared {
            certificate: config.tls.load()?,
            targets: Targets::new(&config.targets)?,
            config,
        })
    }

    async fn start(prepared: Prepared, shutdown: &Shutdown) -> Result<(), Failure> {
        let Prepared { config, certificate, targets } = prepared;
        certificate.keep_fresh(shutdown);
        let server = Server::new(shutdown);
        server.https(
            &config.https,
            Transport::Odoh,
            &TlsServer::new(certificate)?,
            Arc::new(Relay::new(targets)),
        )?;
        server.admin(&config.service, None)
    }
}
