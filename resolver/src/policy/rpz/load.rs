//! Makes the rules of a policy zone, one record at a time.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use ipnet::IpNet;
use oblique_blocklist::NameTableBuilder;
use oblique_service::{Failure, printable};
use oblique_wire::{Name, RecordType};

use super::set::Version;
use super::trigger::Trigger;
use super::zone::{Action, PolicyZone, Unsupported};
use crate::feeds::ZoneKind;
use crate::master_file::{Fault, Record};
use crate::records::RrSet;

/// Tells a feed how to read a policy zone.
pub(super) struct Policy {
    pub(super) version: Arc<Version>,
    /// The operator cannot mend a vendor's zone, so one bad rule must not hold all others up.
    pub(super) skips_bad_rules: bool,
}

impl ZoneKind for Policy {
    type Zone = PolicyZone;
    type Builder = Builder;

    fn builder(&self) -> Builder {
        Builder::new()
    }

    fn add(&self, builder: &mut Builder, record: Record, place: &dyn Display) -> Result<(), Fault> {
        match builder.add(record, place) {
            Err(fault) if self.skips_bad_rules && builder.soa.is_some() => {
                builder.note_unsupported(place, &format!("{fault}, so it is ignored"));
                Ok(())
            }
            added => added,
        }
    }

    fn finish(&self, builder: Builder) -> Result<(PolicyZone, usize), Failure> {
        let Builder { soa, names, mut networks, actions, rules, unsupported } = builder;
        let soa = soa.ok_or_else(|| Failure::new("it has no SOA record"))?;
        let mut actions: Vec<(Action, u32)> = actions.into_iter().collect();
        actions.sort_by_key(|(_, index)| *index);
        networks.sort_unstable();
        networks.shrink_to_fit();
        let zone = PolicyZone {
            soa,
            names: names.build(),
            prefix_lengths: networks.iter().map(|(network, _)| network.prefix_len()).collect(),
            networks,
            actions: actions.into_iter().map(|(action, _)| action).collect(),
            rules,
            unsupported,
        };
        Ok((zone, rules))
    }

    fn note_change(&self) {
        self.version.renew();
    }

    fn remark_on(&self, zone: &PolicyZone) {
        if zone.unsupported.count > 0 {
            tracing::warn!("{}", zone.unsupported);
        }
    }
}

pub(super) struct Builder {
    soa: Option<RrSet>,
    names: NameTableBuilder,
    networks: Vec<(IpNet, u32)>,
    /// Each distinct action and its index, since a million rules may share one.
    actions: HashMap<Action, u32>,
    rules: usize,
    unsupported: Unsupported,
}

impl Builder {
    fn new() -> Self {
        Self {
            soa: None,
            names: NameTableBuilder::default(),
            networks: Vec::new(),
            actions: [Action::NxDomain, Action::NoData, Action::PassThrough]
                .into_iter()
                .zip(0..)
                .collect(),
            rules: 0,
            unsupported: Unsupported::default(),
        }
    }

    fn add(&mut self, record: Record, place: &dyn Display) -> Result<(), Fault> {
        let Some(soa) = &self.soa else {
            if record.rtype != RecordType::SOA {
                return Err(Fault::SoaNotFirst);
            }
            self.soa = Some(RrSet::single(record.owner, record.rtype, record.ttl, record.data));
            return Ok(());
        };
        // The apex holds no rule. A zone transfer also repeats the SOA at its end.
        if record.owner == soa.name || is_dnssec(record.rtype) {
            return Ok(());
        }
        let owner = record.owner.replace_suffix(&soa.name, &Name::root());
        let owner = owner.ok_or_else(|| Fault::OutsidePolicyZone(record.owner.clone()))?;
        let owner = as_clients_ask(owner)?;
        let trigger = Trigger::parse(&owner)?;
        if let Trigger::Unsupported(kind) = trigger {
            self.note_unsupported(place, &format!("{kind} is ignored"));
            return Ok(());
        }
        let Some(action) = self.action(record, &owner, place)? else { return Ok(()) };

        let next_index = self.actions.len() as u32;
        let index = *self.actions.entry(action).or_insert(next_index);
        match trigger {
            Trigger::Name(name, scope) => self.names.insert(&name, scope, index),
            Trigger::Address(network) => self.networks.push((network, index)),
            Trigger::Unsupported(_) => {}
        }
        self.rules += 1;
        Ok(())
    }

    /// `None` for an action that is ignored.
    fn action(
        &mut self,
        record: Record,
        owner: &Name,
        place: &dyn Display,
    ) -> Result<Option<Action>, Fault> {
        let Record { rtype, ttl, data, .. } = record;
        if matches!(rtype, RecordType::SOA | RecordType::NS | RecordType::DNAME) {
            return Err(Fault::PolicyType(rtype));
        }
        let Some(target) = Name::from_wire(&data).ok().filter(|_| rtype == RecordType::CNAME)
        else {
            return Ok(Some(Action::Data { rtype, ttl, data }));
        };
        let apex = self.soa.as_ref().map(|soa| &soa.name);
        let is_relative = target.depth() > 1 && Some(&target.parent()) == apex;
        Ok(Some(match (target.depth(), target.first_label()) {
            (0, _) => Action::NxDomain,
            (1, b"*") => Action::NoData,
            (1, b"rpz-passthru") => Action::PassThrough,
            // An alias to the name itself is the older way to say the same.
            _ if target == *owner => Action::PassThrough,
            // Silence would only make the client ask again, but the block must still hold.
            (1, b"rpz-drop") => {
                self.note_unsupported(place, "rpz-drop gives NXDOMAIN");
                Action::NxDomain
            }
            (1, label) if label.starts_with(b"rpz-") => {
                self.note_unsupported(place, &format!("the action {target} is ignored"));
                return Ok(None);
            }
            (_, label) if is_relative && (label.starts_with(b"rpz-") || label == b"*") => {
                return Err(Fault::RelativeAction(target.clone()));
            }
            _ => Action::Data { rtype, ttl, data: as_clients_ask(target)?.wire().to_vec() },
        }))
    }

    fn note_unsupported(&mut self, place: &dyn Display, what: &str) {
        self.unsupported.count += 1;
        if self.unsupported.examples.len() < MAX_EXAMPLES {
            self.unsupported.examples.push(format!("{place}: {}", printable(what)));
        }
    }
}

/// Clients ask for `bücher.example` as `xn--bcher-kva.example`, so only that form can match.
fn as_clients_ask(name: Name) -> Result<Name, Fault> {
    if name.wire().is_ascii() {
        return Ok(name);
    }
    let labels: Vec<&[u8]> = name.labels().collect();
    let converted = labels.into_iter().try_rfold(Name::root(), |parent, label| {
        if label.is_ascii() {
            return parent.child(label);
        }
        let ascii: Name = str::from_utf8(label).ok()?.parse().ok()?;
        ascii.replace_suffix(&Name::root(), &parent)
    });
    converted.ok_or_else(|| Fault::Name(name.to_string()))
}

/// A policy zone may be signed, and those records are no rules.
fn is_dnssec(rtype: RecordType) -> bool {
    matches!(rtype, RecordType::RRSIG | RecordType::NSEC | RecordType::NSEC3)
}

const MAX_EXAMPLES: usize = 5;
