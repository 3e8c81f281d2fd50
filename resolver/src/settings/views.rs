//! `[[view]]`: other filters for some of a target's clients.

use std::fmt;

use oblique_net::Networks;
use oblique_service::config::{one_or_many, parsed};
use oblique_upstream::Host;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

use super::PolicyZoneSettings;
use super::policy_zones::policy_zones;
use crate::nat64_prefix::Nat64Prefix;

/// One audience of a target, and the ways in which its answers differ from the default view's.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ViewSettings {
    /// What metrics, logs and `ctl trace` call it.
    #[serde(deserialize_with = "parsed")]
    pub name: String,
    /// The addresses that choose it.
    #[serde(default)]
    pub clients: Networks,
    /// The names of this server that choose it, in lower case and without the final dot.
    #[serde(default, deserialize_with = "server_names")]
    pub server_names: Vec<String>,
    /// The HTTP paths that choose it.
    #[serde(default, deserialize_with = "one_or_many")]
    pub paths: Vec<String>,
    /// These come after the default view's zones, which no view can leave out or overrule.
    #[serde(default, deserialize_with = "policy_zones")]
    pub policy_zones: Vec<PolicyZoneSettings>,
    /// A prefix, or none, in place of the default view's.
    #[serde(default, deserialize_with = "prefix_or_false")]
    pub dns64: Option<Option<Nat64Prefix>>,
    /// In place of the default view's setting.
    pub filter_rebinding: Option<bool>,
}

impl ViewSettings {
    /// What the rest of the config is called.
    pub const DEFAULT: &str = "default";
}

fn server_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let name = |text: String| match text.parse() {
        Ok(Host::Name(name)) => Ok(name),
        _ => Err(de::Error::custom(format_args!(
            "{text:?} is not a host name; give each name in full, with no wildcard or port"
        ))),
    };
    one_or_many::<D, String>(deserializer)?.into_iter().map(name).collect()
}

fn prefix_or_false<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Option<Nat64Prefix>>, D::Error> {
    struct PrefixOrFalse;

    impl Visitor<'_> for PrefixOrFalse {
        type Value = Option<Nat64Prefix>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a prefix such as \"64:ff9b::/96\", or false")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            text.parse().map(Some).map_err(E::custom)
        }

        fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Self::Value, E> {
            if is_on { Err(E::invalid_value(de::Unexpected::Bool(true), &self)) } else { Ok(None) }
        }
    }
    deserializer.deserialize_any(PrefixOrFalse).map(Some)
}
