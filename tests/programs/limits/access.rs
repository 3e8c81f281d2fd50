//! Who may ask, and what a source gets before it has proved its address.

use std::io::Write;
use std::net::{SocketAddr, UdpSocket};

use oblique_testkit::dns::{self, Message, ask, query, with_option};
use oblique_testkit::greedy::{Quic, framed};
use oblique_testkit::web::{self, get};
use oblique_testkit::{Daemon, Process, Site, ZONE, assert_has, free_address, output, runtime};

use crate::oblivious_path::ANY;

fn with_plain_dns(site: &Site, settings: &str) -> (Daemon, SocketAddr) {
    let plain = free_address();
    (site.target(&format!("dns.listen = '{plain}'\n{settings}")), plain)
}

fn over_dot(site: &Site, target: &Daemon, host: u8) -> String {
    dns::dot_over(dns::connect_from(host, target.dot), &site.pki.client("dot")).ask("a.any.z.test")
}

fn over_doq(site: &Site, target: &Daemon) -> String {
    let Quic { connection, .. } = &Quic::connect(site, target.dot, "doq");
    let mut query = query("a.any.z.test", "A");
    query.metadata.id = 0;
    let reply = runtime().block_on(async {
        let (mut send, mut receive) = connection.open_bi().await.ok()?;
        send.write_all(&framed(&query.to_vec().unwrap())).await.ok()?;
        send.finish().ok()?;
        receive.read_to_end(4096).await.ok()
    });
    reply.map_or("closed".into(), |reply| dns::summary(&Message::from_vec(&reply[2..]).unwrap()))
}

