//! The asking side of Oblivious DoH and of DoH over Oblivious HTTP.
//!
//! Read these first:
//!
//! - A [`Route`] sends sealed queries through one proxy to one target.
//! - [`key_trust`] decides which of the target's keys may be used. It does no I/O.
//! - A [`KeyFetcher`] gathers the evidence that those decisions need.

mod error;
mod key_fetcher;
pub mod key_trust;
pub mod messages;
mod metrics;
mod own_list;
mod path;
mod route;

pub use error::{Cause, Hop, RouteError};
pub use key_fetcher::{Carrier, KeyFetcher, KeyRecords, KeySource};
pub use path::Path;
pub use route::{Route, Timings};

/// How often a gateway may redirect one request.
pub const MAX_REDIRECTS: usize = 3;
