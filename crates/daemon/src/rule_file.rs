//! The file through which the operator's rules, such as denials, outlast a stop, a crash or an
//! upgrade.
//!
//! A file that cannot be used is never replaced, since it may hold rules that exist nowhere else.
//! Once it has been mended, they join those that were ordered meanwhile.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use oblique_server::Server;
use oblique_service::files::{self, Stored};
use oblique_service::{Failure, Rule, Status, state_dir};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use crate::Daemon;
use crate::ctl::{Command, Controller, Place, SharedCommand};

pub(crate) struct RuleFile {
    path: Result<PathBuf, Failure>,
    /// While this is false, there is nothing in the file to erase.
    may_hold_rules: Cell<bool>,
    /// While this is set, the file may hold rules that are not in force.
    load_error: RefCell<Option<Failure>>,
    /// What the file held when it could not be put into force. Trying that again would bring back
    /// those of its rules that have been removed since.
    refused: RefCell<Option<Tables>>,
    store_error: RefCell<Option<Failure>>,
    /// Held during a write, so that older rules cannot overtake newer ones.
    writing: Mutex<()>,
}

/// Each table of rules that is not empty, by its name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Tables(Map<String, Value>);

impl Stored for Tables {}

/// The rules that a process hands to its successor, because it could not store them.
#[derive(Serialize, Deserialize)]
pub(crate) struct UnstoredRules {
    /// The file may hold others.
    #[serde(default)]
    is_file_unread: bool,
    #[serde(flatten)]
    tables: Tables,
}

#[derive(Serialize, Deserialize)]
struct AllRules<Own> {
    #[serde(default)]
    denied: Vec<Rule<IpNet>>,
    #[serde(flatten)]
    own: Own,
}

impl RuleFile {
    pub(crate) fn new(place: Place<'_>) -> Self {
        let name = format!("{}-rules.json", place.role);
        let path = state_dir(place.state_dir).map(|folder| folder.join(name));
        let (may_hold_rules, load_error, refused, store_error, writing) = Default::default();
        Self { path, may_hold_rules, load_error, refused, store_error, writing }
    }

    /// Puts the stored rules into force, and those that the last process has handed over. DNS
    /// matters more than they do, so a bad file is only a warning.
    pub(crate) fn restore<D: Daemon>(
        &self,
        unstored: Option<UnstoredRules>,
        running: &D::Running,
        server: &Server,
    ) {
        if let Some(UnstoredRules { is_file_unread, tables }) = unstored {
            self.store_error.replace(Some(Failure::new("the last write failed")));
            self.may_hold_rules.set(true);
            match tables.enforce::<D>(running, server) {
                Ok(()) if !is_file_unread => return,
                Ok(()) => {}
                Err(error) => tracing::warn!(%error, "the last process's rules are not in force"),
            }
        }
        if let Ok(path) = &self.path {
            self.take_up::<D>(files::load(path).map_err(Failure::from), true, running, server);
        }
    }

    pub(crate) fn is_unread(&self) -> bool {
        self.load_error.borrow().is_some()
    }

    /// Stores the rules that are in force, and returns a warning if it cannot.
    pub(crate) async fn store<D: Daemon>(
        &self,
        running: &D::Running,
        server: &Server,
    ) -> Option<String> {
        let _writing = self.writing.lock().await;
        if let Ok(path) = self.path.clone() {
            let found = off_thread(move || Ok(files::load(&path)?)).await;
            self.take_up::<D>(found, self.is_unread(), running, server);
        }
        let tables = Tables::of::<D>(running, server);
        let has_rules = !tables.0.is_empty();
        if !has_rules && !self.may_hold_rules.get() {
            self.store_error.take();
            return None;
        }
        let (path, load_error) = (self.path.clone(), self.load_error.borrow().clone());
        let outcome = match load_error {
            Some(error) => Err(error),
            None => off_thread(move || Ok(files::store(&path?, &tables)?)).await,
        };
        if outcome.is_ok() {
            self.may_hold_rules.set(has_rules);
        }
        self.store_error.replace(outcome.err());
        self.store_warning()
    }

