//! Certificates from pebble, Let's Encrypt's test CA.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use oblique_testkit::peers::{in_own_namespace, require_isolation};
use oblique_testkit::{Process, Site, assert_has, dns, eventually, free_address, output, web};
use serde_json::{Value, json};

struct Pebble {
    process: Process,
    directory: String,
    management: SocketAddr,
    _dns: dns::Fake,
}

impl Pebble {
    /// Starts a CA that validates at `port` of loopback, and saves its root as `root.pem`.
    /// `settings` go in its config.
    fn start(site: &Site, port: u16, settings: Value) -> Self {
        require_isolation();
        let address = free_address();
        let management = free_address();
        let dns = dns::Fake::new(|seen| Some((0, seen.reply([127, 0, 0, 1], 60))));
        let mut config = json!({
            "listenAddress": address, "managementListenAddress": management,
            "certificate": "server.pem", "privateKey": "server.key", "httpPort": 80, "tlsPort": port,
        });
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        site.write("pebble.json", json!({"pebble": config}).to_string());

        let line = format!("pebble -config pebble.json -dnsserver {}", dns.address);
        let mut command = site.command(&line);
        command.env("PEBBLE_VA_NOSLEEP", "1");
        command.env("PEBBLE_WFE_NONCEREJECT", "0").env("PEBBLE_AUTHZREUSE", "0");
        let process = Process::listening(&mut command, &site.path("pebble.log"), address);
        eventually("its management port", || std::net::TcpStream::connect(management).is_ok());

        let directory = format!("https://localhost:{}/dir", address.port());
        let pebble = Self { process, directory, management, _dns: dns };
        site.write("root.pem", pebble.manage(site, "roots/0"));
        pebble
    }

    fn manage(&self, site: &Site, path: &str) -> web::Bytes {
        let request = web::get(&format!("https://{}/{path}", self.management));
        web::send(&site.pki.client("h2"), request).into_body()
    }

    /// Returns the serials of the certificates that it has issued.
    fn issued(&self) -> Vec<String> {
        let log = self.process.log();
        let lines = log.split("Issued certificate serial ").skip(1);
        lines.map(|rest| rest.split(' ').next().unwrap().to_owned()).collect()
    }

    fn status_of(&self, site: &Site, serial: &str) -> Value {
        let reply = self.manage(site, &format!("cert-status-by-serial/{serial}"));
        serde_json::from_slice(&reply).unwrap()
    }

    /// Returns the settings that make a server get a certificate for `a.test` here.
    fn settings(&self) -> String {
        format!(
            "tls.certificate =\ntls.key =\nacme.domains = 'a.test'\nacme.ca = 'ca.pem'\n\
             acme.directory = '{}'",
            self.directory
        )
    }
}

/// Returns the expiry of the certificate at `server`, if curl believes it.
fn expiry(site: &Site, server: SocketAddr) -> Option<String> {
    let line = format!(
        "curl -v --noproxy * --cacert root.pem --resolve a.test:{0}:127.0.0.1 https://a.test:{0}/",
        server.port()
    );
    let (status, _, report) = output(&mut site.command(&line));
    report.lines().find(|line| status == 0 && line.contains("expire date")).map(str::to_owned)
}

#[test]
fn addresses_are_certified_beside_a_name_so_that_discovery_can_be_verified() {
    let (site, address) = (Site::default(), free_address());
    let pebble = Pebble::start(&site, address.port(), json!({}));
    let settings = pebble.settings().replace("'a.test'", "['127.0.0.1', '::1', 'a.test']");
    let listen = format!("doh.listen = ['{address}', '[::1]:{}']", address.port());
    let target = site.target(&format!("{settings}\n{listen}"));
    eventually("a certificate", || expiry(&site, address).is_some());
    let query =
        format!("oblique query _dns.resolver.arpa SVCB --ca root.pem -s tls://{}", target.dot);
    assert_has!(oblique_testkit::stdout(&mut site.command(&query)), "a.test");
    assert_has!(target.ctl("status"), "a.test, 127.0.0.1, ::1;", "renewal at");
    assert!(!target.ctl("status").contains("WARNING"));
    assert_eq!(pebble.issued().len(), 1);
}

#[test]
fn a_domain_is_a_whole_set_up_and_its_certificate_is_renewed_and_kept() {
    in_own_namespace(|| {
        let site = Site::default();
        let address = SocketAddr::from(([127, 0, 0, 1], 443));
        let pebble = Pebble::start(&site, 443, json!({"certificateValidityPeriod": 15}));
        let line = format!("oblique-proxy --domain a.test --acme-directory {}", pebble.directory);
        let start = || {
            let mut command = site.command(&line);
            command.env("SSL_CERT_FILE", "ca.pem").env("STATE_DIRECTORY", "state");
            Process::listening(&mut command, &site.path("proxy.log"), address)
        };
        let proxy = start();
        eventually("a certificate", || expiry(&site, address).is_some());
        let first = expiry(&site, address);
        eventually("its renewal", || expiry(&site, address).is_some_and(|now| Some(now) != first));
        assert_has!(proxy.log(), "url=https://a.test/proxy stamp=\"sdns://");

        drop(proxy);
        let _proxy = start();
        assert!(expiry(&site, address).is_some());
        assert_eq!(pebble.issued().len(), 2);
        let files = site.path("state").read_dir().unwrap().map(|file| file.unwrap().metadata());
        let files = files.map(Result::unwrap).filter(|file| file.is_file());
        let modes: Vec<u32> = files.map(|file| file.permissions().mode() & 0o777).collect();
        assert_eq!(modes, [0o600; 3]);
    });
}

