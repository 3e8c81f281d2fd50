//! A secret from which several machines derive the same rotating keys, each by its own clock.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};
use oblique_service::FileError;
use oblique_service::files::read_secret_text;
use oblique_tls::Seed;

use crate::key_ring::Rotation;

/// The secrets in one file: the one in use, and during a replacement one more.
pub(crate) struct SharedSecret {
    first: Prk,
    second: Option<Prk>,
}

/// Why a file cannot be a shared secret. No variant quotes it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum SharedSecretError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: every user may read this secret; use `chmod o-rwx`", .0.display())]
    Exposed(PathBuf),
    #[error(
        "{}:{line}: a secret is at least {MIN_LENGTH} characters of base64 or hex on one line; {HOW}",
        .path.display()
    )]
    Malformed { path: PathBuf, line: usize },
    #[error("{}: there is no secret in it; {HOW}", .0.display())]
    Empty(PathBuf),
    #[error("{}: it has more than two secrets, the one in use and one more", .0.display())]
    TooMany(PathBuf),
    #[error(
        "with shared-secret, rotate-every and overlap must be at least 4s, or no clock may differ"
    )]
    NoLeeway,
}

/// The seeds that hold at one time.
#[derive(PartialEq)]
pub(crate) struct Derived {
    /// When the current key took over.
    pub(crate) since: u64,
    /// All that are accepted, the current one first.
    pub(crate) seeds: Vec<Seed>,
    /// The key that is announced beside the current one, since clients may soon be given it.
    pub(crate) announced: Option<Seed>,
}

impl SharedSecret {
    pub(crate) fn load(path: &Path, rotation: Rotation) -> Result<Self, SharedSecretError> {
        if leeway(rotation) == 0 {
            return Err(SharedSecretError::NoLeeway);
        }
        let text = read_secret_text(path)?;
        if path.metadata().map_err(FileError::at(path))?.permissions().mode() & 0o004 != 0 {
            return Err(SharedSecretError::Exposed(path.to_owned()));
        }
        let mut secrets = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let secret = line.split('#').next().unwrap_or_default().trim().as_bytes();
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_=".contains(byte);
            match secret.len() {
                0 => {}
                MIN_LENGTH.. if secret.iter().all(is_plain) => {
                    secrets.push(Salt::new(HKDF_SHA256, SALT).extract(secret));
                }
                _ => {
                    return Err(SharedSecretError::Malformed { path: path.into(), line: number });
                }
            }
        }
        let mut secrets = secrets.into_iter();
        match (secrets.next(), secrets.next(), secrets.next()) {
            (Some(first), second, None) => Ok(Self { first, second }),
            (Some(_), ..) => Err(SharedSecretError::TooMany(path.to_owned())),
            (None, ..) => Err(SharedSecretError::Empty(path.to_owned())),
        }
    }

    /// Key N is the current one from N rotations after 1970. It is accepted from a notice before
    /// that, and until an overlap after its time.
    pub(crate) fn seeds_at(&self, now: u64, rotation: Rotation) -> Derived {
        let every = rotation.every.as_secs();
        let number_at = |time: u64| time / every;
        let current = number_at(now);
        let oldest = number_at(now.saturating_sub(rotation.overlap.as_secs()));
        let newest = number_at(now + rotation.notice());
        let numbers = (oldest..=current).rev().chain(current + 1..=newest);
        let secrets = || [&self.first].into_iter().chain(&self.second);
        let seeds = numbers.flat_map(|number| secrets().map(move |key| seed(key, every, number)));

        // A stub trusts a key that the proxy had from one machine only if another lists it too. So
        // the last key stays listed while a slower clock may still have it as the current one.
        let lagging = number_at(now.saturating_sub(leeway(rotation)));
        let announced = match [lagging, newest].into_iter().find(|number| *number != current) {
            Some(neighbour) => Some(seed(&self.first, every, neighbour)),
            None => self.second.as_ref().map(|second| seed(second, every, current)),
        };
        Derived { since: current * every, seeds: seeds.collect(), announced }
    }

    /// Returns a text that is equal on the machines that publish the same keys.
    pub(crate) fn fingerprint(&self, rotation: Rotation) -> String {
        hex::encode(
            &expand(&self.first, &[b"fingerprint", &rotation.every.as_secs().to_be_bytes()])[..4],
        )
    }
}

