//! The stub gives up no privacy that its user has not given up, whatever others do.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_testkit::dns::{self, ask};
use oblique_testkit::{Daemon, Relay, Site, assert_has, eventually, output, web};
use parking_lot::Mutex;

use crate::oblivious_path::ANY;
use crate::stub_signing::{
    DOH, RELAY, TARGET, https_data, minisign, minisign_key, signed_reply, stamp,
};

/// A web server that holds signed lists.
pub(crate) struct ListHost {
    pub(crate) server: web::Fake,
    files: Arc<Mutex<HashMap<String, String>>>,
}

impl ListHost {
    pub(crate) fn new(site: &Site) -> Self {
        let files = Arc::<Mutex<HashMap<String, String>>>::default();
        let served = files.clone();
        let server = web::Fake::new(&site.pki, move |request| {
            web::reply(200, "text/plain", served.lock()[&request.uri().path()[1..]].clone())
        });
        Self { server, files }
    }

    /// Serves `text` as `file`, with a signature that calls it `signed_as`.
    pub(crate) fn publish(&self, file: &str, signed_as: &str, timestamp: u64, text: &str) {
        let mut files = self.files.lock();
        files.insert(file.into(), text.into());
        files.insert(format!("{file}.minisig"), minisign(text, signed_as, timestamp));
    }

    fn setting(&self, file: &str) -> String {
        let url = self.server.url(&format!("/{file}"));
        format!("list = [{{url = '{url}', minisign-key = '{}', refresh = '0s'}}]", minisign_key())
    }

    fn stub(&self, site: &Site, file: &str, state: &str) -> Daemon {
        site.stub(&[], &[], &format!("state-dir = '{state}'\n{}", self.setting(file)))
    }
}

#[test]
fn no_list_turns_an_oblivious_stub_into_a_direct_one() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let host = ListHost::new(&site);
    let relay = stamp(RELAY, "localhost", proxy.address);
    let oblivious =
        format!("## a\n{relay}\n## b\n{}\n", stamp(TARGET, "localhost", target.address));
    let direct = format!("## c\n{}\n", stamp(DOH, "localhost", target.address));
    host.publish("servers.md", "servers.md", 10, &oblivious);
    let first = host.stub(&site, "servers.md", "kept");
    eventually("a route", || ask(first.address, "a.any.z.test") == ANY);

    let too_large = "#".repeat((4 << 20) + 1);
    for (signed_as, timestamp, text, complaint) in [
        ("public-resolvers.md", 11, &direct, "its host may be cheating"),
        ("servers.md", 11, &direct, "no longer offers any oblivious"),
        ("servers.md", 9, &oblivious, "older than the copy at hand"),
        ("servers.md", 11, &too_large, "too large"),
    ] {
        host.publish("servers.md", signed_as, timestamp, text);
        let stub = host.stub(&site, "servers.md", "kept");
        eventually(complaint, || stub.log().contains(complaint));
        assert_eq!(ask(stub.address, "b.any.z.test"), ANY);
    }

    // A stub with no earlier copy has no route, rather than a direct one.
    for (signed_as, complaint) in
        [("public-resolvers.md", "may be cheating"), ("odoh.md", "give no route")]
    {
        host.publish("odoh.md", signed_as, 11, &direct);
        let stub = host.stub(&site, "odoh.md", signed_as);
        eventually(complaint, || {
            let answer = ask(stub.address, "c.any.z.test");
            assert_has!(answer, "ServFail");
            (answer + &stub.log()).contains(complaint)
        });
    }
    assert_eq!(target.metric("oblique_queries_total \"doh\""), 0.0);

    host.publish("resolvers.md", "resolvers.md", 11, &direct);
    let meant_to_be_direct = host.stub(&site, "resolvers.md", "direct");
    eventually("a direct route", || ask(meant_to_be_direct.address, "d.any.z.test") == ANY);
    assert_has!(meant_to_be_direct.log(), "their servers see who asks");
}

#[test]
fn a_list_adds_no_target_to_those_that_flags_give() {
    let site = Site::default();
    let [listed, given] = [(); 2].map(|()| site.target(""));
    let proxy = site.proxy(&[listed.address, given.address], "");
    let host = ListHost::new(&site);
    let stamps =
        [(RELAY, &proxy), (TARGET, &listed)].map(|(kind, at)| stamp(kind, "localhost", at.address));
    host.publish(
        "servers.md",
        "servers.md",
        10,
        &format!("## a\n{}\n## b\n{}\n", stamps[0], stamps[1]),
    );
    let mut stub = host.stub(&site, "servers.md", "state");
    let routes = |stub: &Daemon| {
        eventually("a route", || ask(stub.address, "a.any.z.test") == ANY);
        let routes = stub.status()["routes"].to_string();
        [&listed, &given].map(|target| routes.contains(&format!(":{}", target.address.port())))
    };
    assert_eq!(routes(&stub), [true, false]);

    stub.kill();
    let line =
        format!("oblique-client --config {} --target {}", stub.config.display(), given.url(""));
    stub.process = oblique_testkit::Process::listening(
        &mut site.command(&line),
        &site.path("log"),
        stub.metrics,
    );
    assert_eq!(routes(&stub), [false, true]);
}

