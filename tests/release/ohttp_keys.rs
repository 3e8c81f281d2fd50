//! What the release stored gains an OHTTP key.

use oblique_testkit::{Daemon, Site, eventually, output};

use crate::restore;

fn assert_is_gateway(site: &Site, target: &Daemon, ca: &str) {
    let line = format!("oblique query www.z.test -m ohttp --ca {ca} --target {}", target.url(""));
    eventually("an answer", || output(&mut site.command(&line)).1.contains("192.0.2.1"));
}

#[test]
fn a_state_folder_gains_it_unasked() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/target", "state");
    assert_is_gateway(&site, &site.target("state-dir = 'state'"), "ca.pem");
}

#[test]
fn a_fleet_gains_it_with_one_rotation() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/fleet", ".");
    let _holder = site.fleet_target("at", "tls.certificate = 'tls.pem'");
    let outsider = site.fleet_target("us", "tls.certificate = 'tls.pem'");
    site.keys("rotate odoh");
    assert_is_gateway(&site, &outsider, "tls-ca.pem");
}
