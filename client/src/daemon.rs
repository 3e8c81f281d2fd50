//! The daemon's flags, and how it starts, reloads and obeys `oblique ctl`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oblique_daemon::config::ServiceTable;
use oblique_daemon::ctl::Reply;
use oblique_daemon::{Common, Daemon, Environment, Flags, HostFilter, RestartOnly};
use oblique_odoh::Protocol;
use oblique_resolver::{CacheHandover, ResolverRules};
use oblique_server::{Audience, Audiences, Doh, Server, Transport};
use oblique_service::config::{ConfigPath, replace_if_given, replace_unless_empty};
use oblique_service::scope::listen_address;
use oblique_service::{Failure, Status, state_dir};
use oblique_tls::{Certificates, TlsServer};
use oblique_upstream::{ServerUrl, Via};
use serde::{Deserialize, Serialize};

use crate::blocking::OverrideRules;
use crate::certificate;
use crate::config::{self, Config, Endpoint, Role, UrlOrStamp};
use crate::containers::{self, ForContainers};
use crate::control::Command;
use crate::control::status::Snapshot;
use crate::live::Live;
use crate::page::{Page, check_host};
use crate::setup::CONFIG;
use crate::stub::Stub;

/// Takes plain DNS queries and sends them on obliviously
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take plain DNS here, on UDP and TCP [default: 127.0.0.1:53]
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    listen: Vec<SocketAddr>,
    /// Take DoH here, for browsers, with a generated certificate
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    doh: Vec<SocketAddr>,
    /// Serve a status page here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    page: Vec<SocketAddr>,
    /// A proxy or an OHTTP relay: a URL, a URI template or a DNS stamp
    #[arg(long, value_name = "URL")]
    proxy: Vec<UrlOrStamp>,
    /// A target
    #[arg(long, value_name = "URL")]
    target: Vec<UrlOrStamp>,
    /// Seal the queries for each --target with odoh or ohttp [default: odoh]
    #[arg(short, long, requires = "target")]
    mode: Option<Protocol>,
    /// A DoH, DoT or DoQ server, which sees both who asks and what
    #[arg(long, value_name = "URL")]
    server: Vec<UrlOrStamp>,
    /// Ask this plain DNS server for the proxies' addresses [default: the system's]
    #[arg(long, value_name = "IP[:PORT]")]
    bootstrap: Vec<ServerUrl>,
    /// Reach every server through this socks5:// or http:// proxy, such as Tor
    #[arg(long, value_name = "URL")]
    via: Option<Via>,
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

/// What the user has ordered of the stub for a while. An open portal is left out, since the next
/// start may be on another network.
#[derive(Serialize, Deserialize)]
pub struct StubRules {
    #[serde(flatten)]
    overrides: OverrideRules,
    #[serde(flatten)]
    resolver: ResolverRules,
}

impl Args {
    /// Whether it gives neither a config nor any upstream.
    pub(crate) fn is_bare(&self) -> bool {
        let upstreams = [&self.proxy, &self.target, &self.server];
        self.flags.config.is_none() && upstreams.iter().all(|urls| urls.is_empty())
    }

    /// A stub has either servers or oblivious routes, so flags for one displace the config's other.
    fn apply_upstreams(&self, config: &mut Config) {
        if !self.proxy.is_empty() || !self.target.is_empty() {
            config.server.clear();
        } else if !self.server.is_empty() {
            config.proxy.clear();
            config.target.clear();
            config.list.clear();
        }
        for (role, flags, endpoints) in [
            (Role::Proxy, &self.proxy, &mut config.proxy),
            (Role::Target, &self.target, &mut config.target),
            (Role::Server, &self.server, &mut config.server),
        ] {
            if !flags.is_empty() {
                *endpoints = flags.iter().cloned().map(Endpoint::from).collect();
                config.given_by_flags.push(role);
            }
        }
        if let Some(mode) = self.mode {
            config.target.iter_mut().for_each(|target| target.mode = mode);
        }
    }
}

impl Daemon for Args {
    const ROLE: &str = "client";
    type Config = Config;
    type Prepared = Live;
    type Command = Command;
    type Rules = StubRules;
    type Running = Arc<Stub>;

    fn parse_config(text: &str, path: &Path) -> Result<Config, Failure> {
        config::parse(text, path)
    }

    fn flags(&self) -> &Flags {
        &self.flags
    }

    fn apply(&self, config: &mut Config) -> Result<(), Failure> {
        replace_unless_empty(&mut config.dns.listen, &self.listen);
        replace_unless_empty(&mut config.doh.listen, &self.doh);
        self.apply_upstreams(config);
        replace_unless_empty(&mut config.bootstrap, &self.bootstrap);
        replace_unless_empty(&mut config.page.listen, &self.page);
        if [&config.dns, &config.doh, &config.dot].iter().all(|listener| listener.listen.is_empty())
        {
            config.dns.listen.push((Ipv4Addr::LOCALHOST, 53).into());
        }
        if self.flags.config.as_deref() == Some(Path::new(CONFIG))
            && containers::need_listener(&config.dns.listen)
        {
            config.containers.listen.push(containers::ADDRESS);
        }
        replace_if_given(&mut config.via, &self.via);
        replace_if_given(&mut config.ca, &self.ca.clone().map(ConfigPath));
        config.routes.allow_same_operator |= self.allow_same_operator;
        config.routes.allow_direct_key_fetch |= self.allow_direct_key_fetch;
        config.routes.post_quantum |= self.post_quantum;
        config.dnssec.validate |= self.dnssec;
        let own = config.limits.own_clients(&config.allow_clients, Audience::Home);
        config.limits.audiences =
            Audiences { plain: own.clone(), encrypted: own.clone(), web: own };
        config.is_being_checked = self.flags.check;
        Ok(())
    }

