//! ODoH as odoh-rs speaks it.

use oblique_testkit::dns::Message;
use oblique_testkit::web::{self, Bytes};
use oblique_testkit::{Daemon, Site};
use odoh_rs::{
    ObliviousDoHConfigs, ObliviousDoHKeyPair, ObliviousDoHMessagePlaintext, compose, parse,
};

pub(crate) fn key_list(site: &Site, target: &Daemon) -> Bytes {
    web::send(&site.pki.client("h2"), web::get(&target.url("/.well-known/odohconfigs"))).into_body()
}

/// A sealed query, and what opens its answer.
pub(crate) fn seal(list: &[u8], query: &[u8]) -> (Bytes, impl FnOnce(&[u8]) -> Message + use<>) {
    let configs: ObliviousDoHConfigs = parse(&mut &list[..]).unwrap();
    let key = configs.supported().remove(0).into();
    let plaintext = ObliviousDoHMessagePlaintext::new(query, 0);
    let (sealed, secret) = odoh_rs::encrypt_query(&plaintext, &key, &mut rand::rng()).unwrap();
    let open = move |answer: &[u8]| {
        let opened =
            odoh_rs::decrypt_response(&plaintext, &parse(&mut &answer[..]).unwrap(), secret);
        Message::from_vec(&opened.unwrap().into_msg()).unwrap()
    };
    (compose(&sealed).unwrap().freeze(), open)
}

pub(crate) fn new_key() -> (ObliviousDoHKeyPair, Bytes) {
    let pair = ObliviousDoHKeyPair::new(&mut rand::rng());
    let list =
        compose(&ObliviousDoHConfigs::from(vec![pair.public().clone().into()])).unwrap().freeze();
    (pair, list)
}

/// The query inside, and the query sent back as its own sealed, empty answer.
pub(crate) fn echo(pair: &ObliviousDoHKeyPair, sealed: &[u8]) -> (Message, Bytes) {
    let (query, secret) = odoh_rs::decrypt_query(&parse(&mut &sealed[..]).unwrap(), pair).unwrap();
    let mut reply = query.clone().into_msg().to_vec();
    let asked = Message::from_vec(&reply).unwrap();
    reply[2] |= 0x80;
    let answer = odoh_rs::encrypt_response(
        &query,
        &ObliviousDoHMessagePlaintext::new(reply, 0),
        secret,
        [1; 16],
    );
    (asked, compose(&answer.unwrap()).unwrap().freeze())
}
