//! The keys of every protocol and suite that one seed stands for.

use zeroize::Zeroizing;

use crate::{AnswerSealer, Error, PrivateKey, Protocol, PublicKey, Suite};

/// One key for each protocol and suite, all from one seed, so that a target stores and rotates a
/// single secret.
#[derive(Debug)]
pub struct KeyFamily(Vec<PrivateKey>);

impl KeyFamily {
    /// Derives the keys that a secret seed stands for. No key tells anything of another.
    pub fn derive(seed: &[u8; 32]) -> Result<Self, Error> {
        let mut keys = Vec::new();
        for protocol in Protocol::ALL {
            for suite in Suite::all() {
                let own_seed = Zeroizing::new([seed, protocol.label(suite).as_bytes()].concat());
                keys.push(PrivateKey::derive(protocol, suite, &own_seed)?);
            }
        }
        Ok(Self(keys))
    }

    /// Returns the public keys of a protocol, the mandatory suite's first.
    pub fn public_keys(&self, protocol: Protocol) -> Vec<PublicKey> {
        let keys = self.0.iter().map(PrivateKey::public);
        keys.filter(|key| key.protocol() == protocol).cloned().collect()
    }

    /// Opens a query with whichever of the families has its key.
    pub fn open<'a>(
        families: impl IntoIterator<Item = &'a Self>,
        protocol: Protocol,
        sealed: &[u8],
    ) -> Result<AnswerSealer, Error> {
        let id = protocol.key_id_of(sealed)?;
        let keys = families.into_iter().flat_map(|family| &family.0);
        for key in keys.filter(|key| key.public.protocol() == protocol && key.public.key_id() == id)
        {
            match key.open(sealed) {
                Err(Error::Decryption) if protocol.has_ambiguous_key_ids() => {}
                outcome => return outcome,
            }
        }
        Err(Error::UnknownKey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_protocols_share_no_key_and_each_suite_works_across_a_process() {
        let family = KeyFamily::derive(&[1; 32]).unwrap();
        let odoh_keys = family.public_keys(Protocol::Odoh);
        let list = Protocol::Ohttp.encode_keys(&family.public_keys(Protocol::Ohttp));
        let keys = Protocol::Ohttp.parse_keys(&list).unwrap();
        assert_eq!(keys.len(), 6);
        for key in keys {
            assert!(odoh_keys.iter().all(|other| other.material != key.material));
            let (sealed, opener) = key.seal(b"request").unwrap();
            assert!(KeyFamily::open([&family], Protocol::Odoh, &sealed).is_err());
            let sealer = KeyFamily::open([&family], Protocol::Ohttp, &sealed).unwrap();
            let sealer = AnswerSealer::from_bytes(&sealer.to_bytes()).unwrap();
            assert_eq!(sealer.query().unwrap(), b"request");
            assert_eq!(opener.open(&sealer.seal(b"response").unwrap()).unwrap(), b"response");
        }
    }

    #[test]
    fn two_keys_with_one_number_are_both_tried() {
        let family = |number: u16| {
            let seed = number.to_be_bytes().repeat(16);
            KeyFamily(vec![PrivateKey::derive(Protocol::Ohttp, Suite::MANDATORY, &seed).unwrap()])
        };
        let first = family(0);
        let has_same_id =
            |other: &KeyFamily| other.0[0].public.key_id() == first.0[0].public.key_id();
        let second = (1..5000).map(family).find(has_same_id).unwrap();
        let (sealed, _) = second.0[0].public.seal(b"request").unwrap();
        assert!(KeyFamily::open([&first, &second], Protocol::Ohttp, &sealed).is_ok());
        let without = KeyFamily::open([&first], Protocol::Ohttp, &sealed);
        assert_eq!(without.unwrap_err(), Error::UnknownKey);
    }
}
