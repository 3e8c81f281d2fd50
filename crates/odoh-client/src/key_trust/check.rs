//! The steps of one check: the proxy's copy, then the signed record, and then the target's own list.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Basis, Evidence, FIRST_RECORD_RETRY, KeyList, KeyTrust, Lookup, MAX_GRACE, MAX_LIFETIME, Offer,
    Outcome, Purpose, Refusal, Request,
};

/// A check in progress.
#[derive(Debug)]
pub(super) struct Check<K> {
    step: Step<K>,
    /// There was no key when it started, so queries may be waiting.
    is_awaited: bool,
    /// The record was due by the clock when it started.
    is_scheduled: bool,
    /// The record has turned out to be absent, or could not be had.
    is_without_record: bool,
    /// A rotation can fall between two requests, so the first disagreement only starts over.
    is_recheck: bool,
    fetched_directly: Option<KeyList<K>>,
}

/// What a check is waiting for.
#[derive(Clone, Debug)]
enum Step<K> {
    Copy,
    FirstLookup,
    SecondLookup { first: KeyList<K> },
    Tunnel,
    Direct,
}

enum Next<K> {
    Step(Step<K>),
    End(Outcome),
}

impl<K: Clone + PartialEq> KeyTrust<K> {
    /// Starts a check if one is due and none is running, and says whether it did.
    pub fn start_check(&mut self, now: Instant) -> bool {
        if self.pinned.is_some() || self.check.is_some() || now < self.paused_until {
            return false;
        }
        let is_awaited = self.key_for(Purpose::Query, now).is_none();
        let is_scheduled = self.record_due <= now;
        let is_copy_due = self.copy.as_ref().is_some_and(|copy| copy.refresh_at <= now);
        if !(is_awaited || is_scheduled || is_copy_due || self.is_list_due(now)) {
            return false;
        }
        self.check = Some(Check {
            step: Step::Copy,
            is_awaited,
            is_scheduled,
            is_without_record: false,
            is_recheck: false,
            fetched_directly: None,
        });
        true
    }

    /// Returns what the running check needs, or `None` if no check is running.
    pub fn request(&self) -> Option<Request> {
        let check = self.check.as_ref()?;
        // With a copy, another path is worth showing the target's name only before the first query.
        let may_leave_route =
            check.is_scheduled && (self.copy.is_none() || self.confirmed.is_none());
        let lookup = |is_second| Request::SignedRecord(Lookup { is_second, may_leave_route });
        Some(match check.step {
            Step::Copy => Request::SharedCopy { is_recheck: check.is_recheck },
            Step::FirstLookup => lookup(false),
            Step::SecondLookup { .. } => lookup(true),
            Step::Tunnel => Request::ListThroughTunnel,
            Step::Direct => Request::ListDirectly,
        })
    }

    /// Whether a later step of the running check will most likely be the tunnel, which the caller may
    /// then start beside this one. That changes nothing in how the evidence is judged.
    pub fn foresees_tunnel(&self, now: Instant) -> bool {
        let Some(check) = &self.check else { return false };
        let may_have_copy = self.copy.is_some() || self.last_basis.is_none();
        let is_ahead = match check.step {
            Step::Copy => may_have_copy && !self.has_failed && self.earlier.is_none(),
            Step::FirstLookup => self.copy.is_some(),
            Step::SecondLookup { .. } | Step::Tunnel | Step::Direct => false,
        };
        is_ahead && !check.is_recheck && !self.is_signed && self.confirmed_key(now).is_none()
    }

    /// Takes the reply to [`Self::request`], and returns the outcome if that ends the check.
    pub fn handle_evidence(&mut self, evidence: Evidence<K>, now: Instant) -> Option<Outcome> {
        let mut check = self.check.take()?;
        let evidence = match evidence {
            Evidence::Listed(list) if list.keys.is_empty() => Evidence::Unavailable,
            evidence => evidence,
        };
        match self.advance(&mut check, evidence, now) {
            Next::Step(step) => {
                self.check = Some(Check { step, ..check });
                None
            }
            Next::End(outcome) => {
                self.has_failed = matches!(outcome, Outcome::Refused(_));
                if let Outcome::Refused(refusal) = outcome {
                    self.paused_until = now + self.pause_after(refusal, now);
                }
                Some(outcome)
            }
        }
    }

