//! The load tester beside dnsperf and h2load, all driving dnsdist.

use std::net::SocketAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::{Site, dns, number, peers};

use crate::{Scorecard, after, load_test, median, on_other_core, pin};

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let (dnsdist, _) = peers::dnsdist(&site, unbound.dns);
    pin(&site, &dnsdist.process);
    write_names(&site, dnsdist.doh);

    compare_cpu(card, &site, "udp", dnsdist.dns, 4);
    compare_cpu(card, &site, "dot", dnsdist.dot, 4);
    compare_cpu(card, &site, "doh", dnsdist.doh, 4);
    compare_cpu(card, &site, "doh", dnsdist.doh, 200);
    compare_figures(card, &site, "udp", dnsdist.dns);
    compare_figures(card, &site, "dot", dnsdist.dot);
    hold_connections(card, &site);
}

/// Writes the same questions as a dnsperf file, and as URLs for h2load.
fn write_names(site: &Site, doh: SocketAddr) {
    let mut names = String::new();
    let mut urls = String::new();
    for number in 0..1000 {
        let name = format!("n{number}.any.z.test");
        let query = BASE64_URL_SAFE_NO_PAD.encode(dns::query(&name, "A").to_vec().unwrap());
        names += &format!("{name} A\n");
        urls += &format!("https://{doh}/dns-query?dns={query}\n");
    }
    site.write("names", names);
    site.write("urls", urls);
}

/// Each generator's own CPU for an answer, with 200 queries in flight.
fn compare_cpu(card: &mut Scorecard, site: &Site, mode: &str, server: SocketAddr, clients: u32) {
    let flags =
        format!("-s 127.0.0.1 -p {} -m {mode} -d names -l 3 -c {clients} -q 200", server.port());
    let depth = 200 / clients;
    let (peer, arguments, answers_label, goal) = match mode {
        "doh" => ("h2load", format!("-i urls -D 3 -c {clients} -m {depth}"), "status codes:", 2.0),
        _ => ("dnsperf", flags.clone(), "Queries completed:", 1.0),
    };
    let mut our_rounds = Vec::new();
    let mut their_rounds = Vec::new();
    for _ in 0..3 {
        let (json, cpu) =
            on_other_core(site, &format!("oblique-loadtest run {flags} --ca ca.pem --json"));
        our_rounds
            .push(cpu * 1e6 / number(&serde_json::from_str(&json).unwrap(), "/total/answered"));
        let (report, cpu) = on_other_core(site, &format!("{peer} {arguments}"));
        their_rounds.push(cpu * 1e6 / after(&report, answers_label));
    }
    let ours = median(our_rounds);
    let theirs = median(their_rounds);
    let ratio = ours / theirs;
    card.check(
        ratio <= goal,
        format_args!(
            "{mode} {clients}×{depth}: {ours:.1} µs a query, {peer} {theirs:.1}: \
             {ratio:.2} times (at most {goal})"
        ),
    );
}

/// Whether the load tester and dnsperf report the same rate and latency for the same load.
fn compare_figures(card: &mut Scorecard, site: &Site, mode: &str, server: SocketAddr) {
    let flags = format!("-s 127.0.0.1 -p {} -m {mode} -d names -l 4 -c 4 -Q 5000", server.port());
    let run = load_test(site, &format!("run {flags} --ca ca.pem"));
    let rate = number(&run, "/total/answered") / number(&run, "/seconds");
    let from_schedule = number(&run, "/total/latency/p50_ms");
    let from_sending = number(&run, "/lanes/0/timings/later_query/p50_ms");

    let (report, _) = on_other_core(site, &format!("dnsperf {flags} -v"));
    let their_rate = after(&report, "Queries per second:");
    let answers = report.lines().filter(|line| line.starts_with("> NOERROR"));
    let seconds = answers.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
    let their_median = 1e3 * median(seconds.collect());
    card.check(
        (rate / their_rate - 1.0).abs() < 0.02 && (from_schedule - their_median).abs() < 0.1,
        format_args!(
            "{mode} at 5,000 a second: {rate:.0} a second, dnsperf {their_rate:.0}; median \
             {from_schedule:.3} ms ({from_sending:.3} from sending), dnsperf {their_median:.3}"
        ),
    );
}

fn hold_connections(card: &mut Scorecard, site: &Site) {
    let target = site.target("doh.idle-timeout = '2m'\ndot.idle-timeout = '2m'");
    pin(site, &target);
    for (mode, address) in [("dot", target.dot), ("doh", target.address)] {
        let held =
            load_test(site, &format!("hold -s {address} -m {mode} --ca ca.pem -d names -c 10000"));
        let open = number(&held, "/open_connections");
        card.check(open == 10_000.0, format_args!("{mode}: one process held {open} connections"));
    }
}
