//! Takes connections and hands them to a protocol.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use oblique_service::{Failure, Shutdown, Throttle};
use rustls::HandshakeKind;
use socket2::Type;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio_rustls::server::TlsStream;

use super::bind::bind_all;
use super::metrics::{ConnectionMetrics, QUERIES};
use super::session::{Ending, Port, Session};
use super::tls::Acceptor;
use super::{DnsService, HttpService, Listener, TlsServer, Transport, http1, http2, stream, udp};

/// A daemon's listeners. Each method binds, starts serving, and returns the bound addresses.
#[derive(Clone, Debug)]
pub struct Server {
    pub(super) shutdown: Shutdown,
    pub(super) connections: Arc<Semaphore>,
}

impl Server {
    /// Takes as many connections as the descriptor limit allows, keeping a share for its own.
    pub fn new(shutdown: &Shutdown) -> Self {
        let descriptors = oblique_service::raise_descriptor_limit().min(MAX_CONNECTIONS) as usize;
        let reserved = (descriptors / 2).min(RESERVED_DESCRIPTORS);
        Self {
            shutdown: shutdown.clone(),
            connections: Semaphore::new(descriptors - reserved).into(),
        }
    }

    /// Serves plain DNS on UDP and TCP.
    pub fn dns(
        &self,
        listener: &Listener,
        service: Arc<dyn DnsService>,
    ) -> Result<Vec<SocketAddr>, Failure> {
        std::sync::LazyLock::force(&QUERIES);
        let over_tcp = service.clone();
        let bound = self.accept(listener, Transport::Tcp, move |tcp, mut session| {
            let service = over_tcp.clone();
            async move { stream::serve(tcp, &mut session, &*service).await }
        })?;
        for socket in bind_all(&bound, Type::DGRAM)? {
            udp::serve(UdpSocket::from_std(socket.into())?, service.clone(), &self.shutdown)?;
        }
        Ok(bound)
    }

    /// Serves DoT.
    pub fn dot(
        &self,
        listener: &Listener,
        tls: &TlsServer,
        service: Arc<dyn DnsService>,
    ) -> Result<Vec<SocketAddr>, Failure> {
        std::sync::LazyLock::force(&QUERIES);
        let acceptor = Arc::new(tls.acceptor(&[b"dot"]));
        self.accept(listener, Transport::Dot, move |tcp, mut session| {
            let (acceptor, service) = (acceptor.clone(), service.clone());
            async move {
                if let Some(tls) = Box::pin(handshake(&acceptor, tcp, &mut session)).await {
                    stream::serve(tls, &mut session, &*service).await;
                }
            }
        })
    }

    /// Serves HTTP/2 and HTTP/1.1 over TLS.
    pub fn https(
        &self,
        listener: &Listener,
        transport: Transport,
        tls: &TlsServer,
        service: Arc<impl HttpService>,
    ) -> Result<Vec<SocketAddr>, Failure> {
        let acceptor = Arc::new(tls.acceptor(&[b"h2", b"http/1.1"]));
        self.accept(listener, transport, move |tcp, mut session| {
            let (acceptor, service) = (acceptor.clone(), service.clone());
            async move {
                let Some(tls) = Box::pin(handshake(&acceptor, tcp, &mut session)).await else {
                    return;
                };
                match tls.get_ref().1.alpn_protocol() {
                    Some(b"h2") => http2::serve(tls, &mut session, &*service).await,
                    _ => Box::pin(http1::serve(tls, &mut session, service)).await,
                }
            }
        })
    }

    /// Serves HTTP/1.1 in the clear.
    pub fn http(
        &self,
        listener: &Listener,
        transport: Transport,
        service: Arc<impl HttpService>,
    ) -> Result<Vec<SocketAddr>, Failure> {
        self.accept(listener, transport, move |tcp, mut session| {
            let service = service.clone();
            async move { http1::serve(tcp, &mut session, service).await }
        })
    }

    fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: &Listener,
        transport: Transport,
        serve: impl Fn(TcpStream, Session) -> F + Clone + Send + 'static,
    ) -> Result<Vec<SocketAddr>, Failure> {
        let mut bound = Vec::new();
        for socket in bind_all(&listener.listen, Type::STREAM)? {
            let socket = TcpListener::from_std(socket.into())?;
            let address = socket.local_addr()?;
            tracing::info!(%address, transport = transport.label(), "listening");
            bound.push(address);
            let port = Arc::new(Port {
                transport,
                settings: listener.clone(),
                metrics: ConnectionMetrics::new(transport),
                shutdown: self.shutdown.clone(),
            });
            self.shutdown.spawn_chore(self.clone().accept_forever(socket, port, serve.clone()));
        }
        Ok(bound)
    }

    async fn accept_forever<F: Future<Output = ()> + Send + 'static>(
        self,
        socket: TcpListener,
        port: Arc<Port>,
        serve: impl Fn(TcpStream, Session) -> F,
    ) {
        static WARNING: Throttle = Throttle::new();
        loop {
            match socket.accept().await {
                Ok((tcp, peer)) => match self.connections.clone().try_acquire_owned() {
                    Ok(permit) => {
                        self.shutdown.spawn(serve(tcp, Session::new(port.clone(), peer, permit)))
                    }
                    Err(_) => {
                        port.metrics.iter().for_each(|metrics| metrics.closed("shed"));
                        if WARNING.is_due() {
                            tracing::warn!("refusing connections; raise the limit on open files");
                        }
                    }
                },
                Err(error) => {
                    if WARNING.is_due() {
                        tracing::warn!(%error, "cannot accept a connection");
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

/// Boxed, so that the stream is not copied into every future that handles it.
async fn handshake(
    acceptor: &Acceptor,
    tcp: TcpStream,
    session: &mut Session,
) -> Option<Box<TlsStream<TcpStream>>> {
    let Ok(Ok(tls)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(tcp)).await else {
        session.end(Ending::Handshake);
        return None;
    };
    let state = tls.get_ref().1;
    if let Some(metrics) = &session.port.metrics {
        match state.handshake_kind() {
            Some(HandshakeKind::Resumed) => metrics.resumed_handshakes.inc(),
            _ => metrics.full_handshakes.inc(),
        }
    }
    session.certificate =
        state.peer_certificates().and_then(|chain| chain.first().cloned().map(Arc::new));
    session.touch();
    Some(Box::new(tls))
}

const MAX_CONNECTIONS: u64 = 4_000_000;
/// For upstream queries, files and metrics.
const RESERVED_DESCRIPTORS: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Without descriptors, `accept` fails at once for as long as a client waits.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
