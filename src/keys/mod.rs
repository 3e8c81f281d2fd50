//! `oblique keys`: the commands of a fleet's authority, and the key process.

mod changes;
mod flags;
mod folder;
mod maintenance;
mod new_keys;
mod reports;
mod safety;
mod serve;
mod status;

use oblique_keys::authority::Access;
use oblique_service::Failure;

use folder::AuthorityFolder;

/// The command line of `oblique keys`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    folder: AuthorityFolder,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Create an authority, and choose its store
    Init(maintenance::Init),
    #[command(flatten)]
    Change(changes::Change),
    #[command(flatten)]
    Maintenance(maintenance::Maintenance),
    /// Show whether each machine has taken up the last change; exit with 1 if any has not
    Status(status::Args),
    #[command(flatten)]
    Report(reports::Report),
    /// Hold this machine's keys in a sandboxed process, for its target to use
    Serve(serve::Args),
}

pub(crate) fn run(Args { folder, command }: &Args) -> Result<(), Failure> {
    match command {
        Command::Init(init) => block_on(init.run(folder)),
        Command::Change(change) => block_on(change.run(folder.open(Access::Change)?)),
        Command::Maintenance(maintenance) => {
            block_on(maintenance.run(folder.open(Access::Change)?))
        }
        Command::Status(status) => block_on(status.run(folder.open(Access::Read)?)),
        Command::Report(report) => block_on(report.run(folder.open(Access::Read)?)),
        // The sandbox covers only threads that start after it, so this has no runtime.
        Command::Serve(serve) => serve.run(),
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    oblique_service::runtime()?.block_on(command)
}
