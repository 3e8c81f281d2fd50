//! Keeps a certificate from ACME fresh.

mod advice;
mod fleet;

use std::sync::Arc;
use std::time::Duration;

use oblique_service::files::{self, Stored};
use oblique_service::{Shutdown, Status, Throttle, format_time, unix_time};
use oblique_tls::pem::CertificateInfo;
use oblique_tls::{CertificateWatch, Certificates};
use parking_lot::Mutex;
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use zeroize::Zeroizing;

use crate::acme::budget::{Budget, CAPACITY, Cause, Wait};
use crate::acme::ca::{Ca, bad_reply};
use crate::acme::error::AcmeError;
use crate::acme::issuance::WrappedTlsKey;
use crate::acme::issuance::{Challenges, KeyVersion, certificate_request};
use crate::acme::ledger::Ledger;
use crate::acme::order::Order;
use crate::acme::schedule::{self, Need};
use crate::acme::served::{Certificate, Served};
use crate::acme::settings::AcmeSettings;
use crate::acme::state_file::StateFile;
use crate::acme::{account, challenge};
use advice::Advice;

pub(crate) struct Renewer {
    settings: Arc<AcmeSettings>,
    wrapped_key: Option<Arc<dyn WrappedTlsKey>>,
    /// Where challenges are shown.
    certificates: Arc<Certificates>,
    served: Served,
    account_file: StateFile,
    ledger_file: StateFile,
    ledger: Mutex<Ledger>,
    advice: Mutex<Option<Advice>>,
    /// Why the last order failed, and why the last revocation did.
    order_error: Mutex<Option<String>>,
    revocation_error: Mutex<Option<String>>,
}

#[derive(Deserialize, Serialize)]
struct StoredLedger {
    ledger: Ledger,
}

impl Stored for StoredLedger {}

impl Renewer {
    pub(crate) fn start(
        settings: &AcmeSettings,
        wrapped_key: Option<Arc<dyn WrappedTlsKey>>,
        certificates: &Arc<Certificates>,
        shutdown: &Shutdown,
    ) -> Result<Arc<Self>, AcmeError> {
        files::create_private_folder(&settings.state_dir)?;
        let settings = account::with_own_files(settings);
        let renewer = Arc::new(Self {
            settings: Arc::new(settings.clone()),
            wrapped_key,
            certificates: certificates.clone(),
            served: Served::new(StateFile::new(settings.certificate_file())),
            account_file: StateFile::new(settings.account_file()),
            ledger_file: StateFile::new(settings.ledger_file()),
            ledger: Mutex::default(),
            advice: Mutex::default(),
            order_error: Mutex::default(),
            revocation_error: Mutex::default(),
        });
        renewer.read_ledger()?;
        if let Err(error) = renewer.read_certificate() {
            let file = renewer.served.file.path().display();
            tracing::warn!(%file, %error, "cannot use the saved certificate");
        }
        if let Some(key) = renewer.wrapped_key.clone() {
            shutdown.spawn_background(renewer.clone().follow_fleet(key));
        }
        shutdown.spawn_background(renewer.clone().keep_renewing());
        Ok(renewer)
    }

    /// Returns the certificate, which is empty until the first one has been issued.
    pub(crate) fn certificate(&self) -> Arc<CertificateWatch> {
        self.served.watch.clone()
    }

    pub(crate) fn report(&self, status: &mut Status) {
        let ca = self.settings.directory.authority();
        let orders_left = self.budget().remaining(unix_time());
        let renewal = self.served.current().map(|current| {
            format_time(schedule::renewal_time(&current.info, self.advised_time(&current)))
        });
        let plan = renewal.as_ref().map(|time| format!("renewal at {time}; ")).unwrap_or_default();
        status.set(
            "acme",
            format_args!("{ca}; {plan}{orders_left} of {CAPACITY} orders left"),
            StatusEntry { ca: &ca, renewal, orders_left },
        );

        if let Some(need) = self.need() {
            if let Some(error) = &*self.order_error.lock() {
                status.warn(format_args!("cannot get a certificate: {error}"));
            }
            if let Some(wait) = self.wait(need) {
                status.warn(wait);
            }
        }
        self.report_revocations(status);
        for file in self.files() {
            file.report(status);
        }
    }

