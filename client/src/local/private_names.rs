//! Recognises names that mean something only on the local network.
//!
//! The names of a home's devices, and its private addresses, would tell a target which household
//! is asking. They are those of RFC 6303, 6761, 6762 with its appendix G, and 8375, every name of
//! one label, the domains of common routers, and the reverse names of this machine's own /64.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use oblique_resolver::private_reverse_zones;
use oblique_wire::{Answer, Name, Question, Rcode, RecordType};

use super::answers::{TTL, denial};

pub(crate) struct PrivateNames {
    zones: HashSet<Name>,
}

impl PrivateNames {
    pub(crate) fn new() -> Self {
        let mut zones: Vec<String> = FORWARD_ZONES.map(String::from).into();
        zones.extend(ROUTER_ZONES.map(String::from));
        zones.extend(private_reverse_zones());
        // RFC 6303 leaves this half of the unique local addresses out, but no public name is in it.
        zones.push("c.f.ip6.arpa".to_owned());
        Self { zones: zones.iter().map(|zone| zone.parse().expect("it is a valid name")).collect() }
    }

    pub(crate) fn contains(&self, question: &Question) -> bool {
        let name = &question.name;
        let is_apex = self.zones.contains(name);
        // A validator behind the stub must be able to walk down from the root.
        let is_about_delegation = match question.qtype {
            RecordType::DS if is_apex => true,
            RecordType::DS | RecordType::DNSKEY | RecordType::NS | RecordType::SOA => {
                name.depth() == 1 && (is_apex || is_top_level(name))
            }
            _ => false,
        };
        if is_about_delegation || *name == Name::localhost() {
            return false;
        }
        name.depth() == 1
            || name.suffixes().any(|suffix| self.zones.contains(suffix))
            || is_in_own_network(name)
    }

    /// Answers a private name as an empty zone would.
    pub(crate) fn answer(&self, question: &Question) -> Answer {
        let name = &question.name;
        let is_loopback = |address| *name == Name::reverse_of(address);
        if question.qtype == RecordType::PTR && LOOPBACK.into_iter().any(is_loopback) {
            let mut answer = Answer::empty(question, Rcode::NOERROR);
            answer.push(RecordType::PTR, TTL, Name::localhost().wire());
            return answer;
        }
        // NXDOMAIN would say that nothing below the name exists either (RFC 8020).
        let exists = if name.depth() == 1 { is_top_level(name) } else { self.zones.contains(name) };
        denial(question, if exists { Rcode::NOERROR } else { Rcode::NXDOMAIN })
    }
}

/// Whether `name` is the reverse name of an IPv6 network that this machine is in, or lies below it.
fn is_in_own_network(name: &Name) -> bool {
    let Some(network) = reversed_network(name) else { return false };
    // Connecting a UDP socket sends nothing. It picks our address that is closest to the peer.
    let closest = || {
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
        socket.connect((Ipv6Addr::from_bits(u128::from(network) << 64 | 1), 9))?;
        socket.local_addr()
    };
    matches!(closest().map(|own| own.ip()), Ok(IpAddr::V6(own)) if own.to_bits() >> 64 == u128::from(network))
}

/// The first 64 bits of the address in a name under `ip6.arpa`.
fn reversed_network(name: &Name) -> Option<u64> {
    if !name.wire().ends_with(b"\x03ip6\x04arpa\0") {
        return None;
    }
    let labels = name.labels().skip(name.depth().checked_sub(18)?).take(16);
    (0..).zip(labels).try_fold(0, |network, (index, label)| match label {
        [digit] => Some(network | u64::from(char::from(*digit).to_digit(16)?) << (4 * index)),
        _ => None,
    })
}

fn is_top_level(name: &Name) -> bool {
    let label = name.first_label();
    // Some top-level domains are listed only with a wildcard, so a name below is what is looked up.
    let is_public =
        psl2::compat::suffix(&[b"a.", label].concat()).is_some_and(|suffix| suffix.is_known());
    // A few countries, such as `za`, are listed only by their second levels.
    is_public || label.len() == 2 || matches!(label, b"test" | b"example")
}

const FORWARD_ZONES: [&str; 10] = [
    "local",
    "home.arpa",
    "internal",
    "invalid",
    "lan",
    "home",
    "corp",
    "intranet",
    "private",
    "localdomain",
];
/// Routers hand these out as the search domain, though some of them exist on the Internet.
const ROUTER_ZONES: [&str; 12] = [
    "fritz.box",
    "speedport.ip",
    "attlocal.net",
    "mynetworksettings.com",
    "domain.name",
    "belkin",
    "dlink",
    "domain",
    "gateway",
    "modem",
    "router",
    "station",
];
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the local answer's code, or `None` if the question goes out.
    fn rcode(name: &str, qtype: &str) -> Option<Rcode> {
        let question = Question::new(name.parse().unwrap(), qtype.parse().unwrap());
        let private = PrivateNames::new();
        private.contains(&question).then(|| private.answer(&question).rcode())
    }

    #[test]
    fn only_the_questions_that_a_validator_needs_go_out() {
        for qtype in ["DS", "DNSKEY", "NS", "SOA"] {
            for name in ["com", "za", "test", "lan", "."] {
                assert_eq!(rcode(name, qtype), None, "{name} {qtype}");
            }
            for name in ["nas.lan", "annas-ipad"] {
                assert_eq!(rcode(name, qtype), Some(Rcode::NXDOMAIN), "{name} {qtype}");
            }
        }
        assert_eq!(rcode("home.arpa", "DS"), None);
    }

    #[test]
    fn a_name_with_others_below_it_is_not_denied() {
        for name in ["com", "home.arpa", "168.192.in-addr.arpa"] {
            assert_eq!(rcode(name, "A"), Some(Rcode::NOERROR), "{name}");
        }
        for name in ["localhost", "oblique.test", "lan.example", "1.0.32.172.in-addr.arpa"] {
            assert_eq!(rcode(name, "A"), None, "{name}");
        }
    }
}
