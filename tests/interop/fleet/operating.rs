//! Rotation, removal, a hostile store and an outage of the store.

use oblique_testkit::{Daemon, assert_has, eventually, number, output, peers};

use super::Fleet;

#[test]
fn both_kinds_of_rotation_under_load_lose_no_query() {
    let fleet = Fleet::new("--rotate-every 2s --overlap 2s");
    let site = &fleet.site;
    let targets = fleet.start_all();
    let first_key = fleet.published_key(&targets[0]);
    let servers = targets.each_ref().map(|target| target.address.to_string()).join(",");
    let line = format!(
        "run -s {servers},{servers} -m odoh,odoh,odoh,doh,doh,doh --ca ca.pem --domain any.z.test \
         -Q 120 -l 10 -c 12 --queries-per-connection 20"
    );
    std::thread::scope(|scope| {
        let load = scope.spawn(|| site.load_test(&line));
        for (generation, queries) in [(2.0, 150.0), (3.0, 300.0)] {
            eventually("load", || targets[0].metric("oblique_queries_total") > queries);
            eventually("a new generation", || {
                output(&mut site.command("oblique keys rotate-authority")).0 == 0
            });
            let has_it = |one: &Daemon| one.metric("oblique_key_generation in_use") == generation;
            eventually("all to take it up", || targets.iter().all(has_it));
        }
        assert_eq!(number(&load.join().unwrap(), "/total/rcodes/NOERROR"), 1200.0);
    });

    let agrees = |target| fleet.published_key(target) == fleet.published_key(&targets[0]);
    eventually("one new key", || targets.iter().all(agrees));
    assert_ne!(fleet.published_key(&targets[0]), first_key);
    assert_eq!(targets[0].metric("oblique_key_late_publications_total"), 0.0);
}

#[test]
fn removed_machines_forgeries_and_rollbacks_get_nowhere() {
    let fleet = Fleet::new("");
    fleet.site.keys("issue at country=AT region=EU");
    let [de, mut fr, _us] = fleet.start_all();
    let at = fleet.target("at", "");
    let old_key = fleet.published_key(&de);
    let old_manifest = fleet.etcdctl("get --print-value-only /oblique/manifest");

    assert_has!(fleet.site.keys("remove at"), "needs reissue");
    eventually("the removal", || at.log().contains("removed from the fleet"));
    eventually("a new key", || fleet.published_key(&de) != old_key);
    assert_has!(fleet.ask("--server", &at), "error");
    let new_key = fleet.published_key(&de);
    eventually("agreement", || fleet.published_key(&fr) == new_key);

    let forged = old_manifest.replace(r#"\"serial\":"#, r#"\"serial\":9"#);
    for (record, reason) in [(forged.trim(), "forged"), (old_manifest.trim(), "rolled_back")] {
        fleet.etcdctl(&format!("put /oblique/manifest '{record}'"));
        let series = format!("oblique_key_records_refused_total {reason}");
        eventually(reason, || de.metric(&series) > 0.0 && fr.metric(&series) > 0.0);
    }
    fr.kill();
    fr.start_again();
    fleet.assert_serves(&fr);
    assert_eq!(fleet.published_key(&de), new_key);
    assert_eq!(fleet.published_key(&fr), new_key);
}

#[test]
fn with_the_store_down_targets_serve_restart_and_keep_their_key() {
    let mut fleet = Fleet::new("--rotate-every 2s --overlap 1s");
    let mut targets = fleet.start_all();
    fleet.etcd = None;
    let has_noticed = |target: &Daemon| target.metric("oblique_key_store_up") == 0.0;
    eventually("all to notice", || targets.iter().all(has_noticed));
    eventually("the key to outlive its schedule", || {
        targets[0].metric("oblique_key_age_seconds odoh") > 4.0
    });
    // A key that was listed early has taken over by now, without the store.
    let key = fleet.published_key(&targets[0]);

    for target in &mut targets {
        target.kill();
        target.start_again();
        fleet.assert_serves(target);
        assert_has!(target.log(), "starting from the local copy");
    }
    assert_eq!(fleet.published_key(&targets[0]), key);
    fleet.etcd = Some(peers::etcd(&fleet.site, fleet.etcd_address, true));
    eventually("rotation to resume", || fleet.published_key(&targets[2]) != key);
}

#[test]
fn etcds_errors_keep_their_reason() {
    let fleet = Fleet::new("");
    let error = || output(&mut fleet.site.command("oblique keys list")).2;
    fleet.site.write("login", "root:wrong\n");
    assert_has!(error(), "connection refused; etcd at", "invalid user ID or password");

    fleet.site.write("login", "root:pw\n");
    fleet.site.pki.issue("etcd", |certificate| {
        certificate.distinguished_name.push(rcgen::DnType::CommonName, "oblique");
    });
    assert_has!(error(), "400 Bad Request: CommonName of client", "without a Common Name");
}
