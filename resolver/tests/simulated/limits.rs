//! The limits in docs/limits.md that are not part of a question's budget. Each is passed here.

use std::time::Duration;

use futures_util::future::join_all;
use oblique_resolver::Resolver;
use oblique_wire::Rcode;
use tokio::time::Instant;

use crate::world::{Reply, World, Zone, ask, assert_like, flood, name, records, wait};

const FOUND: &str = "NOERROR 192.0.2.1";
const ZONE_IS_BUSY: &str =
    "SERVFAIL [22 zone site.com.: too many lookups are waiting for its servers]";

/// A world whose resolver has asked `site.com` before, so long ago that it is no longer news.
async fn warm_site() -> (World, Resolver) {
    let world = World::new([Zone::unsigned("site.com", "* A 192.0.2.1").with_servers(1)]);
    let resolver = world.resolver();
    assert_eq!(ask(&resolver, "first.site.com A").await, FOUND);
    wait(20.0).await;
    world.take_log();
    (world, resolver)
}

/// Asks `count` different questions at once, and counts those that get `expected`.
async fn count_of(resolver: &Resolver, pattern: &str, count: usize, expected: &str) -> usize {
    let asking = (0..count).map(|number| {
        let (resolver, text) = (resolver.clone(), pattern.replace('#', &number.to_string()));
        tokio::spawn(async move { ask(&resolver, &text).await })
    });
    join_all(asking).await.into_iter().filter(|answer| answer.as_ref().unwrap() == expected).count()
}

