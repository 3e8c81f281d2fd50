//! The settings for block lists, device groups and the status page.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use oblique_service::config::{ConfigPath, one_or_many};
use oblique_service::scope::listen_addresses;
use oblique_upstream::{Host, Scheme, ServerUrl};
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use crate::devices::Members;

/// Where a list of names comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ListSource {
    /// A file of the user's own.
    Own(PathBuf),
    /// A stranger's list, which the stub downloads.
    Url(ServerUrl),
    /// A stranger's list that something else downloads, written as a `file://` URL.
    Downloaded(PathBuf),
}

impl<'de> Deserialize<'de> for ListSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let path =
            |text: &str| ConfigPath::deserialize(text.into_deserializer()).map(|path| path.0);
        let Some((scheme, rest)) = text.split_once("://") else {
            return path(&text).map(Self::Own);
        };
        if scheme.eq_ignore_ascii_case("file") {
            return path(rest).map(Self::Downloaded);
        }
        let url: ServerUrl = text.parse().map_err(D::Error::custom)?;
        if !matches!(url.scheme, Scheme::Https | Scheme::Http) {
            return Err(D::Error::custom(format_args!(
                "the list {text:?} must start with https://"
            )));
        }
        Ok(Self::Url(url))
    }
}

/// Shows a short name that clients may be told. It leaves out folders, and a URL's query, which
/// may hold a token.
impl fmt::Display for ListSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(path) | Self::Downloaded(path) => {
                path.file_name().unwrap_or_default().display().fmt(f)
            }
            Self::Url(url) => {
                write!(f, "{}{}", url.authority(), url.path.split('?').next().unwrap_or_default())
            }
        }
    }
}

/// What a blocked name gets.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum BlockedAnswer {
    /// `0.0.0.0` or `::`. The C library then stops, and tries no search domain.
    #[default]
    Null,
    Nxdomain,
}

/// A `[[group]]` table: devices that have lists of their own.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct GroupTable {
    pub(crate) name: String,
    pub(crate) clients: Members,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) block_lists: Vec<ListSource>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) allow_lists: Vec<ListSource>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) rewrite_lists: Vec<ListSource>,
    /// Whether the lists for all clients apply as well. They do unless this is false.
    pub(crate) inherit: Option<bool>,
}

/// The `[page]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct PageTable {
    #[serde(deserialize_with = "listen_addresses")]
    pub(crate) listen: Vec<SocketAddr>,
    pub(crate) password_file: Option<ConfigPath>,
    /// The names by which browsers may reach it, besides `localhost` and addresses.
    #[serde(deserialize_with = "host_names")]
    pub(crate) names: Vec<Host>,
    /// How many of the latest queries it shows. They are kept in memory alone.
    pub(crate) recent_queries: u16,
}

fn host_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Host>, D::Error> {
    let names: Vec<String> = one_or_many(deserializer)?;
    names.iter().map(|name| name.parse().map_err(D::Error::custom)).collect()
}
