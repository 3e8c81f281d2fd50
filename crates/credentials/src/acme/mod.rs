//! Certificates by ACME (RFC 8555), validated on the HTTPS listener itself (RFC 8737).
//!
//! | Module | Job |
//! |---|---|
//! | `renewer` | The task that keeps the certificate fresh; read it first |
//! | `schedule`, `budget` | When a certificate is wanted, and whether it may be ordered |
//! | `ca`, `account`, `order`, `revocation` | The protocol |
//! | `served`, `ledger`, `state_file` | What is kept across restarts |
//! | `issuance` | What a fleet shares |
//!
//! In a fleet, one holder of the key orders. The store carries its challenges and the certificate
//! to every machine as an [`Issuance`], since the CA may reach any of them.

mod account;
mod budget;
mod ca;
mod challenge;
mod error;
mod issuance;
mod ledger;
mod order;
mod renewer;
mod revocation;
mod schedule;
mod served;
mod settings;
mod state_file;

pub use error::AcmeError;
pub use issuance::{
    Challenges, Issuance, KeyVersion, SharedIssuance, WrappedTlsKey, certificate_request,
};
pub use ledger::Ledger;
pub(crate) use renewer::Renewer;
pub use revocation::Revocation;
pub use settings::AcmeSettings;
