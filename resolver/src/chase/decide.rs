//! Who speaks for a link. This is the one place that has the order.

use std::fmt;
use std::sync::Arc;

use oblique_wire::{Answer, Name, Question, RecordType};

use super::chain::Chain;
use super::view::{Action, Place, Ruling, View};
use crate::fetch::Fetcher;
use crate::policy::{Citation, Dns64, PolicySet, PolicyZones, RebindingFilter, Verdict};
use crate::records::Link;
use crate::source::Source;
use crate::zones::Zones;

/// All that one view of a resolver decides links by. Views differ in `policy`, `dns64` and `rebinding`.
#[derive(Clone)]
pub(crate) struct Engine {
    /// Every policy zone, of which `policy` has those that apply.
    pub(crate) policy_set: Arc<PolicySet>,
    pub(crate) policy: Arc<PolicyZones>,
    pub(crate) dns64: Option<Dns64>,
    pub(crate) zones: Arc<Zones>,
    /// Special-use zones, which give way to a rule.
    pub(crate) special: Arc<Zones>,
    pub(crate) rebinding: Option<Arc<RebindingFilter>>,
    pub(crate) root_key_sentinel: bool,
    /// Its links are as their sources gave them, so they suit any view and any policy.
    pub(crate) fetcher: Arc<Fetcher>,
}

/// Where a link is to be had.
pub(super) enum Decision {
    /// The view's answer to the client's question, which ends the chain.
    Block(Answer),
    /// The view's answer to the link's question.
    Answer(Answer),
    Local(Link),
    /// From a source that the view has named.
    Ask(Arc<dyn Source>),
    /// From the cache, or else from the upstream that owns the name.
    Fetch,
}