    async fn keep_renewing(self: Arc<Self>) {
        let reminder = Throttle::new();
        let mut revoker = fleet::Revoker::default();
        loop {
            for file in self.files() {
                file.retry();
            }
            if self.wrapped_key.as_ref().is_none_or(|key| key.is_held_here()) {
                self.ask_for_advice().await;
                self.renew_if_needed(&reminder).await;
                self.share_if_fleet_is_behind().await;
                revoker.revoke_if_needed(&self).await;
            }
            sleep(CHECK_PERIOD).await;
        }
    }

    async fn renew_if_needed(&self, reminder: &Throttle) {
        let Some(need) = self.need() else { return };
        if let Some(wait) = self.wait(need) {
            if wait.cause != Cause::Failure && reminder.is_due() {
                tracing::warn!("a certificate is wanted, but {wait}");
            }
            return;
        }
        // Another process with this state folder, or another machine, may have got there first.
        let _ = (self.read_ledger(), self.read_certificate());
        let is_still_due = || self.need().is_some_and(|need| self.wait(need).is_none());
        match self.claim(&is_still_due).await {
            Ok(true) => self.attempt_order().await,
            Ok(false) => {}
            Err(error) if reminder.is_due() => self.note_order_error(&error),
            Err(_) => {}
        }
    }

    async fn attempt_order(&self) {
        tracing::info!(domains = self.settings.domains.join(","), "ordering a certificate");
        self.edit_budget(|budget| budget.start_attempt(&self.settings.remedies(), unix_time()));
        let ca = Ca::new(&self.settings);
        match timeout(TASK_TIMEOUT, self.order(&ca)).await.unwrap_or(Err(AcmeError::TimedOut)) {
            Ok(info) => {
                self.edit_budget(|budget| budget.succeed(&info, unix_time(), ca.now()));
                *self.order_error.lock() = None;
            }
            Err(error) => {
                self.edit_budget(|budget| budget.fail(ca.retry_after(), unix_time()));
                self.note_order_error(&error);
            }
        }
        self.certificates.set_acme_challenges(Default::default());
        self.release_claim().await;
    }

    async fn order(&self, ca: &Ca) -> Result<CertificateInfo, AcmeError> {
        let current = self.served.current();
        let replaces = current.as_ref().and_then(|old| old.leaf().try_into().ok());
        let mut order = Order::place(ca, &self.settings, &self.account_file, replaces).await?;

        let challenges = order.challenges().await?;
        challenge::show(&challenges, &self.certificates)?;
        self.share_challenges(&challenges).await?;
        order.validate().await?;

        let (request, key_pem) = self.certificate_request().await?;
        self.edit_budget(|budget| budget.spend(unix_time()));
        self.share_challenges(&Challenges::new()).await?;
        if let Err(error) = order.finalize(&request).await {
            let is_refused = matches!(error, AcmeError::Refused { .. } | AcmeError::RateLimited(_));
            if is_refused && !error.is_refusal("serverInternal") {
                self.edit_budget(Budget::refund);
            }
            return Err(error);
        }

        let text = Zeroizing::new([key_pem.as_str(), &order.chain().await?].concat());
        let certificate = Certificate::parse(&text).map_err(bad_reply)?;
        let info = certificate.info.clone();
        if self.wrapped_key.is_some() {
            self.edit_ledger(|ledger| ledger.remember(certificate.leaf(), info.not_after, true));
        }
        self.install(certificate)?;
        Ok(info)
    }

    /// Returns a request in DER, and the PEM of its key unless that is wrapped.
    async fn certificate_request(&self) -> Result<(Vec<u8>, Zeroizing<String>), AcmeError> {
        let domains = &self.settings.domains;
        if let Some(key) = &self.wrapped_key {
            let request = key.certificate_request(domains).await.map_err(AcmeError::Fleet)?;
            return Ok((request.to_vec(), Zeroizing::default()));
        }
        // rcgen's default is P-384, which is several times slower to sign each handshake with.
        let key = Zeroizing::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
        let request = certificate_request(&key, domains)?;
        Ok((request.der().to_vec(), Zeroizing::new(key.serialize_pem())))
    }

