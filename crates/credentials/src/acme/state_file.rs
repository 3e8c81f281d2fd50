//! A file in the state folder whose contents are not lost when the disk refuses them.

use std::path::{Path, PathBuf};

use oblique_service::files::{self, Stored};
use oblique_service::{FileError, Status};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::error::AcmeError;

pub(super) struct StateFile {
    path: PathBuf,
    unsaved: Mutex<Option<Unsaved>>,
}

struct Unsaved {
    contents: Zeroizing<Vec<u8>>,
    error: String,
}

impl StateFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, unsaved: Mutex::default() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns what was last written, saved or not, or `None` if there is no file.
    pub(super) fn read(&self) -> Result<Option<Zeroizing<Vec<u8>>>, FileError> {
        if let Some(unsaved) = &*self.unsaved.lock() {
            return Ok(Some(unsaved.contents.clone()));
        }
        files::read(&self.path)
    }

    pub(super) fn load<T: Stored>(&self) -> Result<Option<T>, FileError> {
        self.read()?.map(|bytes| files::decode(&self.path, &bytes)).transpose()
    }

    pub(super) fn store(&self, value: &impl Stored) {
        match files::encode(&self.path, value) {
            Ok(contents) => self.write(contents),
            Err(error) => tracing::error!(%error, "cannot save a file for ACME"),
        }
    }

    /// Saves `contents`, or else keeps them for [`StateFile::retry`].
    pub(super) fn write(&self, contents: Zeroizing<Vec<u8>>) {
        let mut unsaved = self.unsaved.lock();
        let Err(error) = files::write_secret(&self.path, &contents) else { return *unsaved = None };
        if unsaved.is_none() {
            tracing::error!(%error, "cannot save a file for ACME; it is kept in memory meanwhile");
        }
        *unsaved = Some(Unsaved { contents, error: error.to_string() });
        AcmeError::File(error).count();
    }

    pub(super) fn retry(&self) {
        let mut unsaved = self.unsaved.lock();
        if let Some(Unsaved { contents, .. }) = &*unsaved
            && files::write_secret(&self.path, contents).is_ok()
        {
            tracing::info!(file = %self.path.display(), "saved a file that was kept in memory");
            *unsaved = None;
        }
    }

    pub(super) fn report(&self, status: &mut Status) {
        if let Some(Unsaved { error, .. }) = &*self.unsaved.lock() {
            status.warn(format_args!("a restart would lose what cannot be saved: {error}"));
        }
    }
}
