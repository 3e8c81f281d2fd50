//! The way from the name that was asked, through its aliases, to the answer.

use std::sync::Arc;

use oblique_wire::{Answer, Question};
use tokio::time::{Instant, timeout_at};

use super::chain::Chain;
use super::decide::{Decider, Decision, Engine};
use super::view::View;
use crate::cache::AnswerCache;
use crate::dnssec::check_sentinel;
use crate::lookup::{Context, LookupError};
use crate::records::{KnownLink, Link, Status};
use crate::source::Source;
use crate::upstreams::{forward, read_forwarded};

/// One client's way to an answer. It runs in the client's own future, and only the lookups of
/// single links are shared, so no client gets what was decided for another.
#[derive(Clone, Copy)]
pub(crate) struct Walk<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) view: Option<&'a dyn View>,
    /// An expired link may survive in one of these.
    pub(crate) answers: &'a AnswerCache,
    pub(crate) patience: Patience<'a>,
}

/// How long a walk waits for the links that are not at hand.
#[derive(Clone, Copy)]
pub(crate) enum Patience<'a> {
    /// Not at all, and nothing is sent.
    None,
    /// Until the deadline, or less long if an expired link can stand in.
    Client { context: &'a Arc<Context>, deadline: Instant },
    /// Until their lookups end. Neither an expired link nor an earlier failure is taken.
    Full(&'a Arc<Context>),
}

pub(crate) struct Outcome {
    /// A failure comes as a SERVFAIL that says why.
    pub(crate) answer: Answer,
    /// Some link was for the cache or an upstream to give.
    pub(crate) needs_upstream: bool,
    /// Neither the view nor a filter had a say in it, and no link is stale.
    pub(crate) suits_others: bool,
}

/// Why a link is not at hand.
pub(super) enum Halt {
    WouldWait,
    Failed(LookupError),
}

/// The next link, which came in one reply with the last.
struct AtHand {
    /// The source that the view had named, if it did.
    source: Option<Arc<dyn Source>>,
    known: Arc<KnownLink>,
}

impl<'a> Walk<'a> {
    /// Gives `None` only without patience, and then it never waits.
    pub(crate) async fn answer(self, question: &'a Question) -> Option<Outcome> {
        let Some(dns64) = self.engine.synthesiser_for(question) else {
            return self.follow(question).await;
        };
        // Boxing the rare case keeps the future of the common one small.
        let plain = move |question: Question| async move { self.follow(&question).await };
        Box::pin(self.with_dns64(dns64, question, plain)).await
    }

    pub(super) fn context(self) -> Option<&'a Arc<Context>> {
        match self.patience {
            Patience::None => None,
            Patience::Client { context, .. } | Patience::Full(context) => Some(context),
        }
    }

    /// The same as if there were no DNS64 for addresses.
    pub(crate) async fn follow(self, asked: &'a Question) -> Option<Outcome> {
        let mut chain = Chain::new(asked, self.context().map(|context| &**context));
        let (mut needs_upstream, mut is_shared) = (false, true);
        let note = |by: Decider<'_>| {
            needs_upstream |= by.is_upstream();
            is_shared &= by.is_shared();
        };
        let answer = match self.add_links(&mut chain, note).await {
            Ok(answer) => self.check_sentinel(asked, answer),
            Err(Halt::WouldWait) => return None,
            // A refusal to look further takes nothing from our own aliases.
            Err(Halt::Failed(LookupError::Refused(error)))
                if chain.first_decider().is_some_and(|by| !by.is_upstream()) =>
            {
                Answer { error: Some(error), ..chain.to_answer() }
            }
            Err(Halt::Failed(error)) => error.to_answer(asked),
        };
        let is_for_client = match self.patience {
            Patience::None => true,
            Patience::Client { context, .. } => !context.is_traced(),
            Patience::Full(_) => false,
        };
        if is_for_client && !is_shared {
            chain.count_hits();
        }
        let suits_others = is_shared && !chain.has_stale_link();
        Some(Outcome { answer, needs_upstream, suits_others })
    }

    /// Tells `note` of everyone who has a say.
    async fn add_links(
        self,
        chain: &mut Chain<'a>,
        mut note: impl FnMut(Decider<'a>),
    ) -> Result<Answer, Halt> {
        let Self { engine, view, .. } = self;
        let mut question = chain.asked.clone();
        let mut at_hand: Option<AtHand> = None;
        let mut decided = engine.decide(view, &question, chain);
        loop {
            let (decision, by) = decided;
            chain.trace(&question, by);
            note(by);
            // A source is believed only about the links that are its own.
            let (known, source) = match decision {
                Decision::Block(answer) => return Ok(answer),
                Decision::Answer(answer) => {
                    if chain.first_decider().is_none() && answer.alias_targets().next().is_none() {
                        return Ok(answer);
                    }
                    (links_in(answer, &question)?, None)
                }
                Decision::Local(link) => (Arc::new(KnownLink::new(link, Status::Insecure)), None),
                Decision::Ask(source) => {
                    let is_same = |other: &Arc<dyn Source>| Arc::ptr_eq(other, &source);
                    let known =
                        match at_hand.filter(|next| next.source.as_ref().is_some_and(is_same)) {
                            Some(next) => next.known,
                            None => Box::pin(self.ask(&*source, &question)).await?,
                        };
                    (known, Some(source))
                }
                Decision::Fetch => {
                    let next = at_hand.filter(|next| next.source.is_none()).map(|next| next.known);
                    (self.upstream_link(chain.asked, &question, next).await?, None)
                }
            };
            if let Some(screened) = engine.screen(view, &question, (&known.link, by), chain) {
                (decided, at_hand) = (screened, None);
                continue;
            }
            let next = known.next.clone().filter(|_| by.is_upstream() || source.is_some());
            at_hand = next.map(|known| AtHand { source, known });
            let Some(target) = chain.push(question.name, known, by)? else {
                return Ok(chain.to_answer());
            };
            question.name = target;
            decided = engine.decide(view, &question, chain);
        }
    }

    async fn ask(self, source: &dyn Source, question: &Question) -> Result<Arc<KnownLink>, Halt> {
        let (context, deadline) = match self.patience {
            Patience::None => return Err(Halt::WouldWait),
            Patience::Client { context, deadline } => (context, deadline),
            Patience::Full(context) => (context, context.deadline),
        };
        let answer = timeout_at(deadline, forward(source, question, context)).await;
        Ok(links_in(answer.map_err(|_| LookupError::Timeout)??, question)?)
    }

    fn check_sentinel(self, asked: &Question, answer: Answer) -> Answer {
        if !self.engine.root_key_sentinel {
            return answer;
        }
        match check_sentinel(asked, &answer, &self.engine.fetcher.validator.anchors) {
            Ok(()) => answer,
            Err(error) => error.to_answer(asked),
        }
    }
}

/// The links of an answer that we do not validate.
fn links_in(answer: Answer, question: &Question) -> Result<Arc<KnownLink>, LookupError> {
    let reply = read_forwarded(answer, question)?;
    let first = KnownLink::new(Link::from_reply(&reply, question), Status::Insecure);
    Ok(Arc::new(
        first.with_rest(&reply, question, |_, link| Some(KnownLink::new(link, Status::Insecure))),
    ))
}

impl From<LookupError> for Halt {
    fn from(error: LookupError) -> Self {
        Self::Failed(error)
    }
}
