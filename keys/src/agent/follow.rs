//! Keeps the agent in step with the store.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oblique_credentials::KeyNames;
use oblique_service::{Throttle, files, unix_time};
use tokio::time::{Instant, sleep, timeout};

use super::error::AgentError;
use super::metrics::{self, Operation};
use super::{Agent, State};
use crate::policy;
use crate::records::{Holdings, Records, StoreCopy, View};
use crate::vault::Request;

/// Verifies what the store holds, and passes it on to the vault, the agent and the disk.
pub(super) struct Follower {
    agent: Arc<Agent>,
    view: View,
    /// The records that the vault was last given, and how many versions were unexpired then.
    loaded: Option<(Records, usize)>,
    /// What mattered in the copy that was last saved.
    saved: Option<(Records, Vec<Option<SocketAddr>>)>,
}

impl Follower {
    /// Reads the machine's copy of the store and then the store, and opens the keys.
    pub(super) async fn start(agent: Arc<Agent>) -> Result<Self, AgentError> {
        let view = agent.identity.new_view();
        let mut follower = Self { agent: agent.clone(), view, loaded: None, saved: None };
        follower.read_copy()?;
        match agent.store.read().await {
            Ok(records) => {
                follower.verify(&records);
                agent.set_snapshot(Ok(records));
            }
            Err(error) if !follower.view.has_manifest() => return Err(error.into()),
            Err(error) => {
                tracing::warn!(%error, "the key store is down; starting from the local copy");
                agent.set_snapshot(Err(error.to_string()));
            }
        }
        if !follower.view.has_manifest() {
            return Err(AgentError::NoManifest);
        }
        follower.apply().await?;
        Ok(follower)
    }

    pub(super) async fn keep_following(mut self) {
        let mut snapshots = self.agent.snapshot.subscribe();
        snapshots.mark_changed();
        let warning = Throttle::new();
        loop {
            // Keys also expire while nothing changes.
            let _ = timeout(EXPIRY_CHECK_PERIOD, snapshots.changed()).await;
            let snapshot = snapshots.borrow_and_update().clone();
            if let Ok(records) = snapshot {
                self.verify(&records);
            }
            match self.apply().await {
                Err(AgentError::Removed(_)) if warning.is_due() => {
                    tracing::error!("this machine has been removed from the fleet");
                }
                Err(error) if warning.is_due() => tracing::warn!(%error, "cannot take in new keys"),
                _ => {}
            }
        }
    }

    fn verify(&mut self, records: &Records) {
        for (record, refusal) in self.view.update(records) {
            metrics::count_refusal(refusal);
            tracing::warn!(record, reason = refusal.label(), "refused a record from the key store");
        }
    }

    /// Puts what has been verified to use, and saves it.
    async fn apply(&mut self) -> Result<(), AgentError> {
        // A key process that is down must not keep a removal from being remembered.
        let saved = self.save_copy().await;
        // The vault comes before the state, so that no key is published here that cannot be opened.
        let holdings = self.load_vault().await?;
        metrics::export_keys(&self.view, &holdings, unix_time());
        self.replace_state(holdings)?;
        if !self.agent.state.load().is_enrolled {
            return Err(AgentError::Removed(self.agent.identity.name.clone()));
        }
        saved
    }

    /// Gives the vault the records, if they have changed or a version has expired.
    async fn load_vault(&mut self) -> Result<Holdings, AgentError> {
        let now = unix_time();
        let mut unexpired = 0;
        for (key, record) in &self.view.keys {
            unexpired += record.unexpired(self.view.manifest.keys[key].rotation, now).len();
        }
        let records = self.view.key_material();
        if self.loaded.as_ref().is_some_and(|(old, count)| *old == records && *count == unexpired) {
            return Ok(self.agent.state.load().holdings.clone());
        }

        let started = Instant::now();
        let reply = self.agent.vault.call(Request::Load(records.clone())).await;
        metrics::observe(Operation::Unwrap, self.agent.vault_place(), reply.is_ok(), started);
        let holdings = reply?.into_holdings()?;
        self.loaded = Some((records, unexpired));
        Ok(holdings)
    }

    fn replace_state(&self, holdings: Holdings) -> Result<(), AgentError> {
        let agent = &self.agent;
        let old = agent.state.load();
        if old.view.accepted == self.view.accepted && old.holdings == holdings {
            return Ok(());
        }
        let own_pin = agent.identity.transport_pin()?;
        let listed = self.view.manifest.machines.get(&agent.identity.name);
        let are_tickets_too_wide = if old.view.manifest_id == self.view.manifest_id {
            old.are_tickets_too_wide
        } else {
            self.are_tickets_too_wide()
        };
        agent.peers.update(&self.view, &agent.identity.name);
        agent.state.store(Arc::new(State {
            view: self.view.clone(),
            holdings,
            is_enrolled: listed.is_some_and(|machine| machine.transport_pin == own_pin),
            are_tickets_too_wide,
        }));
        Ok(())
    }

    fn are_tickets_too_wide(&self) -> bool {
        let KeyNames { tls, tickets, .. } = &self.agent.settings.keys;
        let grant = |key: &Option<String>| self.view.manifest.keys.get(key.as_ref()?);
        let both = grant(tickets).zip(grant(tls));
        both.is_some_and(|(tickets, tls)| !policy::implies(&tickets.policy, &tls.policy))
    }

    fn copy_path(&self) -> PathBuf {
        let name = format!("key-store-{}.json", self.agent.identity.name);
        self.agent.settings.state_dir.join(name)
    }

    fn read_copy(&mut self) -> Result<(), AgentError> {
        if let Some(StoreCopy { records }) = files::load(&self.copy_path())? {
            self.view.update(&records);
        }
        Ok(())
    }

    /// Saves the accepted records, unless only heartbeats have changed.
    async fn save_copy(&mut self) -> Result<(), AgentError> {
        let addresses = self.view.registrations.values().map(|machine| machine.address).collect();
        let essentials = Some((self.view.key_material(), addresses));
        if self.saved == essentials {
            return Ok(());
        }
        let path = self.copy_path();
        let copy = StoreCopy { records: self.view.accepted.clone() };
        tokio::task::spawn_blocking(move || files::store(&path, &copy)).await??;
        self.saved = essentials;
        Ok(())
    }
}

impl Agent {
    /// Keeps [`Agent::snapshot`] current.
    pub(super) async fn keep_watching_store(self: Arc<Self>) {
        let warning = Throttle::new();
        loop {
            let error = self.store.watch(|records| self.set_snapshot(Ok(records.clone()))).await;
            self.set_snapshot(Err(error.to_string()));
            if warning.is_due() {
                tracing::warn!(%error, "the key store is down; serving with the keys at hand");
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Returns the store's records as last read, or `None` while the store is down.
    pub(super) fn stored_records(&self) -> Option<Arc<Records>> {
        self.snapshot.borrow().as_ref().ok().cloned()
    }

    fn set_snapshot(&self, snapshot: Result<Records, String>) {
        metrics::export_store_up(snapshot.is_ok());
        self.snapshot.send_modify(|old| *old = snapshot.map(Arc::new));
    }
}

const EXPIRY_CHECK_PERIOD: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);
