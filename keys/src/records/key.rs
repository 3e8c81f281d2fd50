//! A service key's versions, wrapped under the key of its policy.

use oblique_credentials::Blob;
use oblique_odoh::{Protocol, PublicKey};
use serde::{Deserialize, Serialize};

use super::manifest::{Grant, Schedule};
use crate::crypto::{self, CryptoError};
use crate::key_kind::{Kind, Purpose, odoh_keys};

/// A service key's versions, wrapped under the key of its policy.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct KeyRecord {
    pub(crate) name: String,
    pub(crate) purpose: Purpose,
    pub(crate) policy: String,
    /// Grows with each step of rotation.
    pub(crate) serial: u64,
    /// The newest comes first.
    pub versions: Vec<Version>,
}

/// One version of a service key.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Version {
    /// The fingerprint of its public half.
    pub id: String,
    /// Its algorithm.
    pub kind: Kind,
    /// The Unix time at which it was made.
    pub created: u64,
    /// When clients were first given it. It is `None` while it waits for its time and its holders.
    pub published: Option<u64>,
    /// An ODoH key list of every suite, a SubjectPublicKeyInfo, or a seed's hash.
    pub(crate) public: Blob,
    /// For an ODoH key, the OHTTP key list of every suite. Older programs make versions without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ohttp: Option<Blob>,
    wrapped: Blob,
    /// Whether a machine that may no longer hold it could have learnt it. Its certificates are
    /// then to be revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_exposed: bool,
}

impl Version {
    /// Returns the public keys for one protocol, if this is an ODoH key that has them.
    pub(crate) fn oblivious_keys(&self, protocol: Protocol) -> Option<Vec<PublicKey>> {
        let list = match protocol {
            Protocol::Odoh => &self.public,
            Protocol::Ohttp => self.ohttp.as_ref()?,
        };
        protocol.parse_keys(list).ok()
    }
}

/// The next thing to do to a key that rotates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum RotationStep {
    /// Make a version, which holders open and clients do not yet use.
    Add,
    /// Give it to clients, since every live holder has it.
    Publish,
    /// Give it to clients although some live holder lacks it.
    PublishLate,
    /// Drop the versions whose overlap has ended.
    Erase,
}

impl KeyRecord {
    /// Makes a record with no version yet.
    pub(crate) fn new(name: &str, grant: &Grant) -> Self {
        Self {
            name: name.to_owned(),
            purpose: grant.purpose,
            policy: grant.policy.clone(),
            serial: 1,
            versions: Vec::new(),
        }
    }

    /// Returns the version that clients are given.
    pub fn current(&self) -> Option<&Version> {
        self.versions.iter().find(|version| version.published.is_some())
    }

    /// Returns the version that is to follow the current one, if it has been made.
    pub(crate) fn pending(&self) -> Option<&Version> {
        self.versions.first().filter(|newest| newest.published.is_none())
    }

    /// Returns whether that is the id of the current version.
    pub fn is_current(&self, version_id: &str) -> bool {
        self.current().is_some_and(|current| current.id == version_id)
    }

    pub(crate) fn version_with(&self, public_key: &[u8]) -> Option<&Version> {
        self.versions.iter().find(|version| *version.public == *public_key)
    }

    /// Puts `secret` first, unpublished and wrapped under `policy_key`, and returns its version.
    pub(crate) fn add(
        &mut self,
        secret: &Blob,
        policy_key: &Blob,
        created: u64,
    ) -> Result<&mut Version, CryptoError> {
        let (kind, public) = self.purpose.describe(secret)?;
        let id = crypto::fingerprint(&public);
        let wrapped = crypto::wrap(policy_key, secret, &self.wrapping_context(&id))?;
        let family = (kind == Kind::Odoh).then(|| odoh_keys(secret)).transpose()?;
        let ohttp = family
            .map(|family| Protocol::Ohttp.encode_keys(&family.public_keys(Protocol::Ohttp)).into());
        self.versions.retain(|version| version.id != id);
        let version = Version {
            id,
            kind,
            created,
            published: None,
            public,
            ohttp,
            wrapped,
            is_exposed: false,
        };
        self.versions.insert(0, version);
        Ok(&mut self.versions[0])
    }

    pub(crate) fn open(&self, version: &Version, policy_seed: &Blob) -> Result<Blob, CryptoError> {
        crypto::unwrap(policy_seed, &version.wrapped, &self.wrapping_context(&version.id))
    }

