//! What `plan` predicts from a calibration, beside what a different, mixed workload then uses.

use std::net::SocketAddr;

use oblique_testkit::{Process, Site, number, peers, sleep_ms};
use serde_json::Value;

use crate::{Scorecard, load_test, pin};

pub(crate) fn target(card: &mut Scorecard) {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let settings = format!(
        "resolver.zones =\nresolver.forward = '{}'\nservice.workers = 1\n\
         doh.idle-timeout = '2m'\ndot.idle-timeout = '2m'",
        unbound.dns
    );
    predict(card, &site, "oblique-target", || {
        let target = site.target(&settings);
        Server { process: target.process, dot: target.dot, doh: target.address }
    });
}

pub(crate) fn dnsdist(card: &mut Scorecard) {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    predict(card, &site, "dnsdist", || {
        let (dnsdist, _) = peers::dnsdist(&site, unbound.dns);
        Server { process: dnsdist.process, dot: dnsdist.dot, doh: dnsdist.doh }
    });
}

struct Server {
    process: Process,
    dot: SocketAddr,
    doh: SocketAddr,
}

impl Server {
    /// Pins it to its core, and gives the flags with which the load tester watches it.
    fn flags(&self, site: &Site) -> String {
        pin(site, &self.process);
        format!("--ca ca.pem --domain any.z.test --server-pid {}", self.process.pid())
    }
}

/// What a fresh server used under the light load, and then under the heavy one.
struct Usage {
    light_cores: f64,
    light_bytes: f64,
    heavy_cores: f64,
}

/// Each run calibrates afresh. The machine's speed drifts, so its plan is set against the mean of
/// the measurements just before and just after it.
fn predict(card: &mut Scorecard, site: &Site, name: &str, start: impl Fn() -> Server) {
    let mut heavy_rate = None;
    let mut measure_both = || {
        let server = start();
        let (light_cores, light_bytes) = measure(site, &server, LIGHT_RATE);
        let rate = *heavy_rate.get_or_insert((LIGHT_RATE * HEAVY_CORES / light_cores).round());
        (Usage { light_cores, light_bytes, heavy_cores: measure(site, &server, rate).0 }, rate)
    };
    let (mut before, heavy_rate) = measure_both();
    for run in 1..=RUNS {
        let calibration = calibrate(site, &start());
        let (after, _) = measure_both();
        let mut check = |what: &str, predicted: f64, figure: fn(&Usage) -> f64, goal: f64| {
            let (before, after) = (figure(&before), figure(&after));
            let error = 100.0 * (predicted / before.midpoint(after) - 1.0);
            card.check(
                error.abs() <= goal,
                format_args!(
                    "{name}, run {run}: {what}: predicted {predicted:.3}, measured {before:.3} \
                     and {after:.3}: {error:+.1}% (within {goal}%)"
                ),
            );
        };

        let (light, heavy) = (plan(site, LIGHT_RATE), plan(site, heavy_rate));
        let what = format!("cores at {LIGHT_RATE} a second");
        check(&what, number(&light, "/cpu_cores"), |usage| usage.light_cores, 10.0);
        let what = format!("cores at {heavy_rate} a second");
        check(&what, number(&heavy, "/cpu_cores"), |usage| usage.heavy_cores, 10.0);
        let bytes =
            number(&calibration, "/lanes/0/costs/base_bytes") + number(&light, "/memory_bytes");
        check("MiB", bytes / MIB, |usage| usage.light_bytes / MIB, 15.0);
        before = after;
    }
}

fn calibrate(site: &Site, server: &Server) -> Value {
    let lanes = format!("-s {},{} -m dot,doh", server.dot, server.doh);
    let calibration =
        load_test(site, &format!("run {lanes} {} --queries 200 -o costs.json", server.flags(site)));
    for lane in calibration["lanes"].as_array().unwrap() {
        let describe = |level: &Value| {
            let [busy, query, setup] = ["/busy_share", "/query_cpu_us", "/full_setup_cpu_us"]
                .map(|figure| number(level, figure));
            format!("{query:.1} and {setup:.0} at {:.0}%", 100.0 * busy)
        };
        let levels: Vec<String> =
            lane["costs"]["by_load"].as_array().unwrap().iter().map(describe).collect();
        println!("        {}, µs a query and a set-up: {}", lane["mode"], levels.join("; "));
    }
    calibration
}

/// The plan for one core that answers `rate` queries a second.
fn plan(site: &Site, rate: f64) -> Value {
    site.load_test(&format!(
        "plan costs.json --subscribers {CLIENTS} --fixed-rate {} --cores 1 --headroom 0 \
         --idle-timeout 2m --mix firefox=5,stubby=2,fritzbox=2,pfsense=1",
        rate / CLIENTS
    ))
}

/// The server's cores in steady state, and the peak of its memory.
fn measure(site: &Site, server: &Server, rate: f64) -> (f64, f64) {
    // A client's first query opens a connection, so the load is steady once each has asked thrice.
    let warm_up = (3.0 * CLIENTS / rate).ceil() as u64 + 1;
    let Server { dot, doh, .. } = server;
    let line = format!(
        "run -s {doh},{dot},{dot},{dot} --profile firefox,stubby,fritzbox,pfsense --weight 5,2,2,1 {} \
         -c {CLIENTS} -Q {rate} --poisson -l {} --max-loss 0.1% --calibration-time 0",
        server.flags(site),
        warm_up + STEADY_SECONDS + 1
    );
    std::thread::scope(|scope| {
        let running = scope.spawn(|| load_test(site, &line));
        sleep_ms(1000 * warm_up);
        let before = server.process.cpu();
        sleep_ms(1000 * STEADY_SECONDS);
        let cores = (server.process.cpu() - before) / STEADY_SECONDS as f64;
        (cores, number(&running.join().unwrap(), "/server/resident_bytes_peak"))
    })
}

const RUNS: u32 = 3;
const CLIENTS: f64 = 3000.0;
const LIGHT_RATE: f64 = 900.0;
/// The heavy load would take this much at the light one's costs, and takes about half a core. The
/// generator's handshakes cost more than the server's, so its one core can drive no more.
const HEAVY_CORES: f64 = 0.65;
const STEADY_SECONDS: u64 = 15;
const MIB: f64 = 1024.0 * 1024.0;
