//! Every file that release 7fe009c stored still opens, and its contents are used.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::{
    Daemon, Site, assert_has, dns, eventually, free_address, number, output, stdout, web,
};
use serde_json::{Value, json};

use crate::{read_released, restore};

const ANSWER: &str = "NoError 192.0.2.1";

/// The public key at that JSON pointer, as the release published it.
fn public_key(pointer: &str) -> String {
    let keys: Value =
        serde_json::from_str(&read_released("7fe009c/throwaway/public-keys.json")).unwrap();
    keys.pointer(pointer).unwrap().as_str().unwrap().to_owned()
}

/// Asks through a stub that seals to the released key at `pointer`, and to no other.
fn assert_opens_queries(site: &Site, target: &Daemon, ca: &str, pointer: &str) {
    let proxy = site.proxy(&[target.address], &format!("targets.ca = '{ca}'"));
    let pinned =
        format!("target = [{{url = '{}', key = '{}'}}]", target.url(""), public_key(pointer));
    let stub = site.stub(&[proxy.address], &[], &pinned);
    eventually(pointer, || dns::ask(stub.address, "www.z.test") == ANSWER);
}

fn assert_accepts_ech(site: &Site, target: &Daemon, ca: &str, pointer: &str) {
    let (url, config) = (target.url(""), public_key(pointer));
    let line = format!("oblique query www.z.test --ca {ca} --server {url} --ech {config}");
    assert_has!(stdout(&mut site.command(&line)), "192.0.2.1");
    assert_eq!(target.metric("oblique_ech_hellos_total accepted"), 1.0);
}

/// Asks through a stub that believes only the certificate with the released pin at `pointer`.
fn assert_shows_certificate(site: &Site, target: &Daemon, pointer: &str) {
    let (address, pin) = (target.dot, public_key(pointer));
    let server =
        format!("server = [{{url = 'tls://{address}', pins = '{pin}', pins-only = true}}]");
    let stub = site.stub(&[], &[], &server);
    eventually(pointer, || dns::ask(stub.address, "www.z.test") == ANSWER);
}

/// A replaced key is accepted for the overlap, which starts now, however old the key is.
#[test]
fn a_targets_own_keys_still_open_what_is_sealed_to_them() {
    let site = Site::default();
    site.pki.issue("server", |certificate| {
        let public_name = rcgen::SanType::DnsName("public.test".try_into().unwrap());
        certificate.subject_alt_names.push(public_name);
    });
    restore(&site, "7fe009c/throwaway/target", "state");
    let target =
        site.target("state-dir = 'state'\npinned-key = true\nech.public-name = 'public.test'");
    assert_opens_queries(&site, &target, "ca.pem", "/target/odoh");
    assert_opens_queries(&site, &target, "ca.pem", "/target/pinned");
    assert_accepts_ech(&site, &target, "ca.pem", "/target/ech");
}

pub(crate) fn acme_settings(domain: &str, port: u16) -> String {
    format!(
        "tls.certificate =\ntls.key =\nacme.domains = '{domain}'\nacme.ca = 'ca.pem'\n\
         acme.directory = 'https://localhost:{port}/dir'"
    )
}

/// Restores the ACME files as if their CA had been at `port`, which is in their names and URLs.
fn restore_acme_files(site: &Site, port: u16) {
    std::fs::create_dir(site.path("state")).unwrap();
    for ending in [".json", "-a.test.pem"] {
        let text = read_released(&format!("7fe009c/throwaway/acme/acme-localhost-14000{ending}"));
        let moved = text.replace("localhost:14000", &format!("localhost:{port}"));
        site.write(&format!("state/acme-localhost-{port}{ending}"), moved);
    }
}

/// A CA that gives its directory and nonces, and refuses everything else.
pub(crate) fn refusing_ca(site: &Site) -> web::Fake {
    web::Fake::new(&site.pki, |request| {
        let url = |path| format!("https://localhost:{}/{path}", request.uri().port_u16().unwrap());
        let directory = json!({"newNonce": url("nonce"), "newAccount": url("account"), "newOrder": url("order")});
        let problem = json!({"type": "urn:ietf:params:acme:error:rejectedIdentifier"});
        let mut reply = match request.uri().path() {
            "/dir" => web::reply(200, "application/json", directory.to_string()),
            "/nonce" => web::reply(200, "text/plain", ""),
            _ => web::reply(400, "application/problem+json", problem.to_string()),
        };
        reply.headers_mut().insert("replay-nonce", "bm9uY2U".parse().unwrap());
        reply
    })
}

#[test]
fn an_acme_certificate_is_still_served() {
    let site = Site::default();
    let ca = refusing_ca(&site);
    restore_acme_files(&site, ca.address.port());
    let acme = acme_settings("a.test", ca.address.port());
    let target = site.target(&format!("state-dir = 'state'\n{acme}"));
    assert_shows_certificate(&site, &target, "/acme/pin");
}

#[test]
fn an_acme_account_still_signs_orders() {
    let site = Site::default();
    let ca = refusing_ca(&site);
    restore_acme_files(&site, ca.address.port());
    let acme = acme_settings("b.test", ca.address.port());
    let _target = site.target(&format!("state-dir = 'state'\n{acme}"));

    eventually("an order", || !ca.seen("POST").is_empty());
    let order = ca.seen("POST").remove(0);
    assert_eq!(order.uri().path(), "/order");
    let jws: Value = serde_json::from_slice(order.body()).unwrap();
    let part = |name: &str| jws[name].as_str().unwrap();
    let header = BASE64_URL_SAFE_NO_PAD.decode(part("protected")).unwrap();
    assert_has!(String::from_utf8(header).unwrap(), "/my-account/");
    let signed = format!("{}.{}", part("protected"), part("payload"));
    let signature = BASE64_URL_SAFE_NO_PAD.decode(part("signature")).unwrap();
    let account_key = BASE64_STANDARD.decode(public_key("/acme/account")).unwrap();
    let verifier = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, account_key);
    verifier.verify(signed.as_bytes(), &signature).unwrap();
}

