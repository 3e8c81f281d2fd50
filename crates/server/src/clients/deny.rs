//! The networks that get no service: those in the config, and those that the operator adds.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use oblique_net::Networks;
use oblique_service::{Deadline, Rule, Rules, TooManyRules, unix_time};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The denied networks.
pub struct DenyList {
    configured: Mutex<Vec<IpNet>>,
    temporary: Rules<IpNet>,
    /// Every rule's network, merged and sorted, so that a lookup is one binary search.
    merged: ArcSwap<Vec<IpNet>>,
}

/// One denied network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    /// The network.
    pub prefix: IpNet,
    /// When the denial ends, in seconds since 1970. One from the config has no end.
    pub expires: Option<u64>,
}

impl DenyList {
    /// How many networks the operator may add at run time.
    pub const MAX_TEMPORARY: usize = 10_000;

    pub(crate) fn new(configured: &Networks) -> Self {
        let temporary = Rules::new(Self::MAX_TEMPORARY);
        let list = Self { configured: Mutex::default(), temporary, merged: ArcSwap::default() };
        list.set_configured(configured);
        list
    }

    /// Returns every rule, those of the config first.
    pub fn list(&self) -> Vec<Denial> {
        let configured = self.configured.lock().clone().into_iter().map(|prefix| (prefix, None));
        let all = configured.chain(self.temporary());
        all.map(|(prefix, expires)| Denial { prefix, expires }).collect()
    }

    /// Removes a network that was added at run time, and returns whether there was one.
    pub fn remove(&self, prefix: IpNet) -> bool {
        self.change(|_| self.temporary.remove(&prefix.trunc()))
    }

    /// Returns the rules that were added at run time, so that they can be stored.
    pub fn rules(&self) -> Vec<Rule<IpNet>> {
        self.temporary.list()
    }

    /// Puts stored rules into force.
    pub fn restore(&self, rules: Vec<Rule<IpNet>>) -> Result<(), TooManyRules> {
        self.change(|_| self.temporary.add(rules))
    }

    /// Denies a network until `expires`, and returns whether there was room for it.
    pub(crate) fn add(&self, prefix: IpNet, expires: u64) -> bool {
        self.change(|_| self.temporary.add([rule(prefix, Some(expires))]).is_ok())
    }

    pub(crate) fn set_configured(&self, networks: &Networks) {
        self.change(|configured| configured.clone_from(&networks.0));
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        let merged = self.merged.load();
        let after = merged.partition_point(|network| network.network() <= address);
        merged[..after].last().is_some_and(|network| network.contains(&address))
    }

    pub(super) fn remove_expired(&self) {
        if self.temporary.remove_expired() {
            self.change(|_| ());
        }
    }

    fn temporary(&self) -> BTreeMap<IpNet, Option<u64>> {
        let rules = self.temporary.list().into_iter();
        rules.map(|rule| (rule.key, rule.end.map(|end| end.unix_time().as_secs()))).collect()
    }

    /// Makes a change, for which it passes the configured networks, and puts it into force.
    fn change<T>(&self, change: impl FnOnce(&mut Vec<IpNet>) -> T) -> T {
        let mut configured = self.configured.lock();
        let outcome = change(&mut configured);
        let all = configured.iter().copied().chain(self.temporary().into_keys()).collect();
        let mut merged = IpNet::aggregate(&all);
        merged.sort_unstable_by_key(IpNet::network);
        self.merged.store(merged.into());
        outcome
    }
}

fn rule(prefix: IpNet, expires: Option<u64>) -> Rule<IpNet> {
    let end = |end: u64| Deadline::after(Duration::from_secs(end.saturating_sub(unix_time())));
    Rule { key: prefix.trunc(), value: (), end: expires.map(end) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn nested_networks_of_both_families_are_denied_until_they_expire() {
        let configured = ["10.0.0.0/8", "10.1.0.0/16"].map(|text| text.parse().unwrap());
        let list = DenyList::new(&Networks(configured.into()));
        list.add("2001:db8::1/32".parse().unwrap(), u64::MAX);
        list.add("192.0.2.7/32".parse().unwrap(), unix_time() + 60);
        let denied = || {
            ["9.0.0.1", "10.2.0.1", "192.0.2.7", "192.0.2.8", "2001:db8:1::", "2001:db9::"]
                .map(|address| list.contains(address.parse().unwrap()))
        };
        assert_eq!(denied(), [false, true, true, false, true, false]);
        assert!(list.remove("2001:db8::/32".parse().unwrap()));
        tokio::time::advance(Duration::from_secs(60)).await;
        list.remove_expired();
        assert_eq!(denied(), [false, true, false, false, false, false]);
    }

    #[test]
    fn the_operator_can_add_only_so_many_networks() {
        let network = |number: usize| IpNet::V4(std::net::Ipv4Addr::from(number as u32).into());
        let list = DenyList::new(&Networks::default());
        list.temporary.add((0..10_000).map(|number| rule(network(number), None))).unwrap();
        assert_eq!([10_000, 0].map(|number| list.add(network(number), u64::MAX)), [false, true]);
    }
}
