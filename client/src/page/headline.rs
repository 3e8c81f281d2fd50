//! What the top of the page says about DNS, and the evidence for it.

use std::time::Duration;

use super::exits::Exit;
use crate::control::status::{Condition, Snapshot, counted, roughly};
use crate::stub::Lookups;

pub(super) struct Headline {
    /// The style's class: `good`, `weak` or `bad`.
    pub(super) class: &'static str,
    pub(super) title: &'static str,
    pub(super) detail: String,
    pub(super) evidence: String,
}

impl Headline {
    pub(super) fn of(state: &Snapshot, lookups: Option<Lookups>, exits: &[Exit]) -> Self {
        let (class, title, detail) = match &state.condition {
            Condition::Portal(left) => {
                let left = roughly(left.as_secs());
                let detail = format!(
                    "Names go unencrypted to this network's resolver for {left} more, or until a route works."
                );
                ("weak", "Logging in to a network", detail)
            }
            Condition::Fallback(cause) => {
                ("weak", "DNS is not encrypted", format!("The fallback is on, as {cause}."))
            }
            Condition::Down(cause) => {
                ("bad", "DNS is down", format!("The stub says that {cause}."))
            }
            Condition::Working if lookups.is_some_and(Lookups::are_failing) => {
                let advice = "Ask about a failing name below, or run oblique doctor.";
                ("bad", "Lookups are failing", advice.into())
            }
            Condition::Working if state.answered.is_none() => {
                ("weak", "DNS has not answered yet", "The stub is still connecting.".into())
            }
            Condition::Working => {
                let detail = if exits.iter().any(|exit| exit.is_plain) {
                    "Queries leave this machine encrypted, but for those named under Who sees what."
                } else {
                    "Queries leave this machine encrypted."
                };
                let is_linkable = state.shares_operator && state.via.is_none();
                (if is_linkable { "weak" } else { "good" }, "DNS works", detail.into())
            }
        };
        Self { class, title, detail, evidence: evidence(lookups, state.answered) }
    }
}

fn evidence(lookups: Option<Lookups>, answered: Option<Duration>) -> String {
    let ago = |age: Duration| format!("{} ago", roughly(age.as_secs()));
    let route = answered.map_or("No route has answered yet.".into(), |age| {
        format!("A route last answered {}.", ago(age))
    });
    let Some(Lookups { total, failed, age, .. }) = lookups else {
        return format!("No name has been looked up lately. {route}");
    };
    let total = counted(total as u64, "lookup");
    format!("{failed} of the last {total} failed, and the latest was {}. {route}", ago(age))
}
