//! Every way in which a name can leave unencrypted. Each is counted, and the user must ask for all but
//! one: the names of time servers, while a wrong clock keeps every route from working.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_net::is_public;
use oblique_resolver::{Source, UpstreamStatus};
use oblique_service::Throttle;
use oblique_service::metrics::{IntCounterVec, counters};
use oblique_upstream::AddressLookup;
use oblique_wire::{Answer, ExtendedError, Header, Name, Question, Rcode, Record, RecordType};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::local::ZoneSet;
use crate::routes::Routes;

/// Why a name leaves unencrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// Its zone is in `plain.bypass`, as a time server's is, which must resolve while TLS cannot.
    Bypass,
    /// `plain.fallback` is set, and every route is down.
    Fallback,
    /// It is a private name, and `private-names` is `network`.
    Private,
    /// The user is logging in to a captive portal.
    Portal,
    /// It is in `plain.time-servers`, and the clock makes every certificate seem invalid.
    Clock,
    /// Its rule forwards to a plain server.
    Rule,
}

/// Asks the bootstrap servers, or this network's own resolvers.
pub(crate) struct PlainDns {
    /// The bootstrap servers that the user has named, if any.
    named: Vec<SocketAddr>,
    system: AddressLookup,
    /// This also ends a loop, where the network's resolver forwards to this stub.
    in_flight: Semaphore,
}

/// The sources that the stub's view may name for a link.
pub(crate) struct PlainSources {
    pub(crate) bypass: Arc<dyn Source>,
    pub(crate) clock: Arc<dyn Source>,
    pub(crate) private: Arc<dyn Source>,
    pub(crate) portal: Arc<dyn Source>,
}

struct PlainSource(Arc<PlainDns>, Reason);

/// The source for the zones in `plain.bypass`, or in `plain.time-servers`.
struct Bypass {
    reason: Reason,
    zones: ZoneSet,
    plain: Arc<PlainDns>,
    routes: Arc<Routes>,
}

/// The source for all other names: the routes, and plain DNS while none of them works.
pub(crate) struct Fallback {
    routes: Arc<Routes>,
    plain: Arc<PlainDns>,
    is_active: AtomicBool,
}

impl PlainDns {
    pub(crate) fn new(named: Vec<SocketAddr>, system: AddressLookup) -> Self {
        LazyLock::force(&SENT);
        Self { named, system, in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    pub(crate) fn servers_for(&self, reason: Reason) -> Vec<SocketAddr> {
        choose_servers(reason, &self.named, || self.system.servers())
    }

    /// Anyone could have forged the answer, so it is not marked as validated or kept for long.
    async fn ask(&self, question: &Question, reason: Reason) -> Result<Answer, ExtendedError> {
        let failure =
            || ExtendedError::new(ExtendedError::NETWORK_ERROR, "no plain DNS server answers");
        let _permit = self.in_flight.try_acquire().map_err(|_| failure())?;
        let servers = self.servers_for(reason);
        if servers.is_empty() {
            return Err(failure());
        }
        reason.count();
        static CLOCK_WARNING: Throttle = Throttle::new();
        if reason == Reason::Clock && CLOCK_WARNING.is_due() {
            tracing::warn!(
                "no certificate is valid by this clock; asking for time servers unencrypted"
            );
        }
        let lookup = AddressLookup::Servers(servers.into());
        let Ok(Ok(mut answer)) = timeout(TIMEOUT, lookup.ask(question)).await else {
            return Err(failure());
        };
        let max_ttl = if reason == Reason::Portal { 0 } else { MAX_TTL };
        for record in answer.records().collect::<Vec<_>>() {
            answer.set_ttl(&record, record.ttl.min(max_ttl));
        }
        answer.set_flag(Header::AD, false);
        Ok(answer)
    }
}

fn choose_servers(
    reason: Reason,
    named: &[SocketAddr],
    system: impl Fn() -> Vec<SocketAddr>,
) -> Vec<SocketAddr> {
    let nearby = |servers: &[SocketAddr]| -> Vec<_> {
        servers.iter().copied().filter(|server| !is_public(server.ip())).collect()
    };
    match reason {
        Reason::Bypass | Reason::Fallback | Reason::Clock if named.is_empty() => system(),
        Reason::Bypass | Reason::Fallback | Reason::Clock => named.to_vec(),
        // A rule has servers of its own.
        Reason::Rule => Vec::new(),
        Reason::Private if !nearby(named).is_empty() => nearby(named),
        // A public resolver knows no private name, and must not learn any.
        Reason::Private => nearby(&system()),
        // A portal's own names are known only to the resolver that it hands out. A forwarder on
        // this machine asks that one, but a `bootstrap` at home or on the Internet does not.
        Reason::Portal if named.iter().any(|server| server.ip().is_loopback()) => named.to_vec(),
        Reason::Portal => Some(system()).filter(|own| !own.is_empty()).unwrap_or(named.to_vec()),
    }
}

impl Reason {
    const ALL: [Self; 6] =
        [Self::Bypass, Self::Fallback, Self::Private, Self::Portal, Self::Clock, Self::Rule];

    /// Counts a query that has left for this reason.
    pub(crate) fn count(self) {
        SENT.with_label_values(&[self.label()]).inc();
    }

    fn label(self) -> &'static str {
        match self {
            Self::Bypass => "bypass",
            Self::Fallback => "fallback",
            Self::Private => "private",
            Self::Portal => "portal",
            Self::Clock => "clock",
            Self::Rule => "rule",
        }
    }
}

impl PlainSources {
    pub(crate) fn new(
        plain: &Arc<PlainDns>,
        [bypassed, time_servers]: [ZoneSet; 2],
        routes: Arc<Routes>,
    ) -> Self {
        let bypass = |reason, zones| {
            Arc::new(Bypass { reason, zones, plain: plain.clone(), routes: routes.clone() })
        };
        Self {
            bypass: bypass(Reason::Bypass, bypassed),
            clock: bypass(Reason::Clock, time_servers),
            private: Arc::new(PlainSource(plain.clone(), Reason::Private)),
            portal: Arc::new(PlainSource(plain.clone(), Reason::Portal)),
        }
    }
}

impl Source for PlainSource {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(self.0.ask(question, self.1))
    }
}

