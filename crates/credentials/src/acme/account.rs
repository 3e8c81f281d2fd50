//! This machine's account with the CA.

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
}

impl Stored for StoredAccount {}

/// Returns the account in `file`, if there is one.
pub(super) async fn open(ca: &Ca, file: &StateFile) -> Result<Option<Account>, AcmeError> {
    let Some(StoredAccount { account }) = file.load()? else { return Ok(None) };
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
    file.store(&StoredAccount { account });
    Ok(opened)
}
