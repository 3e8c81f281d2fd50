//! Which targets may be reached.

mod key_lists;
mod oversight;
mod pools;
mod redirects;
mod target;
mod tunnel_ration;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;
use oblique_net::Bucket;
use oblique_server::read_token;
use oblique_service::{Failure, Status};
use oblique_upstream::{Connector, Dialer, Error, PoolLimits, TlsOptions, Trust};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::Serialize;
use tokio::time::Instant;
use zeroize::Zeroizing;

use crate::config::TargetsTable;
use crate::destination::Authority;
use crate::metrics;
use crate::response::Refusal;
pub(crate) use key_lists::KeyList;
pub(crate) use oversight::{DeniedHost, Oversight, TargetCount};
pub(crate) use target::Target;
use target::TargetSettings;

pub(crate) struct Targets {
    /// The targets under `allow`.
    listed: HashMap<Authority, Listed>,
    /// `None` if only listed targets may be reached.
    unlisted: Option<Arc<Unlisted>>,
    /// The hosts under `deny`.
    pub(crate) denied: HashSet<String>,
    pub(crate) oversight: Arc<Oversight>,
    table: TargetsTable,
    trust: Trust,
}

struct Listed {
    target: Arc<Target>,
    token: Option<Zeroizing<String>>,
}

/// The targets that clients have named.
struct Unlisted {
    targets: Cache<Authority, Arc<Target>>,
    /// Each new target costs a lookup and a connection.
    newcomers: Mutex<Bucket>,
}

impl Targets {
    pub(crate) fn new(table: &TargetsTable) -> Result<Self, Failure> {
        table.check()?;
        let unlisted = || Unlisted {
            targets: Cache::new(MAX_UNLISTED),
            newcomers: Bucket::new(NEWCOMERS_PER_SECOND, NEWCOMER_BURST, Instant::now()).into(),
        };
        let mut targets = Self {
            listed: HashMap::new(),
            unlisted: (!table.allow_only).then(|| unlisted().into()),
            denied: table.deny.iter().map(|host| host.0.clone()).collect(),
            oversight: Oversight::new().into(),
            table: table.clone(),
            trust: Trust::load(table.ca.as_deref())?,
        };
        for authority in &table.allow {
            let token = table.tokens.get(authority).map(|path| read_token(path)).transpose()?;
            let target =
                targets.new_target(authority, true, token.as_deref().map(String::as_str))?;
            targets.listed.insert(authority.clone(), Listed { target, token });
        }
        Ok(targets)
    }

