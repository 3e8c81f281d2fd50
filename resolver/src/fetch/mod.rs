//! Looks one link up: fetches it from the upstream that owns it, validates it and caches it.

mod in_flight;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oblique_wire::{Header, Name, Question, RecordType};
use tokio::sync::watch;

use crate::cache::{Flush, LinkCache};
use crate::dnssec::{Coverage, Security, Validator};
use crate::floods::Floods;
use crate::lookup::{Context, LookupError, StepKind};
use crate::metrics::METRICS;
use crate::records::{KnownLink, Status};
use crate::recursion::{Fetched, ZoneAsked};
use crate::upstreams::Upstreams;
pub(crate) use in_flight::{InFlight, SharedLookup};

pub(crate) struct Fetcher {
    pub(crate) upstreams: Arc<Upstreams>,
    pub(crate) validator: Validator,
    pub(crate) links: LinkCache,
    pub(crate) in_flight: InFlight,
    /// Counts the flushes. What was begun before one is neither cached nor joined after it.
    pub(crate) generation: AtomicU64,
}

impl Fetcher {
    /// The same fetcher with empty caches of its own, which are large enough for one question.
    pub(crate) fn afresh(&self) -> Self {
        let recursor = Arc::new(self.upstreams.recursor.afresh(ONE_QUESTION_BYTES));
        let upstreams = Arc::new(Upstreams { rules: self.upstreams.rules.clone(), recursor });
        Self {
            validator: self.validator.afresh(upstreams.clone(), ONE_QUESTION_BYTES),
            upstreams,
            links: self.links.afresh(ONE_QUESTION_BYTES),
            in_flight: InFlight::new(self.in_flight.capacity),
            generation: AtomicU64::default(),
        }
    }

    /// The recursor holds them, since its lookups of name servers are limited too.
    pub(crate) fn floods(&self) -> &Floods {
        &self.upstreams.recursor.floods
    }

    /// Returns how many entries went.
    pub(crate) fn flush(&self, flush: &Flush) -> usize {
        self.generation.fetch_add(1, Relaxed);
        self.links.flush(flush) + self.validator.flush(flush) + self.upstreams.recursor.flush(flush)
    }

    /// The lookup of the link at `question`, or `None` if too many are under way. A new one
    /// validates `at_hand`, if there is one, and is charged to `context`.
    pub(crate) fn join_or_start(
        self: &Arc<Self>,
        question: &Question,
        at_hand: Option<&Arc<KnownLink>>,
        context: &Arc<Context>,
    ) -> Option<SharedLookup> {
        // Links always come with their signatures, so that they suit every client.
        let question = Question { dnssec_ok: true, ..question.clone() };
        let generation = self.generation.load(Relaxed);
        self.in_flight.join_or_start((question.clone(), generation), context, || {
            self.clone().look_up(question, at_hand.cloned(), context.clone(), generation)
        })
    }

    async fn look_up(
        self: Arc<Self>,
        question: Question,
        at_hand: Option<Arc<KnownLink>>,
        context: Arc<Context>,
        generation: u64,
    ) -> Result<Arc<KnownLink>, LookupError> {
        let has_whole_budget = context.budget.is_whole();
        let max_lifetime = self.validator.check_rule_zones(&question.name, &context).await;
        let inferred = self.infer(&question, &context);
        let is_inferred = inferred.is_some();
        let outcome = match inferred {
            Some(known) => Ok(known),
            None => self.fetch(&question, at_hand, &context).await,
        };
        let outcome = outcome.map(|known| {
            Arc::new(KnownLink { lifetime: known.lifetime.min(max_lifetime), ..known })
        });
        if !context.is_traced() && !question.checking_disabled {
            self.count_validation(&question.name, &outcome);
        }
        match &outcome {
            _ if is_inferred || self.generation.load(Relaxed) != generation => {}
            Ok(known) => {
                self.floods().known.learn(&question.name, &known.link);
                self.links.store(&question, known);
            }
            // These say nothing of the link. A stranger's alias could otherwise make any name fail.
            Err(LookupError::Budget(_)) if !has_whole_budget => {}
            Err(error) if error.is_limit() || matches!(error, LookupError::Refused(_)) => {}
            Err(error) => self.links.store_failure(&question, error),
        }
        outcome
    }

    fn infer(&self, question: &Question, context: &Context) -> Option<KnownLink> {
        if question.checking_disabled {
            return None;
        }
        let link = self.validator.infer(question, context)?;
        context.trace(StepKind::Dnssec, || format!("earlier records prove: {}", link.found));
        Some(self.links.bounded(link, Status::Secure))
    }

