//! One machine of a fleet: it follows the store, and uses each key wherever that can be done.
//!
//! | Module | Job |
//! |---|---|
//! | `follow` | Reads the store, and has the vault open what it can |
//! | `register`, `rotate`, `restore` | Write to the store |
//! | `odoh`, `tls_key`, `seeds`, `issuance` | Give the server each kind of key |
//! | `peers`, `peer_service` | Ask other machines, and answer them |
//! | `health` | Says whether the machine can serve |

mod error;
mod follow;
mod health;
mod issuance;
mod metrics;
mod odoh;
mod peer_service;
mod peers;
mod register;
mod restore;
mod rotate;
mod seeds;
mod tls_key;

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode};
use oblique_credentials::{
    AnswerFn, Fleet, FleetContext, FleetSettings, KeyHolder, KeyNames, ListedKeys, ProviderError,
    SealedQuery, SeedListener, WrappedTlsKey,
};
use oblique_odoh::Protocol;
use oblique_service::{Shutdown, Status, Throttle};
use oblique_traces as trace;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::key_kind::Purpose;
use crate::records::{Holdings, Records, Version, View};
use crate::store::Store;
use crate::vault::{Identity, MachineFile, Request, VaultClient};
pub use error::AgentError;
use follow::Follower;
use metrics::{Operation, Place};
use peers::{NoHolder, Peers};

/// One machine of a fleet. Its server uses it through the [`Fleet`] trait.
pub struct Agent {
    settings: FleetSettings,
    identity: Identity,
    vault: VaultClient,
    store: Store,
    /// The store's records as last read, unverified, or else why the store cannot be read.
    snapshot: watch::Sender<Result<Arc<Records>, String>>,
    /// Why the last write to the store failed, unless one has worked since.
    write_failure: Mutex<Option<String>>,
    state: ArcSwap<State>,
    peers: Peers,
    /// Answers ODoH queries. A proxy has none.
    answer: Option<AnswerFn>,
    /// The versions of the TLS key that have been paired with a certificate. An entry is live for
    /// as long as that certificate is served.
    tls_versions: Mutex<Vec<Weak<Version>>>,
    shutdown: Shutdown,
    no_holder_warning: Throttle,
}

/// What the machine believes and has opened. It is replaced whole, so readers take no lock.
#[derive(Default)]
struct State {
    view: View,
    holdings: Holdings,
    /// Whether the manifest lists this very machine, and not another of the same name.
    is_enrolled: bool,
    /// Whether the ticket key admits a machine that the TLS key does not.
    are_tickets_too_wide: bool,
}

impl Agent {
    /// Checks what can be checked without the store or the key process.
    pub fn check(settings: &FleetSettings) -> Result<(), AgentError> {
        if let KeyHolder::InProcess(path) = &settings.holder {
            MachineFile::read(path)?;
        }
        Store::new(&settings.store)?;
        Ok(())
    }

    /// Reads the store, or the machine's copy of it if the store is down, and keeps following it.
    pub async fn start(
        settings: &FleetSettings,
        context: FleetContext<'_>,
    ) -> Result<Arc<Self>, AgentError> {
        let vault = VaultClient::new(&settings.holder)?;
        let identity = vault.call(Request::Identity).await?.into_identity()?;
        let agent = Arc::new(Self {
            settings: settings.clone(),
            vault,
            store: Store::new(&settings.store)?,
            snapshot: watch::Sender::new(Err("it has not been read yet".into())),
            write_failure: Mutex::default(),
            state: ArcSwap::default(),
            peers: Peers::new(identity.certificate()?),
            identity,
            answer: context.answer,
            tls_versions: Mutex::default(),
            shutdown: context.shutdown.clone(),
            no_holder_warning: Throttle::new(),
        });
        metrics::export_zeros();
        let follower = Follower::start(agent.clone()).await?;
        agent.check_named_keys()?;
        if let Some(address) = settings.listen {
            peer_service::listen(&agent, address, context.server)?;
        }

        let shutdown = context.shutdown;
        shutdown.spawn_background(follower.keep_following());
        shutdown.spawn_background(agent.clone().keep_watching_store());
        shutdown.spawn_background(agent.clone().keep_writing());
        let measuring = agent.clone();
        shutdown.spawn_background(async move { measuring.peers.keep_measuring().await });
        Ok(agent)
    }

