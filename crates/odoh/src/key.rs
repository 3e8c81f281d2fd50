//! A target's keys, and the queries sealed to them.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use hpke::aead::{Aead, AesGcm128, AesGcm256, ChaCha20Poly1305};
use hpke::kdf::HkdfSha256;
use hpke::kem::XWing;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};

use crate::answer::{Session, expand, extract};
use crate::framing::{Envelope, QUERY, TAG_LEN, put_field, put_len};
use crate::padding::{LENGTHS_LEN, padded_query_len, put_plaintext};
use crate::suite::{Cipher, Exchange};
use crate::x25519::{Point, Scalar, X25519Kem};
use crate::{AnswerOpener, AnswerSealer, Error, Protocol, Suite};

/// Calls a function that is generic over a KEM and an AEAD, with the AEAD chosen at run time.
macro_rules! with_cipher {
    ($cipher:expr, $function:ident::<$kem:ty>($($argument:expr),*)) => {
        match $cipher {
            Cipher::Aes128Gcm => $function::<$kem, AesGcm128>($($argument),*),
            Cipher::Aes256Gcm => $function::<$kem, AesGcm256>($($argument),*),
            Cipher::ChaCha20Poly1305 => $function::<$kem, ChaCha20Poly1305>($($argument),*),
        }
    };
}

/// One entry of a target's key list.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey {
    protocol: Protocol,
    suite: Suite,
    id: Vec<u8>,
    pub(crate) material: PublicMaterial,
}

impl PublicKey {
    pub(crate) fn for_odoh(suite: Suite, material: PublicMaterial) -> Result<Self, Error> {
        let prk = extract(&[], &material.odoh_config(suite));
        let id = expand::<32>(&prk, b"odoh key id")?.into();
        Ok(Self { protocol: Protocol::Odoh, suite, id, material })
    }

    pub(crate) fn for_ohttp(number: u8, suite: Suite, material: PublicMaterial) -> Self {
        // The id is the header of a request: the key's number, and then its suite.
        let id = [&[number], suite.ids().map(u16::to_be_bytes).as_flattened()].concat();
        Self { protocol: Protocol::Ohttp, suite, id, material }
    }

    /// Returns the protocol that this key is for.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Returns the suite that queries to this key use.
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// Returns the identifier that queries to this key carry.
    pub fn key_id(&self) -> &[u8] {
        &self.id
    }

    /// Seals a query under a fresh ephemeral key.
    ///
    /// For OHTTP, the query is a request from [`binary_http`](crate::binary_http). For ODoH it is a
    /// DNS message, which is padded here to a multiple of 128 bytes; with X25519, one of up to 422
    /// bytes is padded no further and stays under 512 sealed.
    pub fn seal(&self, query: &[u8]) -> Result<(Vec<u8>, AnswerOpener), Error> {
        let cipher = self.suite.cipher;
        match &self.material {
            PublicMaterial::X25519(key) => {
                with_cipher!(cipher, seal::<X25519Kem>(self, key, query))
            }
            PublicMaterial::XWing(key) => with_cipher!(cipher, seal::<XWing>(self, key, query)),
        }
    }

    fn hpke_info(&self) -> Cow<'static, [u8]> {
        match self.protocol {
            Protocol::Odoh => b"odoh query".into(),
            Protocol::Ohttp => [b"message/bhttp request\0", &self.id[..]].concat().into(),
        }
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({}, ", self.suite)?;
        self.id.iter().try_for_each(|b| write!(f, "{b:02x}"))?;
        f.write_str(")")
    }
}

/// A target's key. It is erased when dropped.
pub struct PrivateKey {
    pub(crate) public: PublicKey,
    pub(crate) material: PrivateMaterial,
}

impl PrivateKey {
    /// Makes the key that a secret seed of at least 32 bytes stands for (HPKE's DeriveKeyPair).
    pub fn derive(protocol: Protocol, suite: Suite, seed: &[u8]) -> Result<Self, Error> {
        if seed.len() < MIN_SEED_LEN {
            return Err(Error::ShortSeed(seed.len()));
        }
        let (material, public) = match suite.exchange {
            Exchange::X25519 => {
                let (private, public) = X25519Kem::derive_keypair(seed);
                (PrivateMaterial::X25519(private), PublicMaterial::X25519(public))
            }
            Exchange::XWing => {
                let (private, public) = XWing::derive_keypair(seed);
                (PrivateMaterial::XWing(Box::new(private)), PublicMaterial::XWing(Arc::new(public)))
            }
        };
        let public = match protocol {
            Protocol::Odoh => PublicKey::for_odoh(suite, public)?,
            // Every machine of a fleet must arrive at the same number, so the key decides it.
            Protocol::Ohttp => PublicKey::for_ohttp(public.to_bytes()[0], suite, public),
        };
        Ok(Self { public, material })
    }

