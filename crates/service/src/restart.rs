//! Restarting without a gap.
//!
//! The old process starts a new one, which inherits its listening sockets. Once the new process is
//! ready, it sends the old one SIGTERM. If it fails to start, the old one carries on.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Pid, Signal, getppid, kill_process};
use socket2::Socket;
use tokio::process::{Child, Command};

use crate::{Handover, files, sockets};

/// This process's ties to the one that it replaces, and to the one that may replace it.
pub struct Restart {
    /// The path is noted at start, before an upgrade replaces the file.
    program: PathBuf,
    predecessor: Option<Pid>,
    has_successor: Arc<AtomicBool>,
    handover: Handover,
}

impl Restart {
    /// Takes the sockets that a predecessor or systemd left open. Call it before opening any file.
    pub fn inherit() -> io::Result<Self> {
        let inheritance = parse_inheritance(&std::env::var(INHERITANCE).unwrap_or_default());
        let predecessor = inheritance.as_ref().map(|(pid, _)| *pid);
        match inheritance {
            Some((_, descriptors)) => sockets::inherit(descriptors)?,
            None => sockets::inherit(sd_notify::listen_fds()?)?,
        }
        Ok(Self {
            program: std::env::current_exe().unwrap_or_default(),
            predecessor,
            has_successor: Arc::default(),
            handover: Handover::from_predecessor(predecessor.and_then(|_| sockets::take_unix())),
        })
    }

    /// Returns the means by which state passes from process to process.
    pub fn handover(&self) -> &Handover {
        &self.handover
    }

    /// Returns whether this process was started to replace another.
    pub fn has_predecessor(&self) -> bool {
        self.predecessor.is_some()
    }

    /// Tells the predecessor, if there is one, to drain and exit.
    pub fn stop_predecessor(&self) {
        self.handover.close_predecessor();
        // If it has died meanwhile, its process id may be someone else's by now.
        if let Some(predecessor) = self.predecessor.filter(|pid| Some(*pid) == getppid()) {
            let _ = kill_process(predecessor, Signal::TERM);
        }
    }

    /// Removes what earlier processes left half written in the state folder. It waits in the
    /// background for a predecessor to exit, since that may still be writing.
    pub fn sweep(&self, state_dir: PathBuf) {
        let Some(predecessor) = self.predecessor else { return files::sweep(&state_dir) };
        tokio::spawn(async move {
            while getppid() == Some(predecessor) {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            files::sweep(&state_dir);
        });
    }

    /// Returns whether a process has been started to replace this one.
    pub fn has_successor(&self) -> bool {
        self.has_successor.load(Relaxed)
    }

    /// Starts a new process on the same sockets, unless one is starting already.
    pub fn start_successor(&self) {
        if self.has_successor.swap(true, Relaxed) {
            return;
        }
        let started = self.spawn_successor();
        let has_successor = self.has_successor.clone();
        tokio::spawn(async move {
            // A successor that starts well outlives this process, so any exit is a failure.
            let cause = match async { started?.wait().await }.await {
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
            tracing::error!(cause, "the new process did not start; carrying on");
            has_successor.store(false, Relaxed);
        });
    }

    fn spawn_successor(&self) -> io::Result<Child> {
        let (our_end, their_end) = UnixStream::pair()?;
        let mut inherited = sockets::copies_for_successor()?;
        inherited.push(Socket::from(their_end));
        let mut inheritance = std::process::id().to_string();
        for socket in &inherited {
            socket.set_cloexec(false)?;
            inheritance += &format!(" {}", socket.as_raw_fd());
        }
        let child = Command::new(&self.program)
            .args(std::env::args_os().skip(1))
            .env(INHERITANCE, inheritance)
            .spawn()?;

        let handover = self.handover.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = handover.serve_successor(&our_end) {
                tracing::warn!(%error, "cannot hand state over to the new process");
            }
        });
        Ok(child)
    }
}

/// Returns the predecessor and its descriptors, if the variable really comes from our parent.
fn parse_inheritance(text: &str) -> Option<(Pid, BTreeSet<RawFd>)> {
    let mut numbers = text.split(' ').filter_map(|number| number.parse().ok());
    let parent = getppid()?;
    (numbers.next()? == parent.as_raw_nonzero().get()).then(|| (parent, numbers.collect()))
}

/// The variable holds the predecessor's process id and then its descriptors. An upgrade passes it
/// from one release to the next, so neither its name nor its form may change.
const INHERITANCE: &str = "OBLIQUE_BEQUEST";
