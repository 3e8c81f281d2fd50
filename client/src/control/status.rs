//! The stub's state, for `ctl status`, `/readyz` and the status page. It holds no query name.

use std::time::Duration;

use oblique_blocklist::Purpose;
use oblique_service::{Status, how_long};
use serde::Serialize;

use crate::blocking::LoadedList;
use crate::routes::Route;
use crate::stub::Stub;

pub(crate) struct Snapshot {
    pub(crate) condition: Condition,
    pub(crate) routes: Vec<RouteState>,
    pub(crate) via: Option<String>,
    pub(crate) operators: String,
    pub(crate) shares_operator: bool,
    /// How long ago a route last answered.
    pub(crate) answered: Option<Duration>,
    pub(crate) lists: Vec<ListState>,
    pub(crate) paused_for: Option<Duration>,
}

/// Whether DNS works, and how.
pub(crate) enum Condition {
    Working,
    /// Names go to the network's resolver for this much longer.
    Portal(Duration),
    /// No route works for this reason, and names leave unencrypted.
    Fallback(String),
    /// No route works for this reason.
    Down(String),
}

#[derive(Serialize)]
pub(crate) struct RouteState {
    #[serde(skip)]
    label: String,
    /// It is absent for a server that is asked directly.
    pub(crate) proxy: Option<String>,
    pub(crate) server: String,
    pub(crate) up: bool,
    pub(crate) latency_ms: Option<u128>,
    /// Why the target's key is trusted.
    pub(crate) key: Option<&'static str>,
    pub(crate) error: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct ListState {
    pub(crate) name: String,
    pub(crate) allows: bool,
    /// A command has added it, and not the config.
    pub(crate) added: bool,
    pub(crate) rules: usize,
    pub(crate) skipped: usize,
    /// It is absent while there is no copy of the list.
    pub(crate) age_seconds: Option<u64>,
    pub(crate) error: Option<String>,
}

impl Snapshot {
    pub(crate) fn of(stub: &Stub) -> Self {
        let live = stub.live();
        let mut routes: Vec<_> =
            live.routes.all().iter().map(|route| RouteState::of(route)).collect();
        routes.sort_by_key(|route| (!route.up, route.latency_ms.unwrap_or(u128::MAX)));
        let outage = match routes.first() {
            Some(best) if best.up => None,
            Some(best) => {
                Some(format!("no route works: {}", best.error.as_deref().unwrap_or_default()))
            }
            None => Some(format!("there is no route: {}", live.routes.why_none())),
        };
        let condition = match (stub.portal.remaining(), outage) {
            (Some(left), _) => Condition::Portal(left),
            (None, Some(cause)) if live.config.plain.fallback => Condition::Fallback(cause),
            (None, Some(cause)) => Condition::Down(cause),
            (None, None) => Condition::Working,
        };
        Self {
            condition,
            routes,
            via: live.config.via.as_ref().map(ToString::to_string),
            operators: live.routes.describe_operators(),
            shares_operator: live.routes.shares_operator(),
            answered: live.routes.answered(),
            lists: ListState::of_all(stub),
            paused_for: stub.overrides.paused_for(),
        }
    }

    pub(crate) fn report(&self, status: &mut Status) {
        for route in &self.routes {
            status.push("routes", format_args!("{}: {}", route.label, route.describe()), route);
        }
        if let Some(via) = &self.via {
            let text = format_args!("{via}, which sees this machine's address; the routes do not");
            status.set("via", text, via);
        }
        status.set("operators", &self.operators, &self.operators);
        for list in &self.lists {
            let text = format!("{}: {}", list.name, list.describe());
            status.push("lists", text, list);
            if let Some(error) = &list.error {
                status.warn(format_args!("the list {}: {error}", list.name));
            }
        }
        if let Some(left) = self.paused_for {
            status.warn(format_args!("blocking is paused {}", how_long(Some(left))));
        }
        match &self.condition {
            Condition::Working => {}
            Condition::Portal(left) => status.warn(format_args!(
                "for a captive portal, names leave unencrypted {}",
                how_long(Some(*left))
            )),
            Condition::Fallback(cause) => {
                status.warn(format_args!("names leave unencrypted, as {cause}"))
            }
            Condition::Down(cause) => status.not_ready(cause),
        }
    }
}

impl RouteState {
    fn of(route: &Route) -> Self {
        let health = route.health();
        let first_hop = route.connector().url().authority();
        let oblivious = route.oblivious();
        Self {
            label: route.label().to_owned(),
            proxy: oblivious.map(|_| first_hop.clone()),
            server: oblivious.map_or(first_hop, |route| route.path().target().authority()),
            up: !health.is_down(),
            latency_ms: health.latency().map(|latency| latency.as_millis()),
            key: oblivious.and_then(|route| route.key_basis()).map(|basis| basis.name()),
            error: route.last_failure().filter(|_| health.is_down()),
        }
    }

    pub(crate) fn describe(&self) -> String {
        if let Some(error) = &self.error {
            return format!("down, {error}");
        }
        let mut text = "up".to_owned();
        if let Some(latency) = self.latency_ms {
            text += &format!(", {latency} ms");
        }
        if let Some(basis) = self.key {
            text += &format!(", {basis} key");
        }
        text
    }
}

impl ListState {
    fn of_all(stub: &Stub) -> Vec<Self> {
        let (live, added) = (stub.live(), stub.overrides.lists.group());
        let configured = live.blocking.lists().iter().map(|list| Self::of(list, false));
        configured.chain(added.lists().map(|list| Self::of(list, true))).collect()
    }

    fn of(list: &LoadedList, added: bool) -> Self {
        let contents = list.contents();
        Self {
            name: list.source.to_string(),
            allows: list.purpose == Purpose::Allow,
            added,
            rules: contents.rules.len(),
            skipped: contents.skipped,
            age_seconds: contents.modified.map(|time| time.elapsed().unwrap_or_default().as_secs()),
            error: list.problem(),
        }
    }

    pub(crate) fn describe(&self) -> String {
        let Some(age) = self.age_seconds else { return "no copy yet".into() };
        let rules = counted(self.rules as u64, "rule");
        match self.skipped as u64 {
            0 => format!("{rules}, {} old", roughly(age)),
            skipped => {
                format!("{rules}, {} skipped, {} old", counted(skipped, "line"), roughly(age))
            }
        }
    }
}

/// Gives a duration in its largest unit, and the next one where that matters.
pub(crate) fn roughly(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];
    let place = units.iter().position(|(length, _)| seconds >= *length).unwrap_or(3);
    let (length, unit) = units[place];
    let whole = counted(seconds / length, unit);
    match units.get(place + 1) {
        Some(&(next, unit)) if seconds / length < 10 && seconds % length >= next => {
            format!("{whole} {}", counted(seconds % length / next, unit))
        }
        _ => whole,
    }
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    oblique_service::counted(grouped(count), noun)
}

/// Writes a number with commas between its thousands.
pub(crate) fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
