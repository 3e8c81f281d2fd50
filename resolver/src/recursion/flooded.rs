//! Applies the defence against floods to lookups, and runs the checks on which it rests.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use oblique_net::Requester;
use oblique_wire::{Question, RecordType};

use super::ask::{RetryLimits, ZoneLookup};
use super::delegation::Delegation;
use super::health::Condition;
use super::recursor::{Recursor, Request};
use crate::floods::Watch;
use crate::lookup::{Context, LOOKUP_TIMEOUT, LookupError, ServerFault, ZoneFault};
use crate::metrics::METRICS;

impl Recursor {
    /// Refuses a heavy source's lookup of an unknown name, if the name's zone is being defended.
    pub(crate) fn defend(
        self: &Arc<Self>,
        question: &Question,
        requester: Requester,
    ) -> Result<(), LookupError> {
        let Some(delegation) = self.closest_delegation(&question.name) else { return Ok(()) };
        let Some(watch) = self.floods.defence.watch_of(&delegation.zone) else { return Ok(()) };
        if requester == Requester::Internal || self.floods.known.covers(question) {
            return Ok(());
        }
        let judgement = watch.judge(requester);
        if judgement.wants_check {
            tokio::spawn(self.clone().check_servers(delegation.clone(), watch));
        }
        if judgement.is_admitted {
            return Ok(());
        }
        METRICS.flood_refusals.inc();
        Err(LookupError::Flooded(delegation.zone.clone()))
    }

    /// Asks for the zone's SOA, which no client has chosen, and for what the servers last answered,
    /// since some ignore every type but A. Any reply to either shows that they are well.
    async fn check_servers(self: Arc<Self>, delegation: Arc<Delegation>, watch: Arc<Watch>) {
        let context = &Context::new(LOOKUP_TIMEOUT);
        let health = self.health.of_zone(&delegation.zone);
        let zone_lookup = ZoneLookup {
            recursor: &self,
            delegation: &delegation,
            health: &health,
            deadline: context.deadline,
        };
        let retry_limits = RetryLimits {
            give_up_after: Some(CHECK_PATIENCE),
            checks_zone: false,
            ..RetryLimits::in_condition(Condition::Normal)
        };
        let times_out = |(name, qtype)| async move {
            let question = Question { dnssec_ok: true, ..Question::new(name, qtype) };
            let request = Request {
                question: &question,
                avoid: &[],
                dependents: &[],
                zone_asked: None,
                context,
            };
            let error = zone_lookup.ask(request, retry_limits).await.err();
            matches!(
                error.as_ref().and_then(LookupError::zone_fault),
                Some(ZoneFault::Server { fault: ServerFault::Silent, .. })
            )
        };
        let zone = &delegation.zone;
        let questions = [(zone.clone(), RecordType::SOA), health.sure_question(zone)];
        if !join_all(questions.map(times_out)).await.contains(&false) {
            watch.note_failed_check();
        }
    }
}

/// This is time for each question to be sent several times, so that chance losses do not count.
const CHECK_PATIENCE: Duration = Duration::from_millis(1500);
