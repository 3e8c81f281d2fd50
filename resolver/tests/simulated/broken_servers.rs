//! Faults of real authoritative servers, and what must resolve all the same.
//!
//! "The balancer" is the two servers of the unsigned `lb.shop.com`, to which an alias in the signed
//! `shop.com` leads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use oblique_resolver::{IpProtocol, NetworkError, Resolver};
use oblique_wire::{Header, Rcode, RecordType, Section};
use tokio::time::Instant;

use crate::world::{
    Asked, Reply, World, Zone, ask, assert_like, flood, name, question, records, wait,
};

const PAID: &str = "NOERROR CNAME 192.0.2.1";
const NO_DATA: &str = "NOERROR CNAME";
const FOUND: &str = "NOERROR 192.0.2.1";

fn with_balancer(script: impl Fn(&Asked, &mut Reply) + Send + Sync + 'static) -> (World, Resolver) {
    let world = World::new([
        Zone::signed("shop.com", "pay CNAME pay.eu.lb"),
        Zone::unsigned("lb.shop.com", "pay.eu A 192.0.2.1\nnote.eu TXT hello"),
    ]);
    world.script("lb.shop.com", script);
    let resolver = world.resolver();
    (world, resolver)
}

/// The unsigned `site.com`, in which every name has an address.
fn with_site(
    servers: u8,
    script: impl Fn(&Asked, &mut Reply) + Send + Sync + 'static,
) -> (World, Resolver) {
    let world = World::new([Zone::unsigned("site.com", "* A 192.0.2.1").with_servers(servers)]);
    world.script("site.com", script);
    let resolver = world.resolver();
    (world, resolver)
}

fn is_the_host(asked: &Asked) -> bool {
    asked.name == name("pay.eu.lb.shop.com")
}

#[tokio::test(start_paused = true)]
async fn the_balancer_ignores_every_type_but_a() {
    let (_world, resolver) = with_balancer(|asked, reply| {
        if asked.qtype != RecordType::A {
            reply.withhold();
        }
    });
    assert_eq!(ask(&resolver, "pay.shop.com A").await, PAID);
}

