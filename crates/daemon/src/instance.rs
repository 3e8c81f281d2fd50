//! A running daemon, as signals and `oblique ctl` act on it.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use oblique_server::Server;
use oblique_service::metrics::{IntGauge, gauge};
use oblique_service::{Failure, Span, Status, set_log_level};
use serde::{Deserialize, Serialize};

use crate::ctl::{self, Command, Reply, SharedCommand};
use crate::drain::Drain;
use crate::life::stopping;
use crate::rule_file::{RuleFile, UnstoredRules};
use crate::{Daemon, LogLevel, RestartOnly, read_config};

pub(crate) struct Instance<'a, D: Daemon> {
    daemon: &'a D,
    running: D::Running,
    server: Server,
    pub(crate) drain: Drain,
    rule_file: RuleFile,
    restart_only: RestartOnly,
    started: Instant,
    configured_level: Cell<LogLevel>,
    ordered_level: Cell<Option<LogLevel>>,
    /// It holds the keys that wait for a restart.
    last_reload: RefCell<Result<Vec<&'static str>, Failure>>,
    failed_upgrade: RefCell<Option<Failure>>,
}

/// What the operator has ordered of the process itself, and so of its successor.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Orders {
    is_drained: bool,
    log_level: Option<LogLevel>,
    pub(crate) unstored_rules: Option<UnstoredRules>,
}

impl<'a, D: Daemon> Instance<'a, D> {
    pub(crate) fn new(
        daemon: &'a D,
        running: D::Running,
        server: Server,
        drain: Drain,
        rule_file: RuleFile,
        restart_only: RestartOnly,
        log_level: LogLevel,
    ) -> Self {
        CONFIG_LOADED.set(1);
        UPGRADE_FAILED.set(0);
        Self {
            daemon,
            running,
            server,
            drain,
            rule_file,
            restart_only,
            started: Instant::now(),
            configured_level: Cell::new(log_level),
            ordered_level: Cell::new(None),
            last_reload: Ok(Vec::new()).into(),
            failed_upgrade: RefCell::new(None),
        }
    }

    pub(crate) async fn execute(&self, command: Command<D::Command>) -> Result<Reply, Failure> {
        match command {
            Command::Shared(SharedCommand::Status) => Ok(self.status()),
            Command::Shared(SharedCommand::Reload | SharedCommand::Upgrade) => {
                unreachable!("`Life` has actions of their own for these")
            }
            Command::Shared(SharedCommand::Drain { end }) => self.drain.order(!end).await,
            Command::Shared(SharedCommand::LogLevel { level }) => Ok(self.change_log_level(level)),
            Command::Shared(SharedCommand::Deny(deny)) => {
                ctl::deny(&self.server, deny, |denial| D::deny_target(&self.running, denial))
            }
            // They are stored after every change, as which this counts.
            Command::Shared(SharedCommand::StoreRules) => Ok(Reply::new("", ())),
            Command::Own(command) => D::execute(&self.running, &self.server, command).await,
        }
    }

    pub(crate) fn orders(&self) -> Orders {
        Orders {
            is_drained: self.drain.is_ordered(),
            log_level: self.ordered_level.get(),
            unstored_rules: self.rule_file.unstored::<D>(&self.running, &self.server),
        }
    }

    pub(crate) fn take_up(&self, orders: &Orders) {
        self.drain.set(orders.is_drained);
        self.change_log_level(orders.log_level);
    }

    pub(crate) fn restore_rules(&self, unstored: Option<UnstoredRules>) {
        self.rule_file.restore::<D>(unstored, &self.running, &self.server);
    }

    /// Returns a warning if they cannot be stored.
    pub(crate) async fn store_rules(&self) -> Option<String> {
        self.rule_file.store::<D>(&self.running, &self.server).await
    }

    pub(crate) fn note_failed_upgrade(&self, cause: Failure) {
        if cause != stopping() {
            tracing::error!(%cause, "the new process did not start; carrying on");
            UPGRADE_FAILED.set(1);
            self.failed_upgrade.replace(Some(cause));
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
        match &*self.last_reload.borrow() {
            Ok(waiting) if waiting.is_empty() => {}
            Ok(waiting) => status.warn(describe_waiting(waiting)),
            Err(error) => status.warn(format_args!("the last reload failed: {error}")),
        }
        if let Some(cause) = &*self.failed_upgrade.borrow() {
            status.warn(format_args!("the last upgrade failed: {cause}"));
        }
        self.rule_file.report(&mut status);
        self.drain.report(&mut status);
        READY.set(status.is_ready().into());
        Reply { is_success: status.is_strictly_ready(), ..Reply::new(&status, status.to_json()) }
    }

    pub(crate) async fn reload(&self) -> Result<Reply, Failure> {
        let outcome = self.try_reload().await;
        CONFIG_LOADED.set(outcome.is_ok().into());
        _ = self.last_reload.replace(outcome.clone());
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
        let refused = D::refused_files(&self.running);
        text.extend(refused.iter().map(|refusal| format!("\n{refusal}")));
        let is_success = refused.is_empty();
        let json = Reloaded { reloaded: true, needs_restart, refused };
        Ok(Reply { is_success, ..Reply::new(text, json) })
    }

    async fn try_reload(&self) -> Result<Vec<&'static str>, Failure> {
        let mut config = read_config(self.daemon)?;
        let waiting = self.restart_only.changed_in(&RestartOnly::of::<D>(&mut config));
        let common = D::common(&config);
        let log_level = D::service(&mut config).log_level;
        let ordered_before = self.ordered_level.get();
        // Large zones and lists take a while to read, and queries must not wait for that.
        let prepared = tokio::task::spawn_blocking(|| D::prepare(config)).await??;
        D::reload(&self.running, prepared)?;
        self.server.reload(&common.limits, &common.listeners);
        self.configured_level.set(log_level);
        // A level that was ordered while the files were being read is the later word.
        let ordered_since =
            self.ordered_level.take().filter(|level| Some(*level) != ordered_before);
        self.change_log_level(ordered_since);
        // The operator may have mended the file. No reload overlaps with the start of a successor.
        if self.rule_file.is_unread() {
            self.store_rules().await;
        }
        Ok(waiting)
    }

    fn change_log_level(&self, level: Option<LogLevel>) -> Reply {
        self.ordered_level.set(level.or(self.ordered_level.get()));
        let level =
            tracing::Level::from(self.ordered_level.get().unwrap_or(self.configured_level.get()));
        set_log_level(level);
        let name = level.as_str().to_lowercase();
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
    refused: Vec<String>,
}

#[derive(Serialize)]
struct Logging<'a> {
    log_level: &'a str,
}

static CONFIG_LOADED: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_config_loaded", "Whether the last load of the config worked."));
static UPGRADE_FAILED: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_upgrade_failed", "Whether the last upgrade failed."));
static READY: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_ready", "Whether the daemon can do its job, as /readyz says."));
