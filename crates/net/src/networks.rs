//! Lists of networks, and which addresses are public.

use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use oblique_service::config::one_or_many;
use serde::{Deserialize, Deserializer, de};

/// A list of networks in a config file. A bare address is a network of one.
#[derive(Clone, Debug, Default)]
pub struct Networks(pub Vec<IpNet>);

impl Networks {
    /// Returns whether `address` is in one of them.
    pub fn contain(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

impl fmt::Display for Networks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (named, rest) = self.0.split_at(self.0.len().min(8));
        let named = named.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
        match rest.len() {
            0 if named.is_empty() => f.write_str("nobody"),
            0 => f.write_str(&named),
            more => write!(f, "{named} and {more} more"),
        }
    }
}

impl<'de> Deserialize<'de> for Networks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let texts: Vec<String> = one_or_many(deserializer)?;
        let networks = texts.iter().map(|text| parse_network(text).map_err(de::Error::custom));
        networks.collect::<Result<_, _>>().map(Self)
    }
}

/// The text that was given for a network.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address, or a network such as \"192.0.2.0/24\"")]
pub struct NotANetwork(String);

/// Reads a prefix, or a bare address as a network of one.
pub fn parse_network(text: &str) -> Result<IpNet, NotANetwork> {
    let address = || text.trim().parse().map(|address: IpAddr| address.to_canonical().into());
    text.trim().parse().or_else(|_| address()).map_err(|_| NotANetwork(text.to_owned()))
}

/// Returns whether a client with this address is on this machine or a private network. That is
/// narrower than not being [public](is_public): 6to4 and Teredo bring strangers.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_shared = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || is_shared
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

/// Returns whether an address is on the public Internet, as against private, loopback, link-local,
/// reserved, or one of those wrapped in IPv6.
pub fn is_public(address: IpAddr) -> bool {
    static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
         192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
         224.0.0.0/3 2001::/32 2001:2::/48 2001:db8::/32 2002::/16 3fff::/20"
            .split_whitespace()
            .filter_map(|network| network.parse().ok())
            .collect()
    });
    let address = address.to_canonical();
    if let IpAddr::V6(v6) = address {
        match (v6.segments(), v6.octets()) {
            // NAT64 (RFC 6052) carries an IPv4 address in the last four bytes.
            ([0x64, 0xff9b, 0, 0, 0, 0, ..], [.., a, b, c, d]) => {
                return is_public([a, b, c, d].into());
            }
            ([0x2000..0x4000, ..], _) => {}
            _ => return false,
        }
    }
    !SPECIAL.iter().any(|network| network.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tunnels_and_reserved_ranges_are_no_private_networks() {
        let private = "127.9.9.9 10.1.1.1 172.31.0.1 192.168.0.1 169.254.1.1 100.127.0.1 ::1 fe80::1 fd00::1 ::ffff:10.0.0.1";
        let others =
            "2002:c0a8:1:: 2001::1 64:ff9b::a00:1 198.18.0.1 192.0.2.1 100.128.0.1 0.0.0.0 ff02::1";
        for (addresses, expected) in [(private, true), (others, false)] {
            for address in addresses.split(' ') {
                assert_eq!(is_private(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn private_addresses_are_seen_through_every_wrapping() {
        let hidden = "0.0.0.0 127.9.9.9 10.1.1.1 169.254.1.1 100.64.0.1 255.255.255.255 :: ::1 \
                      fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::7f00:1 2002:7f00:1::";
        for address in hidden.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["198.41.0.4", "2001:503:ba3e::2:30", "64:ff9b::c629:4"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
