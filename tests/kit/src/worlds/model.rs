//! The order in which links are decided, written as plainly as it can be.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::{Action, Ask, EXPIRED, LOCAL, Node, OFFICE, Plan, SIGNED, Trigger, zone_of};

/// How the resolver reaches the names that no rule takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    Recursing,
    /// It validates what its forwarder gives.
    Validating,
    /// It leaves validation to its forwarder.
    Trusting,
}

pub struct Model<'a> {
    plan: &'a Plan,
    setup: Setup,
    period: u8,
    /// By name and type, what may stand in for a link that cannot be had. `None` is for nothing:
    /// a resolver need not keep what came with CD, or only behind an alias in a forwarder's reply.
    stale: HashMap<(String, &'static str), Vec<Option<Link>>>,
    /// The names that their sources may have been asked about so far.
    pub fetched: BTreeSet<String>,
}

/// One right answer. Its text has the code, `AD`, each alias's target, the address and the reason.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub rcode: &'static str,
    /// The name of each link.
    names: Vec<String>,
    pub address: Option<IpAddr>,
    /// `policy`, `blocked`, `filtered`, `bogus` or `stale`.
    pub reason: Option<&'static str>,
    is_insecure: bool,
    is_stale: bool,
    /// The cache may have led another way.
    is_uncertain: bool,
    silenced_zones: usize,
    /// The forwarder in whose reply the last link came, unvalidated.
    vouched_by: Option<bool>,
    may_be_private: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
enum Link {
    Alias(String),
    Address(IpAddr),
    NoData,
    NoName,
}

enum Failure {
    Outage,
    Bogus,
}

impl<'a> Model<'a> {
    pub fn new(plan: &'a Plan, setup: Setup) -> Self {
        Self { plan, setup, period: 0, stale: HashMap::new(), fetched: BTreeSet::new() }
    }

    pub fn start_period(&mut self, period: u8) {
        self.period = period;
        if self.plan.periods[usize::from(period)].is_days_later {
            self.stale.clear();
        }
    }

    /// The answers that are right. There are several only where the cache has a choice.
    pub fn answers(&mut self, ask: &Ask) -> Vec<Expected> {
        let real = self.walk(ask, &ask.name, Expected::default());
        if !self.plan.has_dns64 || ask.qtype != "AAAA" || ask.dnssec_ok && ask.checking_disabled {
            return real;
        }
        let is_uncertain = real.len() > 1;
        let mut answers = Vec::new();
        for real in real {
            if real.address.is_some() || real.rcode == "NXDOMAIN" || real.reason == Some("bogus") {
                answers.push(real);
                continue;
            }
            let start = Expected { is_uncertain, is_insecure: true, ..Expected::default() };
            for made_up in self.walk(&Ask { qtype: "A", ..ask.clone() }, &ask.name, start) {
                let Some(IpAddr::V4(ipv4)) = made_up.address else {
                    answers.push(real.clone());
                    continue;
                };
                let address = Ipv6Addr::from_bits(0x2a00_0064 << 96 | u128::from(ipv4.to_bits()));
                let reason = made_up.reason.or(real.reason.filter(|reason| *reason == "stale"));
                answers.push(Expected { address: Some(address.into()), reason, ..made_up });
            }
        }
        answers
    }

    /// The names to which `name` leads where no policy has a say, and the node at the last.
    pub fn true_chain(&self, name: &str) -> (Vec<String>, Option<&'a Node>) {
        let mut chain = vec![name.to_owned()];
        while let Link::Alias(next) = self.truth(chain.last().unwrap(), "A", 0)
            && !chain.contains(&next)
        {
            chain.push(next);
        }
        let end = self.plan.nodes.get(chain.last().unwrap());
        (chain, end)
    }

