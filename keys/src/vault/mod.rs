//! Holds a machine's secrets, and uses them without giving them out.
//!
//! The vault in `keyring` does no I/O and verifies every record for itself, so it can run in a
//! sandboxed process that has nothing but one socket. [`serve`] is that process. The agent reaches
//! the vault through `client`, which hides whether it is in this process or in that one.

mod client;
mod error;
mod keyring;
mod machine_file;
mod protocol;
mod sandbox;
mod server;
mod transcript;

pub(crate) use client::VaultClient;
pub use error::{KeyProcessError, VaultError};
pub(crate) use keyring::Vault;
pub(crate) use machine_file::{Identity, MachineFile};
pub(crate) use protocol::{Heartbeat, OpenError, Request, SignRequest};
pub use server::serve;
