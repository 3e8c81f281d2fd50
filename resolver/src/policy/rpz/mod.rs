//! Response policy zones (draft-vixie-dnsop-dns-rpz), with triggers on names and on addresses.
//!
//! A verdict is cached like any other answer, so a cached query costs the same however many rules
//! there are.

mod load;
mod trigger;
mod zone;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use oblique_service::Status;
use oblique_wire::{Answer, Name, Question, RecordType};
use serde::Serialize;

use crate::error::SetupError;
use crate::settings::PolicyZoneSettings;
use zone::PolicyZone;
pub(crate) use zone::Verdict;

/// The zones, in order of precedence.
pub(crate) struct PolicyZones(Vec<PolicyZone>);

impl PolicyZones {
    pub(crate) fn load(settings: &[PolicyZoneSettings]) -> Result<Self, SetupError> {
        settings.iter().map(load::load).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The verdict on the name that was asked for, which needs no lookup.
    pub(crate) fn check_question(&self, question: &Question) -> Option<Verdict<'_>> {
        self.check_name(&question.name)
    }

    /// The verdict on the other links of the chain, or else on the addresses at its end. An earlier
    /// link wins over a later one, and for one link an earlier zone wins.
    pub(crate) fn check_answer(&self, question: &Question, answer: &Answer) -> Option<Verdict<'_>> {
        // The answer to a question for a CNAME does not follow it.
        if self.is_empty() || question.qtype == RecordType::CNAME {
            return None;
        }
        if let Some(verdict) = answer.alias_targets().find_map(|target| self.check_name(&target)) {
            return Some(verdict);
        }
        self.0.iter().find_map(|zone| zone.check_addresses(answer))
    }

    /// Whether any rule has a say about `answer`.
    pub(crate) fn concern(&self, question: &Question, answer: &Answer) -> bool {
        let verdict = self.check_question(question).or_else(|| self.check_answer(question, answer));
        verdict.is_some_and(|verdict| !verdict.passes())
    }

    /// Changes whenever a rule does.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for zone in &self.0 {
            (zone.fingerprint, &zone.error.text, zone.error.code).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub(crate) fn report(&self, status: &mut Status) {
        for zone in &self.0 {
            let text = format!("{}: {} rules", zone.file.display(), zone.rules);
            let (rules, unsupported) = (zone.rules, zone.unsupported.count);
            status.push("policy_zones", text, StatusEntry { file: &zone.file, rules, unsupported });
            if zone.unsupported.count > 0 {
                status.warn(&zone.unsupported);
            }
        }
    }

    fn check_name(&self, name: &Name) -> Option<Verdict<'_>> {
        self.0.iter().find_map(|zone| zone.check_name(name))
    }
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    file: &'a Path,
    rules: usize,
    unsupported: usize,
}
