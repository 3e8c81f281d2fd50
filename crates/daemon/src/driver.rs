//! The I/O around [`Life`]: it turns signals, commands and reports into events, and takes the
//! actions that result.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use oblique_service::upgrade::{Predecessor, Ready, Successor};
use oblique_service::{Failure, sockets};
use sd_notify::NotifyState;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;

use crate::config::ServiceTable;
use crate::ctl::{Call, Command, REPLACED, Reply, SharedCommand, SocketFile};
use crate::instance::{Instance, Orders};
use crate::life::{Action, Event, Kind, Life, Signal};
use crate::{Daemon, Environment};

pub(crate) struct Driver<'a, D: Daemon> {
    life: Life<Call<D::Command>>,
    instance: &'a Instance<'a, D>,
    environment: &'a Environment<D::Command>,
    service: &'a ServiceTable,
    program: PathBuf,
    socket_file: Option<SocketFile>,
    successor: Option<Successor>,
    /// The actions that are under way, each of which ends in an event.
    tasks: FuturesUnordered<LocalBoxFuture<'a, Event<Call<D::Command>>>>,
    /// Events that come before any other.
    due: VecDeque<Event<Call<D::Command>>>,
}

/// What a process tells its successor when it lets it serve.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Terms {
    pub(crate) quic_id_key: u64,
    pub(crate) orders: Orders,
    /// The signals that came too late to be obeyed.
    pub(crate) signals: Vec<Signal>,
}

impl<'a, D: Daemon> Driver<'a, D> {
    pub(crate) fn new(
        life: Life<Call<D::Command>>,
        instance: &'a Instance<'a, D>,
        environment: &'a Environment<D::Command>,
        service: &'a ServiceTable,
        program: PathBuf,
        socket_file: Option<SocketFile>,
    ) -> Self {
        let (successor, tasks, due) = Default::default();
        Self { life, instance, environment, service, program, socket_file, successor, tasks, due }
    }

    /// Returns when it is time to exit.
    pub(crate) async fn run(
        mut self,
        mut signals: Signals,
        mut calls: mpsc::Receiver<Call<D::Command>>,
        passed_on: Vec<Signal>,
        predecessor: Option<&Predecessor>,
    ) {
        self.due.extend(passed_on.into_iter().map(Event::Signal).chain([Event::Started]));
        if let Some(predecessor) = predecessor {
            self.tasks.push(predecessor.gone().map(|()| Event::PredecessorGone).boxed_local());
        }
        loop {
            while let Some(event) = self.due.pop_front() {
                let is_command = matches!(event, Event::Command(..));
                let actions = self.life.handle(event, Instant::now());
                if is_command && actions.is_empty() {
                    tracing::debug!("a command waits for its turn");
                }
                for action in actions {
                    if matches!(action, Action::Exit) {
                        return;
                    }
                    self.take(action);
                }
            }
            let timer = self.life.deadline().map(|time| tokio::time::sleep_until(time.into()));
            let report = OptionFuture::from(self.successor.as_mut().map(Successor::report));
            let event = tokio::select! {
                // A stop that has come by the time of the successor's report must end both.
                biased;
                signal = signals.next() => Event::Signal(signal),
                Some(event) = self.tasks.next() => event,
                Some(Some(report)) = report => {
                    report.map_or_else(Event::SuccessorFailed, Event::SuccessorReady)
                }
                Some(()) = OptionFuture::from(timer) => Event::Deadline,
                Some(call) = calls.recv() => Event::Command(kind::<D>(&call.command), call),
            };
            self.due.push_back(event);
        }
    }

