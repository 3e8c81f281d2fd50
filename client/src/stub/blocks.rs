//! What the user's commands and the lists say about a link, for one client.

use std::net::IpAddr;

use oblique_blocklist::Verdict;
use oblique_resolver::{Action, Place, Ruling};
use oblique_wire::{Answer, ExtendedError, Name, Question, Rcode};

use super::ClientView;
use crate::blocking::{Asker, Group, Lift, Listing, Search};
use crate::config::BlockedAnswer;
use crate::local::{denial, nowhere, with_addresses, with_alias};

/// The rule that has mattered last for an answer.
pub(crate) struct Finding {
    pub(crate) cause: Cause,
    /// What has switched it off, if it is a block.
    pub(crate) lift: Option<Lift>,
}

pub(crate) enum Cause {
    List(Listing),
    /// `ctl block` was given `zone`, in which the link `name` lies.
    Command {
        zone: Name,
        name: Name,
    },
}

impl Finding {
    pub(crate) fn blocks(&self) -> bool {
        self.lift.is_none()
            && match &self.cause {
                Cause::List(listing) => listing.blocks(),
                Cause::Command { .. } => true,
            }
    }
}

impl ClientView<'_> {
    pub(super) fn word_of_lists(&self, Place { asked, question, .. }: Place<'_>) -> Option<Ruling> {
        let group = self.group()?;
        if let Some(answer) = self.block_by_command(asked, &question.name) {
            return Some(Ruling { action: Action::Block(answer), by: "blocked by a command" });
        }
        let Some(listing) = self.listing_of(group, question, None) else {
            return self.block_with_suffix(group, asked, question);
        };
        // Whatever lifts a block leaves a rewrite in force.
        let rewrite = match listing.verdict {
            Verdict::Block | Verdict::BlockType => match self.block(group, asked, listing) {
                Some(answer) => {
                    return Some(Ruling { action: Action::Block(answer), by: "blocked by a list" });
                }
                None => group.rewrite_of(question)?,
            },
            Verdict::Allow => {
                if question.name == asked.name {
                    self.note(Cause::List(listing), None);
                }
                group.rewrite_of(question)?
            }
            Verdict::Answer(_) | Verdict::Alias(_) => listing,
        };
        let answer = match &rewrite.verdict {
            Verdict::Answer(addresses) => with_addresses(question, addresses),
            Verdict::Alias(target) => with_alias(question, target),
            Verdict::Allow | Verdict::Block | Verdict::BlockType => return None,
        };
        self.note(Cause::List(rewrite), None);
        Some(Ruling { action: Action::Answer(answer), by: "rewritten by a list" })
    }

    pub(super) fn block_by_address(&self, asked: &Question, address: IpAddr) -> Option<Answer> {
        let group = self.group()?;
        self.block(
            group,
            asked,
            self.listing_of(group, asked, Some(address)).filter(Listing::blocks)?,
        )
    }

    /// The lists that were added by a command come after those of the config.
    fn listing_of(
        &self,
        group: &Group,
        question: &Question,
        address: Option<IpAddr>,
    ) -> Option<Listing> {
        let search = Search { question, address, is_for_groups_own: false };
        let added = || self.overrides.lists.group().rule_on(search).filter(|_| group.inherits);
        group.rule_on(search).or_else(added)
    }

    fn block_by_command(&self, asked: &Question, name: &Name) -> Option<Answer> {
        let zone = self.overrides.block_of(name)?;
        // The longer name wins, so a block may lie inside an allowance.
        let closer = name.ancestors().take_while(|allowed| allowed.is_within(&zone));
        let leading_here = asked.name.ancestors().filter(|_| !asked.name.is_within(&zone));
        let lift = self.lift(false, closer.chain(leading_here));
        let what = if *name == asked.name { "" } else { "an alias is " };
        self.note(Cause::Command { zone, name: name.clone() }, lift);
        lift.is_none().then(|| self.blocked(asked, format!("{what}blocked by a command")))
    }

    /// The C library tries a name with each search domain, and that must not give a blocked one away.
    fn block_with_suffix(
        &self,
        group: &Group,
        asked: &Question,
        question: &Question,
    ) -> Option<Ruling> {
        let bare = question.about(self.live.search_domains.strip(&question.name)?, question.qtype);
        let block_of =
            |question: &Question| self.listing_of(group, question, None).filter(Listing::blocks);
        // Where a whole top-level domain is blocked, `www.ru.example.edu` is more likely real.
        let any_in_its_tld = bare.about(bare.name.ancestor(1).child(b"x--any")?, bare.qtype);
        let answer = self.block_by_command(&bare, &bare.name).or_else(|| {
            let listing = block_of(&bare).filter(|_| block_of(&any_in_its_tld).is_none())?;
            self.block(group, &bare, listing)
        })?;
        let action = Action::Block(self.blocked(asked, answer.error?.text.into_owned()));
        Some(Ruling { action, by: "a blocked name with a search domain" })
    }

    /// Returns the answer that a list's block gives, unless something lifts it.
    fn block(&self, group: &Group, asked: &Question, listing: Listing) -> Option<Answer> {
        let what = match listing.address {
            Some(_) => "its address is ",
            None if listing.name != asked.name => "an alias is ",
            None => "",
        };
        // An exception for a name holds for what it leads to, against all but higher lists.
        let exception = || self.listing_of(group, asked, None).filter(|own| !own.blocks());
        if !what.is_empty() && exception().is_some_and(|own| !listing.outranks(&own)) {
            return None;
        }
        let lift = self
            .lift(listing.is_groups_own(), listing.name.ancestors().chain(asked.name.ancestors()));
        if lift.is_none() {
            let text = format!("{what}blocked by {}", listing.list.source);
            let answer = match listing.verdict {
                Verdict::BlockType => with_reason(denial(asked, Rcode::NOERROR), text),
                _ => self.blocked(asked, text),
            };
            self.note(Cause::List(listing), None);
            return Some(answer);
        }
        // The lifted rule may have hidden one of the group's own, which is not lifted with it.
        let question = asked.about(listing.name.clone(), asked.qtype);
        let search =
            Search { question: &question, address: listing.address, is_for_groups_own: true };
        let hidden = (!listing.is_groups_own()).then(|| group.rule_on(search)).flatten();
        self.note(Cause::List(listing), lift);
        self.block(group, asked, hidden.filter(Listing::blocks)?)
    }

    fn lift(&self, is_groups_block: bool, zones: impl Iterator<Item = Name>) -> Option<Lift> {
        let (device, group) = (self.device?, self.group()?.name.as_deref());
        self.overrides.lift(Asker { device, group, is_groups_block }, zones)
    }

    fn blocked(&self, asked: &Question, reason: String) -> Answer {
        let answer = match self.live.config.blocked_answer {
            BlockedAnswer::Null => nowhere(asked),
            BlockedAnswer::Nxdomain => denial(asked, Rcode::NXDOMAIN),
        };
        with_reason(answer, reason)
    }

    fn note(&self, cause: Cause, lift: Option<Lift>) {
        *self.finding.lock() = Some(Finding { cause, lift });
    }
}

fn with_reason(answer: Answer, reason: String) -> Answer {
    Answer { error: Some(ExtendedError::new(ExtendedError::BLOCKED, reason)), ..answer }
}
