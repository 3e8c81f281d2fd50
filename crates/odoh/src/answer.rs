//! The answer's half of an exchange, keyed from the query's HPKE context.

use std::fmt;

use aws_lc_rs::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::{hkdf, hmac, rand};
use hpke::HpkeError;
use zeroize::Zeroizing;

use crate::framing::{ANSWER, Envelope, Reader, TAG_LEN, put_field, put_len};
use crate::padding::{LENGTHS_LEN, dns_of, padded_answer_len, put_plaintext};
use crate::suite::Cipher;
use crate::{Error, Protocol, Suite};

/// What a client keeps of a query in order to read its answer.
#[derive(Debug)]
pub struct AnswerOpener(pub(crate) Session);

impl AnswerOpener {
    /// Returns what a sealed answer holds: a DNS message, or for OHTTP a binary HTTP response.
    pub fn open(&self, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        match self.0.protocol {
            Protocol::Odoh => self.open_odoh(sealed),
            Protocol::Ohttp => self.open_ohttp(sealed),
        }
    }

    fn open_ohttp(&self, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let parts = sealed.split_at_checked(self.0.key_len());
        let (answer_nonce, ciphertext) = parts.ok_or(Error::MalformedOhttp("response"))?;
        let (key, nonce) = self.0.answer_key(answer_nonce)?;
        let mut buffer = ciphertext.to_vec();
        let opened = key.open_in_place(nonce, Aad::empty(), &mut buffer);
        let len = opened.map_err(|_| Error::Decryption)?.len();
        buffer.truncate(len);
        Ok(buffer)
    }

    fn open_odoh(&self, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let envelope = Envelope::parse(ANSWER, sealed)?;
        if envelope.label.len() != self.0.key_len() {
            return Err(Error::Malformed("answer nonce"));
        }
        let (key, nonce) = self.0.answer_key(&envelope.head[1..])?;
        let mut buffer = envelope.body.to_vec();
        let plaintext = key
            .open_in_place(nonce, Aad::from(envelope.head), &mut buffer)
            .map_err(|_| Error::Decryption)?;
        let len = dns_of(plaintext)?.len();
        // The DNS message follows its two-byte length.
        buffer.copy_within(2..2 + len, 0);
        buffer.truncate(len);
        Ok(buffer)
    }
}

/// Both ends hold the same secret, so a target's key also opens a recorded answer.
impl From<AnswerSealer> for AnswerOpener {
    fn from(sealer: AnswerSealer) -> Self {
        Self(sealer.0)
    }
}

/// What a target keeps of a query in order to answer it, once.
#[derive(Debug)]
pub struct AnswerSealer(pub(crate) Session);

impl AnswerSealer {
    /// Returns the protocol in which the query came.
    pub fn protocol(&self) -> Protocol {
        self.0.protocol
    }

    /// Returns what was asked: a DNS message, or for OHTTP a binary HTTP request.
    pub fn query(&self) -> Result<&[u8], Error> {
        self.0.query()
    }

    /// Encodes it, so that another process can answer. The bytes tell nothing of the key or of any other query.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut head = vec![self.0.protocol as u8, self.0.cipher as u8];
        put_field(&mut head, &self.0.share);
        Zeroizing::new([&head, &self.0.secret[..], &self.0.query_plaintext].concat())
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let malformed = || Error::Malformed("session");
        let mut reader = Reader::new(bytes, "session");
        let ids = reader.take(2)?;
        let share = reader.field()?.to_vec();
        let (secret, query_plaintext) = reader.rest().split_first_chunk().ok_or_else(malformed)?;
        let mut ciphers = Suite::all().map(|suite| suite.cipher);
        Ok(Self(Session {
            protocol: *Protocol::ALL.get(usize::from(ids[0])).ok_or_else(malformed)?,
            cipher: ciphers.find(|cipher| *cipher as u8 == ids[1]).ok_or_else(malformed)?,
            share,
            secret: Zeroizing::new(*secret),
            query_plaintext: query_plaintext.to_vec().into(),
        }))
    }

    /// Seals an answer.
    ///
    /// For OHTTP, the answer is a response from [`binary_http`](crate::binary_http). For ODoH it is
    /// a DNS message of at most [`MAX_ANSWER_LEN`](crate::MAX_ANSWER_LEN) bytes, which is padded here
    /// to a multiple of 468.
    pub fn seal(self, answer: &[u8]) -> Result<Vec<u8>, Error> {
        let answer_nonce = &mut [0; MAX_KEY_LEN][..self.0.key_len()];
        rand::fill(answer_nonce)?;
        match self.protocol() {
            Protocol::Odoh => self.seal_odoh(answer_nonce, answer),
            Protocol::Ohttp => self.seal_ohttp(answer_nonce, answer),
        }
    }

    fn seal_ohttp(self, answer_nonce: &[u8], response: &[u8]) -> Result<Vec<u8>, Error> {
        let (key, nonce) = self.0.answer_key(answer_nonce)?;
        let mut message = Vec::with_capacity(answer_nonce.len() + response.len() + TAG_LEN);
        message.extend_from_slice(answer_nonce);
        message.extend_from_slice(response);
        let plaintext = &mut message[answer_nonce.len()..];
        let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), plaintext)?;
        message.extend_from_slice(tag.as_ref());
        Ok(message)
    }

    fn seal_odoh(self, answer_nonce: &[u8], dns: &[u8]) -> Result<Vec<u8>, Error> {
        let padded_len = padded_answer_len(dns.len())?;
        let body_len = LENGTHS_LEN + padded_len + TAG_LEN;
        let mut message = Envelope::start(ANSWER, answer_nonce, body_len);
        let head_len = message.len();
        let (key, nonce) = self.0.answer_key(&message[1..])?;
        put_len(&mut message, body_len);
        put_plaintext(&mut message, dns, padded_len);
        let (head, rest) = message.split_at_mut(head_len);
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(head), &mut rest[2..])?;
        message.extend_from_slice(tag.as_ref());
        Ok(message)
    }
}

