//! The keys of the config file, and their defaults.

use std::path::Path;

use oblique_daemon::config::ServiceTable;
use oblique_net::Networks;
use oblique_resolver::{CacheSettings, DnssecSettings, RuleSettings};
use oblique_server::{Limits, Listener, TlsSettings};
use oblique_service::Span;
use oblique_service::config::{ConfigError, ConfigPath, one_or_many, parse_over};
use oblique_upstream::stamp::Role;
use oblique_upstream::{ServerUrl, Via};
use oblique_wire::Name;
use serde::Deserialize;

use super::blocking::{BlockedAnswer, GroupTable, ListSource, PageTable};
use super::endpoint::Endpoint;
use super::imported::Imported;
use super::routes::{OperatorTable, RouteSettings, ServerListTable};

/// The stub's config file. Make one with `parse`, since `default` lacks the stub's own defaults.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub(crate) ca: Option<ConfigPath>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) bootstrap: Vec<ServerUrl>,
    pub(crate) via: Option<Via>,
    pub(crate) allow_clients: Networks,
    pub(crate) state_dir: Option<ConfigPath>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) hosts: Vec<ConfigPath>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) block_lists: Vec<ListSource>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) allow_lists: Vec<ListSource>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) rewrite_lists: Vec<ListSource>,
    pub(crate) blocked_answer: BlockedAnswer,
    pub(crate) list_refresh: Option<Span>,
    pub(crate) group: Vec<GroupTable>,
    pub(crate) trusted_forwarders: Networks,
    pub(crate) private_names: PrivateNamePolicy,
    pub(crate) filter_rebinding: bool,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) private_zones: Vec<Name>,
    pub(crate) dns: Listener,
    pub(crate) doh: Listener,
    pub(crate) dot: Listener,
    pub(crate) page: PageTable,
    pub(crate) tls: TlsSettings,
    pub(crate) limits: Limits,
    pub(crate) list: Vec<ServerListTable>,
    pub(crate) plain: PlainSettings,
    pub(crate) proxy: Vec<Endpoint>,
    pub(crate) target: Vec<Endpoint>,
    pub(crate) server: Vec<Endpoint>,
    pub(crate) operator: Vec<OperatorTable>,
    pub(crate) routes: RouteSettings,
    pub(crate) rule: Vec<RuleSettings>,
    pub(crate) dnssec: DnssecSettings,
    pub(crate) cache: CacheSettings,
    pub(crate) service: ServiceTable,
    #[serde(skip)]
    pub(crate) imported: Imported,
    /// It has an address only in the machine's own stub, after `setup`.
    #[serde(skip)]
    pub(crate) containers: Listener,
    /// `--check` was given, so each line of a list that is skipped is printed.
    #[serde(skip)]
    pub(crate) is_being_checked: bool,
    /// The kinds of upstream that flags have given, to which the lists of servers add none.
    #[serde(skip)]
    pub(crate) given_by_flags: Vec<Role>,
}

impl Config {
    /// Reads `text` as if it were the file at `path`.
    pub(super) fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        parse_over(DEFAULTS, text, path)
    }
}

/// Who answers names that mean something only at home.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PrivateNamePolicy {
    #[default]
    Local,
    Network,
    Target,
}

/// The `[plain]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct PlainSettings {
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) bypass: Vec<Name>,
    pub(crate) fallback: bool,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) time_servers: Vec<Name>,
}

/// Where the stub's defaults differ from a server's.
const DEFAULTS: &str = r#"
    dnssec.validate = false
    limits.exempt = ["0.0.0.0/0", "::/0"]
    cache.size = "2MiB"
    # A stub recovers with the very next query.
    cache.failure-ttl = "0s"
    plain.time-servers = [
        "pool.ntp.org", "ntp.ubuntu.com", "time.apple.com", "time.cloudflare.com", "time.nist.gov",
        "time.windows.com", "time.google.com", "time1.google.com", "time2.google.com",
        "time3.google.com", "time4.google.com",
    ]
    # One worker is ample for a home, and each further one has a heap of its own.
    service.workers = 1
"#;
