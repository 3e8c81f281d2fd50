//! The resolver: uncached queries beside Unbound, the cost of policy zones, and a restart.

use std::time::{Duration, Instant};

use oblique_testkit::hierarchy::Hierarchy;
use oblique_testkit::scorecard::median_round;
use oblique_testkit::{Daemon, Process, Site, number, peers, stdout};

use crate::load::{NAMES, caching_target, cost, write_names};
use crate::{AS_SHIPPED, Scorecard, after, load_test, pin};

/// Uncached, validated queries on a signed hierarchy, beside Unbound with its defaults.
pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let hierarchy = Hierarchy::start(&site, 200);
    let line = |(name, rtype): &(String, &str)| format!("{name} {rtype}\n");
    site.write("names", hierarchy.questions(QUESTIONS, true).iter().map(line).collect::<String>());

    let rounds = (0..5).map(|_| Round::run(&site, &hierarchy));
    let Round { our_cpu, their_cpu, our_queries: ours, their_queries: theirs } =
        median_round(rounds, |round| round.our_cpu / round.their_cpu);
    let ratio = our_cpu / their_cpu;
    card.check(
        ratio < 0.5,
        format_args!(
            "{our_cpu:.0} µs a query, Unbound {their_cpu:.0}: {ratio:.2} times (under 0.5)"
        ),
    );
    card.check(
        ours <= theirs,
        format_args!(
            "{ours} upstream queries, Unbound {theirs}: {:.2} times (at most 1)",
            ours / theirs
        ),
    );
}

/// Both resolvers, from cold.
struct Round {
    /// In microseconds a query.
    our_cpu: f64,
    their_cpu: f64,
    our_queries: f64,
    their_queries: f64,
}

impl Round {
    fn run(site: &Site, hierarchy: &Hierarchy) -> Self {
        let target = site.target(&format!("{}\nservice.workers = 1", Hierarchy::TARGET));
        let unbound = hierarchy.unbound(site);
        let our_cpu = cpu_per_question(site, &target, target.dot);
        let their_cpu = cpu_per_question(site, &unbound.process, unbound.dot);
        let stats = format!("unbound-control -c unbound-{}.conf stats", unbound.dns.port());
        let stats = stdout(&mut site.command(&stats));
        Self {
            our_cpu,
            their_cpu,
            our_queries: target.metric("oblique_iterative_queries_total"),
            their_queries: after(&stats, "num.query.udpout=") + after(&stats, "num.query.tcpout="),
        }
    }
}

fn cpu_per_question(site: &Site, server: &Process, dot: std::net::SocketAddr) -> f64 {
    pin(site, server);
    let before = server.cpu();
    let run = load_test(site, &format!("run {NAMES} -s tls://{dot} -D -c 4 -q 40"));
    let answered = number(&run, "/total/rcodes/NOERROR") + number(&run, "/total/rcodes/NXDOMAIN");
    assert_eq!(answered, QUESTIONS as f64);
    (server.cpu() - before) * 1e6 / answered
}

