//! The vault itself: it opens the keys that this machine's attributes allow, and uses them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use arc_swap::ArcSwap;
use oblique_abe::AttributeKey;
use oblique_credentials::Blob;
use oblique_credentials::acme::Revocation;
use oblique_odoh::{AnswerSealer, KeyFamily, Protocol};
use oblique_service::unix_time;
use oblique_tls::pem::CertificateInfo;
use parking_lot::Mutex;
use rustls::sign::SigningKey;
use serde::Serialize;

use super::error::VaultError;
use super::machine_file::MachineFile;
use super::protocol::{Heartbeat, OpenError, Reply, Request, SignRequest};
use super::transcript;
use crate::crypto::{self, CryptoError};
use crate::key_kind::{Purpose, certificate_request, odoh_keys, signing_key};
use crate::records::{
    Holdings, IssuedKey, KeyRecord, Lease, MAX_VERSIONS, PolicyKey, Records, Registration,
    RotationStep, Signed, Version, View, issuance_name,
};

pub(crate) struct Vault {
    machine: MachineFile,
    state: Mutex<State>,
    /// The versions of each key, the newest first. They are outside the lock, so that loading new
    /// records delays no query.
    open_keys: ArcSwap<BTreeMap<String, Vec<OpenVersion>>>,
}

struct State {
    view: View,
    /// Policy seeds by their ciphertexts, so that the slow decryption runs once for each.
    policy_seeds: PolicySeeds,
    holdings: Holdings,
    last_registration: u64,
}

type PolicySeeds = HashMap<Vec<u8>, Blob>;

struct OpenVersion {
    id: String,
    secret: Secret,
}

enum Secret {
    Odoh(KeyFamily),
    Tls {
        key: Arc<dyn SigningKey>,
        der: Blob,
    },
    /// An ECH or ticket key, which is the only kind that leaves the vault.
    Seed(Blob),
}

impl Vault {
    pub(crate) fn new(machine: MachineFile) -> Self {
        let state = State {
            view: machine.identity.new_view(),
            policy_seeds: HashMap::new(),
            holdings: Holdings::default(),
            last_registration: 0,
        };
        Self { machine, state: Mutex::new(state), open_keys: ArcSwap::default() }
    }

    pub(crate) fn open_query(
        &self,
        key: &str,
        protocol: Protocol,
        sealed: &[u8],
    ) -> Result<AnswerSealer, OpenError> {
        let open_keys = self.open_keys.load();
        let versions = open_keys.get(key).ok_or(OpenError::Unavailable)?;
        let families = versions.iter().filter_map(|version| match &version.secret {
            Secret::Odoh(family) => Some(family),
            Secret::Tls { .. } | Secret::Seed(_) => None,
        });
        KeyFamily::open(families, protocol, sealed).map_err(|error| match error {
            oblique_odoh::Error::UnknownKey => OpenError::UnknownKey,
            _ => OpenError::Malformed,
        })
    }

    pub(crate) fn sign(&self, request: &SignRequest) -> Result<Blob, VaultError> {
        if !transcript::is_server_handshake(&request.message) {
            return Err(VaultError::NotAHandshake);
        }
        let (key, _) = self.tls_key(&request.key, Some(&request.version))?;
        let signer = key.choose_scheme(&[request.scheme.into()]).ok_or(VaultError::NotHeld)?;
        Ok(signer.sign(&request.message).map_err(CryptoError::from)?.into())
    }

