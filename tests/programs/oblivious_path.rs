//! Faults of proxies and targets, as the stub meets them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::dns::{self, ask, query, with_option};
use oblique_testkit::web::{self, Bytes, Fake, ODOH, Request, Response};
use oblique_testkit::{Daemon, Relay, Site, assert_has, eventually, free_address, in_parallel};
use parking_lot::Mutex;

use crate::sealing::{echo, key_list, new_key};
use crate::stub_signing::{signed_reply, trust_anchor, type_of};

pub(crate) const ANY: &str = "NoError 192.0.2.2";

/// Stands before `honest`, and passes on whatever `script` does not answer itself.
fn meddler(
    site: &Site,
    honest: &Daemon,
    script: impl Fn(&Request<Bytes>) -> Option<Response<Bytes>> + Send + Sync + 'static,
) -> Fake {
    let (tls, address) = (site.pki.client("h2"), honest.address);
    Fake::new(&site.pki, move |request| {
        script(&request).unwrap_or_else(|| web::pass_on(&tls, request, address))
    })
}

fn list_reply(list: impl Into<Bytes>) -> Response<Bytes> {
    web::reply(200, "application/octet-stream", list)
}

#[test]
fn a_key_that_expires_under_load_costs_one_refetch_and_no_query() {
    let site = Site::default();
    let [target, proxy, stub] =
        site.chain(["odoh.rotate-every = '5s'\nodoh.overlap = '0s'", "", ""]);
    assert_eq!(ask(stub.address, "first.any.z.test"), ANY);
    let (old, fetches) = (key_list(&site, &target), proxy.metric("requests_total tunnel"));
    let is_over = AtomicBool::new(false);
    in_parallel(6, |worker| {
        if worker == 0 {
            eventually("a rotation", || key_list(&site, &target) != old);
            eventually("a refetch", || proxy.metric("requests_total tunnel") > fetches);
            return is_over.store(true, SeqCst);
        }
        for number in (0..20_000).take_while(|_| !is_over.load(SeqCst)) {
            assert_eq!(ask(stub.address, &format!("n{worker}-{number}.any.z.test")), ANY);
        }
    });
    assert_eq!(proxy.metric("requests_total tunnel"), fetches + 1.0);
}

#[test]
fn with_the_only_proxy_down_the_target_sees_nothing_and_recovery_needs_no_help() {
    let site = Site::default();
    let target = site.target("");
    let watched = Relay::to(target.address);
    let mut proxy = site.proxy(&[watched.address], "");
    proxy.kill();
    let stub =
        site.stub(&[proxy.address], &[watched.address], "routes.allow-direct-key-fetch = true");
    let expected = format!("proxy localhost:{}: connection refused", proxy.address.port());
    for _ in 0..5 {
        assert_eq!(ask(stub.address, "a.any.z.test"), format!("ServFail {expected}"));
    }
    assert_eq!((stub.log().matches(&expected).count(), watched.connections()), (1, 0));
    proxy.start_again();
    eventually("recovery", || ask(stub.address, "a.any.z.test") == ANY);
}

#[test]
fn each_fault_names_its_hop() {
    let site = Site::default();
    site.pki.issue("other", |params| params.subject_alt_names.drain(..2).for_each(drop));
    let (good, misnamed) =
        (site.target(""), site.target("tls.certificate = 'other.pem'\ntls.key = 'other.key'"));
    let (dead, unlisted) = (free_address(), free_address());
    let (_until_the_end, ended) = std::sync::mpsc::channel::<()>();
    let ended = Mutex::new(ended);
    let mute = meddler(&site, &good, move |request| {
        if request.method() == "POST" {
            let _ = ended.lock().recv();
        }
        None
    });
    let proxy = site.proxy(&[good.address, misnamed.address, dead, mute.address], "");
    for (target, path, hop, cause) in [
        (good.address, "/wrong", "target", "HTTP status 404; check the path"),
        (dead, "", "target", "connection refused, says the proxy"),
        (misnamed.address, "", "target", "tls certificate error, says the proxy"),
        (mute.address, "", "target", "no answer in time"),
        (unlisted, "", "proxy", "it will not relay to this target"),
    ] {
        let stub = site.stub(
            &[proxy.address],
            &[],
            &format!("target = [{{url = 'https://localhost:{}{path}'}}]", target.port()),
        );
        assert_has!(ask(stub.address, "www.z.test"), format!("ServFail {hop} localhost:"), cause);
    }
}

