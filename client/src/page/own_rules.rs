//! Shows what the user has allowed, blocked and paused, with a button to undo each.

use maud::{Markup, html};

use super::view::button;
use crate::blocking::{OverrideRules, Scope};
use crate::control::status::roughly;
use crate::control::without_dot;

pub(super) fn own_rules(rules: &OverrideRules, has_buttons: bool) -> Markup {
    let undo = |action, name: &str, scope: &Scope, label| {
        let client = scope.client.map(|client| client.to_string()).unwrap_or_default();
        let group = scope.group.as_deref().unwrap_or_default();
        let fields = [("name", name), ("for", "0s"), ("client", client.as_str()), ("group", group)];
        html! { @if has_buttons { (button(action, &fields, label)) } }
    };
    // The headline has the pause for everyone.
    let pauses: Vec<_> = rules.pause.iter().filter(|rule| rule.key != Scope::default()).collect();
    html! {
        @for (title, is_lasting) in [("Allowed for now", false), ("Always allowed", true)] {
            @let allowed: Vec<_> = rules.allowed.iter().filter(|rule| rule.end.is_none() == is_lasting).collect();
            @if !allowed.is_empty() {
                h3 { (title) }
                ul.rows { @for rule in allowed {
                    @let (name, scope) = &rule.key;
                    li {
                        span {
                            code { (without_dot(name)) } " and the names below it" (scope.to_string())
                            @if let Some(left) = rule.time_left() { ", for " (roughly(left.as_secs())) " more" }
                        }
                        (undo("/allow", &name.to_string(), scope, "Block again"))
                    }
                } }
            }
        }
        @if !rules.blocked.is_empty() {
            h3 { "Blocked by you" }
            ul.rows { @for rule in &rules.blocked {
                li {
                    span { code { (without_dot(&rule.key)) } " and the names below it" }
                    (undo("/unblock", &rule.key.to_string(), &Scope::default(), "Undo the block"))
                }
            } }
        }
        @if !pauses.is_empty() {
            h3 { "Paused" }
            ul.rows { @for rule in pauses {
                li {
                    span { "Blocking" (rule.key.to_string()) ", for " (roughly(rule.time_left().unwrap_or_default().as_secs())) " more" }
                    (undo("/pause", "", &rule.key, "Resume"))
                }
            } }
        }
    }
}
