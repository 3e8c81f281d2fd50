//! What an operator or user has decided at run time, such as a denied network or an allowed name.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Deadline, Span};

/// A bounded table of rules, each of which holds until its own end. A lookup takes no lock, and
/// reads the clock only when it has found a rule.
pub struct Rules<K, V = ()> {
    table: ArcSwap<HashMap<K, Rule<K, V>>>,
    capacity: usize,
    /// Each change copies the table, so two at once would lose one.
    changing: Mutex<()>,
}

/// One rule. It can be stored, and added to a table again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule<K, V = ()> {
    /// What it is about.
    pub key: K,
    /// What it says, if being listed does not say it all.
    pub value: V,
    /// A rule without an end holds until it is removed.
    pub end: Option<Deadline>,
}

/// The table is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are too many rules")]
pub struct TooManyRules;

impl<K: Clone + Eq + Hash, V: Clone> Rules<K, V> {
    /// Makes an empty table with room for `capacity` rules.
    pub fn new(capacity: usize) -> Self {
        Self { table: ArcSwap::default(), capacity, changing: Mutex::default() }
    }

    /// Adds all of `rules` or none. Each replaces the rule that has its key.
    pub fn add(&self, rules: impl IntoIterator<Item = Rule<K, V>>) -> Result<(), TooManyRules> {
        self.change(|table| table.extend(rules.into_iter().map(|rule| (rule.key.clone(), rule))))
    }

    /// Removes a rule, and returns whether one was in force.
    pub fn remove(&self, key: &K) -> bool {
        self.get(key).is_some() && self.change(|table| drop(table.remove(key))).is_ok()
    }

    /// Returns the rule that is in force for `key`.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Rule<K, V>>
    where
        K: Borrow<Q>,
    {
        self.table.load().get(key).filter(|rule| rule.holds()).cloned()
    }

    /// Returns whether there is no rule, not even an expired one, so that a search can be skipped.
    pub fn is_empty(&self) -> bool {
        self.table.load().is_empty()
    }

    /// Returns the rules that are in force, in no order.
    pub fn list(&self) -> Vec<Rule<K, V>> {
        self.table.load().values().filter(|rule| rule.holds()).cloned().collect()
    }

    /// Forgets the rules that have expired, as every change does, and returns whether there were any.
    pub fn remove_expired(&self) -> bool {
        !self.table.load().values().all(Rule::holds) && self.change(|_| ()).is_ok()
    }

    fn change(&self, change: impl FnOnce(&mut HashMap<K, Rule<K, V>>)) -> Result<(), TooManyRules> {
        let _changing = self.changing.lock();
        let mut table = HashMap::clone(&self.table.load());
        change(&mut table);
        table.retain(|_, rule| rule.holds());
        (table.len() <= self.capacity)
            .then(|| self.table.store(Arc::new(table)))
            .ok_or(TooManyRules)
    }
}

impl<K, V> Rule<K, V> {
    /// Makes a rule that holds for `duration` from now.
    pub fn lasting(key: K, value: V, duration: Duration) -> Self {
        Self { key, value, end: Some(Deadline::after(duration)) }
    }

    /// Returns for how much longer it holds, or `None` if it has no end.
    pub fn time_left(&self) -> Option<Duration> {
        self.end.map(|end| end.time_left())
    }

    fn holds(&self) -> bool {
        self.time_left() != Some(Duration::ZERO)
    }
}

/// Ends a sentence about something that has `time_left`, or else is in the config and has no end.
pub fn how_long(time_left: Option<Duration>) -> String {
    match time_left {
        Some(left) => format!("for another {}", Span::seconds(left.as_secs())),
        None => "by the config".into(),
    }
}