/// What both ends know once a query has been opened.
pub(crate) struct Session {
    protocol: Protocol,
    cipher: Cipher,
    /// The client's key share. It is left empty where the answer does not depend on it.
    share: Vec<u8>,
    secret: Zeroizing<[u8; MAX_KEY_LEN]>,
    query_plaintext: Zeroizing<Vec<u8>>,
}

impl Session {
    pub(crate) fn new(
        protocol: Protocol,
        suite: Suite,
        share: &[u8],
        query_plaintext: Vec<u8>,
        export: impl FnOnce(&[u8], &mut [u8]) -> Result<(), HpkeError>,
    ) -> Result<Self, Error> {
        let (label, share): (&[u8], _) = match protocol {
            Protocol::Odoh => (b"odoh response", Vec::new()),
            Protocol::Ohttp => (b"message/bhttp response", share.to_vec()),
        };
        let mut session = Self {
            protocol,
            cipher: suite.cipher,
            share,
            secret: Zeroizing::default(),
            query_plaintext: Zeroizing::new(query_plaintext),
        };
        let len = session.key_len();
        export(label, &mut session.secret[..len]).map_err(|_| Error::Library)?;
        Ok(session)
    }

    pub(crate) fn query(&self) -> Result<&[u8], Error> {
        match self.protocol {
            Protocol::Odoh => dns_of(&self.query_plaintext),
            Protocol::Ohttp => Ok(&self.query_plaintext),
        }
    }

    /// This is also the length of an answer's nonce, since no cipher's nonce is longer than its key.
    fn key_len(&self) -> usize {
        self.cipher.algorithm().key_len()
    }

    /// Derives the key and nonce of an answer (RFC 9230, section 6.2; RFC 9458, section 4.4). For
    /// ODoH, `answer_nonce` includes its length.
    fn answer_key(&self, answer_nonce: &[u8]) -> Result<(LessSafeKey, Nonce), Error> {
        let (salt_start, key_label, nonce_label): (&[u8], &[u8], &[u8]) = match self.protocol {
            Protocol::Odoh => (&self.query_plaintext, b"odoh key", b"odoh nonce"),
            Protocol::Ohttp => (&self.share, b"key", b"nonce"),
        };
        let salt = [salt_start, answer_nonce].concat();
        let prk = extract(&salt, &self.secret[..self.key_len()]);
        let key = UnboundKey::from(prk.expand(&[key_label], self.cipher.algorithm())?);
        let nonce = expand::<NONCE_LEN>(&prk, nonce_label)?;
        Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce)))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

/// HKDF-Extract. The library's `Salt::extract` would repeat it for every expansion.
pub(crate) fn extract(salt: &[u8], secret: &[u8]) -> hkdf::Prk {
    let prk = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, salt), secret);
    hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, prk.as_ref())
}

pub(crate) fn expand<const N: usize>(prk: &hkdf::Prk, info: &[u8]) -> Result<[u8; N], Error> {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut out = [0; N];
    prk.expand(&[info], Length(N))?.fill(&mut out)?;
    Ok(out)
}

const MAX_KEY_LEN: usize = 32;
