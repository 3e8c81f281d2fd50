//! The chain of trust: from an anchor, through DS records, to the keys of a zone.

use futures_util::future::{BoxFuture, Either};
use oblique_wire::{Name, Question, RecordType};
use serde::{Deserialize, Serialize};
use tokio::time::timeout_at;

use super::entry_points::EntryPoints;
use super::keys::{Key, dnskeys};
use super::rollover::TrustAnchor;
use super::signature::VerifyError;
use super::validator::{BogusRetries, Security, Trust, Validator, bogus};
use crate::lookup::{Context, LOOKUP_TIMEOUT, LookupError, StepKind, ZoneFault};
use crate::records::{Found, Link, RrSet};

/// Something that was found, and for how many seconds it holds.
type Timed<T> = (T, u32);

/// What says which keys of a zone are its own.
#[derive(Clone, Copy)]
enum KeyAuthority<'a> {
    Anchor(&'a TrustAnchor),
    Parent(&'a EntryPoints),
}

/// What is known of a zone, on its way to another validator.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTrust {
    pub(crate) zone: Name,
    /// The data of its DNSKEY records, or `None` if it is unsigned.
    keys: Option<Vec<Vec<u8>>>,
    seconds_left: u32,
}

impl Validator {
    /// What is known of `zone`, from the cache or else by fetching and validating its DS and keys.
    pub(super) fn trust<'a>(
        &'a self,
        zone: &'a Name,
        context: &'a Context,
    ) -> impl Future<Output = Result<Trust, LookupError>> + Send + 'a {
        match self.zones.get(zone) {
            Some(known) => Either::Left(std::future::ready(known)),
            None => Either::Right(self.fetch_trust_once(zone, context)),
        }
    }

    /// Fetches the keys of the trust anchors that are due for it, so that no rollover is missed.
    pub(crate) async fn refresh_anchors(&self) {
        for anchor in self.anchors.trust_anchors().filter(|anchor| anchor.is_due_for_refresh()) {
            // A failure leaves it due, and shows when a client needs the keys.
            let _ = self
                .fetch_keys(
                    &anchor.zone,
                    KeyAuthority::Anchor(anchor),
                    &Context::new(LOOKUP_TIMEOUT),
                )
                .await;
        }
    }

    /// Leaves out the keys of trust anchors, which the next validator must see for itself.
    pub(crate) fn save(&self) -> Vec<SavedTrust> {
        let save = |(zone, trust, seconds_left): (Name, Result<Trust, _>, u32)| {
            let keys = match trust.ok()? {
                Trust::Keys(keys) => Some(keys.iter().map(|key| key.data.clone()).collect()),
                Trust::Insecure => None,
                Trust::NoZone => return None,
            };
            self.anchors.at(&zone).is_none().then_some(SavedTrust { zone, keys, seconds_left })
        };
        self.zones.entries().filter_map(save).collect()
    }

    pub(crate) fn restore(&self, saved: SavedTrust) {
        let bytes = saved.keys.as_ref().map_or(0, |keys| KEY_WEIGHT * keys.len());
        let trust = saved
            .keys
            .map_or(Trust::Insecure, |keys| Trust::Keys(Key::usable_among(dnskeys(&keys)).into()));
        self.zones.insert(saved.zone, Ok(trust), saved.seconds_left, bytes);
    }

    /// A zone's trust depends only on zones above it, so waiting for the lock cannot deadlock. It is
    /// boxed because it recurses.
    fn fetch_trust_once<'a>(
        &'a self,
        zone: &'a Name,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Trust, LookupError>> {
        Box::pin(async move {
            let lock = self.fetch_lock(zone);
            let _turn = timeout_at(context.deadline, lock.lock())
                .await
                .map_err(|_| context.timeout_error())?;
            if let Some(known) = self.zones.get(zone) {
                return known;
            }
            let (trust, seconds) = match self.fetch_trust(zone, context).await {
                Ok((trust, seconds)) => (Ok(trust), seconds),
                Err(error @ LookupError::Bogus(_)) => (Err(error), BOGUS_SECONDS),
                Err(error) if is_about_zone(&error) => (Err(error), OUTAGE_SECONDS),
                Err(error) => return Err(error),
            };
            let key_count = if let Ok(Trust::Keys(keys)) = &trust { keys.len() } else { 0 };
            self.zones.insert(zone.clone(), trust.clone(), seconds, KEY_WEIGHT * key_count);
            trust
        })
    }

    async fn fetch_trust(
        &self,
        zone: &Name,
        context: &Context,
    ) -> Result<Timed<Trust>, LookupError> {
        if let Some(anchor) = self.anchors.at(zone) {
            return self.fetch_keys(zone, KeyAuthority::Anchor(anchor), context).await;
        }
        if self.is_below_unsigned_zone(zone, context).await {
            return Ok((Trust::Insecure, MIN_INSECURE_SECONDS));
        }
        let question = unchecked(zone, RecordType::DS);
        let link = match self.upstreams.recursor.ds_from_referral(zone) {
            Some(link) => link,
            None => self.fetch_lasting(&question, context).await?,
        };
        let (link, security) = self.validate(link, &question, context).await?;
        let lifetime = link.lifetime();
        match (link.found, security) {
            (Found::Data(ds), Security::Secure) => {
                let entry_points = EntryPoints { digests: ds.data, keys: Vec::new() };
                let (trust, seconds) =
                    self.fetch_keys(zone, KeyAuthority::Parent(&entry_points), context).await?;
                Ok((trust, seconds.min(lifetime)))
            }
            (_, Security::Secure) => Ok((Trust::NoZone, lifetime)),
            _ => Ok((Trust::Insecure, lifetime.max(MIN_INSECURE_SECONDS))),
        }
    }

    /// An unsigned zone is not asked for DS records, since its servers may be of the kind that
    /// answers nothing but A.
    async fn is_below_unsigned_zone(&self, zone: &Name, context: &Context) -> bool {
        let Some(above) = self.upstreams.recursor.known_zone_above(zone) else { return false };
        self.anchors.coverage(&above) == self.anchors.coverage(zone)
            && above != *zone
            && matches!(self.trust(&above, context).await, Ok(Trust::Insecure))
    }

    async fn fetch_keys(
        &self,
        zone: &Name,
        authority: KeyAuthority<'_>,
        context: &Context,
    ) -> Result<Timed<Trust>, LookupError> {
        let given = match authority {
            KeyAuthority::Anchor(anchor) => &anchor.configured,
            KeyAuthority::Parent(entry_points) => entry_points,
        };
        // RFC 4035, section 5.2.
        if given.key_tags().is_empty() {
            context.trace(StepKind::Dnssec, || {
                format!("{zone} uses no supported algorithm, so counts as unsigned")
            });
            return Ok((Trust::Insecure, u32::MAX));
        }
        let question = unchecked(zone, RecordType::DNSKEY);
        let mut link = self.fetch_lasting(&question, context).await?;
        let mut retries = BogusRetries::new(&self.upstreams, &question, context);
        loop {
            let accepted = match &mut link {
                Link { found: Found::Data(set), .. } => self.accept_keys(set, authority, context),
                _ => Err(given.missing_key().into()),
            };
            match accepted {
                Ok(keys) => return Ok((Trust::Keys(keys.into()), link.lifetime())),
                Err(error) => {
                    let rejection = bogus(zone, &question, &link, error, context);
                    link = retries.next(&link, rejection).await?;
                }
            }
        }
    }

    /// A forwarder could give one client a TTL of zero, and know it by the queries for keys that
    /// follow its every lookup. So a short TTL is raised, and validation then cuts it to what is signed.
    async fn fetch_lasting(
        &self,
        question: &Question,
        context: &Context,
    ) -> Result<Link, LookupError> {
        let mut link = self.upstreams.fetch(question, &[], context).await?.link;
        if link.origin.is_none() {
            link.change_ttls(|ttl| ttl.max(MIN_FORWARDED_SECONDS));
        }
        Ok(link)
    }

    /// The keys in the DNSKEY set `set`, if one that `authority` names has signed it.
    fn accept_keys(
        &self,
        set: &mut RrSet,
        authority: KeyAuthority<'_>,
        context: &Context,
    ) -> Result<Vec<Key>, VerifyError> {
        let now = self.clock.unix_time();
        let (verified, authority) = match authority {
            KeyAuthority::Anchor(anchor) => {
                (anchor.verify(set, &self.verifier, now, &context.budget)?, "the trust anchor")
            }
            KeyAuthority::Parent(ds) => {
                (ds.verify(set, &self.verifier, now, &context.budget)?, "its DS")
            }
        };
        context.trace(StepKind::Dnssec, || {
            format!(
                "{} DNSKEY is signed by key {}, which {authority} names",
                set.name, verified.key_tag
            )
        });
        Ok(Key::usable_among(dnskeys(&set.data)))
    }
}

/// A question that a forwarder should answer even if it finds the data bogus.
pub(super) fn unchecked(name: &Name, qtype: RecordType) -> Question {
    Question { checking_disabled: true, ..Question::new(name.clone(), qtype) }
}

/// Other errors say more about this lookup, or about our own load, than about the zone.
fn is_about_zone(error: &LookupError) -> bool {
    matches!(error, LookupError::Upstream(_))
        || matches!(error.zone_fault(), Some(ZoneFault::Server { .. } | ZoneFault::Host(..)))
}

const BOGUS_SECONDS: u32 = 30;
const OUTAGE_SECONDS: u32 = 1;
/// It is short beside the margins of a key rollover, which it eats into.
const MIN_FORWARDED_SECONDS: u32 = 900;
/// A denial from an unsigned parent may have no SOA, and so no lifetime.
const MIN_INSECURE_SECONDS: u32 = 30;
/// Roughly the bytes that a parsed key takes.
const KEY_WEIGHT: usize = 2048;
