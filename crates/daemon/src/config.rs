//! `[service]`.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use oblique_service::config::ConfigPath;
use oblique_service::scope::optional_listen_address;
use oblique_service::{LogFormat, Span, workers};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::LogLevel;

/// The `[service]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServiceTable {
    /// Where `/metrics`, `/healthz` and `/readyz` are served.
    #[serde(deserialize_with = "optional_listen_address")]
    pub metrics: Option<SocketAddr>,
    /// Where `oblique ctl` reaches the daemon.
    pub control_socket: ControlSocket,
    /// Threads that serve; one a core by default.
    #[serde(deserialize_with = "workers")]
    pub workers: Option<NonZeroU16>,
    /// How much is logged.
    pub log_level: LogLevel,
    /// Text or JSON.
    pub log_format: LogFormat,
    /// How long queries in flight get to finish after SIGTERM.
    pub drain_timeout: Span,
    /// How long SIGTERM drains the daemon before it stops it.
    pub drain_before_stop: Span,
    /// Whom to become once the ports are bound.
    pub user: Option<String>,
    /// A file that gets a line for each connection that ends.
    pub connection_log: Option<ConfigPath>,
}

impl Default for ServiceTable {
    fn default() -> Self {
        Self {
            metrics: None,
            control_socket: ControlSocket::Default,
            workers: None,
            log_level: LogLevel::default(),
            log_format: LogFormat::default(),
            drain_timeout: Span::seconds(5),
            drain_before_stop: Span::seconds(0),
            user: None,
            connection_log: None,
        }
    }
}

fn workers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NonZeroU16>, D::Error> {
    match NonZeroU16::deserialize(deserializer)? {
        count if usize::from(count.get()) <= workers::MAX => Ok(Some(count)),
        _ => Err(D::Error::custom("there can be at most 1024 workers")),
    }
}

/// The `control-socket` setting: a path, or `"off"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlSocket {
    /// The socket goes in the daemon's runtime or state folder.
    Default,
    /// There is no socket.
    Off,
    /// The socket goes at this path.
    At(PathBuf),
}

impl From<PathBuf> for ControlSocket {
    fn from(path: PathBuf) -> Self {
        let is_off = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("off"));
        if is_off { Self::Off } else { Self::At(path) }
    }
}

impl<'de> Deserialize<'de> for ControlSocket {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ConfigPath::deserialize(deserializer).map(|path| path.0.into())
    }
}
