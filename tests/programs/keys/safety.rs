//! Changes to a fleet that is running. None causes an outage unasked.

use oblique_testkit::{Site, assert_has, eventually, output};

use super::{
    POLICY, ask_obliviously, assert_serves, fleet, refusal, reissue_certificate, status, wait_for,
};
use crate::sealing::key_list;

#[test]
fn a_replaced_certificate_key_serves_and_cannot_be_pruned_until_it_is_reissued() {
    let site = fleet();
    let target = site.fleet_target("de", "");
    wait_for(&site, "de");
    let old_key = key_list(&site, &target);
    let summary = site.keys("remove at");
    assert_has!(summary, "Replaced key odoh", "Replaced key tls. Its certificate", "only 1 site.");
    eventually("a new ODoH key", || key_list(&site, &target) != old_key);
    eventually("a reminder", || target.log().contains("reissue it"));
    eventually("the report", || status(&site).contains("is for a replaced version of key `tls`"));

    for line in ["oblique keys prune tls", "oblique keys prune tls --dry-run"] {
        assert_has!(refusal(&site, line), "de serves a certificate for version", "--force");
    }
    assert_serves(&site, &target);

    reissue_certificate(&site);
    wait_for(&site, "de");
    assert_has!(site.keys("prune tls"), "Erased 1");
    wait_for(&site, "de");
    assert_serves(&site, &target);
}

#[test]
fn the_last_running_holder_is_removed_only_by_force() {
    let site = fleet();
    let _holder = site.fleet_target("de", "");
    let outsider = site.fleet_target("us", "");
    wait_for(&site, "de");
    wait_for(&site, "us");
    for change in ["remove de", "issue de country=FR region=EU --change"] {
        let refused = refusal(&site, &format!("oblique keys {change}"));
        assert_has!(refused, "us uses key `odoh`, and would have no running holder");
    }
    assert_serves(&site, &outsider);

    let (status, _, warnings) = output(&mut site.command("oblique keys remove de --force"));
    assert_eq!(status, 0);
    assert_has!(warnings, "warning: us uses key `tls`");
    eventually("the outage", || ask_obliviously(&site, &outsider).contains("error"));
}

#[test]
fn a_key_that_stubs_pin_is_replaced_only_by_force() {
    let site = fleet();
    site.keys(&format!("generate pinned --kind odoh {POLICY} --rotate-every 0s"));
    let _target = site.fleet_target("de", "keys.pinned = 'pinned'");
    wait_for(&site, "de");
    assert_has!(refusal(&site, "oblique keys rotate pinned"), "stubs that pin it would stop");
    assert_has!(site.keys("rotate pinned --force"), "stubs that pin it need the new one");
}

#[test]
fn a_ticket_key_follows_its_tls_key_so_that_machines_still_start() {
    let site = fleet();
    site.keys(&format!("generate tickets --kind tickets {POLICY}"));
    let mut target = site.fleet_target("de", "keys.tickets = 'tickets'");
    wait_for(&site, "de");
    let widened = refusal(&site, "oblique keys set-policy tickets --preset everywhere");
    assert_has!(widened, "de uses ticket key `tickets` with `tls`");

    let narrower = "region: EU and not country: FR and not country: IT";
    let summary = site.keys(&format!("set-policy tls --policy '{narrower}'"));
    assert_has!(summary, format!("Key tickets is under `{narrower}`"));
    assert_has!(summary, "Replaced key tls", "Replaced key tickets");
    target.kill();
    target.start_again();
    assert_serves(&site, &target);
}

#[test]
fn status_passes_only_when_every_machine_has_the_last_change() {
    let site = Site::default();
    site.found_fleet();
    site.keys("remove us");
    let _de = site.fleet_target("de", "");
    wait_for(&site, "de");
    assert_has!(refusal(&site, "oblique keys status"), "at               it has not registered");

    let at = site.fleet_target("at", "");
    assert_has!(site.keys("status --wait 30s"), "change 7", "Store: up to date");
    site.stall(&at);
    site.keys("rotate odoh");
    wait_for(&site, "de");
    assert_has!(refusal(&site, "oblique keys status"), "at               it is still at change 7");

    at.signal("CONT");
    let report = site.keys("status --wait 30s --json");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["is_up_to_date"], true);
    assert_eq!(report["machines"][0]["change"], 8);
}

#[test]
fn a_name_that_is_enrolled_again_raises_no_alarm() {
    let site = fleet();
    let witness = site.fleet_target("de", "");
    let former = site.fleet_target("us", "state-dir = 'former'");
    wait_for(&site, "us");
    assert_has!(site.keys("issue us country=US region=NA"), "oblique keys issue us --replace");
    assert_has!(refusal(&site, "oblique keys issue us --replace"), "us is running");

    // The former machine runs on, and its registration is still in the store.
    assert_has!(site.keys("issue us --replace --force"), "us.machine.json");
    eventually("the removal", || former.log().contains("removed from the fleet"));
    let successor = site.fleet_target("us", "");
    wait_for(&site, "us");
    wait_for(&site, "de");
    assert_serves(&site, &successor);
    assert_has!(ask_obliviously(&site, &former), "error");
    for target in [&witness, &successor] {
        assert_eq!(target.metric("oblique_key_records_refused_total"), 0.0, "{}", target.log());
    }
}
