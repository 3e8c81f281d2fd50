use std::io::{Read, Write};

use oblique_testkit::dns::{self, query, summary, with_option};
use oblique_testkit::web::{self, Fake, ODOH, header};
use oblique_testkit::{
    Daemon, Relay, Site, assert_has, eventually, free_address, in_parallel, meanwhile,
};

use crate::sealing::{key_list, new_key, seal};

fn relay_url(proxy: &Daemon, host: &str, path: &str) -> String {
    proxy.url(&format!("/proxy?targethost={host}&targetpath={path}"))
}

fn any_sealed_query() -> web::Bytes {
    seal(&new_key().1, b"query").0
}

#[test]
fn odoh_rs_gets_answers_over_one_shared_connection() {
    let site = Site::default();
    let target = site.target("");
    let network = Relay::to(target.address);
    let proxy = site.proxy(&[network.address], "");
    let list = key_list(&site, &target);
    // As dnscrypt-proxy sends it.
    let url = relay_url(
        &proxy,
        &format!("localhost%3A{}", network.address.port()),
        "%2Fdns-query&body_hash=00",
    );
    in_parallel(8, |index| {
        let mut probe = with_option(query("abcdefghijklmnop.z.test", "NS"), 12, &[7; 30]);
        probe.metadata.id = 0xcafe;
        let (sealed, open) = seal(&list, &probe.to_vec().unwrap());
        let response = web::send(
            &site.pki.client(["h2", "http/1.1"][index % 2]),
            web::post(&url, ODOH, sealed),
        );
        assert_eq!(header(&response, "proxy-status"), "oblique; received-status=200");
        let reply = open(response.body());
        assert_eq!(
            (summary(&reply), reply.metadata.id, reply.queries),
            ("NXDomain".into(), 0xcafe, probe.queries)
        );
    });
    assert_eq!(network.connections(), 1);
    assert_eq!(proxy.metric("oblique_proxy_requests_total query ok"), 8.0);
}

#[test]
fn forbidden_listeners_are_never_dialled() {
    let site = Site::default();
    let secret = Relay::to(free_address());
    let port = secret.address.port();
    let (open, closed) =
        (site.proxy(&[], ""), site.proxy(&[free_address()], "targets.allow-only = true"));
    let hosts = [
        format!("127.0.0.1:{port}"),
        format!("localhost:{port}"),
        "localhost".into(),
        "127.0.0.1".into(),
    ];
    for host in hosts.iter().map(String::as_str).chain(["%5B::1%5D", "%5B::ffff:127.0.0.1%5D:443"])
    {
        for proxy in [&open, &closed] {
            let post = web::post(&relay_url(proxy, host, "/q"), ODOH, any_sealed_query());
            for request in [post, web::get(&relay_url(proxy, host, "/.well-known/odohconfigs"))] {
                let response = web::send(&site.pki.client("h2"), request);
                assert_eq!(response.status(), 403, "{host}");
                assert_has!(header(&response, "proxy-status"), "error=http_request_denied");
            }
        }
    }
    assert_has!(tunnel(&site, &open, port).0, "403");
    assert_eq!(secret.connections(), 0);
}

#[test]
fn only_odoh_crosses_in_either_direction() {
    let site = Site::default();
    let target = Fake::new(&site.pki, |request| {
        let status = request.uri().path()[1..].parse().unwrap();
        let mut response = web::reply(status, "text/html", "<private>");
        response.headers_mut().insert("location", "/200".parse().unwrap());
        response.headers_mut().insert("set-cookie", "tag=1".parse().unwrap());
        response
    });
    let dead = free_address();
    let proxy = site.proxy(&[target.address, dead], "");
    let host = format!("localhost:{}", target.address.port());
    let to = |path| web::post(&relay_url(&proxy, &host, path), ODOH, any_sealed_query());
    for (mut request, status, report) in [
        (to("/302"), 502, "error=http_protocol_error; received-status=302"),
        (to("/200&other=1"), 502, "error=http_protocol_error; received-status=200"),
        (to("/404"), 404, "received-status=404"),
        (to("/401"), 401, "received-status=401"),
        (to(""), 400, "error=http_request_error"),
        (to("/200").map(|_| "not sealed".into()), 400, "error=http_request_error"),
        (to("/200").map(|_| vec![1; 9000].into()), 413, "error=http_request_error"),
        (
            web::post(&relay_url(&proxy, &host, "/200"), web::DNS, "x"),
            415,
            "error=http_request_error",
        ),
        (web::get(&relay_url(&proxy, &host, "/200")), 405, "error=http_request_error"),
        (web::get(&proxy.url("/other")), 404, "error=http_request_error"),
        (
            web::post(
                &relay_url(&proxy, &format!("localhost:{}", dead.port()), "/q"),
                ODOH,
                any_sealed_query(),
            ),
            502,
            "error=connection_refused",
        ),
    ] {
        for name in ["cookie", "user-agent", "x-forwarded-for", "traceparent"] {
            request.headers_mut().insert(name, "me".parse().unwrap());
        }
        let response = web::send(&site.pki.client("h2"), request);
        assert_eq!(
            (response.status().as_u16(), header(&response, "proxy-status")),
            (status, &*format!("oblique; {report}"))
        );
        assert_eq!(response.body() == "<private>", status == 401);
        assert_eq!((header(&response, "set-cookie"), header(&response, "location")), ("", ""));
    }
    assert_eq!((target.seen("POST").len(), target.seen("GET").len()), (4, 0));
    for request in target.seen("POST") {
        let mut names: Vec<_> = request.headers().keys().map(|name| name.as_str()).collect();
        names.sort();
        assert_eq!(
            (names, request.uri().query()),
            (vec!["accept", "content-length", "content-type"], None)
        );
    }
}

