//! A running daemon, as signals and `oblique ctl` act on it.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use oblique_server::Server;
use oblique_service::metrics::{IntGauge, gauge};
use oblique_service::{Failure, Span, Status, set_log_level};
use serde::Serialize;
use tokio::sync::Mutex;

use crate::ctl::{self, Command, Reply, SharedCommand};
use crate::{Daemon, LogLevel, RestartOnly, read_config};

pub(crate) struct Instance<'a, D: Daemon> {
    daemon: &'a D,
    running: D::Running,
    server: Server,
    restart_only: RestartOnly,
    started: Instant,
    log_level: Cell<LogLevel>,
    /// It holds the keys that wait for a restart.
    last_reload: parking_lot::Mutex<Result<Vec<&'static str>, Failure>>,
    /// Held during a reload, so that an older config cannot overtake a newer one.
    reloading: Mutex<()>,
}

impl<'a, D: Daemon> Instance<'a, D> {
    pub(crate) fn new(
        daemon: &'a D,
        running: D::Running,
        server: Server,
        restart_only: RestartOnly,
        log_level: LogLevel,
    ) -> Self {
        CONFIG_LOADED.set(1);
        Self {
            daemon,
            running,
            server,
            restart_only,
            started: Instant::now(),
            log_level: Cell::new(log_level),
            last_reload: Ok(Vec::new()).into(),
            reloading: Mutex::new(()),
        }
    }

    pub(crate) async fn execute(&self, command: Command<D::Command>) -> Result<Reply, Failure> {
        match command {
            Command::Shared(SharedCommand::Status) => Ok(self.status()),
            Command::Shared(SharedCommand::Reload) => self.reload().await,
            Command::Shared(SharedCommand::LogLevel { level }) => Ok(self.change_log_level(level)),
            Command::Shared(SharedCommand::Deny(deny)) => ctl::deny(&self.server, deny),
            Command::Own(command) => D::execute(&self.running, &self.server, command).await,
        }
    }

    fn status(&self) -> Reply {
        let mut status = Status::default();
        let version = env!("CARGO_PKG_VERSION");
        let uptime = self.started.elapsed().as_secs();
        status.set("role", D::ROLE, D::ROLE);
        status.set("version", version, version);
        status.set("pid", std::process::id(), std::process::id());
        status.set("uptime", Span(Duration::from_secs(uptime)), Uptime { seconds: uptime });
        self.server.report(&mut status);
        D::report(&self.running, &mut status);
        match &*self.last_reload.lock() {
            Ok(waiting) if waiting.is_empty() => {}
            Ok(waiting) => status.warn(describe_waiting(waiting)),
            Err(error) => status.warn(format_args!("the last reload failed: {error}")),
        }
        READY.set(status.is_ready().into());
        Reply { is_success: status.is_ready(), ..Reply::new(&status, status.to_json()) }
    }

    async fn reload(&self) -> Result<Reply, Failure> {
        let _reloading = self.reloading.lock().await;
        let outcome = self.try_reload().await;
        CONFIG_LOADED.set(outcome.is_ok().into());
        self.last_reload.lock().clone_from(&outcome);
        let waiting =
            outcome.inspect_err(|error| tracing::error!(%error, "keeping the old config"))?;

        let mut text = "reloaded".to_owned();
        let needs_restart = !waiting.is_empty();
        if needs_restart {
            let warning = describe_waiting(&waiting);
            tracing::warn!("{warning}");
            text = format!("{text}, but {warning}");
        }
        tracing::info!("reloaded");
        Ok(Reply::new(text, Reloaded { reloaded: true, needs_restart }))
    }

    async fn try_reload(&self) -> Result<Vec<&'static str>, Failure> {
        let mut config = read_config(self.daemon)?;
        let waiting = self.restart_only.changed_in(&RestartOnly::of::<D>(&mut config));
        let common = D::common(&config);
        let log_level = D::service(&mut config).log_level;
        // Large zones and lists take a while to read, and queries must not wait for that.
        let prepared = tokio::task::spawn_blocking(|| D::prepare(config)).await??;
        D::reload(&self.running, prepared)?;
        self.server.reload(&common.limits, &common.listeners);
        self.change_log_level(Some(log_level));
        Ok(waiting)
    }

    fn change_log_level(&self, level: Option<LogLevel>) -> Reply {
        if let Some(level) = level {
            self.log_level.set(level);
            set_log_level(level.into());
        }
        let name = tracing::Level::from(self.log_level.get()).as_str().to_lowercase();
        Reply::new(format_args!("the log level is {name}"), Logging { log_level: &name })
    }
}

fn describe_waiting(keys: &[&str]) -> String {
    format!("changes to `{}` wait for a restart", keys.join("`, `"))
}

#[derive(Serialize)]
struct Uptime {
    seconds: u64,
}

#[derive(Serialize)]
struct Reloaded {
    reloaded: bool,
    needs_restart: bool,
}

#[derive(Serialize)]
struct Logging<'a> {
    log_level: &'a str,
}

static CONFIG_LOADED: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_config_loaded", "Whether the last load of the config worked."));
static READY: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_ready", "Whether the daemon can do its job, as /readyz says."));
