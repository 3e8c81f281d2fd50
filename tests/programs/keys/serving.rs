//! Machines with and without the keys serve clients.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use oblique_testkit::{Relay, assert_has, dns, eventually, free_address, number, output};
use rcgen::KeyPair;
use rustls::version::{TLS12, TLS13};

use super::{POLICY, ask_obliviously, assert_serves, fleet, fleet_with, refusal, wait_for};
use crate::sealing::key_list;

#[test]
fn every_kind_of_key_signs_remotely_in_both_versions_and_resuming_needs_no_holder() {
    let site = fleet();
    let holder = site.fleet_target("de", "");
    for (name, algorithm) in [
        ("rsa", &rcgen::PKCS_RSA_SHA256),
        ("p384", &rcgen::PKCS_ECDSA_P384_SHA384),
        ("ed", &rcgen::PKCS_ED25519),
    ] {
        site.pki.issue_for(name, &KeyPair::generate_for(algorithm).unwrap(), |_| {});
        site.keys(&format!("import {name} --file {name}.key {POLICY}"));
        wait_for(&site, "de");
        let settings = format!("keys.tls = '{name}'\ntls.certificate = '{name}.pem'");
        let outsider = site.fleet_target("us", &settings);
        for version in [&TLS13, &TLS12] {
            let tls = site.pki.client_of("dot", &[version]);
            for _full_then_resumed in 0..2 {
                assert_eq!(dns::dot(outsider.dot, &tls).ask("www.z.test"), "NoError 192.0.2.1");
            }
        }
        assert_eq!(outsider.metric("oblique_key_operations_total sign remote \"ok\""), 2.0);
    }
    assert_eq!(holder.metric("oblique_key_operations_total sign local \"ok\""), 6.0);
}

