//! What the status page shows of the stub's use. It is kept in memory alone.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oblique_wire::{Answer, ExtendedError, Name, Question, Rcode, RecordType};
use parking_lot::Mutex;

use crate::devices::Device;

#[derive(Default)]
pub(crate) struct Activity {
    /// These count since the last call of `close_period`, so that a query need not read the clock.
    queries: AtomicU64,
    blocks: AtomicU64,
    /// The counts by hour since 1970, oldest first.
    hours: Mutex<VecDeque<(u64, Counts)>>,
    recent: Mutex<VecDeque<RecentQuery>>,
    /// When each of the latest lookups ended, and whether it failed. The newest comes first.
    lookups: Mutex<VecDeque<(Instant, bool)>>,
}

/// How the latest queries went that the stub could not answer by itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookups {
    pub(crate) total: usize,
    pub(crate) failed: usize,
    /// The age of the newest.
    pub(crate) age: Duration,
    has_newest_failed: bool,
}

impl Lookups {
    /// A dead zone fails a few of them, however well DNS works.
    pub(crate) fn are_failing(self) -> bool {
        self.has_newest_failed && self.failed >= MIN_FAILURES && 2 * self.failed > self.total
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) queries: u64,
    pub(crate) blocks: u64,
}

#[derive(Clone)]
pub(crate) struct RecentQuery {
    /// In Unix seconds.
    pub(crate) time: u64,
    pub(crate) device: Device,
    pub(crate) name: Name,
    pub(crate) qtype: RecordType,
    pub(crate) rcode: Rcode,
    pub(crate) is_blocked: bool,
}

impl Activity {
    pub(super) fn count_block(&self) {
        self.blocks.fetch_add(1, Relaxed);
    }

    pub(super) fn record_lookup(&self, answer: &Answer) {
        let mut lookups = self.lookups.lock();
        lookups.push_front((Instant::now(), !answer.rcode().is_conclusive()));
        lookups.truncate(MAX_LOOKUPS);
    }

    /// Returns `None` if there has been none in the last few minutes.
    pub(crate) fn lookups(&self) -> Option<Lookups> {
        let mut lookups = self.lookups.lock();
        lookups.retain(|(ended, _)| ended.elapsed() < LOOKUPS_COUNT_FOR);
        let &(ended, has_newest_failed) = lookups.front()?;
        let failed = lookups.iter().filter(|(_, has_failed)| *has_failed).count();
        Some(Lookups { total: lookups.len(), failed, age: ended.elapsed(), has_newest_failed })
    }

    /// Counts a query. It is remembered only if the user has asked to `keep` some.
    pub(super) fn record(&self, question: &Question, device: Device, answer: &Answer, keep: u16) {
        self.queries.fetch_add(1, Relaxed);
        if keep == 0 {
            return;
        }
        let mut recent = self.recent.lock();
        recent.push_front(RecentQuery {
            time: oblique_service::unix_time(),
            device,
            name: question.name.clone(),
            qtype: question.qtype,
            rcode: answer.rcode(),
            is_blocked: answer
                .error
                .as_ref()
                .is_some_and(|error| error.code == ExtendedError::BLOCKED),
        });
        recent.truncate(keep.min(MAX_RECENT).into());
    }

    /// Returns the remembered queries, newest first.
    pub(crate) fn recent(&self) -> Vec<RecentQuery> {
        self.recent.lock().iter().cloned().collect()
    }

    pub(super) fn forget_recent(&self) {
        self.recent.lock().clear();
    }

    /// Adds what has been counted since the last call to the hour that holds `now`.
    pub(super) fn close_period(&self, now: u64) {
        let hour = now / 3600;
        let mut hours = self.hours.lock();
        hours.retain(|(earlier, _)| *earlier <= hour && hour - earlier < HOURS as u64);
        if hours.back().is_none_or(|(last, _)| *last != hour) {
            hours.push_back((hour, Counts::default()));
        }
        if let Some((_, counts)) = hours.back_mut() {
            counts.queries += self.queries.swap(0, Relaxed);
            counts.blocks += self.blocks.swap(0, Relaxed);
        }
    }

    /// Returns the counts of each of the last 24 hours, ending with the one that holds `now`.
    pub(crate) fn last_day(&self, now: u64) -> [Counts; HOURS] {
        self.close_period(now);
        let mut day = [Counts::default(); HOURS];
        for (hour, counts) in self.hours.lock().iter() {
            if let Some(slot) =
                day.iter_mut().rev().nth((now / 3600).saturating_sub(*hour) as usize)
            {
                *slot = *counts;
            }
        }
        day
    }
}

const HOURS: usize = 24;
const MAX_LOOKUPS: usize = 20;
const MIN_FAILURES: usize = 3;
const LOOKUPS_COUNT_FOR: Duration = Duration::from_secs(300);
const MAX_RECENT: u16 = 1000;

#[cfg(test)]
mod tests {
    use super::*;

    fn record(activity: &Activity, times: usize, keep: u16) {
        let question = Question::new(Name::localhost(), RecordType::A);
        let answer = Answer::empty(&question, Rcode::NOERROR);
        for _ in 0..times {
            activity.record(&question, Device { address: None, mac: None }, &answer, keep);
        }
    }

    #[test]
    fn counts_cover_the_last_day_by_the_hour() {
        let activity = Activity::default();
        for (hour, queries) in [(100, 5), (101, 7), (124, 2)] {
            record(&activity, queries, 0);
            activity.close_period(hour * 3600);
        }
        let day = activity.last_day(124 * 3600 + 59).map(|counts| counts.queries);
        assert_eq!((day[0], day[23], day.iter().sum()), (7, 2, 9u64));
    }

    #[test]
    fn no_query_is_remembered_unless_asked_for_and_never_over_a_thousand() {
        let activity = Activity::default();
        record(&activity, 5, 0);
        assert_eq!(activity.recent().len(), 0);
        record(&activity, 1100, u16::MAX);
        assert_eq!(activity.recent().len(), 1000);
    }
}
