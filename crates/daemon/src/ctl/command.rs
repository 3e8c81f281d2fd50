//! The commands and their replies, as typed on the command line and as sent over the socket.

use std::fmt::Display;
use std::time::Duration;

use ipnet::IpNet;
use oblique_net::parse_network;
use oblique_service::{Failure, Problem, Span};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::LogLevel;

/// What an operator can ask of a running daemon, whose role adds the commands in `Own`.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Command<Own: clap::Subcommand> {
    #[command(flatten)]
    Shared(SharedCommand),
    #[command(flatten)]
    Own(Own),
}

#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SharedCommand {
    /// Show the daemon's state and anything that is wrong; exit with 1 if it is not ready or is cut off
    Status,
    /// Read the config and its files again, and report the error if there is one
    Reload,
    /// Start the program that is now on disk in its place, and report the error if there is one
    Upgrade,
    /// Go on serving, but fail /readyz and ask open connections to leave
    Drain {
        /// Be ready again
        #[arg(long)]
        end: bool,
    },
    /// Show how much is logged, or change it until the next reload
    LogLevel {
        /// The new level
        level: Option<LogLevel>,
    },
    /// Refuse a network for a while, on every transport and on open connections too
    Deny(Deny),
    /// The daemon gives itself this one.
    #[command(skip)]
    StoreRules,
}

/// The arguments of `deny`.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Deny {
    /// An address, or a network such as 192.0.2.0/24
    #[arg(required_unless_present = "target", value_parser = parse_network)]
    pub(super) prefix: Option<IpNet>,
    /// On a proxy, relay nothing to this host, nor to the names below it
    #[arg(long, value_name = "HOST", conflicts_with = "prefix")]
    pub(super) target: Option<String>,
    /// For how long
    #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
    pub(super) duration: Span,
    /// Deny a network that is wider than a /8, or in IPv6 a /16
    #[arg(long)]
    #[serde(default)]
    pub(super) force: bool,
    /// What to do in place of adding a network.
    #[command(subcommand)]
    pub(super) action: Option<DenyAction>,
}

/// The other uses of `deny`.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum DenyAction {
    /// Show what is denied
    List,
    /// Let a network back in
    Remove {
        /// The network, as it was denied
        #[arg(required_unless_present = "target", value_parser = parse_network)]
        prefix: Option<IpNet>,
        /// On a proxy, relay to this host again
        #[arg(long, value_name = "HOST", conflicts_with = "prefix")]
        target: Option<String>,
    },
}

/// What `deny` asks of a daemon that relays to targets.
pub enum TargetDenial {
    /// Deny this host for so long.
    Add(String, Span),
    /// Take that back.
    Remove(String),
    /// Show the denied hosts.
    List,
}

/// The arguments of `top`.
#[derive(Clone, Copy, Debug, clap::Args, Serialize, Deserialize)]
pub struct Sample {
    /// For how long to count, up to a minute
    #[arg(long = "for", value_name = "DURATION", default_value = "5s")]
    duration: Span,
    /// How many rows to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub rows: u16,
}

/// What a daemon answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// What is printed for people.
    pub text: String,
    /// What is printed with `--json`. Its fields are a public interface.
    pub json: Value,
    /// Whether `oblique ctl` exits with 0.
    pub is_success: bool,
}

/// The JSON of a command that takes something off a list.
#[derive(Serialize)]
pub struct Removed<T> {
    /// What was taken off.
    pub removed: T,
}

/// The one line that a client sends.
#[derive(Serialize, Deserialize)]
pub(super) struct Request<C> {
    pub(super) command: C,
}

/// The one line that a daemon sends back.
pub(super) type Response = Result<Reply, String>;

/// The error with which a process that has been replaced sends a client on to its successor.
pub(crate) const REPLACED: &str = "a new process has just taken over; try again";

impl Deny {
    pub(crate) fn is_change(&self) -> bool {
        !matches!(self.action, Some(DenyAction::List))
    }
}

impl Sample {
    /// The longest that a sample may take.
    pub const MAX_DURATION: Duration = Duration::from_secs(60);

    /// Returns for how long to count.
    pub fn duration(&self) -> Result<Duration, Failure> {
        let Span(duration) = self.duration;
        if duration.is_zero() || duration > Self::MAX_DURATION {
            return Err(Failure::new("--for must be more than zero, and at most a minute"));
        }
        Ok(duration)
    }
}

impl Reply {
    /// Makes a reply with which `oblique ctl` exits with 0.
    pub fn new(text: impl Display, json: impl Serialize) -> Self {
        let json = serde_json::to_value(json).unwrap_or_default();
        Self { text: text.to_string(), json, is_success: true }
    }

    /// Makes a reply that has a line for each item of a list.
    pub fn list(lines: Vec<String>, if_empty: &str, json: impl Serialize) -> Self {
        Self::new(if lines.is_empty() { if_empty.to_owned() } else { lines.join("\n") }, json)
    }

    /// Returns the problems in a reply to `status`.
    pub fn problems(&self) -> Vec<Problem> {
        Vec::deserialize(&self.json["problems"]).unwrap_or_default()
    }
}
