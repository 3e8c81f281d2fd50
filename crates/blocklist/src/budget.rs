//! What one list may cost: in memory, and in time for one query, whatever the name.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::syntax;

use crate::SkipReason;
use crate::rule::{Action, Effect, Pattern};

/// What a list has used so far. A rule that does not fit is charged nothing.
#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) bytes: usize,
    pub(crate) max_bytes: usize,
    /// The most work that a query could take. One step moves one state of a regular expression
    /// over one byte of the name.
    steps: usize,
}

/// What one rule adds to a list.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) bytes: usize,
    pub(crate) steps: usize,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { bytes: 0, max_bytes: MAX_BYTES, steps: 0 }
    }

    pub(crate) fn charge(&mut self, cost: Cost) -> Result<(), SkipReason> {
        if self.bytes + cost.bytes > self.max_bytes {
            return Err(SkipReason::TooLarge);
        }
        if self.steps + cost.steps > MAX_STEPS {
            return Err(SkipReason::TooSlow);
        }
        self.bytes += cost.bytes;
        self.steps += cost.steps;
        Ok(())
    }
}

impl Cost {
    /// The cost of finding the rules that have this pattern.
    pub(crate) fn of_pattern(pattern: &Pattern) -> Result<Self, SkipReason> {
        match pattern {
            Pattern::Name(..) => Ok(Self { bytes: NAME_BYTES, steps: 0 }),
            Pattern::Address(_) => Ok(Self { bytes: MAP_ENTRY_BYTES, steps: 0 }),
            Pattern::Regex(source) => Self::of_regex(source),
        }
    }

    /// The cost of keeping an effect once, and of checking it when one rule matches.
    pub(crate) fn of_effect(effect: &Effect) -> Self {
        let conditions =
            effect.only_types.len() + effect.except_types.len() + effect.except_zones.len();
        let alias = if let Action::Alias(target) = &effect.action { Some(&**target) } else { None };
        let names = effect.except_zones.iter().chain(alias);
        let zones = names.map(|name| size_of_val(name) + name.wire().len());
        Self {
            bytes: MAP_ENTRY_BYTES + 2 * conditions + zones.sum::<usize>(),
            steps: conditions.saturating_sub(FREE_CONDITIONS) * STEPS_PER_CONDITION,
        }
    }

    /// Matching takes time linear in the name's length, but also in the number of states that are
    /// active at once. Those are at most the states that accept one byte, and those that need none.
    fn of_regex(source: &str) -> Result<Self, SkipReason> {
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = NFA::compiler()
            .syntax(syntax::Config::new().unicode(false).utf8(false).case_insensitive(true))
            .configure(config.nfa_size_limit(Some(MAX_REGEX_BYTES)))
            .build(source)
            .map_err(|error| match error.size_limit() {
                Some(_) => SkipReason::RegexTooLarge,
                None => SkipReason::BadRegex,
            })?;
        let (mut accepting, mut others) = ([0; 256], 0);
        for state in nfa.states() {
            let transitions = match state {
                State::ByteRange { trans } => std::slice::from_ref(trans),
                State::Sparse(sparse) => &sparse.transitions,
                State::Union { alternates } => {
                    others += alternates.len();
                    continue;
                }
                _ => {
                    others += 1;
                    continue;
                }
            };
            for byte in transitions.iter().flat_map(|range| range.start..=range.end) {
                accepting[usize::from(byte)] += 1;
            }
        }
        let active = others + accepting.into_iter().max().unwrap_or(0) - SHARED_STATES;
        // A set of expressions is compiled in both directions, and keeps their text.
        let bytes = 2 * nfa.memory_usage() + source.len() + CACHE_BYTES_PER_REGEX;
        Ok(Self { bytes, steps: active * LONGEST_NAME })
    }
}

/// Keeps one name or address from having so many rules that finding the best one takes long.
///
/// A count for each name would take more memory than the list. So names share small counters, and
/// only those whose counter is full are told apart.
#[derive(Debug)]
pub(crate) struct Crowding {
    hasher: RandomState,
    counters: Vec<u8>,
    /// The effects that each such name has been given since.
    crowded: HashMap<u64, Vec<u32>>,
}

impl Crowding {
    pub(crate) fn new(expected_rules: usize) -> Self {
        let counters = vec![0; (expected_rules / 4).max(MIN_COUNTERS)];
        Self { hasher: RandomState::new(), counters, crowded: HashMap::new() }
    }

    /// `effect` is the same number for rules that do the same.
    pub(crate) fn admit(&mut self, pattern: &Pattern, effect: u32) -> Result<(), SkipReason> {
        let hash = self.hasher.hash_one(pattern);
        let index = hash as usize % self.counters.len();
        if self.counters[index] < RULES_PER_NAME {
            self.counters[index] += 1;
            return Ok(());
        }
        let effects = self.crowded.entry(hash).or_default();
        if effects.contains(&effect) || effects.len() >= RULES_PER_NAME.into() {
            return Err(SkipReason::Crowded);
        }
        effects.push(effect);
        Ok(())
    }
}

const MAX_BYTES: usize = 96 << 20;
const MAX_STEPS: usize = 16_384 * LONGEST_NAME;
pub(crate) const MAX_REGEX_BYTES: usize = 32 * 1024;
pub(crate) const CACHE_BYTES_PER_REGEX: usize = 4096;
const NAME_BYTES: usize = 13;
pub(crate) const MAP_ENTRY_BYTES: usize = 192;
const LONGEST_NAME: usize = 253;
/// A set of expressions has one loop for all, which lets them start anywhere. An anchored one has
/// no loop, but its anchor and its end are two states too.
const SHARED_STATES: usize = 2;
/// The limit on the rules of one name bounds what this many cost.
const FREE_CONDITIONS: usize = 4;
const STEPS_PER_CONDITION: usize = 32;
const RULES_PER_NAME: u8 = 64;
const MIN_COUNTERS: usize = 16_384;