/// Sends `query` that often from 127.0.0.2, and returns the replies. An exempt client's query
/// after each ten shows that the server has dealt with them, since it has one worker.
fn replies(server: SocketAddr, query: &Message, count: usize) -> Vec<Message> {
    let socket = UdpSocket::bind("127.0.0.2:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let (mut replies, mut buffer) = (Vec::new(), [0; 2048]);
    for sent in 1..=count {
        socket.send_to(&query.to_vec().unwrap(), server).unwrap();
        if sent % 10 == 0 || sent == count {
            assert_eq!(ask(server, "a.any.z.test"), ANY);
            while let Ok(length) = socket.recv(&mut buffer) {
                replies.push(Message::from_vec(&buffer[..length]).unwrap());
            }
        }
    }
    replies
}

fn whole(replies: &[Message]) -> usize {
    replies.iter().filter(|reply| !reply.metadata.truncation).count()
}

#[test]
fn with_tokens_dot_and_doq_serve_only_the_operators_own_networks() {
    let site = Site::default();
    site.write("tokens", "s3cret");
    let target = site.target("tokens = 'tokens'\nallow-clients = '127.0.0.2'");
    assert_eq!([1, 2].map(|host| over_dot(&site, &target, host)), ["Refused ", ANY]);
    assert_eq!(over_doq(&site, &target), "Refused ");
    assert_has!(target.log(), "[dot] serves 127.0.0.2/32", "[doh] serves everyone with a token");
    assert_eq!(target.status()["not_allowed"], 2);

    assert!(target.reload("limits.allow = '127.0.0.0/30'"));
    assert_eq!([1, 4].map(|host| over_dot(&site, &target, host)), [ANY, "closed"]);
    assert_eq!(over_doq(&site, &target), ANY);
    assert_has!(target.ctl("status"), format!("dot   {}  for 127.0.0.0/30", target.dot));
    let check = format!("oblique-target --check --config {}", target.config.display());
    assert_has!(output(&mut site.command(&check)).2, "[doq] serves 127.0.0.0/30");
}

#[test]
fn limits_allow_guards_every_transport_and_open_connections() {
    let site = Site::default();
    let (target, plain) = with_plain_dns(&site, "service.workers = 1");
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    assert_eq!(open.ask("a.any.z.test"), ANY);
    assert!(target.reload("limits.allow = '127.0.0.1'"));
    assert!(replies(plain, &query("a.any.z.test", "A"), 1).is_empty());
    assert_eq!(dns::Framed(dns::connect_from(2, plain)).ask("a.any.z.test"), "closed");

    assert!(target.reload("limits.allow = '127.0.0.2'"));
    assert_ne!(open.ask("a.any.z.test"), ANY);
    assert_eq!([1, 2].map(|host| over_dot(&site, &target, host)), ["closed", ANY]);
    let proxy = site.proxy(&[target.address], "limits.allow = '127.0.0.2'");
    for url in [target.url("/resolve?name=z.test"), proxy.url("/proxy")] {
        for protocol in ["h2", "http/1.1"] {
            assert_eq!(web::send(&site.pki.client(protocol), get(&url)).status(), 403);
        }
    }
    for server in ["quic://localhost:{dot}", "h3://localhost:{doh}"] {
        let server = server
            .replace("{dot}", &target.dot.port().to_string())
            .replace("{doh}", &target.address.port().to_string());
        let line = format!(
            "oblique-loadtest run -s {server} --ca ca.pem --domain any.z.test --queries 1 --max-loss 0% -t 2s"
        );
        let status = |source| output(&mut site.command(&format!("{line} -a {source}"))).0;
        assert_eq!(["127.0.0.1", "127.0.0.2"].map(status), [1, 0], "{server}");
    }
}

#[test]
fn behind_a_balancer_limits_allow_is_about_its_clients() {
    let (site, cleartext) = (Site::default(), free_address());
    let _target = site.target(&format!(
        "http.listen = '{cleartext}'\nhttp.forwarded-for = '127.0.0.1'\nlimits.allow = '192.0.2.0/24'"
    ));
    let mut stream = dns::connect_from(1, cleartext);
    for (client, last) in [("198.51.100.1", ""), ("192.0.2.1", "Connection: close\r\n")] {
        write!(
            stream,
            "GET /resolve?name=z.test HTTP/1.1\r\nX-Forwarded-For: {client}\r\n{last}\r\n"
        )
        .unwrap();
    }
    let replies = std::io::read_to_string(stream).unwrap();
    assert!(replies.starts_with("HTTP/1.1 403") && replies.contains("200 OK"), "{replies}");
}

#[test]
fn a_target_without_a_certificate_serves_plain_dns_and_nothing_else() {
    let (site, plain) = (Site::default(), free_address());
    let line = format!(
        "oblique-target --dns {plain} --zone z.zone --forward {} --state-dir state --control-socket off",
        free_address()
    );
    let target = Process::listening(&mut site.command(&line), &site.path("target.log"), plain);
    target.logged("ready");
    assert_eq!(ask(plain, "a.any.z.test"), ANY);
    assert_eq!(target.log().matches("listening").count(), 2, "{}", target.log());
    assert_has!(target.log(), "[dns] serves loopback and private networks");
}

#[test]
fn a_udp_flood_in_a_clients_name_leaves_its_connections_and_its_cookie_their_rate() {
    let site = Site::default();
    let (target, plain) = with_plain_dns(&site, &format!("{ONE_LIMITED}\nlimits.client-rate = 5"));
    let flood = replies(plain, &with_option(query("a.any.z.test", "A"), COOKIE, &[7; 8]), 400);
    // Half of the excess is told to use TCP.
    assert!(whole(&flood) < 150 && (200..300).contains(&flood.len()), "{}", flood.len());
    let cookie = dns::option(flood.last().unwrap(), COOKIE).unwrap();
    assert_eq!(
        whole(&replies(plain, &with_option(query("a.any.z.test", "A"), COOKIE, &cookie), 5)),
        5
    );
    assert!((0..4).all(|_| over_dot(&site, &target, 2) == ANY));
}

#[test]
fn an_unproven_source_gets_few_large_replies_and_one_with_a_cookie_gets_all() {
    let site = Site::default();
    let strings = format!("\"{}\" ", "x".repeat(250)).repeat(4);
    site.write("z.zone", format!("{ZONE}big TXT {strings}\n"));
    let (target, plain) =
        with_plain_dns(&site, &format!("{ONE_LIMITED}\nlimits.unproven-bytes = '4KiB'"));
    let with_cookie = |cookie: &[u8]| with_option(query("big.z.test", "TXT"), COOKIE, cookie);
    let forged = replies(plain, &with_cookie(&[7; 24]), 200);
    assert!(forged.len() == 200 && (8..100).contains(&whole(&forged)), "{}", whole(&forged));
    assert_eq!(target.metric("shed_total unproven_bytes") as usize, 200 - whole(&forged));
    assert_eq!(whole(&replies(plain, &query("a.any.z.test", "A"), 100)), 100);

    let cookie = dns::option(forged.last().unwrap(), COOKIE).unwrap();
    assert_eq!((cookie.len(), &cookie[..9]), (24, &[7, 7, 7, 7, 7, 7, 7, 7, 1][..]));
    assert_eq!(whole(&replies(plain, &with_cookie(&cookie), 200)), 200);
    assert_eq!(dns::summary(&dns::send(plain, &with_cookie(&[7; 9]))), "FormErr");
}

const COOKIE: u16 = 10;
const ONE_LIMITED: &str = "service.workers = 1\nlimits.exempt = '127.0.0.1'";
