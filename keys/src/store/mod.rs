//! Where records live. A store is trusted to be there, and for nothing else.

mod etcd;
mod folder;

use std::path::PathBuf;

use oblique_service::Failure;
use serde::{Deserialize, Serialize};

use crate::records::Records;
use etcd::Etcd;
use folder::Folder;

/// Which store, and how to reach it.
#[derive(Clone, Debug, Default, Deserialize, Serialize, clap::Args)]
pub(crate) struct Location {
    /// Keep records in this folder [default: `store`, beside the authority's folder]
    #[arg(long = "store", value_name = "DIR", conflicts_with = "etcd")]
    pub(crate) folder: Option<PathBuf>,
    /// Keep them in etcd: its members' URLs; the first one's path is a prefix for keys
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub(crate) etcd: Vec<String>,
    /// Trust these authorities for etcd
    #[arg(long, value_name = "FILE", requires = "etcd")]
    pub(crate) etcd_ca: Option<PathBuf>,
    /// Show etcd this client certificate
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    pub(crate) etcd_certificate: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "etcd_certificate")]
    pub(crate) etcd_key: Option<PathBuf>,
    /// Log in to etcd with the USER:PASSWORD in this file
    #[arg(long, value_name = "FILE", requires = "etcd")]
    pub(crate) etcd_credentials: Option<PathBuf>,
}

pub(crate) enum Store {
    Folder(Folder),
    Etcd(Box<Etcd>),
}

/// What a record must be for a write to happen.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Expect<'a> {
    Anything,
    Exactly(Option<&'a str>),
}

impl Store {
    pub(crate) fn new(location: &Location) -> Result<Self, Failure> {
        match (&location.folder, location.etcd.is_empty()) {
            (Some(folder), true) => Ok(Self::Folder(Folder(folder.clone()))),
            (None, false) => Ok(Self::Etcd(Etcd::new(location)?.into())),
            _ => Err(Failure::new("give one key store: a `store` folder, or `etcd`")),
        }
    }

    /// Every record, as of one moment.
    pub(crate) async fn read(&self) -> Result<Records, Failure> {
        match self {
            Self::Folder(folder) => folder.read().await,
            Self::Etcd(etcd) => Ok(etcd.read().await?.0),
        }
    }

    /// Writes or deletes a record atomically, and says whether `expect` allowed it.
    pub(crate) async fn write(
        &self,
        name: &str,
        text: Option<&str>,
        expect: Expect<'_>,
    ) -> Result<bool, Failure> {
        match self {
            Self::Folder(folder) => folder.write(name, text, expect).await,
            Self::Etcd(etcd) => etcd.write(name, text, expect).await,
        }
    }

    /// Calls `each` with all records, now and after every change, until the store fails.
    pub(crate) async fn watch(&self, each: impl FnMut(&Records)) -> Failure {
        let Err(failure) = match self {
            Self::Folder(folder) => folder.watch(each).await,
            Self::Etcd(etcd) => etcd.watch(each).await,
        };
        failure
    }
}

/// etcd's own limit on a request.
const MAX_RECORD: usize = 1536 * 1024;
const MAX_STORE: usize = 256 << 20;
