//! Domain names as the resolver compares them.

use std::cmp::Ordering;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

/// An absolute name in wire form: uncompressed, and in lower case.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(Arc<[u8]>);

impl Name {
    /// The root.
    pub fn root() -> Self {
        Self([0].into())
    }

    /// The uncompressed name with which `wire` starts.
    pub(crate) fn from_wire(wire: &[u8]) -> Option<Self> {
        Some(Self(wire[..wire_len(wire)?].iter().map(u8::to_ascii_lowercase).collect()))
    }

    /// Its wire form.
    pub fn wire(&self) -> &[u8] {
        &self.0
    }

    /// The name and then each of its ancestors, in wire form.
    pub(crate) fn suffixes(&self) -> impl Iterator<Item = &[u8]> {
        crate::zone::suffixes(&self.0)
    }

    /// The number of labels; none for the root.
    pub(crate) fn depth(&self) -> usize {
        self.suffixes().count() - 1
    }

    /// The ancestor with that many labels, or the name itself if it has no more.
    pub(crate) fn cut_to(&self, depth: usize) -> Self {
        match self.depth().saturating_sub(depth) {
            0 => self.clone(),
            dropped => Self(self.suffixes().nth(dropped).unwrap_or(&[0]).into()),
        }
    }

    /// The root is its own parent.
    pub(crate) fn parent(&self) -> Self {
        Self(self.suffixes().nth(1).unwrap_or(&[0]).into())
    }

    pub(crate) fn wildcard(&self) -> Self {
        Self([b"\x01*", &*self.0].concat().into())
    }

    pub(crate) fn first_label(&self) -> &[u8] {
        &self.0[1..][..usize::from(self.0[0])]
    }

    /// Whether it is `zone` or below it.
    pub(crate) fn is_within(&self, zone: &Self) -> bool {
        self.suffixes().any(|suffix| *suffix == *zone.0)
    }

    pub(crate) fn is_below(&self, zone: &Self) -> bool {
        self != zone && self.is_within(zone)
    }

    pub(crate) fn common_ancestor(&self, other: &Self) -> Self {
        Self(
            self.suffixes()
                .find(|ours| other.suffixes().any(|theirs| theirs == *ours))
                .unwrap_or(&[0])
                .into(),
        )
    }

    /// With its ancestor `old` swapped for `new`; `None` if that is too long.
    pub(crate) fn moved(&self, old: &Self, new: &Self) -> Option<Self> {
        Self::from_wire(&[self.0.strip_suffix(&*old.0)?, &*new.0].concat())
    }

    /// DNSSEC's order (RFC 4034, section 6.1).
    pub(crate) fn canonical_cmp(&self, other: &Self) -> Ordering {
        let [ours, theirs] = [self, other].map(|name| {
            name.suffixes().map(|suffix| &suffix[1..][..usize::from(suffix[0])]).collect::<Vec<_>>()
        });
        ours.iter().rev().cmp(theirs.iter().rev())
    }
}

/// The length of the uncompressed name with which `wire` starts.
pub(crate) fn wire_len(wire: &[u8]) -> Option<usize> {
    let mut at = 0;
    while at < MAX_NAME {
        match *wire.get(at)? {
            0 => return Some(at + 1),
            length @ 1..=63 => at += 1 + usize::from(length),
            _ => break,
        }
    }
    None
}

impl std::borrow::Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = if text.is_ascii() {
            hickory_proto::rr::Name::from_ascii(text)
        } else {
            hickory_proto::rr::Name::from_utf8(text)
        };
        let name = parsed
            .ok()
            .filter(|_| !text.is_empty())
            .and_then(|name| Self::from_wire(oblique_wire::Question::new(&name, 0).wire_name()));
        name.ok_or_else(|| format!("{text:?} is not a domain name"))
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

/// Leaves the name out, so that it cannot slip into a log.
impl std::fmt::Debug for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Name")
    }
}

pub(crate) const MAX_NAME: usize = 255;
