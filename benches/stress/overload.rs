//! A flood offers three times what a daemon can do, while another source asks for little.

use oblique_testkit::scorecard::pin_beside_generator;
use oblique_testkit::{Daemon, Site, free_address, number, sleep_ms, stdout};
use serde_json::Value;

use crate::cap::capped;
use crate::{Scorecard, load_test, median, pin};

/// One daemon, and one kind of costly work to flood it with.
struct Case {
    title: &'static str,
    daemon: Daemon,
    /// The load tester's flags for the heavy source, and for the light one.
    heavy: String,
    light: String,
    crowd: Crowd,
}

/// How many clients make up the flood, and the numbers in flight with which the peak is sought.
#[derive(Clone, Copy)]
struct Crowd {
    clients: usize,
    depths: [usize; 3],
    /// What the light source asks for each second.
    light_rate: u32,
    /// The daemon's share of a core.
    share: f64,
}

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let plain = free_address();
    // These have a core to share with the generators, and no cap.
    let upstream = site.target(&format!("dns.listen = '{plain}'\nservice.workers = 1"));
    let other_upstream = site.target("service.workers = 1");
    let upstream_proxy = site.proxy(&[upstream.address], "service.workers = 1");
    for daemon in [&upstream, &other_upstream, &upstream_proxy] {
        pin_beside_generator(&site, daemon);
    }

    let wanted = std::env::var("OBLIQUE_CASE").unwrap_or_default();
    let mut try_out =
        |title: &'static str, daemon: Daemon, load: &dyn Fn(&Daemon) -> [String; 2], crowd| {
            if title.contains(&wanted) {
                let [heavy, light] = load(&daemon);
                Case { title, daemon, heavy, light, crowd }.run(card, &site);
            }
        };
    let target_with = |settings: &str| {
        site.target(&format!("{settings}\nresolver.zones =\nresolver.forward = '{plain}'"))
    };
    let proxy_with = |settings| site.proxy(&[upstream.address, other_upstream.address], settings);
    let (target, proxy) = (|| target_with(CAPPED), || proxy_with(CAPPED));
    let relayed = |proxy: &Daemon, target: &Daemon| {
        format!("-m odoh --presealed -s {} --proxy {}", target.url(""), proxy.url(""))
    };
    let two_sources =
        |load: String| [format!("{load} -a 127.0.0.2"), format!("{load} -a 127.0.0.3")];

    let handshakes = |target: &Daemon| two_sources(format!("-s tls://{} {ONE_EACH}", target.dot));
    try_out("target, handshakes", target(), &handshakes, NEWCOMERS);
    let odoh = |target: &Daemon| two_sources(format!("-m odoh --presealed -s {}", target.address));
    try_out("target, ODoH", target(), &odoh, REGULARS);
    try_out("target on a whole core, ODoH", target(), &odoh, Crowd { share: 1.0, ..REGULARS });
    try_out("target on two workers, ODoH", target_with(TWO_WORKERS), &odoh, REGULARS);
    let uncached = |target: &Daemon| two_sources(format!("-s tls://{} --hit-ratio 0", target.dot));
    try_out("target, uncached", target(), &uncached, REGULARS);

    // The namespace takes the whole network for its own.
    stdout(&mut site.command("ip route add local 2001:db8::/32 dev lo"));
    std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
    let udp = format!("[::1]:{}", free_address().port());
    let open = format!("{CAPPED}\ndns.listen = '{udp}'\nallow-clients = '::/0'");
    let spread = |_: &Daemon| {
        [sources(SPREAD.clients, |number| format!("2001:db8:{number:x}::1")), "::1".to_owned()]
            .map(|sources| format!("-s {udp} --hit-ratio 0 -a {sources}"))
    };
    try_out("target, UDP from all over a /32", target_with(&open), &spread, SPREAD);

    let handshakes =
        |proxy: &Daemon| two_sources(format!("{} {ONE_EACH}", relayed(proxy, &upstream)));
    try_out("proxy, handshakes", proxy(), &handshakes, NEWCOMERS);
    try_out("proxy, ODoH", proxy(), &|proxy| two_sources(relayed(proxy, &upstream)), REGULARS);
    let relaying = |proxy: &Daemon| two_sources(relayed(proxy, &upstream));
    try_out("proxy on two workers, ODoH", proxy_with(TWO_WORKERS), &relaying, REGULARS);
    let many = |proxy: &Daemon| {
        [sources(MANY.clients, |number| format!("127.0.1.{number}")), "127.0.0.3".to_owned()]
            .map(|sources| format!("{} -a {sources}", relayed(proxy, &upstream)))
    };
    try_out("proxy, many sources", proxy(), &many, MANY);
    let two_targets = |proxy: &Daemon| {
        [("127.0.0.2", &upstream), ("127.0.0.3", &other_upstream)]
            .map(|(source, target)| format!("{} -a {source}", relayed(proxy, target)))
    };
    try_out("proxy, two targets", proxy(), &two_targets, REGULARS);

    let stub = site.stub(&[upstream_proxy.address], &[upstream.address], CAPPED);
    let uncached = |stub: &Daemon| two_sources(format!("-s {} --hit-ratio 0", stub.address));
    try_out("stub, uncached", stub, &uncached, REGULARS);
}

/// The figures of one flood.
#[derive(Debug)]
struct Trial {
    peak: f64,
    /// The answers to both sources, as a percentage of the peak.
    kept: f64,
    heavy_p99_ms: f64,
    /// The percentage of the flood that got neither an answer nor a refusal.
    unheard: f64,
    light_answered: f64,
    light_p50_ms: f64,
    light_p99_ms: f64,
    /// The queries lost under a mild load, two seconds after the flood.
    lost_afterwards: f64,
}

