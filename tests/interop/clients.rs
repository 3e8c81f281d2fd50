//! Other people's clients against our target.

mod access;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::browsers::chromium;
use oblique_testkit::dns::{self, Message, query, summary};
use oblique_testkit::{
    Process, Site, assert_has, eventually, free_address, output, peers, project, stdout,
};

#[test]
fn kdig_and_dig_speak_dot_and_doh() {
    let site = Site::default();
    let target = site.target("");
    let (doh, dot) = (target.address.port(), target.dot.port());
    for tool in ["kdig", "dig"] {
        for (port, mode) in [(dot, "+tls"), (doh, "+https"), (doh, "+https-get")] {
            let line = format!(
                "{tool} @127.0.0.1 -p {port} {mode} +tls-ca=ca.pem +tls-hostname=localhost +padding=128 www.z.test"
            );
            assert_has!(stdout(&mut site.command(&line)), "NOERROR", "192.0.2.1", "468");
        }
    }
    assert_has!(
        stdout(&mut site.command(&format!("dig @127.0.0.1 -p {dot} +tls +keepalive www.z.test"))),
        "KEEPALIVE: 30.0"
    );
}

#[test]
fn kdig_speaks_quic_and_so_do_aioquic_and_chromium_when_the_signature_comes_from_elsewhere() {
    let site = Site::default();
    site.found_fleet();
    let targets = ["de", "us"].map(|machine| site.fleet_target(machine, ""));
    eventually("a holder", || {
        dns::dot(targets[1].dot, &site.pki.client("dot")).ask("www.z.test") != "closed"
    });
    // kdig 3.2 crashes if it is asked to verify a certificate over QUIC. It also sends no probes, so
    // it works only with a target that signs for itself.
    let kdig =
        format!("kdig @127.0.0.1 -p {} +quic +padding=128 www.z.test", targets[0].dot.port());
    assert_has!(stdout(&mut site.command(&kdig)), "NOERROR", "192.0.2.1", "468");
    for target in &targets {
        let (doh3, doq) = (target.address.port(), target.dot.port());
        let aioquic = |protocol: &str, port: u16, id| {
            let mut message = query("www.z.test", "A");
            message.metadata.id = id;
            let script = project().join("tests/interop/quic_client.py");
            let (_, reply, _) = output(site.command("python3 -B").arg(script).args([
                protocol,
                &port.to_string(),
                &hex::encode(message.to_vec().unwrap()),
            ]));
            Message::from_vec(&hex::decode(reply).unwrap()).ok().map(|reply| summary(&reply))
        };
        assert_eq!(
            [aioquic("doq", doq, 0), aioquic("h3", doh3, 0)].map(Option::unwrap),
            ["NoError 192.0.2.1"; 2]
        );
        assert_eq!(aioquic("doq", doq, 7), None, "RFC 9250 forbids any ID but 0");

        let browser = chromium(
            &site,
            &["ca.pem"],
            None,
            &format!("--origin-to-force-quic-on=127.0.0.1:{doh3}"),
            &format!("https://127.0.0.1:{doh3}/resolve?name=www.z.test"),
        );
        eventually("Chromium's page", || browser.log().contains("192.0.2.1"));
        assert_eq!(target.metric("oblique_queries_total doh3"), 2.0);
    }
}

#[test]
fn curl_gets_and_posts_on_both_versions() {
    let site = Site::default();
    let target = site.target("");
    let (bytes, url) = (query("www.z.test", "A").to_vec().unwrap(), target.url("/dns-query"));
    site.write("query", &bytes);
    let post = format!("-H content-type:application/dns-message --data-binary @query {url}");
    for version in ["--http2", "--http1.1", "--http1.1 --tls-max 1.2"] {
        for request in [&post, &format!("{url}?dns={}", BASE64_URL_SAFE_NO_PAD.encode(&bytes))] {
            stdout(&mut site.command(&format!(
                "curl -sSf --noproxy * --cacert ca.pem -o reply {version} {request}"
            )));
            let reply = Message::from_vec(&std::fs::read(site.path("reply")).unwrap()).unwrap();
            assert_eq!(summary(&reply), "NoError 192.0.2.1");
        }
    }
}

#[test]
fn nghttp2_and_chromium_keep_their_connection_across_rests() {
    let site = Site::default();
    let target = site.target("");
    let urls = target.url("/resolve?name=n[1-4].any.z.test");
    let replies = stdout(
        &mut site
            .command(&format!("curl -sSfi --noproxy * --cacert ca.pem --http2 --rate 45/m {urls}")),
    );
    assert_eq!(
        (
            replies.matches("192.0.2.2").count(),
            replies.matches("content-type: application/json").count()
        ),
        (4, 4)
    );
    assert_eq!(target.metric("handshakes_total"), 1.0);

    let script = format!(
        "<script>for (n = 0; n < 4; n++) {{ r = new XMLHttpRequest(); r.open('GET', '{}' + n + '.any.z.test', false); r.send(); document.write(r.responseText); for (end = Date.now() + 1300; Date.now() < end;); }}</script>",
        target.url("/resolve?name=n")
    );
    let page = site.write("page.html", script);
    let browser =
        chromium(&site, &["ca.pem"], None, "--disable-quic", &format!("file://{}", page.display()));
    eventually("four answers", || browser.log().matches("192.0.2.2").count() == 4);
    assert_eq!(target.metric("handshakes_total"), 2.0);
}

#[test]
fn stubby_keeps_one_connection() {
    peers::require_isolation();
    let site = Site::default();
    let (target, address) = (site.target(""), free_address());
    let config = format!(
        "resolution_type: GETDNS_RESOLUTION_STUB\ndns_transport_list: [GETDNS_TRANSPORT_TLS]\n\
         tls_authentication: GETDNS_AUTHENTICATION_REQUIRED\ntls_ca_file: \"ca.pem\"\nidle_timeout: 10000\n\
         listen_addresses:\n  - 127.0.0.1@{}\nupstream_recursive_servers:\n  - address_data: 127.0.0.1\n    \
         tls_port: {}\n    tls_auth_name: \"localhost\"\n",
        address.port(),
        target.dot.port(),
    );
    site.write("stubby.yml", config);
    let _stubby = Process::listening(
        &mut site.command("stubby -C stubby.yml"),
        &site.path("stubby.log"),
        address,
    );
    for number in 0..5 {
        assert_eq!(dns::ask(address, &format!("n{number}.any.z.test")), "NoError 192.0.2.2");
    }
    assert_eq!(target.metric("handshakes_total dot"), 1.0);
}
