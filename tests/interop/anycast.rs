//! The steps of docs/anycast.md, with BIRD on the target's machine and on a router beside it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use oblique_testkit::dns::Fake;
use oblique_testkit::peers::in_own_namespace;
use oblique_testkit::{Process, Site, assert_has, eventually, output, project, stdout};

const ROUTER: &str = "router id 198.51.100.1;\nprotocol device {}\n\
    protocol kernel { ipv4 { export all; }; }\n\
    protocol bgp { local 198.51.100.1 as 64500; neighbor 198.51.100.2 as 64501;\n\
    connect delay time 1; ipv4 { import all; export none; }; }\n";

#[test]
fn bird_withdraws_the_route_of_a_target_that_drains_is_cut_off_or_dies() {
    in_own_namespace(|| {
        let site = Site::default();
        for line in [
            "mount -t tmpfs none /run",
            "mkdir /run/bird",
            "ip netns add router",
            "ip link add uplink type veth peer name downlink netns router",
            "ip address add 198.51.100.2/24 dev uplink",
            "ip link set uplink up",
            "ip -n router address add 198.51.100.1/24 dev downlink",
            "ip -n router link set downlink up",
            "ip address add 192.0.2.53/32 dev lo",
        ] {
            stdout(&mut site.command(line));
        }
        let is_cut = Arc::new(AtomicBool::new(false));
        let cut = is_cut.clone();
        let upstream =
            Fake::new(move |seen| (!cut.load(Relaxed)).then(|| (0, seen.reply([192, 0, 2, 7], 0))));
        let mut target = site.target(&format!(
            "dns.listen = '192.0.2.53:53'\nallow-clients = '198.51.100.1'\nresolver.forward = '{}'",
            upstream.address
        ));

        site.write("router.conf", ROUTER);
        let examples = project().join("configs/bird").display().to_string();
        let _processes = [
            "ip netns exec router bird -f -c router.conf -s router.ctl".to_owned(),
            format!("bird -f -c '{examples}/bird.conf'"),
            format!("'{examples}/follow-readiness' http://{}/readyz?strict", target.metrics),
        ]
        .map(|line| Process::start(&mut site.command(&line), &site.path("bird.log")));

        let route = || stdout(&mut site.command("ip -n router route show 192.0.2.53"));
        let dig = "ip netns exec router dig +tries=1 @192.0.2.53 a.example";
        let ask = || output(&mut site.command(dig)).1;
        let is_announced = || route().contains("via 198.51.100.2");
        eventually("the route", is_announced);
        assert_has!(ask(), "192.0.2.7");

        target.ctl("drain");
        eventually("a withdrawal for the drain", || !is_announced());
        target.ctl("drain --end");
        eventually("the route after the drain", is_announced);

        is_cut.store(true, Relaxed);
        ask();
        eventually("a withdrawal for the cut", || !is_announced());
        is_cut.store(false, Relaxed);
        eventually("the route after the cut", is_announced);
        assert_has!(ask(), "192.0.2.7");

        target.kill();
        eventually("a withdrawal for the crash", || !is_announced());
    });
}
