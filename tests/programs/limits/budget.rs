//! Memory, descriptors and the processor, while one client takes all that it can.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use oblique_testkit::dns::{self, Fake, ask};
use oblique_testkit::{
    Daemon, Process, Site, ZONE, assert_has, eventually, free_address, number, stdout,
};

use crate::oblivious_path::ANY;

/// A target that serves plain DNS too, and whose upstream ignores the names under `dead.example`.
fn target_with_dead_zone(site: &Site, settings: &str) -> (Daemon, SocketAddr, Fake) {
    let upstream = Fake::new(|seen| {
        (!seen.name().ends_with("dead.example.")).then(|| (0, seen.reply([192, 0, 2, 7], 300)))
    });
    let plain = free_address();
    let forward = format!("dns.listen = '{plain}'\nresolver.forward = '{}'", upstream.address);
    let target = site.target(&format!("{forward}\n{settings}"));
    assert_eq!(ask(plain, "first.example"), LIVE);
    (target, plain, upstream)
}

/// Asks for that many dead names from one address. `meanwhile` runs after each hundred, and must
/// wait for an answer, so that the socket's buffer drops none of them.
fn ask_dead_names(server: SocketAddr, hundreds: usize, mut meanwhile: impl FnMut(usize)) {
    let heavy = UdpSocket::bind("127.0.0.2:0").unwrap();
    for round in 0..hundreds {
        for number in 0..100 {
            let query = dns::query(&format!("n{round}-{number}.dead.example"), "A");
            heavy.send_to(&query.to_vec().unwrap(), server).unwrap();
        }
        meanwhile(round);
    }
}

/// Runs the load tester from 127.0.0.2 until the result is dropped.
fn heavy_load(site: &Site, flags: &str) -> Process {
    let line = format!("oblique-loadtest run -a 127.0.0.2 -l 60s {QUIET} {flags}");
    Process::start(&mut site.command(&line), &site.path("heavy.log"))
}

#[track_caller]
fn assert_light_client_loses_nothing(site: &Site, flags: &str) {
    let run = site.load_test(&format!("run -a 127.0.0.3 --queries 40 -q 1 {QUIET} {flags}"));
    assert_eq!(number(&run, "/total/rcodes/NOERROR"), 40.0, "{}", run["total"]);
}

#[test]
fn max_memory_holds_against_unanswerable_queries_and_every_client_is_served_afterwards() {
    let site = Site::default();
    let (target, plain, _upstream) = target_with_dead_zone(&site, "");
    let limit = target.memory() + 16e6;
    assert!(target.reload(&format!("limits.max-memory = '{limit:.0}B'")));
    ask_dead_names(plain, 30, |round| {
        assert_eq!(ask(plain, &format!("n{round}.example")), LIVE);
        assert!(target.memory() <= limit, "{} of {limit}", target.memory());
    });
    eventually("the lookups' end", || target.status()["load"]["in_flight"] == 0);
    let mut clients: Vec<_> = (0..300).map(|_| dns::tcp(plain)).collect();
    assert!(clients.iter_mut().all(|client| client.ask("a.any.z.test") == ANY));
}

#[test]
fn an_idle_daemon_gives_freed_memory_back() {
    let site = Site::default();
    let (target, plain, _upstream) = target_with_dead_zone(&site, "service.workers = 2");
    let before = target.memory();
    let mut peak = before;
    ask_dead_names(plain, 20, |_| {
        assert_eq!(ask(plain, "a.any.z.test"), ANY);
        peak = peak.max(target.memory());
    });
    assert!(peak > before + 4e6, "{before} {peak}");
    eventually("the memory", || target.memory() < (before + peak) / 2.0);
}

#[test]
fn udp_sources_take_no_memory() {
    let site = Site::default();
    let (target, plain, _upstream) =
        target_with_dead_zone(&site, "limits.exempt = []\nallow-clients = '127.0.0.1'");
    let query = dns::query("a.any.z.test", "A").to_vec().unwrap();
    let mut sources = (0x7f10_0000..).map(|bits| (Ipv4Addr::from_bits(bits), 0));
    let mut memory_after = |hundreds| {
        for _ in 0..hundreds {
            for source in sources.by_ref().take(100) {
                UdpSocket::bind(source).unwrap().send_to(&query, plain).unwrap();
            }
            assert_eq!(ask(plain, "a.any.z.test"), ANY);
        }
        target.memory()
    };
    let (before, after) = (memory_after(10), memory_after(200));
    assert!(after < before + 1.5e6, "{before} {after}");
}

