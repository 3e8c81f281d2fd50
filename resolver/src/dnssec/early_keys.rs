//! Fetches a zone's keys while the zone is being asked, so that validation adds no round trip.
//!
//! Only what validation will need is fetched. It goes through the same chain of trust, cache and
//! budget, and so differs in nothing but its time.

use std::convert::Infallible;

use oblique_wire::{Name, Question, RecordType};
use tokio::sync::watch;

use super::anchors::Coverage;
use super::validator::{Trust, Validator};
use crate::lookup::Context;

impl Validator {
    /// Follows the zones that are asked for `question`, until it is dropped. It must be polled for as
    /// long as the link is validated, since it may hold the lock on the keys.
    pub(crate) async fn fetch_keys_early(
        &self,
        question: &Question,
        mut zone_asked: watch::Receiver<Option<Name>>,
        context: &Context,
    ) -> Infallible {
        while zone_asked.changed().await.is_ok() {
            let zone = zone_asked.borrow_and_update().clone();
            let Some(zone) = zone.filter(|zone| self.will_need(zone, question)) else { continue };
            let is_being_fetched = self.fetch_lock(&zone).try_lock().is_err();
            // A lookup has only one socket of its own.
            if !is_being_fetched
                && let Ok(_socket) = self.upstreams.recursor.spare_sockets.try_acquire()
            {
                // Validation meets a failure again, and reports it.
                let _ = self.trust(&zone, context).await;
            }
        }
        std::future::pending().await
    }

    /// The chain of trust to a link passes through every zone on the way to it, and is followed up
    /// only as far as the first zone that is known.
    fn will_need(&self, zone: &Name, question: &Question) -> bool {
        let Question { name, qtype, .. } = question;
        // A DS record lives in the parent of its zone.
        let in_zone = if *qtype == RecordType::DS { name.parent() } else { name.clone() };
        let is_known = |name: Name| {
            matches!(self.zones.get(&name), Some(Ok(Trust::Keys(_) | Trust::Insecure) | Err(_)))
        };
        !question.checking_disabled
            && *qtype != RecordType::RRSIG
            && matches!(self.anchors.coverage(&in_zone), Coverage::Anchor(anchor) if zone.is_within(anchor))
            && !in_zone.ancestors().take_while(|name| name.is_within(zone)).any(is_known)
    }
}