/// Cached queries with and without a million policy rules, and with them in the last of ten views.
pub(crate) fn policy(card: &mut Scorecard) {
    let site = Site::default();
    write_names(&site, 1000);
    let rule = |number: u32| match number % 10 {
        0 => format!("*.w{number}.z.test CNAME .\n"),
        1 => format!(
            "32.{}.{}.{}.11.rpz-ip CNAME .\n",
            number & 255,
            number >> 8 & 255,
            number >> 16
        ),
        _ => format!("b{number}.any.z.test CNAME .\n"),
    };
    let rules: String = (0..1_000_000).map(rule).collect();
    site.write("million.rpz", format!("@ SOA a. b. 1 1h 1h 1w 60\n{rules}"));
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let plain = caching_target(&site, unbound.dns, AS_SHIPPED);
    let started = Instant::now();
    let filtering = caching_target(
        &site,
        unbound.dns,
        &format!("{AS_SHIPPED}\nresolver.policy-zones = 'million.rpz'"),
    );
    let start_up = started.elapsed().as_secs_f64();

    let [without, with] = costs_in_turn(&site, [&plain, &filtering]);
    let ratio = with / without;
    card.check(
        ratio <= 1.05,
        format_args!(
            "{with:.2} µs a cached query with a million rules, {without:.2} without: {ratio:.2} times (at most 1.05); \
             {start_up:.1} s to start, and {:.0} MB more",
            (filtering.memory() - plain.memory()) / 1e6
        ),
    );

    let view = |number: u8| {
        let clients = if number == 9 { "127.0.0.1".into() } else { format!("10.{number}.0.0/16") };
        format!(
            "{{name = 'v{number}', clients = '{clients}', server-names = 'v{number}.test', \
             paths = '/v{number}', policy-zones = 'million.rpz'}}"
        )
    };
    let views = (0..10).map(view).collect::<Vec<_>>().join(", ");
    let viewing = caching_target(&site, unbound.dns, &format!("{AS_SHIPPED}\nview = [{views}]"));
    let [without, with] = costs_in_turn(&site, [&plain, &viewing]);
    assert_eq!(
        viewing.metric("oblique_view_queries_total v9"),
        viewing.metric("oblique_queries_total")
    );
    let ratio = with / without;
    card.check(
        ratio <= 1.05,
        format_args!(
            "{with:.2} µs in the last of ten views that all have those rules, {without:.2} with neither: \
             {ratio:.2} times (at most 1.05); {:.0} MB more",
            (viewing.memory() - plain.memory()) / 1e6
        ),
    );
}

/// What a cached query costs each, in microseconds. The machine's speed drifts, so they take turns.
fn costs_in_turn(site: &Site, targets: [&Daemon; 2]) -> [f64; 2] {
    let cost_of =
        |target: &Daemon| cost(site, target, &format!("-s tls://{} -c 4 -q 200 -l 1", target.dot));
    for target in targets {
        pin(site, target);
        cost_of(target);
    }
    median_round((0..21).map(|_| targets.map(cost_of)), |[first, second]| second / first)
}

/// The hit rate under load, before a restart by SIGUSR2 and in the second after it.
pub(crate) fn restart(card: &mut Scorecard) {
    let site = Site::default();
    write_names(&site, CACHED_NAMES);
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let mut target = caching_target(&site, unbound.dns, "");
    let load = format!("run {NAMES} -s tls://{} -c 4", target.dot);
    load_test(&site, &format!("{load} -n 1 -q 100"));

    let lookups = |target: &Daemon| {
        ["hit", "miss"].map(|result| {
            target.metric(&format!("oblique_cache_lookups_total{{result=\"{result}\"}}"))
        })
    };
    let percent = |[hits, misses]: [f64; 2]| 100.0 * hits / (hits + misses);
    let second = || std::thread::sleep(Duration::from_secs(1));
    std::thread::scope(|scope| {
        let loading = scope.spawn(|| load_test(&site, &format!("{load} -Q 5000 -l 8")));
        let start = lookups(&target);
        second();
        second();
        let end = lookups(&target);
        let before = percent([end[0] - start[0], end[1] - start[1]]);

        let signalled = Instant::now();
        target.signal("USR2");
        target.process.wait();
        let took = signalled.elapsed().as_secs_f64();
        second();
        let after = percent(lookups(&target));
        let run = loading.join().unwrap();
        stdout(&mut site.command(&format!("kill {}", target.logged("ready pid="))));
        let lost = number(&run, "/total/scheduled") - number(&run, "/total/rcodes/NOERROR");
        card.check(
            after >= before - 5.0,
            format_args!(
                "{before:.1}% hits before, {after:.1}% in the second after (within 5); \
                 {took:.2} s to replace a target with {CACHED_NAMES} answers; {lost} queries lost"
            ),
        );
    });
}

const QUESTIONS: usize = 14_000;
const CACHED_NAMES: usize = 200_000;
