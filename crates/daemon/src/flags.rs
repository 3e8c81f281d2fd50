//! The command-line flags that every daemon takes.

use std::net::SocketAddr;
use std::path::PathBuf;

use oblique_service::scope::listen_address;
use serde::{Deserialize, Serialize};
use tracing::Level;

/// The flags that all daemons share.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// Read settings from this TOML file; flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the settings and the files they name, then exit
    #[arg(long)]
    pub check: bool,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    pub metrics: Option<SocketAddr>,
    /// Take `oblique ctl` commands here, or "off" [default: ROLE.sock in the state folder]
    #[arg(long, value_name = "PATH")]
    pub control_socket: Option<PathBuf>,
    /// How much to log [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<LogLevel>,
    /// Lets a parent that is killed outright take this process with it.
    #[arg(long, hide = true)]
    pub exit_with_stdin: bool,
}

/// How much is logged. No level logs a query name or a client address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the usual levels")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl From<LogLevel> for Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
        }
    }
}
