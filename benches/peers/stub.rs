//! How the stub chooses and leaves routes, what the oblivious path adds, and how small it is.

use std::env::consts::ARCH;
use std::process::Command;
use std::time::{Duration, Instant};

use oblique_testkit::dns::ask;
use oblique_testkit::{Daemon, Process, Relay, Site, eventually, number, project, sleep_ms, web};

use crate::{Scorecard, median};

const UNCACHED: &str = "--ca ca.pem --domain any.z.test --hit-ratio 0";

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    quickest_pair(card, &site);
    black_hole(card, &site);

    let [target, _proxy, stub] = site.chain(["service.workers = 1"; 3]);
    let p99 = |server: String| {
        number(
            &site.load_test(&format!("run -s {server} {UNCACHED} -Q 1000 -l 5")),
            "/total/latency/p99_ms",
        )
    };
    let rounds = [(); 3].map(|()| [p99(target.url("")), p99(stub.address.to_string())]);
    let [plain, oblivious] = [0, 1].map(|index| median(rounds.map(|round| round[index]).into()));
    card.check(oblivious - plain < 1.0, format_args!("p99 at 1,000 uncached queries a second: DoH {plain:.2} ms, the oblivious path {oblivious:.2} (under 1 more)"));
}

fn quickest_pair(card: &mut Scorecard, site: &Site) {
    let target = site.target("pinned-key = true");
    let (tls, address) = (site.pki.client("h2"), target.address);
    let far_from_target = web::Fake::new(&site.pki, move |mut request| {
        sleep_ms(80);
        *request.uri_mut() = "/dns-query".parse().unwrap();
        web::pass_on(&tls, request, address)
    });
    let beside_target = site.proxy(&[address], "");
    let (near, far) = (Relay::to(far_from_target.address), Relay::to(beside_target.address));
    near.delay(2);
    far.delay(15);
    let pinned = format!(
        "target = [{{url = '{}', key = '{}'}}]",
        target.url(""),
        target.logged("aes128gcm key=")
    );
    let stub = site.stub(&[near.address, far.address], &[], &pinned);
    sleep_ms(2000);
    let run = site.load_test(&format!("run -s {} {UNCACHED} -Q 50 -l 8", stub.address));
    let (share, p50) = (
        stub.metric(&format!("route_duration_seconds_count :{}", far.address.port())) / 4.0,
        number(&run, "/total/latency/p50_ms"),
    );
    card.check(share > 95.0, format_args!("a proxy 4 ms away and 80 from the target, another 30 and 0: the second got {share:.0}% of queries; median {p50:.0} ms"));
}

fn black_hole(card: &mut Scorecard, site: &Site) {
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let routes = [10, 25].map(|delay| {
        let network = Relay::to(proxy.address);
        network.delay(delay);
        network
    });
    let stub = site.stub(&routes.each_ref().map(|route| route.address), &[target.address], "");
    sleep_ms(3000);
    let run = std::thread::scope(|scope| {
        let run = scope
            .spawn(|| site.load_test(&format!("run -s {} {UNCACHED} -Q 200 -l 10", stub.address)));
        sleep_ms(5000);
        routes[0].black_hole_everything();
        run.join().unwrap()
    });
    let (failed, p99) =
        (2000.0 - number(&run, "/total/rcodes/NOERROR"), number(&run, "/total/latency/p99_ms"));
    card.check(failed == 0.0 && p99 < 1000.0, format_args!("with the quicker of two routes black-holed mid-run: {failed} of 2,000 failed; p99 {p99:.0} ms"));
}

/// The builds of `packaging/static`. The one for the other machine runs under qemu-user.
pub(crate) fn small(card: &mut Scorecard) {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let start_as = |mut command: Command, settings: &str| {
        let mut stub = site.stub(&[proxy.address], &[target.address], "state-dir = 's'");
        stub.kill();
        let config = format!("{}{settings}", std::fs::read_to_string(&stub.config).unwrap());
        command.arg("--config").arg(site.write("static.toml", config));
        stub.process =
            Process::listening(&mut command, &site.write("static.log", ""), stub.metrics);
        eventually("an answer", || ask(stub.address, "www.z.test") == "NoError 192.0.2.1");
        stub
    };
    let program = |machine: &str| project().join(format!(".build/dist/oblique-client-{machine}"));
    let start = |settings: &str| start_as(Command::new(program(ARCH)), settings);
    for machine in ["x86_64", "aarch64"] {
        let Ok(file) = program(machine).metadata() else {
            assert_ne!(machine, ARCH, "run `just static` first");
            println!("{machine}: not measured, since `just static {machine}` has not been run");
            continue;
        };
        if machine != ARCH {
            let mut emulated = Command::new(format!("qemu-{machine}-static"));
            emulated.arg(program(machine));
            start_as(emulated, "");
        }
        let megabytes = file.len() as f64 / 1e6;
        card.check(megabytes < 13.0, format_args!("{machine}: {megabytes:.1} MB (under 13)"));
    }

    let million: String =
        (0..1_000_000).map(|number| format!("0.0.0.0 ad{number}.tracker.example\n")).collect();
    site.write("million", &million);
    for (settings, what, most) in [
        ("", "a full default cache", 12.0),
        ("block-lists = 'million'", "a million blocked names too", 40.0),
    ] {
        let stub = start(settings);
        site.load_test(&format!("run -s {} {UNCACHED} --queries 30000 -q 20", stub.address));
        let megabytes = stub.memory() / 1e6;
        card.check(
            megabytes < most,
            format_args!("resident with {what}: {megabytes:.1} MB (under {most})"),
        );
    }

    let list = web::Bytes::from(million);
    let host = web::Fake::new(&site.pki, move |_| web::reply(200, "text/plain", list.clone()));
    refresh(
        card,
        &start(&format!("block-lists = '{}'\nlist-refresh = '5s'", host.url("/million"))),
    );
}

/// Times cached queries, a millisecond apart, while the list is downloaded three more times.
fn refresh(card: &mut Scorecard, stub: &Daemon) {
    let downloads = || stub.log().matches("downloaded a list").count();
    eventually("the list", || downloads() >= 1);
    let mut slowest = Duration::ZERO;
    let mut peak_memory: f64 = 0.0;
    for _ in (0..120_000).take_while(|_| downloads() < 4) {
        let started = Instant::now();
        ask(stub.address, "www.z.test");
        slowest = slowest.max(started.elapsed());
        peak_memory = peak_memory.max(stub.memory() / 1e6);
        sleep_ms(1);
    }
    let slowest = slowest.as_secs_f64() * 1e3;
    card.check(
        slowest < 10.0 && downloads() >= 4,
        format_args!(
            "the slowest query over three refreshes of a million names: {slowest:.1} ms (under 10)"
        ),
    );
    card.check(
        peak_memory < 40.0,
        format_args!("resident at the peak of those refreshes: {peak_memory:.1} MB (under 40)"),
    );
}