    /// Returns the key that can carry the question for the record, though nobody vouches for it.
    pub(super) fn carrier<'a>(&'a self, check: &'a Check<K>) -> Option<&'a K> {
        let fetched = check.fetched_directly.as_ref().map(|list| &list.keys[0]);
        let former = self.confirmed.as_ref().map(|(confirmed, _)| &confirmed.key);
        self.copy.as_ref().map(|copy| &copy.key).or(fetched).or(former)
    }

    fn advance(&mut self, check: &mut Check<K>, evidence: Evidence<K>, now: Instant) -> Next<K> {
        use Evidence::{Absent, Listed, Unavailable};
        match (check.step.clone(), evidence) {
            (Step::Copy, Listed(copy)) => {
                self.adopt_earlier(&copy, now);
                self.read_copy(copy, now);
            }
            (Step::Copy, Absent) => {
                (self.copy, self.earlier, self.is_enforced) = (None, None, false)
            }
            (Step::FirstLookup, Listed(first)) => {
                self.handle_signed_before(now);
                return Next::Step(Step::SecondLookup { first });
            }
            (Step::FirstLookup, Absent) => {
                self.is_signed = false;
                if let Some((former, Basis::Signed)) = &mut self.confirmed {
                    former.end_by(now);
                }
                check.is_without_record = true;
                self.schedule_record(check, None, now);
            }
            (Step::FirstLookup | Step::SecondLookup { .. }, Unavailable) => {
                // The lookup may have failed for want of any key to carry it.
                let needs_key = self.is_signed || self.confirmed_key(now).is_none();
                if needs_key && self.may_go_direct() && check.fetched_directly.is_none() {
                    return Next::Step(Step::Direct);
                }
                self.retry_record_later(check, now);
                if self.is_signed {
                    return Next::End(Outcome::Refused(Refusal::RecordUnavailable));
                }
                check.is_without_record = true;
            }
            (Step::SecondLookup { first }, Listed(second)) => {
                return self.judge_record(check, &first, &second, now);
            }
            (Step::SecondLookup { .. }, Absent) => {
                return self.disagree(check, Refusal::RecordVaries, now);
            }
            (Step::Tunnel, Listed(list)) => {
                let is_listed =
                    |key: &K| list.keys.contains(key) || list.next.as_ref() == Some(key);
                let Some(mut offer) = self.confirm_copy(is_listed, MAX_LIFETIME, now) else {
                    return self.disagree(check, Refusal::CopyDiffers, now);
                };
                offer.refresh_at = now + self.between(MAX_LIFETIME / 2, MAX_LIFETIME * 7 / 8);
                return self.confirm(offer, Basis::Checked);
            }
            (Step::Direct, Listed(list)) => check.fetched_directly = Some(list),
            (_, Absent | Unavailable) => return Next::End(Outcome::Refused(Refusal::Unavailable)),
        }
        self.next_step(check, now)
    }

    fn next_step(&mut self, check: &Check<K>, now: Instant) -> Next<K> {
        let has_key = self.confirmed_key(now).is_some();
        // Whatever else is due gets a check of its own, for which no query waits.
        if has_key && check.is_awaited && !check.is_recheck {
            return Next::End(Outcome::Unchanged);
        }
        let wants_record = check.is_scheduled || (self.is_signed && !has_key);
        if wants_record && !check.is_without_record {
            return Next::Step(Step::FirstLookup);
        }
        if has_key && !self.is_list_due(now) {
            return Next::End(Outcome::Unchanged);
        }
        match &check.fetched_directly {
            _ if self.copy.is_some() => Next::Step(Step::Tunnel),
            Some(list) => {
                let offer = Offer::lasting(list.keys[0].clone(), None, list.lifetime, now);
                self.confirm(offer, Basis::Direct)
            }
            None if self.may_go_direct() => Next::Step(Step::Direct),
            None => Next::End(Outcome::Refused(Refusal::NoSharedCopy)),
        }
    }

