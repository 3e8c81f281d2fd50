//! The stub under browsers, the C library and dnsmasq, with signed lists and signed keys.

mod roaming;

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::browsers::{Page, chromium, firefox};
use oblique_testkit::dns::ask;
use oblique_testkit::peers::{self, in_own_namespace};
use oblique_testkit::{
    Process, Site, ZONE, assert_has, eventually, free_address, hierarchy, stdout, web,
};

const ANY: &str = "NoError 192.0.2.2";

#[test]
fn chromium_and_firefox_load_a_page_by_a_name_that_only_the_target_knows() {
    let (site, page, doh) = (Site::default(), Page::default(), free_address());
    site.write("z.zone", format!("{ZONE}*.page A 127.0.0.1\n"));
    let [_target, _proxy, stub] =
        site.chain(["", "", &format!("dns.listen =\nstate-dir = 's'\ndoh.listen = '{doh}'")]);
    let (doh, trusted) = (format!("https://{doh}/dns-query"), &["s/local-ca.pem"]);
    let url = |browser| format!("http://{browser}.page.z.test:{}/", page.address.port());
    let browser = chromium(&site, trusted, Some(&doh), "", &url("chromium"));
    eventually("Chromium's page", || browser.log().contains("<body>hello"));
    let _browser = firefox(&site, trusted, &doh, &url("firefox"));
    eventually("Firefox's page", || page.heads().contains("host: firefox.page.z.test"));
    assert!(stub.metric("oblique_queries_total doh") >= 2.0);
}

#[test]
fn glibc_and_dnsmasq_resolve_through_port_53_of_a_stub_that_has_given_up_root() {
    in_own_namespace(|| {
        let (site, page) = (Site::default(), Page::default());
        site.write("z.zone", format!("{ZONE}*.page A 127.0.0.1\n"));
        std::fs::set_permissions(site.folder(), PermissionsExt::from_mode(0o755)).unwrap();
        // The stub makes its control socket after it has given up root.
        std::fs::create_dir(site.path("run")).unwrap();
        std::os::unix::fs::chown(site.path("run"), Some(65534), None).unwrap();
        let settings = "dns.listen = '127.0.0.1:53'\nservice.user = 'nobody'\n\
                        service.control-socket = 'run/client.sock'";
        let [_target, _proxy, stub] = site.chain(["", "", settings]);
        for thread in std::fs::read_dir(format!("/proc/{}/task", stub.pid())).unwrap() {
            assert_has!(
                std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap(),
                "Uid:\t65534\t65534\t65534",
                "CapEff:\t0000000000000000"
            );
        }
        let dnsmasq = "dnsmasq -d -C /dev/null --no-resolv --no-hosts -z -a 127.0.0.2 -S 127.0.0.1";
        let _dnsmasq = Process::listening(
            &mut site.command(dnsmasq),
            &site.path("dnsmasq.log"),
            SocketAddr::from(([127, 0, 0, 2], 53)),
        );
        site.write("resolv.conf", "");
        stdout(&mut site.command("mount --bind resolv.conf /etc/resolv.conf"));
        for host in [1, 2] {
            site.write("resolv.conf", format!("nameserver 127.0.0.{host}\n"));
            assert_has!(
                stdout(&mut site.command(&format!("getent hosts n{host}.any.z.test"))),
                "192.0.2.2"
            );
            assert_eq!(
                stdout(&mut site.command(&format!(
                    "curl -sS --noproxy * http://n{host}.page.z.test:{}/",
                    page.address.port()
                ))),
                "hello"
            );
        }
    });
}

#[test]
fn a_query_notices_a_new_network_and_no_ticket_is_used_from_a_new_address() {
    in_own_namespace(|| {
        let site = Site::default();
        let [_target, proxy, stub] = site.chain(["", "https.idle-timeout = '1s'", ""]);
        eventually("a resumed session", || proxy.metric("handshakes_total resumed") >= 1.0);
        // This moves the connection to the proxy, and not the way to the Internet that is watched.
        let full = proxy.metric("handshakes_total full");
        let line = "ip route replace table local local 127.0.0.1 dev lo src 10.9.9.9";
        for line in ["ip address add 10.9.9.9/32 dev lo", line] {
            stdout(&mut site.command(line));
        }
        eventually("a full handshake", || proxy.metric("handshakes_total full") > full);
        assert!(!stub.log().contains("has changed"));

        let line = "ip route replace table local local 127.0.0.1 dev lo src 127.0.0.1";
        for line in [line, "ip route add default dev lo src 10.9.9.9"] {
            stdout(&mut site.command(line));
        }
        assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
        assert_has!(stub.log(), "has changed");
    });
}

