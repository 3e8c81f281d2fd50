//! Why the vault refused, or its process cannot run.

use std::io;
use std::path::PathBuf;

use oblique_credentials::acme::AcmeError;
use oblique_service::{FileError, UserError};

use crate::crypto::CryptoError;

/// Why the vault did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum VaultError {
    #[error("this machine does not hold that key")]
    NotHeld,
    #[error("only a TLS server's handshake is signed")]
    NotAHandshake,
    #[error("only the certificate of an exposed key is revoked")]
    NotExposed,
    #[error("only the authority replaces that key")]
    NotRotatable,
    #[error("no `oblique keys serve` answers at {}", .0.display())]
    Unreachable(PathBuf),
    #[error("this server and its key process are of different releases; upgrade and restart both")]
    OtherRelease,
    #[error("the key process gave a reply of the wrong kind")]
    UnexpectedReply,
    /// One of the other errors, as the key process worded it.
    #[error("{0}")]
    FromKeyProcess(String),
    #[error(transparent)]
    Acme(#[from] AcmeError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

/// Why the key process cannot run.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum KeyProcessError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    User(#[from] UserError),
    #[error("cannot set up the sandbox: {0}")]
    Sandbox(#[from] rustix::io::Errno),
    #[error("cannot take a connection: {0}")]
    Accept(#[from] io::Error),
}
