//! `setup`, its undoing, and what `doctor` says of the system.

use std::fs::File;
use std::os::fd::AsFd;

use oblique_testkit::{assert_has, dns, eventually, web};
use rustix::thread::move_into_link_name_space;

use crate::desktop::Desktop;

/// A machine whose address and `resolv.conf` have been set by hand.
fn static_server() -> Desktop {
    let server = Desktop::boot(&["start dbus.service", "join 1 home.example"]);
    server.machine.run(
        r"ip address add 192.168.1.2/24 dev eth1
          printf '# caf\351\r\nsearch example.edu\nnameserver 192.168.1.1' >/etc/resolv.conf
          chown 7:8 /etc/resolv.conf; chmod 604 /etc/resolv.conf",
    );
    eventually("the link", || server.look_up("before.example.org") == "192.168.1.99");
    server
}

#[test]
fn setup_shows_its_changes_asks_and_is_undone_exactly() {
    let server = static_server();
    let machine = &server.machine;
    // An earlier package has left its example, and the user has copied the program by hand.
    machine.run(
        "cp /srv/project/configs/client.toml /etc/oblique
         mv /usr/bin/oblique-client /usr/local/bin
         rm /etc/systemd/system/oblique-client.service; systemctl daemon-reload",
    );
    let (files, lists) =
        (server.files(), server.publish(server.proxy.address, server.target.address));
    assert_eq!(machine.run("oblique setup --undo --yes 2>&1"), "");
    let setup = format!("oblique setup {}", lists.flags());
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let shown = machine.run(&format!("{as_nobody} {setup} --dry-run"));
    assert_has!(shown, "works, checked key", "Replace /etc/resolv.conf", "include = [\"live\"]");
    assert!(!shown.contains("dead") && !shown.contains("allow-direct"), "{shown}");
    assert_has!(server.fail(&format!("{as_nobody} {setup} --yes")), "needs root");
    for answer in ["echo n", "true"] {
        assert_has!(server.fail(&format!("{answer} | {setup}")), "Start oblique-client", "[y/N]");
    }
    // The machine has no way out, so the real lists fail at their host's address.
    machine.run("cp /etc/hosts /tmp; echo 127.0.0.1 download.dnscrypt.info >>/etc/hosts");
    assert_has!(
        server.fail("oblique setup --yes"),
        "download.dnscrypt.info/resolvers-list/v3/odoh-"
    );
    machine.run("cat /tmp/hosts >/etc/hosts");
    server.assert_files(&files);

    assert_has!(machine.run(&format!("umask 077; echo y | {setup}")), "has reached the stub");
    assert_eq!(machine.run("systemctl is-enabled oblique-client"), "enabled");
    assert_eq!(server.look_up("www"), "192.0.2.7");
    assert!(server.world.seen().iter().any(|seen| seen.name() == "www.example.edu."));
    assert_has!(machine.run("oblique ctl portal"), "a route works");

    let set_up = server.files();
    assert_eq!(machine.try_run(&format!("{setup} --yes")).0, 2);
    assert!(!machine.run("oblique setup --yes").contains("Replace"));
    assert_has!(machine.run("oblique setup --undo --dry-run"), "Restore /etc/resolv.conf");
    server.assert_files(&set_up);

    machine.run("oblique setup --undo --yes");
    server.assert_files(&files);
    assert_eq!(machine.property("oblique-client", "ActiveState"), "inactive");
    assert_eq!(
        Vec::from_iter(server.seen_by("home.example")),
        ["before.example.org", "proxy.test"]
    );
}

#[test]
fn a_direct_key_fetch_is_explained_and_yes_does_not_grant_it() {
    let server = static_server();
    // As a proxy it relays queries and nothing else. As a target it shows who fetches the key.
    let (tls, target) = (server.machine.site.pki.client("http/1.1"), server.target.address);
    let network = File::open("/proc/thread-self/ns/net").unwrap();
    let front = web::Fake::new(&server.machine.site.pki, move |mut request| {
        if request.method() == "POST" {
            *request.uri_mut() = "/dns-query".parse().unwrap();
        } else if !request.uri().path().starts_with("/.well-known") {
            return web::reply(405, "text/plain", "");
        }
        let pass_on = || {
            move_into_link_name_space(network.as_fd(), None).unwrap();
            web::pass_on(&tls, request, target)
        };
        std::thread::scope(|scope| scope.spawn(pass_on).join().unwrap())
    });
    let fetches = || {
        let requests = front.seen("GET");
        requests.iter().filter(|request| request.uri().path().starts_with("/.well-known")).count()
    };
    let (files, lists) = (server.files(), server.publish(front.address, front.address));
    let setup = format!("oblique-client setup {}", lists.flags());
    for refusal in [format!("yes | {setup} --yes"), format!("echo n | {setup}")] {
        assert_has!(server.fail(&refusal), "would then see this machine's address");
    }
    assert_eq!(fetches(), 0);
    server.assert_files(&files);

    let shown = server.machine.run(&format!("{setup} --dry-run --allow-direct-key-fetch"));
    assert_has!(shown, "works, direct key", "allow-direct-key-fetch = true");
    server.machine.run(&format!("printf 'y\\ny\\n' | {setup}"));
    assert_eq!(server.look_up("www.example.org"), "192.0.2.7");
    assert!(fetches() > 0);
}

