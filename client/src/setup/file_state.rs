//! All that is at a path, so that it can be put back exactly.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_service::files::{self, Draft};
use oblique_service::{Context, Failure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(super) enum FileState {
    Absent,
    File {
        #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
        bytes: Vec<u8>,
        mode: u32,
        owner: Owner,
    },
    Link {
        target: PathBuf,
        owner: Owner,
    },
}

/// A user's id and a group's.
type Owner = (u32, u32);

impl FileState {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let read = || -> io::Result<Self> {
            let found = match path.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::Absent),
                found => found?,
            };
            let owner = (found.uid(), found.gid());
            if found.is_symlink() {
                return Ok(Self::Link { target: fs::read_link(path)?, owner });
            }
            Ok(Self::File { bytes: fs::read(path)?, mode: found.mode() & 0o7777, owner })
        };
        read().context(path.display())
    }

    /// Makes a file of root's that anybody may read.
    pub(super) fn public(text: String) -> Self {
        Self::File { bytes: text.into(), mode: files::PUBLIC, owner: (0, 0) }
    }

    pub(super) fn link(target: PathBuf) -> Self {
        Self::Link { target, owner: (0, 0) }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::File { bytes, .. } => str::from_utf8(bytes).ok(),
            Self::Absent | Self::Link { .. } => None,
        }
    }

    /// Gives a file other contents, and keeps its mode and owner.
    pub(super) fn with_text(&self, text: String) -> Self {
        match *self {
            Self::File { mode, owner, .. } => Self::File { bytes: text.into(), mode, owner },
            Self::Absent | Self::Link { .. } => Self::public(text),
        }
    }

    /// Replaces whatever is at `path` in one step.
    pub(super) fn write(&self, path: &Path) -> Result<(), Failure> {
        match self {
            Self::Absent => fs::remove_file(path).context(path.display()),
            Self::File { bytes, mode, owner: (user, group) } => {
                let draft = Draft::of(path)?;
                draft.file().write_all(bytes).context(path.display())?;
                fchown(draft.file(), Some(*user), Some(*group)).context(path.display())?;
                Ok(draft.commit(*mode)?)
            }
            Self::Link { target, owner: (user, group) } => {
                let make = |draft: &Path| {
                    symlink(target, draft).and_then(|()| lchown(draft, Some(*user), Some(*group)))
                };
                let draft = tempfile::Builder::new().make_in(path.with_file_name(""), make);
                draft.context(path.display())?.persist(path).context(path.display())
            }
        }
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
