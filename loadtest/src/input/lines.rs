//! The lines of a text that hold something.

use std::io::Read;

pub(super) use oblique_service::Line;
use oblique_service::{LineError, Lines};

use super::error::Problem;

/// The lines that are neither blank nor comments.
pub(super) fn with_content<'a>(
    stream: impl Read + 'a,
) -> impl Iterator<Item = Result<Line, Problem>> {
    Lines::new(stream).filter_map(|line| match line {
        Ok(line) if !has_content(line.text.trim_start()) => None,
        // A tab at either end separates an empty field, and so it stays.
        Ok(line) => Some(Ok(Line { text: line.text.trim_matches(' ').to_owned(), ..line })),
        Err(LineError::Io(error)) => Some(Err(error.into())),
        Err(LineError::TooLong(number)) => Some(Err(Problem::LongLine.at_line(number))),
        Err(LineError::NotText) => Some(Err(Problem::NotText)),
    })
}

/// Whether a line is more than separators, a comment, or a spreadsheet's `sep=` hint.
fn has_content(line: &str) -> bool {
    // A spreadsheet's error values start as comments do, but they stand for data that is lost.
    if ["#REF!", "#N/A", "#VALUE!", "#NAME?"].iter().any(|error| line.starts_with(error)) {
        return true;
    }
    let is_blank = line.trim_matches([',', ';', '|', '"', ' ', '\t']).is_empty();
    !is_blank && !line.starts_with(['#', ';']) && !line.starts_with("sep=")
}
