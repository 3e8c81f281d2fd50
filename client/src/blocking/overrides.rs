//! What the user has allowed, blocked or added by a command. It is stored in the state folder.

use std::fmt;
use std::time::Duration;

use oblique_service::{Deadline, Rule, Rules, TooManyRules};
use oblique_wire::Name;
use serde::{Deserialize, Serialize};

use super::added::AddedLists;
use crate::devices::{Device, DeviceName};

pub(crate) struct Overrides {
    pauses: Rules<Scope>,
    allowed: Rules<(Name, Scope)>,
    blocked: Rules<Name>,
    pub(crate) lists: AddedLists,
}

/// The same, as they are stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OverrideRules {
    pub(crate) pause: Vec<Rule<Scope>>,
    pub(crate) allowed: Vec<Rule<(Name, Scope)>>,
    pub(crate) blocked: Vec<Rule<Name>>,
    /// Their URLs.
    pub(crate) lists: Vec<String>,
}

/// Whom a pause or an allowance is for.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, clap::Args, Serialize, Deserialize,
)]
#[serde(default)]
pub struct Scope {
    /// Only for the device with this IP or MAC address
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) client: Option<DeviceName>,
    /// Only for this group, whose own lists are then lifted too
    #[arg(long, value_name = "NAME")]
    pub(crate) group: Option<String>,
}

/// Who asks, and whose block is in question.
#[derive(Clone, Copy)]
pub(crate) struct Asker<'a> {
    pub(crate) device: Device,
    pub(crate) group: Option<&'a str>,
    /// The block is from the group's own lists, which yield only to a rule that names the group.
    pub(crate) is_groups_block: bool,
}

/// What has switched a block off, and for how much longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lift {
    Pause(Duration),
    /// `None` if it has no end.
    Allowance(Option<Duration>),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TooMany {
    #[error("{MAX_NAMES} names are allowed already; put lasting ones in `allow-lists`")]
    Allowed,
    #[error("{MAX_NAMES} names are blocked already; put more in `block-lists`")]
    Blocked,
    #[error("there are {MAX_PAUSES} pauses already")]
    Pauses,
}

impl Overrides {
    /// Returns all that is in force, in a steady order.
    pub(crate) fn rules(&self) -> OverrideRules {
        let mut rules = OverrideRules {
            pause: self.pauses.list(),
            allowed: self.allowed.list(),
            blocked: self.blocked.list(),
            lists: self.lists.urls(),
        };
        rules.pause.sort_by(|a, b| a.key.cmp(&b.key));
        rules.allowed.sort_by(|a, b| a.key.0.canonical_cmp(&b.key.0).then(a.key.1.cmp(&b.key.1)));
        rules.blocked.sort_by(|a, b| a.key.canonical_cmp(&b.key));
        rules
    }

    /// Takes back all but the lists, which the stub must subscribe to.
    pub(crate) fn restore(&self, rules: &OverrideRules) -> Result<(), TooManyRules> {
        self.pauses.add(rules.pause.clone())?;
        self.allowed.add(rules.allowed.clone())?;
        self.blocked.add(rules.blocked.clone())
    }

    /// Stops blocking. A duration of zero resumes it.
    pub(crate) fn pause(&self, scope: Scope, duration: Duration) -> Result<(), TooMany> {
        self.pauses.add([Rule::lasting(scope, (), duration)]).map_err(|_| TooMany::Pauses)
    }

    /// Returns what is left of the pause for everyone.
    pub(crate) fn paused_for(&self) -> Option<Duration> {
        self.pauses.get(&Scope::default())?.time_left()
    }

    /// Allows a name and all below it, for good if there is no duration. Zero takes that back.
    pub(crate) fn allow(
        &self,
        name: Name,
        scope: Scope,
        duration: Option<Duration>,
    ) -> Result<(), TooMany> {
        let replaces_block = duration.is_none() && scope == Scope::default();
        let rule =
            Rule { key: (name.clone(), scope), value: (), end: duration.map(Deadline::after) };
        self.allowed.add([rule]).map_err(|_| TooMany::Allowed)?;
        if replaces_block {
            self.blocked.remove(&name);
        }
        Ok(())
    }

