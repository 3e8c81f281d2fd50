//! Takes a daemon from its command line to the point where it serves.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Instant;

use oblique_server::Server;
use oblique_service::metrics::{gauges, sample_process};
use oblique_service::upgrade::{Predecessor, program_path};
use oblique_service::{
    Context, Failure, Shutdown, become_user, files, flush_log, log_in_background, print,
    raise_descriptor_limit, sockets, start_logging, state_dir, workers,
};
use rustix::process::{Signal, getpid, kill_process};
use sd_notify::NotifyState;
use tokio::sync::mpsc;

use crate::ctl::{self, Call};
use crate::drain::Drain;
use crate::driver::{Driver, Signals, Terms};
use crate::instance::Instance;
use crate::life::{Action, Event, Life};
use crate::rule_file::{RuleFile, keep_storing};
use crate::{Daemon, Environment, RestartOnly, admin, read_config};

/// Runs a daemon until it is told to stop.
pub fn run<D: Daemon>(daemon: &D) -> Result<(), Failure> {
    let predecessor = Predecessor::inherit().context("inheriting sockets")?;
    let outcome = run_after(daemon, predecessor.as_ref());
    if let (Some(predecessor), Err(cause)) = (&predecessor, &outcome) {
        predecessor.report_failure(cause);
    }
    flush_log();
    outcome
}

/// A daemon whose listeners are set up, but not yet read.
struct Started<'a, D: Daemon> {
    instance: Instance<'a, D>,
    environment: Environment<D::Command>,
    calls: mpsc::Receiver<Call<D::Command>>,
    socket_file: Option<ctl::SocketFile>,
    terms: Terms,
}

fn run_after<D: Daemon>(daemon: &D, predecessor: Option<&Predecessor>) -> Result<(), Failure> {
    let program = program_path();
    let flags = daemon.flags();
    let mut config = read_config(daemon)?;
    let service = D::service(&mut config);
    start_logging(service.log_level.into(), service.log_format);
    raise_descriptor_limit();
    if flags.check {
        prepare::<D>(config, flags.config.clone())?;
        return print("the configuration is valid");
    }
    log_in_background()?;
    if flags.exit_with_stdin {
        stop_when_stdin_closes();
    }
    let count = service.workers.map_or_else(workers::default_count, |count| count.get().into());
    let outcome = workers::run(count, live(daemon, config, program, predecessor));
    outcome.context(format!("starting {count} workers"))?
}

async fn live<D: Daemon>(
    daemon: &D,
    mut config: D::Config,
    program: PathBuf,
    predecessor: Option<&Predecessor>,
) -> Result<(), Failure> {
    // Large lists take a while to read, and a signal that comes meanwhile must not kill.
    let mut signals = Signals::catch()?;
    let service = D::service(&mut config).clone();
    let mut life = Life::new(service.drain_before_stop.0, predecessor.is_some());
    let mut starting = pin!(start(daemon, config, predecessor));
    let Started { instance, environment, calls, socket_file, terms } = loop {
        tokio::select! {
            started = &mut starting => break started?,
            signal = signals.next() => {
                if let [Action::Exit] = life.handle(Event::Signal(signal), Instant::now())[..] {
                    return Ok(());
                }
            }
        }
    };

    environment.shutdown.open();
    sockets::close_unclaimed();
    tracing::info!(pid = std::process::id(), "ready");
    // Outside systemd there is nobody to notify.
    let _ = sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
    let driver = Driver::new(life, &instance, &environment, &service, program, socket_file);
    driver.run(signals, calls, terms.signals, predecessor).await;
    Ok(())
}

async fn start<'a, D: Daemon>(
    daemon: &'a D,
    mut config: D::Config,
    predecessor: Option<&Predecessor>,
) -> Result<Started<'a, D>, Failure> {
    let restart_only = RestartOnly::of::<D>(&mut config);
    let common = D::common(&config);
    let service = D::service(&mut config).clone();
    let path = daemon.flags().config.clone();
    let prepared = tokio::task::spawn_blocking(|| prepare::<D>(config, path)).await??;
    if let Some(user) = &service.user {
        sockets::reserve(&common.listeners.sockets())?;
        become_user(user)?;
    }
    export_identity(D::ROLE);

    let shutdown = Shutdown::unopened();
    let server = Server::new(&common.limits, service.connection_log.as_deref(), &shutdown)?;
    let handover = predecessor.map(Predecessor::handover).cloned().unwrap_or_default();
    let (controller, calls) = ctl::channel();
    let environment = Environment { server, shutdown, handover, controller };
    if let Ok(folder) = state_dir(common.state_dir.as_deref()) {
        sweep(folder, predecessor);
    }
    let running = D::start(prepared, &environment).await?;
    let Environment { server, shutdown, controller, .. } = &environment;
    let place = ctl::Place { role: D::ROLE, state_dir: common.state_dir.as_deref() };
    let drain = Drain::resume(server, place);
    let admin_hosts = D::admin_hosts(&running);
    let instance = Instance::new(
        daemon,
        running,
        server.clone(),
        drain,
        RuleFile::new(place),
        restart_only,
        service.log_level,
    );

    let socket = ctl::Socket::open(&service.control_socket, place, predecessor.is_some())?;
    // The admin port opens last, so that an answer from it means that every listener is up.
    if let Some(address) = service.metrics {
        admin::serve::<D>(address, admin_hosts, controller.clone(), shutdown)?;
    }
    // Nothing may fail after this, since it takes the control socket's name from a predecessor.
    let socket_file =
        socket.map(|socket| socket.serve::<D>(controller.clone(), shutdown)).transpose()?;
    let mut terms = match predecessor {
        Some(predecessor) => take_over(predecessor, &instance, server).await?,
        None => Terms::default(),
    };
    instance.restore_rules(terms.orders.unstored_rules.take());
    shutdown.spawn_background(keep_storing(controller.clone()));
    Ok(Started { instance, environment, calls, socket_file, terms })
}

fn prepare<D: Daemon>(config: D::Config, path: Option<PathBuf>) -> Result<D::Prepared, Failure> {
    match path {
        Some(path) => D::prepare(config).context(path.display()),
        None => D::prepare(config),
    }
}

async fn take_over<D: Daemon>(
    predecessor: &Predecessor,
    instance: &Instance<'_, D>,
    server: &Server,
) -> Result<Terms, Failure> {
    let terms: Terms = predecessor.take_over().await.context("taking over")?;
    if let Some(relay) = predecessor.quic_relay() {
        server.quic_router().relay_to_predecessor(relay, terms.quic_id_key, predecessor.gone());
    }
    instance.take_up(&terms.orders);
    Ok(terms)
}

/// Removes what earlier processes left half written. A predecessor may still be writing.
fn sweep(state_dir: PathBuf, predecessor: Option<&Predecessor>) {
    let Some(gone) = predecessor.map(Predecessor::gone) else { return files::sweep(&state_dir) };
    tokio::spawn(async move {
        gone.await;
        tokio::task::spawn_blocking(move || files::sweep(&state_dir));
    });
}

fn export_identity(role: &str) {
    sample_process();
    gauges("oblique_info", "Which daemon this is.", &["role", "version"])
        .with_label_values(&[role, env!("CARGO_PKG_VERSION")])
        .set(1);
}

fn stop_when_stdin_closes() {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        let _ = kill_process(getpid(), Signal::TERM);
    });
}
