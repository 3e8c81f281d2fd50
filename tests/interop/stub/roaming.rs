//! The stub on networks that it does not choose, each test in namespaces of its own.

use std::net::{SocketAddr, UdpSocket};

use oblique_testkit::dns::{self, Message, ask};
use oblique_testkit::peers::in_own_namespace;
use oblique_testkit::{Site, assert_has, eventually, free_address, stdout};

/// Gives the machine a link `lan0`, whose resolver at `fe80::1` answers 192.0.2.8 to all.
fn join_network(site: &Site) {
    site.write("resolv.conf", "nameserver 127.0.0.1\nnameserver fe80::1%lan0\n");
    for line in [
        "ip link set lo down name lan0",
        "ip link set lan0 up",
        "ip address add fe80::1/64 dev lan0 nodad",
        "ip address add 10.9.9.9/32 dev lan0",
        "mount --bind resolv.conf /etc/resolv.conf",
    ] {
        stdout(&mut site.command(line));
    }
    let socket = UdpSocket::bind("[fe80::1%1]:53").unwrap();
    std::thread::spawn(move || {
        let mut bytes = [0; 1232];
        while let Ok((length, from)) = socket.recv_from(&mut bytes) {
            let message = Message::from_vec(&bytes[..length]).unwrap();
            let reply = dns::Seen { message, from, is_tcp: false }.reply([192, 0, 2, 8], 60);
            socket.send_to(&reply.to_vec().unwrap(), from).unwrap();
        }
    });
}

const FROM_NETWORK: &str = "NoError 192.0.2.8";

#[test]
fn a_link_local_resolver_keeps_its_interface_in_resolv_conf_and_in_settings() {
    in_own_namespace(|| {
        let site = Site::default();
        join_network(&site);
        let dead = [free_address()];
        let stub = site.stub(&dead, &dead, "plain.bypass = 'ntp.test'");
        assert_eq!(ask(stub.address, "a.ntp.test"), FROM_NETWORK);

        site.write("resolv.conf", "");
        let rules = "rule = [{zone = 'lan', forward = 'udp://[fe80::1%25lan0]:53'}, \
                     {zone = 'corp', forward = 'fe80::1%vpn0'}]";
        assert!(stub.reload(&format!("bootstrap = 'fe80::1%lan0'\n{rules}")));
        for name in ["b.ntp.test", "nas.lan"] {
            assert_eq!(ask(stub.address, name), FROM_NETWORK, "{name}");
        }
        assert_has!(ask(stub.address, "git.corp"), "there is no interface");
        assert!(!stub.reload("bootstrap = 'fe80::1%vpn0'"));
    });
}

#[test]
fn a_listener_takes_the_name_of_its_interface() {
    in_own_namespace(|| {
        let site = Site::default();
        join_network(&site);
        site.write("hosts", "192.0.2.9 nas.lan");
        let dead = [free_address()];
        let stub = site.stub(&dead, &dead, "hosts = 'hosts'\ndns.listen = '[fe80::1%lan0]:5353'");
        assert_eq!(
            dns::tcp("[fe80::1%1]:5353".parse().unwrap()).ask("nas.lan"),
            "NoError 192.0.2.9"
        );
        assert!(!stub.reload("dns.listen = '[fe80::1%vpn0]:5353'"));
        assert_has!(stub.log(), "there is no interface");

        let flags = "--listen [fe80::1%lan0]:53 --metrics [fe80::1%lan0]:80";
        let config = stub.config.display();
        stdout(&mut site.command(&format!("oblique-client --check --config {config} {flags}")));
    });
}

#[test]
fn a_portal_is_reached_through_the_networks_own_resolver_and_not_the_bootstrap_at_home() {
    in_own_namespace(|| {
        let site = Site::default();
        join_network(&site);
        let home = UdpSocket::bind("10.9.9.9:53").unwrap();
        let dead = [free_address()];
        let stub = site.stub(&dead, &dead, "bootstrap = '10.9.9.9'");
        assert_has!(stub.ctl("portal"), "fe80::1");
        assert_eq!(ask(stub.address, "login.example"), FROM_NETWORK);
        home.set_nonblocking(true).unwrap();
        assert!(home.recv(&mut [0; 512]).is_err());
    });
}

#[test]
fn a_restart_needs_no_bootstrap_server_once_the_proxy_has_been_reached() {
    in_own_namespace(|| {
        let site = Site::default();
        site.write("resolv.conf", "nameserver 127.0.0.1\n");
        stdout(&mut site.command("mount --bind resolv.conf /etc/resolv.conf"));
        let target = site.target("");
        let proxy = site.proxy(&[target.address], "");
        let start = |bootstrap: Option<SocketAddr>| {
            let settings = format!(
                "state-dir = 's'\nproxy = [{{url = 'https://proxy.test:{}'}}]\nbootstrap = {:?}",
                proxy.address.port(),
                Vec::from_iter(bootstrap.map(|server| server.to_string()))
            );
            site.stub(&[], &[target.address], &settings)
        };
        let answering =
            |host| dns::Fake::new(move |seen| Some((0, seen.reply([127, 0, 0, host], 60))));
        let (home, portal, silent) = (answering(1), answering(9), dns::Fake::new(|_| None));
        assert_has!(ask(start(None).address, "www.z.test"), "there is no bootstrap server");

        let stub = start(Some(home.address));
        eventually("the file", || site.path("s/addresses.json").exists());
        drop(stub);
        assert_has!(ask(start(Some(portal.address)).address, "www.z.test"), "ServFail");
        for bootstrap in [None, Some(silent.address)] {
            let stub = start(bootstrap);
            eventually("an answer", || ask(stub.address, "www.z.test") == "NoError 192.0.2.1");
        }
    });
}

#[test]
fn a_reverse_lookup_in_the_machines_own_network_stays_at_home() {
    in_own_namespace(|| {
        let (site, world) = (Site::default(), dns::Fake::resolver());
        site.write("ads", "ads.example");
        site.write("resolv.conf", "search hotel.example\n");
        stdout(&mut site.command("mount --bind resolv.conf /etc/resolv.conf"));
        let forward = format!("resolver.forward = '{}'", world.address);
        let [_target, _proxy, stub] = site.chain([&forward, "", "block-lists = 'ads'"]);
        stdout(&mut site.command("ip address add 2a00:1:2:3::5/64 dev lo nodad"));
        let reverse = |address: &str| {
            let name = hickory_proto::rr::Name::from(address.parse::<std::net::IpAddr>().unwrap());
            dns::summary(&dns::send(stub.address, &dns::query(&name.to_ascii(), "PTR")))
        };
        assert_eq!(["2a00:1:2:3::5", "2a00:1:2:3:a:b:c:d"].map(reverse), ["NXDomain"; 2]);
        assert_has!(ask(stub.address, "ads.example.hotel.example"), "blocked by ads");
        assert_eq!(world.seen().len(), 0);
        assert_eq!((reverse("2a00:1:2:4::5"), world.seen().len()), ("NoError".into(), 1));
    });
}
