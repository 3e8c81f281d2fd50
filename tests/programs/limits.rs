//! What one client may take, and what happens near the server's own limits.

mod access;
mod budget;
mod floods;

use std::io::Write;

use http::Method;
use oblique_testkit::abuse::{self, dribble, is_closed};
use oblique_testkit::dns::{self, ask};
use oblique_testkit::web::{self, get, header};
use oblique_testkit::{Site, assert_has, eventually, free_address};

use crate::oblivious_path::ANY;

#[test]
fn a_prefix_has_a_rate_and_a_number_of_connections_unless_it_is_exempt() {
    let site = Site::default();
    let target = site.target("limits.exempt = '127.0.0.9'\nlimits.client-rate = 2\nlimits.client-connections = 2\nlimits.ipv4-prefix = 31");
    let from = |host| dns::dot_over(dns::connect_from(host, target.dot), &site.pki.client("dot"));
    let answered = |host| {
        let mut connection = from(host);
        ((0..30).filter(|_| connection.ask("a.any.z.test") == ANY).count(), connection)
    };
    let ((first, _one), (second, _two)) = (answered(2), answered(3));
    assert!(first >= 4 && first + second < 15, "{first} {second}");
    assert_eq!(from(2).ask("a.any.z.test"), "closed");
    assert_eq!((from(4).ask("a.any.z.test"), answered(9).0), (ANY.into(), 30));
    assert!(
        target.metric("shed_total client_rate") > 45.0
            && target.metric("shed_total client_connections") == 1.0
    );
    assert!((0..20).any(|_| {
        web::send(&site.pki.client("h2"), get(&target.url("/resolve?name=z.test"))).status() == 429
    }));
}

#[test]
fn a_proxy_may_send_ten_times_as_many_sealed_queries_as_a_client() {
    let site = Site::default();
    let odoh = ("/dns-query", "application/oblivious-dns-message");
    let ohttp = ("/.well-known/ohttp-gateway", "message/ohttp-req");
    for (protocol, (path, sealed)) in [("h2", odoh), ("http/1.1", odoh), ("h2", ohttp)] {
        let target = site.target("limits.exempt = []\nlimits.client-rate = 1");
        let tls = site.pki.client(protocol);
        let is_refused = |method| {
            let mut request = web::post(&target.url(path), sealed, "sealed");
            *request.method_mut() = method;
            web::send(&tls, request).status() == 429
        };
        assert!(!(0..12).any(|_| is_refused(Method::POST)));
        assert!((0..6).any(|_| is_refused(Method::GET)), "the type alone earns nothing");
        assert!((0..300).any(|_| is_refused(Method::POST)));
    }
}

#[test]
fn a_target_has_a_rate_on_the_proxy() {
    let site = Site::default();
    let [target, _proxy, stub] = site.chain(["", "targets.rate = 1", ""]);
    assert!(
        (0..9).any(|number| ask(stub.address, &format!("n{number}.any.z.test")).contains("429"))
    );
    assert!(target.metric("oblique_queries_total") < 9.0);
}

#[test]
fn tokens_guard_both_hops_and_are_never_logged() {
    let site = Site::default();
    site.write("near", "# Alice\r\ns3cret-near\r\n");
    site.write("far", "s3cret-far");
    let target = site.target("tokens = 'far'");
    let proxy = site.proxy(&[target.address], "tokens = 'near'");
    let with = |role: &str, url: String, token: &str| {
        format!("{role} = [{{url = '{url}', token = '{token}'}}]")
    };
    let through = |token| {
        ask(
            site.stub(&[], &[target.address], &with("proxy", proxy.url(""), token)).address,
            "a.any.z.test",
        )
    };
    assert_has!(through("far"), "bearer token");
    assert_has!(through("near"), "will not relay");
    assert!(
        proxy
            .reload(&format!("targets.tokens = {{'localhost:{}' = 'far'}}", target.address.port()))
    );
    assert_eq!(through("near"), ANY);
    assert_eq!(
        ask(site.stub(&[], &[], &with("server", target.url(""), "far")).address, "a.any.z.test"),
        ANY
    );
    let refusal = web::send(&site.pki.client("h2"), get(&target.url("/resolve?name=z.test")));
    assert_eq!((refusal.status().as_u16(), header(&refusal, "www-authenticate")), (401, "Bearer"));
    assert!(!(proxy.log() + &target.log()).contains("s3cret"));
}