    fn note_order_error(&self, error: &AcmeError) {
        error.count();
        let retry_in = self.wait(Need::Urgent).map_or(0, |wait| wait.seconds);
        tracing::error!(%error, retry_in, "cannot get a certificate");
        *self.order_error.lock() = Some(error.to_string());
    }

    fn need(&self) -> Option<Need> {
        match self.served.current() {
            Some(current) if self.fits(&current.info) => {
                schedule::need(&current.info, self.advised_time(&current), unix_time())
            }
            _ => Some(Need::Urgent),
        }
    }

    fn wait(&self, need: Need) -> Option<Wait> {
        self.budget().wait(need, &self.settings.remedies(), unix_time())
    }

    /// Returns whether a certificate has the configured names, and the current key.
    fn fits(&self, info: &CertificateInfo) -> bool {
        self.is_for_current_key(info) && self.settings.domains.iter().all(|name| info.covers(name))
    }

    fn is_for_current_key(&self, info: &CertificateInfo) -> bool {
        let key = self.wrapped_key.as_ref();
        key.is_none_or(|key| key.version_of(&info.public_key) == KeyVersion::Current)
    }

    /// The store could replay an old certificate, so only one that ranks higher replaces another.
    fn rank(&self, certificate: &Certificate) -> (bool, u64, u64) {
        let serial = self.ledger.lock().serial_of(certificate.leaf());
        (self.is_for_current_key(&certificate.info), certificate.info.not_before, serial)
    }

    fn is_improvement(&self, new: &Certificate) -> bool {
        self.served.current().is_none_or(|own| {
            self.fits(&new.info) && (!self.fits(&own.info) || self.rank(new) > self.rank(&own))
        })
    }

    /// Serves a certificate, and then saves it. A disk that refuses it does not stop it serving.
    fn install(&self, certificate: Certificate) -> Result<(), AcmeError> {
        let contents = Zeroizing::new(certificate.pem.as_bytes().to_vec());
        self.serve(certificate)?;
        self.served.file.write(contents);
        Ok(())
    }

    fn serve(&self, certificate: Certificate) -> Result<(), AcmeError> {
        let certificate = Arc::new(certificate);
        let not_after = certificate.info.not_after;
        self.served.serve(certificate.clone(), self.wrapped_key.clone().map(|key| key as _))?;
        if self.wrapped_key.is_some() {
            self.edit_ledger(|ledger| ledger.remember(certificate.leaf(), not_after, false));
        }
        tracing::info!(expires = format_time(not_after), "loaded a new certificate");
        Ok(())
    }

    fn read_certificate(&self) -> Result<(), AcmeError> {
        match self.served.saved()? {
            Some(saved) if self.is_improvement(&saved) => self.serve(saved),
            _ => Ok(()),
        }
    }

    fn read_ledger(&self) -> Result<(), AcmeError> {
        if let Some(StoredLedger { ledger }) = self.ledger_file.load()? {
            self.ledger.lock().merge(&ledger, unix_time());
        }
        Ok(())
    }

    fn budget(&self) -> Budget {
        self.ledger.lock().budget(&self.settings.budget_name())
    }

    fn edit_budget(&self, edit: impl FnOnce(&mut Budget)) {
        self.edit_ledger(|ledger| ledger.edit_budget(&self.settings.budget_name(), edit));
    }

    /// Changes the ledger, and saves it if that made a difference.
    fn edit_ledger(&self, edit: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger.lock();
        let before = ledger.clone();
        edit(&mut ledger);
        if *ledger != before {
            self.ledger_file.store(&StoredLedger { ledger: ledger.clone() });
        }
    }

    fn files(&self) -> [&StateFile; 3] {
        [&self.served.file, &self.account_file, &self.ledger_file]
    }
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    ca: &'a str,
    renewal: Option<String>,
    orders_left: u64,
}

const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// The time for an order or a revocation, which is less than a fleet's claim lasts.
const TASK_TIMEOUT: Duration = Duration::from_secs(170);
