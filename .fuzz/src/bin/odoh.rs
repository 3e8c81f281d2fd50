//! Key lists, sealed queries and sealed answers.
#![no_main]

use std::sync::LazyLock;

use oblique_odoh::{AnswerSealer, PrivateKey, PublicKey, Suite, key_id_of};

static KEY: LazyLock<PrivateKey> =
    LazyLock::new(|| PrivateKey::derive(Suite::MANDATORY, &[1; 32]).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(keys) = PublicKey::parse_list(bytes) {
        assert!(PublicKey::parse_list(&PublicKey::encode_list(&keys)).unwrap() == keys);
    }
    let _ =
        (key_id_of(bytes), AnswerSealer::from_bytes(bytes).map(|sealer| sealer.query().is_ok()));
    assert!(KEY.open(&[&[1, 0, 32], KEY.public().key_id(), bytes].concat()).is_err());
    if let Ok((sealed, opener)) = KEY.public().seal(bytes) {
        assert!(opener.open(bytes).is_err());
        if let Ok((query, sealer)) = KEY.open(&sealed) {
            assert!(query == bytes && opener.open(&sealer.seal(bytes).unwrap()).unwrap() == bytes);
        }
    }
});
