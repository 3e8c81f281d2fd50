//! Sealing, opening and key lists through the public API, and against odoh-rs.

use oblique_odoh::{
    AnswerOpener, AnswerSealer, Error, MAX_ANSWER_LEN, PrivateKey, Protocol, PublicKey, Suite,
};
use odoh_rs::{
    ObliviousDoHConfigs, ObliviousDoHKeyPair, ObliviousDoHMessagePlaintext, compose, parse,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn key(suite: Suite) -> PrivateKey {
    PrivateKey::derive(Protocol::Odoh, suite, &[1; 32]).unwrap()
}

fn list_of(entries: &[&[u8]]) -> Vec<u8> {
    let entries = entries.concat();
    [&(entries.len() as u16).to_be_bytes()[..], &entries].concat()
}

#[test]
fn types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(PublicKey, PrivateKey, AnswerOpener, AnswerSealer, Error)>();
}

#[test]
fn suites_read_back_from_their_names() {
    for suite in Suite::all() {
        assert_eq!(suite.to_string().parse(), Ok(suite));
    }
    assert_eq!(" X25519-AES128GCM".parse(), Ok(Suite::MANDATORY));
    assert!(Suite::POST_QUANTUM.is_post_quantum() && !Suite::MANDATORY.is_post_quantum());
    let error = "p256".parse::<Suite>().unwrap_err().to_string();
    assert!(error.contains("p256") && error.contains("xwing"), "{error}");
}

#[test]
fn sizes_follow_the_padding_blocks() {
    let key = key(Suite::MANDATORY);
    for (len, padded) in [(1, 128), (128, 128), (129, 256), (385, 422), (423, 512)] {
        let (sealed, _) = key.public().seal(&vec![1; len]).unwrap();
        assert_eq!(sealed.len(), padded + 89, "query of {len}");
    }
    let (query, opener) = key.public().seal(b"query").unwrap();
    let answer = |len| key.open(&query).unwrap().seal(&vec![1; len]);
    let max = MAX_ANSWER_LEN;
    for (len, padded) in [(1, 468), (468, 468), (469, 936), (max - 1, max), (max, max)] {
        let sealed = answer(len).unwrap();
        assert_eq!(sealed.len(), padded + 41, "answer of {len}");
        assert_eq!(opener.open(&sealed).unwrap().len(), len);
    }
    assert_eq!(answer(max + 1), Err(Error::TooLong { len: max + 1, max }));
    assert_eq!(answer(0), Err(Error::Empty));
}

#[test]
fn the_longest_query_of_each_suite_opens() {
    for key in Suite::all().map(key) {
        let Err(Error::TooLong { max, .. }) = key.public().seal(&[1; 65_535]) else {
            panic!("65,535 bytes cannot fit");
        };
        let (sealed, _) = key.public().seal(&vec![1; max]).unwrap();
        assert_eq!(key.open(&sealed).unwrap().query().unwrap().len(), max);
    }
}

#[test]
fn exchanges_share_nothing() {
    let key = key(Suite::MANDATORY);
    let (first, _) = key.public().seal(b"query").unwrap();
    let (second, second_opener) = key.public().seal(b"query").unwrap();
    assert_ne!(first, second);
    let answer = || key.open(&first).unwrap().seal(b"answer").unwrap();
    assert_ne!(answer(), answer(), "a replayed query must get a new nonce");
    assert_eq!(second_opener.open(&answer()), Err(Error::Decryption));

    let other = PrivateKey::derive(Protocol::Odoh, Suite::MANDATORY, &[2; 32]).unwrap();
    assert_eq!(other.open(&first).unwrap_err(), Error::UnknownKey);
    assert!(matches!(
        Protocol::Odoh.key_id_of(&answer()),
        Err(Error::MessageType { received: 2, .. })
    ));
}

#[test]
fn a_short_seed_is_refused() {
    let error = PrivateKey::derive(Protocol::Odoh, Suite::MANDATORY, &[1; 31]).unwrap_err();
    assert_eq!(error, Error::ShortSeed(31));
}

#[test]
fn unknown_entries_are_skipped_or_named() {
    let good = key(Suite::MANDATORY).public().clone();
    let encoded = PublicKey::encode_list(std::slice::from_ref(&good));
    let draft: &[u8] = &[0xff, 0x06, 0, 1, 9];
    let p256: &[u8] = &[0, 1, 0, 9, 0, 0x10, 0, 1, 0, 1, 0, 1, 4];
    let short_key: &[u8] = &[0, 1, 0, 9, 0, 0x20, 0, 1, 0, 1, 0, 1, 4];

    let list = list_of(&[draft, p256, short_key, &encoded[2..]]);
    assert_eq!(PublicKey::parse_list(&list), Ok(vec![good]));

    let error = PublicKey::parse_list(&list_of(&[draft, p256, short_key])).unwrap_err();
    for offer in ["version 0xff06", "KEM 0x0010", "an invalid key"] {
        assert!(error.to_string().contains(offer), "{error}");
    }
    let error = PublicKey::parse_list(&list_of(&[])).unwrap_err();
    assert!(error.to_string().ends_with("offers nothing"), "{error}");
}

