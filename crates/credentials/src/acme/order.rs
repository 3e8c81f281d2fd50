//! One order, step by step.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, Identifier, NewOrder,
    OrderStatus, RetryPolicy,
};
use oblique_service::printable;

use super::account;
use super::ca::{Ca, Directory, bad_reply};
use super::error::AcmeError;
use super::issuance::Challenges;
use super::settings::AcmeSettings;
use super::state_file::StateFile;

pub(super) struct Order {
    ca: Ca,
    order: instant_acme::Order,
}

impl Order {
    /// Places an order, first making an account if there is none. `replaces` is the certificate
    /// that is being renewed, which exempts the order from some CAs' limits (RFC 9773, section 5).
    pub(super) async fn place(
        ca: &Ca,
        settings: &AcmeSettings,
        account_file: &StateFile,
        replaces: Option<CertificateIdentifier<'_>>,
    ) -> Result<Self, AcmeError> {
        let directory = ca.directory().await?;
        check_profile(settings, &directory)?;
        let replaces = replaces.filter(|_| directory.renewal_info.is_some());

        if let Some(account) = account::open(ca, account_file).await? {
            match Self::place_with(ca, &account, settings, replaces.clone()).await {
                // A CA that has been set up anew has forgotten its accounts.
                Err(error) if error.is_refusal("accountDoesNotExist") => {}
                outcome => return outcome,
            }
        }
        let account = account::register(ca, &directory, settings, account_file).await?;
        Self::place_with(ca, &account, settings, replaces).await
    }

    /// Returns the challenges that the CA has yet to see answered.
    pub(super) async fn challenges(&mut self) -> Result<Challenges, AcmeError> {
        let mut challenges = Challenges::new();
        let mut authorizations = self.order.authorizations();
        while let Some(next) = authorizations.next().await {
            let mut authorization = next.map_err(|error| self.ca.explain(error))?;
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(CHALLENGE).ok_or(AcmeError::NoChallenge)?;
                let digest = challenge.key_authorization().digest().as_ref().into();
                challenges.insert(challenge.identifier().to_string(), digest);
            }
        }
        Ok(challenges)
    }

    /// Tells the CA that the challenges are being answered, and waits for its verdict.
    pub(super) async fn validate(&mut self) -> Result<(), AcmeError> {
        let mut authorizations = self.order.authorizations();
        while let Some(next) = authorizations.next().await {
            let mut authorization = next.map_err(|error| self.ca.explain(error))?;
            if authorization.status == AuthorizationStatus::Pending {
                let mut challenge =
                    authorization.challenge(CHALLENGE).ok_or(AcmeError::NoChallenge)?;
                // An error here may be the verdict itself, which the order then shows in full.
                if let Err(error) = challenge.set_ready().await {
                    let error = self.ca.explain(error);
                    return Err(self.with_failed_challenge(error).await);
                }
            }
        }
        let error = match self.order.poll_ready(&POLLING).await {
            Ok(OrderStatus::Ready) => return Ok(()),
            Ok(_) => bad_reply("it marked the order invalid, and gave no reason"),
            Err(error) => self.ca.explain(error),
        };
        Err(self.with_failed_challenge(error).await)
    }

    /// Asks the CA to issue the certificate.
    pub(super) async fn finalize(&mut self, request: &[u8]) -> Result<(), AcmeError> {
        self.order.finalize_csr(request).await.map_err(|error| self.ca.explain(error))
    }

    /// Waits for the chain, and returns it in PEM.
    pub(super) async fn chain(&mut self) -> Result<String, AcmeError> {
        self.order.poll_certificate(&POLLING).await.map_err(|error| self.ca.explain(error))
    }

    async fn place_with(
        ca: &Ca,
        account: &Account,
        settings: &AcmeSettings,
        replaces: Option<CertificateIdentifier<'_>>,
    ) -> Result<Self, AcmeError> {
        let identifier =
            |name: &String| name.parse().map_or(Identifier::Dns(name.clone()), Identifier::Ip);
        let names: Vec<_> = settings.domains.iter().map(identifier).collect();
        let request = || match &settings.profile {
            Some(profile) => NewOrder::new(&names).profile(profile),
            None => NewOrder::new(&names),
        };
        if let Some(old) = replaces {
            let placed = account.new_order(&request().replaces(old)).await;
            match placed.map_err(|error| ca.explain(error)) {
                // The old certificate may be replaced already, or be another machine's order.
                Err(AcmeError::Refused { .. } | AcmeError::BadReply(_))
                    if !ca.has_asked_to_wait() => {}
                outcome => return outcome.map(|order| Self { ca: ca.clone(), order }),
            }
        }
        let order = account.new_order(&request()).await.map_err(|error| ca.explain(error))?;
        Ok(Self { ca: ca.clone(), order })
    }

    /// Returns the error of the challenge that failed, which names its domain, or else `general`.
    async fn with_failed_challenge(&mut self, general: AcmeError) -> AcmeError {
        let is_verdict = matches!(general, AcmeError::Refused { .. } | AcmeError::BadReply(_));
        if !is_verdict || self.ca.has_asked_to_wait() {
            return general;
        }
        let mut authorizations = self.order.authorizations();
        while let Some(Ok(mut authorization)) = authorizations.next().await {
            if let Ok(state) = authorization.refresh().await
                && let Some(problem) = state.challenges.iter().find_map(|one| one.error.as_ref())
            {
                return AcmeError::validation(printable(&state.identifier().to_string()), problem);
            }
        }
        general
    }
}

fn check_profile(settings: &AcmeSettings, directory: &Directory) -> Result<(), AcmeError> {
    let profiles = &directory.meta.profiles;
    let Some(wanted) = settings.profile.clone().filter(|name| !profiles.contains_key(name)) else {
        return Ok(());
    };
    let names: Vec<&str> = profiles.keys().map(String::as_str).collect();
    let offered = if names.is_empty() { "none".to_owned() } else { printable(&names.join(", ")) };
    Err(AcmeError::UnknownProfile { wanted, offered })
}

const CHALLENGE: ChallengeType = ChallengeType::TlsAlpn01;
const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(60));
