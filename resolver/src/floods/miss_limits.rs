use std::collections::HashMap;
use std::time::Duration;

use oblique_net::Requester;
use oblique_service::{Rule, Rules};
use oblique_wire::Name;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::shares::Shares;
use crate::error::{ControlError, MAX_TEMPORARY};
use crate::lookup::LookupError;
use crate::metrics::METRICS;

/// Caps how many cache misses a second are looked up in some zones, as in a flood of random names.
pub(crate) struct MissLimits {
    configured: HashMap<Name, u32>,
    /// These come from the operator's commands, and override the configured ones.
    temporary: Rules<Name, u32>,
    allowances: Mutex<HashMap<Name, Allowance>>,
}

/// What is left of one zone's limit.
struct Allowance {
    rate: u32,
    lookups: Shares,
    /// Known names have this beside the limit. It is bounded too, since a zone may have very many.
    refreshes: Shares,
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
    /// The defence against floods has set it, so it holds only for the heaviest sources.
    pub is_automatic: bool,
}

impl MissLimits {
    pub(crate) fn new(configured: &[(Name, u32)]) -> Self {
        let configured = configured.iter().cloned().collect();
        Self { configured, temporary: Rules::new(MAX_TEMPORARY), allowances: Mutex::default() }
    }

    /// Charges one lookup of `name` to the closest zone that has a limit.
    pub(super) fn charge(
        &self,
        name: &Name,
        requester: Requester,
        is_known: impl FnOnce() -> bool,
    ) -> Result<(), LookupError> {
        if self.configured.is_empty() && self.temporary.is_empty() {
            return Ok(());
        }
        let closest = name.ancestors().find_map(|zone| Some((self.rate(&zone)?, zone)));
        let Some((rate, zone)) = closest else { return Ok(()) };
        let (is_known, now, mut allowances) = (is_known(), Instant::now(), self.allowances.lock());
        let left = allowances.entry(zone.clone()).or_insert_with(|| Allowance::new(rate, now));
        if left.rate != rate {
            *left = Allowance::new(rate, now);
        }
        if is_known && left.refreshes.take(requester, now) || left.lookups.take(requester, now) {
            return Ok(());
        }
        METRICS.limited_lookups.inc();
        Err(LookupError::OverLimit(zone))
    }

    pub(crate) fn add(&self, rule: Rule<Name, u32>) -> Result<(), ControlError> {
        self.forget_ended();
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
        self.forget_ended();
        let configured =
            self.configured.iter().filter(|(zone, _)| self.temporary.get(*zone).is_none());
        let all =
            configured.map(|(zone, rate)| Rule { key: zone.clone(), value: *rate, end: None });
        let describe = |rule: Rule<Name, u32>| MissLimit {
            time_left: rule.time_left(),
            zone: rule.key,
            per_second: rule.value,
            is_automatic: false,
        };
        let mut list: Vec<_> = all.chain(self.temporary.list()).map(describe).collect();
        list.sort_by(|a, b| a.zone.canonical_cmp(&b.zone));
        list
    }

    fn forget_ended(&self) {
        self.allowances.lock().retain(|zone, _| self.rate(zone).is_some());
    }

    fn rate(&self, zone: &Name) -> Option<u32> {
        let temporary = self.temporary.get(zone).map(|rule| rule.value);
        temporary.or_else(|| self.configured.get(zone).copied())
    }
}

impl Allowance {
    fn new(rate: u32, now: Instant) -> Self {
        let shares = |factor: f64| Shares::new(factor * f64::from(rate), now);
        Self { rate, lookups: shares(1.0), refreshes: shares(REFRESHES_FOR_A_LOOKUP) }
    }
}

const REFRESHES_FOR_A_LOOKUP: f64 = 10.0;
