//! Floods of random names: the operator's limit on a zone, and the automatic defence.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use oblique_net::Requester::{self, Proven, Unproven};
use oblique_resolver::{ControlError, Flush, Resolver};
use oblique_service::Status;
use oblique_wire::RecordType;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::forwarding::upstream;
use crate::world::{
    Asked, Reply, World, Zone, assert_like, name, question, records, summary, wait,
};

const FLOODER: Requester = Proven(1);
const QUIET: Requester = Proven(2);
const HOUR: Duration = Duration::from_hours(1);
const OLD: &str = "NOERROR 192.0.2.1";
const MOVED: &str = "NOERROR 192.0.2.99";

/// `www`, whose TTL is short, and `host0` to `host49`.
fn victim_records() -> String {
    let host = |number| format!("host{number} A 192.0.3.{number}\n");
    (0..50).map(host).chain(["www 5 A 192.0.2.1\n".into()]).collect()
}

fn victim() -> World {
    World::new([Zone::unsigned("victim.com", &victim_records())])
}

fn move_www(world: &World) {
    world.zone("victim.com", |zone| {
        zone.records.retain(|record| record.owner != name("www.victim.com"));
        zone.add("www 5 A 192.0.2.99");
    });
}

fn limit(resolver: &Resolver, rate: u32) {
    resolver.limit_misses(&name("victim.com"), rate, HOUR).unwrap();
}

/// Has the victim's servers drop everything while they get over 150 queries a second.
fn choke_under_load(world: &World) {
    let arrivals = Mutex::new(Vec::<Instant>::new());
    world.script("victim.com", move |_, reply| {
        let mut arrivals = arrivals.lock();
        arrivals.push(Instant::now());
        if arrivals.iter().nth_back(150).is_some_and(|at| at.elapsed().as_secs() == 0) {
            reply.withhold();
        }
    });
}

async fn ask_as(resolver: &Resolver, requester: Requester, text: &str) -> String {
    let question = question(text);
    summary(&match resolver.resolve_now(&question, None) {
        Some(answer) => answer,
        None => resolver.resolve_slowly(&question, None, requester).await,
    })
}

/// Questions that are being asked in the background.
struct Stream(tokio::task::JoinHandle<Vec<String>>);

/// Asks `count` questions, `per_second`. `#` in `pattern` becomes a serial number, from which
/// `requester` says who asks.
fn stream(
    resolver: &Resolver,
    pattern: &'static str,
    (count, per_second): (u32, u32),
    requester: impl Fn(u64) -> Requester + Send + 'static,
) -> Stream {
    let (resolver, start) = (resolver.clone(), Instant::now());
    Stream(tokio::spawn(async move {
        let mut asking = Vec::new();
        for number in 0..count {
            sleep_until(start + Duration::from_secs(number.into()) / per_second).await;
            let (resolver, requester) = (resolver.clone(), requester(number.into()));
            let text = pattern.replace('#', &number.to_string());
            asking.push(tokio::spawn(async move { ask_as(&resolver, requester, &text).await }));
        }
        join_all(asking).await.into_iter().map(Result::unwrap).collect()
    }))
}

impl Stream {
    /// How many of the answers start with `start`.
    async fn count(self, start: &str) -> usize {
        self.0.await.unwrap().iter().filter(|answer| answer.starts_with(start)).count()
    }
}

