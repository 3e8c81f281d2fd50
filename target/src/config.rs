use std::path::PathBuf;

use oblique_resolver::{CacheSettings, DnssecSettings, RecursionSettings};
use oblique_service::config::ConfigPath;
use oblique_service::{Failure, Settings};
use oblique_transport::server::{CertificateFiles, Listener};
use serde::Deserialize;

use crate::ring::Rotation;

/// The target's config file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub(crate) path: Option<String>,
    pub(crate) state_dir: Option<ConfigPath>,
    pub(crate) doh: Listener,
    pub(crate) dot: Listener,
    pub(crate) tls: CertificateFiles,
    pub(crate) odoh: Option<Rotation>,
    pub(crate) keys: Option<oblique_keys::Settings>,
    pub(crate) resolver: oblique_resolver::Config,
    pub(crate) recursion: RecursionSettings,
    pub(crate) dnssec: DnssecSettings,
    pub(crate) cache: CacheSettings,
    pub(crate) service: Settings,
}

impl Config {
    pub(crate) fn query_path(&self) -> Result<String, Failure> {
        match self.path.as_deref().map_or("/dns-query", str::trim) {
            path if path.starts_with('/') => Ok(path.to_owned()),
            path => Err(Failure::new(format_args!("path {path:?} must start with a slash"))),
        }
    }

    /// The setting, or else systemd's folder for us, or else the user's.
    pub(crate) fn state_dir(&self) -> Result<PathBuf, Failure> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = self.state_dir.as_deref().map(PathBuf::from);
        folder
            .or_else(|| variable("STATE_DIRECTORY"))
            .or_else(|| Some(variable("XDG_STATE_HOME")?.join("oblique")))
            .or_else(|| Some(variable("HOME")?.join(".local/state/oblique")))
            .ok_or_else(|| Failure::usage("nowhere to keep keys: give --state-dir"))
    }
}
