//! A queue that serves its sources in turn, and keeps every wait short. It does no I/O.
//!
//! Each source has its own line, so a heavy source delays and loses only its own work. As in
//! FQ-CoDel (RFC 8290), a source that had nothing waiting does not go behind those that have.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// Whose work it is, and where it is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlowId {
    pub(crate) source: u64,
    /// Each has a line of its own within the source. On a proxy, each target has a number.
    pub(crate) destination: u64,
}

impl FlowId {
    /// One source may have lines for this many at once.
    pub(crate) const MAX_DESTINATIONS: usize = 64;
}

/// Times are durations on any clock that the caller keeps.
pub(super) struct FairQueue<T> {
    /// Each source's flows, in the order in which they will be served. None of them is empty.
    sources: HashMap<u64, VecDeque<Flow<T>>>,
    /// Sources that have not been served since they began to wait.
    new_sources: VecDeque<u64>,
    old_sources: VecDeque<u64>,
    /// The two lists take turns, so that endless new sources cannot starve the old ones.
    is_turn_of_new: bool,
    len: usize,
}

struct Flow<T> {
    destination: u64,
    waiters: VecDeque<Waiter<T>>,
    /// How many items can be served within the longest wait, at this flow's present pace.
    limit: usize,
    /// When the pace was last measured, and how many items have been served since.
    measured_at: Duration,
    served: usize,
}

struct Waiter<T> {
    item: T,
    since: Duration,
}

impl<T> FairQueue<T> {
    pub(super) fn new() -> Self {
        Self {
            sources: HashMap::new(),
            new_sources: VecDeque::new(),
            old_sources: VecDeque::new(),
            is_turn_of_new: false,
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Returns how many sources are waiting, or have just been served.
    pub(super) fn sources(&self) -> usize {
        self.sources.len()
    }

    /// Returns whether a new item of that flow would wait too long, and so must be refused.
    pub(super) fn is_full(&self, id: FlowId) -> bool {
        self.is_filled_to(id, |limit| limit)
    }

    pub(super) fn is_half_full(&self, id: FlowId) -> bool {
        self.is_filled_to(id, |limit| limit / 2)
    }

    /// Counts a turn for a source that has had none in this round. Returns `false` for any other.
    pub(super) fn serve_if_new(&mut self, source: u64) -> bool {
        let Entry::Vacant(entry) = self.sources.entry(source) else { return false };
        entry.insert(VecDeque::new());
        self.old_sources.push_back(source);
        true
    }

    fn is_filled_to(&self, id: FlowId, level: fn(usize) -> usize) -> bool {
        if self.len >= MAX_WAITING {
            return true;
        }
        let Some(flows) = self.sources.get(&id.source) else { return false };
        match flows.iter().find(|flow| flow.destination == id.destination) {
            Some(flow) => flow.waiters.len() >= level(flow.limit),
            None => flows.len() >= FlowId::MAX_DESTINATIONS,
        }
    }

    /// Adds an item. The caller has asked [`is_full`](Self::is_full).
    pub(super) fn push(&mut self, id: FlowId, item: T, now: Duration) {
        let flows = match self.sources.entry(id.source) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                self.new_sources.push_back(id.source);
                entry.insert(VecDeque::with_capacity(1))
            }
        };
        let known = flows.iter().position(|flow| flow.destination == id.destination);
        let index = known.unwrap_or_else(|| {
            flows.push_back(Flow::new(id.destination, now));
            flows.len() - 1
        });
        flows[index].waiters.push_back(Waiter { item, since: now });
        self.len += 1;
    }

    /// Takes the next item, and returns it with how long it waited.
    ///
    /// Flows are kept short enough to be served within `max_wait`. Items that have waited twice as
    /// long all the same, as at the start of a flood, are dropped.
    pub(super) fn pop(&mut self, now: Duration, max_wait: Duration) -> Option<(T, Duration)> {
        loop {
            let source = self.next_source()?;
            let flows = self.sources.get_mut(&source)?;
            let Some(mut flow) = flows.pop_front() else {
                self.sources.remove(&source);
                continue;
            };
            let length_before = flow.waiters.len();
            let popped = flow.pop(now, max_wait);
            self.len -= length_before - flow.waiters.len();

            if !flow.waiters.is_empty() {
                flows.push_back(flow);
            }
            // Even an emptied source stays for a round, so that a busy one does not pass for new.
            self.old_sources.push_back(source);
            if popped.is_some() {
                return popped;
            }
        }
    }

    fn next_source(&mut self) -> Option<u64> {
        self.is_turn_of_new = !self.is_turn_of_new;
        if self.is_turn_of_new {
            self.new_sources.pop_front().or_else(|| self.old_sources.pop_front())
        } else {
            self.old_sources.pop_front().or_else(|| self.new_sources.pop_front())
        }
    }
}

impl<T> Flow<T> {
    fn new(destination: u64, now: Duration) -> Self {
        let waiters = VecDeque::new();
        Self { destination, waiters, limit: MAX_FLOW_LENGTH, measured_at: now, served: 0 }
    }

