//! The life of a daemon: read the config, check or start, and obey signals.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use sd_notify::NotifyState;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::metrics::{IntGauge, gauges};
use crate::succession::Lineage;
use crate::{
    Context, Failure, LogFormat, LogLevel, Shutdown, Span, StopSignals, config, print, sockets,
};

/// A daemon's command line, and how to start from it.
pub trait Daemon {
    /// Its name in metrics.
    const ROLE: &str;
    /// The contents of its config file.
    type Config: DeserializeOwned + Default + Send + 'static;
    /// Everything loaded and checked, with nothing yet bound or written.
    type Prepared: Send + 'static;
    /// What a reload changes.
    type Running;

    /// Reads its config file.
    fn load(path: &Path) -> Result<Self::Config, Failure> {
        config::load(path)
    }

    /// The flags that all daemons share.
    fn flags(&self) -> &Flags;

    /// Lays the daemon's own flags over the config.
    fn apply(&self, config: &mut Self::Config) -> Result<(), Failure>;

    /// The config's `[service]` table.
    fn settings(config: &mut Self::Config) -> &mut Settings;

    /// Where it listens.
    fn sockets(config: &Self::Config) -> sockets::Wanted;

    /// Its other settings that only a restart changes, in any form that can be compared.
    fn fixed_settings(config: &Self::Config) -> String;

    /// Reads every file that the config names.
    fn prepare(config: Self::Config) -> Result<Self::Prepared, Failure>;

    /// Binds the listeners and starts serving.
    fn start(
        prepared: Self::Prepared,
        shutdown: &Shutdown,
    ) -> impl Future<Output = Result<Self::Running, Failure>>;

    /// Switches to a new config. Open connections stay open.
    fn reload(running: &Self::Running, prepared: Self::Prepared) -> Result<(), Failure>;
}

/// The flags that all daemons share.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// Read settings from this TOML file; flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the settings and the files they name, then exit
    #[arg(long)]
    pub check: bool,
    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "IP:PORT")]
    pub metrics: Option<SocketAddr>,
    /// How much to log [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<LogLevel>,
    /// Lets a parent that is killed outright take this process with it.
    #[arg(long, hide = true)]
    pub exit_with_stdin: bool,
}

/// Lets a flag that may be repeated override a list in the config.
pub fn replace_unless_empty<T: Clone>(setting: &mut Vec<T>, flag: &[T]) {
    if !flag.is_empty() {
        *setting = flag.to_vec();
    }
}

/// The `[service]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where `/metrics` and `/healthz` are served.
    pub metrics: Option<SocketAddr>,
    /// Threads that serve; one a core by default.
    pub workers: Option<NonZeroU16>,
    /// How much is logged.
    pub log_level: LogLevel,
    /// Text or JSON.
    pub log_format: LogFormat,
    /// How long queries in flight get to finish after SIGTERM.
    pub drain_timeout: Span,
    /// Whom to become once the ports are bound.
    pub user: Option<String>,
    /// A file that gets a line for each connection that ends.
    pub connection_log: Option<config::ConfigPath>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            metrics: None,
            workers: None,
            log_level: LogLevel::default(),
            log_format: LogFormat::default(),
            drain_timeout: Span::seconds(5),
            user: None,
            connection_log: None,
        }
    }
}

/// The config file, with the flags laid over it.
pub fn read_config<D: Daemon>(daemon: &D) -> Result<D::Config, Failure> {
    let flags = daemon.flags();
    let mut config = flags.config.as_deref().map(D::load).transpose()?.unwrap_or_default();
    daemon.apply(&mut config)?;
    let settings = D::settings(&mut config);
    settings.metrics = flags.metrics.or(settings.metrics);
    settings.log_level = flags.log_level.unwrap_or(settings.log_level);
    Ok(config)
}

