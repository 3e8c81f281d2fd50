//! DoH over Oblivious HTTP, with the `ohttp` crate as the other side in each direction.

mod redirects;

use std::io::Cursor;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bhttp::{Message, Mode};
use oblique_testkit::dns::{self, ask, query, summary};
use oblique_testkit::web::{self, Bytes, DNS, Fake, Request, Response};
use oblique_testkit::{Daemon, Site, assert_has, eventually, output, stdout};
use ohttp::hpke::{Aead, Kdf, Kem};
use ohttp::{ClientRequest, KeyConfig, SymmetricSuite};
use parking_lot::Mutex;

use crate::stub_signing::{https_data, signed_reply, trust_anchor};

const GATEWAY: &str = "/.well-known/ohttp-gateway";
const REQUEST: &str = "message/ohttp-req";
const RESPONSE: &str = "message/ohttp-res";
const ANSWER: &str = "NoError 192.0.2.1";

fn send(site: &Site, request: Request<Bytes>) -> Response<Bytes> {
    web::send(&site.pki.client("h2"), request)
}

fn key_list(site: &Site, target: &Daemon) -> Bytes {
    let response = send(site, web::get(&target.url(GATEWAY)));
    assert_eq!(web::header(&response, "content-type"), "application/ohttp-keys");
    response.into_body()
}

fn encoded(message: &Message, mode: Mode) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.write_bhttp(mode, &mut bytes).unwrap();
    bytes
}

fn inner_request(method: &str, authority: &str, path: &str) -> Message {
    Message::request(method.into(), "https".into(), authority.into(), path.into())
}

fn doh_post() -> Message {
    let mut post = inner_request("POST", "localhost", "/dns-query");
    post.put_header("content-type", DNS);
    post.write_content(query("www.z.test", "A").to_vec().unwrap());
    post
}

/// Posts `inner` to `url`, sealed, and returns the length of the reply and the response inside.
fn exchange(site: &Site, url: &str, list: &[u8], inner: &[u8]) -> (usize, Message) {
    let client = ClientRequest::from_encoded_config_list(list).unwrap();
    let (sealed, opener) = client.encapsulate(inner).unwrap();
    let response = send(site, web::post(url, REQUEST, sealed));
    assert_eq!(
        (response.status().as_u16(), web::header(&response, "content-type")),
        (200, RESPONSE)
    );
    let opened = opener.decapsulate(response.body()).unwrap();
    (response.body().len(), Message::read_bhttp(&mut Cursor::new(&opened[..])).unwrap())
}

fn answer_in(response: &Message) -> String {
    assert_eq!(response.header().get(b"content-type"), Some(DNS.as_bytes()));
    summary(&dns::Message::from_vec(response.content()).unwrap())
}

fn relay_url(proxy: &Daemon, target: &Daemon) -> String {
    proxy
        .url(&format!("/proxy?targethost=localhost:{}&targetpath={GATEWAY}", target.address.port()))
}

fn ohttp_target(url: &str, more: &str) -> String {
    format!("target = [{{url = '{url}', mode = 'ohttp'{more}}}]")
}

#[test]
fn another_client_is_answered_by_get_and_post_directly_and_through_the_proxy() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let list = key_list(&site, &target);
    assert_eq!((&list[3..5], &list[37..]), (&[0, 0x20][..], &[0, 4, 0, 1, 0, 1][..]));
    let odoh_list = crate::sealing::key_list(&site, &target);
    assert!(memchr::memmem::find(&odoh_list, &list[5..37]).is_none());

    let dns = BASE64_URL_SAFE_NO_PAD.encode(query("www.z.test", "A").to_vec().unwrap());
    let get = inner_request("GET", "localhost", &format!("/dns-query?dns={dns}"));
    for url in [target.url(GATEWAY), relay_url(&proxy, &target)] {
        for (request, mode) in [(&get, Mode::KnownLength), (&doh_post(), Mode::IndeterminateLength)]
        {
            assert_eq!(answer_in(&exchange(&site, &url, &list, &encoded(request, mode)).1), ANSWER);
        }
    }
    assert_eq!(target.metric("oblique_queries_total ohttp NOERROR"), 4.0);
}

