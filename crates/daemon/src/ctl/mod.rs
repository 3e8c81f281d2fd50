//! `oblique ctl`: commands for a running daemon, over a Unix socket.
//!
//! Every daemon takes a `SharedCommand`. Any other command is a variant of its role's own
//! [`Daemon::Command`](crate::Daemon::Command). The daemon makes both the text and the JSON of the
//! [`Reply`].
//!
//! On the socket, the client sends one line of JSON, and the daemon replies with one and closes.
//! Only the daemon's user and root can connect, since the socket has mode 0600.

mod channel;
mod client;
mod clients;
mod command;
mod place;
mod socket;

pub use channel::Controller;
pub(crate) use channel::{Call, channel};
pub use client::{Args, ask_status, run};
pub(crate) use clients::deny;
pub use clients::top_clients;
pub(crate) use command::{Command, REPLACED, SharedCommand};
pub use command::{Removed, Reply, Sample, TargetDenial};
pub use place::{Place, candidates};
pub(crate) use socket::{Socket, SocketFile};

pub(crate) fn no_such_command<D: crate::Daemon>() -> String {
    format!("the {} has no such command", D::ROLE)
}
