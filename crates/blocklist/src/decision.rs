//! Finds the rule that wins among several lists.

use std::net::IpAddr;

use oblique_wire::{Name, RecordType};

use crate::List;
use crate::rule::{Action, Rule};

/// What the lists are asked about.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// The name in the question, or an alias on the way to its answer.
    pub name: &'a Name,
    /// The type in the question.
    pub qtype: RecordType,
    /// If set, this address of the name is matched in place of the name.
    pub address: Option<IpAddr>,
}

/// The rule that wins, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// What it asks for.
    pub verdict: Verdict,
    /// The position of its list among those that were given.
    pub list: usize,
    /// Its line in that list.
    pub line: u32,
}

/// What a rule asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The name is resolved as usual.
    Allow,
    /// The name does not exist.
    Block,
    /// The name exists, but has no records of this type.
    BlockType,
    /// The name has these addresses, and no other records.
    Answer(Vec<IpAddr>),
    /// The name is an alias of this one.
    Alias(Name),
}

/// Returns the decision of lists that have equal standing, or `None` if no rule matches.
///
/// An `$important` rule beats any other. After that an exception beats a block, and a block beats
/// a rewrite. Among equals the first list wins.
pub fn decide<'a>(
    lists: impl Iterator<Item = &'a List> + Clone,
    subject: Subject<'_>,
) -> Option<Decision> {
    best(lists.clone().enumerate(), lists, subject, |_| true)
}

/// Returns the rewrite that holds where no block does. Only an exception in its own list lifts one.
pub fn find_rewrite<'a>(
    lists: impl Iterator<Item = &'a List> + Clone,
    subject: Subject<'_>,
) -> Option<Decision> {
    lists.clone().enumerate().filter(|(_, list)| list.has_rewrites).find_map(|list| {
        best([list].into_iter(), lists.clone(), subject, |action| *action != Action::Block)
            .filter(|decision| decision.verdict != Verdict::Allow)
    })
}

/// The best of the rules in `asked` that `counts`, and that none of `lists` cancels.
fn best<'a>(
    asked: impl Iterator<Item = (usize, &'a List)>,
    lists: impl Iterator<Item = &'a List> + Clone,
    subject: Subject<'_>,
    counts: impl Fn(&Action) -> bool,
) -> Option<Decision> {
    let mut matched = Vec::new();
    for (position, list) in asked {
        let consider = |line, pattern| {
            let rule = Rule { pattern, effect: list.effect_on(line).clone() };
            let is_cancelled = lists.clone().any(|other| other.cancels(&rule));
            if rule.effect.applies_to(subject.name, subject.qtype)
                && counts(&rule.effect.action)
                && !is_cancelled
            {
                matched.push((rule.effect, position, line));
            }
        };
        match subject.address {
            Some(address) => list.match_address(address, consider),
            None => list.match_name(subject.name, consider),
        }
    }

    let best_rank = matched.iter().map(|(effect, ..)| effect.rank()).max()?;
    matched.retain(|(effect, ..)| effect.rank() == best_rank);
    let (effect, list, line) = matched.first()?;
    let is_for_some_types = !effect.only_types.is_empty() || !effect.except_types.is_empty();
    let verdict = match &effect.action {
        Action::Allow => Verdict::Allow,
        Action::Block if is_for_some_types => Verdict::BlockType,
        Action::Block => Verdict::Block,
        Action::Answer(_) => {
            Verdict::Answer(addresses(matched.iter().map(|(effect, ..)| &effect.action)))
        }
        Action::Alias(target) => Verdict::Alias(Name::clone(target)),
    };
    Some(Decision { verdict, list: *list, line: *line })
}

fn addresses<'a>(actions: impl Iterator<Item = &'a Action>) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for action in actions.take(MAX_ADDRESSES) {
        if let Action::Answer(address) = *action
            && !addresses.contains(&address)
        {
            addresses.push(address);
        }
    }
    addresses
}

const MAX_ADDRESSES: usize = 64;