#[test]
fn errors_found_after_opening_are_sealed_look_like_answers_and_fetch_nothing() {
    let site = Site::default();
    let target = site.target("");
    let (url, list) = (target.url(GATEWAY), key_list(&site, &target));
    let known_length = |message: &Message| encoded(message, Mode::KnownLength);
    let (usual_length, _) = exchange(&site, &url, &list, &known_length(&doh_post()));

    let elsewhere = Fake::new(&site.pki, |_| web::reply(200, "text/plain", "fetched"));
    let authority = format!("localhost:{}", elsewhere.address.port());
    let mut expecting = doh_post();
    expecting.put_header("expect", "100-continue");
    for (inner, status) in [
        (known_length(&inner_request("GET", &authority, "/page")), 404),
        (known_length(&inner_request("GET", "localhost", GATEWAY)), 404),
        (known_length(&inner_request("GET", "", &elsewhere.url("/dns-query"))), 400),
        (known_length(&inner_request("PUT", "localhost", "/dns-query")), 405),
        (known_length(&inner_request("POST", "localhost", "/dns-query")), 415),
        (known_length(&expecting), 417),
        (b"\x00\x3fcut short".to_vec(), 400),
    ] {
        let (length, response) = exchange(&site, &url, &list, &inner);
        assert_eq!((response.control().status().unwrap().code(), length), (status, usual_length));
    }
    assert_eq!(elsewhere.seen("GET").len(), 0);
}

#[test]
fn errors_found_before_opening_get_the_statuses_of_the_rfc() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let client = ClientRequest::from_encoded_config_list(&key_list(&site, &target)).unwrap();
    let (mut unknown, _) = client.encapsulate(&encoded(&doh_post(), Mode::KnownLength)).unwrap();
    unknown[0] ^= 1;
    for url in [target.url(GATEWAY), relay_url(&proxy, &target)] {
        let status = |request| send(&site, request).status().as_u16();
        assert_eq!(status(web::post(&url, REQUEST, &b"short"[..])), 400);
        assert_eq!(status(web::post(&url, REQUEST, vec![0; 8193])), 413);
        assert_eq!(status(web::post(&url, DNS, unknown.clone())), 415);
        assert_eq!(status(Request::put(&url).body(Bytes::new()).unwrap()), 405);

        let response = send(&site, web::post(&url, REQUEST, unknown.clone()));
        assert_eq!(response.status(), 400);
        assert_eq!(web::header(&response, "content-type"), "application/problem+json");
        let problem: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
        assert_eq!(problem["type"], "https://iana.org/assignments/http-problem-types#ohttp-key");
    }
}

#[test]
fn the_gateway_is_advertised_unless_it_is_off() {
    let site = Site::default();
    for (settings, is_on) in [("", true), ("ohttp = false", false)] {
        let target = site.target(&format!("name = 'dns.z.test'\n{settings}"));
        let status = send(&site, web::get(&target.url(GATEWAY))).status();
        assert_eq!(status, if is_on { 200 } else { 404 });
        target.logged("keys in DNS:");
        assert_eq!(target.log().contains(" key8 "), is_on);
        let mut dot = dns::dot(target.dot, &site.pki.client("dot"));
        dot.write(&query("_dns.resolver.arpa", "SVCB").to_vec().unwrap());
        let reply = dot.read().unwrap();
        // The parameter follows `dohpath` in the records of HTTP/2 and HTTP/3.
        let count = memchr::memmem::find_iter(&reply, b"{?dns}\0\x08\0\0").count();
        assert_eq!(count, if is_on { 2 } else { 0 });
    }
}

/// A gateway of the `ohttp` crate, which sends each query back as its own empty answer.
struct OtherGateway {
    server: Fake,
    key: Arc<Mutex<ohttp::Server>>,
    opened: Arc<Mutex<Vec<Message>>>,
}

fn new_key(number: u8) -> ohttp::Server {
    let suites = [Aead::ChaCha20Poly1305, Aead::Aes128Gcm]
        .map(|aead| SymmetricSuite::new(Kdf::HkdfSha256, aead));
    ohttp::Server::new(KeyConfig::new(number, Kem::X25519Sha256, suites.into()).unwrap()).unwrap()
}

fn list_of(key: &ohttp::Server) -> Vec<u8> {
    KeyConfig::encode_list(&[key.config()]).unwrap()
}

