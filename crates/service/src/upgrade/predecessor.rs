//! The new process's side of an upgrade.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use sd_notify::NotifyState;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::{DETACH, DETACHED, INHERITANCE, Ready, Report, program_path};
use crate::sockets::{self, Type};
use crate::{Failure, Handover, flush_log};

/// The process that this one was started to replace.
pub struct Predecessor {
    channel: UnixStream,
    handover: Handover,
    quic_relay: Option<UnixDatagram>,
    /// Release 0.1.0 gives its process id. It sends no terms, and waits for SIGTERM.
    awaits_signal: Option<Pid>,
    has_reported: Arc<AtomicBool>,
    gone: CancellationToken,
}

impl Predecessor {
    /// Takes the sockets that a predecessor or systemd left open. Call it before opening any file.
    pub fn inherit() -> io::Result<Option<Self>> {
        let inheritance = std::env::var(INHERITANCE).unwrap_or_default();
        let Some((word, descriptors)) = parse_inheritance(&inheritance) else {
            return sockets::inherit(sd_notify::listen_fds()?).map(|()| None);
        };
        if word == DETACH {
            Command::new(program_path())
                .args(std::env::args_os().skip(1))
                .env(INHERITANCE, inheritance.replacen(DETACH, DETACHED, 1))
                .spawn()?;
            std::process::exit(0);
        }
        sockets::inherit(descriptors)?;
        let channel = sockets::take_unix(Type::STREAM).ok_or(io::ErrorKind::NotConnected)?;
        let channel = UnixStream::from(channel);
        channel.set_nonblocking(false)?;
        let predecessor = Self {
            handover: Handover::from_predecessor(channel.try_clone()?),
            channel,
            quic_relay: sockets::take_unix(Type::DGRAM).map(Into::into),
            awaits_signal: word.parse().ok().and_then(Pid::from_raw),
            has_reported: Arc::default(),
            gone: CancellationToken::new(),
        };
        predecessor.watch()?;
        Ok(Some(predecessor))
    }

    /// Returns the means by which its state passes to this process, and on to the next.
    pub fn handover(&self) -> &Handover {
        &self.handover
    }

    /// Returns the socket on which it takes the packets of its QUIC connections.
    pub fn quic_relay(&self) -> Option<UnixDatagram> {
        self.quic_relay.as_ref()?.try_clone().ok()
    }

    /// Reports that this process is ready, and returns the terms on which it may serve.
    pub async fn take_over<T: DeserializeOwned + Default>(&self) -> io::Result<T> {
        self.has_reported.store(true, SeqCst);
        let pid = std::process::id();
        let ready = Ready { pid, unread: sockets::unclaimed_addresses(Type::DGRAM) };
        let terms = self.handover.report(serde_json::to_string(&Report::Ready(ready))?).await?;
        let Some(predecessor) = self.awaits_signal else {
            return Ok(serde_json::from_slice(&terms)?);
        };
        let _ = sd_notify::notify(&[NotifyState::MainPid(pid)]);
        kill_process(predecessor, Signal::TERM)?;
        Ok(T::default())
    }

    /// Tells it why this process cannot start.
    pub fn report_failure(&self, cause: &Failure) {
        if !self.has_reported.swap(true, SeqCst)
            && let Ok(line) = serde_json::to_string(&Report::Failed(cause.to_string()))
        {
            let _ = writeln!(&self.channel, "{line}");
        }
    }

    /// Completes when it has exited.
    pub fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        self.gone.clone().cancelled_owned()
    }

    /// A thread watches the channel, so that even a start which hangs ends when it is given up.
    fn watch(&self) -> io::Result<()> {
        let channel = self.channel.try_clone()?;
        let (has_reported, gone) = (self.has_reported.clone(), self.gone.clone());
        let watching = move || {
            while poll(&mut [PollFd::new(&channel, PollFlags::HUP)], None) == Err(Errno::INTR) {}
            if !has_reported.load(SeqCst) {
                flush_log();
                std::process::exit(1);
            }
            gone.cancel();
        };
        std::thread::Builder::new().spawn(watching).map(drop)
    }
}

/// A hook that a daemon runs inherits the variable too, but not the sockets, and so gets `None`.
fn parse_inheritance(text: &str) -> Option<(&str, BTreeSet<RawFd>)> {
    let (word, numbers) = text.split_once(' ')?;
    let open_socket = |number: &str| {
        let descriptor: RawFd = number.parse().ok()?;
        let file = std::fs::metadata(format!("/dev/fd/{descriptor}")).ok()?;
        file.file_type().is_socket().then_some(descriptor)
    };
    Some((word, numbers.split(' ').map(open_socket).collect::<Option<_>>()?))
}
