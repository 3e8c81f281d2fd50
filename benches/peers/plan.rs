//! What `plan` predicts from a calibration, beside what a different, mixed workload then uses.

use std::net::SocketAddr;

use oblique_testkit::{Process, Site, number, peers, sleep_ms};

use crate::{Scorecard, load_test, pin};

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    predict(card, &site, "oblique-target", || {
        let forward = format!("resolver.zones =\nresolver.forward = '{}'", unbound.dns);
        let target = site.target(&format!(
            "{forward}\nservice.workers = 1\ndoh.idle-timeout = '2m'\ndot.idle-timeout = '2m'"
        ));
        (target.process, target.dot, target.address)
    });
    predict(card, &site, "dnsdist", || {
        let (dnsdist, _) = peers::dnsdist(&site, unbound.dns);
        (dnsdist.process, dnsdist.dot, dnsdist.doh)
    });
}

fn predict(
    card: &mut Scorecard,
    site: &Site,
    name: &str,
    start: impl Fn() -> (Process, SocketAddr, SocketAddr),
) {
    let common = |server: &Process| {
        pin(site, server);
        format!("--ca ca.pem --domain any.z.test --server-pid {}", server.pid())
    };
    let (server, dot, doh) = start();
    let calibration = load_test(
        site,
        &format!("run -s {dot},{doh} -m dot,doh {} --queries 200 -o costs.json", common(&server)),
    );
    for lane in calibration["lanes"].as_array().unwrap() {
        let [query, setup, bytes] = ["query_cpu_us", "full_setup_cpu_us", "connection_bytes"]
            .map(|cost| number(lane, &format!("/costs/{cost}")));
        println!(
            "        {name} {}: {query:.1} µs a query, {setup:.0} µs a set-up, {:.1} KiB a connection",
            lane["mode"],
            bytes / 1024.0
        );
    }
    drop(server);

    // Light enough for either server to carry on one core.
    let plan = site.load_test("plan costs.json --subscribers 3000 --fixed-rate 0.3 --idle-timeout 2m --mix firefox=5,stubby=2,fritzbox=2,pfsense=1");
    let (server, dot, doh) = start();
    let mix = format!(
        "-s {doh},{dot},{dot},{dot} --profile firefox,stubby,fritzbox,pfsense --weight 5,2,2,1"
    );
    let line = format!(
        "run {mix} {} -c 3000 -Q 900 --poisson -l 70 --calibration-time 0",
        common(&server)
    );
    // Every client's first query opens a connection, so the first 15 s are not steady state.
    let (run, cores) = std::thread::scope(|scope| {
        let run = scope.spawn(|| load_test(site, &line));
        let [early, late] = [15, 50].map(|seconds| {
            sleep_ms(1000 * seconds);
            server.cpu()
        });
        (run.join().unwrap(), (late - early) / 50.0)
    });
    let memory = number(&calibration, "/lanes/0/costs/base_bytes") + number(&plan, "/memory_bytes");
    for (what, predicted, measured) in [
        ("cores", number(&plan, "/cpu_cores"), cores),
        ("MiB", memory / 1_048_576.0, number(&run, "/server/resident_bytes_peak") / 1_048_576.0),
    ] {
        let error = 100.0 * (predicted / measured - 1.0);
        card.check(error.abs() <= 15.0, format_args!("{name}: predicted {predicted:.3} {what}, measured {measured:.3}: {error:+.1}% (within 15%)"));
    }
}
