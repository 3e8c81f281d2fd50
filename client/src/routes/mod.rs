//! The routes by which queries leave, and the choice among them.
//!
//! [`pairing`] makes the routes from the config and the [`server_lists`], keeping the same
//! [`operators`] apart. [`Routes`] sends each query on the best one, and on the next if that is slow
//! or fails. Between queries, [`maintenance`] sends the [`probes`] from which their [`health`] is known.

mod address_book;
mod confirmed_keys;
mod early_chain;
mod health;
mod https_records;
mod key_records;
mod maintenance;
mod network_change;
mod operators;
mod pairing;
mod probes;
mod route;
pub(crate) mod server_lists;
mod signed_targets;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use oblique_resolver::{Source, UpstreamStatus};
use oblique_service::{Failure, Shutdown};
use oblique_upstream::HedgeBudget;
use oblique_wire::{Answer, ExtendedError, Question, Rcode};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::config::{Config, Strategy};
use health::HealthRank;
pub use key_records::signed_record;
use maintenance::Maintenance;
use pairing::Paired;
pub(crate) use route::Route;

pub(crate) struct Routes {
    paired: Paired,
    strategy: Strategy,
    maintenance: Arc<Maintenance>,
    turn: AtomicUsize,
    hedges: HedgeBudget,
    deadline: Duration,
    silence: Duration,
    /// It is set if the routes lead through a first hop.
    rotate_every: Option<Duration>,
}

impl Routes {
    pub(crate) fn new(config: &Config) -> Result<Self, Failure> {
        let probe_wanted = Arc::default();
        let paired = pairing::pair(config, &probe_wanted)?;
        let maintenance =
            Maintenance::new(paired.routes.clone(), probe_wanted, config.routes.keep_warm.0);
        let dialer = config.dialer()?;
        Ok(Self {
            paired,
            strategy: config.routes.strategy,
            maintenance: maintenance.into(),
            turn: AtomicUsize::new(0),
            hedges: HedgeBudget::one_in(QUERIES_PER_HEDGE),
            deadline: dialer.stretch(DEADLINE),
            silence: dialer.stretch(SILENCE),
            rotate_every: config.via.as_ref().map(|_| config.routes.rotate_via_every.0),
        })
    }

    pub(crate) fn start_upkeep(
        &self,
        tasks: &Shutdown,
        on_network_change: impl Fn() + Send + 'static,
    ) {
        if let Some(book) = self.paired.addresses.clone() {
            tasks.spawn_background(book.keep_current(self.all().to_vec()));
        }
        self.paired.confirmed_keys.start(tasks);
        tasks.spawn_background(self.maintenance.clone().run(on_network_change));
        if let Some(interval) = self.rotate_every {
            for route in self.all() {
                tasks.spawn_background(route.clone().keep_rotating(interval));
            }
        }
    }

    pub(crate) fn all(&self) -> &[Arc<Route>] {
        &self.paired.routes
    }

    pub(crate) fn are_all_down(&self) -> bool {
        self.all().iter().all(|route| route.health().is_down())
    }

    /// Whether every route is down only because its certificate's dates do not fit the clock.
    pub(crate) fn are_all_down_for_dates(&self) -> bool {
        !self.all().is_empty() && self.all().iter().all(|route| route.is_down_for_dates())
    }

    /// Says why there is no route at all. It means nothing if there is one.
    pub(crate) fn why_none(&self) -> &str {
        &self.paired.why_none
    }

    pub(crate) fn describe_operators(&self) -> String {
        self.paired.operators.to_string()
    }

    pub(crate) fn shares_operator(&self) -> bool {
        self.paired.operators.are_shared()
    }

    /// Returns how long ago a route last answered a query or a probe.
    pub(crate) fn answered(&self) -> Option<Duration> {
        Some(self.all().iter().filter_map(|route| route.health().last_answer).max()?.elapsed())
    }

    /// Finds out whether a route works, unless one has answered or been probed within `max_age`.
    pub(crate) async fn check(&self, max_age: Duration) {
        let mut evidence = self.all().iter().flat_map(|route| {
            let health = route.health();
            [health.last_answer, health.last_probe]
        });
        if evidence.any(|at| at.is_some_and(|at| at.elapsed() < max_age)) {
            return;
        }
        let Some(best) = self.order().first().copied() else { return };
        let checking = async {
            best.probe().await;
            // The others may have died with it.
            if best.health().is_down() {
                let others = self.all().iter().filter(|route| !route.health().is_down());
                join_all(others.map(|route| route.probe())).await;
            }
        };
        let _ = timeout_at(Instant::now() + 2 * self.deadline, checking).await;
    }

    /// Counts a query as use of the routes, even if it does not travel on them.
    pub(crate) fn note_query(&self) {
        self.maintenance.note_query();
    }