#[test]
fn odoh_rs_asks_and_we_answer() {
    let key = key(Suite::MANDATORY);
    let list = PublicKey::encode_list(&[key.public().clone()]);
    let configs: ObliviousDoHConfigs = parse(&mut &list[..]).unwrap();
    let config = configs.into_iter().next().unwrap().into();
    let plaintext = ObliviousDoHMessagePlaintext::new(b"query", 11);
    let (query, secret) = odoh_rs::encrypt_query(&plaintext, &config, &mut rand::rng()).unwrap();

    let sealer = key.open(&compose(&query).unwrap()).unwrap();
    let dns = sealer.query().unwrap().to_vec();
    assert_eq!(dns, b"query");
    let answer = parse(&mut &sealer.seal(b"answer").unwrap()[..]).unwrap();
    let answer = odoh_rs::decrypt_response(&plaintext, &answer, secret).unwrap();
    assert_eq!(answer.into_msg(), &b"answer"[..]);
}

#[test]
fn we_ask_and_odoh_rs_answers() {
    let pair = ObliviousDoHKeyPair::new(&mut rand::rng());
    let configs = ObliviousDoHConfigs::from(vec![pair.public().clone().into()]);
    let keys = PublicKey::parse_list(&compose(&configs).unwrap()).unwrap();
    assert_eq!(keys[0].key_id(), pair.public().identifier().unwrap());
    let (query, opener) = keys[0].seal(b"query").unwrap();

    let query = parse(&mut &query[..]).unwrap();
    let (plaintext, secret) = odoh_rs::decrypt_query(&query, &pair).unwrap();
    assert_eq!(plaintext.clone().into_msg(), &b"query"[..]);
    let answer = ObliviousDoHMessagePlaintext::new(b"answer", 5);
    let answer = odoh_rs::encrypt_response(&plaintext, &answer, secret, [3; 16]).unwrap();
    assert_eq!(opener.open(&compose(&answer).unwrap()).unwrap(), b"answer");
}

fn any_suite() -> impl Strategy<Value = Suite> {
    select(Suite::all().collect::<Vec<_>>())
}

/// A message with one byte changed, cut short there, and lengthened.
fn damaged(message: &[u8], at: Index, flip: u8) -> [Vec<u8>; 3] {
    let at = at.index(message.len());
    let mut changed = message.to_vec();
    changed[at] ^= flip;
    [changed, message[..at].to_vec(), [message, &[flip]].concat()]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(9230), cases: 64, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn messages_open_whole_or_not_at_all(
        suite in any_suite(),
        query in vec(any::<u8>(), 1..600),
        answer in vec(any::<u8>(), 1..1500),
        at: Index,
        flip in 1u8..,
    ) {
        let key = key(suite);
        let (sealed, opener) = key.public().seal(&query).unwrap();
        prop_assert_eq!(Protocol::Odoh.key_id_of(&sealed), Ok(key.public().key_id()));
        for bad in damaged(&sealed, at, flip) {
            prop_assert!(key.open(&bad).is_err());
        }
        let sealer = key.open(&sealed).unwrap();
        let opened = sealer.query().unwrap().to_vec();
        prop_assert_eq!(opened, query);

        let sealed = sealer.seal(&answer).unwrap();
        for bad in damaged(&sealed, at, flip) {
            prop_assert!(opener.open(&bad).is_err());
        }
        prop_assert_eq!(opener.open(&sealed), Ok(answer));
    }

    #[test]
    fn a_well_framed_body_of_noise_is_refused(suite in any_suite(), body in vec(any::<u8>(), 0..60)) {
        let key = key(suite);
        let query = [&[1, 0, 32], key.public().key_id(), &list_of(&[&body])].concat();
        prop_assert!(key.open(&query).is_err());
    }

    #[test]
    fn key_lists_read_back_and_damage_shows(suites in vec(any_suite(), 1..4), at: Index, flip in 1u8..) {
        let keys: Vec<_> = suites.into_iter().map(|suite| key(suite).public().clone()).collect();
        let list = PublicKey::encode_list(&keys);
        for bad in damaged(&list, at, flip) {
            prop_assert_ne!(PublicKey::parse_list(&bad), Ok(keys.clone()));
        }
        prop_assert_eq!(PublicKey::parse_list(&list), Ok(keys));
    }
}
