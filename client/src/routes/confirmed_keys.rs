//! Keeps each target's confirmation of its key on disk, so that a restart needs no new one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_odoh::{Protocol, PublicKey};
use oblique_odoh_client::Route as OdohRoute;
use oblique_odoh_client::key_trust::Confirmation;
use oblique_service::files::{self, Stored};
use oblique_service::{FileError, Shutdown, state_dir, unix_time};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::config::{Config, Endpoint};

/// The routes of one config, and where their confirmations are kept.
#[derive(Default)]
pub(super) struct ConfirmedKeys {
    path: Option<PathBuf>,
    /// Stands for the authorities and the trust anchors.
    trust: String,
    routes: Vec<(String, OdohRoute)>,
}

#[derive(Default, Deserialize, Serialize)]
struct Contents {
    routes: BTreeMap<String, Entry>,
}

impl Stored for Contents {}

/// A key is a list of that key alone, in base64. A time is in seconds since 1970.
#[derive(Deserialize, Serialize)]
struct Entry {
    key: String,
    next: Option<String>,
    signed: bool,
    saved: u64,
    refresh: u64,
    ends: u64,
}

type Confirmed = Confirmation<Arc<PublicKey>>;

impl ConfirmedKeys {
    pub(super) fn new(config: &Config) -> Self {
        let anchors = config.dnssec.trust_anchors.iter().map(PathBuf::as_path);
        let files = config.ca.as_deref().into_iter().chain(anchors);
        Self {
            path: state_dir(config.state_dir.as_deref()).ok().map(|folder| folder.join(FILE)),
            trust: files.map(|file| hash(&std::fs::read(file).unwrap_or_default())).collect(),
            routes: Vec::new(),
        }
    }

    /// A confirmation holds only under the settings that it was made with. So its name is a hash of
    /// them, and a user who changes a pin or an authority gets a new check.
    pub(super) fn add(&mut self, route: &OdohRoute, target: &Endpoint, post_quantum: bool) {
        let settings = (route.path().proxy(), target, post_quantum, &self.trust);
        self.routes.push((hash(format!("{settings:?}").as_bytes()), route.clone()));
    }

    /// Gives each route what an earlier run has left, and keeps the file current from then on. The
    /// file guards nothing, so the stub goes on without it if it cannot be read.
    pub(super) fn start(&self, tasks: &Shutdown) {
        let Some(path) = self.path.as_ref().filter(|_| !self.routes.is_empty()) else { return };
        let stored: Option<Contents> = files::load(path).unwrap_or_else(|error| {
            tracing::warn!(%error, "going on without the keys that were confirmed before");
            None
        });
        let stored = stored.unwrap_or_default();
        for (name, route) in &self.routes {
            let protocol = route.path().protocol();
            let entry = stored.routes.get(name);
            let earlier = entry.and_then(|entry| entry.read(protocol, Instant::now(), unix_time()));
            if let Some(earlier) = earlier.clone() {
                route.resume(earlier);
            }
            tasks.spawn_background(keep_current(
                path.clone(),
                name.clone(),
                route.clone(),
                earlier,
            ));
        }
    }
}

async fn keep_current(path: PathBuf, name: String, route: OdohRoute, mut saved: Option<Confirmed>) {
    loop {
        let current = route.confirmation_after_check().await;
        if current == saved {
            continue;
        }
        saved = current;
        let entry = saved.as_ref().map(|saved| Entry::new(saved, Instant::now(), unix_time()));
        let (path, name) = (path.clone(), name.clone());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || save(&path, name, entry)).await
        {
            tracing::warn!(%error, "a restart will have to confirm the target's key again");
        }
    }
}

fn save(path: &Path, name: String, entry: Option<Entry>) -> Result<(), FileError> {
    static ONE_WRITER: Mutex<()> = Mutex::new(());
    let _turn = ONE_WRITER.lock();
    let mut contents: Contents = files::load(path).ok().flatten().unwrap_or_default();
    contents.replace(name, entry, unix_time());
    files::store(path, &contents)
}

impl Contents {
    fn replace(&mut self, name: String, entry: Option<Entry>, unix_now: u64) {
        self.routes.retain(|other, entry| *other != name && unix_now < entry.ends);
        if self.routes.len() >= MAX_ROUTES {
            self.routes.pop_first();
        }
        self.routes.extend(entry.map(|entry| (name, entry)));
    }
}

impl Entry {
    fn new(confirmed: &Confirmed, now: Instant, unix_now: u64) -> Self {
        let write = |key: &Arc<PublicKey>| {
            BASE64_STANDARD.encode(key.protocol().encode_keys(std::slice::from_ref(&**key)))
        };
        // A second less makes up for the rounding of both runs' clocks.
        let time = |at: Instant| (unix_now + at.duration_since(now).as_secs()).saturating_sub(1);
        Self {
            key: write(&confirmed.key),
            next: confirmed.next.as_ref().map(write),
            signed: confirmed.is_signed,
            saved: unix_now,
            refresh: time(confirmed.refresh_at),
            ends: time(confirmed.ends_at),
        }
    }

    /// Returns `None` if the clock has gone back, since the entry's age is then unknown.
    fn read(&self, protocol: Protocol, now: Instant, unix_now: u64) -> Option<Confirmed> {
        let key = |text: &str| {
            let keys = protocol.parse_keys(&BASE64_STANDARD.decode(text).ok()?).ok()?;
            keys.into_iter().next().map(Arc::new)
        };
        let time = |at: u64| now.checked_add(Duration::from_secs(at.saturating_sub(unix_now)));
        let confirmed = Confirmation {
            key: key(&self.key)?,
            next: self.next.as_deref().and_then(key),
            is_signed: self.signed,
            refresh_at: time(self.refresh)?,
            ends_at: time(self.ends)?,
        };
        (self.saved..self.ends).contains(&unix_now).then_some(confirmed)
    }
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

const FILE: &str = "confirmed-keys.json";
const MAX_ROUTES: usize = 256;

#[cfg(test)]
mod tests {
    use oblique_odoh::KeyFamily;

    use super::*;

    fn confirmed(protocol: Protocol, refresh_at: Instant, ends_at: Instant) -> Confirmed {
        let [key, next] = [1, 2].map(|seed| {
            Arc::new(KeyFamily::derive(&[seed; 32]).unwrap().public_keys(protocol).remove(0))
        });
        Confirmation { key, next: Some(next), is_signed: true, refresh_at, ends_at }
    }

    #[test]
    fn a_confirmation_is_read_back_only_between_its_saving_and_its_end() {
        let now = Instant::now();
        let after = |seconds| now + Duration::from_secs(seconds);
        for protocol in Protocol::ALL {
            let entry = Entry::new(&confirmed(protocol, after(50), after(100)), now, 1000);
            assert_eq!(entry.read(protocol, now, 1060), Some(confirmed(protocol, now, after(39))));
            assert_eq!([999, 1099].map(|time| entry.read(protocol, now, time)), [None, None]);
        }
    }

    #[test]
    fn at_most_256_confirmations_are_kept_and_none_past_its_end() {
        let (mut contents, now) = (Contents::default(), Instant::now());
        let confirmed = confirmed(Protocol::Odoh, now, now + Duration::from_secs(100));
        for number in 0..300 {
            contents.replace(number.to_string(), Some(Entry::new(&confirmed, now, 1000)), 1000);
        }
        assert_eq!(contents.routes.len(), 256);
        contents.replace("other".into(), None, 1100);
        assert!(contents.routes.is_empty());
    }
}
