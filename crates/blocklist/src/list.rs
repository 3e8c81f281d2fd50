//! One list, compiled for matching.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use oblique_wire::Name;
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::budget::{
    Budget, CACHE_BYTES_PER_REGEX, Cost, Crowding, MAP_ENTRY_BYTES, MAX_REGEX_BYTES,
};
use crate::rule::{Action, Effect, Pattern, Rule};
use crate::syntax::Parser;
use crate::{NameTable, NameTableBuilder, SkipReason};

/// The rules of one list. It keeps their line numbers, and not their text.
#[derive(Debug, Default)]
pub struct List {
    names: NameTable,
    regexes: Vec<RegexGroup>,
    addresses: HashMap<IpAddr, Vec<u32>>,
    effects: Vec<Effect>,
    /// The line at which each run of rules with one effect starts, and that effect's index. A
    /// million lines that all block make one run.
    runs: Vec<(u32, u32)>,
    cancelled: HashSet<Rule>,
    pub(crate) has_rewrites: bool,
    len: usize,
    bytes: usize,
}

/// What the plain entries of a list ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// They are blocked, and `@@` marks an exception.
    Block,
    /// The same, and the list is trusted to give addresses and aliases too.
    Rewrite,
    /// Every entry is an exception.
    Allow,
}

/// Reads a [`List`] line by line.
#[derive(Debug)]
pub struct ListBuilder {
    purpose: Purpose,
    parser: Parser,
    list: List,
    names: NameTableBuilder,
    regexes: Vec<(u32, String)>,
    effect_indexes: HashMap<Effect, u32>,
    bulky_rules: usize,
    /// Those that were skipped count too, since compiling them took as long.
    regexes_tried: usize,
    budget: Budget,
    crowding: Crowding,
}

/// Regular expressions that are all tried in one pass over a name.
#[derive(Debug)]
struct RegexGroup {
    set: RegexSet,
    lines: Vec<u32>,
}

impl List {
    /// Returns the number of rules.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns roughly the most memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it has no rules.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Calls `found` with the line and the pattern of each rule that matches the name.
    pub(crate) fn match_name(&self, name: &Name, mut found: impl FnMut(u32, Pattern)) {
        for entry in self.names.matches(name) {
            found(entry.value, Pattern::Name(name.ancestor(entry.depth), entry.scope));
        }
        // A pattern such as `.*` is not meant for the root, without which nothing validates.
        if self.regexes.is_empty() || name.is_root() {
            return;
        }
        let text = name.labels().collect::<Vec<_>>().join(&b'.');
        for group in self.regexes.iter().filter(|group| group.set.is_match(&text)) {
            for index in group.set.matches(&text) {
                found(group.lines[index], Pattern::Regex(group.set.patterns()[index].clone()));
            }
        }
    }

    pub(crate) fn match_address(&self, address: IpAddr, mut found: impl FnMut(u32, Pattern)) {
        for line in self.addresses.get(&address).into_iter().flatten() {
            found(*line, Pattern::Address(address));
        }
    }

    /// Returns the effect of the rules on a line that has some.
    pub(crate) fn effect_on(&self, line: u32) -> &Effect {
        let run = self.runs.partition_point(|(first_line, _)| *first_line <= line) - 1;
        &self.effects[self.runs[run].1 as usize]
    }

    /// Whether this list switches the rule off with `$badfilter`.
    pub(crate) fn cancels(&self, rule: &Rule) -> bool {
        self.cancelled.contains(rule)
    }
}

impl ListBuilder {
    /// Starts a list. Knowing roughly how many lines it has halves the memory that reading takes.
    pub fn new(purpose: Purpose, expected_lines: usize) -> Self {
        Self {
            purpose,
            parser: Parser::default(),
            list: List::default(),
            names: NameTableBuilder::with_capacity(expected_lines.min(MAX_RULES)),
            regexes: Vec::new(),
            effect_indexes: HashMap::new(),
            bulky_rules: 0,
            regexes_tried: 0,
            budget: Budget::new(),
            crowding: Crowding::new(expected_lines.min(MAX_RULES)),
        }
    }

    /// Skips the rules that would take the list over `bytes` of memory.
    pub fn within(mut self, bytes: usize) -> Self {
        self.budget.max_bytes = self.budget.max_bytes.min(bytes);
        self
    }

    /// Reads the next line, without the white space around it. Line numbers must rise.
    pub fn add_line(&mut self, number: u32, line: &str) -> Result<(), SkipReason> {
        for rule in self.parser.parse(line)? {
            self.add_rule(number, rule)?;
        }
        Ok(())
    }

    /// Compiles the list.
    pub fn build(self) -> List {
        let mut list = List { names: self.names.build(), bytes: self.budget.bytes, ..self.list };
        for regexes in self.regexes.chunks(REGEXES_PER_GROUP) {
            let sources = regexes.iter().map(|(_, source)| source);
            let set = compile(sources, usize::MAX).expect("each has compiled by itself");
            list.regexes
                .push(RegexGroup { set, lines: regexes.iter().map(|(line, _)| *line).collect() });
        }
        list
    }

