//! The certificates and keys that a proxy's or a target's listeners need, kept fresh.
//!
//! Read these first:
//!
//! - [`Settings`] says where each key is: in a file, from ACME, in a fleet or in a token.
//! - [`Credentials`] reads and checks them, and then starts them as [`ActiveCredentials`].
//! - [`KeyProviders`] and [`Fleet`] are how this crate reaches keys that are not in files. The
//!   program chooses their implementations, so no role depends on one.

pub mod acme;
mod blob;
mod credentials;
mod ech;
mod error;
mod fleet_settings;
mod https_record;
mod key_ring;
mod provider;
mod provider_error;
mod settings;
mod shared_secret;

pub use acme::WrappedTlsKey;
pub use blob::Blob;
pub use credentials::{ActiveCredentials, Credentials};
pub use error::CredentialsError;
pub use fleet_settings::{EtcdSettings, FleetSettings, KeyHolder, KeyNames, StoreSettings};
pub use https_record::HttpsRecord;
pub use key_ring::{KeyRing, KeyRingError, Rotation, SeedListener, export_rotation_time};
pub use provider::{AnswerFn, Fleet, FleetContext, KeyProviders, ListedKeys, SealedQuery};
pub use provider_error::ProviderError;
pub use settings::{EchSettings, OdohSettings, Settings, TokenSettings};
pub use shared_secret::SharedSecretError;
