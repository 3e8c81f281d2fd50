//! The proxy's HTTP routes: queries, key lists and tunnels.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use oblique_net::media;
use oblique_odoh::key_headers::{KEY_CHECK, NamedKey};
use oblique_odoh::{KEY_PROBLEM, PROBLEM_TYPE, Protocol, Suite};
use oblique_odoh_client::Path;
use oblique_odoh_client::messages::{answer_type, is_key_problem, sealed_request};
use oblique_server::{Client, HttpService, InFlight, Overloaded, Permit, StreamingService, Tokens};
use oblique_service::{Failure, Shutdown};

use crate::config::Config;
use crate::destination::Destination;
use crate::metrics::Kind;
use crate::response::{Refusal, overloaded, passed_on, refused_key, shared_copy};
use crate::site::Site;
use crate::targets::{Target, Targets};
use crate::tunnel::Tunnels;

pub(crate) struct Relay {
    pub(crate) policy: ArcSwap<Policy>,
    tunnels: Tunnels,
    /// The requests of all targets together.
    in_flight: InFlight,
}

/// Who may use the proxy, and what may be reached through it. A reload replaces it.
pub(crate) struct Policy {
    pub(crate) targets: Targets,
    tokens: Tokens,
    sites: HashMap<String, Arc<Site>>,
}

/// A query that may be relayed. Nothing else of the client's request is kept.
struct CheckedQuery {
    protocol: Protocol,
    target: Arc<Target>,
    uri: Uri,
    sealed: Bytes,
    /// The key that it is sealed to, if the client wants that checked.
    key: Option<NamedKey>,
}

impl HttpService for Relay {
    const BODY_LIMIT: usize = 8192;

    async fn respond(&self, request: Request<Bytes>, client: Client) -> Response<Bytes> {
        if let Some(refusal) = self.policy.load().refuse(&request) {
            return refusal;
        }
        match *request.method() {
            Method::POST => match self.check_query(request) {
                Ok(query) => self.relay(&query, &client).await.unwrap_or_else(|_| overloaded()),
                Err(refusal) => refusal.into_response(Kind::Query),
            },
            // The rare requests are boxed, so that they do not make every query's future larger.
            _ => {
                Box::pin(self.serve_other(request, &client)).await.unwrap_or_else(|_| overloaded())
            }
        }
    }

    fn site(&self, name: &str) -> Option<Arc<dyn StreamingService>> {
        Some(self.policy.load().sites.get(name)?.clone())
    }

    fn reject(&self, status: StatusCode) -> Response<Bytes> {
        let reason = status.canonical_reason().unwrap_or_default();
        Refusal::malformed(status, reason).into_response(Kind::Query)
    }
}

impl Relay {
    pub(crate) fn new(policy: Policy, shutdown: &Shutdown) -> Self {
        let policy = ArcSwap::from_pointee(policy);
        Self { policy, tunnels: Tunnels::new(shutdown), in_flight: InFlight::default() }
    }

    fn check_query(&self, request: Request<Bytes>) -> Result<CheckedQuery, Refusal> {
        let destination = Destination::of(request.uri())?;
        let is_sent = |protocol: &Protocol| media::is(request.headers(), protocol.query_type());
        let Some(protocol) = Protocol::ALL.into_iter().find(is_sent) else {
            let expected = Protocol::ALL.map(Protocol::query_type).join(" or ");
            let reason = format!("Content-Type must be {expected}");
            return Err(Refusal::malformed(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
        };
        let target = self.policy.load().targets.get(&destination.authority)?;
        if protocol.key_id_of(request.body()).is_err() {
            let reason = format!("the body is not an {} query", protocol.title());
            return Err(Refusal::malformed(StatusCode::BAD_REQUEST, reason));
        }
        // Almost any bytes pass for OHTTP, so a stranger could otherwise post them to any URL.
        let is_elsewhere =
            protocol.uses_gateway() && destination.path != protocol.well_known_path();
        if is_elsewhere && !target.is_listed {
            let reason = "an unlisted gateway must be at its well-known path";
            return Err(Refusal::denied(StatusCode::FORBIDDEN, reason));
        }
        let uri = target.uri(destination.path)?;
        let unreadable =
            || Refusal::malformed(StatusCode::BAD_REQUEST, format!("{KEY_CHECK} names no key"));
        let key = request.headers().get(KEY_CHECK).map(NamedKey::from_header);
        let key = key.map(|key| key.ok_or_else(unreadable)).transpose()?;
        Ok(CheckedQuery { protocol, target, uri, key, sealed: request.into_body() })
    }

    async fn relay(
        &self,
        query: &CheckedQuery,
        client: &Client,
    ) -> Result<Response<Bytes>, Overloaded> {
        client.wait_for_turn(query.target.id).await?;
        let _slots = self.acquire_slots(&query.target, client)?;
        let policy = self.policy.load_full();
        Ok(send(query, &policy.targets)
            .await
            .unwrap_or_else(|refusal| refusal.into_response(Kind::Query)))
    }

    /// Neither a greedy client nor a slow target can take all the slots.
    fn acquire_slots<'a>(
        &'a self,
        target: &'a Target,
        client: &'a Client,
    ) -> Result<[Permit<'a>; 2], Overloaded> {
        client.check_share(target.room())?;
        let capacity = client.budget().relayed_requests();
        let of_client = client.acquire_slot(capacity)?;
        let of_target = self.in_flight.acquire(&target.in_flight, capacity)?;
        Ok([of_client, of_target])
    }

    async fn serve_other(
        &self,
        request: Request<Bytes>,
        client: &Client,
    ) -> Result<Response<Bytes>, Overloaded> {
        // No target has this number, so a client's key fetches do not wait behind its queries.
        client.wait_for_turn(u64::MAX).await?;
        let _slot = client.acquire_slot(client.budget().relayed_requests())?;
        let policy = self.policy.load_full();
        let (kind, outcome) = match *request.method() {
            Method::GET => (Kind::KeyList, key_list(&policy.targets, &request).await),
            Method::CONNECT => {
                (Kind::Tunnel, self.tunnels.open(request, client.address(), &policy.targets).await)
            }
            _ => (Kind::Query, Err(wrong_method())),
        };
        Ok(outcome.unwrap_or_else(|refusal| refusal.into_response(kind)))
    }
}

impl Policy {
    pub(crate) fn new(config: &Config) -> Result<Self, Failure> {
        let mut sites = HashMap::new();
        for table in &config.site {
            let site = Arc::new(Site::new(table)?);
            for name in &site.names {
                if sites.insert(name.clone(), site.clone()).is_some() {
                    return Err(Failure::new(format_args!("site {name} is given twice")));
                }
            }
        }
        let targets = Targets::new(&config.targets)?;
        Ok(Self { targets, tokens: Tokens::load(config.tokens.as_deref())?, sites })
    }