#[test]
fn a_setup_that_fails_rolls_back_and_one_that_crashes_can_be_undone() {
    let desktop = Desktop::boot(&["resolved", "networkd"]);
    desktop.join(1, "home.example");
    let (machine, setup) = (&desktop.machine, format!("oblique setup --yes {}", desktop.route()));

    let files = desktop.files();
    let squatter = std::net::UdpSocket::bind("127.0.0.1:53").unwrap();
    assert_has!(desktop.fail(&setup), "127.0.0.1:53", "Every change has been undone");
    desktop.assert_files(&files);
    drop(squatter);
    eventually("a new lease", || desktop.look_up("first.example.org") == "192.168.1.99");

    for step in ["daemon-reload", "restart"] {
        let shim = format!("[ $1 != {step} ] || kill -9 $PPID\nexec /usr/bin/systemctl \"$@\"");
        machine.write("/tmp/systemctl", &format!("#!/bin/sh\n{shim}"));
        let crash = format!("chmod +x /tmp/systemctl; PATH=/tmp:$PATH {setup} || echo crashed $?");
        assert_has!(machine.run(&crash), "crashed 137");
        machine.run("test -f /etc/oblique/client.toml; oblique setup --undo --yes");
        desktop.assert_files(&files);
        eventually("the old way", || desktop.look_up("www.example.org") == "192.168.1.99");
    }

    // A package may be removed from a system that is not running.
    machine.run(&setup);
    machine.run(
        "systemctl stop oblique-client oblique-vpns.socket oblique-containers
         unshare --mount sh -c 'mount -t tmpfs none /run && oblique setup --undo --yes'
         systemctl daemon-reload; systemctl restart systemd-resolved",
    );
    desktop.assert_files(&files);

    machine.run("sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf");
    let files = desktop.files();
    assert_has!(desktop.fail(&setup), "C library does not reach the stub", "has been undone");
    desktop.assert_files(&files);
    assert_eq!(machine.property("oblique-client", "ActiveState"), "inactive");
}

#[test]
fn undoing_loses_nothing_that_the_user_has_written_since() {
    let desktop = Desktop::boot(&["resolved", "networkd"]);
    desktop.join(1, "home.example");
    let machine = &desktop.machine;
    let nsswitch = machine.run("cat /etc/nsswitch.conf");
    machine.run("hostname laptop");
    machine.run(&format!("oblique setup --yes {}", desktop.route()));
    assert_eq!(desktop.look_up("laptop"), "127.0.1.1");
    machine.run(
        "echo 'sudoers: files' >>/etc/nsswitch.conf
         echo '# mine' >>/etc/oblique/client.toml
         echo 'nameserver 192.168.1.1' >>/etc/resolv.conf",
    );
    assert_has!(desktop.fail("oblique doctor"), "names 192.168.1.1, which is asked unencrypted");
    assert_has!(machine.run("oblique setup --yes"), "kept as /etc/resolv.conf.oblique-edited");
    machine.run("oblique doctor; echo 'search example.edu' >>/etc/resolv.conf");

    assert_has!(machine.run("oblique setup --undo --yes"), "Leave /etc/oblique/client.toml");
    assert_eq!(machine.run("cat /etc/nsswitch.conf"), nsswitch + "\nsudoers: files");
    assert_has!(machine.run("readlink /etc/resolv.conf"), "stub-resolv.conf");
    let kept = machine.run("cat /etc/resolv.conf.oblique-edited* /etc/oblique/client.toml");
    assert_has!(kept, "nameserver 192.168.1.1", "search example.edu", "# mine");
}

