//! Reports the lines of a list or a hosts file that are not understood.

use std::fmt::Display;

use oblique_service::{Failure, Line, print, printable};

/// The lines of one file that were not understood. Lists come from strangers, so such a line is
/// reported and does not stop the stub.
pub(crate) struct SkippedLines {
    file: String,
    /// Whether each line is printed, as `--check` does.
    lists_each: bool,
    pub(crate) count: usize,
    first_line: u64,
}

impl SkippedLines {
    pub(crate) fn new(file: String, lists_each: bool) -> Self {
        Self { file, lists_each, count: 0, first_line: 0 }
    }

    pub(crate) fn add(&mut self, line: &Line, reason: impl Display) {
        if self.count == 0 {
            self.first_line = line.number;
        }
        self.count += 1;
        if self.lists_each {
            let _ = print(format_args!(
                "{}:{}: skipped, as {reason}: {}",
                self.file,
                line.number,
                printable(line.text.trim())
            ));
        }
    }

    pub(crate) fn log(&self, entries: usize) {
        let Self { file, count: skipped, first_line, .. } = self;
        if *skipped == 0 && entries == 0 {
            tracing::warn!(%file, "a list is empty");
        } else if *skipped == 0 {
            tracing::info!(%file, entries, "read a list");
        } else {
            tracing::warn!(%file, entries, skipped, first_line, "skipped lines of a list; --check says why");
        }
    }

    /// A file of which nothing is understood is surely the wrong file.
    pub(crate) fn require_some_understood(&self, entries: usize) -> Result<(), Failure> {
        if entries > 0 || self.count == 0 {
            return Ok(());
        }
        let place = format!("{}:{}", self.file, self.first_line);
        Err(Failure::new("no line of the file is understood").within(place))
    }
}
