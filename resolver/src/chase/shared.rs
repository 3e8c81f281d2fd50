//! Whether a client may have an answer from the cache that all views share.
//!
//! That cache holds only answers in which no filter had a say. If one of the client's own filters
//! might have one, the answer is put together anew from its links.

use std::sync::atomic::Ordering::Relaxed;

use oblique_wire::{Answer, Question, RecordType};

use super::decide::Engine;
use super::view::{Place, View};
use crate::cache::Hit;
use crate::records::addresses_of;

impl Engine {
    /// Whether neither `view` nor any filter of this engine has a say in `hit`.
    pub(crate) fn leaves_alone(
        &self,
        view: Option<&dyn View>,
        asked: &Question,
        hit: &Hit,
    ) -> bool {
        let answer = &hit.answer;
        !(self.is_under_any_policy(asked, hit) && self.policy.concern(asked, answer)
            || hit.marks().has_private_address && self.withholds(asked, answer)
            || self.makes_up_alias(asked, answer)
            || view.is_some_and(|view| has_a_say(view, asked, answer)))
    }

    /// An entry is held against the zones once after each change of theirs. So most hits cost the
    /// same however many rules and views there are.
    fn is_under_any_policy(&self, asked: &Question, hit: &Hit) -> bool {
        let (version, mark) = (self.policy_set.version(), &hit.marks().policy);
        let known = mark.load(Relaxed);
        if known >> 1 == version {
            return known & 1 == 1;
        }
        let is_under = self.policy_set.concern(asked, &hit.answer);
        mark.store(version << 1 | u64::from(is_under), Relaxed);
        is_under
    }

    fn withholds(&self, asked: &Question, answer: &Answer) -> bool {
        let Some(filter) = &self.rebinding else { return false };
        self.fetcher.upstreams.route(&asked.name).rule.is_none()
            && filter.withholds(&asked.name, addresses_of(answer))
            && self.zones.link(asked).is_none()
    }

    fn makes_up_alias(&self, asked: &Question, answer: &Answer) -> bool {
        asked.qtype == RecordType::PTR
            && self.dns64_for(asked).is_some_and(|dns64| {
                let mut names = answer.alias_targets().chain([asked.name.clone()]);
                names.any(|name| dns64.reverse_alias(&asked.about(name, asked.qtype)).is_some())
            })
    }
}

fn has_a_say(view: &dyn View, asked: &Question, answer: &Answer) -> bool {
    let rules_on = |question: &Question, follows_default_route| {
        view.rule_on_link(Place { asked, question, follows_default_route }).is_some()
    };
    rules_on(asked, false)
        || answer.alias_targets().any(|name| rules_on(&asked.about(name, asked.qtype), true))
        || addresses_of(answer).any(|address| view.block_address(asked, address).is_some())
}
