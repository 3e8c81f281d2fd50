//! Reloads, upgrades, drains and stops, where they meet each other and clients.

mod workers;

use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, UdpSocket};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, Instant};

use oblique_testkit::abuse::is_closed;
use oblique_testkit::dns::{self, ask};
use oblique_testkit::greedy::{Quic, doh_path, framed, http3_get};
use oblique_testkit::web::{self, fetch};
use oblique_testkit::{
    Daemon, Process, Site, ZONE, assert_has, eventually, free_address, meanwhile, program, runtime,
    stdout,
};
use rand::prelude::*;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};

use crate::oblivious_path::ANY;

#[test]
fn commands_that_come_while_a_successor_starts_are_in_force_afterwards() {
    let site = Site::default();
    let target = Lineage(site.target("service.log-level = 'debug'"));
    let reader = SlowZone::awaited_after(&site, || target.signal("USR2"));
    site.write("z.zone", format!("{ZONE}new A 192.0.2.3"));
    std::thread::scope(|scope| {
        let denying = scope.spawn(|| target.ctl("deny 192.0.2.0/24"));
        let reloading = scope.spawn(|| target.ctl("reload"));
        eventually("both to wait", || target.log().matches("a command waits").count() == 2);
        assert!(!denying.is_finished() && !reloading.is_finished());
        reader.finish();
    });
    assert_ne!(target.current(), target.pid());
    assert_has!(target.ctl("deny list"), "192.0.2.0/24");
    assert_eq!(dot(&site, &target).ask("new.z.test"), "NoError 192.0.2.3");

    // A signal is passed on too.
    let reader = SlowZone::awaited_after(&site, || target.send(Signal::USR2));
    site.write("z.zone", format!("{ZONE}newer A 192.0.2.4"));
    target.send(Signal::HUP);
    reader.finish();
    eventually("the reload", || dot(&site, &target).ask("newer.z.test") == "NoError 192.0.2.4");

    target.ctl("log-level warn");
    target.ctl("upgrade");
    assert_eq!(target.ctl("log-level"), "the log level is warn\n");
}

#[test]
fn a_stop_or_a_crash_during_an_upgrade_ends_both_processes() {
    for signal in ["TERM", "KILL"] {
        let site = Site::default();
        let mut target = site.target("");
        let mut reader = SlowZone::awaited_after(&site, || target.signal("USR2"));
        target.signal(signal);
        assert_eq!(target.process.wait().success(), signal == "TERM");
        eventually("the successor's end", || reader.0.write(b"\n").is_err());
        eventually("its sockets to close", || std::net::TcpStream::connect(target.dot).is_err());
    }
}

#[test]
fn signals_during_the_start_are_obeyed_afterwards() {
    let site = Site::default();
    let mut target = site.target("");
    target.kill();
    let start = |target: &mut Daemon| {
        let mut command = program("oblique-target");
        command.arg("--config").arg(&target.config);
        target.process = Process::start(&mut command, &site.path("again.log"));
    };
    let _never_finished = SlowZone::awaited_after(&site, || start(&mut target));
    target.signal("TERM");
    assert!(target.process.wait().success());

    let reader = SlowZone::awaited_after(&site, || start(&mut target));
    site.write("z.zone", format!("{ZONE}new A 192.0.2.3"));
    (0..12).for_each(|_| target.signal("HUP"));
    reader.finish();
    eventually("the reload", || target.log().contains("reloaded"));
    assert_eq!(dot(&site, &target).ask("new.z.test"), "NoError 192.0.2.3");
    target.ctl("reload");
    assert_eq!(target.log().matches("reloaded").count(), 2);
}

#[test]
fn quic_packets_reach_the_process_that_has_their_connection() {
    let site = Site::default();
    let mut target = Lineage(site.target("service.drain-timeout = '20s'"));
    leave_in_mid_handshake(&site, &target);
    let query = framed(&any_query());
    let mut old = Quic::connect(&site, target.dot, "doq");
    assert!(old.request(&query[..9], false));
    // The server takes streams in order, so this answer shows that it has taken the first.
    assert!(old.request(&query, true) && has_answer(&mut old, 1));

    target.ctl("upgrade");
    runtime().block_on(old.streams[0].0.write_all(&query[9..])).unwrap();
    old.streams[0].0.finish().unwrap();
    assert!(has_answer(&mut old, 0));
    for _ in 0..20 {
        let mut new = Quic::connect(&site, target.dot, "doq");
        assert!(new.request(&query, true) && has_answer(&mut new, 0));
        assert_eq!(new.connection.stats().path.lost_packets, 0);
    }
    assert_eq!(target.metric("oblique_queries_total doq"), 20.0);
    target.signal("KILL");
    assert!(!target.process.wait().success(), "the old process did not wait for the handshake");
}

