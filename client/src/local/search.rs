//! The domains that this machine's C library appends to a name.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use oblique_upstream::system_search_domains;
use oblique_wire::Name;

pub(crate) struct SearchDomains(ArcSwap<Vec<Name>>);

impl SearchDomains {
    pub(crate) fn read() -> Arc<Self> {
        Arc::new(Self(ArcSwap::from_pointee(system_search_domains())))
    }

    /// They change with the network, often a moment after its addresses.
    pub(crate) async fn keep_current(self: Arc<Self>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Ok(domains) = tokio::task::spawn_blocking(system_search_domains).await {
                self.0.store(domains.into());
            }
        }
    }

    /// Returns what stands before a search domain in `name`, if that could be a public name itself.
    pub(crate) fn strip(&self, name: &Name) -> Option<Name> {
        let domains = self.0.load();
        let bare = domains.iter().filter_map(|domain| name.replace_suffix(domain, &Name::root()));
        bare.filter(|bare| bare.depth() > 1).min_by_key(Name::depth)
    }
}

const INTERVAL: Duration = Duration::from_secs(5);
