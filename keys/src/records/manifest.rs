//! The one record in which the authority describes the whole fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use oblique_abe::{Attributes, Policy};
use oblique_credentials::{Blob, Rotation};
use serde::{Deserialize, Serialize};

use crate::key_kind::Purpose;

/// All that the authority vouches for. One write replaces it, so no change is ever half made.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Manifest {
    /// The number of the change that made it.
    pub serial: u64,
    /// The generations of attribute keys that are in use: at most two, the latest last.
    pub generations: Vec<u64>,
    /// The enrolled machines, by name.
    pub machines: BTreeMap<String, Machine>,
    /// The key of each policy, by the policy's text.
    pub(crate) policies: BTreeMap<String, PolicyKey>,
    /// The service keys, by name.
    pub keys: BTreeMap<String, Grant>,
    /// For each name that was ever removed, the verifying key that it last had.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) former_machines: BTreeMap<String, Blob>,
    /// The latest of the manifests that this one follows from. They let a machine refuse the work
    /// of an old copy of the authority, which would undo the changes that the copy lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ancestors: Vec<ManifestId>,
}

impl Manifest {
    pub(crate) const NAME: &str = "manifest";

    /// Returns the latest generation.
    pub fn generation(&self) -> u64 {
        self.generations.last().copied().unwrap_or(0)
    }

    /// Returns the terms of the key of that name.
    pub fn grant(&self, key: &str) -> Result<&Grant, UnknownName> {
        self.keys.get(key).ok_or_else(|| UnknownName::new("key", key, &self.keys))
    }

    /// Returns the machine of that name.
    pub fn machine(&self, name: &str) -> Result<&Machine, UnknownName> {
        self.machines.get(name).ok_or_else(|| UnknownName::new("machine", name, &self.machines))
    }

    /// Returns the machines whose attributes satisfy `policy`.
    pub fn holders(&self, policy: &str) -> Vec<&str> {
        let Ok(policy) = policy.parse::<Policy>() else { return Vec::new() };
        let satisfies = |(_, machine): &(_, &Machine)| policy.holds_for(&machine.attributes);
        self.machines.iter().filter(satisfies).map(|(name, _)| name.as_str()).collect()
    }

    /// Returns the machines that can open `key`.
    pub fn holders_of(&self, key: &str) -> Vec<&str> {
        self.keys.get(key).map(|grant| self.holders(&grant.policy)).unwrap_or_default()
    }

    /// Returns whether this manifest was made after `earlier`, and with knowledge of it.
    ///
    /// Where the list of ancestors does not reach back that far, the serial alone decides.
    pub(crate) fn follows_from(&self, earlier: &ManifestId) -> bool {
        let is_listed = self.ancestors.iter().any(|ancestor| ancestor.serial == earlier.serial);
        self.serial > earlier.serial && (!is_listed || self.ancestors.contains(earlier))
    }
}

/// Tells one manifest from any other, even from one with the same serial.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ManifestId {
    /// The manifest's serial.
    pub serial: u64,
    pub(crate) fingerprint: String,
}

/// An enrolled machine.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Machine {
    /// What policies are checked against.
    pub attributes: Attributes,
    /// Its latitude and longitude, for estimates of latency.
    pub(crate) position: Option<(f64, f64)>,
    /// Verifies the records that it signs.
    pub(crate) verifying_key: Blob,
    /// Its attribute keys are wrapped under this.
    pub(crate) wrapping_key: Blob,
    /// The SHA-256 of the public key that it shows in mutual TLS.
    pub(crate) transport_pin: Blob,
}

/// The key under which all the service keys of one policy are wrapped.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct PolicyKey {
    pub(crate) wrapping_key: Blob,
    /// Its seed under attribute-based encryption, by generation.
    pub(crate) ciphertexts: BTreeMap<u64, Blob>,
    /// Its seed wrapped for the authority itself, so that an old backup can catch up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recovery: Option<Blob>,
}

/// The terms of one service key. Unless it is a TLS key, its holders may also write its record.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Grant {
    /// What the key is for.
    pub purpose: Purpose,
    /// Which machines can open it.
    pub policy: String,
    /// Part of its record's name, so that a new record can be in place before it takes effect.
    pub(crate) epoch: u64,
    /// Whether holders of a TLS key sign for other machines.
    pub remote_signing: bool,
    /// When its holders replace it, if they do.
    pub rotation: Option<Schedule>,
}

impl Grant {
    pub(crate) fn record_name(&self, key: &str) -> String {
        format!("key.{key}.{}", self.epoch)
    }

    /// Returns for how many seconds clients may keep the key.
    pub(crate) fn client_max_age(&self) -> u64 {
        Rotation::client_max_age(self.rotation.map(Schedule::rotation))
    }
}

/// When holders replace a key. All times are in seconds.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Schedule {
    /// How long a version is the current one.
    pub every: u64,
    /// How long it is still accepted after that.
    pub overlap: u64,
    /// How long a new version waits for slow holders before it is published anyway.
    pub deadline: u64,
}

impl Schedule {
    /// The deadline unless the operator sets another.
    pub const DEFAULT_DEADLINE: Duration = Duration::from_mins(5);

    /// Drops fractions of a second.
    pub fn new(rotation: Rotation, deadline: Duration) -> Self {
        Self {
            every: rotation.every.as_secs(),
            overlap: rotation.overlap.as_secs(),
            deadline: deadline.as_secs(),
        }
    }

    pub(crate) fn rotation(self) -> Rotation {
        Rotation {
            every: Duration::from_secs(self.every),
            overlap: Duration::from_secs(self.overlap),
        }
    }
}

/// The manifest has no key or machine of that name.
#[derive(Debug, thiserror::Error)]
#[error("there is no {what} `{name}`{hint}")]
pub struct UnknownName {
    what: &'static str,
    name: String,
    hint: String,
}

impl UnknownName {
    fn new<T>(what: &'static str, name: &str, known: &BTreeMap<String, T>) -> Self {
        let nearest = oblique_service::nearest(name, known.keys().map(String::as_str));
        let hint = nearest.map(|right| format!("; did you mean `{right}`?")).unwrap_or_default();
        Self { what, name: name.to_owned(), hint }
    }
}
