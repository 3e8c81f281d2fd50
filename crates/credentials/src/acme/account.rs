//! This machine's account with the CA.

use aws_lc_rs::digest::{SHA256, digest};
use instant_acme::{Account, AccountCredentials, NewAccount};
use oblique_service::files::Stored;
use serde::{Deserialize, Serialize};

use super::ca::{Ca, Directory};
use super::error::AcmeError;
use super::settings::AcmeSettings;
use super::state_file::StateFile;

#[derive(Deserialize, Serialize)]
struct StoredAccount {
    account: AccountCredentials,
    /// The customer that it is bound to, which is empty for none. Release 0.1.0 did not store it.
    eab_key_id: Option<String>,
}

impl Stored for StoredAccount {}

/// The part of that file which `AccountCredentials` keeps to itself.
#[derive(Deserialize, Serialize)]
struct StoredDirectory {
    account: Registration,
}

#[derive(Deserialize, Serialize)]
struct Registration {
    directory: String,
}

impl Stored for StoredDirectory {}

/// Files are named for the CA's host, and belong to the first account that was made there. Returns
/// the settings with other names if they ask for another account, so that the first stays whole.
pub(super) fn with_own_files(settings: &AcmeSettings) -> AcmeSettings {
    let file = StateFile::new(settings.account_file());
    // A file that cannot be read is reported when an order needs it.
    let (Ok(Some(mut first)), Ok(Some(StoredDirectory { account }))) =
        (file.load::<StoredAccount>(), file.load())
    else {
        return settings.clone();
    };
    let customer = settings.eab_key_id.clone().unwrap_or_default();
    let is_other_directory = account.directory != settings.directory.to_string();
    if first.eab_key_id.is_none() && !is_other_directory {
        first.eab_key_id = Some(customer.clone());
        file.store(&first);
    }
    let mut settings = settings.clone();
    if is_other_directory {
        settings.certificate_tag = tag(&settings.directory.path);
    }
    if is_other_directory || first.eab_key_id.as_ref() != Some(&customer) {
        settings.account_tag = tag(&format!("{} {customer}", settings.directory.path));
    }
    settings
}

fn tag(text: &str) -> String {
    format!(".{}", hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..4]))
}

/// Returns the account in `file`, if there is one.
pub(super) async fn open(ca: &Ca, file: &StateFile) -> Result<Option<Account>, AcmeError> {
    let Some(StoredAccount { account, .. }) = file.load()? else { return Ok(None) };
    let opened = Account::builder_with_http(Box::new(ca.clone())).from_credentials(account).await;
    opened.map(Some).map_err(|error| ca.explain(error))
}

/// Makes an account, agreeing to the CA's terms, and saves it in `file`.
pub(super) async fn register(
    ca: &Ca,
    directory: &Directory,
    settings: &AcmeSettings,
    file: &StateFile,
) -> Result<Account, AcmeError> {
    let binding = settings.external_account()?;
    if directory.meta.external_account_required && binding.is_none() {
        return Err(AcmeError::NeedsExternalAccount);
    }
    let contact = settings.email.as_ref().map(|address| format!("mailto:{address}"));
    let contact = contact.as_deref();
    let applicant = NewAccount {
        contact: contact.as_slice(),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let builder = Account::builder_with_http(Box::new(ca.clone()));
    let created =
        builder.create(&applicant, settings.directory.to_string(), binding.as_ref()).await;
    let (opened, account) = created.map_err(|error| ca.explain(error))?;
    let eab_key_id = Some(settings.eab_key_id.clone().unwrap_or_default());
    file.store(&StoredAccount { account, eab_key_id });
    Ok(opened)
}