    /// Decides the link at `name`.
    fn walk(&mut self, ask: &Ask, name: &str, mut so_far: Expected) -> Vec<Expected> {
        if so_far.names.iter().any(|earlier| earlier == name) || so_far.names.len() > 16 {
            return vec![Expected::bare("SERVFAIL", None)];
        }
        so_far.names.push(name.to_owned());
        match self.plan.view.get(name).filter(|_| ask.has_view) {
            Some(None) => return vec![Expected::bare("NXDOMAIN", Some("blocked"))],
            Some(Some(address)) if ask.qtype == "A" => {
                return self.add(ask, Link::Address((*address).into()), so_far.local());
            }
            Some(Some(_)) => return self.add(ask, Link::NoData, so_far.local()),
            None => {}
        }
        let is_name = |trigger: &Trigger| *trigger == Trigger::Name(name.to_owned());
        let is_above =
            |trigger: &Trigger| matches!(trigger, Trigger::Below(zone) if name.ends_with(zone));
        if let Some(link) = self.apply_policy(ask, &[&is_name, &is_above], &mut so_far) {
            return self.add(ask, link, so_far.local());
        }
        if zone_of(name) == LOCAL {
            // The local zone's file is read once.
            return self.add(ask, self.truth(name, ask.qtype, 0), so_far.local());
        }
        self.fetch(ask, name, so_far)
    }

    fn fetch(&mut self, ask: &Ask, name: &str, mut so_far: Expected) -> Vec<Expected> {
        self.fetched.insert(name.to_owned());
        let is_office = zone_of(name) == OFFICE;
        so_far.is_insecure |= ask.checking_disabled || !SIGNED.contains(&zone_of(name));
        let vouched_by = (is_office || self.setup == Setup::Trusting).then_some(is_office);
        let came_with_last = vouched_by.is_some() && so_far.vouched_by == vouched_by;
        so_far.vouched_by = vouched_by;

        let key = (name.to_owned(), ask.qtype);
        let options = match self.failure(ask, name) {
            None => {
                let link = self.truth(name, ask.qtype, self.period);
                if !(ask.checking_disabled || came_with_last || so_far.is_uncertain) {
                    self.stale.insert(key, Vec::new());
                }
                self.remember(name, ask.qtype);
                return self.add(ask, link, so_far);
            }
            Some(Failure::Bogus) => return vec![Expected::bare("SERVFAIL", Some("bogus"))],
            Some(Failure::Outage) => self.stale.get(&key).cloned().unwrap_or(vec![None]),
        };
        so_far.is_uncertain |= options.len() > 1;
        so_far.is_stale = true;
        let answers = |option| match option {
            Some(link) => self.add(ask, link, so_far.clone()),
            None => vec![Expected::bare("SERVFAIL", None)],
        };
        options.into_iter().flat_map(answers).collect()
    }

    /// Notes the link, and those that a forwarder gives with it.
    fn remember(&mut self, name: &str, qtype: &'static str) {
        let chain = self.chain_at_source(name, qtype);
        let has_forwarder = zone_of(name) == OFFICE || self.setup != Setup::Recursing;
        for name in chain.into_iter().take(if has_forwarder { usize::MAX } else { 1 }) {
            let link = Some(self.truth(&name, qtype, self.period));
            let options = self.stale.entry((name, qtype)).or_insert(vec![None]);
            if !options.contains(&link) {
                options.push(link);
            }
        }
    }

    /// A forwarder fails as a whole if any link fails that it follows.
    fn failure(&self, ask: &Ask, name: &str) -> Option<Failure> {
        let is_dead = |name: &str| {
            self.plan.periods[usize::from(self.period)].dead_zones.contains(&zone_of(name))
        };
        let is_bogus = |name: &str| zone_of(name) == EXPIRED && !ask.checking_disabled;
        let is_office = zone_of(name) == OFFICE;
        if is_office || self.setup != Setup::Recursing {
            let chain = self.chain_at_source(name, ask.qtype);
            for name in &chain {
                if is_dead(name) {
                    return Some(Failure::Outage);
                }
                if is_bogus(name) && self.setup == Setup::Trusting {
                    return Some(Failure::Bogus);
                }
            }
            // The chain may loop, or end at the public twin of a zone at home.
            if let Link::Alias(next) = self.truth(chain.last().unwrap(), ask.qtype, 0)
                && ask.qtype != "CNAME"
                && (chain.contains(&next) || !is_office && is_dead(&next))
            {
                return Some(Failure::Outage);
            }
        }
        if is_dead(name) { Some(Failure::Outage) } else { is_bogus(name).then_some(Failure::Bogus) }
    }

