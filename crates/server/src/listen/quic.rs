//! Takes QUIC connections, and hands each to DoQ or HTTP/3.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use oblique_service::sockets::{self, Type};
use oblique_service::workers;
use oblique_tls::TlsServer;
use oblique_tls::quic::{HandshakeData, QuicAcceptor};
use quinn::{
    AsyncUdpSocket, Connection, ConnectionError, Endpoint, EndpointConfig, Incoming, ServerConfig,
    TokioRuntime, TransportConfig,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::connection::{Frontend, Session, Settings, quic_max_streams};
use crate::dns::{DnsService, doq};
use crate::http::{HttpService, http3};
use crate::metrics::{self, SetupFailure, Transport};
use crate::server::{Server, ServerError};
use crate::settings::Listener;

impl Server {
    /// Serves DoQ.
    pub fn doq(
        &self,
        listener: &Listener,
        tls: &TlsServer,
        service: Arc<dyn DnsService>,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        metrics::register_queries();
        self.listen_quic(listener, Transport::Doq, tls, b"doq", move |connection, session| {
            doq::serve(connection, session, service.clone())
        })
    }

    /// Serves HTTP/3.
    pub fn http3(
        &self,
        listener: &Listener,
        transport: Transport,
        tls: &TlsServer,
        service: Arc<impl HttpService>,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        self.listen_quic(listener, transport, tls, b"h3", move |connection, session| {
            http3::serve(connection, session, service.clone())
        })
    }

    fn listen_quic<F: Future + Send + 'static>(
        &self,
        listener: &Listener,
        transport: Transport,
        tls: &TlsServer,
        protocol: &[u8],
        serve: impl Fn(Connection, Session) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        let frontend = self.add_frontend(listener, transport);
        let crypto = QuicAcceptor::new(tls.acceptor(&[protocol]))?;
        let mut config = ServerConfig::with_crypto(Arc::new(crypto));
        let max_incoming = (MAX_INCOMING / workers::count()).max(MIN_INCOMING);
        config.max_incoming(max_incoming).incoming_buffer_size(INCOMING_BUFFER);

        let mut bound = Vec::new();
        for group in sockets::listen(&listener.listen, Type::DGRAM)? {
            let port = self.quic_router().add(group)?;
            self.note_listening(transport, port.address);
            bound.push(port.address);

            let unproven = Arc::new(Semaphore::new(MAX_UNPROVEN));
            for worker in 0..workers::count() {
                let admission = Admission::new(frontend.clone(), config.clone(), unproven.clone());
                let share = port.share_of(worker, frontend.clone());
                workers::on(worker, || admission.start(share, serve.clone()))?;
            }
            let opened = self.shutdown().opened();
            tokio::spawn(async move {
                opened.await;
                port.set_reading(true);
            });
        }
        Ok(bound)
    }
}

/// Decides on each handshake that arrives at one endpoint.
struct Admission {
    frontend: Arc<Frontend>,
    /// The settings from which `config` was made.
    settings: Arc<Settings>,
    config: Arc<ServerConfig>,
    /// All workers share it.
    unproven: Arc<Semaphore>,
}

/// A handshake that has been let in.
struct Admitted {
    incoming: Incoming,
    config: Arc<ServerConfig>,
    /// Present if the client has not shown that it is at its address.
    unproven: Option<OwnedSemaphorePermit>,
}

impl Admission {
    fn new(frontend: Arc<Frontend>, config: ServerConfig, unproven: Arc<Semaphore>) -> Self {
        let settings = frontend.settings.load_full();
        let config = with_transport(config, frontend.transport, &settings);
        Self { frontend, settings, config, unproven }
    }

