//! The rules one by one, and then all at once against a hostile party. A key is a number here.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Evidence::{Absent, Unavailable};
use super::*;

/// These lookups may leave the route, and the two below may not.
const FIRST_LOOKUP: Request = lookup(false, true);
const SECOND_LOOKUP: Request = lookup(true, true);
const FIRST_ON_ROUTE: Request = lookup(false, false);
const SECOND_ON_ROUTE: Request = lookup(true, false);
const COPY: Request = Request::SharedCopy { is_recheck: false };
const FRESH_COPY: Request = Request::SharedCopy { is_recheck: true };
const TUNNEL: Request = Request::ListThroughTunnel;
const DIRECT: Request = Request::ListDirectly;

const fn lookup(is_second: bool, may_leave_route: bool) -> Request {
    Request::SignedRecord(Lookup { is_second, may_leave_route })
}

pub(super) fn list(keys: &[u8], next: Option<u8>, seconds: u64) -> KeyList<u8> {
    KeyList { keys: keys.into(), next, lifetime: Duration::from_secs(seconds), is_enforced: true }
}

fn listed(keys: &[u8], seconds: u64) -> Evidence<u8> {
    Evidence::Listed(list(keys, None, seconds))
}

fn trusted(basis: Basis) -> Outcome {
    Outcome::Trusted { basis, is_step_down: false }
}

/// A state machine with its own clock. Each random time is the earliest that it can be.
struct Client {
    trust: KeyTrust<u8>,
    now: Instant,
}

impl Client {
    fn new(may_fetch_directly: bool) -> Self {
        let now = Instant::now();
        Self { trust: KeyTrust::new(may_fetch_directly, || 0.0, now), now }
    }

    fn with_checked_key(seconds: u64) -> Self {
        let mut client = Self::new(true);
        let script =
            [(COPY, listed(&[1], seconds)), (FIRST_LOOKUP, Absent), (TUNNEL, listed(&[2, 1], 5))];
        assert_eq!(client.check(&script), Some(trusted(Basis::Checked)));
        client
    }

    fn with_signed_key(copy: Evidence<u8>) -> Self {
        let mut client = Self::new(false);
        let record = listed(&[1], 60);
        let script = [(COPY, copy), (FIRST_LOOKUP, record.clone()), (SECOND_LOOKUP, record)];
        assert_eq!(client.check(&script), Some(trusted(Basis::Signed)));
        client
    }

    /// Returns the next run, which starts with what this one has stored.
    fn restarted(&self) -> Self {
        let mut trust = KeyTrust::new(self.trust.may_fetch_directly, || 0.0, self.now);
        if let Some(confirmation) = self.trust.confirmation() {
            trust.handle_earlier_run(confirmation, self.now);
        }
        if self.trust.is_signed {
            trust.handle_signed_before(self.now);
        }
        Self { trust, now: self.now }
    }

    /// Starts a check, which must be due, and plays the script to it.
    #[track_caller]
    fn check(&mut self, script: &[(Request, Evidence<u8>)]) -> Option<Outcome> {
        assert!(self.trust.start_check(self.now), "a check is due");
        self.play(script)
    }

    #[track_caller]
    fn play(&mut self, script: &[(Request, Evidence<u8>)]) -> Option<Outcome> {
        let mut outcome = None;
        for (request, evidence) in script {
            assert_eq!(self.trust.request(), Some(*request));
            assert!(!self.trust.start_check(self.now), "checks do not overlap");
            outcome = self.trust.handle_evidence(evidence.clone(), self.now);
        }
        outcome
    }

    fn wait(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
    }

    /// Waits until a check is due, which must take exactly that long.
    #[track_caller]
    fn assert_due_in(&mut self, milliseconds: u64) {
        self.wait(milliseconds - 1);
        assert!(!self.trust.start_check(self.now), "no check is due yet");
        self.wait(1);
        assert!(self.trust.start_check(self.now), "a check is due");
    }

