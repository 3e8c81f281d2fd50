//! TLS keys in SoftHSM, through PKCS #11.

use oblique_testkit::token::{self, PIN, SOFTHSM};
use oblique_testkit::{
    Daemon, Process, Site, assert_has, dns, eventually, free_address, in_parallel, output, project,
    stdout, web,
};
use rcgen::KeyPair;
use rustls::version::{TLS12, TLS13};

const ANSWER: &str = "NoError 192.0.2.1";

fn site_with_token() -> Site {
    let site = Site::default();
    token::create(&site, &["server"]);
    // Whatever serves now can only be the token.
    std::fs::remove_file(site.path("server.key")).unwrap();
    site
}

fn ask(site: &Site, target: &Daemon) -> String {
    dns::dot(target.dot, &site.pki.client("dot")).ask("www.z.test")
}

fn readiness(target: &Daemon) -> String {
    web::fetch(target.metrics, "/readyz")
}

fn logins(site: &Site) -> usize {
    site.read("logins").len()
}

/// Returns the error of a proxy that is given that key.
fn refusal(site: &Site, key: &str) -> String {
    let line =
        format!("oblique-proxy --check --state-dir state --certificate server.pem --key '{key}'");
    let (status, _, error) = output(&mut site.command(&line));
    assert_eq!(status, 1, "{key}: {error}");
    assert!(!error.contains("pin-7") && !error.contains("pin-0"), "{error}");
    error
}

#[test]
fn ecdsa_and_rsa_keys_sign_over_tcp_and_quic() {
    let site = Site::default();
    let kinds = [
        ("p256", &rcgen::PKCS_ECDSA_P256_SHA256),
        ("p384", &rcgen::PKCS_ECDSA_P384_SHA384),
        ("p521", &rcgen::PKCS_ECDSA_P521_SHA512),
        ("rsa", &rcgen::PKCS_RSA_SHA256),
    ];
    for (name, algorithm) in kinds {
        site.pki.issue_for(name, &KeyPair::generate_for(algorithm).unwrap(), |_| {});
    }
    token::create(&site, &kinds.map(|(name, _)| name));

    for (name, _) in kinds {
        let mut target = site
            .target(&format!("tls.certificate = '{name}.pem'\ntls.key = '{}'", token::uri(name)));
        for version in [&TLS13, &TLS12] {
            let tls = site.pki.client_of("dot", &[version]);
            assert_eq!(dns::dot(target.dot, &tls).ask("www.z.test"), ANSWER, "{name}");
        }
        for server in [format!("quic://{}", target.dot), format!("h3://{}", target.address)] {
            let line = format!("oblique query www.z.test --ca ca.pem --server {server}");
            assert_has!(stdout(&mut site.command(&line)), "192.0.2.1");
        }
        let curl =
            format!("curl --noproxy * --cacert ca.pem {}", target.url("/resolve?name=www.z.test"));
        assert_has!(stdout(&mut site.command(&curl)), "192.0.2.1");
        assert_eq!(target.metric("oblique_token_signatures_total ok"), 5.0);

        target.signal("TERM");
        assert_eq!(target.process.wait().code(), Some(0));
    }
}

#[test]
fn a_proxy_takes_a_uri_as_a_flag_and_for_an_extra_certificate() {
    let site = Site::default();
    site.pki.issue("extra", |certificate| {
        certificate.subject_alt_names =
            vec![rcgen::SanType::DnsName("extra.test".try_into().unwrap())];
    });
    token::create(&site, &["server", "extra"]);
    let extra =
        format!("[[tls.extra]]\ncertificate = 'extra.pem'\nkey = '{}'", token::uri("extra"));
    site.write("proxy.toml", extra);

    let address = free_address();
    let key = format!("pkcs11:object=server?module-path={SOFTHSM}&pin-value={PIN}");
    let line = format!(
        "oblique-proxy --config proxy.toml --listen {address} --state-dir state --log-level debug \
         --certificate server.pem --key '{key}'"
    );
    let proxy = Process::listening(&mut site.command(&line), &site.path("proxy.log"), address);
    for name in ["proxy.test", "extra.test"] {
        let port = address.port();
        let resolve = format!("--resolve {name}:{port}:127.0.0.1 https://{name}:{port}/");
        stdout(&mut site.command(&format!("curl --noproxy * --cacert ca.pem {resolve}")));
    }
    assert!(!proxy.log().contains(PIN));
}

