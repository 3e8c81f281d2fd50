//! A flood of random names that comes through a proxy, whose other clients share its source.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oblique_testkit::dns::{self, Fake, ResponseCode};
use oblique_testkit::{Site, assert_has, eventually, free_address};

#[test]
fn a_proxys_honest_clients_keep_known_names_while_a_zone_is_defended_and_then_limited() {
    let site = Site::default();
    let (is_choked, has_moved) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (choked, moved) = (is_choked.clone(), has_moved.clone());
    let victim = Fake::new(move |seen| {
        let mut reply = seen.reply([192, 0, 2, if moved.load(Relaxed) { 99 } else { 1 }], 1);
        reply.metadata.authoritative = true;
        if seen.name().starts_with("random") {
            reply.answers.clear();
            reply.metadata.response_code = ResponseCode::NXDomain;
        }
        (!choked.load(Relaxed)).then_some((0, reply))
    });
    let rules = format!(
        "resolver.forward =\nresolver.rule = [{{zone = '.', stub = '{}'}}, \
         {{zone = 'victim.example', stub = '{}'}}]",
        free_address(),
        victim.address
    );
    let [target, proxy, honest] = site.chain([&rules, "", ""]);
    let flooder = site.stub(&[proxy.address], &[target.address], "");
    let www = || dns::ask(honest.address, "www.victim.example");
    assert_eq!(www(), "NoError 192.0.2.1");

    is_choked.store(true, Relaxed);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            for number in (0..3000).take_while(|_| !is_done.load(Relaxed)) {
                let query = dns::query(&format!("random{number}.victim.example"), "A");
                socket.send_to(&query.to_vec().unwrap(), flooder.address).unwrap();
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        eventually("the defence", || target.metric("oblique_defended_zones") == 1.0);
        has_moved.store(true, Relaxed);
        is_choked.store(false, Relaxed);
        eventually("a refusal", || target.metric("oblique_flood_refusals_total") > 0.0);
        eventually("the new address", || www() == "NoError 192.0.2.99");
        let mut direct = dns::dot_over(dns::connect_from(2, target.dot), &site.pki.client("dot"));
        assert_eq!(direct.ask("new.victim.example"), "NoError 192.0.2.99");
        assert_has!(target.ctl("limit list"), "victim.example.  20 lookups a second", "automatic");
        assert_eq!(target.status()["defended_zones"], 1);
        let log = target.log();
        assert_has!(log, "its heaviest sources are limited");
        assert!(!log.contains("victim"), "{log}");

        target.ctl("limit victim.example 2");
        eventually("the limit", || target.metric("oblique_limited_lookups_total") > 0.0);
        for number in 0..3 {
            target.ctl("flush www.victim.example");
            honest.ctl("flush www.victim.example");
            assert_eq!(www(), "NoError 192.0.2.99", "{number}");
        }
        is_done.store(true, Relaxed);
    });
}