impl OtherGateway {
    fn start(site: &Site) -> Self {
        let key = Arc::new(Mutex::new(new_key(1)));
        let opened = Arc::<Mutex<Vec<Message>>>::default();
        let (current, log) = (key.clone(), opened.clone());
        let server = Fake::new(&site.pki, move |request| {
            if request.uri().path() != GATEWAY {
                return web::reply(404, "text/plain", "");
            }
            if request.method() == "GET" {
                return web::reply(200, "application/ohttp-keys", list_of(&current.lock()));
            }
            let Ok((inner, sealer)) = current.lock().decapsulate(request.body()) else {
                let problem =
                    r#"{"type":"https://iana.org/assignments/http-problem-types#ohttp-key"}"#;
                return web::reply(400, "application/problem+json", problem);
            };
            let inner = Message::read_bhttp(&mut Cursor::new(&inner[..])).unwrap();
            let mut reply = inner.content().to_vec();
            reply[2] |= 0x80;
            log.lock().push(inner);
            let mut response = Message::response(bhttp::StatusCode::OK);
            response.put_header("content-type", DNS);
            response.write_content(reply);
            let sealed = sealer.encapsulate(&encoded(&response, Mode::KnownLength)).unwrap();
            web::reply(200, RESPONSE, sealed)
        });
        Self { server, key, opened }
    }
}

#[test]
fn the_stub_asks_another_gateway_tells_it_nothing_and_survives_a_new_key() {
    let site = Site::default();
    let gateway = OtherGateway::start(&site);
    let proxy = site.proxy(&[gateway.server.address], "");
    let stub = site.stub(&[proxy.address], &[], &ohttp_target(&gateway.server.url("/q"), ""));
    assert_eq!(ask(stub.address, "a.example"), "NoError");
    assert_eq!(ask(stub.address, &format!("{}.example", "b".repeat(60))), "NoError");
    *gateway.key.lock() = new_key(2);
    assert_eq!(ask(stub.address, "c.example"), "NoError");

    let posts = gateway.server.seen("POST");
    for post in &posts {
        let mut names: Vec<_> = post.headers().keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        assert_eq!(names, ["accept", "content-length", "content-type"]);
        assert_eq!(post.body().len(), posts[0].body().len());
    }
    for inner in gateway.opened.lock().iter() {
        assert_eq!(inner.control().path(), Some(&b"/q"[..]));
        assert_eq!(inner.header().len(), 1);
    }
}

#[test]
fn a_key_that_the_signed_record_lacks_gets_no_query() {
    let site = Site::default();
    let gateway = OtherGateway::start(&site);
    let signed = list_of(&new_key(1));
    let zone = dns::Fake::new(move |seen| {
        Some((0, signed_reply(&seen.message, &https_data(65_280, &signed))))
    });
    // The proxy is scripted, since a real one could not find `target.test`.
    let copy = list_of(&gateway.key.lock());
    let proxy =
        Fake::new(&site.pki, move |_| web::reply(200, "application/ohttp-keys", copy.clone()));
    site.write("anchor", trust_anchor());
    let target = ohttp_target("https://target.test", "");
    let settings =
        format!("{target}\nbootstrap = '{}'\ndnssec.trust-anchors = 'anchor'", zone.address);
    let stub = site.stub(&[proxy.address], &[], &settings);
    stub.logged("refused a key:");
    let lookups = proxy.seen("POST").len();
    assert_has!(ask(stub.address, "secret.example"), "ServFail", "not in its DNSSEC-signed record");
    assert_eq!(proxy.seen("POST").len(), lookups);
}