#[test]
fn the_nearest_holder_is_asked_and_the_next_when_it_dies() {
    let site = fleet();
    let far_address = free_address();
    let far_link = Relay::to(far_address);
    far_link.delay(40);
    let behind_link =
        format!("keys.listen = '{far_address}'\nkeys.advertise = '{}'", far_link.address);
    let far = site.fleet_target("at", &behind_link);
    let mut near = site.fleet_target("de", "");
    let outsider = site.fleet_target("fr", "");
    let has_measured = |peer: &str| {
        let registration = std::fs::read_to_string(site.path("store/machine.fr.json"));
        registration.is_ok_and(|text| text.contains(&format!(r#"\"{peer}\":"#)))
    };
    eventually("measurements", || has_measured("at") && has_measured("de"));
    assert_has!(site.keys(&format!("preview {POLICY}")), "via de (measured)");

    assert_has!(ask_obliviously(&site, &outsider), "192.0.2.1");
    let answered = [&near, &far, &outsider].map(|target| target.metric("oblique_queries_total"));
    assert_eq!(answered, [1.0, 0.0, 0.0]);
    near.kill();
    assert_has!(ask_obliviously(&site, &outsider), "192.0.2.1");
    assert_eq!(far.metric("oblique_queries_total"), 1.0);
}

#[test]
fn a_key_may_forbid_remote_signing() {
    let site = fleet_with("", "--no-remote-signing");
    let holder = site.fleet_target("de", "");
    let former_holder = site.fleet_target("at", "");
    assert_serves(&site, &former_holder);
    let config = std::fs::read_to_string(&holder.config).unwrap();
    site.write("us.toml", config.replace("de.machine", "us.machine"));
    assert_has!(refusal(&site, "oblique-target --config us.toml"), "forbids remote signing");

    // A machine that loses the key while it runs does ask, and the holder refuses.
    site.keys("set-policy tls --policy 'country: DE' --force");
    eventually("a refusal", || {
        ask_obliviously(&site, &former_holder);
        former_holder.log().contains("403 Forbidden the key forbids remote signing")
    });
}

#[test]
fn a_new_key_waits_for_a_stalled_holder_only_until_the_deadline() {
    let site = fleet_with("--rotate-every 3s --overlap 10s --publish-deadline 2s", "");
    let working = site.fleet_target("de", "");
    let stalled = site.fleet_target("at", "");
    eventually("both to register", || site.keys("inspect odoh").contains("open on: at, de"));
    site.stall(&stalled);
    eventually("a late publication", || working.log().contains("some live holders lack"));
    assert_has!(working.log(), "ERROR", "[\"at\"]");
    assert!(working.metric("oblique_key_late_publications_total") > 0.0);

    site.keys("rotate-authority");
    for command in ["retire", "rotate-authority"] {
        assert_has!(refusal(&site, &format!("oblique keys {command}")), "still needed by at");
    }
    stalled.signal("CONT");
    eventually("retirement", || output(&mut site.command("oblique keys retire")).0 == 0);
    eventually("one key for both", || key_list(&site, &working) == key_list(&site, &stalled));
    assert_eq!(stalled.metric("oblique_key_generation in_use"), 2.0);
}

#[test]
fn the_target_outlives_its_sandboxed_key_process() {
    let site = fleet();
    let mut key_process = site.key_process("de");
    let target = site.fleet_target("de", "keys.machine =\nkeys.socket = 'de.sock'");
    let state = std::fs::read_to_string(format!("/proc/{}/status", key_process.pid())).unwrap();
    assert_has!(state, "Seccomp:\t2", "NoNewPrivs:\t1");

    let line = format!(
        "run -s {} -m odoh,doh --ca ca.pem --domain any.z.test -Q 100 -l 3 -c 4 \
         --queries-per-connection 10",
        target.address
    );
    std::thread::scope(|scope| {
        let load = scope.spawn(|| site.load_test(&line));
        let opened = || target.metric("oblique_key_operations_total odoh isolated \"ok\"");
        eventually("load", || opened() > 10.0);
        key_process.signal("KILL");
        key_process.wait();
        let _successor = site.key_process("de");
        assert_eq!(number(&load.join().unwrap(), "/total/answered"), 300.0);
    });
}

#[test]
fn a_server_and_a_key_process_of_different_releases_both_say_so() {
    const ERROR: &str = "are of different releases; upgrade and restart both";
    let site = fleet();
    let mut key_process = site.key_process("de");
    let mut target = site.fleet_target("de", "keys.machine =\nkeys.socket = 'de.sock'");

    let mut other_server = UnixStream::connect(site.path("de.sock")).unwrap();
    other_server.write_all(b"\0\0\0\x08\x02vault 9").unwrap();
    other_server.shutdown(std::net::Shutdown::Write).unwrap();
    let mut reply = Vec::new();
    other_server.read_to_end(&mut reply).unwrap();
    assert_has!(String::from_utf8_lossy(&reply), ERROR);

    target.kill();
    key_process.signal("KILL");
    key_process.wait();
    std::fs::remove_file(site.path("de.sock")).unwrap();
    let other_process = UnixListener::bind(site.path("de.sock")).unwrap();
    std::thread::spawn(move || {
        for mut stream in other_process.incoming().flatten() {
            let _ = stream.read(&mut [0; 64]).and_then(|_| stream.write_all(&[0, 0, 0, 1, 3]));
        }
    });
    let line = format!("oblique-target --config {}", target.config.display());
    assert_has!(refusal(&site, &line), ERROR);
}

#[test]
fn a_reload_takes_up_another_certificate_for_a_wrapped_key() {
    let site = fleet();
    let target = site.fleet_target("de", "");
    site.pki.issue("unrelated", |_| {});
    assert!(!target.reload("tls.certificate = 'unrelated.pem'"));
    assert_has!(target.log(), "unrelated.pem: the certificate is not for key `tls`");

    site.write("renewed.pem", site.pki.sign_request(&site.keys("csr tls --domain localhost")));
    assert!(target.reload("tls.certificate = 'renewed.pem'"));
    let mut connection = dns::dot(target.dot, &site.pki.client("dot"));
    assert_eq!(connection.ask("www.z.test"), "NoError 192.0.2.1");
    assert_eq!(connection.0.conn.peer_certificates().unwrap()[0], site.pki.certificate("renewed"));
}

#[test]
fn the_counters_that_alerts_watch_start_at_zero() {
    let site = fleet();
    let target = site.fleet_target("us", "");
    assert_has!(
        oblique_testkit::web::fetch(target.metrics, "/metrics"),
        "oblique_key_records_refused_total{reason=\"forged\"} 0",
        "oblique_key_records_refused_total{reason=\"rolled_back\"} 0",
        "oblique_key_records_refused_total{reason=\"unreadable\"} 0",
        "oblique_key_late_publications_total{key=\"odoh\"} 0",
        "oblique_key_store_up 1"
    );
}

#[test]
fn a_proxy_that_could_open_an_odoh_key_says_so() {
    let site = fleet();
    let settings = |machine: &str| {
        format!(
            "tls.key =\nkeys.store = 'store'\nkeys.tls = 'tls'\nstate-dir = 'state'\n\
             keys.machine = '{machine}.machine.json'"
        )
    };
    let warning = "this proxy satisfies the policy of ODoH key `odoh`";
    assert_has!(site.proxy(&[], &settings("de")).log(), warning);
    assert!(!site.proxy(&[], &settings("us")).log().contains(warning));
}