    #[track_caller]
    fn assert_key_ends_in(&mut self, milliseconds: u64) {
        self.wait(milliseconds - 1);
        assert_eq!(self.key(), Some(1));
        self.wait(1);
        assert_eq!((self.key(), self.trust.basis(self.now)), (None, None));
    }

    fn key(&self) -> Option<u8> {
        self.trust.key_for(Purpose::Query, self.now).copied()
    }

    fn key_for_record(&self) -> Option<u8> {
        self.trust.key_for(Purpose::KeyRecord, self.now).copied()
    }
}

#[test]
fn a_pinned_key_is_the_only_key_and_never_ends() {
    let mut client = Client { trust: KeyTrust::pinned(1, Instant::now()), now: Instant::now() };
    assert!(!client.trust.handle_rejection(&1, client.now));
    client.trust.handle_signed_before(client.now);
    client.wait(1_000_000_000);
    assert!(!client.trust.start_check(client.now));
    assert_eq!((client.key(), client.trust.basis(client.now)), (Some(1), Some(Basis::Pinned)));
}

#[test]
fn only_the_first_key_of_the_copy_is_taken_and_a_mismatch_is_rechecked_once() {
    let mut client = Client::new(true);
    let (copy, own) = (listed(&[1, 2], 60), listed(&[2], 60));
    let script = [
        (COPY, copy.clone()),
        (FIRST_LOOKUP, Absent),
        (TUNNEL, own.clone()),
        (FRESH_COPY, copy),
        (TUNNEL, own),
    ];
    assert_eq!(client.check(&script), Some(Outcome::Refused(Refusal::CopyDiffers)));
    assert_eq!(client.key_for_record(), None);
    client.assert_due_in(10_000);
}

#[test]
fn a_signed_key_must_be_in_both_lookups_and_in_the_shared_copy() {
    for (first, second, copy, refusal) in [
        (listed(&[1], 60), listed(&[1], 60), listed(&[2], 60), Refusal::NotSigned),
        (listed(&[1], 60), listed(&[2], 60), listed(&[1], 60), Refusal::NotSigned),
        (listed(&[2], 60), listed(&[1], 60), listed(&[1], 60), Refusal::NotSigned),
        (listed(&[1, 2], 60), listed(&[2, 1], 60), Absent, Refusal::RecordVaries),
    ] {
        let mut client = Client::new(true);
        let lookups = [(FIRST_LOOKUP, first), (SECOND_LOOKUP, second)];
        let script =
            [&[(COPY, copy.clone())], &lookups[..], &[(FRESH_COPY, copy)], &lookups].concat();
        assert_eq!(client.check(&script), Some(Outcome::Refused(refusal)));
        assert_eq!(client.key(), None);
    }
}

#[test]
fn behind_a_proxy_with_no_copy_two_lookups_or_a_permitted_direct_fetch_give_a_key() {
    let no_copy = [(COPY, Absent), (FIRST_LOOKUP, Unavailable)];
    let mut client = Client::new(false);
    assert_eq!(client.check(&no_copy), Some(Outcome::Refused(Refusal::NoSharedCopy)));
    client.assert_due_in(500);
    assert_eq!(client.play(&no_copy), Some(Outcome::Refused(Refusal::NoSharedCopy)));

    let mut direct = Client::new(true);
    direct.check(&no_copy);
    direct.play(&[(DIRECT, listed(&[1], 60))]);
    assert_eq!((direct.key(), direct.key_for_record()), (None, Some(1)));
    assert_eq!(direct.play(&[(FIRST_LOOKUP, Absent)]), Some(trusted(Basis::Direct)));

    for mut client in [direct, Client::with_signed_key(Absent)] {
        client.trust.handle_network_change(client.now);
        client.check(&[(COPY, Absent)]);
        assert_eq!((client.key_for_record(), client.trust.request()), (None, Some(FIRST_LOOKUP)));
    }
}

#[test]
fn no_query_goes_before_the_record_has_been_looked_for() {
    let mut client = Client::new(false);
    client.check(&[(COPY, listed(&[1], 60))]);
    assert_eq!((client.key(), client.key_for_record()), (None, Some(1)));
    assert_eq!(client.trust.request(), Some(FIRST_LOOKUP));
}

