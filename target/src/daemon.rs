use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use oblique_keys::Agent;
use oblique_resolver::{Internet, Resolver, Tables};
use oblique_service::config::ConfigPath;
use oblique_service::{Context, Daemon, Failure, Flags, Settings, Shutdown};
use oblique_transport::server::{CertificateWatch, Server, TlsServer, Transport};
use oblique_transport::{ServerUrl, pem};

use crate::config::Config;
use crate::odoh::{Keys, answer_fn};
use crate::ring::Ring;
use crate::web::Web;

/// Opens oblivious queries and resolves them; also serves DoH and DoT
#[derive(Debug, clap::Parser)]
#[command(name = "oblique-target", version)]
pub struct Args {
    /// Serve ODoH and DoH here [default, with no --dot either: [::]:443]
    #[arg(long, value_name = "IP:PORT")]
    doh: Vec<SocketAddr>,
    /// Serve DoT here [default, with no --doh either: [::]:853]
    #[arg(long, value_name = "IP:PORT")]
    dot: Vec<SocketAddr>,
    /// The PEM certificate chain
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Answer the names in this master file
    #[arg(long, value_name = "FILE")]
    zone: Vec<PathBuf>,
    /// In place of recursing, ask this resolver: IP[:PORT], or a tcp://, tls://, quic:// or https:// URL
    #[arg(long, value_name = "SERVER")]
    forward: Vec<ServerUrl>,
    /// Do not validate DNSSEC
    #[arg(long)]
    no_dnssec: bool,
    /// Keep ODoH keys here [default: ~/.local/state/oblique]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

/// A target that is ready to start.
pub struct Prepared {
    config: Config,
    resolver: Resolver,
    certificate: Kept<Arc<CertificateWatch>>,
    ring: Kept<Ring>,
}

/// A key in a file of its own, or the name of one in the key store.
enum Kept<T> {
    Plain(T),
    Wrapped(String),
}

impl Daemon for Args {
    type Config = Config;
    type Prepared = Prepared;

    fn flags(&self) -> &Flags {
        &self.flags
    }

    fn apply(&self, config: &mut Config) -> Result<(), Failure> {
        oblique_service::replace_unless_empty(&mut config.doh.listen, &self.doh);
        oblique_service::replace_unless_empty(&mut config.dot.listen, &self.dot);
        oblique_service::replace_unless_empty(&mut config.resolver.forward, &self.forward);
        if config.doh.listen.is_empty() && config.dot.listen.is_empty() {
            config.doh.listen.push((Ipv6Addr::UNSPECIFIED, 443).into());
            config.dot.listen.push((Ipv6Addr::UNSPECIFIED, 853).into());
        }
        config.dnssec.validate = self.no_dnssec.then_some(false).or(config.dnssec.validate);
        config.tls.apply(self.certificate.as_ref(), self.key.as_ref());
        config.resolver.zones.extend(self.zone.iter().cloned().map(ConfigPath));
        config.state_dir = self.state_dir.clone().map(ConfigPath).or(config.state_dir.take());
        Ok(())
    }

    fn settings(config: &mut Config) -> &mut Settings {
        &mut config.service
    }

    fn prepare(config: Config) -> Result<Prepared, Failure> {
        config.query_path()?;
        config.keys.iter().try_for_each(|keys| keys.check().context("[keys]"))?;
        let keys = config.keys.clone().unwrap_or_default();
        let certificate = match keys.tls {
            Some(_) if config.tls.key.is_some() => {
                return Err(Failure::new("give [tls] key or [keys] tls, not both"));
            }
            Some(name) => {
                pem::certificates(config.tls.certificate()?).map(|_| Kept::Wrapped(name))?
            }
            None => Kept::Plain(config.tls.load()?),
        };
        let ring = match keys.odoh {
            Some(_) if config.odoh.is_some() => {
                return Err(Failure::new(
                    "[odoh] does not apply to a wrapped key, whose schedule the authority sets",
                ));
            }
            Some(name) => Kept::Wrapped(name),
            None => Kept::Plain(Ring::load(&config.state_dir()?, config.odoh.unwrap_or_default())?),
        };
        let tables =
            Tables { cache: &config.cache, dnssec: &config.dnssec, recursion: &config.recursion };
        Ok(Prepared {
            resolver: config.resolver.build(tables, Arc::new(Internet))?,
            certificate,
            ring,
            config,
        })
    }

    async fn start(prepared: Prepared, shutdown: &Shutdown) -> Result<(), Failure> {
        let Prepared { config, certificate, resolver, ring } = prepared;
        let server = Server::new(shutdown);
        let agent = match &config.keys {
            Some(keys) => Ok(Agent::start(
                keys,
                &config.state_dir()?,
                answer_fn(&resolver),
                &server,
                shutdown,
            )
            .await?),
            None => Err(Failure::new("a wrapped key needs [keys]")),
        };
        let keys = match ring {
            Kept::Plain(ring) => Keys::Own(ring.start(shutdown)?),
            Kept::Wrapped(name) => Keys::Wrapped(agent.clone()?, name),
        };
        let certificate = match certificate {
            Kept::Plain(certificate) => certificate,
            Kept::Wrapped(name) => {
                CertificateWatch::new(config.tls.certificate()?, agent?.signing_source(&name))?
            }
        };
        certificate.keep_fresh(shutdown);
        let tls = TlsServer::new(certificate)?;
        let web = Web { path: config.query_path()?, resolver: resolver.clone(), keys };
        server.https(&config.doh, Transport::Doh, &tls, Arc::new(web))?;
        server.dot(&config.dot, &tls, Arc::new(resolver.clone()))?;
        server.admin(&config.service, Some(Box::new(move |name| resolver.flush(name))))
    }
}
