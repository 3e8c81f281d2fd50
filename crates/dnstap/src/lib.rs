//! Writes clients' queries and their replies in the dnstap format, to a file or a Unix socket.
//!
//! Read [`Tap`] first. Recording an [`Exchange`] only appends to a bounded buffer, which a task of
//! its own writes out, so a reader that is slow or absent never delays an answer.

mod frames;
mod message;
mod output;
pub mod schema;
mod tap;

pub use message::{Exchange, SocketProtocol};
pub use output::Destination;
pub use tap::{Settings, Tap};
