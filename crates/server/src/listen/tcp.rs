//! Takes TCP connections, and hands each to its protocol.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use oblique_service::sockets::{self, Group, Type};
use oblique_service::{Throttle, platform, workers};
use oblique_tls::{ACME_PROTOCOL, Acceptor, TlsServer, TlsStream};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::clients::{Client, Seat, proxy_header};
use crate::connection::{Frontend, Session};
use crate::dns::{DnsService, stream, udp};
use crate::http::{HttpService, http1, http2, streamed};
use crate::metrics::{self, SetupFailure, Transport};
use crate::server::{Server, ServerError};
use crate::settings::Listener;

impl Server {
    /// Serves plain DNS on UDP and TCP.
    pub fn dns(
        &self,
        listener: &Listener,
        service: Arc<dyn DnsService>,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        metrics::register_queries();
        let over_tcp = service.clone();
        let bound = self.listen_tcp(listener, Transport::Tcp, move |mut tcp, mut session| {
            let service = over_tcp.clone();
            async move {
                Box::pin(admit(&mut tcp, &mut session)).await?;
                session.establish();
                stream::serve(tcp, &mut session, &*service, None).await;
                Some(())
            }
        })?;
        let frontend = self.add_frontend(listener, Transport::Udp);
        for group in sockets::listen(&bound, Type::DGRAM)? {
            self.note_listening(Transport::Udp, group.address);
            udp::serve(group, &frontend, &service)?;
        }
        Ok(bound)
    }

    /// Serves DoT.
    pub fn dot(
        &self,
        listener: &Listener,
        tls: &TlsServer,
        service: Arc<dyn DnsService>,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        metrics::register_queries();
        let acceptor = Arc::new(tls.acceptor(&[b"dot"]));
        self.listen_tcp(listener, Transport::Dot, move |tcp, mut session| {
            let acceptor = acceptor.clone();
            let service = service.clone();
            async move {
                let (tls, name) = Box::pin(handshake(&acceptor, tcp, &mut session)).await?;
                stream::serve(tls, &mut session, &*service, name.as_deref()).await;
                Some(())
            }
        })
    }

    /// Serves HTTP/2 and HTTP/1.1 over TLS. Each connection is told of HTTP/3 at `http3_port`,
    /// unless ECH is on: our QUIC cannot open it, so a client that moved there would show the name.
    pub fn https(
        &self,
        listener: &Listener,
        transport: Transport,
        tls: &TlsServer,
        http3_port: Option<u16>,
        service: Arc<impl HttpService>,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        let acceptor = Arc::new(tls.acceptor(&[b"h2", b"http/1.1", ACME_PROTOCOL]));
        self.listen_tcp(listener, transport, move |tcp, mut session| {
            let http3_port = http3_port.filter(|_| !acceptor.has_ech());
            let acceptor = acceptor.clone();
            let service = service.clone();
            async move {
                let session = &mut session;
                let (tls, name) = Box::pin(handshake(&acceptor, tcp, session)).await?;
                // The rarer protocols are boxed, so that they do not make every task larger.
                match (tls.protocol(), name.and_then(|name| service.site(&name))) {
                    (Some(ACME_PROTOCOL), _) => Box::pin(tls.close()).await,
                    (_, Some(site)) => Box::pin(streamed::serve(tls, session, site)).await,
                    (Some(b"h2"), None) => http2::serve(tls, session, &*service, http3_port).await,
                    _ => Box::pin(http1::serve(tls, session, &*service, http3_port)).await,
                }
                Some(())
            }
        })
    }

    /// Serves HTTP/1.1 in the clear, and HTTP/2 to clients that begin with its preface.
    pub fn http(
        &self,
        listener: &Listener,
        transport: Transport,
        service: Arc<impl HttpService>,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        self.listen_tcp(listener, transport, move |mut tcp, mut session| {
            let service = service.clone();
            async move {
                admit(&mut tcp, &mut session).await?;
                let mut start = [0; 3];
                session.set_up(tcp.peek(&mut start).map_err(|_| SetupFailure::Closed)).await?;
                session.establish();
                match &start {
                    b"PRI" => http2::serve(tcp, &mut session, &*service, None).await,
                    _ => Box::pin(http1::serve(tcp, &mut session, &*service, None)).await,
                }
                Some(())
            }
        })
    }