#[test]
fn one_holder_orders_for_a_fleet_and_a_machine_without_the_key_answers_the_challenge() {
    let site = Site::default();
    site.found_fleet_with("generate tls --kind ecdsa");
    let outside = free_address();
    let pebble = Pebble::start(&site, outside.port(), json!({}));
    let acme = pebble.settings();
    let _us = site.fleet_target("us", &format!("{acme}\ndoh.listen = '{outside}'"));
    let _key_process = site.key_process("at");
    let at = site.fleet_target("at", &format!("{acme}\nkeys.machine =\nkeys.socket = 'at.sock'"));
    let de = site.fleet_target("de", &acme);
    let all_serve =
        || [outside, de.address, at.address].iter().all(|one| expiry(&site, *one).is_some());
    eventually("a certificate on all", all_serve);
    assert_eq!(pebble.issued().len(), 1);

    site.keys("rotate tls");
    site.keys("status --wait 30s");
    site.keys("prune tls");
    site.keys("status --wait 30s");
    assert!(all_serve());
    let issued = pebble.issued();
    assert_eq!(issued.len(), 2);
    assert_eq!(pebble.status_of(&site, &issued[0])["Status"], "Valid", "no holder has left");
    let search = "grep -rl 'PRIVATE KEY' state-de state-at state-us store";
    assert_eq!(output(&mut site.command(search)).1, "");
}

/// The machine that is removed has the only account that ordered the certificate.
#[test]
fn removing_a_holder_revokes_the_certificate_whose_key_it_knows() {
    oblique_testkit::in_parallel(3, |index| {
        let site = Site::default();
        let kind = ["ecdsa", "ecdsa-p384", "rsa"][index];
        site.found_fleet_with(&format!("generate tls --kind {kind}"));
        let outside = free_address();
        let pebble = Pebble::start(&site, outside.port(), json!({}));
        let acme = pebble.settings();
        let _us = site.fleet_target("us", &format!("{acme}\ndoh.listen = '{outside}'"));
        let _at = site.fleet_target("at", &acme);
        eventually("a certificate", || expiry(&site, outside).is_some());
        let _key_process = site.key_process("de");
        let de =
            site.fleet_target("de", &format!("{acme}\nkeys.machine =\nkeys.socket = 'de.sock'"));
        site.keys("status --wait 30s");

        site.keys("remove at");
        eventually("a revocation", || de.log().contains("revoked a certificate"));
        let issued = pebble.issued();
        assert_eq!(pebble.status_of(&site, &issued[0])["Status"], "Revoked");
        assert_eq!(pebble.status_of(&site, &issued[0])["Reason"], 1);
        assert_eq!(pebble.status_of(&site, &issued[1])["Status"], "Valid");
        site.keys("status --wait 30s");
        site.keys("prune tls");
        assert!(expiry(&site, outside).is_some());
    });
}

#[test]
fn an_external_account_is_bound() {
    let site = Site::default();
    let address = free_address();
    let binding = json!({
        "externalAccountBindingRequired": true,
        "externalAccountMACKeys": {"customer-1": "-_-_a2V5IGZvciB0aGUgdGVzdHMgYW5kIG5vIG1vcmU"},
    });
    let pebble = Pebble::start(&site, address.port(), binding);
    let start = |state: &str, flags: &str| {
        let line = format!(
            "oblique-proxy --listen {address} --state-dir {state} --domain a.test --acme-ca ca.pem \
             --acme-directory {} {flags}",
            pebble.directory
        );
        Process::listening(&mut site.command(&line), &site.path(&format!("{state}.log")), address)
    };
    let stranger = start("stranger", "");
    eventually("a refusal", || {
        stranger.log().contains("give --acme-eab-key-id and --acme-eab-key")
    });
    drop(stranger);

    // The same key, in the other alphabet and as an editor on Windows saves it.
    site.write("eab.key", "+/+/a2V5IGZvciB0aGUgdGVzdHMgYW5kIG5vIG1vcmU=\r\n");
    let _customer = start("customer", "--acme-eab-key-id customer-1 --acme-eab-key eab.key");
    eventually("a certificate", || expiry(&site, address).is_some());
}

#[test]
fn only_a_failed_validation_blames_the_port() {
    let site = Site::default();
    let pebble = Pebble::start(&site, free_address().port(), json!({}));
    let target = site.target(&pebble.settings());
    eventually("an error", || target.log().contains("cannot get a certificate"));
    assert_has!(target.log(), "the CA could not validate a.test", "TCP port 443 of that name");
    assert_eq!(target.metric("oblique_acme_failures_total validation"), 1.0);
}
