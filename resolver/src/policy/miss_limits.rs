use std::collections::HashMap;
use std::time::Duration;

use oblique_net::Bucket;
use oblique_service::{Rule, Rules};
use oblique_wire::Name;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{ControlError, MAX_TEMPORARY};
use crate::lookup::LookupError;
use crate::metrics::METRICS;

/// Caps how many cache misses a second are looked up in some zones, as in a flood of random names.
pub(crate) struct MissLimits {
    configured: HashMap<Name, u32>,
    /// These come from the operator's commands, and override the configured ones.
    temporary: Rules<Name, u32>,
    buckets: Mutex<HashMap<Name, Bucket>>,
}

/// A zone's limit, as it is listed.
#[derive(Clone, Debug)]
pub struct MissLimit {
    /// It covers this name and all below it.
    pub zone: Name,
    /// How many lookups a second are allowed.
    pub per_second: u32,
    /// `None` for a limit from the settings.
    pub time_left: Option<Duration>,
}

impl MissLimits {
    pub(crate) fn new(configured: &[(Name, u32)]) -> Self {
        let configured = configured.iter().cloned().collect();
        Self { configured, temporary: Rules::new(MAX_TEMPORARY), buckets: Mutex::default() }
    }

    /// Charges one lookup of `name` to the closest zone that has a limit.
    pub(crate) fn admit(&self, name: &Name) -> Result<(), LookupError> {
        if self.configured.is_empty() && self.temporary.is_empty() {
            return Ok(());
        }
        let closest = name.ancestors().find_map(|zone| Some((self.rate(&zone)?, zone)));
        let Some((rate, zone)) = closest else { return Ok(()) };
        let (now, mut buckets) = (Instant::now(), self.buckets.lock());
        let bucket = buckets.entry(zone.clone()).or_insert_with(|| Bucket::for_rate(rate, now));
        if bucket.at_rate(rate).take(now) {
            return Ok(());
        }
        METRICS.limited_lookups.inc();
        Err(LookupError::OverLimit(zone))
    }

    pub(crate) fn add(&self, rule: Rule<Name, u32>) -> Result<(), ControlError> {
        self.buckets.lock().retain(|zone, _| *zone != rule.key && self.rate(zone).is_some());
        self.temporary.add([rule]).map_err(|_| ControlError::TooMany)
    }

    pub(crate) fn remove(&self, zone: &Name) -> Result<(), ControlError> {
        match self.temporary.remove(zone) {
            true => Ok(()),
            false if self.configured.contains_key(zone) => Err(ControlError::Configured),
            false => Err(ControlError::NotListed),
        }
    }

    /// The limits that the operator has added.
    pub(crate) fn rules(&self) -> Vec<Rule<Name, u32>> {
        self.temporary.list()
    }

    /// The limits that are in force.
    pub(crate) fn list(&self) -> Vec<MissLimit> {
        let configured =
            self.configured.iter().filter(|(zone, _)| self.temporary.get(*zone).is_none());
        let all =
            configured.map(|(zone, rate)| Rule { key: zone.clone(), value: *rate, end: None });
        let describe = |rule: Rule<Name, u32>| MissLimit {
            time_left: rule.time_left(),
            zone: rule.key,
            per_second: rule.value,
        };
        let mut list: Vec<_> = all.chain(self.temporary.list()).map(describe).collect();
        list.sort_by(|a, b| a.zone.canonical_cmp(&b.zone));
        list
    }

    fn rate(&self, zone: &Name) -> Option<u32> {
        let temporary = self.temporary.get(zone).map(|rule| rule.value);
        temporary.or_else(|| self.configured.get(zone).copied())
    }
}

impl Default for MissLimits {
    fn default() -> Self {
        Self::new(&[])
    }
}