#[test]
fn an_upgrade_follows_a_link_to_where_it_points_by_then() {
    let site = Site::default();
    let mut target = Lineage(site.target(""));
    target.kill();
    let built = program("oblique-target").get_program().to_owned();
    for version in ["v1", "v2"] {
        std::fs::create_dir(site.path(version)).unwrap();
    }
    symlink(&built, site.path("v1/daemon")).unwrap();
    let v2 =
        site.write("v2/daemon", format!("#!/bin/sh\necho this is v2\nexec {built:?} \"$@\"\n"));
    std::fs::set_permissions(v2, PermissionsExt::from_mode(0o755)).unwrap();
    symlink("v1", site.path("current")).unwrap();
    let mut command = std::process::Command::new(site.path("current/daemon"));
    command.arg("--config").arg(&target.config);
    target.process = Process::listening(&mut command, &site.path("again.log"), target.metrics);
    target.logged("ready pid=");

    let point_at = |version| stdout(&mut site.command(&format!("ln -sfn {version} current")));
    point_at("v3");
    assert_has!(target.try_ctl("upgrade").2, "current/daemon", "No such file");
    point_at("v2");
    target.ctl("upgrade");
    assert_has!(target.log(), "this is v2");
}

#[test]
fn a_failed_upgrade_shows_in_the_reply_the_status_and_a_metric() {
    let site = Site::default();
    let target = Lineage(site.target(""));
    assert_eq!(target.metric("oblique_upgrade_failed"), 0.0);
    site.write("z.zone", "broken");
    let (status, _, error) = target.try_ctl("upgrade");
    assert_eq!(status, 1);
    assert_has!(error, "z.zone:1");
    assert_has!(target.ctl("status"), "the last upgrade failed", "z.zone:1", "ready         yes");
    assert_eq!(target.metric("oblique_upgrade_failed"), 1.0);

    site.write("z.zone", ZONE);
    assert_eq!(target.ctl_json("upgrade")["pid"], target.current());
    assert_ne!(target.current(), target.pid());
    assert!(!target.ctl("status").contains("WARNING"));
}

#[test]
fn an_upgrade_moves_between_wildcards_and_single_addresses() {
    let site = Site::default();
    let (plain, quic) = (free_address(), free_address());
    let settings = |host: &str| {
        format!("dns.listen = '{host}:{}'\ndoq.listen = '{host}:{}'\n", plain.port(), quic.port())
    };
    let target = Lineage(site.target(&settings("0.0.0.0")));
    let mut old = "0.0.0.0";
    for new in ["[::]", "0.0.0.0", "127.0.0.1", "[::]"] {
        let config = std::fs::read_to_string(&target.config).unwrap();
        std::fs::write(&target.config, config.replace(&settings(old), &settings(new))).unwrap();
        old = new;
        let mut open = Quic::connect(&site, quic, "doq");
        target.ctl("upgrade");
        assert_has!(target.status()["listeners"], format!("{new}:{}", plain.port()));
        eventually("the old process's farewell", || open.close_code().is_some());
        open = Quic::connect(&site, quic, "doq");
        assert!(open.request(&framed(&any_query()), true) && has_answer(&mut open, 0));
        assert_eq!(ask(plain, "a.any.z.test"), ANY);
        assert_eq!(dns::tcp(plain).ask("a.any.z.test"), ANY);
        let is_open =
            |host: &str| std::net::TcpStream::connect(format!("{host}:{}", plain.port())).is_ok();
        let expected = [new == "[::]", new != "127.0.0.1"];
        eventually("the old socket to close", || ["[::1]", "127.0.0.2"].map(is_open) == expected);
    }
}

#[test]
fn log_lines_are_dropped_and_counted_while_nobody_reads_them() {
    let site = Site::default();
    let mut target = site.target("");
    target.kill();
    stdout(&mut site.command("mkfifo stderr"));
    let _unread = File::options().read(true).write(true).open(site.path("stderr")).unwrap();
    let mut command = site.command("sh -c 'exec \"$0\" --config \"$1\" 2>stderr'");
    command.arg(program("oblique-target").get_program()).arg(&target.config);
    target.process = Process::listening(&mut command, &site.path("again.log"), target.metrics);
    assert_eq!(target.metric("oblique_log_lines_dropped_total"), 0.0);

    std::fs::write(&target.config, format!("{} = 1", "x".repeat(50_000))).unwrap();
    (0..14).for_each(|_| assert_eq!(target.try_ctl("reload").0, 1));
    assert!(target.metric("oblique_log_lines_dropped_total") > 0.0);
    assert_eq!(dot(&site, &target).ask("a.any.z.test"), ANY);
    target.signal("TERM");
    assert!(target.process.wait().success());
}

