//! Response policy zones, and DNS64.

use std::net::IpAddr;

use oblique_resolver::{BlockReason, Nat64Prefix, PolicyZoneSettings, Resolver, SetupError};
use oblique_service::Status;
use oblique_wire::{Name, RecordType};

use crate::world::{DAY, EPOCH, World, Zone, ask, assert_like, name, question};

pub(crate) const HEAD: &str =
    "$TTL 120\n@ SOA localhost. root.localhost. 1 1h 1h 1w 30\n  NS localhost.\n";
const BLOCKED: &str = "[15 policy zone 0.rpz]";

fn world() -> World {
    let shop = "www A 11.1.1.1\nv6 AAAA 2001:db8::6\nv6 A 11.1.1.6\nmapped AAAA ::ffff:1.2.3.4\nmapped A 11.1.1.7\n\
                nas A 10.0.0.1\nfirst CNAME second\nsecond CNAME www.bad.com.\nmoved DNAME bad.com.\ngarden A 11.1.1.9\n*.garden A 11.1.1.8";
    World::new([
        Zone::signed("shop.com", shop),
        Zone::signed("bad.com", "@ A 11.6.6.5\n* A 11.6.6.6"),
        Zone {
            validity: EPOCH - 9 * DAY..EPOCH - DAY,
            ..Zone::signed("expired.com", "www A 11.2.2.2")
        },
        Zone::unsigned("1.11.in-addr.arpa", "1.1 PTR www.shop.com."),
    ])
}

pub(crate) fn try_with_files(world: &World, texts: &[&str]) -> Result<Resolver, SetupError> {
    let mut settings = world.settings();
    for (index, text) in texts.iter().enumerate() {
        let reason = if index == 0 { BlockReason::Blocked } else { BlockReason::Censored };
        settings.policy_zones.push(PolicyZoneSettings {
            source: world.write(&format!("{index}.rpz"), text).into(),
            reason,
        });
    }
    Resolver::new(settings)
}

