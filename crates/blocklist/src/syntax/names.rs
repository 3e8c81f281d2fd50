//! Reads the domain names in rules.

use oblique_wire::Name;

use super::SkipReason;
use crate::rule::Action;

/// Reads a name that has no wildcard or other punctuation in it.
pub(super) fn parse(text: &str) -> Result<Name, SkipReason> {
    let is_plain = text.chars().all(is_name_character) && text.contains(char::is_alphanumeric);
    if !is_plain {
        return Err(SkipReason::BadName);
    }
    text.parse().map_err(|_| SkipReason::BadName)
}

/// Reads `example.com`, `.example.com` or `*.example.com`, all of which cover the whole subtree.
pub(super) fn bare_domain(text: &str) -> Option<Name> {
    parse(text.strip_prefix("*.").or(text.strip_prefix('.')).unwrap_or(text)).ok()
}

/// Reads the name that a rewrite leads to. A single word is a keyword that is not understood.
pub(super) fn alias(text: &str) -> Result<Action, SkipReason> {
    let target = parse(text).ok().filter(|target| target.depth() > 1);
    let unsupported = SkipReason::Unsupported("a rewrite to anything but an address or an alias");
    target.map(|target| Action::Alias(target.into())).ok_or(unsupported)
}

pub(super) fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '-' | '_' | '.')
}
