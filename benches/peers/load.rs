//! Drives a server with a generator, and measures what that costs the server.

use std::net::SocketAddr;
use std::time::Instant;

use oblique_testkit::{Daemon, Process, Site, dns, greedy, number, sleep_ms};

use crate::{after, load_test, on_other_core};

pub(crate) const NAMES: &str = "--ca ca.pem -d names";

/// A generator and its arguments, apart from the names to ask and how long to run.
pub(crate) enum Load {
    Dnsperf(String),
    H2load(String),
    /// Our own load tester.
    Oblique(String),
}

impl Load {
    /// Returns DoH GETs for the names of [`write_names`].
    pub(crate) fn doh(site: &Site, server: SocketAddr, shape: &str) -> Self {
        let url = |line: &str| {
            let mut query = dns::query(line.trim_end_matches(" A"), "A");
            query.metadata.id = 0;
            format!("https://{server}{}\n", greedy::doh_path(&query.to_vec().unwrap()))
        };
        let file = format!("urls-{}", server.port());
        site.write(&file, site.read("names").lines().map(url).collect::<String>());
        Self::H2load(format!("-i {file} -H accept:application/dns-message {shape}"))
    }

    pub(crate) fn dnsperf(mode: &str, server: SocketAddr, shape: &str) -> Self {
        Self::Dnsperf(format!("-m {mode} -s {} -p {} {shape}", server.ip(), server.port()))
    }

    /// Returns the same load for another server.
    pub(crate) fn sent_to(&self, old: SocketAddr, new: SocketAddr) -> Self {
        let moved = |arguments: &str| arguments.replace(&old.to_string(), &new.to_string());
        match self {
            Self::Dnsperf(arguments) => Self::Dnsperf(moved(arguments)),
            Self::H2load(arguments) => Self::H2load(moved(arguments)),
            Self::Oblique(arguments) => Self::Oblique(moved(arguments)),
        }
    }

    pub(crate) fn generator(&self) -> &'static str {
        match self {
            Self::Dnsperf(_) => "dnsperf",
            Self::H2load(_) => "h2load",
            Self::Oblique(_) => "oblique-loadtest",
        }
    }

    /// Returns the server's microseconds an answer, once the connections are open.
    pub(crate) fn steady_cost(&self, site: &Site, server: &Process) -> f64 {
        let busy_seconds =
            |milliseconds| cores_used(server, milliseconds) * milliseconds as f64 / 1e3;
        let (seconds, answers) = self.watch(site, busy_seconds);
        seconds * 1e6 / answers
    }

    /// Once the connections are open, has `watch` look at the server for so many milliseconds.
    /// Returns what it saw, and how many answers came in that time.
    pub(crate) fn watch<T>(&self, site: &Site, watch: impl FnOnce(u64) -> T) -> (T, f64) {
        let milliseconds = 1000 * MEASURED_SECONDS - 100;
        std::thread::scope(|scope| {
            let rate = scope.spawn(|| self.rate_after_warm_up(site));
            sleep_ms(1000 * WARM_UP_SECONDS);
            (watch(milliseconds), rate.join().unwrap() * milliseconds as f64 / 1e3)
        })
    }

    /// Returns the server's microseconds an answer, for a load that ends by itself.
    pub(crate) fn total_cost(&self, site: &Site, server: &Process) -> f64 {
        let before = server.cpu();
        let answers = match self {
            Self::Dnsperf(arguments) => after(&dnsperf(site, arguments), "Queries completed:"),
            Self::H2load(arguments) => h2load(site, arguments),
            Self::Oblique(arguments) => {
                number(&checked_load_test(site, arguments), "/total/rcodes/NOERROR")
            }
        };
        (server.cpu() - before) * 1e6 / answers
    }

    fn rate_after_warm_up(&self, site: &Site) -> f64 {
        let seconds = WARM_UP_SECONDS + MEASURED_SECONDS;
        let each_second: Vec<f64> = match self {
            Self::H2load(arguments) => {
                let timing = format!("--warm-up-time {WARM_UP_SECONDS} -D {MEASURED_SECONDS}");
                return h2load(site, &format!("{arguments} {timing}")) / MEASURED_SECONDS as f64;
            }
            Self::Dnsperf(arguments) => {
                // It prints `TIME: RATE` after each second but the last.
                let report = dnsperf(site, &format!("{arguments} -S 1 -l {seconds}.1"));
                let rate = |line: &str| {
                    let (time, rate) = line.split_once(": ")?;
                    time.parse::<f64>().and(rate.parse()).ok()
                };
                report.lines().filter_map(rate).collect()
            }
            Self::Oblique(arguments) => {
                let run = checked_load_test(site, &format!("{arguments} -l {seconds}"));
                let series = run["series"].as_array().unwrap();
                series.iter().map(|second| number(second, "/latency/count")).collect()
            }
        };
        let measured = &each_second[WARM_UP_SECONDS as usize..seconds as usize];
        measured.iter().sum::<f64>() / MEASURED_SECONDS as f64
    }
}

