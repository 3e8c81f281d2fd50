//! The certificates that listeners show, chosen by the name that the client asks for.
//!
//! [`Certificates`] holds one [`CertificateWatch`] for each certificate. A watch pairs the chain
//! with a [`SigningSource`], which stands for the private key wherever that is kept.

mod source;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use oblique_service::metrics::{IntGauge, gauge};
use oblique_service::{Shutdown, Status};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::ACME_PROTOCOL;
pub use source::{KeyFile, KeyInMemory, SigningSource, SourceError};
pub use watch::{CertificateError, CertificateWatch};

/// The certificates that listeners show. The first is the main one, for names that none has.
#[derive(Debug, Default)]
pub struct Certificates {
    watches: ArcSwap<Vec<Arc<CertificateWatch>>>,
    acme_challenges: ArcSwap<HashMap<String, Arc<CertifiedKey>>>,
}

impl Certificates {
    /// Makes an empty set, and looks every second for changes to the files of those put in it.
    pub fn start(shutdown: &Shutdown) -> Arc<Self> {
        let certificates = Arc::<Self>::default();
        shutdown.spawn_background(certificates.clone().keep_refreshing());
        certificates
    }

    /// Shows these certificates from now on.
    pub fn replace(&self, watches: Vec<Arc<CertificateWatch>>) {
        self.watches.store(watches.into());
        self.export_expiry();
    }

    /// Returns the main certificate.
    pub fn main(&self) -> Option<Arc<CertificateWatch>> {
        self.watches.load().first().cloned()
    }

    /// Sets what to show, by name, to an ACME server that validates this one (RFC 8737).
    pub fn set_acme_challenges(&self, challenges: HashMap<String, Arc<CertifiedKey>>) {
        self.acme_challenges.store(challenges.into());
    }

    /// Describes each certificate, and whatever keeps one from serving.
    pub fn report(&self, status: &mut Status) {
        for (index, watch) in self.watches.load().iter().enumerate() {
            watch.report(index == 0, status);
        }
    }

    /// Returns whether a handshake may have to wait for its signature.
    pub(crate) fn may_sign_elsewhere(&self) -> bool {
        self.watches.load().iter().any(|watch| watch.defers_signing())
    }

    /// Returns how many bytes the longest chain takes in a handshake.
    pub(crate) fn longest_chain(&self) -> usize {
        const ENTRY_OVERHEAD: usize = 5;
        let watches = self.watches.load();
        let lengths = watches
            .iter()
            .filter_map(|watch| watch.current())
            .map(|loaded| loaded.pair.cert.iter().map(|entry| entry.len() + ENTRY_OVERHEAD).sum());
        lengths.max().unwrap_or(0)
    }

    async fn keep_refreshing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            for watch in self.watches.load().iter() {
                watch.refresh();
            }
            self.export_expiry();
        }
    }

    fn export_expiry(&self) {
        let watches = self.watches.load();
        let all = watches.iter().map(|watch| watch.info().unwrap_or_default());
        let soonest = all.min_by_key(|info| info.not_after).unwrap_or_default();
        EXPIRY.set(soonest.not_after as i64);
        LIFETIME.set(soonest.not_after.saturating_sub(soonest.not_before) as i64);
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        if hello.alpn().into_iter().flatten().any(|protocol| protocol == ACME_PROTOCOL) {
            return self.acme_challenges.load().get(name).cloned();
        }

        // An exact name beats a wildcard, which beats no match. The first of equals wins.
        let watches = self.watches.load();
        let best = watches.iter().filter_map(|watch| watch.current()).min_by_key(|loaded| {
            let is_exact = loaded.info.names.iter().any(|own| own == name);
            (!is_exact, !loaded.info.covers(name))
        });
        best.map(|loaded| loaded.pair.clone())
    }
}

const REFRESH_PERIOD: Duration = Duration::from_secs(1);

static EXPIRY: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge(
        "oblique_certificate_expiry_timestamp_seconds",
        "When the first of the certificates in use expires; zero while one is awaited.",
    )
});

static LIFETIME: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("oblique_certificate_lifetime_seconds", "For how long that certificate was issued.")
});
