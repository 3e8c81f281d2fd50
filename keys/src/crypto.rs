//! Ed25519 signatures and HPKE wrapping, and bytes as they are stored.

use std::fmt;
use std::ops::Deref;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use hpke::aead::AesGcm256;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use oblique_service::Failure;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

/// Bytes that are stored in base64, erased when dropped, and never printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Blob(Zeroizing<Vec<u8>>);

impl Blob {
    pub(crate) fn random() -> Result<Self, Failure> {
        let mut seed = Self::from(vec![0; 32]);
        aws_lc_rs::rand::fill(&mut seed.0)?;
        Ok(seed)
    }

    /// The Ed25519 public key of this seed.
    pub(crate) fn verifying_key(&self) -> Result<Self, Failure> {
        Ok(Ed25519KeyPair::from_seed_unchecked(self)?.public_key().as_ref().to_vec().into())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Self, Failure> {
        Ok(Ed25519KeyPair::from_seed_unchecked(self)?.sign(message).as_ref().to_vec().into())
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &**self).verify(message, signature).is_ok()
    }

    /// The X25519 public key of this seed.
    pub(crate) fn wrapping_key(&self) -> Self {
        X25519::derive_keypair(self).1.to_bytes().to_vec().into()
    }

    /// Wraps `secret` under this public key. Unwrapping needs the same `context`.
    pub(crate) fn wrap(&self, secret: &[u8], context: &str) -> Result<Self, Failure> {
        let key = Deserializable::from_bytes(self)?;
        let (share, mut sender) =
            hpke::setup_sender::<AesGcm256, HkdfSha256, X25519>(&OpModeS::Base, &key, INFO)?;
        Ok([&share.to_bytes()[..], &sender.seal(secret, context.as_bytes())?].concat().into())
    }

    pub(crate) fn open(&self, wrapped: &[u8], context: &str) -> Result<Self, Failure> {
        let open = || {
            let (share, sealed) = wrapped.split_at_checked(32)?;
            let (key, share) =
                (X25519::derive_keypair(self).0, Deserializable::from_bytes(share).ok()?);
            let mut receiver = hpke::setup_receiver::<AesGcm256, HkdfSha256, X25519>(
                &OpModeR::Base,
                &key,
                &share,
                INFO,
            )
            .ok()?;
            receiver.open(sealed, context.as_bytes()).ok()
        };
        open().map(Self::from).ok_or_else(|| Failure::new("it is wrapped for another key"))
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<Zeroizing<Vec<u8>>> for Blob {
    fn from(bytes: Zeroizing<Vec<u8>>) -> Self {
        Self(bytes)
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(BASE64_STANDARD.encode(&**self)))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Zeroizing::new(String::deserialize(deserializer)?);
        BASE64_STANDARD
            .decode(&*text)
            .map(Self::from)
            .map_err(|_| serde::de::Error::custom("not base64"))
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> Vec<u8> {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref().to_vec()
}

const INFO: &[u8] = b"oblique key wrap v1";
