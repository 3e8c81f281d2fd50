mod shared_secret;
mod views;

use std::io::{Read, Write};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::dns::{self, Message, query, summary, with_option};
use oblique_testkit::web::{self, DNS, ODOH, header};
use oblique_testkit::{Site, assert_has, eventually};
use rustls::HandshakeKind;

use crate::sealing::{key_list, seal};

const WWW: &str = "NoError 192.0.2.1";

#[test]
fn doh_takes_get_and_post_on_both_versions() {
    let site = Site::default();
    let target = site.target("");
    let padded = with_option(query("WwW.z.test", "A"), 12, &[0; 9]).to_vec().unwrap();
    let encoded = BASE64_URL_SAFE_NO_PAD.encode(&padded);
    for version in ["h2", "http/1.1"] {
        let get = web::get(&target.url(&format!("/dns-query?dns={encoded}")));
        for request in [get, web::post(&target.url("/dns-query"), DNS, padded.clone())] {
            let response = web::send(&site.pki.client(version), request);
            assert_eq!(
                (header(&response, "content-type"), header(&response, "cache-control")),
                (DNS, "max-age=300")
            );
            assert_eq!(response.body().len(), 468);
            let reply = Message::from_vec(response.body()).unwrap();
            assert_eq!(
                (summary(&reply), reply.queries[0].name().to_ascii()),
                (WWW.into(), "WwW.z.test.".into())
            );
        }
    }
    assert_eq!(target.metric("oblique_queries_total \"doh\" NOERROR"), 4.0);
    assert!(
        target.metric("process_cpu_seconds_total") > 0.0 && target.metric("process_resident") > 0.0
    );
    assert_has!(web::fetch(target.metrics, "/healthz"), "200 OK");
}

#[test]
fn bad_requests_get_the_right_status() {
    let site = Site::default();
    let target = site.target("");
    let url = target.url("/dns-query");
    let (sealed, _) = seal(&key_list(&site, &target), &query("www.z.test", "A").to_vec().unwrap());
    let flipped = |at: usize| {
        let mut bytes = sealed.to_vec();
        bytes[at] ^= 1;
        web::post(&url, ODOH, bytes)
    };
    for version in ["h2", "http/1.1"] {
        for (status, request) in [
            (404, web::get(&target.url("/other"))),
            (400, web::get(&url)),
            (400, web::get(&format!("{url}?dns=!!"))),
            (405, http::Request::put(&url).body(Default::default()).unwrap()),
            (415, web::post(&url, "text/plain", "x")),
            (400, web::post(&url, DNS, "short")),
            (413, web::post(&url, DNS, vec![0; 9000])),
            (400, web::post(&url, ODOH, "")),
            (400, flipped(sealed.len() - 1)),
            (401, flipped(5)),
        ] {
            let response = web::send(&site.pki.client(version), request);
            assert_eq!(response.status(), status, "{version}");
            assert!(status != 401 || header(&response, "content-type") == ODOH);
        }
    }
    let mut unsent = dns::dot(target.address, &site.pki.client("http/1.1")).0;
    write!(unsent, "POST /dns-query HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n")
        .unwrap();
    let mut start = [0; 12];
    unsent.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 413");
}

#[test]
fn malformed_dns_gets_formerr_on_every_transport() {
    let site = Site::default();
    let [target, _proxy, stub] = site.chain(["", "", ""]);
    let broken = &query("www.z.test", "A").to_vec().unwrap()[..20];
    let (h2, url) = (site.pki.client("h2"), target.url("/dns-query"));
    let (sealed, open) = seal(&key_list(&site, &target), broken);
    let (mut dot, mut tcp) =
        (dns::dot(target.dot, &site.pki.client("dot")), dns::tcp(stub.address));
    dot.write(broken);
    tcp.write(broken);
    let doh = web::send(&h2, web::post(&url, DNS, broken.to_vec())).body().to_vec();
    for reply in
        [doh, dot.read().unwrap(), tcp.read().unwrap(), dns::send_bytes(stub.address, broken)]
    {
        assert_eq!((&reply[..2], reply[3] & 15), (&broken[..2], 1));
    }
    assert_eq!(summary(&open(web::send(&h2, web::post(&url, ODOH, sealed)).body())), "FormErr");
}

