//! The configs of dnscrypt-proxy and Stubby: what is honoured, what is named, and what stops.

use oblique_testkit::dns::{self, ask};
use oblique_testkit::{Process, Site, assert_has, eventually, free_address, output};

use crate::oblivious_path::ANY;
use crate::stub_downgrade::ListHost;
use crate::stub_signing::{DOH, RELAY, TARGET, minisign_key, stamp};

/// Returns whether the config is valid, and what is said about it.
fn check(site: &Site, file: &str, config: &str) -> (bool, String) {
    site.write(file, config);
    let mut command = site.command(&format!("oblique-client --config {file} --check"));
    let (status, _, said) = output(command.env("STATE_DIRECTORY", site.path("s")));
    (status == 0, said)
}

fn start(site: &Site, file: &str, config: &str) -> (Process, std::net::SocketAddr) {
    let address = free_address();
    site.write(file, config);
    let flags = format!("--config {file} --listen {address} --ca ca.pem --allow-same-operator");
    let mut command = site.command(&format!("oblique-client {flags}"));
    command.env("STATE_DIRECTORY", site.path("s"));
    let stub = Process::start(&mut command, &site.write("stub.log", ""));
    stub.logged("ready pid=");
    (stub, address)
}

fn routes(site: &Site) -> String {
    output(&mut site.command("oblique ctl --socket s status")).1
}

#[test]
fn a_setting_that_bears_on_privacy_is_honoured_or_stops_the_start() {
    let site = Site::default();
    site.write("forward.txt", "corp.example $DHCP\n");
    let server = format!("[static.a]\nstamp = '{}'", stamp(DOH, "localhost", free_address()));
    for (setting, cause) in [
        ("cloaking_rules = 'cloak.txt'", "cloaking_rules: it is not honoured"),
        ("offline_mode = true", "offline_mode: it is not honoured"),
        ("a_later_setting = 1", "a_later_setting: it is not honoured"),
        ("blocked_ips.blocked_ips_file = 'ips.txt'", "filter-rebinding"),
        ("forwarding_rules = 'forward.txt'", "forward.txt, line 1"),
        ("proxy = 'socks5://127.0.0.1:9'\nhttp_proxy = 'http://127.0.0.1:9'", "not both"),
    ] {
        let (is_valid, said) = check(&site, "d.toml", &format!("{setting}\n{server}"));
        assert!(!is_valid && said.contains(cause), "{setting}: {said}");
    }
    for setting in ["proxy = 'socks5://", "http_proxy = 'http://"] {
        let hop = free_address();
        let (_stub, address) = start(&site, "d.toml", &format!("{setting}{hop}'\n{server}"));
        assert_has!(ask(address, "a.test"), format!("the tunnel failed: {hop}"));
    }

    let server = "upstream_recursive_servers:\n  - address_data: 127.0.0.1\n";
    for setting in [
        "tls_min_version: GETDNS_TLS1_3",
        "tls_ca_path: /etc/mine",
        "tls_query_padding_blocksize: 256",
        "resolution_type: GETDNS_RESOLUTION_RECURSING",
        "    tsig_name: key",
    ] {
        let (is_valid, said) = check(&site, "s.yml", &format!("{server}{setting}"));
        let key = setting.trim().split(':').next().unwrap();
        assert!(!is_valid && said.contains(&format!("{key}: it is not honoured")), "{said}");
    }
}

#[test]
fn stubbys_default_of_a_private_subnet_is_honoured() {
    let site = Site::default();
    let server =
        dns::Fake::start(Some(site.pki.server()), |seen| Some((0, seen.reply([192, 0, 2, 7], 9))));
    for (setting, subnet) in [("", Some(vec![0, 1, 0, 0])), ("edns_client_subnet_private: 0", None)]
    {
        let config = format!(
            "upstream_recursive_servers:\n  - address_data: 127.0.0.1\n    tls_port: {}\n{setting}",
            server.address.port()
        );
        let (_stub, address) = start(&site, "s.yml", &config);
        assert_eq!(ask(address, "a.example"), "NoError 192.0.2.7");
        assert_eq!(dns::option(&server.seen().pop().unwrap().message, 8), subnet);
    }
}

#[test]
fn a_source_with_one_url_gives_no_ipv6_server_unless_that_is_asked_for() {
    let site = Site::default();
    let (target, host) = (site.target(""), ListHost::new(&site));
    let ipv6 = stamp(DOH, "[::1]", free_address());
    let list = format!("## a\n{}\n## b\n{ipv6}", stamp(DOH, "localhost", target.address));
    host.publish("public.md", "public.md", 1, &list);
    for (setting, has_ipv6) in [("ipv6_servers = false", false), ("ipv6_servers = true", true)] {
        let config = format!(
            "{setting}\nlisten_addresses = []\nmax_clients = 9\n[nx_log]\nfile = 'nx.log'\n\
             [sources.public]\nurl = '{}'\nminisign_key = '{}'\nprefix = ''",
            host.server.url("/public.md"),
            minisign_key()
        );
        let (stub, address) = start(&site, "d.toml", &config);
        eventually("a route", || ask(address, "a.any.z.test") == ANY);
        assert_eq!(routes(&site).contains("[::1]"), has_ipv6);
        assert_has!(stub.log(), "these settings are not honoured: max_clients, nx_log.file");
    }
}

#[test]
fn static_odoh_stamps_need_no_odoh_servers_and_keep_to_their_own_relays() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let (other_target, other_relay) = (free_address(), free_address());
    let config = format!(
        "anonymized_dns.routes = [{{server_name = 'a', via = ['p']}}, {{server_name = '*', via = ['q']}}]\n\
         [static]\na.stamp = '{}'\nb.stamp = '{}'\np.stamp = '{}'\nq.stamp = '{}'",
        stamp(TARGET, "localhost", target.address),
        stamp(TARGET, "localhost", other_target),
        stamp(RELAY, "localhost", proxy.address),
        stamp(RELAY, "localhost", other_relay),
    );
    let (_stub, address) = start(&site, "d.toml", &config);
    eventually("a route", || ask(address, "a.any.z.test") == ANY);
    let route = |to: u16, via: u16| format!("localhost:{to} via localhost:{via}: ");
    let status = routes(&site);
    assert_has!(
        status,
        route(target.address.port(), proxy.address.port()),
        route(other_target.port(), other_relay.port())
    );
    assert!(!status.contains(&route(target.address.port(), other_relay.port())), "{status}");
}

#[test]
fn require_dnssec_and_disabled_session_tickets_are_honoured() {
    let site = Site::default();
    let (target, host) = (site.target("doh.max-queries = 1"), ListHost::new(&site));
    // This stamp does not promise DNSSEC.
    let list = format!("## a\n{}", stamp(DOH, "localhost", target.address));
    host.publish("public.md", "public.md", 1, &list);
    let (url, key) = (host.server.url("/public.md"), minisign_key());
    let source = format!("[sources.public]\nurl = '{url}'\nminisign_key = '{key}'");
    for is_disabled in [true, false] {
        let config = format!("tls_disable_session_tickets = {is_disabled}\n{source}");
        let (_stub, address) = start(&site, "d.toml", &config);
        for number in 0..4 {
            eventually("an answer", || ask(address, &format!("n{number}.any.z.test")) == ANY);
        }
        assert_eq!(target.metric("handshakes_total resumed") == 0.0, is_disabled);
    }
    let (_stub, address) = start(&site, "d.toml", &format!("require_dnssec = true\n{source}"));
    assert_has!(ask(address, "a.any.z.test"), "the lists of servers give no route");
}
