//! Passes questions to other resolvers.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use oblique_service::Throttle;
use oblique_upstream::{
    Connector, Dialer, Error, Host, PoolLimits, ServerUrl, TlsOptions, Upstream,
};
use oblique_wire::{Answer, ExtendedError, Header, Question, Rcode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::network::Meter;
use crate::source::{Source, UpstreamStatus};

/// Asks the first of its upstreams that works, and the next when that one fails or is slow.
pub struct Forwarder(Vec<Member>);

struct Member {
    upstream: Upstream,
    meter: Meter,
    /// Until then it is asked after the others.
    demoted_until: Mutex<Option<Instant>>,
    /// When and why its last query failed, unless one has succeeded since.
    failure: Mutex<Option<(Instant, String)>>,
    warning: Throttle,
}

impl Forwarder {
    /// With no upstreams, every question is refused.
    pub fn new(upstreams: &[ServerUrl], dialer: &Dialer, tls: &TlsOptions) -> Self {
        Self(upstreams.iter().map(|url| Member::new(url, dialer, tls)).collect())
    }

    /// The same, but each upstream is reached from the first of `sources` that suits it.
    pub fn with_sources(upstreams: &[ServerUrl], sources: &[IpAddr], tls: &TlsOptions) -> Self {
        let member = |url: &ServerUrl| {
            let address =
                if let Host::Address(address) = url.host { Some(address) } else { url.address };
            let suits = |source: &&IpAddr| {
                address.is_none_or(|address| address.is_ipv4() == source.is_ipv4())
            };
            // With none that suits, connecting fails, which is better than using another address.
            let source = sources.iter().find(suits).or(sources.first()).copied();
            Member::new(url, &Dialer { source, ..Dialer::default() }, tls)
        };
        Self(upstreams.iter().map(member).collect())
    }

    async fn ask(&self, question: &Question) -> Result<Answer, ExtendedError> {
        let waits =
            self.0.iter().map(|one| one.upstream.pool().connector().dialer().stretch(DEADLINE));
        let deadline = Instant::now() + waits.max().unwrap_or(DEADLINE);
        let mut members: Vec<&Member> = self.0.iter().collect();
        members.sort_by_cached_key(|member| member.demotion());
        let mut untried = members.iter().enumerate();
        let mut attempts = FuturesUnordered::new();
        let no_upstream = ExtendedError::new(ExtendedError::NOT_SUPPORTED, "no upstream is set");
        let mut last_failure = Ok(Answer::refusal(question, no_upstream));
        loop {
            if let Some((rank, member)) = untried.next() {
                attempts.push(async move { (rank, member.ask(question, deadline).await) });
            }
            let finished = tokio::select! {
                finished = attempts.next() => finished,
                () = sleep(HEAD_START), if untried.len() > 0 => continue,
            };
            match finished {
                None => return last_failure,
                Some((rank, Ok(answer))) if is_final(&answer) => {
                    for overtaken in &members[..rank] {
                        overtaken.demote();
                    }
                    return Ok(answer);
                }
                Some((_, failure)) => last_failure = failure,
            }
        }
    }
}

impl Source for Forwarder {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(self.ask(question))
    }

    fn probe<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, bool> {
        let probes: FuturesUnordered<_> = self.0.iter().map(|one| one.probe(question)).collect();
        Box::pin(probes.any(std::future::ready))
    }

    fn upstreams(&self) -> Vec<UpstreamStatus> {
        let status = |member: &Member| {
            let failure =
                member.failure.lock().clone().filter(|(at, _)| at.elapsed() < FAILURE_SHOWN_FOR);
            UpstreamStatus {
                label: member.meter.label().into(),
                path: member.upstream.url().path.clone(),
                failure: failure.map(|(_, cause)| cause),
            }
        };
        self.0.iter().map(status).collect()
    }
}

impl Member {
    fn new(url: &ServerUrl, dialer: &Dialer, tls: &TlsOptions) -> Self {
        let connector = Connector::new(url.clone(), dialer.clone(), tls.clone());
        Self {
            upstream: Upstream::new(connector, PoolLimits::default()),
            meter: Meter::new(&format!("{}://{}", url.scheme, url.authority())),
            demoted_until: Mutex::default(),
            failure: Mutex::default(),
            warning: Throttle::new(),
        }
    }

    async fn ask(&self, question: &Question, deadline: Instant) -> Result<Answer, ExtendedError> {
        let asking = self.meter.measure(self.upstream.ask(question), Answer::rcode);
        match timeout_at(deadline, asking).await.unwrap_or(Err(Error::Timeout)) {
            Ok(mut answer) => {
                *self.failure.lock() = None;
                // In the clear, anyone on the path could have set AD.
                if !self.upstream.url().scheme.is_encrypted() {
                    answer.set_flag(Header::AD, false);
                }
                Ok(answer)
            }
            Err(error) => {
                self.demote();
                *self.failure.lock() = Some((Instant::now(), error.to_string()));
                if self.warning.is_due() {
                    tracing::warn!(upstream = self.meter.label(), %error, "an upstream is failing");
                }
                let text = format!("upstream resolver: {error}");
                Err(ExtendedError::new(ExtendedError::NETWORK_ERROR, text))
            }
        }
    }

    /// Clients can fill the pool, so this has a connection of its own. They can use the sockets up
    /// too, and that says nothing of the upstream.
    async fn probe(&self, question: &Question) -> bool {
        let connector = self.upstream.pool().connector().sibling();
        let outcome = Upstream::new(connector, PoolLimits::default()).ask(question).await;
        matches!(outcome, Ok(_) | Err(Error::Exhausted(_)))
    }

    /// When its demotion ends, if it is demoted now.
    fn demotion(&self) -> Option<Instant> {
        self.demoted_until.lock().filter(|until| *until > Instant::now())
    }

    fn demote(&self) {
        if self.demotion().is_none() {
            *self.demoted_until.lock() = Some(Instant::now() + DEMOTED_FOR);
        }
    }
}

/// A SERVFAIL with a DNSSEC reason is final: asking another upstream would undo the validation.
fn is_final(answer: &Answer) -> bool {
    let is_bogus = answer.error.as_ref().is_some_and(ExtendedError::is_bogus);
    is_bogus || !matches!(answer.rcode(), Rcode::SERVFAIL | Rcode::REFUSED | Rcode::NOTIMP)
}

/// How long an upstream is waited for before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(400);
/// This is short enough that the failure reaches a stub before the stub's own deadline.
const DEADLINE: Duration = Duration::from_millis(2400);
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(300);
const DEMOTED_FOR: Duration = Duration::from_secs(10);