    async fn fetch(
        &self,
        question: &Question,
        at_hand: Option<Arc<KnownLink>>,
        context: &Context,
    ) -> Result<KnownLink, LookupError> {
        let (zone_asked, zones) = watch::channel(None);
        tokio::select! {
            biased;
            outcome = self.receive_and_validate(question, at_hand, &zone_asked, context) => outcome,
            never = self.validator.fetch_keys_early(question, zones, context) => match never {},
        }
    }

    async fn receive_and_validate(
        &self,
        question: &Question,
        at_hand: Option<Arc<KnownLink>>,
        zone_asked: &ZoneAsked,
        context: &Context,
    ) -> Result<KnownLink, LookupError> {
        let known = match at_hand {
            Some(known) => Arc::unwrap_or_clone(known),
            None => self.receive(question, zone_asked, context).await?,
        };
        if question.checking_disabled {
            return Ok(KnownLink { status: Status::Insecure, ..known });
        }
        if known.status != Status::Unchecked {
            return Ok(known);
        }
        let KnownLink { link, learnt, note, next, .. } = known;
        let forwarded = self.for_upstream(question);
        let (link, security) = self.validator.validate(link, &forwarded, context).await?;
        let status = if security == Security::Insecure { Status::Insecure } else { Status::Secure };
        Ok(KnownLink { learnt, note, next, ..self.links.bounded(link, status) })
    }

    /// Asks the upstream, and keeps as much of its reply as it owns.
    async fn receive(
        &self,
        question: &Question,
        zone_asked: &ZoneAsked,
        context: &Context,
    ) -> Result<KnownLink, LookupError> {
        self.floods().charge(question, context.requester)?;
        let forwarded = self.for_upstream(question);
        let route = self.upstreams.route(&self.holder(question));
        // A forwarder's silence does not say whether a zone's own servers time out.
        if route.source.is_none() {
            self.upstreams.recursor.defend(question, context.requester)?;
        }
        let Fetched { link, rest } =
            self.upstreams.fetch_by(route, &forwarded, &[], Some(zone_asked), context).await?;
        let is_forwarded = route.source.is_some();
        let is_vouched_for = rest.as_ref().is_some_and(|reply| reply.header.has(Header::AD));
        let status_of =
            |question: &Question| match self.validator.anchors.coverage(&self.holder(question)) {
                _ if question.checking_disabled => Status::Insecure,
                Coverage::Anchor(_) => Status::Unchecked,
                Coverage::Uncovered if is_forwarded && is_vouched_for => Status::Secure,
                Coverage::Uncovered | Coverage::NegativeAnchor => Status::Insecure,
            };
        let first = self.links.bounded(link, status_of(question));
        let Some(reply) = rest else { return Ok(first) };
        Ok(first.with_rest(&reply, question, |next, link| {
            let status = status_of(next);
            let is_same_upstream = self.upstreams.route(&self.holder(next)).rule == route.rule;
            let misses_upstreams_check =
                forwarded.checking_disabled && !self.for_upstream(next).checking_disabled;
            // A forwarder that leaves the end out has no more to say, or has withheld it.
            let is_whole = link.set().is_some()
                || link.has_soa()
                || is_forwarded && status != Status::Unchecked;
            (is_same_upstream && !misses_upstreams_check && is_whole)
                .then(|| self.links.bounded(link, status))
        }))
    }

    /// A name in the zone that holds the link. A DS record lives in the parent of its zone, but
    /// the parent must not hear of a forwarded zone that is not validated, which may be private.
    fn holder(&self, question: &Question) -> Name {
        let name = &question.name;
        let is_in_parent = question.qtype == RecordType::DS
            && (self.upstreams.route(name).source.is_none()
                || matches!(self.validator.anchors.coverage(name), Coverage::Anchor(_)));
        if is_in_parent { name.parent() } else { name.clone() }
    }

    /// Sets CD where a forwarder's own validation is not wanted: because we validate the name
    /// ourselves, or because the operator has excused it.
    fn for_upstream(&self, question: &Question) -> Question {
        let is_uncovered = self.validator.anchors.coverage(&question.name) == Coverage::Uncovered;
        Question {
            checking_disabled: question.checking_disabled || !is_uncovered,
            ..question.clone()
        }
    }

    fn count_validation(&self, name: &Name, outcome: &Result<Arc<KnownLink>, LookupError>) {
        let counts = &METRICS.validations;
        match (outcome, self.validator.anchors.coverage(name)) {
            (Err(LookupError::Bogus(_)), _) => counts.bogus.inc(),
            (Err(_), _) | (_, Coverage::Uncovered) => {}
            (Ok(_), Coverage::NegativeAnchor) => counts.negative_anchor.inc(),
            (Ok(known), _) if known.status == Status::Secure => counts.secure.inc(),
            (Ok(_), _) => counts.insecure.inc(),
        }
    }
}

const ONE_QUESTION_BYTES: u64 = 2 << 20;
