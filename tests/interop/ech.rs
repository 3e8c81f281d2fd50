//! Encrypted Client Hello, from Go's TLS client and from browsers.

use oblique_testkit::browsers::{Page, chromium, firefox};
use oblique_testkit::peers::in_own_namespace;
use oblique_testkit::{Daemon, Relay, Site, ZONE, eventually, free_address, project, stdout};

const SECRET: &str = "secret.z.test";

/// A proxy that is `proxy.test` to onlookers, with a site behind it.
fn front(site: &Site, page: &Page, state: &str) -> Daemon {
    site.pki.issue("secret", |params| {
        params.subject_alt_names = vec![rcgen::SanType::DnsName(SECRET.try_into().unwrap())]
    });
    let settings = format!(
        "state-dir = '{state}'\nech.public-name = 'proxy.test'\ntls.extra = [{{certificate = 'secret.pem', key = 'secret.key'}}]\n\
         site = [{{names = '{SECRET}', upstream = 'http://{}'}}]",
        page.address
    );
    site.proxy(&[], &settings)
}

#[test]
fn go_is_accepted_with_every_group_and_gets_through_with_a_stale_key() {
    let (site, page) = (Site::default(), Page::default());
    stdout(
        site.command("go build -o ech-client").arg(project().join("tests/interop/ech_client.go")),
    );
    let (stale, proxy) = (front(&site, &page, "lost").logged(" ech="), front(&site, &page, "kept"));
    let (wire, config) = (Relay::to(proxy.address), proxy.logged(" ech="));
    let fetch = |config: &str, group: u16| {
        stdout(site.command(&site.path("ech-client").to_string_lossy()).args([
            &wire.address.to_string(),
            SECRET,
            config,
            &group.to_string(),
        ]))
    };
    // X25519MLKEM768, X25519 and P-256.
    for group in [0x11ec, 29, 23] {
        assert_eq!(
            fetch(&config, group),
            "ech=true resumed=false hello\nech=true resumed=true hello\n"
        );
    }
    assert!(wire.has_seen("proxy.test") && !wire.has_seen("secret"));
    assert!(fetch(&stale, 29).starts_with("rejected\nech=false resumed=false hello\n"));
    assert!(wire.has_seen(SECRET));
    assert_eq!(
        [proxy.metric("ech_hellos_total accepted"), proxy.metric("ech_hellos_total unopened")],
        [6.0, 1.0]
    );
}

#[test]
fn browsers_hide_the_name_and_get_through_with_a_stale_key() {
    in_own_namespace(|| {
        let (site, page, doh) = (Site::default(), Page::default(), free_address());
        let (stale, proxy) =
            (front(&site, &page, "lost").logged(" ech="), front(&site, &page, "kept"));
        let wire = Relay::at(([127, 0, 0, 1], 443).into(), proxy.address);
        let publish = |config: &str| {
            site.write(
                "z.zone",
                format!("{ZONE}secret A 127.0.0.1\nsecret HTTPS 1 . alpn=h2 ech={config}\n"),
            )
        };
        publish(&proxy.logged(" ech="));
        let target = site.target(&format!("doh.listen = '{doh}'"));
        let (doh, url) =
            (format!("https://{doh}/dns-query"), |path| format!("https://{SECRET}/{path}"));
        let load = |path| {
            let browser = chromium(&site, &["ca.pem"], Some(&doh), "", &url(path));
            eventually("Chromium's page", || browser.log().contains("<body>hello"));
        };
        load("chromium");
        let browser = firefox(&site, &["ca.pem"], &doh, &url("firefox"));
        eventually("Firefox's page", || page.heads().contains("get /firefox"));
        drop(browser);
        assert!(
            proxy.metric("ech_hellos_total accepted") >= 2.0
                && wire.has_seen("proxy.test")
                && !wire.has_seen("secret")
        );

        publish(&stale);
        assert!(target.reload(""));
        load("stale");
        assert!(proxy.metric("ech_hellos_total unopened") >= 1.0);
    });
}
