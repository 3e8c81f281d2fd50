//! A table with one query on each row, such as CSV, with or without a header.

use super::columns::Columns;
use super::entry::Sink;
use super::error::Problem;
use super::lines::Line;
use super::time::parse_time;
use super::{fields, name_list};

pub(super) struct Table {
    columns: Columns,
    header: Option<Line>,
}

impl Table {
    /// Finds the columns from a header, or else from the values. Returns `None` for a plain list.
    pub(super) fn recognise(first_lines: &[Line]) -> Option<Self> {
        // Titles may stand above the header, but no data may.
        for line in first_lines.iter().take(MAX_LINES_ABOVE_DATA) {
            let row = fields::split(&line.text);
            let columns = Columns::by_titles(&row);
            let has_origin = columns.time.is_some() && columns.address.is_some();
            if (columns.name.is_some() || has_origin) && !has_values(&row) {
                let header = line.clone();
                return Some(Self { columns, header: Some(header) });
            }
            if is_data(&row) {
                break;
            }
        }
        let first = first_lines.first()?;
        let row = fields::split(&first.text);
        let has_address = row.iter().any(|field| fields::address(field).is_some());
        if name_list::parse(&first.text).is_ok() || row.len() < 3 && !has_address {
            return None;
        }
        // The first rows may have odd names, such as those of one label.
        let mut guesses = first_lines.iter().map(|line| guess_columns(&fields::split(&line.text)));
        let columns = guesses.find(|columns| columns.name.is_some()).unwrap_or(guess_columns(&row));
        Some(Self { columns, header: None })
    }

    pub(super) fn take(&self, line: &Line, sink: &mut Sink<'_>) -> Result<(), Problem> {
        match &self.header {
            Some(header) if line.number < header.number => sink.leave_out("lines above the header"),
            // Files that were joined have the header again.
            Some(header) if line.text == header.text => {}
            _ => self.columns.take(&fields::split(&line.text), sink)?,
        }
        Ok(())
    }
}

/// Whether a row has a value that no header would have.
fn has_values(row: &[&str]) -> bool {
    let is_type_after_name = matches!(row, [_, .., last] if fields::record_type(last).is_ok());
    is_type_after_name
        || row.iter().any(|field| fields::is_number(field) || fields::address(field).is_some())
}

fn is_data(row: &[&str]) -> bool {
    let is_sentence = row.len() > 3
        && row.iter().filter(|word| word.chars().all(char::is_alphabetic)).count() > 2;
    row.iter()
        .any(|field| fields::address(field).is_some() || is_dotted_name(field) && !is_sentence)
}

fn guess_columns(row: &[&str]) -> Columns {
    let places = |test: fn(&str) -> bool| -> Vec<usize> {
        (0..row.len()).filter(|at| test(row[*at])).collect()
    };
    let address = places(|field| fields::address(field).is_some()).first().copied();
    let port = address
        .map(|at| at + 1)
        .filter(|at| row.get(*at).copied().and_then(fields::whole_number).is_some());

    let mut columns = Columns { address, port, ..Columns::default() };
    let is_time = |field: &str| !matches!(parse_time(field), Err(Problem::BadTime));
    if row.len() > 1 && row[1].contains(':') && is_time(&format!("{} {}", row[0], row[1])) {
        columns.date = Some(0);
        columns.time = Some(1);
    } else {
        columns.time = (0..row.len()).find(|at| Some(*at) != port && is_time(row[*at]));
    }

    let types = places(|field| fields::record_type(field).is_ok());
    // A class may stand between the name and the type.
    let type_after =
        |name: usize| types.iter().copied().find(|at| (name + 1..=name + 2).contains(at));
    let is_ranking = address.is_none() && row.first().is_some_and(|rank| is_rank(rank));
    let names = places(is_dotted_name);
    columns.name = match names[..] {
        [only] => Some(only),
        _ => names.iter().copied().rfind(|name| type_after(*name).is_some()),
    };
    if columns.name.is_none() && is_ranking {
        columns.name = names.first().copied();
    }
    columns.qtype = match types[..] {
        [only] => Some(only),
        _ => columns.name.and_then(type_after),
    };
    let known = [columns.date, columns.time, address, port, columns.name].iter().flatten().count();
    let filled = row.iter().filter(|field| !field.is_empty()).count();
    columns.may_hide_type = columns.qtype.is_none() && !is_ranking && filled > known;
    columns
}

/// Whether a field is a name of several labels, and not an address, a number or a time.
fn is_dotted_name(field: &str) -> bool {
    let Some((_, last_label)) = field.trim_end_matches('.').rsplit_once('.') else { return false };
    last_label.starts_with(char::is_alphabetic)
        && !field.contains(':')
        && fields::name(field).is_ok()
}

/// Whether a field is a whole number that is too small to be a Unix time.
fn is_rank(field: &str) -> bool {
    field.parse::<u32>().is_ok_and(|rank| rank < 100_000_000)
}

const MAX_LINES_ABOVE_DATA: usize = 20;
