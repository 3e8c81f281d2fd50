//! Three times what a daemon can do with a fifth of a core.

use oblique_testkit::{Daemon, Site, free_address, number, sleep_ms, stdout};
use serde_json::Value;

use crate::cap::capped;
use crate::{Scorecard, load_test, median, pin};

const CAPPED: &str = "service.workers = 1\nlimits.max-lag =";
const SHARE: f64 = 0.2;
const SECONDS: f64 = 15.0;

pub(crate) fn run(card: &mut Scorecard) {
    let (site, plain) = (Site::default(), free_address());
    let aside = |daemon: Daemon| {
        stdout(&mut site.command(&format!("taskset -apc 1 {}", daemon.pid())));
        daemon
    };
    let free_target = aside(site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1")));
    let free_proxy = aside(site.proxy(&[free_target.address], "service.workers = 1"));
    let target =
        || site.target(&format!("{CAPPED}\nresolver.zones =\nresolver.forward = '{plain}'"));
    let proxy = || site.proxy(&[free_target.address], CAPPED);
    let sealed = |proxy: &Daemon| {
        format!("-m odoh --presealed -s {} --proxy {}", free_target.url(""), proxy.url(""))
    };
    let one_each = "--queries-per-connection 1";

    let mut try_out = |title: &str, daemon: Daemon, load: &dyn Fn(&Daemon) -> String, crowd| {
        flood(card, &site, title, &daemon, &load(&daemon), crowd)
    };
    try_out(
        "target, handshakes",
        target(),
        &|target| format!("-s tls://{} {one_each}", target.dot),
        NEWCOMERS,
    );
    try_out(
        "target, ODoH",
        target(),
        &|target| format!("-m odoh --presealed -s {}", target.address),
        REGULARS,
    );
    try_out(
        "target, uncached",
        target(),
        &|target| format!("-s tls://{} --hit-ratio 0", target.dot),
        REGULARS,
    );
    try_out(
        "proxy, handshakes",
        proxy(),
        &|proxy| format!("{} {one_each}", sealed(proxy)),
        NEWCOMERS,
    );
    try_out("proxy, ODoH", proxy(), &sealed, REGULARS);
    try_out(
        "stub, uncached",
        site.stub(&[free_proxy.address], &[free_target.address], CAPPED),
        &|stub| format!("-s {} --hit-ratio 0", stub.address),
        REGULARS,
    );
}

/// How many clients offer the load, and the numbers in flight with which the peak is sought.
#[derive(Clone, Copy)]
struct Crowd {
    clients: usize,
    depths: [usize; 3],
}

const NEWCOMERS: Crowd = Crowd { clients: 4000, depths: [8, 16, 32] };
const REGULARS: Crowd = Crowd { clients: 32, depths: [64, 128, 256] };

fn flood(
    card: &mut Scorecard,
    site: &Site,
    title: &str,
    daemon: &Daemon,
    load: &str,
    Crowd { clients, depths }: Crowd,
) {
    let run = |flags: String| {
        load_test(site, &format!("run --ca ca.pem --domain any.z.test -t 2s {load} {flags}"))
    };
    let good = |run: &Value| run["total"]["rcodes"]["NOERROR"].as_f64().unwrap_or(0.0);
    run("-c 8 -q 8 -l 1".into());
    pin(site, daemon);
    let trial = |_| {
        // The deeper, the more is batched, so the peak is the best of several.
        let closed_loop = |depth| run(format!("-c {} -q {depth} -l 2", clients.min(depth)));
        let peak =
            depths.map(|depth| good(&closed_loop(depth)) / 2.0).into_iter().fold(0.0, f64::max);
        sleep_ms(2000);
        let flooded = run(format!("-c {clients} -Q {:.0} -l {SECONDS}", 3.0 * peak));
        sleep_ms(2000);
        let after = run(format!("-c {clients} -Q {:.0} -l 2", peak / 2.0));
        let seconds = flooded["series"].as_array().unwrap().iter().skip(1);
        let total = |name: &str| number(&flooded, &format!("/total/{name}"));
        [
            peak,
            100.0 * good(&flooded) / SECONDS / peak,
            total("latency/p99_ms"),
            seconds.filter_map(|second| second["latency"]["p99_ms"].as_f64()).fold(0.0, f64::max),
            100.0 * (total("timed_out") + total("not_sent")) / total("scheduled"),
            number(&after, "/total/scheduled") - good(&after),
        ]
    };
    let trials = capped(site, daemon, SHARE, || [(); 3].map(trial));
    let [peak, kept, p99, settled] =
        std::array::from_fn(|figure| median(trials.map(|trial| trial[figure]).into()));
    // A loss is not noise, so the worst trial counts.
    let [unheard, lost] =
        [4, 5].map(|figure| trials.iter().map(|trial| trial[figure]).fold(0.0, f64::max));
    card.check(
        kept >= 90.0 && p99 < 250.0 && unheard < 1.0 && lost == 0.0,
        format_args!(
            "{title}: peak {peak:.0} a second; kept {kept:.0}%, p99 {p99:.0} ms (worst after the first second {settled:.0}), \
             {unheard:.1}% timed out; 2 s later {lost} lost\n        each trial: {trials:.0?}"
        ),
    );
}
