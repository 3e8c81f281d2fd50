//! The files that release 2a40050 added or extended still open, and their contents are used.
//! `tests/interop/token.rs` has its file of a refused PIN, which needs a token.

use std::time::SystemTime;

use oblique_testkit::{Site, assert_has, dns, eventually, number, stdout};
use serde_json::{Value, json};

use crate::json_output::assert_shape_of;
use crate::metrics::assert_exports;
use crate::stored_files::{acme_settings, refusing_ca};
use crate::{read_released, restore};

fn public_keys() -> Value {
    serde_json::from_str(&read_released("2a40050/throwaway/public-keys.json")).unwrap()
}

#[test]
fn keys_that_a_trust_anchor_has_learnt_are_still_trusted() {
    let site = Site::default();
    restore(&site, "2a40050/throwaway/anchors", "state");
    let settings =
        "state-dir = 'state'\ndnssec.validate = true\ndnssec.trust-anchors = 'state/anchor'";
    let target = site.target(settings);
    let stub =
        site.stub(&[], &[], &format!("{settings}\nserver = [{{url = '{}'}}]", target.url("")));
    let tags = &public_keys()["anchors"];
    for status in [target.status(), stub.status()] {
        let mut anchors = status["trust_anchors"].as_array().unwrap().iter();
        let anchor = anchors.find(|anchor| anchor["zone"] == "target.test.").unwrap();
        let trusted = anchor["key_tags"].as_array().unwrap();
        assert!(trusted.contains(&tags["configured"]) && trusted.contains(&tags["learnt"]));
        assert_eq!(anchor["pending"][0]["key_tag"], tags["pending"]);
        assert_shape_of("2a40050/interface/json/ctl-status-anchor.json", &anchor.to_string());
    }
}

/// Nothing listens at the list's URL, so its rules can only come from the copy.
#[test]
fn the_copy_of_a_subscribed_list_still_blocks() {
    let site = Site::default();
    restore(&site, "2a40050/throwaway/subscription", "state");
    let target = site.target("");
    let stub = site.stub(
        &[],
        &[],
        &format!(
            "state-dir = 'state'\nblock-lists = 'https://127.77.0.2:9444/ads.txt'\nserver = [{{url = '{}'}}]",
            target.url("")
        ),
    );
    assert_eq!(stub.ctl_json("why ads.example")["blocked"], true);
    assert_eq!(stub.ctl_json("why fine.ads.example")["blocked"], false);
    assert!(!stub.log().contains(".json"), "{}", stub.log());
}

#[test]
fn a_target_that_had_a_signed_key_is_still_held_to_one() {
    let site = Site::default();
    let target = site.target("");
    let stored = read_released("2a40050/throwaway/signed/signed-targets.json");
    let here = format!("localhost:{}", target.address.port());
    std::fs::create_dir(site.path("state")).unwrap();
    site.write("state/signed-targets.json", stored.replace("target.test:9443", &here));
    let ask = |state: &str| {
        let proxy = site.proxy(&[target.address], "");
        let stub =
            site.stub(&[proxy.address], &[target.address], &format!("state-dir = '{state}'"));
        dns::ask(stub.address, "www.z.test")
    };
    assert_eq!(ask("fresh"), "NoError 192.0.2.1");
    assert_has!(ask("state"), "ServFail");
}

#[test]
fn past_orders_still_count_against_the_budget() {
    let site = Site::default();
    let ca = refusing_ca(&site);
    let port = ca.address.port().to_string();
    let name = "acme-localhost-14000-a.test.orders.json";
    let stored = read_released(&format!("2a40050/throwaway/orders/{name}"))
        .replace(":14000", &format!(":{port}"));

    // The budget refills with time, so the order is made to be a recent one.
    let mut ledger: Value = serde_json::from_str(&stored).unwrap();
    let budget = ledger["ledger"]["budgets"].as_object_mut().unwrap().values_mut().next().unwrap();
    budget["counted_at"] = json!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    std::fs::create_dir(site.path("state")).unwrap();
    site.write(&format!("state/{}", name.replace("14000", &port)), ledger.to_string());

    let acme = acme_settings("a.test", ca.address.port());
    let target = site.target(&format!("state-dir = 'state'\n{acme}"));
    let status = &target.status()["acme"];
    assert_eq!(status["orders_left"], 4);
    assert_shape_of("2a40050/interface/json/ctl-status-acme.json", &status.to_string());
    assert_exports(&target, &["acme"]);
}

#[test]
fn an_encrypted_authority_and_its_ohttp_key_still_serve() {
    let site = Site::default();
    restore(&site, "2a40050/throwaway/fleet", ".");
    site.keys("issue at region=EU --passphrase-file phrase");
    for machine in ["de", "at"] {
        let target = site.fleet_target(machine, "keys.tls =\ntls.key = 'server.key'");
        let proxy = site.proxy(&[target.address], "");
        for mode in ["odoh", "ohttp"] {
            let (url, key) = (target.url(""), &public_keys()["fleet"][mode]);
            let pinned = format!("target = [{{url = '{url}', mode = '{mode}', key = {key}}}]");
            let stub = site.stub(&[proxy.address], &[], &pinned);
            eventually(mode, || dns::ask(stub.address, "www.z.test") == "NoError 192.0.2.1");
        }
    }
}

#[test]
fn load_test_results_and_a_profile_still_serve() {
    let site = Site::default();
    restore(&site, "2a40050/throwaway/loadtest", ".");
    for measured in ["run.json", "capacity.json"] {
        let plan = site.load_test(&format!("plan {measured} --subscribers 1000000 --mix stubby"));
        assert!(number(&plan, "/servers") >= 1.0, "{plan}");
    }
    for kind in ["run", "merge", "compare", "capacity", "idle-timeout", "hold", "plan", "profile"] {
        stdout(&mut site.command(&format!("oblique-loadtest report {kind}.json -o {kind}.html")));
        assert_has!(site.read(&format!("{kind}.html")), "class=\"headline\"");
    }
    let server = dns::Fake::resolver();
    let line = format!("run -s tcp://{} --profile profile.json --queries 12", server.address);
    assert_eq!(number(&site.load_test(&line), "/total/connections"), 4.0);
}
