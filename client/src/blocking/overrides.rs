//! What the user has unblocked for a while. It outlives a reload, and not a restart.

use std::time::Duration;

use oblique_service::{Rule, Rules, TooManyRules};
use oblique_wire::Name;
use serde::{Deserialize, Serialize};

pub(crate) struct Overrides {
    pause: Rules<()>,
    allowed: Rules<Name>,
}

/// The same, as they are stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OverrideRules {
    pause: Vec<Rule<()>>,
    allowed: Vec<Rule<Name>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{MAX_ALLOWED} names are allowed already; put lasting ones in `allow-lists`")]
pub(crate) struct TooManyAllowed;

impl Overrides {
    pub(crate) fn rules(&self) -> OverrideRules {
        OverrideRules { pause: self.pause.list(), allowed: self.allowed.list() }
    }

    pub(crate) fn restore(&self, rules: OverrideRules) -> Result<(), TooManyRules> {
        self.pause.add(rules.pause)?;
        self.allowed.add(rules.allowed)
    }

    /// Stops all blocking. A duration of zero resumes it.
    pub(crate) fn pause(&self, duration: Duration) {
        // There is one key, so there is always room.
        let _ = self.pause.add([Rule::lasting((), (), duration)]);
    }

    pub(crate) fn paused_for(&self) -> Option<Duration> {
        self.pause.get(&())?.end?.remaining()
    }

    /// Allows a name and all below it. A duration of zero takes that back.
    pub(crate) fn allow(&self, name: Name, duration: Duration) -> Result<(), TooManyAllowed> {
        self.allowed.add([Rule::lasting(name, (), duration)]).map_err(|_| TooManyAllowed)
    }

    pub(crate) fn allowed(&self) -> Vec<(Name, Duration)> {
        let mut rules = self.allowed.list();
        rules.sort_by(|a, b| a.key.canonical_cmp(&b.key));
        rules.into_iter().filter_map(|rule| Some((rule.key, rule.end?.remaining()?))).collect()
    }

    pub(crate) fn allowed_for(&self, name: &Name) -> Option<Duration> {
        name.suffixes().filter_map(|zone| self.allowed.get(zone)?.end?.remaining()).max()
    }
}

impl Default for Overrides {
    fn default() -> Self {
        Self { pause: Rules::new(1), allowed: Rules::new(MAX_ALLOWED) }
    }
}

const MAX_ALLOWED: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn at_most_256_names_are_allowed_at_once_and_each_ends_on_time() {
        let overrides = Overrides::default();
        let name = |number: usize| format!("n{number}.test").parse::<Name>().unwrap();
        let minute = Duration::from_secs(60);
        let taken = (0..300).filter(|number| overrides.allow(name(*number), minute).is_ok());
        assert_eq!(taken.count(), 256);
        overrides.pause(minute);

        tokio::time::advance(minute - Duration::from_secs(1)).await;
        let below = name(0).child(b"www").unwrap();
        assert_eq!(
            [overrides.allowed_for(&below), overrides.paused_for()],
            [Some(Duration::from_secs(1)); 2]
        );
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!([overrides.allowed_for(&below), overrides.paused_for()], [None; 2]);
        assert!(overrides.allow(name(300), minute).is_ok());
    }
}
