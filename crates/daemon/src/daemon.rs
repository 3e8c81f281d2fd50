//! What a role supplies in order to be run as a daemon.

use std::path::{Path, PathBuf};

use oblique_server::{Limits, Listeners, Server};
use oblique_service::{Failure, Handover, Shutdown, Status, config, read_text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::{ControlSocket, ServiceTable};
use crate::ctl::{Controller, Reply, TargetDenial};
use crate::{Flags, RestartOnly};

/// A daemon's command line, and how to start from it.
///
/// A start goes `parse_config`, `apply`, `prepare`, `start`. `--check` stops after `prepare`, and a reload
/// ends with `reload` in place of `start`.
pub trait Daemon: 'static {
    /// Its name in metrics and in the name of its control socket.
    const ROLE: &str;
    /// The contents of its config file.
    type Config: DeserializeOwned + Send + 'static;
    /// The commands of `oblique ctl` that it takes, beyond those that all daemons do.
    type Command: clap::Subcommand + DeserializeOwned + Send + 'static;
    /// What its own commands have ordered for a while: a struct whose fields are lists of rules.
    type Rules: Serialize + DeserializeOwned;
    /// Everything loaded and checked, with nothing yet bound or written.
    type Prepared: Send + 'static;
    /// What it keeps while it runs.
    type Running;

    /// Reads `text`, which is its config file at `path`, or is empty if there is none.
    fn parse_config(text: &str, path: &Path) -> Result<Self::Config, Failure> {
        Ok(config::parse(text, path)?)
    }

    /// Returns the flags that all daemons share.
    fn flags(&self) -> &Flags;

    /// Lays the daemon's own flags over the config.
    fn apply(&self, config: &mut Self::Config) -> Result<(), Failure>;

    /// Returns the config's `[service]` table.
    fn service(config: &mut Self::Config) -> &mut ServiceTable;

    /// Returns the other settings that all daemons have.
    fn common(config: &Self::Config) -> Common;

    /// Returns its own keys that only a restart changes.
    fn restart_only(config: &Self::Config) -> RestartOnly;

    /// Reads every file that the config names.
    fn prepare(config: Self::Config) -> Result<Self::Prepared, Failure>;

    /// Binds the listeners and starts serving.
    fn start(
        prepared: Self::Prepared,
        environment: &Environment<Self::Command>,
    ) -> impl Future<Output = Result<Self::Running, Failure>>;

    /// Switches to a new config. The caller does so for the limits and the listeners.
    fn reload(running: &Self::Running, prepared: Self::Prepared) -> Result<(), Failure>;

    /// Says which files the last reload has refused without failing as a whole.
    fn refused_files(_running: &Self::Running) -> Vec<String> {
        Vec::new()
    }

    /// Adds its own entries and problems to what `oblique ctl status` and `/readyz` report.
    fn report(running: &Self::Running, status: &mut Status);

    /// Carries out one of its own commands.
    fn execute(
        running: &Self::Running,
        server: &Server,
        command: Self::Command,
    ) -> impl Future<Output = Result<Reply, Failure>>;

    /// Returns whether a command changes anything. Such a command never overlaps with the start of
    /// a successor, which would miss the change.
    fn is_change(command: &Self::Command) -> bool;

    /// Carries out the part of `deny` that is about targets, if it relays to any.
    fn deny_target(_running: &Self::Running, _: TargetDenial) -> Option<Result<Reply, Failure>> {
        None
    }

    /// Returns its own rules that are in force, so that they can be stored.
    fn rules(running: &Self::Running) -> Self::Rules;

    /// Puts stored rules into force, before any client is served.
    fn restore_rules(running: &Self::Running, rules: Self::Rules) -> Result<(), Failure>;

    /// Returns what judges the `Host` of a request to the admin port. A daemon that runs beside
    /// browsers must refuse other names, which a web site could point at it in order to read the replies.
    fn admin_hosts(_running: &Self::Running) -> HostFilter {
        Box::new(|_| Ok(()))
    }

    /// Returns the command that `POST /flush?name=NAME` stands for, if it has one.
    fn flush_command(name: &str) -> Option<Self::Command>;
}

/// The settings outside `[service]` that all daemons have.
pub struct Common {
    /// The `[limits]` table.
    pub limits: Limits,
    /// Every listener's table.
    pub listeners: Listeners,
    /// The `state-dir` key.
    pub state_dir: Option<PathBuf>,
}

/// Takes a request's `Host`, and if that is refused, says what to do.
pub type HostFilter = Box<dyn Fn(&str) -> Result<(), &'static str> + Send + Sync>;

/// What a daemon is given to start with.
pub struct Environment<Command: clap::Subcommand> {
    /// The server on which it starts its listeners.
    pub server: Server,
    /// What runs its tasks.
    pub shutdown: Shutdown,
    /// Where it registers the state that outlives an upgrade.
    pub handover: Handover,
    /// How it gives itself a command, as for a button on a page.
    pub controller: Controller<Command>,
}

/// Reads the config file, if one is given, and lays the flags over it.
pub fn read_config<D: Daemon>(daemon: &D) -> Result<D::Config, Failure> {
    let flags = daemon.flags();
    let mut config = match &flags.config {
        Some(path) => D::parse_config(&read_text(path)?, path)?,
        None => D::parse_config("", Path::new(""))?,
    };
    daemon.apply(&mut config)?;
    let service = D::service(&mut config);
    service.metrics = flags.metrics.or(service.metrics);
    service.log_level = flags.log_level.unwrap_or(service.log_level);
    if let Some(path) = &flags.control_socket {
        service.control_socket = ControlSocket::from(path.clone());
    }
    Ok(config)
}
