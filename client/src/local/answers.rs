//! Builds the answers that the stub makes up.

use std::net::IpAddr;

use oblique_wire::{Answer, Name, Question, Rcode, RecordType, Section};

/// Says that the name does not exist, or with NOERROR that it has no records of that type. The SOA
/// record lets clients cache that.
pub(crate) fn denial(question: &Question, rcode: Rcode) -> Answer {
    let mut soa = b"\x09localhost\0\x06nobody\x07invalid\0".to_vec();
    let serial_refresh_retry_expire = [1, 3600, 1200, 604_800];
    soa.extend(serial_refresh_retry_expire.map(u32::to_be_bytes).as_flattened());
    soa.extend(DENIAL_TTL.to_be_bytes());
    let mut answer = Answer::empty(question, rcode);
    answer.push_to(Section::Authority, RecordType::SOA, DENIAL_TTL, &soa);
    answer
}

/// Answers with those of the addresses that are of the type asked for.
pub(crate) fn with_addresses(question: &Question, addresses: &[IpAddr]) -> Answer {
    let mut answer = Answer::empty(question, Rcode::NOERROR);
    for address in addresses {
        match (address, question.qtype) {
            (IpAddr::V4(v4), RecordType::A) => answer.push(RecordType::A, TTL, &v4.octets()),
            (IpAddr::V6(v6), RecordType::AAAA) => answer.push(RecordType::AAAA, TTL, &v6.octets()),
            _ => {}
        }
    }
    if answer.records().next().is_none() {
        return denial(question, Rcode::NOERROR);
    }
    answer
}

/// Answers with the address that leads nowhere, or with no records for a type that is no address.
pub(crate) fn nowhere(question: &Question) -> Answer {
    let length = match question.qtype {
        RecordType::A => 4,
        RecordType::AAAA => 16,
        _ => return denial(question, Rcode::NOERROR),
    };
    let mut answer = Answer::empty(question, Rcode::NOERROR);
    answer.push(question.qtype, DENIAL_TTL, &[0; 16][..length]);
    answer
}

pub(crate) fn with_alias(question: &Question, target: &Name) -> Answer {
    let mut answer = Answer::empty(question, Rcode::NOERROR);
    answer.push(RecordType::CNAME, TTL, target.wire());
    answer
}

pub(super) const TTL: u32 = 60;
/// This is short, so that allowing a blocked name takes effect while the user is still looking.
const DENIAL_TTL: u32 = 10;
