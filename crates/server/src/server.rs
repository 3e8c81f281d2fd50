//! A daemon's listeners as a whole: starting, reloading and reporting.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use oblique_service::sockets::{self, ListenError};
use oblique_service::{FileError, Shutdown, Status, unix_time, workers};
use parking_lot::Mutex;
use serde::Serialize;

use crate::clients::{ClientSample, Clients, DenyList};
use crate::connection::{ConnectionLog, Frontend, Registry, Settings, Shared};
use crate::listen::QuicRouter;
use crate::metrics::{self, ConnectionMetrics, Transport};
use crate::overload::{Scheduler, Turns};
use crate::settings::{Limits, Listener, Listeners};

/// A daemon's listeners, which share one set of limits.
///
/// The methods that start a listener are in `listen/`. Each binds its addresses, starts serving,
/// and returns the addresses as bound.
#[derive(Clone)]
pub struct Server(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    limits: ArcSwap<Limits>,
    frontends: Mutex<Vec<Arc<Frontend>>>,
    addresses: Mutex<Vec<(Transport, SocketAddr)>>,
    /// When work was last shed for want of room, in seconds since 1970.
    last_overload: AtomicU64,
}

/// Why a server or a listener cannot start.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the causes say it")]
pub enum ServerError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    ConnectionLog(#[from] FileError),
    #[error(transparent)]
    Quic(#[from] quinn::crypto::rustls::NoInitialCipherSuite),
}

impl Server {
    /// Makes a server that listens to nothing yet.
    pub fn new(
        limits: &Limits,
        connection_log: Option<&Path>,
        shutdown: &Shutdown,
    ) -> Result<Self, ServerError> {
        metrics::register_server();
        let shared = Arc::new(Shared {
            shutdown: shutdown.clone(),
            registry: Registry::new(limits),
            clients: Arc::new(Clients::new(limits)),
            log: connection_log.map(ConnectionLog::open).transpose()?,
            quic_router: QuicRouter::new(),
            draining_since: None.into(),
        });
        for worker in 0..workers::count() {
            let (clients, turns) = (shared.clients.clone(), workers::on(worker, Turns::new)?);
            let pacing = async move { clients.schedulers.local().run(turns).await };
            workers::on(worker, || tokio::spawn(pacing));
        }
        let server = Self(Arc::new(Inner {
            shared,
            limits: ArcSwap::from_pointee(limits.clone()),
            frontends: Mutex::default(),
            addresses: Mutex::default(),
            last_overload: AtomicU64::new(0),
        }));
        tokio::spawn(server.clone().maintain());
        Ok(server)
    }

    /// Applies new settings to every connection, open ones too. Listeners are known by their
    /// addresses, which cannot change.
    pub fn reload(&self, limits: &Limits, listeners: &Listeners) {
        let Shared { registry, clients, .. } = &*self.0.shared;
        let limits = Arc::new(limits.clone());
        registry.set_limits(&limits);
        clients.set_limits(&limits);
        for frontend in self.0.frontends.lock().iter() {
            if frontend.transport.is_internal() {
                continue;
            }
            let old = &frontend.settings.load().listener;
            let kin = if frontend.transport.is_on_udp() { &listeners.udp } else { &listeners.tcp };
            let listener = kin.iter().find(|new| new.listen == old.listen).unwrap_or(old).clone();
            frontend.settings.store(Arc::new(Settings { listener, limits: limits.clone() }));
        }
        self.0.limits.store(limits);
        registry.notify_all();
    }

    /// Starts or stops asking connections to leave. The listeners stay open.
    pub fn set_draining(&self, is_draining: bool) {
        let shared = &self.0.shared;
        if shared.draining_since.load().is_some() != is_draining {
            shared.draining_since.store(is_draining.then(|| tokio::time::Instant::now().into()));
            shared.registry.notify_all();
        }
    }

    /// Returns what shares the QUIC sockets with another process during an upgrade.
    pub fn quic_router(&self) -> &QuicRouter {
        &self.0.shared.quic_router
    }

    /// Denies a network until `expires`, in seconds since 1970, and closes its connections.
    /// Returns whether the list had room.
    pub fn deny(&self, prefix: IpNet, expires: u64) -> bool {
        let has_room = self.deny_list().add(prefix, expires);
        self.0.shared.registry.notify_all();
        has_room
    }

    /// Returns the denied networks.
    pub fn deny_list(&self) -> &DenyList {
        &self.0.shared.clients.deny_list
    }

    /// Counts what each source does for `duration`, and returns them, heaviest first. Returns
    /// `None` if another sample is being taken.
    pub async fn sample_clients(&self, duration: Duration) -> Option<Vec<ClientSample>> {
        self.0.shared.clients.sampler.sample(duration, self.0.limits.load_full()).await
    }

    /// Adds the listeners and the load to `status`.
    pub fn report(&self, status: &mut Status) {
        for &(transport, address) in self.0.addresses.lock().iter() {
            let limits = self.0.limits.load();
            let clients = (!transport.is_internal()).then(|| limits.describe_audience(transport));
            let transport = transport.label();
            let whom =
                clients.as_ref().map(|clients| format!("  for {clients}")).unwrap_or_default();
            let entry = ListenerEntry { transport, address, clients };
            status.push("listeners", format_args!("{transport:5} {address}{whom}"), entry);
        }
        for address in sockets::absent_addresses() {
            status.warn(format_args!(
                "this machine does not have the address {address}; it is served when it comes"
            ));
        }

        let Shared { registry, clients, .. } = &*self.0.shared;
        let (connections, max_connections) = registry.connections();
        let memory = oblique_service::resident_memory();
        let in_flight = clients.in_flight.count();
        let waiting = clients.schedulers.iter().map(Scheduler::waiting).sum::<usize>();
        let shed = metrics::shed_for_overload();
        let text = format!(
            "{connections} of {max_connections} connections, {} MiB, {} in \
             flight, {waiting} waiting, {shed} shed since the start",
            memory >> 20,
            oblique_service::counted(in_flight, "query"),
        );
        let entry = LoadEntry {
            connections,
            max_connections,
            memory_bytes: memory,
            max_memory_bytes: registry.max_memory(),
            in_flight,
            waiting,
            answered: metrics::queries_answered(),
            shed,
        };
        status.set("load", text, entry);
        let refused = metrics::not_allowed();
        status.set("not_allowed", format_args!("{refused} refused since the start"), refused);

        // An overloaded machine stays ready: taking it out would only overload the others.
        if unix_time() <= self.0.last_overload.load(Relaxed) + OVERLOAD_WARNING_SECONDS {
            status.warn("work is being shed; `oblique ctl top clients` shows who is heaviest");
        }
        if registry.is_short_of_memory() {
            status.warn("memory is near max-memory, so connections are being closed");
        }
    }

    pub(crate) fn shutdown(&self) -> &Shutdown {
        &self.0.shared.shutdown
    }

    pub(crate) fn add_frontend(&self, listener: &Listener, transport: Transport) -> Arc<Frontend> {
        let limits = match transport {
            Transport::Keys => Arc::default(),
            _ => self.0.limits.load_full(),
        };
        let is_counted =
            !listener.listen.is_empty() && !matches!(transport, Transport::Admin | Transport::Udp);
        let frontend = Arc::new(Frontend {
            transport,
            settings: ArcSwap::from_pointee(Settings { listener: listener.clone(), limits }),
            metrics: is_counted.then(|| ConnectionMetrics::new(transport)),
            shared: self.0.shared.clone(),
        });
        self.0.frontends.lock().push(frontend.clone());
        frontend
    }

    pub(crate) fn note_listening(&self, transport: Transport, address: SocketAddr) {
        tracing::info!(%address, transport = transport.label(), "listening");
        self.0.addresses.lock().push((transport, address));
    }

    /// Runs until draining begins, and then tells every connection.
    async fn maintain(self) {
        let Shared { registry, clients, shutdown, .. } = &*self.0.shared;
        let maintaining = async {
            let mut shed = metrics::shed_for_overload();
            for turn in 0.. {
                registry.maintain().await;
                clients.sweep(turn);
                if std::mem::replace(&mut shed, metrics::shed_for_overload()) != shed {
                    self.0.last_overload.store(unix_time(), Relaxed);
                }
            }
        };
        tokio::select! {
            () = maintaining => {}
            () = shutdown.begun() => registry.notify_all(),
        }
    }
}

#[derive(Serialize)]
struct ListenerEntry {
    transport: &'static str,
    address: SocketAddr,
    clients: Option<String>,
}

#[derive(Serialize)]
struct LoadEntry {
    connections: usize,
    max_connections: usize,
    memory_bytes: u64,
    max_memory_bytes: Option<u64>,
    in_flight: usize,
    waiting: usize,
    answered: u64,
    shed: u64,
}

const OVERLOAD_WARNING_SECONDS: u64 = 10;
