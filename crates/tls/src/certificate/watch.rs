//! One certificate and its key, which may be replaced while they are in use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use oblique_service::{Status, format_time, unix_time};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use serde::Serialize;

use super::source::{SigningSource, SourceError, file_version};
use crate::pem::{self, CertificateInfo, PemFileError};

/// One certificate and its key. The default has neither until [`CertificateWatch::set`] is called.
#[derive(Debug, Default)]
pub struct CertificateWatch {
    file: Option<WatchedFile>,
    current: ArcSwapOption<Loaded>,
}

#[derive(Debug)]
struct WatchedFile {
    path: PathBuf,
    source: Arc<dyn SigningSource>,
    /// The versions of the file and of the key when they were last read.
    last_read: Mutex<[u64; 2]>,
    /// Why that reading failed, if it did.
    last_error: Mutex<Option<String>>,
}

#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) pair: Arc<CertifiedKey>,
    pub(super) info: CertificateInfo,
    source: Arc<dyn SigningSource>,
}

impl CertificateWatch {
    /// Reads the chain at `path`, and checks that it is for the source's key.
    pub fn new(path: &Path, source: Arc<dyn SigningSource>) -> Result<Arc<Self>, CertificateError> {
        let last_read = Mutex::new([file_version(path), source.version()]);
        let file =
            WatchedFile { path: path.to_owned(), source, last_read, last_error: Mutex::default() };
        let current = ArcSwapOption::from_pointee(file.read()?);
        Ok(Arc::new(Self { file: Some(file), current }))
    }

    /// Serves `chain` from now on, if it is for the source's key.
    pub fn set(
        &self,
        chain: Vec<CertificateDer<'static>>,
        source: Arc<dyn SigningSource>,
    ) -> Result<(), CertificateError> {
        self.current.store(Some(Arc::new(Loaded::new(chain, source)?)));
        Ok(())
    }

    /// Returns what the certificate in use says.
    pub fn info(&self) -> Option<CertificateInfo> {
        self.current().map(|loaded| loaded.info.clone())
    }

    pub(super) fn current(&self) -> Option<Arc<Loaded>> {
        self.current.load_full()
    }

    pub(super) fn defers_signing(&self) -> bool {
        self.current.load().as_ref().is_some_and(|loaded| loaded.source.defers_signing())
    }

    /// Reads the file again if it or the key has changed. A bad pair leaves the old one in use.
    pub(super) fn refresh(&self) {
        let Some(file) = &self.file else { return };
        let versions = [file_version(&file.path), file.source.version()];
        if std::mem::replace(&mut *file.last_read.lock(), versions) == versions {
            return;
        }
        match file.read() {
            Ok(loaded) => {
                self.current.store(Some(Arc::new(loaded)));
                *file.last_error.lock() = None;
                tracing::info!(file = %file.path.display(), "loaded a new certificate");
            }
            Err(error) => {
                *file.last_error.lock() = Some(error.to_string());
                tracing::warn!(%error, "keeping the old certificate");
            }
        }
    }

    pub(super) fn report(&self, is_main: bool, status: &mut Status) {
        let Some(loaded) = self.current() else {
            return status.not_ready("there is no certificate yet");
        };
        let Loaded { info, source, .. } = &*loaded;
        let addresses = info.addresses.iter().map(ToString::to_string);
        let names = info.names.iter().cloned().chain(addresses).collect::<Vec<_>>().join(", ");
        let expires = format_time(info.not_after);
        let key = source.describe();
        status.push(
            "certificates",
            format_args!("{names}; expires {expires}; key in {key}"),
            StatusEntry { names: &info.names, expires: &expires, key: &key },
        );

        if info.not_after < unix_time() {
            let message = format!("the certificate for {names} expired at {expires}");
            // Every machine has the same extra certificates, so moving clients away cannot help.
            if is_main { status.not_ready(message) } else { status.warn(message) }
        }
        if let Some(problem) = source.problem(&info.public_key) {
            status.not_ready(format_args!("handshakes for {names} cannot be signed: {problem}"));
        }
        if let Some(error) = self.file.as_ref().and_then(|file| file.last_error.lock().clone()) {
            status.warn(format_args!("the old certificate is still in use: {error}"));
        }
    }
}

impl WatchedFile {
    fn read(&self) -> Result<Loaded, CertificateError> {
        let chain = pem::certificates(&self.path)?;
        let loaded = Loaded::new(chain, self.source.clone())
            .map_err(|error| CertificateError::InFile(self.path.clone(), error.into()))?;
        if loaded.info.not_after < unix_time() {
            tracing::warn!(file = %self.path.display(), "the certificate has expired");
        }
        Ok(loaded)
    }
}

impl Loaded {
    fn new(
        chain: Vec<CertificateDer<'static>>,
        source: Arc<dyn SigningSource>,
    ) -> Result<Self, CertificateError> {
        let leaf = chain.first().ok_or(pem::PemError::NoCertificate)?;
        let info = CertificateInfo::parse(leaf)?;
        let key = source.load(&info.public_key).map_err(CertificateError::Key)?;
        let pair = CertifiedKey::new(chain, key);
        match pair.keys_match() {
            Ok(()) => Ok(Self { pair: Arc::new(pair), info, source }),
            Err(rustls::Error::InconsistentKeys(_)) => Err(CertificateError::WrongKey),
            Err(error) => Err(CertificateError::Unusable(error)),
        }
    }
}

/// Why a certificate cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    /// The certificate's file cannot be read.
    #[error(transparent)]
    File(#[from] PemFileError),
    /// The certificate is damaged.
    #[error(transparent)]
    Pem(#[from] pem::PemError),
    /// The source has no key to give.
    #[error("{0}")]
    Key(SourceError),
    /// The source gave the key of another certificate.
    #[error("the certificate is not for this private key")]
    WrongKey,
    /// rustls cannot use the certificate.
    #[error(transparent)]
    Unusable(rustls::Error),
    /// One of the other errors, for the certificate in that file.
    #[error("{}: {}", .0.display(), .1)]
    InFile(PathBuf, Box<Self>),
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    names: &'a [String],
    expires: &'a str,
    key: &'a str,
}
