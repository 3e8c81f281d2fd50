//! The commands of `oblique ctl` that act on the resolver, and what a reload or a restart keeps.

use std::sync::atomic::{AtomicBool, Ordering};

use oblique_testkit::dns::{self, Fake, ResponseCode};
use oblique_testkit::{Daemon, Site, assert_has, free_address, output, stdout};
use serde_json::json;

use crate::operating::restart;

const FOUND: &str = "NoError 192.0.2.7";

fn forwarding_to(upstream: &Fake) -> String {
    format!("resolver.forward = '{}'", upstream.address)
}

fn ask(site: &Site, target: &Daemon, name: &str) -> String {
    dns::dot(target.dot, &site.pki.client("dot")).ask(name)
}

/// A validating resolver for which every name under `broken.example` is bogus.
fn strict_upstream() -> Fake {
    Fake::new(|seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 300);
        if seen.name().ends_with("broken.example.") && !seen.message.metadata.checking_disabled {
            reply.answers.clear();
            reply.metadata.response_code = ResponseCode::ServFail;
        }
        Some((0, reply))
    })
}

#[test]
fn flush_says_how_many_entries_went_on_the_target_and_the_stub() {
    let site = Site::default();
    let upstream = strict_upstream();
    let [target, proxy, stub] =
        site.chain([&format!("{}\ncache.failure-ttl = '1h'", forwarding_to(&upstream)), "", ""]);
    for name in ["a.example", "b.example", "c.example", "a.other", "www.broken.example"] {
        dns::ask(stub.address, name);
    }
    assert_eq!(target.ctl("flush example --zone --failures"), "flushed 1 entry\n");
    for daemon in [&target, &stub] {
        assert_eq!(daemon.ctl("flush example"), "flushed 0 entries\n");
        assert_eq!(daemon.ctl("flush A.Example."), "flushed 1 entry\n");
        assert_eq!(daemon.ctl_json("flush example --zone"), json!({"flushed": 2}));
    }
    let asked = upstream.seen().len();
    assert_eq!(
        [dns::ask(stub.address, "a.example"), dns::ask(stub.address, "a.other")],
        [FOUND; 2]
    );
    assert_eq!(upstream.seen().len(), asked + 1);
    assert_has!(target.try_ctl("flush a..b").2, "is not a domain name");
    assert_has!(proxy.try_ctl("flush example").2, "the proxy has no such command");
}

#[test]
fn a_negative_anchor_on_the_target_or_the_stub_lets_a_broken_zone_resolve() {
    let site = Site::default();
    let upstream = strict_upstream();
    let settings = format!("{}\ndnssec.negative-anchors = 'old.example'", forwarding_to(&upstream));
    let [target, _proxy, stub] = site.chain([&settings, "", ""]);
    let broken = || dns::ask(stub.address, "www.broken.example");
    for daemon in [&stub, &target] {
        assert_has!(broken(), "ServFail");
        assert_eq!(
            daemon.ctl("nta add broken.example --for 4h"),
            "broken.example. is not validated for 4h\n"
        );
        assert_eq!(broken(), FOUND);
        assert_has!(daemon.ctl("nta list"), "broken.example.  for another 3h 59m");
        assert_has!(daemon.log(), "added a negative trust anchor", "broken.example.");
        assert_eq!(
            daemon.metric("oblique_dnssec_validations_total{result=\"negative_anchor\"}"),
            1.0
        );
        assert_eq!(
            daemon.ctl_json("nta remove broken.example"),
            json!({"removed": "broken.example."})
        );
    }
    assert_has!(ask(&site, &target, "www.broken.example"), "ServFail");
    assert_eq!(
        target.ctl_json("nta list"),
        json!({"negative_anchors": [{"zone": "old.example.", "expires": null}]})
    );
    assert_eq!(target.metric("oblique_negative_trust_anchors"), 1.0);
    assert_has!(target.try_ctl("nta remove old.example").2, "set by the config");
    assert_has!(target.try_ctl("nta add a.example --for 8d").2, "at most a week");
}

