//! What the stub does for browsers and the LAN.

use std::os::unix::fs::PermissionsExt;

use oblique_testkit::dns::{self, Fake, ask, query, summary};
use oblique_testkit::{Site, assert_has, free_address, meanwhile, stdout};

use crate::oblivious_path::ANY;

#[test]
fn hosts_lists_rules_and_the_canary_are_answered_here() {
    let (site, router) = (Site::default(), Fake::resolver());
    site.write("hosts", "192.168.1.9 NAS.lan nas # ours\r\nfd00::9 nas.lan\n");
    site.write(
        "ads",
        "! Title\n||ads.any.z.test^\n0.0.0.0 exact.any.z.test\nplain.any.z.test\nnot a rule\n",
    );
    site.write("fine", "ok.ads.any.z.test");
    let rules = format!(
        "rule = [{{zone = 'vpn', forward = '{0}'}}, {{zone = '10.in-addr.arpa', forward = '{0}'}}]",
        router.address
    );
    let [target, _proxy, stub] = site.chain([
        "",
        "",
        &format!("hosts = 'hosts'\nblock-lists = 'ads'\nallow-lists = 'fine'\n{rules}"),
    ]);
    let typed = |name, rtype| summary(&dns::send(stub.address, &query(name, rtype)));
    assert_eq!(
        [typed("nas.lan", "A"), typed("nas.lan", "AAAA"), typed("nas", "MX")],
        ["NoError 192.168.1.9", "NoError fd00::9", "NoError"]
    );
    assert_eq!(typed("9.1.168.192.in-addr.arpa", "PTR"), "NoError nas.lan.");
    assert_eq!(
        [typed("a.vpn", "A"), typed("1.0.0.10.in-addr.arpa", "PTR")],
        ["NoError 192.0.2.7", "NoError"]
    );
    for name in
        ["x.ads.any.z.test", "exact.any.z.test", "x.plain.any.z.test", "use-application-dns.net"]
    {
        let is_canary = name.ends_with(".net");
        assert_has!(ask(stub.address, name), if is_canary { "NXDomain" } else { "0.0.0.0" });
    }
    assert_eq!(
        (
            target.metric("oblique_queries_total"),
            stub.metric("blocked_queries_total"),
            router.seen().len()
        ),
        (0.0, 3.0, 2)
    );
    assert_eq!(
        ["ok.ads.any.z.test", "x.exact.any.z.test"].map(|name| ask(stub.address, name)),
        [ANY; 2]
    );
    assert_has!(stub.log(), "skipped=1 first_line=5");
}

#[test]
fn a_reload_takes_new_lists_loses_no_query_and_survives_a_bad_file() {
    let site = Site::default();
    site.write("ads", "a.any.z.test");
    let [_target, _proxy, stub] = site.chain(["", "", "block-lists = 'ads'"]);
    let asking = |number| assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY);
    meanwhile(asking, || {
        site.write("ads", "b.any.z.test");
        assert!(stub.reload(""));
        assert!(!stub.reload("block-lists = 'missing'") && !stub.reload("nonsense = 1"));
    });
    assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    assert_has!(ask(stub.address, "b.any.z.test"), "0.0.0.0 blocked");
    assert_eq!(stub.metric("oblique_config_loaded"), 0.0);
}

#[test]
fn local_doh_and_dot_keep_their_generated_certificate() {
    let site = Site::default();
    let (doh, dot) = (free_address(), free_address());
    let [_target, _proxy, mut stub] = site.chain([
        "",
        "",
        &format!("state-dir = 's'\ndoh.listen = '{doh}'\ndot.listen = '{dot}'"),
    ]);
    site.write("trusted.pem", site.read("s/local-ca.pem"));
    stub.kill();
    stub.start_again();
    for server in [format!("https://localhost:{}", doh.port()), format!("tls://{dot}")] {
        assert_has!(
            stdout(
                &mut site
                    .command(&format!("oblique query www.z.test --ca trusted.pem -s {server}"))
            ),
            "192.0.2.1"
        );
    }
    assert_eq!(site.path("s/local.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