#[test]
fn a_drained_daemon_serves_but_is_not_ready_until_the_drain_ends_or_it_is_stopped() {
    let site = Site::default();
    let mut target = Lineage(site.target("dot.idle-timeout = '1m'"));
    let is_draining = |target: &Daemon| {
        assert_eq!(dot(&site, target).ask("a.any.z.test"), ANY);
        assert_has!(fetch(target.metrics, "/healthz"), "200 OK");
        let is_draining = target.metric("oblique_draining") == 1.0;
        assert_has!(fetch(target.metrics, "/readyz"), if is_draining { " 503 " } else { " 200 " });
        is_draining
    };
    let mut open = dot(&site, &target);
    assert_eq!(open.ask("a.any.z.test"), ANY);
    let quic = Quic::connect(&site, target.dot, "doq");
    target.ctl("drain");
    assert!(is_closed(&mut open.0));
    eventually("the QUIC close", || quic.close_code() == Some(0));
    assert!(is_draining(&target));
    assert_has!(target.try_ctl("status").1, "PROBLEM", "drain --end");
    target.ctl("drain --end");
    assert!(!is_draining(&target));

    target.ctl("drain");
    target.kill();
    target.start_again();
    assert!(is_draining(&target));
    target.ctl("reload");
    target.ctl("upgrade");
    assert!(is_draining(&target));
    target.send(Signal::TERM);
    target.process.wait();
    eventually("its sockets to close", || {
        !is_udp_bound(target.dot) && !is_udp_bound(target.address)
    });
    target.start_again();
    assert!(!is_draining(&target));
}

#[test]
fn a_connection_that_comes_during_a_drain_is_served_for_ten_seconds() {
    let site = Site::default();
    let target = site.target("");
    target.ctl("drain");
    let opened = Instant::now();
    let mut late = dot(&site, &target);
    eventually("its close", || late.ask("a.any.z.test") != ANY);
    assert!(opened.elapsed() >= Duration::from_secs(10));
    drop(late);
    eventually("its count", || target.metric("connections_closed_total dot shutdown") == 1.0);
}

#[test]
fn a_stop_can_drain_first() {
    let site = Site::default();
    let mut target = site.target("service.drain-before-stop = '1h'");
    target.signal("TERM");
    eventually("the drain", || fetch(target.metrics, "/readyz").contains(" 503 "));
    assert_eq!(dot(&site, &target).ask("a.any.z.test"), ANY);
    for command in ["drain --end", "upgrade", "reload"] {
        assert_has!(target.try_ctl(command).2, "the daemon is stopping");
    }
    target.signal("TERM");
    assert!(target.process.wait().success());

    let mut target = site.target("service.drain-before-stop = '100ms'");
    target.signal("TERM");
    assert!(target.process.wait().success());
}

#[test]
fn random_signals_commands_and_failures_lose_no_query_on_any_transport() {
    let site = Site::default();
    let plain = free_address();
    let target = format!("service.workers = 2\ndns.listen = '{plain}'");
    let daemons = site.chain([&target, "state-dir = 'proxy'", "state-dir = 'stub'"]).map(Lineage);
    let [target, _, stub] = &daemons;
    assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    let load = |number: usize| match number % 8 {
        7 => assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY),
        transport => ask_over(transport, &site, target, plain),
    };
    let mut denied = Vec::new();
    let mut random = StdRng::seed_from_u64(28);
    let disturb = || {
        for step in 0..40 {
            let daemon = &daemons[[0, 0, 1, 2][random.random_range(0..4)]];
            match random.random_range(0..8) {
                0 => daemon.send(Signal::HUP),
                1 => daemon.send(Signal::USR2),
                2 => _ = daemon.ctl("reload"),
                3 => _ = daemon.ctl("upgrade"),
                4 => _ = (daemon.ctl("drain"), daemon.ctl("drain --end")),
                5 => {
                    let config = std::fs::read(&daemon.config).unwrap();
                    std::fs::write(&daemon.config, "misspelt = 1").unwrap();
                    assert_has!(daemon.try_ctl("upgrade").2, "error");
                    std::fs::write(&daemon.config, config).unwrap();
                }
                _ => {
                    daemon.ctl(&format!("deny 192.0.2.{step}"));
                    denied.push((daemon, format!("192.0.2.{step}/32")));
                }
            }
        }
    };
    assert!(meanwhile(load, || _ = meanwhile(|number| load(number + 4), disturb)) > 16);
    for (daemon, network) in denied {
        assert_has!(daemon.ctl("deny list"), network);
    }
}

