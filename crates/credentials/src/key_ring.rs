//! Keys that a machine rotates by itself. It keeps them in a file of its own, or derives them from
//! a secret that it shares with others.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use oblique_service::files::{self, Stored};
use oblique_service::metrics::{IntGaugeVec, gauges};
use oblique_service::{FileError, Shutdown, Span, Status, Throttle, format_time, unix_time};
use oblique_tls::Seed;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::shared_secret::{Derived, SharedSecret, SharedSecretError};

/// Takes the seeds of a key that rotates, the current one first.
pub type SeedListener = Box<dyn Fn(&[Seed]) + Send + Sync>;

/// The seeds in one file: the current key, and the replaced keys that are still accepted.
pub struct KeyRing {
    path: PathBuf,
    /// What the file holds, if the seeds are derived and not stored.
    secret: Mutex<Option<SharedSecret>>,
    /// A ring without a rotation keeps its one key for ever.
    rotation: Option<Rotation>,
    /// The newest comes first. Each key was replaced when the one before it was made.
    seeds: Mutex<Vec<StoredSeed>>,
    /// The key that will follow, once it has been announced.
    next: Mutex<Option<StoredSeed>>,
    /// Takes that key, or none. A ring without this announces nothing.
    next_listener: Option<SeedListener>,
    /// Why the last attempt to rotate failed, if it did.
    last_error: Mutex<Option<String>>,
}

impl KeyRing {
    /// Reads the file, if there is one. It writes nothing.
    pub fn load(path: PathBuf, rotation: Option<Rotation>) -> Result<Self, KeyRingError> {
        let ring = Self::empty(path, rotation)?;
        let StoredRing { keys, next } = files::load(&ring.path)?.unwrap_or_default();
        Ok(Self { seeds: keys.into(), next: next.into(), ..ring })
    }

    /// Reads a secret, from which every machine that has it derives the same keys.
    pub fn shared(path: &Path, rotation: Rotation) -> Result<Self, KeyRingError> {
        let ring = Self::empty(path.to_owned(), Some(rotation))?;
        Ok(Self { secret: Some(SharedSecret::load(path, rotation)?).into(), ..ring })
    }

    fn empty(path: PathBuf, rotation: Option<Rotation>) -> Result<Self, KeyRingError> {
        if rotation.is_some_and(|rotation| !rotation.is_within_limits()) {
            return Err(KeyRingError::BadRotation);
        }
        Ok(Self {
            path,
            secret: Mutex::default(),
            rotation,
            seeds: Mutex::default(),
            next: Mutex::default(),
            next_listener: None,
            last_error: Mutex::default(),
        })
    }

    /// Takes up the shared secret that a reload has read, if both rings have one.
    pub fn reload(&self, newer: Self) {
        if let (Some(secret), Some(newer)) = (&mut *self.secret.lock(), newer.secret.into_inner()) {
            *secret = newer;
        }
    }

    /// Makes each key a [`Rotation::notice`] before it takes over, and gives it to `listener`.
    pub fn giving_notice(self, listener: SeedListener) -> Self {
        Self { next_listener: Some(listener), ..self }
    }

    /// Returns the seeds, the current one first.
    pub fn seeds(&self) -> Vec<oblique_tls::Seed> {
        self.seeds.lock().iter().map(|stored| stored.seed.into()).collect()
    }

    /// Returns for how many seconds clients may keep the current key.
    pub fn max_age(&self) -> u64 {
        Rotation::client_max_age(self.rotation)
    }

    /// Makes a key whenever one is due. It calls `listener` now, and after each change.
    pub(crate) fn start(
        self,
        listener: SeedListener,
        shutdown: &Shutdown,
    ) -> Result<Arc<Self>, KeyRingError> {
        // With a key at hand, a full disk must not keep the server from starting.
        if let Err(error) = self.advance(unix_time())
            && self.seeds.lock().is_empty()
        {
            return Err(error);
        }
        self.announce(&listener);
        let ring = Arc::new(self);
        shutdown.spawn_background(ring.clone().keep_rotating(listener));
        Ok(ring)
    }

