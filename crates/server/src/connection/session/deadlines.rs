//! When a connection closes: because it is idle, old, slow or evicted, or the server is stopping.

use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Session;
use crate::connection::{MemoryBudget, Stage};
use crate::metrics::CloseReason;

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// It takes no new query, and finishes those that it has.
    Closing,
    /// The time for that is up.
    Over,
}

#[derive(Clone, Copy)]
pub(super) struct Stall {
    /// How many bytes had been sent when the client stopped reading.
    sent: u64,
    deadline: Instant,
}

impl Session {
    /// Returns the idle timeout to tell the client. Zero asks it to close (RFC 7828).
    pub(crate) fn keepalive(&self) -> Duration {
        if self.is_closing() {
            return Duration::ZERO;
        }
        self.shared().registry.shrink(self.settings.listener.idle_timeout)
    }

    /// Ends the set-up, and starts the idle timeout.
    pub(crate) fn establish(&mut self) {
        self.client.set_active(self.is_counted && !self.is_closing());
        self.touch(Instant::now());
        self.check_by(self.next_deadline(false, self.last_active).0);
    }

    /// Notes that a query came or an answer left. Bytes alone do not count.
    pub(crate) fn touch(&mut self, now: Instant) {
        self.last_active = now;
        self.shared().registry.touch(&self.entry, now);
    }

    /// Notes that a streamed body has moved. It may outlast a graceful close as long as it does.
    pub(crate) fn note_streaming(&mut self) {
        self.touch(Instant::now());
        if self.close_reason.is_some_and(|reason| !is_urgent(reason)) {
            self.timer.as_mut().reset(self.last_active + CLOSING_TIME);
        }
    }

    /// Notes that part of a request has come, so that the rest is due within `request-timeout`.
    pub(crate) fn note_partial_request(&mut self) {
        if self.request_deadline.is_none() {
            let deadline = Instant::now() + self.limits().request_timeout;
            self.request_deadline = Some(deadline);
            self.check_by(deadline);
        }
    }

    /// Notes how many bytes are `unsent`, and how many others the client holds up, after `sent`
    /// bytes have left in all. A client that reads nothing for `request-timeout` is closed.
    pub(crate) fn note_backlog(&mut self, unsent: usize, arriving: usize, sent: u64) {
        self.shared().registry.set_backlog(&self.entry, unsent + arriving);
        if unsent == 0 {
            self.stall = None;
        } else if self.stall.is_none_or(|stall| stall.sent != sent) {
            let deadline = Instant::now() + self.limits().request_timeout;
            self.stall = Some(Stall { sent, deadline });
            self.check_by(deadline);
        }
    }

    /// Does [`note_backlog`](Self::note_backlog) for a connection that keeps a budget.
    pub(crate) fn note_budget(&mut self, budget: &MemoryBudget) {
        self.note_backlog(budget.held(Stage::Unsent), budget.held(Stage::Arriving), budget.sent());
    }

    /// Starts closing, unless that has begun.
    pub(crate) fn close(&mut self, reason: CloseReason) {
        if self.close_reason.is_some_and(|earlier| is_urgent(earlier) || !is_urgent(reason)) {
            return;
        }
        self.close_reason = Some(reason);
        self.client.set_active(false);
        let time = if is_urgent(reason) { URGENT_CLOSING_TIME } else { CLOSING_TIME };
        self.timer.as_mut().reset(Instant::now() + time);
    }

