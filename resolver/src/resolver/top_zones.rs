//! Counts questions by zone, only while an operator asks for that. It never sees a client.

use std::time::Duration;

use oblique_service::Sampler;
use oblique_wire::{Name, Rcode};
use serde::Serialize;

use crate::error::ControlError;
use crate::public_suffix::registrable_domain;

#[derive(Default)]
pub(super) struct ZoneSampler(Sampler<Name, ZoneCount, 10_000>);

/// The questions under one registrable domain, such as `example.co.uk`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ZoneCount {
    /// `None` stands for all the zones that came when the table was full.
    pub zone: Option<Name>,
    /// How many were asked.
    pub queries: u64,
    /// How many of them missed the cache.
    pub misses: u64,
    /// How many got NXDOMAIN.
    pub nxdomain: u64,
    /// How many got SERVFAIL or REFUSED.
    pub failures: u64,
}

impl ZoneSampler {
    pub(super) fn count(&self, name: &Name, update: impl FnOnce(&mut ZoneCount)) {
        self.0.count(|| registrable_domain(name), update);
    }

    /// Counts for `duration`, and returns the zones with the most queries first.
    pub(super) async fn sample(&self, duration: Duration) -> Result<Vec<ZoneCount>, ControlError> {
        let counts = self.0.sample(duration).await.ok_or(ControlError::AlreadySampling)?;
        let mut zones: Vec<_> =
            counts.into_iter().map(|(zone, count)| ZoneCount { zone, ..count }).collect();
        zones.sort_by_key(|count| std::cmp::Reverse(count.queries));
        Ok(zones)
    }
}

impl ZoneCount {
    pub(super) fn add_rcode(&mut self, rcode: Rcode) {
        self.nxdomain += u64::from(rcode == Rcode::NXDOMAIN);
        self.failures += u64::from(!rcode.is_conclusive());
    }
}
