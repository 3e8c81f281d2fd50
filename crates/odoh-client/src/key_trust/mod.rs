//! Decides which of a target's keys may be used, and for what.
//!
//! A key that comes from the target could be made for this client alone, which would link all of
//! its queries. A key that comes from the proxy could be the proxy's own. So these rules hold:
//!
//! 1. A pinned key is the only key.
//! 2. If the proxy keeps a shared copy of the key list, only the copy's first key is used. A proxy
//!    that can enforce this does so for each query. Any other proxy's copy is read again often.
//! 3. The target must confirm the key, in its signed HTTPS record or else over our own TLS session.
//!    It can confirm its next key too, so that a rotation finds every client ready.
//! 4. An unconfirmed key carries only the question for that record, of which two lookups must agree.
//! 5. Once a target has had a signed key, no other kind of confirmation counts, until a validated
//!    answer proves that there is none.
//! 6. A reading of the copy and a confirmation each end, whether or not they were renewed, and a
//!    restart prolongs neither.
//! 7. The target's reply to a query changes no schedule, and causes no lookup outside the route.
//!
//! The caller starts a *check* when one is due, and answers each [`Request`] with [`Evidence`]
//! until there is an [`Outcome`]. The time is always an argument, and a key is anything that can
//! be compared.

mod check;
#[cfg(test)]
mod crowd_tests;
mod earlier;
mod evidence;
#[cfg(test)]
mod tests;

use std::time::Duration;

use oblique_net::Bucket;
use tokio::time::Instant;

use check::Check;
pub use earlier::Confirmation;
pub use evidence::{Basis, Evidence, KeyList, Lookup, Outcome, Purpose, Refusal, Request};

/// What one client believes about one target's key, as learnt through one proxy.
#[derive(Debug)]
pub struct KeyTrust<K> {
    pinned: Option<K>,
    may_fetch_directly: bool,
    random: fn() -> f64,
    /// The latest reading of the proxy's copy, if it keeps one.
    copy: Option<Offer<K>>,
    /// Whether the proxy refuses a query that names any key but the first of its copy.
    is_enforced: bool,
    /// What the target last vouched for. It stays after its end, to carry the question for the record.
    confirmed: Option<(Offer<K>, Basis)>,
    /// What the target vouched for in an earlier run. It counts for nothing until the copy is read.
    earlier: Option<(Offer<K>, Basis)>,
    /// The basis of the latest confirmation, even if that has been dropped.
    last_basis: Option<Basis>,
    /// The target has had a signed key, and nothing has proved since that it has none.
    is_signed: bool,
    record_due: Instant,
    record_retry: Duration,
    check: Option<Check<K>>,
    /// The latest check on this network gave no key, so the next does nothing on a guess.
    has_failed: bool,
    /// No check starts before this, so that failing cannot make a client hurry.
    paused_until: Instant,
    /// Bounds how often replies can make a key be fetched again.
    rejections: Bucket,
}

/// The keys that one source has given, and for how long that counts.
#[derive(Clone, Debug)]
struct Offer<K> {
    key: K,
    next: Option<K>,
    refresh_at: Instant,
    ends_at: Instant,
}

impl<K: Clone + PartialEq> KeyTrust<K> {
    /// Trusts no key yet. With `may_fetch_directly`, the target itself is asked for its key when
    /// the proxy keeps no copy. `random` gives numbers from 0 to 1, which keep clients out of step.
    pub fn new(may_fetch_directly: bool, random: fn() -> f64, now: Instant) -> Self {
        Self {
            pinned: None,
            may_fetch_directly,
            random,
            copy: None,
            is_enforced: false,
            confirmed: None,
            earlier: None,
            last_basis: None,
            is_signed: false,
            record_due: now,
            record_retry: FIRST_RECORD_RETRY,
            check: None,
            has_failed: false,
            paused_until: now,
            rejections: Bucket::new(REJECTIONS_PER_SECOND, REJECTIONS_AT_ONCE, now),
        }
    }

    /// Trusts `key` for ever, and no other.
    pub fn pinned(key: K, now: Instant) -> Self {
        Self { pinned: Some(key), ..Self::new(false, || 0.0, now) }
    }

    /// Returns the key that a query with that purpose may be sealed to.
    pub fn key_for(&self, purpose: Purpose, now: Instant) -> Option<&K> {
        let is_read = self.copy.as_ref().is_none_or(|copy| now < copy.ends_at);
        let trusted = self.pinned.as_ref().or(self.confirmed_key(now).filter(|_| is_read));
        match purpose {
            Purpose::Query => trusted,
            Purpose::KeyRecord => trusted.or_else(|| self.carrier(self.check.as_ref()?)),
        }
    }

    /// Returns why the key for queries is trusted, if there is one.
    pub fn basis(&self, now: Instant) -> Option<Basis> {
        self.key_for(Purpose::Query, now)?;
        Some(self.confirmed.as_ref().map_or(Basis::Pinned, |(_, basis)| *basis))
    }

