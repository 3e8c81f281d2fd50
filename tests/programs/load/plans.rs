//! `profile` and `plan`, on logs and costs whose right answer can be worked out by hand.

use oblique_testkit::dns::Fake;
use oblique_testkit::{Process, Site, assert_has, number, program};
use rand::prelude::*;
use serde_json::{Value, json};

use super::servers::always;
use super::{ANY_NAME, assert_near, failure, load_tester};

/// Writes the result of a DoT run on a server with those costs.
pub(super) fn write_costs(site: &Site, file: &str, costs: Value) {
    write_costs_of(site, &Fake::resolver(), file, costs);
}

fn write_costs_of(site: &Site, server: &Fake, file: &str, costs: Value) {
    let mut run = site.load_test(&format!("run -s tcp://{} --queries 10", server.address));
    let mut all_costs = json!({
        "query_cpu_us": 20, "full_setup_cpu_us": 400, "connection_bytes": 20_000,
        "base_bytes": 0, "idle_cores": 0, "extra_queries": 0,
    });
    for (name, value) in costs.as_object().unwrap() {
        all_costs[name] = value.clone();
    }
    run["lanes"][0]["mode"] = "dot".into();
    run["lanes"][0]["costs"] = all_costs;
    site.write(file, run.to_string());
}

/// One connection of a simulated client.
struct Connection {
    client: u32,
    times: Vec<f64>,
}

/// Ten minutes of clients that ask 0.25 times a second at random, and never close, behind an idle
/// timeout of 10 s.
fn never_closing_clients(clients: u32) -> Vec<Connection> {
    let mut random = StdRng::seed_from_u64(1);
    let mut connections: Vec<Connection> = Vec::new();
    for client in 0..clients {
        let mut time = 0.0;
        while time < 600.0 {
            let gap = -4.0 * (1.0 - random.random::<f64>()).ln();
            time += gap;
            match connections.last_mut() {
                _ if time >= 600.0 => {}
                Some(open) if open.client == client && gap <= 10.0 => open.times.push(time),
                _ => connections.push(Connection { client, times: vec![time] }),
            }
        }
    }
    connections
}

fn query_log(connections: &[Connection]) -> String {
    let mut log = String::new();
    for (port, connection) in connections.iter().enumerate() {
        let [_, _, high, low] = connection.client.to_be_bytes();
        for time in &connection.times {
            log += &format!(
                "{:.3},10.0.{high}.{low},{}\n",
                1_798_320_000.0 + time,
                1024 + port % 60_000
            );
        }
    }
    log
}

/// The set-ups a second and the open connections of 5 million clients like those of a profile.
fn planned(site: &Site, profile: &str, idle_timeout: u32) -> [f64; 2] {
    let flags = format!("--subscribers 5000000 --mix {profile}:dot --idle-timeout {idle_timeout}s");
    let plan = site.load_test(&format!("plan costs.json {flags}"));
    ["/connections_per_second", "/open_connections"].map(|figure| number(&plan, figure))
}

/// What those figures truly are for clients that ask at random and never close.
fn true_demand(idle_timeout: u32) -> [f64; 2] {
    let share_of_long_gaps = (-0.25 * f64::from(idle_timeout)).exp();
    [1_250_000.0 * share_of_long_gaps, 5_000_000.0 * (1.0 - share_of_long_gaps)]
}

#[track_caller]
fn assert_plans_truly(site: &Site, profile: &str, idle_timeouts: &[u32], tolerance: f64) {
    for timeout in idle_timeouts {
        for (planned, truth) in
            planned(site, profile, *timeout).into_iter().zip(true_demand(*timeout))
        {
            assert_near(planned, truth, tolerance);
        }
    }
}