/// Returns by how many seconds the machines' clocks may differ.
fn leeway(rotation: Rotation) -> u64 {
    rotation.notice() / 4
}

fn seed(secret: &Prk, every: u64, number: u64) -> Seed {
    expand(secret, &[b"seed", &every.to_be_bytes(), &number.to_be_bytes()])
}

fn expand(secret: &Prk, info: &[&[u8]]) -> Seed {
    let mut output = Seed::default();
    let expanded = secret.expand(info, HKDF_SHA256).and_then(|keying| keying.fill(&mut *output));
    expanded.expect("HKDF can give as many bytes as its hash has");
    output
}

/// Machines of different releases must derive the same keys, so neither this nor a label may change.
const SALT: &[u8] = b"oblique shared secret 1";
/// In hex, this is 128 bits.
const MIN_LENGTH: usize = 32;
const HOW: &str = "make one with `openssl rand -base64 32`";

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3600;
    const MIDNIGHT: u64 = 20_000 * 24 * HOUR;
    const OLD: &str = "0123456789abcdef0123456789abcdef";
    const NEW: &str = "3q2+7wAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

    fn derived(text: &str, now: u64) -> Derived {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        SharedSecret::load(file.path(), Rotation::ODOH).unwrap().seeds_at(now, Rotation::ODOH)
    }

    fn vouches_for(one: &Derived, other: &Derived) -> bool {
        let key = &other.seeds[0];
        one.seeds.contains(key) && (one.seeds[0] == *key || one.announced.as_ref() == Some(key))
    }

    /// The value is that of Python's `hmac`.
    #[test]
    fn every_release_derives_the_same_seed() {
        assert_eq!(
            hex::encode(*derived(OLD, MIDNIGHT).seeds[0]),
            "625cd03e48d6ceb52d1a44dc5b764d2401789c75c5ff90ea281545bf379d02f3"
        );
    }

    #[test]
    fn machines_an_hour_apart_list_and_accept_each_others_key_at_any_time() {
        for now in (MIDNIGHT..MIDNIGHT + 24 * HOUR).step_by(600).flat_map(|now| [now - 1, now]) {
            let (behind, ahead) = (derived(OLD, now), derived(OLD, now + HOUR));
            assert!(vouches_for(&behind, &ahead) && vouches_for(&ahead, &behind), "{now}");
        }
    }

    #[test]
    fn a_key_is_announced_and_accepted_for_as_long_as_a_machines_own() {
        let key = derived(OLD, MIDNIGHT).seeds[0].clone();
        assert!(derived(OLD, MIDNIGHT - 4 * HOUR).announced == Some(key.clone()));
        let is_accepted = |now| derived(OLD, now).seeds.contains(&key);
        let (first, last) = (MIDNIGHT - 4 * HOUR, MIDNIGHT + 28 * HOUR - 1);
        assert_eq!([first - 1, first, last, last + 1].map(is_accepted), [false, true, true, false]);
    }

    #[test]
    fn machines_on_either_side_of_a_swap_of_secrets_list_each_others_key() {
        let at_noon = |text: &str| derived(text, MIDNIGHT + 12 * HOUR);
        let (before, after) =
            (at_noon(&format!("{OLD}\n{NEW}")), at_noon(&format!("{NEW}\n{OLD}")));
        assert!(vouches_for(&before, &after) && vouches_for(&after, &before));
        assert!(!at_noon(NEW).seeds.contains(&before.seeds[0]));
    }
}
