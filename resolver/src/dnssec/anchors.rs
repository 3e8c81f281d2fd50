//! Where trust starts, and where the operator has switched it off.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use oblique_service::Rules;
use oblique_wire::{Name, RecordType};

use super::entry_points::EntryPoints;
use super::keys::{DIGEST_SHA256, Dnskey, Ds, RSA_SHA256, is_supported};
use super::rollover::TrustAnchor;
use super::rule_zones::RuleZones;
use crate::error::{ControlError, MAX_TEMPORARY, SetupError};
use crate::master_file;
use crate::settings::DnssecSettings;

pub(crate) struct Anchors {
    pub(crate) validates: bool,
    trusted: HashMap<Name, TrustAnchor>,
    /// Negative anchors (RFC 7646) from the settings.
    negative: HashSet<Name>,
    /// Those that the operator's commands have added.
    pub(crate) temporary: Rules<Name>,
    /// Those that are private are not validated, unless they have a trust anchor of their own.
    pub(super) rule_zones: RuleZones,
}

/// How a name is validated. The anchor that is closest to the name decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage<'a> {
    /// From the trust anchor at this zone.
    Anchor(&'a Name),
    /// Not at all, and forwarders are asked not to validate it either.
    NegativeAnchor,
    /// Not by us.
    Uncovered,
}

/// A zone that is not validated, as it is listed.
#[derive(Clone, Debug)]
pub struct NegativeAnchor {
    /// It covers this name and all below it.
    pub zone: Name,
    /// `None` for one from the settings.
    pub time_left: Option<Duration>,
}

impl Anchors {
    pub(crate) fn load(
        settings: &DnssecSettings,
        rule_zones: RuleZones,
    ) -> Result<Self, SetupError> {
        let mut configured = HashMap::new();
        for file in &settings.trust_anchors {
            read_anchors(file, &mut configured)?;
        }
        configured.entry(Name::root()).or_insert_with(built_in_root);
        let mut trusted = HashMap::new();
        for (zone, entry_points) in configured {
            trusted.insert(zone.clone(), TrustAnchor::load(zone, entry_points, settings)?);
        }
        Ok(Self {
            validates: settings.validate,
            trusted,
            negative: settings.negative_anchors.iter().cloned().collect(),
            temporary: Rules::new(MAX_TEMPORARY),
            rule_zones,
        })
    }

    pub(crate) fn coverage(&self, name: &Name) -> Coverage<'_> {
        let has_temporary = !self.temporary.is_empty();
        for zone in name.suffixes() {
            if has_temporary && self.temporary.get(zone).is_some() {
                return Coverage::NegativeAnchor;
            }
            if let Some(zone) = self.negative.get(zone) {
                // One for the root only switches the built-in anchor off.
                return if zone.is_root() { Coverage::Uncovered } else { Coverage::NegativeAnchor };
            }
            if self.validates
                && let Some((zone, _)) = self.trusted.get_key_value(zone)
            {
                return Coverage::Anchor(zone);
            }
            if self.rule_zones.is_private(zone) {
                break;
            }
        }
        Coverage::Uncovered
    }

    /// The trust anchor at exactly `zone`.
    pub(crate) fn at(&self, zone: &Name) -> Option<&TrustAnchor> {
        self.trusted.get(zone)
    }

    pub(crate) fn trust_anchors(&self) -> impl Iterator<Item = &TrustAnchor> {
        self.trusted.values()
    }

    pub(crate) fn remove_negative(&self, zone: &Name) -> Result<(), ControlError> {
        match self.temporary.remove(zone) {
            true => Ok(()),
            false if self.negative.contains(zone) => Err(ControlError::Configured),
            false => Err(ControlError::NotListed),
        }
    }

    pub(crate) fn negative_anchors(&self) -> Vec<NegativeAnchor> {
        let anchor = |zone: &Name, time_left| NegativeAnchor { zone: zone.clone(), time_left };
        let mut list: Vec<_> = self.negative.iter().map(|zone| anchor(zone, None)).collect();
        list.extend(self.temporary.list().iter().map(|rule| anchor(&rule.key, rule.time_left())));
        list.sort_by(|a, b| a.zone.canonical_cmp(&b.zone));
        list
    }
}

fn read_anchors(file: &Path, trusted: &mut HashMap<Name, EntryPoints>) -> Result<(), SetupError> {
    let mut records = master_file::read_loose(file)?;
    records.retain(|record| matches!(record.rtype, RecordType::DS | RecordType::DNSKEY));
    if records.is_empty() {
        return Err(SetupError::Lacks { file: file.to_owned(), wanted: "DS or DNSKEY" });
    }
    for record in records {
        let anchor = trusted.entry(record.owner).or_default();
        let (algorithm, list) = match record.rtype {
            RecordType::DS => (Ds::parse(&record.data).map(|ds| ds.algorithm), &mut anchor.digests),
            _ => (Dnskey::parse(&record.data).map(|key| key.algorithm), &mut anchor.keys),
        };
        list.push(record.data);
        if !algorithm.is_some_and(is_supported) {
            tracing::warn!(
                file = %file.display(),
                "an anchor's algorithm is unsupported; a zone with no other counts as unsigned"
            );
        }
    }
    Ok(())
}

fn built_in_root() -> EntryPoints {
    let ds_data = |(tag, digest): &(u16, &str)| {
        let digest = hex::decode(digest).ok()?;
        Some([&tag.to_be_bytes()[..], &[RSA_SHA256, DIGEST_SHA256], &digest].concat())
    };
    EntryPoints { digests: ROOT_KEYS.iter().filter_map(ds_data).collect(), keys: Vec::new() }
}

/// The tags and digests of the root's keys of 2017 and 2024.
const ROOT_KEYS: [(u16, &str); 2] = [
    (20_326, "E06D44B80B8F1D39A95C0B0D7C65D08458E880409BBC683457104237C7F8EC8D"),
    (38_696, "683D2D0ACB8C9B712A1948B27F741219298D0A450D612C483AF444A4C0FB2B16"),
];
