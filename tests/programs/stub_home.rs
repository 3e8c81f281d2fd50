//! The stub at home and on the road: private names, rules, and hotels.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use oblique_testkit::dns::{self, Fake, ask, query, summary};
use oblique_testkit::{
    Daemon, Process, Site, ZONE, assert_has, eventually, free_address, output, web,
};

use crate::oblivious_path::ANY;

/// Runs a command of the stub's own `ctl`, which must succeed. The stub's `state-dir` must be `s`.
#[track_caller]
pub(crate) fn ctl(site: &Site, command: &str) -> String {
    oblique_testkit::stdout(&mut site.command(&format!("oblique-client ctl --socket s {command}")))
}

/// Starts a target, a proxy and a stub whose control socket [`ctl`] finds.
pub(crate) fn chain(site: &Site, settings: &str) -> [Daemon; 3] {
    site.chain([
        "",
        "",
        &format!("state-dir = 's'\nservice.control-socket = 's/client.sock'\n{settings}"),
    ])
}

const PRIVATE: [(&str, &str); 10] = [
    ("7.1.168.192.in-addr.arpa", "PTR"),
    ("1.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa", "PTR"),
    ("6.6.5.5.4.4.e.f.f.f.3.3.2.2.1.1.0.0.0.0.0.0.0.0.0.0.0.0.0.8.e.f.ip6.arpa", "PTR"),
    ("b._dns-sd._udp.0.1.168.192.in-addr.arpa", "PTR"),
    ("nas.home.arpa", "A"),
    ("printer.local", "A"),
    ("nas.lan", "A"),
    ("db.internal", "AAAA"),
    ("wpad", "A"),
    ("Annas-iPad", "HTTPS"),
];

#[test]
fn private_names_stay_at_home_unless_the_user_sends_them_somewhere() {
    let site = Site::default();
    let router = Fake::resolver();
    let [target, _proxy, stub] = chain(&site, &format!("bootstrap = '{}'", router.address));
    let ask_all = || PRIVATE.map(|(name, rtype)| dns::send(stub.address, &query(name, rtype)));
    let seen = || (target.metric("oblique_queries_total") as usize, router.seen().len());
    for reply in ask_all() {
        assert_eq!((summary(&reply), reply.authorities.len()), ("NXDomain".into(), 1));
    }
    assert_has!(ctl(&site, "why nas.lan"), "private name");
    assert_eq!(seen(), (0, 0));

    for rtype in ["DS", "DNSKEY", "NS", "SOA"] {
        dns::send(stub.address, &query("com", rtype));
    }
    assert_eq!(seen(), (4, 0));

    assert!(stub.reload("private-names = 'network'"));
    assert_eq!(summary(&ask_all()[6]), "NoError 192.0.2.7");
    assert_eq!((seen(), stub.metric("plain_queries_total private")), ((4, 10), 10.0));

    assert!(stub.reload("private-names = 'target'"));
    ask_all();
    assert_eq!(router.seen().len(), 10);
    assert!(seen().0 >= 14);
}

#[test]
fn trace_gives_what_a_client_gets_for_names_that_never_reach_the_routes() {
    let site = Site::default();
    let router = Fake::resolver();
    site.write("ads", "ads.example");
    let settings = format!("bootstrap = '{}'\nblock-lists = 'ads'", router.address);
    let [target, _proxy, stub] = chain(&site, &settings);
    assert_has!(ctl(&site, "trace ads.example"), "local", "blocked by ads");
    for name in ["nas.lan", "use-application-dns.net"] {
        assert_has!(ctl(&site, &format!("trace {name}")), "local", "NXDOMAIN");
    }
    assert_eq!(stub.metric("blocked_queries_total"), 0.0);

    assert!(stub.reload("private-names = 'network'"));
    assert_has!(ctl(&site, "trace nas.lan"), "NOERROR", "this network's resolver");
    assert_eq!((target.metric("oblique_queries_total"), router.seen().len()), (0.0, 1));
}

#[test]
fn a_rule_takes_an_alias_into_its_zone_and_rebinding_can_be_filtered() {
    let site = Site::default();
    let office = Fake::new(|seen| Some((0, seen.reply([10, 1, 1, 1], 300))));
    site.write(
        "z.zone",
        format!("{ZONE}wiki CNAME pc.corp.lan.\nrebind A 192.168.1.1\nplex A 192.168.1.2\n"),
    );
    let rule = format!("rule = [{{zone = 'corp.lan', forward = '{}'}}]", office.address);
    let public = Fake::resolver();
    let [_target, _proxy, stub] =
        site.chain([&format!("resolver.forward = '{}'", public.address), "", &rule]);
    assert_eq!(ask(stub.address, "wiki.z.test"), "NoError pc.corp.lan. 10.1.1.1");
    assert_eq!(ask(stub.address, "rebind.z.test"), "NoError 192.168.1.1");

    assert!(stub.reload("filter-rebinding = true\nprivate-zones = 'plex.z.test'"));
    assert!(!ask(stub.address, "rebind.z.test").contains("192.168"));
    assert_eq!(ask(stub.address, "plex.z.test"), "NoError 192.168.1.2");
    assert_eq!(ask(stub.address, "pc.corp.lan"), "NoError 10.1.1.1");
}

