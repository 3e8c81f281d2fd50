//! The proxy: relays sealed queries that it cannot read, and hides who sent them.

mod daemon;
mod key_lists;
mod relay;
mod request;
mod status;
mod targets;
mod tunnel;

pub use daemon::Args;
