//! Why a lookup fails. The messages become Extended DNS Errors for the client that asked. They name
//! zones, and so must never be logged.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use oblique_service::format_time;
use oblique_wire::{Answer, ExtendedError, Name, Question, Rcode, RecordType};

use super::budget::Exhausted;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LookupError {
    #[error("zone {}: {}", .0.0, .0.1)]
    Zone(Arc<(Name, ZoneFault)>),
    #[error("{0}")]
    Bogus(Arc<Bogus>),
    #[error(transparent)]
    Budget(#[from] Exhausted),
    /// A forwarder failed, and this is its own reason.
    #[error("{}", .0.text)]
    Upstream(ExtendedError),
    /// A forwarder does not serve the name.
    #[error("{}", .0.text)]
    Refused(ExtendedError),
    #[error("the aliases loop, or are too many")]
    AliasLoop,
    #[error("zone {0}: the operator limits lookups in it, and there are too many")]
    OverLimit(Name),
    #[error("zone {0}: its servers time out, and this source asks for too many new names")]
    Flooded(Name),
    /// A root key sentinel (RFC 8509) asked about this key, and the answer is no.
    #[error("root key {key_tag} is {}", if *is_trusted { "trusted" } else { "not trusted" })]
    Sentinel { key_tag: u16, is_trusted: bool },
    #[error("no answer in time")]
    Timeout,
    #[error("too many queries are waiting")]
    Busy,
    #[error("the resolver is out of sockets")]
    OutOfSockets,
}

/// Why a zone's servers gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ZoneFault {
    /// Every server that was asked failed. One of them is named.
    #[error("server {} {fault}{}", ShowServer(*server), AndOthers(*others))]
    Server { server: SocketAddr, fault: ServerFault, others: usize },
    #[error("server {} has not answered in time", ShowServer(*.0))]
    Overdue(SocketAddr),
    #[error("name server {0} {1}")]
    Host(Name, HostFault),
    #[error("it has no server that may be asked")]
    NoServer,
    #[error("its name servers can be found only through itself")]
    Cycle,
    #[error("too many lookups are waiting for its servers")]
    Busy,
    #[error("its servers give a referral where a DS record was asked for")]
    NoDsAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ServerFault {
    #[error("does not answer")]
    Silent,
    #[error("cannot be reached from here")]
    NoRoute,
    #[error("has its DNS port closed")]
    PortClosed,
    #[error("replies {0}")]
    Rcode(Rcode),
    #[error("does not serve the zone")]
    Lame,
    #[error("sends a malformed reply")]
    Malformed,
    #[error("truncates its reply, and fails over TCP")]
    NoTcp,
}

/// Why a name server has no address that can be asked.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum HostFault {
    #[error("does not exist")]
    NoName,
    #[error("has no address")]
    NoAddress,
    #[error("is inside the zone, and the parent gives no glue for it")]
    NoGlue,
    #[error("has only addresses that are private, or of a family that is switched off")]
    Forbidden,
    #[error("is reached through too many other zones")]
    TooDeep,
    #[error("cannot be looked up: {0}")]
    Lookup(LookupError),
}

/// Records that fail DNSSEC validation.
#[derive(Clone, Debug)]
pub(crate) struct Bogus {
    pub(crate) zone: Name,
    pub(crate) name: Name,
    pub(crate) rtype: RecordType,
    pub(crate) fault: DnssecFault,
    /// Unknown if the records were forwarded.
    pub(crate) server: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DnssecFault {
    #[error("the signature by key {key_tag} expired at {}", format_time(*at))]
    Expired { key_tag: u16, at: u64 },
    #[error("the signature by key {key_tag} is not valid until {}", format_time(*at))]
    NotYetValid { key_tag: u16, at: u64 },
    #[error("the signature by key {key_tag} does not match the records")]
    BadSignature { key_tag: u16 },
    #[error("no key of the zone made the signature")]
    UnknownKey,
    #[error("the zone is signed, but the reply is not")]
    Unsigned,
    #[error("the zone lacks key {key_tag}, which its DS record or trust anchor names")]
    MissingKey { key_tag: u16 },
    #[error("the key that its DS record or trust anchor names is not a zone key")]
    NotAZoneKey,
    #[error("every key of its trust anchor has been revoked")]
    AnchorRevoked,
    #[error("the signer is not a zone")]
    SignerIsNoZone,
    #[error("a DNAME from above its trust anchor redirects the name")]
    RedirectedAboveAnchor,
    #[error("a proof was made from a wildcard")]
    ProofFromWildcard,
    #[error("the NSEC or NSEC3 proof is missing or wrong")]
    BadProof,
}

impl LookupError {
    pub(crate) fn zone(zone: &Name, fault: ZoneFault) -> Self {
        Self::Zone(Arc::new((zone.clone(), fault)))
    }

