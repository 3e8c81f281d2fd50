//! What the operator does to answers: blocks, filters and DNS64.

mod dns64;
mod rebinding;
mod rpz;

pub(crate) use dns64::Dns64;
pub(crate) use rebinding::RebindingFilter;
pub(crate) use rpz::{Citation, PolicySet, PolicyZones, Verdict};
