//! What a query, a connection and an idle connection cost, beside each peer at its best.

use std::net::SocketAddr;
use std::time::Instant;

use aws_lc_rs::agreement::{self, UnparsedPublicKey, X25519};
use oblique_testkit::{Daemon, Process, Site, free_address, number, peers, sleep_ms};

use crate::table::Table;
use crate::{AS_SHIPPED, Scorecard, load_test, median, on_other_core, pin};

const ROUNDS: usize = 9;
pub(crate) const NAMES: &str = "--ca ca.pem -d names";

pub(crate) fn write_names(site: &Site, count: usize) {
    site.write(
        "names",
        (0..count).map(|number| format!("n{number}.any.z.test A\n")).collect::<String>(),
    );
}

/// A target that caches what it gets from `upstream`.
pub(crate) fn caching_target(site: &Site, upstream: SocketAddr, settings: &str) -> Daemon {
    let forward = format!(
        "resolver.zones =\nresolver.forward = '{upstream}'\ndoh.idle-timeout = '2m'\ndot.idle-timeout = '2m'"
    );
    site.target(&format!("{forward}\n{settings}"))
}

/// The server's microseconds an answer.
pub(crate) fn cost(site: &Site, server: &Process, load: &str) -> f64 {
    let before = server.cpu();
    let run = load_test(site, &format!("run {NAMES} {load}"));
    let answered = number(&run, "/total/rcodes/NOERROR");
    assert!(
        answered > 0.98 * number(&run, "/total/scheduled"),
        "{load}: {}",
        run["total"]["errors"]
    );
    (server.cpu() - before) * 1e6 / answered
}

/// KiB for each of that many connections, which have each asked once or twice.
pub(crate) fn idle_memory(site: &Site, server: &Process, lane: &str, connections: usize) -> f64 {
    load_test(site, &format!("run {NAMES} {lane} -n 1 -q 4"));
    let (before, seconds) = (server.memory(), 2 + connections as u64 / 1000);
    let held = std::thread::scope(|scope| {
        scope.spawn(|| {
            load_test(
                site,
                &format!(
                    "run {NAMES} {lane} -c {connections} --think {seconds}s -l {}",
                    seconds + 3
                ),
            )
        });
        sleep_ms(1000 * (seconds + 2));
        assert!(
            std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count() > connections
        );
        server.memory()
    });
    (held - before) / 1024.0 / connections as f64
}