    /// Returns the versions that are still accepted. The current one always is.
    pub(crate) fn unexpired(&self, schedule: Option<Schedule>, now: u64) -> &[Version] {
        let Some(Schedule { overlap, .. }) = schedule else { return &self.versions };
        let has_outlasted_overlap = |version: &Version| {
            version.published.is_some_and(|published| published.saturating_add(overlap) <= now)
        };
        match self.versions.iter().position(has_outlasted_overlap) {
            Some(last) => &self.versions[..=last],
            None => &self.versions,
        }
    }

    /// Returns the Unix time at which the current version is due to be replaced.
    pub(crate) fn due_at(&self, schedule: Option<Schedule>) -> Option<u64> {
        let schedule = schedule?;
        let due = self.current()?.published?.saturating_add(schedule.every);
        // A version that was made late still gets its whole notice, unless it has missed that time
        // altogether, and so has no clients left to warn.
        let notice = self.notice(schedule);
        let made = self.pending().map(|next| next.created);
        let made = made.filter(|made| *made < due.saturating_add(notice));
        Some(made.map_or(due, |made| due.max(made.saturating_add(notice))))
    }

    /// Returns for how many seconds a version is announced before it takes over.
    fn notice(&self, schedule: Schedule) -> u64 {
        match self.purpose {
            Purpose::Odoh => schedule.rotation().notice(),
            _ => 0,
        }
    }

    /// Returns the step of rotation that is due, if one is.
    pub(crate) fn next_step(
        &self,
        schedule: Schedule,
        now: u64,
        all_holders_have: impl Fn(&str) -> bool,
    ) -> Option<RotationStep> {
        let due = self.due_at(Some(schedule)).unwrap_or(0);
        let ready = self.pending().filter(|_| now >= due);
        if ready.is_some_and(|next| all_holders_have(&next.id)) {
            Some(RotationStep::Publish)
        } else if ready.is_some_and(|next| now >= next.created.saturating_add(schedule.deadline)) {
            Some(RotationStep::PublishLate)
        } else if self.unexpired(Some(schedule), now).len() < self.versions.len() {
            Some(RotationStep::Erase)
        } else if self.pending().is_none() && now >= due.saturating_sub(self.notice(schedule)) {
            Some(RotationStep::Add)
        } else {
            None
        }
    }

    /// Binds a wrapped version to its place, so that it cannot be moved to another key.
    fn wrapping_context(&self, id: &str) -> String {
        format!("{}\0{:?}\0{}\0{id}", self.name, self.purpose, self.policy)
    }
}

/// The right to rotate one key, for a while.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Lease {
    pub(crate) expires: u64,
}

impl Lease {
    pub(crate) fn name(key: &str) -> String {
        format!("lease.{key}")
    }
}

/// Returns the name of the record through which a fleet shares its ACME orders for `key`.
pub(crate) fn issuance_name(key: &str) -> String {
    format!("acme.{key}")
}

/// Room for the longest overlap, the current version and a pending one.
pub(crate) const MAX_VERSIONS: usize = 18;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_announced_then_published_and_the_old_one_erased() {
        let schedule = Schedule { every: 100, overlap: 20, deadline: 5 };
        let grant = Grant {
            purpose: Purpose::Odoh,
            policy: String::new(),
            epoch: 1,
            remote_signing: true,
            rotation: Some(schedule),
        };
        let seed = || crypto::random_seed().unwrap();
        let policy_key = crypto::wrapping_key(&seed());
        let step = |record: &KeyRecord, now, is_held| record.next_step(schedule, now, |_| is_held);

        let mut record = KeyRecord::new("k", &grant);
        record.add(&seed(), &policy_key, 0).unwrap().published = Some(0);
        assert_eq!(step(&record, 79, true), None);
        assert_eq!(step(&record, 80, true), Some(RotationStep::Add));
        for (made, published) in [(80, 100), (119, 139), (120, 100)] {
            let mut record = record.clone();
            record.add(&seed(), &policy_key, made).unwrap();
            assert_eq!(record.due_at(Some(schedule)), Some(published));
        }

        record.add(&seed(), &policy_key, 80).unwrap();
        assert_eq!(record.current().unwrap().created, 0);
        let unexpired = record.unexpired(Some(schedule), u64::MAX);
        assert_eq!(unexpired.len(), 2, "with nobody rotating, nothing expires");
        assert_eq!(step(&record, 99, true), None);
        assert_eq!(step(&record, 100, true), Some(RotationStep::Publish));
        assert_eq!(step(&record, 100, false), Some(RotationStep::PublishLate));
        record.versions[0].created = 130;
        assert_eq!(step(&record, 134, false), None);
        assert_eq!(step(&record, 135, false), Some(RotationStep::PublishLate));

        record.versions[0].published = Some(101);
        assert_eq!(step(&record, 120, true), None);
        assert_eq!(step(&record, 121, true), Some(RotationStep::Erase));
    }
}
