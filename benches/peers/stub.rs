//! How the stub chooses and leaves routes, what the oblivious path adds, and how small it is.

use std::net::SocketAddr;
use std::process::Command;

use oblique_testkit::dns::ask;
use oblique_testkit::{
    Process, Relay, Site, eventually, free_address, number, project, sleep_ms, web,
};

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

/// The builds of `packaging/static`; the one for the other machine runs under qemu-user.
pub(crate) fn small(card: &mut Scorecard) {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let start = |mut command: Command, settings: &str| -> (Process, SocketAddr) {
        let (address, config) = (free_address(), site.write("stub.toml", settings));
        command.args(
            format!(
                "--listen {address} --ca ca.pem --allow-same-operator --proxy {} --target {}",
                proxy.url(""),
                target.url("")
            )
            .split(' '),
        );
        let stub = Process::listening(
            command.arg("--config").arg(config).current_dir(site.folder()),
            &site.path("stub.log"),
            address,
        );
        stub.logged("ready pid=");
        eventually("an answer", || ask(address, "www.z.test") == "NoError 192.0.2.1");
        (stub, address)
    };
    let file = |machine: &str| project().join(format!(".build/dist/oblique-client-{machine}"));
    for machine in ["x86_64", "aarch64"] {
        let megabytes = file(machine)
            .metadata()
            .unwrap_or_else(|_| panic!("run `just static {machine}` first"))
            .len() as f64
            / 1e6;
        let mut emulated = Command::new(format!("qemu-{machine}"));
        emulated.arg(file(machine));
        start(emulated, "");
        card.check(
            megabytes < 10.0,
            format_args!("{machine}: {megabytes:.1} MB (under 10), and it answers under qemu"),
        );
    }
    site.write(
        "million",
        (0..1_000_000)
            .map(|number| format!("0.0.0.0 ad{number}.tracker.example\n"))
            .collect::<String>(),
    );
    for (settings, what, most) in [
        ("", "a full default cache", 12.0),
        ("block-lists = 'million'", "a million blocked names too", 40.0),
    ] {
        let (stub, address) = start(Command::new(file(std::env::consts::ARCH)), settings);
        site.load_test(&format!("run -s {address} {UNCACHED} --queries 30000 -q 20"));
        let megabytes = stub.memory() / 1e6;
        card.check(
            megabytes < most,
            format_args!("resident with {what}: {megabytes:.1} MB (under {most})"),
        );
    }
}
