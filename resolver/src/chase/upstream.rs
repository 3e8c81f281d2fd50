//! Gets a link that an upstream owns: from the cache, by a lookup, or else stale (RFC 8767).

use std::sync::Arc;
use std::time::Duration;

use oblique_wire::{Header, Name, Question};
use tokio::time::timeout_at;

use super::walk::{Halt, Patience, Walk};
use crate::cache::CachedLink;
use crate::lookup::{Context, LookupError};
use crate::records::{KnownLink, Link, Reply, Status};

/// The link that is wanted, and what is known of it already.
struct Wanted<'a> {
    asked: &'a Question,
    question: &'a Question,
    /// It came in one reply with the link before it.
    at_hand: Option<Arc<KnownLink>>,
}

impl Walk<'_> {
    pub(super) async fn upstream_link(
        self,
        asked: &Question,
        question: &Question,
        at_hand: Option<Arc<KnownLink>>,
    ) -> Result<Arc<KnownLink>, Halt> {
        let wanted = Wanted { asked, question, at_hand };
        let links = &self.engine.fetcher.links;
        loop {
            let cached = links.get(question).and_then(CachedLink::into_known);
            let is_latest = |next: &&Arc<KnownLink>| {
                cached.as_ref().is_none_or(|cached| cached.learnt <= next.learnt)
            };
            if let Some(next) = wanted.checked().filter(|next| next.is_current()).filter(is_latest)
            {
                return Ok(next.clone());
            }
            if let Some(known) = cached.filter(|known| known.is_reusable()) {
                return Ok(known);
            }
            let is_patient = matches!(self.patience, Patience::Full(_));
            let outcome = match links.failure(question).filter(|_| !is_patient) {
                Some(error) => Err(error),
                None => {
                    let context = self.context().ok_or(Halt::WouldWait)?;
                    let Some(outcome) = self.look_up(&wanted, context).await else { continue };
                    outcome
                }
            };
            return outcome.or_else(|error| {
                // Data that fails validation is no outage, and old data must not hide it.
                let may_stand_in = !is_patient && !error.is_bogus();
                may_stand_in.then(|| self.stand_in(&wanted)).flatten().ok_or(error.into())
            });
        }
    }

    /// Gives `None` if the lookup was another question's, and ended with that one's budget or share.
    async fn look_up(
        self,
        wanted: &Wanted<'_>,
        context: &Arc<Context>,
    ) -> Option<Result<Arc<KnownLink>, LookupError>> {
        let unchecked = wanted.at_hand.as_ref().filter(|next| next.is_current());
        let unchecked = unchecked.filter(|next| next.status == Status::Unchecked);
        let fetcher = &self.engine.fetcher;
        let Some(mut lookup) = fetcher.join_or_start(wanted.question, unchecked, context) else {
            return Some(Err(LookupError::Busy));
        };
        let outcome = match self.patience {
            Patience::Client { deadline, .. } => {
                let stale_at = context.started.min(lookup.started) + STALE_AFTER;
                let stale_at = stale_at.max(lookup.started + LEAST_WAIT).min(deadline);
                if let Ok(outcome) = timeout_at(stale_at, &mut lookup.outcome).await {
                    outcome
                } else if let Some(known) = self.stand_in(wanted) {
                    Ok(known)
                } else {
                    let outcome = timeout_at(deadline, &mut lookup.outcome).await;
                    outcome.unwrap_or_else(|_| Err(lookup.context.timeout_error()))
                }
            }
            Patience::None | Patience::Full(_) => (&mut lookup.outcome).await,
        };
        match &outcome {
            Err(LookupError::Budget(_)) if !Arc::ptr_eq(context, &lookup.context) => None,
            Err(error) if error.is_limit() && context.requester != lookup.context.requester => None,
            _ => Some(outcome),
        }
    }

    /// The latest that is known of the link, unless that is too old.
    fn stand_in(self, wanted: &Wanted<'_>) -> Option<Arc<KnownLink>> {
        let links = &self.engine.fetcher.links;
        let cached = match links.get(wanted.question) {
            Some(cached) => Some(cached.into_known()?),
            None => None,
        };
        let known = cached.into_iter().chain(wanted.checked().cloned());
        let latest = known.max_by_key(|known| known.learnt).or_else(|| self.in_old_answer(wanted));
        let source = self.engine.fetcher.upstreams.route(&wanted.question.name).source;
        let allows_stale = source.is_none_or(|source| source.allows_stale());
        links.as_stand_in(latest?).filter(|known| allows_stale || !known.is_stale())
    }

    /// Answers have more room than links, and outlive a reload and a restart.
    fn in_old_answer(self, wanted: &Wanted<'_>) -> Option<Arc<KnownLink>> {
        let Wanted { asked, question, .. } = *wanted;
        let flags = [(true, false), (false, false), (asked.dnssec_ok, asked.checking_disabled)];
        let keys = [question, asked].into_iter().flat_map(|about| {
            flags.map(|(dnssec_ok, checking_disabled)| Question {
                dnssec_ok,
                checking_disabled,
                ..about.clone()
            })
        });
        let link_in = |key: Question| {
            let (answer, learnt) = self.answers.peek(&key)?;
            let is_secure = answer.header().has(Header::AD);
            let lacks_signatures = is_secure && asked.dnssec_ok && !key.dnssec_ok;
            // An answer with a reason is not as its sources gave it.
            if answer.error.is_some() || lacks_signatures {
                return None;
            }
            let reply = Reply::parse(&answer.message, &key, &Name::root()).ok()?;
            let link = Link::from_reply(&reply, question);
            let end = answer.alias_targets().last().unwrap_or(key.name);
            let status = if is_secure { Status::Secure } else { Status::Insecure };
            (link.set().is_some() || end == question.name)
                .then(|| KnownLink { learnt, ..KnownLink::new(link, status) })
        };
        keys.filter_map(link_in).max_by_key(|known| known.learnt).map(Arc::new)
    }
}

impl Wanted<'_> {
    /// The link at hand, unless it still needs validation.
    fn checked(&self) -> Option<&Arc<KnownLink>> {
        self.at_hand.as_ref().filter(|next| next.status != Status::Unchecked)
    }
}

/// How long a client waits for fresh links when there are stale ones (RFC 8767, section 5).
const STALE_AFTER: Duration = Duration::from_millis(1800);
/// A link behind a slow one still gets this long, since its own servers may be well.
const LEAST_WAIT: Duration = Duration::from_millis(200);