    /// Asks, and if that fails also finds out by the same deadline whether the routes are down.
    pub(crate) async fn ask_and_probe(&self, question: &Question) -> Result<Answer, ExtendedError> {
        let started = Instant::now();
        let probe_early = async {
            sleep(self.silence).await;
            for route in self.all() {
                route.record_silence(started);
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.ask(question) => outcome,
            never = probe_early => never,
        };
        if outcome.is_err() {
            let verdicts = join_all(self.all().iter().map(|route| route.wait_for_verdict()));
            let _ = timeout_at(started + self.deadline, verdicts).await;
        }
        outcome
    }

    /// Every query has the same flags, whoever asked. Only an answer that it cannot use shows
    /// that the asker validates.
    async fn ask(&self, question: &Question) -> Result<Answer, ExtendedError> {
        let started = Instant::now();
        let mut sent = Question { checking_disabled: false, ..question.clone() };
        let answer = self.ask_in_order(&sent, started).await?;
        let is_made_up =
            answer.error.as_ref().is_some_and(|error| error.code == ExtendedError::SYNTHESIZED);
        if !question.checking_disabled || answer.rcode() != Rcode::SERVFAIL && !is_made_up {
            return Ok(answer);
        }
        sent.checking_disabled = true;
        Box::pin(self.ask_in_order(&sent, started)).await
    }

    async fn ask_in_order(
        &self,
        question: &Question,
        started: Instant,
    ) -> Result<Answer, ExtendedError> {
        self.note_query();
        self.hedges.count_query();

        let order = self.order();
        let mut attempts = FuturesUnordered::new();
        let mut first_error = None;
        for (rank, &route) in order.iter().enumerate() {
            attempts
                .push(async move { (rank, route.ask(question, started + self.deadline).await) });
            let is_last = rank + 1 == order.len();
            // This waits until there is an answer, or until the next route should be tried.
            loop {
                let finished = tokio::select! {
                    finished = attempts.next() => finished,
                    () = self.wait_to_hedge(route), if !is_last => break,
                };
                match finished {
                    Some((winner, Ok(answer))) => {
                        for slower in &order[..winner] {
                            slower.record_overtaken(started);
                        }
                        return Ok(answer);
                    }
                    Some((_, Err(error))) => first_error = first_error.or(Some(error)),
                    None => break,
                }
                if !is_last {
                    break;
                }
            }
        }
        let no_route = || ExtendedError::new(ExtendedError::NOT_READY, self.why_none().to_owned());
        Err(first_error.unwrap_or_else(no_route))
    }

    /// Returns the good routes in the strategy's order, then the doubted ones, then those that are
    /// down.
    fn order(&self) -> Vec<&Route> {
        let mut order: Vec<_> = self.all().iter().map(|route| (route.health(), &**route)).collect();
        order.sort_by_key(|(health, _)| health.standing());
        let count = order.partition_point(|(health, _)| health.standing() == HealthRank::Good);
        let good = &mut order[..count];
        match self.strategy {
            Strategy::Fastest => good.sort_by_key(|(health, _)| health.expected_latency()),
            Strategy::RoundRobin => {
                good.rotate_left(self.turn.fetch_add(1, Relaxed) % count.max(1))
            }
            Strategy::Random => good.shuffle(&mut rand::rng()),
        }
        order.into_iter().take(MAX_ATTEMPTS).map(|(_, route)| route).collect()
    }

    /// Completes when a query that has just been sent on `route` should go on another route too.
    async fn wait_to_hedge(&self, route: &Route) {
        let sent = Instant::now();
        let delay = route.stretch(route.health().hedge_delay());
        sleep(delay).await;
        if self.hedges.spend() {
            return;
        }
        // Leaving a route that answers nothing at all is failover, which needs no budget.
        sleep_until(sent + self.silence.max(delay)).await;
        if route.health().has_answered_since(sent + delay) {
            std::future::pending().await
        }
    }
}

impl Source for Routes {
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
        Some(Box::pin(self.ask_in_order(question, Instant::now())))
    }

    /// A target could otherwise keep a tagged answer alive by failing its name.
    fn allows_stale(&self) -> bool {
        self.are_all_down()
    }

    fn upstreams(&self) -> Vec<UpstreamStatus> {
        let routes = self.all().iter();
        routes
            .map(|route| UpstreamStatus {
                label: route.label().to_owned(),
                path: route.query_path().to_owned(),
                failure: None,
            })
            .collect()
    }
}

/// This is under the three seconds after which the most impatient resolver libraries give up.
const DEADLINE: Duration = Duration::from_millis(2700);
const MAX_ATTEMPTS: usize = 4;
/// A hedge on a second route may show the name to another target.
const QUERIES_PER_HEDGE: usize = 25;
/// A route that answers nothing for this long while a query waits may be dead.
const SILENCE: Duration = Duration::from_millis(500);