#[test]
fn a_dhcp_client_tells_the_stub_of_a_new_network_and_leaves_resolv_conf_alone() {
    for (packages, get_lease) in [
        ("isc-dhcp-client", "dhclient -1 -lf /run/lease$0 -pf /run/pid$0 eth$0"),
        ("dhcpcd-base", DHCPCD),
        (
            "openresolv",
            "rm -f /lib/resolvconf/unbound; ip address add 192.168.$0.2/24 dev eth$0
             echo nameserver 192.168.$0.1 | resolvconf -a lan",
        ),
    ] {
        // Each machine takes the thread that boots it into its network.
        let test = move || {
            let mut server = Desktop::boot(&[&format!("unpack {packages}")]);
            let join = |server: &Desktop, number: u8, domain: &str| {
                server.furnish(&format!("join {number} {domain}"));
                server.machine.run(&get_lease.replace("$0", &number.to_string()));
            };
            join(&server, 1, "home.example");
            eventually("the link", || server.look_up("before.example.org") == "192.168.1.99");
            let files = server.files();
            server.machine.run(&format!("oblique setup --yes {}", server.route()));
            assert!(!server.machine.run("cat /etc/resolv.conf").contains("home.example"));
            join(&server, 2, "hotel.example");
            server.proxy.kill();
            assert_eq!(server.look_up("clinic.example.org"), "");
            assert_has!(server.machine.run("oblique ctl portal"), "192.168.2.1:53");
            assert!(server.seen_by("hotel.example").iter().all(|name| name == "proxy.test"));
            server.machine.run("oblique setup --undo --yes");
            server.assert_files(&files);
        };
        std::thread::spawn(test).join().expect(packages);
    }
}

#[test]
fn the_doctor_fails_until_the_system_has_no_way_round_the_stub() {
    let desktop = Desktop::boot(&["resolved", "network_manager"]);
    desktop.join(1, "home.example");
    let machine = &desktop.machine;
    for command in
        ["oblique-client", "oblique-client --config /etc/oblique/client.toml", "oblique doctor"]
    {
        assert_has!(machine.try_run(command).2, "oblique-client setup");
    }
    let (proxy, target) = (desktop.proxy.address.port(), desktop.target.url(""));
    let route = format!(
        "proxy = [{{url = 'https://proxy.test:{proxy}'}}]\ntarget = [{{url = '{target}'}}]"
    );
    machine.write("/etc/oblique/client.toml", &route);
    assert_has!(desktop.fail("oblique doctor"), "the stub is not running");
    machine.run("systemctl start oblique-client");
    assert_has!(desktop.fail("oblique doctor"), "C library does not reach the stub");

    // This is the usual advice for systemd-resolved, under which a mistyped name leaks.
    machine.run(
        r"mkdir /etc/systemd/resolved.conf.d
          printf '[Resolve]\nDNS=127.0.0.1\nDomains=~.\n' >/etc/systemd/resolved.conf.d/oblique.conf
          sed -i 's/^hosts:.*/hosts: files dns/' /etc/nsswitch.conf
          systemctl restart systemd-resolved",
    );
    eventually("the leak", || desktop.look_up("typo.example.org") == "192.168.1.99");
    let report = desktop.fail("oblique doctor");
    assert_has!(report, "lookups pass through systemd-resolved");
    assert_eq!(report.matches("BROKEN").count(), 1, "{report}");

    machine.run(
        r"printf '[main]\ndns=default\nrc-manager=symlink\n' >/etc/NetworkManager/conf.d/mine.conf
          rm /etc/resolv.conf; systemctl restart NetworkManager",
    );
    eventually("its file", || machine.try_run("grep NetworkManager /etc/resolv.conf").0 == 0);
    machine.run("echo nameserver 127.0.0.1 >/etc/resolv.conf");
    assert_has!(desktop.fail("oblique doctor"), "NetworkManager will put");

    machine.run("oblique setup --yes");
    assert_has!(machine.run("oblique doctor"), "have no way round it", "Every route works");

    machine.run("resolvectl domain eth1 mine.example");
    assert_has!(desktop.fail("oblique doctor"), "sends eth1 the names under mine.example");
}