impl Case {
    fn run(&self, card: &mut Scorecard, site: &Site) {
        offer(site, &self.heavy, "-c 8 -q 8 -l 1");
        pin(site, &self.daemon);
        let trials =
            capped(site, &self.daemon, self.crowd.share, || [(); 3].map(|()| self.flood(site)));
        let typical = |figure: fn(&Trial) -> f64| median(trials.iter().map(figure).collect());
        // A loss is not noise, so the worst trial counts.
        let worst = |figure: fn(&Trial) -> f64| trials.iter().map(figure).fold(0.0, f64::max);

        let (peak, kept) = (typical(|trial| trial.peak), typical(|trial| trial.kept));
        let p99 = typical(|trial| trial.heavy_p99_ms);
        let (unheard, lost) = (worst(|trial| trial.unheard), worst(|trial| trial.lost_afterwards));
        card.check(
            kept >= 90.0 && p99 < 250.0 && unheard < 1.0 && lost == 0.0,
            format_args!(
                "{}: peak {peak:.0} a second; kept {kept:.0}%, p99 {p99:.0} ms, {unheard:.1}% timed \
                 out; 2 s later {lost} lost",
                self.title
            ),
        );

        let answered = typical(|trial| trial.light_answered);
        let (p50, p99) = (typical(|trial| trial.light_p50_ms), typical(|trial| trial.light_p99_ms));
        card.check(
            answered >= 99.0 && p50 < 20.0 && p99 < 100.0,
            format_args!(
                "  the light source: {answered:.1}% answered, median {p50:.0} ms, p99 {p99:.0} ms"
            ),
        );
        for trial in trials {
            println!("          {trial:.1?}");
        }
    }

    fn flood(&self, site: &Site) -> Trial {
        let Crowd { clients, depths, light_rate, .. } = self.crowd;
        let rate_at = |depth: usize, seconds: f64| {
            // The last run may have counted as a flood, which keeps its source out for a second.
            sleep_ms(1100);
            let shape = format!("-c {} -q {depth} -l {seconds}", clients.min(depth));
            answers(&offer(site, &self.heavy, &shape)) / seconds
        };
        // The more is in flight, the more is batched, so the peak is that of the best depth. It is
        // measured afresh, since the best of several noisy figures is too high.
        let depth = depths.into_iter().max_by_key(|depth| rate_at(*depth, 0.7) as u64).unwrap();
        let peak_before = rate_at(depth, 2.0);
        sleep_ms(1000);

        let (heavy, light) = std::thread::scope(|scope| {
            let shape = format!("-c 4 -Q {light_rate} -l {SECONDS}");
            let light = scope.spawn(move || offer(site, &self.light, &shape));
            let heavy = scope.spawn(|| {
                // The light source and the upstreams share the flood's core, and must not wait for it.
                rustix::process::nice(10).unwrap();
                let shape = format!("-c {clients} -Q {:.0} -l {SECONDS}", 3.0 * peak_before);
                offer(site, &self.heavy, &shape)
            });
            (heavy.join().unwrap(), light.join().unwrap())
        });
        sleep_ms(2000);
        let afterwards =
            offer(site, &self.heavy, &format!("-c {clients} -Q {:.0} -l 2", peak_before / 2.0));
        // The machine's speed drifts.
        let peak = peak_before.midpoint(rate_at(depth, 2.0));

        let total = |run, name: &str| number(run, &format!("/total/{name}"));
        let unheard = total(&heavy, "timed_out") + total(&heavy, "not_sent");
        Trial {
            peak,
            kept: 100.0 * (answers(&heavy) + answers(&light)) / SECONDS / peak,
            heavy_p99_ms: total(&heavy, "latency/p99_ms"),
            unheard: 100.0 * unheard / total(&heavy, "scheduled"),
            light_answered: 100.0 * answers(&light) / total(&light, "scheduled"),
            light_p50_ms: total(&light, "latency/p50_ms"),
            light_p99_ms: total(&light, "latency/p99_ms"),
            lost_afterwards: total(&afterwards, "scheduled") - answers(&afterwards),
        }
    }
}

fn offer(site: &Site, load: &str, shape: &str) -> Value {
    load_test(site, &format!("run --ca ca.pem --domain any.z.test -t 2s {load} {shape}"))
}

fn sources(count: usize, address: impl Fn(usize) -> String) -> String {
    (1..=count).map(address).collect::<Vec<_>>().join(",")
}

fn answers(run: &Value) -> f64 {
    run["total"]["rcodes"]["NOERROR"].as_f64().unwrap_or(0.0)
}

const CAPPED: &str = "service.workers = 1\nlimits.max-lag =";
const TWO_WORKERS: &str = "service.workers = 2\nlimits.max-lag =";
const ONE_EACH: &str = "--queries-per-connection 1";
const NEWCOMERS: Crowd = Crowd { clients: 4000, depths: [8, 16, 32], light_rate: 20, share: SHARE };
const REGULARS: Crowd =
    Crowd { clients: 32, depths: [64, 128, 256], light_rate: 100, share: SHARE };
/// Each of these clients is a source of its own, so an equal share may be only 20 a second.
const MANY: Crowd = Crowd { clients: 100, light_rate: 10, ..REGULARS };
const SPREAD: Crowd = Crowd { clients: 4000, ..REGULARS };
/// With more of a core than this, the generator could not offer three times as much of most work.
const SHARE: f64 = 0.2;
const SECONDS: f64 = 15.0;