    fn judge_record(
        &mut self,
        check: &mut Check<K>,
        first: &KeyList<K>,
        second: &KeyList<K>,
        now: Instant,
    ) -> Next<K> {
        if self.copy.is_some() {
            // The record's TTL is ignored, since the target could give each client its own.
            let is_signed = |key: &K| first.keys.contains(key) && second.keys.contains(key);
            let Some(offer) = self.confirm_copy(is_signed, RECORD_INTERVAL, now) else {
                return self.disagree(check, Refusal::NotSigned, now);
            };
            self.schedule_record(check, None, now);
            return self.confirm(offer, Basis::Signed);
        }
        if first.keys[0] != second.keys[0] {
            return self.disagree(check, Refusal::RecordVaries, now);
        }
        let ttl = first.lifetime.min(RECORD_INTERVAL);
        let offer = Offer::lasting(first.keys[0].clone(), None, ttl, now);
        self.schedule_record(check, Some(offer.refresh_at), now);
        self.confirm(offer, Basis::Signed)
    }

    /// Returns what the copy offers and the target lists too. A next key counts only if it is the
    /// copy's, or the target could ready one client alone for a rotation.
    fn confirm_copy(
        &self,
        is_listed: impl Fn(&K) -> bool,
        lifetime: Duration,
        now: Instant,
    ) -> Option<Offer<K>> {
        let copy = self.copy.as_ref().filter(|copy| is_listed(&copy.key))?;
        Some(Offer::lasting(copy.key.clone(), copy.next.clone().filter(is_listed), lifetime, now))
    }

    fn confirm(&mut self, offer: Offer<K>, basis: Basis) -> Next<K> {
        // Another route may have found a signed key since this check gave the record up.
        if self.is_signed && basis < Basis::Signed {
            return Next::End(Outcome::Refused(Refusal::RecordUnavailable));
        }
        self.confirmed = Some((offer, basis));
        let is_step_down = self.last_basis.replace(basis).is_some_and(|last| last > basis);
        Next::End(Outcome::Trusted { basis, is_step_down })
    }

    fn disagree(&mut self, check: &mut Check<K>, refusal: Refusal, now: Instant) -> Next<K> {
        if !std::mem::replace(&mut check.is_recheck, true) {
            return Next::Step(Step::Copy);
        }
        if let Some((confirmed, _)) = &mut self.confirmed {
            confirmed.end_by(now + MAX_GRACE);
        }
        if !check.is_without_record {
            self.retry_record_later(check, now);
        }
        Next::End(Outcome::Refused(refusal))
    }

    /// Only a scheduled check moves the schedule, so that the target cannot set a client's clock.
    fn schedule_record(&mut self, check: &Check<K>, time: Option<Instant>, now: Instant) {
        if check.is_scheduled {
            let usual = now + self.between(RECORD_INTERVAL / 2, RECORD_INTERVAL);
            self.record_due = time.unwrap_or(usual);
            self.record_retry = FIRST_RECORD_RETRY;
        }
    }

    /// With no key at all the record stays due, since a lookup outside the route is the only hope.
    fn retry_record_later(&mut self, check: &Check<K>, now: Instant) {
        if check.is_scheduled && self.carrier(check).is_some() {
            self.record_due = now + self.record_retry;
            let longest = if self.is_signed { FIRST_RECORD_RETRY } else { RECORD_INTERVAL };
            self.record_retry = longest.min(2 * self.record_retry);
        }
    }

    /// Whether the target's own list should be fetched again. A signed key follows the record's schedule.
    fn is_list_due(&self, now: Instant) -> bool {
        let is_due =
            |(own, basis): &(Offer<K>, _)| *basis != Basis::Signed && own.refresh_at <= now;
        self.confirmed.as_ref().is_some_and(is_due)
    }

    fn may_go_direct(&self) -> bool {
        self.may_fetch_directly && self.copy.is_none()
    }

    fn pause_after(&self, refusal: Refusal, now: Instant) -> Duration {
        let is_in_a_hurry = self.key_for(Purpose::Query, now).is_none();
        match refusal {
            Refusal::Unavailable | Refusal::NoSharedCopy if is_in_a_hurry => SHORT_PAUSE,
            _ => LONG_PAUSE,
        }
    }
}

pub(super) const RECORD_INTERVAL: Duration = Duration::from_secs(3600);
const SHORT_PAUSE: Duration = Duration::from_millis(500);
/// A proxy may wait this long before it refreshes its copy again.
const LONG_PAUSE: Duration = Duration::from_secs(10);
