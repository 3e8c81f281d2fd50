//! Who may ask, and whom a proxy asks, where that takes addresses of their own or another's client.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use oblique_testkit::dns::query;
use oblique_testkit::peers::in_own_namespace;
use oblique_testkit::{Relay, Site, assert_has, eventually, free_address, stdout, web};

#[test]
fn dig_takes_the_servers_cookie() {
    let (site, plain) = (Site::default(), free_address());
    let _target = site.target(&format!("dns.listen = '{plain}'"));
    let line = format!("dig @127.0.0.1 -p {} +cookie www.z.test", plain.port());
    assert_has!(stdout(&mut site.command(&line)), "192.0.2.1", "(good)");
}

#[test]
fn a_stub_answers_the_ipv6_neighbours_on_a_private_link_as_that_changes() {
    in_own_namespace(|| {
        let site = Site::default();
        let run = |line: &str| stdout(&mut site.command(line));
        // This lets a socket send from any of those addresses, though the machine has none of them.
        std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
        for network in ["2001:db8::/32", "2002::/16"] {
            run(&format!("ip route add local {network} dev lo"));
        }
        let [_target, _proxy, stub] = site.chain(["", "", "dns.listen = '[::1]:53'"]);
        let is_answered = |client: &str| {
            let socket = UdpSocket::bind((client, 0)).unwrap();
            socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            socket.send_to(&query("localhost", "A").to_vec().unwrap(), "[::1]:53").unwrap();
            let mut reply = [0; 512];
            socket.recv(&mut reply).unwrap();
            reply[3] & 0xf == 0
        };
        let clients = ["2001:db8:1::7", "2001:db8:2::7", "2002:c0a8:1::7"];
        run("ip address add 2001:db8:1::1/64 dev lo nodad");
        assert_eq!(clients.map(is_answered), [false; 3]);
        assert_eq!(stub.status()["not_allowed"], 3);
        run("ip address add 192.168.1.1/24 dev lo");
        eventually("the link", || clients.map(is_answered) == [true, false, false]);
        run("ip address del 2001:db8:1::1/64 dev lo");
        run("ip address add 2001:db8:2::1/60 dev lo nodad");
        eventually("the new prefix", || clients.map(is_answered) == [false, true, false]);
    });
}

#[test]
fn an_unlisted_host_gets_no_query_until_it_has_served_a_key_list() {
    in_own_namespace(|| {
        // No network routes these addresses (RFC 7343), but the proxy takes them for public ones.
        let hosts: [IpAddr; 3] =
            ["2001:20::1", "2001:20::2", "2001:20::3"].map(|host| host.parse().unwrap());
        let site = Site::default();
        site.pki.issue("server", |params| {
            params.subject_alt_names.extend(hosts.map(rcgen::SanType::IpAddress))
        });
        let target = site.target("");
        let shop = web::Fake::new(&site.pki, |_| web::reply(200, "text/html", "<html>"));
        let keys = web::send(&site.pki.client("h2"), web::get(&target.url(GATEWAY))).into_body();
        let redirector = web::Fake::new(&site.pki, move |request| {
            let mut reply =
                web::reply(if request.method() == "GET" { 200 } else { 307 }, "", keys.clone());
            let to_shop = format!("https://[{}]{GATEWAY}", hosts[1]);
            reply.headers_mut().insert("location", to_shop.try_into().unwrap());
            reply
        });
        let put_at = |(host, server)| {
            stdout(&mut site.command(&format!("ip address add {host}/128 dev lo nodad")));
            Relay::at(SocketAddr::new(host, 443), server)
        };
        let servers = [target.address, shop.address, redirector.address];
        let _relays: Vec<_> = hosts.into_iter().zip(servers).map(put_at).collect();
        let proxy = site.proxy(&[], "");

        let post = |host: IpAddr| {
            let url = proxy.url(&format!("/proxy?targethost=%5B{host}%5D&targetpath={GATEWAY}"));
            let sealed = [&[1, 0, 0x20, 0, 1, 0, 1][..], &[9; 64]].concat();
            web::send(&site.pki.client("h2"), web::post(&url, "message/ohttp-req", sealed))
        };
        assert_has!(web::header(&post(hosts[0]), "proxy-status"), "received-status=4");
        assert_eq!([hosts[1], hosts[1], hosts[2]].map(|host| post(host).status()), [502; 3]);
        assert_eq!([&shop, &redirector].map(|host| host.seen("POST").len()), [0, 1]);
    });
}

const GATEWAY: &str = "/.well-known/ohttp-gateway";
