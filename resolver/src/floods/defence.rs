//! The limit that a zone gets by itself while a flood makes its servers time out. It does no I/O.
//!
//! A timeout proves little, since a client can choose names that the servers drop. It only has the
//! zone watched. The limit starts when a check with the resolver's own questions times out too.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use oblique_net::Requester;
use oblique_service::Throttle;
use oblique_wire::Name;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::loads::Loads;
use super::miss_limits::MissLimit;
use super::shares::Shares;
use crate::public_suffix::is_public_suffix;

pub(crate) struct Defence {
    is_on: bool,
    /// A flooded zone is read so often that others do not push it out.
    watched: Cache<Name, Arc<Watch>>,
}

/// A zone whose servers have let a query time out lately.
pub(crate) struct Watch(Mutex<State>);

struct State {
    timed_out_at: Instant,
    /// The lookups of unknown names that each source has wanted.
    wanted: Loads,
    next_check: Instant,
    /// What the heavy sources share, and until when.
    limit: Option<(Shares, Instant)>,
}

/// What follows from one lookup of an unknown name.
pub(crate) struct Judgement {
    pub(crate) is_admitted: bool,
    /// The caller, and no other, should check the zone's servers now.
    pub(crate) wants_check: bool,
}

impl Defence {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on, watched: Cache::new(MAX_ZONES) }
    }

    pub(crate) fn note_timeout(&self, zone: &Name) {
        if !self.is_on || is_public_suffix(zone) {
            return;
        }
        let now = Instant::now();
        let new = || {
            let wanted = Loads::default();
            let state = State { timed_out_at: now, wanted, next_check: now, limit: None };
            Ok::<_, Infallible>(Arc::new(Watch(Mutex::new(state))))
        };
        let Ok(watch) = self.watched.get_or_insert_with(zone, new);
        watch.0.lock().timed_out_at = now;
    }

    pub(crate) fn watch_of(&self, zone: &Name) -> Option<Arc<Watch>> {
        let watch = self.watched.get(zone)?;
        if watch.is_over() {
            self.watched.remove(zone);
            return None;
        }
        Some(watch)
    }

    /// The limits that are in force. It also forgets the zones that have recovered.
    pub(crate) fn list(&self) -> Vec<MissLimit> {
        self.watched.retain(|_, watch| !watch.is_over());
        let describe = |(zone, watch): (Name, Arc<Watch>)| {
            let time_left = Some(watch.0.lock().time_left(Instant::now())?);
            Some(MissLimit { zone, per_second: HEAVY_SOURCES_SHARE, time_left, is_automatic: true })
        };
        let mut list: Vec<_> = self.watched.iter().filter_map(describe).collect();
        list.sort_by(|a, b| a.zone.canonical_cmp(&b.zone));
        list
    }
}

impl Watch {
    /// Counts a lookup of a name that is not known to exist.
    pub(crate) fn judge(&self, requester: Requester) -> Judgement {
        let (now, state) = (Instant::now(), &mut *self.0.lock());
        state.wanted.count(requester, now);
        let is_heavy = state.wanted.of(requester, now).among_all > HEAVY_RATE;
        let is_timing_out = now < state.timed_out_at + CHECK_INTERVAL;
        let wants_check = is_heavy && is_timing_out && now >= state.next_check;
        if wants_check {
            state.next_check = now + CHECK_INTERVAL;
        }
        let is_admitted = match &mut state.limit {
            Some((shares, until)) if is_heavy && now < *until => shares.take(requester, now),
            _ => true,
        };
        Judgement { is_admitted, wants_check }
    }

    /// Starts the limit, or renews it.
    pub(crate) fn note_failed_check(&self) {
        static WARNING: Throttle = Throttle::new();
        let (now, mut state) = (Instant::now(), self.0.lock());
        let new = || (Shares::new(HEAVY_SOURCES_SHARE.into(), now), now);
        state.limit.get_or_insert_with(new).1 = now + LIMIT_LASTS;
        drop(state);
        if WARNING.is_due() {
            tracing::warn!(
                "a zone's servers time out under a flood, so its heaviest sources are limited; \
                 see `oblique ctl limit list`"
            );
        }
    }

    fn is_over(&self) -> bool {
        let (now, state) = (Instant::now(), self.0.lock());
        now >= state.timed_out_at + WATCH_LASTS && state.time_left(now).is_none()
    }
}

impl State {
    fn time_left(&self, now: Instant) -> Option<Duration> {
        self.limit.as_ref().filter(|(_, until)| now < *until).map(|(_, until)| *until - now)
    }
}

/// A source is heavy if it wants more unknown names a second than this.
const HEAVY_RATE: f64 = 5.0;
/// How many unknown names a second all heavy sources get together.
const HEAVY_SOURCES_SHARE: u32 = 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The limit lets the servers recover, so it must outlast the first check that they pass.
const LIMIT_LASTS: Duration = Duration::from_secs(30);
const WATCH_LASTS: Duration = Duration::from_secs(10);
const MAX_ZONES: usize = 128;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_128_zones_are_watched_and_a_flooded_one_stays() {
        let defence = Defence::new(true);
        let zone = |number: u32| format!("z{number}.com").parse::<Name>().unwrap();
        for number in 0..2000 {
            defence.note_timeout(&zone(number));
            assert!(number < 500 || defence.watch_of(&zone(500)).is_some(), "{number}");
        }
        assert!(defence.watched.len() <= 128);
    }
}
