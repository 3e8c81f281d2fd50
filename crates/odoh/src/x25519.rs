//! DHKEM(X25519, HKDF-SHA256) of RFC 9180 for the `hpke` crate, on aws-lc's curve arithmetic.
//!
//! The stock KEM has a slower ladder and recomputes the recipient's public key for every message.
//! Only HPKE's base mode is supported.

use std::sync::Arc;

use aws_lc_rs::agreement::{self, UnparsedPublicKey, X25519};
use hpke::hybrid_array::typenum::U32;
use hpke::kdf::{HkdfSha256, Kdf};
use hpke::kem::SharedSecret;
use hpke::rand_core::CryptoRng;
use hpke::{Deserializable, HpkeError, Kem, Serializable};
use subtle::{Choice, ConstantTimeEq};
use zeroize::Zeroizing;

pub(crate) struct X25519Kem;

impl Kem for X25519Kem {
    type PublicKey = Point;
    type PrivateKey = Scalar;
    type EncappedKey = Point;
    type NSecret = U32;

    const KEM_ID: u16 = 0x0020;

    fn sk_to_pk(private: &Scalar) -> Point {
        private.public
    }

    fn derive_keypair(seed: &[u8]) -> (Scalar, Point) {
        let bytes = Zeroizing::new(HkdfSha256::derive_x25519_sk_eph_bytes(SUITE_ID, seed));
        let private = Scalar::from_bytes(&*bytes).expect("any 32 bytes are an X25519 key");
        let public = private.public;
        (private, public)
    }

    fn decap(
        private: &Scalar,
        sender: Option<&Point>,
        share: &Point,
    ) -> Result<SharedSecret<Self>, HpkeError> {
        if sender.is_some() {
            return Err(HpkeError::DecapError);
        }
        private.agree(share, [share.0, private.public.0]).ok_or(HpkeError::DecapError)
    }

    fn encap_with_rng(
        recipient: &Point,
        sender: Option<(&Scalar, &Point)>,
        rng: &mut impl CryptoRng,
    ) -> Result<(SharedSecret<Self>, Point), HpkeError> {
        if sender.is_some() {
            return Err(HpkeError::EncapError);
        }
        let mut bytes = Zeroizing::new([0; 32]);
        rng.fill_bytes(&mut *bytes);
        let ephemeral = Scalar::from_bytes(&*bytes)?;
        let secret = ephemeral
            .agree(recipient, [ephemeral.public.0, recipient.0])
            .ok_or(HpkeError::EncapError)?;
        Ok((secret, ephemeral.public))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point([u8; 32]);

impl Serializable for Point {
    type OutputSize = U32;

    fn write_exact(&self, out: &mut [u8]) {
        out.copy_from_slice(&self.0);
    }
}

impl Deserializable for Point {
    fn from_bytes(bytes: &[u8]) -> Result<Self, HpkeError> {
        key_bytes(bytes).map(Self)
    }
}

/// A private key, parsed once and kept with its public key.
#[derive(Clone)]
pub(crate) struct Scalar {
    bytes: Zeroizing<[u8; 32]>,
    parsed: Arc<agreement::PrivateKey>,
    public: Point,
}

impl Scalar {
    /// `context` is the sender's share and the recipient's key. aws-lc refuses an all-zero result.
    fn agree(&self, peer: &Point, context: [[u8; 32]; 2]) -> Option<SharedSecret<X25519Kem>> {
        let peer = UnparsedPublicKey::new(&X25519, &peer.0);
        agreement::agree(&self.parsed, peer, (), |shared| {
            let mut secret = SharedSecret::<X25519Kem>::default();
            HkdfSha256::extract_and_expand(shared, SUITE_ID, context.as_flattened(), &mut secret.0)
                .map_err(drop)?;
            Ok(secret)
        })
        .ok()
    }
}

impl ConstantTimeEq for Scalar {
    fn ct_eq(&self, other: &Self) -> Choice {
        self.bytes.ct_eq(&*other.bytes)
    }
}

impl Serializable for Scalar {
    type OutputSize = U32;

    fn write_exact(&self, out: &mut [u8]) {
        out.copy_from_slice(&*self.bytes);
    }
}

impl Deserializable for Scalar {
    fn from_bytes(bytes: &[u8]) -> Result<Self, HpkeError> {
        let bytes = Zeroizing::new(key_bytes(bytes)?);
        let parsed = agreement::PrivateKey::from_private_key(&X25519, &*bytes)
            .map_err(|_| HpkeError::ValidationError)?;
        let public = parsed.compute_public_key().map_err(|_| HpkeError::ValidationError)?;
        Ok(Self { bytes, parsed: Arc::new(parsed), public: Point::from_bytes(public.as_ref())? })
    }
}

fn key_bytes(bytes: &[u8]) -> Result<[u8; 32], HpkeError> {
    bytes.try_into().map_err(|_| HpkeError::IncorrectInputLength(32, bytes.len()))
}

const SUITE_ID: &[u8; 5] = b"KEM\x00\x20";

#[cfg(test)]
mod tests {
    use hpke::kem::X25519HkdfSha256 as Stock;

    use super::*;

    #[test]
    fn agrees_with_the_stock_kem_both_ways() {
        let (our_private, our_public) = X25519Kem::derive_keypair(&[7; 32]);
        let (stock_private, stock_public) = Stock::derive_keypair(&[7; 32]);
        assert_eq!(our_public.to_bytes(), stock_public.to_bytes());

        let (sent, share) = X25519Kem::encap(&our_public, None).unwrap();
        let share = Deserializable::from_bytes(&share.0).unwrap();
        let received = Stock::decap(&stock_private, None, &share).unwrap();
        assert_eq!(sent.0, received.0);

        let (sent, share) = Stock::encap(&stock_public, None).unwrap();
        let share = Point::from_bytes(&share.to_bytes()).unwrap();
        let received = X25519Kem::decap(&our_private, None, &share).unwrap();
        assert_eq!(sent.0, received.0);
    }

    #[test]
    fn refuses_points_of_small_order() {
        let (private, _) = X25519Kem::derive_keypair(&[7; 32]);
        for low_byte in [0, 1] {
            let mut point = Point([0; 32]);
            point.0[0] = low_byte;
            assert!(X25519Kem::decap(&private, None, &point).is_err());
            assert!(X25519Kem::encap(&point, None).is_err());
        }
    }
}
