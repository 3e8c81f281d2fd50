//! The JSON of `oblique ctl` still has every field that release 2a40050 gave it.

use oblique_testkit::{Daemon, Site, dns, eventually, meanwhile};

use crate::json_output::assert_shape_of;
use crate::restore;

#[track_caller]
fn assert_replies(daemon: &Daemon, commands: &[(&str, &str)]) {
    for (sample, command) in commands {
        let reply = daemon.try_ctl(&format!("{command} --json")).1;
        assert_shape_of(&format!("2a40050/interface/json/ctl-{sample}.json"), &reply);
    }
}

const COMMON: &[(&str, &str)] = &[
    ("reload", "reload"),
    ("log-level", "log-level info"),
    ("deny", "deny 192.0.2.0/24"),
    ("deny-list", "deny list"),
    ("deny-remove", "deny remove 192.0.2.0/24"),
];

const ON_A_RESOLVER: &[(&str, &str)] = &[
    ("trace", "trace www.z.test"),
    ("flush", "flush www.z.test"),
    ("nta-add", "nta add broken.example"),
    ("nta-list", "nta list"),
    ("nta-remove", "nta remove broken.example"),
    ("limit", "limit flooded.example 5"),
    ("limit-list", "limit list"),
    ("limit-remove", "limit remove flooded.example"),
];

#[test]
fn the_commands_of_the_three_daemons_keep_their_fields() {
    let site = Site::default();
    site.write("blocked", "ads.example\n");
    let network = dns::Fake::resolver();
    let settings = format!("block-lists = 'blocked'\nbootstrap = '{}'", network.address);
    let [mut target, proxy, stub] = site.chain(["", "", &settings]);
    eventually("an answer", || dns::ask(stub.address, "www.z.test") == "NoError 192.0.2.1");
    for daemon in [&target, &proxy, &stub] {
        assert_replies(daemon, COMMON);
    }
    for daemon in [&target, &stub] {
        assert_replies(daemon, ON_A_RESOLVER);
    }

    let samples = [("top-clients", "top clients --for 2s"), ("top-zones", "top zones --for 2s")];
    let ask = |number| drop(dns::ask(stub.address, &format!("n{number}.any.z.test")));
    meanwhile(ask, || assert_replies(&stub, &samples));
    assert_replies(&proxy, &[("status-proxy", "status")]);
    assert_replies(
        &stub,
        &[
            ("status-stub", "status"),
            ("why", "why ads.example"),
            ("allow", "allow ads.example"),
            ("pause", "pause"),
        ],
    );

    // Nothing listens where the target forwards to.
    assert_replies(&target, &[("trace-failure", "trace far.example")]);
    target.kill();
    eventually("an outage", || {
        dns::ask(stub.address, "unanswered.any.z.test");
        stub.status()["ready"] == false
    });
    assert_replies(
        &stub,
        &[("status-outage", "status"), ("portal", "portal"), ("portal-end", "portal --end")],
    );
}

#[test]
fn a_targets_status_keeps_its_fields() {
    let site = Site::default();
    restore(&site, "2a40050/interface/configs", ".");
    let target = site.target(
        "resolver.forward =\ndnssec.validate =\ndnssec.trust-anchors = 'root.anchor'\n\
         recursion.root-zone = 'root.zone'\nresolver.policy-zones = 'ads.rpz'\ndnstap.file = 'tap'\n\
         resolver.rule = [{zone = 'own.example', forward = '127.0.0.1:1'}]\n\
         cache.miss-limits = {'flooded.example' = 100}",
    );
    assert_replies(&target, &[("status-target", "status")]);
}

#[test]
fn a_fleet_machines_status_keeps_its_fields() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/fleet", ".");
    let holder = site.fleet_target("de", "tls.certificate = 'tls.pem'");
    eventually("the holder to register", || site.keys("inspect odoh").contains("open on: de"));
    assert_replies(&holder, &[("status-fleet", "status")]);
}
