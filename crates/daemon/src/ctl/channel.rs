//! Carries commands from the control socket and the admin port to the daemon's main task.

use oblique_service::Failure;
use tokio::sync::{mpsc, oneshot};

use super::{Command, Reply};
use crate::Daemon;

/// Sends commands to the daemon.
pub(crate) struct Controller<D: Daemon>(mpsc::Sender<Call<D>>);

/// A command, and where its outcome goes.
pub(crate) struct Call<D: Daemon> {
    command: Command<D::Command>,
    outcome: Option<oneshot::Sender<Result<Reply, Failure>>>,
}

pub(crate) fn channel<D: Daemon>() -> (Controller<D>, mpsc::Receiver<Call<D>>) {
    // Each caller waits for its outcome, and the number of callers is bounded where they connect.
    let (sender, receiver) = mpsc::channel(1);
    (Controller(sender), receiver)
}

impl<D: Daemon> Clone for Controller<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D: Daemon> Controller<D> {
    pub(crate) async fn call(&self, command: Command<D::Command>) -> Result<Reply, Failure> {
        let stopping = || Failure::new("the daemon is stopping");
        let (sender, outcome) = oneshot::channel();
        self.0.send(Call { command, outcome: Some(sender) }).await.map_err(|_| stopping())?;
        outcome.await.map_err(|_| stopping())?
    }
}

impl<D: Daemon> Call<D> {
    /// Makes a call whose outcome nobody awaits, as for a signal.
    pub(crate) fn unanswered(command: Command<D::Command>) -> Self {
        Self { command, outcome: None }
    }

    /// Runs the command to its end, even if the caller has gone.
    pub(crate) async fn answer<F>(self, execute: impl FnOnce(Command<D::Command>) -> F)
    where
        F: Future<Output = Result<Reply, Failure>>,
    {
        let outcome = execute(self.command).await;
        if let Some(sender) = self.outcome {
            let _ = sender.send(outcome);
        }
    }
}
