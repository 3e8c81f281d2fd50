//! Certificates by name, shared tickets, ECH, and signatures from elsewhere over QUIC.

mod ech;

use std::sync::Arc;

use oblique_testkit::dns::{self, ask};
use oblique_testkit::{Daemon, Relay, Site, assert_has, eventually, number, stdout};
use rustls::{ClientConnection, HandshakeKind, NamedGroup, version};

use crate::oblivious_path::ANY;

fn fleet(site: &Site, more: &[&str]) {
    site.found_fleet();
    more.iter().for_each(|command| drop(site.keys(command)));
}

#[test]
fn the_certificate_is_chosen_by_name_and_swapped_on_quic_too() {
    let site = Site::default();
    let issue = |file, name: &str| {
        site.pki.issue(file, |params| {
            params.subject_alt_names = vec![rcgen::SanType::DnsName(name.try_into().unwrap())]
        })
    };
    issue("wild", "*.sites.test");
    issue("exact", "one.sites.test");
    let target = site.target("tls.extra = [{certificate = 'wild.pem', key = 'wild.key'}, {certificate = 'exact.pem', key = 'exact.key'}]");
    for (name, file) in [
        ("one.sites.test", "exact"),
        ("two.sites.test", "wild"),
        ("localhost", "server"),
        ("127.0.0.1", "server"),
    ] {
        let mut session =
            ClientConnection::new(site.pki.client("dot"), name.try_into().unwrap()).unwrap();
        session.complete_io(&mut dns::tcp(target.dot).0).unwrap();
        assert_eq!(session.peer_certificates().unwrap()[0], site.pki.certificate(file), "{name}");
    }
    issue("exact", "new.test");
    let line = format!("oblique query www.z.test --ca ca.pem -s quic://{}#new.test", target.dot);
    eventually("the new certificate", || oblique_testkit::output(&mut site.command(&line)).0 == 0);
}

#[test]
fn holders_share_tls13_tickets_across_rotations_and_nobody_else_does() {
    let site = Site::default();
    fleet(
        &site,
        &[
            "generate tickets --kind tickets --preset eu --rotate-every 2s --overlap 30s",
            "generate wide --kind tickets --preset everywhere",
        ],
    );
    let [de, at, us] =
        ["de", "at", "us"].map(|machine| site.fleet_target(machine, "keys.tickets = 'tickets'"));
    eventually("a holder", || dns::dot(us.dot, &site.pki.client("dot")).ask("a.any.z.test") == ANY);
    let resumes = |tls: &Arc<_>, target: &Daemon| {
        let mut connection = dns::dot(target.dot, tls);
        assert_eq!(connection.ask("a.any.z.test"), ANY);
        connection.0.conn.handshake_kind() == Some(HandshakeKind::Resumed)
    };
    let (modern, old) = (site.pki.client("dot"), site.pki.client_of("dot", &[&version::TLS12]));
    assert_eq!([&de, &de, &at].map(|target| resumes(&old, target)), [false, true, false]);
    resumes(&modern, &de);
    eventually("a rotation", || (de.log() + &at.log()).contains("published a new key"));
    assert_eq!(
        [&at, &de, &us, &us].map(|target| resumes(&modern, target)),
        [true, true, false, true]
    );

    site.write(
        "wide.toml",
        std::fs::read_to_string(&us.config)
            .unwrap()
            .replace("'tickets'", "'wide'")
            .replace("keys.listen", "#"),
    );
    assert_has!(
        oblique_testkit::output(&mut site.command("oblique-target --config wide.toml")).2,
        "must have the policy of `tls`"
    );
}

#[test]
fn a_signature_from_elsewhere_serves_quic_ech_and_a_retried_hello() {
    let site = Site::default();
    fleet(&site, &["generate ech --kind ech"]);
    let [de, us] = ["de", "us"].map(|machine| {
        site.fleet_target(machine, "keys.ech = 'ech'\nech.public-name = 'proxy.test'")
    });
    eventually("a holder", || dns::dot(us.dot, &site.pki.client("dot")).ask("a.any.z.test") == ANY);
    let before = us.metric("key_operations_total sign remote ok");
    let run = site.load_test(&format!("run -s {},{} -m doq,doh3 --ca ca.pem --domain any.z.test --queries-per-connection 1 -Q 20 -l 1", us.dot, us.address));
    assert_eq!(
        (
            number(&run, "/total/answered"),
            us.metric("key_operations_total sign remote ok") - before
        ),
        (20.0, 20.0)
    );

    let line = format!(
        "oblique query www.z.test --ca ca.pem -s tls://{}#target.test --ech {}",
        us.dot,
        de.logged(" ech=")
    );
    assert_has!(stdout(&mut site.command(&line)), "192.0.2.1");
    assert_eq!(us.metric("ech_hellos_total accepted"), 1.0);

    // It sends shares for the first two, and the server wants the third.
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.kx_groups = vec![
        rustls::crypto::aws_lc_rs::kx_group::MLKEM768,
        rustls::crypto::aws_lc_rs::kx_group::X25519,
        rustls::crypto::aws_lc_rs::kx_group::X25519MLKEM768,
    ];
    let mut connection =
        dns::dot(us.dot, &site.pki.client_with("dot", provider, &[&version::TLS13]));
    assert_eq!(connection.ask("a.any.z.test"), ANY);
    let session = &connection.0.conn;
    assert_eq!(
        (session.handshake_kind(), session.negotiated_key_exchange_group().unwrap().name()),
        (Some(HandshakeKind::FullWithHelloRetryRequest), NamedGroup::X25519MLKEM768)
    );
}

#[test]
fn the_stub_hides_the_proxys_name_through_rotations_and_says_when_it_cannot() {
    let site = Site::default();
    site.write("hook", "#!/bin/sh\necho \"$1\" >> \"$0.log\"\n");
    std::fs::set_permissions(
        site.path("hook"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let target = site.target("");
    let settings = "state-dir = 's'\nrecord-hook = 'hook'\nech.public-name = 'localhost'\nech.rotate-every = '2s'\nech.overlap = '30s'\nhttps.max-queries = 2";
    let mut proxy = site.proxy(&[target.address], settings);
    let (config, wire) = (proxy.logged(" ech="), Relay::to(proxy.address));
    let party = format!(
        "proxy = [{{url = 'https://proxy.test:{}', address = '127.0.0.1', ech = '{config}'}}]",
        wire.address.port()
    );
    let stub = site.stub(&[], &[target.address], &party);
    eventually("a rotation", || {
        std::fs::read_to_string(site.path("hook.log"))
            .is_ok_and(|records| records.lines().count() >= 2)
    });
    (0..5).for_each(|number| assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY));
    assert!(wire.has_seen("localhost") && !wire.has_seen("proxy.test"));
    assert!(
        proxy.metric("handshakes_total resumed") > 0.0
            && proxy.metric("ech_hellos_total unopened") == 0.0
    );
    assert_has!(site.read("hook.log"), format!("1 . alpn=h2 ech={config}"));

    proxy.kill();
    std::fs::remove_file(site.path("s/ech-keys.json")).unwrap();
    proxy.start_again();
    eventually("an answer", || ask(stub.address, "late.any.z.test") == ANY);
    assert_has!(stub.log(), "the ECH config is stale");
}
