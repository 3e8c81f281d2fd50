//! Many stubs behind one honest proxy: a hostile target tries to sort them, and an honest one rotates.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::tests::list;
use super::*;

/// A proxy, and what the target behind it has seen.
struct Proxy {
    copy: KeyList<u8>,
    now: Instant,
    /// The requests that the target could see, other than queries.
    seen: Vec<Request>,
}

/// Gives the target's reply to a request of a check.
type Target<'a> = &'a mut dyn FnMut(Request) -> Evidence<u8>;

impl Proxy {
    fn new(copy: KeyList<u8>) -> Self {
        Self { copy, now: Instant::now(), seen: Vec::new() }
    }

    fn stubs(&self, count: usize) -> Vec<KeyTrust<u8>> {
        thread_local!(static RANDOM: RefCell<StdRng> = StdRng::seed_from_u64(9230).into());
        let random = || RANDOM.with_borrow_mut(|random| random.random());
        (0..count).map(|_| KeyTrust::new(true, random, self.now)).collect()
    }

    /// Does what a route does with a query, and returns the key under which the target gets it.
    fn ask(&mut self, stub: &mut KeyTrust<u8>, target: Target) -> Option<u8> {
        for _ in 0..2 {
            stub.start_check(self.now);
            while let Some(request) = stub.request() {
                let evidence = match request {
                    Request::SharedCopy { .. } => Evidence::Listed(self.copy.clone()),
                    _ => {
                        self.seen.push(request);
                        target(request)
                    }
                };
                stub.handle_evidence(evidence, self.now);
            }
            let key = *stub.key_for(Purpose::Query, self.now)?;
            if !stub.is_enforced() || key == self.copy.keys[0] {
                return Some(key);
            }
            stub.handle_new_copy(&key, self.copy.clone(), self.now);
        }
        None
    }
}

/// Replies as a target that agrees with `own`.
fn honest(own: &KeyList<u8>, is_signed: bool, request: Request) -> Evidence<u8> {
    match request {
        Request::SignedRecord(_) if !is_signed => Evidence::Absent,
        _ => Evidence::Listed(own.clone()),
    }
}

/// Returns how many queries fail around a rotation with the default times, when each of 10,000 stubs
/// asks every two minutes and the proxy admits its usual number of tunnels.
fn failures_in_a_rotation(notice: u64) -> usize {
    const HOUR: u64 = 3600;
    const GAP: usize = 120;
    let rotation = 5 * HOUR;
    let list_at = |second| match second {
        _ if second >= rotation => list(&[2], None, HOUR),
        _ => list(&[1], (second + notice >= rotation).then_some(2), HOUR),
    };
    let mut proxy = Proxy::new(list_at(0));
    let mut stubs = proxy.stubs(10_000);
    for stub in &mut stubs {
        proxy.ask(stub, &mut |request| honest(&list_at(0), false, request)).unwrap();
    }

    let mut tunnels = Bucket::new(20.0, 60.0, proxy.now);
    let mut failures = 0;
    // The proxy's copy is refreshed just before each hour, so it hears of the next key as late as it can.
    for second in 1..rotation + HOUR + 600 {
        proxy.now += Duration::from_secs(1);
        let age = (second + 1) % HOUR;
        proxy.copy = list_at(second.saturating_sub(age));
        proxy.copy.lifetime -= Duration::from_secs(age);
        let (own, now) = (list_at(second), proxy.now);
        let mut target = |request| match request {
            Request::ListThroughTunnel if !tunnels.take(now) => Evidence::Unavailable,
            _ => honest(&own, false, request),
        };
        for stub in stubs.iter_mut().skip(second as usize % GAP).step_by(GAP) {
            failures += usize::from(proxy.ask(stub, &mut target).is_none());
        }
    }
    failures
}

#[test]
fn a_rotation_with_notice_fails_no_query_of_ten_thousand_stubs() {
    assert_eq!(failures_in_a_rotation(4 * 3600), 0);
    assert!(failures_in_a_rotation(0) > 5000, "without notice, the tunnels run short");
}

#[derive(Clone, Debug)]
enum Event {
    Wait(u64),
    /// The target has the proxy take this as its copy.
    SwapCopy(KeyList<u8>),
    /// A stub asks a name by which the target knows it. The target gives the replies in turn to that
    /// stub's checks. With `rejects`, it says that it lacks the key, and then swaps that copy in.
    Ask {
        stub: usize,
        replies: Vec<Evidence<u8>>,
        rejects: Option<Option<KeyList<u8>>>,
    },
}