#[test]
fn dot_answers_out_of_order_and_tells_its_idle_timeout() {
    let (site, upstream) = (Site::default(), dns::Fake::resolver());
    let target =
        site.target(&format!("resolver.forward = '{}'\ndot.idle-timeout = '1s'", upstream.address));
    let mut dot = dns::dot(target.dot, &site.pki.client("dot"));
    dot.write(&query("slow.example", "A").to_vec().unwrap());
    dot.write(
        &with_option(with_option(query("www.z.test", "A"), 11, &[]), 12, &[]).to_vec().unwrap(),
    );
    let first = dot.read().unwrap();
    assert_eq!(first.len(), 468);
    let first = Message::from_vec(&first).unwrap();
    assert_eq!((summary(&first), dns::option(&first, 11)), (WWW.into(), Some(vec![0, 10])));
    assert_eq!(summary(&Message::from_vec(&dot.read().unwrap()).unwrap()), "NoError 192.0.2.7");
    assert_eq!(dot.read(), None);
    drop(dot);
    eventually("the close to be counted", || target.metric("closed_total dot idle") == 1.0);
}

#[test]
fn connections_end_at_their_age_and_query_count() {
    let site = Site::default();
    let target = site.target("dot.max-queries = 2\ndot.max-age = '1s'");
    let www = with_option(query("www.z.test", "A"), 11, &[]);
    for queries in [2, 1] {
        let mut dot = dns::dot(target.dot, &site.pki.client("dot"));
        let keepalives: Vec<_> =
            (0..queries).map(|_| dns::option(&dot.send(&www), 11).unwrap()).collect();
        assert_eq!(keepalives, [vec![1, 44], vec![0, 0]][..queries]);
        assert_eq!(dot.read(), None);
    }
    eventually("both reasons", || {
        target.metric("closed_total max_queries") * target.metric("closed_total max_age") == 1.0
    });
}

#[test]
fn both_tls_versions_resume() {
    let site = Site::default();
    let target = site.target("");
    for version in [&rustls::version::TLS13, &rustls::version::TLS12] {
        let tls = site.pki.client_of("dot", &[version]);
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let mut dot = dns::dot(target.dot, &tls);
            assert_eq!(summary(&dot.send(&query("www.z.test", "A"))), WWW);
            assert_eq!(dot.0.conn.handshake_kind(), Some(kind));
        }
    }
    assert_eq!(
        ["full", "resumed"].map(|kind| target.metric(&format!("handshakes_total dot {kind}"))),
        [2.0, 2.0]
    );
}

#[test]
fn one_key_is_listed_and_survives_a_restart_and_a_rotation() {
    let site = Site::default();
    let mut target = site.target("");
    let list = key_list(&site, &target);
    assert_eq!(list.len(), 46);
    target.kill();
    target.start_again();
    assert_eq!(key_list(&site, &target), list);

    let rotating = site.target("odoh.rotate-every = '2s'\nodoh.overlap = '30s'");
    let old = key_list(&site, &rotating);
    eventually("a new key", || key_list(&site, &rotating) != old);
    let (sealed, open) = seal(&old, &query("www.z.test", "A").to_vec().unwrap());
    let response =
        web::send(&site.pki.client("h2"), web::post(&rotating.url("/dns-query"), ODOH, sealed));
    assert_eq!((header(&response, "cache-control"), response.body().len()), ("no-store", 468 + 41));
    assert_eq!(summary(&open(response.body())), WWW);
}

#[test]
fn certificates_are_swapped_live_and_a_bad_pair_is_not_taken() {
    let site = Site::default();
    let target = site.target("");
    let shown = |address, protocol| {
        let mut tls = dns::dot(address, &site.pki.client(protocol)).0;
        tls.conn.complete_io(&mut tls.sock).unwrap();
        tls.conn.peer_certificates().unwrap()[0].clone()
    };
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    open.send(&query("www.z.test", "A"));
    let old = site.pki.certificate("server");
    site.pki.issue("new", |_| {});
    site.write("server.pem", &site.read("new.pem")[..200]);
    eventually("a complaint", || target.log().contains("server.pem: the PEM text is cut short"));
    site.write("server.pem", site.read("new.pem"));
    eventually("another", || target.log().contains("not for this private key"));
    assert_eq!(shown(target.dot, "dot"), old);

    site.write("server.key", site.read("new.key"));
    eventually("the new one", || shown(target.dot, "dot") == site.pki.certificate("new"));
    assert_eq!(shown(target.address, "h2"), site.pki.certificate("new"));
    assert_eq!(summary(&open.send(&query("www.z.test", "A"))), WWW);
}

#[test]
fn sigterm_lets_queries_in_flight_finish() {
    let upstream = dns::Fake::resolver();
    for role in 0..3 {
        let site = Site::default();
        let mut chain = site.chain([&format!("resolver.forward = '{}'", upstream.address), "", ""]);
        let name = format!("slow{role}.example.");
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| dns::ask(chain[2].address, &name));
            eventually("the lookup", || upstream.seen().iter().any(|seen| seen.name() == name));
            chain[role].signal("TERM");
            assert_eq!(asking.join().unwrap(), "NoError 192.0.2.7");
        });
        assert!(chain[role].process.wait().success());
        assert!(!chain[role].log().contains("still open"));
    }
}
