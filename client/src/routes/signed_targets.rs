//! Remembers which targets have had a DNSSEC-signed key.
//!
//! It is kept on disk, so that an impostor gains nothing by waiting for the stub to restart.

use std::collections::BTreeMap;
use std::path::PathBuf;

use oblique_odoh::Suite;
use oblique_service::files::{self, Stored};
use oblique_service::{Failure, state_dir};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::Config;

pub(super) struct SignedTargets {
    path: Result<PathBuf, Failure>,
    /// The suites of each target's signed keys, by its host and port.
    suites: Mutex<BTreeMap<String, Vec<String>>>,
}

#[derive(Default, Deserialize, Serialize)]
struct Contents {
    targets: BTreeMap<String, Vec<String>>,
}

impl Stored for Contents {
    // The stub must still be able to read it after root has run `oblique doctor`.
    const MODE: u32 = files::PUBLIC;
}

impl SignedTargets {
    /// A file that cannot be read is an error, since going on without it would allow a downgrade.
    pub(super) fn load(config: &Config) -> Result<Self, Failure> {
        let path = match &config.routes.signed_targets {
            Some(path) => Ok(path.to_path_buf()),
            None => state_dir(config.state_dir.as_deref()).map(|folder| folder.join(FILE)),
        };
        let stored: Option<Contents> = path.as_deref().map_or(Ok(None), files::load)?;
        Ok(Self { path, suites: stored.unwrap_or_default().targets.into() })
    }

    pub(super) fn suites_of(&self, target: &str) -> Vec<Suite> {
        let suites = self.suites.lock();
        suites.get(target).into_iter().flatten().filter_map(|name| name.parse().ok()).collect()
    }

    /// Records what a validated answer has shown. No suites means that there is no signed key.
    pub(super) fn record(&self, target: &str, suites: Vec<Suite>) {
        if self.suites_of(target) == suites {
            return;
        }
        let change = |known: &mut BTreeMap<String, Vec<String>>| {
            known.insert(target.to_owned(), suites.iter().map(Suite::to_string).collect());
            known.retain(|_, suites| !suites.is_empty());
        };
        let mut known = self.suites.lock();
        change(&mut known);
        let save = |path: PathBuf| {
            Ok(files::update(&path, |stored: &mut Contents| change(&mut stored.targets))?)
        };
        if let Err(error) = self.path.clone().and_then(save) {
            tracing::warn!(%error, "a restart will forget which targets have signed keys");
        }
    }
}

const FILE: &str = "signed-targets.json";
