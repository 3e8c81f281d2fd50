//! Every policy zone of a resolver, and the names that the operator's commands have blocked.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use oblique_service::{Rule, Rules, Span, Status, counted};
use oblique_wire::{Answer, ExtendedError, Name, Question};
use serde::Serialize;

use super::PolicyZones;
use super::load::Policy;
use super::zone::{Label, PolicyZone, Verdict};
use crate::error::{ControlError, MAX_TEMPORARY, SetupError};
use crate::feeds::{AnyFeed, Feed};
use crate::metrics::{METRICS, PolicyZoneMetrics};
use crate::records::addresses_of;
use crate::settings::{BlockReason, PolicyZoneSettings, Settings, ZoneSource};

pub(crate) struct PolicySet {
    members: Vec<Arc<Member>>,
    blocks: Arc<Blocks>,
    version: Arc<Version>,
}

pub(super) struct Member {
    source: ZoneSource,
    pub(super) feed: Arc<Feed<Policy>>,
}

pub(super) struct Blocks {
    names: Rules<Name>,
    denials: Arc<PolicyZone>,
    label: Label,
}

/// A number that stands for one state of one set's rules. It is never zero.
pub(super) struct Version(AtomicU64);

impl PolicySet {
    /// Reads each zone from its file, or from its last good copy. Nothing is sent or written.
    pub(crate) fn load(settings: &Settings) -> Result<Self, SetupError> {
        let version = Arc::new(Version(Version::next().into()));
        let mut set = Self { members: Vec::new(), blocks: Arc::new(Blocks::new()), version };
        for PolicyZoneSettings { source, .. } in settings.all_policy_zones() {
            if set.member(source).is_some() {
                continue;
            }
            let name = set.name_for(source)?;
            let skips_bad_rules = source.file().is_none();
            let policy = Policy { version: set.version.clone(), skips_bad_rules };
            let title = format!("policy zone {name}");
            let feed = Feed::load(policy, source, name, title, settings)?;
            set.members.push(Arc::new(Member { source: source.clone(), feed }));
        }
        Ok(set)
    }

    /// Those of its zones, in that order and without repeats.
    pub(crate) fn select<'a>(
        &self,
        wanted: impl IntoIterator<Item = &'a PolicyZoneSettings>,
    ) -> PolicyZones {
        let mut zones: Vec<(Arc<Member>, Label)> = Vec::new();
        for PolicyZoneSettings { source, reason } in wanted {
            let is_new = zones.iter().all(|(member, _)| member.source != *source);
            let member = self.member(source).filter(|_| is_new);
            zones.extend(member.map(|member| (member.clone(), member.label(*reason))));
        }
        PolicyZones { blocks: self.blocks.clone(), zones }
    }

    /// Changes after any rule has, to a number that no set in this process has had.
    pub(crate) fn version(&self) -> u64 {
        self.version.0.load(Acquire)
    }

    /// Whether any rule of any zone might change `answer`.
    pub(crate) fn concern(&self, question: &Question, answer: &Answer) -> bool {
        concern(&self.blocks, self.members.iter(), question, answer)
    }

    pub(crate) fn block(
        &self,
        rules: impl IntoIterator<Item = Rule<Name>>,
    ) -> Result<(), ControlError> {
        self.blocks.names.add(rules).map_err(|_| ControlError::TooMany)?;
        self.version.renew();
        Ok(())
    }

    pub(crate) fn unblock(&self, name: &Name) -> bool {
        let was_blocked = self.blocks.names.remove(name);
        self.version.renew();
        was_blocked
    }

    pub(crate) fn blocks(&self) -> Vec<Rule<Name>> {
        self.blocks.names.list()
    }

    pub(crate) fn feeds(&self) -> impl Iterator<Item = Arc<dyn AnyFeed>> {
        self.members.iter().map(|member| member.feed.clone() as Arc<dyn AnyFeed>)
    }

    /// Lets each zone go on from the copy that `old` has in force, which the disk may lack.
    pub(crate) fn inherit(&self, old: &Self) {
        let PolicyZoneMetrics { hits, rules, age, failing } = &METRICS.policy_zones;
        for Member { feed: old, .. } in old.members.iter().map(Arc::as_ref) {
            self.members.iter().for_each(|member| member.feed.inherit(old));
            if !self.has_name(old.name()) {
                // A series that was never made needs no removal.
                let _ = hits.remove_label_values(&[old.name()]);
                for gauges in [rules, age, failing] {
                    let _ = gauges.remove_label_values(&[old.name()]);
                }
            }
        }
    }

    pub(crate) fn report(&self, status: &mut Status) {
        self.members.iter().for_each(|member| member.report(status));
        let blocked = self.blocks().len();
        if blocked > 0 {
            let text = format_args!("{blocked}; see `oblique ctl block list`");
            status.set("blocked_names", text, blocked);
        }
    }

    fn member(&self, source: &ZoneSource) -> Option<&Arc<Member>> {
        self.members.iter().find(|member| member.source == *source)
    }

    fn has_name(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.feed.name() == name)
    }

    /// Files in two folders may have one name, and two URLs one host. The later gets a number.
    fn name_for(&self, source: &ZoneSource) -> Result<String, SetupError> {
        let plain = source.name();
        if self.members.iter().any(|member| member.source.identity() == source.identity())
            && source.file().is_none()
        {
            return Err(SetupError::DuplicatePolicyZone(plain));
        }
        let (mut name, mut number) = (plain.clone(), 1);
        while self.has_name(&name) {
            number += 1;
            name = format!("{plain}-{number}");
        }
        Ok(name)
    }
}

