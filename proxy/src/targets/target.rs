//! One target, and the connections to it that all clients share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode, Uri};
use oblique_net::{Bucket, Stream, media};
use oblique_odoh::key_headers::{NamedKey, next_key};
use oblique_odoh::{Protocol, Suite};
use oblique_odoh_client::messages::key_list_request;
use oblique_server::InFlight;
use oblique_upstream::{Connector, Error, PoolLimits, ServerUrl};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Targets;
use super::key_lists::{KeyList, KeyLists};
use super::pools::Pools;
use crate::metrics::TargetMetrics;
use crate::response::Refusal;

pub(crate) struct Target {
    /// Tells this target's queries from others' in the queue for costly work.
    pub(crate) id: u64,
    /// Whether the operator has named it, and not only a client.
    pub(crate) is_listed: bool,
    pub(crate) in_flight: InFlight,
    pub(crate) key_lists: KeyLists,
    pools: Pools,
    root: Uri,
    timeout: Duration,
    queries: Option<Mutex<Bucket>>,
    metrics: TargetMetrics,
    /// Set by a request or a tunnel that fails, and cleared by a request that gets a reply.
    is_suspect: AtomicBool,
    /// Why the last probe failed.
    failure: Mutex<Option<Error>>,
}

/// How a target is treated.
pub(super) struct TargetSettings {
    pub(super) is_listed: bool,
    pub(super) pool: PoolLimits,
    pub(super) timeout: Duration,
    /// Queries a second, or zero for no limit.
    pub(super) rate: u32,
    pub(super) label: String,
}

