//! What the operator does to lookups and their answers: blocks, limits, filters and DNS64.

mod dns64;
mod miss_limits;
mod rebinding;
mod rpz;

pub(crate) use dns64::Dns64;
pub use miss_limits::MissLimit;
pub(crate) use miss_limits::MissLimits;
pub(crate) use rebinding::RebindingFilter;
pub(crate) use rpz::{Citation, PolicySet, PolicyZones, Verdict};
