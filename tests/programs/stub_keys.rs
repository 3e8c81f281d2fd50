//! Which keys the stub trusts, among targets that sign theirs and others who pose as them.

use std::sync::Arc;

use oblique_testkit::dns::{self, Message, ask};
use oblique_testkit::web::{self, Bytes, ODOH};
use oblique_testkit::{Daemon, Site, assert_has, eventually, output};
use odoh_rs::{ObliviousDoHKeyPair, ObliviousDoHMessagePlaintext, compose, parse};
use parking_lot::Mutex;

use crate::sealing::new_key;
use crate::stub_signing::{DNSKEY, HTTPS, https_data, signed_reply, trust_anchor, type_of};

const ODOH_PARAMETER: u16 = 32_769;

/// A scripted target at `target.test`, behind a proxy that keeps a copy of its key list.
struct Scripted {
    site: Site,
    state: Arc<Mutex<State>>,
    target: web::Fake,
    proxy: web::Fake,
}

struct State {
    pair: ObliviousDoHKeyPair,
    /// What the target lists, and what the proxy has as its copy.
    list: Bytes,
    copy: Bytes,
    /// The key list in the signed record. Without one, questions for the record get SERVFAIL.
    signed: Option<Bytes>,
    /// The record comes with no signature, and with the AD bit.
    is_bluffing: bool,
    /// The names and types that were sealed to `pair`, and the URLs that they were sent to.
    opened: Vec<(String, u16, String)>,
}

