//! When to close the connections of a source that floods. It does no I/O.
//!
//! A refusal can cost a third of an answer, so a source at three times capacity would use up the
//! processor on refusals alone. Its connections are therefore closed one by one, until the rest
//! bring about as much as can be answered. They are let back one by one as room appears, and more
//! slowly each time that there proves to be none.
//!
//! A crowd of sources with one connection each is treated in the same way, as a whole.

use std::time::Duration;

use tokio::time::Instant;

/// How one source, or a worker's crowd of them, has fared under overload.
#[derive(Debug, Default)]
pub(crate) struct FloodControl {
    /// Refusals beyond the tolerated share of the answers.
    excess: u32,
    /// Present from the closing of a connection until the flood has ended.
    restriction: Option<Restriction>,
}

#[derive(Debug)]
struct Restriction {
    /// When a connection was last closed or let in.
    last_change: Instant,
    /// When a query was last refused, or nearly.
    last_strain: Instant,
    /// How long after the last change another connection may be let in.
    admission_interval: Duration,
    /// Whether the last change let a connection in.
    has_admitted: bool,
}

impl FloodControl {
    /// Notes a query that was served after waiting its turn.
    pub(crate) fn note_served(&mut self, was_slow: bool, now: impl FnOnce() -> Instant) {
        self.excess = self.excess.saturating_sub(1);
        if let Some(restriction) = self.restriction.as_mut().filter(|_| was_slow) {
            restriction.last_strain = now();
        }
    }

    /// Notes a refused query, and returns whether to close the connection that brought it.
    ///
    /// The busier a connection is, the likelier it is to bring the refusal that tips the balance.
    pub(crate) fn note_refused(&mut self, may_close: bool, now: impl FnOnce() -> Instant) -> bool {
        self.excess = (self.excess + ANSWERS_PER_REFUSAL).min(MAX_EXCESS);
        if !self.is_excessive() || !may_close {
            return false;
        }
        let now = now();
        if self.restriction.as_ref().is_some_and(|last| now < last.last_change + CLOSING_INTERVAL) {
            return false;
        }
        self.excess = 0;
        // A connection that comes back brings a burst, so each mistaken admission is dear.
        let admission_interval = match &self.restriction {
            Some(last) if last.has_admitted => {
                (4 * last.admission_interval).min(MAX_ADMISSION_INTERVAL)
            }
            Some(last) => last.admission_interval,
            None => MIN_ADMISSION_INTERVAL,
        };
        self.restriction = Some(Restriction {
            last_change: now,
            last_strain: now,
            admission_interval,
            has_admitted: false,
        });
        true
    }

    /// Returns whether enough has been refused to close a connection.
    pub(crate) fn is_excessive(&self) -> bool {
        self.excess >= MAX_EXCESS
    }

    /// Returns whether the source may open another connection.
    pub(crate) fn admits_connection(&mut self, now: Instant) -> bool {
        self.restriction.take_if(|restriction| now > restriction.last_strain + RESTRICTION_TIME);
        let Some(restriction) = &mut self.restriction else { return true };
        if now < restriction.last_change + restriction.admission_interval
            || now < restriction.last_strain + MIN_ADMISSION_INTERVAL
        {
            return false;
        }
        if std::mem::replace(&mut restriction.has_admitted, true) {
            restriction.admission_interval =
                (restriction.admission_interval / 2).max(MIN_ADMISSION_INTERVAL);
        }
        restriction.last_change = now;
        true
    }
}

/// One refusal is tolerated for this many answers.
const ANSWERS_PER_REFUSAL: u32 = 8;
/// A burst of 64 refusals closes a connection.
const MAX_EXCESS: u32 = 64 * ANSWERS_PER_REFUSAL;
/// This keeps one burst of refusals from closing all of a source's connections.
const CLOSING_INTERVAL: Duration = Duration::from_millis(2);
const MIN_ADMISSION_INTERVAL: Duration = Duration::from_millis(20);
const MAX_ADMISSION_INTERVAL: Duration = Duration::from_millis(400);
const RESTRICTION_TIME: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs two seconds in which each open connection brings `each` queries a millisecond, 100
    /// can be answered, and closed connections keep trying to come back. Returns the answers and
    /// the refusals of the last second.
    fn simulate(control: &mut FloodControl, start: Instant, clients: u32, each: u32) -> (u32, u32) {
        let (mut open, mut answers, mut refusals) = (clients, 0, 0);
        for millisecond in 0..2000 {
            let now = start + Duration::from_millis(millisecond);
            let served = (open * each).min(100);
            let refused = open * each - served;
            for _ in 0..served {
                control.note_served(refused > 0, || now);
            }
            for _ in 0..refused {
                open -= u32::from(control.note_refused(open > 1, || now));
            }
            open += u32::from(open < clients && control.admits_connection(now));
            if millisecond >= 1000 {
                answers += served;
                refusals += refused;
            }
        }
        (answers, refusals)
    }

    #[test]
    fn a_flood_loses_connections_until_refusals_are_few_and_gets_them_back_afterwards() {
        let (mut control, start) = (FloodControl::default(), Instant::now());
        let (answers, refusals) = simulate(&mut control, start, 32, 10);
        assert!(answers > 99_000 && refusals < answers / 7, "{answers}, {refusals}");
        assert!(!control.admits_connection(start + Duration::from_millis(2001)));
        let later = start + Duration::from_millis(3100);
        assert!((0..100).all(|_| control.admits_connection(later)));
    }

    #[test]
    fn connections_that_flood_again_at_once_are_let_back_ever_more_slowly() {
        let (mut control, start) = (FloodControl::default(), Instant::now());
        let mut admissions = 0;
        for millisecond in 0..4000 {
            let now = start + Duration::from_millis(millisecond);
            if control.admits_connection(now) {
                admissions += 1;
                while !control.note_refused(true, || now + CLOSING_INTERVAL) {}
            }
        }
        assert!((8..=14).contains(&admissions), "{admissions}");
    }

    #[test]
    fn a_lone_connection_and_a_mild_excess_are_only_refused() {
        for (clients, each) in [(1, 300), (11, 10)] {
            let (mut control, start) = (FloodControl::default(), Instant::now());
            simulate(&mut control, start, clients, each);
            assert!(control.restriction.is_none());
        }
    }
}
