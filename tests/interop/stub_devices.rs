//! Groups by MAC address, with devices on a real link, directly and behind dnsmasq.

use std::net::SocketAddr;

use oblique_testkit::dns::{self, Fake};
use oblique_testkit::peers::in_own_namespace;
use oblique_testkit::{Daemon, Process, Site, assert_has, eventually, output, stdout, web};

const KID: &str = "02:00:00:00:00:fb";
const PARENT: &str = "02:00:00:00:00:03";
const ROUTER: &str = "02:00:00:00:00:01";
const BLOCKED: &str = "0.0.0.0";
const ALLOWED: &str = "192.0.2.7";

/// A machine in a network namespace of its own, on the bridge.
struct Device<'a> {
    site: &'a Site,
    holder: Process,
}

impl<'a> Device<'a> {
    /// Its addresses end in `host`.
    fn join(site: &'a Site, mac: &str, host: u8) -> Self {
        let holder =
            Process::start(&mut site.command("unshare --net sleep 300"), &site.path("log"));
        let pid = holder.pid().to_string();
        let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/net")).unwrap();
        eventually("its namespace", || namespace(&pid) != namespace("self"));
        let port = format!("port{host}");
        run(site, &format!("ip link add name {port} type veth peer name eth0 netns {pid}"));
        run(site, &format!("ip link set {port} master lan0 up"));
        let device = Self { site, holder };
        device.run(&format!("ip link set eth0 address {mac} addrgenmode none"));
        device.run("ip link set eth0 up");
        eventually("the link", || {
            run(site, &format!("ip -d link show {port}")).contains("state forwarding")
                && run(site, "ip link show lan0").contains("state UP")
                && device.run("ip link show eth0").contains("state UP")
        });
        for address in [format!("10.0.0.{host}/24"), format!("fd00::{host}/64 nodad")] {
            device.run(&format!("ip address add {address} dev eth0"));
        }
        device
    }

    fn run(&self, line: &str) -> String {
        run(self.site, &format!("nsenter -t {} -n {line}", self.holder.pid()))
    }

    /// It then sends nothing before a query, from which the router could learn its MAC address.
    fn remember_the_router(&self) {
        for address in ["10.0.0.1", "fd00::1", "fe80::1"] {
            self.run(&format!("ip neighbour replace {address} lladdr {ROUTER} dev eth0"));
        }
    }

    /// Asks once, so that only the very first query counts.
    fn dig(&self, arguments: &str) -> String {
        let line = format!("nsenter -t {} -n dig +short +tries=1 {arguments}", self.holder.pid());
        output(&mut self.site.command(&line)).1.trim().to_owned()
    }
}

fn run(site: &Site, line: &str) -> String {
    stdout(&mut site.command(line))
}

/// Makes this namespace a router with a link, and starts a stub that keeps the kid from `games`.
fn router(site: &Site, world: &Fake, settings: &str) -> [Daemon; 3] {
    run(site, &format!("ip link add name lan0 address {ROUTER} up type bridge"));
    for address in ["10.0.0.1/24", "fd00::1/64 nodad", "fe80::1/64 nodad"] {
        run(site, &format!("ip address add {address} dev lan0"));
    }
    site.write("games", "games.example");
    let group = "group = [{name = 'kids', clients = '02-00-00-00-00-FB', block-lists = 'games'}]";
    let forward = format!("resolver.forward = '{}'", world.address);
    site.chain([&forward, "", &format!("{group}\n{settings}")])
}

#[track_caller]
fn assert_nothing_has_left(world: &Fake) {
    let seen = world.seen();
    assert!(seen.iter().any(|seen| seen.name() == "parent.games.example."));
    for seen in seen {
        assert!(!seen.name().starts_with("kid."), "{seen:?}");
        for code in [8, 65_001, 65_073] {
            assert_eq!(dns::option(&seen.message, code), None);
        }
    }
}