#[test]
fn containers_use_the_stub_and_the_lan_cannot() {
    let server = static_server();
    let machine = &server.machine;
    let network = || machine.run("ip -4 address show lo; ip route show type unreachable");
    let before = network();
    machine.run("ip route add default via 192.168.1.1; touch -d yesterday /run/docker.pid");
    let shown = machine.run(&format!("oblique setup --yes {}", server.route()));
    assert_has!(shown, "Docker started before setup");
    assert_has!(server.fail("oblique doctor"), "Docker started before setup");

    // The machine boots again, and the engines come only then.
    machine.run(
        "rm /run/docker.pid; systemctl stop oblique-client oblique-containers
         systemctl restart sysinit.target multi-user.target; systemctl start oblique-client",
    );
    let works_in = |bridge: &str| {
        let script =
            format!("/srv/project/tests/systemd/furnish look_up_in {bridge} {bridge}.test.");
        machine.try_run(&script).1.starts_with("192.0.2.7")
    };
    for (bridge, prefix) in [("docker0", "172.17"), ("podman0", "10.88")] {
        server.furnish(&format!("container {bridge} {prefix}"));
        eventually(bridge, || works_in(bridge));
    }
    let dig = |network: &str, flag: &str| {
        machine
            .run(&format!("nsenter --net=/run/netns/{network} dig {flag} @{CONTAINERS} www.test"))
    };
    assert_has!(dig("docker0", "+tcp"), "192.0.2.7");
    machine.run(&format!("ip -n home.example route add {CONTAINERS} via 192.168.1.2"));
    for flag in ["+notcp", "+tcp"] {
        assert_has!(dig("home.example", flag), "REFUSED");
    }
    machine.run("oblique ctl upgrade; oblique doctor; mkdir -p /etc/docker");
    eventually("the successor", || works_in("docker0"));
    machine.write("/etc/docker/daemon.json", r#"{"dns": ["192.168.1.1"]}"#);
    assert_has!(server.fail("oblique doctor"), "has containers ask 192.168.1.1");

    // Without the address, its queries go nowhere, and `setup` brings it back.
    machine.run(&format!("rm /etc/docker/daemon.json; ip address delete {CONTAINERS}/32 dev lo"));
    assert_has!(machine.try_run(&format!("ip route get {CONTAINERS}")).2, "No route to host");
    assert_has!(server.fail("oblique doctor"), CONTAINERS, "Run `oblique-client setup`");
    machine.run("oblique setup --yes");
    eventually("the address", || works_in("docker0"));

    machine.run("oblique setup --undo --yes");
    assert_eq!(network(), before);
    let mut seen = server.seen_by("home.example");
    seen.retain(|name| !name.starts_with("oblique-tracer-"));
    assert_eq!(Vec::from_iter(seen), ["before.example.org", "proxy.test"]);
}

#[test]
fn setup_follows_a_change_of_the_listening_address() {
    let desktop = Desktop::boot(&["resolved", "networkd"]);
    desktop.join(1, "home.example");
    let (machine, files) = (&desktop.machine, desktop.files());
    machine.run(&format!("oblique setup --yes --listen 127.0.0.1:53 {}", desktop.route()));
    desktop.furnish("container docker0 172.17");
    for (old, new) in [("127.0.0.1", "[::]"), ("[::]", "127.0.0.2"), ("127.0.0.2", "127.0.0.1")] {
        let config = machine.run("cat /etc/oblique/client.toml");
        let config = config.replace(&format!("{old}:53\""), &format!("{new}:53\""));
        machine.write("/etc/oblique/client.toml", &config);
        machine.run("oblique setup --yes");
        assert_has!(machine.run("oblique ctl status"), format!("{new}:53"));
        desktop.furnish("look_up_in docker0 www.example.org");
    }
    machine.run("rm /etc/oblique/client.toml; oblique setup --undo --yes");
    desktop.assert_files(&files);
}

#[test]
fn a_server_for_a_whole_home_is_set_up_and_its_loop_with_the_router_is_named() {
    let server = Desktop::boot(&["resolved", "networkd"]);
    server.furnish("join 1 home.example --server=/example/192.168.1.50");
    let machine = &server.machine;
    eventually("a lease", || server.look_up("before.example.org") == "192.168.1.99");
    machine.run(&format!("oblique setup --yes --listen [::]:53 {}", server.route()));
    let rule = "rule = [{zone = 'lan', forward = '192.168.1.1'}]";
    let config = format!("{rule}\n{}", machine.run("cat /etc/oblique/client.toml"));
    machine.write("/etc/oblique/client.toml", &config);
    let phone = "nsenter --net=/run/netns/home.example dig +short @192.168.1.50 www.example.org";
    assert_eq!(machine.run(phone), "192.0.2.7");

    let report = server.fail("oblique doctor");
    assert_has!(report, "asks 192.168.1.1:53 for its proxies' addresses, and that forwards back");
    assert_eq!(report.matches("BROKEN").count(), 1, "{report}");

    let provider = dns::Fake::new(|seen| Some((0, seen.reply([127, 0, 0, 1], 60))));
    let config = format!("bootstrap = '{}'\n{config}", provider.address);
    machine.write("/etc/oblique/client.toml", &config);
    machine.run("systemctl reload oblique-client; oblique doctor");
}

const CONTAINERS: &str = "169.254.255.53";
/// It gives up if it cannot write a sysctl, but not if there is none.
const DHCPCD: &str = "unshare --mount sh -c 'mount -t tmpfs none /proc/sys/net
                      dhcpcd --ipv4only --oneshot --noarp --nodelay --nodev eth$0'";
