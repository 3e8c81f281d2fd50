//! The walk down from the closest known zone to the zone of the name.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use oblique_wire::{Question, RecordType};
use tokio::time::Instant;

use super::ask::{RetryLimits, ZoneLookup};
use super::classify::{Fetched, Outcome};
use super::delegation::Delegation;
use super::health::Condition;
use super::recursor::{Recursor, Request, ZoneAsked};
use crate::lookup::{Context, LookupError, StepKind, ZoneFault};

/// Where the walk stands.
struct Position {
    delegation: Arc<Delegation>,
    /// Whether the zone is asked one label at a time.
    minimises: bool,
    /// The delegation may be invented, and so is not cached until one of its servers has answered.
    is_unproven: bool,
    /// If the delegation fails, this zone is asked for the whole name.
    fallback: Option<Arc<Delegation>>,
}

impl Recursor {
    /// What the zone of the question's name says, from a server that is not in `avoid`.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        question: &Question,
        avoid: &[SocketAddr],
        zone_asked: Option<&ZoneAsked>,
        context: &Context,
    ) -> Result<Fetched, LookupError> {
        // Which zones have no addresses depends on which others were waiting at the time.
        context.forget_addressless();
        self.fetch_unless_failing(Request { question, avoid, dependents: &[], zone_asked, context })
            .await
    }

    pub(super) async fn fetch_unless_failing(
        self: &Arc<Self>,
        request: Request<'_>,
    ) -> Result<Fetched, LookupError> {
        if let Some(error) = self.failures.get(request.question) {
            return Err(error);
        }
        let time_left = request.context.deadline.saturating_duration_since(Instant::now());
        let outcome = self.walk(request).await;
        let was_fair_try = request.avoid.is_empty() && time_left >= MIN_TIME_FOR_FAIR_TRY;
        if was_fair_try && let Err(error) = &outcome {
            self.failures.insert(request.question, error);
        }
        outcome
    }

    async fn walk(self: &Arc<Self>, request: Request<'_>) -> Result<Fetched, LookupError> {
        let Request { question, context, .. } = request;
        // A DS record lives in the parent of its zone.
        let wants_ds = question.qtype == RecordType::DS;
        let in_zone = if wants_ds { question.name.parent() } else { question.name.clone() };
        let start =
            self.closest_delegation(&in_zone).unwrap_or_else(|| self.root_delegation(context));
        if !start.zone.is_root() || self.usable_local_root().is_none() {
            context.trace(StepKind::Delegation, || start.to_string());
        }
        let mut position = Position::at(start);
        loop {
            let (outcome, was_minimised) = match self.zone_lookup(&position, request).await {
                Ok(visited) => visited,
                Err(error) => {
                    let parent = position.fallback.filter(|_| !error.is_fatal()).ok_or(error)?;
                    position = Position { minimises: false, ..Position::at(parent) };
                    continue;
                }
            };
            if position.is_unproven {
                self.remember(&position.delegation);
            }
            let referral = match outcome {
                Outcome::Answer(fetched) => return Ok(*fetched),
                Outcome::Referral(referral) => *referral,
            };
            let child = Arc::new(referral.child);
            context.trace(StepKind::Delegation, || child.to_string());
            let parent = position.delegation;
            if wants_ds && child.zone == question.name {
                let no_answer = || LookupError::zone(&parent.zone, ZoneFault::NoDsAnswer);
                return Ok(Fetched { link: child.ds_link().ok_or_else(no_answer)?, rest: None });
            }
            let fallback = (was_minimised && !parent.is_registry()).then_some(parent);
            // A server that invents a referral does not invent a DS record for it.
            let is_unproven = referral.claims_authority || fallback.is_some() && !child.has_ds();
            if !is_unproven {
                self.remember(&child);
            }
            position = Position { delegation: child, minimises: true, is_unproven, fallback };
        }
    }

    /// Gets one zone's answer or referral, and says whether that was to a minimised question.
    async fn zone_lookup(
        self: &Arc<Self>,
        position: &Position,
        request: Request<'_>,
    ) -> Result<(Outcome, bool), LookupError> {
        let delegation = &*position.delegation;
        if delegation.zone.is_root()
            && let Some(local_root) = self.usable_local_root()
        {
            return local_root
                .ask(request.question, request.context)
                .map(|outcome| (outcome, false));
        }
        let admission = self.health.of_zone(&delegation.zone).admit();
        let admission =
            admission.ok_or_else(|| LookupError::zone(&delegation.zone, ZoneFault::Busy))?;
        let mut deadline = request.context.deadline;
        if position.fallback.is_some() {
            deadline = deadline.min(Instant::now() + TIME_FOR_UNPROVEN);
        }
        let zone_lookup =
            ZoneLookup { recursor: self, delegation, health: &admission.zone, deadline };
        let retry_limits = RetryLimits::in_condition(admission.condition);
        // Keys would be fetched in vain from a zone that may not exist, or that is in trouble.
        let may_answer = !position.is_unproven && admission.condition == Condition::Normal;
        let request = Request { zone_asked: request.zone_asked.filter(|_| may_answer), ..request };
        if position.minimises
            && self.settings.minimise_names
            && let Some(referral) = zone_lookup.find_next_cut(request, retry_limits).await?
        {
            return Ok((Outcome::Referral(referral), true));
        }
        Ok((zone_lookup.ask(request, retry_limits).await?, false))
    }
}

impl Position {
    fn at(delegation: Arc<Delegation>) -> Self {
        Self { delegation, minimises: true, is_unproven: false, fallback: None }
    }
}

/// A failure with less time than this left says little about the servers.
const MIN_TIME_FOR_FAIR_TRY: Duration = Duration::from_secs(3);
/// This leaves time to ask the parent before the client gives up.
const TIME_FOR_UNPROVEN: Duration = Duration::from_millis(2800);
