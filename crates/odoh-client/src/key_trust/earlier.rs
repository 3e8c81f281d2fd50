//! Carries a target's confirmation over a restart.
//!
//! Only a key of the proxy's copy is carried, since any other may be this client's own, and would
//! link one run to the next. The new run takes the confirmation as the old one would have after a
//! sleep: once it has read the copy again, and until the same time.

use tokio::time::Instant;

use super::check::RECORD_INTERVAL;
use super::{Basis, KeyList, KeyTrust, MAX_GRACE, MAX_LIFETIME, Offer};

/// The target's word for a key of the proxy's copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmation<K> {
    /// The key that was first in the copy.
    pub key: K,
    /// The key that both parties named as the one to follow.
    pub next: Option<K>,
    /// It came from the signed record, and not through a tunnel.
    pub is_signed: bool,
    /// When it should be renewed.
    pub refresh_at: Instant,
    /// When it no longer counts.
    pub ends_at: Instant,
}

impl<K: Clone + PartialEq> KeyTrust<K> {
    /// Returns what a later run may start from.
    pub fn confirmation(&self) -> Option<Confirmation<K>> {
        let shared = self.confirmed.as_ref().filter(|_| self.copy.is_some());
        let (offer, basis) = shared.or(self.earlier.as_ref())?;
        let is_signed = match basis {
            Basis::Signed => true,
            Basis::Checked => false,
            Basis::Direct | Basis::Pinned => return None,
        };
        let Offer { key, next, refresh_at, ends_at } = offer.clone();
        Some(Confirmation { key, next, is_signed, refresh_at, ends_at })
    }

    /// Takes what an earlier run had, before the first check.
    pub fn handle_earlier_run(&mut self, confirmation: Confirmation<K>, now: Instant) {
        let Confirmation { key, next, is_signed, refresh_at, ends_at } = confirmation;
        let (basis, lifetime) = if is_signed {
            (Basis::Signed, RECORD_INTERVAL)
        } else {
            (Basis::Checked, MAX_LIFETIME)
        };
        if self.pinned.is_none() && now < ends_at && ends_at <= now + lifetime + MAX_GRACE {
            self.earlier = Some((Offer { key, next, refresh_at, ends_at }, basis));
        }
    }

    /// Takes the earlier run's confirmation over, if it is for the key that the copy now offers.
    pub(super) fn adopt_earlier(&mut self, copy: &KeyList<K>, now: Instant) {
        if let Some((offer, basis)) = self.earlier.take()
            && now < offer.ends_at
            && offer.has(&copy.keys[0])
            && self.is_signed == (basis == Basis::Signed)
        {
            self.confirmed = Some((offer, basis));
            self.last_basis = Some(basis);
        }
    }
}
