//! The record of what `setup` has changed, from which that is undone.

use std::io::Write;
use std::path::{Path, PathBuf};

use oblique_service::files::{self, Stored};
use oblique_service::{Context, Failure, print};
use serde::{Deserialize, Serialize};

use super::file_state::FileState;
use super::plan::STUB;
use super::{CONFIG, systemd};

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Record {
    pub(super) changes: Vec<Change>,
    /// The folders that had to be made, with parents first.
    pub(super) folders: Vec<PathBuf>,
    /// The units that were not running.
    pub(super) started: Vec<String>,
    /// The units of other programs, which must read their settings again.
    pub(super) reloaded: Vec<String>,
}

impl Stored for Record {}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Change {
    pub(super) path: PathBuf,
    pub(super) before: FileState,
    pub(super) after: FileState,
    /// It is set if the rest of the file is not ours.
    pub(super) edit: Option<Edit>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Edit {
    pub(super) old: String,
    pub(super) new: String,
}

/// What undoing a change makes of the file as it is now. It never loses what a user has written.
enum Undoing {
    Restore,
    /// The user has made the config their own, or has rewritten our lines.
    Keep,
    /// Only our lines are taken out.
    Revert(FileState),
    RestoreAndSaveCopy,
}

impl Record {
    pub(super) fn load() -> Result<Option<Self>, Failure> {
        Ok(files::load(RECORD.as_ref())?)
    }

    pub(super) fn store(&self) -> Result<(), Failure> {
        Ok(files::store(RECORD.as_ref(), self)?)
    }

    pub(super) fn remove() -> Result<(), Failure> {
        let folder = Path::new(RECORD).with_file_name("");
        std::fs::remove_dir_all(&folder).context(folder.display())
    }

    /// Returns a record that leads back to the time before the first `setup`.
    pub(super) fn on_top_of(&self, earlier: Option<Self>) -> Result<Self, Failure> {
        let mut all = earlier.unwrap_or_default();
        for change in &self.changes {
            match all.changes.iter_mut().find(|earlier| earlier.path == change.path) {
                Some(earlier) => {
                    let before = earlier.prepare_undoing(&change.before)?;
                    *earlier = Change { before, ..change.clone() };
                }
                None => all.changes.push(change.clone()),
            }
        }
        add_missing(&mut all.folders, &self.folders);
        add_missing(&mut all.started, &self.started);
        add_missing(&mut all.reloaded, &self.reloaded);
        Ok(all)
    }

    pub(super) fn describe_undoing(&self) -> Result<String, Failure> {
        let mut lines: Vec<_> = self.started.iter().map(|unit| format!("Stop {unit}")).collect();
        for change in self.changes.iter().rev() {
            let (path, now) = (change.path.display(), FileState::read(&change.path)?);
            let verb = if change.before == FileState::Absent { "Remove" } else { "Restore" };
            lines.push(match change.undoing(&now) {
                Undoing::Restore => format!("{verb} {path}"),
                Undoing::Keep => format!("Leave {path}, which has been edited since"),
                Undoing::Revert(_) => {
                    format!("Take setup's change out of {path}, and leave later ones")
                }
                Undoing::RestoreAndSaveCopy => {
                    format!("{verb} {path}, and keep a copy, since it has been edited")
                }
            });
        }
        lines.extend(self.reloaded.iter().map(|unit| format!("Reload {unit}")));
        Ok(lines.join("\n"))
    }

    /// Puts back as much as it can. It may be run again, after a failure or a crash.
    pub(super) fn undo(&self) -> Result<(), Failure> {
        self.started.iter().for_each(|unit| try_systemctl(&["stop", unit.as_str()]));
        let outcomes: Vec<_> = self.changes.iter().rev().map(Change::undo).collect();
        for folder in self.folders.iter().rev() {
            // It stays if something else has been put in it.
            let _ = std::fs::remove_dir(folder);
        }
        try_systemctl(&["daemon-reload"]);
        for unit in &self.reloaded {
            try_systemctl(&["try-reload-or-restart", unit.as_str()]);
        }
        // A stub that ran before `setup` would go on waiting for the containers' address.
        if !self.started.is_empty() && !self.started.iter().any(|unit| unit == STUB) {
            try_systemctl(&["try-restart", STUB]);
        }
        outcomes.into_iter().collect()
    }
}

impl Change {
    fn undo(&self) -> Result<(), Failure> {
        let now = FileState::read(&self.path)?;
        let wanted = self.prepare_undoing(&now)?;
        if wanted == now { Ok(()) } else { wanted.write(&self.path) }
    }

    /// Returns what should be at the path, after saving any copy that is due.
    fn prepare_undoing(&self, now: &FileState) -> Result<FileState, Failure> {
        Ok(match self.undoing(now) {
            Undoing::Restore => self.before.clone(),
            Undoing::Keep => now.clone(),
            Undoing::Revert(state) => state,
            Undoing::RestoreAndSaveCopy => {
                let mut copy = self.path.with_added_extension("oblique-edited");
                while copy.symlink_metadata().is_ok() {
                    copy.as_mut_os_string().push("~");
                }
                now.write(&copy)?;
                print(format_args!("The edited file is kept as {}.", copy.display()))?;
                self.before.clone()
            }
        })
    }

    fn undoing(&self, now: &FileState) -> Undoing {
        if [&self.after, &self.before, &FileState::Absent].contains(&now) {
            return Undoing::Restore;
        }
        match (&self.edit, now.text()) {
            _ if self.path == Path::new(CONFIG) => Undoing::Keep,
            (Some(edit), Some(text)) if text.contains(&edit.new) => {
                Undoing::Revert(now.with_text(text.replacen(&edit.new, &edit.old, 1)))
            }
            (Some(_), _) => Undoing::Keep,
            (None, _) => Undoing::RestoreAndSaveCopy,
        }
    }
}

fn add_missing<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !all.contains(item) {
            all.push(item.clone());
        }
    }
}

/// The files matter most, and the package may be removed from a system that is not running.
fn try_systemctl(arguments: &[&str]) {
    if systemd::is_running()
        && let Err(error) = systemd::systemctl(arguments)
    {
        let _ = writeln!(std::io::stderr(), "warning: {error}");
    }
}

const RECORD: &str = "/var/lib/oblique-setup/record.json";