#[test]
fn a_relay_with_one_fixed_gateway_needs_a_pinned_key_and_is_paired_with_that_gateway_alone() {
    let site = Site::default();
    let target = site.target("pinned-key = true");
    let (tls, url) = (site.pki.client("h2"), target.url(GATEWAY));
    let relay = Fake::new(&site.pki, move |request| {
        web::send(&tls, web::post(&url, REQUEST, request.into_body()))
    });
    let gateway = format!("localhost:{}", target.address.port());
    let proxy = format!("proxy = [{{url = '{}', gateway = '{gateway}'}}]", relay.url("/abc"));

    let unpinned = site.stub(&[], &[], &format!("{proxy}\n{}", ohttp_target(&target.url(""), "")));
    assert_has!(ask(unpinned.address, "www.z.test"), "ServFail", "pin the key");

    let key = target.logged("suite=x25519-aes128gcm mode=\"ohttp\" key=");
    let targets = format!(
        "target = [{{url = '{0}', mode = 'OHTTP', key = '{key}'}}, {{url = '{0}'}}]",
        target.url("")
    );
    let pinned = site.stub(&[], &[], &format!("{proxy}\n{targets}"));
    assert_eq!(ask(pinned.address, "www.z.test"), ANSWER);
    assert_eq!(pinned.status()["routes"].as_array().unwrap().len(), 1);
    assert!(relay.seen("GET").is_empty());
    assert!(relay.seen("POST").iter().all(|post| post.uri().path_and_query().unwrap() == "/abc"));
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_cause() {
    let site = Site::default();
    let key = BASE64_STANDARD.encode(list_of(&new_key(1)));
    for (proxy, target, cause) in [
        ("", &*format!("key = '{key}'"), "is for the other `mode`"),
        ("", "mode = 'doh'", "give odoh or ohttp"),
        ("gateway = 'other.test'", "mode = 'ohttp'", "is not the HOST[:PORT] of a [[target]]"),
    ] {
        let config = format!(
            "[[proxy]]\nurl = 'https://p.test'\n{proxy}\n[[target]]\nurl = 'https://t.example'\n{target}"
        );
        site.write("stub.toml", config);
        assert_has!(
            output(&mut site.command("oblique-client --check --config stub.toml")).2,
            cause
        );
    }
}

#[test]
fn a_stranger_cannot_have_the_proxy_post_to_any_path() {
    let site = Site::default();
    let proxy = site.proxy(&[], "");
    let url = proxy.url("/proxy?targethost=localhost&targetpath=/api");
    let response = send(&site, web::post(&url, REQUEST, vec![0; 100]));
    assert_eq!(response.status(), 403);
    assert_has!(String::from_utf8_lossy(response.body()), "well-known path");
}

#[test]
fn a_key_that_rotates_costs_no_query() {
    let site = Site::default();
    let target = site.target("odoh.rotate-every = '5s'\nodoh.overlap = '0s'");
    let proxy = site.proxy(&[target.address], "");
    let stub = site.stub(&[proxy.address], &[], &ohttp_target(&target.url(""), ""));
    assert_eq!(ask(stub.address, "www.z.test"), ANSWER);
    let old = key_list(&site, &target);
    eventually("a rotation", || key_list(&site, &target) != old);
    assert_eq!(ask(stub.address, "a.any.z.test"), "NoError 192.0.2.2");
}

#[test]
fn a_machine_outside_the_policy_passes_the_sealed_request_to_a_holders_key_process() {
    let site = Site::default();
    site.found_fleet();
    let _key_process = site.key_process("de");
    let holder = site.fleet_target("de", "keys.machine =\nkeys.socket = 'de.sock'");
    let outsider = site.fleet_target("us", "");
    let line =
        format!("oblique query www.z.test -m ohttp --ca ca.pem --target {}", outsider.url(""));
    eventually("an answer", || output(&mut site.command(&line)).1.contains("192.0.2.1"));
    assert_eq!(key_list(&site, &holder), key_list(&site, &outsider));
    assert_eq!(holder.metric("oblique_queries_total ohttp NOERROR"), 1.0);
    assert_eq!(outsider.metric("oblique_queries_total ohttp NOERROR"), 0.0);
}

#[test]
fn every_tool_speaks_it() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let (url, via) =
        (target.url(""), format!("-m ohttp --ca ca.pem --proxy {}", proxy.url("/proxy")));
    let run = |line: &str| stdout(&mut site.command(line));
    let asked =
        run(&format!("oblique query www.z.test {via} --target {url} --post-quantum --json"));
    assert_has!(asked, "192.0.2.1", "\"ohttp\"");
    let free = oblique_testkit::free_address();
    let flags = format!("{via} --target {url} --allow-same-operator --name z.test --listen {free}");
    assert_has!(run(&format!("oblique doctor {flags}")), "(OHTTP)", "a sealed answer came back");
    assert_has!(run("oblique demo --once -m ohttp"), "192.0.2.80");

    let before = target.metric("oblique_queries_total ohttp NOERROR");
    site.write("names", "www.z.test A\n");
    run(&format!("oblique-loadtest run -s {url} {via} -d names -n 20 --max-loss 0%"));
    assert!(target.metric("oblique_queries_total ohttp NOERROR") >= before + 20.0);
    assert_eq!(target.metric("oblique_queries_total odoh NOERROR"), 0.0);
}
