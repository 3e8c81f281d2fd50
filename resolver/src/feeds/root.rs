//! The local root zone, from a file or from a feed. Either way it is verified before it is used.

use std::fmt::Display;
use std::sync::Arc;

use oblique_service::{Failure, Status, format_time};
use serde::Serialize;

use super::edition::ZoneKind;
use super::feed::Feed;
use super::follow::AnyFeed;
use crate::dnssec::{Anchors, check_fetched_root_zone, load_root_zone};
use crate::error::SetupError;
use crate::master_file::{Fault, Record};
use crate::metrics::METRICS;
use crate::network::Network;
use crate::recursion::LocalRoot;
use crate::settings::{Settings, ZoneSource};

#[derive(Clone)]
pub(crate) enum RootZone {
    File(Arc<LocalRoot>),
    Fetched(Arc<Feed<VerifiedRoot>>),
}

/// Tells a feed how to read the root zone.
pub(crate) struct VerifiedRoot {
    anchors: Arc<Anchors>,
    network: Arc<dyn Network>,
}

impl RootZone {
    pub(crate) fn load(
        source: &ZoneSource,
        settings: &Settings,
        anchors: &Arc<Anchors>,
    ) -> Result<Self, SetupError> {
        let network = settings.network.clone();
        if let Some(file) = source.file() {
            return Ok(Self::File(load_root_zone(file, anchors, network.unix_time())?.into()));
        }
        let kind = VerifiedRoot { anchors: anchors.clone(), network };
        let title = "the local root zone".to_owned();
        Feed::load(kind, source, source.name(), title, settings).map(Self::Fetched)
    }

    pub(crate) fn current(&self) -> Option<Arc<LocalRoot>> {
        match self {
            Self::File(root) => Some(root.clone()),
            Self::Fetched(feed) => Option::clone(&feed.current()),
        }
    }

    pub(crate) fn feed(&self) -> Option<Arc<dyn AnyFeed>> {
        match self {
            Self::File(_) => None,
            Self::Fetched(feed) => Some(feed.clone()),
        }
    }

    pub(crate) fn report(&self, status: &mut Status, now: u64) {
        let (soa_expiry, remedy) = match self {
            Self::File(_) => (None, "fetch it again and reload"),
            Self::Fetched(feed) => {
                feed.warn(status);
                (feed.health().expiry, "check its source")
            }
        };
        let Some(root) = self.current() else {
            return METRICS.local_root_expiry.set(soa_expiry.unwrap_or(0) as i64);
        };
        let (serial, expires) = (root.serial, root.expiry.min(soa_expiry.unwrap_or(u64::MAX)));
        METRICS.local_root_expiry.set(expires as i64);
        let text = format!("serial {serial}, until {}", format_time(expires));
        status.set("local_root", text, StatusEntry { serial, expires });
        if !root.is_usable(now) {
            status.warn(format_args!(
                "the local root zone has expired, so the root's servers are asked; {remedy}"
            ));
        }
    }
}

impl ZoneKind for VerifiedRoot {
    type Zone = LocalRoot;
    type Builder = Vec<Record>;

    fn builder(&self) -> Vec<Record> {
        Vec::new()
    }

    fn add(&self, records: &mut Vec<Record>, record: Record, _: &dyn Display) -> Result<(), Fault> {
        records.push(record);
        Ok(())
    }

    /// Its digest proves that it is whole, so its size need not be judged.
    fn finish(&self, records: Vec<Record>) -> Result<(LocalRoot, usize), Failure> {
        Ok((check_fetched_root_zone(&records, &self.anchors, self.network.unix_time())?, 0))
    }
}

#[derive(Serialize)]
struct StatusEntry {
    serial: u32,
    expires: u64,
}
