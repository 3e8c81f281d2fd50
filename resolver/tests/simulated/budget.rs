//! No arrangement of zones can make one question cause more than its budget of work.

use std::time::Duration;

use oblique_resolver::NetworkError;
use oblique_wire::{Header, Rcode, RecordType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::Instant;

use crate::world::{
    Algorithm, Denial, Key, Reply, Rr, World, Zone, ask, assert_like, records, wait,
};

const MAX_QUERIES: usize = 128;

/// `zN.com`, delegated without glue to 20 names in `zM.com`.
fn delegated_to(number: usize, next: usize) -> Zone {
    let hosts = (0..20).map(|host| format!("h{host}.z{next}.com"));
    Zone::unsigned(&format!("z{number}.com"), "www A 192.0.2.1").served_by(hosts)
}

/// The queries that the question has caused, once all its work has ended. Priming is not its own.
async fn queries_sent(world: &World) -> usize {
    wait(20.0).await;
    let log = world.take_log();
    log.iter().filter(|asked| !(asked.name.is_root() && asked.qtype == RecordType::NS)).count()
}

#[tokio::test(start_paused = true)]
async fn a_chain_of_glueless_zones_whose_last_refuses() {
    let chain = (0..5).map(|number| delegated_to(number, number + 1));
    let world = World::new(chain.chain([Zone::unsigned("z5.com", "")]));
    world.script("z5.com", |_, reply| *reply = Reply::with_rcode(Rcode::REFUSED));
    assert_like!(ask(&world.resolver(), "www.z0.com A").await, "SERVFAIL *");
    let sent = queries_sent(&world).await;
    assert!(sent <= 30, "{sent}");
}

#[tokio::test(start_paused = true)]
async fn two_zones_that_are_delegated_to_each_other() {
    let world = World::new([delegated_to(0, 1), delegated_to(1, 0)]);
    let (answer, steps) =
        world.resolver().trace(&crate::world::question("www.z0.com A"), None).await;
    assert_like!(answer.error.unwrap().text, "zone z0.com.: *can be found only through itself");
    // Three referrals, and beside them the keys of the root and of `com`.
    assert!(queries_sent(&world).await <= 5);
    // Each lookup of a name server starts with a step, although it sends no query.
    assert!(steps.len() < 40, "{}", steps.len());
}

#[tokio::test(start_paused = true)]
async fn a_question_ends_at_128_queries() {
    // Each of the aliases leads to a zone in which only one of 20 servers works, and seldom the first.
    let zone = |number: usize| {
        let alias = format!("www CNAME www.z{}.com.", number + 1);
        Zone::unsigned(&format!("z{number}.com"), &alias).with_servers(20)
    };
    let world = World::new((0..16).map(zone));
    for number in 0..16 {
        let asked = std::sync::atomic::AtomicUsize::new(0);
        world.script(&format!("z{number}.com"), move |_, reply| {
            if asked.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 19 {
                *reply = Reply::with_rcode(Rcode::REFUSED);
            }
        });
    }
    let answer = ask(&world.resolver(), "www.z0.com A").await;
    assert_eq!(answer, "SERVFAIL [0 the name needs more than 128 queries]");
    assert_eq!(queries_sent(&world).await, MAX_QUERIES);
}

#[tokio::test(start_paused = true)]
async fn a_question_ends_at_64_lookups_of_name_servers() {
    // Each zone's one name server is reached through four names, which takes four lookups.
    let mut hosts = Zone::unsigned("hosts.com", "");
    let mut zones = Vec::new();
    for number in 0..17 {
        let alias = format!("www CNAME www.z{}.com.", number + 1);
        let zone = Zone::unsigned(&format!("z{number}.com"), &alias);
        zones.push(zone.served_by([format!("missing{number}.hosts.com")]));
        hosts.add(&format!(
            "missing{number} CNAME a{number}\na{number} CNAME b{number}\nb{number} CNAME c{number}\nc{number} A 11.0.{}.1",
            number + 1
        ));
    }
    let world = World::new(zones.into_iter().chain([hosts]));
    let answer = ask(&world.resolver(), "www.z0.com A").await;
    assert_eq!(answer, "SERVFAIL [0 the name needs more than 64 lookups of name servers]");
}

/// Puts `count` signatures that do not verify in front of the good one of an A set.
fn add_bad_signatures(reply: &mut Reply, count: u8) {
    let is_good =
        |record: &&Rr| record.rtype == RecordType::RRSIG && record.subject_type() == RecordType::A;
    let Some(good) = reply.answer.iter().find(is_good).cloned() else { return };
    for number in 1..=count {
        let mut bad = good.clone();
        *bad.data.last_mut().unwrap() ^= number;
        reply.answer.insert(0, bad);
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_ends_at_16_failed_signature_checks() {
    for (count, expected) in [
        (15, "NOERROR AD 192.0.2.1"),
        (16, "SERVFAIL [0 the name needs more than 16 signature checks that fail]"),
    ] {
        let world = World::new([Zone::signed("site.com", "www A 192.0.2.1")]);
        world.script("site.com", move |_, reply| add_bad_signatures(reply, count));
        assert_eq!(ask(&world.resolver(), "www.site.com A").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_ends_at_128_signature_checks() {
    for (count, expected) in
        [(100, "NXDOMAIN AD"), (130, "SERVFAIL [0 the name needs more than 128 signature checks]")]
    {
        let names: String = (0..count).map(|number| format!("n{number} A 192.0.2.1\n")).collect();
        let world = World::new([Zone::signed("site.com", &names)]);
        let whole_chain = world.zone("site.com", |zone| {
            zone.chain()
                .into_iter()
                .map(|nsec| zone.with_signatures(vec![nsec]))
                .collect::<Vec<_>>()
        });
        world.script("site.com", move |_, reply| {
            if reply.rcode == Rcode::NXDOMAIN {
                whole_chain.iter().for_each(|proof| reply.add_proof(proof.clone()));
            }
        });
        assert_eq!(ask(&world.resolver(), "absent.site.com A").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_ends_at_12000_hashes() {
    let zone = Zone::signed("site.com", "")
        .denying_with(Denial::Nsec3 { iterations: 150, opt_out: false });
    let world = World::new([zone]);
    let resolver = world.resolver();
    // Every ancestor is hashed, 151 times.
    let deep = |labels| format!("{}site.com A", "x.".repeat(labels));
    assert_eq!(ask(&resolver, &deep(70)).await, "NXDOMAIN AD");
    assert_eq!(
        ask(&resolver, &deep(80)).await,
        "SERVFAIL [0 the name needs more than 12000 hashes]"
    );
    assert_eq!(ask(&resolver, "absent.site.com A").await, "NXDOMAIN AD", "the zone is not blamed");
}

/// One zone of a random graph. Its numbers point to other zones.
#[derive(Clone, Debug)]
struct Sketch {
    /// The zones in which its name servers lie, and how many are in each. With none, it has glue.
    hosts: Vec<(usize, usize)>,
    servers: u8,
    is_signed: bool,
    has_ttl_zero: bool,
    /// Where every name in it leads, if it is an alias.
    alias: Option<usize>,
    /// How its servers misbehave, each taking the next in turn.
    faults: Vec<u8>,
}

const ZONES: usize = 7;

fn sketch() -> impl Strategy<Value = Sketch> {
    let hosts = prop::collection::vec((0..ZONES, 1..12usize), 0..3);
    let faults = prop::collection::vec(0..16u8, 1..4);
    (
        hosts,
        1..14u8,
        any::<bool>(),
        prop::bool::weighted(0.3),
        prop::option::weighted(0.7, 0..ZONES),
        faults,
    )
        .prop_map(|(hosts, servers, is_signed, has_ttl_zero, alias, faults)| Sketch {
            hosts,
            servers,
            is_signed,
            has_ttl_zero,
            alias,
            faults,
        })
}

fn build(sketches: &[Sketch]) -> World {
    let zone = |(number, sketch): (usize, &Sketch)| {
        let data = sketch
            .alias
            .map_or("A 192.0.2.1".into(), |next| format!("CNAME a.b.from{number}.z{next}.com."));
        let hosts = sketch.hosts.iter().flat_map(|&(other, count)| {
            (0..count).map(move |host| format!("h{host}.for{number}.z{other}.com"))
        });
        let mut zone = Zone::unsigned(&format!("z{number}.com"), &format!("* {data}"));
        zone.delegation_ttl = if sketch.has_ttl_zero { 0 } else { 3600 };
        if sketch.is_signed {
            zone = zone.signed_with(Algorithm::Ed25519);
        }
        zone.with_servers(sketch.servers).served_by(hosts)
    };
    let world = World::new(sketches.iter().enumerate().map(zone));
    for (number, sketch) in sketches.iter().enumerate() {
        let faults = sketch.faults.clone();
        world.script(&format!("z{number}.com"), move |asked, reply| {
            match faults[asked.number % faults.len()] {
                0 => reply.withhold(),
                1 | 2 => *reply = Reply::with_rcode(Rcode::REFUSED),
                3 => *reply = Reply::with_rcode(Rcode::FORMERR),
                4 => reply.flags |= Header::TC,
                5 => reply.error = Some(NetworkError::Closed),
                6 => reply.delay = Some(Duration::from_millis(900)),
                7 => reply.retain(|record| record.rtype != RecordType::RRSIG),
                8 => add_bad_signatures(reply, 3),
                9 => reply.flags = Header::QR | Header::RA,
                // A referral for any name, to servers that have not been heard of before.
                10 => {
                    let server = |host| {
                        format!(
                            "{} NS n{host}.{}\n",
                            asked.name,
                            asked.name.to_string().replace(".com.", ".z0.com.")
                        )
                    };
                    let servers: String = (0..9).map(server).collect();
                    *reply = Reply { authority: records(&servers), ..Reply::default() };
                }
                _ => {}
            }
        });
    }
    world
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(9520),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_question_keeps_to_its_budget_in_any_graph_of_zones(
        sketches in prop::collection::vec(sketch(), ZONES),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let world = build(&sketches);
            let resolver = world.resolver();
            // The first question finds the caches cold, and the others find them warm.
            for number in 0..3 {
                let started = Instant::now();
                let answer = ask(&resolver, &format!("a.b.c.z{number}.com A")).await;
                assert!(started.elapsed() <= Duration::from_secs(4));
                assert!(answer.ends_with("192.0.2.1") || answer.starts_with("SERVFAIL ["), "{answer}");
                let sent = queries_sent(&world).await;
                assert!(sent <= MAX_QUERIES, "{sent}");
                // Only the task that refreshes trust anchors outlives a question.
                assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 1);
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_32_keys_of_a_zone_are_considered() {
    for (decoys, expected) in [(31, "NOERROR AD 192.0.2.1"), (32, "SERVFAIL [9 *]")] {
        let mut zone = Zone::signed("site.com", "www A 192.0.2.1");
        for _ in 0..decoys {
            let data = Key::new(Algorithm::Ed25519).dnskey();
            zone.records.push(Rr {
                owner: zone.apex.clone(),
                rtype: RecordType::DNSKEY,
                ttl: 3600,
                data,
            });
        }
        assert_like!(ask(&World::new([zone]).resolver(), "www.site.com A").await, expected);
    }
}
