use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Once, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use oblique_net::Requester;
use oblique_wire::{Answer, ExtendedError, Question, Rcode, RecordType};
use tokio::time::{Instant, sleep};

use super::basis::Basis;
use super::setup;
use super::top_zones::ZoneSampler;
use crate::cache::AnswerCache;
use crate::chase::{Engine, Outcome, Patience, View, Walk};
use crate::error::SetupError;
use crate::lookup::{Context, LOOKUP_TIMEOUT, LookupError};
use crate::metrics::METRICS;
use crate::settings::{Settings, ViewSettings};
use crate::source::Source;

/// Answers questions from local data, from the cache, or by lookups. Clones share everything.
///
/// It applies the filters of the default view, unless it is one of the [`Self::views`].
#[derive(Clone)]
pub struct Resolver(pub(super) Arc<Inner>, Option<usize>);

pub(super) struct Inner {
    /// That of the default view.
    pub(super) engine: Engine,
    /// The names and engines of the others.
    views: Vec<(String, Engine)>,
    /// Whole answers in which no view and no filter had a say.
    pub(super) cache: AnswerCache,
    pub(super) sampler: ZoneSampler,
    pub(super) basis: Basis,
    client_timeout: Duration,
    /// Another resolver has taken the cache over.
    is_retired: AtomicBool,
    anchor_refresher: Once,
}

impl Resolver {
    /// Reads the files that `settings` name. Nothing is sent until a question needs it.
    pub fn new(settings: Settings) -> Result<Self, SetupError> {
        LazyLock::force(&METRICS);
        let engine = setup::engine(&settings)?;
        let view =
            |view: &ViewSettings| (view.name.clone(), setup::engine_of(view, &settings, &engine));
        Ok(Self::in_default_view(Arc::new(Inner {
            views: settings.views.iter().map(view).collect(),
            cache: setup::answer_cache(&settings)?,
            basis: Basis::new(&settings, &engine),
            engine,
            sampler: ZoneSampler::default(),
            client_timeout: settings.client_timeout,
            is_retired: AtomicBool::new(false),
            anchor_refresher: Once::new(),
        })))
    }

    /// This resolver with the filters of each view in the settings, and last with the default view's.
    pub fn views(&self) -> Vec<Self> {
        let places = (0..self.0.views.len()).map(Some).chain([None]);
        places.map(|place| Self(self.0.clone(), place)).collect()
    }

    /// The name of the view whose filters it applies.
    pub fn view_name(&self) -> &str {
        self.1.map_or(ViewSettings::DEFAULT, |place| &self.0.views[place].0)
    }

    /// The answer, from wherever it is, for a client that has no view.
    pub async fn resolve(&self, question: &Question) -> Answer {
        self.resolve_in(question, None).await
    }

    /// The same for a client that may have one.
    pub async fn resolve_in(&self, question: &Question, view: Option<&dyn View>) -> Answer {
        match self.resolve_now(question, view) {
            Some(answer) => answer,
            None => self.resolve_slowly(question, view, Requester::Internal).await,
        }
    }

    /// The answer, if it needs no waiting. This is the hot path.
    pub fn resolve_now(&self, question: &Question, view: Option<&dyn View>) -> Option<Answer> {
        let answer = refuse_unsupported(question).or_else(|| self.without_waiting(question, view));
        self.0.sampler.count(&question.name, |count| {
            count.queries += 1;
            match &answer {
                Some(answer) => count.add_rcode(answer.rcode()),
                None => count.misses += 1,
            }
        });
        answer
    }

    /// The answer when [`Self::resolve_now`] had none. Its lookups spend the shares of `requester`.
    pub async fn resolve_slowly(
        &self,
        question: &Question,
        view: Option<&dyn View>,
        requester: Requester,
    ) -> Answer {
        METRICS.cache_misses.inc();
        self.start_anchor_refresher();
        let context = self.0.new_context(requester);
        let patience = self.0.client_patience(&context);
        let outcome = self.answer(question, view, patience).await;
        let answer = answer_of(outcome, question);
        count_if_stale(&answer);
        self.0.sampler.count(&question.name, |count| count.add_rcode(answer.rcode()));
        answer
    }

    fn cached(&self, question: &Question, view: Option<&dyn View>) -> Option<Answer> {
        let hit = self.0.cache.get(question, Instant::now())?;
        if !self.engine().leaves_alone(view, question, &hit) {
            return None;
        }
        if hit.claim_refresh() {
            self.start_refresh(question.clone(), view.map(View::detach));
        }
        Some(hit.answer)
    }

    /// The answer, if it is cached, or its links are local or cached.
    fn without_waiting(&self, question: &Question, view: Option<&dyn View>) -> Option<Answer> {
        if self.engine().synthesiser_for(question).is_none()
            && let Some(answer) = self.cached(question, view)
        {
            METRICS.cache_hits.inc();
            return Some(answer);
        }
        self.out_of_links(question, view)
    }

