//! A process's life, as a state machine with no I/O.
//!
//! ```text
//! Starting ─▶ Serving ─▶ Draining ─▶ Stopping
//!              ▲▼   ▲▼                  ▲
//!        Reloading  Upgrading ──────────┘
//! ```
//!
//! [`Life`] takes each [`Event`], and returns the [`Action`]s that `driver.rs` must take. It keeps
//! one promise: a command that is confirmed is in force, in this process and the next. A successor
//! copies the state at some moment while it starts, so no change may overlap with that start.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use oblique_service::upgrade::Ready;
use oblique_service::{Failure, Span};
use serde::{Deserialize, Serialize};

use crate::ctl::Reply;

/// Decides when each signal and command is obeyed. `C` is a command with its caller.
pub(crate) struct Life<C> {
    phase: Phase<C>,
    drain_before_stop: Duration,
    /// The process before this one has not yet exited. An upgrade waits for that, since a process
    /// passes QUIC packets back by one generation only.
    has_predecessor: bool,
    changes_running: usize,
    waiting: Vec<(Kind, C)>,
    /// Signals of one kind that wait are one request.
    is_reload_signalled: bool,
    is_upgrade_signalled: bool,
}

enum Phase<C> {
    Starting,
    Serving,
    Reloading {
        callers: Vec<C>,
    },
    Upgrading {
        callers: Vec<C>,
        deadline: Instant,
    },
    /// It serves, but is not ready, so that clients move away before it stops.
    Draining {
        until: Instant,
    },
    Stopping {
        is_replaced: bool,
        was_signalled: bool,
    },
}

/// What a command does, as far as its timing is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Change,
    Reload,
    Upgrade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Signal {
    Reload,
    Upgrade,
    Terminate,
    Interrupt,
}

#[derive(Debug)]
pub(crate) enum Event<C> {
    Started,
    Signal(Signal),
    Command(Kind, C),
    /// A command of that kind has been executed and answered.
    Executed(Kind),
    Reloaded(Result<Reply, Failure>),
    SuccessorReady(Ready),
    SuccessorFailed(Failure),
    PredecessorGone,
    /// The time that [`Life::deadline`] gave has come.
    Deadline,
    /// The last connection has closed, or `drain-timeout` has passed.
    Closed,
}

#[derive(Debug)]
pub(crate) enum Action<C> {
    /// Leads to [`Event::Executed`].
    Execute(Kind, C),
    Answer(C, Result<Reply, Failure>),
    /// Tells the caller to ask the successor.
    Refer(C),
    /// Leads to [`Event::Reloaded`].
    Reload,
    /// Leads to [`Event::SuccessorReady`] or [`Event::SuccessorFailed`], unless it is abandoned.
    StartSuccessor,
    /// Makes sure that the successor ends, and never serves.
    AbandonSuccessor(Failure),
    /// Lets the successor serve, confirms that to `callers`, and passes on the signals that wait.
    HandOver {
        successor: Ready,
        callers: Vec<C>,
        signals: Vec<Signal>,
    },
    Drain,
    /// Closes the listeners, and leads to [`Event::Closed`].
    Close {
        is_replaced: bool,
    },
    Exit,
}

impl<C> Life<C> {
    pub(crate) fn new(drain_before_stop: Duration, has_predecessor: bool) -> Self {
        Self {
            phase: Phase::Starting,
            drain_before_stop,
            has_predecessor,
            changes_running: 0,
            waiting: Vec::new(),
            is_reload_signalled: false,
            is_upgrade_signalled: false,
        }
    }

    pub(crate) fn handle(&mut self, event: Event<C>, now: Instant) -> Vec<Action<C>> {
        let mut actions = Vec::new();
        match event {
            Event::Started => self.phase = Phase::Serving,
            Event::Signal(Signal::Reload) => self.is_reload_signalled = true,
            Event::Signal(Signal::Upgrade) => self.is_upgrade_signalled = true,
            Event::Signal(Signal::Terminate) => {
                self.stop(self.drain_before_stop, now, &mut actions)
            }
            Event::Signal(Signal::Interrupt) => self.stop(Duration::ZERO, now, &mut actions),
            Event::Command(kind, caller) => self.waiting.push((kind, caller)),
            Event::Executed(kind) => self.changes_running -= usize::from(kind == Kind::Change),
            Event::Reloaded(outcome) => self.end_reload(&outcome, &mut actions),
            Event::SuccessorReady(successor) => self.hand_over(successor, &mut actions),
            Event::SuccessorFailed(cause) => self.abandon_upgrade(&cause, &mut actions),
            Event::PredecessorGone => self.has_predecessor = false,
            Event::Deadline => self.pass_deadline(now, &mut actions),
            Event::Closed => actions.push(Action::Exit),
        }
        self.dispatch_waiting(&mut actions);
        self.start_next(now, &mut actions);
        actions
    }