#[test]
fn udp_sources_all_over_one_ipv6_network_leave_lookups_for_another() {
    let site = Site::default();
    let settings = "dns.proxy-protocol = '127.0.0.1'\nallow-clients = ['127.0.0.1', '2001::/16']";
    let (target, plain, _upstream) = target_with_dead_zone(&site, settings);
    stdout(&mut site.command(&format!("prlimit --pid {} --nofile=512", target.pid())));
    assert!(target.reload(""));
    let from = |source: &str, name: &str| {
        let header = format!("PROXY TCP6 {source} ::1 99 53\r\n").into_bytes();
        [header, dns::query(name, "A").to_vec().unwrap()].concat()
    };
    let heavy = UdpSocket::bind("127.0.0.1:0").unwrap();
    for round in 0..20 {
        for number in 0..50 {
            let source = format!("2001:db8:{round}:{number}00::1");
            let query = from(&source, &format!("n{round}-{number}.dead.example"));
            heavy.send_to(&query, plain).unwrap();
        }
        let reply = dns::send_bytes(plain, &from("2001:2::1", &format!("n{round}.example")));
        assert_eq!(dns::summary(&dns::Message::from_vec(&reply).unwrap()), LIVE);
    }
    assert!(target.metric("shed_total overload_query") > 0.0);
}

#[test]
fn few_descriptors_are_shared_among_clients_like_lookups() {
    let site = Site::default();
    let (target, plain, _upstream) = target_with_dead_zone(&site, "");
    stdout(&mut site.command(&format!("prlimit --pid {} --nofile=256", target.pid())));
    assert!(target.reload(""));
    ask_dead_names(plain, 20, |round| assert_eq!(ask(plain, &format!("n{round}.example")), LIVE));
    assert!(target.metric("shed_total overload_query") > 0.0);
}

#[test]
fn a_proxys_client_gets_half_of_a_targets_streams_at_most() {
    let site = Site::default();
    let (target, _, _upstream) = target_with_dead_zone(&site, "limits.max-streams = 16");
    let proxy = site.proxy(&[target.address], "targets.connections = 4");
    let path = format!("-m odoh -s {} --proxy {} --hit-ratio 0", target.url(""), proxy.url(""));
    let _heavy = heavy_load(&site, &format!("{path} -Q 100 --domain dead.example"));
    eventually("a refusal", || proxy.metric("shed_total overload_query") > 200.0);
    assert!(number(&proxy.status(), "/load/in_flight") <= 32.0);
    assert_light_client_loses_nothing(&site, &format!("{path} --domain live.example"));
}

#[test]
fn the_cache_and_the_lists_keep_to_half_of_max_memory() {
    let site = Site::default();
    let target = site.target("limits.max-memory = '96MiB'");
    assert!(number(&target.status(), "/cache/max_bytes") <= f64::from(40 << 20));

    // Of 1 MiB, the cache leaves the lists a quarter: 20,164 names, less a few bytes.
    for list in ["a", "b"] {
        site.write(list, (0..15_000).map(|n| format!("{list}{n}.test\n")).collect::<String>());
    }
    site.write("own", "mine.test");
    let [a, b] = ["a", "b"].map(|list| site.path(list).display().to_string());
    let settings =
        format!("block-lists = ['file://{a}', 'file://{b}', 'own']\nlimits.max-memory = '1MiB'");
    let stub =
        site.stub(&[], &[], &format!("{settings}\nserver = [{{url = '{}'}}]", target.url("")));
    assert_has!(stub.log(), "skipped lines of a list");
    for (name, is_blocked) in [("a14999", true), ("b5000", true), ("b5200", false), ("mine", true)]
    {
        assert_eq!(
            ask(stub.address, &format!("{name}.test")).contains("blocked"),
            is_blocked,
            "{name}"
        );
    }
}

#[test]
fn a_local_zone_takes_under_250_bytes_for_a_record() {
    let site = Site::default();
    let empty = site.target("").memory();
    let hosts: String = (0..50_000).map(|number| format!("host{number} A 192.0.2.9\n")).collect();
    site.write("z.zone", format!("{ZONE}{hosts}"));
    let target = site.target("");
    assert!(target.memory() - empty < 50_000.0 * 250.0, "{empty} {}", target.memory());
}

#[test]
fn two_workers_under_the_default_max_lag_shed_only_the_heavy_sources_work() {
    let site = Site::default();
    let (target, _, _upstream) =
        target_with_dead_zone(&site, "service.workers = 2\nlimits.max-lag =");
    let odoh = format!("-m odoh -s {} --domain any.z.test", target.url(""));
    let heavy = heavy_load(&site, &format!("{odoh} --presealed -c 16 -q 4000"));
    let shed = || target.metric("shed_total overload_query");
    eventually("a refusal", || shed() > 0.0);
    assert_light_client_loses_nothing(&site, &odoh);
    let misses = format!("-s tls://{} --domain live.example --hit-ratio 0", target.dot);
    assert_light_client_loses_nothing(&site, &misses);

    drop(heavy);
    eventually("the queue's end", || target.status()["load"]["waiting"] == 0);
    let before = shed();
    assert_light_client_loses_nothing(&site, &odoh);
    assert_eq!(shed(), before);
}

const LIVE: &str = "NoError 192.0.2.7";
const QUIET: &str = "--ca ca.pem --calibration-time 0s";
