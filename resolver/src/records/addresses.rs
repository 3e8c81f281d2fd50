//! The addresses to which a record may send a client.

use std::net::IpAddr;

use oblique_wire::{Answer, Name, RecordType};

/// Every address in the answer section, hints included.
pub(crate) fn addresses_of(answer: &Answer) -> impl Iterator<Item = IpAddr> {
    answer
        .answer_records()
        .flat_map(|record| addresses_in(record.rtype, &answer.message[record.data]))
}

/// The address of an A or AAAA record, or the hints of an SVCB or HTTPS record (RFC 9460).
pub(super) fn addresses_in(rtype: RecordType, data: &[u8]) -> impl Iterator<Item = IpAddr> {
    let has_hints = matches!(rtype, RecordType::SVCB | RecordType::HTTPS);
    let hints =
        has_hints.then(|| parameters(data)).into_iter().flatten().flat_map(|(key, value)| {
            let (rtype, value, length) = match key {
                IPV4_HINT => (RecordType::A, value, 4),
                IPV6_HINT => (RecordType::AAAA, value, 16),
                _ => (RecordType::A, &[][..], 4),
            };
            value.chunks(length).filter_map(move |address| rtype.address_in(address))
        });
    rtype.address_in(data).into_iter().chain(hints)
}

/// A library would refuse a record whose keys are out of order, and a client might not.
fn parameters(data: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let target = data.get(2..).unwrap_or_default();
    let mut rest = Name::wire_len(target).map_or(&[][..], |length| &target[length..]);
    std::iter::from_fn(move || {
        let (key, tail) = rest.split_first_chunk()?;
        let (length, tail) = tail.split_first_chunk()?;
        let value;
        (value, rest) = tail.split_at(usize::from(u16::from_be_bytes(*length)).min(tail.len()));
        Some((u16::from_be_bytes(*key), value))
    })
}

const IPV4_HINT: u16 = 4;
const IPV6_HINT: u16 = 6;
