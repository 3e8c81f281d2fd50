//! Renders the page. `maud` escapes every value, so names and lines of lists stay text.

use maud::{DOCTYPE, Markup, html};
use oblique_service::{Failure, unix_time};

use super::exits::{Exit, exits};
use super::headline::Headline;
use super::own_rules::own_rules;
use crate::blocking::OverrideRules;
use crate::control::status::{Condition, Snapshot, grouped, roughly};
use crate::control::{Explanation, without_dot};
use crate::stub::{Counts, RecentQuery, Stub};

pub(super) struct View {
    state: Snapshot,
    headline: Headline,
    exits: Vec<Exit>,
    day: [Counts; 24],
    own_rules: OverrideRules,
    /// It is absent when the log of queries is off.
    recent: Option<Vec<RecentQuery>>,
    has_groups: bool,
    /// Without a password, the page has no buttons.
    has_password: bool,
}

/// What has been typed into the "why" box, and the answer.
#[derive(Default)]
pub(super) struct Inquiry {
    pub(super) name: String,
    pub(super) client: String,
    pub(super) outcome: Option<Result<Explanation, Failure>>,
    /// Whether the recent queries are to be those that were blocked.
    pub(super) is_blocked_only: bool,
}

impl View {
    pub(super) fn of(stub: &Stub) -> Self {
        let live = stub.live();
        let state = Snapshot::of(stub);
        let exits = exits(&live, &state.condition);
        Self {
            headline: Headline::of(&state, stub.activity.lookups(), &exits),
            state,
            exits,
            day: stub.activity.last_day(unix_time()),
            own_rules: stub.overrides.rules(),
            recent: (live.config.page.recent_queries > 0).then(|| stub.activity.recent()),
            has_groups: live.blocking.has_groups(),
            has_password: live.page_password.is_some(),
        }
    }

