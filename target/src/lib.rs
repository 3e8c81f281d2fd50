//! The target: it opens oblivious queries and resolves them, and serves DoH, DoT and DoQ too.
//!
//! Read `daemon.rs` first, which joins the listeners, the keys and the resolver. `web.rs` routes
//! each HTTP request, and `odoh/` opens the sealed ones, of ODoH and of OHTTP. `views.rs` chooses
//! whose filters a query gets.

mod address_map;
mod config;
mod control;
mod daemon;
mod discovery;
mod dnstap;
mod json;
mod live;
mod odoh;
mod views;
mod web;

pub use control::Command;
pub use daemon::Args;
