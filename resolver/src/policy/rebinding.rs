use std::net::IpAddr;

use oblique_net::is_public;
use oblique_wire::{ExtendedError, Name};

use crate::records::{Found, Link};

/// Withholds private addresses that public names give, with which a web page could reach devices on
/// the client's own network.
pub(crate) struct RebindingFilter {
    /// Public zones that may give private addresses.
    pub(crate) private_zones: Vec<Name>,
}

impl RebindingFilter {
    /// Whether a client that asks for the public name `asked` must not get `addresses`.
    pub(crate) fn withholds(
        &self,
        asked: &Name,
        mut addresses: impl Iterator<Item = IpAddr>,
    ) -> bool {
        addresses.any(|address| !is_public(address))
            && !self.private_zones.iter().any(|zone| asked.is_within(zone))
    }

    /// What takes the place of a link that is withheld.
    pub(crate) fn no_data() -> Link {
        Link::new(Found::NoData, Vec::new())
    }

    pub(crate) fn error() -> ExtendedError {
        ExtendedError::new(ExtendedError::FILTERED, "a public name gave a private address")
    }
}