#[test]
fn a_hotels_portal_can_be_logged_in_to_and_is_forgotten_afterwards() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let is_logged_in = Arc::new(AtomicBool::new(false));
    let logged_in = is_logged_in.clone();
    // Until the login, it answers every name with its own address, for an hour.
    let hotel = Fake::new(move |seen| {
        Some((0, seen.reply([127, 0, 0, if logged_in.load(SeqCst) { 1 } else { 9 }], 3600)))
    });
    let settings = format!(
        "state-dir = 's'\nservice.control-socket = 's/client.sock'\nbootstrap = '{}'\nproxy = [{{url = 'https://proxy.test:{}'}}]",
        hotel.address,
        proxy.address.port()
    );
    let stub = site.stub(&[], &[target.address], &settings);
    assert_has!(ask(stub.address, "login.any.z.test"), "ServFail");
    eventually("the outage to show", || {
        web::fetch(stub.metrics, "/readyz").contains("no route works")
    });

    assert_has!(ctl(&site, "portal"), "unencrypted", "2m");
    let reply = dns::send(stub.address, &query("login.any.z.test", "A"));
    assert_eq!((summary(&reply), reply.answers[0].ttl), ("NoError 127.0.0.9".into(), 0));
    assert_eq!(ask(stub.address, "gateway.lan"), "NoError 127.0.0.9");
    assert_has!(ctl(&site, "status"), "captive portal");
    assert_eq!(stub.metric("plain_queries_total portal"), 2.0);

    is_logged_in.store(true, SeqCst);
    eventually("the portal to close", || stub.log().contains("names are encrypted again"));
    assert_eq!(ask(stub.address, "login.any.z.test"), ANY);
    assert_has!(ctl(&site, "portal"), "a route works");
    assert_eq!(ask(stub.address, "later.any.z.test"), ANY);
    assert_has!(web::fetch(stub.metrics, "/readyz"), "200 OK");
}

#[test]
fn an_unencrypted_answer_is_kept_for_ten_seconds_at_most() {
    let site = Site::default();
    let plain = Fake::resolver();
    let [_target, _proxy, stub] =
        chain(&site, &format!("bootstrap = '{}'\nplain.bypass = 'ntp.test'", plain.address));
    assert_eq!(dns::send(stub.address, &query("a.ntp.test", "A")).answers[0].ttl, 10);
}

#[test]
fn the_stub_works_with_only_the_system_calls_that_macos_has_too() {
    let site = Site::default();
    let [_target, _proxy, mut stub] = chain(&site, "");
    stub.kill();
    let mut command = site.command("oblique-client --config");
    command.arg(&stub.config).env("OBLIQUE_PORTABLE", "1");
    stub.process = Process::listening(&mut command, &site.path("portable.log"), stub.metrics);
    for _miss_then_hit in 0..2 {
        assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    }
    assert_eq!(dns::tcp(stub.address).ask("b.any.z.test"), ANY);
    assert_has!(ctl(&site, "status"), "checked key");
    assert_eq!(stub.metric("process_resident_memory_bytes"), 0.0, "that is the portable path");
    assert!(stub.metric("process_open_fds") > 3.0);
}

#[test]
fn a_dnscrypt_proxy_config_works_and_what_is_not_honoured_is_named() {
    use crate::stub_signing::{RELAY, TARGET, minisign_key, stamp};

    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let host = crate::stub_downgrade::ListHost::new(&site);
    let list = format!(
        "## chosen\n{}\n## other\n{}",
        stamp(TARGET, "localhost", target.address),
        stamp(TARGET, "localhost", free_address())
    );
    host.publish("odoh-servers.md", "odoh-servers.md", 1, &list);
    let (router, address) = (Fake::resolver(), free_address());
    site.write("blocked.txt", "ads.*\n=exact.any.z.test\n");
    site.write("forward.txt", format!("lan {}  # the router\nlocal {0},$DHCP\n", router.address));
    let config = format!(
        "server_names = ['chosen']\nlisten_addresses = ['{address}']\nodoh_servers = true\nforce_tcp = false\nblock_ipv6 = true\n\
         cache_min_ttl = 2400\nforwarding_rules = 'forward.txt'\n[blocked_names]\nblocked_names_file = 'blocked.txt'\n\
         [query_log]\nfile = 'query.log'\n[sources.odoh-servers]\nurls = ['{}']\nminisign_key = '{}'\ncache_file = 'x.md'\n\
         [anonymized_dns]\nroutes = [{{server_name = '*', via = ['near']}}]\n[static.near]\nstamp = '{}'\n",
        host.server.url("/odoh-servers.md"),
        minisign_key(),
        stamp(RELAY, "localhost", proxy.address)
    );
    site.write("dnscrypt-proxy.toml", &config);
    let mut command = site
        .command("oblique-client --config dnscrypt-proxy.toml --ca ca.pem --allow-same-operator");
    let stub = Process::listening(
        command.env("STATE_DIRECTORY", site.path("s")),
        &site.path("stub.log"),
        address,
    );
    // Its UDP socket opens a moment after the TCP one.
    stub.logged("ready pid=");
    eventually("a route", || ask(address, "a.any.z.test") == ANY);
    assert!(dns::send(address, &query("b.any.z.test", "A")).answers[0].ttl > 2000);
    assert_has!(ask(address, "ads.any.z.test"), "0.0.0.0 blocked");
    assert_eq!(ask(address, "nas.lan"), "NoError 192.0.2.7");
    assert_has!(stub.log(), "block_ipv6", "query_log.file", "forward.txt, line 2");
    assert_eq!(stub.log().matches("not honoured").count(), 1);
    assert_eq!(target.metric("oblique_queries_total \"doh\""), 0.0);

    // A user of DNSCrypt's own relays is not quietly moved to servers that see who asks.
    site.write("dnscrypt-proxy.toml", config.replace("odoh_servers = true", ""));
    let (status, _, error) =
        output(&mut site.command("oblique-client --config dnscrypt-proxy.toml --check"));
    assert_eq!(status, 1);
    assert_has!(error, "DNSCrypt relays");
}
