//! Why a command of the authority fails.

use std::path::PathBuf;

use oblique_service::FileError;
use oblique_tls::pem::PemFileError;

use crate::crypto::CryptoError;
use crate::policy::PolicyError;
use crate::records::UnknownName;
use crate::store::StoreError;

/// Why a command of the authority fails.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum AuthorityError {
    // The authority's folder.
    #[error("{}: there is an authority already", .0.display())]
    Exists(PathBuf),
    #[error("{}: no authority is there; run `oblique keys init`, or give --authority", .0.display())]
    Missing(PathBuf),
    #[error("{}: another command is using this authority", .0.display())]
    Busy(PathBuf),
    #[error("{}: both authority.json and authority.json.age are there; keep one", .0.display())]
    TwoFiles(PathBuf),
    #[error("{}: it is encrypted; give --passphrase-file", .0.display())]
    NeedsPassphrase(PathBuf),
    #[error("{}: the passphrase is wrong", .0.display())]
    WrongPassphrase(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Encryption(PathBuf, String),
    #[error("the authority's file lacks {0}")]
    Incomplete(&'static str),

    // The store.
    #[error("that store belongs to another authority")]
    ForeignStore,
    #[error(
        "the fleet is at change {stored}, which this copy of the authority (at change {own}) does \
         not know; use the latest copy, or run `oblique keys recover`"
    )]
    Outdated { own: u64, stored: u64 },
    #[error("{}: it holds no manifest from this authority", .0.display())]
    NotAStoreCopy(PathBuf),
    #[error("the store has lost key `{0}`; run `oblique keys publish`")]
    LostKey(String),
    #[error("the manifest would be over 1 MiB: too many machines or policies")]
    ManifestTooLarge,
    #[error("{0}; the change is saved, and `oblique keys publish` will finish it")]
    Unpublished(Box<Self>),

    // Machines.
    #[error(
        "`{0}` is enrolled with other attributes. --change replaces every key that it holds, and \
         --replace also makes it a new machine file"
    )]
    OtherAttributes(String),
    #[error(
        "`{0}` was removed from the fleet. Delete it from the inventory, or give `--readmit {0}` \
         to enrol it again"
    )]
    WasRemoved(String),
    #[error("--readmit names `{0}`, which is not in the inventory")]
    NotInInventory(String),
    #[error("{}: it exists, and is not from this authority", .0.display())]
    ForeignMachineFile(PathBuf),

    // Keys and generations.
    #[error("there is a key `{0}` already; `oblique keys rotate` replaces it")]
    KeyExists(String),
    #[error("`{0}` is not a TLS key")]
    NotTls(String),
    #[error("only TLS keys need pruning; others are erased by themselves")]
    NothingToPrune,
    #[error(
        "key `{0}` has too many old versions; reissue its certificate and run \
         `oblique keys prune {0}`"
    )]
    TooManyVersions(String),
    #[error(
        "`{policy}` holds at {sites} of the sites, and at least {least} are required; --force \
         overrides this"
    )]
    TooFewSites { policy: String, sites: usize, least: usize },
    #[error("{}: {}", .0.display(), .1)]
    UnusableKey(PathBuf, CryptoError),
    #[error("there is only one generation")]
    OneGeneration,

    #[error(transparent)]
    UnknownName(#[from] UnknownName),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
    #[error(transparent)]
    Abe(#[from] oblique_abe::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Pem(#[from] PemFileError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}