    /// Whether it must end the whole question, although other servers remain to be tried.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Budget(_) | Self::OutOfSockets)
    }

    /// Whether it is a verdict on the data, ours or a forwarder's, and no outage.
    pub(crate) fn is_bogus(&self) -> bool {
        matches!(self, Self::Bogus(_)) || matches!(self, Self::Upstream(error) if error.is_bogus())
    }

    /// Whether a zone's limit has caused it, so that another source may fare better.
    pub(crate) fn is_limit(&self) -> bool {
        match self.zone_fault() {
            Some(ZoneFault::Host(_, HostFault::Lookup(cause))) => cause.is_limit(),
            _ => matches!(self, Self::OverLimit(_) | Self::Flooded(_)),
        }
    }

    pub(crate) fn zone_fault(&self) -> Option<&ZoneFault> {
        match self {
            Self::Zone(failure) => Some(&failure.1),
            _ => None,
        }
    }

    /// What the client gets.
    pub(crate) fn to_answer(&self, question: &Question) -> Answer {
        match self {
            Self::OverLimit(_) | Self::Flooded(_) | Self::Refused(_) => {
                Answer::refusal(question, self.to_extended_error())
            }
            _ => Answer::failure(question, self.to_extended_error()),
        }
    }

    fn to_extended_error(&self) -> ExtendedError {
        let code = match self {
            Self::Upstream(error) | Self::Refused(error) => return error.clone(),
            Self::Zone(_) | Self::Timeout => ExtendedError::NO_REACHABLE_AUTHORITY,
            Self::Bogus(bogus) => bogus.fault.code(),
            Self::OverLimit(_) | Self::Flooded(_) => ExtendedError::PROHIBITED,
            _ => ExtendedError::OTHER,
        };
        ExtendedError::new(code, self.to_string())
    }
}

impl From<Bogus> for LookupError {
    fn from(bogus: Bogus) -> Self {
        Self::Bogus(Arc::new(bogus))
    }
}

/// The name comes last, since a long text is cut short.
impl fmt::Display for Bogus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "zone {}: {} ({} {}", self.zone, self.fault, self.name, self.rtype)?;
        if let Some(server) = self.server {
            write!(f, " from {}", ShowServer(server))?;
        }
        f.write_str(")")
    }
}

impl DnssecFault {
    fn code(&self) -> u16 {
        match self {
            Self::Expired { .. } => ExtendedError::SIGNATURE_EXPIRED,
            Self::NotYetValid { .. } => ExtendedError::SIGNATURE_NOT_YET_VALID,
            Self::UnknownKey | Self::MissingKey { .. } => ExtendedError::DNSKEY_MISSING,
            Self::Unsigned => ExtendedError::RRSIGS_MISSING,
            Self::NotAZoneKey => ExtendedError::NO_ZONE_KEY_BIT,
            Self::BadProof => ExtendedError::NSEC_MISSING,
            Self::BadSignature { .. }
            | Self::AnchorRevoked
            | Self::SignerIsNoZone
            | Self::RedirectedAboveAnchor
            | Self::ProofFromWildcard => ExtendedError::DNSSEC_BOGUS,
        }
    }
}

/// Shows a server's port only if it is not the usual one.
pub(crate) struct ShowServer(pub(crate) SocketAddr);

impl fmt::Display for ShowServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.port() {
            53 => self.0.ip().fmt(f),
            _ => self.0.fmt(f),
        }
    }
}

struct AndOthers(usize);

impl fmt::Display for AndOthers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => Ok(()),
            1 => f.write_str(", and 1 other server fails too"),
            count => write!(f, ", and {count} other servers fail too"),
        }
    }
}