    /// Notes whether what was `found` in the file can be used, and if it `is_new`, enforces it.
    fn take_up<D: Daemon>(
        &self,
        found: Result<Option<Tables>, Failure>,
        is_new: bool,
        running: &D::Running,
        server: &Server,
    ) {
        let contents = found.clone().ok().flatten();
        if contents.is_some() && contents == *self.refused.borrow() {
            return;
        }
        let outcome = found.and_then(|tables| {
            let Some(tables) = tables else { return Ok(()) };
            let outcome = match is_new {
                true => tables.enforce::<D>(running, server),
                false => tables.read::<D::Rules>().map(drop),
            };
            self.may_hold_rules.set(self.may_hold_rules.get() || is_new && outcome.is_ok());
            outcome.map_err(|error| match &self.path {
                Ok(path) => error.within(path.display()),
                Err(_) => error,
            })
        });
        let error = outcome.err().map(|error| {
            Failure::new(format_args!("{error}; mend or remove the file, and then reload"))
        });
        if let Some(error) = error.as_ref().filter(|_| !self.is_unread()) {
            tracing::warn!(%error, "{NOT_RESTORED}");
        }
        self.refused.replace(contents.filter(|_| error.is_some()));
        self.load_error.replace(error);
    }

    /// Returns the rules if a successor would not find them in the file.
    pub(crate) fn unstored<D: Daemon>(
        &self,
        running: &D::Running,
        server: &Server,
    ) -> Option<UnstoredRules> {
        let is_file_unread = self.is_unread();
        (is_file_unread || self.store_error.borrow().is_some())
            .then(|| UnstoredRules { is_file_unread, tables: Tables::of::<D>(running, server) })
    }

    pub(crate) fn report(&self, status: &mut Status) {
        if let Some(error) = &*self.load_error.borrow() {
            status.warn(format_args!("{NOT_RESTORED}: {error}"));
        }
        if let Some(warning) = self.store_warning() {
            status.warn(warning);
        }
    }

    fn store_warning(&self) -> Option<String> {
        let error = self.store_error.borrow().clone()?;
        Some(format!("a stop or a crash would undo the latest changes to the rules: {error}"))
    }
}

impl Tables {
    fn of<D: Daemon>(running: &D::Running, server: &Server) -> Self {
        let rules = AllRules { denied: server.deny_list().rules(), own: D::rules(running) };
        let Ok(Value::Object(mut tables)) = serde_json::to_value(rules) else {
            unreachable!("a struct of lists is a JSON object")
        };
        tables.retain(|_, table| table.as_array().is_none_or(|rules| !rules.is_empty()));
        Self(tables)
    }

    /// Puts these into force beside the others. Where both have a rule about one thing, the one
    /// that is in force is the later word.
    fn enforce<D: Daemon>(mut self, running: &D::Running, server: &Server) -> Result<(), Failure> {
        let subject = |rule: &Value| rule.get("key").unwrap_or(rule).to_string();
        for (name, in_force) in Self::of::<D>(running, server).0 {
            if let (Some(Value::Array(rules)), Value::Array(in_force)) =
                (self.0.get_mut(&name), in_force)
            {
                let decided: HashSet<_> = in_force.iter().map(subject).collect();
                rules.retain(|rule| !decided.contains(&subject(rule)));
            }
        }
        let AllRules { denied, own } = self.read()?;
        server.deny_list().restore(denied)?;
        D::restore_rules(running, own)
    }

    /// The error leaves serde's text out, since that may quote a name or an address.
    fn read<Own: DeserializeOwned>(self) -> Result<AllRules<Own>, Failure> {
        serde_json::from_value(self.0.into()).map_err(|_| Failure::new("a rule is damaged"))
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await?
}

/// Has the rules stored now and then. That erases those which have ended, and counts their time
/// down, so that a clock which is set back during a crash gives them no more than this period.
///
/// It goes by way of a command, since no command overlaps with the start of a successor.
pub(crate) async fn keep_storing<Own: clap::Subcommand>(controller: Controller<Own>) {
    loop {
        tokio::time::sleep(STORE_PERIOD).await;
        let _ = controller.call(Command::Shared(SharedCommand::StoreRules)).await;
    }
}

const STORE_PERIOD: Duration = Duration::from_secs(60);
const NOT_RESTORED: &str = "the stored rules are not in force";
