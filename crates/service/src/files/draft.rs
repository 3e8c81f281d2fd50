//! Files that are being written, and the removal of those whose writers have died.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::FileError;

/// The next contents of a file, under a temporary name beside it. Dropping it removes it.
///
/// It is locked for as long as its writer lives, which is how others know to leave it alone.
pub struct Draft {
    file: NamedTempFile,
    destination: PathBuf,
}

impl Draft {
    /// Starts an empty draft of `destination`, and removes abandoned ones from its folder.
    pub fn of(destination: &Path) -> Result<Self, FileError> {
        let folder = folder_of(destination);
        remove_unlocked(folder, &[PREFIX]);
        let create = || loop {
            let file = NamedTempFile::with_prefix_in(PREFIX, folder)?;
            // Where locks do not work, nobody gets the lock that a removal needs either.
            let _ = file.as_file().lock();
            // Someone may have removed it just before it was locked.
            if file.as_file().metadata()?.nlink() > 0 {
                return Ok(Self { file, destination: destination.to_owned() });
            }
        };
        create().map_err(FileError::at(destination))
    }

    /// Returns the file to write to.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Returns its temporary path.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Puts it in the destination's place, once it is safely on disk.
    pub fn commit(self, mode: u32) -> Result<(), FileError> {
        let Self { file, destination } = self;
        let commit = || -> io::Result<()> {
            let folder = File::open(folder_of(&destination))?;
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.as_file().sync_all()?;
            file.persist(&destination)?;
            folder.sync_all()
        };
        commit().map_err(FileError::at(&destination))
    }
}

/// Removes abandoned drafts, those of release 2a40050 included.
///
/// That release did not lock its drafts, and other programs use the same names. So the folder must
/// be Oblique's own, and no process of that release may be writing to it.
pub fn sweep(folder: &Path) {
    remove_unlocked(folder, &[PREFIX, RELEASED_PREFIX]);
}

fn remove_unlocked(folder: &Path, prefixes: &[&str]) {
    let is_random = |rest: &str| rest.len() == 6 && rest.bytes().all(|c| c.is_ascii_alphanumeric());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        let name = name.to_string_lossy();
        // NFS gives this lock only to those who open a file for writing.
        if prefixes.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(is_random))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().write(true).open(&path)
            && file.try_lock().is_ok()
            && fs::remove_file(&path).is_ok()
        {
            tracing::info!(file = %path.display(), "removed a file that was never finished");
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

const PREFIX: &str = ".oblique-draft-";
const RELEASED_PREFIX: &str = ".tmp";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_drafts_whose_writers_are_gone_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let names = [".oblique-draft-a1B2c3", ".tmpa1B2c3", ".tmp-notes"];
        let left = || names.map(|name| path(name).exists());
        names.iter().for_each(|name| fs::write(path(name), "seed").unwrap());

        let live = Draft::of(&path("keys.json")).unwrap();
        assert_eq!(left(), [false, true, true], "this may be the user's folder");
        sweep(folder.path());
        assert_eq!(left(), [false, false, true]);
        live.commit(0o600).unwrap();
    }
}
