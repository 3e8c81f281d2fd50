//! The proxy: relays sealed queries that it cannot read, and hides who sent them.

mod config;
mod daemon;
mod front;
mod key_lists;
mod relay;
mod request;
mod status;
mod targets;
mod tunnel;

pub use daemon::Args;
