//! A laptop's whole day after `setup`, and all that each party has seen of it.

use std::collections::BTreeSet;

use oblique_testkit::{assert_has, eventually};

use crate::desktop::Desktop;

#[test]
fn a_day_with_resolved_and_networkd() {
    let announce = "resolvectl dns tun0 10.8.0.53; resolvectl domain tun0 '~corp.example' '~.'";
    live_a_day(&["resolved", "networkd"], announce);
}

#[test]
fn a_day_with_resolved_and_network_manager() {
    live_a_day(&["resolved", "network_manager"], ANNOUNCE_TO_NETWORK_MANAGER);
}

#[test]
fn a_day_with_network_manager_alone() {
    live_a_day(&["network_manager"], ANNOUNCE_TO_NETWORK_MANAGER);
}

fn live_a_day(managers: &[&str], announce_vpn: &str) {
    let mut laptop = Desktop::boot(managers);
    laptop.join(1, "home.example");
    eventually("the old way", || laptop.look_up("before.example.org") == "192.168.1.99");
    let files = laptop.files();
    let lists = laptop.publish(laptop.proxy.address, laptop.target.address);
    laptop.machine.run(&format!("oblique setup --yes {}", lists.flags()));

    let has_resolved = managers.contains(&"resolved");
    // Flatpak's programs ask systemd-resolved itself, over its socket.
    let ask_resolved = |laptop: &Desktop, name: &str| {
        let script = format!("getent -s resolve ahostsv4 {name}");
        eventually(name, || !has_resolved || laptop.machine.try_run(&script).1.starts_with(PUBLIC));
    };
    ask_resolved(&laptop, "app.home.example");

    boot(&laptop, managers);
    assert_eq!(laptop.look_up("ads.example"), "0.0.0.0");
    for name in ["typo.example.org", "typo", "nas.lan"] {
        assert_eq!(laptop.look_up(name), "", "{name}");
    }
    if has_resolved {
        assert_has!(laptop.machine.run("resolvectl query -4 bus.example.org"), PUBLIC);
        assert_has!(laptop.machine.run("resolvectl llmnr"), "Global: no");
    }
    live_through_an_outage(&mut laptop);
    check_in_to_a_hotel(&mut laptop);
    ask_resolved(&laptop, "app.hotel.example");
    work_over_the_vpn(&laptop, announce_vpn, has_resolved);
    sleep_for_ten_hours(&laptop);
    assert_has!(laptop.machine.run("oblique doctor"), "have no way round it", "tun0 is down");

    // NetworkManager asks what a network calls this machine's address, and `doctor` sends a tracer.
    let lookups = |mut names: BTreeSet<String>| {
        names.retain(|name| !name.ends_with(".168.192.in-addr.arpa"));
        names.retain(|name| {
            !(name.starts_with("oblique-tracer-") && name.matches('.').count() == 1)
        });
        Vec::from_iter(names)
    };
    assert_eq!(lookups(laptop.seen_by("home.example")), ["before.example.org", "proxy.test"]);
    assert_eq!(lookups(laptop.seen_by("hotel.example")), ["login.hotel.example", "proxy.test"]);
    // A VPN that asks for every name is also a bootstrap server.
    let mut seen_by_vpn = laptop.seen_by("vpn");
    seen_by_vpn.remove("proxy.test");
    assert_eq!(lookups(seen_by_vpn), ["git.corp.example", "wiki.hr.example"]);
    let seen_by_target = laptop.world.seen().iter().map(|seen| seen.name()).collect();
    let public = ["after", "moving", "news", "typo", "typo2", "www"].into_iter();
    let mut expected: BTreeSet<_> = public.map(|name| format!("{name}.example.org.")).collect();
    expected.extend([".", "git.corp.example."].map(String::from));
    if has_resolved {
        expected.extend(
            ["bus.example.org.", "app.home.example.", "app.hotel.example."].map(String::from),
        );
    }
    assert_eq!(expected, seen_by_target);

    laptop.machine.run(
        "rm -r /etc/systemd/system/oblique-client.service.d /etc/oblique/client.toml
         oblique-client setup --undo --yes",
    );
    eventually("the hotel's resolver", || laptop.look_up("undone.example.org") == "192.168.2.99");
    // NetworkManager has written its file anew, for the network that the laptop is on now.
    if has_resolved {
        laptop.assert_files(&files);
    }
}

