//! Brings a server's certificates, ticket keys and ECH keys together for its listeners.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use oblique_server::KeySetting;
use oblique_service::{Failure, Shutdown, Status};
use oblique_tls::{CertificateWatch, Certificates, KeyFile, TlsServer, pem};
use parking_lot::Mutex;

use crate::acme::WrappedTlsKey;
use crate::acme::{AcmeError, AcmeSettings, Renewer};
use crate::ech::{Ech, EchKeySource};
use crate::error::CredentialsError;
use crate::fleet_settings::FleetSettings;
use crate::https_record::HttpsRecord;
use crate::key_ring::SeedListener;
use crate::key_ring::{KeyRing, KeyRingError};
use crate::provider::{Fleet, FleetContext, KeyProviders};
use crate::settings::{Settings, TokenSettings};

/// A server's credentials, read and checked, with nothing yet written.
pub struct Credentials {
    main: Option<CheckedMain>,
    extra: Vec<Arc<CertificateWatch>>,
    ech: Option<Ech>,
    fleet: Option<FleetSettings>,
}

enum CheckedMain {
    Pair(Arc<CertificateWatch>),
    /// The certificate can be matched to its key only once the fleet is joined.
    Wrapped(Box<Path>),
    Acme(Box<AcmeSettings>),
}

impl Credentials {
    /// Checks that the tables agree, and reads the files that they name. A daemon that has no
    /// listener that `needs_tls` may have no certificate.
    pub fn load<P: KeyProviders>(settings: &Settings, needs_tls: bool) -> Result<Self, Failure> {
        let mut fleet = settings.keys.clone();
        if let Some(fleet) = &mut fleet {
            fleet.state_dir = settings.state_dir()?;
            P::check_fleet(fleet).map_err(CredentialsError::Fleet)?;
        }
        let ech = Ech::load(settings)?;
        let main = load_main::<P>(settings, needs_tls)?;
        let extra = settings.tls.extra.iter();
        let extra = extra.map(|pair| load_pair::<P>(settings, &pair.certificate, &pair.key));
        Ok(Self { main, extra: extra.collect::<Result<_, _>>()?, ech, fleet })
    }

    /// Joins the fleet, if there is one, and starts the tasks that keep every key fresh.
    pub async fn start<P: KeyProviders>(
        self,
        context: FleetContext<'_>,
    ) -> Result<ActiveCredentials, CredentialsError> {
        AcmeError::export_zeros();
        let shutdown = context.shutdown;
        let certificates =
            if self.main.is_some() { Certificates::start(shutdown) } else { Arc::default() };
        let tls = TlsServer::new(certificates.clone())?;
        let mut active = ActiveCredentials {
            tls,
            fleet: None,
            name: None,
            record: HttpsRecord::default(),
            certificates,
            wrapped_key: None,
            renewer: None,
            key_rings: Mutex::default(),
        };

        if let Some(settings) = &self.fleet {
            let fleet = P::join_fleet(settings, context).await.map_err(CredentialsError::Fleet)?;
            active.use_fleet(fleet, settings).await?;
        }
        if let Some(CheckedMain::Acme(settings)) = &self.main {
            let key = active.wrapped_key.clone();
            active.renewer = Some(Renewer::start(settings, key, &active.certificates, shutdown)?);
            active.name =
                settings.domains.iter().find(|name| name.parse::<IpAddr>().is_err()).cloned();
        }
        active.show(self.main, self.extra)?;
        active.name = active.name.take().or_else(|| active.first_certified_name());

        match self.ech.map(|ech| ech.install_in(&active.tls, &active.record)) {
            None => {}
            Some((EchKeySource::Own(ring), listener)) => {
                active.keep_rotating(*ring, listener, shutdown)?;
            }
            Some((EchKeySource::Wrapped(key), listener)) => {
                active.follow_seeds(key, listener).await?;
            }
        }
        Ok(active)
    }
}

fn load_main<P: KeyProviders>(
    settings: &Settings,
    needs_tls: bool,
) -> Result<Option<CheckedMain>, Failure> {
    let Settings { tls, acme, keys, .. } = settings;
    let is_wrapped = keys.as_ref().is_some_and(|fleet| fleet.keys.tls.is_some());
    if is_wrapped && tls.key.is_some() {
        return Err(Failure::new("give [tls] key or [keys] tls, not both"));
    }
    if !acme.domains.is_empty() {
        if tls.certificate.is_some() || tls.key.is_some() {
            return Err(Failure::usage(
                "give a domain for ACME or a certificate, not both; [[tls.extra]] adds certificates",
            ));
        }
        return Ok(Some(CheckedMain::Acme(acme.checked(settings.state_dir()?)?.into())));
    }
    if is_wrapped {
        let path = tls.required_certificate()?;
        pem::certificates(path)?;
        return Ok(Some(CheckedMain::Wrapped(path.into())));
    }
    if !needs_tls {
        return Ok(None);
    }
    let pair = load_pair::<P>(settings, tls.required_certificate()?, tls.required_key()?)?;
    Ok(Some(CheckedMain::Pair(pair)))
}

