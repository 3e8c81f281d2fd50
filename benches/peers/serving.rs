//! What a query, a connection and an idle connection cost, beside each peer at its best.

use std::net::SocketAddr;

use oblique_testkit::peers::{self, Peer};
use oblique_testkit::scorecard::median_round;
use oblique_testkit::{Daemon, Process, Site};

use crate::load::{Load, caching_target, cost, idle_memory, lane, write_names};
use crate::sealed::{agreement_microseconds, ohttp_load, sealed_load};
use crate::table::{Goal, Row, Table};
use crate::{AS_SHIPPED, Scorecard, mix, pin, pin_beside_generator};

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    write_names(&site, 1000);
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let mut table = Table::new(card);
    mix::add_rows(&mut table);

    let mut bench = Bench::start(&site, &unbound, &mut table);
    bench.oblivious_queries();
    bench.cached_queries();
    bench.quic();
    bench.new_connections();
    bench.relayed_queries();
    drop(bench);

    idle_connections(&site, &unbound, &mut table);
    table.publish(&site);
}

/// The servers that take turns on core 0.
struct Bench<'a, 'b> {
    site: &'a Site,
    table: &'a mut Table<'b>,
    target: Daemon,
    proxy: Daemon,
    dnsdist: Peer,
    unbound: &'a Peer,
    doh_proxy: Process,
    doh_proxy_address: SocketAddr,
}

/// A name for the table, a server, and the load to put on it.
type Contestant<'a> = (&'static str, &'a Process, Load);

impl<'a, 'b> Bench<'a, 'b> {
    fn start(site: &'a Site, unbound: &'a Peer, table: &'a mut Table<'b>) -> Self {
        let target = caching_target(site, unbound.dns, AS_SHIPPED);
        let proxy = site.proxy(&[target.address], AS_SHIPPED);
        let (dnsdist, _) = peers::dnsdist(site, unbound.dns);
        let (doh_proxy, doh_proxy_address) = peers::doh_proxy(site, unbound.dns);
        for server in [&target, &proxy, &dnsdist.process, &unbound.process, &doh_proxy] {
            pin(site, server);
        }
        // This fills the caches, and checks the answers that h2load will not.
        for (server, dot, doh) in
            [(&*target, target.dot, target.address), (&dnsdist.process, dnsdist.dot, dnsdist.doh)]
        {
            for mode in ["dot", "doh"] {
                cost(site, server, &format!("{} -n 1 -q 10", lane(mode, dot, doh)));
            }
        }
        Self { site, table, target, proxy, dnsdist, unbound, doh_proxy, doh_proxy_address }
    }

    fn oblivious_queries(&mut self) {
        // doh-proxy has no cache, so its upstream must not take from its core.
        pin_beside_generator(self.site, &self.unbound.process);
        let load = |server: SocketAddr| {
            sealed_load(
                self.site,
                server,
                &format!("https://localhost:{}/dns-query", server.port()),
            )
        };
        let contestants = [
            ("Oblique", &*self.target, load(self.target.address)),
            ("doh-proxy", &self.doh_proxy, load(self.doh_proxy_address)),
        ];
        let row = contest(self.site, "ODoH query", &contestants, Load::steady_cost);
        self.table.add(row, Goal::Cheaper(2.8));

        let gateway = ("Oblique", &*self.target, ohttp_load(self.site, &self.target));
        let beside_odoh = [gateway, ("our ODoH", &*self.target, load(self.target.address))];
        let row = contest(self.site, "OHTTP query", &beside_odoh, Load::steady_cost);
        self.table.add(row, Goal::Within(1.15));

        // The two are measured in turn, since the machine's speed drifts.
        let rounds = [(); ROUNDS].map(|()| {
            [contestants[0].2.steady_cost(self.site, &self.target), agreement_microseconds()]
        });
        let [ours, theirs] = median_round(rounds, |[ours, theirs]| ours / theirs);
        let row = Row::new("ODoH query", "h2load", "µs", ours, "one X25519", theirs);
        self.table.add(row, Goal::Within(1.3));
        pin(self.site, &self.unbound.process);
    }

    fn cached_queries(&mut self) {
        let Self { site, target, dnsdist, unbound, table, .. } = self;
        for (clients, dot_goal, doh_goal) in [(4, 2.0, 1.5), (200, 1.4, 2.0)] {
            let each = 200 / clients;
            let dot = |server| Load::dnsperf("dot", server, &format!("-c {clients} -q 200"));
            let doh = |server| Load::doh(site, server, &format!("-c {clients} -m {each}"));
            for (title, ours, theirs, goal) in [
                ("DoT", dot(target.dot), dot(dnsdist.dot), dot_goal),
                ("DoH", doh(target.address), doh(dnsdist.doh), doh_goal),
            ] {
                let contestants =
                    [("Oblique", &target.process, ours), ("dnsdist", &dnsdist.process, theirs)];
                let work = format!("Cached {title}, {clients}×{each}");
                let row = contest(site, &work, &contestants, Load::steady_cost);
                table.add(row, Goal::Cheaper(goal));
            }
        }

        let stub = site.stub(&[self.proxy.address], &[target.address], AS_SHIPPED);
        pin(site, &stub);
        cost(site, &stub, &format!("-s {} -n 1 -q 10", stub.address));
        let udp = |server| Load::dnsperf("udp", server, "-c 4 -q 200");
        let contestants = [
            ("Oblique", &stub.process, udp(stub.address)),
            ("Unbound", &unbound.process, udp(unbound.dns)),
        ];
        let row = contest(site, "Cached UDP at the stub", &contestants, Load::steady_cost);
        table.add(row, Goal::Cheaper(1.2));
    }