/// Gives the stub a list, a rule and a clock that the test can move. It then stops what `setup`
/// has started, and lets the targets of a boot start it again.
fn boot(laptop: &Desktop, managers: &[&str]) {
    let machine = &laptop.machine;
    machine.site.write("ads", "ads.example");
    machine.site.write("clock", "+0");
    let config = machine.run("cat /etc/oblique/client.toml");
    let rule = "rule = [{zone = 'hr.example', forward = '10.8.0.53', interface = 'tun0'}]";
    machine.write(
        "/etc/oblique/client.toml",
        &format!("block-lists = '/srv/site/ads'\n{rule}\n{config}"),
    );
    machine.run("mkdir /etc/systemd/system/oblique-client.service.d");
    machine.write("/etc/systemd/system/oblique-client.service.d/clock.conf", FAKE_CLOCK);
    machine.run("systemctl daemon-reload; systemctl stop oblique-client oblique-vpns.socket");
    assert_eq!(laptop.look_up("early.example.org"), "");
    if managers.contains(&"network_manager") {
        machine.run("systemctl restart NetworkManager");
    }
    machine.run("systemctl try-restart systemd-resolved 2>/dev/null || true");
    machine.run("systemctl restart sockets.target multi-user.target");
    eventually("the stub", || laptop.look_up("www.example.org") == PUBLIC);
}

fn live_through_an_outage(laptop: &mut Desktop) {
    laptop.proxy.kill();
    assert_eq!(laptop.look_up("clinic.example.org"), "");
    laptop.proxy.start_again();
    eventually("the route", || laptop.look_up("after.example.org") == PUBLIC);
}

/// The proxy is out of reach until the guest has logged in.
fn check_in_to_a_hotel(laptop: &mut Desktop) {
    laptop.proxy.kill();
    laptop.join(2, "hotel.example");
    assert_eq!(laptop.look_up("lawyer.example.org"), "");
    assert_has!(laptop.machine.run("oblique ctl portal"), "192.168.2.1:53");
    assert_eq!(laptop.look_up("login.hotel.example"), "192.168.2.99");
    laptop.proxy.start_again();
    eventually("the portal's end", || laptop.machine.journal().contains("encrypted again"));
    assert_eq!(laptop.look_up("typo2.example.org"), "");
}

/// The user has written a rule for `hr.example`, and the VPN announces `corp.example`. The hotel
/// has a resolver at the same address as the VPN's.
fn work_over_the_vpn(laptop: &Desktop, announce: &str, has_resolved: bool) {
    let changes = || laptop.machine.journal().matches("zones that go to a VPN").count();
    assert_eq!(laptop.look_up("wiki.hr.example"), "");
    laptop.furnish("vpn");
    laptop.machine.run(announce);
    eventually("the VPN's zone", || changes() == 1);
    for name in ["git.corp.example", "wiki.hr.example"] {
        assert_eq!(laptop.look_up(name), "10.8.0.80", "{name}");
    }
    if has_resolved {
        assert_has!(laptop.machine.run("resolvectl query -4 git.corp.example"), "10.8.0.80");
    }
    eventually("a route", || laptop.look_up("news.example.org") == PUBLIC);
    laptop.machine.run("systemctl reload oblique-client");
    eventually("the zone after a reload", || changes() == 2);
    assert_eq!(laptop.look_up("git.corp.example"), "10.8.0.80");

    laptop.machine.run("nmcli connection delete work 2>/dev/null || true; systemctl stop vpn");
    eventually("the VPN's end", || changes() == 3);
    assert_eq!(laptop.look_up("wiki.hr.example"), "");
    eventually("a route", || laptop.look_up("git.corp.example") == PUBLIC);
}

/// The name has another address each time that the world is asked for it.
fn sleep_for_ten_hours(laptop: &Desktop) {
    let look_up = || {
        laptop.target.ctl("flush moving.example.org");
        laptop.look_up("moving.example.org")
    };
    let before = look_up();
    assert_has!(before, "198.51.100.");
    assert_eq!(look_up(), before);
    laptop.machine.run("echo +10h >/srv/site/later; mv /srv/site/later /srv/site/clock");
    eventually("a fresh answer", || ![before.as_str(), ""].contains(&look_up().as_str()));
}

const PUBLIC: &str = "192.0.2.7";
const ANNOUNCE_TO_NETWORK_MANAGER: &str = "\
    nmcli connection add save no con-name work type tun mode tun ifname tun0 ipv6.method disabled \
      ipv4.method manual ipv4.addresses 10.8.0.53/24 ipv4.dns 10.8.0.53 ipv4.dns-search '~corp.example'
    nmcli connection up work";
/// In a sleep the wall clock runs on, and the monotonic one stands still.
const FAKE_CLOCK: &str = "[Service]\nEnvironment=LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1 \
    FAKETIME_TIMESTAMP_FILE=/srv/site/clock FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1\n";
