//! Picks the reader of a text by its first lines.

use std::io::Read;

use super::entry::Sink;
use super::error::Problem;
use super::lines::{self, Line};
use super::query_log::{self, QueryLog};
use super::table::Table;
use super::{json, name_list};

pub(super) fn read(stream: impl Read, sink: &mut Sink<'_>) -> Result<(), Problem> {
    let mut lines = lines::with_content(stream);
    let mut first_lines = Vec::new();
    let mut bytes = 0;
    while bytes < LOOKAHEAD_BYTES
        && let Some(line) = lines.next().transpose()?
    {
        bytes += line.text.len() + size_of::<Line>();
        first_lines.push(line);
    }
    let mut format = Format::of(&first_lines);
    for line in first_lines.into_iter().map(Ok).chain(lines) {
        let line = line?;
        format.take(&line, sink).map_err(|problem| problem.at_line(line.number))?;
    }
    Ok(())
}

enum Format {
    QueryLog(QueryLog),
    Json,
    Table(Table),
    NameList,
}

impl Format {
    fn of(first_lines: &[Line]) -> Self {
        if first_lines.first().is_some_and(|line| json::starts_json(&line.text)) {
            return Self::Json;
        }
        if first_lines.iter().any(|line| query_log::is_from_server(&line.text)) {
            return Self::QueryLog(QueryLog::default());
        }
        Table::recognise(first_lines).map_or(Self::NameList, Self::Table)
    }

    fn take(&mut self, line: &Line, sink: &mut Sink<'_>) -> Result<(), Problem> {
        match self {
            Self::QueryLog(log) => log.take(&line.text, sink),
            Self::Json => json::take(&line.text, sink),
            Self::Table(table) => table.take(line, sink),
            Self::NameList => sink.query(|| name_list::parse(&line.text), || Err(Problem::NoTime)),
        }
    }
}

/// A system log may have many other lines before its first query.
const LOOKAHEAD_BYTES: usize = 4 << 20;
