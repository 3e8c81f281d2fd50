//! Finds what holds for an address in one search, however many networks have a say.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// The first address of each run of addresses that have the same value, in their order.
pub(crate) struct AddressMap<T>(Vec<(Ordinal, T)>);

/// Whether an address is of IPv6, and its number. This is quicker to compare than an `IpAddr`.
type Ordinal = (bool, u128);

impl<T: Copy + PartialEq> AddressMap<T> {
    /// `value_at` may change only where one of `networks` starts or ends.
    pub(crate) fn new<'a>(
        networks: impl Iterator<Item = &'a IpNet>,
        value_at: impl Fn(IpAddr) -> T,
    ) -> Self {
        let edges = networks.flat_map(|network| [Some(network.network()), after(network)]);
        let edges =
            edges.flatten().chain([Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]);
        let mut runs: Vec<_> = edges.map(|edge| (ordinal(edge), value_at(edge))).collect();
        runs.sort_by_key(|(start, _)| *start);
        runs.dedup_by_key(|(_, value)| *value);
        Self(runs)
    }

    pub(crate) fn get(&self, address: IpAddr) -> T {
        let wanted = ordinal(address);
        self.0[self.0.partition_point(|(start, _)| *start <= wanted) - 1].1
    }
}

fn after(network: &IpNet) -> Option<IpAddr> {
    Some(match network.broadcast() {
        IpAddr::V4(last) => Ipv4Addr::from_bits(last.to_bits().checked_add(1)?).into(),
        IpAddr::V6(last) => Ipv6Addr::from_bits(last.to_bits().checked_add(1)?).into(),
    })
}

fn ordinal(address: IpAddr) -> Ordinal {
    match address {
        IpAddr::V4(address) => (false, address.to_bits().into()),
        IpAddr::V6(address) => (true, address.to_bits()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_overlapping_networks_wins_up_to_its_edges() {
        let networks = ["10.1.0.0/16", "10.0.0.0/8", "255.0.0.0/8", "2001:db8::/32", "8000::/1"];
        let networks = networks.map(|text| text.parse::<IpNet>().unwrap());
        let first = |address| networks.iter().position(|network| network.contains(&address));
        let map = AddressMap::new(networks.iter(), first);
        for (address, expected) in [
            ("0.0.0.0", None),
            ("10.0.255.255", Some(1)),
            ("10.1.0.0", Some(0)),
            ("10.1.255.255", Some(0)),
            ("10.2.0.0", Some(1)),
            ("11.0.0.0", None),
            ("255.255.255.255", Some(2)),
            ("::", None),
            ("::10.1.0.0", None),
            ("2001:db8::1", Some(3)),
            ("2001:db9::", None),
            ("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", Some(4)),
        ] {
            assert_eq!(map.get(address.parse().unwrap()), expected, "{address}");
        }
    }
}
