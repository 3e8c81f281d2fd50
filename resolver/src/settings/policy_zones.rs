//! `resolver.policy-zones` and `recursion.root-zone`, which say where zones come from.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use oblique_service::config::{ConfigPath, path};
use oblique_upstream::{Scheme, ServerUrl};
use oblique_wire::Name;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A response policy zone.
#[derive(Clone, Debug)]
pub struct PolicyZoneSettings {
    /// Where it comes from.
    pub source: ZoneSource,
    /// What its answers tell the client.
    pub reason: BlockReason,
}

/// Where a zone comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ZoneSource {
    /// A master file, which is read at the start and at each reload.
    File(PathBuf),
    /// A server that gives it by AXFR and IXFR.
    Primary {
        /// The zone's name there.
        zone: Name,
        /// The server.
        address: SocketAddr,
        /// The file of the key that signs each request and reply.
        tsig_key: Option<PathBuf>,
    },
    /// A master file on a web server.
    Url {
        /// What to call it, in place of the URL's host.
        zone: Option<Name>,
        /// Its path may hold a token, and is never shown.
        url: ServerUrl,
    },
}

impl ZoneSource {
    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::File(file) => Some(file),
            Self::Primary { .. } | Self::Url { .. } => None,
        }
    }

    /// What clients, metrics and commands call the zone.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::File(file) => file.file_name().unwrap_or_default().display().to_string(),
            Self::Primary { zone, .. } | Self::Url { zone: Some(zone), .. } => {
                let name = zone.to_string();
                name.strip_suffix('.').filter(|_| !zone.is_root()).unwrap_or(&name).to_owned()
            }
            Self::Url { zone: None, url } => url.host.to_string(),
        }
    }

    /// Tells it from other zones. A zone that has a name keeps its copy when its server changes.
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::File(file) => {
                let file = std::path::absolute(file).unwrap_or_else(|_| file.clone());
                format!("file {}", file.display())
            }
            Self::Primary { zone, .. } | Self::Url { zone: Some(zone), .. } => {
                format!("zone {zone}")
            }
            Self::Url { zone: None, url } => format!("url {url}"),
        }
    }
}

impl From<PathBuf> for ZoneSource {
    fn from(file: PathBuf) -> Self {
        Self::File(file)
    }
}

/// Why names are blocked, as the Extended DNS Error says it.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BlockReason {
    /// By the operator's own choice: code 15.
    #[default]
    Blocked,
    /// Because somebody else, such as a court, requires it: code 16.
    Censored,
}

pub(super) fn policy_zones<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<PolicyZoneSettings>, D::Error> {
    Zones::deserialize(deserializer).map(|zones| zones.0)
}

pub(super) fn root_zone<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<ZoneSource>, D::Error> {
    deserializer.deserialize_any(RootZone).map(Some)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    file: Option<ConfigPath>,
    zone: Option<Name>,
    primary: Option<String>,
    tsig_key: Option<ConfigPath>,
    url: Option<String>,
    reason: BlockReason,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RootTable {
    primary: Option<String>,
    tsig_key: Option<ConfigPath>,
    url: Option<String>,
}

impl Table {
    fn source(self) -> Result<ZoneSource, &'static str> {
        let Self { file, zone, primary, tsig_key, url, .. } = self;
        if tsig_key.is_some() && primary.is_none() {
            return Err("`tsig-key` goes with `primary`");
        }
        match (file, primary, url) {
            (Some(_), None, None) if zone.is_some() => Err("`zone` goes with `primary` or `url`"),
            (Some(file), None, None) => Ok(ZoneSource::File(file.0)),
            (None, Some(primary), None) => Ok(ZoneSource::Primary {
                zone: zone.ok_or("`primary` needs `zone`, which is the zone's name there")?,
                address: socket_address(primary.trim())
                    .ok_or("`primary` must be an address, such as 192.0.2.5 or [2001:db8::5]:53")?,
                tsig_key: tsig_key.map(|file| file.0),
            }),
            (None, None, Some(url)) => {
                // The parser's own error would quote the token that the URL may hold.
                let url = url.parse::<ServerUrl>().ok();
                let url = url.filter(|url| matches!(url.scheme, Scheme::Https | Scheme::Http));
                let url = url.ok_or("`url` must be https://HOST/PATH or http://HOST/PATH")?;
                Ok(ZoneSource::Url { zone, url })
            }
            _ => Err("a zone comes from exactly one of a file, a `primary` and a `url`"),
        }
    }
}

fn socket_address(text: &str) -> Option<SocketAddr> {
    let bare = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    bare.map(|address| (address, 53).into()).or_else(|_| text.parse()).ok()
}

fn file_source<E: de::Error>(text: &str) -> Result<ZoneSource, E> {
    if text.contains("://") {
        return Err(E::custom("write a URL as { url = \"https://...\" }"));
    }
    path(StrDeserializer::new(text))
}

struct RootZone;

impl<'de> Visitor<'de> for RootZone {
    type Value = ZoneSource;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file, or a table with `primary` or `url`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<ZoneSource, E> {
        file_source(text)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ZoneSource, A::Error> {
        let RootTable { primary, tsig_key, url } =
            RootTable::deserialize(MapAccessDeserializer::new(table))?;
        let table = Table { zone: Some(Name::root()), primary, tsig_key, url, ..Table::default() };
        table.source().map_err(de::Error::custom)
    }
}

/// An untagged enum would do the same, but would hide which key of a table is wrong.
struct Zones(Vec<PolicyZoneSettings>);

impl<'de> Deserialize<'de> for Zones {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Zones {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file, a table with `file`, `primary` or `url`, or a list of those")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let source = file_source(text)?;
        Ok(Self(vec![PolicyZoneSettings { source, reason: BlockReason::default() }]))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        let table = Table::deserialize(MapAccessDeserializer::new(table))?;
        let reason = table.reason;
        let source = table.source().map_err(de::Error::custom)?;
        Ok(Self(vec![PolicyZoneSettings { source, reason }]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Self(zones)) = list.next_element()? {
            self.0.extend(zones);
        }
        Ok(self)
    }
}
