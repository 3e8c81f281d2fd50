//! The servers' limits that no setting changes. Each test goes past one, and sees it hold.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use futures_util::FutureExt;
use oblique_testkit::abuse::{self, is_closed};
use oblique_testkit::dns::{self, Fake, ask};
use oblique_testkit::greedy::{self, Quic, framed};
use oblique_testkit::web::{self, get, post};
use oblique_testkit::{Process, Site, assert_has, eventually, free_address, program, runtime};

#[test]
fn connections_are_limited_by_descriptors_and_on_the_admin_port() {
    let site = Site::default();
    let [dns, metrics] = [(); 2].map(|()| free_address());
    let line = format!(
        "sh -c 'ulimit -n 200; exec {} --listen {dns} --metrics {metrics} --control-socket off \
         --server tls://{}'",
        program("oblique-client").get_program().display(),
        free_address(),
    );
    let _stub = Process::listening(&mut site.command(&line), &site.path("stub.log"), metrics);
    for (address, most) in [(dns, 100), (metrics, 64)] {
        let streams: Vec<_> = (0..most + 20).map(|_| dns::tcp(address).0).collect();
        let is_open = |stream: &&std::net::TcpStream| {
            stream.set_nonblocking(true).unwrap();
            stream.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        };
        // Eviction goes on until a tenth of the room is free, and no further.
        eventually("the closes", || streams.iter().filter(is_open).count() == most * 9 / 10);
    }
}

#[test]
fn http_headers_and_bodies_over_their_limits_are_refused() {
    let site = Site::default();
    let target = site.target("");
    for protocol in ["h2", "http/1.1"] {
        let status = |request| web::send(&site.pki.client(protocol), request).status().as_u16();
        let with_header = |length| {
            let mut request = get(&target.url("/resolve?name=z.test"));
            request.headers_mut().insert("x", "x".repeat(length).try_into().unwrap());
            request
        };
        assert_eq!([15_000, 17_000].map(with_header).map(status), [200, 431], "{protocol}");
        let with_body = |length| post(&target.url("/dns-query"), web::DNS, vec![0xff; length]);
        assert_eq!([8192, 8193].map(with_body).map(status), [400, 413], "{protocol}");
    }
}

#[test]
fn a_handshake_message_over_64_kib_ends_the_connection() {
    let site = Site::default();
    let target = site.target("limits.handshake-timeout = '1m'");
    let mut stream = dns::tcp(target.dot).0;
    stream.write_all(&[22, 3, 1, 0, 4, 1, 1, 0, 1]).unwrap();
    assert!(is_closed(&mut stream));
}

#[test]
fn a_dot_connection_has_at_most_256_lookups() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let target = site.target(&format!("resolver.forward = '{}'", upstream.address));
    let query = framed(&dns::query("silent.example", "A").to_vec().unwrap());
    let mut connection = dns::dot(target.dot, &site.pki.client("dot"));
    connection.0.write_all(&query.repeat(20 * 256)).unwrap();
    let in_flight = || target.status()["load"]["in_flight"].as_u64().unwrap();
    eventually("the lookups", || {
        let count = in_flight();
        assert!(count <= 256, "{count}");
        count == 256
    });
}

#[test]
fn a_source_that_takes_all_the_lookups_it_can_leaves_some_for_another() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let plain = free_address();
    let target =
        site.target(&format!("dns.listen = '{plain}'\nresolver.forward = '{}'", upstream.address));
    let heavy = UdpSocket::bind("127.0.0.2:0").unwrap();
    let mut names = (0..).map(|number| format!("silent{number}.example"));
    eventually("a refusal", || {
        let query = dns::query(&names.next().unwrap(), "A").to_vec().unwrap();
        for _ in 0..200 {
            heavy.send_to(&query, plain).unwrap();
        }
        target.metric("shed_total overload_query") > 0.0
    });
    assert!(target.status()["load"]["in_flight"].as_u64().unwrap() <= 4096 * 4 / 5 + 1);
    assert_eq!(ask(plain, "light.example"), "NoError 192.0.2.7");
}

#[test]
fn unproven_sources_together_leave_a_fifth_of_the_lookups_for_proven_ones() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let plain = free_address();
    let target = site.target(&format!(
        "dns.listen = '{plain}'\nresolver.forward = '{}'\nlimits.max-memory = '112MiB'",
        upstream.address
    ));
    let mut proven = dns::dot(target.dot, &site.pki.client("dot"));
    let mut sources = (0..=u16::MAX).map(u16::to_be_bytes);
    eventually("a refusal", || {
        let query = dns::query("silent.example", "A").to_vec().unwrap();
        for [high, low] in sources.by_ref().take(200) {
            let socket = UdpSocket::bind((std::net::Ipv4Addr::new(127, 1, high, low), 0)).unwrap();
            socket.send_to(&query, plain).unwrap();
        }
        target.metric("shed_total overload_query") > 0.0
    });
    assert!(target.status()["load"]["in_flight"].as_u64().unwrap() <= 1024 * 4 / 5 + 2);
    assert_eq!(proven.ask("light.example"), "NoError 192.0.2.7");
}

