//! Generated worlds, played against a target and against Unbound.
//!
//! The worlds share one set of zones. Each is played in its first period, so nothing is stale.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use oblique_testkit::dns::{self, Message};
use oblique_testkit::hierarchy::{Hierarchy, sign};
use oblique_testkit::worlds::{
    Action, Ask, DNS64_PREFIX, DOWN, EXPIRED, Expected, FORGED, LOCAL, Model, Node, OFFICE, Plan,
    SIGNED, Setup, Trigger, ZONES, describe, zone_of,
};
use oblique_testkit::{Process, Site, free_address, peers};

#[test]
fn three_hundred_worlds_differ_from_unbounds_only_in_the_listed_ways() {
    let site = Site::default();
    let plans: Vec<Plan> = (0..300).map(Plan::new).collect();
    let office = free_address();
    let _servers = start_servers(&site, &plans, office);
    let mut differences = BTreeMap::<&str, usize>::new();
    let mut unexplained = Vec::new();
    let mut asked = 0;
    for (has_dns64, filters) in [(false, false), (true, false), (false, true), (true, true)] {
        let target = site.target(&target_settings(office, has_dns64, filters));
        let unbound = peers::unbound(&site, &unbound_settings(office, has_dns64, filters));
        let mut ours = dns::dot(target.dot, &site.pki.client("dot"));
        let is_here =
            |plan: &&Plan| (plan.has_dns64, plan.filters_rebinding) == (has_dns64, filters);
        for plan in plans.iter().filter(is_here) {
            let mut model = Model::new(plan, Setup::Recursing);
            for ask in &plan.periods[0].asks {
                let ask = Ask { has_view: false, ..ask.clone() };
                let expected = model.answers(&ask).remove(0);
                let our_reply = ours.send(&ask.to_query());
                assert_eq!(describe(&our_reply), expected.to_string(), "{ask:?}\n{plan:?}");

                let their_reply = dns::send(unbound.dns, &ask.to_query());
                let [ours, theirs] = [our_reply, their_reply].map(|reply| essence(&ask, reply));
                asked += 1;
                if ours == theirs {
                    continue;
                }
                match listed_difference(plan, &model, &ask, &expected, &theirs) {
                    Some(kind) => *differences.entry(kind).or_default() += 1,
                    None => unexplained.push(format!(
                        "{ask:?} dns64={has_dns64} filters={filters}\n  ours   {expected}\n  theirs {theirs}\n  rules {:?}",
                        plan.policy_zones
                    )),
                }
            }
        }
    }
    println!("of {asked} answers, these differ: {differences:#?}");
    assert!(unexplained.is_empty(), "{}\n{} differ", unexplained.join("\n"), unexplained.len());
    assert!(differences.values().sum::<usize>() < asked / 8, "{differences:?}");
}

/// The kinds of difference in docs/resolver.md.
fn listed_difference(
    plan: &Plan,
    model: &Model<'_>,
    ask: &Ask,
    ours: &Expected,
    theirs: &str,
) -> Option<&'static str> {
    let (chain, end) = model.true_chain(&ask.name);
    let rules = || plan.policy_zones.iter().flatten();
    let rule_for = |name: &String| {
        rules().find(|(trigger, _)| match trigger {
            Trigger::Name(exact) => name == exact,
            Trigger::Below(zone) => name.ends_with(zone),
            Trigger::Host(_) => false,
        })
    };
    let (address_rule, is_private) = match end {
        Some(&Node::Host { number, is_private, .. }) => {
            (rules().find(|(trigger, _)| *trigger == Trigger::Host(number)), is_private)
        }
        _ => (None, false),
    };
    let name_rule = rule_for(&ask.name);
    let is_alias = |rule: Option<&(Trigger, Action)>| matches!(rule, Some((_, Action::Alias(_))));
    let wants_dns64 = plan.has_dns64 && ask.qtype == "AAAA";
    let is_made_up =
        ours.address.is_some_and(|address| address.to_string().starts_with("2a00:64:"));
    let dnames: Vec<_> =
        chain.iter().filter(|name| name.contains(".moved.")).map(|name| zone_of(name)).collect();
    let repeats_dname = (1..dnames.len()).any(|index| dnames[..index].contains(&dnames[index]));
    let kinds = [
        ("aliases in a failure", ours.rcode == "SERVFAIL" && theirs.starts_with("SERVFAIL")),
        ("a CNAME query below a DNAME", ask.qtype == "CNAME" && ask.name.contains(".moved.")),
        ("AD on a made-up address", is_made_up && theirs.replace(" AD", "") == ours.to_string()),
        ("DNS64 with CD alone", wants_dns64 && ask.checking_disabled && !ask.dnssec_ok),
        ("a name rule behind an alias", chain[1..].iter().any(|name| rule_for(name).is_some())),
        ("a rule that gives an alias", is_alias(name_rule) || is_alias(address_rule)),
        ("DNS64 with a rule", wants_dns64 && name_rule.or(address_rule).is_some()),
        ("an address rule after a pass", address_rule.is_some() && name_rule.is_some()),
        ("an address rule on bogus data", address_rule.is_some() && ours.reason == Some("bogus")),
        ("a private address", plan.filters_rebinding && is_private && ask.qtype != "CNAME"),
        ("one DNAME twice", repeats_dname),
        (
            "DNS64 below a DNAME",
            is_made_up && !dnames.is_empty() && ours.to_string().starts_with(theirs),
        ),
    ];
    kinds.into_iter().find_map(|(kind, applies)| applies.then_some(kind))
}

