//! What has been counted in a log, and the profile that follows from it. Times are in milliseconds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::busy_hour::Minutes;
use super::histogram::{Histogram, to_two_digits};
use crate::input::LoggedConnection;
use crate::results::{FileHeader, Kind, Profile, Shape, Timing};

#[derive(Default)]
pub(super) struct Totals {
    queries: u64,
    pub(super) minutes: Minutes,
    queries_per_connection: Histogram,
    connection_lengths: Histogram,
    /// The number of connections with so many queries and so long a length.
    shapes: BTreeMap<(u64, u64), u64>,

    // These come from a log of queries.
    pub(super) clients: u64,
    pub(super) queries_without_port: u64,
    pub(super) log_ms: u64,
    /// The times between two queries on one connection.
    pub(super) gaps: Histogram,
    /// The times between two queries from one address, on any connections.
    pub(super) client_gaps: Histogram,
    /// Those of them that lead from the end of one connection to the start of another.
    pub(super) reconnect_gaps: Histogram,
    /// How far into the log each connection starts.
    pub(super) starts: Histogram,

    // These come from a connection log: the time from the last query to the close.
    lingers_until_timeout: Histogram,
    other_lingers: Histogram,
}

impl Totals {
    pub(super) fn add_connection(&mut self, queries: u64, length_ms: u64) {
        self.queries += queries;
        self.queries_per_connection.record(queries);
        self.connection_lengths.record(length_ms);
        // Two digits keep the file small.
        *self.shapes.entry((to_two_digits(queries), to_two_digits(length_ms))).or_default() += 1;
    }

    pub(super) fn add_logged(&mut self, logged: &LoggedConnection) {
        let milliseconds = |seconds: f64| (seconds.min(1e7) * 1e3).round() as u64;
        self.add_connection(logged.queries.into(), milliseconds(logged.seconds));
        if let Some(time) = logged.time {
            self.minutes.add(time, logged.queries.into());
        }
        let Some(age) = logged.age else { return };
        let lingers = match logged.reason.as_deref() {
            Some("idle") => &mut self.lingers_until_timeout,
            _ => &mut self.other_lingers,
        };
        lingers.record(milliseconds(age - logged.seconds));
    }

    pub(super) fn into_profile(self, max_gap: Duration, idle_timeout: Option<Duration>) -> Profile {
        let shape = |((queries, length_ms), connections): (&(u64, u64), &u64)| Shape {
            queries: *queries,
            seconds: *length_ms as f64 / 1e3,
            connections: *connections,
        };
        let mut profile = Profile {
            header: FileHeader::new(Kind::Profile),
            queries: self.queries,
            connections: self.connection_lengths.count(),
            queries_per_connection: self.queries_per_connection.spread(1.0),
            connection_seconds: self.connection_lengths.spread(1e3),
            shapes: self.shapes.iter().map(shape).collect(),
            idle_timeout_seconds: idle_timeout.map(|timeout| timeout.as_secs_f64()),
            timed_out_share: None,
            linger_seconds: 0.0,
            busy_hour_factor: self.minutes.busy_hour_factor(),
            timing: None,
            notes: Vec::new(),
        };
        if self.clients > 0 {
            self.add_timing(&mut profile, max_gap);
        } else {
            self.add_endings(&mut profile);
        }
        profile
    }

    /// A log of queries has every gap, but does not say why a connection ended.
    fn add_timing(&self, profile: &mut Profile, max_gap: Duration) {
        let is_by_address = 2 * self.queries_without_port > self.queries;
        if is_by_address {
            profile.idle_timeout_seconds = Some(max_gap.as_secs_f64());
            profile.notes.push(
                "the queries came without connections, so each address counts as a client that keeps one open".into(),
            );
        } else if profile.queries_per_connection.mean < 1.05 {
            profile.notes.push(
                "nearly every query has a port of its own; if they came over UDP, add --by-address"
                    .into(),
            );
        }
        let timeout_ms =
            profile.idle_timeout_seconds.map_or(self.gaps.max(), |seconds| (seconds * 1e3) as u64);
        if self.gaps.max() > timeout_ms + timeout_ms / 10 + 1000 {
            profile.notes.push(
                "some connections were silent for longer than --idle-timeout; check it".into(),
            );
        }

        // A client that reconnects sooner than any timeout could have struck has closed by itself.
        let chances = self.client_gaps.count_up_to(timeout_ms);
        let closes_a_query = match chances {
            0 if is_by_address => 0.0,
            0 => 1.0,
            _ => self.reconnect_gaps.count_up_to(timeout_ms) as f64 / chances as f64,
        };
        let closed_by_client = closes_a_query * profile.queries_per_connection.mean;
        profile.timed_out_share = Some((1.0 - closed_by_client).max(0.0));
        profile.timing = Some(Timing {
            log_seconds: self.log_ms as f64 / 1e3,
            clients: self.clients,
            gaps: self.gaps.seconds_up_to(self.gaps.max()),
            early_starts: self.starts.seconds_up_to(timeout_ms),
        });
    }

    /// A connection log says why each connection ended, but has only the sum of its gaps.
    fn add_endings(&self, profile: &mut Profile) {
        let timed_out = self.lingers_until_timeout.count();
        let known = timed_out + self.other_lingers.count();
        if known > 0 {
            profile.timed_out_share = Some(timed_out as f64 / known as f64);
            profile.linger_seconds = self.other_lingers.spread(1e3).mean;
        }
        if timed_out > 0 && profile.idle_timeout_seconds.is_none() {
            // The handshake adds a little to each connection's age.
            let median = self.lingers_until_timeout.spread(1e3).p50;
            profile.idle_timeout_seconds =
                Some(if median >= 1.0 { median.floor() } else { median });
        }
    }
}