    pub(super) fn render(&self, inquiry: &Inquiry, notice: Option<&str>) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Oblique" }
                    link rel="stylesheet" href="/style.css";
                    link rel="icon" href="data:,";
                    script src="/refresh.js" defer {}
                }
                body {
                    main {
                        (self.headline())
                        @if let Some(notice) = notice { p.notice role="alert" { (notice) } }
                        (self.why(inquiry))
                        div #parties data-live { (self.routes()) }
                        div #day data-live { (self.last_day()) }
                        section {
                            div #lists data-live { (self.lists()) }
                            @if self.has_password {
                                form.ask method="post" action="/subscribe" {
                                    label { "Web address of another block list" input name="url" type="url" required; }
                                    button { "Add the list" }
                                }
                            }
                        }
                        div #recent data-live { (self.recent_queries(inquiry.is_blocked_only)) }
                    }
                }
            }
        }
    }

    fn headline(&self) -> Markup {
        let Headline { class, title, detail, evidence } = &self.headline;
        html! {
            header class=(class) {
                p.brand { "Oblique" }
                div #state data-live {
                    h1 { (title) }
                    p #detail { (detail) }
                    p.quiet { (evidence) }
                    @if self.state.shares_operator && self.state.via.is_none() {
                        p.notice { strong { "One operator runs both a proxy and a target, and can link you to your queries." } }
                    }
                    @if let Some(left) = self.state.paused_for {
                        p { "Blocking is paused for " (roughly(left.as_secs())) " more." }
                    }
                }
                @if !self.has_password {
                    p { "To get buttons here, set " code { "page.password-file" } ". Until then, use " code { "oblique ctl" } "." }
                } @else { div #buttons .buttons data-live {
                    @if self.state.paused_for.is_some() {
                        (button("/pause", &[("for", "0s")], "Resume blocking"))
                    } @else {
                        (button("/pause", &[("for", "5m")], "Pause blocking for 5 minutes"))
                    }
                    @if let Condition::Portal(_) = self.state.condition {
                        (button("/portal/end", &[], "Encrypt again now"))
                    } @else {
                        (button("/portal", &[], "Log in to a hotel's network"))
                    }
                } }
            }
        }
    }

    fn why(&self, inquiry: &Inquiry) -> Markup {
        html! {
            section {
                h2 { "Why is this blocked?" }
                form.ask method="get" action="/" {
                    label { "Name or web address"
                        input name="name" value=(inquiry.name) required inputmode="url" autocapitalize="none" spellcheck="false";
                    }
                    @if self.has_groups {
                        label { "Device's IP or MAC address, if not this one" input name="client" value=(inquiry.client); }
                    }
                    button { "Explain" }
                }
                @match &inquiry.outcome {
                    Some(Ok(explanation)) => (explained(explanation, self.has_password)),
                    Some(Err(error)) => p.notice role="alert" { (error) },
                    None => {}
                }
                (own_rules(&self.own_rules, self.has_password))
            }
        }
    }

    fn routes(&self) -> Markup {
        let best = self.state.routes.first();
        if best.is_none() && self.exits.is_empty() {
            return html! {};
        }
        let is_hidden = self.state.via.is_some();
        html! {
            section {
                h2 { "Who sees what" }
                div.parties {
                    @if let Some(via) = &self.state.via {
                        div {
                            h3 { "The first hop" } code { (via) }
                            p { "It sees your address, when you ask, and which servers you use. It cannot read names or answers." }
                        }
                    }
                    @for exit in &self.exits {
                        div.plain[exit.is_plain] {
                            h3 { @if exit.is_plain { "A plain resolver" } @else { "A rule's forwarder" } }
                            code { (exit.servers) }
                            p { "It gets " (exit.names) "." }
                            @if exit.is_plain { p { "They are not encrypted, so it and anyone on the way see them with your address." } }
                        }
                    }
                    @if let Some(best) = best { @if let Some(proxy) = &best.proxy {
                        div {
                            h3 { "The proxy" } code { (proxy) }
                            @if is_hidden {
                                p { "It sees when you ask. It does not see your address, only the first hop's, and cannot read names or answers." }
                            } @else {
                                p { "It sees your address and when you ask. It cannot read names or answers." }
                            }
                        }
                        div {
                            h3 { "The target" } code { (best.server) }
                            @if best.key == Some("direct") && is_hidden {
                                p { "It sees the names. It does not see your address, but its key was fetched past the proxy, and may be yours alone." }
                            } @else if best.key == Some("direct") {
                                p { "It sees the names. It also saw your address when its key was fetched, and could link the two." }
                            } @else {
                                p { "It sees the names. It does not see your address, only the proxy's." }
                            }
                        }
                    } @else {
                        div {
                            h3 { "The server" } code { (best.server) }
                            @if is_hidden {
                                p { "It sees the names, and that they are one asker's. It does not see your address, only the first hop's." }
                            } @else {
                                p { "It sees both your address and the names, since there is no proxy." }
                            }
                        }
                    }
                } }
                p.quiet { (self.state.operators) "." }
                ul.rows {
                    @for route in &self.state.routes {
                        li {
                            span { code { (route.server) } @if let Some(proxy) = &route.proxy { " via " code { (proxy) } } }
                            span.problem[!route.up] { (route.describe()) }
                        }
                    }
                }
            }
        }
    }

    fn last_day(&self) -> Markup {
        let queries: u64 = self.day.iter().map(|hour| hour.queries).sum();
        let blocks: u64 = self.day.iter().map(|hour| hour.blocks).sum();
        let busiest = self.day.iter().map(|hour| hour.queries).max().unwrap_or(0).max(1);
        let bar = |class: &str, index: usize, count: u64| {
            let height = (count * CHART_HEIGHT).div_ceil(busiest).min(CHART_HEIGHT);
            html! { rect class=(class) x=(index * 10 + 1) y=(CHART_HEIGHT - height) width="8" height=(height) {} }
        };
        html! {
            section {
                h2 { "The last day" }
                p.figures {
                    span.all { strong { (grouped(queries)) } " queries" }
                    span.blocked { strong { (grouped(blocks)) } " blocked" }
                }
                svg viewBox={ "0 0 240 " (CHART_HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ "Queries by the hour. The busiest hour had " (busiest) "." } {
                    @for (index, hour) in self.day.iter().enumerate() {
                        (bar("all", index, hour.queries))
                        (bar("blocked", index, hour.blocks))
                    }
                }
                p.axis.quiet { span { "24 hours ago" } span { "now" } }
            }
        }
    }

    fn lists(&self) -> Markup {
        html! {
            h2 { "Lists" }
            @if self.state.lists.is_empty() { p.quiet { "There are none. Add some with " code { "block-lists" } "." } }
            ul.rows {
                @for list in &self.state.lists {
                    li {
                        span { code { (list.name) } @if list.allows { " (allows)" } }
                        span { (list.describe()) }
                        @if let Some(error) = &list.error { span.problem { (error) } }
                        @if list.added && self.has_password { (button("/unsubscribe", &[("url", &list.name)], "Remove the list")) }
                    }
                }
            }
        }
    }

    fn recent_queries(&self, is_blocked_only: bool) -> Markup {
        let now = unix_time();
        html! {
            section {
                h2 { "Recent queries" }
                @if let Some(recent) = &self.recent {
                    @if is_blocked_only {
                        p { "These were blocked. " a href="/#recent" { "Show all" } }
                    } @else {
                        p { a href="/?show=blocked#recent" { "Show only the blocked" } }
                    }
                    ul.rows {
                        @for query in recent.iter().filter(|query| query.is_blocked || !is_blocked_only) {
                            @let name = without_dot(&query.name);
                            li {
                                span { a href=(why_link(&name, query)) { code { (name) } } " " (query.qtype) }
                                span {
                                    @if query.is_blocked { strong.problem { "blocked" } } @else { (query.rcode) }
                                    @if let Some(address) = query.device.address { ", " (address) }
                                    @if let Some(mac) = query.device.mac { " (" (mac) ")" }
                                    ", " (roughly(now.saturating_sub(query.time))) " ago"
                                }
                            }
                        }
                    }
                } @else {
                    p.quiet { "None are kept. " code { "page.recent-queries" } " keeps some, in memory only." }
                }
            }
        }
    }
}