#[test]
fn a_udp_answer_is_cut_to_1232_bytes_whatever_the_client_offers() {
    let site = Site::default();
    site.write("z.zone", greedy::zone_with_large_answers());
    let plain = free_address();
    let _target = site.target(&format!("dns.listen = '{plain}'"));
    let mut query = dns::query("a.big.z.test", "TXT");
    query.edns.as_mut().unwrap().set_max_payload(u16::MAX);
    let reply = dns::send_bytes(plain, &query.to_vec().unwrap());
    assert!(reply.len() <= 1232 && dns::Message::from_vec(&reply).unwrap().metadata.truncation);
}

#[test]
fn a_client_that_ignores_a_graceful_close_is_cut_off() {
    let site = Site::default();
    let target = site.target("doh.max-age = '500ms'");
    let mut stream = dns::dot(target.address, &site.pki.client("h2")).0;
    stream.write_all(&abuse::http2_preface()).unwrap();
    assert!(is_closed(&mut stream));
    eventually("the count", || target.metric("closed_total max_age") == 1.0);
}

#[test]
fn past_256_unproven_quic_handshakes_clients_get_a_retry() {
    const RETRY: u8 = 0xf0;
    let site = Site::default();
    let target = site.target("limits.handshake-timeout = '1m'");
    // The clients' packets are passed on and the replies are not, as if their address were forged.
    let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    near.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    far.set_nonblocking(true).unwrap();
    let _runtime = runtime().enter();
    let endpoint = Quic::endpoint(&site, "doq");
    let mut packet = [0; 2048];
    let mut handshakes = Vec::new();
    eventually("a Retry", || {
        for _ in 0..8 {
            handshakes.push(endpoint.connect(near.local_addr().unwrap(), "localhost").unwrap());
            let length = near.recv(&mut packet).unwrap();
            far.send_to(&packet[..length], target.dot).unwrap();
        }
        assert!(target.metric("connections_open doq") <= 256.0);
        std::iter::from_fn(|| far.recv(&mut packet).ok().map(|_| packet[0]))
            .any(|first| first >= RETRY)
    });
}

#[test]
fn a_doq_client_starts_with_28_streams_and_gets_100_once_it_uses_them() {
    let site = Site::default();
    let target = site.target("limits.request-timeout = '1m'");
    let quic = Quic::connect(&site, target.dot, "doq");
    let open_all = || std::iter::from_fn(|| quic.connection.open_bi().now_or_never()?.ok());
    let mut streams: Vec<_> = open_all().collect();
    assert_eq!(streams.len(), 28);
    // The queries are left unfinished, so no stream ends and makes room for another.
    for (send, _) in &mut streams {
        runtime().block_on(send.write_all(&[0])).unwrap();
    }
    eventually("more streams", || {
        streams.extend(open_all());
        streams.len() > 28
    });
    assert_eq!(streams.len(), 100);
}

#[test]
fn a_control_command_over_16_kib_is_not_read() {
    let site = Site::default();
    let target = site.target("");
    let reply = |padding: usize| {
        let mut stream = UnixStream::connect(target.socket()).unwrap();
        let line = format!("{}{{\"command\": \"status\"}}\n", " ".repeat(padding));
        stream.write_all(line.as_bytes()).unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()
    };
    assert_has!(reply(16_000), "uptime");
    assert_has!(reply(17_000), "does not understand");
}

#[test]
fn a_key_list_over_16_kib_is_not_kept() {
    let site = Site::default();
    let target = web::Fake::new(&site.pki, |_| web::reply(200, "", vec![0; 16 * 1024 + 1]));
    let proxy = site.proxy(&[target.address], "");
    let port = target.address.port();
    let path = format!("/proxy?targethost=localhost:{port}&targetpath=/.well-known/odohconfigs");
    let response = web::send(&site.pki.client("h2"), get(&proxy.url(&path)));
    assert_has!(web::header(&response, "proxy-status"), "http_response_body_size");
}

#[test]
fn a_fronted_site_gets_32_requests_a_connection_and_1024_in_all() {
    let site = Site::default();
    let silent = TcpListener::bind(free_address()).unwrap();
    let upstream = format!("http://{}", silent.local_addr().unwrap());
    let proxy =
        site.proxy(&[], &format!("site = [{{names = 'localhost', upstream = '{upstream}'}}]"));
    let requests: Vec<_> = (0..40).flat_map(|number| abuse::http2_get(number, "/")).collect();
    let connect = |_| {
        let mut stream = dns::dot(proxy.address, &site.pki.client("h2")).0;
        stream.write_all(&[abuse::http2_preface(), requests.clone()].concat()).unwrap();
        stream
    };
    let _connections: Vec<_> = (0..33).map(connect).collect();
    eventually("the refusals", || proxy.metric("site_requests_total 5xx") == 32.0);
}
