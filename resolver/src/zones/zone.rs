use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use oblique_wire::{Name, RecordType};

use crate::error::SetupError;
use crate::master_file::{self, Fault, Record, WithoutOrigin};
use crate::records::RrSet;

/// One zone's records.
pub(crate) struct Zone {
    pub(crate) apex: Name,
    /// By their names in wire form. Names that only have names below them are here too.
    pub(super) nodes: HashMap<Box<[u8]>, Node>,
}

/// The records of one name, packed so that a zone can have millions. Each is its type, its TTL and
/// the length of its data, and then that data.
#[derive(Default, Hash)]
pub(super) struct Node(Box<[u8]>);

impl Zone {
    /// Reads a master file. Its SOA record marks the apex.
    pub(crate) fn load(file: &Path) -> Result<Self, SetupError> {
        Self::parse(&master_file::read_text(file)?, file)
    }

    /// Reads `text` as if it were `file`.
    pub(crate) fn parse(text: &str, file: &Path) -> Result<Self, SetupError> {
        let mut zone = None;
        let mut is_soa_first = true;
        master_file::parse(text, file, WithoutOrigin::Refuse, &mut |record, _| {
            if zone.is_none() && record.rtype == RecordType::SOA {
                zone = Some(Self { apex: record.owner.clone(), nodes: HashMap::new() });
            }
            is_soa_first &= zone.is_some();
            zone.as_mut().filter(|_| is_soa_first).map_or(Ok(()), |zone| zone.add(record))
        })?;
        let mut zone =
            zone.ok_or_else(|| SetupError::Lacks { file: file.to_owned(), wanted: "SOA" })?;
        // Records can be checked only once the apex is known. Keeping them until then would take
        // several times the zone's memory.
        if !is_soa_first {
            master_file::parse(text, file, WithoutOrigin::Refuse, &mut |record, _| {
                zone.add(record)
            })?;
        }
        Ok(zone)
    }

    /// Changes whenever a record does.
    pub(crate) fn fingerprint(&self) -> u64 {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        // The map's order is random, so the hashes are combined in a way that ignores order.
        self.nodes.iter().map(|node| hasher.hash_one(node)).fold(0, u64::wrapping_add)
    }

    pub(super) fn soa(&self) -> Option<RrSet> {
        self.nodes.get(self.apex.wire())?.set(&self.apex, RecordType::SOA)
    }

    fn add(&mut self, record: Record) -> Result<(), Fault> {
        let Record { owner, rtype, ttl, data } = record;
        if !owner.is_within(&self.apex) {
            return Err(Fault::Outside(owner));
        }
        for name in owner.suffixes().skip(1).take_while(|name| name.len() > self.apex.wire().len())
        {
            self.nodes.entry(name.into()).or_default();
        }
        let node = self.nodes.entry(owner.wire().into()).or_default();
        if node.records().any(|(known, _, known_data)| known == rtype && known_data == data) {
            return Ok(());
        }
        if node.types().any(|known| cannot_share_a_name(known, rtype)) {
            return Err(Fault::Alias(owner));
        }
        if rtype == RecordType::SOA && (node.has(rtype) || owner != self.apex) {
            return Err(Fault::SecondSoa);
        }
        let length = (data.len() as u32).to_be_bytes();
        node.0 =
            [&node.0[..], &rtype.to_bytes(), &ttl.to_be_bytes(), &length, &data].concat().into();
        Ok(())
    }
}

impl Node {
    /// The type of each record.
    pub(super) fn types(&self) -> impl Iterator<Item = RecordType> {
        self.records().map(|(rtype, ..)| rtype)
    }

    pub(super) fn has(&self, rtype: RecordType) -> bool {
        self.types().any(|own| own == rtype)
    }

    /// Its records of one type, under the name `owner` and the lowest of their TTLs.
    pub(super) fn set(&self, owner: &Name, rtype: RecordType) -> Option<RrSet> {
        let mut records = self.records().filter(|(own, ..)| *own == rtype);
        let (_, ttl, data) = records.next()?;
        let mut set = RrSet::single(owner.clone(), rtype, ttl, data.to_vec());
        for (_, ttl, data) in records {
            set.ttl = set.ttl.min(ttl);
            set.data.push(data.to_vec());
        }
        Some(set)
    }

    fn records(&self) -> impl Iterator<Item = (RecordType, u32, &[u8])> {
        let mut bytes = &self.0[..];
        std::iter::from_fn(move || {
            let (rtype, rest) = bytes.split_first_chunk()?;
            let (ttl, rest) = rest.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let data;
            (data, bytes) = rest.split_at(u32::from_be_bytes(*length) as usize);
            Some((RecordType(u16::from_be_bytes(*rtype)), u32::from_be_bytes(*ttl), data))
        })
    }
}

/// A CNAME allows nothing beside it but DNSSEC's own records, and not even a second CNAME.
fn cannot_share_a_name(first: RecordType, second: RecordType) -> bool {
    let is_dnssec = |rtype| matches!(rtype, RecordType::RRSIG | RecordType::NSEC);
    [first, second].contains(&RecordType::CNAME) && !is_dnssec(first) && !is_dnssec(second)
}