    /// Returns the public key, which is the half to publish.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// Opens a sealed query. The result tells what was asked, and seals the answer.
    pub fn open(&self, sealed: &[u8]) -> Result<AnswerSealer, Error> {
        let public = &self.public;
        let Envelope { head: associated_data, label: id, body } =
            public.protocol.split_query(sealed)?;
        if id != public.id {
            return Err(Error::UnknownKey);
        }
        let cipher = public.suite.cipher;
        let session = match &self.material {
            PrivateMaterial::X25519(key) => {
                with_cipher!(cipher, open::<X25519Kem>(public, key, body, associated_data))
            }
            PrivateMaterial::XWing(key) => {
                with_cipher!(cipher, open::<XWing>(public, key, body, associated_data))
            }
        }?;
        // Bad padding is refused here, like any other damage.
        session.query()?;
        Ok(AnswerSealer(session))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateKey").field("public", &self.public).finish_non_exhaustive()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum PublicMaterial {
    X25519(Point),
    XWing(Arc<<XWing as Kem>::PublicKey>),
}

impl PublicMaterial {
    pub(crate) fn from_bytes(exchange: Exchange, bytes: &[u8]) -> Result<Self, Error> {
        let material = match exchange {
            Exchange::X25519 => Point::from_bytes(bytes).map(Self::X25519),
            Exchange::XWing => Deserializable::from_bytes(bytes).map(Arc::new).map(Self::XWing),
        };
        material.map_err(|_| Error::Malformed("key"))
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::X25519(key) => key.to_bytes().to_vec(),
            Self::XWing(key) => key.to_bytes().to_vec(),
        }
    }

    /// Encodes the `ObliviousDoHConfigContents`, from which the key id is derived.
    pub(crate) fn odoh_config(&self, suite: Suite) -> Vec<u8> {
        let mut contents = suite.ids().map(u16::to_be_bytes).concat();
        put_field(&mut contents, &self.to_bytes());
        contents
    }
}

pub(crate) enum PrivateMaterial {
    X25519(Scalar),
    XWing(Box<<XWing as Kem>::PrivateKey>),
}

fn seal<K: Kem, A: Aead>(
    public: &PublicKey,
    key: &K::PublicKey,
    query: &[u8],
) -> Result<(Vec<u8>, AnswerOpener), Error> {
    let (share, mut context) =
        hpke::setup_sender::<A, HkdfSha256, K>(&OpModeS::Base, key, &public.hpke_info())
            .map_err(|_| Error::WeakKey)?;
    let share = share.to_bytes();
    let (mut message, plaintext, ciphertext) = match public.protocol {
        Protocol::Odoh => {
            let padded_len = padded_query_len(query.len(), share.len())?;
            let mut plaintext = Vec::with_capacity(LENGTHS_LEN + padded_len);
            put_plaintext(&mut plaintext, query, padded_len);
            let body_len = share.len() + plaintext.len() + TAG_LEN;
            let mut head = Envelope::start(QUERY, &public.id, body_len);
            let ciphertext = context.seal(&plaintext, &head);
            put_len(&mut head, body_len);
            (head, plaintext, ciphertext)
        }
        Protocol::Ohttp => (public.id.clone(), query.to_vec(), context.seal(query, &[])),
    };
    message.extend_from_slice(&share);
    message.extend_from_slice(&ciphertext.map_err(|_| Error::Library)?);

    let session = Session::new(public.protocol, public.suite, &share, plaintext, |label, out| {
        context.export(label, out)
    })?;
    Ok((message, AnswerOpener(session)))
}

/// `body` is the key share and the ciphertext.
fn open<K: Kem, A: Aead>(
    public: &PublicKey,
    key: &K::PrivateKey,
    body: &[u8],
    associated_data: &[u8],
) -> Result<Session, Error> {
    let (share, ciphertext) =
        body.split_at_checked(K::EncappedKey::size()).ok_or(Error::Malformed("message"))?;
    let encapped = K::EncappedKey::from_bytes(share).map_err(|_| Error::Decryption)?;
    let mut context = hpke::setup_receiver::<A, HkdfSha256, K>(
        &OpModeR::Base,
        key,
        &encapped,
        &public.hpke_info(),
    )
    .map_err(|_| Error::Decryption)?;
    let plaintext = context.open(ciphertext, associated_data).map_err(|_| Error::Decryption)?;
    Session::new(public.protocol, public.suite, share, plaintext, |label, out| {
        context.export(label, out)
    })
}

const MIN_SEED_LEN: usize = 32;
