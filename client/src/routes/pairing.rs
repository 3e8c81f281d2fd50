//! Makes the routes: each proxy paired with each target of another operator, or else the servers.

use std::sync::Arc;

use oblique_odoh::Suite;
use oblique_odoh_client::{KeyFetcher, KeyRecords, KeySource, Path, Route as OdohRoute};
use oblique_service::{Context, Failure};
use oblique_upstream::{
    Connector, Dialer, HttpConnection, Pool, PoolLimits, TlsOptions, Trust, Upstream,
};
use tokio::sync::Notify;

use super::address_book::AddressBook;
use super::confirmed_keys::ConfirmedKeys;
use super::https_records::{EchRecords, RouteRegistry};
use super::key_records::TargetRecord;
use super::operators::{self, OperatorId, OperatorsInUse};
use super::route::{Route, RouteKind};
use super::server_lists::ServerList;
use super::signed_targets::SignedTargets;
use crate::config::{Config, Endpoint, Role};

/// The routes of one config.
#[derive(Default)]
pub(super) struct Paired {
    pub(super) routes: Vec<Arc<Route>>,
    pub(super) operators: OperatorsInUse,
    pub(super) addresses: Option<Arc<AddressBook>>,
    pub(super) confirmed_keys: ConfirmedKeys,
    /// Why there are no routes, if there are none.
    pub(super) why_none: String,
}

/// The endpoints of the config, and those that have been drawn from its lists.
#[derive(Default)]
struct Chosen {
    proxies: Vec<(OperatorId, Endpoint)>,
    targets: Vec<(OperatorId, Endpoint)>,
    servers: Vec<(OperatorId, Endpoint)>,
}

struct Builder<'a> {
    config: &'a Config,
    trust: Trust,
    registry: RouteRegistry,
    probe_wanted: &'a Arc<Notify>,
    paired: Paired,
}

pub(super) fn pair(config: &Config, probe_wanted: &Arc<Notify>) -> Result<Paired, Failure> {
    let mut builder = Builder {
        config,
        trust: Trust::load(config.ca.as_deref())?,
        registry: RouteRegistry::default(),
        probe_wanted,
        paired: Paired {
            // A first hop looks the addresses up itself.
            addresses: config.via.is_none().then(|| AddressBook::load(config).into()),
            confirmed_keys: ConfirmedKeys::new(config),
            ..Paired::default()
        },
    };
    let without_routes = |why: String| Ok(Paired { why_none: why, ..Paired::default() });
    let Some(chosen) = Chosen::from_config(config)? else {
        return without_routes("the lists of servers have not been downloaded yet".into());
    };
    builder.add_oblivious_routes(&chosen)?;
    match chosen.fault(!builder.paired.routes.is_empty()) {
        Some(fault) if config.list.is_empty() || fault == MIXED => {
            return Err(Failure::usage(fault));
        }
        // What a list holds today must not stop the stub from starting, and fetching a better one.
        Some(fault) => {
            return without_routes(format!("the lists of servers give no route: {fault}"));
        }
        None => builder.add_direct_routes(&chosen)?,
    }

    let routes = &builder.paired.routes;
    if routes.len() > MAX_ROUTES {
        let count = routes.len();
        return Err(Failure::new(format_args!(
            "{count} routes are over the limit of {MAX_ROUTES}"
        )));
    }
    builder.registry.get_or_init(|| routes.iter().map(Arc::downgrade).collect());
    Ok(builder.paired)
}

impl Chosen {
    /// Returns `None` until every list has been downloaded. A part of them could leave a stub that
    /// is meant to be oblivious with servers alone.
    fn from_config(config: &Config) -> Result<Option<Self>, Failure> {
        let lists = config.list.iter().map(|table| ServerList::new(table, config));
        let lists = lists.collect::<Result<Vec<_>, _>>()?;
        let listed = lists.iter().map(ServerList::endpoints).collect::<Result<Vec<_>, _>>()?;
        let Some(listed) = listed.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };

