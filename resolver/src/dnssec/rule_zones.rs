//! Finds out whether a rule's zone is a signed part of the public tree, or a private one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oblique_service::Throttle;
use oblique_wire::{Name, RecordType};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::anchors::Coverage;
use super::trust::unchecked;
use super::validator::{Security, Trust, Validator};
use crate::lookup::{Context, LookupError, StepKind};
use crate::records::Found;

/// The zones of the rules that do not insist on validation.
#[derive(Default)]
pub(crate) struct RuleZones(HashMap<Name, Option<ParentsWord>>);

/// What the public parent has said of a zone whose rule leaves validation open.
#[derive(Default)]
struct ParentsWord {
    has_ds: AtomicBool,
    /// Whether it has ever answered.
    is_known: AtomicBool,
    was_asked: AtomicBool,
    /// It is locked while the parent is asked.
    ask_again: Mutex<Option<Instant>>,
}

impl RuleZones {
    /// `validate` is what the rule says.
    pub(crate) fn add(&mut self, zone: Name, validate: Option<bool>) {
        match validate {
            Some(true) => {}
            Some(false) => drop(self.0.insert(zone, None)),
            None => drop(self.0.insert(zone, Some(ParentsWord::default()))),
        }
    }

    /// Whether the chain of trust stops above `zone`.
    pub(super) fn is_private(&self, zone: &[u8]) -> bool {
        let is_unsigned = |word: &ParentsWord| !word.has_ds.load(Relaxed);
        self.0.get(zone).is_some_and(|word| word.as_ref().is_none_or(is_unsigned))
    }
}

impl Validator {
    /// Brings the coverage of `name` up to date, and returns for how many seconds that is sure.
    pub(crate) async fn check_rule_zones(&self, name: &Name, context: &Context) -> u32 {
        let zones = &self.anchors.rule_zones.0;
        let mut seconds = u32::MAX;
        if zones.is_empty() {
            return seconds;
        }
        for zone in (1..=name.depth()).map(|depth| name.ancestor(depth)) {
            let Some(Some(word)) = zones.get(&zone) else { continue };
            let is_up_to_parent = self.anchors.at(&zone).is_none()
                && self.anchors.coverage(&zone) != Coverage::NegativeAnchor
                && matches!(self.anchors.coverage(&zone.parent()), Coverage::Anchor(_));
            if !is_up_to_parent {
                continue;
            }
            // Boxing the rare case keeps the future of the common one small.
            Box::pin(self.ask_parent_if_due(&zone, word)).await;
            if !word.is_known.load(Relaxed) {
                seconds = RETRY_SECONDS;
            }
            context.trace(StepKind::Dnssec, || match word.has_ds.load(Relaxed) {
                true => format!("the parent of {zone} has a DS for it, so it is validated"),
                false => format!("no DS is known for {zone}, so it counts as private"),
            });
        }
        seconds
    }

    /// If the parent cannot be heard, its last word holds. A private zone must work while the
    /// Internet does not.
    async fn ask_parent_if_due(&self, zone: &Name, word: &ParentsWord) {
        let mut ask_again = match word.ask_again.try_lock() {
            Ok(guard) => guard,
            Err(_) if word.was_asked.load(Relaxed) => return,
            Err(_) => word.ask_again.lock().await,
        };
        if ask_again.is_some_and(|due| Instant::now() < due) {
            return;
        }
        let seconds = match timeout(PATIENCE, self.has_ds(zone)).await {
            Ok(Ok((has_ds, lifetime))) => {
                word.has_ds.store(has_ds, Relaxed);
                word.is_known.store(true, Relaxed);
                lifetime.clamp(RETRY_SECONDS, MAX_SECONDS)
            }
            _ => {
                // The zone's keys have outlived a reload, which the parent's word has not.
                if matches!(self.zones.get(zone), Some(Ok(Trust::Keys(_)))) {
                    word.has_ds.store(true, Relaxed);
                }
                if !word.has_ds.load(Relaxed) && WARNING.is_due() {
                    tracing::warn!(%zone, "cannot learn whether a rule's zone is signed, so it is not validated; set the rule's `validate`");
                }
                RETRY_SECONDS
            }
        };
        word.was_asked.store(true, Relaxed);
        *ask_again = Some(Instant::now() + Duration::from_secs(seconds.into()));
    }

    /// It has a budget of its own, so that no client can make it fail.
    async fn has_ds(&self, zone: &Name) -> Result<(bool, u32), LookupError> {
        let context = Context::new(PATIENCE);
        let question = unchecked(zone, RecordType::DS);
        let link = self.upstreams.fetch(&question, &[], &context).await?.link;
        let (link, security) = self.validate(link, &question, &context).await?;
        Ok((matches!(link.found, Found::Data(_)) && security == Security::Secure, link.lifetime()))
    }
}

static WARNING: Throttle = Throttle::new();

/// This leaves time to ask the zone itself before the client gives up.
const PATIENCE: Duration = Duration::from_millis(1500);
const RETRY_SECONDS: u32 = 30;
const MAX_SECONDS: u32 = 86_400;
