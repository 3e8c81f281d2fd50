//! The [`Resolver`] itself: the way of a question from a client to the cache, and on to a lookup.
//!
//! `front` is the hot path. `control` and `status` serve the operator, and `handover` keeps the
//! caches warm across a reload or a restart.

mod basis;
mod control;
mod feeds;
mod front;
mod handover;
mod setup;
mod status;
mod top_zones;
mod way_out;

pub use control::ResolverRules;
pub use front::Resolver;
pub use handover::CacheHandover;
pub use top_zones::ZoneCount;
pub use way_out::WayOut;