#[test]
fn after_a_signed_key_a_weaker_one_carries_only_the_question_for_the_record() {
    let impostor = [(COPY, listed(&[9], 60))];
    let mut client = Client::with_signed_key(listed(&[1], 60));
    assert!(client.trust.handle_rejection(&1, client.now));
    assert_eq!(client.check(&impostor), None);
    assert_eq!((client.key(), client.key_for_record()), (None, Some(9)));
    let refused = Outcome::Refused(Refusal::RecordUnavailable);
    assert_eq!(client.play(&[(FIRST_ON_ROUTE, Unavailable)]), Some(refused));
    assert_eq!(client.key_for_record(), None);

    // A validated answer that proves that there is no key is the only way down, and it is reported.
    client.assert_due_in(10_000);
    client.play(&impostor);
    let outcome = client.play(&[(FIRST_ON_ROUTE, Absent), (TUNNEL, listed(&[9], 60))]);
    assert_eq!(outcome, Some(Outcome::Trusted { basis: Basis::Checked, is_step_down: true }));
    assert_eq!(client.key(), Some(9));
}

#[test]
fn news_of_a_signed_key_ends_the_use_of_an_unsigned_one() {
    let mut client = Client::with_checked_key(86_400);
    client.assert_due_in(1_800_000);
    client.play(&[(COPY, listed(&[1], 60)), (FIRST_ON_ROUTE, listed(&[2], 60))]);
    assert_eq!((client.key(), client.key_for_record()), (None, Some(1)));

    let mut client = Client::with_checked_key(60);
    client.trust.handle_network_change(client.now);
    assert_eq!(client.key(), Some(1));
    client.trust.handle_signed_before(client.now);
    assert_eq!(client.key(), None);
    client.check(&[(COPY, listed(&[1], 60)), (FIRST_ON_ROUTE, Unavailable)]);
    assert_eq!(client.key(), None);

    let mut client = Client::with_signed_key(listed(&[1], 60));
    client.trust.handle_signed_before(client.now);
    assert_eq!(client.key(), Some(1));
}

#[test]
fn a_signed_key_is_refreshed_while_in_use_and_whatever_its_ttl() {
    let mut client = Client::with_signed_key(listed(&[1], 86_400));
    client.assert_due_in(1_800_000);
    client.play(&[(COPY, listed(&[1], 86_400)), (FIRST_ON_ROUTE, listed(&[1], 0))]);
    assert_eq!(client.key(), Some(1));
    assert_eq!(client.play(&[(SECOND_ON_ROUTE, listed(&[1], 0))]), Some(trusted(Basis::Signed)));
    client.assert_due_in(1_800_000);
}

#[test]
fn behind_a_proxy_with_no_copy_a_rejection_causes_no_lookup() {
    let mut client = Client::with_signed_key(Absent);
    assert!(!client.trust.handle_rejection(&1, client.now));
    client.assert_due_in(60_000);
}

#[test]
fn a_key_ends_after_a_grace_no_longer_than_its_lifetime_or_five_minutes() {
    for (seconds, ends_after) in [(0, 20), (10, 20), (200, 400), (3600, 3900), (u64::MAX, 86_700)] {
        Client::with_checked_key(seconds).assert_key_ends_in(ends_after * 1000);
    }
    let mut client = Client::with_checked_key(10);
    client.assert_due_in(10_000);
    let outcome = client.play(&[(COPY, listed(&[], 10))]);
    assert_eq!(outcome, Some(Outcome::Refused(Refusal::Unavailable)));
    client.assert_key_ends_in(10_000);
}

#[test]
fn the_proxy_alone_keeps_a_key_alive_for_a_day_or_a_signed_one_for_an_hour() {
    let signed = Client::with_signed_key(listed(&[1], 60));
    for (mut client, seconds) in [(Client::with_checked_key(60), 86_700), (signed, 3900)] {
        client.wait(seconds * 1000 - 1000);
        client.check(&[(COPY, listed(&[1], 86_400))]);
        client.assert_key_ends_in(1000);
    }
}

