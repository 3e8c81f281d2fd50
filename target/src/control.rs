//! The target's commands, as they come over the control socket.

use oblique_daemon::ctl::Reply;
use oblique_resolver::ViewSettings;
use oblique_resolver_ctl::{Accept, Block};
use oblique_server::Server;
use oblique_service::Failure;
use serde::Deserialize;

use crate::live::Target;

/// The target's commands. `oblique ctl` reads them as part of the stub's.
#[derive(Debug, clap::Subcommand, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Block a name, and all below it
    Block(Block),
    /// Put into force a zone's copy that has been held back
    Accept(Accept),
    /// The commands that the stub has too.
    #[command(flatten)]
    #[serde(untagged)]
    Resolver(oblique_resolver_ctl::Command),
}

impl Command {
    pub(crate) fn is_change(&self) -> bool {
        match self {
            Self::Block(block) => block.is_change(),
            Self::Accept(_) => true,
            Self::Resolver(command) => command.is_change(),
        }
    }

    pub(crate) async fn execute(self, target: &Target, server: &Server) -> Result<Reply, Failure> {
        let resolver = target.resolver();
        let command = match self {
            Self::Block(block) => return block.execute(&resolver),
            Self::Accept(accept) => return accept.execute(&resolver).await,
            Self::Resolver(command) => command,
        };
        let view = match &command {
            oblique_resolver_ctl::Command::Trace(trace) => trace.view.clone(),
            _ => None,
        };
        let view = view.as_deref().unwrap_or(ViewSettings::DEFAULT);
        let own_answer = |question: &_| target.discovery_answer(question, view);
        command.execute(&resolver, server, None, own_answer).await
    }
}