    fn check_named_keys(&self) -> Result<(), AgentError> {
        let state = self.state.load();
        for (key, purpose) in Purpose::of_each(&self.settings.keys) {
            let grant = state.view.manifest.grant(key)?;
            let held_here = self.holds(key);
            if grant.purpose != purpose {
                return Err(AgentError::WrongPurpose(key.to_owned()));
            }
            if !state.view.keys.contains_key(key) {
                return Err(AgentError::NoRecord(key.to_owned()));
            }
            if purpose == Purpose::Tls && !grant.remote_signing && !held_here {
                return Err(AgentError::RemoteSigningForbidden(key.to_owned()));
            }
            tracing::info!(key, policy = grant.policy, held_here, "using a wrapped key");
        }
        if let Some(error) = self.ticket_policy_error(&state) {
            return Err(error);
        }
        if let Some(warning) = self.proxy_holds_odoh_key(&state) {
            tracing::warn!("{warning}");
        }
        Ok(())
    }

    fn ticket_policy_error(&self, state: &State) -> Option<AgentError> {
        let KeyNames { tls: Some(tls), tickets: Some(tickets), .. } = &self.settings.keys else {
            return None;
        };
        let error = || AgentError::TicketsTooWide { tickets: tickets.clone(), tls: tls.clone() };
        state.are_tickets_too_wide.then(error)
    }

    fn holds(&self, key: &str) -> bool {
        self.state.load().holdings.keys.contains_key(key)
    }

    /// Returns where this machine's own vault is, as metrics label it.
    fn vault_place(&self) -> Place {
        match self.vault {
            VaultClient::InProcess(_) => Place::Local,
            VaultClient::KeyProcess(_) => Place::Isolated,
        }
    }

    /// Has the vault compose and sign a record, and returns its text.
    async fn signed_record(&self, request: Request) -> Result<String, AgentError> {
        Ok(self.vault.call(request).await?.into_record()?)
    }

    /// Sends a request to the nearest holders of `key`, and returns the first conclusive reply.
    async fn ask_holders(
        &self,
        operation: Operation,
        key: &str,
        path: &str,
        body: &Bytes,
    ) -> Result<Response<Bytes>, NoHolder> {
        let started = Instant::now();
        let asking = self.peers.ask_holders(key, path, body);
        let outcome = trace::span(trace::Parent::current(), "ask holder", asking).await;
        let is_ok = outcome.as_ref().is_ok_and(|response| response.status().is_success());
        metrics::observe(operation, Place::Remote, is_ok, started);
        if let Err(error) = &outcome
            && self.no_holder_warning.is_due()
        {
            tracing::error!(key, %error, "no holder of the key can be reached");
        }
        outcome
    }
}

impl Fleet for Agent {
    fn tls_key(self: Arc<Self>, key: &str) -> Arc<dyn WrappedTlsKey> {
        Arc::new(tls_key::TlsKey { agent: self, name: key.to_owned() })
    }

    fn follow_seeds(
        self: Arc<Self>,
        key: String,
        listener: SeedListener,
    ) -> BoxFuture<'static, Result<(), ProviderError>> {
        Box::pin(async move { Ok(self.start_following_seeds(key, listener).await?) })
    }

    fn oblivious_keys(&self, key: &str, protocol: Protocol) -> Option<ListedKeys> {
        let view = &self.state.load().view;
        let record = view.keys.get(key)?;
        Some(ListedKeys {
            current: record.current()?.oblivious_keys(protocol)?,
            next: record
                .pending()
                .and_then(|next| next.oblivious_keys(protocol))
                .unwrap_or_default(),
            max_age: view.manifest.keys.get(key)?.client_max_age(),
        })
    }

    fn answer_sealed<'a>(
        &'a self,
        key: &'a str,
        query: SealedQuery<'a>,
    ) -> BoxFuture<'a, Result<Bytes, StatusCode>> {
        Box::pin(self.answer_anywhere(key, query))
    }

    fn report(&self, status: &mut Status) {
        self.report_health(status);
    }
}