    pub(crate) fn call(&self, request: Request) -> Result<Reply, VaultError> {
        match request {
            Request::Identity => Ok(Reply::Identity(self.machine.identity.clone())),
            Request::Load(records) => Ok(Reply::Holdings(self.load(&records))),
            Request::Sign(request) => self.sign(&request).map(Reply::Signature),
            Request::Register(heartbeat) => self.register(heartbeat),
            Request::Lease { key, expires } => self.signed(&Lease::name(&key), &Lease { expires }),
            Request::Rotate { key, step } => self.rotate(&key, step),
            Request::Seeds { key } => Ok(Reply::Seeds(self.seeds(&key))),
            Request::Csr { key, domains } => {
                let (_, der) = self.tls_key(&key, None)?;
                Ok(Reply::Signature(certificate_request(&der, &domains)?.der()[..].into()))
            }
            Request::Revoke { key, revocation } => self.sign_revocation(&key, &revocation),
            Request::Issuance { key, issuance } => self.signed(&issuance_name(&key), &issuance),
        }
    }

    fn load(&self, records: &Records) -> Holdings {
        let state = &mut *self.state.lock();
        state.view.update(records);
        let view = &state.view;
        let attribute_keys = self.attribute_keys(view);

        let known_seeds = std::mem::take(&mut state.policy_seeds);
        let mut seeds_by_policy = HashMap::new();
        for (policy, key) in &view.manifest.policies {
            if let Some((ciphertext, seed)) = open_policy_key(key, &attribute_keys, &known_seeds) {
                state.policy_seeds.insert(ciphertext, seed.clone());
                seeds_by_policy.insert(policy, seed);
            }
        }

        let mut open_keys = BTreeMap::new();
        let generation = attribute_keys.keys().last().copied().unwrap_or(0);
        state.holdings = Holdings { generation, keys: BTreeMap::new() };
        for (name, record) in &view.keys {
            let Some(seed) = seeds_by_policy.get(&record.policy) else { continue };
            let unexpired = record.unexpired(view.manifest.keys[name].rotation, unix_time());
            let versions: Vec<OpenVersion> =
                unexpired.iter().filter_map(|one| open_version(record, one, seed).ok()).collect();
            if !versions.is_empty() {
                let ids = versions.iter().map(|version| version.id.clone()).collect();
                state.holdings.keys.insert(name.clone(), ids);
                open_keys.insert(name.clone(), versions);
            }
        }
        self.open_keys.store(Arc::new(open_keys));
        state.holdings.clone()
    }

    /// Returns this machine's attribute keys, by generation.
    fn attribute_keys(&self, view: &View) -> BTreeMap<u64, AttributeKey> {
        let mut keys = BTreeMap::new();
        for (&generation, issued) in &view.attribute_keys {
            let context = IssuedKey::name(&self.machine.identity.name, generation);
            if let Ok(bytes) =
                crypto::unwrap(&self.machine.wrapping_seed, &issued.wrapped, &context)
                && let Ok(key) = AttributeKey::from_bytes(&bytes)
            {
                keys.insert(generation, key);
            }
        }
        keys
    }

    /// Returns that version of a TLS key, or else its newest, both parsed and in DER.
    fn tls_key(
        &self,
        key: &str,
        version: Option<&str>,
    ) -> Result<(Arc<dyn SigningKey>, Blob), VaultError> {
        let open_keys = self.open_keys.load();
        let mut versions = open_keys.get(key).into_iter().flatten();
        let found = versions.find(|open| version.is_none_or(|id| open.id == id));
        match found.map(|open| &open.secret) {
            Some(Secret::Tls { key, der }) => Ok((key.clone(), der.clone())),
            _ => Err(VaultError::NotHeld),
        }
    }

    /// A compromised network process must not be able to revoke the certificate in use.
    fn sign_revocation(&self, key: &str, revocation: &Revocation) -> Result<Reply, VaultError> {
        let certificate = CertificateInfo::parse(&revocation.certificate[..].into());
        let public_key = certificate.map_err(|_| VaultError::NotExposed)?.public_key;
        let state = self.state.lock();
        let version = state.view.keys.get(key).and_then(|record| record.version_with(&public_key));
        let exposed = version.filter(|version| version.is_exposed).ok_or(VaultError::NotExposed)?;
        let (_, der) = self.tls_key(key, Some(&exposed.id))?;
        Ok(Reply::Signature(revocation.sign(&der)?.into_bytes().into()))
    }

