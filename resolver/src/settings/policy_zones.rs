//! `resolver.policy-zones`: a file, or a list whose items are files or tables.

use std::fmt;
use std::path::PathBuf;

use oblique_service::config::path;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A response policy zone.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyZoneSettings {
    /// Its master file.
    #[serde(deserialize_with = "path")]
    pub file: PathBuf,
    /// What its answers tell the client.
    #[serde(default)]
    pub reason: BlockReason,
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
        f.write_str("a file, a table with `file` and `reason`, or a list of those")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let file = path(StrDeserializer::new(text))?;
        Ok(Self(vec![PolicyZoneSettings { file, reason: BlockReason::default() }]))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        Ok(Self(vec![PolicyZoneSettings::deserialize(MapAccessDeserializer::new(table))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Self(zones)) = list.next_element()? {
            self.0.extend(zones);
        }
        Ok(self)
    }
}
