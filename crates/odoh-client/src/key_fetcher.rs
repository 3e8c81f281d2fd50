//! Gathers the evidence about a target's key that a [`KeyTrust`] asks for.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Response, StatusCode};
use oblique_net::media;
use oblique_odoh::key_headers::{KEY_CHECK, NamedKey, next_key};
use oblique_odoh::{PublicKey, Suite};
use oblique_upstream::{Connector, Dialer, Error, HttpConnection, Pool, TlsOptions};
use oblique_wire::{Answer, Question};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::key_trust::{
    Basis, Evidence, KeyList, KeyTrust, Lookup, Outcome, Purpose, Refusal, Request,
};
use crate::own_list::{MAX_LIST_BYTES, TunnelledFetch, get_key_list};
use crate::{Cause, Hop, Path, RouteError};

/// Fetches one target's key.
#[derive(Debug)]
pub struct KeyFetcher {
    source: KeySource,
    suite: Option<Suite>,
    direct: Connector,
    records: Option<Arc<dyn KeyRecords>>,
}

/// Where a target's key may come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// This list, and nowhere else.
    Pinned(Vec<PublicKey>),
    /// The proxy's shared copy, if the target confirms it.
    Proxy,
    /// The same, or the target itself if the proxy keeps no copy.
    ProxyOrDirect,
    /// The target, which so learns the client's address.
    Direct,
}

/// Looks up one target's HTTPS record under DNSSEC.
pub trait KeyRecords: Debug + Send + Sync {
    /// Answers [`Request::SignedRecord`] within a few seconds. `own` asks over the route that wants
    /// to know.
    fn look_up(&self, own: Arc<dyn Carrier>, lookup: Lookup) -> BoxFuture<'_, Evidence<PublicKey>>;

    /// Returns the suites of the keys in the latest validated record, whichever route or run it was found on.
    fn known_suites(&self) -> Vec<Suite>;
}

/// Carries the questions of a [`KeyRecords`], while a route may have no key for other questions.
pub trait Carrier: Send + Sync {
    /// Returns the route's proxy and target.
    fn path(&self) -> &Path;

    /// Returns how the route's proxy is reached.
    fn dialer(&self) -> &Dialer;

    /// Asks with the key at hand. It never waits for a check, which could be the one that is asking.
    fn carry<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Answer, RouteError>>;
}

/// How a check ended, and the error to give to queries if it found no key.
pub(crate) struct Checked {
    pub(crate) outcome: Outcome,
    pub(crate) error: Option<RouteError>,
}

impl KeyFetcher {
    /// Makes a fetcher. With a `suite`, keys of no other suite are accepted.
    pub fn new(
        path: &Path,
        source: KeySource,
        suite: Option<Suite>,
        dialer: Dialer,
        tls: TlsOptions,
    ) -> Self {
        // A session ticket would link this fetch to the next.
        let tls = TlsOptions { never_resume: true, ..tls };
        let direct = Connector::new(path.target().over_tcp(), dialer, tls);
        Self { source, suite, direct, records: None }
    }

    /// Also looks for the key in the target's signed HTTPS record.
    pub fn with_records(self, records: Arc<dyn KeyRecords>) -> Self {
        Self { records: Some(records), ..self }
    }

    /// Fails if a pinned list has no key of the wanted suite.
    pub fn check_pinned(&self, path: &Path) -> Result<(), RouteError> {
        match &self.source {
            KeySource::Pinned(keys) if !keys.iter().any(|key| self.accepts(key.suite())) => {
                Err(self.no_such_suite(path))
            }
            _ => Ok(()),
        }
    }

    /// Runs one check from scratch, and returns the key and why it is trusted. `first_hop` connects
    /// to the path's first hop.
    pub async fn fetch(
        &self,
        path: &Path,
        first_hop: &Pool<HttpConnection>,
    ) -> Result<(PublicKey, Basis), RouteError> {
        let trust = Mutex::new(self.new_trust(path, Instant::now()));
        let is_started = trust.lock().start_check(Instant::now());
        if is_started && let Some(error) = self.run_check(&trust, path, first_hop, None).await.error
        {
            return Err(error);
        }
        let trust = trust.into_inner();
        let key = trust.key_for(Purpose::Query, Instant::now()).map(|key| (**key).clone());
        key.zip(trust.basis(Instant::now())).ok_or_else(|| self.no_such_suite(path))
    }

    pub(crate) fn new_trust(&self, path: &Path, now: Instant) -> KeyTrust<Arc<PublicKey>> {
        if let KeySource::Pinned(keys) = &self.source
            && let Some(key) = keys.iter().find(|key| self.accepts(key.suite()))
        {
            return KeyTrust::pinned(Arc::new(key.clone()), now);
        }
        let may_fetch_directly = self.source == KeySource::ProxyOrDirect || self.skips_proxy(path);
        KeyTrust::new(may_fetch_directly, rand::random, now)
    }

