//! What is done about a flood of random names in one zone.
//!
//! The operator sets `miss_limits`, and the `defence` sets a limit by itself while a zone's servers
//! time out. Both divide their rate into `shares` by the sources' `loads`, and both spare the
//! `known_names`.

mod defence;
mod known_names;
mod loads;
mod miss_limits;
mod shares;

use oblique_net::Requester;
use oblique_wire::{Name, Question};

use crate::error::ControlError;
use crate::lookup::LookupError;
use crate::settings::CacheSettings;
pub(crate) use defence::{Defence, Watch};
pub(crate) use known_names::KnownNames;
pub use miss_limits::MissLimit;
pub(crate) use miss_limits::MissLimits;

pub(crate) struct Floods {
    pub(crate) limits: MissLimits,
    pub(crate) defence: Defence,
    pub(crate) known: KnownNames,
}

impl Floods {
    pub(crate) fn new(settings: &CacheSettings) -> Self {
        Self {
            limits: MissLimits::new(&settings.miss_limits),
            defence: Defence::new(settings.flood_defence),
            known: KnownNames::new(settings.max_bytes),
        }
    }

    /// Charges a lookup to the operator's limit for its zone, if there is one.
    pub(crate) fn charge(
        &self,
        question: &Question,
        requester: Requester,
    ) -> Result<(), LookupError> {
        self.limits.charge(&question.name, requester, || self.known.covers(question))
    }

    /// Lifts a limit that the operator has added.
    pub(crate) fn remove(&self, zone: &Name) -> Result<(), ControlError> {
        let is_defended = || self.defence.list().iter().any(|limit| limit.zone == *zone);
        match self.limits.remove(zone) {
            Err(ControlError::NotListed) if is_defended() => Err(ControlError::Automatic),
            outcome => outcome,
        }
    }

    /// The operator's limits, and then the automatic ones.
    pub(crate) fn list(&self) -> Vec<MissLimit> {
        [self.limits.list(), self.defence.list()].concat()
    }
}

/// It limits nothing.
impl Default for Floods {
    fn default() -> Self {
        Self::new(&CacheSettings { flood_defence: false, max_bytes: 0, ..CacheSettings::default() })
    }
}
