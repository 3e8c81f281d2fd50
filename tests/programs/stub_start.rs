//! What a stub's first query waits for, at the first start and after a restart.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use oblique_testkit::dns::{self, ask};
use oblique_testkit::web::{self, Fake};
use oblique_testkit::{Daemon, Relay, Site, assert_has, eventually};

use crate::oblivious_path::ANY;

#[test]
fn the_tunnel_is_opened_beside_the_copy_and_used_beside_the_record() {
    let site = Site::default();
    let target = site.target("");
    let (tls, address) = (site.pki.client("h2"), target.address);
    let front = Fake::new(&site.pki, move |request| web::pass_on(&tls, request, address));
    let tunnels = Relay::to(front.address);
    // This proxy holds the copy back until it is told, and never answers a question for the record.
    let gate = Arc::new(AtomicBool::new(false));
    let (is_open, list) = (gate.clone(), crate::sealing::key_list(&site, &target));
    let proxy = Fake::new(&site.pki, move |request| {
        if request.method() == "POST" {
            oblique_testkit::sleep_ms(5000);
        }
        eventually("the gate", || is_open.load(SeqCst));
        web::reply(200, "application/octet-stream", list.clone())
    });
    let named = format!("target = [{{url = 'https://target.test:{}'}}]", tunnels.address.port());
    let stub = site.stub(&[proxy.address], &[], &named);

    eventually("the tunnel and the request for the copy", || {
        tunnels.connections() == 1 && proxy.seen("GET").len() == 1
    });
    assert!(!tunnels.has_seen("target.test"), "the target hears nothing before there is a copy");
    gate.store(true, SeqCst);
    // The record, the root's keys, and the DS and keys of `test` and `target.test` go at once.
    eventually("the list and the chain", || {
        front.seen("GET").len() == 1 && proxy.seen("POST").len() >= 6
    });
    eventually("the key", || stub.status()["routes"][0]["key"] == "checked");
    assert_eq!((tunnels.connections(), proxy.seen("POST").len()), (1, 6));
}

#[test]
fn a_restart_needs_no_tunnel_unless_the_key_or_the_settings_have_changed() {
    let site = Site::default();
    let [mut target, proxy, mut stub] = site.chain(["state-dir = 't'", "", "state-dir = 's'"]);
    let file = site.path("s/confirmed-keys.json");
    let stored = || std::fs::read_to_string(&file).unwrap_or_default();
    let mut names = (0..).map(|number| format!("n{number}.any.z.test"));
    let mut tunnels_of_a_restart = |stub: &mut Daemon| {
        stub.kill();
        let before = proxy.metric("requests_total tunnel");
        stub.start_again();
        assert_eq!(ask(stub.address, &names.next().unwrap()), ANY);
        proxy.metric("requests_total tunnel") - before
    };
    eventually("the file", || stored().contains("\"version\": 1"));
    assert_eq!(tunnels_of_a_restart(&mut stub), 0.0);
    assert_eq!(stub.status()["routes"][0]["key"], "checked");

    let old = stored();
    target.kill();
    std::fs::remove_dir_all(site.path("t")).unwrap();
    target.start_again();
    assert_eq!(tunnels_of_a_restart(&mut stub), 1.0, "the target has lost its key");
    eventually("the new key in the file", || stored() != old);

    let old = stored();
    site.write("ca.pem", site.read("ca.pem").repeat(2));
    assert_eq!(tunnels_of_a_restart(&mut stub), 1.0, "the authorities have changed");
    eventually("a second entry", || stored() != old);

    let mut ended: serde_json::Value = serde_json::from_str(&stored()).unwrap();
    for entry in ended["routes"].as_object_mut().unwrap().values_mut() {
        entry["ends"] = entry["saved"].clone();
    }
    let text = ended.to_string();
    std::fs::write(&file, &text).unwrap();
    assert_eq!(tunnels_of_a_restart(&mut stub), 1.0, "the confirmation has ended");
    eventually("a fresh entry", || stored() != text);

    std::fs::write(&file, "{").unwrap();
    assert_eq!(tunnels_of_a_restart(&mut stub), 1.0);
    assert_has!(stub.log(), "confirmed-keys.json: damaged");
    eventually("a mended file", || stored().contains("\"ends\""));
}

#[test]
fn after_a_new_key_a_target_takes_a_tunnel_for_each_stub_that_had_the_old_one() {
    let site = Site::default();
    let target = Fake::new(&site.pki, |_| {
        web::reply(200, "application/octet-stream", crate::sealing::new_key().1)
    });
    let proxy = site.proxy(&[target.address], "");
    let authority = format!("localhost:{}", target.address.port());
    let url =
        proxy.url(&format!("/proxy?targethost={authority}&targetpath=/.well-known/odohconfigs"));
    let tls = site.pki.client("h2");
    (0..200).for_each(|_| assert_eq!(web::send(&tls, web::get(&url)).status(), 200));
    let mut refresh = web::get(&url);
    refresh.headers_mut().insert("cache-control", "no-cache".parse().unwrap());
    web::send(&tls, refresh);

    let tls = site.pki.client("http/1.1");
    for _ in 0..200 {
        let mut tunnel = dns::dot(proxy.address, &tls).0;
        write!(tunnel, "CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n").unwrap();
        let mut status = [0; 12];
        tunnel.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
}