fn explained(explanation: &Explanation, has_button: bool) -> Markup {
    html! {
        div.answer role="status" {
            p { strong { (explanation.summary) "." } }
            @if let (Some(list), Some(line)) = (&explanation.list, explanation.line) {
                p { "Line " (line) " of " code { (list) } @if let Some(group) = &explanation.group { ", for the group " (group) } ":" }
                pre { (explanation.rule_text()) }
            }
            @if has_button {
                @let name = explanation.name.as_str();
                @let group = explanation.group.as_deref().filter(|_| explanation.is_groups_rule);
                @let whom = group.map(|group| format!(", in the group {group}")).unwrap_or_default();
                @let fields = [("name", name), ("for", "10m"), ("group", group.unwrap_or_default())];
                div.buttons {
                    @if explanation.blocked {
                        (button("/allow", &fields, &format!("Allow it and the names below it for 10 minutes{whom}")))
                        (button("/allow/always", &fields, &format!("Always allow them{whom}")))
                    } @else {
                        (button("/block", &[("name", name)], "Block it and the names below it"))
                    }
                }
            }
        }
    }
}

pub(super) fn button(action: &str, fields: &[(&str, &str)], label: &str) -> Markup {
    html! {
        form method="post" action=(action) {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button { (label) }
        }
    }
}

fn why_link(name: &str, query: &RecentQuery) -> String {
    let mut fields = url::form_urlencoded::Serializer::new(String::new());
    fields.append_pair("name", name);
    fields.extend_pairs(query.device.address.map(|address| ("client", address.to_string())));
    fields.extend_pairs(query.device.mac.map(|mac| ("mac", mac.to_string())));
    fields.append_pair("type", &query.qtype.to_string());
    format!("/?{}", fields.finish())
}

const CHART_HEIGHT: u64 = 60;
