//! The links that an answer has so far, and the message that they make.

use std::sync::Arc;

use oblique_wire::{Answer, ExtendedError, Header, Name, Question, Rcode, RecordType, Section};
use smallvec::SmallVec;

use super::decide::Decider;
use crate::lookup::{Context, LookupError, StepKind};
use crate::policy::RebindingFilter;
use crate::records::{AnswerWriter, Found, KnownLink, MAX_ALIASES, RrSet, Status};

pub(super) struct Chain<'a> {
    pub(super) asked: &'a Question,
    /// How many policy zones, counted from the first, may still have a say.
    pub(super) policy_zones_in_force: usize,
    context: Option<&'a Context>,
    links: SmallVec<[Held<'a>; 2]>,
}

struct Held<'a> {
    /// The name at which the link was asked for.
    name: Name,
    known: Arc<KnownLink>,
    by: Decider<'a>,
}

impl<'a> Chain<'a> {
    pub(super) fn new(asked: &'a Question, context: Option<&'a Context>) -> Self {
        Self { asked, policy_zones_in_force: usize::MAX, context, links: SmallVec::new() }
    }

    pub(super) fn first_decider(&self) -> Option<Decider<'a>> {
        Some(self.links.first()?.by)
    }

    pub(super) fn follows_default_route(&self) -> bool {
        self.links.iter().any(|held| matches!(held.by, Decider::DefaultRoute | Decider::Recursion))
    }

    pub(super) fn has_stale_link(&self) -> bool {
        self.links.iter().any(|held| held.known.is_stale())
    }

    /// Tells each policy zone that has changed the answer.
    pub(super) fn count_hits(&self) {
        for held in &self.links {
            if let Decider::Policy(citation) = held.by {
                citation.count_hit();
            }
        }
    }

    pub(super) fn trace(&self, question: &Question, by: Decider<'_>) {
        let is_sent = by.is_upstream() || matches!(by, Decider::ViewSource { .. });
        let kind = if is_sent { StepKind::Source } else { StepKind::Local };
        if let Some(context) = self.context {
            context.trace(kind, || format!("{} is {by}", question.name));
        }
    }

    /// Adds the link at `name`, and returns the name to which it leads, if the chain goes on.
    pub(super) fn push(
        &mut self,
        name: Name,
        known: Arc<KnownLink>,
        by: Decider<'a>,
    ) -> Result<Option<Name>, LookupError> {
        let next = known.link.leads_to(&name, self.asked.qtype);
        self.links.push(Held { name, known, by });
        let is_loop = |next: &Name| self.links.iter().any(|held| held.name == *next);
        if next.as_ref().is_some_and(|next| self.links.len() > MAX_ALIASES || is_loop(next)) {
            return Err(LookupError::AliasLoop);
        }
        Ok(next)
    }

    /// The answer is only as fresh and as secure as its weakest link.
    pub(super) fn to_answer(&self) -> Answer {
        // No signature would fit what a policy zone has made of the answer.
        let is_rewritten = self.links.iter().any(|held| matches!(held.by, Decider::Policy(_)));
        let unsigned;
        let question = if is_rewritten {
            unsigned = Question { dnssec_ok: false, ..self.asked.clone() };
            &unsigned
        } else {
            self.asked
        };
        let mut writer = AnswerWriter::new(question);
        let mut written = Written::default();
        let mut rcode = Rcode::NOERROR;
        for held in &self.links {
            rcode = held.write(&mut writer, &mut written);
        }
        for Held { known, .. } in &self.links {
            for set in &known.link.proof {
                let is_wanted = question.dnssec_ok || set.rtype == RecordType::SOA;
                if is_wanted && written.is_new(set) {
                    writer.push_set(Section::Authority, set, known.ttl());
                }
            }
        }
        let mut answer = writer.finish(rcode, self.flags());
        answer.error = answer.error.or_else(|| self.note(rcode));
        answer
    }

    fn flags(&self) -> u16 {
        let is_secure = self.links.iter().all(|held| held.known.status == Status::Secure);
        if is_secure && !self.asked.checking_disabled {
            return Header::AD;
        }
        let is_ours = self.links.iter().all(|held| matches!(held.by, Decider::LocalZone));
        if is_ours { Header::AA } else { 0 }
    }

    /// A reply has room for one reason, and why it was changed matters more than its age.
    fn note(&self, rcode: Rcode) -> Option<ExtendedError> {
        let reason = self.links.iter().rev().find_map(|held| match held.by {
            Decider::Policy(citation) => Some(citation.error()),
            Decider::RebindingFilter => Some(RebindingFilter::error()),
            _ => held.known.note.clone().filter(|note| !note.is_stale()),
        });
        reason.or_else(|| {
            let stale = self.links.iter().find(|held| held.known.is_stale())?.known.note.clone()?;
            let code = match rcode {
                Rcode::NXDOMAIN => ExtendedError::STALE_NXDOMAIN,
                _ => ExtendedError::STALE_ANSWER,
            };
            Some(ExtendedError { code, ..stale })
        })
    }
}

impl Held<'_> {
    /// Returns the response code of an answer that ends here.
    fn write<'a>(&'a self, writer: &mut AnswerWriter<'_>, written: &mut Written<'a>) -> Rcode {
        let set = match &self.known.link.found {
            Found::Data(set) | Found::Alias(set) => set,
            Found::NoData => return Rcode::NOERROR,
            Found::NoName => return Rcode::NXDOMAIN,
        };
        let ttl = self.known.ttl();
        if self.may_show(set) && written.is_new(set) {
            writer.push_set(Section::Answer, set, ttl);
        }
        // A DNAME is followed by the CNAME that it implies.
        if set.name != self.name {
            let Some(target) = set.redirect(&self.name) else { return Rcode::YXDOMAIN };
            writer.push(Section::Answer, &self.name, RecordType::CNAME, ttl, target.wire());
        }
        Rcode::NOERROR
    }

    /// A DNAME speaks for all names below its owner, which its source may not own.
    fn may_show(&self, set: &RrSet) -> bool {
        match self.by {
            Decider::Rule(zone) => set.name.is_within(zone),
            Decider::ViewSource { .. } => set.name == self.name,
            _ => true,
        }
    }
}

/// The sets that are in the answer already. Several links may share a DNAME or a proof.
#[derive(Default)]
struct Written<'a>(SmallVec<[&'a RrSet; 8]>);

impl<'a> Written<'a> {
    fn is_new(&mut self, set: &'a RrSet) -> bool {
        let is_new = !self.0.iter().any(|known| known.rtype == set.rtype && known.name == set.name);
        if is_new {
            self.0.push(set);
        }
        is_new
    }
}