    /// Returns when [`Event::Deadline`] is due.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Upgrading { deadline, .. } | Phase::Draining { until: deadline } => {
                Some(deadline)
            }
            Phase::Starting | Phase::Serving | Phase::Reloading { .. } | Phase::Stopping { .. } => {
                None
            }
        }
    }

    /// Each further signal skips a step of the stop.
    fn stop(&mut self, delay: Duration, now: Instant, actions: &mut Vec<Action<C>>) {
        self.end_reload(&Err(stopping()), actions);
        self.abandon_upgrade(&stopping(), actions);
        match &mut self.phase {
            Phase::Starting | Phase::Stopping { was_signalled: true, .. } => {
                actions.push(Action::Exit)
            }
            // systemd signals every process of a unit, and this one's queries must still finish.
            Phase::Stopping { was_signalled, .. } => *was_signalled = true,
            Phase::Serving if !delay.is_zero() => {
                self.phase = Phase::Draining { until: now + delay };
                actions.push(Action::Drain);
            }
            Phase::Serving
            | Phase::Reloading { .. }
            | Phase::Upgrading { .. }
            | Phase::Draining { .. } => self.close(false, actions),
        }
    }

    fn close(&mut self, is_replaced: bool, actions: &mut Vec<Action<C>>) {
        self.phase = Phase::Stopping { is_replaced, was_signalled: !is_replaced };
        actions.push(Action::Close { is_replaced });
    }

    fn end_reload(&mut self, outcome: &Result<Reply, Failure>, actions: &mut Vec<Action<C>>) {
        let Phase::Reloading { callers } = &mut self.phase else { return };
        actions.extend(callers.drain(..).map(|caller| Action::Answer(caller, outcome.clone())));
        self.phase = Phase::Serving;
    }

    fn abandon_upgrade(&mut self, cause: &Failure, actions: &mut Vec<Action<C>>) {
        let Phase::Upgrading { callers, .. } = &mut self.phase else { return };
        actions.push(Action::AbandonSuccessor(cause.clone()));
        actions.extend(callers.drain(..).map(|caller| Action::Answer(caller, Err(cause.clone()))));
        self.phase = Phase::Serving;
    }

    fn hand_over(&mut self, successor: Ready, actions: &mut Vec<Action<C>>) {
        let Phase::Upgrading { callers, .. } = &mut self.phase else { return };
        let reload = self.is_reload_signalled.then_some(Signal::Reload);
        let upgrade = self.is_upgrade_signalled.then_some(Signal::Upgrade);
        let signals = reload.into_iter().chain(upgrade).collect();
        actions.push(Action::HandOver { successor, callers: std::mem::take(callers), signals });
        self.close(true, actions);
    }

    fn pass_deadline(&mut self, now: Instant, actions: &mut Vec<Action<C>>) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        if matches!(self.phase, Phase::Draining { .. }) {
            return self.close(false, actions);
        }
        let cause = format!("the new process was not ready within {}", Span(UPGRADE_TIMEOUT));
        self.abandon_upgrade(&Failure::new(cause), actions);
    }

    /// Executes or refuses each command that need not wait in this phase.
    fn dispatch_waiting(&mut self, actions: &mut Vec<Action<C>>) {
        use Phase::{Draining, Reloading, Serving, Starting, Stopping, Upgrading};
        for (kind, caller) in std::mem::take(&mut self.waiting) {
            match (&self.phase, kind) {
                (Starting, _)
                | (Upgrading { .. }, Kind::Change)
                | (Serving | Reloading { .. } | Upgrading { .. }, Kind::Reload | Kind::Upgrade) => {
                    if self.waiting.len() < MAX_WAITING {
                        self.waiting.push((kind, caller));
                    } else {
                        let cause = format!("{MAX_WAITING} commands are waiting already");
                        actions.push(Action::Answer(caller, Err(Failure::new(cause))));
                    }
                }
                (_, Kind::Read) => actions.push(Action::Execute(kind, caller)),
                (Serving | Reloading { .. } | Draining { .. }, Kind::Change) => {
                    self.changes_running += 1;
                    actions.push(Action::Execute(kind, caller));
                }
                (Stopping { is_replaced: true, .. }, _) => actions.push(Action::Refer(caller)),
                (Draining { .. } | Stopping { .. }, _) => {
                    actions.push(Action::Answer(caller, Err(stopping())))
                }
            }
        }
    }

    /// One reload or upgrade serves all who asked before it began, and nobody who asks later.
    fn start_next(&mut self, now: Instant, actions: &mut Vec<Action<C>>) {
        if !matches!(self.phase, Phase::Serving) {
            return;
        }
        let wants = |wanted| self.waiting.iter().any(|(kind, _)| *kind == wanted);
        let may_upgrade = !self.has_predecessor && self.changes_running == 0;
        if may_upgrade && (self.is_upgrade_signalled || wants(Kind::Upgrade)) {
            self.is_upgrade_signalled = false;
            let callers = self.take_waiting(Kind::Upgrade);
            self.phase = Phase::Upgrading { callers, deadline: now + UPGRADE_TIMEOUT };
            actions.push(Action::StartSuccessor);
        } else if self.is_reload_signalled || wants(Kind::Reload) {
            self.is_reload_signalled = false;
            self.phase = Phase::Reloading { callers: self.take_waiting(Kind::Reload) };
            actions.push(Action::Reload);
        }
    }

    fn take_waiting(&mut self, wanted: Kind) -> Vec<C> {
        let taken = self.waiting.extract_if(.., |(kind, _)| *kind == wanted);
        taken.map(|(_, caller)| caller).collect()
    }
}

pub(crate) fn stopping() -> Failure {
    Failure::new("the daemon is stopping")
}

/// As long as systemd gives a unit to start.
pub(crate) const UPGRADE_TIMEOUT: Duration = Duration::from_secs(90);
/// The control socket takes more connections than this, so that `status` always gets through.
pub(crate) const MAX_WAITING: usize = 32;