#[test]
fn a_dead_zone_sends_no_name_out_unencrypted() {
    let site = Site::default();
    let plain = dns::Fake::resolver();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    // Queries for a name over 128 bytes are padded further, which lets this proxy sit on them.
    let (tls, honest) = (site.pki.client("h2"), proxy.address);
    let (_keep_waiting, forever) = std::sync::mpsc::channel::<()>();
    let forever = Mutex::new(forever);
    let stalling = web::Fake::new(&site.pki, move |request| {
        if request.body().len() > 300 && forever.lock().recv().is_err() {
            return web::reply(504, "text/plain", "");
        }
        web::pass_on(&tls, request, honest)
    });
    let settings = format!("bootstrap = '{}'\nplain.fallback = true", plain.address);
    let stub = site.stub(&[stalling.address], &[target.address], &settings);
    assert_eq!(ask(stub.address, "first.any.z.test"), ANY);
    assert_has!(ask(stub.address, &format!("{0}.{0}.dead.example", "x".repeat(60))), "ServFail");
    for number in 0..20 {
        assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY);
    }
    assert_eq!((plain.seen().len(), stub.metric("plain_queries_total fallback")), (0, 0.0));
}

#[test]
fn a_stale_ech_config_is_fetched_again_and_may_be_required() {
    let site = Site::default();
    let target = site.target("");
    let proxy_with = |state| {
        site.proxy(
            &[target.address],
            &format!("state-dir = '{state}'\nech.public-name = 'localhost'"),
        )
    };
    let stale = proxy_with("lost").logged(" ech=");
    let proxy = proxy_with("kept");
    let wire = Relay::to(proxy.address);
    for (published, expected) in
        [(proxy.logged(" ech="), ANY), (stale.clone(), "does not take that ECH config")]
    {
        let record = https_data(5, &BASE64_STANDARD.decode(published).unwrap());
        let bootstrap = dns::Fake::new(move |seen| Some((0, signed_reply(&seen.message, &record))));
        let settings = format!(
            "bootstrap = '{}'\nproxy = [{{url = 'https://proxy.test:{}', address = '127.0.0.1', ech = '{stale}', require-ech = true}}]",
            bootstrap.address,
            wire.address.port()
        );
        let stub = site.stub(&[], &[target.address], &settings);
        eventually(expected, || ask(stub.address, "a.any.z.test").contains(expected));
    }
    assert!(wire.has_seen("localhost") && !wire.has_seen("proxy.test"));
}

#[test]
fn a_relay_is_never_paired_with_a_target_of_its_own_operator() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[], &format!("targets.allow = '127.0.0.1:{}'", target.address.port()));
    let bootstrap = dns::Fake::new(|seen| Some((0, seen.reply([127, 0, 0, 1], 60))));
    let host = ListHost::new(&site);
    let entry = |name: &str, operator: &str, stamp: String| {
        format!("## {name}\nMaintained by {operator}.\n{stamp}\n")
    };
    let mut list = entry("relay", "Ann", stamp(RELAY, "proxy.test", proxy.address));
    list += &entry("anns", "Ann", stamp(TARGET, "ann.example", target.address));
    list += &entry("bos", "Bo", stamp(TARGET, "bo.example", target.address));
    list += &entry("declared", "A. N.", stamp(TARGET, "dns.an.example", target.address));
    for number in 0..141 {
        list +=
            &entry("many", "Cy", stamp(TARGET, &format!("n{number}.cy.example"), target.address));
    }
    host.publish("odoh.md", "odoh.md", 1, &list);
    let common = format!("ca = 'ca.pem'\nstate-dir = 's'\nbootstrap = '{}'", bootstrap.address);
    let declared = "operator = [{name = 'ann', hosts = 'an.example'}]";
    site.write("listed.toml", format!("{common}\n{declared}\n{}", host.setting("odoh.md")));
    let (_, report, _) = output(&mut site.command("oblique doctor --config listed.toml"));
    assert_has!(
        report,
        "bo.example",
        "3 independent operators are in use: 1 for proxies, 2 for targets"
    );
    assert!(!report.contains("ann.example") && !report.contains("an.example"), "{report}");

    // The proxy's address is not known until it has been looked up.
    let neighbours = format!(
        "routes.allow-same-operator = false\nbootstrap = '{}'\nproxy = [{{url = 'https://proxy.test:{}'}}]\ntarget = [{{url = 'https://{}'}}]",
        bootstrap.address,
        proxy.address.port(),
        target.address
    );
    assert_has!(
        ask(site.stub(&[], &[], &neighbours).address, "a.any.z.test"),
        "ServFail",
        "next to the target's"
    );
}

#[test]
fn a_slow_dot_server_that_takes_no_new_connection_is_waited_for() {
    let site = Site::default();
    let server = dns::Fake::start(Some(site.pki.server()), |seen| {
        let delay = if seen.name().starts_with("slow") { 1200 } else { 0 };
        Some((delay, seen.reply([192, 0, 2, 7], 300)))
    });
    let stub = site.stub(&[], &[], &format!("server = [{{url = 'tls://{}'}}]", server.address));
    assert_eq!(ask(stub.address, "a.example"), "NoError 192.0.2.7");
    // Its open connections outlive its listener.
    drop(server);
    for name in ["slow.example", "b.example"] {
        assert_eq!(ask(stub.address, name), "NoError 192.0.2.7");
    }
}
