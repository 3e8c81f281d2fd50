//! All records of a zone in one buffer, as they are stored and as an IXFR changes them.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use oblique_wire::{Name, RecordType};
use serde::{Deserialize, Serialize};

use crate::master_file::Record;

/// Each record is its owner, type, TTL, the length of its data, and the data, with no compression.
#[derive(Default)]
pub(super) struct ZoneData(pub(super) Vec<u8>);

pub(super) type Digest = [u8; 32];

/// The numbers of a SOA record that a secondary needs.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Soa {
    pub(super) serial: u32,
    pub(super) refresh: u32,
    pub(super) retry: u32,
    pub(super) expire: u32,
}

impl ZoneData {
    pub(super) fn push(&mut self, Record { owner, rtype, ttl, data }: &Record) {
        self.0.extend_from_slice(owner.wire());
        self.0.extend(rtype.to_bytes());
        self.0.extend(ttl.to_be_bytes());
        self.0.extend((data.len() as u16).to_be_bytes());
        self.0.extend_from_slice(data);
    }

    /// Puts `record` before all others.
    pub(super) fn push_front(&mut self, record: &Record) {
        let before = self.0.len();
        self.push(record);
        let length = self.0.len() - before;
        self.0.rotate_right(length);
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (record, length) = first_record(rest)?;
            rest = &rest[length..];
            Some(record)
        })
    }

    /// It works in place, so that a large zone is never in memory twice.
    pub(super) fn retain(&mut self, mut is_kept: impl FnMut(Record) -> bool) {
        let (mut read, mut written) = (0, 0);
        while let Some((record, length)) = first_record(&self.0[read..]) {
            if is_kept(record) {
                self.0.copy_within(read..read + length, written);
                written += length;
            }
            read += length;
        }
        self.0.truncate(written);
    }

    pub(super) fn digest(&self) -> Digest {
        let hash = digest(&SHA256, &self.0);
        std::array::from_fn(|index| hash.as_ref()[index])
    }
}

impl Soa {
    /// Gives `None` for a record of another type.
    pub(super) fn of(record: &Record) -> Option<Self> {
        let numbers: &[u8; 20] = record.data.last_chunk()?;
        let (numbers, _) = numbers.as_chunks();
        let [serial, refresh, retry, expire] =
            std::array::from_fn(|index| u32::from_be_bytes(numbers[index]));
        (record.rtype == RecordType::SOA).then_some(Self { serial, refresh, retry, expire })
    }

    pub(super) fn refresh_after(self) -> Duration {
        Duration::from_secs(self.refresh.clamp(1, DAY).into())
    }

    pub(super) fn retry_after(self) -> Duration {
        Duration::from_secs(self.retry.clamp(1, HOUR).into())
    }

    /// Someone should have time to answer the alert before a zone's blocks are lifted.
    pub(super) fn expire_after(self) -> Duration {
        Duration::from_secs(self.expire.clamp(DAY, 24 * 7 * DAY).into())
    }
}

/// Whether the serial `one` comes after `other`, where serials wrap around (RFC 1982).
pub(super) fn is_later(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

/// Returns its length too.
fn first_record(bytes: &[u8]) -> Option<(Record, usize)> {
    let owner = Name::from_wire(bytes).ok()?;
    let (rtype, rest) = bytes[owner.wire().len()..].split_first_chunk()?;
    let (ttl, rest) = rest.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (data, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    let (rtype, ttl) = (RecordType(u16::from_be_bytes(*rtype)), u32::from_be_bytes(*ttl));
    Some((Record { owner, rtype, ttl, data: data.to_vec() }, bytes.len() - rest.len()))
}

const HOUR: u32 = 3_600;
const DAY: u32 = 24 * HOUR;
