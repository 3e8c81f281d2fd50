//! The stub through outages, a wrong clock and a VPN that comes and goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use oblique_testkit::dns::{self, Fake, ResponseCode, ask};
use oblique_testkit::{Site, assert_has, eventually, free_address, web};

use crate::oblivious_path::ANY;

#[test]
fn an_expired_answer_is_served_only_while_no_route_works() {
    let site = Site::default();
    let is_failing = Arc::new(AtomicBool::new(false));
    let fails = is_failing.clone();
    let upstream = Fake::new(move |seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 2);
        if fails.load(SeqCst) {
            reply.answers.clear();
            reply.metadata.response_code = ResponseCode::ServFail;
        }
        Some((0, reply))
    });
    let forwarding = format!("resolver.forward = '{}'\ncache.serve-stale = '0s'", upstream.address);
    let [_target, mut proxy, stub] = site.chain([&forwarding, "", ""]);
    assert_eq!(ask(stub.address, "tagged.example"), "NoError 192.0.2.7");

    // A target could otherwise keep a tagged answer alive by failing its name.
    is_failing.store(true, SeqCst);
    eventually("its expiry", || ask(stub.address, "tagged.example").starts_with("ServFail"));
    assert_eq!(stub.metric("oblique_stale_answers_total"), 0.0);

    proxy.kill();
    eventually("a stale answer", || ask(stub.address, "tagged.example").contains("192.0.2.7"));
}

#[test]
fn under_a_slow_clock_only_time_servers_are_resolved_in_the_clear() {
    let site = Site::default();
    site.pki.issue("early", |params| params.not_before = rcgen::date_time_ymd(3000, 1, 1));
    let target = site.target("");
    let mut proxy =
        site.proxy(&[target.address], "tls.certificate = 'early.pem'\ntls.key = 'early.key'");
    let network = Fake::new(|seen| Some((0, seen.reply([192, 0, 2, 123], 0))));
    let page = free_address();
    let stub = site.stub(
        &[proxy.address],
        &[target.address],
        &format!("bootstrap = '{}'\npage.listen = '{page}'", network.address),
    );
    eventually("the time server", || {
        ask(stub.address, "2.debian.pool.ntp.org") == "NoError 192.0.2.123"
    });
    assert_has!(ask(stub.address, "secret.example"), "ServFail", "check the clock");
    assert_has!(stub.log(), "WARN", "time servers");
    assert!(stub.metric("oblique_plain_queries_total clock") >= 1.0);
    assert!(network.seen().iter().all(|seen| seen.name().contains("ntp.org")));
    eventually("the page", || {
        let html = web::fetch(page, "/");
        html.contains("names of time servers") && html.contains(&network.address.to_string())
    });

    proxy.kill();
    eventually("another failure", || ask(stub.address, "0.pool.ntp.org").starts_with("ServFail"));
    assert!(!web::fetch(page, "/").contains("names of time servers"));
}

#[test]
fn a_strangers_expired_certificate_is_not_taken_for_a_wrong_clock() {
    let (site, stranger) = (Site::default(), Site::default());
    stranger.pki.issue("old", |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let portal = stranger.target("tls.certificate = 'old.pem'\ntls.key = 'old.key'");
    let network = Fake::new(|seen| Some((0, seen.reply([192, 0, 2, 123], 0))));
    let bootstrap = format!("bootstrap = '{}'", network.address);
    let stub = site.stub(&[portal.address], &[free_address()], &bootstrap);
    for name in ["0.pool.ntp.org", "1.pool.ntp.org"] {
        let answer = ask(stub.address, name);
        assert!(answer.starts_with("ServFail") && !answer.contains("clock"), "{answer}");
    }
    assert!(network.seen().is_empty());
}

#[test]
fn a_rule_is_used_only_while_its_interface_is_up() {
    let site = Site::default();
    let hotel = Fake::new(|seen| Some((0, seen.reply([192, 0, 2, 66], 3600))));
    let loopback = if cfg!(target_os = "linux") { "lo" } else { "lo0" };
    let rule = |zone: &str, more: &str| {
        format!("{{zone = '{zone}.any.z.test', forward = '{}', {more}}}", hotel.address)
    };
    let rules = [
        rule("up", &format!("interface = '{loopback}'")),
        rule("down", "interface = 'absent0'"),
        rule("split", "interface = 'absent0', when-down = 'routes'"),
    ];
    let settings = format!("rule = [{}]", rules.join(", "));
    let [_target, _proxy, stub] = site.chain(["", "", &settings]);
    assert_has!(ask(stub.address, "git.down.any.z.test"), "ServFail", "absent0, is down");
    assert_eq!(ask(stub.address, "git.split.any.z.test"), ANY);
    assert!(hotel.seen().is_empty());
    assert_eq!(dns::ask(stub.address, "git.up.any.z.test"), "NoError 192.0.2.66");
    assert_eq!(stub.metric("oblique_plain_queries_total rule"), 1.0);
}