        // Endpoints that are not drawn can still show that two others belong together.
        let own = [&config.proxy, &config.target, &config.server];
        let everyone: Vec<_> = own.into_iter().chain(&listed).flatten().collect();
        let mut ids = operators::group(&everyone, &config.operator).into_iter();
        let mut with_operators = |endpoints: &[Endpoint]| -> Vec<_> {
            endpoints.iter().zip(&mut ids).map(|(endpoint, id)| (id, endpoint.clone())).collect()
        };
        let mut chosen = Self {
            proxies: with_operators(&config.proxy),
            targets: with_operators(&config.target),
            servers: with_operators(&config.server),
        };
        let mut listed_servers = Vec::new();
        for endpoints in &listed {
            let offered = with_operators(endpoints);
            let draw = |role, count| {
                let mut of_role = offered.clone();
                of_role.retain(|(_, endpoint)| {
                    endpoint.stamped_role() == Some(role)
                        && config.check_reach(&endpoint.url.url).is_ok()
                });
                let is_overridden = config.given_by_flags.contains(&role);
                operators::draw(of_role, if is_overridden { 0 } else { count })
            };
            chosen.proxies.extend(draw(Role::Proxy, PROXIES_PER_LIST));
            chosen.targets.extend(draw(Role::Target, TARGETS_PER_LIST));
            listed_servers.extend(draw(Role::Server, TARGETS_PER_LIST));
        }

        let is_meant_to_be_oblivious = !chosen.proxies.is_empty()
            || !chosen.targets.is_empty()
            || config.routes.allow_direct_key_fetch
            || config.routes.post_quantum
            || lists.iter().any(ServerList::is_named_oblivious);
        if !is_meant_to_be_oblivious && !listed_servers.is_empty() {
            tracing::warn!("the lists offer no oblivious route, so their servers see who asks");
            chosen.servers.extend(listed_servers);
        }
        Ok(Some(chosen))
    }

    fn fault(&self, has_pairs: bool) -> Option<&'static str> {
        match (self.proxies.is_empty(), self.targets.is_empty()) {
            (true, true) if self.servers.is_empty() => Some("give a --proxy and a --target"),
            (true, false) => Some("a target needs a --proxy, or it would see who asks"),
            (false, true) => Some("a proxy needs a --target"),
            (false, false) if !has_pairs => Some(SAME_OPERATOR),
            (false, false) if !self.servers.is_empty() => Some(MIXED),
            _ => None,
        }
    }
}

