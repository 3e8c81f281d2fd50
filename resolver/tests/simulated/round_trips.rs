//! Validation adds no round trip to what the delegations need, and no query but for keys.

use oblique_resolver::{Resolver, Settings};
use oblique_wire::RecordType;
use tokio::time::Instant;

use crate::world::{World, Zone, ask, assert_like, name, wait};

const RECORDS: &str = "www A 192.0.2.1\nalias CNAME www.other.com.";

fn world() -> World {
    World::new([
        Zone::signed("site.com", RECORDS),
        Zone::signed("other.com", RECORDS),
        Zone::signed("child.site.com", RECORDS),
        Zone::signed("hosted.com", RECORDS).served_by(["ns.other.com"]),
        Zone::unsigned("plain.com", RECORDS),
        Zone::unsigned("first.com", RECORDS),
    ])
}

/// A resolver that knows `com` and its keys.
async fn warm(world: &World, change: impl FnOnce(&mut Settings)) -> Resolver {
    let resolver = world.resolver_with(change);
    ask(&resolver, "www.first.com A").await;
    wait(1.0).await;
    world.take_log();
    resolver
}

/// The answer, its round trips, its queries, and how many of those were for keys.
async fn measure(world: &World, resolver: &Resolver, text: &str) -> (String, u128, usize, usize) {
    let started = Instant::now();
    let answer = ask(resolver, text).await;
    let round_trips = started.elapsed().as_millis() / 10;
    wait(1.0).await;
    let log = world.take_log();
    let for_keys = log.iter().filter(|asked| asked.qtype == RecordType::DNSKEY).count();
    (answer, round_trips, log.len(), for_keys)
}

#[tokio::test(start_paused = true)]
async fn validation_adds_no_round_trip_and_one_query_for_each_signed_zone() {
    for (text, expected, trips, signed_zones) in [
        ("www.site.com A", "NOERROR AD 192.0.2.1", 2, 1),
        ("missing.site.com A", "NXDOMAIN AD", 2, 1),
        ("alias.site.com A", "NOERROR AD CNAME 192.0.2.1", 4, 2),
        ("www.child.site.com A", "NOERROR AD 192.0.2.1", 3, 2),
        // The name server's address is looked up once, and its zone's keys are not wanted.
        ("www.hosted.com A", "NOERROR AD 192.0.2.1", 4, 1),
        ("www.plain.com A", "NOERROR 192.0.2.1", 2, 0),
        ("www.site.com A +cd", "NOERROR 192.0.2.1", 2, 0),
        ("site.com DS", "NOERROR AD DS", 1, 0),
    ] {
        let world = world();
        let resolver = warm(&world, |_| {}).await;
        let wanted = (expected.to_owned(), trips, trips as usize + signed_zones, signed_zones);
        assert_eq!(measure(&world, &resolver, text).await, wanted, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_resolver_needs_one_round_trip_for_each_zone() {
    let world = world();
    let (answer, trips, _, for_keys) = measure(&world, &world.resolver(), "www.site.com A").await;
    assert_eq!((answer.as_str(), trips, for_keys), ("NOERROR AD 192.0.2.1", 3, 3));
}

#[tokio::test(start_paused = true)]
async fn questions_that_come_together_fetch_the_keys_once() {
    let world = world();
    let resolver = warm(&world, |_| {}).await;
    let (measured, _) = tokio::join!(
        measure(&world, &resolver, "www.site.com A"),
        ask(&resolver, "www.site.com AAAA")
    );
    assert_eq!((measured.1, measured.3), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn no_key_is_fetched_under_a_negative_anchor_nor_early_without_a_spare_socket() {
    let world = world();
    let excuse =
        |settings: &mut Settings| settings.dnssec.negative_anchors = vec![name("www.site.com")];
    let resolver = warm(&world, excuse).await;
    let measured = measure(&world, &resolver, "www.site.com A").await;
    assert_eq!(measured, ("NOERROR 192.0.2.1".into(), 2, 2, 0));

    let resolver = warm(&world, |settings| settings.recursion.spare_sockets = 0).await;
    let measured = measure(&world, &resolver, "www.site.com A").await;
    assert_eq!(measured, ("NOERROR AD 192.0.2.1".into(), 3, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn keys_that_come_late_are_waited_for_and_forged_ones_are_refused() {
    let world = world();
    world.script("site.com", |asked, reply| {
        if asked.qtype == RecordType::DNSKEY {
            reply.delay = reply.delay.map(|delay| 3 * delay);
        }
    });
    world.script("other.com", |asked, reply| {
        if asked.qtype == RecordType::DNSKEY {
            *reply.answer[0].data.last_mut().unwrap() ^= 1;
        }
    });
    let resolver = warm(&world, |_| {}).await;
    let measured = measure(&world, &resolver, "www.site.com A").await;
    assert_eq!(measured, ("NOERROR AD 192.0.2.1".into(), 4, 3, 1));
    assert_like!(ask(&resolver, "www.other.com A").await, "SERVFAIL [9 zone other.com.: *]");
}