    fn seeds(&self, key: &str) -> BTreeMap<String, Blob> {
        let mut seeds = BTreeMap::new();
        for version in self.open_keys.load().get(key).into_iter().flatten() {
            if let Secret::Seed(seed) = &version.secret {
                seeds.insert(version.id.clone(), seed.clone());
            }
        }
        seeds
    }

    fn register(&self, heartbeat: Heartbeat) -> Result<Reply, VaultError> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut state = self.state.lock();
        // Others refuse a serial that goes back, as it would once a fast clock is put right.
        let last_serial = state.last_registration.max(heartbeat.last_serial);
        state.last_registration = last_serial.saturating_add(1).max(now.as_millis() as u64);
        let registration = Registration {
            serial: state.last_registration,
            address: heartbeat.address,
            holdings: state.holdings.clone(),
            round_trips_ms: heartbeat.round_trips_ms,
            time: Some(now.as_secs()),
            usage: Some(heartbeat.usage),
        };
        self.signed(&Registration::name(&self.machine.identity.name), &registration)
    }

    /// The caller chooses when to rotate, but never sees or chooses the key.
    fn rotate(&self, key: &str, step: RotationStep) -> Result<Reply, VaultError> {
        let state = self.state.lock();
        if !state.holdings.keys.contains_key(key) {
            return Err(VaultError::NotHeld);
        }
        // A key is held only if the view has its grant, its policy and its record.
        let grant = &state.view.manifest.keys[key];
        let policy_key = &state.view.manifest.policies[&grant.policy].wrapping_key;
        let mut record = state.view.keys[key].clone();
        if grant.rotation.is_none() {
            return Err(VaultError::NotRotatable);
        }

        let now = unix_time();
        record.serial = record.serial.checked_add(1).ok_or(VaultError::NotRotatable)?;
        record.versions.truncate(record.unexpired(grant.rotation, now).len());
        match (step, record.versions[0].published) {
            (RotationStep::Add, Some(_)) => {
                record.add(&crypto::random_seed()?, policy_key, now)?;
            }
            (RotationStep::Publish | RotationStep::PublishLate, None) => {
                record.versions[0].published = Some(now);
            }
            _ => {}
        }
        record.versions.truncate(MAX_VERSIONS);
        self.signed(&grant.record_name(key), &record)
    }

    fn signed(&self, name: &str, body: &impl Serialize) -> Result<Reply, VaultError> {
        let signer = Some(self.machine.identity.name.as_str());
        Ok(Reply::Record(Signed::write(name, body, signer, &self.machine.signing_seed)?))
    }
}

/// Returns a policy's seed and the ciphertext that gave it, trying the latest generation first.
fn open_policy_key(
    policy_key: &PolicyKey,
    attribute_keys: &BTreeMap<u64, AttributeKey>,
    known_seeds: &PolicySeeds,
) -> Option<(Vec<u8>, Blob)> {
    attribute_keys.iter().rev().find_map(|(generation, attribute_key)| {
        let ciphertext = policy_key.ciphertexts.get(generation)?.to_vec();
        let seed = match known_seeds.get(&ciphertext) {
            Some(seed) => seed.clone(),
            None => attribute_key.decrypt(&ciphertext).ok()?.into(),
        };
        Some((ciphertext, seed))
    })
}

fn open_version(
    record: &KeyRecord,
    version: &Version,
    policy_seed: &Blob,
) -> Result<OpenVersion, CryptoError> {
    let bytes = record.open(version, policy_seed)?;
    let secret = match record.purpose {
        Purpose::Odoh => Secret::Odoh(odoh_keys(&bytes)?),
        Purpose::Tls => Secret::Tls { key: signing_key(&bytes)?, der: bytes },
        Purpose::Ech | Purpose::Tickets => Secret::Seed(bytes),
    };
    Ok(OpenVersion { id: version.id.clone(), secret })
}