#[test]
fn a_plan_is_for_the_busy_hour_of_a_days_profile() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    // Ten clients ask every 5 minutes, but every 20 s from half past eight in the evening.
    let is_asked = |second: &u32| second.is_multiple_of(300) || (73_800..77_400).contains(second);
    let times: Vec<f64> = (0..=86_400).step_by(20).filter(is_asked).map(f64::from).collect();
    let day: Vec<_> = (0..10).map(|client| Connection { client, times: times.clone() }).collect();
    site.write("log.csv", query_log(&day));
    assert_has!(
        load_tester(&site, "profile log.csv -o day.json").stdout,
        "busy hour has 9.45 times"
    );

    let peak = |flags: &str| {
        let line = format!("plan costs.json --subscribers 1M --mix day.json:dot {flags}");
        number(&site.load_test(&line), "/queries_per_second")
    };
    assert_near(peak(""), 50_000.0, 0.01);
    assert_near(peak("--fixed-rate 0.00529"), 50_000.0, 0.01);
    assert_near(peak("--fixed-rate 0.1 --peak-factor 2"), 200_000.0, 0.01);
}

#[test]
fn a_plan_warns_of_more_lookups_than_a_server_may_take() {
    let site = Site::default();
    write_costs(
        &site,
        "costs.json",
        json!({"query_cpu_us": 2, "miss_cpu_us": 20, "hit_ratio": 0.85}),
    );
    let plan = |subscribers: &str| {
        let flags = format!("--subscribers {subscribers} --cores 64 --memory 1000GiB");
        site.load_test(&format!("plan costs.json {flags}"))
    };
    assert_eq!(plan("6M")["servers"], 1);
    assert_has!(plan("6M")["notes"], "225,000 misses a second", "22,500 lookups under way");
    assert!(!plan("100k")["notes"].to_string().contains("lookups"));
}

#[test]
fn a_log_already_includes_its_own_idle_timeout() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    site.write("log.csv", query_log(&never_closing_clients(400)));
    site.load_test("profile log.csv -o unknown.json");
    assert_plans_truly(&site, "unknown.json", &[10, 2, 5], 0.04);
    // The 10 s may be the clients' own timeout, so a longer one on the server is not credited.
    assert_eq!(planned(&site, "unknown.json", 20)[0], planned(&site, "unknown.json", 10)[0]);

    site.load_test("profile log.csv --idle-timeout 10s -o known.json");
    assert_plans_truly(&site, "known.json", &[2, 10, 15, 20], 0.1);

    site.load_test("profile log.csv --by-address -o udp.json");
    assert_plans_truly(&site, "udp.json", &[2, 10, 15], 0.1);
}

#[test]
fn a_connection_log_says_its_own_idle_timeout() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    let mut log = String::new();
    for Connection { times, .. } in never_closing_clients(400) {
        let seconds = times[times.len() - 1] - times[0];
        let line = json!({"version": 1, "queries": times.len(), "seconds": seconds, "age": seconds + 10.02, "reason": "idle"});
        log += &format!("{line}\n");
    }
    site.write("connections.log", log);
    assert_eq!(site.load_test("profile connections.log -o p.json")["idle_timeout_seconds"], 10.0);
    assert_plans_truly(&site, "p.json", &[2, 5, 10, 15], 0.15);
}

#[test]
fn a_built_in_profile_already_includes_an_idle_timeout() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    assert_near(planned(&site, "stubby", 10)[0], 1_250_000.0 / 3.61, 0.001);
    let plan = site.load_test("plan costs.json --subscribers 5M --mix stubby");
    assert_has!(plan["notes"].to_string(), "no idle timeout makes a built-in profile's");
}

#[test]
fn the_logged_gaps_drive_the_plan() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    for (gap, queries_a_connection) in [(0.01, 10.0), (60.0, 1.0)] {
        let times = (0..10).map(|number| f64::from(number) * gap).collect();
        site.write("log.csv", query_log(&[Connection { client: 1, times }]));
        site.load_test("profile log.csv -o p.json");
        assert_near(planned(&site, "p.json", 30)[0], 1_250_000.0 / queries_a_connection, 0.01);
    }
}