#[test]
fn broken_replies_get_distinct_errors_and_few_refetches() {
    let site = Site::default();
    let target = site.target("");
    let honest = site.proxy(&[target.address], "");
    for (media_type, body, cause) in [
        (ODOH, &b""[..], "the reply is empty"),
        (ODOH, b"\x02\x00\x10cut", "malformed ODoH message"),
        ("text/html", b"<html>", "the reply is not an ODoH message"),
    ] {
        let broken = meddler(&site, &honest, move |request| {
            (request.method() == "POST").then(|| web::reply(200, media_type, body))
        });
        let alone = site.stub(&[broken.address], &[target.address], "");
        for number in 0..20 {
            assert_has!(
                ask(alone.address, &format!("n{number}.any.z.test")),
                "ServFail proxy",
                cause
            );
        }
        assert!(broken.seen("GET").len() <= 5);
        let paired = site.stub(&[broken.address, honest.address], &[target.address], "");
        assert_eq!(ask(paired.address, "a.any.z.test"), ANY);
    }
}

#[test]
fn one_bad_pair_of_four_is_routed_round() {
    let site = Site::default();
    let targets = [site.target(""), site.target("")];
    let addresses = [targets[0].address, targets[1].address];
    let honest = site.proxy(&addresses, "");
    let cursed = format!("%3A{}&", addresses[0].port());
    let is_cursed = move |request: &Request<Bytes>| {
        request.method() == "POST" && request.uri().to_string().contains(&cursed)
    };
    let judge = is_cursed.clone();
    let partial = meddler(&site, &honest, move |request| {
        judge(request).then(|| web::reply(503, "text/plain", ""))
    });
    let stub = site.stub(
        &[partial.address, honest.address],
        &addresses,
        "routes.strategy = 'round-robin'",
    );
    for number in 0..90 {
        assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY);
    }
    let (refused, carried): (Vec<_>, Vec<_>) =
        partial.seen("POST").into_iter().partition(is_cursed);
    assert!(refused.len() < 10 && carried.len() > 20, "{} and {}", refused.len(), carried.len());
    assert!(targets.iter().all(|target| target.metric("oblique_queries_total odoh") > 20.0));
}

#[test]
fn no_query_is_sealed_to_a_key_that_only_one_party_vouches_for() {
    let site = Site::default();
    let target = site.target("");
    let tagger = meddler(&site, &target, |request| {
        (request.method() == "GET").then(|| list_reply(new_key().1))
    });
    let honest = site.proxy(&[target.address, tagger.address], "");
    let is_cheating = Arc::new(AtomicBool::new(true));
    let (cheats, own_key) = (is_cheating.clone(), new_key().1);
    let cheat =
        meddler(&site, &honest, move |_| cheats.load(SeqCst).then(|| list_reply(own_key.clone())));

    let stubs = [(cheat.address, target.address), (honest.address, tagger.address)].map(
        |(proxy, target)| {
            let stub = site.stub(&[proxy], &[target], "routes.allow-direct-key-fetch = true");
            assert_has!(ask(stub.address, "a.any.z.test"), "ServFail", "may be cheating");
            assert_has!(stub.log(), "WARN", "may be cheating");
            stub
        },
    );
    assert_eq!(cheat.seen("GET").len(), 2, "one check and one recheck");
    let mixed = site.stub(&[cheat.address, honest.address], &[target.address, tagger.address], "");
    assert_eq!(ask(mixed.address, "a.any.z.test"), ANY);
    assert_eq!(cheat.seen("POST").len() + tagger.seen("POST").len(), 0);

    is_cheating.store(false, SeqCst);
    eventually("a later retry", || ask(stubs[0].address, "a.any.z.test") == ANY);
}

#[test]
fn a_post_only_relay_needs_a_pinned_key_or_leave_to_fetch_directly() {
    let site = Site::default();
    let target = site.target("");
    let honest = site.proxy(&[target.address], "");
    let relay = meddler(&site, &honest, |request| {
        (request.method() != "POST").then(|| web::reply(405, "text/plain", ""))
    });
    let stub = |settings: &str| site.stub(&[relay.address], &[target.address], settings);
    assert_has!(ask(stub("").address, "a.any.z.test"), "ServFail proxy", "pin the key");
    assert_eq!(target.metric("handshakes_total"), 0.0);

    assert_eq!(ask(stub("routes.allow-direct-key-fetch = true").address, "a.any.z.test"), ANY);
    let key = BASE64_STANDARD.encode(key_list(&site, &target));
    assert_eq!(
        ask(
            stub(&format!("target = [{{url = '{}', key = '{key}'}}]", target.url(""))).address,
            "a.any.z.test"
        ),
        ANY
    );
}

