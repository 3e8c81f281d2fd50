//! Several workers, where they meet clients, each other and a successor.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use futures_util::future::join_all;
use oblique_testkit::dns;
use oblique_testkit::greedy::{Quic, framed};
use oblique_testkit::web::{self, Bytes, Fake, ODOH};
use oblique_testkit::{
    Daemon, Process, Site, assert_has, eventually, free_address, meanwhile, program, runtime,
};
use parking_lot::RwLock;

use super::{Lineage, PATIENCE, any_query, ask_over, dot, has_answer};
use crate::oblivious_path::ANY;
use crate::sealing::{new_key, seal};

#[test]
fn an_upgrade_to_another_number_of_workers_keeps_the_sockets_and_loses_no_query() {
    for counts in [[1, 4, 2], [4, 1, 6]] {
        let site = Site::default();
        let plain = free_address();
        let settings = format!("service.workers = {}\ndns.listen = '{plain}'", counts[0]);
        let target = Lineage(site.target(&format!("{settings}\nservice.drain-timeout = '20s'")));
        for count in &counts[1..] {
            let query = framed(&any_query());
            let start_query = |_| {
                let mut quic = Quic::connect(&site, target.dot, "doq");
                assert!(quic.request(&query[..9], false));
                assert!(quic.request(&query, true) && has_answer(&mut quic, 1));
                quic
            };
            let unfinished: Vec<_> = (0..8).map(start_query).collect();
            meanwhile(
                |number| ask_over(number, &site, &target, plain),
                || {
                    upgrade_to(&target, *count);
                    for mut quic in unfinished {
                        runtime().block_on(quic.streams[0].0.write_all(&query[9..])).unwrap();
                        quic.streams[0].0.finish().unwrap();
                        assert!(has_answer(&mut quic, 0));
                    }
                },
            );
            (0..28).for_each(|number| ask_over(number, &site, &target, plain));
            assert_eq!([plain, target.dot].map(udp_sockets), [counts[0]; 2]);
        }
    }
}

#[test]
fn a_quic_connection_follows_its_client_to_other_addresses() {
    // After an upgrade from one worker there is one socket, as with systemd or on a Mac.
    for sockets in [4, 1] {
        let site = Site::default();
        let target = Lineage(site.target(&format!("service.workers = {sockets}")));
        upgrade_to(&target, 4);
        let endpoint = Quic::endpoint(&site, "doq");
        let asking = async {
            let connection = endpoint.connect(target.dot, "localhost").unwrap().await.unwrap();
            for host in 2..12 {
                let (mut send, mut receive) = connection.open_bi().await.unwrap();
                send.write_all(&framed(&any_query())).await.unwrap();
                send.finish().unwrap();
                assert!(super::holds_answer(&receive.read_to_end(4096).await.unwrap()));
                endpoint.rebind(UdpSocket::bind(format!("127.0.0.{host}:0")).unwrap()).unwrap();
            }
        };
        runtime().block_on(async { tokio::time::timeout(3 * PATIENCE, asking).await }).unwrap();
    }
}

#[test]
fn one_sources_connections_get_a_worker_each() {
    for sockets in [8, 1] {
        let site = Site::default();
        let target = Lineage(site.target(&format!("service.workers = {sockets}")));
        upgrade_to(&target, 8);
        let mut clients: Vec<_> = (0..8).map(|_| dot(&site, &target)).collect();
        assert!(clients.iter_mut().all(|client| client.ask("a.any.z.test") == ANY));
        assert_eq!(connections_by_worker(&target, target.dot), BTreeSet::from([1]));
        assert_eq!(target.metric("oblique_queries_total dot"), 8.0);
        assert_eq!(target.metric("oblique_query_duration_seconds_count dot"), 8.0);
    }
}

#[test]
fn a_lookup_serves_every_workers_clients_after_the_one_that_started_it_has_left() {
    let site = Site::default();
    let upstream = dns::Fake::new(|seen| Some((500, seen.reply([192, 0, 2, 7], 300))));
    let settings = format!("service.workers = 4\nresolver.forward = '{}'", upstream.address);
    let target = site.target(&settings);
    let mut clients: Vec<_> = (0..4).map(|_| dot(&site, &target)).collect();
    assert!(clients.iter_mut().all(|client| client.ask("a.any.z.test") == ANY));
    let query = dns::query("slow.example", "A").to_vec().unwrap();
    clients.remove(0).write(&query);
    eventually("the lookup", || !upstream.seen().is_empty());
    clients.iter_mut().for_each(|client| client.write(&query));
    for mut client in clients {
        let reply = dns::Message::from_vec(&client.read().unwrap()).unwrap();
        assert_eq!(dns::summary(&reply), "NoError 192.0.2.7");
    }
    assert_eq!(target.metric("oblique_upstream_queries_total"), 1.0);
}

#[test]
fn few_descriptors_mean_fewer_workers_by_default_and_a_clear_error_otherwise() {
    let site = Site::default();
    let mut target = site.target("");
    target.kill();
    let mut command = site.command("prlimit --nofile=200");
    command.arg(program("oblique-target").get_program()).arg("--config").arg(&target.config);
    target.process = Process::listening(&mut command, &site.path("few.log"), target.metrics);
    assert_eq!(dot(&site, &target).ask("a.any.z.test"), ANY);
    assert_eq!(udp_sockets(target.dot), 1);

    target.kill();
    set_workers(&target, 100);
    target.process = Process::start(&mut command, &site.path("many.log"));
    assert_eq!(target.process.wait().code(), Some(1));
    assert_has!(target.log(), "starting 100 workers", "Too many open files");
}

