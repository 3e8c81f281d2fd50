//! Matches domain names against large lists. It does no I/O.
//!
//! Read these three first:
//!
//! - A [`NameTable`] holds millions of exact and wildcard names in about 13 bytes each.
//! - A [`List`] is one block list, read line by line in any of the syntaxes that are in use.
//! - [`decide`] finds the rule that wins among several lists.
//!
//! The `adblock` crate does not serve here. It matches a browser's requests for URLs, and knows
//! neither `$dnstype` and `$denyallow` nor the syntaxes of RPZ, dnsmasq and Unbound.

mod budget;
mod decision;
mod list;
mod rule;
mod syntax;
mod table;

pub use decision::{Decision, Subject, Verdict, decide, find_rewrite};
pub use list::{List, ListBuilder, Purpose};
pub use syntax::SkipReason;
pub use table::{Match, NameTable, NameTableBuilder, Scope};
