//! A zone's last good copy in the state folder: one line of JSON, and then its records.
//!
//! It is one file, so that a crash cannot part the two. Its time of modification is when the source
//! last gave or confirmed it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use oblique_download::{Shape, Validators, short_hash};
use oblique_service::FileError;
use oblique_service::files::{self, Draft, FormatError, Stored};
use serde::{Deserialize, Serialize};

use super::zone_data::{Digest, Soa, ZoneData};

pub(super) struct StoredCopy(pub(super) PathBuf);

/// What is known of an edition, beside its records.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Facts {
    /// A hash of the primary or the URL. A serial and an ETag mean nothing to any other.
    pub(super) server: String,
    #[serde(with = "hex")]
    pub(super) digest: Digest,
    pub(super) soa: Soa,
    pub(super) shape: Shape,
    pub(super) validators: Validators,
}

impl Stored for Facts {}

impl StoredCopy {
    pub(super) fn new(folder: &Path, identity: &str) -> Self {
        Self(folder.join(format!("zone-{}.copy", short_hash(identity))))
    }

    pub(super) fn facts(&self) -> Result<Option<Facts>, FileError> {
        Ok(self.open()?.map(|(facts, _)| facts))
    }

    /// Also returns when it was last confirmed, in Unix seconds.
    pub(super) fn load(&self) -> Result<Option<(Facts, ZoneData, u64)>, FileError> {
        let Some((facts, mut reader)) = self.open()? else { return Ok(None) };
        let mut data = ZoneData::default();
        reader.read_to_end(&mut data.0).map_err(FileError::at(&self.0))?;
        if data.digest() != facts.digest {
            return Err(FileError::Format(self.0.clone(), FormatError::Damaged(2)));
        }
        Ok(Some((facts, data, modified_at(&self.0))))
    }

    pub(super) fn store(&self, facts: &Facts, data: &ZoneData, at: u64) -> Result<(), FileError> {
        if let Err(error @ FileError::Format(_, FormatError::Version { .. })) = self.facts() {
            return Err(error);
        }
        let mut line = files::encode(&self.0, facts)?;
        line.retain(|byte| *byte != b'\n');
        files::create_private_folder(&self.0.with_file_name(""))?;
        let draft = Draft::of(&self.0)?;
        let write = |mut file: &File| -> io::Result<()> {
            [&line[..], b"\n", &data.0[..]]
                .into_iter()
                .try_for_each(|part| file.write_all(part))?;
            file.set_modified(time_of(at))
        };
        write(draft.file()).map_err(FileError::at(&self.0))?;
        draft.commit(files::SECRET)
    }

    pub(super) fn confirm(&self, at: u64) -> io::Result<()> {
        File::open(&self.0)?.set_modified(time_of(at))
    }

    fn open(&self) -> Result<Option<(Facts, BufReader<File>)>, FileError> {
        let mut reader = match File::open(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => BufReader::new(opened.map_err(FileError::at(&self.0))?),
        };
        let mut line = Vec::new();
        let mut head = reader.by_ref().take(MAX_FACTS);
        head.read_until(b'\n', &mut line).map_err(FileError::at(&self.0))?;
        Ok(Some((files::decode(&self.0, &line)?, reader)))
    }
}

/// Returns whether `path` is the copy of a zone, in a format that this release knows.
pub(crate) fn is_known_copy(path: &Path) -> bool {
    StoredCopy(path.to_owned()).facts().is_ok()
}

/// In Unix seconds.
pub(super) fn modified_at(path: &Path) -> u64 {
    let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
    let since_epoch = modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_epoch.map_or(0, |time| time.as_secs())
}

fn time_of(unix_seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(unix_seconds)
}

const MAX_FACTS: u64 = 1 << 20;
