//! The one way to store a file.
//!
//! A type that is [`Stored`] goes to disk with [`store`] and comes back with [`load`]. A file that
//! cannot be read is an error, and never passes for a missing one. A later release's file is never
//! replaced. Every write goes through a [`Draft`], so a crash or a full disk leaves the old file.

mod draft;

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::lines::decoded;
pub use draft::{Draft, sweep};

/// The contents of a JSON file. The `version` field is added and checked here, not by the type.
pub trait Stored: Serialize + DeserializeOwned {
    /// The version of the format.
    const VERSION: u32 = 1;
    /// The file's permissions.
    const MODE: u32 = SECRET;
}

/// Reads a file, or returns `None` if there is none.
pub fn load<T: Stored>(path: &Path) -> Result<Option<T>, FileError> {
    read(path)?.map(|bytes| decode(path, &bytes)).transpose()
}

/// Reads a file that must exist.
pub fn load_existing<T: Stored>(path: &Path) -> Result<T, FileError> {
    decode(path, &Zeroizing::new(fs::read(path).map_err(FileError::at(path))?))
}

/// Replaces a file, and makes its folder if need be.
pub fn store<T: Stored>(path: &Path, value: &T) -> Result<(), FileError> {
    write_state(path, &encode(path, value)?, T::MODE)
}

/// Changes what the file holds now, which another process may have written.
pub fn update<T: Stored + Default>(
    path: &Path,
    change: impl FnOnce(&mut T),
) -> Result<(), FileError> {
    let mut value = load(path)?.unwrap_or_default();
    change(&mut value);
    store(path, &value)
}

/// Returns a file's bytes, or `None` if there is no file.
pub fn read(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>, FileError> {
    match fs::read(path).map_err(|error| (error.kind(), error)) {
        Ok(bytes) => Ok(Some(bytes.into())),
        Err((ErrorKind::NotFound | ErrorKind::NotADirectory, _)) => Ok(None),
        Err((_, error)) => Err(FileError::Io(path.to_owned(), error)),
    }
}

/// Reads a file of the system's, such as `resolv.conf`. It counts as empty if it cannot be read, and
/// its comments may be in any encoding.
pub fn read_lossily(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Reads a text file that holds a secret, and leaves no copy of it behind.
pub fn read_secret_text(path: &Path) -> Result<Zeroizing<String>, FileError> {
    let bytes = Zeroizing::new(fs::read(path).map_err(FileError::at(path))?);
    // A buffer that grew would leave its old contents behind, and a bad byte becomes three.
    let mut text = Zeroizing::new(String::with_capacity(3 * bytes.len() + 32));
    decoded(&bytes[..]).read_to_string(&mut text).map_err(FileError::at(path))?;
    Ok(text)
}

/// Replaces a file with one of mode 0600, and makes its folder if need be.
pub fn write_secret(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), FileError> {
    write_state(path, contents.as_ref(), SECRET)
}

/// Replaces a file that the user has named, whatever it holds, with one that anybody may read.
pub fn write_public(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), FileError> {
    // Renaming over a device such as /dev/stdout would destroy it.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, contents).map_err(FileError::at(path));
    }
    replace(path, contents.as_ref(), PUBLIC)
}

/// Makes a folder, and any missing parents, that only this user may enter.
pub fn create_private_folder(path: &Path) -> Result<(), FileError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(FileError::at(path))
}

/// Returns what [`store`] would write to `path`, for a caller that encrypts it or writes it later.
pub fn encode<T: Stored>(path: &Path, value: &T) -> Result<Zeroizing<Vec<u8>>, FileError> {
    // A buffer that grew would leave its old contents behind, so this one starts large.
    let mut bytes = Zeroizing::new(Vec::with_capacity(256 * 1024));
    serde_json::to_writer_pretty(&mut *bytes, &WithVersion { version: T::VERSION, value })
        .map_err(|error| FileError::Io(path.to_owned(), error.into()))?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// Undoes [`encode`].
pub fn decode<T: Stored>(path: &Path, bytes: &[u8]) -> Result<T, FileError> {
    from_versioned_json(bytes, T::VERSION).map_err(|why| FileError::Format(path.to_owned(), why))
}

/// Reads a JSON object whose `version` field must be `expected`.
pub fn from_versioned_json<T: DeserializeOwned>(
    bytes: &[u8],
    expected: u32,
) -> Result<T, FormatError> {
    match parse(bytes)? {
        Version { version } if version == expected => parse(bytes),
        Version { version } => Err(FormatError::Version { found: version, expected }),
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    // A buffer that grew would leave a copy of a secret behind.
    let mut text = Zeroizing::new(Vec::with_capacity(2 * bytes.len()));
    decoded(bytes).read_to_end(&mut text).map_err(|_| FormatError::Damaged(1))?;
    serde_json::from_slice(&text).map_err(|error| FormatError::Damaged(error.line()))
}

/// The file may have changed since it was loaded: a later release that was tried and given up
/// may have written it.
fn write_state(path: &Path, contents: &[u8], mode: u32) -> Result<(), FileError> {
    if let Ok(Version { version: expected }) = parse(contents)
        && let Some(Ok(Version { version: found })) = read(path)?.map(|old| parse(&old))
        && found > expected
    {
        return Err(FileError::Format(path.to_owned(), FormatError::Version { found, expected }));
    }
    create_private_folder(&path.with_file_name(""))?;
    replace(path, contents, mode)
}

fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<(), FileError> {
    let draft = Draft::of(path)?;
    draft.file().write_all(contents).map_err(FileError::at(path))?;
    draft.commit(mode)
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Serialize)]
struct WithVersion<'a, T> {
    version: u32,
    #[serde(flatten)]
    value: &'a T,
}

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The operating system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// The file is damaged, or another release wrote it.
    #[error("{}: {}", .0.display(), .1)]
    Format(PathBuf, FormatError),
    /// The file is larger than any text that we read.
    #[error("{}: the file is over 256 MiB", .0.display())]
    TooLarge(PathBuf),
    /// The file holds zero bytes, as UTF-16 without a byte-order mark does.
    #[error("{}: this is not a text file; save it as UTF-8", .0.display())]
    NotText(PathBuf),
}

impl FileError {
    /// Returns a function that names `path` in an I/O error, for use with `map_err`.
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io(path.to_owned(), error)
    }
}

/// Why stored JSON could not be used. No variant quotes the contents, which may be secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// The JSON breaks off, or has other fields than this kind of file has.
    #[error("damaged at line {0}, or not that kind of file")]
    Damaged(usize),
    /// Another release wrote the file.
    #[error("its format is version {found}, and this program reads {expected}")]
    Version {
        /// The version in the file.
        found: u32,
        /// The version that the caller reads.
        expected: u32,
    },
}

/// The mode of a file that only its owner may read.
pub const SECRET: u32 = 0o600;
/// The mode of a file that anybody may read.
pub const PUBLIC: u32 = 0o644;

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Deserialize, Serialize)]
    struct Count {
        count: u32,
    }

    impl Stored for Count {}

    #[test]
    fn a_later_releases_file_is_neither_read_nor_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/count.json");
        for _ in 0..2 {
            update(&path, |stored: &mut Count| stored.count += 1).unwrap();
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), "{\n  \"version\": 1,\n  \"count\": 2\n}\n");

        fs::write(&path, r#"{"version": 2}"#).unwrap();
        for error in
            [load::<Count>(&path).unwrap_err(), store(&path, &Count::default()).unwrap_err()]
        {
            assert!(error.to_string().contains("count.json: its format is version 2"), "{error}");
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), r#"{"version": 2}"#);
    }
}
