//! How an operator answers an abuse complaint: by seeing which hosts clients name, and denying one.

use std::collections::HashSet;
use std::str::FromStr;
use std::time::Duration;

use oblique_service::{Rules, Sampler};
use oblique_upstream::Host;
use serde::{Deserialize, Deserializer, Serialize};

/// What the operator's commands have ordered. It outlives a reload.
pub(crate) struct Oversight {
    /// By the text of each [`Host`].
    pub(crate) denied: Rules<String>,
    sampler: Sampler<String, TargetCount, 10_000>,
}

/// A host under `targets.deny`, in its one spelling. A name covers those below it, and any port.
#[derive(Clone, Debug)]
pub(crate) struct DeniedHost(pub(crate) String);

/// The requests for one host during a sample.
#[derive(Default, Serialize)]
pub(crate) struct TargetCount {
    /// `None` stands for all those that the sample had no room for.
    pub(crate) target: Option<String>,
    pub(crate) requests: u64,
    /// How many of them were for a denied host.
    pub(crate) denied: u64,
}

impl Oversight {
    pub(crate) const MAX_DENIED: usize = 10_000;

    pub(super) fn new() -> Self {
        Self { denied: Rules::new(Self::MAX_DENIED), sampler: Sampler::default() }
    }

    /// Counts a request for `host`, and returns whether a command or the config denies it.
    pub(super) fn denies(&self, host: &Host, configured: &HashSet<String>) -> bool {
        let is_denied = !(configured.is_empty() && self.denied.is_empty()) && {
            let text = host.to_string();
            let is_listed =
                |host: &str| configured.contains(host) || self.denied.get(host).is_some();
            let mut parents = text.match_indices('.').map(|(dot, _)| &text[dot + 1..]);
            is_listed(&text) || matches!(host, Host::Name(_)) && parents.any(is_listed)
        };
        self.sampler.count(
            || host.to_string(),
            |count| {
                count.requests += 1;
                count.denied += u64::from(is_denied);
            },
        );
        is_denied
    }

    /// Counts for `duration`, and returns the busiest host first, unless a sample is being taken.
    pub(crate) async fn sample(&self, duration: Duration) -> Option<Vec<TargetCount>> {
        let counts = self.sampler.sample(duration).await?.into_iter();
        let mut counts: Vec<_> =
            counts.map(|(target, count)| TargetCount { target, ..count }).collect();
        counts.sort_by_key(|count| std::cmp::Reverse(count.requests));
        Some(counts)
    }
}

impl FromStr for DeniedHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let host = text.trim().trim_start_matches("*.").parse::<Host>();
        let wrong =
            |_| format!("{text:?} is not a host's name or address; give no scheme, port or path");
        host.map(|host| Self(host.to_string())).map_err(wrong)
    }
}

impl<'de> Deserialize<'de> for DeniedHost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

#[cfg(test)]
mod tests {
    use oblique_service::Rule;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn commands_deny_and_count_at_most_10000_hosts() {
        let oversight = Oversight::new();
        let host = |number| format!("h{number}.test");
        let rule = |number| Rule::lasting(host(number), (), Duration::from_secs(60));
        assert!(oversight.denied.add((0..10_000).map(rule)).is_ok());
        assert!(oversight.denied.add([rule(10_000)]).is_err());

        let is_denied =
            |number: &u32| oversight.denies(&Host::Name(host(*number)), &HashSet::new());
        let asking = async { (0..10_005).filter(is_denied).count() };
        let (counts, denied) =
            tokio::join!(biased; oversight.sample(Duration::from_secs(1)), asking);
        let others = &counts.unwrap()[0];
        assert_eq!((denied, &others.target, others.requests), (10_000, &None, 5));
    }
}