#[test]
fn a_device_has_its_group_from_its_first_query_at_each_address_and_leaves_it_to_no_other() {
    in_own_namespace(|| {
        let (site, world) = (Site::default(), Fake::resolver());
        let [_target, _proxy, stub] = router(&site, &world, "dns.listen = '[::]:53'");
        let (kid, parent) = (Device::join(&site, KID, 2), Device::join(&site, PARENT, 3));
        kid.remember_the_router();
        assert_eq!(parent.dig("@10.0.0.1 parent.games.example"), ALLOWED);

        kid.run("ip address add fd00::abcd/64 dev eth0 nodad");
        kid.run("ip address add fe80::2/64 dev eth0 nodad");
        for route in ["@10.0.0.1", "@fd00::1 -b fd00::2", "@fd00::1 -b fd00::abcd", "@fe80::1%eth0"]
        {
            assert_eq!(kid.dig(&format!("{route} kid.games.example")), BLOCKED, "{route}");
            assert_eq!(kid.dig(&format!("{route} +tcp parent.games.example")), BLOCKED, "{route}");
        }
        let forged = format!("+ednsopt=65001:{} +subnet=10.0.0.3/32", PARENT.replace(':', ""));
        assert_eq!(kid.dig(&format!("@10.0.0.1 {forged} kid.games.example")), BLOCKED);

        // What is routed through a device is not that device's.
        run(&site, "ip route add 10.9.0.0/24 via 10.0.0.2");
        kid.run("ip address add 10.9.0.9/32 dev eth0");
        assert_eq!(kid.dig("@10.0.0.1 -b 10.9.0.9 parent.games.example"), ALLOWED);

        // The second time, the stub's socket overflows and misses the move.
        kid.run("ip neighbour flush dev eth0 nud all");
        let fill = (0..2000).map(|n| format!("neighbour add fd01::{n} lladdr {PARENT} dev lan0\n"));
        site.write("fill", fill.collect::<String>());
        for (from, to, expected) in [(&kid, &parent, ALLOWED), (&parent, &kid, BLOCKED)] {
            if expected == BLOCKED {
                run(&site, "ip -batch fill");
            }
            for (server, address, rest) in
                [("10.0.0.1", "10.0.0.2", "/24"), ("fd00::1", "fd00::abcd", "/64 nodad")]
            {
                from.run(&format!("ip address flush dev eth0 to {address}"));
                to.run(&format!("ip address add {address}{rest} dev eth0"));
                to.run("ip neighbour flush dev eth0 nud all");
                let answer = to.dig(&format!("@{server} -b {address} parent.games.example"));
                assert_eq!(answer, expected, "{address}");
            }
        }

        // A device that hides its MAC address gets nothing looked up.
        kid.remember_the_router();
        kid.run("sh -c 'echo 8 > /proc/sys/net/ipv4/conf/eth0/arp_ignore'");
        kid.run("ip address add 10.0.0.77/24 dev eth0");
        kid.dig("@10.0.0.1 -b 10.0.0.77 +time=1 kid.games.example");
        eventually("the warning", || stub.log().contains("it does not answer on its link"));
        assert!(!stub.log().contains(KID) && !stub.log().contains("10.0.0.77"));
        assert_nothing_has_left(&world);
    });
}

