//! What an operator can do to a running resolver.

use std::time::Duration;

use futures_util::future::join_all;
use oblique_resolver::{ControlError, Flush, Resolver};
use oblique_service::Status;

use crate::world::{DAY, EPOCH, World, Zone, ask, assert_like, flood, name, question, wait};

const HOUR: Duration = Duration::from_hours(1);
const EXPIRED: &str = "SERVFAIL [7 *]";
const EXCUSED: &str = "NOERROR CNAME 192.0.2.2";

fn world() -> World {
    World::new([
        Zone::signed("shop.com", "pay CNAME www.expired.com.\n* A 192.0.2.1").with_servers(1),
        Zone {
            validity: EPOCH - 9 * DAY..EPOCH - DAY,
            ..Zone::signed("expired.com", "www 86400 A 192.0.2.2")
        },
        Zone::unsigned("flooded.com", "* A 192.0.2.3"),
    ])
}

#[tokio::test(start_paused = true)]
async fn a_trace_shows_each_step_afresh_and_ends_in_the_cause() {
    let world = world();
    let resolver = world.resolver();
    ask(&resolver, "pay.shop.com A").await;
    let (answer, steps) = resolver.trace(&question("pay.shop.com A"), None).await;
    let text: String = steps.iter().map(|step| format!("{step}\n")).collect();
    assert_like!(
        text,
        "*delegation  . is served by 11.0.4.1 and 1 more\n\
         *query       com. A to 11.0.4.*\n\
         *reply       11.0.4.* after 10.0 ms: referral to com.\n\
         *dnssec      . DNSKEY is signed by key *, which the trust anchor names\n\
         *delegation  shop.com. is served by ns1.shop.com. (11.0.1.1)\n\
         *reply       11.0.1.1 after 10.0 ms: CNAME www.expired.com., TTL 300\n\
         *dnssec      pay.shop.com. CNAME is signed by key * of shop.com.\n\
         *dnssec      bogus: zone expired.com.: the signature by key * expired at 2027-01-14T08:00:00Z*"
    );
    assert_eq!(answer.error.unwrap().code, 7);

    resolver.trace(&question("new.shop.com A"), None).await;
    assert!(resolver.resolve_now(&question("new.shop.com A"), None).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_negative_anchor_acts_at_once_and_leaves_nothing_behind() {
    let world = world();
    let resolver = world.resolver();
    let zone = name("expired.com");
    assert_like!(ask(&resolver, "pay.shop.com A").await, EXPIRED);
    resolver.add_negative_anchor(&zone, HOUR).unwrap();
    assert_eq!(ask(&resolver, "pay.shop.com A").await, EXCUSED);
    resolver.remove_negative_anchor(&zone).unwrap();
    assert_like!(ask(&resolver, "pay.shop.com A").await, EXPIRED);
    assert_eq!(resolver.remove_negative_anchor(&zone), Err(ControlError::NotListed));

    // Adding it again renews it, and the answer's own TTL would outlast it.
    resolver.add_negative_anchor(&zone, HOUR).unwrap();
    resolver.add_negative_anchor(&zone, 2 * HOUR).unwrap();
    wait(7199.0).await;
    assert_eq!(ask(&resolver, "www.expired.com A").await, "NOERROR 192.0.2.2");
    wait(1.0).await;
    assert_like!(ask(&resolver, "www.expired.com A").await, EXPIRED);
    assert!(resolver.negative_anchors().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_began_before_a_flush_does_not_undo_it() {
    let world = world();
    let resolver = world.resolver();
    let flushing = async {
        wait(0.005).await;
        resolver.flush(&Flush::zone(name("flooded.com")));
    };
    tokio::join!(ask(&resolver, "www.flooded.com A"), flushing);
    assert!(resolver.resolve_now(&question("www.flooded.com A"), None).is_none());
}

#[tokio::test(start_paused = true)]
async fn commands_add_at_most_1024_anchors_and_limits_for_at_most_a_week() {
    let resolver = world().resolver_with(|settings| settings.cache.max_bytes = 1 << 16);
    let week = 7 * 24 * HOUR;
    let add = |number: u32, duration| {
        let zone = name(&format!("z{number}.com"));
        [resolver.add_negative_anchor(&zone, duration), resolver.limit_misses(&zone, 1, duration)]
    };
    assert_eq!(add(0, week + HOUR), [Err(ControlError::Duration); 2]);
    for number in 0..1024 {
        assert_eq!(add(number, week), [Ok(()); 2]);
    }
    assert_eq!(add(1024, HOUR), [Err(ControlError::TooMany); 2]);
    assert_eq!(add(0, HOUR), [Ok(()); 2]);
}

/// How many of `count` new names in `flooded.com` resolve, when asked for all at once.
async fn admitted(resolver: &Resolver, prefix: &str, count: usize) -> usize {
    let asking = (0..count).map(|number| async move {
        ask(resolver, &format!("{prefix}{number}.flooded.com A")).await
    });
    let answers = join_all(asking).await;
    let refused =
        answers.iter().filter(|answer| answer.starts_with("REFUSED [18 zone flooded.com.: "));
    count - refused.count()
}

#[tokio::test(start_paused = true)]
async fn a_limit_refuses_only_the_misses_of_its_own_zone() {
    let world = world();
    world.zone("shop.com", |zone| zone.add("detour CNAME new.flooded.com."));
    let resolver = world
        .resolver_with(|settings| settings.cache.miss_limits = vec![(name("flooded.com"), 10)]);
    // A little over two seconds' worth may come at once.
    assert_eq!(admitted(&resolver, "a", 50).await, 23);
    wait(1.0).await;
    // Whether the tenth token is whole yet depends on how long the first lookups took.
    assert!((9..=10).contains(&admitted(&resolver, "b", 50).await));
    assert_eq!(resolver.remove_miss_limit(&name("flooded.com")), Err(ControlError::Configured));

    resolver.limit_misses(&name("flooded.com"), 0, HOUR).unwrap();
    wait(100.0).await;
    assert_eq!(admitted(&resolver, "c", 5).await, 0);
    assert_like!(ask(&resolver, "detour.shop.com A").await, "REFUSED [18 *]");
    assert_eq!(ask(&resolver, "a0.flooded.com A").await, "NOERROR 192.0.2.3");
    assert_eq!(ask(&resolver, "x.shop.com A").await, "NOERROR AD 192.0.2.1");
    wait(3500.0).await;
    assert_eq!(admitted(&resolver, "c", 5).await, 5);
}

#[tokio::test(start_paused = true)]
async fn top_zones_counts_by_registrable_domain_and_keeps_nothing() {
    let world = world();
    let resolver = world.resolver();
    ask(&resolver, "before.shop.com A").await;
    flood(&resolver, "a.x#.flooded.com A", 30, 30);
    flood(&resolver, "before.shop.com A", 10, 10);
    flood(&resolver, "x#.shop.co.uk A", 5, 5);
    let second = async { resolver.sample_zones(Duration::from_secs(1)).await.err() };
    let (zones, refusal) = tokio::join!(resolver.sample_zones(Duration::from_secs(2)), second);
    assert_eq!(refusal, Some(ControlError::AlreadySampling));
    let rows: Vec<_> = zones
        .unwrap()
        .into_iter()
        .map(|row| (row.zone.unwrap().to_string(), row.queries, row.misses, row.nxdomain))
        .collect();
    assert_eq!(
        rows,
        [
            ("flooded.com.".into(), 30, 30, 0),
            ("shop.com.".into(), 10, 0, 0),
            ("shop.co.uk.".into(), 5, 5, 5)
        ]
    );
    assert!(resolver.sample_zones(Duration::from_secs(1)).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_sample_tells_at_most_10000_zones_apart() {
    let resolver = world().resolver();
    let asking = async {
        for number in 0..10_100 {
            resolver.resolve_now(&question(&format!("z{number}.com A")), None);
        }
    };
    let (zones, ()) = tokio::join!(resolver.sample_zones(Duration::from_secs(1)), asking);
    let zones = zones.unwrap();
    assert_eq!((zones.len(), &zones[0].zone, zones[0].queries), (10_001, &None, 100));
}

#[tokio::test(start_paused = true)]
async fn the_status_warns_while_no_root_server_answers() {
    let world = world();
    let resolver = world.resolver();
    let status = || {
        let mut status = Status::default();
        resolver.report(&mut status);
        status.to_string()
    };
    world.script(".", |_, reply| reply.withhold());
    ask(&resolver, "www.shop.com A").await;
    wait(10.0).await;
    assert_like!(status(), "*WARNING       no root server answers*ready         yes");
    world.script(".", |_, _| {});
    ask(&resolver, "other.shop.com A").await;
    assert!(!status().contains("WARNING"));
}
