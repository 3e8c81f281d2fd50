//! Reads a copy of the root zone, and checks it by its signed ZONEMD record (RFC 8976).
//!
//! Delegations and glue are not signed, so only the digest of the whole zone protects them.

use std::collections::HashMap;
use std::path::Path;
use std::time::UNIX_EPOCH;

use aws_lc_rs::digest::{self, SHA384, SHA512};
use oblique_wire::{Name, Question, RecordType};

use super::anchors::Anchors;
use super::keys::{Key, dnskeys};
use super::signature::{Signer, Verifier, VerifyError};
use crate::error::{RootZoneError, SetupError};
use crate::lookup::Budget;
use crate::master_file::{self, Record};
use crate::records::{RrSet, Rrsig, canonical_data};
use crate::recursion::LocalRoot;

type Sets = HashMap<(Name, RecordType), RrSet>;

/// A copy that has expired is no error, so that a daemon still starts. It is just never used.
pub(crate) fn load_root_zone(
    file: &Path,
    anchors: &Anchors,
    now: u64,
) -> Result<LocalRoot, SetupError> {
    let records = master_file::read_loose(file)?;
    let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
    let modified = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let fetched = modified.map_or(now, |since_epoch| since_epoch.as_secs().min(now));
    check(&records, anchors, Some(fetched), now)
        .map_err(|cause| SetupError::RootZone { file: file.to_owned(), cause })
}

/// The caller follows the SOA's timers. An expired copy is refused, since it has not been verified.
pub(crate) fn check_fetched_root_zone(
    records: &[Record],
    anchors: &Anchors,
    now: u64,
) -> Result<LocalRoot, RootZoneError> {
    let root = check(records, anchors, None, now)?;
    if root.expiry > now { Ok(root) } else { Err(RootZoneError::Expired) }
}

fn check(
    records: &[Record],
    anchors: &Anchors,
    fetched: Option<u64>,
    now: u64,
) -> Result<LocalRoot, RootZoneError> {
    let sets = group(records);
    let [serial, _refresh, _retry, expire, _minimum] =
        soa_numbers(&apex_set(&sets, RecordType::SOA)?);
    let signatures = sets.values().flat_map(Rrsig::all_of);
    let signature_expiries =
        signatures.map(|rrsig| now.saturating_add_signed(rrsig.expires_in(now)));
    let soa_expiry = fetched.map_or(u64::MAX, |fetched| fetched + u64::from(expire));
    let expiry = signature_expiries.fold(soa_expiry, u64::min);
    if expiry <= now {
        return Ok(LocalRoot::new(serial, expiry, Sets::new()));
    }
    apex_set(&sets, RecordType::NSEC)?;
    let digests = verified_digests(&sets, anchors, now)?;
    check_digest(records, &digests, serial)?;
    Ok(LocalRoot::new(serial, expiry, sets))
}

/// The root's ZONEMD set, if the keys that the trust anchor leads to have signed it.
fn verified_digests(sets: &Sets, anchors: &Anchors, now: u64) -> Result<RrSet, RootZoneError> {
    let bogus =
        |rtype| move |error: VerifyError| RootZoneError::Bogus { rtype, cause: error.to_string() };
    let root = Name::root();
    let verifier = Verifier::new(0);
    let budget = Budget::new();

    let mut key_set = apex_set(sets, RecordType::DNSKEY)?;
    let entry_points = anchors.at(&root).map(|anchor| anchor.entry_points()).unwrap_or_default();
    entry_points
        .verify(&mut key_set, &verifier, now, &budget)
        .map_err(bogus(RecordType::DNSKEY))?;
    let keys = Key::usable_among(dnskeys(&key_set.data));

    let mut digests = apex_set(sets, RecordType::ZONEMD)?;
    let signer = Signer { zone: &root, keys: &keys, now };
    verifier.verify(&mut digests, signer, &budget).map_err(bogus(RecordType::ZONEMD))?;
    Ok(digests)
}

fn check_digest(records: &[Record], digests: &RrSet, serial: u32) -> Result<(), RootZoneError> {
    let mut error = RootZoneError::NoUsableDigest;
    for data in &digests.data {
        let (algorithm, expected) = match data.strip_prefix(&serial.to_be_bytes()) {
            Some([SIMPLE_SCHEME, HASH_SHA384, expected @ ..]) => (&SHA384, expected),
            Some([SIMPLE_SCHEME, HASH_SHA512, expected @ ..]) => (&SHA512, expected),
            _ => continue,
        };
        if zone_digest(records, algorithm).as_ref() == expected {
            return Ok(());
        }
        error = RootZoneError::WrongDigest;
    }
    Err(error)
}

/// Hashes every record once, in canonical form and order, but for the digest and its signatures.
fn zone_digest(records: &[Record], algorithm: &'static digest::Algorithm) -> digest::Digest {
    let is_included =
        |record: &&Record| !(record.owner.is_root() && subject_type(record) == RecordType::ZONEMD);
    let canonical = |record: &'_ Record| {
        (record.owner.clone(), record.rtype, canonical_data(record.rtype, &record.data), record.ttl)
    };
    let mut sorted: Vec<_> = records.iter().filter(is_included).map(canonical).collect();
    sorted.sort_by(|a, b| a.0.canonical_cmp(&b.0).then_with(|| (a.1, &a.2).cmp(&(b.1, &b.2))));
    sorted.dedup();

    let mut hash = digest::Context::new(algorithm);
    for (owner, rtype, data, ttl) in sorted {
        hash.update(owner.wire());
        hash.update(&rtype.to_bytes());
        hash.update(&Question::IN.to_be_bytes());
        hash.update(&ttl.to_be_bytes());
        hash.update(&(data.len() as u16).to_be_bytes());
        hash.update(&data);
    }
    hash.finish()
}

/// Gathers records into sets, each with its signatures.
fn group(records: &[Record]) -> Sets {
    let mut sets = Sets::new();
    for record in records {
        let rtype = subject_type(record);
        let empty = || RrSet {
            name: record.owner.clone(),
            rtype,
            ttl: record.ttl,
            data: Vec::new(),
            signatures: Vec::new(),
        };
        let set = sets.entry((record.owner.clone(), rtype)).or_insert_with(empty);
        let list =
            if record.rtype == RecordType::RRSIG { &mut set.signatures } else { &mut set.data };
        if !list.contains(&record.data) {
            list.push(record.data.clone());
        }
    }
    sets.retain(|_, set| !set.data.is_empty());
    sets
}

/// A record's own type, or the one that it covers if it is a signature.
fn subject_type(record: &Record) -> RecordType {
    let rrsig = Rrsig::parse(&record.data).filter(|_| record.rtype == RecordType::RRSIG);
    rrsig.map_or(record.rtype, |rrsig| rrsig.type_covered())
}

fn apex_set(sets: &Sets, rtype: RecordType) -> Result<RrSet, RootZoneError> {
    sets.get(&(Name::root(), rtype)).cloned().ok_or(RootZoneError::Lacks(rtype))
}

fn soa_numbers(soa: &RrSet) -> [u32; 5] {
    let bytes: [u8; 20] = soa.data[0].last_chunk().copied().unwrap_or_default();
    let (numbers, _) = bytes.as_chunks();
    std::array::from_fn(|index| u32::from_be_bytes(numbers[index]))
}

const SIMPLE_SCHEME: u8 = 1;
const HASH_SHA384: u8 = 1;
const HASH_SHA512: u8 = 2;