#[test]
fn a_copy_that_is_not_enforced_is_read_again_within_fifteen_seconds_and_ends_in_thirty() {
    let copy = Evidence::Listed(KeyList { is_enforced: false, ..list(&[1], None, 3600) });
    for (random, milliseconds) in [((|| 0.0) as fn() -> f64, 5000), (|| 1.0, 15_000)] {
        let mut client = Client::new(false);
        client.trust.random = random;
        client.check(&[(COPY, copy.clone()), (FIRST_LOOKUP, Absent), (TUNNEL, copy.clone())]);
        assert!(!client.trust.is_enforced());
        client.assert_due_in(milliseconds);
        assert_eq!(client.play(&[(COPY, copy.clone())]), Some(Outcome::Unchanged));
        client.assert_key_ends_in(30_000);
    }
}

#[test]
fn a_next_key_counts_only_if_both_the_copy_and_the_target_name_it() {
    for (in_copy, in_list, key) in [(2, 2, Some(2)), (2, 3, None), (3, 2, None)] {
        let with_next = |next| Evidence::Listed(list(&[1], Some(next), 60));
        let mut client = Client::with_checked_key(60);
        client.assert_due_in(60_000);
        client.play(&[(COPY, with_next(in_copy)), (TUNNEL, with_next(in_list))]);
        client.trust.handle_new_copy(&1, list(&[2], None, 60), client.now);
        assert_eq!(client.key(), key);
        client.trust.handle_new_copy(&7, list(&[1], None, 60), client.now);
        assert_eq!(client.key(), key, "a late refusal changes nothing");
    }
}

#[test]
fn a_failed_refresh_is_retried_slowly_while_the_old_key_lasts() {
    let mut client = Client::with_checked_key(100);
    client.assert_due_in(100_000);
    client.play(&[(COPY, Unavailable)]);
    client.assert_due_in(10_000);
}

#[test]
fn time_asleep_counts_against_a_key() {
    let mut client = Client::with_checked_key(100);
    client.trust.handle_sleep(Duration::from_secs(70), client.now);
    client.assert_due_in(30_000);
    client.assert_key_ends_in(100_000);
}

#[test]
fn a_record_that_cannot_be_validated_is_looked_for_ever_less_often() {
    let mut client = Client::new(false);
    let key = listed(&[1], 86_400);
    client.check(&[(COPY, key.clone()), (FIRST_LOOKUP, Unavailable), (TUNNEL, key.clone())]);
    for seconds in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600] {
        client.assert_due_in(seconds * 1000);
        let outcome = client.play(&[(COPY, key.clone()), (FIRST_ON_ROUTE, Unavailable)]);
        assert_eq!(outcome, Some(Outcome::Unchanged));
    }
}

#[test]
fn rejections_cause_three_refetches_and_then_one_in_five_seconds() {
    let mut client = Client::with_checked_key(3600);
    let mut refetches = 0;
    for _ in 0..=105 {
        assert!(client.trust.handle_rejection(&7, client.now), "that key is gone already");
        if client.trust.handle_rejection(&1, client.now) {
            assert_eq!(client.check(&[(COPY, listed(&[1], 3600))]), Some(Outcome::Unchanged));
            refetches += 1;
        }
        assert_eq!(client.key(), Some(1));
        client.wait(100);
    }
    assert_eq!(refetches, 3 + 2);
}

#[test]
fn a_tunnel_is_started_early_only_when_it_will_most_likely_be_needed() {
    let foresees = |client: &mut Client| {
        assert!(client.trust.start_check(client.now));
        client.trust.foresees_tunnel(client.now)
    };
    let mut client = Client::new(false);
    assert!(foresees(&mut client));
    client.play(&[(COPY, Unavailable)]);
    client.wait(500);
    assert!(!foresees(&mut client), "a failing proxy is asked one thing at a time");
    client.play(&[(COPY, listed(&[1], 60))]);
    assert!(client.trust.foresees_tunnel(client.now));

    let mut signed = Client::new(false);
    signed.trust.handle_signed_before(signed.now);
    let mut checked = Client::with_checked_key(60);
    checked.wait(60_000);
    let mut restarted = checked.restarted();
    assert_eq!([&mut signed, &mut checked, &mut restarted].map(foresees), [false; 3]);
}

