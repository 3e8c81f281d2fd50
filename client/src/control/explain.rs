//! Says what the stub does with a name, and which rule makes it do so.

use std::fmt;
use std::net::IpAddr;

use oblique_blocklist::Verdict;
use oblique_resolver::{Place, View};
use oblique_resolver_ctl::without_dot;
use oblique_service::how_long;
use oblique_wire::{Name, Question, RecordType};
use serde::Serialize;

use crate::blocking::{Lift, Listing};
use crate::devices::Device;
use crate::stub::{Cause, ClientView, Finding, Stub};

/// The answer to "why?". Its fields are the JSON of `ctl why`.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Explanation {
    pub(crate) name: String,
    pub(crate) blocked: bool,
    /// One sentence that says what happens to the name.
    pub(crate) summary: String,
    pub(crate) group: Option<String>,
    /// The device's MAC address, if that is known.
    pub(crate) mac: Option<String>,
    /// The alias or the address that the rule matched, where that is not the name itself.
    pub(crate) via: Option<String>,
    pub(crate) list: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) rule: Option<String>,
    /// A sentence for each link of the answer, which says who has decided it.
    pub(crate) links: Vec<String>,
    /// The rule is in one of the group's own lists, so only an allowance for the group lifts it.
    #[serde(skip)]
    pub(crate) is_groups_rule: bool,
}

/// Explains what `device` gets for the name. Unless a rule stops the name itself, it is looked up,
/// since only its answer shows its aliases.
pub(crate) async fn explain(
    stub: &Stub,
    name: Name,
    qtype: RecordType,
    device: Device,
) -> Explanation {
    let live = stub.live().clone();
    let view = ClientView::new(stub, &live, Some(device));
    let question = Question::new(name, qtype);
    let (answer, steps) = live.resolver.explain(&question, Some(&view)).await;
    let mut explanation = Explanation {
        name: without_dot(&question.name),
        group: view.group().and_then(|group| group.name.clone()),
        mac: device.mac.map(|mac| mac.to_string()),
        links: steps.into_iter().map(|step| step.text).collect(),
        ..Explanation::default()
    };
    if let Some(finding) = view.take_finding() {
        explanation.add_finding(&question, finding).await;
        return explanation;
    }
    let first = Place { asked: &question, question: &question, follows_default_route: false };
    let outcome = match (view.rule_on_link(first), answer.error) {
        (Some(ruling), _) => ruling.by.to_owned(),
        (None, Some(error)) => format!("on no list, but its lookup says: {}", error.text),
        (None, None) => "not blocked".to_owned(),
    };
    explanation.summary = format!("{} is {outcome}", explanation.name);
    explanation
}

impl Explanation {
    async fn add_finding(&mut self, question: &Question, finding: Finding) {
        self.blocked = finding.blocks();
        match finding.cause {
            Cause::List(listing) => self.add_listing(question, listing).await,
            Cause::Command { zone, name } => {
                self.via = (name != question.name).then(|| without_dot(&name));
                let zone = without_dot(&zone);
                self.summary = format!("{} is blocked, because you have blocked {zone}", self.name);
            }
        }
        let lifted = match finding.lift {
            None => return,
            Some(Lift::Allowance(None)) => "you always allow it".to_owned(),
            Some(Lift::Allowance(Some(left))) => {
                format!("you have allowed it {}", how_long(Some(left)))
            }
            Some(Lift::Pause(left)) => format!("blocking is paused {}", how_long(Some(left))),
        };
        self.summary = format!("{} is on a list, but {lifted}", self.name);
    }

    async fn add_listing(&mut self, question: &Question, listing: Listing) {
        let alias = (listing.name != question.name).then(|| without_dot(&listing.name));
        self.via = listing.address.map(|address| address.to_string()).or(alias);
        let outcome = match &listing.verdict {
            Verdict::Allow => "is allowed by an exception".to_owned(),
            Verdict::Answer(addresses) => {
                let addresses: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
                format!("is given the address {} by a list", addresses.join(", "))
            }
            Verdict::Alias(target) => {
                format!("is made an alias of {} by a list", without_dot(target))
            }
            Verdict::Block => "is blocked".to_owned(),
            Verdict::BlockType => format!("is blocked for the type {}", question.qtype),
        };
        self.is_groups_rule = listing.is_groups_own();
        self.summary = match &self.via {
            Some(via) => {
                format!("{} {outcome}, because it leads to {via}", self.name)
            }
            _ => format!("{} {outcome}", self.name),
        };
        self.list = Some(listing.list.source.to_string());
        self.line = Some(listing.line);
        self.rule = tokio::task::spawn_blocking(move || listing.read_rule()).await.ok().flatten();
    }

    pub(crate) fn rule_text(&self) -> &str {
        self.rule.as_deref().unwrap_or("(the file has changed since it was read)")
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if let Some(mac) = &self.mac {
            write!(f, "\n  device {mac}")?;
        }
        if let Some(group) = &self.group {
            write!(f, "\n  group  {group}")?;
        }
        if let (Some(list), Some(line)) = (&self.list, self.line) {
            write!(f, "\n  list   {list}\n  line   {line}\n  rule   {}", self.rule_text())?;
        }
        self.links.iter().try_for_each(|link| write!(f, "\n  link   {link}"))
    }
}