/// A reply without its Extended DNS Error, which Unbound words differently or leaves out.
fn essence(ask: &Ask, mut reply: Message) -> String {
    reply.edns = None;
    // Unbound sets AD on cached data even for CD; RFC 4035 allows either.
    reply.metadata.authentic_data &= !ask.checking_disabled;
    describe(&reply)
}

/// Starts the public servers, and the office's resolver, which makes up an address for every name
/// outside its zone. Writes the files that both resolvers read.
fn start_servers(site: &Site, plans: &[Plan], office: SocketAddr) -> [Process; 4] {
    let [root, com, leaf, down] =
        [1, 2, 3, 4].map(|host| SocketAddr::from(([127, 53, 250, host], 53)));
    let all = |records: &dyn Fn(&Plan) -> String| plans.iter().map(records).collect::<String>();
    let head = |zone: &str, server: SocketAddr| {
        format!(
            "$ORIGIN {zone}\n$TTL 3600\n@ SOA ns me 1 1h 1h 1d 1h\n@ NS ns\nns A {}\n",
            server.ip()
        )
    };
    let delegation = |zone: &str, server: SocketAddr| {
        format!("{zone}. NS ns.{zone}.\nns.{zone}. A {}\n", server.ip())
    };
    let mut com_zone = head("com.", com);
    for zone in ZONES {
        let (algorithm, flags) = match zone {
            EXPIRED => ("ED25519", "-i 20200101 -e 20200201"),
            _ if zone == SIGNED[0] => ("ECDSAP256SHA256", ""),
            _ if zone == SIGNED[1] => ("ED25519", "-n -t 0"),
            _ => ("", ""),
        };
        let text = head(&format!("{zone}."), leaf) + &all(&|plan| plan.public_records(zone, 0));
        com_zone += &sign(site, zone, &text, algorithm, flags);
        com_zone += &delegation(zone, if zone == DOWN { down } else { leaf });
    }
    let root_zone =
        head(".", root) + &delegation("com", com) + &sign(site, "com", &com_zone, "ED25519", "");
    site.write("root.anchor", sign(site, "root", &root_zone, "ED25519", ""));
    site.write("root.hints", format!(". 3600 NS ns.\nns. 3600 A {}\n", root.ip()));
    for (file, zone) in [("local", LOCAL), ("office", OFFICE)] {
        site.write(file, head(&format!("{zone}."), leaf) + &all(&|plan| plan.records(zone, 0)));
    }
    site.write("forged", head("com.", leaf) + &format!("* A {FORGED}\n"));
    for index in 0..2 {
        let head = format!("$ORIGIN rpz{index}.\n$TTL 3600\n@ SOA ns me 1 1h 1h 1d 1h\n@ NS ns.\n");
        site.write(&format!("{index}.rpz"), head + &all(&|plan| plan.policy_records(index)));
    }
    // A server that lacks the zone fails at once, where a silent one would take seconds for each name.
    let served: Vec<_> =
        ZONES.into_iter().filter(|zone| *zone != DOWN).map(|zone| (zone, zone)).collect();
    [
        peers::nsd(site, &[root, down], &[(".", "root")]),
        peers::nsd(site, &[com], &[("com", "com")]),
        peers::nsd(site, &[leaf], &served),
        peers::nsd(site, &[office], &[(OFFICE, "office"), ("com", "forged")]),
    ]
}

fn target_settings(office: SocketAddr, has_dns64: bool, filters: bool) -> String {
    let dns64 =
        if has_dns64 { format!("resolver.dns64 = '{DNS64_PREFIX}'") } else { String::new() };
    format!(
        "{}\nresolver.zones = 'local'\nresolver.policy-zones = ['0.rpz', '1.rpz']\n\
         resolver.rule = [{{zone = '{OFFICE}', forward = '{office}'}}]\n\
         resolver.filter-rebinding = {filters}\n{dns64}",
        Hierarchy::TARGET
    )
}

/// With minimisation, Unbound asks for type A first, and would pass that reply's NXDOMAIN on.
fn unbound_settings(office: SocketAddr, has_dns64: bool, filters: bool) -> String {
    let dns64 = if has_dns64 { "dns64" } else { "" };
    let private = if filters { "private-address: 10.0.0.0/8" } else { "" };
    format!(
        "root-hints: root.hints\ntrust-anchor-file: root.anchor\ntrust-anchor-signaling: no\n\
         module-config: \"respip {dns64} validator iterator\"\ndns64-prefix: {DNS64_PREFIX}\n\
         max-query-restarts: 16\nqname-minimisation: no\n{private}\nprivate-domain: {LOCAL}\nprivate-domain: {OFFICE}\n\
         auth-zone:\n name: {LOCAL}\n zonefile: local\n for-downstream: no\n\
         forward-zone:\n name: {OFFICE}\n forward-addr: {}@{}\n\
         rpz:\n name: rpz0\n zonefile: 0.rpz\nrpz:\n name: rpz1\n zonefile: 1.rpz",
        office.ip(),
        office.port()
    )
}
