//! Pairs the configured proxies and targets.

use std::sync::Arc;

use oblique_odoh::Suite;
use oblique_service::Failure;
use oblique_transport::client::odoh::{KeyFetcher, KeySource, Path, Route};
use oblique_transport::client::{Connector, Pool, PoolLimits, Trust, Upstream};

use super::way::{Link, Way};
use crate::config::{Config, Party, Role, RouteSettings};

pub(super) fn ways(config: &Config) -> Result<Vec<Way>, Failure> {
    let (dialer, trust) = (config.dialer()?, Trust::load(config.ca.as_deref())?);
    let limits = PoolLimits { idle_timeout: config.routes.idle_timeout.0, ..PoolLimits::default() };
    let connector = |party: &Party, role| {
        party.url(role).map(|url| Connector::new(url, dialer.clone(), party.tls(&trust)))
    };
    let mut links = Vec::new();
    for proxy in &config.proxy {
        let pool = Arc::new(Pool::new(connector(proxy, Role::Proxy)?, limits));
        for target in &config.target {
            let path = Path::new(Some(proxy.url(Role::Proxy)?), target.url(Role::Target)?, None)?;
            let (source, suite) =
                (key_source(target, &config.routes), suite(target, &config.routes)?);
            let fetcher = KeyFetcher::new(&path, source, suite, dialer.clone(), target.tls(&trust));
            if let Some(pinned) = &target.key {
                fetcher.choose(&path, pinned.clone())?;
            }
            if config.routes.allow_same_operator || !proxy.shares_operator_with(target) {
                links.push(Link::Oblivious(Route::new(path, pool.clone(), fetcher)));
            }
        }
    }
    match (config.proxy.is_empty(), config.target.is_empty()) {
        (true, true) if config.server.is_empty() => {
            return Err(Failure::usage("give a --proxy and a --target"));
        }
        (true, false) => {
            return Err(Failure::usage("a target needs a --proxy, or it would see who asks"));
        }
        (false, true) => return Err(Failure::usage("a proxy needs a --target")),
        (false, false) if links.is_empty() => return Err(Failure::usage(SAME_OPERATOR)),
        (false, false) if !config.server.is_empty() => return Err(Failure::usage(MIXED)),
        _ => {}
    }
    for server in &config.server {
        if config.routes.post_quantum {
            return Err(Failure::usage(
                "post-quantum applies to oblivious routes, not to a server",
            ));
        }
        links.push(Link::Direct(Upstream::new(connector(server, Role::Server)?, limits).into()));
    }
    if links.len() > MAX_ROUTES {
        return Err(Failure::new(format_args!(
            "{} routes are over the limit of {MAX_ROUTES}",
            links.len()
        )));
    }
    Ok(links.into_iter().map(Way::new).collect())
}

fn key_source(target: &Party, settings: &RouteSettings) -> KeySource {
    match &target.key {
        Some(list) => KeySource::Pinned(list.clone()),
        None if settings.allow_direct_key_fetch => KeySource::ProxyOrDirect,
        None => KeySource::Proxy,
    }
}

fn suite(target: &Party, settings: &RouteSettings) -> Result<Option<Suite>, Failure> {
    match (target.suite, settings.post_quantum) {
        (Some(suite), true) if !suite.is_post_quantum() => {
            Err(Failure::new(format_args!("post-quantum is set, and suite {suite} is not")))
        }
        (None, true) => Ok(Some(Suite::POST_QUANTUM)),
        (suite, _) => Ok(suite),
    }
}

const MAX_ROUTES: usize = 64;
const SAME_OPERATOR: &str = "each proxy shares a domain, address or operator with each target, who could \
                             then link clients to names; choose others, or set allow-same-operator";
const MIXED: &str = "give oblivious routes or servers, not both: queries would quietly go to a server, \
                     which sees who asks";
