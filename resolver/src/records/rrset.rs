use std::collections::HashSet;
use std::net::IpAddr;

use oblique_wire::{Name, RecordType};

use super::addresses::addresses_in;

/// The records of one name and type, with their signatures.
#[derive(Clone, Debug)]
pub(crate) struct RrSet {
    pub(crate) name: Name,
    pub(crate) rtype: RecordType,
    pub(crate) ttl: u32,
    /// Each record's data, with no compression pointers. There is at least one.
    pub(crate) data: Vec<Vec<u8>>,
    /// The data of each RRSIG record that claims to cover the set.
    pub(crate) signatures: Vec<Vec<u8>>,
}

impl RrSet {
    /// An unsigned set of one record.
    pub(crate) fn single(name: Name, rtype: RecordType, ttl: u32, data: Vec<u8>) -> Self {
        Self { name, rtype, ttl, data: vec![data], signatures: Vec::new() }
    }

    /// The names that an NS, CNAME or DNAME set points to.
    pub(crate) fn targets(&self) -> impl Iterator<Item = Name> {
        self.data.iter().filter_map(|data| Name::from_wire(data).ok())
    }

    /// The name to which this CNAME or DNAME set sends `name`. `None` if that would be too long.
    pub(crate) fn redirect(&self, name: &Name) -> Option<Name> {
        name.replace_suffix(&self.name, &self.targets().next()?)
    }

    /// The addresses of an A or AAAA set.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.data.iter().filter_map(|data| self.rtype.address_in(data))
    }

    /// Those, or the hints of an SVCB or HTTPS set.
    pub(crate) fn addresses_and_hints(&self) -> impl Iterator<Item = IpAddr> {
        self.data.iter().flat_map(|data| addresses_in(self.rtype, data))
    }

    /// The TTL that it has in a denial, where a SOA's last field caps it (RFC 2308, section 5).
    pub(crate) fn negative_ttl(&self) -> u32 {
        match self.data[0].last_chunk() {
            Some(minimum) if self.rtype == RecordType::SOA => {
                self.ttl.min(u32::from_be_bytes(*minimum))
            }
            _ => self.ttl,
        }
    }

    /// Roughly the bytes of memory that it takes.
    pub(crate) fn weight(&self) -> usize {
        let records = self.data.iter().chain(&self.signatures);
        let data: usize = records.map(|data| RECORD_OVERHEAD + data.len()).sum();
        SET_OVERHEAD + self.name.wire().len() + data
    }

    /// Drops records that differ from an earlier one only in the case of their letters, or not at all.
    pub(crate) fn drop_duplicates(&mut self) {
        if self.data.len() > 1 {
            let mut seen = HashSet::new();
            let rtype = self.rtype;
            self.data.retain(|data| seen.insert(canonical_data(rtype, data)));
        }
    }
}

/// A record's data as it is signed: with the names in it in lower case (RFC 4034 section 6.2, and
/// RFC 6840 section 5.1).
pub(crate) fn canonical_data(rtype: RecordType, data: &[u8]) -> Vec<u8> {
    let mut data = data.to_vec();
    let Some(names) = EmbeddedNames::of(rtype, &data) else { return data };
    let mut at = names.offset;
    for _ in 0..names.count {
        let Some(Ok(length)) = data.get(at..).map(Name::wire_len) else { break };
        data[at..at + length].make_ascii_lowercase();
        at += length;
    }
    data
}

/// Where the data of a record holds names that a sender may compress.
pub(super) struct EmbeddedNames {
    pub(super) offset: usize,
    /// This many names follow one another.
    pub(super) count: usize,
}

impl EmbeddedNames {
    /// The list of types is closed: newer ones never compress (RFC 3597, section 4).
    pub(super) fn of(rtype: RecordType, data: &[u8]) -> Option<Self> {
        use RecordType as T;
        let (offset, count) = match rtype {
            T::NS | T::CNAME | T::DNAME | T::PTR => (0, 1),
            T::MD | T::MF | T::MB | T::MG | T::MR | T::NXT => (0, 1),
            T::SOA | T::MINFO | T::RP => (0, 2),
            T::MX | T::AFSDB | T::RT | T::KX => (2, 1),
            T::PX => (2, 2),
            T::SRV => (6, 1),
            T::SIG | T::RRSIG => (18, 1),
            T::NAPTR => (naptr_replacement_offset(data)?, 1),
            _ => return None,
        };
        Some(Self { offset, count })
    }
}

/// A NAPTR record's name stands behind two numbers and three strings.
fn naptr_replacement_offset(data: &[u8]) -> Option<usize> {
    let mut offset = 4;
    for _ in 0..3 {
        offset += 1 + usize::from(*data.get(offset)?);
    }
    Some(offset)
}

const SET_OVERHEAD: usize = 128;
const RECORD_OVERHEAD: usize = 40;
