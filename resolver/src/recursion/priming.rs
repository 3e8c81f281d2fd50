//! Root priming (RFC 9609): the hints are used to ask the root for its current servers.

use std::sync::Arc;
use std::time::Duration;

use oblique_wire::{Name, Question, RecordType};
use tokio::time::Instant;

use super::ask::{RetryLimits, ZoneLookup};
use super::classify::Outcome;
use super::delegation::Delegation;
use super::health::Condition;
use super::recursor::{Recursor, Request};
use crate::lookup::{Context, LOOKUP_TIMEOUT};
use crate::records::Found;

impl Recursor {
    /// The root's servers. Priming runs in the background, so no client waits for it.
    pub(super) fn root_delegation(self: &Arc<Self>, context: &Context) -> Arc<Delegation> {
        let now = Instant::now();
        let mut state = self.priming.lock();
        let is_due = state.next_priming.is_none_or(|due| due <= now);
        if is_due && !context.is_traced() && self.usable_local_root().is_none() {
            state.next_priming = Some(now + RETRY_AFTER);
            tokio::spawn(self.clone().prime());
        }
        state.primed.clone().unwrap_or_else(|| self.root_hints.clone())
    }

    async fn prime(self: Arc<Self>) {
        let primed = self.ask_for_root_servers().await;
        let mut state = self.priming.lock();
        if let Some(primed) = &primed {
            let ttl = Duration::from_secs(primed.seconds_left().into());
            state.next_priming = Some(Instant::now() + ttl.clamp(RETRY_AFTER, MAX_INTERVAL));
        }
        state.primed = primed.map(Arc::new);
    }

    async fn ask_for_root_servers(self: &Arc<Self>) -> Option<Delegation> {
        let context = Context::new(LOOKUP_TIMEOUT);
        let question = Question { dnssec_ok: true, ..Question::new(Name::root(), RecordType::NS) };
        let request = Request {
            question: &question,
            avoid: &[],
            dependents: &[],
            zone_asked: None,
            context: &context,
        };
        let zone_lookup = ZoneLookup {
            recursor: self,
            delegation: &self.root_hints,
            health: &self.health.of_zone(&Name::root()),
            deadline: context.deadline,
        };
        let retry_limits =
            RetryLimits { checks_zone: false, ..RetryLimits::in_condition(Condition::Normal) };
        let Ok(Outcome::Answer(fetched)) = zone_lookup.ask(request, retry_limits).await else {
            return None;
        };
        let Found::Data(servers) = &fetched.link.found else { return None };
        let mut primed = Delegation::from_ns_set(servers, fetched.rest.as_ref()?);
        // The hints stay as a last resort, in case the reply is incomplete or wrong.
        primed.configured.clone_from(&self.root_hints.configured);
        Some(primed)
    }
}

const RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_INTERVAL: Duration = Duration::from_secs(86_400);
