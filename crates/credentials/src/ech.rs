//! The keys of Encrypted Client Hello, which are the fleet's or this machine's own.

use oblique_service::Failure;
use oblique_tls::{EchKey, TlsServer};
use oblique_upstream::Host;

use crate::https_record::HttpsRecord;
use crate::key_ring::{KeyRing, Rotation, SeedListener};
use crate::settings::Settings;

pub(crate) struct Ech {
    public_name: String,
    source: EchKeySource,
}

pub(crate) enum EchKeySource {
    Own(Box<KeyRing>),
    /// The name of the fleet's key.
    Wrapped(String),
}

impl Ech {
    /// Returns `None` if ECH is off.
    pub(crate) fn load(settings: &Settings) -> Result<Option<Self>, Failure> {
        let wrapped = settings.keys.as_ref().and_then(|fleet| fleet.keys.ech.clone());
        let Some(ech) = &settings.ech else {
            return match wrapped {
                Some(_) => Err(Failure::new("[keys] ech needs [ech] public-name")),
                None => Ok(None),
            };
        };
        let Ok(Host::Name(public_name)) = ech.public_name.trim().parse() else {
            return Err(Failure::new(format_args!(
                "[ech] public-name {:?} is not a DNS name",
                ech.public_name
            )));
        };
        let source = match wrapped {
            Some(_) if ech.rotate_every.or(ech.overlap).is_some() => {
                return Err(Failure::new(
                    "[ech] sets no schedule for a wrapped key; the authority does",
                ));
            }
            Some(name) => EchKeySource::Wrapped(name),
            None => EchKeySource::Own(Box::new(KeyRing::load(
                settings.state_dir()?.join("ech-keys.json"),
                Some(Rotation::ECH.with(ech.rotate_every, ech.overlap)),
            )?)),
        };
        Ok(Some(Self { public_name, source }))
    }

    /// Returns where the seeds come from, and a listener that puts them to use in `tls` and `record`.
    pub(crate) fn install_in(
        self,
        tls: &TlsServer,
        record: &HttpsRecord,
    ) -> (EchKeySource, SeedListener) {
        let Self { public_name, source } = self;
        let tls = tls.clone();
        let record = record.clone();
        let listener: SeedListener = Box::new(move |seeds| {
            let keys: Vec<EchKey> =
                seeds.iter().filter_map(|seed| EchKey::new(seed, &public_name).ok()).collect();
            let config_list = keys.first().map(EchKey::config_list);
            // The server must accept a key before DNS tells clients of it.
            tls.set_ech_keys(keys);
            record.set_ech_config_list(config_list);
        });
        (source, listener)
    }
}
