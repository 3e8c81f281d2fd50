//! The target's keys for sealed queries: one that rotates, and perhaps one that clients may pin.

use std::sync::Arc;

use arc_swap::ArcSwap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::StatusCode;
use oblique_credentials::{
    ActiveCredentials, CredentialsError, Fleet, KeyRing, ListedKeys, SealedQuery, SeedListener,
};
use oblique_odoh::{AnswerSealer, KeyFamily, Protocol, Suite};
use oblique_server::Doh;
use oblique_service::{Failure, Shutdown};
use oblique_tls::Seed;

use super::answer::answer;
use crate::config::Config;

/// Where the keys will come from.
pub(crate) struct KeyPlan {
    rotating: KeySource,
    pinned: Option<KeySource>,
    has_gateway: bool,
}

enum KeySource {
    /// A file in the state folder, or a shared secret.
    Own(Box<KeyRing>),
    /// The fleet's key of that name.
    Wrapped(String),
}

/// The keys in use.
pub(crate) struct Keys {
    rotating: Key,
    pinned: Option<Key>,
    has_gateway: bool,
}

enum Key {
    Own {
        /// The published version comes first, and then those that are still accepted.
        versions: Families,
        /// The version that is announced beside it, most often the one that will follow.
        next: Families,
        ring: Arc<KeyRing>,
    },
    Wrapped(Arc<dyn Fleet>, String),
}

type Families = Arc<ArcSwap<Vec<KeyFamily>>>;

impl KeyPlan {
    pub(crate) fn load(config: &Config) -> Result<Self, Failure> {
        let wrapped = config.keys.clone().map(|fleet| fleet.keys).unwrap_or_default();
        if wrapped.odoh.is_some() && config.odoh.is_some() {
            return Err(Failure::new(
                "[odoh] does not apply to a wrapped key, whose schedule the authority sets",
            ));
        }
        if wrapped.pinned.is_some() && config.pinned_key {
            return Err(Failure::new("give pinned-key or [keys] pinned, not both"));
        }
        let odoh = config.odoh.clone().unwrap_or_default();
        if odoh.shared_secret.is_some() && config.pinned_key {
            return Err(Failure::new(
                "give pinned-key or [odoh] shared-secret, not both: each machine would make a \
                 pinned key of its own, and only a fleet can share one",
            ));
        }

        let own = |file, rotation| {
            let path = config.key_tables().state_dir()?.join(file);
            Ok::<_, Failure>(KeySource::Own(KeyRing::load(path, rotation)?.into()))
        };
        let rotating = match (wrapped.odoh, &odoh.shared_secret) {
            (Some(name), _) => KeySource::Wrapped(name),
            (None, Some(file)) => KeySource::Own(KeyRing::shared(file, odoh.rotation())?.into()),
            (None, None) => own("odoh-keys.json", Some(odoh.rotation()))?,
        };
        let pinned = match wrapped.pinned {
            Some(name) => Some(KeySource::Wrapped(name)),
            None if config.pinned_key => Some(own("odoh-pinned-key.json", None)?),
            None => None,
        };
        Ok(Self { rotating, pinned, has_gateway: config.has_gateway() })
    }

    pub(crate) fn start(
        self,
        credentials: &ActiveCredentials,
        shutdown: &Shutdown,
    ) -> Result<Keys, Failure> {
        let rotating = self.rotating.start(credentials, shutdown)?;
        let pinned = self.pinned.map(|source| source.start(credentials, shutdown)).transpose()?;
        let keys = Keys { rotating, pinned, has_gateway: self.has_gateway };
        keys.log_pinned();
        Ok(keys)
    }
}

impl KeySource {
    fn start(self, credentials: &ActiveCredentials, shutdown: &Shutdown) -> Result<Key, Failure> {
        let ring = match self {
            Self::Own(ring) => *ring,
            Self::Wrapped(name) => {
                let fleet = credentials.fleet.clone().ok_or(CredentialsError::NoFleet)?;
                return Ok(Key::Wrapped(fleet, name));
            }
        };
        let (versions, next) = (Families::default(), Families::default());
        let deriving = |families: Families| -> SeedListener {
            Box::new(move |seeds: &[Seed]| {
                let derived = seeds.iter().filter_map(|seed| KeyFamily::derive(seed).ok());
                families.store(Arc::new(derived.collect()));
            })
        };
        let ring = ring.giving_notice(deriving(next.clone()));
        let ring = credentials.keep_rotating(ring, deriving(versions.clone()), shutdown)?;
        Ok(Key::Own { versions, next, ring })
    }
}