    /// Returns the reply to a request that is for a fronted site, or that lacks a token.
    fn refuse(&self, request: &Request<Bytes>) -> Option<Response<Bytes>> {
        let is_for_site = request.method() != Method::CONNECT
            && !self.sites.is_empty()
            && request.uri().host().is_some_and(|host| self.sites.contains_key(host));
        if is_for_site {
            let reason = "open a connection for that name";
            let refusal = Refusal::malformed(StatusCode::MISDIRECTED_REQUEST, reason);
            return Some(refusal.into_response(Kind::Query));
        }
        self.tokens.challenge(request.headers())
    }
}

async fn send(query: &CheckedQuery, targets: &Targets) -> Result<Response<Bytes>, Refusal> {
    let CheckedQuery { protocol, target, uri, sealed, key } = query;
    if let Some(vetting) = target.vetting(*protocol, targets) {
        vetting.await?;
    }
    if let Some(key) = key
        && let Some(copy) = target.copy_without(*protocol, key, targets).await?
    {
        return Ok(refused_key(*protocol, copy));
    }
    if !target.admits_query() {
        return Err(Refusal::too_many_queries());
    }
    let request = |uri: &Uri| sealed_request(*protocol, uri, sealed.clone());
    let mut response = target.send(|| request(uri), Path::MAX_REPLY).await?;
    if response.status().is_redirection() {
        let sent = (&**target, uri);
        let following =
            targets.follow_redirects(*protocol, sent, response, request, Path::MAX_REPLY);
        response = Box::pin(following).await?;
    }
    let status = response.status();
    if protocol.uses_gateway() && is_key_problem(&response) {
        target.key_lists.report_stale();
        // The gateway's own words are not passed on, since they could be anything.
        let media_type = HeaderValue::from_static(PROBLEM_TYPE);
        return Ok(passed_on(Kind::Query, StatusCode::BAD_REQUEST, media_type, KEY_PROBLEM.into()));
    }
    let is_sealed = media::is(response.headers(), protocol.answer_type());
    let body = match status.as_u16() {
        401 if response.headers().contains_key(WWW_AUTHENTICATE) => {
            let reason = "the target wants a token of this proxy";
            return Err(Refusal::denied(StatusCode::FORBIDDEN, reason));
        }
        401 => {
            target.key_lists.report_stale();
            response.into_body()
        }
        200 | 400.. if is_sealed => response.into_body(),
        // An error page could be anything, so only its status is passed on.
        400.. => Bytes::new(),
        _ => return Err(Refusal::bad_reply(status, "the target's reply is not a sealed answer")),
    };
    Ok(passed_on(Kind::Query, status, answer_type(*protocol), body))
}

async fn key_list(targets: &Targets, request: &Request<Bytes>) -> Result<Response<Bytes>, Refusal> {
    let destination = Destination::of(request.uri())?;
    let mut lists = Protocol::ALL
        .into_iter()
        .flat_map(|protocol| Suite::all().map(move |suite| (protocol, suite)));
    let wanted = lists.find(|(protocol, suite)| destination.path == protocol.key_list_path(*suite));
    let (protocol, suite) = wanted.ok_or_else(wrong_method)?;
    let target = targets.get(&destination.authority)?;
    if request.headers().get(CACHE_CONTROL).is_some_and(|value| value == "no-cache") {
        target.key_lists.report_stale();
    }
    Ok(shared_copy(protocol, target.key_list(protocol, suite, targets).await?))
}

fn wrong_method() -> Refusal {
    Refusal::malformed(StatusCode::METHOD_NOT_ALLOWED, "queries are sent by POST")
}