#[test]
fn a_limit_holds_on_an_open_connection_and_top_zones_shows_the_flood() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let target = site.target(&format!(
        "{}\ncache.miss-limits = {{ 'quiet.example' = 0 }}",
        forwarding_to(&upstream)
    ));
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    assert_eq!(open.ask("cached.flood.example"), FOUND);
    assert_has!(open.ask("a.quiet.example"), "Refused");

    assert_eq!(
        target.ctl("limit flood.example 0 --force"),
        "flood.example. is limited to 0 lookups a second for 1h\n"
    );
    let is_done = AtomicBool::new(false);
    let top = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..100_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                assert_has!(
                    open.ask(&format!("x{number}.flood.example")),
                    "Refused zone flood.example."
                );
            }
        });
        let top = target.ctl_json("top zones --for 1s");
        is_done.store(true, Ordering::Relaxed);
        top
    });
    assert_eq!(
        (&top["zones"][0]["zone"], &top["zones"][0]["misses"]),
        (&json!("flood.example."), &top["queries"])
    );
    assert!(!top.to_string().contains("127.0.0.1"));
    assert_eq!(open.ask("cached.flood.example"), FOUND);
    assert_has!(
        target.ctl("limit list"),
        "flood.example.  0 lookups a second, for another",
        "quiet.example.  0 lookups a second, by the config"
    );
    assert_eq!(
        target.metric("oblique_limited_lookups_total"),
        target.metric("oblique_extended_errors_total{code=\"18\"}")
    );

    target.ctl("limit remove flood.example");
    assert_eq!(open.ask("x0.flood.example"), FOUND);
}

#[test]
fn a_target_whose_way_out_is_cut_fails_its_status_and_strict_readiness_alone() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let [cut, flooded] = ["", &forwarding_to(&upstream)].map(|settings| site.target(settings));
    let readiness = |target: &Daemon, path| oblique_testkit::web::fetch(target.metrics, path);
    assert_has!(readiness(&cut, "/readyz?strict"), "200 OK");
    assert_has!(ask(&site, &flooded, "silent.example"), "ServFail");
    assert_has!(ask(&site, &cut, "a.example"), "ServFail");

    oblique_testkit::eventually("the cut", || cut.try_ctl("status").0 == 1);
    assert_has!(cut.try_ctl("status").1, "PROBLEM       the way out is cut");
    assert_has!(readiness(&cut, "/readyz?strict"), "503", "the way out is cut");
    assert_has!(readiness(&cut, "/readyz"), "200 OK");
    assert_eq!([cut.metric("oblique_cut_off"), cut.metric("oblique_ready")], [1.0, 1.0]);

    assert!(upstream.seen().iter().any(|seen| seen.name() == "."));
    assert_has!(readiness(&flooded, "/readyz?strict"), "200 OK");
}

#[test]
fn trace_ends_in_the_cause_and_sends_out_no_name_that_the_stub_keeps() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let closed = free_address();
    site.write("blocked", "ads.example");
    let settings = format!(
        "{}\nresolver.rule = [{{zone = 'dead.example', stub = '{closed}'}}]",
        forwarding_to(&upstream)
    );
    let [target, _proxy, stub] = site.chain([&settings, "", "block-lists = 'blocked'"]);

    let (status, text, _) = target.try_ctl("trace www.dead.example AAAA");
    assert_eq!(status, 1);
    assert_has!(
        text,
        &format!("query       www.dead.example. AAAA to {closed}"),
        &format!("SERVFAIL: zone dead.example.: server {closed} has its DNS port closed")
    );
    let trace = stub.ctl_json("trace www.example");
    assert_eq!(
        (&trace["status"], &trace["steps"][2]["text"]),
        (&json!("NOERROR"), &json!("A 192.0.2.7, TTL 300"))
    );
    assert_has!(stub.ctl("trace ads.example"), "is blocked by a list", "NOERROR");
    assert_eq!(upstream.seen().len(), 1);
    assert!(!target.log().contains("www.dead") && !stub.log().contains("www.example"));
}

