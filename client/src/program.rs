//! The command line of `oblique-client`.

use oblique_daemon::ctl;
use oblique_service::Failure;

use crate::{Args, Command, DoctorArgs, doctor};

/// Takes plain DNS queries and sends them on obliviously
#[derive(Debug, clap::Parser)]
#[command(name = "oblique-client", version, args_conflicts_with_subcommands = true)]
pub struct Program {
    #[command(subcommand)]
    tool: Option<Tool>,
    #[command(flatten)]
    daemon: Args,
}

/// These are the toolbox's commands of the same names, for a router that has only this program.
#[derive(Debug, clap::Subcommand)]
enum Tool {
    /// Give a command to the running stub
    Ctl(ctl::Args<Command>),
    /// Check the config, the running stub and each hop of its routes, and say what is broken
    Doctor(Box<DoctorArgs>),
}

impl Program {
    /// Runs the daemon, or the command that was given in its place.
    pub fn run(&self) -> Result<(), Failure> {
        match &self.tool {
            Some(Tool::Ctl(args)) => ctl::run(args),
            Some(Tool::Doctor(args)) => doctor(args),
            None => oblique_daemon::run(&self.daemon),
        }
    }
}