    /// Names `key` for the proxy to check.
    pub(crate) fn name(&self, key: &PublicKey) -> HeaderValue {
        NamedKey::new(key, self.suite).to_header()
    }

    /// Returns the copy that a proxy has sent back with its refusal of a key.
    pub(crate) fn copy_in_refusal(
        &self,
        path: &Path,
        response: &Response<Bytes>,
    ) -> Option<KeyList<Arc<PublicKey>>> {
        read_list(path, response).ok().map(|list| self.usable(list))
    }

    /// Answers the requests of a check that has been started, until it ends.
    pub(crate) async fn run_check(
        &self,
        trust: &Mutex<KeyTrust<Arc<PublicKey>>>,
        path: &Path,
        first_hop: &Pool<HttpConnection>,
        carrier: Option<Arc<dyn Carrier>>,
    ) -> Checked {
        let deadline = Instant::now() + self.direct.dialer().stretch(CHECK_TIMEOUT);
        let mut last_error = None;
        let mut tunnel = None;
        let outcome = loop {
            if self.was_signed() {
                trust.lock().handle_signed_before(Instant::now());
            }
            let Some(request) = trust.lock().request() else { break Outcome::Unchanged };
            if trust.lock().foresees_tunnel(Instant::now()) {
                self.start_early(&mut tunnel, request, path, first_hop);
            } else if request != Request::ListThroughTunnel {
                tunnel = None;
            }
            let gathering = self.gather(request, path, first_hop, &carrier, &mut tunnel);
            let gathered = timeout_at(deadline, gathering).await;
            let gathered = gathered.unwrap_or_else(|_| Err(path.timed_out(first_hop)));
            let evidence = gathered.unwrap_or_else(|error| {
                last_error = Some(error);
                Evidence::Unavailable
            });
            let evidence = match evidence {
                Evidence::Listed(list) => Evidence::Listed(self.usable(list)),
                Evidence::Absent => Evidence::Absent,
                Evidence::Unavailable => Evidence::Unavailable,
            };
            if let Some(outcome) = trust.lock().handle_evidence(evidence, Instant::now()) {
                break outcome;
            }
        };
        let Outcome::Refused(refusal) = outcome else { return Checked { outcome, error: None } };
        let error = match refusal {
            Refusal::Unavailable => last_error.unwrap_or_else(|| self.no_such_suite(path)),
            Refusal::NoSharedCopy => path.blame(Hop::Proxy, Cause::NoKeyCheck),
            Refusal::CopyDiffers => path.blame(Hop::Target, Cause::KeyMismatch),
            Refusal::NotSigned => path.blame(Hop::Target, Cause::KeyNotSigned),
            Refusal::RecordVaries => path.blame(Hop::Target, Cause::RecordVaries),
            Refusal::RecordUnavailable => path.blame(Hop::Target, Cause::RecordUnavailable),
        };
        Checked { outcome, error: Some(error) }
    }

    /// Takes the tunnel as far as it can go beside `request`. Opening it takes as long as connecting
    /// and reading the copy, and the target hears nothing until there is a copy to confirm.
    fn start_early(
        &self,
        tunnel: &mut Option<TunnelledFetch>,
        request: Request,
        path: &Path,
        first_hop: &Pool<HttpConnection>,
    ) {
        if !matches!(request, Request::SharedCopy { .. }) {
            tunnel.get_or_insert_with(|| self.open_tunnel(path, first_hop)).proceed();
        } else if self.may_have_copy(path) && !first_hop.is_connected() {
            *tunnel = Some(self.open_tunnel(path, first_hop));
        }
    }

    async fn gather(
        &self,
        request: Request,
        path: &Path,
        first_hop: &Pool<HttpConnection>,
        carrier: &Option<Arc<dyn Carrier>>,
        tunnel: &mut Option<TunnelledFetch>,
    ) -> Result<Evidence<PublicKey>, RouteError> {
        self.check_pinned(path)?;
        match request {
            Request::SignedRecord(lookup) => Ok(self.look_up_record(carrier.clone(), lookup).await),
            Request::SharedCopy { .. } if !self.may_have_copy(path) => Ok(Evidence::Absent),
            Request::SharedCopy { is_recheck } => self.ask_proxy(path, first_hop, is_recheck).await,
            Request::ListThroughTunnel => {
                let tunnel = tunnel.take().unwrap_or_else(|| self.open_tunnel(path, first_hop));
                read_own_list(path, tunnel.finish().await)
            }
            Request::ListDirectly => {
                let list = path.protocol().key_list_path(self.listed_suite());
                read_own_list(path, get_key_list(path.protocol(), &self.direct, list).await)
            }
        }
    }

