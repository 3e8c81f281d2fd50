//! Finds a log's busiest hour.

use std::collections::BTreeMap;

/// The queries in each minute since 1970.
#[derive(Default)]
pub(super) struct Minutes(BTreeMap<u64, u64>);

impl Minutes {
    pub(super) fn add(&mut self, unix_seconds: u64, queries: u64) {
        *self.0.entry(unix_seconds / 60).or_default() += queries;
    }

    /// Returns the rate of the busiest 60 minutes over the mean rate, if the log is any longer.
    pub(super) fn busy_hour_factor(&self) -> Option<f64> {
        let (first, last) = (self.0.first_key_value()?.0, self.0.last_key_value()?.0);
        let hours = (last - first) as f64 / 60.0;
        let in_hour_from =
            |&start: &u64| self.0.range(start..start + 60).map(|(_, queries)| queries).sum::<u64>();
        let busiest = self.0.keys().map(in_hour_from).max()?;
        let mean = self.0.values().sum::<u64>() as f64 / hours;
        (hours > 1.0).then(|| (busiest as f64 / mean).max(1.0))
    }
}