#[test]
fn clients_that_close_at_once_hold_no_connection_open() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    let one_each =
        |number: u32| Connection { client: number % 10, times: vec![f64::from(number) / 2.0] };
    site.write("log.csv", query_log(&(0..1000).map(one_each).collect::<Vec<_>>()));
    site.load_test("profile log.csv --idle-timeout 10s -o p.json");
    let [setups, open] = planned(&site, "p.json", 60);
    assert_near(setups, 1_250_000.0, 0.01);
    assert_eq!(open, 0.0);
}

#[test]
fn a_longer_idle_timeout_trades_cpu_for_memory() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    let plan =
        site.load_test("plan costs.json --subscribers 1M --mix pfsense --cores 10 --headroom 0");
    assert_eq!([number(&plan, "/cpu_cores").round(), number(&plan, "/servers")], [105.0, 11.0]);
    assert_eq!(plan["binding"], "cpu");

    let flags = "--mix dot --memory 2GB --headroom 0 --idle-timeout 120s,1s";
    let plan = site.load_test(&format!("plan costs.json --subscribers 1M {flags}"));
    assert_eq!([&plan["servers"], &plan["binding"]], [&json!(10), &json!("memory")]);
    assert_eq!(plan["by_idle_timeout"].as_array().unwrap().len(), 2);
    assert!(number(&plan, "/by_idle_timeout/1/cpu_cores") > 10.0 * number(&plan, "/cpu_cores"));
    assert_has!(
        failure(&site, "plan costs.json --subscribers 1 --mix firefox"),
        "needs results for doh"
    );
}

#[test]
fn a_plan_takes_a_peak_spares_misses_and_a_ceiling_and_says_so() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({"miss_cpu_us": 100, "hit_ratio": 0.9}));
    let base = "plan costs.json --subscribers 1M --mix pfsense --cores 10 --headroom 0";
    for (flags, servers) in [
        ("--peak-factor 2", 21.0),
        // 250,000 queries a second at 420 µs, and 50 more for the further misses.
        ("--misses 60%", 12.0),
        ("--spare-servers 2", 13.0),
        // Two sites must carry 10.5 servers' worth, so each of the three has six, and one spare.
        ("--sites 3 --spare-sites 1 --spare-servers 1", 21.0),
    ] {
        assert_eq!(
            number(&site.load_test(&format!("{base} {flags}")), "/servers"),
            servers,
            "{flags}"
        );
    }
    let capped = site.load_test(
        "plan costs.json --subscribers 1M --idle-timeout 2m --headroom 50% --max-connections 40k",
    );
    assert_eq!([&capped["servers"], &capped["binding"]], [&json!(50), &json!("open_connections")]);

    let text =
        load_tester(&site, &format!("{base} --peak-factor 2 --sites 3 --spare-sites 1")).stdout;
    assert_has!(
        text,
        "1,000,000 fixed lines, at 0.25 queries a second",
        "2 times those rates",
        "100% are like pfsense"
    );
    assert_has!(
        text,
        "90% of queries, as in the measurement",
        "0% of each server",
        "1 of 3 equal sites may be down"
    );
    assert_has!(text, "400 µs a set-up", "(costs.json: 127.0.0.1:");

    write_costs(&site, "costs.json", json!({}));
    assert_has!(failure(&site, &format!("{base} --misses 10%")), "needs the cost of a miss");
}

#[test]
fn a_plan_takes_the_costs_at_its_own_load() {
    let site = Site::default();
    let level = |busy_share, query| json!({"busy_share": busy_share, "query_cpu_us": query, "full_setup_cpu_us": 400});
    write_costs(&site, "costs.json", json!({"by_load": [level(0.1, 100), level(0.7, 20)]}));
    let microseconds_a_query = |subscribers: u32| {
        let plan = site.load_test(&format!(
            "plan costs.json --subscribers {subscribers} --cores 1 --idle-timeout 5m"
        ));
        1e6 * number(&plan, "/cpu_cores") / number(&plan, "/queries_per_second")
    };
    assert_near(microseconds_a_query(2000), 100.0, 0.001);
    assert_near(microseconds_a_query(14_000_000), 20.0, 0.03);
}

