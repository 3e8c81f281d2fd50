//! Key lists, sealed queries and sealed answers of both protocols, and binary HTTP.
#![no_main]

use std::sync::LazyLock;

use oblique_odoh::{AnswerSealer, PrivateKey, Protocol, Suite, binary_http};

static KEYS: LazyLock<[PrivateKey; 2]> = LazyLock::new(|| {
    Protocol::ALL.map(|protocol| PrivateKey::derive(protocol, Suite::MANDATORY, &[1; 32]).unwrap())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = AnswerSealer::from_bytes(bytes).map(|sealer| sealer.query().is_ok());
    let _ = binary_http::read_response(bytes);
    if let Ok(request) = binary_http::read_request(bytes) {
        assert!(request.uri().authority().is_none());
    }
    for key in &*KEYS {
        let protocol = key.public().protocol();
        if let Ok(keys) = protocol.parse_keys(bytes) {
            assert!(protocol.parse_keys(&protocol.encode_keys(&keys)).unwrap() == keys);
        }
        let _ = protocol.key_id_of(bytes);
        let head: &[u8] = match protocol {
            Protocol::Odoh => &[1, 0, 32],
            Protocol::Ohttp => &[],
        };
        assert!(key.open(&[head, key.public().key_id(), bytes].concat()).is_err());
        if let Ok((sealed, opener)) = key.public().seal(bytes) {
            assert!(opener.open(bytes).is_err());
            if let Ok(sealer) = key.open(&sealed) {
                assert!(sealer.query().unwrap() == bytes);
                let answer = opener.open(&sealer.seal(bytes).unwrap()).unwrap();
                assert!(answer == bytes);
            }
        }
    }
});