pub(crate) fn run(card: &mut Scorecard) {
    let (site, mut table) = (Site::default(), Table::default());
    write_names(&site, 1000);
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let (target, (dnsdist, _)) =
        (caching_target(&site, unbound.dns, AS_SHIPPED), peers::dnsdist(&site, unbound.dns));
    let (doh_proxy, doh_proxy_address) = peers::doh_proxy(&site, unbound.dns);
    let proxy = site.proxy(&[target.address], AS_SHIPPED);
    let stub =
        site.stub(&[proxy.address], &[target.address], "service.workers = 1\nlimits.max-lag =");
    for server in [&target.process, &dnsdist.process, &unbound.process, &stub] {
        pin(&site, server);
    }
    for lane in [
        format!("-s {}", stub.address),
        format!("-s {}", dnsdist.dns),
        format!("-s tls://{}", dnsdist.dot),
        format!("-s https://{}", dnsdist.doh),
    ] {
        load_test(&site, &format!("run {NAMES} {lane} -n 1 -q 10"));
    }
    // The machine's speed drifts, so servers take turns, and the round with the median ratio stands.
    let contest = |load: &str, servers: &[(&Process, String)]| -> Vec<f64> {
        let turn = |(server, lane): &(&Process, String)| {
            cost(&site, server, &format!("{lane} {load} -l 1"))
        };
        let mut rounds: Vec<Vec<f64>> =
            (0..ROUNDS).map(|_| servers.iter().map(turn).collect()).collect();
        let ratio = |costs: &[f64]| {
            costs[1..].iter().fold(f64::MAX, |best, cost| best.min(*cost)) / costs[0]
        };
        rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        rounds.swap_remove(ROUNDS / 2)
    };
    let lane = |mode: &str, dot: SocketAddr, doh: SocketAddr| {
        format!("-m {mode} -s {}", if mode == "dot" { dot } else { doh })
    };

    // doh-proxy has no cache, and its upstream gets the generator's core.
    pin(&site, &doh_proxy);
    on_other_core(&site, &format!("taskset -apc 1 {}", unbound.process.pid()));
    let odoh = contest(
        "-m odoh --presealed -c 4 -q 200",
        &[
            (&target, format!("-s {}", target.address)),
            (&doh_proxy, format!("-s {doh_proxy_address}")),
        ],
    );
    pin(&site, &unbound.process);
    table.row(
        card,
        "ODoH query",
        "µs",
        odoh[0],
        ("one X25519", agreement_microseconds()),
        1.0 / 1.5,
    );
    table.row(card, "ODoH query", "µs", odoh[0], ("doh-proxy", odoh[1]), 2.8);

    for (mode, title, clients, goal) in [
        ("dot", "DoT", 4, 2.0),
        ("dot", "DoT", 200, 1.4),
        ("doh", "DoH", 4, 1.5),
        ("doh", "DoH", 200, 1.4),
    ] {
        let costs = contest(
            &format!("-c {clients} -q 200"),
            &[
                (&target, lane(mode, target.dot, target.address)),
                (&dnsdist.process, lane(mode, dnsdist.dot, dnsdist.doh)),
            ],
        );
        table.row(
            card,
            &format!("Cached {title}, {clients}×{}", 200 / clients),
            "µs",
            costs[0],
            ("dnsdist", costs[1]),
            goal,
        );
    }
    let udp = contest(
        "-c 4 -q 200",
        &[
            (&stub, format!("-s {}", stub.address)),
            (&unbound.process, format!("-s {}", unbound.dns)),
        ],
    );
    table.row(card, "Cached UDP at the stub", "µs", udp[0], ("Unbound", udp[1]), 1.2);

    for (mode, title) in [("dot", "DoT"), ("doh", "DoH")] {
        let mut servers = vec![
            (&target.process, lane(mode, target.dot, target.address)),
            (&dnsdist.process, lane(mode, dnsdist.dot, dnsdist.doh)),
            (&unbound.process, lane(mode, unbound.dot, unbound.doh)),
        ];
        servers.extend(
            (mode == "doh").then(|| (&doh_proxy, format!("-s https://{doh_proxy_address}"))),
        );
        let costs = contest("-c 32 --queries-per-connection 1", &servers);
        let best = ["dnsdist", "Unbound", "doh-proxy"]
            .into_iter()
            .zip(costs[1..].iter().copied())
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap();
        table.row(card, &format!("New {title} connection and a query"), "µs", costs[0], best, 2.0);
    }

    let (haproxy, haproxy_address) = haproxy(&site, target.address);
    [&proxy.process, &haproxy].into_iter().for_each(|server| pin(&site, server));
    on_other_core(&site, &format!("taskset -apc 1 {}", target.pid()));
    let relayed = contest(
        "-m odoh --presealed -c 4 -q 200",
        &[
            (&proxy, format!("-s {} --proxy {}", target.url(""), proxy.url(""))),
            (&haproxy, format!("-s {haproxy_address}")),
        ],
    );
    table.row(card, "Relayed query", "µs", relayed[0], ("HAProxy", relayed[1]), 1.0);

    drop((target, dnsdist));
    for (mode, title, goal) in [("dot", "DoT", 2.0), ("doh", "DoH", 1.0)] {
        let (target, (dnsdist, _)) =
            (caching_target(&site, unbound.dns, AS_SHIPPED), peers::dnsdist(&site, unbound.dns));
        let [ours, theirs] = [
            (&target.process, lane(mode, target.dot, target.address)),
            (&dnsdist.process, lane(mode, dnsdist.dot, dnsdist.doh)),
        ]
        .map(|(server, lane)| {
            pin(&site, server);
            idle_memory(&site, server, &lane, 4000)
        });
        table.row(
            card,
            &format!("Idle {title} connection"),
            "KiB",
            ours,
            ("dnsdist", theirs),
            goal,
        );
    }
    table.publish(&site);
}

/// HTTP/2 over TLS on both sides, with all clients sharing its connections to the target.
fn haproxy(site: &Site, target: SocketAddr) -> (Process, SocketAddr) {
    let address = free_address();
    site.write("both.pem", site.read("server.pem") + &site.read("server.key"));
    let config = format!(
        "global\n nbthread 1\n tune.h2.max-concurrent-streams 256\ndefaults\n mode http\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n\
         listen relay\n bind {address} ssl crt both.pem alpn h2\n http-reuse always\n server target {target} ssl ca-file ca.pem alpn h2\n"
    );
    site.write("haproxy.cfg", config);
    (
        Process::listening(
            &mut site.command("haproxy -db -f haproxy.cfg"),
            &site.path("haproxy.log"),
            address,
        ),
        address,
    )
}

fn agreement_microseconds() -> f64 {
    let private = agreement::PrivateKey::generate(&X25519).unwrap();
    let public = private.compute_public_key().unwrap();
    let round = |_| {
        let started = Instant::now();
        for _ in 0..10_000 {
            agreement::agree(
                &private,
                UnparsedPublicKey::new(&X25519, std::hint::black_box(public.as_ref())),
                (),
                |_| Ok(()),
            )
            .unwrap();
        }
        started.elapsed().as_secs_f64() * 100.0
    };
    median((0..3).map(round).collect())
}
