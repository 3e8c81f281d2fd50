//! The cryptography that rustls is given.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{
    ActiveKeyExchange, CompletedKeyExchange, CryptoProvider, GetRandomFailed, SecureRandom,
    SupportedKxGroup,
};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{CipherSuite, Error, NamedGroup, ProtocolVersion};

use crate::padding::padded;
use crate::replay::{Recording, SharedExchange};

/// Returns the cryptography behind every TLS session.
pub fn crypto() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        // Seeding takes some 50 ms, which would otherwise be counted as the first handshake's.
        let _ = aws_lc_rs::rand::fill(&mut [0]);
        rustls::crypto::aws_lc_rs::default_provider().into()
    });
    PROVIDER.clone()
}

/// Returns the same, but with its random choices going through the current [`Recording`].
pub(crate) fn recorded_crypto() -> Arc<CryptoProvider> {
    static GROUPS: LazyLock<Vec<RecordedGroup>> =
        LazyLock::new(|| crypto().kx_groups.iter().copied().map(RecordedGroup).collect());

    let mut provider = CryptoProvider::clone(&crypto());
    provider.kx_groups = GROUPS.iter().map(|group| group as &dyn SupportedKxGroup).collect();
    provider.secure_random = &RecordedRandom;
    provider.cipher_suites = provider.cipher_suites.into_iter().map(padded).collect();
    // Browsers prefer this suite too. The other AES suite hashes with SHA-384, which makes a
    // handshake dearer.
    let preferred = CipherSuite::TLS13_AES_128_GCM_SHA256;
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != preferred);
    provider.into()
}

#[derive(Debug)]
struct RecordedRandom;

impl SecureRandom for RecordedRandom {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        aws_lc_rs::rand::fill(bytes).map_err(|_| GetRandomFailed)?;
        Recording::with_current(|recording| recording.note_draw(bytes));
        Ok(())
    }
}

#[derive(Debug)]
struct RecordedGroup(&'static dyn SupportedKxGroup);

impl SupportedKxGroup for RecordedGroup {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let recorded = Recording::with_current(|recording| recording.started_exchange.take());
        let exchange = match recorded.flatten() {
            Some(exchange) => exchange,
            None => SharedExchange::new(self.0.start()?),
        };
        Recording::with_current(|recording| {
            recording.started_exchange = recording.is_recording.then(|| exchange.clone());
        });
        Ok(Box::new(exchange))
    }

    fn start_and_complete(&self, peer: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let recorded = Recording::with_current(|recording| recording.completed_exchange.take());
        let exchange = match recorded.flatten() {
            Some(exchange) => exchange,
            None => self.0.start_and_complete(peer)?,
        };
        Recording::with_current(|recording| {
            recording.completed_exchange = recording.is_recording.then(|| CompletedKeyExchange {
                group: exchange.group,
                pub_key: exchange.pub_key.clone(),
                secret: exchange.secret.secret_bytes().into(),
            });
        });
        Ok(exchange)
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.0.name()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        let is_ruled_out = Recording::with_current(|recording| {
            recording.groups.as_ref().is_some_and(|groups| !groups.contains(&self.name()))
        });
        self.0.usable_for_version(version) && is_ruled_out != Some(true)
    }
}
