//! Answers as wire bytes with the offsets of their TTLs, so that a hit is a copy and a patch.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use oblique_net::is_public;
use oblique_wire::{Answer, ExtendedError, Name, Question, Rcode, Record, RecordType, Section};
use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::flush::Flush;
use crate::metrics::METRICS;
use crate::records::addresses_of;
use crate::settings::CacheSettings;

pub(crate) struct AnswerCache {
    /// A reload shares this with the next cache, so that nothing is copied.
    entries: Arc<Cache<Question, Arc<Entry>, ByBytes, DefaultHashBuilder, CountEvictions>>,
    max_bytes: u64,
    settings: CacheSettings,
}

/// Says whether a change of settings has made an entry wrong.
type IsWrong<'a> = dyn Fn(&Question, &Answer, u32) -> bool + 'a;

/// An answer from the cache.
pub(crate) struct Hit {
    pub(crate) answer: Answer,
    entry: Arc<Entry>,
    /// The entry's age, if it may be refreshed early.
    age: Option<u32>,
}

/// What spares most hits the filters' work.
pub(crate) struct Marks {
    pub(crate) has_private_address: bool,
    /// A version of the policy zones, and in the lowest bit whether they concern the answer.
    pub(crate) policy: AtomicU64,
}

/// An entry on its way to another cache.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedAnswer {
    name: Name,
    qtype: u16,
    dnssec_ok: bool,
    checking_disabled: bool,
    message: Vec<u8>,
    error: Option<(u16, String)>,
    age: Duration,
    lifetime: u32,
}

struct Entry {
    answer: Answer,
    ttl_offsets: Box<[u16]>,
    /// Which of the records are the addresses, whose order changes from hit to hit.
    addresses: Range<u16>,
    stored: Instant,
    /// In seconds, as ages are.
    lifetime: u32,
    hits: AtomicU32,
    is_refreshing: AtomicBool,
    marks: Marks,
}

impl AnswerCache {
    pub(crate) fn new(settings: &CacheSettings, max_bytes: u64) -> Self {
        let expected_entries = (max_bytes / 1024).clamp(1, 1 << 20) as usize;
        let entries =
            Cache::with(expected_entries, max_bytes, ByBytes, Default::default(), CountEvictions);
        Self { entries: Arc::new(entries), max_bytes, settings: settings.clone() }
    }

    pub(crate) fn get(&self, question: &Question, now: Instant) -> Option<Hit> {
        let entry = self.entries.get(question)?;
        let age = entry.age(now);
        if age >= entry.lifetime {
            return None;
        }
        Some(Hit { answer: entry.at_age(age), entry, age: self.settings.prefetch.then_some(age) })
    }

    /// The answer as it was stored, however old it is, and when that was.
    pub(crate) fn peek(&self, question: &Question) -> Option<(Answer, Instant)> {
        self.entries.peek(question).map(|entry| (entry.answer.clone(), entry.stored))
    }

    /// Keeps what may be kept, and returns what the client should get.
    pub(crate) fn store(&self, question: &Question, mut answer: Answer, now: Instant) -> Answer {
        if !answer.rcode().is_conclusive() {
            return answer;
        }
        let lifetime = self.bound_ttls(&mut answer);
        if lifetime > 0 && self.may_keep(&answer) {
            self.entries.insert(question.clone(), Entry::new(answer.clone(), lifetime, now));
        } else {
            self.entries.remove(question);
        }
        answer
    }

    /// Returns how many answers went.
    pub(crate) fn flush(&self, flush: &Flush) -> usize {
        let removed = Cell::new(0);
        self.entries.retain(|question, entry| {
            let goes = flush.takes_data(&question.name)
                || entry.answer.alias_targets().any(|target| flush.takes_data(&target));
            removed.set(removed.get() + usize::from(goes));
            !goes
        });
        removed.get()
    }

    /// Takes over the entries of `old` that are still right. `is_wrong` gets an entry's question,
    /// its answer and its lifetime. Nothing may be stored in `old` from now on.
    pub(crate) fn inherit(&mut self, old: &Self, is_wrong: Option<&IsWrong<'_>>) {
        if self.max_bytes == old.max_bytes {
            self.entries = old.entries.clone();
        } else {
            for (question, entry) in old.entries.iter() {
                self.entries.insert(question, entry);
            }
        }
        if let Some(is_wrong) = is_wrong {
            self.entries
                .retain(|question, entry| !is_wrong(question, &entry.answer, entry.lifetime));
        }
    }

    pub(crate) fn save(&self) -> impl Iterator<Item = SavedAnswer> {
        self.entries.iter().map(|(question, entry)| SavedAnswer {
            name: question.name,
            qtype: question.qtype.0,
            dnssec_ok: question.dnssec_ok,
            checking_disabled: question.checking_disabled,
            message: entry.answer.message.clone(),
            error: entry.answer.error.as_ref().map(|error| (error.code, error.text.to_string())),
            age: entry.stored.elapsed(),
            lifetime: entry.lifetime,
        })
    }