    fn may_have_copy(&self, path: &Path) -> bool {
        !self.skips_proxy(path) && !path.has_fixed_relay()
    }

    fn skips_proxy(&self, path: &Path) -> bool {
        path.proxy().is_none() || self.source == KeySource::Direct
    }

    fn was_signed(&self) -> bool {
        let mut suites = self.records.iter().flat_map(|records| records.known_suites());
        suites.any(|suite| self.accepts(suite))
    }

    /// A record with no key of the wanted suite says no more about that suite than no record does.
    async fn look_up_record(
        &self,
        carrier: Option<Arc<dyn Carrier>>,
        lookup: Lookup,
    ) -> Evidence<PublicKey> {
        let Some((records, carrier)) = self.records.as_ref().zip(carrier) else {
            return Evidence::Absent;
        };
        match records.look_up(carrier, lookup).await {
            Evidence::Listed(list) if !list.keys.iter().any(|key| self.accepts(key.suite())) => {
                Evidence::Absent
            }
            evidence => evidence,
        }
    }

    async fn ask_proxy(
        &self,
        path: &Path,
        proxy: &Pool<HttpConnection>,
        is_recheck: bool,
    ) -> Result<Evidence<PublicKey>, RouteError> {
        let asking = proxy.run(|connection| async move {
            let mut request = path.shared_copy_request(self.listed_suite())?;
            if is_recheck {
                request.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            }
            connection.send(request, MAX_LIST_BYTES).await
        });
        let response = asking.await.map_err(|error| path.blame(Hop::Proxy, error))?;
        let Err(error) = path.check_status(&response) else {
            return read_list(path, &response).map(Evidence::Listed);
        };
        let keeps_no_copy = match (error.hop, &error.cause) {
            (Hop::Proxy, Cause::Status(400 | 405 | 415 | 501)) => true,
            // Our proxy explains every reply, so this is a relay that routes only POST.
            (_, Cause::NotFound) => !response.headers().contains_key("proxy-status"),
            _ => false,
        };
        if keeps_no_copy { Ok(Evidence::Absent) } else { Err(error) }
    }

    fn open_tunnel(&self, path: &Path, first_hop: &Pool<HttpConnection>) -> TunnelledFetch {
        let list = path.protocol().key_list_path(self.listed_suite());
        TunnelledFetch::open(path, first_hop.connector(), &self.direct, list)
    }

    /// Keeps the keys of the wanted suite, in a form that queries can share.
    fn usable(&self, list: KeyList<PublicKey>) -> KeyList<Arc<PublicKey>> {
        let usable = |key: PublicKey| self.accepts(key.suite()).then(|| Arc::new(key));
        KeyList {
            keys: list.keys.into_iter().filter_map(usable).collect(),
            next: list.next.and_then(usable),
            lifetime: list.lifetime,
            is_enforced: list.is_enforced,
        }
    }

    fn accepts(&self, suite: Suite) -> bool {
        self.suite.is_none_or(|wanted| suite == wanted)
    }

    fn no_such_suite(&self, path: &Path) -> RouteError {
        path.blame(Hop::Target, Cause::NoSuchSuite(self.listed_suite()))
    }

    /// Returns the suite whose list is fetched.
    fn listed_suite(&self) -> Suite {
        self.suite.unwrap_or(Suite::MANDATORY)
    }
}

fn read_own_list(
    path: &Path,
    fetched: Result<Response<Bytes>, Error>,
) -> Result<Evidence<PublicKey>, RouteError> {
    let response = fetched.map_err(|error| match error {
        Error::Tunnel(_) => path.blame(Hop::Proxy, error),
        _ => path.blame(Hop::Target, error),
    })?;
    if response.status() != StatusCode::OK {
        return Err(path.blame(Hop::Target, Cause::Status(response.status().as_u16())));
    }
    read_list(path, &response).map(Evidence::Listed)
}

fn read_list(path: &Path, response: &Response<Bytes>) -> Result<KeyList<PublicKey>, RouteError> {
    let keys = path.protocol().parse_keys(response.body());
    let keys = keys.map_err(|error| path.blame(Hop::Target, error))?;
    let lifetime = media::max_age(response.headers()).map_or(DEFAULT_LIFETIME, Duration::from_secs);
    let next = next_key(path.protocol(), response.headers());
    Ok(KeyList { keys, lifetime, next, is_enforced: response.headers().contains_key(KEY_CHECK) })
}

const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
