//! Removes the copies that a daemon no longer needs, from a folder that other daemons may share.
//!
//! Each daemon lists its copies in a file of its own. It removes only what it has listed itself and
//! no other daemon lists, whether that one is running or not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use oblique_service::FileError;
use oblique_service::files::{self, FormatError, Stored};
use serde::{Deserialize, Serialize};

/// The names of the files that one daemon uses.
#[derive(Default, Deserialize, Serialize)]
struct Claim {
    files: BTreeSet<String>,
}

impl Stored for Claim {}

/// Notes that this daemon now uses the files `in_use`, and removes those that it has given up. A
/// file that `is_understood` does not know, such as a later release's, is left alone. It blocks.
pub fn keep_only(
    folder: &Path,
    role: &str,
    in_use: &[PathBuf],
    is_understood: impl Fn(&Path) -> bool,
) {
    let claim = Claim { files: in_use.iter().map(|path| name_of(path)).collect() };
    if let Err(error) = replace_claim(folder, role, &claim, is_understood) {
        tracing::warn!(%error, "cannot tell which stored copies are unused, so all are kept");
    }
}

/// Returns 16 hex digits that stand for `text` in the name of a file.
pub fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

fn replace_claim(
    folder: &Path,
    role: &str,
    new: &Claim,
    is_understood: impl Fn(&Path) -> bool,
) -> Result<(), FileError> {
    let own = folder.join(format!("{PREFIX}{}.json", identity(role)));
    let mut given_up = match files::load::<Claim>(&own) {
        Err(FileError::Format(_, FormatError::Damaged(_))) => BTreeSet::new(),
        loaded => loaded?.unwrap_or_default().files,
    };
    if given_up == new.files {
        return Ok(());
    }
    if new.files.is_empty() {
        std::fs::remove_file(&own).map_err(FileError::at(&own))?;
    } else {
        files::store(&own, new)?;
    }

    let entries = folder.read_dir().map_err(FileError::at(folder))?;
    let paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    for path in paths.iter().filter(|path| name_of(path).starts_with(PREFIX)) {
        let claim: Claim = files::load(path)?.unwrap_or_default();
        given_up.retain(|file| !claim.files.contains(file));
    }
    for path in paths.iter().filter(|path| given_up.contains(&name_of(path))) {
        if is_understood(path) && std::fs::remove_file(path).is_ok() {
            tracing::info!(file = %path.display(), "removed a copy that is no longer used");
        }
    }
    Ok(())
}

/// A daemon is known by how it was started, which a restart and an edit of its config both keep.
fn identity(role: &str) -> String {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let folder = std::env::current_dir().unwrap_or_default();
    short_hash(&format!("{role} {folder:?} {arguments:?}"))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

const PREFIX: &str = "copies-";
