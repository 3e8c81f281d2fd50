//! The proxy: it relays sealed queries that it cannot read, and hides who sent them.
//!
//! Read `relay.rs` first: it takes each request, and builds a new one from the sealed body alone.
//! `targets/` decides which targets may be reached, and keeps the one copy of each key list that
//! all clients share. `tunnel.rs` lets a client check that copy against the target's own.

mod config;
mod control;
mod daemon;
mod destination;
mod metrics;
mod relay;
mod response;
mod site;
mod targets;
mod tunnel;

pub use daemon::Args;
