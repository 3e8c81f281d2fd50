//! Recursion and its rules over real sockets, with scripted servers as stub zones. The root is a
//! closed port. The resolver's own tests cover its logic on a simulated network.

use std::io::Write;

use hickory_proto::rr::rdata::{CNAME, NS};
use hickory_proto::rr::{RData, Record, RecordType};
use oblique_testkit::dns::{self, Fake, ResponseCode, query, summary};
use oblique_testkit::{Daemon, Site, assert_has, free_address};

const FOUND: &str = "NoError 192.0.2.7";

/// A server that gives 192.0.2.7 for every name, with authority.
fn authoritative() -> Fake {
    Fake::new(|seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 300);
        reply.metadata.authoritative = true;
        Some((0, reply))
    })
}

fn rule(zone: &str, kind: &str, server: &Fake) -> String {
    format!("{{zone = '{zone}', {kind} = '{}'}}", server.address)
}

fn recursing_target(site: &Site, rules: &[String], settings: &str) -> Daemon {
    let root = format!("{{zone = '.', stub = '{}'}}", free_address());
    site.target(&format!(
        "resolver.forward =\nresolver.rule = [{root}, {}]\n{settings}",
        rules.join(", ")
    ))
}

fn ask(site: &Site, target: &Daemon, name: &str, rtype: &str) -> String {
    summary(&dns::dot(target.dot, &site.pki.client("dot")).send(&query(name, rtype)))
}

fn record(owner: &str, data: RData) -> Record {
    Record::from_rdata(owner.parse().unwrap(), 300, data)
}

#[test]
fn servers_get_one_label_at_a_time_and_nothing_of_the_client() {
    let site = Site::default();
    let server = authoritative();
    let target = recursing_target(
        &site,
        &[rule("example", "stub", &server)],
        "recursion.randomise-case = true",
    );
    let name = "secretsecretsecretsecret.b.example.";
    let with_subnet = dns::with_option(query(name, "A"), 8, &[0, 1, 24, 0, 192, 0, 2]);
    assert_eq!(summary(&dns::dot(target.dot, &site.pki.client("dot")).send(&with_subnet)), FOUND);

    let seen = server.seen();
    let names: Vec<String> = seen.iter().map(|seen| seen.name().to_lowercase()).collect();
    assert_eq!(names, ["b.example.", name]);
    assert_ne!(seen[1].name(), name, "its case is random");
    let sent = &seen[1].message;
    let edns = sent.edns.as_ref().unwrap();
    assert_eq!(edns.max_payload(), 1232);
    assert!(edns.options().as_ref().is_empty());
    assert!(!sent.metadata.recursion_desired);
}

#[test]
fn a_zone_cannot_speak_for_another_or_send_us_chasing_without_end() {
    let site = Site::default();
    let victim = authoritative();
    let evil = Fake::new(|seen| {
        let mut reply = seen.reply([203, 0, 113, 66], 300);
        for record in &mut reply.answers {
            record.name = "www.victim.".parse().unwrap();
        }
        for index in 0..30 {
            let host = format!("ns{index}.victim.").parse().unwrap();
            reply.add_authority(record("sub.evil.", RData::NS(NS(host))));
        }
        Some((0, reply))
    });
    let target = recursing_target(
        &site,
        &[rule("evil", "stub", &evil), rule("victim", "stub", &victim)],
        "",
    );
    assert_has!(ask(&site, &target, "sub.evil", "A"), "ServFail");
    assert!(victim.seen().len() <= 8);
    assert_eq!(ask(&site, &target, "www.victim", "A"), FOUND);
}

#[test]
fn a_server_or_a_rules_forwarder_that_rejects_edns_is_asked_without_it() {
    let site = Site::default();
    let old_server = Fake::new(|seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 300);
        reply.metadata.authoritative = true;
        // This leaves a bare header of 12 bytes.
        if seen.message.edns.is_some() {
            reply.metadata.response_code = ResponseCode::FormErr;
            reply.queries.clear();
            reply.answers.clear();
        }
        Some((0, reply))
    });
    let rules = [rule("own", "stub", &old_server), rule("forwarded", "forward", &old_server)];
    let target = recursing_target(&site, &rules, "");
    assert_eq!(ask(&site, &target, "www.own", "A"), FOUND);
    assert_eq!(ask(&site, &target, "www.forwarded", "A"), FOUND);
}

#[test]
fn special_names_stay_here_unless_a_rule_takes_them() {
    let site = Site::default();
    let router = Fake::resolver();
    let target = recursing_target(&site, &[rule("lan.home.arpa", "forward", &router)], "");
    for (name, rtype, expected) in [
        ("a.localhost", "A", "NoError 127.0.0.1"),
        ("1.0.0.127.in-addr.arpa", "PTR", "NoError localhost."),
        ("1.1.168.192.in-addr.arpa", "PTR", "NXDomain"),
        ("x.onion", "A", "NXDomain"),
        ("x.home.arpa", "A", "NXDomain"),
        ("printer.lan.home.arpa", "A", FOUND),
    ] {
        assert_eq!(ask(&site, &target, name, rtype), expected);
    }
}

#[test]
fn any_gets_one_record_set() {
    let site = Site::default();
    let upstream = Fake::new(|seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 300);
        assert_eq!(seen.message.queries[0].query_type(), RecordType::ANY);
        reply.add_answer(record("example.", RData::NS(NS("ns.example.".parse().unwrap()))));
        reply.add_answer(record("example.", RData::A("192.0.2.7".parse().unwrap())));
        Some((0, reply))
    });
    let target = site.target(&format!("resolver.forward = '{}'", upstream.address));
    assert_eq!(ask(&site, &target, "example", "ANY"), "NoError ns.example.");
}

#[test]
fn the_rebinding_filter_spares_private_zones_but_not_aliases_into_them() {
    let site = Site::default();
    let upstream = Fake::new(|seen| {
        let mut reply = seen.reply([10, 0, 0, 1], 300);
        if seen.name() == "wiki.example." {
            reply.answers[0].name = "a.corp.".parse().unwrap();
            reply.answers.insert(
                0,
                record("wiki.example.", RData::CNAME(CNAME("a.corp.".parse().unwrap()))),
            );
        }
        Some((0, reply))
    });
    let settings = "resolver.filter-rebinding = true\nresolver.private-zones = 'corp'";
    let target = site.target(&format!("resolver.forward = '{}'\n{settings}", upstream.address));
    assert_eq!(ask(&site, &target, "example", "A"), "NoError a public name gave a private address");
    assert_eq!(ask(&site, &target, "a.corp", "A"), "NoError 10.0.0.1");
    assert_has!(ask(&site, &target, "wiki.example", "A"), "NoError a.corp. a public name gave");
}

#[test]
fn a_post_to_the_metrics_port_flushes_a_zone() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let target = site.target(&format!("resolver.forward = '{}'", upstream.address));
    assert_eq!(ask(&site, &target, "a.corp", "A"), FOUND);
    for (flushed, queries) in [("other", 1), ("CORP.", 2)] {
        let mut admin = dns::tcp(target.metrics).0;
        write!(admin, "POST /flush?name={flushed} HTTP/1.0\r\n\r\n").unwrap();
        assert_has!(std::io::read_to_string(admin).unwrap(), "flushed");
        assert_eq!(ask(&site, &target, "a.corp", "A"), FOUND);
        assert_eq!(upstream.seen().len(), queries);
    }
}
