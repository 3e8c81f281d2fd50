//! The result of `profile`: how the clients of a log use their connections. It has no address.

use serde::{Deserialize, Serialize};

use super::FileHeader;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Profile {
    #[serde(flatten)]
    pub(crate) header: FileHeader,
    #[serde(default)]
    pub(crate) queries: u64,
    #[serde(default)]
    pub(crate) connections: u64,
    #[serde(default)]
    pub(crate) queries_per_connection: Spread,
    /// The time from a connection's first query to its last.
    #[serde(default)]
    pub(crate) connection_seconds: Spread,
    pub(crate) shapes: Vec<Shape>,
    /// The idle timeout behind which the log was taken, if that is known.
    pub(crate) idle_timeout_seconds: Option<f64>,
    /// The share of connections that stayed open until a timeout. Their clients closed the others.
    pub(crate) timed_out_share: Option<f64>,
    /// How long after its last query a client closed a connection, on average.
    #[serde(default)]
    pub(crate) linger_seconds: f64,
    /// The rate of the busiest hour over the mean rate. A log of an hour or less has none.
    pub(crate) busy_hour_factor: Option<f64>,
    /// A connection log lacks this, as do older files.
    pub(crate) timing: Option<Timing>,
    #[serde(default)]
    pub(crate) notes: Vec<String>,
}

impl Profile {
    /// The mean queries a second from each address, if the log has addresses.
    pub(crate) fn rate_a_client(&self) -> Option<f64> {
        let timing = self.timing.as_ref().filter(|timing| timing.log_seconds > 0.0)?;
        Some(self.queries as f64 / timing.clients.max(1) as f64 / timing.log_seconds)
    }

    /// Whether its figures are ones that a log could have given.
    pub(crate) fn is_sound(&self) -> bool {
        let is_time = |seconds: f64| (0.0..MAX_SECONDS).contains(&seconds);
        let is_count = |count: u64| (1..MAX_COUNT).contains(&count);
        let is_shape = |shape: &Shape| {
            is_count(shape.queries) && is_count(shape.connections) && is_time(shape.seconds)
        };
        let is_timing = |timing: &Timing| {
            let mut buckets = timing.gaps.iter().chain(&timing.early_starts);
            is_count(self.queries)
                && is_count(self.connections)
                && buckets.all(|(seconds, count)| is_time(*seconds) && is_count(*count))
        };
        (1..=MAX_SHAPES).contains(&self.shapes.len())
            && self.shapes.iter().all(is_shape)
            && self.timing.as_ref().is_none_or(is_timing)
            && self.idle_timeout_seconds.is_none_or(is_time)
            && self.timed_out_share.is_none_or(|share| (0.0..=1.0).contains(&share))
            && self.busy_hour_factor.is_none_or(|factor| factor >= 1.0)
            && is_time(self.linger_seconds)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Spread {
    pub(crate) mean: f64,
    pub(crate) p50: f64,
    pub(crate) p90: f64,
    pub(crate) p99: f64,
    pub(crate) max: f64,
}

/// Connections that carried about as many queries, in about as long.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Shape {
    pub(crate) queries: u64,
    /// The time from the first query to the last.
    pub(crate) seconds: f64,
    pub(crate) connections: u64,
}

impl Shape {
    /// The mean seconds between two queries, if there are two.
    pub(crate) fn mean_gap(&self) -> Option<f64> {
        (self.queries > 1).then(|| self.seconds / (self.queries - 1) as f64)
    }
}

/// What is known from the time of each query. A histogram is a list of seconds, each with the
/// number of values that are just that long or a little shorter.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Timing {
    /// The time from the log's first query to its last.
    pub(crate) log_seconds: f64,
    /// The number of different addresses.
    pub(crate) clients: u64,
    /// The times between one query and the next on the same connection.
    pub(crate) gaps: Vec<(f64, u64)>,
    /// How far into the log its first connections appear. These may have been open before it began.
    pub(crate) early_starts: Vec<(f64, u64)>,
}

const MAX_SECONDS: f64 = 1e8;
const MAX_COUNT: u64 = 1 << 40;
const MAX_SHAPES: usize = 1 << 20;