fn load_pair<P: KeyProviders>(
    settings: &Settings,
    certificate: &Path,
    key: &KeySetting,
) -> Result<Arc<CertificateWatch>, Failure> {
    let key = match key {
        KeySetting::File(path) => Arc::new(KeyFile(path.clone())),
        KeySetting::Token { uri, folder } => {
            let sessions @ 1..=128 = settings.tls.token_sessions.unwrap_or(8) else {
                return Err(Failure::new("[tls] token-sessions must be from 1 to 128"));
            };
            let state_dir = settings.state_dir()?;
            let token =
                TokenSettings { uri: uri.clone(), folder: folder.clone(), sessions, state_dir };
            P::open_token(&token)
                .map_err(|error| CredentialsError::Token(certificate.into(), error))?
        }
    };
    Ok(CertificateWatch::new(certificate, key)?)
}

/// The credentials that a running server uses.
pub struct ActiveCredentials {
    /// The TLS side of its listeners.
    pub tls: TlsServer,
    /// Its fleet, if any key is wrapped.
    pub fleet: Option<Arc<dyn Fleet>>,
    /// The main certificate's first name.
    pub name: Option<String>,
    /// What the operator is to publish in DNS.
    pub record: HttpsRecord,
    certificates: Arc<Certificates>,
    wrapped_key: Option<Arc<dyn WrappedTlsKey>>,
    renewer: Option<Arc<Renewer>>,
    key_rings: Mutex<Vec<Arc<KeyRing>>>,
}

impl ActiveCredentials {
    /// Serves the certificate files that the settings name now. Other changes need a restart.
    pub fn reload(&self, credentials: Credentials) -> Result<(), CredentialsError> {
        self.show(credentials.main, credentials.extra)
    }

    /// Starts rotating `ring`, and includes it in [`ActiveCredentials::report`].
    pub fn keep_rotating(
        &self,
        ring: KeyRing,
        listener: SeedListener,
        shutdown: &Shutdown,
    ) -> Result<Arc<KeyRing>, KeyRingError> {
        let ring = ring.start(listener, shutdown)?;
        self.key_rings.lock().push(ring.clone());
        Ok(ring)
    }

    /// Describes the certificates and keys, and whatever keeps them from serving.
    pub fn report(&self, status: &mut Status) {
        self.certificates.report(status);
        if let Some(renewer) = &self.renewer {
            renewer.report(status);
        }
        for ring in self.key_rings.lock().iter() {
            ring.report(status);
        }
        if let Some(fleet) = &self.fleet {
            fleet.report(status);
        }
        self.record.report(status);
    }

    async fn use_fleet(
        &mut self,
        fleet: Arc<dyn Fleet>,
        settings: &FleetSettings,
    ) -> Result<(), CredentialsError> {
        self.wrapped_key = settings.keys.tls.as_ref().map(|key| fleet.clone().tls_key(key));
        self.fleet = Some(fleet);
        let Some(key) = settings.keys.tickets.clone() else { return Ok(()) };
        let tls = self.tls.clone();
        self.follow_seeds(key, Box::new(move |seeds| tls.set_ticket_keys(seeds))).await
    }

    async fn follow_seeds(
        &self,
        key: String,
        listener: SeedListener,
    ) -> Result<(), CredentialsError> {
        let fleet = self.fleet.clone().ok_or(CredentialsError::NoFleet)?;
        fleet.follow_seeds(key, listener).await.map_err(CredentialsError::Fleet)
    }

    fn show(
        &self,
        main: Option<CheckedMain>,
        mut extra: Vec<Arc<CertificateWatch>>,
    ) -> Result<(), CredentialsError> {
        let main = match (main, &self.wrapped_key, &self.renewer) {
            (Some(CheckedMain::Pair(watch)), _, _) => Some(watch),
            (Some(CheckedMain::Wrapped(path)), Some(key), _) => {
                Some(CertificateWatch::new(&path, key.clone())?)
            }
            (Some(CheckedMain::Acme(_)), _, Some(renewer)) => Some(renewer.certificate()),
            // Joining a fleet or turning ACME on takes a restart.
            _ => self.certificates.main(),
        };
        if let Some(main) = main {
            extra.insert(0, main);
            self.certificates.replace(extra);
        }
        Ok(())
    }

    fn first_certified_name(&self) -> Option<String> {
        let names = self.certificates.main()?.info()?.names;
        names.into_iter().find(|name| !name.starts_with('*'))
    }
}
