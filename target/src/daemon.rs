//! The target's command line, and how it starts and reloads.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use oblique_certificate_flags::CertificateFlags;
use oblique_credentials::{ActiveCredentials, Credentials, FleetContext, KeyProviders};
use oblique_daemon::config::ServiceTable;
use oblique_daemon::ctl::Reply;
use oblique_daemon::{Common, Daemon, Environment, Flags, RestartOnly};
use oblique_resolver::{CacheHandover, ResolverRules};
use oblique_server::{Doh, Server, Transport};
use oblique_service::config::replace_unless_empty;
use oblique_service::scope::listen_address;
use oblique_service::{Failure, Status};
use oblique_traces::Exporter;
use oblique_upstream::ServerUrl;

use crate::config::Config;
use crate::control::Command;
use crate::discovery::{Discovery, Stamp};
use crate::live::{Live, Target};
use crate::odoh::{KeyPlan, Keys, answer_fn};
use crate::web::Web;

/// Opens oblivious queries and resolves them; also serves DoH, DoT and DoQ
///
/// With no listener given, it serves all of them on ports 443 and 853, over TCP and QUIC.
#[derive(Debug, clap::Parser)]
#[command(name = "oblique-target", version)]
pub struct Args<P> {
    #[command(flatten)]
    certificates: CertificateFlags,
    /// Serve ODoH and DoH here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    doh: Vec<SocketAddr>,
    /// Serve them over HTTP/3 here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    doh3: Vec<SocketAddr>,
    /// Serve DoT here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    dot: Vec<SocketAddr>,
    /// Serve DoQ here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    doq: Vec<SocketAddr>,
    /// Serve plain DNS here; with no certificate, nothing else is served
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    dns: Vec<SocketAddr>,
    /// Answer the names in this master file
    #[arg(long, value_name = "FILE")]
    zone: Vec<PathBuf>,
    /// In place of recursing, ask this resolver: IP[:PORT], or a tcp://, tls://, quic:// or https:// URL
    #[arg(long, value_name = "SERVER")]
    forward: Vec<ServerUrl>,
    /// Do not validate DNSSEC
    #[arg(long)]
    no_dnssec: bool,
    #[command(flatten)]
    flags: Flags,
    #[arg(skip)]
    providers: PhantomData<P>,
}

/// A target that is ready to start.
pub struct Prepared {
    config: Config,
    live: Live,
    credentials: Credentials,
    keys: KeyPlan,
}

/// A target that has started.
pub struct Running {
    target: Arc<Target>,
    credentials: ActiveCredentials,
    keys: Arc<Keys>,
}

impl<P: KeyProviders> Daemon for Args<P> {
    const ROLE: &str = "target";
    type Config = Config;
    type Prepared = Prepared;
    type Command = Command;
    type Rules = ResolverRules;
    type Running = Running;

    fn flags(&self) -> &Flags {
        &self.flags
    }

    fn apply(&self, config: &mut Config) -> Result<(), Failure> {
        replace_unless_empty(&mut config.doh.listen, &self.doh);
        replace_unless_empty(&mut config.doh3.listen, &self.doh3);
        replace_unless_empty(&mut config.dot.listen, &self.dot);
        replace_unless_empty(&mut config.doq.listen, &self.doq);
        replace_unless_empty(&mut config.dns.listen, &self.dns);
        replace_unless_empty(&mut config.resolver.forwarders, &self.forward);
        config.dnssec.validate &= !self.no_dnssec;
        replace_unless_empty(&mut config.resolver.zones, &self.zone);
        let Config { acme, tls, keys, state_dir, .. } = config;
        self.certificates.apply(acme, tls, keys, state_dir);
        config.resolver.zones_fail_alone = !self.flags.check;
        config.listen_by_default();
        config.limits.audiences = config.audiences();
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
            .key("doh.listen", &config.doh.listen)
            .key("doh3.listen", &config.doh3.listen)
            .key("dot.listen", &config.dot.listen)
            .key("doq.listen", &config.doq.listen)
            .key("http.listen", &config.http.listen)
            .key("dns.listen", &config.dns.listen)
            .key("name", &config.name)
            .key("addresses", &config.addresses)
            .key("path", &config.query_path())
            .key("ohttp", &config.has_gateway())
            .key("pinned-key", &config.pinned_key)
            .key("record-hook", &config.record_hook)
            .key("acme", &config.acme)
            .key("ech", &config.ech)
            .key("odoh", &config.odoh)
            .key("keys", &config.keys)
            .key("traces", &config.traces)
    }

