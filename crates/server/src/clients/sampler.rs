//! Counts what each client does, only while an operator is asking who is heaviest.
//!
//! It never sees a query's name, and it keeps nothing once the sample has been returned.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use oblique_service::Sampler;
use serde::Serialize;

use crate::settings::Limits;

#[derive(Default)]
pub(crate) struct ClientSampler {
    sources: Sampler<IpNet, ClientSample, 65_536>,
    /// These say which prefix an address counts towards.
    limits: ArcSwap<Limits>,
}

/// What one source did during a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ClientSample {
    /// The source. `None` stands for all those that the sample had no room for.
    pub prefix: Option<IpNet>,
    /// The queries and other requests that it sent.
    pub queries: u64,
    /// The connections that it opened.
    pub connections: u64,
    /// Its queries and connections that were turned away.
    pub refused: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Query,
    Connection,
    Refusal,
}

impl ClientSampler {
    /// Counts for `duration`, and returns the sources, heaviest first. Returns `None` if another
    /// sample is being taken.
    pub(crate) async fn sample(
        &self,
        duration: Duration,
        limits: Arc<Limits>,
    ) -> Option<Vec<ClientSample>> {
        self.limits.store(limits);
        let counts = self.sources.sample(duration).await?.into_iter();
        let mut sources: Vec<_> =
            counts.map(|(prefix, count)| ClientSample { prefix, ..count }).collect();
        sources.sort_unstable_by_key(|source| {
            std::cmp::Reverse((source.queries + source.connections).max(source.refused))
        });
        Some(sources)
    }

    pub(crate) fn record(&self, address: IpAddr, event: Event) {
        let prefix = || self.limits.load().prefix_of(address);
        self.sources.count(prefix, |source| match event {
            Event::Query => source.queries += 1,
            Event::Connection => source.connections += 1,
            Event::Refusal => source.refused += 1,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_sample_is_bounded_and_then_forgotten() {
        let sampler = ClientSampler::default();
        let ask = |number| sampler.record(Ipv4Addr::from_bits(number).into(), Event::Query);
        ask(1);
        let sampling = sampler.sample(Duration::from_secs(5), Arc::default());
        let (sources, ()) = tokio::join!(biased; sampling, async { (0..70_000).for_each(ask) });
        let sources = sources.unwrap();
        assert_eq!(sources.len(), 65_536 + 1);
        assert_eq!((sources[0].prefix, sources[0].queries), (None, 70_000 - 65_536));
        assert_eq!(sources[1].queries, 1);
        assert_eq!(sampler.sample(Duration::ZERO, Arc::default()).await, Some(Vec::new()));
    }
}
