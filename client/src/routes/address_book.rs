//! Remembers the last good addresses of the proxies and servers, for a start at which no bootstrap
//! server can be asked.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oblique_service::files::{self, Stored};
use oblique_service::state_dir;
use oblique_upstream::{Connector, ServerUrl};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::route::Route;
use crate::config::Config;

pub(super) struct AddressBook {
    path: Option<PathBuf>,
    contents: Mutex<Contents>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Contents {
    hosts: BTreeMap<String, Vec<IpAddr>>,
}

impl Stored for Contents {}

impl Contents {
    fn insert(&mut self, host: String, addresses: Vec<IpAddr>) {
        if self.hosts.len() >= MAX_HOSTS {
            self.hosts.pop_first();
        }
        self.hosts.insert(host, addresses);
    }
}

impl AddressBook {
    /// The file guards nothing, so the stub starts without it if it cannot be read.
    pub(super) fn load(config: &Config) -> Self {
        let path = state_dir(config.state_dir.as_deref()).ok().map(|folder| folder.join(FILE));
        let contents = path.as_deref().map_or(Ok(None), files::load).unwrap_or_else(|error| {
            tracing::warn!(%error, "going on without the remembered addresses");
            None
        });
        Self { path, contents: Mutex::new(contents.unwrap_or_default()) }
    }

    pub(super) fn addresses_of(&self, server: &ServerUrl) -> Vec<IpAddr> {
        self.contents.lock().hosts.get(&server.host.to_string()).cloned().unwrap_or_default()
    }

    pub(super) async fn keep_current(self: Arc<Self>, routes: Vec<Arc<Route>>) {
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            routes.iter().for_each(|route| self.remember(route.connector()));
        }
    }

    /// Saves the connector's addresses, unless one of them is saved already. That spares a router's
    /// flash, since a large service shows other addresses each time.
    fn remember(&self, connector: &Connector) {
        let (good, known) = (connector.last_good(), self.addresses_of(connector.url()));
        // `localhost` is never looked up.
        let host = connector.url().host.to_string();
        if good.is_empty() || host == "localhost" || good.iter().any(|one| known.contains(one)) {
            return;
        }
        let Some(path) = self.path.clone() else { return };
        let mut contents = self.contents.lock();
        contents.insert(host, good);
        let contents = contents.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = files::store(&path, &contents) {
                tracing::warn!(%error, "a restart will forget the proxies' addresses");
            }
        });
    }
}

const FILE: &str = "addresses.json";
const MAX_HOSTS: usize = 256;
const CHECK_PERIOD: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_256_hosts_are_remembered() {
        let mut contents = Contents::default();
        for number in (0..300).rev() {
            contents.insert(format!("p{number}.test"), vec![[192, 0, 2, 1].into()]);
        }
        assert_eq!((contents.hosts.len(), contents.hosts.contains_key("p0.test")), (256, true));
    }
}