    fn service(config: &mut Config) -> &mut ServiceTable {
        &mut config.service
    }

    fn common(config: &Config) -> Common {
        Common {
            limits: config.limits.clone(),
            listeners: config.listeners(),
            state_dir: config.state_dir.as_deref().map(Into::into),
        }
    }

    fn restart_only(config: &Config) -> RestartOnly {
        RestartOnly::default()
            .key("dns.listen", &config.dns.listen)
            .key("doh.listen", &config.doh.listen)
            .key("dot.listen", &config.dot.listen)
            .key("page.listen", &config.page.listen)
            .key("tls", &config.tls)
    }

    fn prepare(config: Config) -> Result<Live, Failure> {
        if let Some(ignored) = config.imported.describe_ignored() {
            tracing::warn!("{ignored}");
        }
        config.limits.log_audiences(&[
            ("dns", &config.dns, Transport::Udp),
            ("dot", &config.dot, Transport::Dot),
            ("doh", &config.doh, Transport::Doh),
        ]);
        Live::new(config)
    }

    async fn start(live: Live, environment: &Environment<Command>) -> Result<Arc<Stub>, Failure> {
        let config = live.config.clone();
        let stub = Stub::start(live)?;
        let server = &environment.server;
        environment.shutdown.spawn_background(crate::vpn::follow(stub.clone()));
        let current = stub.clone();
        let cache = CacheHandover(move || current.live().resolver.clone());
        environment.handover.register("cache", Arc::new(cache)).await;
        server.dns(&config.dns, stub.clone())?;
        if !config.containers.listen.is_empty() {
            server.dns(&config.containers, Arc::new(ForContainers::new(stub.clone())))?;
        }
        start_encrypted_listeners(&config, &stub, environment)?;
        for address in server.http(
            &config.page_listener(),
            Transport::Admin,
            Arc::new(Page::new(stub.clone(), environment.controller.clone())),
        )? {
            tracing::info!("the status page is at http://{address}/");
        }
        // This comes last, so that a stub that is started twice by mistake removes nothing.
        stub.remove_unused_lists();
        Ok(stub)
    }

    fn reload(stub: &Arc<Stub>, live: Live) -> Result<(), Failure> {
        stub.replace(live)
    }

    fn report(stub: &Arc<Stub>, status: &mut Status) {
        Snapshot::of(stub).report(status);
        stub.live().resolver.report_without_upstreams(status);
    }

    async fn execute(
        stub: &Arc<Stub>,
        server: &Server,
        command: Command,
    ) -> Result<Reply, Failure> {
        command.execute(stub, server).await
    }

    fn is_change(command: &Command) -> bool {
        command.is_change()
    }

    fn rules(stub: &Arc<Stub>) -> StubRules {
        StubRules { overrides: stub.overrides.rules(), resolver: stub.live().resolver.rules() }
    }

    fn restore_rules(stub: &Arc<Stub>, rules: StubRules) -> Result<(), Failure> {
        stub.restore_overrides(&rules.overrides)?;
        Ok(stub.live().resolver.restore_rules(rules.resolver)?)
    }

    fn admin_hosts(stub: &Arc<Stub>) -> HostFilter {
        let stub = stub.clone();
        Box::new(move |host| check_host(host, &stub.live().config.page.names))
    }

    fn flush_command(name: &str) -> Option<Command> {
        Some(Command::Resolver(oblique_resolver_ctl::Command::flush_zone(name)))
    }
}

fn start_encrypted_listeners(
    config: &Config,
    stub: &Arc<Stub>,
    environment: &Environment<Command>,
) -> Result<(), Failure> {
    let addresses = [&config.doh.listen[..], &config.dot.listen].concat();
    if addresses.is_empty() {
        return Ok(());
    }
    let main = match config.tls.certificate {
        Some(_) => config.tls.load()?,
        None => {
            certificate::load_or_generate(&state_dir(config.state_dir.as_deref())?, &addresses)?
        }
    };
    let certificates = Certificates::start(&environment.shutdown);
    certificates.replace([vec![main], config.tls.load_extras()?].concat());
    let tls = TlsServer::new(certificates)?;
    let doh = Arc::new(Doh { path: "/dns-query".into(), service: stub.clone() });
    environment.server.https(&config.doh, Transport::Doh, &tls, None, doh)?;
    environment.server.dot(&config.dot, &tls, stub.clone())?;
    Ok(())
}
