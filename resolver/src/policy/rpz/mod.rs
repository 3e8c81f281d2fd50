//! Response policy zones (draft-vixie-dnsop-dns-rpz), with triggers on names and on addresses.
//!
//! The [`PolicySet`] holds each zone once, and [`PolicyZones`] are those that apply to a client.

mod load;
mod set;
mod trigger;
mod zone;

use std::collections::BTreeSet;
use std::sync::Arc;

use oblique_wire::{Answer, Name, Question};

use crate::records::RrSet;
pub(crate) use set::PolicySet;
use set::{Blocks, Member};
pub(crate) use zone::{Citation, Verdict};
use zone::{Label, PolicyZone};

/// Some zones in order of precedence, behind the names that the operator's commands have blocked.
pub(crate) struct PolicyZones {
    blocks: Arc<Blocks>,
    zones: Vec<(Arc<Member>, Label)>,
}

impl PolicyZones {
    /// The verdict of the earliest among the first `in_force` zones that has a rule for `name`.
    /// No zone can pass a name that a command has blocked.
    pub(crate) fn check_name(&self, name: &Name, in_force: usize) -> Option<Verdict<'_>> {
        self.blocks.check(name).or_else(|| self.check(in_force, |zone| zone.match_name(name)))
    }

    /// The same for the addresses in `set`.
    pub(crate) fn check_addresses(&self, set: &RrSet, in_force: usize) -> Option<Verdict<'_>> {
        self.check(in_force, |zone| zone.match_addresses(set.addresses_and_hints()))
    }

    /// Whether any rule might change `answer`.
    pub(crate) fn concern(&self, question: &Question, answer: &Answer) -> bool {
        set::concern(&self.blocks, self.zones.iter().map(|(member, _)| member), question, answer)
    }

    fn check(
        &self,
        in_force: usize,
        find: impl Fn(&PolicyZone) -> Option<BTreeSet<u32>>,
    ) -> Option<Verdict<'_>> {
        self.zones.iter().take(in_force).enumerate().find_map(|(position, (member, label))| {
            let current = member.feed.current();
            let zone = current.as_ref()?;
            let actions = find(zone)?;
            Verdict::new(zone.clone(), actions, label, position)
        })
    }
}
