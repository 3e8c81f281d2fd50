//! The commands that allow, block, pause and add lists.

use std::sync::Arc;
use std::time::Duration;

use oblique_daemon::ctl::Reply;
use oblique_resolver_ctl::{BlockTable, parse_zone, without_dot};
use oblique_service::{Failure, Span};
use oblique_wire::Name;
use serde::Serialize;

use crate::blocking::{Overrides, Scope};
use crate::stub::Stub;

/// With no duration, it lasts until it is taken back.
pub(super) fn allow(
    stub: &Stub,
    name: &str,
    scope: Scope,
    duration: Option<Duration>,
) -> Result<Reply, Failure> {
    let name = parse_zone(name, "to allow every name, use pause")?;
    let scope = checked(stub, scope, duration)?;
    stub.overrides.allow(name.clone(), scope.clone(), duration)?;
    let name = without_dot(&name);
    let text = match duration {
        Some(duration) if duration.is_zero() => format!("the lists apply to {name} again{scope}"),
        Some(duration) => {
            format!("{name} and the names below it are allowed for {}{scope}", Span(duration))
        }
        None => format!("{name} and the names below it are always allowed{scope}"),
    };
    Ok(Reply::new(text, Allowed { name, seconds: duration.map(|duration| duration.as_secs()) }))
}

impl BlockTable for Overrides {
    fn add(&self, name: Name) -> Result<(), Failure> {
        Ok(self.block(name)?)
    }

    fn remove(&self, name: &Name) -> bool {
        self.unblock(name)
    }

    fn names(&self) -> Vec<Name> {
        self.rules().blocked.into_iter().map(|rule| rule.key).collect()
    }
}

pub(super) fn pause(stub: &Stub, scope: Scope, duration: Duration) -> Result<Reply, Failure> {
    let scope = checked(stub, scope, Some(duration))?;
    stub.overrides.pause(scope.clone(), duration)?;
    let text = if duration.is_zero() {
        "blocking is on".to_owned()
    } else {
        format!("blocking is paused for {}", Span(duration))
    };
    // A device's address stays out of the log.
    tracing::info!(for_everyone = scope == Scope::default(), "{text}");
    Ok(Reply::new(format!("{text}{scope}"), Paused { seconds: duration.as_secs() }))
}

pub(super) fn subscribe(stub: &Arc<Stub>, url: &str, undoes: bool) -> Result<Reply, Failure> {
    let text = if undoes {
        stub.overrides.lists.remove(url.trim())?;
        "the list is removed"
    } else {
        stub.add_list(url.trim())?;
        "the list is added, and applies once it has been downloaded"
    };
    Ok(Reply::new(text, Subscribed { subscribed: !undoes }))
}

/// A rule for a group that the config has lost can still be taken back.
fn checked(stub: &Stub, scope: Scope, duration: Option<Duration>) -> Result<Scope, Failure> {
    if let Some(group) = &scope.group
        && duration != Some(Duration::ZERO)
        && !stub.live().config.group.iter().any(|table| table.name == *group)
    {
        return Err(Failure::new(format_args!("there is no group {group:?}")));
    }
    if scope.names_a_mac() {
        stub.neighbours.start()?;
    }
    Ok(scope)
}

#[derive(Serialize)]
struct Allowed {
    name: String,
    seconds: Option<u64>,
}

#[derive(Serialize)]
struct Paused {
    seconds: u64,
}

#[derive(Serialize)]
struct Subscribed {
    subscribed: bool,
}
