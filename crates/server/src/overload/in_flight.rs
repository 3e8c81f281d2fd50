//! A limit on work in flight that no single user of it can fill.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Overloaded;

/// A count of the work that is waiting for another server.
///
/// One count covers everyone, and each client or target has another for itself.
#[derive(Debug, Default)]
pub struct InFlight(AtomicUsize);

/// One piece of work, which is counted until this is dropped.
#[derive(Debug)]
pub struct Permit<'a> {
    total: &'a InFlight,
    own: &'a InFlight,
    groups: [Option<&'a InFlight>; 2],
}

impl InFlight {
    /// Takes one of `capacity` slots for the user whose count is `own`.
    ///
    /// A user may hold at most four times as many slots as are free. So a lone user gets four
    /// fifths of them, heavy users end up level, and a light one always finds a free slot.
    pub fn acquire<'a>(&'a self, own: &'a Self, capacity: usize) -> Result<Permit<'a>, Overloaded> {
        self.acquire_in([None; 2], own, capacity)
    }

    /// Does the same for a user that may be in `groups`, each of which is bounded as one user is.
    pub(crate) fn acquire_in<'a>(
        &'a self,
        groups: [Option<&'a Self>; 2],
        own: &'a Self,
        capacity: usize,
    ) -> Result<Permit<'a>, Overloaded> {
        let kept: usize =
            groups.iter().flatten().map(|group| group.0.fetch_add(1, Relaxed) / 4).sum();
        let free = capacity.saturating_sub(self.0.fetch_add(1, Relaxed) + kept);
        let held = own.0.fetch_add(1, Relaxed);
        let permit = Permit { total: self, own, groups };
        if held < 4 * free { Ok(permit) } else { Err(Overloaded) }
    }

    /// Returns how many slots are taken.
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.total.0.fetch_sub(1, Relaxed);
        self.own.0.fetch_sub(1, Relaxed);
        for group in self.groups.iter().flatten() {
            group.0.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_users_leave_slots_for_a_light_one_and_the_total_holds() {
        let total = InFlight::default();
        let users: [InFlight; 50] = std::array::from_fn(|_| InFlight::default());
        let take_all = |user| (0..2000).filter_map(|_| total.acquire(user, 1000).ok()).collect();

        let mut held: Vec<Vec<Permit<'_>>> = users[..2].iter().map(take_all).collect();
        assert_eq!([held[0].len(), held[1].len()], [800, 160]);
        assert!(total.acquire(&users[2], 1000).is_ok());

        held.extend(users[2..].iter().map(take_all));
        assert_eq!(total.count(), 1000);
        drop(held);
        assert_eq!((total.count(), users[0].count()), (0, 0));
    }
}
