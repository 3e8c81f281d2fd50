//! How much of our cost is the libraries': our daemons beside a server that only echoes.

use std::net::SocketAddr;
use std::process::Command;

use oblique_testkit::scorecard::median_round;
use oblique_testkit::{Daemon, Process, Site, free_address};

use crate::load::{Load, caching_target, cost, idle_memory, lane, write_names};
use crate::sealed::{agreement_microseconds, sealed_load};
use crate::{AS_SHIPPED, ECHO_ADDRESS, ECHO_UPSTREAM, Scorecard, echo, pin, pin_beside_generator};

pub(crate) fn run(_: &mut Scorecard) {
    let site = Site::default();
    write_names(&site, 1000);
    let plain = free_address();
    let upstream = site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1"));
    pin_beside_generator(&site, &upstream);

    queries(&site, &Server::start_both(&site, plain));
    relayed_queries(&site, &upstream);
    for (mode, queries) in [("doh", 1), ("doh", 100), ("doq", 1), ("doh3", 1)] {
        let memory = Server::start_both(&site, plain).map(|server| {
            idle_memory(&site, &server.process, &lane(mode, server.doq, server.doh), 4000, queries)
        });
        print_row(&format!("KiB, idle {mode} connection after {queries}"), memory);
    }
}

fn queries(site: &Site, servers: &[Server; 2]) {
    let [target, echo] = servers;
    cost(site, &target.process, &format!("-s tls://{} -n 1 -q 10", target.doq));
    let doh = |server: &Server, shape| Load::doh(site, server.doh, shape);
    compare("µs, cached DoH 200×1", || {
        servers
            .each_ref()
            .map(|server| doh(server, "-c 200 -m 1").steady_cost(site, &server.process))
    });
    compare("µs, new DoH connection and a query", || {
        let shape = "-c 960 -n 960 -r 32 --rate-period 50ms";
        servers.each_ref().map(|server| doh(server, shape).total_cost(site, &server.process))
    });
    for mode in ["doq", "doh3"] {
        compare(&format!("µs, cached {mode} 200×1"), || {
            servers.each_ref().map(|server| {
                let load = format!("{} -c 200 -q 200", lane(mode, server.doq, server.doh));
                Load::Oblique(load).steady_cost(site, &server.process)
            })
        });
    }

    let sealed = sealed_load(site, target.doh, &query_url(target.doh));
    let echoed = sealed.sent_to(target.doh, echo.doh);
    compare("µs, ODoH query, with one X25519 added to the echo", || {
        let floor = echoed.steady_cost(site, &echo.process) + agreement_microseconds();
        [sealed.steady_cost(site, &target.process), floor]
    });
}

fn relayed_queries(site: &Site, target: &Daemon) {
    let proxy = site.proxy(&[target.address], AS_SHIPPED);
    pin(site, &proxy);
    let relay = Server::start_echo(site, Some(target.address));
    let path =
        format!("/proxy?targethost=localhost:{}&targetpath=/dns-query", target.address.port());
    let ours = sealed_load(site, target.address, &proxy.url(&path));
    let bare = sealed_load(site, target.address, &query_url(relay.doh));
    compare("µs, relayed query", || {
        [ours.steady_cost(site, &proxy), bare.steady_cost(site, &relay.process)]
    });
}

struct Server {
    process: Process,
    doh: SocketAddr,
    doq: SocketAddr,
}

impl Server {
    /// Starts a target and the echo server.
    fn start_both(site: &Site, upstream: SocketAddr) -> [Self; 2] {
        let target = caching_target(site, upstream, AS_SHIPPED);
        pin(site, &target);
        let target = Self { process: target.process, doh: target.address, doq: target.dot };
        [target, Self::start_echo(site, None)]
    }

    fn start_echo(site: &Site, upstream: Option<SocketAddr>) -> Self {
        let address = free_address();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(ECHO_ADDRESS, address.to_string()).current_dir(site.folder());
        command.envs(upstream.map(|upstream| (ECHO_UPSTREAM, upstream.to_string())));
        let process = Process::listening(&mut command, &site.path("echo.log"), address);
        pin(site, &process);
        Self { process, doh: address, doq: echo::doq_address(address) }
    }
}

fn query_url(server: SocketAddr) -> String {
    format!("https://localhost:{}/dns-query", server.port())
}

/// Prints the round with the median ratio, of five.
fn compare(work: &str, measure: impl Fn() -> [f64; 2]) {
    print_row(work, median_round((0..5).map(|_| measure()), |[ours, echo]| ours / echo));
}

fn print_row(work: &str, [ours, echo]: [f64; 2]) {
    println!("        {work}: {ours:.1}, and {echo:.1} to echo ({:.2} times)", ours / echo);
}