#[test]
fn commands_and_the_page_know_a_device_by_its_mac_address() {
    in_own_namespace(|| {
        let (site, world) = (Site::default(), Fake::resolver());
        site.write("ads", "ads.example");
        let page = SocketAddr::from(([127, 0, 0, 1], 80));
        let settings = format!(
            "dns.listen = '[::]:53'\nblock-lists = 'ads'\npage.listen = '{page}'\n\
             page.recent-queries = 9\nstate-dir = 's'"
        );
        let [_target, _proxy, mut stub] = router(&site, &world, &settings);
        let (kid, parent) = (Device::join(&site, KID, 2), Device::join(&site, PARENT, 3));
        for client in ["10.0.0.2", "fd00::2", "0200.0000.00fb"] {
            let why = stub.ctl(&format!("why games.example --client {client}"));
            assert_has!(why, "is blocked", "group  kids", KID);
        }
        assert_eq!(kid.dig("@fd00::1 games.example"), BLOCKED);
        assert_has!(web::fetch(page, "/"), format!("fd00::2 ({KID})"), "mac=02%3A00");
        for device in [format!("client={KID}"), format!("client=127.0.0.1&mac={KID}")] {
            let html = web::fetch(page, &format!("/?name=games.example&{device}"));
            assert_has!(html, "for the group kids");
        }

        stub.ctl(&format!("allow games.example --client {KID} --group kids"));
        assert_eq!(kid.dig("@10.0.0.1 games.example"), ALLOWED);
        assert_has!(stub.ctl(&format!("pause 1h --client {}", PARENT.replace(':', "-"))), PARENT);
        // The pause needs no group that names a MAC address, even after a crash.
        assert!(stub.reload("group = []"));
        stub.kill();
        stub.start_again();
        eventually("the pause", || web::fetch(page, "/").contains(&format!("on {PARENT}")));
        for server in ["10.0.0.1", "fd00::1"] {
            let answers =
                [&kid, &parent].map(|device| device.dig(&format!("@{server} ads.example")));
            assert_eq!(answers, [BLOCKED, ALLOWED]);
        }
    });
}

#[test]
fn a_trusted_dnsmasq_tells_which_device_asks() {
    in_own_namespace(|| {
        let (site, world) = (Site::default(), Fake::resolver());
        let [_target, _proxy, stub] = router(&site, &world, "trusted-forwarders = '127.0.0.1'");
        let (kid, parent) = (Device::join(&site, KID, 2), Device::join(&site, PARENT, 3));
        let dnsmasq = |flags: &str| {
            let line = format!(
                "dnsmasq -d -C /dev/null -R -h -z -a 10.0.0.1 -a fd00::1 -S 127.0.0.1#{} {flags}",
                stub.address.port()
            );
            let address = SocketAddr::from(([10, 0, 0, 1], 53));
            Process::listening(&mut site.command(&line), &site.path("dnsmasq.log"), address)
        };
        for form in ["--add-mac", "--add-mac=base64", "--add-mac=text"] {
            let _dnsmasq = dnsmasq(form);
            for server in ["@10.0.0.1", "@fd00::1", "@10.0.0.1 +tcp"] {
                assert_eq!(parent.dig(&format!("{server} parent.games.example")), ALLOWED);
                for name in ["parent.games.example", "kid.games.example"] {
                    assert_eq!(kid.dig(&format!("{server} {name}")), BLOCKED, "{form} {server}");
                }
            }
        }

        // With the settings of docs/blocking.md, neither a new address, nor a forged option, nor an
        // answer that the router has had for itself lets the kid through.
        let _dnsmasq = dnsmasq("--add-mac --strip-mac --add-subnet=32,128 --strip-subnet");
        assert_has!(run(&site, "dig +short @10.0.0.1 parent.games.example"), ALLOWED);
        kid.remember_the_router();
        kid.run("ip address add fd00::abcd/64 dev eth0 nodad");
        let forged = format!("+ednsopt=65001:{} +subnet=10.0.0.3/32", PARENT.replace(':', ""));
        for route in ["@fd00::1 -b fd00::abcd".to_owned(), format!("@10.0.0.1 {forged}")] {
            for name in ["kid.games.example", "parent.games.example"] {
                assert_eq!(kid.dig(&format!("{route} {name}")), BLOCKED, "{route}");
            }
        }
        assert_nothing_has_left(&world);

        assert!(stub.reload("trusted-forwarders = []"));
        assert_eq!(kid.dig("@10.0.0.1 parent.games.example"), ALLOWED);
    });
}

#[test]
fn a_system_without_a_table_of_neighbours_refuses_a_mac_address() {
    let site = Site::default();
    let check = |client: &str| {
        site.write("c.toml", format!("[[group]]\nname = 'kids'\nclients = ['{client}']"));
        let mut command = site.command("oblique-client --check --config c.toml");
        output(command.env("OBLIQUE_PORTABLE", "1")).2
    };
    assert_has!(check(KID), "group \"kids\"", "MAC addresses: that works only on Linux");
    assert_has!(check("02:00:00:00:00"), "c.toml:3", "or a MAC address such as");
}
