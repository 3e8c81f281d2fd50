//! Other people's clients against our target.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::dns::{self, Message, query, summary};
use oblique_testkit::{Process, Site, assert_has, free_address, peers, stdout};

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
