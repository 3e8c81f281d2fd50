//! `oblique keys serve`.

use std::path::PathBuf;

use oblique_service::{Failure, LogFormat, log_in_background, start_logging};
use sd_notify::NotifyState;
use tracing::Level;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// This machine's file, from `issue`
    #[arg(long, value_name = "FILE")]
    machine: PathBuf,
    /// The Unix socket to make, for this user and group alone
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// When started as root, become this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl Args {
    pub(super) fn run(&self) -> Result<(), Failure> {
        start_logging(Level::INFO, LogFormat::Text);
        let on_ready = || {
            // A thread that was started any earlier would be outside the sandbox.
            if let Err(error) = log_in_background() {
                tracing::warn!(%error, "a stalled log will stall this process");
            }
            let _ = sd_notify::notify(&[NotifyState::Ready]);
        };
        let user = self.user.as_deref();
        let Err(error) = oblique_keys::vault::serve(&self.machine, &self.socket, user, on_ready);
        Err(error.into())
    }
}
