//! The life of a daemon: it reads its config, starts, obeys signals and commands, and drains.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use oblique_server::Server;
use oblique_service::metrics::{gauges, sample_process};
use oblique_service::{
    Context, Failure, Restart, Shutdown, StopSignals, become_user, print, raise_descriptor_limit,
    runtime, sockets, start_logging,
};
use rustix::process::{Signal, getpid, kill_process};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::ServiceTable;
use crate::ctl::{self, Call, Command, SharedCommand};
use crate::instance::Instance;
use crate::{Common, Daemon, Environment, RestartOnly, admin, read_config};

/// Runs a daemon until it is told to stop.
pub fn run<D: Daemon>(daemon: &D) -> Result<(), Failure> {
    let restart = Restart::inherit().context("inheriting sockets")?;
    let flags = daemon.flags();
    let mut config = read_config(daemon)?;
    let restart_only = RestartOnly::of::<D>(&mut config);
    let common = D::common(&config);
    let service = D::service(&mut config).clone();
    start_logging(service.log_level.into(), service.log_format);
    raise_descriptor_limit();

    let prepared = match &flags.config {
        Some(path) => D::prepare(config).context(path.display())?,
        None => D::prepare(config)?,
    };
    if flags.check {
        return print("the configuration is valid");
    }
    if let Some(user) = &service.user {
        sockets::reserve(&common.listeners.sockets())?;
        become_user(user)?;
    }
    if flags.exit_with_stdin {
        stop_when_stdin_closes();
    }

    let workers = service.workers.map(|workers| workers.get().into());
    let runtime = runtime(workers).context("starting")?;
    let launch = Launch { prepared, restart_only, common, service, restart };
    let outcome = runtime.block_on(serve(daemon, launch));
    runtime.shutdown_background();
    outcome
}

/// What is known before the runtime starts.
struct Launch<D: Daemon> {
    prepared: D::Prepared,
    restart_only: RestartOnly,
    common: Common,
    service: ServiceTable,
    restart: Restart,
}

async fn serve<D: Daemon>(daemon: &D, launch: Launch<D>) -> Result<(), Failure> {
    let Launch { prepared, restart_only, common, service, restart } = launch;
    // Signals are caught first, so that one which comes during the start does not kill.
    let mut stop = StopSignals::catch()?;
    let mut restart_signal = signal(SignalKind::user_defined2())?;
    let mut reload_signal = signal(SignalKind::hangup())?;
    export_identity(D::ROLE);

    let shutdown = Shutdown::default();
    let server = Server::new(&common.limits, service.connection_log.as_deref(), &shutdown)?;
    let handover = restart.handover().clone();
    handover.register("deny-list", Arc::new(server.clone())).await;
    let environment = Environment { server: server.clone(), shutdown: shutdown.clone(), handover };
    if let Ok(folder) = oblique_service::state_dir(common.state_dir.as_deref()) {
        restart.sweep(folder);
    }
    let running = D::start(prepared, &environment).await?;
    let instance = Instance::new(daemon, running, server, restart_only, service.log_level);

    let (controller, mut calls) = ctl::channel::<D>();
    let place = ctl::Place { role: D::ROLE, state_dir: common.state_dir.as_deref() };
    let socket = ctl::Socket::open(&service.control_socket, place, restart.has_predecessor())?;
    // The admin port opens last, so that an answer from it means that every listener is up.
    if let Some(address) = service.metrics {
        admin::serve(address, controller.clone(), &shutdown)?;
    }
    let socket_file = socket.map(|socket| socket.serve(controller, &shutdown)).transpose()?;
    announce_ready(&restart);

    let mut commands = FuturesUnordered::new();
    let execute = async |call: Call<D>| call.answer(|command| instance.execute(command)).await;
    loop {
        tokio::select! {
            () = stop.next() => break,
            _ = restart_signal.recv() => restart.start_successor(),
            _ = reload_signal.recv() => {
                commands.push(execute(Call::unanswered(Command::Shared(SharedCommand::Reload))));
            }
            Some(call) = calls.recv() => commands.push(execute(call)),
            Some(()) = commands.next() => {}
        }
    }
    drop((commands, calls, socket_file));
    drain(&shutdown, service.drain_timeout.0, &restart, &mut stop).await;
    Ok(())
}

fn export_identity(role: &str) {
    sample_process();
    gauges("oblique_info", "Which daemon this is.", &["role", "version"])
        .with_label_values(&[role, env!("CARGO_PKG_VERSION")])
        .set(1);
}

fn announce_ready(restart: &Restart) {
    sockets::close_unclaimed();
    tracing::info!(pid = std::process::id(), "ready");
    // Outside systemd there is nobody to notify.
    let _ = sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
    restart.stop_predecessor();
}

/// Lets open connections finish, until the time is up or a second signal comes.
async fn drain(shutdown: &Shutdown, limit: Duration, restart: &Restart, stop: &mut StopSignals) {
    tracing::info!("draining");
    sockets::close_copies();
    if !restart.has_successor() {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    }
    let is_drained = tokio::select! {
        is_drained = shutdown.drain(limit) => is_drained,
        () = stop.next() => false,
    };
    if !is_drained {
        tracing::warn!("stopped with connections still open");
    }
}

fn stop_when_stdin_closes() {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        let _ = kill_process(getpid(), Signal::TERM);
    });
}
