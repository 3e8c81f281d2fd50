//! Judges a link by the chain of trust above it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use oblique_wire::{Name, Question, RecordType};
use quick_cache::sync::Cache;

use super::aggressive::AggressiveCache;
use super::anchors::{Anchors, Coverage};
use super::denial::{Claim, Proof, prove};
use super::keys::Key;
use super::signature::{Signer, Verifier, VerifyError};
use crate::cache::{Expiring, Flush};
use crate::lookup::{Bogus, Context, DnssecFault, LookupError, StepKind};
use crate::network::Network;
use crate::records::{Found, Link, RrSet, Rrsig};
use crate::upstreams::Upstreams;

pub(crate) struct Validator {
    pub(crate) anchors: Arc<Anchors>,
    pub(super) upstreams: Arc<Upstreams>,
    pub(super) zones: Expiring<Name, Result<Trust, LookupError>>,
    /// A lock for each zone whose keys are being fetched, so that they are fetched once.
    fetch_locks: Cache<Name, Arc<tokio::sync::Mutex<()>>>,
    pub(super) verifier: Verifier,
    aggressive: Option<AggressiveCache>,
    pub(super) clock: Arc<dyn Network>,
}

/// What validation has shown of a link that is not bogus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Security {
    /// Every record set in the link has been verified.
    Secure,
    /// The same, and it proves that a zone with no DS starts here.
    UnsignedZone,
    Insecure,
}

/// What is known of a name as the apex of a zone.
#[derive(Clone)]
pub(super) enum Trust {
    Keys(Arc<[Key]>),
    Insecure,
    NoZone,
}

/// Why a link is not accepted.
enum Rejection {
    /// The fault is in this reply, so another server may give a better one.
    Reply(LookupError),
    /// The fault is in the chain of trust above it, or in the budget.
    Final(LookupError),
}

/// The link under validation, and what it answers.
struct Subject<'a> {
    link: &'a mut Link,
    question: &'a Question,
    context: &'a Context,
}

impl Validator {
    /// Its caches take at most `max_bytes`.
    pub(crate) fn new(
        anchors: Arc<Anchors>,
        upstreams: Arc<Upstreams>,
        clock: Arc<dyn Network>,
        aggressive_nsec: bool,
        max_bytes: u64,
    ) -> Self {
        Self {
            anchors,
            upstreams,
            zones: Expiring::new(max_bytes / 8 * 3),
            fetch_locks: Cache::new(FETCH_LOCKS),
            verifier: Verifier::new(max_bytes / 8),
            aggressive: aggressive_nsec.then(|| AggressiveCache::new(max_bytes / 2)),
            clock,
        }
    }

    /// A validator with the same anchors, and empty caches.
    pub(crate) fn afresh(&self, upstreams: Arc<Upstreams>, max_bytes: u64) -> Self {
        Self::new(
            self.anchors.clone(),
            upstreams,
            self.clock.clone(),
            self.aggressive.is_some(),
            max_bytes,
        )
    }

    /// Returns how many entries went.
    pub(crate) fn flush(&self, flush: &Flush) -> usize {
        if let Some(aggressive) = &self.aggressive {
            aggressive.flush(flush);
        }
        self.zones.remove_if(|zone, trust| match trust {
            Ok(_) => flush.takes_data(zone),
            // The failure of a zone's keys is the failure of every name in it.
            Err(_) => flush.touches_zone(zone),
        })
    }

    /// A secure link that follows from earlier ones.
    pub(crate) fn infer(&self, question: &Question, context: &Context) -> Option<Link> {
        use RecordType as T;
        let aggressive = self.aggressive.as_ref()?;
        let Coverage::Anchor(anchor) = self.anchors.coverage(&question.name) else { return None };
        if matches!(question.qtype, T::DS | T::RRSIG | T::NSEC | T::ANY) {
            return None;
        }
        // A zone above the name's anchor or rule does not speak for the name.
        let rule = self.upstreams.route(&question.name).rule;
        let least_depth = anchor.depth().max(rule.map_or(0, Name::depth));
        let is_zone = |name: &Name| {
            matches!(self.zones.get(name), Some(Ok(Trust::Keys(_) | Trust::Insecure)))
        };
        let zone =
            question.name.ancestors().find(is_zone).filter(|zone| zone.depth() >= least_depth)?;
        aggressive.infer(&zone, question, &context.budget)
    }

