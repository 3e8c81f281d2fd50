//! dnsmasq's `address=/NAME/.../VALUE`, `local=` and `server=` lines.

use super::{SkipReason, names};
use crate::Scope;
use crate::rule::{Action, Pattern, Rule};

/// Returns `None` if the line is not dnsmasq's.
pub(super) fn parse(line: &str) -> Option<Result<Vec<Rule>, SkipReason>> {
    let (option, rest) = line.split_once("=/")?;
    let (domains, value) = rest.rsplit_once('/')?;
    let action = match (option.trim().to_ascii_lowercase().as_str(), value) {
        ("address" | "local" | "server", "") | ("address", "#") => Ok(Action::Block),
        // `#` stands for the usual upstream.
        ("local" | "server", "#") => Ok(Action::Allow),
        ("local" | "server", _) => Err(SkipReason::Unsupported("forwarding from a list")),
        ("address", address) => {
            address.parse().map(Action::for_address).map_err(|_| SkipReason::UnknownSyntax)
        }
        _ => return None,
    };
    Some(
        action.and_then(|action| {
            domains.split('/').map(|domain| rule(domain, action.clone())).collect()
        }),
    )
}

fn rule(domain: &str, action: Action) -> Result<Rule, SkipReason> {
    let (name, scope) = match domain.strip_prefix("*.") {
        Some(parent) => (parent, Scope::Below),
        None => (domain.trim_start_matches('.'), Scope::Subtree),
    };
    Ok(Rule::new(Pattern::Name(names::parse(name)?, scope), action))
}