#[test]
fn a_token_that_goes_away_and_comes_back_is_taken_up_again() {
    let site = site_with_token();
    // First the module says that the device is removed. Then SoftHSM really loses its files.
    let unplug = |is_away| match is_away {
        true => std::fs::write(site.path("away"), ""),
        false => std::fs::remove_file(site.path("away")),
    };
    let move_files = |is_away| match is_away {
        true => std::fs::rename(site.path("tokens"), site.path("elsewhere")),
        false => std::fs::rename(site.path("elsewhere"), site.path("tokens")),
    };
    type SetAway<'a> = &'a dyn Fn(bool) -> std::io::Result<()>;
    let ways: [(String, SetAway<'_>); 2] =
        [(token::faulty_uri("server"), &unplug), (token::uri("server"), &move_files)];

    for (uri, set_away) in ways {
        let target = site.target(&format!("tls.key = '{uri}'"));
        let mut open = dns::dot(target.dot, &site.pki.client("dot"));
        assert_eq!(open.ask("www.z.test"), ANSWER);

        set_away(true).unwrap();
        eventually("the loss", || readiness(&target).starts_with("HTTP/1.1 503"));
        assert_has!(readiness(&target), "cannot be signed: pkcs11:token=dns;object=server: ");
        assert_eq!(ask(&site, &target), "closed");
        assert_eq!(open.ask("www.z.test"), ANSWER);
        assert!(target.reload(""), "a reload must not need the token");

        set_away(false).unwrap();
        eventually("its return", || readiness(&target).starts_with("HTTP/1.1 200"));
        assert_eq!(ask(&site, &target), ANSWER);
        assert!(!(target.log() + &target.ctl("status")).contains(PIN));
    }
}

#[test]
fn a_wrong_pin_is_tried_once_however_often_the_server_is_started() {
    let site = site_with_token();
    let uri = token::faulty_uri("server");
    site.write("pin", "pin-000000\n");
    assert_has!(refusal(&site, &uri), "the token refused the PIN");
    for _ in 0..3 {
        assert_has!(refusal(&site, &uri), "has refused this PIN before", "state/refused-pin-dns-");
    }
    assert_eq!(logins(&site), 1);
    assert!(!stdout(&mut site.command("grep -rh '' state")).contains("pin-000000"));

    // A record that cannot be read may be about this PIN.
    let record = stdout(&mut site.command("find state -name refused-pin-*"));
    let kept = site.read(record.trim());
    site.write(record.trim(), r#"{"version": 2}"#);
    assert_has!(refusal(&site, &uri), "its format is version 2");
    assert_eq!(logins(&site), 1);
    site.write(record.trim(), kept);

    site.write("pin", format!("\u{feff}{PIN} \r\n"));
    let target = site.target(&format!("state-dir = 'state'\ntls.key = '{uri}'"));
    assert_eq!(ask(&site, &target), ANSWER);
    assert_eq!(logins(&site), 2);
}

#[test]
fn a_pin_that_release_2a40050_saw_refused_is_not_tried_again() {
    let site = Site::default();
    let stored = project().join("tests/release/2a40050/throwaway/token/.");
    stdout(site.command("cp -r").arg(stored).arg("."));
    site.write("softhsm2.conf", "directories.tokendir = tokens\n");
    site.write("pin", "pin-000000\n");
    assert_has!(refusal(&site, &token::uri("server")), "has refused this PIN before");
}

#[test]
fn a_pin_that_a_returning_token_refuses_waits_for_a_reload() {
    let site = site_with_token();
    let target = site.target(&format!("tls.key = '{}'", token::faulty_uri("server")));
    site.write("pin", "pin-000000\n");
    assert!(target.reload(""));
    site.write("away", "");
    eventually("the loss", || target.log().contains("lost the token"));
    std::fs::remove_file(site.path("away")).unwrap();
    eventually("the refusal", || readiness(&target).contains("the token refused the PIN"));
    assert!(target.reload(""));
    eventually("a second thought", || readiness(&target).contains("refused this PIN before"));
    assert_eq!(logins(&site), 2);

    site.write("pin", PIN);
    assert!(target.reload(""));
    eventually("readiness", || readiness(&target).starts_with("HTTP/1.1 200"));
    assert_eq!(logins(&site), 3);
}

#[test]
fn a_token_makes_as_many_signatures_at_once_as_it_has_sessions_and_no_more() {
    let site = site_with_token();
    site.write("delay", "300");
    let target = site
        .target(&format!("tls.key = '{}'\ntls.token-sessions = 3", token::faulty_uri("server")));
    assert_eq!(in_parallel(12, |_| ask(&site, &target)), [ANSWER; 12]);
    assert_eq!(site.read("busiest"), "3");
}

#[test]
fn a_mistake_in_a_uri_is_named() {
    let site = Site::default();
    site.pki.issue("other", |_| {});
    token::create(&site, &["server", "other"]);
    let good = token::uri("server");
    for (wrong, cause) in [
        (good.replace("token=dns", "token=web"), "no token matches the URI; the module has `dns`"),
        (good.replace("=server", "=missing"), "no private key that matches"),
        (good.replace(";object=server", ""), "several private keys"),
        (good.replace("=server", "=other"), "the certificate is not for the key in the token"),
        (good.replace("&pin-source=file:pin", ""), "the token needs a PIN"),
        (good.replace("file:pin", "file:absent"), "absent: No such file"),
        (good.replace(SOFTHSM, "absent.so"), "cannot load the PKCS #11 module absent.so"),
        (good.replace(SOFTHSM, "ca.pem"), "cannot load the PKCS #11 module ca.pem"),
        (good.replace("object=", "objet="), "did you mean `object`?"),
    ] {
        assert_has!(refusal(&site, &wrong), cause);
    }
}