fn any_event() -> impl Strategy<Value = Event> {
    let any_list = || {
        let keys = prop::collection::vec(0u8..4, 1..4);
        (keys, prop::option::of(0u8..4), prop_oneof![0u64..15, 0u64..4000])
            .prop_map(|(keys, next, seconds)| list(&keys, next, seconds))
    };
    let reply = prop_oneof![
        5 => any_list().prop_map(Evidence::Listed),
        1 => Just(Evidence::Absent),
        1 => Just(Evidence::Unavailable),
    ];
    let replies = prop::collection::vec(reply, 0..4);
    prop_oneof![
        2 => prop_oneof![3 => 0u64..20, 1 => 0u64..4000].prop_map(Event::Wait),
        1 => any_list().prop_map(Event::SwapCopy),
        6 => (0..STUBS, replies, prop::option::of(prop::option::of(any_list())))
            .prop_map(|(stub, replies, rejects)| Event::Ask { stub, replies, rejects }),
    ]
}

const STUBS: usize = 3;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(9230), cases: 300, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_target_that_chooses_every_reply_cannot_sort_stubs(
        is_enforced: bool,
        is_signed: bool,
        events in prop::collection::vec(any_event(), 20..80),
    ) {
        let as_copy = |list| KeyList { is_enforced, ..list };
        let mut proxy = Proxy::new(as_copy(list(&[0], None, 3600)));
        let mut stubs = proxy.stubs(STUBS);
        let own = proxy.copy.clone();
        for stub in &mut stubs {
            proxy.ask(stub, &mut |request| honest(&own, is_signed, request));
        }
        proxy.seen.clear();
        // When each key was last first in the copy.
        let mut replaced = [None; 4];
        let mut swap = |proxy: &mut Proxy, list: Option<KeyList<u8>>| {
            if let Some(list) = list {
                replaced[usize::from(proxy.copy.keys[0])] = Some(proxy.now);
                proxy.copy = as_copy(list);
            }
            replaced
        };

        for event in events {
            let (stub, replies, rejects) = match event {
                Event::Wait(seconds) => {
                    proxy.now += Duration::from_secs(seconds);
                    continue;
                }
                Event::SwapCopy(list) => {
                    swap(&mut proxy, Some(list));
                    continue;
                }
                Event::Ask { stub, replies, rejects } => (&mut stubs[stub], replies, rejects),
            };
            let mut replies = replies.into_iter();
            for rejects in [rejects, None] {
                let own = proxy.copy.clone();
                let mut target = |request| replies.next().unwrap_or_else(|| honest(&own, is_signed, request));
                let Some(key) = proxy.ask(stub, &mut target) else { break };
                let age = swap(&mut proxy, None)[usize::from(key)].map(|then| proxy.now - then);
                let was_first_lately = age.is_some_and(|age| age < Duration::from_secs(30));
                prop_assert!(key == own.keys[0] || !is_enforced && was_first_lately, "a key sorts them");
                let Some(list) = rejects else { break };
                stub.handle_rejection(&key, proxy.now);
                swap(&mut proxy, list);
            }
        }
        let stays_on_route = |request: &Request| match request {
            Request::SignedRecord(lookup) => !lookup.may_leave_route,
            request => *request == Request::ListThroughTunnel,
        };
        prop_assert!(proxy.seen.iter().all(stays_on_route), "a stub leaves its route");

        // Once the target is honest, no stub keeps a habit. In an hour it looks for the record at most
        // three times, each twice over, and it may have a key to confirm.
        swap(&mut proxy, Some(list(&[0], None, 3600)));
        proxy.now += Duration::from_secs(30);
        let (own, start) = (proxy.copy.clone(), proxy.now);
        for stub in &mut stubs {
            proxy.seen.clear();
            for step in 0..180 {
                proxy.now = start + Duration::from_secs(20 * step);
                let key = proxy.ask(stub, &mut |request| honest(&own, is_signed, request));
                prop_assert_eq!(key, Some(0));
            }
            prop_assert!(proxy.seen.len() <= 9, "what they ask sorts them: {:?}", proxy.seen);
        }
    }
}