    fn take(&mut self, action: Action<Call<D::Command>>) {
        let instance = self.instance;
        match action {
            Action::Execute(kind, Call { command, caller }) => {
                self.tasks.push(Box::pin(async move {
                    let mut outcome = instance.execute(command).await;
                    if kind == Kind::Change
                        && let Ok(reply) = &mut outcome
                        && let Some(warning) = instance.store_rules().await
                    {
                        reply.text += &format!("\nwarning: {warning}");
                    }
                    caller.answer(outcome);
                    Event::Executed(kind)
                }));
            }
            Action::Answer(call, outcome) => call.caller.answer(outcome),
            Action::Refer(call) => call.caller.answer(Err(Failure::new(REPLACED))),
            Action::Reload => self.tasks.push(instance.reload().map(Event::Reloaded).boxed_local()),
            Action::StartSuccessor => {
                tracing::info!(program = %self.program.display(), "starting a new process");
                match Successor::start(&self.program, &self.environment.handover) {
                    Ok(successor) => self.successor = Some(successor),
                    Err(cause) => self.due.push_back(Event::SuccessorFailed(cause)),
                }
            }
            Action::AbandonSuccessor(cause) => {
                self.successor = None;
                instance.note_failed_upgrade(cause);
            }
            Action::HandOver { successor, callers, signals } => {
                let outcome = self.hand_over(&successor, signals);
                if let Err(error) = &outcome {
                    tracing::error!(%error, "the new process ended as it took over");
                }
                callers.into_iter().for_each(|call| call.caller.answer(outcome.clone()));
            }
            Action::Drain => {
                let delay = self.service.drain_before_stop;
                tracing::info!(%delay, "draining before the stop");
                instance.drain.begin_for_stop();
                self.announce_stop(delay.0);
            }
            Action::Close { is_replaced } => self.close(is_replaced),
            Action::Exit => {}
        }
    }

    fn hand_over(&self, ready: &Ready, signals: Vec<Signal>) -> Result<Reply, Failure> {
        let successor = self.successor.as_ref().expect("only a successor reports that it is ready");
        let router = self.environment.server.quic_router();
        let yielded = successor
            .quic_relay()
            .and_then(|relay| router.yield_to_successor(relay, &ready.unread));
        if let Err(error) = yielded {
            tracing::warn!(%error, "open QUIC connections cannot be finished");
        }
        let terms = Terms { quic_id_key: router.id_key(), orders: self.instance.orders(), signals };
        successor.hand_over(ready, &terms)?;
        tracing::info!(pid = ready.pid, "the new process is ready");
        let text = format_args!("upgraded; the new process is {}", ready.pid);
        Ok(Reply::new(text, Upgraded { upgraded: true, pid: ready.pid }))
    }

    fn close(&mut self, is_replaced: bool) {
        tracing::info!("draining");
        self.socket_file = None;
        sockets::close_copies();
        if !is_replaced {
            self.instance.drain.end_with_process();
            self.announce_stop(Duration::ZERO);
        }
        let closing = self.environment.shutdown.drain(self.service.drain_timeout.0);
        let instance = self.instance;
        // The file of a process that has been replaced is its successor's.
        let storing = OptionFuture::from((!is_replaced).then(|| instance.store_rules()));
        self.tasks.push(Box::pin(async {
            if !tokio::join!(closing, storing).0 {
                tracing::warn!("stopped with connections still open");
            }
            Event::Closed
        }));
    }

    /// Asks systemd to wait for as long as the config says that a stop may take.
    fn announce_stop(&self, delay: Duration) {
        let time = delay.saturating_add(self.service.drain_timeout.0).saturating_add(EXIT_MARGIN);
        let time = NotifyState::ExtendTimeoutUsec(time.as_micros().try_into().unwrap_or(u32::MAX));
        let _ = sd_notify::notify(&[NotifyState::Stopping, time]);
    }
}

fn kind<D: Daemon>(command: &Command<D::Command>) -> Kind {
    let is_change = match command {
        Command::Shared(SharedCommand::Reload) => return Kind::Reload,
        Command::Shared(SharedCommand::Upgrade) => return Kind::Upgrade,
        Command::Shared(SharedCommand::Status) => false,
        Command::Shared(SharedCommand::Drain { .. } | SharedCommand::StoreRules) => true,
        Command::Shared(SharedCommand::LogLevel { level }) => level.is_some(),
        Command::Shared(SharedCommand::Deny(deny)) => deny.is_change(),
        Command::Own(command) => D::is_change(command),
    };
    if is_change { Kind::Change } else { Kind::Read }
}

/// The signals that a daemon obeys, caught from the moment this is made.
pub(crate) struct Signals([unix::Signal; 4]);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self([
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::interrupt())?,
            unix::signal(SignalKind::user_defined2())?,
            unix::signal(SignalKind::hangup())?,
        ]))
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let [terminate, interrupt, upgrade, reload] = &mut self.0;
        tokio::select! {
            biased;
            _ = terminate.recv() => Signal::Terminate,
            _ = interrupt.recv() => Signal::Interrupt,
            _ = upgrade.recv() => Signal::Upgrade,
            _ = reload.recv() => Signal::Reload,
        }
    }
}

#[derive(Serialize)]
struct Upgraded {
    upgraded: bool,
    pid: u32,
}

const EXIT_MARGIN: Duration = Duration::from_secs(5);