    /// Whether each query should name its key, for the proxy to compare with its copy.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// Takes the news that the target does not know `key`, and says whether another key may be had.
    /// Anyone on the route can fake that news, so it is heeded only so often.
    pub fn handle_rejection(&mut self, key: &K, now: Instant) -> bool {
        if self.pinned.is_some() {
            return false;
        }
        if self.key_for(Purpose::Query, now) != Some(key) {
            return true;
        }
        let source = match (&mut self.copy, &mut self.confirmed) {
            (Some(copy), _) => copy,
            (None, Some((list, Basis::Direct))) => list,
            // With no copy, a record that the target has prompted could be made for this client.
            _ => return false,
        };
        let is_heeded = self.rejections.take(now);
        if is_heeded {
            source.end_by(now);
            self.paused_until = now;
        }
        is_heeded
    }

    /// Takes the copy that the proxy has sent back in place of relaying a query sealed to `refused`.
    pub fn handle_new_copy(&mut self, refused: &K, copy: KeyList<K>, now: Instant) {
        // A late refusal must not undo a newer reading.
        if !copy.keys.is_empty() && self.copy.as_ref().is_some_and(|old| old.key == *refused) {
            self.read_copy(copy, now);
            self.paused_until = now;
        }
    }

    /// Takes the news that the target has had a signed key, on any route or in an earlier run.
    pub fn handle_signed_before(&mut self, now: Instant) {
        self.is_signed = true;
        if let Some((weaker, Basis::Direct | Basis::Checked)) = &mut self.confirmed {
            weaker.end_by(now);
        }
    }

    /// Takes the news that the machine has slept, which an [`Instant`] does not count.
    pub fn handle_sleep(&mut self, slept: Duration, now: Instant) {
        let earlier = |time: Instant| now + time.duration_since(now).saturating_sub(slept);
        self.record_due = earlier(self.record_due);
        let confirmations = self.confirmed.iter_mut().chain(&mut self.earlier);
        for offer in self.copy.iter_mut().chain(confirmations.map(|(offer, _)| offer)) {
            offer.refresh_at = earlier(offer.refresh_at);
            offer.ends_at = earlier(offer.ends_at);
        }
    }

    /// Drops a key that may be this client's alone, since it would link the new network to the old.
    pub fn handle_network_change(&mut self, now: Instant) {
        self.has_failed = false;
        match &mut self.copy {
            Some(_) if self.is_enforced => {}
            Some(copy) => copy.end_by(now),
            None => {
                self.confirmed = None;
                self.record_due = now;
            }
        }
    }

    /// Returns the key that is on offer, if the target's word for it still counts.
    fn confirmed_key(&self, now: Instant) -> Option<&K> {
        let (confirmed, basis) = self.confirmed.as_ref().filter(|(own, _)| now < own.ends_at)?;
        match &self.copy {
            Some(copy) => Some(&copy.key).filter(|key| confirmed.has(key)),
            None => Some(&confirmed.key).filter(|_| *basis != Basis::Checked),
        }
    }

    /// Only ever the first key is taken. If the target could pick among several, its choice would be
    /// a tag. The times come from the copy too, which the target cannot vary from client to client.
    fn read_copy(&mut self, copy: KeyList<K>, now: Instant) {
        self.is_enforced = copy.is_enforced;
        let mut reading = Offer::lasting(copy.keys[0].clone(), copy.next, copy.lifetime, now);
        let lifetime = reading.refresh_at - now;
        if copy.is_enforced {
            reading.refresh_at +=
                self.between(Duration::ZERO, (reading.ends_at - reading.refresh_at) / 2);
        } else {
            reading.refresh_at = now + self.between(UNENFORCED_READING / 6, UNENFORCED_READING / 2);
            reading.ends_at = reading.ends_at.min(now + UNENFORCED_READING);
        }

        // A target lists its next key four lifetimes early, and tunnels are rationed. So clients
        // spread theirs over two lifetimes.
        let confirm_at = now + self.between(Duration::ZERO, 2 * lifetime);
        if let Some(next) = &reading.next
            && self.copy.as_ref().is_none_or(|old| old.next.as_ref() != Some(next))
            && let Some((confirmed, Basis::Checked)) = &mut self.confirmed
            && !confirmed.has(next)
        {
            confirmed.refresh_at = confirmed.refresh_at.min(confirm_at);
        }
        self.copy = Some(reading);
    }

    fn between(&self, least: Duration, most: Duration) -> Duration {
        least + (most - least).mul_f64((self.random)())
    }
}

impl<K: PartialEq> Offer<K> {
    /// Makes an offer that is refreshed after the lifetime that its source gives, and ends after a grace.
    fn lasting(key: K, next: Option<K>, lifetime: Duration, now: Instant) -> Self {
        let lifetime = lifetime.clamp(MIN_LIFETIME, MAX_LIFETIME);
        let refresh_at = now + lifetime;
        Self { key, next, refresh_at, ends_at: refresh_at + lifetime.min(MAX_GRACE) }
    }

    fn has(&self, key: &K) -> bool {
        self.key == *key || self.next.as_ref() == Some(key)
    }

    fn end_by(&mut self, time: Instant) {
        self.ends_at = self.ends_at.min(time);
    }
}

const MIN_LIFETIME: Duration = Duration::from_secs(10);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_GRACE: Duration = Duration::from_secs(300);
/// For this long at most, a client of a proxy that enforces nothing can differ from its other clients.
const UNENFORCED_READING: Duration = Duration::from_secs(30);
const FIRST_RECORD_RETRY: Duration = Duration::from_secs(30);
const REJECTIONS_AT_ONCE: f64 = 3.0;
const REJECTIONS_PER_SECOND: f64 = 0.2;