    /// Starts the calling worker's endpoint.
    fn start<F: Future + Send + 'static>(
        self,
        (config, socket): (EndpointConfig, Arc<dyn AsyncUdpSocket>),
        serve: impl Fn(Connection, Session) -> F + Clone + Send + 'static,
    ) -> io::Result<()> {
        let server = Some(ServerConfig::clone(&self.config));
        let endpoint =
            Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(TokioRuntime))?;
        let shutdown = &self.frontend.shared.shutdown;
        let (begun, closing) = (shutdown.begun(), endpoint.clone());
        shutdown.spawn(async move {
            begun.await;
            closing.wait_idle().await;
        });
        // It goes on after an upgrade, for the clients that are answering its Retry.
        tokio::spawn(async move { self.accept_forever(&endpoint, serve).await });
        Ok(())
    }

    async fn accept_forever<F: Future + Send + 'static>(
        mut self,
        endpoint: &Endpoint,
        serve: impl Fn(Connection, Session) -> F + Clone + Send + 'static,
    ) {
        while let Some(incoming) = endpoint.accept().await {
            self.take_up_new_settings();
            let Some((admitted, mut session)) = self.admit(incoming) else { continue };
            let admitted = Box::new(admitted);
            let serve = serve.clone();
            self.frontend.shared.shutdown.spawn(async move {
                if let Some(connection) = Box::pin(admitted.handshake(&mut session)).await {
                    serve(connection, session).await;
                }
            });
        }
    }

    fn is_stopping(&self) -> bool {
        let shared = &self.frontend.shared;
        shared.shutdown.has_begun() && !shared.quic_router.has_successor()
    }

    fn take_up_new_settings(&mut self) {
        if !Arc::ptr_eq(&self.settings, &self.frontend.settings.load()) {
            self.settings = self.frontend.settings.load_full();
            let config = ServerConfig::clone(&self.config);
            self.config = with_transport(config, self.frontend.transport, &self.settings);
        }
    }

    /// An address counts against its source only once it is proven. Otherwise anyone could use up
    /// another's share by forging it.
    fn admit(&self, incoming: Incoming) -> Option<(Admitted, Session)> {
        let clients = &self.frontend.shared.clients;
        let address = incoming.remote_address().ip().to_canonical();
        // A newcomer gets no refusal from a daemon that stops, so it tries again and may reach the
        // next one.
        if clients.denies(address) || self.is_stopping() {
            incoming.ignore();
            return None;
        }
        let (client, unproven) = if incoming.remote_address_validated() {
            (clients.identify(address, &self.settings.limits), None)
        } else {
            // When handshakes have to wait, a Retry tells the sources apart.
            let permit = self.unproven.clone().try_acquire_owned().ok();
            if permit.is_none()
                || clients.schedulers.local().waiting_handshakes() >= MAX_WAITING_UNPROVEN
            {
                let _ = incoming.retry();
                return None;
            }
            (clients.anonymous(address), permit)
        };
        // Dropping `incoming` refuses the connection.
        if client.has_too_many_handshakes() {
            return None;
        }
        let session = Session::new(self.frontend.clone(), client, None)?;
        Some((Admitted { incoming, config: self.config.clone(), unproven }, session))
    }
}

impl Admitted {
    async fn handshake(self: Box<Self>, session: &mut Session) -> Option<Connection> {
        let Self { incoming, config, unproven } = *self;
        if unproven.is_none() {
            session.admit_connection().await?;
        }
        let client = session.client().clone();
        let handshake = async {
            client.wait_for_handshake_turn().await.map_err(|_| SetupFailure::Shed)?;
            incoming.accept_with(config).map_err(failure)?.await.map_err(failure)
        };
        let connection = session.set_up(handshake).await?;
        let data = connection.handshake_data().and_then(|data| data.downcast().ok());
        session.note_handshake(data.is_some_and(|data: Box<HandshakeData>| data.is_resumed));
        if unproven.is_some() {
            drop(unproven);
            session.set_client_address(client.address());
            session.admit_connection().await?;
        }
        session.establish();
        Some(connection)
    }
}

fn failure(error: ConnectionError) -> SetupFailure {
    match error {
        ConnectionError::TimedOut => SetupFailure::Timeout,
        ConnectionError::ConnectionClosed(_) => SetupFailure::Alert,
        ConnectionError::TransportError(_) | ConnectionError::VersionMismatch => {
            SetupFailure::Protocol
        }
        _ => SetupFailure::Closed,
    }
}

fn with_transport(
    mut config: ServerConfig,
    transport: Transport,
    settings: &Settings,
) -> Arc<ServerConfig> {
    let one_way_streams = if transport == Transport::Doq { 0 } else { HTTP3_ONE_WAY_STREAMS };
    let mut quic = TransportConfig::default();
    quic.max_concurrent_bidi_streams(quic_max_streams(transport, &settings.limits, 0).into())
        .max_concurrent_uni_streams(one_way_streams.into())
        // The session closes an idle connection, and says so. This is for clients that have gone.
        .max_idle_timeout((settings.listener.idle_timeout + IDLE_MARGIN).try_into().ok())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(WINDOW.into())
        .send_window(WINDOW.into())
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(None);
    config.transport_config(quic.into());
    config.into()
}

/// The workers divide the first, and each gets at least the second.
const MAX_INCOMING: usize = 4096;
const MIN_INCOMING: usize = 512;
const INCOMING_BUFFER: u64 = 16 * 1024;
/// Past either of these, a client must first show that it is at its address.
const MAX_UNPROVEN: usize = 256;
const MAX_WAITING_UNPROVEN: usize = 32;
/// HTTP/3 needs three, and clients may open a few of reserved kinds.
const HTTP3_ONE_WAY_STREAMS: u8 = 8;
const STREAM_WINDOW: u32 = 32 * 1024;
const WINDOW: u32 = 128 * 1024;
const IDLE_MARGIN: Duration = Duration::from_secs(5);
