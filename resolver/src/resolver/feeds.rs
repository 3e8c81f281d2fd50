//! What a daemon and its operator do about the zones that keep themselves current.

use std::path::Path;
use std::sync::Arc;

use oblique_download::keep_only;
use oblique_service::Shutdown;

use super::front::Resolver;
use crate::error::ControlError;
use crate::feeds::{AnyFeed, RootZone, is_known_copy};

impl Resolver {
    /// Keeps the zones current and stored, until another resolver inherits from this one. It also
    /// removes the copies in `state_dir` of zones that the settings no longer name.
    pub fn follow_zones(&self, state_dir: Option<&Path>, shutdown: &Shutdown) {
        let copies: Vec<_> = self.feeds().filter_map(|feed| feed.copy()).collect();
        self.feeds().for_each(|feed| shutdown.spawn_listener(feed.follow()));
        let Some(folder) = state_dir.map(Path::to_owned) else { return };
        let tidy = move || keep_only(&folder, "target", &copies, is_known_copy);
        shutdown.spawn_listener(async move { drop(tokio::task::spawn_blocking(tidy)) });
    }

    /// Says which files of zones and of their keys were refused when the settings were read.
    pub fn refused_zones(&self) -> Vec<String> {
        self.feeds().filter_map(|feed| feed.refusal()).collect()
    }

    /// Puts into force the copy of the zone `name` that has been held back because it has shrunk,
    /// or because its serial has gone back. Returns its serial.
    pub async fn accept_zone(&self, name: &str) -> Result<u32, ControlError> {
        let plain = |name: &str| name.trim().trim_end_matches('.').to_lowercase();
        let feed = self.feeds().find(|feed| plain(feed.name()) == plain(name));
        feed.ok_or(ControlError::NoSuchZone)?.accept().await.ok_or(ControlError::NothingHeld)
    }

    pub(super) fn inherit_zones(&self, old: &Self) {
        old.feeds().for_each(|feed| feed.retire());
        self.0.engine.policy_set.inherit(&old.0.engine.policy_set);
    }

    fn feeds(&self) -> impl Iterator<Item = Arc<dyn AnyFeed>> {
        let engine = &self.0.engine;
        let root = engine.fetcher.upstreams.recursor.local_root.as_ref().and_then(RootZone::feed);
        engine.policy_set.feeds().chain(root)
    }
}
