//! The proxy's command line, and how it starts and reloads.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oblique_certificate_flags::CertificateFlags;
use oblique_credentials::{ActiveCredentials, Credentials, FleetContext, KeyProviders};
use oblique_daemon::config::ServiceTable;
use oblique_daemon::ctl::{Reply, TargetDenial};
use oblique_daemon::{Common, Daemon, Environment, Flags, RestartOnly};
use oblique_server::{Audience, Server, Transport};
use oblique_service::config::{ConfigPath, replace_if_given, replace_unless_empty};
use oblique_service::scope::listen_address;
use oblique_service::{Failure, Status};
use oblique_upstream::stamp::{self, Properties, Role};
use oblique_upstream::{Scheme, ServerUrl};

use crate::config::Config;
use crate::control::{self, Command, StoredRules};
use crate::destination::Authority;
use crate::metrics;
use crate::relay::{Policy, Relay};

/// Relays oblivious queries to targets, and hides who sent them
///
/// With no listener given, it serves port 443, over TCP and QUIC.
#[derive(Debug, clap::Parser)]
#[command(name = "oblique-proxy", version)]
pub struct Args<P> {
    #[command(flatten)]
    certificates: CertificateFlags,
    /// Serve HTTPS here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    listen: Vec<SocketAddr>,
    /// Serve HTTP/3 here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    http3: Vec<SocketAddr>,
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
    #[arg(skip)]
    providers: PhantomData<P>,
}

/// A proxy that is ready to start.
pub struct Prepared {
    config: Config,
    credentials: Credentials,
    policy: Policy,
}

/// A proxy that has started.
pub struct Running {
    relay: Arc<Relay>,
    credentials: ActiveCredentials,
}

impl<P: KeyProviders> Daemon for Args<P> {
    const ROLE: &str = "proxy";
    type Config = Config;
    type Prepared = Prepared;
    type Command = Command;
    type Rules = StoredRules;
    type Running = Running;

    fn flags(&self) -> &Flags {
        &self.flags
    }

    fn apply(&self, config: &mut Config) -> Result<(), Failure> {
        replace_unless_empty(&mut config.https.listen, &self.listen);
        replace_unless_empty(&mut config.http3.listen, &self.http3);
        if config.listeners().are_off() {
            config.https.listen_everywhere(443);
            config.http3.listen_everywhere(443);
        }
        let Config { acme, tls, keys, state_dir, .. } = config;
        self.certificates.apply(acme, tls, keys, state_dir);
        if !self.allow.is_empty() {
            config.targets.allow.clone_from(&self.allow);
            config.targets.tokens.retain(|target, _| self.allow.contains(target));
        }
        config.targets.allow_only |= self.allow_only;
        if config.tokens.is_some() {
            config.limits.audiences.web = Audience::TokenHolders;
        }
        replace_if_given(&mut config.targets.ca, &self.ca.clone().map(ConfigPath));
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
            .key("https.listen", &config.https.listen)
            .key("http3.listen", &config.http3.listen)
            .key("http.listen", &config.http.listen)
            .key("name", &config.name)
            .key("record-hook", &config.record_hook)
            .key("acme", &config.acme)
            .key("ech", &config.ech)
            .key("keys", &config.keys)
    }

    fn prepare(config: Config) -> Result<Prepared, Failure> {
        let wrapped = config.keys.as_ref().map(|fleet| &fleet.keys);
        if wrapped.is_some_and(|keys| keys.odoh.is_some() || keys.pinned.is_some()) {
            return Err(Failure::new("[keys]: a proxy must never have an ODoH key"));
        }
        config.limits.log_audiences(&[
            ("https", &config.https, Transport::Odoh),
            ("http3", &config.http3, Transport::Odoh3),
            ("http", &config.http, Transport::Odoh),
        ]);
        let needs_tls = config.https.port().or(config.http3.port()).is_some();
        Ok(Prepared {
            credentials: Credentials::load::<P>(&config.key_tables(), needs_tls)?,
            policy: Policy::new(&config)?,
            config,
        })
    }

    async fn start(
        prepared: Prepared,
        environment: &Environment<Command>,
    ) -> Result<Running, Failure> {
        let Prepared { config, credentials, policy } = prepared;
        let Environment { server, shutdown, handover, .. } = environment;
        metrics::register();
        let relay = Arc::new(Relay::new(policy, shutdown));
        let context = FleetContext { answer: None, server, shutdown };
        let credentials = credentials.start::<P>(context).await?;
        let tls = &credentials.tls;
        handover.register("ticket-keys", tls.own_ticket_keys()).await;

        server.https(&config.https, Transport::Odoh, tls, config.http3.port(), relay.clone())?;
        server.http3(&config.http3, Transport::Odoh3, tls, relay.clone())?;
        server.http(&config.http, Transport::Odoh, relay.clone())?;
        shutdown.spawn_background(keep_probing(relay.clone()));

        if let Some(name) = config.name.as_ref().or(credentials.name.as_ref()) {
            log_stamp(name, config.https.port());
        }
        let hook = config.record_hook.as_deref().map(Into::into);
        credentials.record.keep_announcing(
            [&config.https, &config.http3],
            |_| None,
            hook,
            shutdown,
        );
        Ok(Running { relay, credentials })
    }

    fn reload(running: &Running, prepared: Prepared) -> Result<(), Failure> {
        let Prepared { credentials, mut policy, .. } = prepared;
        running.credentials.reload(credentials)?;
        policy.targets.inherit(&running.relay.policy.load().targets);
        running.relay.policy.store(policy.into());
        Ok(())
    }

    fn report(running: &Running, status: &mut Status) {
        running.credentials.report(status);
        running.relay.policy.load().targets.report(status);
    }

    async fn execute(
        running: &Running,
        server: &Server,
        command: Command,
    ) -> Result<Reply, Failure> {
        command.execute(&running.relay.policy.load_full().targets, server).await
    }

    fn deny_target(running: &Running, denial: TargetDenial) -> Option<Result<Reply, Failure>> {
        Some(control::deny(&running.relay.policy.load().targets, denial))
    }

    fn is_change(command: &Command) -> bool {
        match command {
            Command::Top(_) => false,
        }
    }

    fn rules(running: &Running) -> StoredRules {
        StoredRules { denied_targets: running.relay.policy.load().targets.oversight.denied.list() }
    }

    fn restore_rules(running: &Running, rules: StoredRules) -> Result<(), Failure> {
        Ok(running.relay.policy.load().targets.oversight.denied.add(rules.denied_targets)?)
    }

    fn flush_command(_: &str) -> Option<Command> {
        None
    }
}

async fn keep_probing(relay: Arc<Relay>) {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        relay.policy.load_full().targets.probe().await;
    }
}

/// Logs the address and the DNS stamp that the operator gives to users.
fn log_stamp(name: &str, port: Option<u16>) {
    let Ok(mut url) = ServerUrl::from_authority(Scheme::Https, name.trim()) else { return };
    url.port = port.unwrap_or(url.port);
    url.path = "/proxy".into();
    tracing::info!(%url, stamp = stamp::encode(Role::Proxy, &url, Properties::ALL), "ODoH proxy");
}

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
