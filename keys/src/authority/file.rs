//! The authority's one file, which is plain JSON or the same encrypted with age.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use age::{DecryptError, scrypt};
use oblique_credentials::{Blob, EtcdSettings, StoreSettings};
use oblique_service::FileError;
use oblique_service::files::{self, Stored};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::error::AuthorityError;
use crate::records::{Manifest, Records};

/// A passphrase, which is erased when dropped and never printed.
pub type Passphrase = age::secrecy::SecretString;

/// What a command does to the authority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads, which any number of commands may do at once.
    Read,
    /// It may change the file, so it locks the folder.
    Change,
}

/// Returns whether the authority in `folder` needs a passphrase.
pub fn is_encrypted(folder: &Path) -> bool {
    folder.join(ENCRYPTED_NAME).exists()
}

pub(super) struct AuthorityFile {
    folder: PathBuf,
    /// With one, the file is saved encrypted.
    passphrase: Option<Passphrase>,
    _lock: Option<File>,
}

impl AuthorityFile {
    /// Checks that `folder` has no authority yet.
    pub(super) fn unused(
        folder: &Path,
        passphrase: Option<Passphrase>,
    ) -> Result<Self, AuthorityError> {
        if is_encrypted(folder) || folder.join(PLAIN_NAME).exists() {
            return Err(AuthorityError::Exists(folder.to_owned()));
        }
        Ok(Self { folder: folder.to_owned(), passphrase, _lock: None })
    }

    /// A passphrase is ignored if the file is not encrypted.
    pub(super) fn open(
        folder: &Path,
        passphrase: Option<Passphrase>,
        access: Access,
    ) -> Result<(Self, State), AuthorityError> {
        let passphrase = match (folder.join(PLAIN_NAME).exists(), is_encrypted(folder)) {
            (false, false) => return Err(AuthorityError::Missing(folder.to_owned())),
            (true, true) => return Err(AuthorityError::TwoFiles(folder.to_owned())),
            (true, false) => None,
            (false, true) if passphrase.is_none() => {
                return Err(AuthorityError::NeedsPassphrase(folder.to_owned()));
            }
            (false, true) => passphrase,
        };
        let lock = (access == Access::Change).then(|| lock(folder)).transpose()?;
        let file = Self { folder: folder.to_owned(), passphrase, _lock: lock };
        let state = file.read()?;
        Ok((file, state))
    }

    pub(super) fn save(&self, state: &State) -> Result<(), AuthorityError> {
        let path = self.path();
        let json = files::encode(&path, state)?;
        let Some(passphrase) = &self.passphrase else {
            return Ok(files::write_secret(&path, json)?);
        };
        let mut recipient = scrypt::Recipient::new(passphrase.clone());
        recipient.set_work_factor(WORK_FACTOR);
        match age::encrypt(&recipient, &json) {
            Ok(encrypted) => Ok(files::write_secret(&path, encrypted)?),
            Err(error) => Err(AuthorityError::Encryption(path, error.to_string())),
        }
    }

    pub(super) fn set_passphrase(
        &mut self,
        passphrase: Option<Passphrase>,
        state: &State,
    ) -> Result<(), AuthorityError> {
        let old_path = self.path();
        self.passphrase = passphrase;
        self.save(state)?;
        if old_path != self.path() {
            std::fs::remove_file(&old_path).map_err(FileError::at(&old_path))?;
        }
        Ok(())
    }

    fn read(&self) -> Result<State, AuthorityError> {
        let path = self.path();
        let mut bytes = Zeroizing::new(std::fs::read(&path).map_err(FileError::at(&path))?);
        if let Some(passphrase) = &self.passphrase {
            let mut identity = scrypt::Identity::new(passphrase.clone());
            identity.set_max_work_factor(MAX_WORK_FACTOR);
            bytes = match age::decrypt(&identity, &bytes) {
                Ok(json) => Zeroizing::new(json),
                Err(DecryptError::DecryptionFailed) => {
                    return Err(AuthorityError::WrongPassphrase(path));
                }
                Err(error) => return Err(AuthorityError::Encryption(path, error.to_string())),
            };
        }
        Ok(files::decode(&path, &bytes)?)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(if self.passphrase.is_some() { ENCRYPTED_NAME } else { PLAIN_NAME })
    }
}

fn lock(folder: &Path) -> Result<File, AuthorityError> {
    let handle = File::open(folder).map_err(FileError::at(folder))?;
    handle.try_lock().map_err(|_| AuthorityError::Busy(folder.to_owned()))?;
    files::sweep(folder);
    Ok(handle)
}

/// What the file holds.
#[derive(Deserialize, Serialize)]
pub(super) struct State {
    pub(super) signing_seed: Blob,
    pub(super) store: StoreLocation,
    pub(super) min_sites: usize,
    pub(super) generations: BTreeMap<u64, Generation>,
    /// The seed of each policy's key, by the policy's text.
    pub(super) policy_secrets: BTreeMap<String, Blob>,
    pub(super) manifest: Manifest,
    /// Key records for the store. Those of keys that do not rotate stay here, so that none is ever
    /// lost. The others go once they are published, so that an expired version is really gone.
    pub(super) outbox: Records,
}

impl Stored for State {}

impl State {
    pub(super) fn new(signing_seed: Blob, store: StoreSettings, min_sites: usize) -> Self {
        Self {
            signing_seed,
            store: store.into(),
            min_sites,
            generations: BTreeMap::new(),
            policy_secrets: BTreeMap::new(),
            manifest: Manifest::default(),
            outbox: Records::new(),
        }
    }
}

/// One key pair of the attribute-based encryption.
#[derive(Deserialize, Serialize)]
pub(super) struct Generation {
    pub(super) public: Blob,
    pub(super) master: Blob,
}

/// [`StoreSettings`] as the file has them.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct StoreLocation {
    folder: Option<PathBuf>,
    etcd: Vec<String>,
    etcd_ca: Option<PathBuf>,
    etcd_certificate: Option<PathBuf>,
    etcd_key: Option<PathBuf>,
    etcd_credentials: Option<PathBuf>,
}

impl StoreLocation {
    pub(super) fn settings(&self) -> StoreSettings {
        if let Some(folder) = &self.folder {
            return StoreSettings::Folder(folder.clone());
        }
        StoreSettings::Etcd(EtcdSettings {
            members: self.etcd.clone(),
            ca: self.etcd_ca.clone(),
            certificate: self.etcd_certificate.clone(),
            key: self.etcd_key.clone(),
            credentials: self.etcd_credentials.clone(),
        })
    }
}

impl From<StoreSettings> for StoreLocation {
    fn from(settings: StoreSettings) -> Self {
        match settings {
            StoreSettings::Folder(folder) => Self { folder: Some(folder), ..Self::default() },
            StoreSettings::Etcd(etcd) => Self {
                folder: None,
                etcd: etcd.members,
                etcd_ca: etcd.ca,
                etcd_certificate: etcd.certificate,
                etcd_key: etcd.key,
                etcd_credentials: etcd.credentials,
            },
        }
    }
}

const PLAIN_NAME: &str = "authority.json";
const ENCRYPTED_NAME: &str = "authority.json.age";
/// scrypt then takes 256 MiB. The library would otherwise choose by this machine's speed, and a
/// slower machine would refuse the backup.
const WORK_FACTOR: u8 = 18;
const MAX_WORK_FACTOR: u8 = 22;