    pub(crate) fn report(&self, status: &mut Status) {
        let name = self.name();
        let due = self.next_rotation().map(format_time);
        let schedule = due.as_ref().map_or("never replaced".into(), |due| format!("due {due}"));
        let (path, fingerprint) =
            (self.path.display(), self.with_secret(SharedSecret::fingerprint));
        let origin = match &fingerprint {
            Some(fingerprint) => format!("from {path}, fingerprint {fingerprint}"),
            None => format!("in {path}"),
        };
        status.push(
            "keys",
            format_args!("{name}: {origin}; {schedule}"),
            StatusEntry { name: &name, held_here: true, due, fingerprint },
        );
        if let Some(error) = &*self.last_error.lock() {
            status.warn(format_args!("cannot rotate {name}: {error}"));
        }
    }

    async fn keep_rotating(self: Arc<Self>, listener: SeedListener) {
        let warning = Throttle::new();
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            let outcome = self.advance(unix_time());
            *self.last_error.lock() = outcome.as_ref().err().map(ToString::to_string);
            match outcome {
                Ok(true) => self.announce(&listener),
                Err(error) if warning.is_due() => {
                    tracing::error!(%error, "cannot rotate; keeping the key");
                }
                _ => {}
            }
        }
    }

    /// Adds a key and erases old ones as `now` calls for, and returns whether anything changed.
    fn advance(&self, now: u64) -> Result<bool, KeyRingError> {
        if let Some(derived) = self.with_secret(|secret, rotation| secret.seeds_at(now, rotation)) {
            return Ok(self.adopt(derived));
        }
        let (period, overlap) = match self.rotation {
            Some(rotation) => (rotation.every.as_secs(), rotation.overlap.as_secs()),
            None => (u64::MAX, u64::MAX),
        };
        // Ages count in both directions, so that a key made under a wrong clock does not live for
        // years.
        let age = |seed: &StoredSeed| seed.created.abs_diff(now);
        let mut seeds = self.seeds.lock().clone();
        let count_before = seeds.len();
        let mut next = self.next.lock().clone();
        let notice = self.notice();

        // A key that has missed the time for notice altogether has no clients left to warn.
        let has_given_notice = |current_age| match &next {
            Some(next) => age(next) >= notice,
            None => current_age >= period.saturating_add(notice),
        };
        let is_due =
            seeds.first().map(age).is_none_or(|age| age >= period && has_given_notice(age));
        if is_due {
            let mut fresh = next.take().map_or_else(|| StoredSeed::fresh(now), Ok)?;
            fresh.created = now;
            seeds.insert(0, fresh);
        }
        let gives_notice = notice > 0 && next.is_none() && age(&seeds[0]) >= period - notice;
        if gives_notice {
            next = Some(StoredSeed::fresh(now)?);
        }
        let recent_replacements = seeds.iter().take_while(|seed| age(seed) < overlap).count();
        seeds.truncate(1 + recent_replacements);
        if !is_due && !gives_notice && seeds.len() == count_before {
            return Ok(false);
        }

        // The file comes first, so that no client gets a key that a restart would lose.
        let stored = StoredRing { keys: seeds, next };
        files::store(&self.path, &stored)?;
        *self.seeds.lock() = stored.keys;
        *self.next.lock() = stored.next;
        if is_due {
            tracing::info!(file = %self.path.display(), "made a new key");
        }
        Ok(true)
    }

    fn with_secret<T>(&self, read: impl FnOnce(&SharedSecret, Rotation) -> T) -> Option<T> {
        Some(read(self.secret.lock().as_ref()?, self.rotation?))
    }

    /// Returns whether anything changed.
    fn adopt(&self, Derived { since, seeds, announced }: Derived) -> bool {
        let stored = |seed: &Seed, created| StoredSeed { created, seed: **seed };
        let seeds: Vec<_> = seeds.iter().map(|seed| stored(seed, since)).collect();
        // A derived key waits for no notice, since the other machines would not wait with it.
        let next = announced.map(|seed| stored(&seed, 0));
        let is_changed = *self.seeds.lock() != seeds || *self.next.lock() != next;
        *self.seeds.lock() = seeds;
        *self.next.lock() = next;
        is_changed
    }

    fn announce(&self, listener: &SeedListener) {
        listener(&self.seeds());
        if let Some(listener) = &self.next_listener {
            listener(self.next.lock().as_ref().map(|next| Seed::from(next.seed)).as_slice());
        }
        if let Some(due) = self.next_rotation() {
            export_rotation_time(&self.name(), due);
        }
    }

    fn next_rotation(&self) -> Option<u64> {
        let created = self.seeds.lock().first()?.created;
        let noticed =
            self.next.lock().as_ref().map_or(0, |next| next.created.saturating_add(self.notice()));
        Some(created.saturating_add(self.rotation?.every.as_secs()).max(noticed))
    }

    fn notice(&self) -> u64 {
        self.rotation.filter(|_| self.next_listener.is_some()).map_or(0, Rotation::notice)
    }

    fn name(&self) -> String {
        if self.secret.lock().is_some() {
            return "odoh-keys".into();
        }
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// When a key is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    /// How long a key is the current one.
    pub every: Duration,
    /// How long it is still accepted after that.
    pub overlap: Duration,
}

