//! What to order, and from whom.

use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use instant_acme::{ExternalAccountKey, LetsEncrypt};
use oblique_service::config::{one_or_many, path};
use oblique_service::{Failure, read_text};
use oblique_upstream::{Host, Scheme, ServerUrl, Trust};
use serde::Deserialize;
use zeroize::Zeroizing;

use super::error::AcmeError;

/// `[acme]`: what to order, and from which CA.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct AcmeSettings {
    /// The names and addresses to certify. With none, ACME is off.
    #[serde(deserialize_with = "one_or_many")]
    pub domains: Vec<String>,
    /// The URL of the CA's directory.
    pub directory: ServerUrl,
    /// A contact for the account.
    pub email: Option<String>,
    /// The roots to trust for the directory's own certificate, in place of the system's.
    #[serde(deserialize_with = "path")]
    pub ca: Option<PathBuf>,
    /// The kind of certificate to order, of those that the CA offers.
    pub profile: Option<String>,
    /// What binds the account to a customer of the CA (RFC 8555, section 7.3.4).
    pub eab_key_id: Option<String>,
    /// A file that holds that customer's MAC key, in base64.
    #[serde(deserialize_with = "path")]
    pub eab_key: Option<PathBuf>,
    /// The folder for the account and the certificate.
    #[serde(skip)]
    pub(super) state_dir: PathBuf,
    /// What tells these files from those of another account at the same host.
    #[serde(skip)]
    pub(super) account_tag: String,
    #[serde(skip)]
    pub(super) certificate_tag: String,
}

impl Default for AcmeSettings {
    fn default() -> Self {
        Self {
            domains: Vec::new(),
            directory: LetsEncrypt::Production.url().parse().expect("it is a URL"),
            email: None,
            ca: None,
            profile: None,
            eab_key_id: None,
            eab_key: None,
            state_dir: PathBuf::new(),
            account_tag: String::new(),
            certificate_tag: String::new(),
        }
    }
}

impl AcmeSettings {
    /// Checks the values and the files that they name, and returns them as the CA is sent them.
    pub(crate) fn checked(&self, state_dir: PathBuf) -> Result<Self, Failure> {
        if self.directory.scheme != Scheme::Https {
            return Err(Failure::usage(format_args!(
                "ACME directory {} must start with https://",
                self.directory
            )));
        }
        if self.eab_key_id.is_some() != self.eab_key.is_some() {
            return Err(Failure::usage("an external account needs both eab-key-id and eab-key"));
        }
        let trimmed = |text: &Option<String>| text.as_ref().map(|text| text.trim().to_owned());
        let checked = Self {
            domains: self.domains.iter().map(|name| domain(name)).collect::<Result<_, _>>()?,
            email: trimmed(&self.email),
            profile: trimmed(&self.profile),
            eab_key_id: trimmed(&self.eab_key_id),
            state_dir,
            ..self.clone()
        };
        Trust::load(self.ca.as_deref())?;
        self.external_account()?;
        Ok(checked)
    }

    pub(super) fn external_account(&self) -> Result<Option<ExternalAccountKey>, AcmeError> {
        let (Some(id), Some(file)) = (&self.eab_key_id, &self.eab_key) else { return Ok(None) };
        let text = Zeroizing::new(read_text(file)?);
        // CAs give the key in either alphabet, with or without padding.
        let url_safe = text.trim().trim_end_matches('=').chars().map(|c| match c {
            '+' => '-',
            '/' => '_',
            other => other,
        });
        let url_safe = Zeroizing::new(url_safe.collect::<String>());
        match BASE64_URL_SAFE_NO_PAD.decode(&*url_safe).map(Zeroizing::new) {
            Ok(key) if !key.is_empty() => Ok(Some(ExternalAccountKey::new(id.clone(), &key))),
            _ => Err(AcmeError::BadExternalKey(file.clone())),
        }
    }

    /// Returns what a CA counts orders by: itself, and the set of names.
    pub(super) fn budget_name(&self) -> String {
        let mut domains = self.domains.clone();
        domains.sort();
        domains.dedup();
        format!("{} {}", self.directory.authority(), domains.join(","))
    }

    /// Returns the settings that an operator may change to put a failure right. It leaves out
    /// paths, which may differ between the machines of a fleet.
    pub(super) fn remedies(&self) -> String {
        serde_json::json!([
            self.directory.path,
            self.email,
            self.ca.is_some(),
            self.profile,
            self.eab_key_id
        ])
        .to_string()
    }

    pub(super) fn account_file(&self) -> PathBuf {
        self.state_file(&self.directory.authority(), &format!("{}.json", self.account_tag))
    }

    pub(super) fn certificate_file(&self) -> PathBuf {
        self.state_file(&self.certificate_name(), &format!("{}.pem", self.certificate_tag))
    }

    pub(super) fn ledger_file(&self) -> PathBuf {
        self.state_file(&self.certificate_name(), ".orders.json")
    }

    fn certificate_name(&self) -> String {
        format!("{}-{}", self.directory.authority(), self.domains[0])
    }

    fn state_file(&self, name: &str, ending: &str) -> PathBuf {
        let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && c != '.';
        let mut stem = format!("acme-{name}").replace(is_unsafe, "-");
        stem.truncate(MAX_FILE_STEM);
        self.state_dir.join(format!("{stem}{ending}"))
    }
}

fn domain(typed: &str) -> Result<String, Failure> {
    match typed.parse() {
        Ok(Host::Name(name)) => Ok(name),
        Ok(Host::Address(address)) => Ok(address.to_string()),
        Err(_) => Err(Failure::usage(format_args!(
            "domain {typed:?} is not a DNS name or an address; wildcards cannot be proven this way"
        ))),
    }
}

/// File names have at most 255 bytes.
const MAX_FILE_STEM: usize = 200;
