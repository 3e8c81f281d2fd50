//! Ten minutes of every transport, with rotations, new certificates and reloads.

use oblique_testkit::{Daemon, Site, free_address, in_parallel, number, sleep_ms};

use crate::{Scorecard, scorecard::median};

const SECONDS: u64 = 600;
const PERIOD: u64 = 5;

pub(crate) fn run(card: &mut Scorecard) {
    let (site, plain) = (Site::default(), free_address());
    let _upstream = site.target(&format!("dns.listen = '{plain}'"));
    let ech = "ech.public-name = 'proxy.test'\nech.rotate-every = '10s'\nech.overlap = '30s'";
    // A fifth of the names are new, so a larger cache would grow to the end, and hide a leak.
    let target = format!(
        "cache.size = '4MiB'\nresolver.zones =\nresolver.forward = '{plain}'\nodoh.rotate-every = '20s'\nodoh.overlap = '60s'\n{ech}"
    );
    let daemons =
        site.chain([&target, &format!("state-dir = 'proxy'\n{ech}"), "cache.size = '1MiB'"]);
    let [target, proxy, stub] = &daemons;
    let loads = [
        format!(
            "-s {0},{0},{1},{1},{1} -m dot,doq,doh,doh1,doh3 -c 250 -Q 500 --queries-per-connection 10 --resume",
            target.dot, target.address
        ),
        format!(
            "-s {} -m odoh --proxy {} -c 50 -Q 200 --queries-per-connection 10",
            target.url(""),
            proxy.url("")
        ),
        format!("-s {0},{0} -m udp,tcp -c 10 -Q 200", stub.address),
    ];
    let sample = |daemon: &Daemon| [daemon.memory() / 1e6, daemon.metric("process_open_fds")];
    let (runs, samples) = std::thread::scope(|scope| {
        let runs = scope.spawn(|| {
            in_parallel(3, |index| {
                site.load_test(&format!(
                    "run {} --ca ca.pem --domain any.z.test --hit-ratio 0.8 -l {SECONDS}",
                    loads[index]
                ))
            })
        });
        let step = |_| {
            sleep_ms(1000 * PERIOD - 100);
            let samples = daemons.each_ref().map(sample);
            site.pki.issue("server", |_| {});
            assert!(daemons.iter().all(|daemon| daemon.reload("")));
            samples
        };
        let samples: Vec<_> = (0..SECONDS / PERIOD - 2).map(step).collect();
        (runs.join().unwrap(), samples)
    });
    let total = |pointer| runs.iter().map(|run| number(run, pointer)).sum::<f64>();
    let lost = total("/total/scheduled") - total("/total/rcodes/NOERROR");
    card.check(
        lost == 0.0,
        format_args!(
            "{lost} of {} queries were lost, over {} reloads",
            total("/total/scheduled"),
            samples.len()
        ),
    );
    let fifths: Vec<_> = samples.chunks(samples.len().div_ceil(5)).collect();
    for (daemon, role) in ["target", "proxy", "stub"].into_iter().enumerate() {
        let [[memory, files], [last_memory, last_files]] = [1, 4].map(|fifth| {
            [0, 1].map(|figure| {
                median(fifths[fifth].iter().map(|sample| sample[daemon][figure]).collect())
            })
        });
        card.check(
            last_memory < 1.1 * memory && last_files < 1.1 * files + 5.0,
            format_args!("{role}: {memory:.1} MB and {files} descriptors in minutes 3 and 4; {last_memory:.1} and {last_files} in 9 and 10"),
        );
    }
}
