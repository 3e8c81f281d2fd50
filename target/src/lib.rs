//! The target: opens oblivious queries and resolves them, and serves DoH and DoT too.

mod config;
mod daemon;
mod odoh;
mod ring;
mod web;

pub use daemon::Args;
