//! A store in a folder: a file a record, under a lock on the folder.

use std::convert::Infallible;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use oblique_service::{FileError, files};
use tokio::task::spawn_blocking;

use super::Expect;
use super::error::{MAX_STORE, StoreError};
use crate::records::Records;

#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(super) fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub(super) fn create(&self) -> Result<(), StoreError> {
        fs::create_dir_all(&self.0).map_err(|error| self.failed(error))
    }

    pub(super) async fn read(&self) -> Result<Records, StoreError> {
        let folder = self.clone();
        spawn_blocking(move || folder.read_blocking()).await?
    }

    pub(super) async fn write(
        &self,
        name: &str,
        text: Option<&str>,
        expect: Expect<'_>,
    ) -> Result<bool, StoreError> {
        let folder = self.clone();
        let path = self.0.join(format!("{name}.json"));
        let text = text.map(str::to_owned);
        let expected = match expect {
            Expect::Anything => None,
            Expect::Exactly(old) => Some(old.map(str::to_owned)),
        };
        let write = move || {
            let _lock = folder.lock(File::try_lock)?;
            files::sweep(&folder.0);
            if expected.is_some_and(|expected| read_record(&path) != expected) {
                return Ok(false);
            }
            match text {
                Some(text) => files::write_public(&path, text)?,
                None => remove_if_present(&path).map_err(FileError::at(&path))?,
            }
            Ok(true)
        };
        spawn_blocking(write).await?
    }

    /// Polling works on network file systems, where change notifications do not.
    pub(super) async fn watch(
        &self,
        mut listener: impl FnMut(&Records),
    ) -> Result<Infallible, StoreError> {
        loop {
            let modified = self.modified();
            listener(&self.read().await?);
            // A file that is overwritten in place does not touch its folder, so the wait is limited.
            for _ in 0..POLLS_BETWEEN_READS {
                tokio::time::sleep(POLL_PERIOD).await;
                if self.modified() != modified {
                    break;
                }
            }
        }
    }

    fn read_blocking(&self) -> Result<Records, StoreError> {
        let _lock = self.lock(File::try_lock_shared)?;
        let mut records = Records::new();
        let mut size = 0;
        for entry in fs::read_dir(&self.0).map_err(|error| self.failed(error))? {
            let path = entry.map_err(|error| self.failed(error))?.path();
            let file_name = path.file_name().and_then(|name| name.to_str());
            let Some(name) = file_name.and_then(|name| name.strip_suffix(".json")) else {
                continue;
            };
            let Some(text) = read_record(&path) else { continue };
            size += text.len();
            if size > MAX_STORE {
                return Err(StoreError::TooLarge);
            }
            records.insert(name.to_owned(), text);
        }
        Ok(records)
    }

    /// The standard library has no lock with a time limit, and a stopped process may hold this one.
    fn lock(&self, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File, StoreError> {
        let handle = File::open(&self.0).map_err(|error| self.failed(error))?;
        let started = Instant::now();
        loop {
            match try_lock(&handle) {
                Ok(()) => return Ok(handle),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err(error) => return Err(self.failed(error.into())),
            }
        }
    }

    fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.0).and_then(|folder| folder.modified()).ok()
    }

    fn failed(&self, error: io::Error) -> StoreError {
        StoreError::Folder(self.0.clone(), error)
    }
}

/// Returns `None` for anything that cannot be a record, such as a pipe or a huge file.
fn read_record(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    if !file.is_file() || file.len() > MAX_RECORD {
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// The same as etcd's limit on a request.
const MAX_RECORD: u64 = 1536 * 1024;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(100);
const POLLS_BETWEEN_READS: usize = 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_store_of_over_256_mib_is_refused() {
        let place = tempfile::tempdir().unwrap();
        for number in 0..257 {
            let file = File::create(place.path().join(format!("{number}.json"))).unwrap();
            file.set_len(1 << 20).unwrap();
        }
        assert!(matches!(Folder::new(place.path()).read().await, Err(StoreError::TooLarge)));
    }
}