#[test]
fn after_a_restart_a_confirmation_needs_the_copy_and_ends_when_it_would_have() {
    let signed = Client::with_signed_key(listed(&[1], 60));
    for (mut old, seconds) in [(Client::with_checked_key(60), 86_700), (signed, 3900)] {
        old.wait(1_000_000);
        let mut client = old.restarted().restarted();
        client.check(&[(COPY, Unavailable)]);
        assert_eq!((client.key(), client.key_for_record()), (None, None));
        client.trust.handle_sleep(Duration::from_secs(1000), client.now);
        client.wait(500);
        assert_eq!(client.check(&[(COPY, listed(&[1], 86_400))]), Some(Outcome::Unchanged));
        client.check(&[(COPY, listed(&[1], 86_400))]);
        assert_eq!(client.trust.request(), Some(FIRST_ON_ROUTE), "the record is still looked for");
        client.assert_key_ends_in((seconds - 2000) * 1000 - 500);
    }
}

#[test]
fn a_restart_keeps_no_key_that_is_replaced_ended_weaker_or_perhaps_our_own() {
    let same = listed(&[1], 60);
    let cases: [(fn(&mut Client), _); 4] = [
        (|_| {}, listed(&[2, 1], 60)),
        (|_| {}, Absent),
        (|client| client.wait(86_700_000), same.clone()),
        (|client| client.trust.handle_signed_before(client.now), same),
    ];
    for (event, copy) in cases {
        let mut client = Client::with_checked_key(60).restarted();
        event(&mut client);
        client.check(&[(COPY, copy)]);
        assert_eq!((client.key(), client.trust.request()), (None, Some(FIRST_LOOKUP)));
    }
    assert_eq!(Client::with_signed_key(Absent).trust.confirmation(), None);

    let Client { trust, now } = Client::with_checked_key(60);
    let endless = Confirmation { ends_at: now + 2 * MAX_LIFETIME, ..trust.confirmation().unwrap() };
    let mut client = Client::new(false);
    client.trust.handle_earlier_run(endless, now);
    assert_eq!(client.trust.confirmation(), None);
}

/// Who chooses replies. The others tell the truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hostile {
    /// It invents copies, and can make any request fail. It can forge neither TLS nor DNSSEC.
    Proxy,
    /// It invents records and lists, afresh for each request, and can fill the proxy's copy.
    Target,
    /// It has the target's certificate but not its zone's keys, so it invents all but records.
    Impostor,
}

#[derive(Clone, Debug)]
enum Event {
    Wait(u64),
    Sleep(u64),
    /// The honest target changes its key.
    Rotate,
    /// The honest proxy's copy changes to whatever the hostile target now gives it.
    RefreshCopy(Vec<u8>),
    Reject,
    Restart,
    /// The pending request is answered: with this if the hostile party can, and else truthfully.
    Reply(Option<Evidence<u8>>),
}

fn any_event() -> impl Strategy<Value = Event> {
    let keys =
        || prop::collection::vec(prop_oneof![3 => 0u8..2, 1 => 2u8..4, 3 => Just(FORGED)], 1..3);
    let seconds = || prop_oneof![0u64..15, 0u64..MAX_SECONDS];
    let lie = prop_oneof![
        6 => (keys(), seconds()).prop_map(|(keys, seconds)| listed(&keys, seconds)),
        1 => Just(Absent),
        1 => Just(Unavailable),
    ];
    prop_oneof![
        3 => seconds().prop_map(Event::Wait),
        1 => seconds().prop_map(Event::Sleep),
        1 => Just(Event::Rotate),
        1 => keys().prop_map(Event::RefreshCopy),
        2 => Just(Event::Reject),
        1 => Just(Event::Restart),
        20 => prop::option::of(lie).prop_map(Event::Reply),
    ]
}

