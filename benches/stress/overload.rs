//! Three times what a daemon can do. Its CPU is capped by sharing a core, at low priority, with a
//! busy loop.

use oblique_testkit::{Daemon, Process, Site, free_address, number, sleep_ms, stdout};
use serde_json::Value;

use crate::{Scorecard, load_test, pin};

const CAPPED: &str = "service.workers = 1\nlimits.max-lag =";
const NICENESS: u8 = 10;

pub(crate) fn run(card: &mut Scorecard) {
    let (site, plain) = (Site::default(), free_address());
    let _hog = Process::start(
        &mut site.command("timeout 900 taskset -c 0 sh -c 'while :; do :; done'"),
        &site.path("hog.log"),
    );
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

    let mut try_out =
        |title: &str, daemon: Daemon, load: &dyn Fn(&Daemon) -> String, (few, many)| {
            flood(card, &site, title, &daemon, &load(&daemon), few, many)
        };
    try_out(
        "target, handshakes",
        target(),
        &|target| format!("-s tls://{} {one_each}", target.dot),
        (8, 4000),
    );
    try_out(
        "target, ODoH",
        target(),
        &|target| format!("-m odoh --presealed -s {}", target.address),
        (32, 32),
    );
    try_out(
        "target, uncached",
        target(),
        &|target| format!("-s tls://{} --hit-ratio 0", target.dot),
        (32, 32),
    );
    try_out(
        "proxy, handshakes",
        proxy(),
        &|proxy| format!("{} {one_each}", sealed(proxy)),
        (8, 4000),
    );
    try_out("proxy, ODoH", proxy(), &sealed, (32, 32));
    try_out(
        "stub, uncached",
        site.stub(&[free_proxy.address], &[free_target.address], CAPPED),
        &|stub| format!("-s {} --hit-ratio 0", stub.address),
        (8, 8),
    );
}

/// `few` clients find the peak in a closed loop, and `many` offer three times that.
fn flood(
    card: &mut Scorecard,
    site: &Site,
    title: &str,
    daemon: &Daemon,
    load: &str,
    few: usize,
    many: usize,
) {
    let run = |flags: String| {
        load_test(site, &format!("run --ca ca.pem --domain any.z.test -t 2s {load} {flags}"))
    };
    let good = |run: &Value| run["total"]["rcodes"]["NOERROR"].as_f64().unwrap_or(0.0);
    run(format!("-c {few} -q {few} -l 1"));
    pin(site, daemon);
    for thread in std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap() {
        stdout(site.command(&format!("renice -n {NICENESS} -p")).arg(thread.unwrap().file_name()));
    }
    let peak = good(&run(format!("-c {few} -q {} -l 5", if few == many { 64 } else { few }))) / 5.0;
    let flooded = run(format!("-c {many} -Q {:.0} -l 15", 3.0 * peak));
    sleep_ms(2000);
    let after = run(format!("-c {many} -Q {:.0} -l 2", peak / 2.0));

    let (kept, p99) =
        (100.0 * good(&flooded) / 15.0 / peak, number(&flooded, "/total/latency/p99_ms"));
    let unheard = 100.0
        * (number(&flooded, "/total/timed_out") + number(&flooded, "/total/not_sent"))
        / number(&flooded, "/total/scheduled");
    let (lost_after, p99_after) = (
        number(&after, "/total/scheduled") - good(&after),
        number(&after, "/total/latency/p99_ms"),
    );
    card.check(
        kept >= 90.0 && p99 < 250.0 && unheard < 1.0 && lost_after == 0.0,
        format_args!("{title}: peak {peak:.0} a second; kept {kept:.0}%, p99 {p99:.0} ms, {unheard:.1}% timed out; 2 s later {lost_after} lost, p99 {p99_after:.0} ms"),
    );
}
