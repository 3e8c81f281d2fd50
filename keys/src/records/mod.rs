//! What a fleet's store holds, and which of it is believed.
//!
//! | Record | Signed by | Holds |
//! |---|---|---|
//! | `manifest` | The authority | The [`Manifest`] |
//! | `key.NAME.EPOCH` | The authority or a holder | A [`KeyRecord`] |
//! | `attributes.MACHINE.GENERATION` | The authority | That machine's attribute key |
//! | `machine.MACHINE` | That machine | Its [`Registration`] |
//! | `lease.NAME` | A holder | The right to rotate the key |
//! | `acme.NAME` | A holder | The state of the key's ACME orders |
//!
//! `view` verifies them. A field that was added after the first release is optional, so that records
//! from then still open.

mod key;
mod machine;
mod manifest;
mod name;
mod signed;
mod view;

pub use key::{KeyRecord, Version};
pub(crate) use key::{Lease, MAX_VERSIONS, RotationStep, issuance_name};
pub(crate) use machine::{HEARTBEAT_SECONDS, IssuedKey};
pub use machine::{Holdings, Registration, Usage};
pub(crate) use manifest::PolicyKey;
pub use manifest::{Grant, Machine, Manifest, ManifestId, Schedule, UnknownName};
pub use name::{InvalidName, checked_name};
pub use signed::Records;
pub(crate) use signed::{Signed, StoreCopy};
pub(crate) use view::{Refusal, View};
