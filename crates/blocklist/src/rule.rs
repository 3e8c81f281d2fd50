//! What one line of a list means, whatever its syntax.

use std::net::IpAddr;

use oblique_wire::{Name, RecordType};

use crate::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub(crate) pattern: Pattern,
    pub(crate) effect: Effect,
}

/// What a rule matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    Name(Name, Scope),
    /// A regular expression over the name in lower case, with no final dot.
    Regex(String),
    /// An address in an answer.
    Address(IpAddr),
}

/// What a rule does to the questions that it matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Effect {
    pub(crate) action: Action,
    /// `$important`: it beats every rule that is not important.
    pub(crate) is_important: bool,
    /// `$badfilter`: it does nothing but switch off the same rule without this flag.
    pub(crate) is_cancellation: bool,
    /// `$dnstype`: if there are any, it applies to these types alone.
    pub(crate) only_types: Vec<RecordType>,
    /// `$dnstype=~`: it does not apply to these types.
    pub(crate) except_types: Vec<RecordType>,
    /// `$denyallow`: it does not apply within these zones.
    pub(crate) except_zones: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    #[default]
    Block,
    Allow,
    /// Answers with this address.
    Answer(IpAddr),
    /// Answers with an alias of this name, as safe-search lists do.
    Alias(Box<Name>),
}

impl Rule {
    pub(crate) fn new(pattern: Pattern, action: Action) -> Self {
        Self { pattern, effect: Effect { action, ..Effect::default() } }
    }
}

impl Effect {
    pub(crate) fn applies_to(&self, name: &Name, qtype: RecordType) -> bool {
        // A rule for a whole zone may lead to a name inside it.
        !matches!(&self.action, Action::Alias(target) if **target == *name)
            && (self.only_types.is_empty() || self.only_types.contains(&qtype))
            && !self.except_types.contains(&qtype)
            && !self.except_zones.iter().any(|zone| name.is_within(zone))
    }

    pub(crate) fn has_conditions(&self) -> bool {
        !(self.only_types.is_empty()
            && self.except_types.is_empty()
            && self.except_zones.is_empty())
    }

    /// Among the rules that match, the one with the highest rank wins.
    pub(crate) fn rank(&self) -> (bool, u8) {
        let action = match self.action {
            Action::Answer(_) | Action::Alias(_) => 0,
            Action::Block => 1,
            Action::Allow => 2,
        };
        (self.is_important, action)
    }
}

impl Action {
    pub(crate) fn is_rewrite(&self) -> bool {
        matches!(self, Self::Answer(_) | Self::Alias(_))
    }

    /// Lists block a name by giving it an address that leads nowhere.
    pub(crate) fn for_address(address: IpAddr) -> Self {
        if address.is_unspecified() || address.is_loopback() {
            return Self::Block;
        }
        Self::Answer(address)
    }
}
