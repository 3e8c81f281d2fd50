//! The stub's commands, as typed after `oblique ctl` and as sent over the socket.

use std::net::Ipv4Addr;
use std::sync::Arc;

use oblique_daemon::ctl::Reply;
use oblique_resolver_ctl::{Accept, Block};
use oblique_server::Server;
use oblique_service::{Failure, Span};
use serde::{Deserialize, Serialize};

use super::changes::{allow, pause, subscribe};
use super::{close_portal, explain, open_portal, parse_name};
use crate::blocking::Scope;
use crate::devices::{DeviceName, Origin};
use crate::stub::{ClientView, Stub};

/// The stub's commands, which include every command of the other roles.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Stub: say whether a name is blocked, and by which list, line and rule
    Why {
        /// The name, or a URL
        name: String,
        /// The record type
        #[arg(value_name = "TYPE", default_value = "A")]
        qtype: String,
        /// The device whose lists apply, by its IP or MAC address
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        client: DeviceName,
    },
    /// Stub: unblock a name, and all below it, for a while or for good
    Allow {
        /// The name, or a URL
        name: String,
        /// For how long; 0s blocks it again
        #[arg(long = "for", value_name = "DURATION", default_value = "10m")]
        duration: Span,
        /// Until it is taken back with --for 0s
        #[arg(long, conflicts_with = "duration")]
        always: bool,
        /// Whom it is for
        #[command(flatten)]
        scope: Scope,
    },
    /// Block a name, and all below it, until that is taken back
    Block(Block),
    /// Target: put into force a zone's new copy, which has shrunk or whose serial has gone back
    Accept(Accept),
    /// Stub: add a block list without changing the config
    Subscribe {
        /// Where it is downloaded from
        url: String,
        /// Remove it again
        #[arg(long)]
        undo: bool,
    },
    /// Stub: block nothing for a while
    Pause {
        /// For how long; 0s resumes blocking
        #[arg(default_value = "5m")]
        duration: Span,
        /// Whom it is for
        #[command(flatten)]
        scope: Scope,
    },
    /// Stub: use this network's resolver, unencrypted, for two minutes or until a route works, so
    /// as to log in to a captive portal
    Portal {
        /// Stop doing so now
        #[arg(long)]
        end: bool,
    },
    /// The commands that the target has too.
    #[command(flatten)]
    #[serde(untagged)]
    Resolver(oblique_resolver_ctl::Command),
}

impl Command {
    pub(crate) fn is_change(&self) -> bool {
        match self {
            Self::Why { .. } => false,
            Self::Block(block) => block.is_change(),
            Self::Accept(_)
            | Self::Allow { .. }
            | Self::Subscribe { .. }
            | Self::Pause { .. }
            | Self::Portal { .. } => true,
            Self::Resolver(command) => command.is_change(),
        }
    }

    pub(crate) async fn execute(self, stub: &Arc<Stub>, server: &Server) -> Result<Reply, Failure> {
        match self {
            Self::Why { name, qtype, client } => {
                let (name, qtype) = (parse_name(&name)?, qtype.parse()?);
                let explanation =
                    explain(stub, name, qtype, stub.device_named(client).await?).await;
                Ok(Reply::new(&explanation, &explanation))
            }
            Self::Allow { name, duration, always, scope } => {
                allow(stub, &name, scope, (!always).then_some(duration.0))
            }
            Self::Block(block) => block.execute(&*stub.overrides),
            Self::Accept(_) => Err(Failure::new("only a target has such zones")),
            Self::Subscribe { url, undo } => subscribe(stub, &url, undo),
            Self::Pause { duration, scope } => pause(stub, scope, duration.0),
            Self::Portal { end: false } => open_portal(stub).await,
            Self::Portal { end: true } => Ok(close_portal(stub)),
            Self::Resolver(command) => {
                let live = stub.live().clone();
                let device = Origin::at(Ipv4Addr::LOCALHOST.into()).device(None);
                let view = ClientView::new(stub, &live, Some(device));
                command.execute(&live.resolver, server, Some(&view), |_| None).await
            }
        }
    }
}
