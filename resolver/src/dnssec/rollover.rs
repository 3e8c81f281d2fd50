//! A trust anchor that follows its zone's key rollovers (RFC 5011).
//!
//! A new key becomes trusted once trusted keys have vouched for it for 30 days. A key stops being
//! trusted as soon as it signs its own revocation.

use std::path::PathBuf;
use std::time::Duration;

use oblique_service::{FileError, Status, format_time};
use oblique_wire::Name;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::entry_points::EntryPoints;
use super::keys::{Dnskey, Ds, Key, dnskeys};
use super::rollover_file::{self, KeyState, StoredAnchor, TrackedKey};
use super::signature::{Signer, Verified, Verifier, VerifyError};
use crate::error::SetupError;
use crate::lookup::{Budget, Exhausted};
use crate::records::RrSet;
use crate::settings::DnssecSettings;

pub(crate) struct TrustAnchor {
    pub(crate) zone: Name,
    pub(crate) configured: EntryPoints,
    follows_rollovers: bool,
    file: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    keys: Vec<TrackedKey>,
    /// `None` until the anchor is first used, so that an idle resolver sends nothing.
    next_refresh: Option<Instant>,
    /// Why `keys` is not in the file.
    save_error: Option<FileError>,
}

impl TrustAnchor {
    pub(super) fn load(
        zone: Name,
        configured: EntryPoints,
        settings: &DnssecSettings,
    ) -> Result<Self, SetupError> {
        let follows_rollovers = settings.update_anchors;
        let file = settings.anchor_state.clone().filter(|_| follows_rollovers && settings.validate);
        let anchor = Self { zone, configured, follows_rollovers, file, state: Mutex::default() };
        anchor.reread(&mut anchor.state.lock()).map_err(SetupError::AnchorState)?;
        Ok(anchor)
    }

    /// The keys that are trusted now.
    pub(super) fn entry_points(&self) -> EntryPoints {
        self.entry_points_with(&self.state.lock().keys)
    }

    pub(super) fn is_due_for_refresh(&self) -> bool {
        self.state.lock().next_refresh.is_some_and(|due| due <= Instant::now())
    }

    /// Checks that a trusted key has signed the zone's DNSKEY set, and learns from the set.
    pub(super) fn verify(
        &self,
        set: &mut RrSet,
        verifier: &Verifier,
        now: u64,
        budget: &Budget,
    ) -> Result<Verified, VerifyError> {
        if !self.follows_rollovers {
            return self.configured.verify(set, verifier, now, budget);
        }
        let mut state = self.state.lock();
        // During a restart or a reload, another resolver may have written the file.
        if state.save_error.is_none()
            && let Err(error) = self.reread(&mut state)
        {
            tracing::warn!(%error, "cannot read the state of the trust anchors");
        }
        let before = state.keys.clone();
        let outcome = self.learn(&mut state.keys, set, verifier, now, budget);
        if outcome.is_ok() {
            let interval =
                Duration::from_secs((set.ttl / 2).into()).clamp(MIN_REFRESH, MAX_REFRESH);
            state.next_refresh = Some(Instant::now() + interval);
        }
        if state.keys != before || state.save_error.is_some() {
            self.save(&mut state);
        }
        outcome
    }

    pub(crate) fn report(&self, status: &mut Status) {
        let state = self.state.lock();
        let trusted = self.entry_points_with(&state.keys).key_tags();
        let mut text = format!("{} trusts keys {trusted:?}", self.zone);
        let mut pending = Vec::new();
        for key in state.keys.iter().filter(|key| key.state == KeyState::Pending) {
            let trusted_from = key.since + HOLD_DOWN_SECONDS;
            text += &format!(", and {} from {}", tag_of(key), format_time(trusted_from));
            pending.push(PendingKey { key_tag: tag_of(key), trusted_from });
        }
        status.push(
            "trust_anchors",
            text,
            StatusEntry { zone: &self.zone, key_tags: &trusted, pending },
        );
        if trusted.is_empty() && !self.configured.key_tags().is_empty() {
            status.warn(format_args!(
                "every key of the trust anchor for {} is revoked; configure a new one",
                self.zone
            ));
        }
        if let Some(error) = &state.save_error {
            status.warn(format_args!("cannot save the state of the trust anchors: {error}"));
        }
    }