#[test]
fn unknown_entries_of_a_key_list_are_skipped_or_named() {
    let site = Site::default();
    let target = site.target("");
    let unknown = b"\xff\x06\x00\x01x\x00\x01\x00\x09\x00\x10\x00\x01\x00\x01\x00\x01k";
    for (good, expected) in
        [(key_list(&site, &target).slice(2..), ANY), (Bytes::new(), "version 0xff06; KEM 0x0010")]
    {
        let list =
            [&((unknown.len() + good.len()) as u16).to_be_bytes()[..], unknown, &good].concat();
        let odd = meddler(&site, &target, move |request| {
            (request.method() == "GET").then(|| list_reply(list.clone()))
        });
        let proxy = site.proxy(&[odd.address], "");
        assert_has!(
            ask(site.stub(&[proxy.address], &[odd.address], "").address, "a.any.z.test"),
            expected
        );
    }
}

#[test]
fn post_quantum_works_on_request_and_is_never_downgraded() {
    let site = Site::default();
    let target = site.target("");
    let classic = key_list(&site, &target);
    let old = meddler(&site, &target, move |request| {
        (request.method() == "GET").then(|| list_reply(classic.clone()))
    });
    let proxy = site.proxy(&[target.address, old.address], "");
    let small = meddler(&site, &proxy, |request| {
        (request.body().len() >= 512).then(|| web::reply(413, "text/plain", ""))
    });
    for (proxy, target, expected) in [
        (proxy.address, target.address, ANY),
        (proxy.address, old.address, "offers no xwing-aes256gcm key"),
        (small.address, target.address, "refuses post-quantum queries"),
    ] {
        assert_has!(
            ask(
                site.stub(&[proxy], &[target], "routes.post-quantum = true").address,
                "a.any.z.test"
            ),
            expected
        );
    }
    assert!(old.seen("POST").is_empty());
}

#[test]
fn nothing_in_a_query_tells_askers_apart() {
    let site = Site::default();
    let (pair, list) = new_key();
    let opened = Arc::new(Mutex::new(Vec::new()));
    let log = opened.clone();
    let target = Fake::new(&site.pki, move |request| {
        if request.method() == "GET" {
            return list_reply(list.clone());
        }
        let (asked, answer) = echo(&pair, request.body());
        log.lock().push((asked.to_vec().unwrap(), request.body().len()));
        web::reply(200, ODOH, answer)
    });
    let proxy = site.proxy(&[target.address], "");
    let stub = site.stub(&[proxy.address], &[target.address], "trusted-forwarders = '127.0.0.1'");
    let mut bare = query("secret.example", "A");
    bare.edns = None;
    let marked = with_option(query("SeCrEt.example", "A"), 10, b"cookie!!");
    let marked = with_option(marked, 8, &[0, 1, 32, 0, 192, 0, 2, 9]);
    let marked = with_option(with_option(marked, 65_001, b"device"), 65_073, b"ZGV2aWNl");
    assert!(dns::send(stub.address, &bare).edns.is_none());
    dns::send(stub.address, &marked);
    let rebuilt = b"\0\0\x01\x20\0\x01\0\0\0\0\0\x01\x06secret\x07example\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\x80\0\0\0".to_vec();
    let mut validating = query("secret.example", "A");
    validating.metadata.checking_disabled = true;
    dns::send(stub.address, &validating);
    assert_eq!(*opened.lock(), vec![(rebuilt, 128 + 89); 3]);
}

#[test]
fn only_a_failure_makes_the_stub_ask_with_cd_and_only_for_a_client_that_validates() {
    let site = Site::default();
    let upstream = dns::Fake::new(|seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 300);
        if !seen.message.metadata.checking_disabled {
            reply.answers.clear();
            reply.metadata.response_code = dns::ResponseCode::ServFail;
        }
        Some((0, reply))
    });
    let [target, _proxy, stub] =
        site.chain([&format!("resolver.forward = '{}'", upstream.address), "", ""]);
    let mut bogus = query("bogus.example", "A");
    assert_has!(dns::summary(&dns::send(stub.address, &bogus)), "ServFail");
    assert_eq!(target.metric("oblique_queries_total"), 1.0);
    bogus.metadata.checking_disabled = true;
    assert_eq!(dns::summary(&dns::send(stub.address, &bogus)), "NoError 192.0.2.7");
    assert_eq!(target.metric("oblique_queries_total"), 3.0);
}