#[tokio::test(start_paused = true)]
async fn the_balancer_fails_every_name_but_its_hosts() {
    let faults: [fn(&mut Reply); 6] = [
        Reply::withhold,
        |reply| *reply = Reply::with_rcode(Rcode::REFUSED),
        |reply| *reply = Reply::with_rcode(Rcode::SERVFAIL),
        |reply| *reply = Reply::with_rcode(Rcode::FORMERR),
        |reply| reply.rcode = Rcode::NXDOMAIN,
        |reply| reply.garble = |message| message.truncate(message.len() - 20),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let (_world, resolver) = with_balancer(move |asked, reply| {
            if !is_the_host(asked) {
                fault(reply);
            }
        });
        assert_like!(ask(&resolver, "pay.shop.com A").await, PAID, index);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_https_and_aaaa_keeps_answering_a() {
    let (_world, resolver) = with_site(1, |asked, reply| {
        if asked.qtype != RecordType::A {
            reply.withhold();
        }
    });
    for visit in 0..30 {
        for qtype in ["HTTPS", "AAAA"] {
            let resolver = resolver.clone();
            tokio::spawn(
                async move { ask(&resolver, &format!("v{visit}.site.com {qtype}")).await },
            );
        }
        // The A query comes with the others on some visits, and after their silence on the rest.
        let lag = if visit % 2 == 0 { 2.4 } else { 0.0 };
        wait(lag).await;
        assert_like!(ask(&resolver, &format!("v{visit}.site.com A")).await, FOUND, visit);
        wait(2.5 - lag).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_for_a_zone_that_a_hoster_drops_spares_its_other_zone() {
    let world = World::new([
        Zone::unsigned("good.com", "* A 192.0.2.1"),
        Zone::unsigned("dropped.com", "").hosted_with("good.com"),
    ]);
    world.script("dropped.com", |_, reply| reply.withhold());
    let resolver = world.resolver();
    flood(&resolver, "x#.dropped.com A", 20 * 70, 20);
    for number in 0..20 {
        wait(3.3).await;
        assert_like!(ask(&resolver, &format!("n{number}.good.com A")).await, FOUND, number);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_names_that_a_server_ignores_spares_those_that_it_answers() {
    let (_world, resolver) = with_site(2, |asked, reply| {
        if !asked.name.first_label().starts_with(b"good") {
            reply.withhold();
        }
    });
    assert_eq!(ask(&resolver, "good.site.com A").await, FOUND);
    flood(&resolver, "x#.site.com A", 200 * 16, 200);
    for number in 0..3 {
        wait(5.0).await;
        assert_like!(ask(&resolver, &format!("good{number}.site.com A")).await, FOUND, number);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_always_takes_over_two_seconds_resolves() {
    for servers in [1, 2, 6] {
        let (world, resolver) =
            with_site(servers, |_, reply| reply.delay = Some(Duration::from_millis(2300)));
        assert_like!(ask(&resolver, "www.site.com A").await, FOUND, servers);
        assert_like!(ask(&resolver, "a.b.c.d.e.f.site.com A").await, FOUND, servers);
        if servers == 1 {
            world.take_log();
            assert_eq!(ask(&resolver, "next.site.com A").await, FOUND);
            assert_eq!(world.take_log().len(), 1, "its round trip has been learnt");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_outlasts_the_client_resolves_on_the_retry() {
    let (_world, resolver) = with_site(2, |_, reply| reply.delay = Some(Duration::from_secs(7)));
    assert_like!(
        ask(&resolver, "www.site.com A").await,
        "SERVFAIL [22 zone site.com.: server 11.0.1.* has not answered in time]"
    );
    assert_eq!(ask(&resolver, "www.site.com A").await, FOUND);
}

#[tokio::test(start_paused = true)]
async fn flaws_outside_the_answer_do_not_spoil_it() {
    let flaws: [fn(&mut Reply); 5] = [
        // The OPT record is counted, but absent.
        |reply| reply.garble = |message| message.truncate(message.len() - 11),
        |reply| reply.garble = |message| message.truncate(message.len() - 3),
        |reply| reply.garble = |message| message.extend(b"stray bytes"),
        |reply| {
            reply.additional = records("ns1.site.com. A 192.0.2.9");
            reply.additional[0].data.pop();
        },
        |reply| {
            reply.authority = records("site.com. SOA a. b. 1 2 3 4 5");
            reply.authority[0].data.pop();
        },
    ];
    for (index, flaw) in flaws.into_iter().enumerate() {
        let (world, resolver) = with_site(1, move |_, reply| flaw(reply));
        assert_like!(ask(&resolver, "www.site.com A").await, FOUND, index);
        assert_eq!(world.take_log_of("site.com").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_cut_short_is_fetched_over_tcp() {
    let flaws: [fn(&mut Reply); 3] = [
        |reply| reply.flags |= Header::TC,
        |reply| reply.garble = |message| message.truncate(message.len() - 13),
        |reply| {
            *reply = Reply {
                flags: Header::QR | Header::TC,
                garble: to_bare_header,
                ..Reply::default()
            };
        },
    ];
    for (index, flaw) in flaws.into_iter().enumerate() {
        let (_world, resolver) = with_site(1, move |asked, reply| {
            if asked.protocol == IpProtocol::Udp {
                flaw(reply);
            }
        });
        assert_like!(ask(&resolver, "www.site.com A").await, FOUND, index);
    }
}

#[tokio::test(start_paused = true)]
async fn the_balancer_denies_with_the_soa_of_its_parent() {
    for is_authoritative in [true, false] {
        let (_world, resolver) = with_balancer(move |_, reply| {
            if reply.answer.is_empty() {
                reply.authority = records("shop.com. 9999 SOA evil. evil. 666 1 1 1 9999");
                reply.flags = if is_authoritative { reply.flags } else { Header::QR };
            }
        });
        for text in ["pay.shop.com AAAA", "pay.shop.com HTTPS"] {
            assert_eq!(ask(&resolver, text).await, NO_DATA);
            let answer = resolver.resolve(&question(text)).await;
            assert!(answer.records().all(|record| record.section == Section::Answer));
        }
        let soa = resolver.resolve(&question("shop.com SOA")).await;
        assert!(soa.header().has(Header::AD) && soa.lifetime() == Some(300));
        assert_eq!(ask(&resolver, "pay.shop.com A").await, PAID);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_whose_servers_are_all_silent_is_not_asked_for_again_and_again() {
    let (world, resolver) = with_site(4, |_, reply| reply.withhold());
    assert_like!(ask(&resolver, "www.site.com A").await, "SERVFAIL [22 zone site.com.: *]");
    wait(8.1).await;
    assert!(world.take_log_of("site.com").len() <= 4 * 4);
    for flags in ["", " +do", " +cd", "", ""].repeat(2) {
        assert_like!(
            ask(&resolver, &format!("www.site.com A{flags}")).await,
            "SERVFAIL [22 zone site.com.: server 11.0.1.* does not answer, and *]"
        );
        wait(1.0).await;
    }
    let sent = world.take_log().len();
    assert!(sent <= 2, "{sent}");

    world.script("site.com", |_, _| {});
    assert_eq!(ask(&resolver, "other.site.com A").await, FOUND, "recovery takes one reply");
    wait(10.0).await;
    assert_eq!(ask(&resolver, "www.site.com A").await, FOUND);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_lasts_is_retried_less_and_less() {
    let (world, resolver) = with_site(1, |_, reply| *reply = Reply::with_rcode(Rcode::REFUSED));
    let mut tried_at = Vec::new();
    for second in 0..100 {
        let answer = ask(&resolver, "www.site.com A").await;
        assert_eq!(answer, "SERVFAIL [22 zone site.com.: server 11.0.1.1 replies REFUSED]");
        if !world.take_log_of("site.com").is_empty() {
            tried_at.push(second);
        }
        wait(1.0).await;
    }
    assert_eq!(tried_at, [0, 6, 16, 36, 66, 96]);
}

#[tokio::test(start_paused = true)]
async fn the_balancer_gives_notimp_for_ns() {
    let (_world, resolver) = with_balancer(|asked, reply| {
        if asked.qtype == RecordType::NS {
            *reply = Reply::with_rcode(Rcode::NOTIMP);
        }
    });
    assert_eq!(ask(&resolver, "pay.shop.com A").await, PAID);
}

#[tokio::test(start_paused = true)]
async fn the_balancer_invents_ns_records_for_any_name() {
    // The invented server is the balancer itself, does not exist, or is silent.
    for host in ["ns1.lb.shop.com.", "missing.shop.com.", "silent.lb.shop.com."] {
        for flags in [Header::QR | Header::AA, Header::QR] {
            let (_world, resolver) = with_balancer(move |asked, reply| {
                reply.flags = flags;
                reply.authority = records(&format!("{} NS {host}", asked.name));
                reply.additional = records("silent.lb.shop.com. A 11.9.9.9");
                reply.garble = |message| message.extend([0; 7]);
            });
            if flags & Header::AA != 0 {
                ask(&resolver, "pay.shop.com AAAA").await;
            }
            assert_like!(ask(&resolver, "pay.shop.com A").await, PAID, (host, flags));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_nxdomain_for_one_name_or_type_is_not_held_against_another() {
    let (_world, resolver) = with_balancer(|_, reply| {
        if reply.answer.is_empty() {
            reply.rcode = Rcode::NXDOMAIN;
        }
    });
    assert_eq!(ask(&resolver, "eu.lb.shop.com A").await, "NXDOMAIN");
    assert_eq!(ask(&resolver, "pay.shop.com AAAA").await, "NXDOMAIN CNAME");
    assert_eq!(ask(&resolver, "pay.shop.com A").await, PAID);
    assert_eq!(ask(&resolver, "note.eu.lb.shop.com A").await, "NXDOMAIN");
    assert_eq!(ask(&resolver, "note.eu.lb.shop.com TXT").await, "NOERROR TXT");
}

#[tokio::test(start_paused = true)]
async fn a_name_on_the_way_down_is_an_alias_to_nowhere() {
    let (world, resolver) = with_balancer(|_, _| {});
    world.zone("lb.shop.com", |zone| zone.add("eu CNAME nowhere"));
    assert_eq!(ask(&resolver, "pay.shop.com A").await, PAID);
}

fn to_bare_header(message: &mut Vec<u8>) {
    message.truncate(4);
    message.extend([0; 8]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_rejects_edns_is_asked_without_it() {
    let rejections: [fn() -> Reply; 3] = [
        || Reply { garble: to_bare_header, ..Reply::with_rcode(Rcode::FORMERR) },
        || Reply::with_rcode(Rcode::NOTIMP),
        // BADVERS looks like NODATA to a resolver that does not read the OPT record.
        || Reply { extended_rcode: 1, ..Reply::default() },
    ];
    for (index, rejection) in rejections.into_iter().enumerate() {
        let (_world, resolver) = with_balancer(move |asked, reply| {
            if asked.has_edns {
                *reply = rejection();
            }
        });
        assert_like!(ask(&resolver, "pay.shop.com A").await, PAID, index);
    }
}

#[tokio::test(start_paused = true)]
async fn the_balancer_gets_flags_and_denials_wrong_in_any_combination() {
    for faults in 0..16 {
        let has = move |bit: u8| faults & (1 << bit) != 0;
        let (_world, resolver) = with_balancer(move |asked, reply| {
            if has(0) {
                reply.flags &= !Header::AA;
            }
            if has(1) {
                reply.flags |= Header::RA;
            }
            if has(2) {
                reply.answer = records(&format!("{} A 192.0.2.1", asked.name));
                reply.authority = records("lb.shop.com. NS ns1.lb.shop.com.");
            }
            if has(3) {
                reply.authority.clear();
            }
        });
        assert_like!(ask(&resolver, "pay.shop.com AAAA").await, NO_DATA, faults);
        assert_like!(ask(&resolver, "pay.shop.com A").await, PAID, faults);
        assert_like!(ask(&resolver, "pay.shop.com HTTPS").await, NO_DATA, faults);
    }
}

#[tokio::test(start_paused = true)]
async fn the_childs_ns_set_names_only_a_host_that_does_not_exist() {
    let (_world, resolver) = with_site(2, |asked, reply| {
        let servers = records("site.com. NS missing.site.com.");
        match asked.qtype {
            RecordType::NS => reply.answer = servers,
            _ => reply.authority = servers,
        }
    });
    assert_eq!(ask(&resolver, "site.com NS").await, "NOERROR NS");
    assert_eq!(ask(&resolver, "a.site.com A").await, FOUND);
    assert_eq!(ask(&resolver, "b.site.com A").await, FOUND);
}

#[tokio::test(start_paused = true)]
async fn nine_aliases_each_deep_in_another_zone_without_glue() {
    const DEEP: &str = "a.b.c.d.e.f.g.h.i.j.k.l";
    let mut zones = Vec::new();
    for number in 0..10 {
        let data = if number == 9 {
            "A 192.0.2.1".into()
        } else {
            format!("CNAME {DEEP}.z{}.com.", number + 1)
        };
        let zone = Zone::signed(&format!("z{number}.com"), &format!("{DEEP} {data}"));
        zones.push(zone.served_by([format!("ns.dns.host{number}.com")]));
        zones.push(Zone::unsigned(&format!("host{number}.com"), ""));
    }
    let world = World::new(zones);
    let answer = ask(&world.resolver(), &format!("{DEEP}.z0.com A")).await;
    assert_eq!(answer, format!("NOERROR AD {}192.0.2.1", "CNAME ".repeat(9)));
    assert!(world.take_log().iter().all(|asked| asked.zone.depth() > 1 || asked.name.depth() <= 2));
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_comes_with_nxdomain_is_followed() {
    let (world, resolver) = with_balancer(|_, _| {});
    world.script("shop.com", |_, reply| {
        if reply.answer.iter().any(|record| record.rtype == RecordType::CNAME) {
            reply.rcode = Rcode::NXDOMAIN;
            reply.authority = records("shop.com. SOA a. b. 1 2 3 4 5");
        }
    });
    assert_eq!(ask(&resolver, "pay.shop.com A").await, PAID);
}

#[tokio::test(start_paused = true)]
async fn delegation_glue_and_answer_all_have_ttl_zero() {
    let zero = |zone| Zone { delegation_ttl: 0, ..zone };
    let world = World::new([
        zero(Zone::signed("site.com", "a.b 0 A 192.0.2.1").served_by(["ns.host.com"])),
        zero(Zone::unsigned("host.com", "")),
    ]);
    let resolver = world.resolver();
    for _ in 0..2 {
        assert_eq!(ask(&resolver, "a.b.site.com A").await, "NOERROR AD 192.0.2.1");
        assert_eq!(resolver.resolve(&question("a.b.site.com A")).await.lifetime(), Some(0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_good_server_among_broken_ones_is_found_and_then_preferred() {
    let (world, resolver) = with_site(8, |asked, reply| match asked.number {
        1 | 2 => reply.withhold(),
        3 => *reply = Reply::with_rcode(Rcode::REFUSED),
        4 => *reply = Reply { authority: records(". NS ns1."), ..Reply::default() },
        5 => {
            *reply = Reply { authority: records("site.com. NS ns1.site.com."), ..Reply::default() }
        }
        6 => reply.error = Some(NetworkError::Closed),
        // A cache that has an old address.
        7 => {
            reply.flags = Header::QR | Header::RA;
            reply.answer = records(&format!("{} A 192.0.2.66", asked.name));
        }
        _ => {}
    });
    for number in 0..50 {
        assert_eq!(ask(&resolver, &format!("n{number}.site.com A")).await, FOUND);
    }
    assert!(world.take_log_of("site.com").len() <= 50 + 7);
}

#[tokio::test(start_paused = true)]
async fn a_lost_packet_is_sent_again() {
    let sent = AtomicUsize::new(0);
    let (_world, resolver) = with_site(1, move |asked, reply| {
        if asked.name == name("www.site.com") && sent.fetch_add(1, Ordering::Relaxed) < 2 {
            reply.withhold();
        }
    });
    assert_eq!(ask(&resolver, "www.site.com A").await, FOUND);
}

#[tokio::test(start_paused = true)]
async fn the_zone_of_one_name_server_is_dead_and_that_of_the_other_is_well() {
    let world = World::new([
        Zone::unsigned("site.com", "www A 192.0.2.1").served_by(["ns.dead.com", "ns.well.com"]),
        Zone::unsigned("dead.com", ""),
        Zone::unsigned("well.com", ""),
    ]);
    world.script("dead.com", |_, reply| reply.withhold());
    // The order of the hosts is random.
    for _ in 0..8 {
        let started = Instant::now();
        assert_eq!(ask(&world.resolver(), "www.site.com A").await, FOUND);
        assert!(started.elapsed() < Duration::from_secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_names_the_zone_and_the_server_at_fault() {
    let world = World::new([
        Zone::signed("shop.com", "pay CNAME www.gone.com."),
        Zone::unsigned("gone.com", "").served_by(["missing.shop.com"]),
        Zone::unsigned("lame.com", "").with_servers(3),
        Zone::unsigned("indirect.com", "").served_by(["ns.lame.com"]),
        Zone::unsigned("private.com", "").served_by(["missing-private.shop.com"]),
    ]);
    world.zone("shop.com", |zone| zone.add("missing-private A 10.0.0.1"));
    world.script("lame.com", |_, reply| {
        *reply = Reply { authority: records(". NS ns1."), ..Reply::default() }
    });
    let resolver = world.resolver();
    for (text, cause) in [
        ("pay.shop.com A", "gone.com.: name server missing.shop.com. does not exist"),
        ("other.gone.com A", "gone.com.: name server missing.shop.com. does not exist"),
        (
            "www.lame.com A",
            "lame.com.: server 11.0.3.* does not serve the zone, and 2 other servers fail too",
        ),
        (
            "www.indirect.com A",
            "indirect.com.: name server ns.lame.com. cannot be looked up: zone lame.com.: *",
        ),
        (
            "www.private.com A",
            "private.com.: name server missing-private.shop.com. has only addresses that are private*",
        ),
    ] {
        assert_like!(ask(&resolver, text).await, format!("SERVFAIL [22 zone {cause}]"));
    }
}