#[test]
fn a_second_daemon_cannot_join_the_first_ones_port() {
    let site = Site::default();
    let first = site.target("service.workers = 4");
    for table in ["dot", "doq"] {
        let config = format!(
            "service.workers = 4\nservice.control-socket = 'off'\nstate-dir = 'second'\n\
             tls.certificate = 'server.pem'\ntls.key = 'server.key'\n\
             resolver.forward = '{}'\n{table}.listen = '{}'",
            free_address(),
            first.dot
        );
        site.write("second.toml", config);
        let mut command = site.command("oblique-target --config second.toml");
        let mut second = Process::start(&mut command, &site.path(&format!("{table}.log")));
        assert_eq!(second.wait().code(), Some(1));
        assert_has!(second.log(), format!("cannot listen on {}", first.dot));
    }
}

#[test]
fn the_connection_that_carries_a_query_does_not_tell_the_target_its_client() {
    let site = Site::default();
    let gate = Arc::new(RwLock::new(()));
    let held_up = gate.clone();
    let target = Fake::new(&site.pki, move |request| {
        if request.uri().path() == "/slow" {
            drop(held_up.read());
        }
        web::reply(200, ODOH, "sealed")
    });
    let proxy = site.proxy(&[target.address], "service.workers = 4\ntargets.timeout = '1m'");
    let sealed = seal(&new_key().1, b"query").0;
    // Each of these four connections is on another of the proxy's workers.
    let clients = [(); 4].map(|()| connect(&site, &proxy));
    let post = |client: usize, path: &str| {
        let host = format!("localhost:{}", target.address.port());
        let url = proxy.url(&format!("/proxy?targethost={host}&targetpath=/{path}"));
        let head = web::post(&url, ODOH, "").map(drop);
        let (response, mut body) = clients[client].clone().send_request(head, false).unwrap();
        body.send_data(sealed.clone(), true).unwrap();
        async { assert_eq!(response.await.unwrap().status(), 200) }
    };
    let connections_of = |path: &str| {
        let mut counts = BTreeMap::<SocketAddr, usize>::new();
        for request in target.seen("POST").iter().filter(|seen| seen.uri().path()[1..] == *path) {
            *counts.entry(*request.extensions().get().unwrap()).or_default() += 1;
        }
        counts.into_values().collect::<Vec<_>>()
    };

    (0..4).for_each(|client| runtime().block_on(post(client, "quiet")));
    assert_eq!(connections_of("quiet"), [4]);

    let closed = gate.write();
    let slow: Vec<_> = (0..100).map(|number| post(number % 4, "slow")).collect();
    eventually("a busy proxy", || connections_of("slow").iter().sum::<usize>() == 100);
    for client in 0..4 {
        let path = format!("client{client}");
        for _ in 0..10 {
            runtime().block_on(join_all((0..16).map(|_| post(client, &path))));
        }
        // Each expects 40 of the 160, and gets under 12 less than once in ten million times.
        let counts = connections_of(&path);
        assert!(counts.len() == 4 && counts.iter().all(|count| *count >= 12), "{counts:?}");
    }
    drop(closed);
    runtime().block_on(join_all(slow));
}

fn connect(site: &Site, proxy: &Daemon) -> h2::client::SendRequest<Bytes> {
    runtime().block_on(async {
        let tcp = tokio::net::TcpStream::connect(proxy.address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let connector = tokio_rustls::TlsConnector::from(site.pki.client("h2"));
        let tls = connector.connect("localhost".try_into().unwrap(), tcp).await.unwrap();
        let (sender, driver) = h2::client::handshake(tls).await.unwrap();
        tokio::spawn(driver);
        sender
    })
}

fn upgrade_to(target: &Daemon, workers: usize) {
    set_workers(target, workers);
    target.ctl("upgrade");
}

fn set_workers(target: &Daemon, workers: usize) {
    let old = std::fs::read_to_string(&target.config).unwrap();
    let others: Vec<_> = old.lines().filter(|line| !line.starts_with("service.workers")).collect();
    let new = format!("service.workers = {workers}\n{}", others.join("\n"));
    std::fs::write(&target.config, new).unwrap();
}

fn udp_sockets(address: SocketAddr) -> usize {
    let table = std::fs::read_to_string("/proc/net/udp").unwrap();
    table.matches(&format!(": 0100007F:{:04X} ", address.port())).count()
}

/// Returns how many connections to `address` the event loops watch, among those that watch any.
fn connections_by_worker(daemon: &Lineage, address: SocketAddr) -> BTreeSet<usize> {
    let local = format!("0100007F:{:04X}", address.port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let established = rows.filter(|row| row[1] == local && row[3] == "01");
    let marks: BTreeSet<_> =
        established.map(|row| format!(" ino:{:x} ", row[9].parse::<u64>().unwrap())).collect();
    let files = std::fs::read_dir(format!("/proc/{}/fdinfo", daemon.current())).unwrap();
    let texts = files.filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok());
    let counts = texts.map(|text| marks.iter().filter(|mark| text.contains(*mark)).count());
    counts.filter(|count| *count > 0).collect()
}
