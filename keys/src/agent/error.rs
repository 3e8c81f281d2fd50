//! Why a machine cannot join its fleet, or do something for it.

use oblique_server::ServerError;
use oblique_service::FileError;

use super::peers::NoHolder;
use crate::crypto::CryptoError;
use crate::records::UnknownName;
use crate::store::StoreError;
use crate::vault::VaultError;

/// Why a machine cannot join its fleet, or do something for it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum AgentError {
    #[error(
        "the key store has no current manifest from this machine's authority; \
         run `oblique keys publish`"
    )]
    NoManifest,
    #[error("machine `{0}` has been removed from the fleet")]
    Removed(String),
    #[error("key `{0}` is for another purpose")]
    WrongPurpose(String),
    #[error("key `{0}` has no valid record in the store; run `oblique keys publish`")]
    NoRecord(String),
    #[error("key `{0}` forbids remote signing, and this machine cannot open it")]
    RemoteSigningForbidden(String),
    #[error(
        "key `{tickets}` must have the policy of `{tls}`, or a narrower one: whoever holds it can \
         pose as the server"
    )]
    TicketsTooWide { tickets: String, tls: String },
    #[error("the certificate is not for key `{0}`")]
    WrongCertificate(String),
    #[error("a holder refused: {0}")]
    HolderRefused(String),
    #[error("cannot serve other machines: {0}")]
    Listen(#[from] ServerError),
    #[error("cannot set up TLS for other machines: {0}")]
    ListenerTls(rustls::Error),
    #[error(transparent)]
    NoHolder(#[from] NoHolder),
    #[error(transparent)]
    UnknownName(#[from] UnknownName),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}
