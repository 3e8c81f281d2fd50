//! Pads the server's first encrypted record, whose size would show which certificate a client of
//! Encrypted Client Hello has asked for (RFC 9849, section 6.1.3).
//!
//! rustls has no setting for padding. But a TLS 1.3 record is its content, its type and then any
//! number of zeros, so a record of type zero whose content ends in the real type is a padded one.

use std::sync::LazyLock;

use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::cipher::{
    AeadKey, Iv, MessageDecrypter, MessageEncrypter, OutboundOpaqueMessage, OutboundPlainMessage,
    Tls13AeadAlgorithm, UnsupportedOperationError,
};
use rustls::{
    ConnectionTrafficSecrets, ContentType, Error, SupportedCipherSuite, Tls13CipherSuite,
};

use crate::client_hello::{HANDSHAKE, MAX_RECORD};
use crate::provider::crypto;
use crate::replay::Recording;

/// Returns the same suite, but padding whenever the current [`Recording`] asks for that.
pub(crate) fn padded(suite: SupportedCipherSuite) -> SupportedCipherSuite {
    static AEADS: LazyLock<Vec<PaddingAead>> = LazyLock::new(|| {
        crypto().cipher_suites.iter().filter_map(|suite| suite.tls13()).map(PaddingAead).collect()
    });
    static SUITES: LazyLock<Vec<Tls13CipherSuite>> = LazyLock::new(|| {
        let suite_of = |aead: &'static PaddingAead| Tls13CipherSuite {
            common: CipherSuiteCommon { ..aead.0.common },
            aead_alg: aead,
            ..*aead.0
        };
        AEADS.iter().map(suite_of).collect()
    });
    SUITES.iter().find(|own| own.common.suite == suite.suite()).map_or(suite, Into::into)
}

struct PaddingAead(&'static Tls13CipherSuite);

impl Tls13AeadAlgorithm for PaddingAead {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        let inner = self.0.aead_alg.encrypter(key, iv);
        match Recording::with_current(|recording| recording.longest_chain).flatten() {
            Some(longest_chain) => Box::new(PaddingEncrypter { inner, longest_chain }),
            None => inner,
        }
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        self.0.aead_alg.decrypter(key, iv)
    }

    fn key_len(&self) -> usize {
        self.0.aead_alg.key_len()
    }

    fn extract_keys(
        &self,
        key: AeadKey,
        iv: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        self.0.aead_alg.extract_keys(key, iv)
    }
}

struct PaddingEncrypter {
    inner: Box<dyn MessageEncrypter>,
    longest_chain: usize,
}

impl MessageEncrypter for PaddingEncrypter {
    fn encrypt(
        &mut self,
        record: OutboundPlainMessage<'_>,
        sequence: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let is_first = sequence == 0 && record.typ == ContentType::Handshake;
        let mut content = if is_first { record.payload.to_vec() } else { Vec::new() };
        let length = match content.len() {
            ..RESUMED_FLIGHT => RESUMED_FLIGHT,
            _ => (self.longest_chain + REST_OF_FLIGHT).min(MAX_RECORD),
        };
        if content.first() != Some(&ENCRYPTED_EXTENSIONS) || content.len() >= length {
            return self.inner.encrypt(record, sequence);
        }
        content.push(HANDSHAKE);
        content.resize(length, 0);
        let (typ, payload) = (ContentType::Unknown(0), content[..].into());
        self.inner.encrypt(OutboundPlainMessage { typ, payload, version: record.version }, sequence)
    }

    fn encrypted_payload_len(&self, payload_len: usize) -> usize {
        self.inner.encrypted_payload_len(payload_len)
    }
}

const ENCRYPTED_EXTENSIONS: u8 = 8;
/// A flight with no certificate still holds the ALPN protocol, which the inner hello hides too.
const RESUMED_FLIGHT: usize = 128;
/// The extensions, the signature of an RSA key of up to 4096 bits, and the Finished message.
const REST_OF_FLIGHT: usize = 768;
