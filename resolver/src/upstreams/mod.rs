//! Who is asked about which name: a forwarder, or the authoritative servers.

mod forwarder;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use oblique_wire::{Answer, ExtendedError, Header, Name, Question, Rcode, RecordType};

use crate::lookup::{Context, LookupError, StepKind, Work};
use crate::records::{Link, Reply};
use crate::recursion::{Fetched, Recursor, ZoneAsked};
use crate::source::Source;

pub use forwarder::Forwarder;

pub(crate) struct Upstreams {
    /// By zone. `None` marks a stub zone, whose own servers are asked even below a forwarded zone.
    pub(crate) rules: HashMap<Name, Option<Arc<dyn Source>>>,
    pub(crate) recursor: Arc<Recursor>,
}

/// Where the questions about a name go.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// The zone of the rule that takes the name. `None` if it goes where all other names go.
    pub(crate) rule: Option<&'a Name>,
    /// `None` if the authoritative servers are asked.
    pub(crate) source: Option<&'a dyn Source>,
}

impl Upstreams {
    /// The rule for the longest zone wins.
    pub(crate) fn route(&self, name: &Name) -> Route<'_> {
        match name.suffixes().find_map(|zone| self.rules.get_key_value(zone)) {
            Some((zone, source)) => {
                Route { rule: (!zone.is_root()).then_some(zone), source: source.as_deref() }
            }
            None => Route { rule: None, source: None },
        }
    }

    /// Fetches one link, with its DNSSEC records, from a server that is not in `avoid`.
    pub(crate) async fn fetch(
        &self,
        question: &Question,
        avoid: &[SocketAddr],
        context: &Context,
    ) -> Result<Fetched, LookupError> {
        // A DS record lives in the parent of its zone.
        let route = match question.qtype {
            RecordType::DS => self.route(&question.name.parent()),
            _ => self.route(&question.name),
        };
        // The client's own question has not been refused.
        self.fetch_by(route, question, avoid, None, context).await.map_err(|error| match error {
            LookupError::Refused(error) => LookupError::Upstream(error),
            error => error,
        })
    }

    /// Fetches a link again with CD, if its forwarder was not asked so the first time.
    pub(crate) async fn fetch_with_cd(
        &self,
        question: &Question,
        context: &Context,
    ) -> Result<Option<Link>, LookupError> {
        let question = Question { dnssec_ok: true, checking_disabled: true, ..question.clone() };
        let source = self.route(&question.name).source;
        let Some(lookup) = source.and_then(|source| source.lookup_with_cd(&question)) else {
            return Ok(None);
        };
        let reply = read_forwarded(pay_for(lookup, &question, context).await?, &question)?;
        Ok(Some(Link::from_reply(&reply, &question)))
    }

    pub(crate) async fn fetch_by(
        &self,
        route: Route<'_>,
        question: &Question,
        avoid: &[SocketAddr],
        zone_asked: Option<&ZoneAsked>,
        context: &Context,
    ) -> Result<Fetched, LookupError> {
        let mut question = Question { dnssec_ok: true, ..question.clone() };
        let Some(source) = route.source else {
            question.checking_disabled = false;
            return self.recursor.fetch(&question, avoid, zone_asked, context).await;
        };
        let reply = read_forwarded(forward(source, &question, context).await?, &question)?;
        Ok(Fetched { link: Link::from_reply(&reply, &question), rest: Some(reply) })
    }
}

/// Asks `source`, at the lookup's expense.
pub(crate) async fn forward(
    source: &dyn Source,
    question: &Question,
    context: &Context,
) -> Result<Answer, LookupError> {
    pay_for(async { source.lookup(question).await }, question, context).await
}

async fn pay_for(
    lookup: impl Future<Output = Result<Answer, ExtendedError>>,
    question: &Question,
    context: &Context,
) -> Result<Answer, LookupError> {
    context.budget.charge(Work::Query, 1)?;
    context
        .trace(StepKind::Query, || format!("{} {} to the upstream", question.name, question.qtype));
    let outcome = lookup.await;
    context.trace(StepKind::Reply, || match &outcome {
        Ok(answer) => {
            let link = read_forwarded(answer.clone(), question)
                .map(|reply| Link::from_reply(&reply, question));
            link.map_or_else(|error| error.to_string(), |link| link.found.to_string())
        }
        Err(error) => error.to_string(),
    });
    outcome.map_err(LookupError::Upstream)
}

/// The record sets of a forwarder's answer, or its failure as an error.
pub(crate) fn read_forwarded(answer: Answer, question: &Question) -> Result<Reply, LookupError> {
    let rcode = answer.rcode();
    if !rcode.is_conclusive() && rcode != Rcode::YXDOMAIN {
        let unexplained = || {
            let text = format!("the upstream says {rcode}");
            ExtendedError::new(ExtendedError::NO_REACHABLE_AUTHORITY, text)
        };
        let error = answer.error.unwrap_or_else(unexplained);
        let is_refusal = rcode == Rcode::REFUSED;
        return Err(if is_refusal {
            LookupError::Refused(error)
        } else {
            LookupError::Upstream(error)
        });
    }
    match Reply::parse(&answer.message, question, &Name::root()) {
        Ok(reply) if !reply.header.has(Header::TC) => Ok(Reply { error: answer.error, ..reply }),
        _ => {
            let text = "the upstream's answer is malformed";
            Err(LookupError::Upstream(ExtendedError::new(ExtendedError::INVALID_DATA, text)))
        }
    }
}
