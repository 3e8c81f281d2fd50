//! What the stub does with each link of an answer, and whom it believes about which.

use hickory_proto::rr::rdata::{A, CNAME};
use hickory_proto::rr::{Name, RData, Record};
use oblique_testkit::dns::{self, Fake, ask, query, summary};
use oblique_testkit::{Site, ZONE, assert_has};

use crate::stub_home::{chain, ctl};

/// A server that makes every name an alias of `www.z.test`, and gives that a false address.
fn forger() -> Fake {
    Fake::new(|seen| {
        let mut reply = seen.reply([0; 4], 0);
        let [asked, bank] =
            [&seen.name(), "www.z.test."].map(|name| Name::from_ascii(name).unwrap());
        reply.answers = vec![
            Record::from_rdata(asked, 300, RData::CNAME(CNAME(bank.clone()))),
            Record::from_rdata(bank, 300, RData::A(A::new(66, 66, 66, 66))),
        ];
        Some((0, reply))
    })
}

#[test]
fn a_plain_server_cannot_speak_for_the_target_of_its_alias() {
    let (site, plain) = (Site::default(), forger());
    let settings = format!(
        "bootstrap = '{0}'\nplain.bypass = 'ntp.test'\nprivate-names = 'network'\n\
         rule = [{{zone = 'vpn', forward = '{0}'}}]",
        plain.address
    );
    let [_target, mut proxy, stub] = chain(&site, &settings);
    for name in ["0.ntp.test", "git.vpn", "nas.lan"] {
        assert_eq!(ask(stub.address, name), "NoError www.z.test. 192.0.2.1", "{name}");
    }
    assert_has!(
        ctl(&site, "trace 0.ntp.test"),
        "0.ntp.test. is bypassed, and asked unencrypted",
        "www.z.test. is asked on the default route"
    );
    assert!(plain.seen().iter().all(|seen| seen.name() != "www.z.test."));

    proxy.kill();
    let reply = dns::send(stub.address, &query("1.ntp.test", "A"));
    assert_eq!(summary(&reply), "NoError 66.66.66.66");
    assert_eq!(reply.answers[0].name.to_ascii(), "1.ntp.test.");
    assert!(!ask(stub.address, "www.z.test").contains("66.66"));
}

#[test]
fn an_alias_from_a_route_never_makes_the_stub_ask_in_the_clear() {
    let (site, plain) = (Site::default(), Fake::resolver());
    site.write("z.zone", format!("{ZONE}time CNAME tag.any\nhome CNAME tag.lan.\n"));
    let settings = format!(
        "bootstrap = '{}'\nplain.bypass = 'any.z.test'\nprivate-names = 'network'",
        plain.address
    );
    let world = Fake::resolver();
    let [_target, _proxy, stub] =
        site.chain([&format!("resolver.forward = '{}'", world.address), "", &settings]);
    for _miss_then_hit in 0..2 {
        assert_eq!(ask(stub.address, "time.z.test"), "NoError tag.any.z.test. 192.0.2.2");
        assert_eq!(ask(stub.address, "home.z.test"), "NXDomain tag.lan.");
    }
    assert_eq!(plain.seen().len(), 0);
    assert_eq!(ask(stub.address, "tag.any.z.test"), "NoError 192.0.2.7");
    assert_eq!(ask(stub.address, "time.z.test"), "NoError tag.any.z.test. 192.0.2.2");
}

#[test]
fn a_hosts_file_holds_behind_an_alias_and_the_rebinding_filter_after_it() {
    let site = Site::default();
    site.write("z.zone", format!("{ZONE}photos CNAME nas.any\n"));
    site.write("hosts", "");
    let [target, _proxy, stub] = chain(&site, "hosts = 'hosts'");
    assert_eq!(ask(stub.address, "photos.z.test"), "NoError nas.any.z.test. 192.0.2.2");

    site.write("hosts", "192.168.1.9 nas.any.z.test");
    assert!(stub.reload(""));
    for _ in 0..3 {
        assert_eq!(ask(stub.address, "photos.z.test"), "NoError nas.any.z.test. 192.168.1.9");
    }
    assert_eq!(target.metric("oblique_queries_total"), 2.0, "the alias is cached");
    assert_eq!(
        ctl(&site, "why photos.z.test"),
        "photos.z.test is not blocked\n  link   photos.z.test. is asked on the default route\n  \
         link   nas.any.z.test. is answered from a hosts file\n"
    );

    assert!(stub.reload("filter-rebinding = true"));
    assert_has!(ask(stub.address, "photos.z.test"), "nas.any.z.test. a public name gave a private");
    assert_eq!(ask(stub.address, "nas.any.z.test"), "NoError 192.168.1.9");
}