    /// Validates `link`. If it is bogus, the zone's other servers are asked for a better one.
    pub(crate) async fn validate(
        &self,
        mut link: Link,
        question: &Question,
        context: &Context,
    ) -> Result<(Link, Security), LookupError> {
        let mut retries = BogusRetries::new(&self.upstreams, question, context);
        loop {
            match self.judge(Subject { link: &mut link, question, context }).await {
                Ok(security) => return Ok((link, security)),
                Err(Rejection::Final(error)) => return Err(error),
                Err(Rejection::Reply(error)) => link = retries.next(&link, error).await?,
            }
        }
    }

    pub(super) fn fetch_lock(&self, zone: &Name) -> Arc<tokio::sync::Mutex<()>> {
        let Ok(lock) =
            self.fetch_locks.get_or_insert_with(zone, || Ok::<_, Infallible>(Arc::default()));
        lock
    }

    async fn judge(&self, mut subject: Subject<'_>) -> Result<Security, Rejection> {
        let Question { name, qtype, .. } = subject.question;
        // A DS record lives in the parent of its zone.
        let in_zone = if *qtype == RecordType::DS { name.parent() } else { name.clone() };
        let Coverage::Anchor(anchor) = self.anchors.coverage(&in_zone) else {
            return Ok(Security::Insecure);
        };
        // Signatures are not signed themselves.
        if *qtype == RecordType::RRSIG {
            return Ok(Security::Insecure);
        }
        // The lowest name that could be the apex of the zone that must have signed the link.
        let lowest = match subject.link.set() {
            Some(dname) if dname.name != *name => dname.name.clone(),
            _ => in_zone,
        };
        if !lowest.is_within(anchor) {
            return Err(subject.reject(anchor, DnssecFault::RedirectedAboveAnchor.into()));
        }
        let Some(zone) = claimed_signer(subject.link, &lowest, anchor) else {
            return self.judge_unsigned(&subject, &lowest, anchor).await;
        };
        let keys = match self.trust(&zone, subject.context).await.map_err(Rejection::Final)? {
            Trust::Keys(keys) => keys,
            Trust::Insecure => return Ok(Security::Insecure),
            Trust::NoZone => return Err(subject.reject(&zone, DnssecFault::SignerIsNoZone.into())),
        };
        let signer = Signer { zone: &zone, keys: &keys, now: self.clock.unix_time() };
        self.judge_signed(&mut subject, signer).map_err(|error| subject.reject(&zone, error))
    }

    /// An unsigned link is acceptable only if an unsigned zone starts between `anchor` and `lowest`.
    async fn judge_unsigned(
        &self,
        subject: &Subject<'_>,
        lowest: &Name,
        anchor: &Name,
    ) -> Result<Security, Rejection> {
        // Starting at the zone whose server gave the link saves the DS queries above it.
        let served_by = subject.link.origin.as_ref().map(|origin| &origin.zone);
        let top = served_by
            .filter(|zone| zone.is_within(anchor) && lowest.is_within(zone))
            .unwrap_or(anchor);
        let mut signed_zone = top.clone();
        for depth in top.depth()..=lowest.depth() {
            let name = lowest.ancestor(depth);
            match self.trust(&name, subject.context).await {
                Ok(Trust::Insecure) => return Ok(Security::Insecure),
                Ok(Trust::Keys(_)) => signed_zone = name,
                Ok(Trust::NoZone) => {}
                Err(error) if name == *top || error.is_fatal() => {
                    return Err(Rejection::Final(error));
                }
                Err(LookupError::Bogus(_)) => break,
                // Whether the link should be signed is not known, which is an outage.
                Err(error) => return Err(Rejection::Reply(error)),
            }
        }
        Err(subject.reject(&signed_zone, DnssecFault::Unsigned.into()))
    }

