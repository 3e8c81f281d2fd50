//! Session tickets, sealed under the fleet's keys where this machine holds them, or else its own.
//!
//! The machine's own keys live only in memory, and rotate every six hours. rustls has a ticketer
//! that does the same, but its keys cannot be handed to a new process.

use std::fmt;
use std::io::{self, Read, Write};

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use oblique_service::{Transferable, unix_time};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustls::server::ProducesTickets;

use crate::Seed;
use crate::replay::Recording;

pub(crate) struct Tickets {
    own: Mutex<OwnKeys>,
    /// The first one seals.
    fleet: ArcSwap<Vec<Seed>>,
}

struct OwnKeys {
    /// The current key, and the one before it.
    seeds: [Seed; 2],
    /// When the current key was made, in seconds since 1970.
    created: u64,
}

impl Tickets {
    pub(crate) fn new() -> Result<Self, rustls::Error> {
        let own = OwnKeys::new(unix_time()).ok_or(rustls::Error::FailedToGetRandomBytes)?;
        Ok(Self { own: Mutex::new(own), fleet: ArcSwap::default() })
    }

    pub(crate) fn set_fleet_keys(&self, seeds: &[Seed]) {
        self.fleet.store(seeds.to_vec().into());
    }

    fn own_seeds(&self, now: u64) -> Option<MappedMutexGuard<'_, [Seed; 2]>> {
        let mut own = self.own.lock();
        own.rotate(now)?;
        Some(MutexGuard::map(own, |own| &mut own.seeds))
    }

    /// A TLS 1.2 ticket opens its session's recorded traffic, so it is never under a fleet's key.
    fn seal(&self, session: &[u8], now: u64) -> Option<Vec<u8>> {
        let (marker, seed) = match self.fleet.load().first().filter(|_| is_tls13(session)) {
            Some(seed) => (FLEET, seed.clone()),
            None => (OWN, self.own_seeds(now)?[0].clone()),
        };
        let salt = rand::random();
        let mut sealed = [session, &[END_OF_SESSION]].concat();
        sealed.resize(sealed.len().next_multiple_of(PADDING_BLOCK), 0);
        key(&seed, &salt)?.seal_in_place_append_tag(nonce(), Aad::empty(), &mut sealed).ok()?;
        Some([&marker[..], &salt, &sealed].concat())
    }

    fn open(&self, ticket: &[u8], now: u64) -> Option<Vec<u8>> {
        let (marker, rest) = ticket.split_first_chunk()?;
        let (salt, sealed) = rest.split_first_chunk()?;
        let open_with = |seed: &Seed| {
            let mut session = sealed.to_vec();
            let opened = key(seed, salt)?.open_in_place(nonce(), Aad::empty(), &mut session);
            let length = opened.ok()?.iter().rposition(|byte| *byte == END_OF_SESSION)?;
            session.truncate(length);
            Some(session)
        };
        match *marker {
            FLEET => self.fleet.load().iter().find_map(open_with),
            OWN => {
                let seeds = self.own_seeds(now)?.clone();
                seeds.iter().find_map(open_with)
            }
            _ => None,
        }
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        2 * ROTATE_EVERY as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.seal(session, unix_time())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let session = self.open(ticket, unix_time());
        Recording::with_current(|recording| recording.is_resumed = session.is_some());
        session
    }
}

/// The format is a version byte, the time at which the current key was made, and the two keys.
impl Transferable for Tickets {
    fn export(&self, output: &mut dyn Write) -> io::Result<()> {
        let (seeds, created) = {
            let own = self.own.lock();
            (own.seeds.clone(), own.created)
        };
        output.write_all(&[HANDOVER_VERSION])?;
        output.write_all(&created.to_be_bytes())?;
        seeds.iter().try_for_each(|seed| output.write_all(&**seed))
    }

    fn import(&self, input: &mut dyn Read) -> io::Result<()> {
        let mut head = [0; 9];
        input.read_exact(&mut head)?;
        let [HANDOVER_VERSION, created @ ..] = head else {
            return Err(io::Error::other("it is of another version"));
        };
        let mut seeds = <[Seed; 2]>::default();
        for seed in &mut seeds {
            input.read_exact(&mut **seed)?;
        }
        *self.own.lock() = OwnKeys { seeds, created: u64::from_be_bytes(created) };
        Ok(())
    }
}

/// Leaves the keys out.
impl fmt::Debug for Tickets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tickets").finish_non_exhaustive()
    }
}

impl OwnKeys {
    fn new(now: u64) -> Option<Self> {
        Some(Self { seeds: [random_seed()?, random_seed()?], created: now })
    }

    /// Replaces the keys that are too old. A clock that has jumped back counts as time passed.
    fn rotate(&mut self, now: u64) -> Option<()> {
        match self.created.abs_diff(now) / ROTATE_EVERY {
            0 => {}
            1 => {
                self.seeds = [random_seed()?, self.seeds[0].clone()];
                self.created = now.min(self.created + ROTATE_EVERY);
            }
            _ => *self = Self::new(now)?,
        }
        Some(())
    }
}

fn random_seed() -> Option<Seed> {
    let mut seed = Seed::default();
    aws_lc_rs::rand::fill(&mut *seed).ok()?;
    Some(seed)
}

/// Each ticket has a key of its own, so that no number of machines can exhaust the nonces.
fn key(seed: &Seed, salt: &[u8; 24]) -> Option<LessSafeKey> {
    let secret = Prk::new_less_safe(HKDF_SHA256, &**seed);
    let key = UnboundKey::from(secret.expand(&[b"oblique ticket", salt], &AES_256_GCM).ok()?);
    Some(LessSafeKey::new(key))
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

/// rustls writes the server's name, if there is one, and then the version. It does not promise
/// that, so its version is pinned.
fn is_tls13(session: &[u8]) -> bool {
    let after_name = match session {
        [0, rest @ ..] => Some(rest),
        [1, length, rest @ ..] => rest.get(usize::from(*length)..),
        _ => None,
    };
    after_name.is_some_and(|rest| rest.starts_with(&[3, 4]))
}

/// A ticket starts with one of these, which says whose key sealed it.
const FLEET: [u8; 4] = *b"obq\x03";
const OWN: [u8; 4] = *b"obq\x04";
/// A session holds the server's name, which Encrypted Client Hello hides. Any name of up to 64
/// bytes, to which clients pad it, fits one block.
const PADDING_BLOCK: usize = 160;
/// Only zeros follow it.
const END_OF_SESSION: u8 = 0x80;
const ROTATE_EVERY: u64 = 6 * 3600;
const HANDOVER_VERSION: u8 = 1;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_survives_a_handover_and_ends_with_its_key_after_twelve_hours() {
        let old = Tickets::new().unwrap();
        let created = old.own.lock().created;
        let ticket = old.seal(b"session", created).unwrap();

        let new = Tickets::new().unwrap();
        assert_eq!(new.open(&ticket, created), None);
        let mut state = Vec::new();
        old.export(&mut state).unwrap();
        new.import(&mut &state[..]).unwrap();
        assert_eq!(new.open(&ticket, created + 12 * 3600 - 1).unwrap(), b"session");
        assert_eq!(new.open(&ticket, created + 12 * 3600), None);
    }
}