/// Watches a server for a while, and returns how many cores it kept busy.
pub(crate) fn cores_used(server: &Process, milliseconds: u64) -> f64 {
    let started = Instant::now();
    let before = server.cpu();
    sleep_ms(milliseconds);
    (server.cpu() - before) / started.elapsed().as_secs_f64()
}

/// Returns the server's microseconds an answer over a whole run of the load tester.
pub(crate) fn cost(site: &Site, server: &Process, arguments: &str) -> f64 {
    Load::Oblique(arguments.to_owned()).total_cost(site, server)
}

/// Returns the server's KiB for each of so many idle connections that have carried `queries`.
pub(crate) fn idle_memory(
    site: &Site,
    server: &Process,
    lane: &str,
    connections: usize,
    queries: usize,
) -> f64 {
    checked_load_test(site, &format!("{lane} -n 1 -q 4"));
    let shape = format!("-c {connections} --queries-per-connection {queries} --in-flight 5 -l 3");
    let held =
        load_test(site, &format!("hold {NAMES} {lane} {shape} --server-pid {}", server.pid()));
    number(&held, "/connection_bytes") / 1024.0
}

pub(crate) fn write_names(site: &Site, count: usize) {
    let lines: String = (0..count).map(|number| format!("n{number}.any.z.test A\n")).collect();
    site.write("names", lines);
}

/// Starts a target that caches what it gets from `upstream`.
pub(crate) fn caching_target(site: &Site, upstream: SocketAddr, settings: &str) -> Daemon {
    let timeouts =
        ["doh", "dot", "doh3", "doq"].map(|table| format!("{table}.idle-timeout = '2m'"));
    let timeouts = timeouts.join("\n");
    site.target(&format!(
        "resolver.zones =\nresolver.forward = '{upstream}'\n{timeouts}\n{settings}"
    ))
}

/// Returns the load tester's flags for one of a target's listeners.
pub(crate) fn lane(mode: &str, dot: SocketAddr, doh: SocketAddr) -> String {
    let address = if ["dot", "doq"].contains(&mode) { dot } else { doh };
    format!("-m {mode} -s {address}")
}

fn checked_load_test(site: &Site, arguments: &str) -> serde_json::Value {
    let run = load_test(site, &format!("run {NAMES} {arguments}"));
    let share = number(&run, "/total/rcodes/NOERROR") / number(&run, "/total/scheduled");
    assert!(share > 0.98, "{arguments}: {}", run["total"]["errors"]);
    run
}

fn dnsperf(site: &Site, arguments: &str) -> String {
    let (report, _) = on_other_core(site, &format!("dnsperf -d names {arguments}"));
    assert!(after(&report, "NOERROR") > 0.98 * after(&report, "Queries sent:"), "{report}");
    report
}

/// Returns how many requests got 200. h2load does not read the answers, so callers check some.
fn h2load(site: &Site, arguments: &str) -> f64 {
    let tls = "--groups X25519 --tls13-ciphers TLS_AES_128_GCM_SHA256";
    let (report, _) = on_other_core(site, &format!("h2load {tls} {arguments}"));
    assert!(report.contains(" 0 3xx, 0 4xx, 0 5xx"), "{report}");
    after(&report, "status codes:")
}

const WARM_UP_SECONDS: u64 = 1;
const MEASURED_SECONDS: u64 = 2;
