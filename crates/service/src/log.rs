//! Logs on stderr.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::log_queue::LogWriter;

/// The shape of a log line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogFormat {
    /// Lines for people.
    #[default]
    Text,
    /// One JSON object on each line.
    Json,
}

/// Sends our own events to stderr.
pub fn start_logging(level: Level, format: LogFormat) {
    let (filter, handle) = reload::Layer::new(own_events(level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| LogWriter)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    if tracing_subscriber::registry().with(filter).with(lines).try_init().is_ok() {
        FILTER.get_or_init(|| handle);
    }
}

/// Changes how much is logged from now on.
pub fn set_log_level(level: Level) {
    if let Some(filter) = FILTER.get() {
        // This fails only if the subscriber is gone, and a global one never is.
        let _ = filter.reload(own_events(level));
    }
}

/// Libraries' events are dropped, because they may hold query names or client addresses.
fn own_events(level: Level) -> Targets {
    Targets::new().with_target("oblique", level)
}

/// Lets a recurring message through at most once in 30 seconds.
#[derive(Debug, Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    /// Makes one that has let nothing through yet.
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Returns whether the message should be logged now.
    pub fn is_due(&self) -> bool {
        let Some(mut last) = self.0.try_lock() else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(30));
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