    pub(crate) fn restore(&self, saved: SavedAnswer, is_wrong: Option<&IsWrong<'_>>) {
        let SavedAnswer {
            name,
            qtype,
            dnssec_ok,
            checking_disabled,
            message,
            error,
            age,
            lifetime,
        } = saved;
        let question =
            Question { dnssec_ok, checking_disabled, ..Question::new(name, RecordType(qtype)) };
        let answer =
            Answer { message, error: error.map(|(code, text)| ExtendedError::new(code, text)) };
        let is_right = is_wrong.is_none_or(|is_wrong| !is_wrong(&question, &answer, lifetime));
        if is_right && let Some(stored) = Instant::now().checked_sub(age) {
            self.entries.insert(question, Entry::new(answer, lifetime, stored));
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    /// Brings every TTL within the settings' bounds, and returns the answer's lifetime.
    fn bound_ttls(&self, answer: &mut Answer) -> u32 {
        let records: Vec<Record> = answer.records().collect();
        let is_denial = records.iter().any(is_soa_of_denial);
        let floor = seconds(self.settings.min_ttl);
        let mut ceiling = seconds(self.settings.max_ttl);
        if is_denial {
            ceiling = ceiling.min(seconds(self.settings.max_negative_ttl));
        }
        let bound = |ttl: u32| ttl.max(floor).min(ceiling);
        let lifetime = bound(answer.lifetime().unwrap_or(0));
        for record in &records {
            let is_proof = is_denial && record.section == Section::Authority;
            answer.set_ttl(record, if is_proof { lifetime } else { bound(record.usable_ttl()) });
        }
        lifetime
    }

    fn may_keep(&self, answer: &Answer) -> bool {
        let has_data = answer.rcode() == Rcode::NOERROR && answer.answer_records().next().is_some();
        // With no SOA, only the operator's floor says how long a denial holds (RFC 2308, section 5).
        has_data
            || answer.records().any(|record| is_soa_of_denial(&record))
            || !self.settings.min_ttl.is_zero()
    }
}

impl Hit {
    pub(crate) fn marks(&self) -> &Marks {
        &self.entry.marks
    }

    /// Counts the hit. If it gives true, the caller alone should look the question up again.
    pub(crate) fn claim_refresh(&self) -> bool {
        self.age.is_some_and(|age| self.entry.claim_refresh(age))
    }
}

impl Entry {
    fn new(answer: Answer, lifetime: u32, stored: Instant) -> Arc<Self> {
        let is_address = |record: &Record| record.address(&answer.message).is_some();
        let first = answer.answer_records().take_while(|record| !is_address(record)).count();
        let mut rest = answer.answer_records().skip(first).peekable();
        let rtype = rest.peek().map(|record| record.rtype);
        let count =
            rest.take_while(|record| is_address(record) && Some(record.rtype) == rtype).count();
        let has_private_address = addresses_of(&answer).any(|address| !is_public(address));
        Arc::new(Self {
            marks: Marks { has_private_address, policy: AtomicU64::new(0) },
            addresses: first as u16..(first + count) as u16,
            ttl_offsets: answer.records().map(|record| record.ttl_offset() as u16).collect(),
            answer,
            stored,
            lifetime,
            hits: AtomicU32::new(0),
            is_refreshing: AtomicBool::new(false),
        })
    }

    fn age(&self, now: Instant) -> u32 {
        seconds(now.saturating_duration_since(self.stored))
    }

    /// Counts a hit. Returns true once, when the entry is popular and near its end.
    fn claim_refresh(&self, age: u32) -> bool {
        // Hits are counted only this far, so that a hot entry is not written to by every core.
        if self.hits.load(Relaxed) < POPULAR_HITS {
            self.hits.fetch_add(1, Relaxed);
            return false;
        }
        self.lifetime - age <= self.lifetime / 10 && !self.is_refreshing.swap(true, Relaxed)
    }

    fn at_age(&self, age: u32) -> Answer {
        let mut answer = self.answer.clone();
        for &offset in &self.ttl_offsets {
            if let Some(ttl) = answer.message[usize::from(offset)..].first_chunk_mut() {
                *ttl = u32::from_be_bytes(*ttl).saturating_sub(age).to_be_bytes();
            }
        }
        if self.addresses.len() > 1 {
            self.rotate_addresses(&mut answer.message);
        }
        answer
    }

    /// Many clients take the first address. Choosing it at random needs no counter that cores share.
    fn rotate_addresses(&self, message: &mut [u8]) {
        let offsets = &self.ttl_offsets[self.addresses.start.into()..self.addresses.end.into()];
        let stored = &self.answer.message;
        // The TTL is followed by two bytes of length, and then the address.
        let length = usize::from(stored[usize::from(offsets[0]) + 5]);
        let data = |offset: &u16| usize::from(*offset) + 6..usize::from(*offset) + 6 + length;
        let rotated = offsets.iter().cycle().skip(rand::random_range(0..offsets.len()));
        for (to, from) in offsets.iter().zip(rotated) {
            message[data(to)].copy_from_slice(&stored[data(from)]);
        }
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Question, Arc<Entry>> for ByBytes {
    fn weight(&self, question: &Question, entry: &Arc<Entry>) -> u64 {
        let error = entry.answer.error.as_ref().map_or(0, |error| error.text.len());
        let answer = entry.answer.message.len() + size_of_val(&*entry.ttl_offsets) + error;
        (ENTRY_OVERHEAD + question.name.wire().len() + answer) as u64
    }
}

#[derive(Clone)]
struct CountEvictions;

impl Lifecycle<Question, Arc<Entry>> for CountEvictions {
    type RequestState = ();

    fn on_evict(&self, (): &mut (), _: Question, entry: Arc<Entry>) {
        // A full cache is normal. It is too small only if answers go before they have expired.
        if entry.age(Instant::now()) < entry.lifetime {
            METRICS.cache_evictions.inc();
        }
    }
}

fn is_soa_of_denial(record: &Record) -> bool {
    record.section == Section::Authority && record.rtype == RecordType::SOA
}

pub(super) fn seconds(duration: Duration) -> u32 {
    duration.as_secs().try_into().unwrap_or(u32::MAX)
}

/// The entry, its key, their slots in the table and the allocator's rounding.
const ENTRY_OVERHEAD: usize = 296;
const POPULAR_HITS: u32 = 2;
