use std::time::Duration;

use hickory_proto::op::{Edns, Message, MessageType};
use hickory_proto::rr::rdata::{CNAME, MX, TXT};
use hickory_proto::rr::{RData, Record};
use oblique_wire::{Answer, Query, Question, RecordType, ReplyStyle};
use proptest::prelude::*;
use tokio::time::Instant;

use super::AnswerCache;
use crate::settings::CacheSettings;
use crate::zones::tests::ask;

/// A cache that holds the answer to one question.
struct Filled {
    cache: AnswerCache,
    question: Question,
    start: Instant,
}

impl Filled {
    fn new(settings: &CacheSettings, name: &str) -> Self {
        let (question, answer) = ask(name, RecordType::A);
        let filled =
            Self { cache: AnswerCache::new(settings, MAX_BYTES), question, start: Instant::now() };
        filled.cache.store(&filled.question, answer, filled.start);
        filled
    }

    fn at(&self, seconds: u64) -> Instant {
        self.start + Duration::from_secs(seconds)
    }

    fn get(&self, age: u64) -> Option<Answer> {
        self.cache.get(&self.question, self.at(age)).map(|hit| hit.answer)
    }

    fn ttl(&self, age: u64) -> Option<u32> {
        self.get(age)?.lifetime()
    }
}

#[test]
fn ttls_count_down_and_run_out() {
    for (name, ttl) in [("www.z.", 300), ("missing.z.", 60)] {
        let filled = Filled::new(&CacheSettings::default(), name);
        assert_eq!(filled.ttl(0), Some(ttl));
        assert_eq!(filled.ttl(10), Some(ttl - 10));
        assert_eq!(filled.ttl(ttl.into()), None);
    }
}

#[test]
fn floor_and_ceiling_apply() {
    let floor = CacheSettings { min_ttl: Duration::from_secs(900), ..Default::default() };
    let ceiling = CacheSettings { max_ttl: Duration::from_secs(20), ..Default::default() };
    assert_eq!(Filled::new(&floor, "www.z.").ttl(0), Some(900));
    assert_eq!(Filled::new(&ceiling, "www.z.").ttl(0), Some(20));
}

#[test]
fn one_client_refreshes_a_popular_answer() {
    let filled = Filled::new(&CacheSettings::default(), "www.z.");
    let refreshes =
        |age| filled.cache.get(&filled.question, filled.at(age)).unwrap().claim_refresh();
    assert_eq!([1, 2, 100, 280, 281].map(refreshes), [false, false, false, true, false]);
}

#[test]
fn cached_answers_stay_within_the_size() {
    let Filled { cache, start, .. } = Filled::new(&CacheSettings::default(), "www.z.");
    for number in 0..2000 {
        let (question, answer) = ask(&format!("n{number}.z."), RecordType::A);
        cache.store(&question, answer, start);
    }
    assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&cache.bytes()), "{}", cache.bytes());
}

/// A record's section, owner, kind of data and TTL.
type Sketch = (usize, String, usize, u32);

/// Hickory's reply to `query` with those records, `age` seconds after they were fresh.
fn reply_with(query: &Message, records: &[Sketch], age: u32) -> Message {
    let mut reply = query.clone();
    reply.metadata.message_type = MessageType::Response;
    reply.metadata.recursion_available = true;
    for (section, owner, kind, ttl) in records {
        let name = hickory_proto::rr::Name::from_ascii(owner).unwrap();
        let data = match kind {
            0 => RData::MX(MX::new(1, name.clone())),
            1 => RData::CNAME(CNAME(name.clone())),
            _ => RData::TXT(TXT::try_new([owner.as_bytes()].into_iter()).unwrap()),
        };
        let sections = [&mut reply.answers, &mut reply.authorities, &mut reply.additionals];
        sections[*section].push(Record::from_rdata(name, ttl - age, data));
    }
    reply
}

/// Hickory's records compare equal whatever their TTLs, and its names whatever their case.
fn comparable(message: Message) -> impl PartialEq + std::fmt::Debug {
    let with_ttls = |records: Vec<Record>| -> Vec<_> {
        records.into_iter().map(|record| (record.ttl, record)).collect()
    };
    let sections = [message.answers, message.authorities, message.additionals].map(with_ttls);
    (message.metadata, message.queries[0].name().to_ascii(), message.edns.is_some(), sections)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_fast_path_gives_what_the_full_parser_would(
        name in "([a-cA-C]{1,3}\\.){1,3}",
        mut records in prop::collection::vec((0..3usize, "([a-c]{1,3}\\.){1,3}", 0..3usize, 100u32..80_000), 0..9),
        id: u16,
        age in 0u32..100,
        has_edns: bool,
    ) {
        records.insert(0, (0, name.clone(), 0, 100));
        let mut query = Message::query();
        let name = hickory_proto::rr::Name::from_ascii(&name).unwrap();
        query.add_query(hickory_proto::op::Query::query(name, hickory_proto::rr::RecordType::MX));
        query.metadata.id = id;
        query.edns = has_edns.then(Edns::new);

        let ours = Query::parse(&query.to_vec().unwrap()).unwrap();
        let fresh = reply_with(&query, &records, 0).to_vec().unwrap();
        let cache = AnswerCache::new(&CacheSettings::default(), MAX_BYTES);
        let start = Instant::now();
        cache.store(&ours.question, Answer::from_reply(fresh, &ours.question).unwrap(), start);
        let hit = cache.get(&ours.question, start + Duration::from_secs(age.into())).unwrap();
        let served = Message::from_vec(&ours.reply(&hit.answer, ReplyStyle::Encrypted)).unwrap();
        prop_assert_eq!(comparable(served), comparable(reply_with(&query, &records, age)));
    }
}

const MAX_BYTES: u64 = 64_000;