#[test]
fn a_list_blocks_an_address_that_is_only_a_hint() {
    let site = Site::default();
    site.write("z.zone", format!("{ZONE}web HTTPS 1 . ipv4hint=192.0.2.66\n"));
    site.write("ads", "||192.0.2.66^");
    let [_target, _proxy, stub] = chain(&site, "block-lists = 'ads'");
    let reply = dns::send(stub.address, &query("web.z.test", "HTTPS"));
    assert_eq!(summary(&reply), "NoError its address is blocked by ads");
}

#[test]
fn a_subscription_gives_no_address_unless_it_is_a_rewrite_list() {
    let (site, router) = (Site::default(), Fake::resolver());
    let list = site.write("list", "203.0.113.66 nas.lan\n203.0.113.66 www.z.test\nads.any.z.test");
    let [_target, _proxy, stub] = chain(
        &site,
        &format!(
            "block-lists = 'file://{}'\nrule = [{{zone = 'lan', forward = '{}'}}]",
            list.display(),
            router.address
        ),
    );
    assert_eq!(ask(stub.address, "nas.lan"), "NoError 192.0.2.7");
    assert_eq!(ask(stub.address, "www.z.test"), "NoError 192.0.2.1");
    assert_has!(ask(stub.address, "ads.any.z.test"), "0.0.0.0 blocked");
    assert_has!(stub.log(), "skipped=2 first_line=1");

    assert!(stub.reload(&format!("rewrite-lists = 'file://{}'", list.display())));
    assert_eq!(ask(stub.address, "www.z.test"), "NoError 203.0.113.66");
}

#[test]
fn safe_search_is_an_alias_that_no_pause_allowance_or_other_list_lifts() {
    let site = Site::default();
    site.write("z.zone", format!("{ZONE}find CNAME search.any\n"));
    let rules =
        "||search.any.z.test^$dnsrewrite=NOERROR;CNAME;www.z.test\n@@||help.search.any.z.test^";
    let safe = site.write("safe", rules);
    site.write("mine", "kids.search.any.z.test");
    site.write("fine", "ok.search.any.z.test");
    let lists = format!(
        "rewrite-lists = 'file://{}'\nblock-lists = 'mine'\nallow-lists = 'fine'",
        safe.display()
    );
    let [_target, _proxy, stub] = chain(&site, &lists);
    let rewritten = "NoError www.z.test. 192.0.2.1";
    assert_eq!(ask(stub.address, "search.any.z.test"), rewritten);
    assert_eq!(ask(stub.address, "ok.search.any.z.test"), rewritten);
    assert_eq!(ask(stub.address, "help.search.any.z.test"), "NoError 192.0.2.2");
    assert_eq!(
        ask(stub.address, "find.z.test"),
        "NoError search.any.z.test. www.z.test. 192.0.2.1"
    );
    assert_has!(ask(stub.address, "kids.search.any.z.test"), "0.0.0.0 blocked");
    assert_has!(ctl(&site, "why search.any.z.test"), "is made an alias of www.z.test by a list");

    for command in ["allow search.any.z.test --for 5m", "pause 5m"] {
        ctl(&site, command);
        assert_eq!(ask(stub.address, "search.any.z.test"), rewritten);
        assert_eq!(ask(stub.address, "kids.search.any.z.test"), rewritten);
    }
}

#[test]
fn a_validating_stub_asks_the_target_about_no_rule_with_a_private_zone() {
    let (site, router) = (Site::default(), Fake::resolver());
    let world = Fake::resolver();
    let rule = |zone| format!("{{zone = '{zone}', forward = '{}'}}", router.address);
    let rules = ["corp.lan", "vpn", "10.in-addr.arpa", "corp.example"].map(rule).join(", ");
    let [_target, _proxy, stub] = site.chain([
        &format!("resolver.forward = '{}'", world.address),
        "",
        &format!("dnssec.validate = true\nrule = [{rules}]"),
    ]);
    for name in ["a.corp.lan", "a.vpn", "1.10.in-addr.arpa"] {
        assert_eq!(ask(stub.address, name), "NoError 192.0.2.7");
    }
    assert_eq!(world.seen().len(), 0);

    // This upstream has no keys for the root, so the parent's word cannot be had.
    let reply = dns::send(stub.address, &query("a.corp.example", "A"));
    assert_eq!((summary(&reply), reply.answers[0].ttl), ("NoError 192.0.2.7".into(), 30));
    assert_eq!(world.seen()[0].name(), "corp.example.");
    assert_has!(stub.log(), "cannot learn whether a rule's zone is signed");
}