#[test]
fn two_results_for_one_transport_are_refused() {
    let site = Site::default();
    write_costs(&site, "a.json", json!({}));
    write_costs(&site, "b.json", json!({"query_cpu_us": 80}));
    let error = failure(&site, "plan a.json b.json --subscribers 1000000");
    assert_has!(error, "a.json", "b.json", "both have costs for dot");
}

#[test]
fn costs_that_are_implausible_or_were_measured_on_failures_are_refused() {
    let site = Site::default();
    write_costs(&site, "idle.json", json!({"query_cpu_us": 0.01, "full_setup_cpu_us": 0.2}));
    assert_has!(
        failure(&site, "plan idle.json --subscribers 1000000"),
        "0.2 µs a set-up is too little to be true"
    );

    let broken = always(oblique_testkit::dns::ResponseCode::ServFail);
    write_costs_of(&site, &broken, "old.json", json!({}));
    assert_has!(
        failure(&site, "plan old.json --subscribers 1000000"),
        "100% of queries were lost (SERVFAIL)"
    );

    // The target has no zone for these names, and nothing listens where it forwards.
    let target = site.target("");
    let probe = format!("--server-pid {} {QUICK_CALIBRATION}", target.pid());
    site.load_test(&format!(
        "run -s tls://{} --ca ca.pem --queries 5 {probe} -o failing.json",
        target.dot
    ));
    assert_has!(
        failure(&site, "plan failing.json --subscribers 1000000"),
        "cannot be planned from",
        "SERVFAIL"
    );
}

#[test]
fn a_process_that_does_not_serve_gives_no_plan() {
    let site = Site::default();
    let server = Fake::resolver();
    let bystander = Process::start(&mut site.command("sleep 600"), &site.path("sleep.log"));
    let probe = format!("--server-pid {} {QUICK_CALIBRATION}", bystander.pid());
    site.load_test(&format!("run -s tcp://{} --queries 5 {probe} -o r.json", server.address));
    assert_has!(failure(&site, "plan r.json --subscribers 1000000"), "next to no CPU");
}

#[test]
fn a_supervisor_is_measured_with_its_children() {
    let site = Site::default();
    let mut target = site.target("");
    target.kill();
    let mut shell = site.command("sh -c");
    shell.arg("\"$0\" --config \"$1\" & trap 'kill $!' TERM; wait; wait");
    shell.arg(program("oblique-target").get_program()).arg(&target.config);
    let supervisor = Process::listening(&mut shell, &site.path("supervisor.log"), target.dot);

    let probe = format!("--server-pid {} {QUICK_CALIBRATION}", supervisor.pid());
    let run = site.load_test(&format!(
        "run -s tls://{} {ANY_NAME} --queries 10 {probe} -o r.json",
        target.dot
    ));
    assert!(number(&run, "/lanes/0/costs/query_cpu_us") > 1.0);
    assert!(number(&run, "/lanes/0/costs/base_bytes") > 5e6);
    assert_eq!(
        target.metric("oblique_queries_total"),
        10.0 + number(&run, "/lanes/0/costs/extra_queries")
    );
}

#[test]
fn costs_can_be_read_from_metrics_and_misses_are_sent_only_when_asked_for() {
    let site = Site::default();
    let target = site.target("");
    let probe = format!("--server-metrics http://{} {QUICK_CALIBRATION}", target.metrics);
    let run = format!("run -s tls://{} {ANY_NAME} --queries 10 {probe}", target.dot);
    let all_hits = site.load_test(&run);
    assert!(number(&all_hits, "/server/resident_bytes_peak") > 0.0);
    assert_eq!(all_hits["lanes"][0]["costs"]["miss_cpu_us"], Value::Null);
    assert!(
        site.load_test(&format!("{run} --hit-ratio 90%"))["lanes"][0]["costs"]["miss_cpu_us"]
            .is_number()
    );
}

const QUICK_CALIBRATION: &str =
    "--calibration-time 0.75 --calibration-rate 200 --calibration-connections 150";
