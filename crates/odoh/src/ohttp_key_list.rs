//! The key lists of Oblivious HTTP (RFC 9458, section 3).
//!
//! The `ohttp` crate has these too, but it is tied to its own version of HPKE, without our faster
//! X25519, and its half-finished exchange cannot be handed from the key process to the server.

use crate::framing::{Reader, put_field};
use crate::key::PublicMaterial;
use crate::suite::Exchange;
use crate::{Error, PublicKey, Suite};

/// Returns one key for each pair of a configuration and a cipher.
///
/// One flaw spoils the whole list, since clients that recovered different parts of it could be told
/// apart (section 3.2).
pub(crate) fn parse_keys(list: &[u8]) -> Result<Vec<PublicKey>, Error> {
    let malformed = |_| Error::MalformedOhttp("key list");
    let mut configs = Reader::new(list, "key list");
    let mut keys = Vec::new();
    let mut skipped = Vec::new();
    while !configs.is_empty() {
        let config = configs.field().map_err(malformed)?;
        parse_config(config, &mut keys, &mut skipped).map_err(malformed)?;
    }
    if keys.is_empty() { Err(Error::no_usable_key(&skipped)) } else { Ok(keys) }
}

/// Writes one configuration for each key.
pub(crate) fn encode_keys(keys: &[PublicKey]) -> Vec<u8> {
    let mut list = Vec::new();
    for key in keys {
        // A header is the key's number and its KEM, and then the KDF and the AEAD.
        let (number_and_kem, algorithms) = key.key_id().split_at(3);
        let mut config = [number_and_kem, &key.material.to_bytes()].concat();
        put_field(&mut config, algorithms);
        put_field(&mut list, &config);
    }
    list
}

fn parse_config(
    config: &[u8],
    keys: &mut Vec<PublicKey>,
    skipped: &mut Vec<String>,
) -> Result<(), Error> {
    let mut reader = Reader::new(config, "key list");
    let number = reader.take(1)?[0];
    let kem = reader.number()?;
    let Some(exchange) = Exchange::ALL.into_iter().find(|exchange| *exchange as u16 == kem) else {
        skipped.push(format!("KEM {kem:#06x}"));
        return Ok(());
    };
    let material = PublicMaterial::from_bytes(exchange, reader.take(exchange.public_key_len())?)?;
    let mut algorithms = Reader::new(reader.last_field()?, "key list");
    // There must be at least one pair.
    loop {
        let [kdf, aead] = [algorithms.number()?, algorithms.number()?];
        match Suite::all().find(|suite| suite.ids() == [kem, kdf, aead]) {
            Some(suite) => keys.push(PublicKey::for_ohttp(number, suite, material.clone())),
            None => {
                skipped.push(format!("KEM {kem:#06x} with KDF {kdf:#06x} and AEAD {aead:#06x}"))
            }
        }
        if algorithms.is_empty() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use hpke::Deserializable;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::key::PrivateMaterial;
    use crate::x25519::Scalar;
    use crate::{AnswerOpener, PrivateKey, Protocol, binary_http};

    const CONFIG: &str = "01002031e1f05a740102115220e9af918f738674aec95f54db6e04eb705aae8e\
                          79815500080001000100010003";

    fn list(configs: &[&str]) -> Vec<u8> {
        let mut list = Vec::new();
        configs.iter().for_each(|config| put_field(&mut list, &hex::decode(config).unwrap()));
        list
    }

    /// The values are those of RFC 9458, appendix A.
    #[test]
    fn the_example_of_the_rfc_opens_in_both_directions() {
        let bytes = |text| hex::decode(text).unwrap();
        let keys = parse_keys(&list(&[CONFIG])).unwrap();
        let suites: Vec<_> = keys.iter().map(|key| key.suite().to_string()).collect();
        assert_eq!(suites, ["x25519-aes128gcm", "x25519-chacha20poly1305"]);

        let secret = bytes("3c168975674b2fa8e465970b79c8dcf09f1c741626480bd4c6162fc5b6a98e1a");
        let material = PrivateMaterial::X25519(Scalar::from_bytes(&secret).unwrap());
        let key = PrivateKey { public: keys[0].clone(), material };
        let sealed_request = bytes(
            "010020000100014b28f881333e7c164ffc499ad9796f877f4e1051ee6d31bad1\
             9dec96c208b4726374e469135906992e1268c594d2a10c695d858c40a026e796\
             5e7d86b83dd440b2c0185204b4d63525",
        );
        let sealer = key.open(&sealed_request).unwrap();
        let request = sealer.query().unwrap().to_vec();
        assert_eq!(request, bytes("00034745540568747470730b6578616d706c652e636f6d012f"));
        let request = binary_http::read_request(&request).unwrap();
        assert_eq!((request.method().as_str(), request.uri().path()), ("GET", "/"));

        let sealed_response =
            bytes("c789e7151fcba46158ca84b04464910d86f9013e404feea014e7be4a441f234f857fbd");
        assert_eq!(AnswerOpener::from(sealer).open(&sealed_response).unwrap(), bytes("0140c8"));
    }

    #[test]
    fn an_unknown_kem_is_skipped_but_a_flaw_spoils_the_list() {
        let p256 = "070010aabb000400010001";
        assert_eq!(parse_keys(&list(&[p256, CONFIG])).unwrap().len(), 2);
        let unusable = parse_keys(&list(&[p256])).unwrap_err();
        assert_eq!(unusable.to_string(), "no usable key; the list offers KEM 0x0010");

        let key = &CONFIG[..70];
        for flawed in [&CONFIG[..60], &format!("{key}0000"), &format!("{key}0003000100"), ""] {
            let error = parse_keys(&list(&[CONFIG, flawed])).unwrap_err();
            assert_eq!(error, Error::MalformedOhttp("key list"));
        }
    }

    fn damaged(mut bytes: Vec<u8>, changes: &[(Index, u8)], end: Index) -> Vec<u8> {
        for (at, flips) in changes {
            *at.get_mut(&mut bytes) ^= flips;
        }
        // Half of the cases keep the whole length.
        bytes.truncate(end.index(2 * bytes.len()));
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9458), cases: 1000, ..Default::default() })]

        #[test]
        fn damaged_lists_and_messages_are_refused_or_read_consistently(
            changes in prop::collection::vec((any::<Index>(), any::<u8>()), 0..3),
            end in any::<Index>(),
        ) {
            if let Ok(keys) = parse_keys(&damaged(list(&[CONFIG, CONFIG]), &changes, end)) {
                prop_assert_eq!(parse_keys(&encode_keys(&keys)).unwrap(), keys);
            }

            let key = PrivateKey::derive(Protocol::Ohttp, Suite::MANDATORY, &[1; 32]).unwrap();
            let (request, opener) = key.public().seal(b"request").unwrap();
            let other = damaged(request.clone(), &changes, end);
            prop_assert_eq!(key.open(&other).is_ok(), other == request);

            let inner = binary_http::write_response(&http::Response::new("body".into())).unwrap();
            let response = key.open(&request).unwrap().seal(&inner).unwrap();
            let other = damaged(response.clone(), &changes, end);
            prop_assert_eq!(opener.open(&other).is_ok(), other == response);

            let other = damaged(inner[..16].to_vec(), &changes, end);
            if let Ok((_, body)) = binary_http::read_response(&other) {
                prop_assert!(body.len() < other.len());
            }
        }
    }
}
