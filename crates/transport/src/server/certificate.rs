//! A certificate and its key, reloaded when they change.

use std::fmt::Debug;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use oblique_service::config::ConfigPath;
use oblique_service::metrics::{IntGauge, gauges};
use oblique_service::{Context, Failure, Shutdown};
use rustls::pki_types::CertificateDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};
use serde::Deserialize;

use crate::{crypto, pem};

/// The `[tls]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CertificateFiles {
    /// The PEM certificate chain, the server's own first.
    pub certificate: Option<ConfigPath>,
    /// Its PEM private key.
    pub key: Option<ConfigPath>,
}

impl CertificateFiles {
    /// Puts the files given as flags in place of the config's.
    pub fn apply(&mut self, certificate: Option<&PathBuf>, key: Option<&PathBuf>) {
        self.certificate = certificate.cloned().map(ConfigPath).or(self.certificate.take());
        self.key = key.cloned().map(ConfigPath).or(self.key.take());
    }

    /// The certificate's path, which must be set.
    pub fn certificate(&self) -> Result<&Path, Failure> {
        let missing =
            || Failure::usage("no certificate: give --certificate, or set it under [tls]");
        self.certificate.as_deref().ok_or_else(missing)
    }

    /// Reads and checks both files.
    pub fn load(&self) -> Result<Arc<CertificateWatch>, Failure> {
        let certificate = self.certificate()?;
        let missing = || Failure::usage("no private key: give --key, or set it under [tls]");
        let key = KeyFile(self.key.as_deref().ok_or_else(missing)?.to_owned());
        CertificateWatch::new(certificate, Arc::new(key))
    }
}

/// Where a certificate's private key is.
pub trait SigningSource: Debug + Send + Sync + 'static {
    /// The key for that certificate, as it is now.
    fn load(&self, certificate: &CertificateDer<'_>) -> Result<Arc<dyn SigningKey>, Failure>;
    /// A value that changes when the key does.
    fn version(&self) -> u64;
    /// Whether a signature may have to wait for another process.
    fn may_block(&self) -> bool;
}

#[derive(Debug)]
struct KeyFile(PathBuf);

impl SigningSource for KeyFile {
    fn load(&self, _: &CertificateDer<'_>) -> Result<Arc<dyn SigningKey>, Failure> {
        let key = pem::private_key(&self.0)?;
        crypto().key_provider.load_private_key(key.clone_key()).context(self.0.display())
    }

    fn version(&self) -> u64 {
        file_version(&self.0)
    }

    fn may_block(&self) -> bool {
        false
    }
}

/// The certificate that listeners show.
#[derive(Debug)]
pub struct CertificateWatch {
    path: PathBuf,
    source: Arc<dyn SigningSource>,
    first_version: [u64; 2],
    current: ArcSwap<CertifiedKey>,
}

impl CertificateWatch {
    /// Reads the chain at `path`, and checks that it is for the source's key.
    pub fn new(path: &Path, source: Arc<dyn SigningSource>) -> Result<Arc<Self>, Failure> {
        let first_version = [file_version(path), source.version()];
        let current = ArcSwap::from_pointee(load(path, &*source)?);
        Ok(Arc::new(Self { path: path.to_owned(), source, first_version, current }))
    }

    /// Looks for changes every second. A bad pair is logged, and the old one stays.
    pub fn keep_fresh(self: &Arc<Self>, shutdown: &Shutdown) {
        let watch = self.clone();
        shutdown.spawn_chore(async move {
            let mut tried = watch.first_version;
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let version = [file_version(&watch.path), watch.source.version()];
                if std::mem::replace(&mut tried, version) == version {
                    continue;
                }
                match load(&watch.path, &*watch.source) {
                    Ok(pair) => {
                        watch.current.store(pair.into());
                        tracing::info!(file = %watch.path.display(), "loaded a new certificate");
                    }
                    Err(error) => tracing::warn!(%error, "keeping the old certificate"),
                }
            }
        });
    }

    pub(super) fn signing_may_block(&self) -> bool {
        self.source.may_block()
    }
}

impl ResolvesServerCert for CertificateWatch {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}

fn load(path: &Path, source: &dyn SigningSource) -> Result<CertifiedKey, Failure> {
    let chain = pem::certificates(path)?;
    let key = source.load(&chain[0])?;
    let pair = CertifiedKey::new(chain, key);
    pair.keys_match()
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Failure::new("the certificate is not for this private key")
            }
            other => other.into(),
        })
        .context(path.display())?;
    let expiry = pem::expiry(&pair.cert[0]).unwrap_or(0);
    if expiry < oblique_service::unix_time() as i64 {
        tracing::warn!(file = %path.display(), "the certificate has expired");
    }
    EXPIRY.set(expiry);
    Ok(pair)
}

fn file_version(path: &Path) -> u64 {
    let Ok(file) = std::fs::metadata(path) else { return 0 };
    let parts = [file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64];
    parts.into_iter().fold(1, |version: u64, part| version.wrapping_mul(1_000_003) ^ part)
}

static EXPIRY: LazyLock<IntGauge> = LazyLock::new(|| {
    let name = "oblique_certificate_expiry_timestamp_seconds";
    gauges(name, "When the certificate in use expires.", &[]).with_label_values::<&str>(&[])
});