/// Asks each zone alone, since a client may have a zone that blocks without one that passes.
pub(super) fn concern<'a>(
    blocks: &Blocks,
    mut members: impl Iterator<Item = &'a Arc<Member>>,
    question: &Question,
    answer: &Answer,
) -> bool {
    let names = || answer.alias_targets().chain([question.name.clone()]);
    !blocks.names.is_empty() && names().any(|name| blocks.cover(&name))
        || members.any(|member| {
            let current = member.feed.current();
            let Some(zone) = current.as_ref() else { return false };
            let by_name = names().filter_map(|name| zone.match_name(&name));
            let mut rules = by_name.chain(zone.match_addresses(addresses_of(answer)));
            rules.any(|actions| zone.changes(&actions))
        })
}

impl Member {
    fn label(&self, reason: BlockReason) -> Label {
        let code = match reason {
            BlockReason::Blocked => ExtendedError::BLOCKED,
            BlockReason::Censored => ExtendedError::CENSORED,
        };
        let name = self.feed.name();
        Label {
            error: ExtendedError::new(code, format!("policy zone {name}")),
            title: format!("policy zone {}", self.path_or_name()),
            hits: Some(METRICS.policy_zones.hits.with_label_values(&[name])),
        }
    }

    fn path_or_name(&self) -> String {
        let path = self.source.file().map(|file| file.display().to_string());
        path.unwrap_or_else(|| self.feed.name().to_owned())
    }

    fn report(&self, status: &mut Status) {
        let (name, current, health) = (self.feed.name(), self.feed.current(), self.feed.health());
        let metrics = &METRICS.policy_zones;
        let rules = current.as_ref().map_or(0, |zone| zone.rules);
        let hits = metrics.hits.with_label_values(&[name]).get();
        let (rules_text, hits_text) = (counted(rules, "rule"), counted(hits, "hit"));
        let mut text = format!("{}: {rules_text}, {hits_text}", self.path_or_name());
        if let Some((serial, age)) = health.serial.zip(health.age) {
            text += &format!("; serial {serial}, {} old", Span::seconds(age));
            metrics.age.with_label_values(&[name]).set(age as i64);
        }
        metrics.rules.with_label_values(&[name]).set(rules as i64);
        metrics.failing.with_label_values(&[name]).set(health.problem.is_some().into());

        let unsupported = current.as_ref().map(|zone| &zone.unsupported);
        let entry = StatusEntry {
            zone: name,
            file: self.source.file(),
            rules,
            unsupported: unsupported.map_or(0, |unsupported| unsupported.count),
            hits,
            serial: health.serial,
            age_seconds: health.age,
            problem: health.problem.as_deref(),
        };
        status.push("policy_zones", text, entry);
        self.feed.warn(status);
        if let Some(unsupported) = unsupported.filter(|unsupported| unsupported.count > 0) {
            status.warn(unsupported);
        }
    }
}

impl Blocks {
    fn new() -> Self {
        let label = Label {
            error: ExtendedError::new(ExtendedError::BLOCKED, "blocked by the operator"),
            title: "`ctl block`".into(),
            hits: None,
        };
        Self { names: Rules::new(MAX_TEMPORARY), denials: PolicyZone::of_denials().into(), label }
    }

    pub(super) fn check(&self, name: &Name) -> Option<Verdict<'_>> {
        let verdict = || Verdict::new(self.denials.clone(), BTreeSet::from([0]), &self.label, 0);
        self.cover(name).then(verdict)?
    }

    fn cover(&self, name: &Name) -> bool {
        !self.names.is_empty() && name.suffixes().any(|zone| self.names.get(zone).is_some())
    }
}

impl Version {
    /// Call it after the change, so that whoever sees the new number sees the new rules too.
    pub(super) fn renew(&self) {
        self.0.store(Self::next(), Release);
    }

    fn next() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, AcqRel)
    }
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    zone: &'a str,
    file: Option<&'a Path>,
    rules: usize,
    unsupported: usize,
    hits: u64,
    serial: Option<u32>,
    age_seconds: Option<u64>,
    problem: Option<&'a str>,
}
