//! What an operator or a user orders with `oblique ctl` lasts until its own end, and no longer.

use std::os::unix::fs::PermissionsExt;

use oblique_testkit::dns::{self, Fake, ask};
use oblique_testkit::{Daemon, Site, assert_has, eventually};
use serde_json::Value;

use crate::oblivious_path::ANY;
use crate::operating::restart;

fn stop(daemon: &mut Daemon) {
    daemon.signal("TERM");
    assert!(daemon.process.wait().success());
}

/// Calls `check` after a stop, after a crash, and after an upgrade.
fn after_each_end(daemon: &mut Daemon, check: impl Fn(&Daemon)) {
    for end in [Daemon::kill, stop] {
        end(daemon);
        daemon.start_again();
        check(daemon);
    }
    let _successor = restart(daemon);
    check(daemon);
}

#[test]
fn denials_limits_and_negative_anchors_outlast_a_stop_a_crash_and_an_upgrade() {
    let (site, upstream) = (Site::default(), Fake::resolver());
    let settings = format!("state-dir = 's'\nresolver.forward = '{}'", upstream.address);
    let mut target = site.target(&settings);
    for command in [
        "deny 127.0.0.9 --for 90m",
        "deny 2001:db8::/32",
        "deny 192.0.2.0/24",
        "deny remove 192.0.2.0/24",
        "limit flood.example 0 --force --for 150m",
        "nta add broken.example --for 210m",
    ] {
        target.ctl(command);
    }
    assert!(target.reload(""));
    let mode = site.path("s/target-rules.json").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_has!(site.read("s/target-rules.json"), "\"version\": 1");

    after_each_end(&mut target, |target| {
        let denials = target.ctl("deny list");
        assert_has!(denials, "127.0.0.9/32  for another 1h ", "2001:db8::/32");
        assert_eq!(denials.lines().count(), 2);
        assert_has!(target.ctl("limit list"), "flood.example.  0 lookups", "another 2h ");
        assert_has!(target.ctl("nta list"), "broken.example.  for another 3h ");

        let mut client = dns::dot(target.dot, &site.pki.client("dot"));
        assert_has!(client.ask("a.flood.example"), "Refused");
        client.ask("a.broken.example");
        assert!(upstream.seen().last().unwrap().message.metadata.checking_disabled);
        let _denied = dns::connect_from(9, target.dot);
        eventually("a refusal", || target.metric("oblique_shed_total denied") == 1.0);
    });

    let mut proxy = site.proxy(&[], "state-dir = 's'");
    assert_eq!(proxy.ctl("deny list"), "no network is denied\n");
    proxy.ctl("deny 192.0.2.0/24");
    after_each_end(&mut proxy, |proxy| assert_has!(proxy.ctl("deny list"), "192.0.2.0/24"));
}

#[test]
fn a_stubs_allowances_and_pause_last_and_are_erased_when_they_end() {
    let site = Site::default();
    site.write("ads", "a.any.z.test\nb.any.z.test\n");
    let [target, proxy, mut stub] = site.chain(["", "", "state-dir = 's'\nblock-lists = 'ads'"]);
    let passes =
        |stub: &Daemon| ["a", "b"].map(|n| ask(stub.address, &format!("{n}.any.z.test")) == ANY);
    stub.ctl("allow a.any.z.test");
    stub.ctl("pause 1h");
    let why = stub.ctl_json("why b.any.z.test")["summary"].to_string();
    assert!(why.contains("paused for another 59m") && !why.contains("ms"), "{why}");
    after_each_end(&mut stub, |stub| assert_eq!(passes(stub), [true, true]));

    eventually("the successor's end", || !stub.socket().exists());
    let mut stub =
        site.stub(&[proxy.address], &[target.address], "state-dir = 's'\nblock-lists = 'ads'");
    stub.ctl("pause 0s");
    stub.kill();
    stub.start_again();
    assert_eq!(passes(&stub), [true, false]);

    stub.ctl("allow a.any.z.test --for 1s");
    eventually("its end", || passes(&stub) == [false, false]);
    stop(&mut stub);
    assert_eq!(site.read("s/client-rules.json"), "{\n  \"version\": 1\n}\n");
}

#[test]
fn an_open_portal_is_not_stored() {
    let (site, network) = (Site::default(), Fake::resolver());
    let dead = [oblique_testkit::free_address()];
    let mut stub = site.stub(&dead, &dead, &format!("bootstrap = '{}'", network.address));
    stub.ctl("allow a.example");
    assert_eq!(stub.ctl_json("portal")["open"], true);
    assert_eq!(ask(stub.address, "login.example"), "NoError 192.0.2.7");
    stub.kill();
    stub.start_again();
    assert_has!(ask(stub.address, "private.example"), "ServFail");
    assert!(network.seen().iter().all(|seen| seen.name() != "private.example."));
}

#[test]
fn no_clock_gives_a_stored_rule_more_time_than_it_had_left() {
    let site = Site::default();
    let mut target = site.target("state-dir = 's'");
    target.ctl("nta add a.example --for 1h");
    // Moving the stored end one way is the same as moving the clock the other.
    for (hours, expected) in [(1000, "for another 59m"), (-2, "there is no negative")] {
        stop(&mut target);
        let mut stored: Value = serde_json::from_str(&site.read("s/target-rules.json")).unwrap();
        let end = &mut stored["negative_anchors"][0]["end"];
        assert!(end["left_ms"].as_u64().unwrap() < 3_600_000);
        end["unix_ms"] = (end["unix_ms"].as_i64().unwrap() + hours * 3_600_000).into();
        site.write("s/target-rules.json", stored.to_string());
        target.start_again();
        assert_has!(target.ctl("nta list"), expected);
    }
}

