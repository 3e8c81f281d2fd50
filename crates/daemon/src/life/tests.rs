//! Plays signals, commands, failures and crashes against a line of simulated processes.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// One thing that happens. A step that is not possible at the time does nothing.
#[derive(Clone, Copy, Debug)]
enum Step {
    Signal(Signal),
    Command(Kind),
    FinishStart,
    FinishCommand,
    FinishReload {
        works: bool,
    },
    /// The successor reads the config, and copies the state.
    SuccessorReads,
    FinishUpgrade {
        works: bool,
    },
    PredecessorExits,
    Wait(u64),
    FinishClosing,
    Crash,
}

/// What a process has put into force.
#[derive(Clone, Default)]
struct State {
    /// The operator edits the config before each request to read it, which raises its number.
    config: usize,
    changes: BTreeSet<usize>,
}

/// A command's number, which is also that of the config when it was given.
type Caller = (usize, Kind);

struct World {
    life: Life<Caller>,
    now: Instant,
    edits: usize,
    state: State,
    /// The changes that have been stored, from which a process starts after a stop or a crash.
    stored: BTreeSet<usize>,
    confirmed: State,
    unanswered: BTreeSet<usize>,
    /// The config at the last HUP or USR2 for which no attempt to read it has yet ended.
    signalled: Option<usize>,
    is_started: bool,
    is_told_to_stop: bool,
    is_closing: bool,
    has_predecessor: bool,
    executing: Vec<Caller>,
    reloading: Option<usize>,
    /// The successor, and what it has read so far.
    successor: Option<Option<State>>,
    reloads: usize,
}

impl World {
    fn new() -> Self {
        Self {
            life: Life::new(DELAY, false),
            now: Instant::now(),
            edits: 0,
            state: State::default(),
            stored: BTreeSet::new(),
            confirmed: State::default(),
            unanswered: BTreeSet::new(),
            signalled: None,
            is_started: false,
            is_told_to_stop: false,
            is_closing: false,
            has_predecessor: false,
            executing: Vec::new(),
            reloading: None,
            successor: None,
            reloads: 0,
        }
    }

    fn play(&mut self, step: Step) {
        match step {
            Step::Signal(signal) => {
                self.edits += 1;
                match signal {
                    Signal::Reload | Signal::Upgrade => self.signalled = Some(self.edits),
                    Signal::Terminate | Signal::Interrupt => self.is_told_to_stop = true,
                }
                self.handle(Event::Signal(signal));
            }
            Step::Command(kind) => {
                self.edits += 1;
                self.unanswered.insert(self.edits);
                self.handle(Event::Command(kind, (self.edits, kind)));
            }
            Step::FinishStart if !self.is_started => {
                self.is_started = true;
                self.handle(Event::Started);
            }
            Step::FinishCommand if !self.executing.is_empty() => self.finish_command(),
            Step::FinishReload { works } => self.finish_reload(works),
            Step::SuccessorReads if matches!(self.successor, Some(None)) => {
                self.successor = Some(Some(State { config: self.edits, ..self.state.clone() }));
            }
            Step::FinishUpgrade { works } => self.finish_upgrade(works),
            Step::PredecessorExits if self.has_predecessor => {
                self.has_predecessor = false;
                self.handle(Event::PredecessorGone);
            }
            Step::Wait(seconds) => {
                self.now += Duration::from_secs(seconds);
                self.handle(Event::Deadline);
            }
            Step::FinishClosing if self.is_closing => self.handle(Event::Closed),
            Step::Crash => self.start_afresh(),
            _ => {}
        }
        assert!(self.state.config >= self.confirmed.config, "a confirmed reload was undone");
        assert!(self.state.changes.is_superset(&self.confirmed.changes), "a change was undone");
        assert!(!self.is_told_to_stop || self.successor.is_none(), "a successor outlives a stop");
    }

    fn finish_command(&mut self) {
        let (number, kind) = self.executing.remove(0);
        if kind == Kind::Change {
            self.state.changes.insert(number);
            self.stored.insert(number);
            self.confirmed.changes.insert(number);
        }
        self.answer((number, kind), true);
        self.handle(Event::Executed(kind));
    }

    fn finish_reload(&mut self, works: bool) {
        let Some(config) = self.reloading.take() else { return };
        self.signalled.take_if(|signalled| *signalled <= config);
        if works {
            self.state.config = config;
        }
        let outcome = if works { Ok(Reply::new("", ())) } else { Err(Failure::new("bad config")) };
        self.handle(Event::Reloaded(outcome));
    }

    fn finish_upgrade(&mut self, works: bool) {
        match (&self.successor, works) {
            (Some(Some(_)), true) => self.handle(Event::SuccessorReady(Ready::default())),
            (Some(_), false) => self.handle(Event::SuccessorFailed(Failure::new("it crashed"))),
            _ => {}
        }
    }