#[test]
fn all_clients_get_one_copy_of_a_key_and_can_force_few_refreshes() {
    let site = Site::default();
    let target = Fake::new(&site.pki, |_| web::reply(200, "application/octet-stream", new_key().1));
    let proxy = site.proxy(&[target.address], "");
    let url = relay_url(
        &proxy,
        &format!("localhost:{}", target.address.port()),
        "/.well-known/odohconfigs",
    );
    let copies = in_parallel(6, |_| web::send(&site.pki.client("h2"), web::get(&url)).into_body());
    assert!(copies.iter().all(|copy| copy.len() == 46 && *copy == copies[0]));
    for _ in 0..20 {
        let doubt =
            http::Request::get(&url).header("cache-control", "no-cache").body(Default::default());
        assert_eq!(web::send(&site.pki.client("h2"), doubt.unwrap()).status(), 200);
    }
    assert!((2..=6).contains(&target.seen("GET").len()));
}

#[test]
fn tunnels_reach_only_targets_and_carry_little() {
    let site = Site::default();
    let website = Fake::new(&site.pki, |_| web::reply(200, "text/html", "<html>hello</html>"));
    let target = Fake::new(&site.pki, |request| match request.uri().path() {
        "/big" => web::reply(200, "text/plain", vec![b'x'; 1 << 20]),
        _ => web::reply(200, "application/octet-stream", new_key().1),
    });
    let proxy = site.proxy(&[website.address, target.address], "");
    assert_has!(tunnel(&site, &proxy, website.address.port()).0, "403", "http_request_denied");

    let (head, outer) = tunnel(&site, &proxy, target.address.port());
    assert_has!(head, "200", "proxy-status");
    let session =
        rustls::ClientConnection::new(site.pki.client("http/1.1"), "localhost".try_into().unwrap());
    let mut inner = rustls::StreamOwned::new(session.unwrap(), outer.0);
    write!(inner, "GET /big HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut received = Vec::new();
    let _ = inner.read_to_end(&mut received);
    assert!((1000..50_000).contains(&received.len()), "{}", received.len());
}

#[test]
fn a_proxy_that_stops_finishes_its_tunnels() {
    let site = Site::default();
    let target = site.target("");
    let mut proxy = site.proxy(&[target.address], "service.drain-timeout = '20s'");
    let (_, outer) = tunnel(&site, &proxy, target.address.port());
    proxy.signal("TERM");
    eventually("the stop", || std::net::TcpStream::connect(proxy.address).is_err());
    let session =
        rustls::ClientConnection::new(site.pki.client("http/1.1"), "localhost".try_into().unwrap());
    let mut inner = rustls::StreamOwned::new(session.unwrap(), outer.0);
    write!(inner, "GET /.well-known/odohconfigs HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut status = [0; 12];
    inner.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    drop(inner);
    assert!(proxy.process.wait().success());
}

fn tunnel(site: &Site, proxy: &Daemon, port: u16) -> (String, dns::Dot) {
    let mut stream = dns::dot(proxy.address, &site.pki.client("http/1.1"));
    write!(stream.0, "CONNECT localhost:{port} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut head = [0; 1000];
    let length = stream.0.read(&mut head).unwrap();
    (String::from_utf8_lossy(&head[..length]).into_owned(), stream)
}

#[test]
fn a_target_is_denied_by_the_config_or_by_a_command_that_outlasts_a_crash() {
    let site = Site::default();
    let target = Fake::new(&site.pki, |_| web::reply(200, ODOH, "sealed"));
    let mut proxy =
        site.proxy(&[target.address], "state-dir = 'state'\ntargets.deny = 'Victim.test.'");
    let listed = format!("localhost:{}", target.address.port());
    let status = |proxy: &Daemon, host: &str| {
        let request = web::post(&relay_url(proxy, host, "/dns-query"), ODOH, any_sealed_query());
        web::send(&site.pki.client("h2"), request).status().as_u16()
    };
    assert_eq!(
        [&listed, "victim.test", "WWW.victim.test."].map(|host| status(&proxy, host)),
        [200, 403, 403]
    );
    assert_has!(proxy.try_ctl("deny remove --target victim.test").2, "targets.deny");
    assert_has!(proxy.try_ctl("deny --target https://victim.test/").2, "no scheme");

    proxy.ctl("deny --target LOCALHOST --for 1h");
    assert!(proxy.reload(""));
    assert_eq!(status(&proxy, &listed), 403);
    proxy.kill();
    proxy.start_again();
    meanwhile(
        |_| assert_eq!(status(&proxy, &listed), 403),
        || {
            eventually("a sample", || {
                let top = &proxy.ctl_json("top targets --for 300ms")["targets"][0];
                top["target"] == "localhost" && top["denied"] == top["requests"]
            });
        },
    );
    assert_has!(
        proxy.ctl("deny list"),
        "target localhost  for another",
        "target victim.test  by the config"
    );
    assert_eq!(proxy.ctl_json("deny list")["targets"][1]["target"], "victim.test");
    proxy.ctl("deny remove --target localhost");
    assert_eq!((status(&proxy, &listed), target.seen("POST").len()), (200, 2));
    assert_has!(site.target("").try_ctl("deny --target localhost").2, "only a proxy");
}
