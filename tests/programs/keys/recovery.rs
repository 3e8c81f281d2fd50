//! A lost store, an old backup of the authority, and both at once. `tests/interop/fleet` has the
//! same with etcd.

use oblique_testkit::{Site, assert_has, eventually};

use super::{POLICY, assert_serves, fleet, refusal, reissue_certificate, status, wait_for};
use crate::sealing::key_list;

const AUTHORITY: &str = "authority/authority.json";

fn wipe_store(site: &Site) {
    std::fs::rename(site.path("store"), site.path("wiped")).unwrap();
}

#[test]
fn with_no_machine_running_one_command_restores_a_wiped_store() {
    let site = fleet();
    site.keys(&format!("generate pinned --kind odoh {POLICY} --rotate-every 0s"));
    let versions = |key| site.keys(&format!("inspect {key}"));
    let lasting = [versions("tls"), versions("pinned")];
    wipe_store(&site);
    assert_has!(refusal(&site, "oblique keys status"), "it lacks the last change, key `odoh`");
    assert_has!(refusal(&site, "oblique keys rotate odoh"), "run `oblique keys publish` first");

    assert_has!(site.keys("publish"), "The store is repaired", "Replaced key odoh");
    assert_eq!([versions("tls"), versions("pinned")], lasting);
    assert_serves(&site, &site.fleet_target("de", "keys.pinned = 'pinned'"));
}

#[test]
fn an_old_backup_catches_up_and_the_removed_machine_stays_out() {
    let site = fleet();
    let backup = site.read(AUTHORITY);
    let target = site.fleet_target("de", "");
    site.keys("remove at");
    reissue_certificate(&site);
    wait_for(&site, "de");
    let published = key_list(&site, &target);

    site.write(AUTHORITY, backup);
    for command in ["list", "rotate odoh", "publish --force", "status"] {
        assert_has!(refusal(&site, &format!("oblique keys {command}")), "oblique keys recover");
    }
    assert_has!(site.keys("recover"), "with the fleet's change 5", "at is not in");
    wait_for(&site, "de");
    assert_eq!(key_list(&site, &target), published);
    assert_serves(&site, &target);
    assert_has!(refusal(&site, "oblique keys issue --inventory fleet.csv"), "`at` was removed");
    assert_has!(site.keys("prune tls"), "Erased 1");
}

#[test]
fn an_old_backup_that_changed_a_wiped_store_is_told_that_machines_refuse_it() {
    let site = fleet();
    let backup = site.read(AUTHORITY);
    let target = site.fleet_target("de", "");
    site.keys("remove at");
    reissue_certificate(&site);
    wait_for(&site, "de");

    // The machine is away while the old backup fills the empty store, so nothing warns of it.
    site.stall(&target);
    wipe_store(&site);
    site.write(AUTHORITY, backup);
    site.keys("rotate odoh --force");
    site.keys("rotate odoh");
    target.signal("CONT");

    eventually("the machine's report", || status(&site).contains("refuses this copy's"));
    for command in ["rotate odoh", "publish", "recover"] {
        let refused = refusal(&site, &format!("oblique keys {command}"));
        assert_has!(refused, "de has accepted a change", "--from key-store-de.json");
    }
    assert!(target.metric("oblique_key_records_refused_total rolled_back") > 0.0);
    assert_serves(&site, &target);

    assert_has!(site.keys("recover --from state-de/key-store-de.json"), "at is not in the fleet");
    wait_for(&site, "de");
    assert_serves(&site, &target);
}

#[test]
fn after_a_move_a_machine_is_up_to_date_only_once_it_follows_the_new_store() {
    let site = fleet();
    let target = site.fleet_target("de", "");
    wait_for(&site, "de");
    let published = key_list(&site, &target);

    site.keys("set-store --store moved");
    assert_has!(status(&site), "it is still at change");
    assert_serves(&site, &target);

    drop(target);
    let target = site.fleet_target("de", "keys.store = 'moved'");
    wait_for(&site, "de");
    assert_eq!(key_list(&site, &target), published);
}