#[test]
fn handshakes_headers_and_bodies_have_deadlines() {
    let site = Site::default();
    let target = site.target("limits.handshake-timeout = '2s'\nlimits.request-timeout = '300ms'");
    let mut silent = dns::tcp(target.dot).0;
    let [mut dot, mut head, mut body] =
        [(target.dot, "dot"), (target.address, "http/1.1"), (target.address, "http/1.1")].map(
            |(address, protocol)| {
                let mut stream = dns::dot(address, &site.pki.client(protocol)).0;
                stream.conn.complete_io(&mut stream.sock).unwrap();
                stream
            },
        );
    assert!(dribble(&mut dot, &[1; 200], 50) < 200);
    assert!(dribble(&mut head, &[b"GET /".as_slice(), &[b'a'; 195]].concat(), 50) < 200);
    body.write_all(b"POST /dns-query HTTP/1.1\r\nContent-Length: 9\r\n\r\nx").unwrap();
    assert!(is_closed(&mut body) && is_closed(&mut silent));
    eventually("the counts", || {
        (target.metric("closed_total slow"), target.metric("handshake_failures_total timeout"))
            == (2.0, 1.0)
    });
}

#[test]
fn streams_that_are_reset_in_bulk_end_their_connection() {
    let site = Site::default();
    let target = site.target("limits.max-resets = 10");
    let mut stream = dns::dot(target.address, &site.pki.client("h2")).0;
    let flood = (0..200).flat_map(|number| {
        [abuse::http2_get(number, "/resolve?name=z.test"), abuse::http2_reset(number)].concat()
    });
    stream.write_all(&[abuse::http2_preface(), flood.collect()].concat()).unwrap();
    assert!(is_closed(&mut stream));
    eventually("the count", || target.metric("closed_total resets") == 1.0);
}

#[test]
fn near_the_limit_the_longest_idle_goes_and_the_idle_timeout_shrinks() {
    let site = Site::default();
    let target = site.target("limits.max-connections = 20\ndot.idle-timeout = '10m'");
    let connect = |_| {
        let mut connection = dns::dot(target.dot, &site.pki.client("dot"));
        assert_eq!(connection.ask("a.any.z.test"), ANY);
        connection
    };
    let mut connections: Vec<_> = (0..18).map(connect).collect();
    connections[0].ask("a.any.z.test");
    connections.push(connect(18));
    assert!(is_closed(&mut connections[1].0));
    let reply = connections[0].send(&dns::with_option(dns::query("www.z.test", "A"), 11, &[]));
    assert!(u16::from_be_bytes(dns::option(&reply, 11).unwrap().try_into().unwrap()) < 3000);
    eventually("the count", || target.metric("closed_total evicted") == 1.0);

    assert!(target.reload("limits.max-connections = 1000\nlimits.max-memory = '1MiB'"));
    assert!(is_closed(&mut connections[2].0));
}

#[test]
fn only_listed_balancers_speak_for_their_clients() {
    let (site, cleartext) = (Site::default(), free_address());
    let target = site.target(&format!("tls.certificate =\ntls.key =\ndoh.listen =\ndoh3.listen =\ndot.listen =\ndoq.listen =\nhttp.listen = '{cleartext}'\nhttp.forwarded-for = '127.0.0.2'\nlimits.client-rate = 1"));
    let replies = |host, client: &str| {
        let mut stream = dns::connect_from(host, cleartext);
        let request = |last| {
            format!(
                "GET /resolve?name=z.test HTTP/1.1\r\nX-Forwarded-For: 127.0.0.1, {client}\r\n{last}\r\n"
            )
        };
        stream
            .write_all((request("").repeat(9) + &request("Connection: close\r\n")).as_bytes())
            .unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    let is_limited = |host, client: &str| {
        let replies = replies(host, client);
        assert_has!(replies, "200 OK");
        replies.contains("429")
    };
    assert_eq!(
        [is_limited(2, "192.0.2.1"), is_limited(2, "192.0.2.2"), is_limited(3, "192.0.2.3")],
        [true, true, false]
    );

    // Each of these is a client of its own, whose first request is served and whose tenth is not.
    for client in
        ["::ffff:203.0.113.7", "::ffff:203.0.113.8", "198.51.100.2:4711", "[2001:db8::1]:4711"]
    {
        assert!(is_limited(2, client), "{client}");
    }
    assert!(!target.log().contains("X-Forwarded-For"));
    assert!(is_limited(2, "unknown"));
    assert!(!replies(2, "_hidden").contains("200 OK"));
    assert_has!(target.log(), "X-Forwarded-For is missing or is not an address");
    target.ctl("deny 198.51.100.9");
    assert_has!(replies(2, "198.51.100.9"), "403 Forbidden");
    assert!(!target.log().contains("192.0.2."));
}
