use std::sync::Arc;

use oblique_wire::{ExtendedError, Question};
use tokio::time::Instant;

use super::link::{Link, reusable_seconds};
use super::reply::Reply;

/// A link, with what belongs to it alone: its age, its DNSSEC status and its source's remark.
#[derive(Clone)]
pub(crate) struct KnownLink {
    pub(crate) link: Link,
    pub(crate) status: Status,
    pub(crate) learnt: Instant,
    /// For how many seconds from then it holds.
    pub(crate) lifetime: u32,
    /// Why it is not the usual one. It may be stale, or a forwarder may have blocked it.
    pub(crate) note: Option<ExtendedError>,
    /// The link to which this alias leads, if the same reply had it.
    pub(crate) next: Option<Arc<Self>>,
}

/// What DNSSEC says of a link that has not been found bogus.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// We have validated it, or it is not ours to validate and an encrypted forwarder has.
    Secure,
    Insecure,
    /// It must be validated before it is used.
    Unchecked,
}

impl KnownLink {
    pub(crate) fn new(link: Link, status: Status) -> Self {
        let lifetime = link.lifetime();
        Self { link, status, learnt: Instant::now(), lifetime, note: None, next: None }
    }

    /// Adds the links that follow this one in `reply`, for as long as `accept` takes them.
    pub(crate) fn with_rest(
        self,
        reply: &Reply,
        question: &Question,
        accept: impl Fn(&Question, Link) -> Option<Self>,
    ) -> Self {
        let mut aliases = Vec::new();
        let (mut last, mut name) = (self, question.name.clone());
        // The reply's reason is about its end, unless that is not ours to take.
        last.note = loop {
            let Some(target) = last.link.leads_to(&name, question.qtype) else {
                break reply.error.clone();
            };
            let next = question.about(target, question.qtype);
            let accepted = accept(&next, Link::from_reply(reply, &next));
            let Some(known) = accepted.filter(|_| aliases.len() <= MAX_ALIASES) else {
                break reply.error.clone().filter(ExtendedError::is_stale);
            };
            aliases.push(std::mem::replace(&mut last, known));
            name = next.name;
        };
        // A stale reply does not say which of its links is.
        let stale = reply.error.clone().filter(ExtendedError::is_stale);
        aliases.into_iter().rfold(last, |next, alias| Self {
            next: Some(Arc::new(next)),
            note: stale.clone(),
            ..alias
        })
    }

    pub(crate) fn age(&self) -> u32 {
        self.learnt.elapsed().as_secs().try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn ttl(&self) -> u32 {
        self.lifetime.saturating_sub(self.age())
    }

    /// Whether it may complete the answer with which it came, as even one with no TTL may.
    pub(crate) fn is_current(&self) -> bool {
        self.age() < self.lifetime.max(1)
    }

    /// Whether it may answer another question. Links that a forwarder has vouched for together
    /// are asked for again together, under the first name, since it may judge them by that.
    pub(crate) fn is_reusable(&self) -> bool {
        let together = self.and_rest().take_while(|known| known.status != Status::Unchecked);
        self.age() < reusable_seconds(together.map(|known| known.lifetime).min().unwrap_or(0))
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.note.as_ref().is_some_and(ExtendedError::is_stale)
    }

    /// This link, and those that came with it.
    pub(crate) fn and_rest(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |known| known.next.as_deref())
    }

    /// Roughly the bytes of memory that it takes.
    pub(crate) fn weight(&self) -> usize {
        let own = |known: &Self| {
            let note = known.note.as_ref().map_or(0, |note| note.text.len());
            size_of::<Self>() - size_of::<Link>() + known.link.weight() + note
        };
        self.and_rest().map(own).sum()
    }
}

pub(crate) const MAX_ALIASES: usize = 16;
