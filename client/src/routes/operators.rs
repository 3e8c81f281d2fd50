//! Works out which proxies and targets one operator runs.
//!
//! An operator who runs both ends of a route can link clients to names. Two endpoints count as one
//! operator's if they share a declared operator, a registrable domain or a network, and so do any
//! two that are joined through a third.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use oblique_upstream::Host;
use rand::seq::SliceRandom;

use crate::config::{Endpoint, OperatorTable};

/// Identifies an operator among the endpoints that were grouped together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct OperatorId(usize);

/// The operators of the routes in use.
#[derive(Debug, Default)]
pub(super) struct OperatorsInUse {
    pub(super) proxies: HashSet<OperatorId>,
    pub(super) targets: HashSet<OperatorId>,
    pub(super) servers: HashSet<OperatorId>,
}

/// Something that two endpoints of one operator may have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Trait {
    /// An operator's name, or a registrable domain.
    Name(String),
    Network(IpNet),
}

/// Returns the operator of each endpoint.
pub(super) fn group(endpoints: &[&Endpoint], declared: &[OperatorTable]) -> Vec<OperatorId> {
    let mut operators: Vec<_> = (0..endpoints.len()).map(OperatorId).collect();
    let mut first_with = HashMap::new();
    for (index, endpoint) in endpoints.iter().enumerate() {
        for shared in traits_of(endpoint, declared) {
            let other = *first_with.entry(shared).or_insert(index);
            let (merged, kept) = (operators[index], operators[other]);
            for operator in operators[..=index].iter_mut().filter(|operator| **operator == merged) {
                *operator = kept;
            }
        }
    }
    operators
}

/// Draws up to `count` items at random, one from each operator before a second from any. Otherwise
/// an operator with a hundred servers would get nearly every query.
pub(super) fn draw<T>(mut items: Vec<(OperatorId, T)>, count: usize) -> Vec<(OperatorId, T)> {
    items.shuffle(&mut rand::rng());
    let mut drawn_from: HashMap<OperatorId, (usize, u64)> = HashMap::new();
    let mut ranked = Vec::new();
    for item in items {
        let (round, place_in_round) = drawn_from.entry(item.0).or_insert((0, rand::random()));
        *round += 1;
        ranked.push(((*round, *place_in_round), item));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(count).map(|(_, item)| item).collect()
}

/// Returns the block of addresses that is usually routed, and let, as one.
pub(super) fn network_of(address: IpAddr) -> IpNet {
    let address = address.to_canonical();
    IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 48 }).trunc()
}

fn traits_of(endpoint: &Endpoint, declared: &[OperatorTable]) -> Vec<Trait> {
    let named = |name: &str| Trait::Name(name.trim().to_lowercase());
    let mut traits = Vec::new();
    match endpoint.host() {
        Host::Name(name) if name == "localhost" => {
            traits.push(Trait::Network(network_of(Ipv4Addr::LOCALHOST.into())));
        }
        Host::Name(name) => {
            let domain = psl2::lookup(name).and_then(|found| found.registrable_domain());
            traits.push(named(domain.unwrap_or(name)));
        }
        Host::Address(address) => traits.push(Trait::Network(network_of(*address))),
    }
    if let Some(address) = endpoint.known_address() {
        traits.push(Trait::Network(network_of(address)));
    }
    if let Some(name) = &endpoint.operator {
        traits.push(named(name));
    }
    for operator in declared {
        if operator.hosts.iter().any(|host| covers(&host.0, endpoint)) {
            traits.push(named(&operator.name));
        }
    }
    traits
}

fn covers(declared: &Host, endpoint: &Endpoint) -> bool {
    match (declared, endpoint.host()) {
        (Host::Address(address), _) => endpoint.known_address() == Some(*address),
        (Host::Name(domain), Host::Name(name)) => {
            name == domain || name.ends_with(&format!(".{domain}"))
        }
        (Host::Name(_), Host::Address(_)) => false,
    }
}

impl OperatorsInUse {
    /// Whether one operator runs both a proxy and a target.
    pub(super) fn are_shared(&self) -> bool {
        !self.proxies.is_disjoint(&self.targets)
    }
}

impl fmt::Display for OperatorsInUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.proxies.union(&self.targets).count() + self.servers.len();
        match (count, self.proxies.len(), self.targets.len()) {
            (1, 0, _) => f.write_str("1 operator is in use"),
            (1, ..) => f.write_str(
                "1 operator runs both proxy and target, and can link you to your queries",
            ),
            (_, 0, _) => write!(f, "{count} independent operators are in use"),
            (_, proxies, targets) => {
                write!(
                    f,
                    "{count} independent operators are in use: {proxies} for proxies, {targets} for targets"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn are_one_operator(proxy: &str, target: &str, rest: &str) -> bool {
        let text = format!("proxy = [{{{proxy}}}]\ntarget = [{{{target}}}]\n{rest}");
        let config: Config = oblique_service::config::parse(&text, "c.toml".as_ref()).unwrap();
        let all = [&config.proxy, &config.target, &config.server];
        let operators = group(&all.into_iter().flatten().collect::<Vec<_>>(), &config.operator);
        operators[0] == operators[1]
    }

    #[test]
    fn a_domain_a_network_or_a_declaration_makes_one_operator() {
        let (one, two) = ("url = 'https://a.one.co.uk'", "url = 'https://b.two.co.uk'");
        let at = |url: &str, address: &str| format!("{url}, address = '{address}'");
        assert!(!are_one_operator(one, two, ""));
        assert!(are_one_operator(one, "url = 'https://b.one.co.uk'", ""));
        assert!(are_one_operator(&at(one, "192.0.2.1"), "url = 'https://192.0.2.200'", ""));
        assert!(!are_one_operator(&at(one, "192.0.2.1"), &at(two, "192.0.3.1"), ""));
        assert!(are_one_operator(&at(one, "2001:db8:1:1::1"), &at(two, "2001:db8:1:2::1"), ""));
        assert!(!are_one_operator(&at(one, "2001:db8:1::1"), &at(two, "2001:db8:2::1"), ""));

        let declared = |hosts| format!("operator = [{{name = 'Ann', hosts = {hosts}}}]");
        assert!(are_one_operator(one, two, &declared("['A.one.co.uk', 'two.co.uk']")));
        assert!(!are_one_operator(one, two, &declared("['ne.co.uk', 'two.co.uk']")));
        assert!(are_one_operator(
            one,
            &format!("{two}, operator = 'ann'"),
            &declared("'one.co.uk'")
        ));

        let joining = format!("server = [{{{}}}]", at("url = 'https://c.one.co.uk'", "192.0.2.1"));
        assert!(are_one_operator(one, &at(two, "192.0.2.2"), &joining));
    }

    #[test]
    fn operators_are_drawn_before_servers() {
        let servers =
            |operators: usize| (0..144).map(move |n| (OperatorId(n.min(operators - 1)), n));
        let mut times_largest_is_drawn = 0;
        for _ in 0..200 {
            let drawn = draw(servers(4).collect(), 6);
            let operators: HashSet<_> = drawn.iter().map(|(operator, _)| *operator).collect();
            assert_eq!((drawn.len(), operators.len()), (6, 4));
            times_largest_is_drawn +=
                usize::from(draw(servers(10).collect(), 1)[0].0 == OperatorId(9));
        }
        assert!(
            times_largest_is_drawn < 80,
            "{times_largest_is_drawn} of 200, where 20 are expected"
        );
    }
}