    fn learn(
        &self,
        keys: &mut Vec<TrackedKey>,
        set: &mut RrSet,
        verifier: &Verifier,
        now: u64,
        budget: &Budget,
    ) -> Result<Verified, VerifyError> {
        // A revocation needs no signature but the key's own, so it counts even if the set is bogus.
        for record in dnskeys(&set.data).filter(|record| record.is_revoked()) {
            let unrevoked = record.unrevoked();
            if self.is_trusted(keys, &unrevoked, budget)?
                && has_signed(record, set, verifier, now, budget)?
            {
                // Whoever stole the key may have used it to add those that are pending.
                keys.retain(|key| key.dnskey != unrevoked && key.state != KeyState::Pending);
                self.enter(keys, unrevoked, KeyState::Revoked, now);
            }
        }
        let verified = self.entry_points_with(keys).verify(set, verifier, now, budget)?;

        keys.retain(|key| key.state != KeyState::Pending || set.data.contains(&key.dnskey));
        for record in dnskeys(&set.data)
            .filter(|record| record.is_secure_entry_point() && !record.is_revoked())
        {
            match keys.iter().position(|key| key.dnskey == record.data) {
                Some(index) if keys[index].has_waited_out(now) => {
                    let key = keys.remove(index);
                    self.enter(keys, key.dnskey, KeyState::Trusted, now);
                }
                None if keys.len() < MAX_TRACKED
                    && !self.configured.match_key(record, &self.zone, budget)? =>
                {
                    self.enter(keys, record.data.to_vec(), KeyState::Pending, now);
                }
                _ => {}
            }
        }
        Ok(verified)
    }

    fn enter(&self, keys: &mut Vec<TrackedKey>, dnskey: Vec<u8>, state: KeyState, now: u64) {
        let key = TrackedKey { dnskey, state, since: now };
        let change = match state {
            KeyState::Pending => "has a new key, which will be trusted in 30 days",
            KeyState::Trusted => "has a new key, which is trusted from now on",
            KeyState::Revoked => "has revoked a key",
        };
        tracing::info!(zone = %self.zone, key_tag = tag_of(&key), "the zone of a trust anchor {change}");
        keys.push(key);
    }

    fn is_trusted(
        &self,
        keys: &[TrackedKey],
        dnskey: &[u8],
        budget: &Budget,
    ) -> Result<bool, Exhausted> {
        let Some(record) = Dnskey::parse(dnskey) else { return Ok(false) };
        self.entry_points_with(keys).match_key(record, &self.zone, budget)
    }

    fn entry_points_with(&self, keys: &[TrackedKey]) -> EntryPoints {
        let mut entry_points = self.configured.clone();
        for key in keys {
            match (key.state, Dnskey::parse(&key.dnskey)) {
                (KeyState::Trusted, _) => entry_points.keys.push(key.dnskey.clone()),
                (KeyState::Revoked, Some(revoked)) => {
                    let names_it =
                        |ds: Ds<'_>| ds.names(revoked, &self.zone, &Budget::new()) == Ok(true);
                    entry_points.digests.retain(|data| !Ds::parse(data).is_some_and(names_it));
                    entry_points.keys.retain(|data| *data != key.dnskey);
                }
                _ => {}
            }
        }
        entry_points
    }

    /// What was learnt from an anchor that the operator has since replaced counts for nothing.
    fn reread(&self, state: &mut State) -> Result<(), FileError> {
        let Some(file) = &self.file else { return Ok(()) };
        let records = self.configured_records();
        let is_ours = |stored: &StoredAnchor| {
            stored.zone == self.zone
                && stored.learnt_from.iter().all(|record| records.contains(record))
        };
        if let Some(stored) = rollover_file::read(file)?.into_iter().find(is_ours) {
            state.keys = stored.keys;
        }
        Ok(())
    }

    fn save(&self, state: &mut State) {
        let Some(file) = &self.file else { return };
        let stored = StoredAnchor {
            zone: self.zone.clone(),
            learnt_from: self.configured_records(),
            keys: state.keys.clone(),
        };
        state.save_error = rollover_file::update(file, stored).err();
        if let Some(error) = &state.save_error {
            tracing::warn!(%error, "cannot save the state of the trust anchors");
        }
    }

    fn configured_records(&self) -> Vec<String> {
        self.configured.digests.iter().chain(&self.configured.keys).map(hex::encode).collect()
    }
}

impl TrackedKey {
    fn has_waited_out(&self, now: u64) -> bool {
        self.state == KeyState::Pending && now >= self.since + HOLD_DOWN_SECONDS
    }
}

/// Whether the key in `record` has signed `set`.
fn has_signed(
    record: Dnskey<'_>,
    set: &RrSet,
    verifier: &Verifier,
    now: u64,
    budget: &Budget,
) -> Result<bool, Exhausted> {
    let key = Key::new(record);
    let signer = Signer { zone: &set.name, keys: key.as_slice(), now };
    match verifier.verify(&mut set.clone(), signer, budget) {
        Ok(_) => Ok(true),
        Err(VerifyError::Bogus(_)) => Ok(false),
        Err(VerifyError::Budget(exhausted)) => Err(exhausted),
    }
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    zone: &'a Name,
    key_tags: &'a [u16],
    pending: Vec<PendingKey>,
}

#[derive(Serialize)]
struct PendingKey {
    key_tag: u16,
    trusted_from: u64,
}

fn tag_of(key: &TrackedKey) -> u16 {
    Dnskey::parse(&key.dnskey).map_or(0, Dnskey::tag)
}

const HOLD_DOWN_SECONDS: u64 = 30 * 86_400;
/// RFC 5011, section 2.3.
const MIN_REFRESH: Duration = Duration::from_hours(1);
const MAX_REFRESH: Duration = Duration::from_hours(15 * 24);
const MAX_TRACKED: usize = 64;
