//! Stored files: versioned, and written so that a crash or a full disk cannot leave one half done.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Context, Failure};

/// Replaces the file at `path` with one that anybody may read.
pub fn write_public(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Failure> {
    // Renaming over a device such as /dev/stdout would destroy it.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, contents).context(path.display());
    }
    replace(path, contents.as_ref(), 0o644).context(path.display())
}

/// Replaces the file at `path` with one of mode 0600.
pub fn write_secret(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Failure> {
    replace(path, contents.as_ref(), 0o600).context(path.display())
}

/// Makes a folder, and any missing parents, that only this user may enter.
pub fn create_private_folder(path: &Path) -> Result<(), Failure> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).context(path.display())
}

fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let folder_handle = File::open(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    folder_handle.sync_all()
}

/// Reads a stored JSON object whose `version` must be `version`. Errors never quote the contents,
/// which may be secret.
pub fn from_versioned_json<T: DeserializeOwned>(bytes: &[u8], version: u32) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error: serde_json::Error| {
        Failure::new(format_args!("damaged at line {}, or not that kind of file", error.line()))
    };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.version {
        found if found == version => serde_json::from_slice(bytes).map_err(damaged),
        found => Err(Failure::new(format_args!(
            "its format is version {found}, and this program reads {version}"
        ))),
    }
}

/// JSON in a buffer that is erased when dropped, and never moved while it grows.
pub fn secret_json(value: &impl Serialize) -> Result<Zeroizing<Vec<u8>>, Failure> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(256 * 1024));
    serde_json::to_writer_pretty(&mut *bytes, value)?;
    bytes.push(b'\n');
    Ok(bytes)
}
