//! Reads the files that operators already have: lists of names, query logs and captures.
//!
//! [`read`] recognises a file by its contents, and streams it as [`Entry`] values. `container`
//! unpacks it and picks the reader: `capture`, `dnstap`, or `text`, which picks in turn among
//! `query_log`, `json`, `table` and `name_list`. What a command must keep of a file goes in a
//! [`Spool`] or a [`Sorter`], which overflow to disk.

mod capture;
mod columns;
mod container;
mod dnstap;
mod entry;
mod error;
mod fields;
mod forwarded;
mod json;
mod lines;
mod name_list;
mod query_log;
mod sort;
mod spool;
mod table;
mod tcp;
#[cfg(test)]
mod tests;
mod text;
mod time;

pub(crate) use container::read;
pub(crate) use entry::{Entry, LoggedConnection, Needs, Origin};
pub(crate) use error::{InputError, Problem};
pub(crate) use sort::Sorter;
pub(crate) use spool::{Spool, SpoolWriter};
pub(crate) use time::parse_time;
