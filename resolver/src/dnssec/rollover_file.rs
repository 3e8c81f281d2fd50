//! The file in which trust anchors keep what they have learnt of their zones' keys.

use std::path::Path;

use oblique_service::FileError;
use oblique_service::files::{self, Stored};
use oblique_wire::Name;
use serde::{Deserialize, Serialize};

/// A key that a zone has added or revoked since its anchor was configured.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TrackedKey {
    /// The data of its DNSKEY record, without the REVOKE flag.
    #[serde(with = "hex")]
    pub(super) dnskey: Vec<u8>,
    pub(super) state: KeyState,
    /// When it entered that state, in Unix seconds.
    pub(super) since: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum KeyState {
    /// It is waiting out the hold-down time.
    Pending,
    Trusted,
    Revoked,
}

/// What is stored for one anchor.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredAnchor {
    pub(super) zone: Name,
    /// The configured DS and DNSKEY records, in hex, from which the keys were learnt.
    pub(super) learnt_from: Vec<String>,
    pub(super) keys: Vec<TrackedKey>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    anchors: Vec<StoredAnchor>,
}

impl Stored for Contents {
    const MODE: u32 = files::PUBLIC;
}

/// There is no file until a zone has changed its keys.
pub(super) fn read(file: &Path) -> Result<Vec<StoredAnchor>, FileError> {
    Ok(files::load::<Contents>(file)?.unwrap_or_default().anchors)
}

/// Replaces what is stored for one zone.
pub(super) fn update(file: &Path, anchor: StoredAnchor) -> Result<(), FileError> {
    files::update(file, |Contents { anchors }| {
        anchors.retain(|other| other.zone != anchor.zone);
        anchors.push(anchor);
    })
}