/// Runs a daemon until it is told to stop.
pub fn run<D: Daemon + 'static>(daemon: &D) -> Result<(), Failure> {
    let lineage = Lineage::take_inheritance().context("inheriting sockets")?;
    let (flags, mut config) = (daemon.flags(), read_config(daemon)?);
    let (settings, wanted, fixed) =
        (D::settings(&mut config).clone(), D::sockets(&config), fixed_part::<D>(&mut config));
    crate::start_logging(settings.log_level, settings.log_format);
    raise_descriptor_limit();

    let prepared = match &flags.config {
        Some(path) => D::prepare(config).context(path.display())?,
        None => D::prepare(config)?,
    };
    if flags.check {
        return print("the configuration is valid");
    }
    if let Some(user) = &settings.user {
        sockets::reserve(&wanted)?;
        crate::become_user(user)?;
    }
    if flags.exit_with_stdin {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            let _ = kill_process(getpid(), Signal::TERM);
        });
    }
    let runtime = runtime(settings.workers.map(|workers| workers.get().into()))?;
    let outcome = runtime.block_on(serve(daemon, prepared, &settings, &fixed, &lineage));
    runtime.shutdown_background();
    outcome
}

fn fixed_part<D: Daemon>(config: &mut D::Config) -> String {
    format!("{:?} {} {:?}", D::sockets(config), D::fixed_settings(config), D::settings(config))
}

async fn reload<D: Daemon + 'static>(
    daemon: &D,
    running: &D::Running,
    fixed: &str,
) -> Result<(), Failure> {
    let mut config = read_config(daemon)?;
    let needs_restart = fixed_part::<D>(&mut config) != fixed;
    D::reload(running, tokio::task::spawn_blocking(|| D::prepare(config)).await??)?;
    if needs_restart {
        tracing::warn!("changes to addresses, keys or [service] wait for a restart");
    }
    Ok(())
}

async fn serve<D: Daemon + 'static>(
    daemon: &D,
    prepared: D::Prepared,
    settings: &Settings,
    fixed: &str,
    lineage: &Lineage,
) -> Result<(), Failure> {
    let mut restart = signal(SignalKind::user_defined2())?;
    let mut stop = StopSignals::catch()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let shutdown = Shutdown::default();
    crate::process::sample();
    IS_CURRENT.set(1);
    gauges("oblique_info", "Which daemon this is.", &["role", "version"])
        .with_label_values(&[D::ROLE, env!("CARGO_PKG_VERSION")])
        .set(1);
    let running = D::start(prepared, &shutdown).await?;
    sockets::close_spare();
    tracing::info!(pid = std::process::id(), "ready");
    let _ = sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
    lineage.relieve_predecessor();
    loop {
        tokio::select! {
            () = stop.next() => break,
            _ = restart.recv() => lineage.start_successor(),
            _ = hangup.recv() => {
                let outcome = reload(daemon, &running, fixed).await;
                IS_CURRENT.set(outcome.is_ok().into());
                match outcome {
                    Ok(()) => tracing::info!("reloaded"),
                    Err(error) => tracing::error!(%error, "keeping the old config"),
                }
            }
        }
    }
    tracing::info!("draining");
    sockets::close_copies();
    if !lineage.has_successor() {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    }
    let is_drained = tokio::select! {
        is_drained = shutdown.drain(settings.drain_timeout.0) => is_drained,
        () = stop.next() => false,
    };
    if !is_drained {
        tracing::warn!("stopped with connections still open");
    }
    Ok(())
}

/// A runtime with that many workers, or one a core. A lone worker skips all hand-over.
pub fn runtime(workers: Option<usize>) -> Result<Runtime, Failure> {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = match workers.unwrap_or_else(cores).min(MAX_WORKERS) {
        1 => Builder::new_current_thread(),
        workers => {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(workers);
            builder
        }
    };
    builder.enable_all().build().context("starting")
}

/// Raises the soft limit on open files to the hard one, and returns the limit now in force.
pub fn raise_descriptor_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

static IS_CURRENT: LazyLock<IntGauge> = LazyLock::new(|| {
    gauges("oblique_config_loaded", "Whether the last load of the config worked.", &[])
        .with_label_values::<&str>(&[])
});

const MAX_WORKERS: usize = 1024;
