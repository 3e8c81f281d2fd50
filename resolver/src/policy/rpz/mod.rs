//! Response policy zones (draft-vixie-dnsop-dns-rpz), with triggers on names and on addresses.
//!
//! An answer is cached with the verdicts in it, so a cached query costs the same however many
//! rules there are.

mod load;
mod trigger;
mod zone;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use oblique_service::Status;
use oblique_wire::{Answer, Name, Question};
use serde::Serialize;

use crate::error::SetupError;
use crate::records::{RrSet, addresses_of};
use crate::settings::PolicyZoneSettings;
use zone::PolicyZone;
pub(crate) use zone::{Citation, Verdict};

/// The zones, in order of precedence.
pub(crate) struct PolicyZones(Vec<PolicyZone>);

impl PolicyZones {
    pub(crate) fn load(settings: &[PolicyZoneSettings]) -> Result<Self, SetupError> {
        settings.iter().map(load::load).collect::<Result<_, _>>().map(Self)
    }

    /// The verdict of the earliest among the first `in_force` zones that has a rule for `name`.
    pub(crate) fn check_name(&self, name: &Name, in_force: usize) -> Option<Verdict<'_>> {
        let mut zones = self.0.iter().take(in_force).enumerate();
        zones.find_map(|(position, zone)| zone.check_name(name, position))
    }

    /// The same for the addresses in `set`.
    pub(crate) fn check_addresses(&self, set: &RrSet, in_force: usize) -> Option<Verdict<'_>> {
        let mut zones = self.0.iter().take(in_force).enumerate();
        zones.find_map(|(position, zone)| zone.check_addresses(set.addresses_and_hints(), position))
    }

    /// Whether any rule might change `answer`.
    pub(crate) fn concern(&self, question: &Question, answer: &Answer) -> bool {
        let changes =
            |verdict: Option<Verdict<'_>>| verdict.is_some_and(|verdict| !verdict.passes());
        let mut names = answer.alias_targets().chain([question.name.clone()]);
        names.any(|name| changes(self.check_name(&name, usize::MAX)))
            || self.0.iter().any(|zone| changes(zone.check_addresses(addresses_of(answer), 0)))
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
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    file: &'a Path,
    rules: usize,
    unsupported: usize,
}