    fn prepare(config: Config) -> Result<Prepared, Failure> {
        config.query_path()?;
        config.log_audiences();
        Discovery::new(&config, None)?;
        config.traces.as_ref().map(Exporter::check).transpose()?;
        Ok(Prepared {
            credentials: Credentials::load::<P>(
                &config.key_tables(),
                !config.encrypted().are_off(),
            )?,
            keys: KeyPlan::load(&config)?,
            live: Live::new(&config)?,
            config,
        })
    }

    async fn start(
        prepared: Prepared,
        environment: &Environment<Command>,
    ) -> Result<Running, Failure> {
        let Prepared { config, live, credentials, keys } = prepared;
        let Environment { server, shutdown, handover, .. } = environment;
        let target = Target::start(live, shutdown);
        let current = target.clone();
        handover.register("cache", Arc::new(CacheHandover(move || current.resolver()))).await;
        if let Some(traces) = &config.traces {
            traces.start("oblique-target", shutdown);
        }

        let doh = Arc::new(Doh { path: config.query_path()?, service: target.clone() });
        let context = FleetContext { answer: Some(answer_fn(doh.clone())), server, shutdown };
        let credentials = credentials.start::<P>(context).await?;
        handover.register("ticket-keys", credentials.tls.own_ticket_keys()).await;
        let keys = Arc::new(keys.start(&credentials, shutdown)?);
        if let Some(discovery) = Discovery::new(&config, credentials.name.as_deref())? {
            target.discovery.get_or_init(|| discovery);
            target.stamps().iter().for_each(Stamp::log);
        }
        let published = keys.clone();
        credentials.record.keep_announcing(
            [&config.doh, &config.doh3],
            move |protocol| published.record_list(protocol),
            config.record_hook.as_deref().map(Into::into),
            shutdown,
        );

        let web = Arc::new(Web { doh, target: target.clone(), keys: keys.clone() });
        let tls = &credentials.tls;
        server.https(&config.doh, Transport::Doh, tls, config.doh3.port(), web.clone())?;
        server.http3(&config.doh3, Transport::Doh3, tls, web.clone())?;
        server.http(&config.http, Transport::Doh, web)?;
        server.dot(&config.dot, tls, target.clone())?;
        server.doq(&config.doq, tls, target.clone())?;
        server.dns(&config.dns, target.clone())?;
        Ok(Running { target, credentials, keys })
    }

    fn reload(running: &Running, prepared: Prepared) -> Result<(), Failure> {
        running.credentials.reload(prepared.credentials)?;
        running.keys.reload(prepared.keys);
        let logged = running.target.stamps();
        running.target.reload(prepared.live);
        running.target.stamps().iter().filter(|stamp| !logged.contains(stamp)).for_each(Stamp::log);
        Ok(())
    }

    fn refused_files(running: &Running) -> Vec<String> {
        running.target.resolver().refused_zones()
    }

    fn report(running: &Running, status: &mut Status) {
        running.credentials.report(status);
        running.target.report(status);
    }

    async fn execute(
        running: &Running,
        server: &Server,
        command: Command,
    ) -> Result<Reply, Failure> {
        command.execute(&running.target, server).await
    }

    fn is_change(command: &Command) -> bool {
        command.is_change()
    }

    fn rules(running: &Running) -> ResolverRules {
        running.target.resolver().rules()
    }

    fn restore_rules(running: &Running, rules: ResolverRules) -> Result<(), Failure> {
        Ok(running.target.resolver().restore_rules(rules)?)
    }

    fn flush_command(name: &str) -> Option<Command> {
        Some(Command::Resolver(oblique_resolver_ctl::Command::flush_zone(name)))
    }
}