#[test]
fn query_sets_cd_and_traces_through_a_server() {
    let site = Site::default();
    let upstream = strict_upstream();
    let query = |flags| {
        site.command(&format!("oblique query www.broken.example -s {} {flags}", upstream.address))
    };
    assert_eq!(output(&mut query("")).0, 1);
    assert_has!(stdout(&mut query("--cd")), "192.0.2.7", "cd");
    // The upstream gives no keys for the root, so validating here fails.
    let (status, text, _) = output(&mut query("--trace"));
    assert_eq!(status, 1);
    assert_has!(
        text,
        "query       . DNSKEY to the upstream",
        "extended error 9: zone .: the zone lacks key 20326"
    );
}

#[test]
fn a_reload_and_a_restart_keep_the_cache_and_the_operators_settings() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let [mut target, _proxy, mut stub] = site.chain([&forwarding_to(&upstream), "", ""]);
    let names: Vec<String> = (0..30).map(|number| format!("canary{number}.example")).collect();
    for name in &names {
        assert_eq!(dns::ask(stub.address, name), FOUND);
    }
    target.ctl("nta add broken.example");
    assert!(target.reload("cache.prefetch = false") && stub.reload("cache.size = '4MiB'"));
    let _successors = [restart(&mut target), restart(&mut stub)];

    let mut to_target = dns::dot(target.dot, &site.pki.client("dot"));
    for name in &names {
        let mut as_the_stub_asks = dns::query(name, "A");
        as_the_stub_asks.edns.as_mut().unwrap().set_dnssec_ok(true);
        let from_target = dns::summary(&to_target.send(&as_the_stub_asks));
        assert_eq!([dns::ask(stub.address, name), from_target], [FOUND; 2]);
    }
    assert_eq!(upstream.seen().len(), names.len());
    for daemon in [&target, &stub] {
        assert_eq!(daemon.metric("oblique_cache_lookups_total{result=\"miss\"}"), 0.0);
    }
    assert_has!(target.ctl("nta list"), "broken.example.");
    let (status, files, _) = output(&mut site.command("grep -rl canary ."));
    assert_eq!((status, files.as_str()), (1, ""), "no name is written to disk");

    let other = Fake::new(|seen| Some((0, seen.reply([192, 0, 2, 8], 300))));
    let config = std::fs::read_to_string(&target.config).unwrap();
    std::fs::write(
        &target.config,
        config.replace(&upstream.address.to_string(), &other.address.to_string()),
    )
    .unwrap();
    target.ctl("reload");
    assert_eq!(to_target.ask(&names[0]), "NoError 192.0.2.8");
}

#[test]
fn the_resolvers_metrics_start_at_zero_and_count() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let target = site.target(&format!("{}\ncache.size = '64KiB'", forwarding_to(&upstream)));
    for series in [
        "dnssec_validations_total{result=\"bogus\"}",
        "extended_errors_total{code=\"22\"}",
        "stale_answers_total",
        "lookups_in_flight",
        "cache_evictions_total",
        "limited_lookups_total",
    ] {
        assert_eq!(target.metric(&format!("oblique_{series}")), 0.0, "{series}");
    }
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    for number in 0..300 {
        open.ask(&format!("n{number}.example"));
    }
    assert!(target.metric("oblique_cache_evictions_total") > 100.0);
}

#[test]
fn a_silent_forwarder_is_given_up_before_the_clients_time_is_out() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let target = site.target(&forwarding_to(&upstream));
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    // Had the client's own wait ended first, the error would not name the upstream.
    assert_has!(open.ask("silent.example"), "ServFail upstream resolver: no answer in time");
    assert_eq!(target.metric("oblique_extended_errors_total{code=\"23\"}"), 1.0);
    assert_eq!(target.metric("oblique_lookups_in_flight"), 0.0);
    assert_has!(
        target.ctl("status"),
        "WARNING",
        "is failing: no answer in time",
        "ready         yes"
    );
}