impl Keys {
    /// Returns whether queries of that protocol are taken.
    pub(crate) fn serve(&self, protocol: Protocol) -> bool {
        !protocol.uses_gateway() || self.has_gateway
    }

    /// Takes up a shared secret that has changed. All else of the keys waits for a restart.
    pub(crate) fn reload(&self, plan: KeyPlan) {
        if let (Key::Own { ring, .. }, KeySource::Own(newer)) = (&self.rotating, plan.rotating) {
            ring.reload(*newer);
        }
    }

    fn log_pinned(&self) {
        let Some(pinned) = &self.pinned else { return };
        for protocol in Protocol::ALL.into_iter().filter(|protocol| self.serve(*protocol)) {
            for suite in [Suite::MANDATORY, Suite::POST_QUANTUM] {
                if let Some(list) = pinned.list(protocol, suite) {
                    let key = BASE64_STANDARD.encode(protocol.encode_keys(&list.current));
                    // The fields differ, so that a script which looks for one never finds the other.
                    match protocol {
                        Protocol::Odoh => {
                            tracing::info!(%suite, key, "clients may pin this ODoH key")
                        }
                        Protocol::Ohttp => {
                            tracing::info!(%suite, mode = "ohttp", key, "clients may pin this OHTTP key")
                        }
                    }
                }
            }
        }
    }

    /// Returns the published keys of a suite.
    pub(crate) fn list(&self, protocol: Protocol, suite: Suite) -> Option<ListedKeys> {
        self.rotating.list(protocol, suite)
    }

    /// Returns the key list for the HTTPS record. It has the next key too, since caches of DNS would
    /// otherwise lack that key when it takes over.
    pub(crate) fn record_list(&self, protocol: Protocol) -> Option<Vec<u8>> {
        let list = self.list(protocol, Suite::MANDATORY).filter(|_| self.serve(protocol))?;
        Some(protocol.encode_keys(&[list.current, list.next].concat()))
    }

    /// Returns the sealed answer to a sealed query, or the status with which to refuse it.
    pub(crate) async fn answer(
        &self,
        doh: &Doh,
        query: SealedQuery<'_>,
    ) -> Result<Bytes, StatusCode> {
        match (self.rotating.answer(doh, query).await, &self.pinned) {
            (Err(UNKNOWN_KEY), Some(pinned)) => Box::pin(pinned.answer(doh, query)).await,
            (outcome, _) => outcome,
        }
    }
}

impl Key {
    /// The list holds one key alone, because some clients refuse a list that has a suite which they
    /// lack, and others pick from it at random.
    fn list(&self, protocol: Protocol, suite: Suite) -> Option<ListedKeys> {
        let mut list = match self {
            Self::Own { versions, next, ring } => ListedKeys {
                current: versions.load().first()?.public_keys(protocol),
                next: next.load().iter().flat_map(|next| next.public_keys(protocol)).collect(),
                max_age: ring.max_age(),
            },
            Self::Wrapped(fleet, name) => fleet.oblivious_keys(name, protocol)?,
        };
        list.current.retain(|key| key.suite() == suite);
        list.next.retain(|key| key.suite() == suite);
        Some(list)
    }

    async fn answer(&self, doh: &Doh, query: SealedQuery<'_>) -> Result<Bytes, StatusCode> {
        let SealedQuery { protocol, sealed, view_path, client } = query;
        match self {
            Self::Own { versions, next, .. } => {
                // A key joins `versions` before it leaves `next`, so this order cannot miss it.
                let sealer =
                    open(next.load().iter().chain(versions.load().iter()), protocol, sealed)?;
                answer(doh, sealer, view_path, client).await
            }
            Self::Wrapped(fleet, name) => fleet.answer_sealed(name, query).await,
        }
    }
}

fn open<'a>(
    versions: impl Iterator<Item = &'a KeyFamily>,
    protocol: Protocol,
    sealed: &[u8],
) -> Result<AnswerSealer, StatusCode> {
    KeyFamily::open(versions, protocol, sealed).map_err(|error| match error {
        oblique_odoh::Error::UnknownKey => UNKNOWN_KEY,
        _ => StatusCode::BAD_REQUEST,
    })
}

/// RFC 9230, section 8.
pub(crate) const UNKNOWN_KEY: StatusCode = StatusCode::UNAUTHORIZED;
