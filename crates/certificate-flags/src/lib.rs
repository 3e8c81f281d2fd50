//! The flags for certificates, which the proxy and the target share.

use std::path::{Path, PathBuf};

use oblique_credentials::FleetSettings;
use oblique_credentials::acme::AcmeSettings;
use oblique_server::{KeySetting, TlsSettings};
use oblique_service::config::{ConfigPath, replace_if_given};
use oblique_upstream::ServerUrl;

/// The flags for certificates.
#[derive(Clone, Debug, clap::Args)]
pub struct CertificateFlags {
    /// Get and renew a certificate for this name or address, agreeing to the CA's terms
    #[arg(long, value_name = "NAME", conflicts_with = "certificate")]
    domain: Vec<String>,
    /// The CA's ACME directory [default: Let's Encrypt]
    #[arg(long, value_name = "URL")]
    acme_directory: Option<ServerUrl>,
    /// Trust these roots for that directory, in place of the system's
    #[arg(long, value_name = "FILE")]
    acme_ca: Option<PathBuf>,
    /// Order this kind of certificate, such as shortlived [default: the CA's]
    #[arg(long, value_name = "NAME")]
    acme_profile: Option<String>,
    /// Bind the account to the CA's customer with this key identifier
    #[arg(long, value_name = "ID")]
    acme_eab_key_id: Option<String>,
    /// A file with that customer's MAC key, in base64
    #[arg(long, value_name = "FILE")]
    acme_eab_key: Option<PathBuf>,
    /// The PEM certificate chain
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its private key: a PEM file, or a pkcs11: URI
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Keep keys and certificates here [default: ~/.local/state/oblique]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl CertificateFlags {
    /// Lays the flags over a config. A flag also displaces the config's other ways to do its job.
    pub fn apply(
        &self,
        acme: &mut AcmeSettings,
        tls: &mut TlsSettings,
        fleet: &mut Option<FleetSettings>,
        state_dir: &mut Option<ConfigPath>,
    ) {
        if !self.domain.is_empty() {
            acme.domains.clone_from(&self.domain);
            (tls.certificate, tls.key) = (None, None);
        }
        if let Some(certificate) = &self.certificate {
            tls.certificate = Some(ConfigPath(certificate.clone()));
            acme.domains.clear();
        }
        if let Some(key) = &self.key {
            tls.key = Some(KeySetting::new(key, Path::new("")));
            if let Some(fleet) = fleet {
                fleet.keys.tls = None;
            }
        }
        if let Some(directory) = &self.acme_directory {
            acme.directory = directory.clone();
        }
        replace_if_given(&mut acme.ca, &self.acme_ca);
        replace_if_given(&mut acme.profile, &self.acme_profile);
        replace_if_given(&mut acme.eab_key_id, &self.acme_eab_key_id);
        replace_if_given(&mut acme.eab_key, &self.acme_eab_key);
        replace_if_given(state_dir, &self.state_dir.clone().map(ConfigPath));
    }
}