/// Asks on a new connection, over one of a target's seven transports.
fn ask_over(transport: usize, site: &Site, target: &Daemon, plain: SocketAddr) {
    let over_quic = |address, protocol, request: &[u8]| {
        let mut quic = Quic::connect(site, address, protocol);
        assert!(quic.request(request, true) && has_answer(&mut quic, 0), "{protocol}");
    };
    let over_https = |protocol| {
        let request = web::get(&target.url(&doh_path(&any_query())));
        assert!(holds_answer(web::send(&site.pki.client(protocol), request).body()));
    };
    match transport % 7 {
        0 => assert_eq!(ask(plain, "a.any.z.test"), ANY),
        1 => assert_eq!(dns::tcp(plain).ask("a.any.z.test"), ANY),
        2 => assert_eq!(dot(site, target).ask("a.any.z.test"), ANY),
        3 => over_https("h2"),
        4 => over_https("http/1.1"),
        5 => over_quic(target.dot, "doq", &framed(&any_query())),
        _ => over_quic(target.address, "h3", &http3_get(&any_query())),
    }
}

/// A daemon and its successors, which are no children of the test's. The last ends with this.
struct Lineage(Daemon);

impl Lineage {
    fn current(&self) -> u32 {
        self.status()["pid"].as_u64().unwrap() as u32
    }

    fn send(&self, signal: Signal) {
        // The process may have been replaced since it gave its id.
        let _ = kill_process(Pid::from_raw(self.current() as i32).unwrap(), signal);
    }
}

impl Drop for Lineage {
    fn drop(&mut self) {
        eventually("the last successor's end", || {
            let pid = self.status()["pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32));
            pid.inspect(|pid| _ = kill_process(*pid, Signal::KILL)).is_none()
        });
    }
}

impl Deref for Lineage {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.0
    }
}

impl DerefMut for Lineage {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.0
    }
}

/// Holds a process up in its start, by giving it a pipe in place of the zone's file.
struct SlowZone(File);

impl SlowZone {
    /// Returns once a process has opened the pipe. Later ones find a file again.
    fn awaited_after(site: &Site, start: impl FnOnce()) -> Self {
        let zone = site.path("z.zone");
        std::fs::remove_file(&zone).unwrap();
        stdout(&mut site.command("mkfifo z.zone"));
        start();
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut pipe = None;
        eventually("a reader", || {
            pipe = rustix::fs::open(&zone, flags, Mode::empty()).ok();
            pipe.is_some()
        });
        std::fs::remove_file(&zone).unwrap();
        site.write("z.zone", ZONE);
        Self(pipe.unwrap().into())
    }

    fn finish(mut self) {
        self.0.write_all(ZONE.as_bytes()).unwrap();
    }
}

/// Sends the first packets of a handshake, and no more.
fn leave_in_mid_handshake(site: &Site, target: &Daemon) {
    let trap = UdpSocket::bind("127.0.0.1:0").unwrap();
    trap.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let endpoint = Quic::endpoint(site, "doq");
    let _runtime = runtime().enter();
    let _connecting = endpoint.connect(trap.local_addr().unwrap(), "localhost").unwrap();
    let mut packet = [0; 2000];
    let length = trap.recv(&mut packet).unwrap();
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.send_to(&packet[..length], target.dot).unwrap();
    eventually("the handshake to begin", || target.status()["load"]["connections"] == 1);
}

fn dot(site: &Site, target: &Daemon) -> dns::Dot {
    dns::dot(target.dot, &site.pki.client("dot"))
}

fn any_query() -> Vec<u8> {
    let mut query = dns::query("a.any.z.test", "A");
    query.metadata.id = 0;
    query.to_vec().unwrap()
}

fn has_answer(quic: &mut Quic, stream: usize) -> bool {
    let reading = quic.streams[stream].1.read_to_end(4096);
    let reply = runtime().block_on(async { tokio::time::timeout(PATIENCE, reading).await });
    holds_answer(&reply.unwrap().unwrap())
}

fn holds_answer(reply: &[u8]) -> bool {
    memchr::memmem::find(reply, &[0, 4, 192, 0, 2, 2]).is_some()
}

fn is_udp_bound(address: SocketAddr) -> bool {
    std::fs::read_to_string("/proc/net/udp").unwrap().contains(&format!(":{:04X} ", address.port()))
}

const PATIENCE: Duration = Duration::from_secs(10);