impl Rotation {
    /// The default for an ODoH key.
    pub const ODOH: Self = Self::hours(24, 4);
    /// The default for an ECH key. It is long, since a handshake cannot tell a client a new key.
    pub const ECH: Self = Self::hours(30 * 24, 90 * 24);
    /// The default for a ticket key, whose tickets are good for twelve hours.
    pub const TICKETS: Self = Self::hours(6, 12);
    /// The overlap may be this many rotations long, which limits the keys that are kept at once.
    pub const MAX_OVERLAPPING: u32 = 16;

    const fn hours(every: u64, overlap: u64) -> Self {
        Self { every: Duration::from_hours(every), overlap: Duration::from_hours(overlap) }
    }

    /// Returns this schedule with whichever of its parts the operator has set.
    pub fn with(self, every: Option<Span>, overlap: Option<Span>) -> Self {
        Self {
            every: every.map_or(self.every, |span| span.0),
            overlap: overlap.map_or(self.overlap, |span| span.0),
        }
    }

    /// Returns whether it rotates at most once a second, and keeps few enough keys.
    pub fn is_within_limits(self) -> bool {
        self.every >= Duration::from_secs(1) && self.overlap <= self.every * Self::MAX_OVERLAPPING
    }

    /// Returns for how many seconds an ODoH key is announced before it takes over, so that stubs
    /// can confirm it one by one.
    pub fn notice(self) -> u64 {
        self.every.min(self.overlap).min(MAX_NOTICE).as_secs()
    }

    /// Returns for how many seconds clients may keep a key that has that schedule, or never rotates.
    pub fn client_max_age(rotation: Option<Self>) -> u64 {
        (rotation.map_or(MAX_NOTICE.as_secs(), Self::notice) / 4).max(1)
    }
}

/// Why a file of rotating keys cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum KeyRingError {
    #[error(
        "rotate-every must be at least 1s, and overlap at most {} times it",
        Rotation::MAX_OVERLAPPING
    )]
    BadRotation,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    SharedSecret(#[from] SharedSecretError),
    #[error("the system gives no random numbers")]
    NoRandomness,
}

/// Exports the Unix time at which `key` is due to be replaced.
pub fn export_rotation_time(key: &str, due: u64) {
    static DUE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
        gauges(
            "oblique_key_expiry_timestamp_seconds",
            "When each key that rotates is due to be replaced.",
            &["key"],
        )
    });
    DUE.with_label_values(&[key]).set(due as i64);
}