fn defended(resolver: &Resolver) -> Vec<String> {
    let automatic = resolver.miss_limits().into_iter().filter(|limit| limit.is_automatic);
    automatic.map(|limit| limit.zone.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn under_a_limit_a_quiet_client_keeps_its_names_and_a_name_that_has_moved_is_refreshed() {
    for (flooder, quiet, rate, forwards) in [
        (Unproven(1), Unproven(2), 1000, false),
        (FLOODER, QUIET, 100, false),
        (Unproven(2), QUIET, 100, true),
    ] {
        let world = victim();
        let forwarder = upstream(world.resolver());
        let resolver = world.resolver_with(|settings| {
            if forwards {
                settings.forward = Some(forwarder);
            }
        });
        assert_eq!(ask_as(&resolver, quiet, "www.victim.com A").await, OLD);
        limit(&resolver, 20);
        let flood = stream(&resolver, "r#.victim.com A", (8 * rate, rate), move |_| flooder);
        move_www(&world);
        wait(2.0).await;
        let real = stream(&resolver, "host#.victim.com A", (50, 10), move |_| quiet);
        assert_eq!(real.count("NOERROR 192.0.3.").await, 50);
        // Even the flood's own source gets it, as a proxy's other clients must.
        assert_eq!(ask_as(&resolver, flooder, "www.victim.com A").await, MOVED);
        let admitted = 50 + flood.count("NXDOMAIN").await;
        assert!((20 * 8..=20 * (8 + 3)).contains(&admitted), "{admitted}");
    }
}

#[tokio::test(start_paused = true)]
async fn heavy_sources_get_equal_shares_and_all_unproven_ones_count_as_one() {
    let resolver = victim().resolver();
    limit(&resolver, 30);
    let floods = [
        stream(&resolver, "a#.victim.com A", (2000, 100), |_| Proven(1)),
        stream(&resolver, "b#.victim.com A", (400, 20), |_| Proven(2)),
        stream(&resolver, "c#.victim.com A", (1000, 50), Unproven),
    ];
    for admitted in join_all(floods.map(|flood| flood.count("NXDOMAIN"))).await {
        assert!((180..=260).contains(&admitted), "{admitted}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_light_source_is_served_among_a_hundred_heavy_ones() {
    let resolver = victim().resolver();
    limit(&resolver, 100);
    let _flood = stream(&resolver, "r#.victim.com A", (2700, 300), |n| Proven(10 + n % 100));
    wait(5.0).await;
    let real = stream(&resolver, "host#.victim.com A", (4, 1), |_| QUIET);
    assert_eq!(real.count("NOERROR").await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_flood_under_a_wildcard_does_not_make_its_names_known() {
    let wild = "* 5 A 192.0.2.8\nwww 5 A 192.0.2.1";
    let zones = [
        (Zone::unsigned("victim.com", wild), 32),
        (Zone::signed("victim.com", wild), 0),
        (Zone::unsigned("victim.com", "@ 5 DNAME other.com."), 0),
    ];
    for (zone, known) in zones {
        let world = World::new([zone, Zone::unsigned("other.com", wild)]);
        let resolver = world.resolver_with(|settings| settings.dnssec.aggressive_nsec = false);
        let flood = || stream(&resolver, "r#.victim.com A", (200, 1000), |_| FLOODER);
        assert_eq!(flood().count("NOERROR").await, 200);
        limit(&resolver, 20);
        wait(10.0).await;
        let answers = flood().0.await.unwrap();
        let fresh = answers.iter().filter(|answer| !answer.contains('[')).count();
        assert!((known + 40..=known + 55).contains(&fresh), "{fresh} with {known} known");
    }
}

#[tokio::test(start_paused = true)]
async fn known_names_have_ten_times_the_limit_and_only_for_common_types() {
    let world = victim();
    let resolver = world.resolver();
    let hosts = |pattern| stream(&resolver, pattern, (50, 10_000), |_| FLOODER).count("NOERROR");
    assert_eq!(hosts("host#.victim.com A").await, 50);
    limit(&resolver, 1);
    assert_eq!(hosts("host#.victim.com TYPE4711").await, 2);
    let refreshed = hosts("host#.victim.com AAAA").await;
    assert!((20..=30).contains(&refreshed), "{refreshed}");
}

#[tokio::test(start_paused = true)]
async fn known_names_outlast_a_reload_and_a_flush_of_their_zone() {
    let world = victim();
    let old = world.resolver();
    assert_eq!(ask_as(&old, QUIET, "www.victim.com A").await, OLD);
    limit(&old, 5);
    let mut resolver = world.resolver();
    resolver.inherit(&old);
    for (zone, expected) in [("victim.com", OLD), (".", "REFUSED *")] {
        resolver.flush(&Flush::zone(name(zone)));
        let _flood = stream(&resolver, "r#.victim.com A", (300, 1000), |_| FLOODER);
        wait(0.1).await;
        assert_like!(ask_as(&resolver, FLOODER, "www.victim.com A").await, expected);
        wait(0.2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn aliases_and_name_servers_from_another_zone_spend_the_share_of_who_asked() {
    let world = World::new([
        Zone::unsigned("victim.com", &victim_records()),
        Zone::unsigned("detour.com", "alias DNAME victim.com.\nshop CNAME www.victim.com."),
        Zone::unsigned("hosted.com", "* A 192.0.2.5").served_by(["dns.victim.com"]),
    ]);
    world.script("detour.com", |asked, reply| {
        if let Some(number) = asked.name.first_label().strip_prefix(b"sub") {
            let host = format!("h{}.victim.com.", str::from_utf8(number).unwrap());
            let authority = records(&format!("{} NS {host}", asked.name));
            *reply = Reply { authority, ..Reply::default() };
        }
    });
    let resolver = world.resolver();
    assert_eq!(ask_as(&resolver, QUIET, "a.hosted.com A").await, "NOERROR 192.0.2.5");
    assert_eq!(ask_as(&resolver, QUIET, "www.victim.com A").await, OLD);
    resolver.flush(&Flush::zone(name("victim.com")));
    limit(&resolver, 20);
    world.take_log();
    let aliases = stream(&resolver, "r#.alias.detour.com A", (1200, 300), |_| FLOODER);
    let referrals = stream(&resolver, "sub#.detour.com A", (1200, 300), |_| FLOODER);
    wait(1.0).await;
    assert_eq!(ask_as(&resolver, FLOODER, "shop.detour.com A").await, "NOERROR CNAME 192.0.2.1");
    assert_eq!(ask_as(&resolver, FLOODER, "b.hosted.com A").await, "NOERROR 192.0.2.5");
    let real = stream(&resolver, "host#.alias.detour.com A", (10, 5), |_| QUIET);
    assert_eq!(real.count("NOERROR").await, 10);
    assert!(aliases.count("REFUSED [18 zone victim.com.").await > 1000);
    assert_eq!(referrals.count("SERVFAIL").await, 1200);
    let sent = world.take_log_of("victim.com").len();
    assert!(sent <= 20 * (4 + 3), "{sent}");
}

#[tokio::test(start_paused = true)]
async fn keys_are_fetched_and_popular_names_prefetched_outside_a_limit() {
    let world = World::new([Zone::signed("victim.com", "www 20 A 192.0.2.1")]);
    let resolver = world.resolver_with(|settings| settings.dnssec.aggressive_nsec = false);
    limit(&resolver, 1);
    // The limit has room for two lookups, and the second of them needs the zone's keys.
    assert_eq!(ask_as(&resolver, QUIET, "first.victim.com A +cd").await, "NXDOMAIN");
    assert_eq!(ask_as(&resolver, QUIET, "www.victim.com A").await, "NOERROR AD 192.0.2.1");
    let _flood = stream(&resolver, "r#.victim.com A", (2000, 100), |_| QUIET);
    move_www(&world);
    let popular = stream(&resolver, "www.victim.com A", (39, 2), |_| QUIET);
    assert_ne!(popular.count("NOERROR AD 192.0.2.99").await, 0);
    // A client that validates needs them too.
    assert_eq!(ask_as(&resolver, QUIET, "victim.com DNSKEY").await, "NOERROR AD DNSKEY");
    assert_eq!(ask_as(&resolver, QUIET, "victim.com DS").await, "NOERROR AD DS");
}

#[tokio::test(start_paused = true)]
async fn a_source_that_joins_a_refused_lookup_is_judged_by_its_own_share() {
    let resolver = victim().resolver();
    limit(&resolver, 20);
    let flood = (0..60).map(|number| (FLOODER, format!("r{number}.victim.com A")));
    let together = [FLOODER, QUIET].map(|who| (who, "host7.victim.com A".into()));
    let questions: Vec<_> = flood.chain(together).collect();
    let answers = join_all(questions.iter().map(|(who, text)| ask_as(&resolver, *who, text))).await;
    assert_like!(answers[60], "REFUSED *");
    assert_eq!(answers[61], "NOERROR 192.0.3.7");
}

#[tokio::test(start_paused = true)]
async fn the_defence_limits_the_heavy_source_of_a_choking_zone_and_ends_by_itself() {
    for flooder in [(|_| FLOODER) as fn(u64) -> Requester, |_| Unproven(1), Unproven] {
        let world = victim();
        let resolver = world.resolver();
        assert_eq!(ask_as(&resolver, QUIET, "www.victim.com A").await, OLD);
        choke_under_load(&world);
        let flood = stream(&resolver, "r#.victim.com A", (13 * 200, 200), flooder);
        move_www(&world);
        wait(7.0).await;
        assert_eq!(defended(&resolver), ["victim.com."]);
        let mut status = Status::default();
        resolver.report(&mut status);
        assert_eq!(status.to_json()["defended_zones"], 1);
        assert!(!status.to_string().contains("victim"));
        assert_eq!(resolver.remove_miss_limit(&name("victim.com")), Err(ControlError::Automatic));
        assert!(!serde_json::to_string(&resolver.rules()).unwrap().contains("victim"));

        world.take_log();
        let real = stream(&resolver, "host#.victim.com A", (25, 5), |_| QUIET);
        assert_eq!(real.count("NOERROR 192.0.3.").await, 25);
        assert!(world.take_log().len() < 5 * 30);
        assert_eq!(ask_as(&resolver, flooder(0), "www.victim.com A").await, MOVED);
        assert!(flood.count("REFUSED [18 zone victim.com.: its servers time out").await > 1500);
        wait(30.0).await;
        assert!(defended(&resolver).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn the_defence_ends_under_a_flood_that_the_servers_have_come_to_bear() {
    let world = victim();
    world.script("victim.com", |_, reply| reply.withhold());
    let resolver = world.resolver();
    let _flood = stream(&resolver, "r#.victim.com A", (80 * 25, 25), |_| FLOODER);
    wait(40.0).await;
    assert_eq!(defended(&resolver), ["victim.com."]);
    world.script("victim.com", |_, _| {});
    wait(32.0).await;
    let more = stream(&resolver, "more#.victim.com A", (100, 100), |_| FLOODER);
    assert_eq!(more.count("NXDOMAIN").await, 100);
}

/// Floods what `pattern` names, and asserts that nothing is refused.
async fn assert_undefended(resolver: &Resolver, pattern: &'static str) {
    let flood = stream(resolver, pattern, (300, 50), |_| FLOODER);
    assert_eq!(flood.count("REFUSED").await, 0, "{pattern}");
    assert!(defended(resolver).is_empty(), "{pattern}");
}

#[tokio::test(start_paused = true)]
async fn no_client_turns_the_defence_against_a_healthy_zone() {
    let (seen, limited) = (AtomicUsize::new(0), AtomicUsize::new(0));
    type Drops = Box<dyn Fn(&Asked) -> bool + Send + Sync>;
    let is_random = |asked: &Asked| asked.name.first_label().starts_with(b"r");
    let cases: [(_, Drops); 5] = [
        ("r#.victim.com A", Box::new(is_random)),
        // A load balancer knows no type but A.
        ("r#.victim.com TXT", Box::new(|asked| asked.qtype != RecordType::A)),
        // A rate limit drops what it has just answered.
        (
            "r#.victim.com A",
            Box::new(move |asked| is_random(asked) && limited.fetch_add(1, Relaxed) > 5),
        ),
        ("r#.victim.com A", Box::new(move |asked| is_random(asked) || asked.number == 1)),
        (
            "r#.victim.com A",
            Box::new(move |asked| seen.fetch_add(1, Relaxed) % 5 == 0 || is_random(asked)),
        ),
    ];
    for (pattern, drops) in cases {
        let world = victim();
        let resolver = world.resolver();
        assert_eq!(ask_as(&resolver, QUIET, "www.victim.com A").await, OLD);
        world.script("victim.com", move |asked, reply| {
            if drops(asked) {
                reply.withhold();
            }
        });
        assert_undefended(&resolver, pattern).await;
        let checks = world.take_log().into_iter().filter(|asked| asked.qtype == RecordType::SOA);
        assert!((1..=20).contains(&checks.count()), "{pattern}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_zone_on_the_victims_servers_is_limited_alone() {
    let world = World::new([
        Zone::unsigned("victim.com", &victim_records()),
        Zone::unsigned("evil.com", "").hosted_with("victim.com"),
    ]);
    world.script("evil.com", |_, reply| reply.withhold());
    let resolver = world.resolver();
    let _flood = stream(&resolver, "r#.evil.com A", (600, 50), |_| FLOODER);
    assert_eq!(
        stream(&resolver, "r#.victim.com A", (500, 50), |_| FLOODER).count("NXDOMAIN").await,
        500
    );
    assert_eq!(defended(&resolver), ["evil.com."]);
}

#[tokio::test(start_paused = true)]
async fn the_defence_leaves_the_root_public_suffixes_and_forwarded_names_alone_and_can_be_off() {
    let world = || {
        let zones = ["uk", "co.uk", "io", "github.io", "victim.com"];
        World::new(zones.map(|zone| Zone::unsigned(zone, "")))
    };
    for (dead, pattern) in [
        (".", "r# A"),
        ("com", "r#.com A"),
        ("co.uk", "r#.co.uk A"),
        ("github.io", "r#.github.io A"),
    ] {
        let world = world();
        let resolver = world.resolver_with(|settings| settings.dnssec.aggressive_nsec = false);
        assert_like!(ask_as(&resolver, QUIET, &pattern.replace('#', "")).await, "NXDOMAIN*");
        world.script(dead, |_, reply| reply.withhold());
        assert_undefended(&resolver, pattern).await;
    }
    let world = world();
    world.script("victim.com", |_, reply| reply.withhold());
    let forwarder = upstream(world.resolver());
    let forwarding = world.resolver_with(|settings| settings.forward = Some(forwarder));
    assert_undefended(&forwarding, "r#.victim.com A").await;
    let off = world.resolver_with(|settings| settings.cache.flood_defence = false);
    assert_undefended(&off, "r#.victim.com A").await;
}
