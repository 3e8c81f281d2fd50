//! Where each of a server's keys is kept.

use std::fmt;
use std::path::PathBuf;

use oblique_server::TlsSettings;
use oblique_service::config::ConfigPath;
use oblique_service::{Failure, Span, state_dir};
use serde::Deserialize;
use zeroize::Zeroizing;

use crate::acme::AcmeSettings;
use crate::fleet_settings::FleetSettings;
use crate::key_ring::Rotation;

/// The parts of a config that say where its keys are.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the config's keys of those names")]
pub struct Settings {
    pub tls: TlsSettings,
    pub acme: AcmeSettings,
    pub ech: Option<EchSettings>,
    pub keys: Option<FleetSettings>,
    pub state_dir: Option<ConfigPath>,
}

impl Settings {
    /// Returns the folder in which state is kept.
    pub fn state_dir(&self) -> Result<PathBuf, Failure> {
        state_dir(self.state_dir.as_deref())
    }
}

/// `[ech]`: Encrypted Client Hello.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct EchSettings {
    /// The name that onlookers see.
    pub(crate) public_name: String,
    pub(crate) rotate_every: Option<Span>,
    pub(crate) overlap: Option<Span>,
}

/// `[odoh]`: where a machine's ODoH key comes from, and when it is replaced.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OdohSettings {
    rotate_every: Option<Span>,
    overlap: Option<Span>,
    /// The file from which several machines derive the same keys.
    pub shared_secret: Option<ConfigPath>,
}

impl OdohSettings {
    /// Returns the schedule, with defaults for what is not set.
    pub fn rotation(&self) -> Rotation {
        Rotation::ODOH.with(self.rotate_every, self.overlap)
    }
}

/// How to reach a key through PKCS #11.
#[derive(Clone)]
pub struct TokenSettings {
    /// The RFC 7512 URI of the key. It may hold a PIN.
    pub uri: Zeroizing<String>,
    /// The folder that relative paths in the URI start from.
    pub folder: PathBuf,
    /// How many signatures the token is asked for at once.
    pub sessions: usize,
    /// The folder in which a PIN that the token refuses is remembered.
    pub state_dir: PathBuf,
}

impl fmt::Debug for TokenSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenSettings").finish_non_exhaustive()
    }
}