    fn pop(&mut self, now: Duration, max_wait: Duration) -> Option<(T, Duration)> {
        loop {
            let waiter = self.waiters.pop_front()?;
            let waited = now.saturating_sub(waiter.since);
            if waited > 2 * max_wait {
                continue;
            }
            self.note_served(now, max_wait);
            return Some((waiter.item, waited));
        }
    }

    /// The pace is measured over a whole `max_wait`, so that one slow turn causes no refusals.
    fn note_served(&mut self, now: Duration, max_wait: Duration) {
        let elapsed = now.saturating_sub(self.measured_at);
        if elapsed > max_wait {
            let served_in_time = self.served as f64 * max_wait.div_duration_f64(elapsed);
            self.limit = (served_in_time as usize).clamp(MIN_FLOW_LENGTH, MAX_FLOW_LENGTH);
            self.measured_at = now;
            self.served = 0;
        }
        self.served += 1;
    }
}

const MAX_WAITING: usize = 65_536;
const MIN_FLOW_LENGTH: usize = 4;
const MAX_FLOW_LENGTH: usize = 8192;

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_WAIT: Duration = Duration::from_millis(50);

    fn flow(source: u64, destination: u64) -> FlowId {
        FlowId { source, destination }
    }

    #[derive(Clone, Copy, Debug, Default)]
    struct Outcome {
        offered: usize,
        served: usize,
        longest_wait: Duration,
    }

    /// Serves 20 items a millisecond for two seconds. Each flow offers so many items a second.
    fn simulate(offers: &[(FlowId, usize)]) -> Vec<Outcome> {
        let mut queue = FairQueue::new();
        let mut outcomes = vec![Outcome::default(); offers.len()];
        for millisecond in 0..2000 {
            let now = Duration::from_millis(millisecond as u64);
            for (index, &(id, rate)) in offers.iter().enumerate() {
                let due_by = |millisecond: usize| (millisecond + index) * rate / 1000;
                for _ in due_by(millisecond)..due_by(millisecond + 1) {
                    outcomes[index].offered += 1;
                    if !queue.is_full(id) {
                        queue.push(id, index, now);
                    }
                }
            }
            for (index, waited) in std::iter::from_fn(|| queue.pop(now, MAX_WAIT)).take(20) {
                outcomes[index].served += 1;
                outcomes[index].longest_wait = waited.max(outcomes[index].longest_wait);
            }
        }
        outcomes
    }

    #[test]
    fn a_heavy_source_loses_only_its_own_work_and_no_capacity_is_wasted() {
        let [heavy, light] = simulate(&[(flow(1, 0), 60_000), (flow(2, 0), 100)])[..] else {
            unreachable!()
        };
        assert_eq!((light.served, light.longest_wait), (light.offered, Duration::ZERO));
        assert_eq!(heavy.served + light.served, 40_000);
        assert!(heavy.longest_wait <= 2 * MAX_WAIT);
    }

    #[test]
    fn one_slow_turn_does_not_make_a_short_line_count_as_full() {
        let mut queue = FairQueue::new();
        (0..200).for_each(|_| queue.push(flow(1, 0), (), Duration::ZERO));
        for _ in 0..8 {
            queue.pop(MAX_WAIT / 2, MAX_WAIT).unwrap();
        }
        assert!(!queue.is_full(flow(1, 0)));
    }

    #[test]
    fn new_connections_are_refused_once_their_line_is_half_full() {
        let mut queue = FairQueue::new();
        while !queue.is_half_full(flow(1, 0)) {
            queue.push(flow(1, 0), (), Duration::ZERO);
        }
        assert_eq!(queue.len(), 4096);
        assert!(!queue.is_full(flow(1, 0)) && !queue.is_half_full(flow(2, 0)));
    }

    #[test]
    fn one_source_shares_its_turns_among_its_destinations() {
        let offers =
            [(flow(1, 7), 60_000), (flow(1, 8), 100), (flow(1, 9), 60_000), (flow(2, 7), 60_000)];
        let outcomes = simulate(&offers);
        assert_eq!(outcomes[1].served, outcomes[1].offered);
        assert!(outcomes[3].served.abs_diff(20_000) < 10);
    }

    #[test]
    fn a_light_source_is_served_among_thousands_of_heavier_ones() {
        let mut offers: Vec<_> = (0..3000).map(|source| (flow(source, 0), 20)).collect();
        offers[100].1 = 2;
        let light = simulate(&offers)[100];
        assert_eq!((light.offered, light.served), (4, 4));
    }

    #[test]
    fn the_queue_and_each_source_in_it_are_bounded() {
        let fill = |id: fn(u64) -> FlowId| {
            let mut queue = FairQueue::new();
            for id in (0..100_000).map(id) {
                if !queue.is_full(id) {
                    queue.push(id, (), Duration::ZERO);
                }
            }
            queue.len()
        };
        assert_eq!(fill(|_| flow(1, 0)), 8192);
        assert_eq!(fill(|number| flow(1, number)), 64);
        assert_eq!(fill(|number| flow(number, 0)), 65_536);
    }
}