fn with_rules(world: &World, rules: &str) -> Resolver {
    try_with_files(world, &[&format!("{HEAD}{rules}")]).unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_trigger_and_action_gives_its_answer() {
    let world = world();
    for (rules, text, expected) in [
        ("www.bad.com CNAME .", "www.bad.com A", "NXDOMAIN #"),
        ("WWW.Bad.com. CNAME .", "www.bad.com TXT +do +cd", "NXDOMAIN #"),
        ("bad.com CNAME .", "www.bad.com A", "NOERROR AD 11.6.6.6"),
        ("*.bad.com CNAME .", "a.b.bad.com A", "NXDOMAIN #"),
        ("*.bad.com CNAME .", "bad.com A", "NOERROR AD 11.6.6.5"),
        ("www.bad.com CNAME *.", "www.bad.com A", "NOERROR #"),
        (
            "*.bad.com CNAME .\nok.bad.com CNAME rpz-passthru.",
            "ok.bad.com A",
            "NOERROR AD 11.6.6.6",
        ),
        ("*.bad.com CNAME .\nok.bad.com CNAME ok.bad.com.", "ok.bad.com A", "NOERROR AD 11.6.6.6"),
        ("*.com CNAME .\n*.bad.com CNAME rpz-passthru.", "www.bad.com A", "NOERROR AD 11.6.6.6"),
        (
            "www.bad.com A 10.0.0.8\nx A 1.1.1.1\nwww.bad.com A 10.0.0.9",
            "www.bad.com A",
            "NOERROR 10.0.0.8 10.0.0.9 #",
        ),
        ("www.bad.com A 10.0.0.8", "www.bad.com AAAA", "NOERROR #"),
        ("www.bad.com CNAME garden.shop.com.", "www.bad.com A", "NOERROR CNAME 11.1.1.9 #"),
        ("www.bad.com CNAME *.garden.shop.com.", "www.bad.com A", "NOERROR CNAME 11.1.1.8 #"),
        ("www.bad.com CNAME rpz-drop.", "www.bad.com A", "NXDOMAIN #"),
        ("24.0.6.6.11.rpz-ip CNAME .", "www.bad.com A", "NXDOMAIN #"),
        (
            "24.0.6.6.11.rpz-ip CNAME .\n32.6.6.6.11.rpz-ip CNAME rpz-passthru.",
            "www.bad.com A",
            "NOERROR AD 11.6.6.6",
        ),
        (
            "24.0.6.6.11.rpz-ip CNAME .\nwww.bad.com CNAME rpz-passthru.",
            "www.bad.com A",
            "NOERROR AD 11.6.6.6",
        ),
        ("32.zz.db8.2001.rpz-ip AAAA ::1", "v6.shop.com AAAA", "NOERROR ::1 #"),
        // Every link of a chain is checked, and the aliases before it are kept.
        ("second.shop.com CNAME .", "first.shop.com A +do", "NXDOMAIN CNAME #"),
        ("www.bad.com CNAME .", "first.shop.com A", "NXDOMAIN CNAME CNAME #"),
        ("www.bad.com A 10.0.0.8", "first.shop.com A", "NOERROR CNAME CNAME 10.0.0.8 #"),
        ("www.bad.com CNAME .", "www.moved.shop.com A", "NXDOMAIN DNAME CNAME #"),
        ("32.6.6.6.11.rpz-ip CNAME *.", "first.shop.com A", "NOERROR CNAME CNAME #"),
        (
            "www.bad.com CNAME .\nsecond.shop.com CNAME rpz-passthru.",
            "first.shop.com A",
            "NOERROR AD CNAME CNAME 11.6.6.6",
        ),
    ] {
        let resolver = with_rules(&world, rules);
        for _fresh_then_cached in 0..2 {
            assert_like!(ask(&resolver, text).await, expected.replace('#', BLOCKED), rules);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_name_is_not_looked_up_and_its_denial_can_be_cached() {
    let world = world();
    let resolver = with_rules(&world, "www.bad.com CNAME .");
    assert_eq!(resolver.resolve(&question("www.bad.com A")).await.lifetime(), Some(30));
    assert!(world.take_log().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_earlier_zone_wins_and_local_zones_are_subject_to_policy() {
    let world = world();
    let first = format!("$ORIGIN allow.example.\n{HEAD}ok.bad.com CNAME rpz-passthru.");
    let second = "court.example. SOA a. b. 1 2 3 4 5\nok.bad.com CNAME .\nwww.bad.com.court.example. CNAME .";
    let resolver = try_with_files(&world, &[&first, second]).unwrap();
    assert_eq!(ask(&resolver, "ok.bad.com A").await, "NOERROR AD 11.6.6.6");
    assert_eq!(ask(&resolver, "www.bad.com A").await, "NXDOMAIN [16 policy zone 1.rpz]");

    let resolver = world.resolver_with(|settings| {
        settings.zones =
            vec![world.write("local", "bad.com. SOA a. b. 1 2 3 4 5\n* A 10.0.0.1\nto CNAME www")];
        settings.policy_zones = vec![PolicyZoneSettings {
            source: world.path("1.rpz").into(),
            reason: BlockReason::Censored,
        }];
    });
    assert_like!(ask(&resolver, "to.bad.com A").await, "NXDOMAIN CNAME [16 *]");
    assert_eq!(ask(&resolver, "other.bad.com A").await, "NOERROR 10.0.0.1");
}

#[tokio::test(start_paused = true)]
async fn unsupported_rules_are_reported_and_bad_ones_refused_by_file_and_line() {
    let world = world();
    let rules = "ns.bad.com.rpz-nsdname CNAME .\n32.1.0.0.10.rpz-nsip CNAME .\n32.1.0.0.10.rpz-client-ip CNAME .\n\
                 a.com CNAME rpz-tcp-only.\nb.com CNAME rpz-drop.\nc.com CNAME rpz-drop.";
    let mut status = Status::default();
    with_rules(&world, rules).report(&mut status);
    assert_like!(
        status.to_string(),
        "*0.rpz: 2 rules*0.rpz:4: an rpz-nsdname trigger is ignored; *:5: an rpz-nsip *:6: an rpz-client-ip *\
         :7: the action rpz-tcp-only. is ignored; *:8: rpz-drop gives NXDOMAIN; and 1 more *"
    );
    let named = format!("$ORIGIN court.\n{HEAD}");
    for (text, error) in [
        (
            format!("{HEAD}24.1.2.0.192.rpz-ip CNAME ."),
            ":4: `24.1.2.0.192.rpz-ip.` is not an address trigger*",
        ),
        (format!("{HEAD}bad.com CNAM ."), ":4: `CNAM` is not a record type"),
        (format!("{HEAD}bad.com NS ns."), ":4: a rule cannot have a record of type NS"),
        (format!("{named}bad.com. CNAME ."), ":5: `bad.com.` is outside the policy zone; *"),
        (format!("{named}bad.com CNAME rpz-passthru"), ":5: *needs its final dot"),
        ("bad.com CNAME .".into(), ":1: a policy zone must start with its SOA record"),
        (String::new(), ": it has no SOA record"),
    ] {
        assert_like!(
            try_with_files(&world, &[&text]).err().unwrap().to_string(),
            format!("*0.rpz{error}")
        );
    }
}

fn with_dns64(world: &World, prefix: &str) -> Resolver {
    world.resolver_with(|settings| settings.dns64 = Some(prefix.parse().unwrap()))
}

#[tokio::test(start_paused = true)]
async fn dns64_makes_up_an_address_only_for_a_name_that_has_none() {
    let world = world();
    let resolver = with_dns64(&world, "64:ff9b::/96");
    for (text, expected) in [
        ("www.shop.com AAAA", "NOERROR 64:ff9b::b01:101"),
        ("www.shop.com AAAA +do", "NOERROR 64:ff9b::b01:101 [29 *]"),
        ("www.shop.com AAAA +do +cd", "NOERROR"),
        ("www.shop.com A", "NOERROR AD 11.1.1.1"),
        ("v6.shop.com AAAA", "NOERROR AD 2001:db8::6"),
        ("mapped.shop.com AAAA", "NOERROR 64:ff9b::b01:107"),
        ("first.shop.com AAAA", "NOERROR CNAME CNAME 64:ff9b::b06:606"),
        ("nas.shop.com AAAA", "NOERROR AD"),
        ("shop.com AAAA", "NOERROR AD"),
        ("absent.shop.com AAAA", "NXDOMAIN AD"),
        ("www.expired.com AAAA", "SERVFAIL [7 *]"),
    ] {
        assert_like!(ask(&resolver, text).await, expected, text);
    }
    // The denial of AAAA lasts 60 s, and the A record 300 s.
    assert_eq!(resolver.resolve(&question("garden.shop.com AAAA")).await.lifetime(), Some(60));
}

#[tokio::test(start_paused = true)]
async fn dns64_serves_a_name_whose_server_ignores_aaaa_and_respects_policy() {
    let world = world();
    world.script("shop.com", |asked, reply| {
        if asked.qtype == RecordType::AAAA {
            reply.withhold();
        }
    });
    assert_eq!(
        ask(&with_dns64(&world, "64:ff9b::/96"), "www.shop.com AAAA").await,
        "NOERROR 64:ff9b::b01:101"
    );

    let file = world.write("0.rpz", &format!("{HEAD}32.6.6.6.11.rpz-ip CNAME ."));
    let resolver = world.resolver_with(|settings| {
        settings.dns64 = "64:ff9b::/96".parse().ok();
        settings.policy_zones =
            vec![PolicyZoneSettings { source: file.into(), reason: BlockReason::Blocked }];
    });
    assert_eq!(ask(&resolver, "www.bad.com AAAA").await, "NOERROR AD");
}

/// The examples of RFC 6052, section 2.4.
#[tokio::test(start_paused = true)]
async fn dns64_embeds_an_address_in_each_length_of_prefix_and_finds_it_again() {
    let world = world();
    world.zone("shop.com", |zone| zone.add("example A 192.0.2.33"));
    for (prefix, expected) in [
        ("2001:db8::/32", "2001:db8:c000:221::"),
        ("2001:db8:100::/40", "2001:db8:1c0:2:21::"),
        ("2001:db8:122::/48", "2001:db8:122:c000:2:2100::"),
        ("2001:db8:122:300::/56", "2001:db8:122:3c0:0:221::"),
        ("2001:db8:122:344::/64", "2001:db8:122:344:c0:2:2100:0"),
        ("2001:db8:122:344::/96", "2001:db8:122:344::c000:221"),
    ] {
        let resolver = with_dns64(&world, prefix);
        assert_eq!(ask(&resolver, "example.shop.com AAAA").await, format!("NOERROR {expected}"));
        let reverse = Name::reverse_of(expected.parse::<IpAddr>().unwrap());
        let answer = resolver.resolve(&question(&format!("{reverse} PTR"))).await;
        assert!(answer.alias_targets().eq([name("33.2.0.192.in-addr.arpa")]), "{prefix}");
    }
    let reverse = Name::reverse_of("64:ff9b::b01:101".parse().unwrap());
    assert_eq!(
        ask(&with_dns64(&world, "64:ff9b::/96"), &format!("{reverse} PTR")).await,
        "NOERROR CNAME PTR"
    );

    for prefix in ["64:ff9b::/95", "64:ff9b::1/96", "2001:db8:0:0:100::/96"] {
        assert!(prefix.parse::<Nat64Prefix>().is_err(), "{prefix}");
    }
}
