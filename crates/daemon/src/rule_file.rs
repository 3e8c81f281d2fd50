//! The file through which the operator's rules, such as denials, outlast a stop, a crash or an
//! upgrade.

use std::cell::{Cell, RefCell};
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
    load_error: RefCell<Option<Failure>>,
    store_error: RefCell<Option<Failure>>,
    /// Held during a write, so that older rules cannot overtake newer ones.
    writing: Mutex<()>,
}

/// Each table of rules that is not empty, by its name.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Tables(Map<String, Value>);

impl Stored for Tables {}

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
        let (may_hold_rules, load_error, store_error, writing) = Default::default();
        Self { path, may_hold_rules, load_error, store_error, writing }
    }

    /// Puts the stored rules into force, or those that the last process has handed over because it
    /// could not store them. DNS matters more than they do, so a bad file is only a warning.
    pub(crate) fn restore<D: Daemon>(
        &self,
        unstored: Option<Tables>,
        running: &D::Running,
        server: &Server,
    ) {
        self.store_error.replace(unstored.as_ref().map(|_| Failure::new("the last write failed")));
        let restore = || -> Result<(), Failure> {
            let tables = match (unstored, &self.path) {
                (None, Ok(path)) => files::load(path)?,
                (unstored, _) => unstored,
            };
            let Some(tables) = tables else { return Ok(()) };
            let AllRules { denied, own } = tables.read()?;
            self.may_hold_rules.set(true);
            server.deny_list().restore(denied)?;
            D::restore_rules(running, own)
        };
        if let Err(error) = restore() {
            tracing::warn!(%error, "{NOT_RESTORED}");
            self.load_error.replace(Some(error));
        }
    }

    /// Stores the rules that are in force, and returns a warning if it cannot.
    pub(crate) async fn store<D: Daemon>(
        &self,
        running: &D::Running,
        server: &Server,
    ) -> Option<String> {
        let _writing = self.writing.lock().await;
        let tables = Tables::of::<D>(running, server);
        let has_rules = !tables.0.is_empty();
        if !has_rules && !self.may_hold_rules.get() {
            self.store_error.take();
            return None;
        }
        let path = self.path.clone();
        let writing = tokio::task::spawn_blocking(move || Ok(files::store(&path?, &tables)?));
        let outcome: Result<(), Failure> = writing.await.unwrap_or_else(|error| Err(error.into()));
        if outcome.is_ok() {
            self.may_hold_rules.set(has_rules);
            self.load_error.take();
        }
        self.store_error.replace(outcome.err());
        self.store_warning()
    }

    /// Returns the rules if a successor would not find them in the file.
    pub(crate) fn unstored<D: Daemon>(
        &self,
        running: &D::Running,
        server: &Server,
    ) -> Option<Tables> {
        self.store_error.borrow().is_some().then(|| Tables::of::<D>(running, server))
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

    /// The error leaves serde's text out, since that may quote a name or an address.
    fn read<Own: DeserializeOwned>(self) -> Result<AllRules<Own>, Failure> {
        serde_json::from_value(self.0.into()).map_err(|_| Failure::new("a rule is damaged"))
    }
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