    /// This is apart, so that a hit does not pay for its large stack frame.
    #[inline(never)]
    fn out_of_links(&self, question: &Question, view: Option<&dyn View>) -> Option<Answer> {
        let outcome = self.answer(question, view, Patience::None).now_or_never()??;
        if outcome.needs_upstream {
            METRICS.cache_hits.inc();
            count_if_stale(&outcome.answer);
        }
        Some(outcome.answer)
    }

    async fn answer(
        &self,
        question: &Question,
        view: Option<&dyn View>,
        patience: Patience<'_>,
    ) -> Option<Outcome> {
        let Some(dns64) = self.engine().synthesiser_for(question) else {
            return self.walk_and_store(question, view, patience).await;
        };
        let plain = move |question: Question| async move {
            match self.cached(&question, view) {
                Some(answer) => Some(Outcome { answer, needs_upstream: true, suits_others: true }),
                None => self.walk_and_store(&question, view, patience).await,
            }
        };
        // Boxing the rare case keeps the future of the common one small.
        Box::pin(self.walk(view, patience).with_dns64(dns64, question, plain)).await
    }

    async fn walk_and_store(
        &self,
        question: &Question,
        view: Option<&dyn View>,
        patience: Patience<'_>,
    ) -> Option<Outcome> {
        let generation = || self.0.engine.fetcher.generation.load(Relaxed);
        let at_start = generation();
        let mut outcome = self.walk(view, patience).follow(question).await?;
        let is_current = generation() == at_start && !self.0.is_retired.load(Relaxed);
        if outcome.needs_upstream && outcome.suits_others && is_current {
            outcome.answer = self.0.cache.store(question, outcome.answer, Instant::now());
        }
        Some(outcome)
    }

    pub(super) fn in_default_view(inner: Arc<Inner>) -> Self {
        Self(inner, None)
    }

    pub(super) fn engine(&self) -> &Engine {
        self.1.map_or(&self.0.engine, |place| &self.0.views[place].1)
    }

    pub(super) fn walk<'a>(
        &'a self,
        view: Option<&'a dyn View>,
        patience: Patience<'a>,
    ) -> Walk<'a> {
        Walk { engine: self.engine(), view, answers: &self.0.cache, patience }
    }

    fn start_refresh(&self, question: Question, view: Option<Box<dyn View>>) {
        self.start_anchor_refresher();
        let resolver = self.clone();
        tokio::spawn(async move {
            let context = resolver.0.new_context(Requester::Internal);
            resolver.walk_and_store(&question, view.as_deref(), Patience::Full(&context)).await;
        });
    }

    fn start_anchor_refresher(&self) {
        self.0
            .anchor_refresher
            .call_once(|| drop(tokio::spawn(refresh_anchors(Arc::downgrade(&self.0)))));
    }
}

impl Inner {
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub(super) fn client_patience<'a>(&self, context: &'a Arc<Context>) -> Patience<'a> {
        Patience::Client { context, deadline: context.started + self.client_timeout }
    }

    fn new_context(&self, requester: Requester) -> Arc<Context> {
        Arc::new(Context::asked_by(requester, self.engine.fetcher.in_flight.time_limit()))
    }
}

/// Looks a question up past the answer cache and its metrics, for a program's own needs.
impl Source for Resolver {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(async move {
            let context = Arc::new(Context::new(LOOKUP_TIMEOUT));
            let answer = answer_by(self.walk(None, Patience::Full(&context)), question).await;
            match answer.error {
                Some(error) if answer.rcode() == Rcode::SERVFAIL => Err(error),
                _ => Ok(answer),
            }
        })
    }
}

/// Runs for as long as the resolver exists.
async fn refresh_anchors(resolver: Weak<Inner>) {
    loop {
        sleep(ANCHOR_CHECK_INTERVAL).await;
        let Some(inner) = resolver.upgrade() else { return };
        inner.engine.fetcher.validator.refresh_anchors().await;
    }
}

/// The answer of a walk that may wait. It is not cached.
pub(super) async fn answer_by(walk: Walk<'_>, question: &Question) -> Answer {
    match refuse_unsupported(question) {
        Some(refusal) => refusal,
        None => answer_of(walk.answer(question).await, question),
    }
}

/// A walk that may wait always has an outcome.
fn answer_of(outcome: Option<Outcome>, question: &Question) -> Answer {
    outcome.map_or_else(|| LookupError::Timeout.to_answer(question), |outcome| outcome.answer)
}

fn refuse_unsupported(question: &Question) -> Option<Answer> {
    use RecordType as T;
    let refusal =
        |text| Answer::refusal(question, ExtendedError::new(ExtendedError::NOT_SUPPORTED, text));
    if question.qclass != Question::IN {
        return Some(refusal("only class IN is served"));
    }
    match question.qtype {
        T::OPT | T::TKEY | T::TSIG => Some(Answer::empty(question, Rcode::FORMERR)),
        T::IXFR | T::AXFR | T::MAILB | T::MAILA => Some(refusal("this type is not served")),
        _ => None,
    }
}

fn count_if_stale(answer: &Answer) {
    if answer.error.as_ref().is_some_and(ExtendedError::is_stale) {
        METRICS.stale_answers.inc();
    }
}

const ANCHOR_CHECK_INTERVAL: Duration = Duration::from_hours(1);
