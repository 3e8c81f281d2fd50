//! Links as their sources gave them, and the latest failures to get one.

use std::sync::Arc;
use std::time::Duration;

use oblique_wire::{ExtendedError, Name, Question, RecordType};
use tokio::time::Instant;

use super::answers::seconds;
use super::expiring::Expiring;
use super::flush::Flush;
use crate::lookup::LookupError;
use crate::records::{KnownLink, Link, Status};
use crate::settings::CacheSettings;

/// Every question that leads to a link shares it, whatever its flags and its view.
pub(crate) struct LinkCache {
    /// They stay past their TTLs, for as long as they may stand in for a failure.
    links: Expiring<(Name, RecordType), CachedLink>,
    /// By name, type and CD bit (RFC 9520).
    failures: Expiring<(Name, RecordType, bool), LookupError>,
    /// Names whose servers have lately given DNS64 no reply about AAAA that could be cached.
    without_aaaa: Expiring<Name, ()>,
    settings: CacheSettings,
}

#[derive(Clone)]
pub(crate) enum CachedLink {
    Known(Arc<KnownLink>),
    /// The link has failed validation, so nothing older may stand in for it.
    Bogus,
}

impl LinkCache {
    pub(crate) fn new(settings: &CacheSettings, max_bytes: u64) -> Self {
        Self {
            links: Expiring::new(max_bytes / 8 * 7),
            failures: Expiring::new(max_bytes / 32 * 3),
            without_aaaa: Expiring::new(max_bytes / 32),
            settings: settings.clone(),
        }
    }

    /// An empty cache with the same settings.
    pub(crate) fn afresh(&self, max_bytes: u64) -> Self {
        Self::new(&self.settings, max_bytes)
    }

    /// The link, however old it is.
    pub(crate) fn get(&self, question: &Question) -> Option<CachedLink> {
        self.links.get(&(question.name.clone(), question.qtype))
    }

    pub(crate) fn failure(&self, question: &Question) -> Option<LookupError> {
        self.failures.get(&(question.name.clone(), question.qtype, question.checking_disabled))
    }

    pub(crate) fn lacks_aaaa(&self, name: &Name) -> bool {
        self.without_aaaa.get(name).is_some()
    }

    pub(crate) fn note_lack_of_aaaa(&self, name: &Name, seconds: u32) {
        self.without_aaaa.insert(name.clone(), (), seconds, name.wire().len());
    }

    /// Dates a link that has just come, and holds its lifetime under the settings' ceilings.
    pub(crate) fn bounded(&self, link: Link, status: Status) -> KnownLink {
        let mut ceiling = self.settings.max_ttl;
        if link.set().is_none() {
            ceiling = ceiling.min(self.settings.max_negative_ttl);
        }
        let known = KnownLink::new(link, status);
        KnownLink { lifetime: known.lifetime.min(seconds(ceiling)), ..known }
    }

    pub(crate) fn store(&self, question: &Question, known: &Arc<KnownLink>) {
        // Nobody has validated the one, and the other is no newer than what is here.
        if question.checking_disabled || known.is_stale() {
            return;
        }
        let lifetime = Duration::from_secs(known.lifetime.into());
        self.keep(question, CachedLink::Known(known.clone()), lifetime, known.weight());
    }

    pub(crate) fn store_failure(&self, question: &Question, error: &LookupError) {
        if error.is_bogus() {
            self.keep(question, CachedLink::Bogus, Duration::ZERO, 0);
        }
        let pause = seconds(self.settings.failure_ttl);
        if pause > 0 {
            let key = (question.name.clone(), question.qtype, question.checking_disabled);
            self.failures.insert(key, error.clone(), pause, FAILURE_WEIGHT);
        }
    }

    /// `known` as it may stand in for a failure: itself within its TTL, and then stale for a while.
    pub(crate) fn as_stand_in(&self, known: Arc<KnownLink>) -> Option<Arc<KnownLink>> {
        let lifetime = known.lifetime.max(seconds(self.settings.min_ttl));
        let Some(overdue) = known.age().checked_sub(known.lifetime) else { return Some(known) };
        // Data with no TTL was never meant to be kept (RFC 8767, section 7).
        (lifetime > 0 && overdue < seconds(self.settings.serve_stale)).then(|| {
            let text = "no fresh answer could be had";
            Arc::new(KnownLink {
                learnt: Instant::now(),
                lifetime: STALE_TTL,
                note: Some(ExtendedError::new(ExtendedError::STALE_ANSWER, text)),
                ..KnownLink::clone(&known)
            })
        })
    }

    /// Every failure goes, since its cause may lie in another zone. Returns how many those were,
    /// since the links are counted as the answers that they are part of.
    pub(crate) fn flush(&self, flush: &Flush) -> usize {
        let leads_there = |name: &Name, known: &KnownLink| {
            let mut name = name.clone();
            known.and_rest().filter(|known| known.next.is_some()).any(|known| {
                let target = known.link.set().and_then(|alias| alias.redirect(&name));
                name = target.unwrap_or_else(Name::root);
                flush.takes_data(&name)
            })
        };
        self.links.remove_if(|(name, _), cached| {
            flush.takes_data(name)
                || matches!(cached, CachedLink::Known(known) if leads_there(name, known))
        });
        self.without_aaaa.remove_if(|_, _| true);
        self.failures.remove_if(|_, _| true)
    }

    fn keep(&self, question: &Question, cached: CachedLink, lifetime: Duration, bytes: usize) {
        let key = (question.name.clone(), question.qtype);
        let seconds = seconds(lifetime.saturating_add(self.settings.serve_stale));
        self.links.insert_uncapped(key, cached, seconds, bytes);
    }
}

impl CachedLink {
    pub(crate) fn into_known(self) -> Option<Arc<KnownLink>> {
        match self {
            Self::Known(known) => Some(known),
            Self::Bogus => None,
        }
    }
}

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;
/// Roughly the bytes that an error points to.
const FAILURE_WEIGHT: usize = 256;
