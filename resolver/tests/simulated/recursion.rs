//! What is sent to correct servers, and what is believed of their replies.

use oblique_resolver::{Flush, IpProtocol, NetworkError};
use oblique_wire::{Rcode, RecordType};

use crate::world::{Reply, World, Zone, ask, assert_like, name, records, wait};

const FOUND: &str = "NOERROR 192.0.2.1";

fn site() -> World {
    World::new([
        Zone::unsigned("site.com", "* A 192.0.2.1"),
        Zone::unsigned("other.com", "www A 192.0.2.2"),
    ])
}

#[tokio::test(start_paused = true)]
async fn each_zone_sees_one_label_more_than_it_has_in_an_a_query() {
    let world = site();
    let resolver = world.resolver_with(|settings| settings.dnssec.validate = false);
    assert_eq!(ask(&resolver, "secret.b.site.com TXT").await, "NOERROR");
    let log = world.take_log().into_iter().filter(|asked| !asked.name.is_root());
    let log: Vec<_> =
        log.map(|asked| format!("{}: {} {}", asked.zone, asked.name, asked.qtype)).collect();
    assert_eq!(
        log,
        [
            ".: com. A",
            "com.: site.com. A",
            "site.com.: b.site.com. A",
            "site.com.: secret.b.site.com. TXT"
        ]
    );
    ask(&resolver, "other.b.site.com A").await;
    assert_eq!(world.take_log_of("site.com"), ["other.b.site.com. A"]);
}

#[tokio::test(start_paused = true)]
async fn minimising_resumes_below_a_zone_that_could_not_bear_it() {
    let world = World::new([
        Zone::unsigned("site.com", ""),
        Zone::unsigned("a.b.site.com", ""),
        Zone::unsigned("c.a.b.site.com", "secret A 192.0.2.1"),
    ]);
    world.script("site.com", |asked, reply| {
        if asked.name == name("b.site.com") {
            *reply = Reply::with_rcode(Rcode::REFUSED);
        }
    });
    assert_eq!(ask(&world.resolver(), "secret.c.a.b.site.com A").await, FOUND);
    assert_eq!(world.take_log_of("a.b.site.com"), ["c.a.b.site.com. A"]);
}

#[tokio::test(start_paused = true)]
async fn the_root_is_primed_when_first_needed_and_again_when_its_ns_set_expires() {
    let world = World::new([Zone::signed(".", "").with_servers(3)]);
    let [hinted, ..] = world.servers(".")[..] else { panic!() };
    world.write("hints", &format!("ns. A {hinted}"));
    let resolver = world.resolver_with(|settings| settings.dnssec.validate = false);
    let primings = || world.take_log_of(".").iter().filter(|asked| *asked == ". NS").count();
    wait(100.0).await;
    assert!(world.take_log().is_empty());

    for (pause, expected) in [(0.0, 1), (3000.0, 0), (700.0, 1)] {
        wait(pause).await;
        assert_eq!(ask(&resolver, &format!("tld{pause} A")).await, "NXDOMAIN");
        wait(1.0).await;
        assert_eq!(primings(), expected, "{pause}");
    }
    // Only priming has told of the other two servers.
    world.script(".", move |asked, reply| {
        if asked.server == hinted {
            reply.withhold();
        }
    });
    assert_eq!(ask(&resolver, "another-tld A").await, "NXDOMAIN");
}

