//! One list of names, as read from its file.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::{ArcSwap, Guard};
use oblique_blocklist::{List, ListBuilder, Purpose};
use oblique_download::{Ending, Shape, short_hash};
use oblique_service::{Context, Failure, LineError, Lines, printable, state_dir};
use parking_lot::Mutex;

use super::room::{Claim, Room};
use crate::config::{Config, ListSource};
use crate::skipped_lines::SkippedLines;

pub(crate) struct LoadedList {
    pub(crate) source: ListSource,
    pub(crate) purpose: Purpose,
    /// The list itself, or a subscription's copy in the state folder.
    pub(super) path: PathBuf,
    contents: ArcSwap<Contents>,
    room: Arc<Room>,
    /// Why the list could not be read or refreshed, last time.
    problem: Mutex<Option<String>>,
}

#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) rules: List,
    claim: Claim,
    pub(crate) skipped: usize,
    /// When its file was written. It is `None` if there is no file yet.
    pub(crate) modified: Option<SystemTime>,
    pub(super) is_html: bool,
    ending: Ending,
}

impl Contents {
    pub(super) fn shape(&self) -> Shape {
        Shape { rules: self.rules.len(), ending: self.ending }
    }
}

/// Where a list was named.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Config,
    /// Its copy has another kind of name, since those that the config does not need are removed.
    Command,
}

/// Whose word counts first. A stranger's list can never undo the user's own rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    OwnAllow,
    OwnBlock,
    SubscribedAllow,
    SubscribedBlock,
}

impl LoadedList {
    /// Only a fault in the user's own file is an error. A stranger's list must not stop DNS.
    pub(super) fn load(
        source: ListSource,
        purpose: Purpose,
        origin: Origin,
        config: &Config,
        room: Arc<Room>,
    ) -> Result<Self, Failure> {
        let path = match &source {
            ListSource::Own(path) | ListSource::Downloaded(path) => path.clone(),
            ListSource::Url(url) => {
                let hash = short_hash(&format!("{purpose:?} {url}"));
                let kind = match origin {
                    Origin::Config => "names",
                    Origin::Command => "added",
                };
                let file = format!("{kind}-{hash}.txt");
                state_dir(config.state_dir.as_deref())?.join(file)
            }
        };
        let list = Self {
            source,
            purpose,
            path,
            room,
            contents: ArcSwap::default(),
            problem: Mutex::default(),
        };
        let is_awaited = matches!(list.source, ListSource::Url(_)) && !list.path.exists();
        if is_awaited {
            return Ok(list);
        }
        match list.read_current(config.is_being_checked) {
            Ok(contents) => list.replace(contents),
            Err(error) if matches!(list.source, ListSource::Own(_)) => return Err(error),
            Err(error) => list.report(error.to_string()),
        }
        Ok(list)
    }

    pub(crate) fn contents(&self) -> Guard<Arc<Contents>> {
        self.contents.load()
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub(super) fn rank(&self) -> Rank {
        match (&self.source, self.purpose) {
            (ListSource::Own(_), Purpose::Allow) => Rank::OwnAllow,
            (ListSource::Own(_), Purpose::Block | Purpose::Rewrite) => Rank::OwnBlock,
            (_, Purpose::Allow) => Rank::SubscribedAllow,
            (_, Purpose::Block | Purpose::Rewrite) => Rank::SubscribedBlock,
        }
    }

    pub(super) fn replace(&self, contents: Contents) {
        self.contents.store(contents.into());
        self.clear_problem();
    }

    pub(super) fn clear_problem(&self) {
        self.problem.lock().take();
    }

    /// Logs a problem, unless it is the same as last time.
    pub(super) fn report(&self, problem: String) {
        if self.problem.lock().replace(problem.clone()).as_ref() == Some(&problem) {
            return;
        }
        if !self.contents().rules.is_empty() {
            tracing::warn!(list = %self.source, "keeping the last good copy of a list: {problem}");
        } else {
            tracing::warn!(list = %self.source, "going on without a list: {problem}");
        }
    }

    /// Reads `path`, which is the list's file or a download that may replace it. It blocks.
    pub(super) fn read(
        &self,
        path: &Path,
        skipped: &mut SkippedLines,
    ) -> Result<Contents, LineError> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        // Counting the lines first spares the table from growing, which would double its memory.
        let mut line_count = 0;
        if metadata.is_file() {
            line_count = Lines::new(&file).map_while(Result::ok).count();
            file.rewind()?;
        }
        let old = self.contents.load_full();
        let (room, _turn) = self.room.offer(&old.claim);
        let mut builder = ListBuilder::new(self.purpose, line_count);
        // The user's own lists take what they need, and strangers' get what is left.
        if !matches!(self.source, ListSource::Own(_)) {
            builder = builder.within(room);
        }
        let (mut first_char, mut follows_domain, mut ending) = (None, false, Ending::Newline);
        for line in Lines::new(&file) {
            let line = line?;
            let text = line.text.trim();
            if let Err(reason) = builder.add_line(line.number.try_into().unwrap_or(u32::MAX), text)
            {
                skipped.add(&line, reason);
            }
            first_char = first_char.or(text.chars().next());
            if !line.is_ended {
                let is_whole = text.contains('.') || text.starts_with(['#', '!', ';']);
                ending = if follows_domain && !is_whole { Ending::Fragment } else { Ending::Bare };
            }
            follows_domain = text.contains('.');
        }
        let rules = builder.build();
        Ok(Contents {
            claim: self.room.claim(rules.bytes()),
            rules,
            skipped: skipped.count,
            modified: Some(metadata.modified()?),
            is_html: first_char == Some('<'),
            ending,
        })
    }

    pub(super) fn read_line(&self, wanted: u32) -> Option<String> {
        let file = File::open(&self.path).ok()?;
        if file.metadata().ok()?.modified().ok() != self.contents().modified {
            return None;
        }
        let line =
            Lines::new(file).map_while(Result::ok).find(|line| line.number == u64::from(wanted))?;
        Some(printable(&line.text.trim().replace('\t', " ")))
    }

    pub(super) fn read_current(&self, lists_skipped: bool) -> Result<Contents, Failure> {
        let name = match &self.source {
            ListSource::Url(_) => self.source.to_string(),
            _ => self.path.display().to_string(),
        };
        let mut skipped = SkippedLines::new(name, lists_skipped);
        let contents = self.read(&self.path, &mut skipped).context(self.path.display())?;
        skipped.log(contents.rules.len());
        skipped.require_some_understood(contents.rules.len())?;
        Ok(contents)
    }
}