    /// Keeps the connections and key lists of `old` wherever a reload has changed nothing for them.
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.oversight = old.oversight.clone();
        if !self.table.treats_targets_like(&old.table) || !is_same_trust(&self.trust, &old.trust) {
            return;
        }
        if self.unlisted.is_some() && old.unlisted.is_some() {
            self.unlisted.clone_from(&old.unlisted);
        }
        for (authority, listed) in &mut self.listed {
            if let Some(old) = old.listed.get(authority).filter(|old| old.token == listed.token) {
                listed.target = old.target.clone();
            }
        }
    }

    pub(crate) fn get(&self, authority: &Authority) -> Result<Arc<Target>, Refusal> {
        if self.oversight.denies(&authority.0.host, &self.denied) {
            let reason = "this proxy's operator has denied that target";
            return Err(Refusal::denied(StatusCode::FORBIDDEN, reason));
        }
        if let Some(listed) = self.listed.get(authority) {
            return Ok(listed.target.clone());
        }
        let Some(unlisted) = self.unlisted.as_ref().filter(|_| authority.0.port == 443) else {
            let reason = "this proxy does not relay to that target";
            return Err(Refusal::denied(StatusCode::FORBIDDEN, reason));
        };
        unlisted.targets.get_or_insert_with(authority, || {
            if !unlisted.newcomers.lock().take(Instant::now()) {
                return Err(Error::Overloaded.into());
            }
            Ok(self.new_target(authority, false, None)?)
        })
    }

    /// Probes the listed targets whose last request failed.
    pub(crate) async fn probe(&self) {
        join_all(self.listed.values().map(|listed| listed.target.probe_if_suspect())).await;
    }

    /// A dead target is only a warning, since another proxy would do no better with it.
    pub(crate) fn report(&self, status: &mut Status) {
        let mut states = Vec::new();
        for (authority, listed) in &self.listed {
            states.push((authority.0.authority(), listed.target.failure()));
        }
        states.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, failure) in &states {
            let state = if failure.is_some() { "down" } else { "no failure seen" };
            let error = failure.as_ref().map(Error::to_string);
            let entry = StatusEntry { target: name, up: failure.is_none(), error };
            status.push("targets", format_args!("{name}: {state}"), entry);
            if let Some(failure) = failure {
                status.warn(format_args!("target {name} is down: {failure}"));
            }
        }
        if let Some(unlisted) = &self.unlisted {
            let count = unlisted.targets.len();
            status.set("other_targets", format_args!("{count} that clients have named"), count);
        }
        metrics::set_targets_up(
            states.into_iter().map(|(name, failure)| (name, failure.is_none())),
        );
    }

    fn new_target(
        &self,
        authority: &Authority,
        is_listed: bool,
        token: Option<&str>,
    ) -> Result<Arc<Target>, Error> {
        let dialer = Dialer { public_only: !is_listed, ..Dialer::default() };
        let tls = TlsOptions { trust: self.trust.clone(), ..TlsOptions::default() };
        let connector = Connector::new(authority.0.clone(), dialer, tls).with_token(token)?;
        let settings = TargetSettings {
            is_listed,
            pool: PoolLimits {
                connections: self.table.connections.get().into(),
                idle_timeout: self.table.idle_timeout.0,
                ..PoolLimits::default()
            },
            timeout: self.table.timeout.0,
            rate: self.table.rate.unwrap_or(if is_listed { 0 } else { UNLISTED_RATE }),
            // Clients choose the unlisted targets, so those share one label.
            label: if is_listed { authority.0.authority() } else { "unlisted".to_owned() },
        };
        Target::new(connector, settings).map(Arc::new)
    }
}

fn is_same_trust(a: &Trust, b: &Trust) -> bool {
    match (a, b) {
        (Trust::System, Trust::System) => true,
        (Trust::Only(a), Trust::Only(b)) => a.roots == b.roots,
        _ => false,
    }
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    target: &'a str,
    up: bool,
    error: Option<String>,
}

const MAX_UNLISTED: usize = 1024;
const NEWCOMERS_PER_SECOND: f64 = 50.0;
const NEWCOMER_BURST: f64 = 500.0;
const UNLISTED_RATE: u32 = 5000;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Naming a target sends it nothing.
    #[tokio::test(start_paused = true)]
    async fn clients_can_name_only_so_many_targets_and_only_so_fast() {
        let targets = Targets::new(&TargetsTable::default()).unwrap();
        let mut names = (0..).map(|number| format!("t{number}.test").parse().unwrap());
        let mut try_names =
            || names.by_ref().take(600).filter(|name| targets.get(name).is_ok()).count();
        assert_eq!(try_names(), 500);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(try_names(), 50);
        for _ in 0..3 {
            tokio::time::advance(Duration::from_secs(10)).await;
            try_names();
        }
        assert!((900..=1024).contains(&targets.unlisted.unwrap().targets.len()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_target_takes_sixty_tunnels_at_once_and_then_twenty_a_second() {
        let targets = Targets::new(&TargetsTable::default()).unwrap();
        let target = targets.get(&"t.test".parse().unwrap()).unwrap();
        let admitted = || (0..100).filter(|_| target.admits_tunnel()).count();
        assert_eq!(admitted(), 60);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(admitted(), 20);
    }
}