    /// None of the peers serves QUIC, so it is set beside our own DoT.
    fn quic(&mut self) {
        let Self { site, target, table, .. } = self;
        let contestants = |mode, shape: &str| {
            let load =
                |mode| Load::Oblique(format!("{} {shape}", lane(mode, target.dot, target.address)));
            [("Oblique", &target.process, load(mode)), ("our DoT", &target.process, load("dot"))]
        };
        for (mode, title, goal) in [("doq", "DoQ", 2.0), ("doh3", "HTTP/3", 3.0)] {
            let cached = contestants(mode, "-c 200 -q 200");
            let row = contest(site, &format!("Cached {title}, 200×1"), &cached, Load::steady_cost);
            table.add(row, Goal::Within(goal));

            let new = contestants(mode, "-c 32 --queries-per-connection 1 --queries 1000");
            let work = format!("New {title} connection and a query");
            table.add(contest(site, &work, &new, Load::total_cost), Goal::None);
        }
    }

    fn new_connections(&mut self) {
        let Self { site, target, dnsdist, unbound, table, .. } = self;
        // dnsperf cannot drive this: it opens several connections for each query that it completes.
        let dot = |server| {
            Load::Oblique(format!(
                "-s tls://{server} -c 32 --queries-per-connection 1 --queries 1000"
            ))
        };
        let contestants = [
            ("Oblique", &target.process, dot(target.dot)),
            ("dnsdist", &dnsdist.process, dot(dnsdist.dot)),
            ("Unbound", &unbound.process, dot(unbound.dot)),
        ];
        let row = contest(site, "New DoT connection and a query", &contestants, Load::total_cost);
        table.add(row, Goal::Cheaper(2.0));

        let doh = |server| Load::doh(site, server, "-c 960 -n 960 -r 32 --rate-period 50ms");
        let contestants = [
            ("Oblique", &target.process, doh(target.address)),
            ("dnsdist", &dnsdist.process, doh(dnsdist.doh)),
            ("Unbound", &unbound.process, doh(unbound.doh)),
            ("doh-proxy", &self.doh_proxy, doh(self.doh_proxy_address)),
        ];
        let row = contest(site, "New DoH connection and a query", &contestants, Load::total_cost);
        table.add(row, Goal::Cheaper(2.0));
    }

    fn relayed_queries(&mut self) {
        let Self { site, target, proxy, table, .. } = self;
        let (haproxy, address) = peers::haproxy_relay(site, target.address);
        pin(site, &haproxy);
        pin_beside_generator(site, target);
        let path =
            format!("/proxy?targethost=localhost:{}&targetpath=/dns-query", target.address.port());
        let load = |url: String| sealed_load(site, target.address, &url);
        let contestants = [
            ("Oblique", &proxy.process, load(proxy.url(&path))),
            ("HAProxy", &haproxy, load(format!("https://localhost:{}/dns-query", address.port()))),
        ];
        let row = contest(site, "Relayed query", &contestants, Load::steady_cost);
        table.add(row, Goal::Cheaper(1.0));
    }
}

/// Each figure is from fresh servers, whose memory holds nothing of an earlier one.
fn idle_connections(site: &Site, unbound: &Peer, table: &mut Table<'_>) {
    const CONNECTIONS: usize = 4000;
    let ours = |mode, queries| {
        let target = caching_target(site, unbound.dns, AS_SHIPPED);
        pin(site, &target);
        idle_memory(site, &target, &lane(mode, target.dot, target.address), CONNECTIONS, queries)
    };
    let theirs = |mode, queries| {
        let (Peer { process, dot, doh, .. }, _) = peers::dnsdist(site, unbound.dns);
        pin(site, &process);
        idle_memory(site, &process, &lane(mode, dot, doh), CONNECTIONS, queries)
    };
    let mut add = |work, ours, peer, theirs, goal| {
        table.add(Row::new(work, "oblique-loadtest", "KiB", ours, peer, theirs), goal);
    };
    let dot = ours("dot", 1);
    add("Idle DoT connection", dot, "dnsdist", theirs("dot", 1), Goal::Cheaper(2.0));
    for (work, queries, most) in [
        ("Idle DoH connection, after 1 query", 1, 24.0),
        ("Idle DoH connection, after 100", 100, 30.0),
    ] {
        add(work, ours("doh", queries), "dnsdist", theirs("doh", queries), Goal::AtMost(most));
    }
    add("Idle DoQ connection", ours("doq", 1), "our DoT", dot, Goal::AtMost(23.0));
    add("Idle HTTP/3 connection", ours("doh3", 1), "our DoT", dot, Goal::None);
}

/// Sets the first contestant against the cheapest of the others. The machine's speed drifts, so
/// they take turns, and the round with the median ratio is returned.
fn contest(
    site: &Site,
    work: &str,
    contestants: &[Contestant<'_>],
    measure: fn(&Load, &Site, &Process) -> f64,
) -> Row {
    let round = |()| {
        let mut costs =
            contestants.iter().map(|(name, server, load)| (*name, measure(load, site, server)));
        let (_, ours) = costs.next().unwrap();
        let (peer, theirs) = costs.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        Row::new(work, contestants[0].2.generator(), "µs", ours, peer, theirs)
    };
    median_round([(); ROUNDS].map(round), Row::ratio)
}

const ROUNDS: usize = 5;
