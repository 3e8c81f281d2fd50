//! What `/readyz` and `oblique ctl status` say about certificates and keys.

use oblique_testkit::{Daemon, Site, assert_has, eventually, web};

use super::{assert_serves, fleet, wait_for};

#[track_caller]
fn wait_until_ready(daemon: &Daemon) {
    eventually("readiness", || web::fetch(daemon.metrics, "/readyz").starts_with("HTTP/1.1 200"));
}

#[track_caller]
fn wait_until_not_ready(daemon: &Daemon, reason: &str) {
    eventually(reason, || {
        let reply = web::fetch(daemon.metrics, "/readyz");
        reply.starts_with("HTTP/1.1 503") && reply.contains(reason)
    });
}

#[test]
fn an_expired_certificate_makes_a_server_not_ready_until_it_is_replaced() {
    let site = Site::default();
    site.pki.issue("server", |certificate| {
        certificate.not_before = rcgen::date_time_ymd(2001, 1, 1);
        certificate.not_after = rcgen::date_time_ymd(2001, 1, 7);
    });
    let target = site.target("");
    wait_until_not_ready(&target, "expired at 2001-01-07T00:00:00Z");
    assert_eq!(target.metric("oblique_certificate_lifetime_seconds"), 6.0 * 86_400.0);

    site.pki.issue("server", |_| {});
    wait_until_ready(&target);
    assert_has!(target.ctl("status"), "localhost, proxy.test", "server.key", "odoh-keys: in ");

    site.write("server.pem", "half a file");
    eventually("a warning", || {
        target.ctl("status").contains("the old certificate is still in use")
    });
}

#[test]
fn a_machine_is_not_ready_while_cut_off_from_holders_or_once_removed() {
    let site = fleet();
    let outsider = site.fleet_target("us", "");
    wait_until_not_ready(&outsider, "no holder of key `tls` can be reached");
    wait_until_not_ready(&outsider, "no holder of key `odoh` can be reached");

    let mut holder = site.fleet_target("de", "");
    wait_until_ready(&outsider);
    assert_has!(outsider.ctl("status"), "odoh: under `region: EU", "not held here", "machine us");
    assert_eq!(holder.status()["keys"][0]["held_here"], true);

    holder.kill();
    wait_until_not_ready(&outsider, "no holder of key `tls` can be reached");
    holder.start_again();
    wait_until_ready(&outsider);
    site.keys("remove us");
    wait_until_not_ready(&outsider, "machine `us` has been removed from the fleet");
}

#[test]
fn a_store_that_is_down_is_only_a_warning() {
    let site = fleet();
    let target = site.fleet_target("de", "");
    std::fs::rename(site.path("store"), site.path("elsewhere")).unwrap();
    eventually("a warning", || target.ctl("status").contains("the key store is down"));
    wait_until_ready(&target);
    assert_serves(&site, &target);
}

#[test]
fn a_folder_store_that_cannot_be_written_is_a_warning_that_names_the_cure() {
    let site = fleet();
    // A folder in the place of the machine's registration stops even root.
    let registration = site.path("store/machine.de.json");
    std::fs::create_dir(&registration).unwrap();
    let target = site.fleet_target("de", "");
    eventually("a warning", || target.ctl("status").contains("cannot write to the key store"));
    let cure = format!("ReadWritePaths={}", site.path("store").display());
    assert_has!(target.ctl("status"), cure, "ready         yes");

    std::fs::remove_dir(registration).unwrap();
    eventually("no warning", || !target.ctl("status").contains("WARNING"));
}

#[test]
fn a_machine_is_not_ready_without_its_key_process_or_its_certificates_key() {
    let site = fleet();
    let key_process = site.key_process("de");
    let target = site.fleet_target("de", "keys.machine =\nkeys.socket = 'de.sock'");
    wait_until_ready(&target);
    drop(key_process);
    wait_until_not_ready(&target, "the key process is down");

    let _successor = site.key_process("de");
    wait_until_ready(&target);
    wait_for(&site, "de");
    site.keys("rotate tls");
    site.keys("prune tls --force");
    wait_until_not_ready(&target, "the certificate's version of key `tls` has been erased");
}