/// The honest parties, and a record of what they have told one client.
struct World {
    hostile: Hostile,
    signs_key: bool,
    real_key: u8,
    /// What an honest proxy gives all its clients, if it keeps a copy.
    shared_copy: Option<Vec<u8>>,
    /// The first key of the copy that the client was last given.
    copy_seen: Option<u8>,
    has_seen_signed_record: bool,
}

impl World {
    fn reply(&mut self, request: Request, lie: Option<Evidence<u8>>) -> Evidence<u8> {
        let real = listed(&[self.real_key], 60);
        let truth = match request {
            Request::SignedRecord(_) if !self.signs_key => Absent,
            Request::SharedCopy { .. } if self.hostile != Hostile::Proxy => {
                self.shared_copy.as_ref().map_or(Absent, |keys| listed(keys, 60))
            }
            _ => real,
        };
        let can_lie = match request {
            Request::SignedRecord(_) => self.hostile == Hostile::Target,
            Request::SharedCopy { .. } => self.hostile == Hostile::Proxy,
            Request::ListThroughTunnel | Request::ListDirectly => self.hostile != Hostile::Proxy,
        };
        let reply = lie.filter(|lie| can_lie || *lie == Unavailable).unwrap_or(truth);
        match (request, &reply) {
            (Request::SignedRecord(_), Evidence::Listed(_)) => self.has_seen_signed_record = true,
            (Request::SharedCopy { .. }, Evidence::Listed(copy)) => {
                self.copy_seen = Some(copy.keys[0])
            }
            _ => {}
        }
        reply
    }
}

/// The key of a hostile proxy or an impostor. The real keys count up from 0, and never reach it.
const FORGED: u8 = 255;
const MAX_SECONDS: u64 = 400;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(9230), cases: 1000, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_single_hostile_party_gets_a_query_sealed_to_a_key_of_its_choice(
        hostile in prop::sample::select(vec![Hostile::Proxy, Hostile::Target, Hostile::Impostor]),
        signs_key: bool,
        keeps_copy in prop::bool::weighted(0.8),
        may_fetch_directly: bool,
        events in prop::collection::vec(any_event(), 20..100),
    ) {
        let mut client = Client::new(may_fetch_directly);
        let mut world = World {
            hostile,
            signs_key,
            real_key: 0,
            shared_copy: keeps_copy.then(|| vec![0]),
            copy_seen: None,
            has_seen_signed_record: false,
        };
        let is_forced = keeps_copy && hostile != Hostile::Proxy;
        let mut requests_in_check = 0;
        for event in events {
            if client.trust.start_check(client.now) {
                requests_in_check = 0;
            }
            match event {
                Event::Wait(seconds) => client.wait(seconds * 1000),
                Event::Sleep(seconds) => client.trust.handle_sleep(Duration::from_secs(seconds), client.now),
                Event::Restart => client = client.restarted(),
                Event::Rotate => world.real_key += 1,
                Event::RefreshCopy(keys) => world.shared_copy = keeps_copy.then_some(keys),
                Event::Reject => {
                    if let Some(key) = client.key() {
                        client.trust.handle_rejection(&key, client.now);
                    }
                }
                Event::Reply(lie) => {
                    let Some(request) = client.trust.request() else { continue };
                    requests_in_check += 1;
                    prop_assert!(requests_in_check <= 12, "a check ends");
                    prop_assert!(request != DIRECT || may_fetch_directly && !is_forced, "the address shows");
                    client.trust.handle_evidence(world.reply(request, lie), client.now);
                }
            }

            let Some(key) = client.key() else { continue };
            prop_assert!(!is_forced || Some(key) == world.copy_seen, "it is everyone's key");
            let is_protected = match hostile {
                Hostile::Proxy => true,
                Hostile::Impostor => world.has_seen_signed_record,
                Hostile::Target => false,
            };
            prop_assert!(!is_protected || key <= world.real_key, "the target made the key");
        }
    }
}