impl Builder<'_> {
    fn add_oblivious_routes(&mut self, chosen: &Chosen) -> Result<(), Failure> {
        let signed_targets = Arc::new(SignedTargets::load(self.config)?);
        let mut records: Vec<Arc<dyn KeyRecords>> = Vec::new();
        for (_, target) in &chosen.targets {
            let url = target.url_as(Role::Target)?;
            let record = TargetRecord::new(
                url,
                target.mode,
                self.registry.clone(),
                signed_targets.clone(),
                self.config,
            );
            records.push(Arc::new(record?));
        }

        let must_differ = !self.config.routes.allow_same_operator;
        for (proxy_operator, proxy) in &chosen.proxies {
            if let Some(gateway) = &proxy.gateway
                && !chosen.targets.iter().any(|(_, target)| proxy.reaches(target))
            {
                return Err(Failure::usage(format_args!(
                    "gateway {gateway:?} is not the HOST[:PORT] of a [[target]] with mode = \"ohttp\""
                )));
            }
            let shared_pool = self.pool_to(proxy)?;
            let token = proxy.read_token()?;
            for ((target_operator, target), record) in chosen.targets.iter().zip(&records) {
                let proxy_url = Some(proxy.url_as(Role::Proxy)?);
                let token = token.as_deref().map(String::as_str);
                let mut path =
                    Path::new(target.mode, proxy_url, target.url_as(Role::Target)?, token)?;
                if let Some(own) = &target.gateway_path {
                    path = path.with_gateway_path(own.trim()).context("gateway-path")?;
                }
                // Behind a first hop, a shared connection would show which routes are one stub's.
                let is_hidden = self.config.via.is_some();
                let pool = if is_hidden { self.pool_to(proxy)? } else { shared_pool.clone() };
                let fetcher = self.key_fetcher(&path, target, pool.connector().dialer())?;
                let fetcher = fetcher.with_records(record.clone());
                let is_allowed =
                    proxy.reaches(target) && self.config.imported.may_pair(proxy, target);
                if !is_allowed || (must_differ && proxy_operator == target_operator) {
                    continue;
                }
                let is_unchecked = must_differ && !is_hidden && proxy.known_address().is_none();
                let target_address = target.known_address().filter(|_| is_unchecked);
                let route = OdohRoute::new(path, pool, fetcher);
                self.paired.confirmed_keys.add(&route, target, self.config.routes.post_quantum);
                self.add(RouteKind::Oblivious {
                    route,
                    target_network: target_address.map(operators::network_of),
                });
                self.paired.operators.proxies.insert(*proxy_operator);
                self.paired.operators.targets.insert(*target_operator);
            }
        }
        Ok(())
    }

    fn add_direct_routes(&mut self, chosen: &Chosen) -> Result<(), Failure> {
        for (operator, server) in &chosen.servers {
            if self.config.routes.post_quantum {
                return Err(Failure::usage(
                    "post-quantum applies to oblivious routes, not to a server",
                ));
            }
            let token = server.read_token()?;
            let connector = self.connector(server, Role::Server)?;
            let connector = connector.with_token(token.as_deref().map(String::as_str))?;
            let upstream = Upstream::new(connector, self.pool_limits());
            self.add(RouteKind::Direct(
                upstream.hiding_subnet(self.config.imported.hides_subnet).into(),
            ));
            self.paired.operators.servers.insert(*operator);
        }
        Ok(())
    }

    fn add(&mut self, kind: RouteKind) {
        self.paired.routes.push(Route::new(kind, self.probe_wanted.clone()).into());
    }

    fn key_fetcher(
        &self,
        path: &Path,
        target: &Endpoint,
        dialer: &Dialer,
    ) -> Result<KeyFetcher, Failure> {
        let settings = &self.config.routes;
        let source = match &target.key {
            Some(list) => KeySource::Pinned(list.clone()),
            None if settings.allow_direct_key_fetch => KeySource::ProxyOrDirect,
            None => KeySource::Proxy,
        };
        let suite = match target.suite {
            Some(suite) if settings.post_quantum && !suite.is_post_quantum() => {
                return Err(Failure::new(format_args!(
                    "post-quantum is set, and suite {suite} is not"
                )));
            }
            None if settings.post_quantum => Some(Suite::POST_QUANTUM),
            suite => suite,
        };
        let tls = self.tls_options(target, Role::Target)?;
        let fetcher = KeyFetcher::new(path, source, suite, dialer.clone(), tls);
        fetcher.check_pinned(path)?;
        Ok(fetcher)
    }

    fn pool_to(&self, proxy: &Endpoint) -> Result<Arc<Pool<HttpConnection>>, Failure> {
        // Through a first hop, the handshakes do not show how long a round trip will take.
        let limits = PoolLimits { pings_early: self.config.via.is_none(), ..self.pool_limits() };
        Ok(Pool::new(self.connector(proxy, Role::Proxy)?, limits).into())
    }

    fn connector(&self, endpoint: &Endpoint, role: Role) -> Result<Connector, Failure> {
        let url = endpoint.url_as(role)?;
        self.config.check_reach(&url)?;
        let known = self.paired.addresses.as_ref().map(|book| book.addresses_of(&url));
        let connector =
            Connector::new(url, self.config.dialer()?, self.tls_options(endpoint, role)?);
        Ok(connector.with_last_good(known.unwrap_or_default()))
    }

    fn tls_options(&self, endpoint: &Endpoint, role: Role) -> Result<TlsOptions, Failure> {
        let is_looked_up = role != Role::Target && endpoint.known_address().is_none();
        let plain = if is_looked_up {
            Some(self.config.dialer()?.lookup)
        } else {
            self.config.named_bootstrap()?
        };
        let mut tls = endpoint.tls_options(&self.trust);
        tls.never_resume = self.config.imported.never_resume;
        tls.stale_ech.source = Some(Arc::new(EchRecords { routes: self.registry.clone(), plain }));
        Ok(tls)
    }

    fn pool_limits(&self) -> PoolLimits {
        PoolLimits { idle_timeout: self.config.routes.idle_timeout.0, ..PoolLimits::default() }
    }
}

const MAX_ROUTES: usize = 64;
const PROXIES_PER_LIST: usize = 4;
const TARGETS_PER_LIST: usize = 6;
const SAME_OPERATOR: &str = "each proxy shares a domain, network or operator with each target, who could \
                             then link clients to names; choose others, or set allow-same-operator";
const MIXED: &str = "give oblivious routes or servers, not both: queries would quietly go to a server, \
                     which sees who asks";