    fn handle(&mut self, event: Event<Caller>) {
        let mut for_successor = None;
        for action in self.life.handle(event, self.now) {
            match action {
                Action::Execute(_, caller) => self.executing.push(caller),
                Action::Answer(caller, outcome) => self.answer(caller, outcome.is_ok()),
                Action::Refer(caller) => {
                    let events: &mut Vec<_> = for_successor.as_mut().expect("a successor");
                    events.push(Event::Command(caller.1, caller));
                }
                Action::Reload => {
                    assert!(self.reloading.is_none() && self.successor.is_none());
                    self.reloading = Some(self.edits);
                    self.reloads += 1;
                }
                Action::StartSuccessor => {
                    assert!(self.reloading.is_none() && self.successor.is_none());
                    assert!(!self.has_predecessor, "three processes at once");
                    self.successor = Some(None);
                    self.signalled = None;
                }
                Action::AbandonSuccessor(_) => assert!(self.successor.take().is_some()),
                Action::HandOver { callers, signals, .. } => {
                    self.state = self.successor.take().flatten().unwrap();
                    callers.into_iter().for_each(|caller| self.answer(caller, true));
                    for_successor = Some(signals.into_iter().map(Event::Signal).collect());
                }
                Action::Drain => assert!(self.is_told_to_stop),
                Action::Close { is_replaced } => {
                    assert_eq!(is_replaced, for_successor.is_some());
                    assert_ne!(is_replaced, self.is_told_to_stop);
                    self.is_closing = !is_replaced;
                }
                Action::Exit => {
                    assert!(self.is_told_to_stop);
                    return self.start_afresh();
                }
            }
        }
        if let Some(events) = for_successor {
            self.become_successor(events);
        }
    }

    fn answer(&mut self, (number, kind): Caller, is_confirmed: bool) {
        assert!(self.unanswered.remove(&number), "a command was answered twice");
        if is_confirmed && matches!(kind, Kind::Reload | Kind::Upgrade) {
            self.confirmed.config = self.confirmed.config.max(number);
        }
    }

    fn become_successor(&mut self, events: Vec<Event<Caller>>) {
        // The old process still answers what it was reading.
        for caller in std::mem::take(&mut self.executing) {
            assert_eq!(caller.1, Kind::Read);
            self.answer(caller, true);
        }
        self.life = Life::new(DELAY, true);
        self.has_predecessor = true;
        self.handle(Event::Started);
        events.into_iter().for_each(|event| self.handle(event));
    }

    fn start_afresh(&mut self) {
        *self = Self {
            edits: self.edits,
            state: State { config: self.edits, changes: self.stored.clone() },
            stored: self.stored.clone(),
            confirmed: self.confirmed.clone(),
            ..Self::new()
        };
    }

    /// Lets everything that is under way succeed.
    fn settle(&mut self) {
        for _ in 0..self.unanswered.len() + 4 {
            for step in [
                Step::FinishStart,
                Step::FinishCommand,
                Step::PredecessorExits,
                Step::FinishReload { works: true },
                Step::SuccessorReads,
                Step::FinishUpgrade { works: true },
                Step::Wait(DELAY.as_secs()),
                Step::FinishClosing,
            ] {
                self.play(step);
            }
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    use proptest::sample::select;
    let kinds = [Kind::Read, Kind::Change, Kind::Reload, Kind::Upgrade];
    prop_oneof![
        6 => select(vec![Signal::Reload, Signal::Upgrade]).prop_map(Step::Signal),
        1 => select(vec![Signal::Terminate, Signal::Interrupt]).prop_map(Step::Signal),
        12 => select(kinds.to_vec()).prop_map(Step::Command),
        24 => select(vec![
            Step::FinishStart,
            Step::FinishCommand,
            Step::SuccessorReads,
            Step::PredecessorExits,
            Step::FinishClosing,
        ]),
        6 => any::<bool>().prop_map(|works| Step::FinishReload { works }),
        8 => any::<bool>().prop_map(|works| Step::FinishUpgrade { works }),
        2 => (0..100u64).prop_map(Step::Wait),
        1 => Just(Step::Crash),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(28),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn nothing_confirmed_is_lost_and_nothing_waits_for_ever(
        steps in proptest::collection::vec(step(), 0..80),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.play(step));
        world.settle();
        prop_assert!(world.unanswered.is_empty(), "a command was never answered");
        prop_assert_eq!(world.signalled, None, "a signal was never obeyed");
        prop_assert!(!world.is_told_to_stop, "it never stopped");
    }
}

#[test]
fn twelve_quick_signals_cause_two_reloads() {
    let mut world = World::new();
    world.play(Step::FinishStart);
    (0..12).for_each(|_| world.play(Step::Signal(Signal::Reload)));
    world.settle();
    assert_eq!((world.reloads, world.state.config), (2, 12));
}

#[test]
fn a_successor_gets_90_seconds_and_32_commands_wait_for_it() {
    let mut world = World::new();
    world.play(Step::FinishStart);
    world.play(Step::Signal(Signal::Upgrade));
    (0..40).for_each(|_| world.play(Step::Command(Kind::Change)));
    world.play(Step::Wait(89));
    assert_eq!((world.unanswered.len(), world.executing.len()), (32, 0));
    world.play(Step::Wait(1));
    assert!(world.successor.is_none());
    assert_eq!(world.executing.len(), 32);
}

#[test]
fn a_replaced_process_finishes_its_queries_although_its_unit_is_stopped() {
    let now = Instant::now();
    let mut life = Life::<()>::new(DELAY, false);
    life.handle(Event::Started, now);
    life.handle(Event::Signal(Signal::Upgrade), now);
    life.handle(Event::SuccessorReady(Ready::default()), now);
    assert!(matches!(life.handle(Event::Command(Kind::Change, ()), now)[..], [Action::Refer(())]));
    assert!(life.handle(Event::Signal(Signal::Terminate), now).is_empty());
    assert!(matches!(life.handle(Event::Signal(Signal::Terminate), now)[..], [Action::Exit]));
}

const DELAY: Duration = Duration::from_secs(10);
