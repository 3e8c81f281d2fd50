//! The load tester beside dnsperf and h2load, all driving dnsdist.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::{Site, dns, number, peers};

use crate::{Scorecard, after, load_test, median, on_other_core, pin};

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let (dnsdist, _) = peers::dnsdist(&site, unbound.dns);
    pin(&site, &dnsdist.process);
    let names = || (0..1000).map(|number| format!("n{number}.any.z.test"));
    site.write("names", names().map(|name| name + " A\n").collect::<String>());
    let url = |name: String| {
        let query = BASE64_URL_SAFE_NO_PAD.encode(dns::query(&name, "A").to_vec().unwrap());
        format!("https://{}/dns-query?dns={query}\n", dnsdist.doh)
    };
    site.write("urls", names().map(url).collect::<String>());

    for (mode, address, clients) in [
        ("udp", dnsdist.dns, 4),
        ("dot", dnsdist.dot, 4),
        ("doh", dnsdist.doh, 4),
        ("doh", dnsdist.doh, 200),
    ] {
        let flags = format!(
            "-s 127.0.0.1 -p {} -m {mode} -d names -l 3 -c {clients} -q 200",
            address.port()
        );
        let rounds = [(); 3].map(|()| {
            let (json, cpu) =
                on_other_core(&site, &format!("oblique-loadtest run {flags} --ca ca.pem --json"));
            let ours = cpu * 1e6 / number(&serde_json::from_str(&json).unwrap(), "/total/answered");
            let (line, label) = match mode {
                "doh" => (
                    format!("h2load -i urls -D 3 -c {clients} -m {}", 200 / clients),
                    "status codes:",
                ),
                _ => (format!("dnsperf {flags}"), "Queries completed:"),
            };
            let (report, cpu) = on_other_core(&site, &line);
            (ours, cpu * 1e6 / after(&report, label))
        });
        let (ours, theirs) = (
            median(rounds.map(|round| round.0).into()),
            median(rounds.map(|round| round.1).into()),
        );
        let (peer, most) = if mode == "doh" { ("h2load", 2.0) } else { ("dnsperf", 1.0) };
        let shape = format!("{mode} {clients}×{}", 200 / clients);
        card.check(
            ours <= most * theirs,
            format_args!(
                "{shape}: {ours:.1} µs a query, {peer} {theirs:.1}: {:.2} times (at most {most})",
                ours / theirs
            ),
        );
    }

    for (mode, address) in [("udp", dnsdist.dns), ("dot", dnsdist.dot)] {
        let flags =
            format!("-s 127.0.0.1 -p {} -m {mode} -d names -l 4 -c 4 -Q 5000", address.port());
        let ours = load_test(&site, &format!("run {flags} --ca ca.pem"));
        let (report, _) = on_other_core(&site, &format!("dnsperf {flags} -v"));
        let latencies = report.lines().filter(|line| line.starts_with("> NOERROR"));
        let theirs = 1e3
            * median(
                latencies.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect(),
            );
        let (rate, their_rate) = (
            number(&ours, "/total/answered") / number(&ours, "/seconds"),
            after(&report, "Queries per second:"),
        );
        let [scheduled, sent] = ["/total/latency/p50_ms", "/lanes/0/timings/later_query/p50_ms"]
            .map(|pointer| number(&ours, pointer));
        card.check(
            (rate / their_rate - 1.0).abs() < 0.02 && (scheduled - theirs).abs() < 0.1,
            format_args!("{mode} at 5,000 a second: {rate:.0} a second, dnsperf {their_rate:.0}; median {scheduled:.3} ms ({sent:.3} from sending), dnsperf {theirs:.3}"),
        );
    }

    let target = site.target("doh.idle-timeout = '2m'\ndot.idle-timeout = '2m'");
    pin(&site, &target);
    for (mode, address) in [("dot", target.dot), ("doh", target.address)] {
        let run = load_test(
            &site,
            &format!("run -s {address} -m {mode} --ca ca.pem -d names -c 15000 --think 15s -l 32"),
        );
        let (opened, answered) =
            (number(&run, "/total/connections"), number(&run, "/total/answered"));
        card.check(
            opened == 15_000.0 && answered > 29_000.0,
            format_args!(
                "{mode}: one process held {opened} connections, and got {answered} answers on them"
            ),
        );
    }
}
