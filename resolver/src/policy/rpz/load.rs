//! Reads a policy zone's file, one record at a time.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use ipnet::IpNet;
use oblique_blocklist::NameTableBuilder;
use oblique_wire::{ExtendedError, Name, RecordType};

use super::trigger::Trigger;
use super::zone::{Action, PolicyZone, Unsupported};
use crate::error::SetupError;
use crate::master_file::{self, Fault, Place, Record, WithoutOrigin};
use crate::records::RrSet;
use crate::settings::{BlockReason, PolicyZoneSettings};

pub(super) fn load(settings: &PolicyZoneSettings) -> Result<PolicyZone, SetupError> {
    let file = &settings.file;
    let mut builder = Builder::new();
    // Published files often leave the zone's name to the server's config, and give no $ORIGIN.
    let text = master_file::read_text(file)?;
    master_file::parse(&text, file, WithoutOrigin::UseRoot, &mut |record, place| {
        builder.add(record, place)
    })?;
    // Without this, a download that failed and left an empty file would lift every block.
    let soa = builder.soa.ok_or_else(|| SetupError::Lacks { file: file.clone(), wanted: "SOA" })?;

    tracing::info!(file = %file.display(), rules = builder.rules, "read a policy zone");
    if builder.unsupported.count > 0 {
        tracing::warn!("{}", builder.unsupported);
    }
    let code = match settings.reason {
        BlockReason::Blocked => ExtendedError::BLOCKED,
        BlockReason::Censored => ExtendedError::CENSORED,
    };
    let mut actions: Vec<(Action, u32)> = builder.actions.into_iter().collect();
    actions.sort_by_key(|(_, index)| *index);
    Ok(PolicyZone {
        file: file.clone(),
        error: ExtendedError::new(
            code,
            format!("policy zone {}", file.file_name().unwrap_or_default().display()),
        ),
        soa,
        names: builder.names.build(),
        prefix_lengths: builder.networks.keys().map(IpNet::prefix_len).collect(),
        networks: builder.networks,
        actions: actions.into_iter().map(|(action, _)| action).collect(),
        rules: builder.rules,
        unsupported: builder.unsupported,
        fingerprint: builder.hasher.finish(),
    })
}

struct Builder {
    soa: Option<RrSet>,
    names: NameTableBuilder,
    networks: HashMap<IpNet, Vec<u32>>,
    /// Each distinct action and its index, since a million rules may share one.
    actions: HashMap<Action, u32>,
    rules: usize,
    unsupported: Unsupported,
    hasher: DefaultHasher,
}

impl Builder {
    fn new() -> Self {
        Self {
            soa: None,
            names: NameTableBuilder::default(),
            networks: HashMap::new(),
            actions: [Action::NxDomain, Action::NoData, Action::PassThrough]
                .into_iter()
                .zip(0..)
                .collect(),
            rules: 0,
            unsupported: Unsupported::default(),
            hasher: DefaultHasher::new(),
        }
    }

    fn add(&mut self, record: Record, place: Place<'_>) -> Result<(), Fault> {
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

        (&owner, &action).hash(&mut self.hasher);
        let next_index = self.actions.len() as u32;
        let index = *self.actions.entry(action).or_insert(next_index);
        match trigger {
            Trigger::Name(name, scope) => self.names.insert(&name, scope, index),
            Trigger::Address(network) => self.networks.entry(network).or_default().push(index),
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
        place: Place<'_>,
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

    fn note_unsupported(&mut self, place: Place<'_>, what: &str) {
        self.unsupported.count += 1;
        if self.unsupported.examples.len() < MAX_EXAMPLES {
            self.unsupported.examples.push(format!(
                "{}:{}: {what}",
                place.file.display(),
                place.line
            ));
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