    /// Returns the connection's phase, and wakes its task when that may have changed. A connection
    /// that `is_busy`, with an answer still to come, is never idle.
    pub(crate) fn poll_phase(&mut self, is_busy: bool, cx: &mut Context<'_>) -> Phase {
        self.entry.waker.register(cx.waker());
        self.entry.is_busy.store(is_busy, Relaxed);
        if std::mem::take(&mut self.is_setting_up) && !self.is_closing() {
            // A timer that was only put off would still wake a worker at the handshake's deadline.
            self.timer.set(sleep_until(self.next_deadline(is_busy, self.last_active).0));
        }
        if self.entry.take_new_settings() {
            self.reload();
        }
        if self.entry.is_evicted.load(Relaxed) {
            self.close(CloseReason::Evicted);
            // Its memory is needed now, and a client that does not read would miss a farewell.
            if self.stall.is_some() {
                return Phase::Over;
            }
        }
        if self.client.is_flooding() {
            self.close(CloseReason::Shed);
        }
        loop {
            if self.shared().shutdown.has_begun() {
                self.close_for_shutdown();
            }
            match (self.timer.as_mut().poll(cx), self.close_reason) {
                (Poll::Pending, None) => return Phase::Open,
                (Poll::Pending, Some(_)) => return Phase::Closing,
                (Poll::Ready(()), Some(_)) => return Phase::Over,
                (Poll::Ready(()), None) => self.check_deadlines(is_busy),
            }
        }
    }

    /// Ends a turn that began with [`poll_phase`](Self::poll_phase). Returns whether the turn has
    /// given a reason to close, so that the phase must be asked for again.
    pub(crate) fn finish_turn(&self, is_busy: bool) -> bool {
        self.entry.is_busy.store(is_busy, Relaxed);
        self.is_closing() || self.client.is_flooding()
    }

    fn close_for_shutdown(&mut self) {
        // A client that connected just before a restart gets to ask its first query.
        let grace = self.opened + FIRST_QUERY_GRACE;
        if self.queries == 0 && grace > Instant::now() {
            self.check_by(grace);
        } else {
            self.close(CloseReason::Shutdown);
        }
    }

    fn check_deadlines(&mut self, is_busy: bool) {
        let now = Instant::now();
        match self.next_deadline(is_busy, now) {
            (deadline, reason) if deadline <= now => self.close(reason),
            (deadline, _) => self.timer.as_mut().reset(deadline),
        }
    }

    fn next_deadline(&self, is_busy: bool, now: Instant) -> (Instant, CloseReason) {
        let listener = &self.settings.listener;
        // The extra millisecond keeps an idle timeout of zero from closing a busy connection.
        let idle_since = if is_busy { now + Duration::from_millis(1) } else { self.last_active };
        let others = [
            Some((idle_since + listener.idle_timeout, CloseReason::Idle)),
            self.request_deadline.map(|deadline| (deadline, CloseReason::Slow)),
            self.stall.map(|stall| (stall.deadline, CloseReason::Slow)),
            self.drain_deadline().map(|deadline| (deadline, CloseReason::Shutdown)),
        ];
        let max_age = (self.opened + listener.max_age, CloseReason::MaxAge);
        let earlier = |a, b| std::cmp::min_by_key(a, b, |(deadline, _): &(Instant, _)| *deadline);
        others.into_iter().flatten().fold(max_age, earlier)
    }

    /// A client that comes during a drain may have nowhere else to go yet, so it gets to stay longer.
    fn drain_deadline(&self) -> Option<Instant> {
        let since = **self.shared().draining_since.load().as_ref()?;
        let stay = if self.opened <= since { FIRST_QUERY_GRACE } else { MAX_AGE_WHILE_DRAINING };
        (!self.transport().is_internal()).then(|| self.opened + stay)
    }

    /// Makes sure that the timer fires no later than `deadline`.
    pub(super) fn check_by(&mut self, deadline: Instant) {
        if !self.is_closing() && deadline < self.timer.deadline() {
            self.timer.as_mut().reset(deadline);
        }
    }
}

/// A connection that ends for one of these reasons does not get to finish its queries.
fn is_urgent(reason: CloseReason) -> bool {
    use CloseReason::{Denied, Evicted, Resets, Slow};
    matches!(reason, Evicted | Slow | Resets | Denied)
}

/// Longer than any answer takes.
const CLOSING_TIME: Duration = Duration::from_secs(6);
const URGENT_CLOSING_TIME: Duration = Duration::from_millis(100);
const MAX_AGE_WHILE_DRAINING: Duration = Duration::from_secs(10);
const FIRST_QUERY_GRACE: Duration = Duration::from_secs(1);
