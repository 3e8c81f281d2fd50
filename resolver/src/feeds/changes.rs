//! What all the steps of one IXFR come to.

use std::collections::HashMap;

use oblique_wire::{Name, RecordType};

use super::transfer::TransferError;
use super::zone_data::ZoneData;
use crate::master_file::Record;
use crate::records::canonical_data;

pub(super) struct Changes {
    soa: Record,
    by_record: HashMap<(Name, RecordType, Vec<u8>), Change>,
}

struct Change {
    /// The first step that names the record deletes it, so our copy must have it.
    must_exist: bool,
    /// The record, if the last such step adds it.
    outcome: Option<Record>,
}

impl Changes {
    /// `soa` is that of the zone after the last step.
    pub(super) fn new(soa: Record) -> Self {
        Self { soa, by_record: HashMap::new() }
    }

    pub(super) fn note(&mut self, record: Record, is_added: bool) -> Result<(), TransferError> {
        let key = (record.owner.clone(), record.rtype, canonical_data(record.rtype, &record.data));
        let change =
            self.by_record.entry(key).or_insert(Change { must_exist: !is_added, outcome: None });
        change.outcome = is_added.then_some(record);
        if self.by_record.len() > MAX_CHANGES {
            return Err(TransferError::TooLarge);
        }
        Ok(())
    }

    /// Gives `None` if they do not fit `zone`, which must then be fetched whole.
    pub(super) fn apply(mut self, mut zone: ZoneData) -> Option<ZoneData> {
        zone.retain(|Record { owner, rtype, data, .. }| {
            match self.by_record.get_mut(&(owner, rtype, canonical_data(rtype, &data))) {
                Some(change) => {
                    change.must_exist = false;
                    false
                }
                None => rtype != RecordType::SOA,
            }
        });
        zone.push_front(&self.soa);
        for Change { must_exist, outcome } in self.by_record.into_values() {
            if must_exist {
                return None;
            }
            outcome.iter().for_each(|record| zone.push(record));
        }
        Some(zone)
    }
}

/// A change takes several times the memory of a record in a whole zone.
pub(super) const MAX_CHANGES: usize = 100_000;
