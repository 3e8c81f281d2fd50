//! What a query costs with four workers, beside its cost with one.

use oblique_testkit::scorecard::median_round;
use oblique_testkit::{Daemon, Site, free_address, stdout};

use crate::load::{Load, caching_target, cost, lane, write_names};
use crate::sealed::sealed_load;
use crate::{AS_SHIPPED, Scorecard, pin_beside_generator};

/// The daemons may use either core, beside the generator.
pub(crate) fn on_both_cores(card: &mut Scorecard) {
    run(card, "0,1");
}

pub(crate) fn on_one_core(card: &mut Scorecard) {
    run(card, "0");
}

fn run(card: &mut Scorecard, cores: &str) {
    let site = Site::default();
    let plain = free_address();
    let upstream = site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1"));
    pin_beside_generator(&site, &upstream);
    write_names(&site, 1000);

    let [one, four] = [1, 4].map(|workers| {
        let udp = free_address();
        let settings = with_workers(workers);
        let target = caching_target(&site, plain, &format!("{settings}\ndns.listen = '{udp}'"));
        let proxy = site.proxy(&[upstream.address], &settings);
        for daemon in [&target, &proxy] {
            stdout(&mut site.command(&format!("taskset -apc {cores} {}", daemon.pid())));
        }
        cost(&site, &target, &format!("-s {udp} -n 1 -q 10"));
        let quic = |mode| {
            Load::Oblique(format!("{} -c 200 -q 200", lane(mode, target.dot, target.address)))
        };
        let relay = format!("/proxy?targethost=localhost:{}", upstream.address.port());
        let relay = proxy.url(&format!("{relay}&targetpath=/dns-query"));
        let loads = [
            Load::dnsperf("udp", udp, "-c 200 -q 200"),
            Load::dnsperf("dot", target.dot, "-c 200 -q 200"),
            Load::doh(&site, target.address, "-c 200 -m 1"),
            quic("doq"),
            quic("doh3"),
            sealed_load(&site, target.address, &target.url("/dns-query")),
            sealed_load(&site, upstream.address, &relay),
        ];
        Setup { target, proxy, loads }
    });

    for (index, title) in WORK.into_iter().enumerate() {
        let measure = |Setup { target, proxy, loads }: &Setup| {
            loads[index].steady_cost(&site, if title == RELAYED { proxy } else { target })
        };
        let rounds = [(); 3].map(|()| [&one, &four].map(measure));
        let [one, four] = median_round(rounds, |[one, four]| four / one);
        let ratio = four / one;
        card.check(
            ratio <= 1.15,
            format_args!("| {title} | {one:.1} µs | {four:.1} µs | {ratio:.2} | (1.15 or less)"),
        );
    }
}

/// Workers that wait for a core, or run under Valgrind, must not shed the load for that.
pub(crate) fn with_workers(count: usize) -> String {
    let settings = AS_SHIPPED.replace("max-lag =", "max-lag = '1m'");
    settings.replace("workers = 1", &format!("workers = {count}"))
}

struct Setup {
    target: Daemon,
    proxy: Daemon,
    loads: [Load; WORK.len()],
}

pub(crate) const WORK: [&str; 7] =
    ["Cached UDP", "Cached DoT", "Cached DoH", "Cached DoQ", "Cached HTTP/3", "ODoH", RELAYED];
pub(crate) const RELAYED: &str = "Relayed query";
