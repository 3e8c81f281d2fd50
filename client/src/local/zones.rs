use std::collections::HashSet;

use oblique_wire::Name;

/// Some zones, each with all the names below it.
#[derive(Clone)]
pub(crate) struct ZoneSet(HashSet<Name>);

impl ZoneSet {
    pub(crate) fn contains(&self, name: &Name) -> bool {
        !self.0.is_empty() && name.suffixes().any(|zone| self.0.contains(zone))
    }
}

impl<'a> FromIterator<&'a Name> for ZoneSet {
    fn from_iter<I: IntoIterator<Item = &'a Name>>(zones: I) -> Self {
        Self(zones.into_iter().cloned().collect())
    }
}