/// Who has decided a link.
#[derive(Clone, Copy)]
pub(super) enum Decider<'a> {
    View(&'static str),
    /// A source that the view has named.
    ViewSource {
        by: &'static str,
        is_private: bool,
    },
    Policy(Citation<'a>),
    Dns64,
    LocalZone,
    SpecialName,
    /// The rule for that zone.
    Rule(&'a Name),
    DefaultRoute,
    Recursion,
    RebindingFilter,
}

impl Engine {
    /// The same engine with empty caches of its own.
    pub(crate) fn afresh(&self) -> Self {
        Self { fetcher: Arc::new(self.fetcher.afresh()), ..self.clone() }
    }

    pub(crate) fn dns64_for(&self, question: &Question) -> Option<Dns64> {
        self.dns64.filter(|_| Dns64::applies_to(question))
    }

    /// The same, if it may make up the addresses that `question` asks for.
    pub(crate) fn synthesiser_for(&self, question: &Question) -> Option<Dns64> {
        self.dns64_for(question).filter(|_| question.qtype == RecordType::AAAA)
    }

    /// Decides the link at `question`, which comes after those of `chain`. Nothing is sent.
    pub(super) fn decide<'a>(
        &'a self,
        view: Option<&dyn View>,
        question: &Question,
        chain: &mut Chain<'a>,
    ) -> (Decision, Decider<'a>) {
        let follows_default_route = chain.follows_default_route();
        let place = Place { asked: chain.asked, question, follows_default_route };
        if let Some(Ruling { action, by }) = view.and_then(|view| view.rule_on_link(place)) {
            return match action {
                Action::Block(answer) => (Decision::Block(answer), Decider::View(by)),
                Action::Answer(answer) => (Decision::Answer(answer), Decider::View(by)),
                Action::Ask { source, is_private } => {
                    (Decision::Ask(source), Decider::ViewSource { by, is_private })
                }
            };
        }
        let verdict = self.policy.check_name(&question.name, chain.policy_zones_in_force);
        if let Some(decided) = verdict.and_then(|verdict| enforce(verdict, question, chain)) {
            return decided;
        }
        if let Some(link) = self.dns64_for(question).and_then(|dns64| dns64.reverse_alias(question))
        {
            return (Decision::Local(link), Decider::Dns64);
        }
        if let Some(link) = self.zones.link(question) {
            return (Decision::Local(link), Decider::LocalZone);
        }
        let route = self.fetcher.upstreams.route(&question.name);
        if let Some(zone) = route.rule {
            return (Decision::Fetch, Decider::Rule(zone));
        }
        match self.special.link(question) {
            Some(link) => (Decision::Local(link), Decider::SpecialName),
            None if route.source.is_some() => (Decision::Fetch, Decider::DefaultRoute),
            None => (Decision::Fetch, Decider::Recursion),
        }
    }

    /// Decides `link` anew, if a filter objects to one of its addresses. `by` has given it.
    pub(super) fn screen<'a>(
        &'a self,
        view: Option<&dyn View>,
        question: &Question,
        (link, by): (&Link, Decider<'a>),
        chain: &mut Chain<'a>,
    ) -> Option<(Decision, Decider<'a>)> {
        let set = link.set()?;
        // Lists and policy zones come after the user's own word.
        if !matches!(by, Decider::View(_)) {
            let block = |address| view?.block_address(chain.asked, address);
            if let Some(answer) = set.addresses_and_hints().find_map(block) {
                return Some((Decision::Block(answer), Decider::View("blocked for its address")));
            }
            let verdict = self.policy.check_addresses(set, chain.policy_zones_in_force);
            if let Some(decided) = verdict.and_then(|verdict| enforce(verdict, question, chain)) {
                return Some(decided);
            }
        }
        // A browser takes the name that it asked for as the origin, wherever the aliases lead.
        let is_withheld = chain.first_decider().unwrap_or(by).is_public()
            && self.rebinding.as_ref()?.withholds(&chain.asked.name, set.addresses_and_hints());
        is_withheld.then(|| (Decision::Local(RebindingFilter::no_data()), Decider::RebindingFilter))
    }
}

/// A zone that has had its say silences itself and the later zones for the rest of the chain.
/// The earlier ones stay in force, so it cannot pass what they block.
fn enforce<'a>(
    verdict: Verdict<'a>,
    question: &Question,
    chain: &mut Chain<'a>,
) -> Option<(Decision, Decider<'a>)> {
    chain.policy_zones_in_force = verdict.earlier_zones;
    let Some(link) = verdict.link(question) else {
        chain.trace(question, Decider::Policy(verdict.citation));
        return None;
    };
    Some((Decision::Local(link), Decider::Policy(verdict.citation)))
}

impl Decider<'_> {
    /// Whether the link comes from the cache or an upstream.
    pub(super) fn is_upstream(self) -> bool {
        matches!(self, Self::Rule(_) | Self::DefaultRoute | Self::Recursion)
    }

    /// Whether every view gets the same link from it.
    pub(super) fn is_shared(self) -> bool {
        match self {
            Self::LocalZone
            | Self::SpecialName
            | Self::Rule(_)
            | Self::DefaultRoute
            | Self::Recursion => true,
            Self::View(_)
            | Self::ViewSource { .. }
            | Self::Policy(_)
            | Self::Dns64
            | Self::RebindingFilter => false,
        }
    }

    /// Whether a stranger may own the name.
    fn is_public(self) -> bool {
        matches!(
            self,
            Self::DefaultRoute | Self::Recursion | Self::ViewSource { is_private: false, .. }
        )
    }
}

/// Completes "the name is", for traces.
impl fmt::Display for Decider<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::View(by) | Self::ViewSource { by, .. } => f.write_str(by),
            Self::Policy(citation) => citation.fmt(f),
            Self::Dns64 => f.write_str("an alias that DNS64 makes up"),
            Self::LocalZone => f.write_str("in a local zone"),
            Self::SpecialName => f.write_str("a special-use name"),
            Self::Rule(zone) => write!(f, "asked by the rule for {zone}"),
            Self::DefaultRoute => f.write_str("asked on the default route"),
            Self::Recursion => f.write_str("resolved by recursion"),
            Self::RebindingFilter => f.write_str("withheld by the rebinding filter"),
        }
    }
}
