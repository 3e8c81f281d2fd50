//! Carries commands from the control socket, the admin port and a role to the daemon's main task.

use clap::Subcommand;
use oblique_service::Failure;
use tokio::sync::{mpsc, oneshot};

use super::{Command, Reply};
use crate::life::stopping;

/// Sends commands to the daemon, whose role has the commands in `Own`.
pub struct Controller<Own: Subcommand>(mpsc::Sender<Call<Own>>);

/// A command, and where its outcome goes.
pub(crate) struct Call<Own: Subcommand> {
    pub(crate) command: Command<Own>,
    pub(crate) caller: Caller,
}

pub(crate) struct Caller(oneshot::Sender<Result<Reply, Failure>>);

pub(crate) fn channel<Own: Subcommand>() -> (Controller<Own>, mpsc::Receiver<Call<Own>>) {
    // Each caller waits for its outcome, and the number of callers is bounded where they connect.
    let (sender, receiver) = mpsc::channel(1);
    (Controller(sender), receiver)
}

impl<Own: Subcommand> Controller<Own> {
    /// Gives a command as `oblique ctl` would, so that an upgrade cannot undo it.
    pub async fn execute(&self, command: Own) -> Result<Reply, Failure> {
        self.call(Command::Own(command)).await
    }

    pub(crate) async fn call(&self, command: Command<Own>) -> Result<Reply, Failure> {
        let (sender, outcome) = oneshot::channel();
        self.0.send(Call { command, caller: Caller(sender) }).await.map_err(|_| stopping())?;
        outcome.await.map_err(|_| stopping())?
    }
}

impl<Own: Subcommand> Clone for Controller<Own> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Caller {
    pub(crate) fn answer(self, outcome: Result<Reply, Failure>) {
        // A caller that has gone needs no answer.
        let _ = self.0.send(outcome);
    }
}
