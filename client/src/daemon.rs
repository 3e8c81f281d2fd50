use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oblique_resolver::{Resolver, Zones, stub_source};
use oblique_service::config::ConfigPath;
use oblique_service::{
    Daemon, Failure, Flags, Settings, Shutdown, Size, Span, replace_unless_empty,
};
use oblique_transport::ServerUrl;
use oblique_transport::client::{TlsOptions, Trust};
use oblique_transport::server::Server;

use crate::config::{Address, Config, Party};
use crate::local::Stub;
use crate::routes::Routes;

/// Takes plain DNS queries and sends them on obliviously
#[derive(Debug, clap::Parser)]
#[command(name = "oblique-client", version)]
pub struct Args {
    /// Take plain DNS here, on UDP and TCP [default: 127.0.0.1:53]
    #[arg(long, value_name = "IP:PORT")]
    listen: Vec<SocketAddr>,
    /// An ODoH proxy: a URL, a URI template or a DNS stamp
    #[arg(long, value_name = "URL")]
    proxy: Vec<Address>,
    /// An ODoH target
    #[arg(long, value_name = "URL")]
    target: Vec<Address>,
    /// A DoH, DoT or DoQ server, which sees both who asks and what
    #[arg(long, value_name = "URL")]
    server: Vec<Address>,
    /// Ask this plain DNS server for the proxies' addresses [default: the system's]
    #[arg(long, value_name = "IP[:PORT]")]
    bootstrap: Vec<ServerUrl>,
    /// Trust these authorities, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Pair a proxy and a target even if one operator seems to run both
    #[arg(long)]
    allow_same_operator: bool,
    /// If a proxy cannot pass on a target's key, fetch it directly, showing the target our address
    #[arg(long)]
    allow_direct_key_fetch: bool,
    /// Seal queries with X-Wing, and with nothing weaker
    #[arg(long)]
    post_quantum: bool,
    /// Validate DNSSEC here, and take the target's word for nothing that is signed
    #[arg(long)]
    dnssec: bool,
    #[command(flatten)]
    flags: Flags,
}

/// A stub that is ready to start.
pub struct Prepared {
    config: Config,
    routes: Arc<Routes>,
    resolver: Resolver,
}

impl Daemon for Args {
    type Config = Config;
    type Prepared = Prepared;

    fn flags(&self) -> &Flags {
        &self.flags
    }

    fn apply(&self, config: &mut Config) -> Result<(), Failure> {
        let parties =
            |flags: &[Address]| flags.iter().cloned().map(Party::from).collect::<Vec<_>>();
        replace_unless_empty(&mut config.dns.listen, &self.listen);
        replace_unless_empty(&mut config.proxy, &parties(&self.proxy));
        replace_unless_empty(&mut config.target, &parties(&self.target));
        replace_unless_empty(&mut config.server, &parties(&self.server));
        replace_unless_empty(&mut config.bootstrap, &self.bootstrap);
        if config.dns.listen.is_empty() {
            config.dns.listen.push((Ipv4Addr::LOCALHOST, 53).into());
        }
        config.ca = self.ca.clone().map(ConfigPath).or(config.ca.take());
        config.routes.allow_same_operator |= self.allow_same_operator;
        config.routes.allow_direct_key_fetch |= self.allow_direct_key_fetch;
        config.routes.post_quantum |= self.post_quantum;
        config.dnssec.validate = self.dnssec.then_some(true).or(config.dnssec.validate);
        config.cache.size.get_or_insert(Size(4 << 20));
        // A stub fails closed, and recovers with the very next query.
        config.cache.serve_stale.get_or_insert(Span::seconds(0));
        config.cache.failure_ttl.get_or_insert(Span::seconds(0));
        Ok(())
    }

    fn settings(config: &mut Config) -> &mut Settings {
        &mut config.service
    }

    fn prepare(config: Config) -> Result<Prepared, Failure> {
        let routes = Arc::new(Routes::new(&config)?);
        let tls = TlsOptions { trust: Trust::load(config.ca.as_deref())?, ..TlsOptions::default() };
        let source = stub_source(
            routes.clone(),
            &config.rule,
            (&config.cache, &config.dnssec),
            (&config.dialer()?, &tls),
        )?;
        Ok(Prepared {
            resolver: Resolver::new(Zones::default(), source, &config.cache, DEADLINE)?,
            routes,
            config,
        })
    }

    async fn start(prepared: Prepared, shutdown: &Shutdown) -> Result<(), Failure> {
        let Prepared { config, routes, resolver } = prepared;
        let server = Server::new(shutdown);
        server.dns(&config.dns, Arc::new(Stub::new(&config, resolver.clone())))?;
        routes.tend(shutdown);
        server.admin(&config.service, Some(Box::new(move |name| resolver.flush(name))))
    }
}

/// Just over the routes' own, whose error names the hop.
const DEADLINE: Duration = Duration::from_millis(2850);
