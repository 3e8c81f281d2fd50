//! What the agent asks of the vault, and how that crosses the key process's socket.
//!
//! A frame is a 32-bit length and its contents, and replies come in the order of the requests. A
//! request starts with a byte for its kind, and a reply with a byte that is zero on success. The
//! first request on a connection is the [`GREETING`].

use std::collections::BTreeMap;
use std::net::SocketAddr;

use oblique_credentials::Blob;
use oblique_credentials::acme::{Issuance, Revocation};
use serde::{Deserialize, Serialize};

use super::error::VaultError;
use super::machine_file::Identity;
use crate::records::{Holdings, Records, RotationStep, Usage};

/// Every request but opening a query, which is too frequent for JSON.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Request {
    Identity,
    /// Verify these records, and open what they allow.
    Load(Records),
    Sign(SignRequest),
    /// Compose and sign this machine's registration.
    Register(Heartbeat),
    /// Sign a lease on a key.
    Lease {
        key: String,
        expires: u64,
    },
    /// Compose and sign a key's record after that step.
    Rotate {
        key: String,
        step: RotationStep,
    },
    /// Give out the seeds of an ECH or ticket key, which every handshake needs at once.
    Seeds {
        key: String,
    },
    /// Make a certificate request for the newest version of a TLS key.
    Csr {
        key: String,
        domains: Vec<String>,
    },
    /// Sign the revocation of a certificate with its own key.
    Revoke {
        key: String,
        revocation: Revocation,
    },
    /// Sign the record of a key's ACME orders.
    Issuance {
        key: String,
        issuance: Issuance,
    },
}

/// A TLS handshake signature to be made. Machines also send these to each other.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct SignRequest {
    pub(crate) key: String,
    pub(crate) version: String,
    pub(crate) scheme: u16,
    pub(crate) message: Blob,
}

/// The parts of a registration that only the agent knows.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Heartbeat {
    pub(crate) address: Option<SocketAddr>,
    pub(crate) round_trips_ms: BTreeMap<String, f64>,
    pub(crate) usage: Usage,
    /// The serial of the machine's last registration, which the new one must exceed.
    pub(crate) last_serial: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Reply {
    Identity(Identity),
    Holdings(Holdings),
    /// A signature, or something that is signed.
    Signature(Blob),
    /// The text of a signed record.
    Record(String),
    /// Seeds by the ids of their versions.
    Seeds(BTreeMap<String, Blob>),
}

impl Reply {
    pub(crate) fn into_identity(self) -> Result<Identity, VaultError> {
        let Self::Identity(identity) = self else { return Err(VaultError::UnexpectedReply) };
        Ok(identity)
    }

    pub(crate) fn into_holdings(self) -> Result<Holdings, VaultError> {
        let Self::Holdings(holdings) = self else { return Err(VaultError::UnexpectedReply) };
        Ok(holdings)
    }

    pub(crate) fn into_signature(self) -> Result<Blob, VaultError> {
        let Self::Signature(signature) = self else { return Err(VaultError::UnexpectedReply) };
        Ok(signature)
    }

    pub(crate) fn into_record(self) -> Result<String, VaultError> {
        let Self::Record(text) = self else { return Err(VaultError::UnexpectedReply) };
        Ok(text)
    }

    pub(crate) fn into_seeds(self) -> Result<BTreeMap<String, Blob>, VaultError> {
        let Self::Seeds(seeds) = self else { return Err(VaultError::UnexpectedReply) };
        Ok(seeds)
    }
}

/// Why a query was not opened. The number is the first byte of the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenError {
    UnknownKey = 1,
    Malformed = 2,
    Unavailable = 3,
}

impl OpenError {
    pub(super) fn from_byte(byte: u8) -> Self {
        match byte {
            1 => Self::UnknownKey,
            2 => Self::Malformed,
            _ => Self::Unavailable,
        }
    }
}

/// Names the version of all that is in this file. Raise it with any change, since the two sides
/// work together only if their greetings are equal.
pub(super) const GREETING: &[u8] = b"\x02vault 2";
/// Starts a request to open a query: its protocol, the length of the key's name, the name, and the
/// query.
pub(super) const OPEN_QUERY: u8 = 1;
/// Starts a [`Request`] in JSON.
pub(super) const CALL: u8 = 2;
/// Starts a reply that succeeded.
pub(super) const SUCCESS: u8 = 0;
/// Starts the text of the error of a [`Request`].
pub(super) const FAILURE: u8 = 3;
pub(super) const MAX_FRAME: u32 = 64 << 20;
