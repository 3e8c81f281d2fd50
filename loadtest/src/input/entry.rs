//! What every reader produces, and where it puts it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::IpAddr;

use oblique_wire::{Header, Query, Question};

use super::error::Problem;
use crate::format::grouped;

/// What the caller wants to know of each query.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    pub(crate) question: bool,
    pub(crate) origin: bool,
}

pub(crate) enum Entry {
    /// Each part is there if it is [needed](Needs).
    Query { question: Option<Question>, origin: Option<Origin> },
    /// A line of a daemon's connection log. It comes only if no question is needed.
    Connection(LoggedConnection),
}

/// When a query came, and from whom. The client's address goes no further than this module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) time_us: u64,
    /// A number that stands for the address, the same on every machine.
    pub(crate) client: u64,
    /// The client's port, if the query is known or presumed to have come on a connection.
    pub(crate) port: Option<u16>,
}

impl Origin {
    pub(super) fn new(time_us: u64, address: IpAddr, port: Option<u16>) -> Self {
        let mut hasher = DefaultHasher::new();
        address.to_canonical().hash(&mut hasher);
        Self { time_us, client: hasher.finish(), port }
    }
}

#[derive(Clone, Debug, serde::Deserialize)]
pub(crate) struct LoggedConnection {
    pub(super) version: u32,
    /// When it closed, in Unix seconds.
    pub(crate) time: Option<u64>,
    pub(crate) queries: u32,
    /// The time from its first query to its last.
    pub(crate) seconds: f64,
    /// The time from opening to closing.
    pub(crate) age: Option<f64>,
    pub(crate) reason: Option<String>,
}

/// Hands entries to the caller, and counts what is left out.
pub(super) struct Sink<'a> {
    pub(super) needs: Needs,
    each: &'a mut dyn FnMut(Entry) -> io::Result<()>,
    pub(super) queries: u64,
    /// How many things were left out, by their description.
    left_out: BTreeMap<&'static str, u64>,
    /// What the user should know of how the file was read.
    pub(super) warnings: Vec<&'static str>,
}

impl<'a> Sink<'a> {
    pub(super) fn new(needs: Needs, each: &'a mut dyn FnMut(Entry) -> io::Result<()>) -> Self {
        Self { needs, each, queries: 0, left_out: BTreeMap::new(), warnings: Vec::new() }
    }

    /// Takes a query. Only the parts that are needed are read, so a fault in another is no error.
    pub(super) fn query(
        &mut self,
        question: impl FnOnce() -> Result<Question, Problem>,
        origin: impl FnOnce() -> Result<Origin, Problem>,
    ) -> Result<(), Problem> {
        let origin = self.needs.origin.then(origin).transpose()?;
        let question = self.needs.question.then(question).transpose()?;
        self.queries += 1;
        (self.each)(Entry::Query { question, origin }).map_err(Problem::TemporaryFile)
    }

    /// Takes a DNS message if it is a client's query. Only its question is kept, so no cookie or
    /// client subnet can be sent on.
    pub(super) fn message(
        &mut self,
        message: &[u8],
        origin: impl FnOnce() -> Result<Origin, Problem>,
    ) -> Result<(), Problem> {
        match Query::parse(message) {
            Ok(query) if query.header.has(Header::RD) => {
                return self.query(|| Ok(query.question), origin);
            }
            // A capture taken on a resolver also has its own queries to authoritative servers.
            Ok(_) => self.leave_out("queries that do not ask for recursion"),
            Err(_) => self.leave_out(NOT_QUERIES),
        }
        Ok(())
    }

    pub(super) fn connection(&mut self, connection: LoggedConnection) -> Result<(), Problem> {
        if self.needs.question {
            return Err(Problem::ConnectionLog);
        }
        if connection.queries == 0 {
            self.leave_out("connections without a query");
            return Ok(());
        }
        self.queries += u64::from(connection.queries);
        (self.each)(Entry::Connection(connection)).map_err(Problem::TemporaryFile)
    }

    pub(super) fn leave_out(&mut self, what: &'static str) {
        *self.left_out.entry(what).or_default() += 1;
    }

    pub(super) fn warn(&mut self, warning: &'static str) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// A clause that says what was left out, or nothing if nothing was.
    pub(super) fn describe_left_out(&self) -> String {
        let counts: Vec<String> = self
            .left_out
            .iter()
            .map(|(what, count)| format!("{what} ({})", grouped(*count as f64)))
            .collect();
        if counts.is_empty() { String::new() } else { format!("; left out: {}", counts.join(", ")) }
    }
}

pub(super) const NOT_QUERIES: &str = "replies and other messages";
pub(super) const CUT_SHORT: &str =
    "it ends in the middle of a record; the queries before that are used";
