//! The server that is asked: a resolver, or a target behind a proxy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use oblique_odoh::Suite;
use oblique_odoh_client::{Hop, KeyFetcher, KeySource, Path, Route};
use oblique_resolver::Source;
use oblique_service::{Context, Failure};
use oblique_upstream::{
    Connector, Dialer, Error, Pool, PoolLimits, Scheme, ServerUrl, Setup, TlsOptions, Trust,
    Upstream,
};
use oblique_wire::{Answer, ExtendedError, Question};
use tokio::time::timeout;

use super::args::Args;

pub(super) struct Server {
    pub(super) url: ServerUrl,
    client: Client,
    timeout: Duration,
}

enum Client {
    Direct(Box<Upstream>),
    Oblivious(Box<Route>),
}

/// The name of each step of a query, and the time that it took.
pub(super) type Timings = Vec<(&'static str, Duration)>;

impl Server {
    /// Connects to nothing yet.
    pub(super) fn new(args: &Args) -> Result<Self, Failure> {
        let tls = TlsOptions {
            trust: Trust::load(args.ca.as_deref())?,
            ech: args.ech.clone().map(|list| list.0),
            ..TlsOptions::default()
        };
        let mut dialer = Dialer::default();
        if let Some(via) = &args.via {
            dialer = dialer.through(via, TlsOptions { ech: None, ..tls.clone() });
        }
        let timeout = args.timeout.map_or(dialer.stretch(DEFAULT_TIMEOUT), |span| span.0);
        dialer.timeout = timeout;
        if let Some(target) = &args.target {
            let route = oblivious_route(args, target, dialer, tls)?;
            return Ok(Self {
                url: target.clone(),
                client: Client::Oblivious(Box::new(route)),
                timeout,
            });
        }
        let url = args.server.clone().map_or_else(system_resolver, Ok)?;
        let upstream =
            Upstream::new(Connector::new(url.clone(), dialer, tls), PoolLimits::default());
        Ok(Self { url, client: Client::Direct(Box::new(upstream)), timeout })
    }

    pub(super) fn transport(&self) -> &'static str {
        match (&self.client, self.url.scheme) {
            (Client::Oblivious(route), _) => route.path().protocol().name(),
            (_, Scheme::Udp) => "udp",
            (_, Scheme::Tcp) => "tcp",
            (_, Scheme::Tls) => "dot",
            (_, Scheme::Quic) => "doq",
            (_, Scheme::Https | Scheme::Http3 | Scheme::Http) => "doh",
        }
    }

    pub(super) async fn ask(&self, question: &Question) -> Result<(Answer, Timings), Failure> {
        match &self.client {
            Client::Direct(upstream) => {
                let outcome = timeout(self.timeout, ask_directly(upstream, question)).await;
                outcome.unwrap_or(Err(Error::Timeout)).context(&self.url)
            }
            Client::Oblivious(route) => {
                let outcome = timeout(self.timeout, ask_obliviously(route, question)).await;
                outcome.unwrap_or_else(|_| Err(route.timed_out().into()))
            }
        }
    }
}

/// For `--trace`, whose resolver forwards to the server.
impl Source for Server {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(async move {
            let as_extended = |failure: Failure| {
                ExtendedError::new(ExtendedError::NETWORK_ERROR, failure.to_string())
            };
            self.ask(question).await.map(|(answer, _)| answer).map_err(as_extended)
        })
    }
}

fn system_resolver() -> Result<ServerUrl, Failure> {
    let first = oblique_upstream::system_name_servers().first().copied();
    let address =
        first.ok_or_else(|| Failure::usage("the system names no resolver; give --server"))?;
    Ok(ServerUrl::plain(Scheme::Udp, address))
}

fn oblivious_route(
    args: &Args,
    target: &ServerUrl,
    dialer: Dialer,
    tls: TlsOptions,
) -> Result<Route, Failure> {
    let mut path =
        Path::new(args.mode.unwrap_or_default(), args.proxy.clone(), target.clone(), None)
            .map_err(Failure::usage)?;
    if let Some(own) = &args.gateway_path {
        path = path.with_gateway_path(own).map_err(Failure::usage)?;
    }
    let source =
        if args.allow_direct_key_fetch { KeySource::ProxyOrDirect } else { KeySource::Proxy };
    let suite = args.suite.or(args.post_quantum.then_some(Suite::POST_QUANTUM));
    // The ECH config is that of the first hop, which is the target only if there is no proxy.
    let target_tls =
        TlsOptions { ech: tls.ech.clone().filter(|_| args.proxy.is_none()), ..tls.clone() };
    let fetcher = KeyFetcher::new(&path, source, suite, dialer.clone(), target_tls)
        .with_records(oblique_client::signed_record(&path, &args.trust_anchor)?);
    let pool =
        Pool::new(Connector::new(path.first_hop().clone(), dialer, tls), PoolLimits::default());
    Ok(Route::new(path, Arc::new(pool), fetcher))
}

async fn ask_directly(
    upstream: &Upstream,
    question: &Question,
) -> Result<(Answer, Timings), Error> {
    if upstream.url().scheme != Scheme::Udp {
        upstream.pool().warm().await?;
    }
    let started = Instant::now();
    let answer = upstream.ask(question).await?;
    let mut timings = setup_timings(upstream.pool().last_setup());
    timings.push(("query", started.elapsed()));
    Ok((answer, timings))
}

async fn ask_obliviously(route: &Route, question: &Question) -> Result<(Answer, Timings), Failure> {
    route.pool().warm().await.map_err(|error| route.path().blame(Hop::Proxy, error))?;
    let mut timings = setup_timings(route.pool().last_setup());
    let started = Instant::now();
    route.key().await?;
    timings.push(("key", started.elapsed()));
    let (answer, took) = route.ask(question).await?;
    timings.extend([("seal", took.seal), ("query", took.exchange), ("open", took.open)]);
    Ok((answer, timings))
}

fn setup_timings(setup: Option<Setup>) -> Timings {
    let setup = setup.unwrap_or_default();
    let steps =
        [("lookup", setup.lookup), ("connect", setup.connect), ("handshake", setup.handshake)];
    steps.into_iter().filter_map(|(step, took)| Some((step, took?))).collect()
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
