//! What an operator can do to a running resolver.

use std::sync::Arc;
use std::time::Duration;

use oblique_service::{Rule, Span};
use oblique_wire::{Answer, Name, Question};

use serde::{Deserialize, Serialize};

use super::front::{Resolver, answer_by};
use super::top_zones::ZoneCount;
use crate::cache::Flush;
use crate::chase::{Patience, View, Walk};
use crate::dnssec::{Anchors, NegativeAnchor};
use crate::error::ControlError;
use crate::floods::{Floods, MissLimit};
use crate::lookup::{Context, Step, StepKind};

/// What the operator has ordered of a resolver for a while.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolverRules {
    negative_anchors: Vec<Rule<Name>>,
    limits: Vec<Rule<Name, u32>>,
    blocks: Vec<Rule<Name>>,
}

impl Resolver {
    /// Looks `question` up with empty caches, and returns each step. The real caches are neither
    /// read nor changed.
    pub async fn trace(&self, question: &Question, view: Option<&dyn View>) -> (Answer, Vec<Step>) {
        let (engine, context) = (self.engine().afresh(), Arc::new(Context::traced()));
        let walk = Walk { engine: &engine, ..self.walk(view, Patience::Full(&context)) };
        (answer_by(walk, question).await, context.steps())
    }

    /// Answers `question` as for a client, and returns the steps that say who decided each link.
    pub async fn explain(
        &self,
        question: &Question,
        view: Option<&dyn View>,
    ) -> (Answer, Vec<Step>) {
        let context = Arc::new(Context::traced());
        let answer = answer_by(self.walk(view, self.0.client_patience(&context)), question).await;
        let mut steps = context.steps();
        steps.retain(|step| matches!(step.kind, StepKind::Local | StepKind::Source));
        (answer, steps)
    }

    /// Forgets cached answers, and what else is known of their names. Returns how many entries went.
    pub fn flush(&self, flush: &Flush) -> usize {
        self.0.engine.fetcher.flush(flush) + self.0.cache.flush(flush)
    }

    /// Stops validating `zone` for `duration` (RFC 7646), with effect at once.
    pub fn add_negative_anchor(&self, zone: &Name, duration: Duration) -> Result<(), ControlError> {
        check_duration(duration)?;
        self.start_negative_anchor(Rule::lasting(zone.clone(), (), duration))?;
        tracing::warn!(%zone, duration = %Span(duration), "the operator has added a negative trust anchor");
        self.flush(&Flush::zone(zone.clone()));
        Ok(())
    }

    /// Validates `zone` again, and forgets what was accepted without validation.
    pub fn remove_negative_anchor(&self, zone: &Name) -> Result<(), ControlError> {
        self.anchors().remove_negative(zone)?;
        tracing::info!(%zone, "the operator has removed a negative trust anchor");
        self.flush(&Flush::zone(zone.clone()));
        Ok(())
    }

    /// The zones that are not validated.
    pub fn negative_anchors(&self) -> Vec<NegativeAnchor> {
        self.anchors().negative_anchors()
    }

    /// For `duration`, looks up at most `per_second` cache misses in `zone`, and refuses the rest.
    pub fn limit_misses(
        &self,
        zone: &Name,
        per_second: u32,
        duration: Duration,
    ) -> Result<(), ControlError> {
        check_duration(duration)?;
        self.floods().limits.add(Rule::lasting(zone.clone(), per_second, duration))?;
        tracing::info!(%zone, per_second, duration = %Span(duration), "the operator has limited a zone");
        Ok(())
    }

    /// Lifts a limit that [`Self::limit_misses`] has set.
    pub fn remove_miss_limit(&self, zone: &Name) -> Result<(), ControlError> {
        self.floods().remove(zone)?;
        tracing::info!(%zone, "the operator has lifted a zone's limit");
        Ok(())
    }

    /// The limits that are in force, the automatic ones last.
    pub fn miss_limits(&self) -> Vec<MissLimit> {
        self.floods().list()
    }

    /// Denies `zone` and all names below it, with effect at once, until [`Self::unblock`].
    pub fn block(&self, zone: &Name) -> Result<(), ControlError> {
        self.0.engine.policy_set.block([Rule { key: zone.clone(), value: (), end: None }])?;
        tracing::info!(%zone, "the operator has blocked a name");
        Ok(())
    }

    /// Takes such a block back, and returns whether there was one.
    pub fn unblock(&self, zone: &Name) -> bool {
        let was_blocked = self.0.engine.policy_set.unblock(zone);
        if was_blocked {
            tracing::info!(%zone, "the operator has unblocked a name");
        }
        was_blocked
    }

    /// The names that [`Self::block`] has blocked, in no order.
    pub fn blocked(&self) -> Vec<Name> {
        self.0.engine.policy_set.blocks().into_iter().map(|rule| rule.key).collect()
    }

    /// Counts the questions of the next `duration` by zone, busiest first, and keeps nothing.
    pub async fn sample_zones(&self, duration: Duration) -> Result<Vec<ZoneCount>, ControlError> {
        self.0.sampler.sample(duration).await
    }

    /// Returns the operator's rules that are in force.
    pub fn rules(&self) -> ResolverRules {
        ResolverRules {
            negative_anchors: self.anchors().temporary.list(),
            limits: self.floods().limits.rules(),
            blocks: self.0.engine.policy_set.blocks(),
        }
    }

    /// Takes up another resolver's rules. A negative anchor that has ended meanwhile flushes its
    /// zone, since that resolver's cache may have come too.
    pub fn restore_rules(&self, rules: ResolverRules) -> Result<(), ControlError> {
        self.0.engine.policy_set.block(rules.blocks)?;
        rules.negative_anchors.into_iter().try_for_each(|rule| self.start_negative_anchor(rule))?;
        rules.limits.into_iter().try_for_each(|rule| self.floods().limits.add(rule))
    }

    fn start_negative_anchor(&self, rule: Rule<Name>) -> Result<(), ControlError> {
        self.anchors().temporary.add([rule.clone()]).map_err(|_| ControlError::TooMany)?;
        let Rule { key: zone, end: Some(end), .. } = rule else { return Ok(()) };
        let resolver = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            end.passed().await;
            let Some(resolver) = resolver.upgrade().map(Self::in_default_view) else { return };
            // It may have been renewed.
            if resolver.anchors().temporary.get(&zone).is_none() {
                tracing::info!(%zone, "a negative trust anchor's time is up");
                resolver.flush(&Flush::zone(zone));
            }
        });
        Ok(())
    }

    pub(super) fn floods(&self) -> &Floods {
        self.0.engine.fetcher.floods()
    }

    pub(super) fn anchors(&self) -> &Anchors {
        &self.0.engine.fetcher.validator.anchors
    }
}

/// RFC 7646 limits a negative anchor to a week, and a limit should be no less temporary.
fn check_duration(duration: Duration) -> Result<(), ControlError> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(7 * 24);
    allowed.contains(&duration).then_some(()).ok_or(ControlError::Duration)
}