#[test]
fn a_file_of_rules_that_cannot_be_used_is_a_warning_and_an_upgrade_still_loses_none() {
    let site = Site::default();
    std::fs::create_dir(site.path("s")).unwrap();
    let damaged = r#"{"version": 1, "denied": [{"key": "secret"}]}"#;
    site.write("s/proxy-rules.json", damaged);
    let mut proxy = site.proxy(&[], "state-dir = 's'");
    assert_has!(proxy.ctl("status"), "are not in force", "proxy-rules.json: a rule is damaged");
    assert_has!(proxy.ctl("deny 192.0.2.0/24"), "is denied", "mend or remove the file");
    assert!(!proxy.log().contains("secret"));
    stop(&mut proxy);
    assert_eq!(site.read("s/proxy-rules.json"), damaged);

    let later = r#"{"version": 2}"#;
    site.write("s/proxy-rules.json", later);
    proxy.start_again();
    assert_has!(proxy.ctl("status"), "are not in force", "its format is version 2");
    assert_has!(proxy.ctl("deny 192.0.2.0/24"), "is denied", "warning: a stop or a crash would");
    let _successor = restart(&mut proxy);
    assert_has!(proxy.ctl("deny list"), "192.0.2.0/24");
    assert_has!(proxy.ctl("status"), "a stop or a crash would undo");
    assert_eq!(site.read("s/proxy-rules.json"), later);

    std::fs::remove_file(site.path("s/proxy-rules.json")).unwrap();
    proxy.ctl("reload");
    assert_has!(site.read("s/proxy-rules.json"), "192.0.2.0/24");
    assert!(!proxy.ctl("status").contains("rules"));
}

#[test]
fn the_rules_of_a_mended_file_join_those_that_were_ordered_meanwhile() {
    let (site, dead) = (Site::default(), [oblique_testkit::free_address()]);
    let mut stub = site.stub(&dead, &dead, "state-dir = 's'");
    for command in
        ["block old.example", "allow both.example --always", "subscribe https://l.test/a"]
    {
        stub.ctl(command);
    }
    let whole = site.read("s/client-rules.json");
    let cut = &whole[..whole.len() - 3];
    site.write("s/client-rules.json", cut);
    assert_has!(stub.ctl("block lost.example"), "warning", "damaged at line");
    stop(&mut stub);

    stub.start_again();
    for command in
        ["block new.example", "allow both.example --for 1h", "subscribe https://l.test/a"]
    {
        assert_has!(stub.ctl(command), "warning", "damaged at line");
    }
    assert_eq!(site.read("s/client-rules.json"), cut);

    site.write("s/client-rules.json", &whole);
    let _successor = restart(&mut stub);
    assert_has!(stub.ctl("why old.example"), "you have blocked old.example");
    assert!(!stub.ctl("block last.example").contains("warning"));
    let stored: Value = serde_json::from_str(&site.read("s/client-rules.json")).unwrap();
    let lengths =
        ["blocked", "allowed", "lists"].map(|name| stored[name].as_array().unwrap().len());
    assert_eq!(lengths, [3, 1, 1]);
    assert!(stored["allowed"][0]["end"].is_object());
}

#[test]
fn a_command_that_would_do_wide_harm_or_nothing_is_refused() {
    let site = Site::default();
    let [target, _proxy, stub] = site.chain(["", "", ""]);
    for (command, harm) in [
        ("nta add .", "switches DNSSEC off for every name"),
        ("limit a.example 0", "`limit remove a.example.`"),
        ("limit . 100", "every zone"),
        ("deny 0.0.0.0/0", "a large part of the Internet"),
        ("deny 2000::/3", "a large part of the Internet"),
    ] {
        let (status, _, error) = target.try_ctl(command);
        assert_eq!(status, 1);
        assert_has!(error, harm, "--force");
        assert!(target.ctl("status").lines().all(|line| !line.contains("WARNING")));
    }
    assert_eq!(target.ctl("deny list"), "no network is denied\n");
    assert_eq!(target.metric("oblique_root_negative_anchor"), 0.0);
    target.ctl("deny 2000::/3 --force");
    target.ctl("nta add . --force");
    assert_has!(target.ctl("status"), "WARNING       no name is validated");
    assert_eq!(target.metric("oblique_root_negative_anchor"), 1.0);

    for command in ["nta add *.a.test", "limit *.a.test 5", "flush *.a.test", "allow *.a.test"] {
        let (status, _, error) = stub.try_ctl(command);
        assert_eq!(status, 1);
        assert_has!(error, "no wildcard", " a.test.");
    }
    for setting in ["dnssec.negative-anchors = '*.a.test'", "cache.miss-limits = {'*.a.test' = 5}"]
    {
        assert!(!target.reload(setting));
    }
    assert!(!stub.reload("rule = [{zone = '*.a.test', forward = '127.0.0.1:9'}]"));
    assert_has!(stub.log(), "no wildcard");
}
