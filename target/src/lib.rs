//! The target: opens oblivious queries and resolves them, and serves DoH, DoT and DoQ too.

mod config;
mod daemon;
mod discovery;
mod json;
mod live;
mod odoh;
mod web;

pub use daemon::Args;