#[test]
fn a_change_of_network_drops_connections_tickets_answers_and_etags() {
    in_own_namespace(|| {
        let site = Site::default();
        let host = web::Fake::new(&site.pki, |_| {
            let mut reply = web::reply(200, "text/plain", "ads.example\n");
            reply.headers_mut().insert("etag", "tag".parse().unwrap());
            reply
        });
        let plain_downloads = || {
            let requests = host.seen("GET");
            assert!(
                requests.iter().all(|request| request.headers()["user-agent"] == "Mozilla/5.0")
            );
            requests
                .iter()
                .filter(|request| !request.headers().contains_key("if-none-match"))
                .count()
        };
        let lists = format!(
            "state-dir = 's'\nblock-lists = 'https://{}/'\nlist-refresh = '1s'",
            host.address
        );
        let [target, proxy, stub] = site.chain(["", "", &lists]);
        for _miss_then_hit in 0..2 {
            assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
        }
        eventually("two downloads", || host.seen("GET").len() >= 2);
        assert_eq!((target.metric("oblique_queries_total"), plain_downloads()), (1.0, 1));
        let full = proxy.metric("handshakes_total full");
        for line in
            ["ip address add 10.9.9.9/32 dev lo", "ip route add default dev lo src 10.9.9.9"]
        {
            stdout(&mut site.command(line));
        }
        stub.logged("has changed");
        assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
        assert_eq!(target.metric("oblique_queries_total"), 2.0);
        eventually("a download with no ETag", || plain_downloads() == 2);
        assert_eq!(
            [
                proxy.metric("handshakes_total full") - full,
                proxy.metric("handshakes_total resumed")
            ],
            [1.0, 0.0]
        );
    });
}

#[test]
fn a_signed_list_gives_routes_is_cached_and_cannot_be_forged() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let stamp = |start: &[u8], server: SocketAddr, path: &str| {
        let host = format!("localhost:{}", server.port());
        BASE64_URL_SAFE_NO_PAD.encode(
            [start, &[host.len() as u8], host.as_bytes(), &[path.len() as u8], path.as_bytes()]
                .concat(),
        )
    };
    let (relay, server) = (
        stamp(b"\x85\x06\0\0\0\0\0\0\0\0\0", proxy.address, "/proxy"),
        stamp(b"\x05\x06\0\0\0\0\0\0\0", target.address, "/dns-query"),
    );
    site.write("list.md", format!("# Servers\n\n## relay\n\nA relay.\n\nsdns://{relay}\n\n## target\n\nsdns://{server}\n\n## odd\nsdns://AQ\n"));
    stdout(&mut site.command("minisign -G -W -p list.pub -s list.key"));
    stdout(&mut site.command("minisign -S -l -s list.key -m list.md"));
    let folder = site.folder().to_owned();
    let host = web::Fake::new(&site.pki, move |request| {
        web::reply(
            200,
            "text/plain",
            std::fs::read(folder.join(&request.uri().path()[1..])).unwrap(),
        )
    });
    let key = site.read("list.pub");
    let list = format!(
        "list = [{{url = '{}', minisign-key = '{}', refresh = '0s'}}]",
        host.url("/list.md"),
        key.lines().last().unwrap()
    );
    let start = |state: &str| site.stub(&[], &[], &format!("state-dir = '{state}'\n{list}"));

    let first = start("kept");
    eventually("a route", || ask(first.address, "a.any.z.test") == ANY);
    site.write("list.md", site.read("list.md") + "tampered");
    let (cached, fresh) = (start("kept"), start("empty"));
    assert_eq!(ask(cached.address, "a.any.z.test"), ANY);
    assert!([&cached, &fresh].iter().all(|stub| !stub.logged("its signature:").is_empty()));
    assert_has!(ask(fresh.address, "a.any.z.test"), "ServFail", "lists of servers");
}

#[test]
fn a_targets_key_comes_from_its_https_record_only_if_that_validates() {
    let site = Site::default();
    site.write("hook", "#!/bin/sh\nprintf %s \"$1\" > \"$0.new\" && mv \"$0.new\" \"$0.data\"\n");
    std::fs::set_permissions(site.path("hook"), PermissionsExt::from_mode(0o755)).unwrap();
    let target = site.target("record-hook = 'hook'");
    eventually("the hook", || site.path("hook.data").exists());
    let (port, address) = (target.address.port(), free_address());
    let zone = format!(
        "$ORIGIN target.test.\n$TTL 60\n@ SOA ns me 1 1h 1h 1w 60\n@ NS ns\n@ A 127.0.0.1\n_{port}._https HTTPS {}\n",
        site.read("hook.data")
    );
    site.write("anchor", hierarchy::sign(&site, "target.test", &zone, "ED25519", ""));
    let _nsd = peers::nsd(&site, &[address], &[("target.test", "target.test")]);

    let (tls, to) = (site.pki.client("h2"), target.address);
    let relay = web::Fake::new(&site.pki, move |mut request| match request.method().as_str() {
        "POST" => {
            *request.uri_mut() = "/dns-query".parse().unwrap();
            web::pass_on(&tls, request, to)
        }
        _ => web::reply(405, "text/plain", ""),
    });
    let settings =
        format!("bootstrap = '{address}'\ntarget = [{{url = 'https://target.test:{port}'}}]");
    let trusting = site.stub(
        &[relay.address],
        &[],
        &format!("{settings}\nstate-dir = 's'\ndnssec.trust-anchors = 'anchor'"),
    );
    assert_eq!(ask(trusting.address, "a.any.z.test"), ANY);
    assert_has!(
        ask(site.stub(&[relay.address], &[], &settings).address, "a.any.z.test"),
        "cannot pass on the target's key"
    );
}
