//! Small worlds made from a seed: chains of aliases across zones of every kind, with local data
//! and policy at random links. [`Model`] says what a resolver must answer in one.

mod model;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::{RData, Record};
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::dns::{self, Message};
pub use model::{Expected, Model, Setup};

/// The zones that are delegated from `com`. The last two have other data at home.
pub const ZONES: [&str; 7] = [SIGNED[0], SIGNED[1], "plain.com", EXPIRED, DOWN, LOCAL, OFFICE];
pub const SIGNED: [&str; 2] = ["signed.com", "hashed.com"];
/// Its signatures have expired.
pub const EXPIRED: &str = "expired.com";
/// Its servers are down from the start.
pub const DOWN: &str = "down.com";
/// The resolver has it as a local zone.
pub const LOCAL: &str = "local.com";
/// A rule sends it to a forwarder.
pub const OFFICE: &str = "office.com";
pub const DNS64_PREFIX: &str = "2a00:64::/96";
/// What a source says of a name that is not its own.
pub const FORGED: Ipv4Addr = Ipv4Addr::new(66, 66, 66, 66);

/// Every name in it lies below `wSEED.ZONE`, so that many worlds can share the zones.
#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u16,
    /// The names that exist.
    pub nodes: BTreeMap<String, Node>,
    pub policy_zones: [Vec<(Trigger, Action)>; 2],
    /// What some clients' view has for a name: an address, or else a block.
    pub view: BTreeMap<String, Option<Ipv4Addr>>,
    pub has_dns64: bool,
    pub filters_rebinding: bool,
    pub periods: Vec<Period>,
}

#[derive(Clone, Debug)]
pub enum Node {
    Host { number: u8, has_ipv6: bool, is_private: bool },
    Cname(String),
    Dname(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Name(String),
    Below(String),
    /// The IPv4 address of the host with that number.
    Host(u8),
}

#[derive(Clone, Debug)]
pub enum Action {
    NxDomain,
    NoData,
    Pass,
    Address(Ipv4Addr),
    Alias(String),
}

/// A time in which nothing changes. All TTLs have run out since the last, and every host has a
/// new address.
#[derive(Clone, Debug)]
pub struct Period {
    /// So has the time for which stale data is kept.
    pub is_days_later: bool,
    pub dead_zones: Vec<&'static str>,
    pub asks: Vec<Ask>,
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub name: String,
    pub qtype: &'static str,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
    pub has_view: bool,
}

impl Plan {
    pub fn new(seed: u16) -> Self {
        let mut dice = Dice { rng: StdRng::seed_from_u64(seed.into()), seed };
        let nodes = dice.nodes();
        let policy_zones = [dice.policy_zone(), dice.policy_zone()];
        let view = [None, Some(Ipv4Addr::new(12, 0, 0, 1))].map(|word| (dice.host_name(), word));
        let mut names: Vec<String> = (0..4).map(|_| dice.name()).collect();
        // Asking for an alias's target too makes the links of one answer differ in age.
        names.extend(names.clone().iter().filter_map(|name| match nodes.get(name)? {
            Node::Cname(target) => Some(target.clone()),
            _ => None,
        }));
        Self {
            seed,
            nodes,
            policy_zones,
            view: view.into(),
            has_dns64: seed % 2 == 1,
            filters_rebinding: seed % 4 >= 2,
            periods: (0..4).map(|number| dice.period(number, &names)).collect(),
        }
    }

    /// The addresses of a host in that period.
    pub fn addresses(&self, node: &Node, period: u8) -> (Option<Ipv4Addr>, Option<Ipv6Addr>) {
        let Node::Host { number, has_ipv6, is_private } = *node else { return (None, None) };
        let [high, low] = self.seed.to_be_bytes();
        let ipv4 = Ipv4Addr::new(if is_private { 10 } else { 20 + high }, low, number, period);
        let ipv6 = Ipv6Addr::new(0x2a00, self.seed, 0, 0, 0, 0, number.into(), period.into());
        (Some(ipv4), has_ipv6.then_some(ipv6))
    }

    /// The master-file lines of a zone's true data in that period.
    pub fn records(&self, zone: &str, period: u8) -> String {
        let lines = |(name, node): (&String, &Node)| match (node, self.addresses(node, period)) {
            (Node::Cname(target), _) => format!("{name}. CNAME {target}.\n"),
            (Node::Dname(target), _) => format!("{name}. DNAME {target}.\n"),
            (Node::Host { .. }, (ipv4, ipv6)) => {
                let ipv6 = ipv6.map(|address| format!("{name}. AAAA {address}\n"));
                format!("{name}. A {}\n{}", ipv4.unwrap(), ipv6.unwrap_or_default())
            }
        };
        self.nodes.iter().filter(|(name, _)| zone_of(name) == zone).map(lines).collect()
    }

    /// The same for what the zone's public servers have.
    pub fn public_records(&self, zone: &str, period: u8) -> String {
        if [LOCAL, OFFICE].contains(&zone) {
            return format!("*.w{}.{zone}. A {FORGED}\n", self.seed);
        }
        self.records(zone, period)
    }

