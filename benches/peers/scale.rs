//! Whether costs stay flat as connections and cached names grow.

use std::net::SocketAddr;

use oblique_testkit::{Daemon, Site, dns, eventually, free_address, sleep_ms};

use crate::load::{NAMES, caching_target, cost, idle_memory, lane, write_names};
use crate::{AS_SHIPPED, Scorecard, load_test, median, pin};

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let plain = free_address();
    let _upstream = site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1"));

    write_names(&site, 1000);
    for mode in ["dot", "doh"] {
        let targets = [(); 2].map(|()| pinned_target(&site, plain, ""));
        let counts = [(&targets[0], 1000), (&targets[1], 10_000)];
        let memory = counts.map(|(target, connections)| {
            idle_memory(&site, target, &lane(mode, target.dot, target.address), connections, 1)
        });
        check_flat(card, &format!("{mode}, KiB a connection at 1,000 and 10,000"), memory);
        let cpu = counts
            .map(|(target, connections)| cost_at_fixed_rate(&site, target, mode, connections));
        check_flat(card, &format!("{mode}, µs a query at 1,000 and 10,000 connections"), cpu);
    }

    let [few, many] = [100_000, 1_000_000].map(|names| cost_of_cache(&site, plain, names));
    check_flat(card, "µs a query with 100,000 and 1,000,000 cached names", [few.0, many.0]);
    check_flat(card, "bytes a name with 100,000 and 1,000,000", [few.1, many.1]);
}

/// Measures the kernel's memory for an idle TCP connection, from the growth of its slab caches.
pub(crate) fn sockets(_: &mut Scorecard) {
    const CONNECTIONS: usize = 10_000;
    let site = Site::default();
    let target = pinned_target(&site, free_address(), "limits.handshake-timeout = '2m'");
    let slab_kibibytes =
        || crate::after(&std::fs::read_to_string("/proc/meminfo").unwrap(), "Slab:");
    rustix::process::setrlimit(rustix::process::Resource::Nofile, {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::Rlimit { current: limit.maximum, ..limit }
    })
    .unwrap();

    // Both ends of each connection are on this machine.
    let before = slab_kibibytes();
    let _clients: Vec<_> = (0..CONNECTIONS).map(|_| dns::tcp(target.dot)).collect();
    eventually("the accepts", || target.metric("connections_open dot") == CONNECTIONS as f64);
    let both_ends = (slab_kibibytes() - before) / CONNECTIONS as f64;
    println!(
        "        the kernel holds {:.1} KiB for each end of an idle connection",
        both_ends / 2.0
    );
}

fn pinned_target(site: &Site, upstream: SocketAddr, settings: &str) -> Daemon {
    let target = caching_target(site, upstream, &format!("{AS_SHIPPED}\n{settings}"));
    pin(site, &target);
    target
}

/// Returns the microseconds a query at 1,000 a second, once every client has connected.
fn cost_at_fixed_rate(site: &Site, target: &Daemon, mode: &str, connections: usize) -> f64 {
    let answers = || target.metric("oblique_queries_total");
    let lane = lane(mode, target.dot, target.address);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            load_test(site, &format!("run {NAMES} {lane} -c {connections} -Q 1000 -l 19"))
        });
        sleep_ms(12_000);
        assert!(target.metric("connections_open") > 0.99 * connections as f64);
        let (cpu_before, answers_before) = (target.cpu(), answers());
        sleep_ms(5000);
        (target.cpu() - cpu_before) * 1e6 / (answers() - answers_before)
    })
}

/// Returns the microseconds a cached query, and the bytes a name, with so many names in the cache.
fn cost_of_cache(site: &Site, upstream: SocketAddr, names: usize) -> (f64, f64) {
    write_names(site, names);
    let target = pinned_target(site, upstream, "cache.size = '1GiB'");
    let lane = format!("-s tls://{} -c 4 -q 200", target.dot);
    let memory_before = target.memory();
    cost(site, &target, &format!("{lane} -n 1"));
    let bytes = (target.memory() - memory_before) / names as f64;

    let misses = target.metric("cache_lookups_total miss");
    let rounds = [(); 3].map(|()| cost(site, &target, &format!("{lane} --queries 1000000")));
    assert_eq!(target.metric("cache_lookups_total miss"), misses);
    (median(rounds.into()), bytes)
}

fn check_flat(card: &mut Scorecard, what: &str, [few, many]: [f64; 2]) {
    let line = format_args!("{what}: {few:.1}, then {many:.1} (under a fifth more)");
    card.check(many < 1.2 * few, line);
}