    fn listen_tcp<F: Future<Output = Option<()>> + Send + 'static>(
        &self,
        listener: &Listener,
        transport: Transport,
        serve: impl Fn(TcpStream, Session) -> F + Clone + Send + 'static,
    ) -> Result<Vec<SocketAddr>, ServerError> {
        let frontend = self.add_frontend(listener, transport);
        let mut bound = Vec::new();
        for Group { address, sockets } in sockets::listen(&listener.listen, Type::STREAM)? {
            self.note_listening(transport, address);
            bound.push(address);
            let count = sockets.len();
            for (worker, socket) in sockets.into_iter().enumerate() {
                // The socket poses as a stream, which serves only to wait on it. A `TcpListener`
                // would register each connection with the runtime, even one that is refused at once.
                let socket = workers::on(worker, || TcpStream::from_std(socket.into()))?;
                let accepting = accept_forever(socket, count, frontend.clone(), serve.clone());
                workers::on(worker, || self.shutdown().spawn_listener(accepting));
            }
        }
        Ok(bound)
    }
}

/// `listener` is one of so many `sockets` at its address.
async fn accept_forever<F: Future<Output = Option<()>> + Send + 'static>(
    listener: TcpStream,
    sockets: usize,
    frontend: Arc<Frontend>,
    serve: impl Fn(TcpStream, Session) -> F,
) {
    static WARNING: Throttle = Throttle::new();
    loop {
        let _ = listener.readable().await;
        // The batch is large so that the kernel's queue, which is not fair, stays short.
        for _ in 0..ACCEPTS_PER_TURN {
            match listener.try_io(Interest::READABLE, || platform::accept(listener.as_fd())) {
                Ok((socket, peer)) => {
                    let limits = &frontend.settings.load().limits;
                    let client = frontend.shared.clients.identify(peer.ip().to_canonical(), limits);
                    let seat = client.take_seat(workers::deal(sockets, rand::random));
                    workers::on(seat.worker, || {
                        if let Some(session) = open_session(&frontend, client, seat)
                            && let Ok(tcp) = TcpStream::from_std(socket.into())
                        {
                            frontend.shared.shutdown.spawn(serve(tcp, session));
                        }
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if WARNING.is_due() {
                        tracing::warn!(%error, "cannot accept a connection");
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
        tokio::task::yield_now().await;
    }
}

/// Returns `None` for a connection that is refused before anything is spent on it.
fn open_session(frontend: &Arc<Frontend>, client: Client, seat: Seat) -> Option<Session> {
    let settings = frontend.settings.load();
    let (clients, peer) = (&frontend.shared.clients, client.address());
    let may_refuse =
        !frontend.transport.is_internal() && !settings.listener.proxy_protocol.contain(peer);
    if may_refuse && (clients.denies(peer) || client.has_too_many_handshakes()) {
        return None;
    }
    Session::new(frontend.clone(), client, Some(seat))
}

/// Learns who the client is, and returns `None` unless it may stay.
async fn admit(tcp: &mut TcpStream, session: &mut Session) -> Option<()> {
    if session.settings().listener.proxy_protocol.contain(session.client().address()) {
        let header = proxy_header::read(tcp).map_err(|_| SetupFailure::ProxyHeader);
        if let Some(address) = session.set_up(header).await? {
            session.set_client_address(address);
        }
    }
    session.admit_connection().await
}

/// Returns the stream, and the name that the client asked for.
async fn handshake(
    acceptor: &Acceptor,
    mut tcp: TcpStream,
    session: &mut Session,
) -> Option<(Box<TlsStream>, Option<String>)> {
    admit(&mut tcp, session).await?;
    let client = Some(session.client().clone()).filter(|_| !session.transport().is_internal());
    let handshake = async {
        // The turn is asked for only once the hello is here, since that is when the work is due.
        tcp.readable().await.map_err(|_| SetupFailure::Closed)?;
        if let Some(client) = &client {
            client.wait_for_handshake_turn().await.map_err(|_| SetupFailure::Shed)?;
        }
        Ok(acceptor.accept(tcp).await?)
    };
    let (tls, name) = session.set_up(handshake).await?;
    session.note_handshake(tls.is_resumed());
    session.set_certificate(tls.client_certificate());
    session.establish();
    Some((tls, name))
}

const ACCEPTS_PER_TURN: usize = 1024;
/// Without a free descriptor, `accept` fails at once for as long as a client is waiting.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
