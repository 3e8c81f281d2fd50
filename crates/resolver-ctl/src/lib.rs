//! The commands of `oblique ctl` that the stub and the target share, since both resolve names.
//!
//! Read [`Command`] first, and then `execute.rs`, which carries each one out.

mod accept;
mod block;
mod execute;
mod names;

use oblique_daemon::ctl::Sample;
use oblique_service::Span;
use oblique_wire::Name;
use serde::{Deserialize, Serialize};

pub use accept::Accept;
pub use block::{Block, BlockAction, BlockTable};
pub use names::{parse_name, parse_zone, without_dot};

/// What an operator can ask of a daemon that resolves names.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Sample the traffic for a few seconds, show the heaviest, and forget it
    #[command(subcommand)]
    Top(Top),
    /// Look a name up afresh, and show each step and the cause of any failure
    Trace(Trace),
    /// Forget what is cached about a name
    Flush(Flush),
    /// Switch DNSSEC validation off for a zone for a while, with a negative trust anchor
    #[command(subcommand)]
    Nta(Nta),
    /// Limit the lookups in a zone for a while; cached answers are still given
    Limit(Limit),
}

impl Command {
    /// Returns whether it changes anything.
    pub fn is_change(&self) -> bool {
        match self {
            Self::Top(_) | Self::Trace(_) => false,
            Self::Flush(_) => true,
            Self::Nta(nta) => !matches!(nta, Nta::List),
            Self::Limit(limit) => !matches!(limit.action, Some(LimitAction::List)),
        }
    }

    /// Makes the command that forgets `name` and all below it.
    pub fn flush_zone(name: &str) -> Self {
        Self::Flush(Flush { name: name.to_owned(), zone: true, failures: false })
    }
}

/// What `top` can count.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Top {
    /// Show the clients that send most; no name is recorded
    Clients(Sample),
    /// Show the zones that are asked for most; no client is recorded
    Zones(Sample),
    /// Proxy: show the hosts that clients name most; no client is recorded
    Targets(Sample),
}

/// The arguments of `trace`.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Trace {
    /// The name to look up; an address is looked up in reverse
    pub name: String,
    /// The record type, such as AAAA or TYPE65 [default: A]
    #[arg(value_name = "TYPE")]
    pub rtype: Option<String>,
    /// Target: answer as for a client in this view, and not in the default one
    #[arg(long, value_name = "NAME")]
    #[serde(default)]
    pub view: Option<String>,
}

/// The arguments of `flush`.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Flush {
    /// The name whose entries go, with the answers whose aliases lead through it
    pub name: String,
    /// Take every name below it too; `.` is then the whole cache
    #[arg(long)]
    pub zone: bool,
    /// Take only remembered failures
    #[arg(long)]
    pub failures: bool,
}

/// The uses of `nta`.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Nta {
    /// Stop validating a zone whose DNSSEC is broken
    Add {
        /// The zone, and all below it
        zone: Name,
        /// For how long, up to a week
        #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
        duration: Span,
        /// Allow the root as the zone, which stops all validation
        #[arg(long)]
        #[serde(default)]
        force: bool,
    },
    /// Show the zones that are not validated
    List,
    /// Validate a zone again
    Remove {
        /// The zone, as it was added
        zone: Name,
    },
}

/// The arguments of `limit`.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Limit {
    /// The zone, and all below it
    #[arg(required = true)]
    pub zone: Option<Name>,
    /// How many of its cache misses a second are looked up; the rest are refused
    #[arg(required = true)]
    pub rate: Option<u32>,
    /// For how long, up to a week
    #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
    pub duration: Span,
    /// Allow a rate of 0, which refuses every lookup, or the root as the zone
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
    /// What to do in place of setting a limit.
    #[command(subcommand)]
    pub action: Option<LimitAction>,
}

/// The other uses of `limit`.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LimitAction {
    /// Show the limited zones
    List,
    /// Lift a zone's limit
    Remove {
        /// The zone, as it was limited
        zone: Name,
    },
}
