//! The tables that say where routes come from and how they are used.

use oblique_service::Span;
use oblique_service::config::{ConfigPath, one_or_many, parsed};
use oblique_upstream::{Host, ServerUrl};
use serde::Deserialize;

use super::imported::EntryFilter;

/// The `[routes]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct RouteSettings {
    pub(crate) strategy: Strategy,
    pub(crate) allow_same_operator: bool,
    pub(crate) allow_direct_key_fetch: bool,
    pub(crate) post_quantum: bool,
    pub(crate) idle_timeout: Span,
    pub(crate) keep_warm: Span,
    /// The file that remembers signed targets, where the state folder does not outlast a boot.
    pub(crate) signed_targets: Option<ConfigPath>,
    pub(crate) rotate_via_every: Span,
}

impl Default for RouteSettings {
    fn default() -> Self {
        Self {
            strategy: Strategy::Fastest,
            allow_same_operator: false,
            allow_direct_key_fetch: false,
            post_quantum: false,
            idle_timeout: Span::seconds(120),
            keep_warm: Span::seconds(1800),
            signed_targets: None,
            // Tor itself gives new streams a new circuit after this long.
            rotate_via_every: Span::seconds(600),
        }
    }
}

/// Which of the working routes a query tries first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Strategy {
    Fastest,
    RoundRobin,
    Random,
}

/// A `[[list]]` table: a signed list of servers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct ServerListTable {
    pub(crate) url: ServerUrl,
    pub(crate) minisign_key: String,
    /// The file name that its signature must give, where that is not the end of its URL.
    pub(crate) signed_as: Option<String>,
    /// Entries by name. Without any, those that promise neither to log nor to filter are used.
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) include: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) exclude: Vec<String>,
    pub(crate) refresh: Option<Span>,
    #[serde(skip)]
    pub(crate) filter: EntryFilter,
}

/// An `[[operator]]` table: hosts that one person or company runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OperatorTable {
    pub(crate) name: String,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) hosts: Vec<OperatorHost>,
}

/// An address, or a name with all names below it.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct OperatorHost(#[serde(deserialize_with = "parsed")] pub(crate) Host);
