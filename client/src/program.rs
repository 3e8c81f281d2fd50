//! The command line of `oblique-client`.

use std::path::Path;

use oblique_daemon::{Daemon, ctl};
use oblique_service::Failure;

use crate::setup::CONFIG;
use crate::{Args, Command, DoctorArgs, SetupArgs, doctor, setup};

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
    /// Make the stub this machine's resolver, or undo that
    Setup(SetupArgs),
    /// Give a command to the running stub
    Ctl(ctl::Args<Command>),
    /// Check the config, the running stub and each hop of its routes, and say what is broken
    Doctor(Box<DoctorArgs>),
}

impl Args {
    /// Runs the stub. The toolbox calls this too, so that the daemon is compiled only once.
    pub fn run(&self) -> Result<(), Failure> {
        oblique_daemon::run(self)
    }
}

impl Program {
    /// Runs the daemon, or the command that was given in its place.
    pub fn run(&self) -> Result<(), Failure> {
        match &self.tool {
            Some(Tool::Setup(args)) => setup(args),
            Some(Tool::Ctl(args)) => ctl::run(args),
            Some(Tool::Doctor(args)) => doctor(args),
            None => self.check_config().and_then(|()| self.daemon.run()),
        }
    }

    /// Points a newcomer to `setup`.
    fn check_config(&self) -> Result<(), Failure> {
        match &self.daemon.flags().config {
            None if self.daemon.is_bare() => Err(Failure::usage(
                "give a --proxy and a --target, or a --config; or run `oblique-client setup`, \
                 which makes the stub this machine's resolver",
            )),
            Some(path) if path == Path::new(CONFIG) && matches!(path.try_exists(), Ok(false)) => {
                Err(Failure::new(format_args!("there is no {CONFIG}; run `oblique-client setup`")))
            }
            _ => Ok(()),
        }
    }
}