    /// Blocks a name and all below it, in place of its allowance for everyone.
    pub(crate) fn block(&self, name: Name) -> Result<(), TooMany> {
        let rule = Rule { key: name.clone(), value: (), end: None };
        self.blocked.add([rule]).map_err(|_| TooMany::Blocked)?;
        self.allowed.remove(&(name, Scope::default()));
        Ok(())
    }

    /// Returns whether there was such a block.
    pub(crate) fn unblock(&self, name: &Name) -> bool {
        self.blocked.remove(name)
    }

    /// Returns the closest name at or above `name` that the user has blocked.
    pub(crate) fn block_of(&self, name: &Name) -> Option<Name> {
        if self.blocked.is_empty() {
            return None;
        }
        name.suffixes().find_map(|zone| Some(self.blocked.get(zone)?.key))
    }

    /// Returns what lifts a block for `asker`: a pause, or an allowance for one of `zones`.
    pub(crate) fn lift(
        &self,
        asker: Asker<'_>,
        mut zones: impl Iterator<Item = Name>,
    ) -> Option<Lift> {
        if self.pauses.is_empty() && self.allowed.is_empty() {
            return None;
        }
        let groups =
            asker.group.map(Some).into_iter().chain((!asker.is_groups_block).then_some(None));
        let scopes: Vec<Scope> = groups
            .flat_map(|group| {
                let clients = asker.device.names().map(Some).chain([None]);
                clients.map(move |client| Scope { client, group: group.map(Into::into) })
            })
            .collect();
        let allowance = zones.find_map(|zone| {
            scopes.iter().find_map(|scope| self.allowed.get(&(zone.clone(), scope.clone())))
        });
        allowance.map(|rule| Lift::Allowance(rule.time_left())).or_else(|| {
            scopes.iter().find_map(|scope| self.pauses.get(scope)?.time_left()).map(Lift::Pause)
        })
    }
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            pauses: Rules::new(MAX_PAUSES),
            allowed: Rules::new(MAX_NAMES),
            blocked: Rules::new(MAX_NAMES),
            lists: AddedLists::default(),
        }
    }
}

impl Scope {
    pub(crate) fn names_a_mac(&self) -> bool {
        matches!(self.client, Some(DeviceName::Mac(_)))
    }
}

/// Shows the end of a sentence, which is empty for everyone.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(client) = self.client {
            write!(f, " on {client}")?;
        }
        self.group.iter().try_for_each(|group| write!(f, " in the group {group}"))
    }
}

const MAX_NAMES: usize = 256;
const MAX_PAUSES: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn at_most_256_names_are_allowed_at_once_and_each_ends_on_time() {
        let overrides = Overrides::default();
        let name = |number: usize| format!("n{number}.test").parse::<Name>().unwrap();
        let minute = Duration::from_secs(60);
        let allow = |number| overrides.allow(name(number), Scope::default(), Some(minute));
        assert_eq!((0..300).filter(|number| allow(*number).is_ok()).count(), 256);
        overrides.pause(Scope::default(), minute).unwrap();

        let device = Device { address: Some([10, 0, 0, 1].into()), mac: None };
        let asker = Asker { device, group: None, is_groups_block: false };
        let lifts = || [0, 299].map(|number| overrides.lift(asker, name(number).ancestors()));
        let second = Duration::from_secs(1);
        tokio::time::advance(minute - second).await;
        assert_eq!(lifts(), [Some(Lift::Allowance(Some(second))), Some(Lift::Pause(second))]);
        tokio::time::advance(second).await;
        assert_eq!(lifts(), [None; 2]);
        assert!(allow(300).is_ok());
    }

    #[tokio::test]
    async fn at_most_256_names_are_blocked_and_64_pauses_run_at_once() {
        let overrides = Overrides::default();
        let block =
            |number: &u16| overrides.block(format!("n{number}.test").parse().unwrap()).is_ok();
        let pause = |host: &u8| {
            let scope =
                Scope { client: Some(DeviceName::Address([10, 0, 0, *host].into())), group: None };
            overrides.pause(scope, Duration::from_secs(600)).is_ok()
        };
        assert_eq!(((0..300).filter(block).count(), (0..99).filter(pause).count()), (256, 64));
    }
}