#[tokio::test(start_paused = true)]
async fn the_hints_serve_when_priming_fails_or_misleads() {
    let spoilers: [fn(&mut Reply); 3] = [
        Reply::withhold,
        |reply| reply.additional.clear(),
        |reply| reply.additional = records("ns1. A 11.9.9.9"),
    ];
    for spoil in spoilers {
        let world = site();
        world.script(".", move |asked, reply| {
            if asked.qtype == RecordType::NS {
                spoil(reply);
            }
        });
        let resolver = world.resolver();
        assert_eq!(ask(&resolver, "www.site.com A").await, FOUND);
        assert_eq!(ask(&resolver, "no-such-tld A").await, "NXDOMAIN AD");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_cannot_speak_for_another() {
    let world = site();
    world.script("site.com", |asked, reply| {
        reply.answer =
            records(&format!("{} CNAME www.other.com.\nwww.other.com. A 203.0.113.66", asked.name));
        reply.authority = records("other.com. NS ns1.site.com.");
        reply.additional = records("ns1.other.com. A 11.0.1.1");
    });
    assert_eq!(ask(&world.resolver(), "www.site.com A").await, "NOERROR CNAME 192.0.2.2");
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_another_question_is_not_used() {
    let world = site();
    world.script("site.com", |_, reply| reply.garble = |message| message[13] = b'x');
    assert_like!(
        ask(&world.resolver(), "www.site.com A").await,
        "SERVFAIL [22 *sends a malformed reply*]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_changes_the_case_is_asked_over_tcp() {
    let world = site();
    world.script("site.com", |_, reply| {
        reply.garble = |message| message[12..50].make_ascii_lowercase()
    });
    let resolver = world.resolver_with(|settings| settings.recursion.randomise_case = true);
    assert_eq!(ask(&resolver, &format!("{}.site.com A", "x".repeat(40))).await, FOUND);
    assert!(world.take_log().iter().any(|asked| asked.protocol == IpProtocol::Tcp));
}

#[tokio::test(start_paused = true)]
async fn servers_without_a_route_cost_no_budget() {
    let world = World::new([Zone::unsigned("site.com", "* A 192.0.2.1").with_servers(20)]);
    world.script("site.com", |asked, reply| {
        if asked.number > 1 {
            reply.error = Some(NetworkError::NoRoute);
        }
    });
    assert_eq!(ask(&world.resolver(), "www.site.com A").await, FOUND);
}

#[tokio::test(start_paused = true)]
async fn a_flush_takes_what_it_is_told_and_no_more() {
    let world = site();
    world.zone("other.com", |zone| zone.add("alias CNAME a.site.com."));
    let resolver = world.resolver();
    let asked_again = async || {
        world.take_log();
        for text in ["a.site.com A", "b.site.com A", "alias.other.com A", "www.other.com A"] {
            ask(&resolver, text).await;
        }
        world.take_log().iter().map(|asked| asked.name.to_string()).collect::<Vec<_>>()
    };
    asked_again().await;
    let flush = |text, subtree, failures_only| {
        resolver.flush(&Flush { name: name(text), subtree, failures_only })
    };

    assert_eq!(flush("site.com", true, true), 0);
    assert_eq!(asked_again().await, [""; 0]);
    // Its own answer, and the answer whose alias leads to it.
    assert_eq!(flush("a.site.com", false, false), 2);
    assert_eq!(asked_again().await, ["a.site.com."]);
    assert!(flush("site.com", true, false) > 3);
    assert_eq!(asked_again().await, ["site.com.", "a.site.com.", "b.site.com."]);
}

#[tokio::test(start_paused = true)]
async fn a_flush_of_failures_lets_a_mended_zone_answer_at_once() {
    let world = World::new([Zone::signed("site.com", "www A 192.0.2.1")]);
    let breakages: [fn(&mut Reply); 2] = [
        |reply| *reply = Reply::with_rcode(Rcode::REFUSED),
        |reply| reply.retain(|record| record.rtype != RecordType::RRSIG),
    ];
    for breakage in breakages {
        let resolver = world.resolver();
        world.script("site.com", move |_, reply| breakage(reply));
        assert_like!(ask(&resolver, "www.site.com A").await, "SERVFAIL *");
        world.script("site.com", |_, _| {});
        assert_like!(ask(&resolver, "www.site.com A").await, "SERVFAIL *");
        let flush = Flush { name: name("www.site.com"), subtree: false, failures_only: true };
        assert_eq!(resolver.flush(&flush), 2);
        assert_eq!(ask(&resolver, "www.site.com A").await, "NOERROR AD 192.0.2.1");
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_answer_stands_in_while_the_zone_is_down() {
    let world = site();
    let resolver = world.resolver();
    assert_eq!(ask(&resolver, "www.site.com A").await, FOUND);
    wait(400.0).await;
    world.script("site.com", |_, reply| reply.withhold());
    assert_eq!(
        ask(&resolver, "www.site.com A").await,
        "NOERROR 192.0.2.1 [3 no fresh answer could be had]"
    );
}