impl Bypass {
    /// An alias that leaves the bypassed zones is followed on a route. But a bypassed name is
    /// needed most when no route works, so then its addresses are given under the name itself,
    /// which is all that the plain server may speak for.
    async fn ask(&self, question: &Question) -> Result<Answer, ExtendedError> {
        let answer = self.plain.ask(question, self.reason).await?;
        let is_address = |record: &Record| {
            record.rtype == question.qtype && record.address(&answer.message).is_some()
        };
        let leads_out = answer.alias_targets().any(|target| !self.zones.contains(&target));
        let wants_addresses = matches!(question.qtype, RecordType::A | RecordType::AAAA);
        if !(leads_out && wants_addresses) || self.has_route().await {
            return Ok(answer);
        }
        let mut flat = Answer::empty(question, Rcode::NOERROR);
        for record in answer.answer_records().filter(is_address) {
            flat.push(record.rtype, record.ttl, &answer.message[record.data]);
        }
        Ok(flat)
    }

    /// That the alias's target fails would prove nothing, since its zone may be dead.
    async fn has_route(&self) -> bool {
        let known_to_all = Question::new(Name::localhost(), RecordType::A);
        !self.routes.are_all_down() && self.routes.lookup(&known_to_all).await.is_ok()
    }
}

impl Source for Bypass {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(self.ask(question))
    }
}

impl Fallback {
    pub(crate) fn new(routes: Arc<Routes>, plain: Arc<PlainDns>) -> Self {
        Self { routes, plain, is_active: AtomicBool::new(false) }
    }

    /// A name leaves unencrypted only when every route has failed a probe. That a query failed
    /// proves nothing, since its zone may be dead.
    async fn ask(&self, question: &Question) -> Result<Answer, ExtendedError> {
        if !self.routes.are_all_down() {
            let outcome = self.routes.ask_and_probe(question).await;
            if outcome.is_ok() && self.is_active.swap(false, Relaxed) {
                tracing::info!("encrypted DNS works again; the fallback has ended");
            }
            if outcome.is_ok() || !self.routes.are_all_down() {
                return outcome;
            }
        }
        self.routes.note_query();
        if !self.is_active.swap(true, Relaxed) {
            tracing::warn!(
                "no route works; falling back to plain DNS, which anyone on the path can read"
            );
        }
        self.plain.ask(question, Reason::Fallback).await
    }
}

impl Source for Fallback {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(self.ask(question))
    }

    fn lookup_with_cd<'a>(
        &'a self,
        question: &'a Question,
    ) -> Option<BoxFuture<'a, Result<Answer, ExtendedError>>> {
        self.routes.lookup_with_cd(question)
    }

    fn allows_stale(&self) -> bool {
        self.routes.allows_stale()
    }

    /// A reload compares these, and drops the cache when one of them is gone.
    fn upstreams(&self) -> Vec<UpstreamStatus> {
        self.routes.upstreams()
    }
}

static SENT: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let sent =
        counters("oblique_plain_queries_total", "Queries that left unencrypted.", &["reason"]);
    for reason in Reason::ALL {
        sent.with_label_values(&[reason.label()]);
    }
    sent
});

const TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_TTL: u32 = 10;
const MAX_IN_FLIGHT: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_name_never_goes_to_a_public_resolver() {
        let [router, public]: [SocketAddr; 2] =
            [[192, 168, 1, 1], [198, 41, 0, 4]].map(|ip| (ip, 53).into());
        assert_eq!(choose_servers(Reason::Private, &[public], || vec![public, router]), [router]);
        assert_eq!(choose_servers(Reason::Private, &[public, router], Vec::new), [router]);
        assert_eq!(choose_servers(Reason::Private, &[], || vec![public]), []);
        assert_eq!(choose_servers(Reason::Portal, &[public], || vec![router]), [router]);
        assert_eq!(choose_servers(Reason::Fallback, &[public], || vec![router]), [public]);
    }
}