#[derive(Default, Deserialize, Serialize)]
struct StoredRing {
    keys: Vec<StoredSeed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<StoredSeed>,
}

impl Stored for StoredRing {}

#[derive(Clone, PartialEq, Deserialize, Serialize, Zeroize, ZeroizeOnDrop)]
struct StoredSeed {
    created: u64,
    #[serde(with = "hex")]
    seed: [u8; 32],
}

impl StoredSeed {
    fn fresh(now: u64) -> Result<Self, KeyRingError> {
        let mut fresh = Self { created: now, seed: [0; 32] };
        aws_lc_rs::rand::fill(&mut fresh.seed).map_err(|_| KeyRingError::NoRandomness)?;
        Ok(fresh)
    }
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    name: &'a str,
    held_here: bool,
    due: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
}

const MAX_NOTICE: Duration = Duration::from_hours(4);
const CHECK_PERIOD: Duration = Duration::from_millis(500);

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const HOUR: u64 = 3600;
    const DAY: u64 = 24 * HOUR;

    #[test]
    fn keys_survive_restarts_rotate_daily_and_are_erased() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("odoh-keys.json");
        let seeds_after_restart_at = |now| {
            let ring = KeyRing::load(path.clone(), Some(Rotation::ODOH)).unwrap();
            ring.advance(now).unwrap();
            ring.seeds()
        };
        let first = seeds_after_restart_at(DAY);
        assert_eq!(seeds_after_restart_at(2 * DAY - 1), first);
        let both = seeds_after_restart_at(2 * DAY);
        assert_eq!(both[1..], first);
        assert_eq!(seeds_after_restart_at(2 * DAY + 4 * HOUR), both[..1]);

        assert!(!std::fs::read_to_string(&path).unwrap().contains(&hex::encode(*first[0])));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_key_gets_its_whole_notice_across_restarts_unless_it_is_long_overdue() {
        let folder = tempfile::tempdir().unwrap();
        let current_and_next_at = |hour| {
            let ring = KeyRing::load(folder.path().join("keys.json"), Some(Rotation::ODOH));
            let ring = ring.unwrap().giving_notice(Box::new(|_| {}));
            ring.advance(hour * HOUR).unwrap();
            (*ring.seeds()[0], ring.next.lock().as_ref().map(|next| next.seed))
        };
        let (first, _) = current_and_next_at(0);
        assert_eq!(current_and_next_at(19), (first, None));
        let second = current_and_next_at(20).1.unwrap();
        assert_eq!(current_and_next_at(23), (first, Some(second)));
        assert_eq!(current_and_next_at(24), (second, None));

        // The machine was off when notice was due.
        let third = current_and_next_at(47).1.unwrap();
        assert_eq!(current_and_next_at(50), (second, Some(third)));
        assert_eq!(current_and_next_at(51), (third, None));
        assert_ne!(current_and_next_at(51 + 28).0, third);
    }

    #[test]
    fn a_damaged_or_newer_file_is_refused_without_being_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("odoh-keys.json");
        for (text, cause) in
            [(r#"{"version": 2}"#, "version 2"), (r#"{"version": 1, "keys": "s3cret"}"#, "damaged")]
        {
            std::fs::write(&path, text).unwrap();
            let error = KeyRing::load(path.clone(), None).err().unwrap().to_string();
            assert!(error.contains("odoh-keys.json") && error.contains(cause), "{error}");
            assert!(!error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn an_overlap_of_over_sixteen_rotations_is_refused() {
        let load = |hours| KeyRing::load("none.json".into(), Some(Rotation::hours(1, hours)));
        assert!(load(16).is_ok());
        assert!(matches!(load(17), Err(KeyRingError::BadRotation)));
    }
}
