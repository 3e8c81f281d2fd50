//! Bounds how many late queries are sent twice, since each costs a server work.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An allowance of hedges, which queries earn.
#[derive(Debug)]
pub struct HedgeBudget {
    queries_per_hedge: usize,
    /// The queries that have not yet paid for a hedge.
    saved: AtomicUsize,
}

impl HedgeBudget {
    /// Allows one hedge for so many queries, and starts full.
    pub fn one_in(queries_per_hedge: usize) -> Self {
        Self { queries_per_hedge, saved: AtomicUsize::new(MAX_HEDGES * queries_per_hedge) }
    }

    /// Counts a query towards the next hedge.
    pub fn count_query(&self) {
        let earn = |saved| (saved < MAX_HEDGES * self.queries_per_hedge).then_some(saved + 1);
        let _ = self.saved.fetch_update(Relaxed, Relaxed, earn);
    }

    /// Pays for one hedge, if it can.
    pub fn spend(&self) -> bool {
        let pay = |saved: usize| saved.checked_sub(self.queries_per_hedge);
        self.saved.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

const MAX_HEDGES: usize = 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_of_queries_are_hedged_and_twenty_at_once() {
        let budget = HedgeBudget::one_in(25);
        let hedges_after = |queries| {
            for _ in 0..queries {
                budget.count_query();
            }
            (0..100).filter(|_| budget.spend()).count()
        };
        assert_eq!([hedges_after(1000), hedges_after(24), hedges_after(126)], [20, 0, 6]);
    }
}
