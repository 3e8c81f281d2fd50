//! Turns a log or a capture into a profile of its clients' connections.
//!
//! Queries from one address and port are one connection. Queries over UDP, and those logged without
//! a port, are grouped by address alone: as the connections that they would be, if each client kept
//! one open.

mod busy_hour;
mod histogram;
mod totals;
mod tracker;

use std::path::Path;
use std::time::Duration;

use crate::input::{self, Entry, InputError, Needs, Problem, Sorter};
use crate::results::Profile;
use totals::Totals;
use tracker::{ClientQuery, Tracker};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// After a longer silence, the same address and port are a new connection.
    pub(crate) max_gap: Duration,
    /// The idle timeout of the server that was logged.
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) ignores_ports: bool,
}

pub(crate) fn profile(path: &Path, settings: Settings) -> Result<Profile, InputError> {
    let mut totals = Totals::default();
    let mut by_client = Sorter::default();
    let mut first_time_us = u64::MAX;
    input::read(path, Needs { question: false, origin: true }, |entry| match entry {
        Entry::Query { origin: Some(origin), .. } => {
            first_time_us = first_time_us.min(origin.time_us);
            totals.minutes.add(origin.time_us / 1_000_000, 1);
            let port = origin.port.filter(|_| !settings.ignores_ports);
            by_client
                .push(ClientQuery { client: origin.client, time_us: origin.time_us, port }.into())
        }
        Entry::Query { origin: None, .. } => Ok(()),
        Entry::Connection(connection) => {
            totals.add_logged(&connection);
            Ok(())
        }
    })?;

    let mut tracker = Tracker::new(&mut totals, first_time_us, settings.max_gap);
    let tracked = by_client.for_each(|record| {
        tracker.take(record.into());
        Ok(())
    });
    tracked.map_err(|error| InputError::new(path, Problem::TemporaryFile(error)))?;
    tracker.close_all();
    Ok(totals.into_profile(settings.max_gap, settings.idle_timeout))
}
