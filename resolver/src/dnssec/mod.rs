//! DNSSEC validation (RFC 4033 to 4035, 5155 and 6840), over links from any upstream.
//!
//! [`Validator`] judges a link. For that, `trust` builds the chain from an anchor down to the keys
//! of the link's zone, `signature` checks signatures, and `denial` checks proofs of absence.

mod aggressive;
mod anchors;
mod denial;
mod early_keys;
mod entry_points;
mod keys;
mod rollover;
mod rollover_file;
mod rule_zones;
mod sentinel;
mod signature;
mod trust;
mod validator;
mod zonemd;

pub use anchors::NegativeAnchor;
pub(crate) use anchors::{Anchors, Coverage};
pub(crate) use entry_points::EntryPoints;
pub(crate) use rule_zones::RuleZones;
pub(crate) use sentinel::check_sentinel;
pub(crate) use trust::SavedTrust;
pub(crate) use validator::{Security, Validator};
pub(crate) use zonemd::{check_fetched_root_zone, load_root_zone};