impl Scripted {
    fn start() -> Self {
        let site = Site::default();
        site.write("anchor", trust_anchor());
        let (pair, list) = new_key();
        let state = State {
            pair,
            copy: list.clone(),
            signed: Some(list.clone()),
            list,
            is_bluffing: false,
            opened: Vec::new(),
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let target = web::Fake::new(&site.pki, move |_| list_reply(shared.lock().list.clone()));
        let shared = state.clone();
        let proxy = web::Fake::new(&site.pki, move |request| match request.method().as_str() {
            "GET" => list_reply(shared.lock().copy.clone()),
            _ => shared.lock().answer(&request),
        });
        Self { site, state, target, proxy }
    }

    fn stub(&self, settings: &str) -> Daemon {
        let url = format!("https://target.test:{}", self.target.address.port());
        let defaults = format!(
            "target = [{{url = '{url}'}}]\ndnssec.trust-anchors = 'anchor'\nstate-dir = 's'"
        );
        self.site.stub(&[self.proxy.address], &[], &format!("{defaults}\n{settings}"))
    }

    fn has_opened_only_the_record(&self) -> bool {
        let opened = &self.state.lock().opened;
        let is_in_chain = |name: &str| name.ends_with("target.test.") || ".test.".ends_with(name);
        opened.iter().any(|(_, rtype, _)| *rtype == HTTPS)
            && opened.iter().all(|(name, ..)| is_in_chain(name))
    }

    /// From now on the target has a new key, and answers 401 to the old one.
    fn replace_key(&self) -> Bytes {
        let mut state = self.state.lock();
        (state.pair, state.list) = new_key();
        state.copy = state.list.clone();
        state.opened.clear();
        state.list.clone()
    }
}

impl State {
    fn answer(&mut self, request: &web::Request<Bytes>) -> web::Response<Bytes> {
        let sealed = request.body();
        let Ok((query, secret)) =
            odoh_rs::decrypt_query(&parse(&mut &sealed[..]).unwrap(), &self.pair)
        else {
            return web::reply(401, ODOH, "");
        };
        let mut reply = query.clone().into_msg().to_vec();
        let asked = Message::from_vec(&reply).unwrap();
        self.opened.push((
            asked.queries[0].name().to_ascii(),
            type_of(&asked),
            request.uri().to_string(),
        ));
        reply[2] |= 0x80;
        if [HTTPS, DNSKEY].contains(&type_of(&asked)) {
            match &self.signed {
                Some(list) => {
                    let mut message = signed_reply(&asked, &https_data(ODOH_PARAMETER, list));
                    if self.is_bluffing {
                        message.answers.truncate(1);
                        message.metadata.authentic_data = true;
                    }
                    reply = message.to_vec().unwrap();
                }
                None => reply[3] = 2,
            }
        }
        let reply = ObliviousDoHMessagePlaintext::new(reply, 0);
        let sealed = odoh_rs::encrypt_response(&query, &reply, secret, [1; 16]).unwrap();
        web::reply(200, ODOH, compose(&sealed).unwrap())
    }
}

fn list_reply(list: Bytes) -> web::Response<Bytes> {
    let mut reply = web::reply(200, "application/octet-stream", list);
    reply.headers_mut().insert("cache-control", "max-age=10".parse().unwrap());
    reply
}

#[test]
fn a_target_that_signs_a_key_for_each_client_gets_no_query() {
    let world = Scripted::start();
    world.state.lock().signed = Some(new_key().1);
    let stub = world.stub("");
    assert_has!(ask(stub.address, "secret.example"), "ServFail", "not in its DNSSEC-signed record");
    assert_eq!(stub.metric("oblique_key_checks_total unsigned"), 1.0);

    let line = format!(
        "oblique query secret.example --ca ca.pem --trust-anchor anchor --proxy {} --target https://target.test:{}",
        world.proxy.url("/proxy"),
        world.target.address.port()
    );
    assert_has!(output(&mut world.site.command(&line)).2, "not in its DNSSEC-signed record");
    assert!(world.has_opened_only_the_record());
}

#[test]
fn after_a_rejection_the_record_is_asked_for_only_over_the_route() {
    let world = Scripted::start();
    let state = world.state.clone();
    let bootstrap = dns::Fake::new(move |seen| {
        Some((0, signed_reply(&seen.message, &https_data(ODOH_PARAMETER, &state.lock().list))))
    });
    let stub = world.stub(&format!("bootstrap = '{}'", bootstrap.address));
    assert_eq!(ask(stub.address, "a.example"), "NoError");
    let at_start = bootstrap.seen().len();
    assert!(at_start > 0);

    let list = world.replace_key();
    world.state.lock().signed = Some(list);
    assert_eq!(ask(stub.address, "chosen.example"), "NoError");
    world.replace_key();
    world.state.lock().signed = None;
    assert_has!(ask(stub.address, "again.example"), "ServFail", "cannot be validated now");
    assert_eq!(bootstrap.seen().len(), at_start);
}

#[test]
fn no_target_is_asked_for_the_record_of_another() {
    let world = Scripted::start();
    let other = web::Fake::new(&world.site.pki, |_| list_reply(Bytes::new()));
    let [one, two] = [&world.target, &other].map(|target| target.address.port());
    let targets = format!(
        "target = [{{url = 'https://target.test:{one}'}}, {{url = 'https://target.test:{two}'}}]"
    );
    let stub = world.site.stub(
        &[world.proxy.address],
        &[],
        &format!("{targets}\ndnssec.trust-anchors = 'anchor'\nstate-dir = 's'"),
    );
    eventually("both keys", || stub.metric("oblique_key_checks_total trusted") == 2.0);
    // Each route now finds its key gone while the other still seems ready.
    let list = world.replace_key();
    world.state.lock().signed = Some(list);
    assert_eq!(ask(stub.address, "a.example"), "NoError");
    let mut lookups = world.state.lock().opened.clone();
    lookups.retain(|(_, rtype, _)| *rtype == HTTPS);
    assert!(!lookups.is_empty());
    let port = |name: &str| name[1..].split('.').next().unwrap().to_owned();
    assert!(lookups.iter().all(|(name, _, url)| url.contains(&format!("%3A{}&", port(name)))));
}

#[test]
fn an_upstreams_ad_bit_does_not_make_a_key_signed() {
    let world = Scripted::start();
    world.state.lock().is_bluffing = true;
    let stub = world.stub("dnssec.negative-anchors = 'target.test'");
    assert_eq!(ask(stub.address, "a.example"), "NoError");
    assert_eq!(stub.status()["routes"][0]["key"], "checked");
}

#[test]
fn an_impostor_of_a_signed_target_gets_only_the_question_for_the_record() {
    let world = Scripted::start();
    let mut stub = world.stub("routes.signed-targets = 'lasting.json'");
    assert_eq!(ask(stub.address, "a.example"), "NoError");
    assert_eq!(stub.status()["routes"][0]["key"], "signed");

    // The impostor passes the genuine record on, and after a restart it withholds it.
    let impostors_list = world.replace_key();
    assert_has!(ask(stub.address, "secret.example"), "ServFail", "not in its DNSSEC-signed record");
    assert_has!(stub.log(), "WARN refused a key");
    assert_eq!(stub.metric("oblique_key_checks_total unsigned"), 1.0);
    world.state.lock().signed = None;
    stub.kill();
    // A router loses its state folder at each boot.
    let _ = std::fs::remove_dir_all(world.site.path("s"));
    stub.start_again();
    assert_has!(ask(stub.address, "secret.example"), "ServFail", "cannot be validated now");
    assert!(world.has_opened_only_the_record());

    // Once the zone's owner has signed the new key, it is no impostor's.
    world.state.lock().signed = Some(impostors_list);
    eventually("the new key", || ask(stub.address, "b.example") == "NoError");
}

#[test]
fn a_key_that_cannot_be_replaced_ends_with_its_grace() {
    let world = Scripted::start();
    world.state.lock().signed = None;
    let stub = world.stub("");
    assert_eq!(ask(stub.address, "a.example"), "NoError");
    world.state.lock().copy = Bytes::new();
    eventually("a failed check", || stub.metric("oblique_key_checks_total unavailable") > 0.0);
    assert_eq!(ask(stub.address, "during-the-grace.example"), "NoError");
    eventually("the end of the key", || {
        ask(stub.address, "b.example").contains("malformed ODoH key list")
    });
}

#[test]
fn a_key_list_over_16_kib_is_refused() {
    let world = Scripted::start();
    world.state.lock().copy = vec![0; 16 * 1024 + 1].into();
    assert_has!(ask(world.stub("").address, "a.example"), "ServFail proxy", "too large");
}
