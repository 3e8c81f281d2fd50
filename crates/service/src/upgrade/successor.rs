//! The old process's side of an upgrade.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;

use sd_notify::NotifyState;
use serde::Serialize;
use socket2::{SockRef, Socket};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use super::{DETACH, INHERITANCE, Ready, Report};
use crate::{Context, Failure, Handover, handover, sockets};

/// A process that is to replace this one. Dropping this before [`hand_over`](Self::hand_over) ends
/// it, and dropping it afterwards tells it that this process has gone.
pub struct Successor {
    channel: UnixStream,
    quic_relay: UnixDatagram,
    /// Its one task awaits the report.
    report: JoinSet<Result<Ready, Failure>>,
}

impl Successor {
    /// Starts `program` with this process's arguments, sockets and state.
    pub fn start(program: &Path, handover: &Handover) -> Result<Self, Failure> {
        if rustix::process::getpid().is_init() {
            return Err(Failure::new(
                "a container ends with its first process, so replace the container instead",
            ));
        }
        let (channel, their_channel) = UnixStream::pair()?;
        let (quic_relay, their_relay) = UnixDatagram::pair()?;
        // The kernel caps this at `net.core.wmem_max`.
        let _ = SockRef::from(&their_relay).set_send_buffer_size(RELAY_BUFFER);
        let mut inherited = sockets::copies_for_successor()?;
        inherited.extend([Socket::from(their_channel), Socket::from(their_relay)]);
        let mut inheritance = DETACH.to_owned();
        for socket in &inherited {
            socket.set_cloexec(false)?;
            inheritance += &format!(" {}", socket.as_raw_fd());
        }
        let child = Command::new(program)
            .args(std::env::args_os().skip(1))
            .env(INHERITANCE, inheritance)
            .kill_on_drop(true)
            .spawn()
            .context(program.display())?;
        let mut report = JoinSet::new();
        report.spawn(await_report(child, channel.try_clone()?, handover.clone()));
        Ok(Self { channel, quic_relay, report })
    }

    /// Waits for its report, and gives that once. The wait may be cancelled.
    pub async fn report(&mut self) -> Option<Result<Ready, Failure>> {
        Some(self.report.join_next().await?.unwrap_or_else(|error| Err(error.into())))
    }

    /// Returns the socket on which it passes back the packets of this process's QUIC connections.
    pub fn quic_relay(&self) -> io::Result<UnixDatagram> {
        self.quic_relay.try_clone()
    }

    /// Lets it serve.
    pub fn hand_over(&self, ready: &Ready, terms: &impl Serialize) -> io::Result<()> {
        // If the successor said so, systemd might first see this process exit, and stop the unit.
        let _ = sd_notify::notify(&[NotifyState::MainPid(ready.pid)]);
        handover::reply(&self.channel, &serde_json::to_vec(terms)?)
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        let _ = self.channel.shutdown(Shutdown::Both);
    }
}

async fn await_report(
    mut child: Child,
    channel: UnixStream,
    handover: Handover,
) -> Result<Ready, Failure> {
    let serving = tokio::task::spawn_blocking(move || handover.serve_successor(&channel));
    // The child only starts the successor, and exits.
    let status = child.wait().await?;
    match serving.await?.context("handing the state over")? {
        Some(line) => match serde_json::from_str(&line)? {
            Report::Ready(ready) => Ok(ready),
            Report::Failed(cause) => Err(Failure::new(cause)),
        },
        None if status.success() => Err(Failure::new("the new process ended; see the log")),
        None => Err(Failure::new(format_args!("the new process ended with {status}; see the log"))),
    }
}

const RELAY_BUFFER: usize = 4 << 20;