const FLEET_KEYS: &str = "tls.certificate = 'tls.pem'\nkeys.pinned = 'pinned'\nkeys.ech = 'ech'\n\
                          keys.tickets = 'tickets'\nech.public-name = 'public.test'";

fn released_fleet() -> Site {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/fleet", ".");
    site
}

#[test]
fn a_fleets_machines_still_open_every_kind_of_key() {
    let site = released_fleet();
    let holder = site.fleet_target("at", FLEET_KEYS);
    assert_opens_queries(&site, &holder, "tls-ca.pem", "/fleet/odoh");
    assert_opens_queries(&site, &holder, "tls-ca.pem", "/fleet/pinned");
    assert_accepts_ech(&site, &holder, "tls-ca.pem", "/fleet/ech");
    assert_has!(site.keys("inspect tickets"), "open on: at");

    let outsider = site.fleet_target("us", "tls.certificate = 'tls.pem'");
    assert_opens_queries(&site, &outsider, "tls-ca.pem", "/fleet/odoh");
}

#[test]
fn a_machines_copy_of_the_store_still_stands_in_for_it() {
    let site = released_fleet();
    std::fs::remove_dir_all(site.path("store")).unwrap();
    let target = site.fleet_target("de", "tls.certificate = 'tls.pem'");
    assert_opens_queries(&site, &target, "tls-ca.pem", "/fleet/odoh");
}

#[test]
fn a_certificate_that_the_store_carries_is_still_taken_up() {
    let site = released_fleet();
    let ca = refusing_ca(&site);
    let acme = acme_settings("a.test", ca.address.port());
    let target = site.fleet_target("at", &format!("keys.tls = 'acme'\n{acme}"));
    assert_shows_certificate(&site, &target, "/fleet/acme-pin");
}

#[test]
fn an_authority_still_enrols_and_removes_machines() {
    let site = released_fleet();
    site.keys("issue it country=IT region=EU");
    let newcomer = site.fleet_target("it", "tls.certificate = 'tls.pem'");
    assert_opens_queries(&site, &newcomer, "tls-ca.pem", "/fleet/odoh");
    assert_has!(site.keys("csr tls --domain localhost"), "BEGIN CERTIFICATE REQUEST");

    site.keys("remove at");
    eventually("the new generation", || newcomer.metric("oblique_key_generation in_use") == 3.0);
}

/// The list is signed, so the servers must listen where it says: at loopback addresses that no
/// other test uses.
#[test]
fn a_stubs_list_and_certificate_still_serve() {
    let (relay, server) = ("127.77.0.1:9443", "127.78.0.1:9443");
    let site = Site::default();
    site.pki.issue("server", |certificate| {
        for address in [[127, 77, 0, 1], [127, 78, 0, 1]] {
            certificate.subject_alt_names.push(rcgen::SanType::IpAddress(address.into()));
        }
    });
    restore(&site, "7fe009c/throwaway/stub", "state");
    let _target = site.target(&format!("doh.listen = '{server}'"));
    let _proxy = site.proxy(&[], &format!("https.listen = '{relay}'\ntargets.allow = '{server}'"));

    // The proxy has no list to give, so the routes can only come from the stored copy.
    let (dot, signer) = (free_address(), public_key("/stub/minisign"));
    let settings = format!(
        "state-dir = 'state'\ndot.listen = '{dot}'\n\
         list = [{{url = 'https://{relay}/list.md', minisign-key = '{signer}'}}]"
    );
    let _stub = site.stub(&[], &[], &settings);
    site.write("local-ca.pem", read_released("7fe009c/throwaway/stub/local-ca.pem"));
    let line = format!("oblique query www.z.test --ca local-ca.pem --server tls://{dot}");
    eventually("an answer", || output(&mut site.command(&line)).1.contains("192.0.2.1"));
}

#[test]
fn load_test_results_still_merge_plan_and_report() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/loadtest", ".");
    let merged = site.load_test("merge shard-1.json shard-2.json");
    let released: Value = serde_json::from_str(&site.read("merge.json")).unwrap();
    for figure in ["/total/answered", "/total/latency/count", "/total/latency/p99_ms"] {
        assert_eq!(number(&merged, figure), number(&released, figure), "{figure}");
    }

    for measured in ["run.json", "capacity.json"] {
        let plan = site.load_test(&format!("plan {measured} --subscribers 1000000 --mix stubby"));
        assert!(number(&plan, "/servers") > 1.0, "{plan}");
    }

    for result in ["run.json", "merge.json", "compare.json", "capacity.json"] {
        stdout(&mut site.command(&format!("oblique-loadtest report {result} -o report.html")));
        let stored: Value = serde_json::from_str(&site.read(result)).unwrap();
        assert_has!(site.read("report.html"), stored["lanes"][0]["label"].as_str().unwrap());
    }
}

#[test]
fn a_connection_log_and_a_profile_still_shape_a_run() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/loadtest", ".");
    let profile = site.load_test("profile connections.log");
    assert_eq!(number(&profile, "/connections"), 4.0);
    assert_eq!(number(&profile, "/queries_per_connection/mean"), 3.0);

    let server = dns::Fake::resolver();
    let line = format!("run -s tcp://{} --profile profile.json --queries 12", server.address);
    assert_eq!(number(&site.load_test(&line), "/total/connections"), 4.0);
}