    fn judge_signed(
        &self,
        subject: &mut Subject<'_>,
        signer: Signer<'_>,
    ) -> Result<Security, VerifyError> {
        let Subject { link, question, context } = subject;
        let Some(set) = link.set_mut() else { return self.judge_denial(subject, signer) };
        let verified = self.verifier.verify(set, signer, &context.budget)?;
        context.trace(StepKind::Dnssec, || {
            format!(
                "{} {} is signed by key {} of {}",
                set.name, set.rtype, verified.key_tag, signer.zone
            )
        });
        let Some(wildcard_parent) = verified.wildcard_parent else {
            if set.rtype == RecordType::DNAME {
                self.learn(signer.zone, set, set.ttl);
            }
            // No proof is needed, so what came as one has not been verified.
            link.proof.clear();
            return Ok(Security::Secure);
        };
        let owner = set.name.clone();
        let source = wildcard_parent.wildcard().map(|name| RrSet { name, ..set.clone() });
        self.verify_proof(link, signer, context)?;
        let claim = Claim::Wildcard(&wildcard_parent);
        let proof = prove(claim, &owner, signer.zone, link.proof.iter(), &context.budget)?;
        self.learn_proof(link, proof, signer.zone, source.filter(may_be_expanded));
        trace_proof(context, question, link, proof, signer.zone);
        Ok(proof.into())
    }

    fn judge_denial(
        &self,
        subject: &mut Subject<'_>,
        signer: Signer<'_>,
    ) -> Result<Security, VerifyError> {
        let Subject { link, question, context } = subject;
        self.verify_proof(link, signer, context)?;
        let prove =
            |claim| prove(claim, &question.name, signer.zone, link.proof.iter(), &context.budget);
        let no_data = Claim::NoData(question.qtype);
        let proof = match link.found {
            Found::NoName => match prove(Claim::NoName) {
                // Some servers say NXDOMAIN of a name that their own proof shows to exist.
                Err(error @ VerifyError::Bogus(_)) => {
                    let proof = prove(no_data).ok().filter(|proof| *proof != Proof::Insecure);
                    link.found = Found::NoData;
                    proof.ok_or(error)?
                }
                outcome => outcome?,
            },
            _ => prove(no_data)?,
        };
        self.learn_proof(link, proof, signer.zone, None);
        trace_proof(context, question, link, proof, signer.zone);
        Ok(proof.into())
    }

    /// Leaves the link with only such proof as `signer` has really signed.
    fn verify_proof(
        &self,
        link: &mut Link,
        signer: Signer<'_>,
        context: &Context,
    ) -> Result<(), VerifyError> {
        // A forwarder's reply also holds the proofs for other links.
        link.proof.retain(|set| {
            set.rtype == RecordType::SOA
                || Rrsig::all_of(set).any(|rrsig| rrsig.signer == *signer.zone)
        });
        for set in &mut link.proof {
            if self.verifier.verify(set, signer, &context.budget)?.wildcard_parent.is_some() {
                return Err(DnssecFault::ProofFromWildcard.into());
            }
        }
        Ok(())
    }

    fn learn_proof(&self, link: &Link, proof: Proof, zone: &Name, wildcard: Option<RrSet>) {
        if proof != Proof::Absent {
            return;
        }
        let lifetime = link.lifetime();
        for set in link.proof.iter().chain(&wildcard) {
            self.learn(zone, set, lifetime);
        }
    }

    fn learn(&self, zone: &Name, set: &RrSet, lifetime: u32) {
        if let Some(aggressive) = &self.aggressive {
            aggressive.learn(zone, set, lifetime);
        }
    }
}

impl Subject<'_> {
    fn reject(&self, zone: &Name, error: VerifyError) -> Rejection {
        match bogus(zone, self.question, self.link, error, self.context) {
            error if error.is_fatal() => Rejection::Final(error),
            error => Rejection::Reply(error),
        }
    }
}

impl From<Proof> for Security {
    fn from(proof: Proof) -> Self {
        match proof {
            Proof::Absent => Self::Secure,
            Proof::UnsignedZone => Self::UnsignedZone,
            Proof::Insecure => Self::Insecure,
        }
    }
}

/// Fetches a link again from servers that have not yet given a bogus one.
pub(super) struct BogusRetries<'a> {
    upstreams: &'a Upstreams,
    question: &'a Question,
    context: &'a Context,
    avoid: Vec<SocketAddr>,
    asked: usize,
}

