//! Response policy zones, as block lists publish them: one record a line, with name triggers.
//!
//! A master-file parser does not serve here. It would need the whole file at once, and would stop
//! at the first bad line, where a stranger's list should lose only that line.

use super::{SkipReason, names};
use crate::Scope;
use crate::rule::{Action, Pattern, Rule};

#[derive(Debug, Default)]
pub(super) struct Parser {
    /// The latest `$ORIGIN`, with its final dot.
    origin: String,
    /// The policy zone's own name, which is no part of any trigger.
    apex: String,
    /// The SOA record's parentheses are open.
    is_in_soa: bool,
}

impl Parser {
    /// Returns `None` if the line is not from a zone file.
    pub(super) fn parse(&mut self, line: &str) -> Option<Result<Vec<Rule>, SkipReason>> {
        let record = line.split(';').next().unwrap_or(line);
        // A parenthesis that is never closed must not swallow the rules that follow.
        let is_timers = !record.contains('.') || record.contains(')');
        if std::mem::take(&mut self.is_in_soa) && is_timers {
            self.is_in_soa = !record.contains(')');
            return Some(Ok(Vec::new()));
        }
        if !record.contains(char::is_whitespace) {
            return None;
        }
        let record = record.to_lowercase();
        let words: Vec<&str> = record.split_whitespace().collect();
        match words[..] {
            ["$ttl", _] => {}
            ["$origin", origin] => origin.clone_into(&mut self.origin),
            [owner, .., "cname", target] => return Some(self.rule(owner, action_of(target))),
            [owner, .., "a" | "aaaa", data] => {
                let action = Action::for_address(data.parse().ok()?);
                return Some(self.rule(owner, Ok(action)));
            }
            [.., "ns", _] => {}
            [owner, ..] if words.iter().take(4).any(|word| *word == "soa") => {
                let has_absolute_owner = owner.ends_with('.');
                self.apex = if has_absolute_owner { owner.to_owned() } else { self.origin.clone() };
                self.is_in_soa = record.contains('(') && !record.contains(')');
            }
            _ => return None,
        }
        Some(Ok(Vec::new()))
    }

    fn rule(
        &self,
        owner: &str,
        action: Result<Action, SkipReason>,
    ) -> Result<Vec<Rule>, SkipReason> {
        if owner == "in" || owner.parse::<u32>().is_ok() {
            return Err(SkipReason::Unsupported("a record with no owner"));
        }
        let trigger = self.trigger(owner);
        if trigger.rsplit('.').next().is_some_and(|label| label.starts_with("rpz-")) {
            return Err(SkipReason::Unsupported("a trigger other than a name"));
        }
        let (name, scope) = match trigger.strip_prefix("*.") {
            Some(parent) => (parent, Scope::Below),
            None => (trigger.as_str(), Scope::Exact),
        };
        Ok(vec![Rule::new(Pattern::Name(names::parse(name)?, scope), action?)])
    }

    /// Returns the name that an owner stands for, which is the owner without the zone's own name.
    fn trigger(&self, owner: &str) -> String {
        let absolute = match self.origin.as_str() {
            _ if owner.ends_with('.') => owner.to_owned(),
            "" | "." => format!("{owner}."),
            origin => format!("{owner}.{origin}"),
        };
        let apex = if self.apex.is_empty() { &self.origin } else { &self.apex };
        let trigger = absolute.strip_suffix(&format!(".{apex}")).unwrap_or(&absolute);
        trigger.trim_end_matches('.').to_owned()
    }
}

fn action_of(target: &str) -> Result<Action, SkipReason> {
    match target {
        "." | "*." | "rpz-drop." => Ok(Action::Block),
        "rpz-passthru." => Ok(Action::Allow),
        _ => names::alias(target),
    }
}
