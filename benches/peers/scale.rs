//! Whether costs stay flat as connections, cached names and workers grow.

use oblique_testkit::{Site, free_address, peers, sleep_ms, stdout};

use crate::serving::{NAMES, caching_target, cost, idle_memory, write_names};
use crate::{AS_SHIPPED, Scorecard, load_test, median, pin};

pub(crate) fn run(card: &mut Scorecard) {
    let (site, plain) = (Site::default(), free_address());
    let _upstream = site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1"));
    let start = |settings: &str| {
        let target = caching_target(&site, plain, &format!("{AS_SHIPPED}\n{settings}"));
        pin(&site, &target);
        target
    };
    let mut check_flat = |what: &str, [few, many]: [f64; 2]| {
        card.check(
            many < 1.2 * few,
            format_args!("{what}: {few:.1}, then {many:.1} (under a fifth more)"),
        )
    };

    write_names(&site, 1000);
    for mode in ["dot", "doh"] {
        let measure = |connections: usize, rate: usize| {
            let target = start("");
            let lane =
                format!("-m {mode} -s {}", if mode == "dot" { target.dot } else { target.address });
            let memory = idle_memory(&site, &target, &lane, connections);
            let answers = || target.metric("oblique_queries_total");
            // Measured once every client has connected.
            let cpu = std::thread::scope(|scope| {
                let base = answers();
                scope.spawn(|| {
                    load_test(
                        &site,
                        &format!("run {NAMES} {lane} -c {connections} -Q {rate} -l 15"),
                    )
                });
                sleep_ms(9000);
                let before = (target.cpu(), answers());
                assert!(before.1 - base > connections as f64);
                sleep_ms(5000);
                (target.cpu() - before.0) * 1e6 / (answers() - before.1)
            });
            (cpu, memory)
        };
        let (few, few_but_busy, many) =
            (measure(1500, 200), measure(1500, 2000), measure(15_000, 2000));
        let what = |figure: &str| format!("{mode}, {figure} at 1,500 and 15,000 connections");
        check_flat(&what("µs a query, each client at one rate,"), [few.0, many.0]);
        check_flat(&what("µs a query, all at one rate,"), [few_but_busy.0, many.0]);
        check_flat(&what("KiB a connection"), [few.1, many.1]);
    }

    let figures = [100_000, 1_000_000].map(|names| {
        write_names(&site, names);
        let target = start("cache.size = '1GiB'");
        let (lane, before) = (format!("-s tls://{} -c 4 -q 200", target.dot), target.memory());
        cost(&site, &target, &format!("{lane} -n 1"));
        let (memory, misses) =
            (target.memory() - before, target.metric("cache_lookups_total miss"));
        let cpu = median(
            (0..3).map(|_| cost(&site, &target, &format!("{lane} --queries 1000000"))).collect(),
        );
        assert_eq!(target.metric("cache_lookups_total miss"), misses);
        (cpu, memory / names as f64)
    });
    check_flat(
        "µs a query with 100,000 and 1,000,000 cached names",
        figures.map(|figure| figure.0),
    );
    check_flat("bytes a name with 100,000 and 1,000,000", figures.map(|figure| figure.1));
}

/// What a DoH connection holds once it has carried too many queries to rest.
pub(crate) fn veterans(_: &mut Scorecard) {
    const CONNECTIONS: usize = 2000;
    let site = Site::default();
    write_names(&site, 1000);
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let (target, (dnsdist, _)) =
        (caching_target(&site, unbound.dns, AS_SHIPPED), peers::dnsdist(&site, unbound.dns));
    let [ours, theirs] = [(&target.process, target.address), (&dnsdist.process, dnsdist.doh)].map(
        |(server, address)| {
            let load = |shape: &str| {
                load_test(&site, &format!("run {NAMES} -s https://{address} {shape}"))
            };
            pin(&site, server);
            load("-n 1 -q 4");
            let before = server.memory();
            std::thread::scope(|scope| {
                scope.spawn(|| load(&format!("-c {CONNECTIONS} --think 250ms -l 14")));
                sleep_ms(13_000);
                (server.memory() - before) / 1024.0 / CONNECTIONS as f64
            })
        },
    );
    println!("        KiB a DoH connection after 50 queries: {ours:.1}, dnsdist {theirs:.1}");
}

/// Both targets may use either core, beside the generator.
pub(crate) fn workers(_: &mut Scorecard) {
    let (site, plain) = (Site::default(), free_address());
    let _upstream = site.target(&format!("dns.listen = '{plain}'"));
    write_names(&site, 1000);
    let targets =
        [1, 2].map(|workers| caching_target(&site, plain, &format!("service.workers = {workers}")));
    for target in &targets {
        stdout(&mut site.command(&format!("taskset -apc 0,1 {}", target.pid())));
    }
    for (mode, shape) in
        [("dot", "-c 4"), ("dot", "-c 200"), ("doh", "-c 200"), ("odoh", "-c 200 --presealed")]
    {
        let rounds = [(); 3].map(|()| {
            targets.each_ref().map(|target| {
                cost(
                    &site,
                    target,
                    &format!(
                        "-m {mode} -s {} {shape} -q 200 -l 1.5s",
                        if mode == "dot" { target.dot } else { target.address }
                    ),
                )
            })
        });
        let [one, two] = [0, 1].map(|index| median(rounds.map(|round| round[index]).into()));
        println!("        {mode} {shape}: {one:.1} µs a query with one worker, {two:.1} with two");
    }
}
