//! DNS64 (RFC 6147): IPv6 addresses for names that have only IPv4 ones, for clients behind NAT64.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv6Net;
use oblique_wire::{Answer, ExtendedError, Name, Question, Rcode, RecordType, Section};

use crate::nat64_prefix::{Nat64Prefix, RESERVED_OCTET};
use crate::records::{AnswerWriter, Link, Reply, RrSet};

/// Makes up addresses in the prefix of the network's NAT64.
#[derive(Clone, Copy)]
pub(crate) struct Dns64(Ipv6Net);

impl Dns64 {
    /// The name may have real IPv6 addresses, which should get another chance soon.
    pub(crate) const TTL_AFTER_FAILURE: u32 = 30;

    pub(crate) fn new(prefix: Nat64Prefix) -> Self {
        Self(prefix.0)
    }

    /// A client that validates for itself would reject made-up records (section 5.5).
    pub(crate) fn applies_to(question: &Question) -> bool {
        !(question.dnssec_ok && question.checking_disabled)
    }

    /// Whether `answer`, which is for AAAA, leaves an IPv6-only client without an address that it might have had.
    pub(crate) fn wants_synthesis(answer: &Answer) -> bool {
        let is_usable =
            |address| matches!(address, IpAddr::V6(address) if address.to_ipv4_mapped().is_none());
        // Many servers fail AAAA queries, so a failure counts as no data (section 5.1.2).
        let is_verdict = answer.rcode() == Rcode::NXDOMAIN
            || answer.error.as_ref().is_some_and(ExtendedError::is_bogus);
        !is_verdict && !answer.addresses().any(is_usable)
    }

    /// The answer to the AAAA `question` that `ipv4`, the answer for A, implies. `denial` is the
    /// real answer for AAAA.
    pub(crate) fn synthesise(
        self,
        question: &Question,
        denial: &Answer,
        ipv4: &Answer,
    ) -> Option<Answer> {
        let max_ttl = match denial.rcode() {
            Rcode::NOERROR => denial.lifetime().unwrap_or(TTL_WITHOUT_SOA),
            _ => Self::TTL_AFTER_FAILURE,
        };
        // The signatures would not match the new records.
        let unsigned = Question { dnssec_ok: false, ..question.clone() };
        let mut writer = AnswerWriter::new(&unsigned);
        let mut has_address = false;
        for set in Reply::parse(&ipv4.message, question, &Name::root()).ok()?.answer {
            if matches!(set.rtype, RecordType::CNAME | RecordType::DNAME) {
                writer.push_set(Section::Answer, &set, set.ttl);
            }
            for address in set.addresses().filter_map(|address| self.embed(address)) {
                writer.push(
                    Section::Answer,
                    &set.name,
                    RecordType::AAAA,
                    set.ttl.min(max_ttl),
                    &address.octets(),
                );
                has_address = true;
            }
        }
        let error = ipv4.error.clone().or(denial.error.clone().filter(ExtendedError::is_stale));
        // A client that validates would find the records bogus, and can ask again with CD.
        let hides_proof = denial.records().any(|record| record.rtype == RecordType::RRSIG);
        let error =
            error.or(hides_proof.then(|| ExtendedError::new(ExtendedError::SYNTHESIZED, "DNS64")));
        has_address.then(|| Answer { error, ..writer.finish(Rcode::NOERROR, 0) })
    }

    /// For the PTR question of an address in the prefix, an alias to the reverse name of the IPv4
    /// address in it.
    pub(crate) fn reverse_alias(self, question: &Question) -> Option<Link> {
        if question.qtype != RecordType::PTR {
            return None;
        }
        let address =
            reversed_address(&question.name).filter(|address| self.0.contains(address))?;
        let octets = address.octets();
        let embedded: Vec<u8> = self.positions().map(|position| octets[position]).collect();
        let embedded = <[u8; 4]>::try_from(embedded).ok()?;
        let target = Name::reverse_of(embedded.into()).wire().to_vec();
        let alias =
            RrSet::single(question.name.clone(), RecordType::CNAME, REVERSE_ALIAS_TTL, target);
        Some(Link::of_set(alias, question.qtype))
    }

    /// RFC 6052, section 2.2.
    fn embed(self, address: IpAddr) -> Option<Ipv6Addr> {
        let IpAddr::V4(address) = address else { return None };
        if self.0.addr() == WELL_KNOWN_PREFIX && is_local(address) {
            return None;
        }
        let mut octets = self.0.addr().octets();
        for (position, octet) in self.positions().zip(address.octets()) {
            octets[position] = octet;
        }
        Some(octets.into())
    }

    /// Where the four octets of the IPv4 address go.
    fn positions(self) -> impl Iterator<Item = usize> {
        let first = usize::from(self.0.prefix_len() / 8);
        (first..).filter(|position| *position != RESERVED_OCTET).take(4)
    }
}

/// Translators drop these when they come under the well-known prefix (RFC 6052, section 3.1).
fn is_local(address: Ipv4Addr) -> bool {
    address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_unspecified()
}

/// The address whose name under `ip6.arpa` is `name`.
fn reversed_address(name: &Name) -> Option<Ipv6Addr> {
    let mut bits = 0u128;
    for (index, label) in name.labels().take(32).enumerate() {
        let nibble = char::from(*label.first()?).to_digit(16)?;
        bits |= u128::from(nibble) << (4 * index);
    }
    let address = Ipv6Addr::from_bits(bits);
    (Name::reverse_of(address.into()) == *name).then_some(address)
}

const WELL_KNOWN_PREFIX: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
const REVERSE_ALIAS_TTL: u32 = 600;
/// Section 5.1.7.
const TTL_WITHOUT_SOA: u32 = 600;