impl Target {
    pub(super) fn new(connector: Connector, settings: TargetSettings) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let now = Instant::now();
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            is_listed: settings.is_listed,
            in_flight: InFlight::default(),
            key_lists: KeyLists::default(),
            root: connector.url().uri("/")?,
            pools: Pools::new(&connector, settings.pool),
            timeout: settings.timeout,
            queries: (settings.rate > 0).then(|| Bucket::for_rate(settings.rate, now).into()),
            metrics: TargetMetrics::new(settings.label),
            is_suspect: AtomicBool::new(false),
            failure: Mutex::default(),
        })
    }

    pub(super) fn url(&self) -> &ServerUrl {
        self.pools.connector().url()
    }

    pub(crate) fn uri(&self, path: PathAndQuery) -> Result<Uri, Error> {
        let mut parts = self.root.clone().into_parts();
        parts.path_and_query = Some(path);
        Ok(Uri::from_parts(parts).map_err(http::Error::from)?)
    }

    /// Returns how many more requests its connections could carry at once.
    pub(crate) fn room(&self) -> usize {
        self.pools.room(self.in_flight.count())
    }

    pub(crate) fn admits_query(&self) -> bool {
        self.queries.as_ref().is_none_or(|queries| queries.lock().take(Instant::now()))
    }

    pub(crate) fn admits_tunnel(&self) -> bool {
        self.key_lists.tunnels.lock().take(Instant::now())
    }

    /// Opens a bare TCP connection, for a tunnel.
    pub(crate) async fn connect(&self) -> Result<Box<dyn Stream>, Error> {
        let connected = self.pools.connector().tcp().await;
        // A client whose tunnel fails sends no query, so nothing else may show that the target died.
        if connected.is_err() {
            self.is_suspect.store(true, Relaxed);
        }
        Ok(connected?.0)
    }

    /// Sends what `request` makes, and reads at most `limit` bytes of the reply's body. It is a
    /// function because a request that a dying connection drops is sent again.
    pub(crate) async fn send(
        &self,
        request: impl Fn() -> Request<Bytes>,
        limit: usize,
    ) -> Result<Response<Bytes>, Error> {
        let started = Instant::now();
        let deadline = started + self.timeout;
        let outcome = self.pools.send(self.in_flight.count(), request, limit, deadline).await;
        self.metrics.count(outcome.as_ref().map(Response::status), started.elapsed());
        if self.is_suspect.load(Relaxed) != outcome.is_err() {
            self.is_suspect.store(outcome.is_err(), Relaxed);
        }
        outcome
    }

    /// Returns the shared copy of the key list for that protocol and suite, for a client to read.
    pub(crate) async fn key_list(
        &self,
        protocol: Protocol,
        suite: Suite,
        targets: &Targets,
    ) -> Result<KeyList, Refusal> {
        let copy = self.copy(protocol, suite, targets).await?;
        self.key_lists.tunnels.lock().count_reading(Instant::now());
        Ok(copy)
    }

    async fn copy(
        &self,
        protocol: Protocol,
        suite: Suite,
        targets: &Targets,
    ) -> Result<KeyList, Refusal> {
        let path = protocol.key_list_path(suite);
        self.key_lists.get(&path, self.fetch_key_list(protocol, &path, targets)).await
    }

    /// Returns the shared copy, if `key` is not the one that stubs take from it.
    pub(crate) async fn copy_without(
        &self,
        protocol: Protocol,
        key: &NamedKey,
        targets: &Targets,
    ) -> Result<Option<KeyList>, Refusal> {
        let suite = key.suite.unwrap_or(Suite::MANDATORY);
        if self.key_lists.is_current(&protocol.key_list_path(suite), key) {
            return Ok(None);
        }
        // This proxy may have no copy yet, or an expired one. The box keeps a query's future small.
        let copy = Box::pin(self.copy(protocol, suite, targets)).await?;
        Ok(Some(copy).filter(|copy| !copy.choices.contains(key)))
    }

    /// Returns the check that must pass before a client's bytes are posted here, if one is due. A
    /// host that a client names could be any site, until it has served a key list.
    pub(crate) fn vetting<'a>(
        &'a self,
        protocol: Protocol,
        targets: &'a Targets,
    ) -> Option<BoxFuture<'a, Result<KeyList, Refusal>>> {
        if self.is_listed || self.key_lists.has_had_one() {
            return None;
        }
        Some(Box::pin(self.copy(protocol, Suite::MANDATORY, targets)))
    }

    /// Returns whether it has served a key list of either protocol, now or lately.
    pub(crate) async fn has_key_list(&self, targets: &Targets) -> bool {
        for protocol in Protocol::ALL {
            if self.copy(protocol, Suite::MANDATORY, targets).await.is_ok() {
                return true;
            }
        }
        false
    }

    /// Returns why the target is down, if it is.
    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.lock().clone().filter(|_| self.is_suspect.load(Relaxed))
    }

    /// If the last request got no reply, sends one that any target answers at once. So one slow
    /// query does not mark a target as down, and a target that clients have left is seen to return.
    pub(super) async fn probe_if_suspect(&self) {
        let mut failure = None;
        if self.is_suspect.load(Relaxed) {
            failure = self.get(Protocol::Odoh, Protocol::Odoh.well_known_path()).await.err();
        }
        *self.failure.lock() = failure;
    }

    async fn fetch_key_list(
        &self,
        protocol: Protocol,
        path: &str,
        targets: &Targets,
    ) -> Result<KeyList, Refusal> {
        let sent = self.url().uri(path).map_err(Error::from)?;
        let request = |uri: &Uri| key_list_request(protocol, uri.clone());
        let response = self.send(|| request(&sent), MAX_KEY_LIST).await?;
        let response = targets
            .follow_redirects(protocol, (self, &sent), response, request, MAX_KEY_LIST)
            .await?;
        if response.status() != StatusCode::OK || !is_key_list(protocol, response.body()) {
            return Err(Refusal::bad_reply(
                response.status(),
                "the target serves no such key list",
            ));
        }
        let keys = protocol.parse_keys(response.body()).unwrap_or_default();
        Ok(KeyList {
            next: next_key(protocol, response.headers()),
            choices: NamedKey::choices_in(&keys).into(),
            // It is copied, since the body is part of a much larger read buffer.
            bytes: Bytes::copy_from_slice(response.body()),
            lifetime: Duration::from_secs(media::max_age(response.headers()).unwrap_or(u64::MAX)),
        })
    }

    async fn get(&self, protocol: Protocol, path: &str) -> Result<Response<Bytes>, Error> {
        let request = key_list_request(protocol, self.url().uri(path)?);
        self.send(|| request.clone(), MAX_KEY_LIST).await
    }
}

/// A list of suites that we do not know is still a list, which some client may be able to use.
fn is_key_list(protocol: Protocol, bytes: &[u8]) -> bool {
    let parsed = protocol.parse_keys(bytes);
    bytes.len() >= MIN_KEY_LIST
        && matches!(parsed, Ok(_) | Err(oblique_odoh::Error::NoUsableKey { .. }))
}

/// A list with one entry of no content.
const MIN_KEY_LIST: usize = 6;
const MAX_KEY_LIST: usize = 16 * 1024;
