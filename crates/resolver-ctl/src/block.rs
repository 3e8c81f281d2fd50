//! `block`, which reads and answers alike on the stub and on the target.

use oblique_daemon::ctl::Reply;
use oblique_resolver::Resolver;
use oblique_service::Failure;
use oblique_wire::Name;
use serde::{Deserialize, Serialize};

use crate::names::{parse_zone, without_dot};

/// The arguments of `block`.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Block {
    /// The name, or a URL
    #[arg(required = true)]
    pub name: Option<String>,
    /// Take the block back, as `remove` does
    #[arg(long)]
    pub undo: bool,
    /// What to do in place of blocking.
    #[command(subcommand)]
    pub action: Option<BlockAction>,
}

/// The other uses of `block`.
#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockAction {
    /// Show the names that commands have blocked
    List,
    /// Take a block back
    Remove {
        /// The name, as it was blocked
        name: String,
    },
}

/// Where a daemon keeps such blocks. The stub ranks them among its lists and allowances.
pub trait BlockTable {
    /// Blocks `name` and all below it.
    fn add(&self, name: Name) -> Result<(), Failure>;
    /// Returns whether there was such a block.
    fn remove(&self, name: &Name) -> bool;
    /// Returns the blocked names, in any order.
    fn names(&self) -> Vec<Name>;
}

impl Block {
    /// Returns whether it changes anything.
    pub fn is_change(&self) -> bool {
        !matches!(self.action, Some(BlockAction::List))
    }

    /// Carries the command out.
    pub fn execute(self, table: &impl BlockTable) -> Result<Reply, Failure> {
        let (name, undoes) = match (self.action, self.name) {
            (Some(BlockAction::Remove { name }), _) => (name, true),
            (None, Some(name)) => (name, self.undo),
            (Some(BlockAction::List), _) | (None, None) => {
                let mut names = table.names();
                names.sort_by(Name::canonical_cmp);
                let blocks: Vec<_> = names.iter().map(without_dot).collect();
                return Ok(Reply::list(blocks.clone(), "no name is blocked", Listed { blocks }));
            }
        };
        let zone = parse_zone(&name, "that would block every name")?;
        let name = without_dot(&zone);
        let text = if !undoes {
            table.add(zone)?;
            format!("{name} and the names below it are blocked")
        } else if table.remove(&zone) {
            format!("the block of {name} is taken back")
        } else {
            return Err(Failure::new(format_args!(
                "no command has blocked {name}; see `block list`"
            )));
        };
        Ok(Reply::new(text, Blocked { name, blocked: !undoes }))
    }
}

impl BlockTable for Resolver {
    fn add(&self, name: Name) -> Result<(), Failure> {
        Ok(self.block(&name)?)
    }

    fn remove(&self, name: &Name) -> bool {
        self.unblock(name)
    }

    fn names(&self) -> Vec<Name> {
        self.blocked()
    }
}

#[derive(Serialize)]
struct Blocked {
    name: String,
    blocked: bool,
}

#[derive(Serialize)]
struct Listed {
    blocks: Vec<String>,
}