    fn add_rule(&mut self, line: u32, mut rule: Rule) -> Result<(), SkipReason> {
        // Rules of these two kinds take ten times the memory of a name.
        let is_bulky = rule.effect.is_cancellation || matches!(rule.pattern, Pattern::Address(_));
        self.bulky_rules += usize::from(is_bulky);
        if self.list.len >= MAX_RULES || is_bulky && self.bulky_rules > MAX_BULKY_RULES {
            return Err(SkipReason::TooManyRules);
        }
        match self.purpose {
            Purpose::Allow => rule.effect.action = Action::Allow,
            Purpose::Block if rule.effect.action.is_rewrite() => {
                return Err(SkipReason::NotTrusted);
            }
            Purpose::Block => {}
            Purpose::Rewrite => self.list.has_rewrites |= rule.effect.action.is_rewrite(),
        }
        if std::mem::take(&mut rule.effect.is_cancellation) {
            let text = if let Pattern::Regex(source) = &rule.pattern { source.len() } else { 0 };
            let bytes = MAP_ENTRY_BYTES + text + Cost::of_effect(&rule.effect).bytes;
            self.budget.charge(Cost { bytes, steps: 0 })?;
            self.list.cancelled.insert(rule);
            self.list.len += 1;
            return Ok(());
        }
        if let Pattern::Regex(source) = &rule.pattern {
            self.check_regex(source)?;
        }
        let mut cost = Cost::of_pattern(&rule.pattern)?;
        cost.steps += Cost::of_effect(&rule.effect).steps;
        let effect = self.index_of(rule.effect)?;
        let starts_run = self.list.runs.last().is_none_or(|(_, last)| *last != effect);
        cost.bytes += usize::from(starts_run) * size_of::<(u32, u32)>();
        self.crowding.admit(&rule.pattern, effect)?;
        self.budget.charge(cost)?;
        if starts_run {
            self.list.runs.push((line, effect));
        }
        match rule.pattern {
            Pattern::Name(name, scope) => self.names.insert(&name, scope, line),
            Pattern::Address(address) => self.list.addresses.entry(address).or_default().push(line),
            Pattern::Regex(source) => self.regexes.push((line, source)),
        }
        self.list.len += 1;
        Ok(())
    }

    fn check_regex(&mut self, source: &String) -> Result<(), SkipReason> {
        self.regexes_tried += 1;
        if self.regexes_tried > MAX_REGEXES {
            return Err(SkipReason::TooManyPatterns);
        }
        compile([source], MAX_REGEX_BYTES).map(drop).map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => SkipReason::RegexTooLarge,
            _ => SkipReason::BadRegex,
        })
    }

    /// Returns where the list keeps `effect`, and adds it if it is new.
    fn index_of(&mut self, effect: Effect) -> Result<u32, SkipReason> {
        let List { runs, effects, .. } = &mut self.list;
        let last = runs.last().map(|(_, index)| index);
        let same = last.filter(|index| effects[**index as usize] == effect);
        if let Some(index) = same.or_else(|| self.effect_indexes.get(&effect)) {
            return Ok(*index);
        }
        if effects.len() >= MAX_EFFECTS {
            return Err(SkipReason::TooManyEffects);
        }
        // The builder has a copy of it too.
        self.budget.charge(Cost { bytes: 2 * Cost::of_effect(&effect).bytes, steps: 0 })?;
        let index = effects.len() as u32;
        self.effect_indexes.insert(effect.clone(), index);
        effects.push(effect);
        Ok(index)
    }
}

fn compile<'a>(
    sources: impl IntoIterator<Item = &'a String>,
    max_bytes: usize,
) -> Result<RegexSet, regex::Error> {
    RegexSetBuilder::new(sources)
        .unicode(false)
        .case_insensitive(true)
        .size_limit(max_bytes)
        .dfa_size_limit(REGEXES_PER_GROUP * CACHE_BYTES_PER_REGEX)
        .build()
}

const MAX_RULES: usize = 5_000_000;
const MAX_BULKY_RULES: usize = 100_000;
const MAX_REGEXES: usize = 4096;
/// Larger groups need more states than their cache holds, and are then much slower.
const REGEXES_PER_GROUP: usize = 64;
const MAX_EFFECTS: usize = 16_384;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_past_five_million_or_past_100_000_addresses_are_skipped() {
        let mut builder = ListBuilder::new(Purpose::Block, usize::MAX);
        builder.bulky_rules = 99_999;
        builder.list.len = 4_999_998;
        let mut add = |line| builder.add_line(1, line).is_ok();
        let lines = ["192.0.2.1", "192.0.2.2", "||a.test^$badfilter", "b.test", "c.test"];
        assert_eq!(lines.map(&mut add), [true, false, false, true, false]);
    }
}