#[tokio::test(start_paused = true)]
async fn a_client_waits_four_seconds_and_its_lookup_twelve() {
    for (delay, is_cached) in [(11_900, true), (12_100, false)] {
        let (world, resolver) = warm_site().await;
        world.script("site.com", move |_, reply| reply.delay = Some(Duration::from_millis(delay)));
        let started = Instant::now();
        assert_like!(ask(&resolver, "www.site.com A").await, "SERVFAIL *");
        assert_eq!(started.elapsed(), Duration::from_secs(4));
        wait(9.0).await;
        assert_eq!(ask(&resolver, "www.site.com A").await == FOUND, is_cached);
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_4096_lookups_are_in_flight() {
    let world = World::new(
        (0..10).map(|number| Zone::unsigned(&format!("z{number}.com"), "* A 192.0.2.1")),
    );
    let resolver = world.resolver();
    for number in 0..10 {
        assert_eq!(ask(&resolver, &format!("first.z{number}.com A")).await, FOUND);
    }
    let in_zone = async |number| {
        let busy = "SERVFAIL [0 too many queries are waiting]";
        count_of(&resolver, &format!("n#.z{number}.com A"), 420, busy).await
    };
    assert_eq!(join_all((0..10).map(in_zone)).await.iter().sum::<usize>(), 4200 - 4096);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_nobody_waits_for_gives_way_to_one_that_a_client_needs() {
    let world =
        World::new(["dead.com", "site.com"].map(|zone| Zone::unsigned(zone, "* A 192.0.2.1")));
    world.script("dead.com", |_, reply| reply.withhold());
    let resolver = world.resolver_with(|settings| {
        settings.max_lookups = 8;
        settings.client_timeout = Duration::from_secs(1);
    });
    let busy = "SERVFAIL [0 too many queries are waiting]";
    assert_eq!(count_of(&resolver, "n#.dead.com A", 10, busy).await, 2);
    assert_eq!(ask(&resolver, "www.site.com A").await, FOUND);
}

#[tokio::test(start_paused = true)]
async fn lookups_that_wait_for_one_zone_are_limited_by_how_it_answers() {
    let (world, resolver) = warm_site().await;
    assert_eq!(count_of(&resolver, "a#.site.com A", 520, ZONE_IS_BUSY).await, 520 - 512);
    assert_eq!(count_of(&resolver, "b#.site.com A", 2050, ZONE_IS_BUSY).await, 2050 - 2048);
    world.script("site.com", |_, reply| reply.withhold());
    assert_like!(ask(&resolver, "silent.site.com A").await, "SERVFAIL *");
    assert_eq!(count_of(&resolver, "c#.site.com A", 70, ZONE_IS_BUSY).await, 70 - 64);
}

#[tokio::test(start_paused = true)]
async fn a_flood_under_a_dead_zone_sends_it_few_queries() {
    let (world, resolver) = warm_site().await;
    world.script("site.com", |_, reply| reply.withhold());
    flood(&resolver, "n#.site.com A", 8000, 400);
    wait(10.0).await;
    world.take_log();
    wait(10.0).await;
    let sent = world.take_log().len();
    assert!(sent <= 64 * 4, "{sent}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_asked_one_question_three_times() {
    let (world, resolver) = warm_site().await;
    world.script("site.com", |asked, reply| {
        if asked.name == name("www.site.com") {
            reply.withhold();
        }
    });
    ask(&resolver, "www.site.com A").await;
    wait(20.0).await;
    // The one other question is the check of whether the whole zone is silent.
    assert_eq!(
        world.take_log_of("site.com"),
        ["www.site.com. A", "www.site.com. A", "first.site.com. A", "www.site.com. A"]
    );
}

#[tokio::test(start_paused = true)]
async fn late_replies_are_awaited_from_the_first_query_and_the_last_three() {
    // Each of the six servers is asked in turn, 600 ms apart, and only one of them ever replies.
    for (replying, is_heard) in [(0, true), (1, false), (2, false), (3, true)] {
        let world = World::new([Zone::unsigned("site.com", "* A 192.0.2.1").with_servers(6)]);
        let turn = std::sync::atomic::AtomicU32::new(0);
        world.script("site.com", move |_, reply| {
            let turn = turn.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            reply.delay =
                (turn == replying).then(|| Duration::from_millis(3300 - 600 * u64::from(turn)));
        });
        assert_eq!(ask(&world.resolver(), "www.site.com A").await == FOUND, is_heard, "{replying}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_may_have_16_aliases() {
    let aliases: String =
        (0..17).map(|number| format!("n{number} CNAME n{}\n", number + 1)).collect();
    let world = World::new([Zone::unsigned(
        "site.com",
        &format!("{aliases}n17 A 192.0.2.1\nloop CNAME loop"),
    )]);
    let resolver = world.resolver();
    let too_many = "SERVFAIL [0 the aliases loop, or are too many]";
    assert_eq!(
        ask(&resolver, "n1.site.com A").await,
        format!("NOERROR {}192.0.2.1", "CNAME ".repeat(16))
    );
    assert_eq!(ask(&resolver, "n0.site.com A").await, too_many);
    assert_eq!(ask(&resolver, "loop.site.com A").await, too_many);
}

#[tokio::test(start_paused = true)]
async fn a_delegation_causes_at_most_8_lookups_of_name_servers() {
    let hosts = (0..30).map(|number| format!("missing{number}.victim.com"));
    let world = World::new([
        Zone::unsigned("evil.com", "").served_by(hosts),
        Zone::unsigned("victim.com", ""),
    ]);
    assert_like!(ask(&world.resolver(), "a.b.c.evil.com A").await, "SERVFAIL *");
    assert_eq!(world.take_log_of("victim.com").len(), 8);
}

#[tokio::test(start_paused = true)]
async fn name_servers_are_sought_through_at_most_6_zones() {
    for (depth, expected) in [(6, FOUND), (7, "SERVFAIL [22 *")] {
        let glueless = |number: usize| {
            Zone::unsigned(&format!("z{number}.com"), "www A 192.0.2.1")
                .served_by([format!("ns.z{}.com", number + 1)])
        };
        let world = World::new(
            (0..depth).map(glueless).chain([Zone::unsigned(&format!("z{depth}.com"), "")]),
        );
        assert_like!(ask(&world.resolver(), "www.z0.com A").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_is_asked_at_most_10_minimised_questions_for_a_name() {
    let (world, resolver) = warm_site().await;
    assert_eq!(ask(&resolver, &format!("{}site.com A", "x.".repeat(30))).await, FOUND);
    assert_eq!(world.take_log_of("site.com").len(), 10 + 1);
}

#[tokio::test(start_paused = true)]
async fn a_delegation_gives_at_most_20_hosts_and_64_addresses() {
    for (hosts, addresses_each, expected) in [(30, 1, 20), (10, 10, 64)] {
        let world = World::new([
            Zone::unsigned("site.com", ""),
            Zone::unsigned("refusing.com", "").with_servers(100),
        ]);
        world.script("com", move |asked, reply| {
            if asked.name != name("site.com") {
                return;
            }
            *reply = Reply::default();
            for host in 0..hosts {
                reply.authority.extend(records(&format!("site.com. NS h{host}.site.com.")));
                for number in 1..=addresses_each {
                    let glue =
                        format!("h{host}.site.com. A 11.0.2.{}", host * addresses_each + number);
                    reply.additional.extend(records(&glue));
                }
            }
        });
        assert_like!(
            ask(&world.resolver(), "www.site.com A").await,
            format!(
                "SERVFAIL [22 *replies {}, and {} other servers fail too]",
                Rcode::REFUSED,
                expected - 1
            )
        );
    }
}
