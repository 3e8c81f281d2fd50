//! What remote holders and isolation cost.

use oblique_testkit::{
    Daemon, Relay, Site, eventually, free_address, number, program, sleep_ms, stdout,
};
use serde_json::Value;

use crate::{Scorecard, load_test, median, on_other_core, pin};

const COMMON: &str = "--ca ca.pem --domain any.z.test";
const ONE_WORKER: &str = "service.workers = 1";

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    site.found_fleet();
    isolation(card, &site);
    remote_signing(card, &site);
}

/// Compares ODoH throughput with and without the key process, which shares the target's core.
fn isolation(card: &mut Scorecard, site: &Site) {
    let throughput = |settings: &str| {
        let target = site.fleet_target("de", settings);
        pin(site, &target);
        let line =
            format!("run -s {} -m odoh {COMMON} --presealed -c 4 -q 200 -l 3", target.address);
        answers_a_second(&load_test(site, &line))
    };
    let key_process = site.key_process("de");
    pin(site, &key_process);
    let isolated = format!("{ONE_WORKER}\nkeys.machine =\nkeys.socket = 'de.sock'");

    let mut together = Vec::new();
    let mut apart = Vec::new();
    for _ in 0..3 {
        together.push(throughput(ONE_WORKER));
        apart.push(throughput(&isolated));
    }
    let together = median(together);
    let apart = median(apart);
    let cost = 100.0 * (1.0 - apart / together);
    let figures = format!("ODoH: {together:.0} a second, {apart:.0} isolated");
    card.check(cost < 25.0, format_args!("{figures}: isolation costs {cost:.1}% (under 25%)"));
}

/// Measures what handshakes that wait for a distant holder cost a query on an open connection.
fn remote_signing(card: &mut Scorecard, site: &Site) {
    let address = free_address();
    let relay = Relay::to(address);
    relay.delay(87);
    let behind_relay = format!("keys.listen = '{address}'\nkeys.advertise = '{}'", relay.address);
    let holder = site.fleet_target("de", &format!("{ONE_WORKER}\n{behind_relay}"));
    let outsider = site.fleet_target("us", ONE_WORKER);
    pin(site, &outsider);
    eventually("the holder to be measured", || {
        site.keys("preview --preset eu").contains("measured")
    });
    run_behind_the_probe(site, &holder);

    for (scheme, handshakes) in [("tls", 100), ("tls", 1000), ("quic", 100), ("quic", 1000)] {
        let server = format!("{scheme}://{}", outsider.dot);
        let quiet = probe_p99(site, &server);
        let (loaded, crowd) = std::thread::scope(|scope| {
            let probe = scope.spawn(|| probe_p99(site, &server));
            // The probe's own handshake comes first.
            sleep_ms(1000);
            let crowd = keep_handshaking(site, &server, handshakes);
            (probe.join().unwrap(), crowd)
        });
        card.check(
            loaded < 5.0,
            format_args!(
                "{scheme}: local p99 {quiet:.2} ms, and {loaded:.2} with {handshakes} handshakes \
                 in flight to a holder 175 ms away (under 5)"
            ),
        );
        let rate = answers_a_second(&crowd);
        let median = number(&crowd, "/lanes/0/timings/full_handshake/p50_ms");
        println!(
            "        {rate:.0} remote signatures a second; the median handshake took {median:.0} ms"
        );
    }
}

/// Moves `daemon` to the probe's core, at the lowest priority, so that the probe never waits for it.
fn run_behind_the_probe(site: &Site, daemon: &Daemon) {
    stdout(&mut site.command(&format!("taskset -apc 1 {}", daemon.pid())));
    for thread in std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap() {
        stdout(site.command("renice -n 19 -p").arg(thread.unwrap().file_name()));
    }
}

/// Returns the p99, in milliseconds, of queries that are sent one by one on one connection.
fn probe_p99(site: &Site, server: &str) -> f64 {
    let run = load_test(site, &format!("run -s {server} {COMMON} -q 1 --think 1ms -l 9"));
    number(&run, "/lanes/0/timings/later_query/p99_ms")
}

/// Keeps that many handshakes in flight, at the lowest priority, and returns the run's report.
fn keep_handshaking(site: &Site, server: &str, handshakes: u32) -> Value {
    let line = format!(
        "nice -n 19 '{}' run -s {server} {COMMON} --queries-per-connection 1 -c {handshakes} -l 8 --json",
        program("oblique-loadtest").get_program().display(),
    );
    serde_json::from_str(&on_other_core(site, &line).0).unwrap()
}

fn answers_a_second(run: &Value) -> f64 {
    number(run, "/total/answered") / number(run, "/seconds")
}
