use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use oblique_wire::{Name, RecordType};

use crate::master_file::MasterFileError;

/// Why a resolver cannot be made from its settings.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum SetupError {
    #[error(transparent)]
    MasterFile(#[from] MasterFileError),
    #[error("{}: it has no {wanted} record", file.display())]
    Lacks { file: PathBuf, wanted: &'static str },
    #[error("{}: another file has a zone of the same name", .0.display())]
    DuplicateZone(PathBuf),
    #[error("two policy zones are called {0}, and come from different places")]
    DuplicatePolicyZone(String),
    #[error("{0}")]
    Feed(String),
    #[error("the rule for {0}: its zone has an upstream already")]
    DuplicateRule(Name),
    #[error(transparent)]
    Wildcard(#[from] Wildcard),
    #[error("[cache] min-ttl is over max-ttl")]
    TtlBounds,
    #[error("[recursion] needs ipv4 or ipv6")]
    NoAddressFamily,
    #[error("cannot send from the source address {0}: {1}")]
    SourceAddress(IpAddr, io::Error),
    #[error("{}: {cause}", file.display())]
    RootZone { file: PathBuf, cause: RootZoneError },
    #[error("{0}; delete it to start again from the configured anchors")]
    AnchorState(oblique_service::FileError),
}

/// A name such as `*.example.com` stands where a zone should, and would match next to nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}: a zone takes no wildcard; {zone} covers all the names below it", zone = .0.parent())]
pub struct Wildcard(Name);

impl Wildcard {
    /// Fails if `zone` starts with a wildcard.
    pub fn refuse(zone: &Name) -> Result<(), Self> {
        if zone.wire().starts_with(b"\x01*") { Err(Self(zone.clone())) } else { Ok(()) }
    }
}

/// Why a file cannot serve as the local root zone.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum RootZoneError {
    #[error("it is not a signed root zone: the root has no {0} record")]
    Lacks(RecordType),
    #[error("its {rtype} records fail validation: {cause}")]
    Bogus { rtype: RecordType, cause: String },
    #[error("it has no ZONEMD record for its serial with SHA-384 or SHA-512")]
    NoUsableDigest,
    #[error("it does not match its ZONEMD record, so it is incomplete or has been changed")]
    WrongDigest,
    #[error("its signatures have expired")]
    Expired,
}

/// Why an operator's change to a running resolver is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ControlError {
    #[error("there are {MAX_TEMPORARY} already; remove some")]
    TooMany,
    #[error("the duration must be at least a second and at most a week")]
    Duration,
    #[error("it is set by the config; take it out there and reload")]
    Configured,
    #[error(
        "its limit is automatic, and ends by itself; `cache.flood-defence` turns such limits off"
    )]
    Automatic,
    #[error("it is not on the list")]
    NotListed,
    #[error("another sample of the zones is being taken")]
    AlreadySampling,
    #[error("there is no such zone; `status` gives their names")]
    NoSuchZone,
    #[error("no copy of it is waiting to be accepted")]
    NothingHeld,
}

/// How many negative anchors, how many limits and how many blocks the operator's commands may add.
pub(crate) const MAX_TEMPORARY: usize = 1024;
