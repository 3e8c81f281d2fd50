//! The servers that get names past the routes, for the page's "Who sees what".

use std::fmt::Display;

use crate::config::PrivateNamePolicy;
use crate::control::status::Condition;
use crate::control::without_dot;
use crate::live::Live;
use crate::plain::Reason;

pub(super) struct Exit {
    pub(super) servers: String,
    /// Which names they get.
    pub(super) names: String,
    pub(super) is_plain: bool,
}

pub(super) fn exits(live: &Live, condition: &Condition) -> Vec<Exit> {
    let config = &live.config;
    let plain = |reason, names: &str| {
        let servers = live.plain.servers_for(reason);
        let exit = Exit { servers: listed(servers.iter()), names: names.into(), is_plain: true };
        (!servers.is_empty()).then_some(exit)
    };
    let mut exits = Vec::new();
    exits.extend(match condition {
        Condition::Portal(_) => plain(Reason::Portal, "every name, while you log in"),
        Condition::Fallback(_) => plain(Reason::Fallback, "every name, while no route works"),
        Condition::Working | Condition::Down(_) => None,
    });
    if !config.plain.bypass.is_empty() {
        let zones = listed(config.plain.bypass.iter().map(without_dot));
        exits.extend(plain(Reason::Bypass, &format!("the names under {zones}")));
    }
    if config.via.is_none()
        && !config.plain.time_servers.is_empty()
        && live.routes.are_all_down_for_dates()
    {
        let zones = listed(config.plain.time_servers.iter().map(without_dot));
        let names = format!("the names of time servers, while the clock is wrong: {zones}");
        exits.extend(plain(Reason::Clock, &names));
    }
    if config.private_names == PrivateNamePolicy::Network {
        exits.extend(plain(Reason::Private, "the private names of devices"));
    }

    // A config may have thousands of rules, but few forwarders.
    let mut zones_by_forwarder = std::collections::BTreeMap::<_, Vec<_>>::new();
    for rule in &config.rule {
        for url in &rule.forward {
            // A path may hold a token.
            let server = format!("{}://{}", url.scheme, url.authority());
            let key = (server, !url.scheme.is_encrypted());
            zones_by_forwarder.entry(key).or_default().push(&rule.zone);
        }
    }
    exits.extend(zones_by_forwarder.into_iter().map(|((servers, is_plain), zones)| {
        let names = format!("the names under {}", listed(zones.into_iter().map(without_dot)));
        Exit { servers, names, is_plain }
    }));
    exits
}

fn listed(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let first = items.take(MAX_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { first } else { format!("{first} and {more} more") }
}

const MAX_LISTED: usize = 5;