    /// The rules of one policy zone, with relative owners.
    pub fn policy_records(&self, index: usize) -> String {
        let [high, low] = self.seed.to_be_bytes();
        let line = |(trigger, action): &(Trigger, Action)| {
            let owner = match trigger {
                Trigger::Name(name) => name.clone(),
                Trigger::Below(name) => format!("*.{name}"),
                Trigger::Host(number) => format!("24.0.{number}.{low}.{}.rpz-ip", 20 + high),
            };
            match action {
                Action::NxDomain => format!("{owner} CNAME .\n"),
                Action::NoData => format!("{owner} CNAME *.\n"),
                Action::Pass => format!("{owner} CNAME rpz-passthru.\n"),
                Action::Address(address) => format!("{owner} A {address}\n"),
                Action::Alias(target) => format!("{owner} CNAME {target}.\n"),
            }
        };
        self.policy_zones[index].iter().map(line).collect()
    }
}

pub fn zone_of(name: &str) -> &'static str {
    ZONES.into_iter().find(|zone| name.ends_with(zone)).unwrap_or_default()
}

/// Writes a reply as [`Expected`] is written.
pub fn describe(reply: &Message) -> String {
    let mut words = vec![format!("{:?}", reply.metadata.response_code).to_uppercase()];
    words.extend(reply.metadata.authentic_data.then(|| "AD".to_owned()));
    let is_shown =
        |record: &&Record| matches!(record.data, RData::CNAME(_) | RData::A(_) | RData::AAAA(_));
    words.extend(reply.answers.iter().filter(is_shown).map(|record| record.data.to_string()));
    let error = dns::option(reply, 15).unwrap_or_default();
    let reason = match error[..] {
        [0, 3 | 19, ..] => Some("stale"),
        [0, 6..=12, ..] => Some("bogus"),
        [0, 15, b'p', ..] => Some("policy"),
        [0, 15, ..] => Some("blocked"),
        [0, 17, ..] => Some("filtered"),
        _ => None,
    };
    words.extend(reason.map(str::to_owned));
    words.join(" ")
}

impl Ask {
    pub fn to_query(&self) -> Message {
        let mut query = dns::query(&self.name, self.qtype);
        query.metadata.authentic_data = true;
        query.metadata.checking_disabled = self.checking_disabled;
        query.edns.as_mut().unwrap().set_dnssec_ok(self.dnssec_ok);
        query
    }
}

struct Dice {
    rng: StdRng,
    seed: u16,
}

impl Dice {
    fn parent(&mut self) -> String {
        let weight = |zone: &&str| if [EXPIRED, DOWN].contains(zone) { 1 } else { 4 };
        format!("w{}.{}", self.seed, ZONES.choose_weighted(&mut self.rng, weight).unwrap())
    }

    fn host_name(&mut self) -> String {
        format!("n{}.{}", self.rng.random_range(0..NAMES_IN_ZONE), self.parent())
    }

    /// It may lie below a DNAME.
    fn name(&mut self) -> String {
        let name = self.host_name();
        if self.rng.random_bool(0.15) { name.replacen('.', ".moved.", 1) } else { name }
    }

    fn nodes(&mut self) -> BTreeMap<String, Node> {
        let mut nodes = BTreeMap::new();
        for (index, zone) in (0..).zip(ZONES) {
            let parent = format!("w{}.{zone}", self.seed);
            nodes.insert(format!("moved.{parent}"), Node::Dname(self.parent()));
            for label in 0..NAMES_IN_ZONE {
                let node = match self.rng.random_range(0..12) {
                    0 => continue,
                    1..7 => Node::Cname(self.name()),
                    _ => Node::Host {
                        number: index * NAMES_IN_ZONE + label,
                        has_ipv6: self.rng.random_bool(0.3),
                        is_private: self.rng.random_bool(0.25),
                    },
                };
                nodes.insert(format!("n{label}.{parent}"), node);
            }
        }
        nodes
    }

    fn policy_zone(&mut self) -> Vec<(Trigger, Action)> {
        let mut rules: Vec<(Trigger, Action)> = Vec::new();
        for _ in 0..self.rng.random_range(0..5) {
            let trigger = match self.rng.random_range(0..7) {
                0 => Trigger::Below(self.parent()),
                1..4 => Trigger::Name(self.host_name()),
                _ => Trigger::Host(self.rng.random_range(0..ZONES.len() as u8 * NAMES_IN_ZONE)),
            };
            let action = match self.rng.random_range(0..6) {
                0 => Action::NxDomain,
                1 => Action::NoData,
                2 => Action::Address(Ipv4Addr::new(13, 0, 0, 1)),
                3 => Action::Alias(self.host_name()),
                _ => Action::Pass,
            };
            // An alias to the trigger itself is an old way to write a pass.
            let is_to_itself =
                matches!((&trigger, &action), (Trigger::Name(a), Action::Alias(b)) if a == b);
            if !is_to_itself && rules.iter().all(|(other, _)| *other != trigger) {
                rules.push((trigger, action));
            }
        }
        rules
    }

    fn period(&mut self, number: u8, names: &[String]) -> Period {
        let rng = &mut self.rng;
        let is_dead = |zone: &&str| *zone == DOWN || number > 0 && rng.random_bool(0.35);
        let dead_zones = ZONES.into_iter().filter(is_dead).collect();
        let ask = |_| Ask {
            name: names.choose(rng).unwrap().clone(),
            qtype: ["A", "A", "A", "AAAA", "AAAA", "CNAME"].choose(rng).unwrap(),
            dnssec_ok: rng.random_bool(0.5),
            checking_disabled: rng.random_bool(0.15),
            has_view: rng.random_bool(0.3),
        };
        let asks = (0..12).map(ask).collect();
        Period { is_days_later: rng.random_bool(0.1), dead_zones, asks }
    }
}

const NAMES_IN_ZONE: u8 = 3;