    /// The links from `name` on that have the same source.
    fn chain_at_source(&self, name: &str, qtype: &str) -> Vec<String> {
        let source = |name: &str| [LOCAL, OFFICE].map(|zone| zone_of(name) == zone);
        let mut chain = vec![name.to_owned()];
        while let Link::Alias(next) = self.truth(chain.last().unwrap(), qtype, 0)
            && qtype != "CNAME"
            && source(&next) == source(name)
            && !chain.contains(&next)
        {
            chain.push(next);
        }
        chain
    }

    /// Lets the address filters see `link`, and goes on from it.
    fn add(&mut self, ask: &Ask, link: Link, mut so_far: Expected) -> Vec<Expected> {
        if let Link::Address(IpAddr::V4(address)) = link {
            let [first, _, number, _] = address.octets();
            let is_host = |trigger: &Trigger| first >= 20 && *trigger == Trigger::Host(number);
            if let Some(link) = self.apply_policy(ask, &[&is_host], &mut so_far) {
                return self.add(ask, link, so_far.local());
            }
        }
        let may_be_private = *so_far.may_be_private.get_or_insert(zone_of(&ask.name) == OFFICE);
        so_far.rcode = "NOERROR";
        match link {
            Link::Alias(target) if ask.qtype != "CNAME" => return self.walk(ask, &target, so_far),
            Link::Alias(target) => so_far.names.push(target),
            Link::Address(IpAddr::V4(address))
                if address.is_private() && self.plan.filters_rebinding && !may_be_private =>
            {
                (so_far.reason, so_far.is_insecure) = (Some("filtered"), true);
            }
            Link::Address(address) => so_far.address = Some(address),
            Link::NoData => {}
            Link::NoName => so_far.rcode = "NXDOMAIN",
        }
        so_far.reason = so_far.reason.or(so_far.is_stale.then_some("stale"));
        vec![so_far]
    }

    /// The link that the first zone with a matching rule gives, unless that rule is a pass.
    fn apply_policy(
        &self,
        ask: &Ask,
        matchers: &[&dyn Fn(&Trigger) -> bool],
        so_far: &mut Expected,
    ) -> Option<Link> {
        let in_force = &self.plan.policy_zones[..2 - so_far.silenced_zones];
        let (index, (_, action)) = in_force.iter().enumerate().find_map(|(index, rules)| {
            let find =
                |matches: &&dyn Fn(&Trigger) -> bool| rules.iter().find(|rule| matches(&rule.0));
            Some((index, matchers.iter().find_map(find)?))
        })?;
        so_far.silenced_zones = 2 - index;
        let link = match action {
            Action::Pass => return None,
            Action::NxDomain => Link::NoName,
            Action::Address(address) if ask.qtype == "A" => Link::Address((*address).into()),
            Action::Address(_) | Action::NoData => Link::NoData,
            Action::Alias(target) => Link::Alias(target.clone()),
        };
        so_far.reason = Some("policy");
        Some(link)
    }

    fn truth(&self, name: &str, qtype: &str, period: u8) -> Link {
        let (label, parent) = name.split_once('.').unwrap();
        if let Some(Node::Dname(target)) = self.plan.nodes.get(parent) {
            return Link::Alias(format!("{label}.{target}"));
        }
        let Some(node) = self.plan.nodes.get(name) else { return Link::NoName };
        match (node, qtype, self.plan.addresses(node, period)) {
            (Node::Cname(target), ..) => Link::Alias(target.clone()),
            (_, "A", (Some(address), _)) => Link::Address(address.into()),
            (_, "AAAA", (_, Some(address))) => Link::Address(address.into()),
            _ => Link::NoData,
        }
    }
}

impl Expected {
    fn bare(rcode: &'static str, reason: Option<&'static str>) -> Self {
        Self { rcode, reason, is_insecure: true, ..Self::default() }
    }

    /// The latest link is the resolver's own.
    fn local(mut self) -> Self {
        self.may_be_private.get_or_insert(true);
        Self { is_insecure: true, vouched_by: None, ..self }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = vec![self.rcode.to_owned()];
        words.extend((!self.is_insecure).then(|| "AD".to_owned()));
        words.extend(self.names.iter().skip(1).map(|name| format!("{name}.")));
        words.extend(self.address.map(|address| address.to_string()));
        words.extend(self.reason.map(str::to_owned));
        f.write_str(&words.join(" "))
    }
}