#[test]
fn a_client_that_validates_gets_the_real_answer_from_a_target_with_dns64() {
    let site = Site::default();
    let upstream = dns::Fake::new(|seen| {
        let is_aaaa = type_of(&seen.message) == 28;
        // An IPv4-mapped address is of no use to an IPv6-only client, so DNS64 replaces it.
        let mapped = std::net::Ipv4Addr::new(192, 0, 2, 7).to_ipv6_mapped().octets();
        Some((0, signed_reply(&seen.message, if is_aaaa { &mapped } else { &mapped[12..] })))
    });
    let dns64 =
        format!("resolver.forward = '{}'\nresolver.dns64 = '2001:db8:64::/96'", upstream.address);
    let settings = "dnssec.validate = true\ndnssec.trust-anchors = 'anchor'";
    site.write("anchor", trust_anchor());
    let [target, proxy, validating] =
        site.chain([&format!("{dns64}\nresolver.recurse-special = 'test'"), "", settings]);
    let trusting = site.stub(&[proxy.address], &[target.address], "");
    let address =
        |stub: &Daemon| dns::summary(&dns::send(stub.address, &query("www.target.test", "AAAA")));
    assert_has!(address(&trusting), "NoError 2001:db8:64::c000:207");
    assert_eq!(address(&validating), "NoError ::ffff:192.0.2.7");
}

#[test]
fn an_address_that_dns64_has_made_up_without_a_mark_is_asked_for_again_and_leaves_no_habit() {
    let site = Site::default();
    let real: std::net::Ipv6Addr = "2001:db8::1".parse().unwrap();
    let made_up: std::net::Ipv6Addr = "2001:db8:64::c000:207".parse().unwrap();
    let ignores_cd = Arc::new(AtomicBool::new(true));
    let ignores = ignores_cd.clone();
    let upstream = dns::Fake::start(Some(site.pki.server()), move |seen| {
        let is_checked = !seen.message.metadata.checking_disabled || ignores.load(SeqCst);
        if type_of(&seen.message) != 28 || !is_checked {
            return Some((0, signed_reply(&seen.message, &real.octets())));
        }
        let mut reply = signed_reply(&seen.message, &made_up.octets());
        reply.answers.truncate(1);
        Some((0, reply))
    });
    let server = format!("server = [{{url = 'tls://localhost:{}'}}]", upstream.address.port());
    let settings = "dnssec.validate = true\ndnssec.trust-anchors = 'anchor'";
    site.write("anchor", trust_anchor());
    let unsigned = "dnssec.negative-anchors = 'unsigned.example'";
    let stub = site.stub(&[], &[], &format!("{server}\n{settings}\n{unsigned}"));
    let address = |name| dns::summary(&dns::send(stub.address, &query(name, "AAAA")));
    let cd_flags = || -> Vec<bool> {
        let seen = upstream.seen().into_iter().filter(|seen| type_of(&seen.message) == 28);
        seen.map(|seen| seen.message.metadata.checking_disabled).collect()
    };
    assert_has!(address("target.test"), "ServFail");
    assert_eq!(cd_flags(), [false, true]);

    ignores_cd.store(false, SeqCst);
    assert_eq!(address("target.test"), format!("NoError {real}"));
    // Where nothing is signed, an IPv6-only client keeps the address that it needs.
    assert_eq!(address("unsigned.example"), format!("NoError {made_up}"));
    assert_eq!(cd_flags(), [false, true, false, true, false]);
}

#[test]
fn neither_names_nor_client_addresses_reach_logs_or_metrics() {
    let (site, upstream) = (Site::default(), dns::Fake::resolver());
    let verbose = "service.log-level = 'debug'";
    let mut chain = site.chain([
        &format!("{verbose}\nresolver.forward = '{}'", upstream.address),
        verbose,
        verbose,
    ]);
    let client = std::net::UdpSocket::bind("127.77.77.77:0").unwrap();
    client.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
    let (stub, mut seen) = (chain[2].address, String::new());
    let mut forms = vec!["canary".to_owned(), hex::encode("canary"), "127.77.77.77".into()];
    let mut send = |name: &str, cut: usize| {
        let bytes = query(name, "A").to_vec().unwrap();
        forms.push(BASE64_URL_SAFE_NO_PAD.encode(&bytes[12..27]));
        client.send_to(&bytes[..bytes.len() - cut], stub).unwrap();
        client.recv(&mut [0; 1232]).unwrap();
    };
    for (name, cut) in [
        ("canary.example", 0),
        ("canary.z.test", 0),
        ("silent.canary.example", 0),
        ("canary.example", 3),
    ] {
        send(name, cut);
    }
    for daemon in &mut chain {
        seen += &(web::fetch(daemon.metrics, "/metrics") + &daemon.log());
        if daemon.address != stub {
            daemon.kill();
            send("failing.canary.example", 0);
        }
    }
    assert_has!(seen, "an upstream is failing", "WARN");
    assert!(!forms.iter().any(|form| seen.contains(form)), "{seen}");
}