impl<'a> BogusRetries<'a> {
    pub(super) fn new(
        upstreams: &'a Upstreams,
        question: &'a Question,
        context: &'a Context,
    ) -> Self {
        Self { upstreams, question, context, avoid: Vec::new(), asked: 0 }
    }

    /// Another link in place of `bad`. If there is none, the error is `rejection`.
    pub(super) async fn next(
        &mut self,
        bad: &Link,
        rejection: LookupError,
    ) -> Result<Link, LookupError> {
        if self.asked == 0 && rejection.is_bogus() && may_be_from_dns64(bad, self.question) {
            self.asked += 1;
            return match Box::pin(self.upstreams.fetch_with_cd(self.question, self.context)).await {
                Ok(Some(link)) => Ok(link),
                Err(error) if error.is_fatal() => Err(error),
                Ok(None) | Err(_) => Err(rejection),
            };
        }
        let origin =
            bad.origin.as_ref().filter(|_| self.asked < MAX_BOGUS_RETRIES && !rejection.is_fatal());
        let Some(origin) = origin else { return Err(rejection) };
        // The first DS link may be only part of a referral, so its server is asked properly.
        if self.asked > 0 || self.question.qtype != RecordType::DS {
            self.avoid.push(origin.server);
        }
        self.asked += 1;
        // Boxing the rare case keeps the future of the common one small.
        match Box::pin(self.upstreams.fetch(self.question, &self.avoid, self.context)).await {
            Ok(fetched) => Ok(fetched.link),
            Err(error) if error.is_fatal() => Err(error),
            Err(_) => Err(rejection),
        }
    }
}

/// A forwarder with DNS64 replaces a signed answer with unsigned records, unless it is asked with CD
/// (RFC 6147, section 5.5). Nothing is remembered of that, or one reply could give a stub a habit.
fn may_be_from_dns64(link: &Link, question: &Question) -> bool {
    question.qtype == RecordType::AAAA
        && link.origin.is_none()
        && link.set().is_some_and(|set| Rrsig::all_of(set).next().is_none())
}

/// The error for `link`, which answers `question` and fails validation in `zone`.
pub(super) fn bogus(
    zone: &Name,
    question: &Question,
    link: &Link,
    error: VerifyError,
    context: &Context,
) -> LookupError {
    let fault = match error {
        VerifyError::Bogus(fault) => fault,
        VerifyError::Budget(exhausted) => return exhausted.into(),
    };
    let bogus = Bogus {
        zone: zone.clone(),
        name: question.name.clone(),
        rtype: question.qtype,
        fault,
        server: link.origin.as_ref().map(|origin| origin.server),
    };
    context.trace(StepKind::Dnssec, || format!("bogus: {bogus}"));
    bogus.into()
}

/// The deepest zone between `anchor` and `lowest` that a signature in `link` names as its signer.
fn claimed_signer(link: &Link, lowest: &Name, anchor: &Name) -> Option<Name> {
    let signed = link.set().map_or(&link.proof[..], std::slice::from_ref);
    let signers = signed.iter().flat_map(Rrsig::all_of).map(|rrsig| rrsig.signer);
    signers
        .filter(|signer| lowest.is_within(signer) && signer.is_within(anchor))
        .max_by_key(Name::depth)
}

/// Whether a wildcard's set of this type means the same at every name that it stands for.
fn may_be_expanded(set: &RrSet) -> bool {
    use RecordType as T;
    !matches!(set.rtype, T::NSEC | T::NSEC3 | T::DNAME | T::NS | T::DS)
}

fn trace_proof(context: &Context, question: &Question, link: &Link, proof: Proof, zone: &Name) {
    let Question { name, qtype, .. } = question;
    context.trace(StepKind::Dnssec, || match (proof, &link.found) {
        (Proof::UnsignedZone, _) => {
            format!("{zone} proves that {name} has no DS, so that zone is unsigned")
        }
        (Proof::Insecure, _) => {
            format!("{zone} uses opt-out or over 150 iterations, so {name} is insecure")
        }
        (_, Found::NoName) => format!("{zone} proves that {name} does not exist"),
        (_, Found::NoData) => format!("{zone} proves that {name} has no {qtype}"),
        _ => format!("{zone} proves that a wildcard stands for {name}"),
    });
}

const MAX_BOGUS_RETRIES: usize = 4;
const FETCH_LOCKS: usize = 256;
