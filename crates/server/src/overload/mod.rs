//! What happens when there is more costly work than the processor can do.
//!
//! Costly work is a TLS or QUIC handshake, an oblivious query or a cache miss. Four mechanisms share
//! it out, and each takes from the heaviest source first:
//!
//! 1. Each worker's `scheduler` lets a few milliseconds of it into each turn of its event loop. The
//!    rest waits in a `fair_queue`, and is refused if it would wait longer than `max-lag`.
//! 2. `batching` makes fewer system calls for the connections whose work is waiting.
//! 3. Refusing costs time too, so `flood` closes some connections of a source that keeps being
//!    refused, and lets them back as room appears.
//! 4. Work that waits for another server costs a slot and not the processor. `in_flight` keeps
//!    some slots free for the sources that hold few.

mod batching;
mod fair_queue;
mod flood;
mod in_flight;
mod scheduler;

pub(crate) use batching::Batching;
pub(crate) use fair_queue::FlowId;
pub(crate) use flood::FloodControl;
pub use in_flight::{InFlight, Permit};
pub(crate) use scheduler::{Scheduler, Ticket, Turns, Work};

/// The server has no room for this work now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too many queries are waiting")]
pub struct Overloaded;
