//! What a daemon tells its operator about itself.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The answer to `oblique ctl status`, and the source of `/readyz`.
///
/// Each part of a daemon adds its own entries and problems. It is built for every scrape of the
/// metrics, so filling it in must be quick, and it must hold no query name or client address.
#[derive(Debug, Default)]
pub struct Status {
    lines: Vec<(&'static str, String)>,
    fields: Map<String, Value>,
    problems: Vec<Problem>,
}

/// Something that is wrong with a daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Whether a load balancer should stop sending clients here.
    pub severity: Severity,
    /// What is wrong, and if possible what to do.
    pub message: String,
}

/// How bad a [`Problem`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The daemon still does its job, or another machine would do no better.
    Warning,
    /// The daemon gives only what it has at hand. Another machine may do better, or may not, so
    /// `/readyz` gives 503 only to those who ask strictly.
    CutOff,
    /// The daemon cannot do its job, and `/readyz` gives 503.
    NotReady,
}

impl Status {
    /// Sets the JSON field `name`, and adds a line of `text` for people.
    pub fn set(&mut self, name: &'static str, text: impl Display, json: impl Serialize) {
        self.lines.push((name, text.to_string()));
        self.fields.insert(name.to_owned(), serde_json::to_value(json).unwrap_or_default());
    }

    /// Appends to the JSON array `name`, and adds a line of `text` for people.
    pub fn push(&mut self, name: &'static str, text: impl Display, json: impl Serialize) {
        self.lines.push((name, text.to_string()));
        let list = self.fields.entry(name).or_insert(Value::Array(Vec::new()));
        if let Value::Array(list) = list {
            list.push(serde_json::to_value(json).unwrap_or_default());
        }
    }

    /// Reports a problem that leaves the daemon ready.
    pub fn warn(&mut self, message: impl Display) {
        self.problems.push(Problem { severity: Severity::Warning, message: message.to_string() });
    }

    /// Reports that the daemon cannot reach those on whom it relies.
    pub fn cut_off(&mut self, message: impl Display) {
        self.problems.push(Problem { severity: Severity::CutOff, message: message.to_string() });
    }

    /// Reports why the daemon cannot do its job.
    pub fn not_ready(&mut self, message: impl Display) {
        self.problems.push(Problem { severity: Severity::NotReady, message: message.to_string() });
    }

    /// Returns the reasons why the daemon cannot do its job.
    pub fn reasons_not_ready(&self) -> impl Iterator<Item = &str> {
        let fatal = self.problems.iter().filter(|problem| problem.severity == Severity::NotReady);
        fatal.map(|problem| problem.message.as_str())
    }

    /// Returns whether the daemon can do its job.
    pub fn is_ready(&self) -> bool {
        self.reasons_not_ready().next().is_none()
    }

    /// Returns whether it is ready, and not cut off.
    pub fn is_strictly_ready(&self) -> bool {
        self.problems.iter().all(|problem| problem.severity == Severity::Warning)
    }

    /// Returns every field, with `ready` and `problems`.
    pub fn to_json(&self) -> Value {
        let mut fields = self.fields.clone();
        fields.insert("ready".into(), self.is_ready().into());
        fields.insert("problems".into(), serde_json::to_value(&self.problems).unwrap_or_default());
        fields.into()
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut previous = "";
        for (name, text) in &self.lines {
            let label = if *name == previous { String::new() } else { name.replace('_', " ") };
            writeln!(f, "{label:LABEL_WIDTH$} {text}")?;
            previous = name;
        }
        for Problem { severity, message } in &self.problems {
            let label = if *severity == Severity::Warning { "WARNING" } else { "PROBLEM" };
            writeln!(f, "{label:LABEL_WIDTH$} {message}")?;
        }
        write!(f, "{:LABEL_WIDTH$} {}", "ready", if self.is_ready() { "yes" } else { "no" })
    }
}

const LABEL_WIDTH: usize = 13;
