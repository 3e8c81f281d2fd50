//! A DNS client and a scripted DNS server.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

pub use hickory_proto::op::{Edns, Message, ResponseCode};
use hickory_proto::op::{MessageType, Query};
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use hickory_proto::rr::{Name, RData, Record};
use parking_lot::Mutex;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

/// A recursive query with EDNS.
pub fn query(name: &str, rtype: &str) -> Message {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    let mut name = Name::from_ascii(name).unwrap();
    name.set_fqdn(true);
    message.add_query(Query::query(name, rtype.parse().unwrap()));
    let mut edns = Edns::new();
    edns.set_max_payload(1232);
    message.edns = Some(edns);
    message
}

pub fn with_option(mut message: Message, code: u16, value: &[u8]) -> Message {
    message.edns.as_mut().unwrap().options_mut().insert(EdnsOption::Unknown(code, value.to_vec()));
    message
}

pub fn option(message: &Message, code: u16) -> Option<Vec<u8>> {
    Vec::try_from(message.edns.as_ref()?.option(EdnsCode::from(code))?).ok()
}

/// The response code, then each answer's data or the extended error's text.
pub fn summary(message: &Message) -> String {
    let error = option(message, 15).map(|error| String::from_utf8_lossy(&error[2..]).into_owned());
    let data = message.answers.iter().map(|record| record.data.to_string());
    [format!("{:?}", message.metadata.response_code)]
        .into_iter()
        .chain(data)
        .chain(error)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The [`summary`] of the reply to an A query over UDP.
pub fn ask(server: SocketAddr, name: &str) -> String {
    summary(&send(server, &query(name, "A")))
}

pub fn send(server: SocketAddr, query: &Message) -> Message {
    let reply = Message::from_vec(&send_bytes(server, &query.to_vec().unwrap())).unwrap();
    assert_eq!((reply.metadata.id, &reply.queries), (query.metadata.id, &query.queries));
    reply
}

/// The socket is connected, so a reply from any other address is not seen.
pub fn send_bytes(server: SocketAddr, query: &[u8]) -> Vec<u8> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.connect(server).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send(query).unwrap();
    let mut reply = vec![0; 4096];
    let length = socket.recv(&mut reply).expect("a reply");
    reply[..length].to_vec()
}

/// Length-prefixed DNS on a stream.
pub struct Framed<S>(pub S);

pub type Dot = Framed<StreamOwned<ClientConnection, TcpStream>>;

pub fn tcp(server: SocketAddr) -> Framed<TcpStream> {
    let stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    Framed(stream)
}

pub fn dot(server: SocketAddr, tls: &Arc<ClientConfig>) -> Dot {
    dot_over(tcp(server).0, tls)
}

/// A connection from `127.0.0.HOST`.
pub fn connect_from(host: u8, server: SocketAddr) -> TcpStream {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&server.into()).and(socket.set_read_timeout(Some(PATIENCE))).unwrap();
    socket.into()
}

pub fn dot_over(stream: TcpStream, tls: &Arc<ClientConfig>) -> Dot {
    let session = ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
    Framed(StreamOwned::new(session, stream))
}

impl<S: Read + Write> Framed<S> {
    pub fn write(&mut self, message: &[u8]) {
        self.0.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).unwrap();
    }

    /// `None` once the server has closed.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        let mut length = [0; 2];
        if let Err(error) = self.0.read_exact(&mut length) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "neither a reply nor a close");
            return None;
        }
        let mut message = vec![0; u16::from_be_bytes(length).into()];
        self.0.read_exact(&mut message).unwrap();
        Some(message)
    }

    /// The [`summary`] of the reply to an A query, or `closed`.
    pub fn ask(&mut self, name: &str) -> String {
        let query = query(name, "A").to_vec().unwrap();
        let sent = self.0.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat());
        sent.ok()
            .and_then(|()| self.read())
            .map_or("closed".into(), |reply| summary(&Message::from_vec(&reply).unwrap()))
    }

    pub fn send(&mut self, query: &Message) -> Message {
        self.write(&query.to_vec().unwrap());
        Message::from_vec(&self.read().expect("a reply")).unwrap()
    }
}

/// A query as a [`Fake`] got it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub message: Message,
    pub from: SocketAddr,
    pub is_tcp: bool,
}

impl Seen {
    pub fn name(&self) -> String {
        self.message.queries[0].name().to_ascii()
    }

    /// A reply with that address, if an A record is wanted.
    pub fn reply(&self, address: [u8; 4], ttl: u32) -> Message {
        let mut reply = self.message.clone();
        reply.metadata.message_type = MessageType::Response;
        reply.edns = None;
        let question = &self.message.queries[0];
        if u16::from(question.query_type()) == 1 {
            reply.add_answer(Record::from_rdata(
                question.name().clone(),
                ttl,
                RData::A(Ipv4Addr::from(address).into()),
            ));
        }
        reply
    }
}

/// A scripted server on UDP and TCP. The script gives a delay and a reply, or nothing.
pub struct Fake {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    _tasks: JoinSet<()>,
}

impl Fake {
    /// Answers 192.0.2.7 to all, after 600 ms for names that start with `slow`, and never for
    /// those that start with `silent`.
    pub fn resolver() -> Self {
        Self::new(|seen| {
            let delay = if seen.name().starts_with("slow") { 600 } else { 0 };
            (!seen.name().starts_with("silent")).then(|| (delay, seen.reply([192, 0, 2, 7], 300)))
        })
    }

    pub fn new(script: impl Fn(&Seen) -> Option<(u64, Message)> + Send + Sync + 'static) -> Self {
        Self::start(None, script)
    }

    /// With `tls`, its TCP port speaks DoT.
    pub fn start(
        tls: Option<rustls::ServerConfig>,
        script: impl Fn(&Seen) -> Option<(u64, Message)> + Send + Sync + 'static,
    ) -> Self {
        let _runtime = crate::runtime().enter();
        let (tcp, udp) = crate::bind_both();
        let address = tcp.local_addr().unwrap();
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        socket2::SockRef::from(&udp).set_recv_buffer_size(4 << 20).unwrap();
        let tcp = tokio::net::TcpListener::from_std(tcp).unwrap();
        let udp = Arc::new(tokio::net::UdpSocket::from_std(udp).unwrap());
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let respond: Responder = Arc::new(move |bytes, from, is_tcp| {
            let seen = Seen { message: Message::from_vec(bytes).ok()?, from, is_tcp };
            log.lock().push(seen.clone());
            script(&seen)
                .map(|(delay, reply)| (Duration::from_millis(delay), reply.to_vec().unwrap()))
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(serve_udp(udp, respond.clone()));
        let tls = tls.map(|config| tokio_rustls::TlsAcceptor::from(Arc::new(config)));
        tasks.spawn(async move {
            while let Ok((stream, from)) = tcp.accept().await {
                let (respond, tls) = (respond.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => {
                            serve_stream(tls.accept(stream).await.ok()?, from, respond).await
                        }
                        None => serve_stream(stream, from, respond).await,
                    }
                });
            }
        });
        Self { address, seen, _tasks: tasks }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }
}

type Responder = Arc<dyn Fn(&[u8], SocketAddr, bool) -> Option<(Duration, Vec<u8>)> + Send + Sync>;

async fn serve_udp(socket: Arc<tokio::net::UdpSocket>, respond: Responder) {
    let mut query = [0; 4096];
    loop {
        let Ok((length, from)) = socket.recv_from(&mut query).await else { continue };
        let Some((delay, reply)) = respond(&query[..length], from, false) else { continue };
        let socket = socket.clone();
        tokio::spawn(async move {
            pause(delay).await;
            socket.send_to(&reply, from).await
        });
    }
}

async fn serve_stream(
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + 'static,
    from: SocketAddr,
    respond: Responder,
) -> Option<()> {
    let (mut reader, writer) = tokio::io::split(stream);
    let writer = Arc::new(tokio::sync::Mutex::new(writer));
    loop {
        let mut query = vec![0; reader.read_u16().await.ok()?.into()];
        reader.read_exact(&mut query).await.ok()?;
        let Some((delay, reply)) = respond(&query, from, true) else { continue };
        let writer = writer.clone();
        tokio::spawn(async move {
            pause(delay).await;
            let mut writer = writer.lock().await;
            // In awkward pieces, each a TLS record of its own.
            let framed = [&(reply.len() as u16).to_be_bytes(), &reply[..]].concat();
            for piece in [&framed[..1], &framed[1..9], &framed[9..]] {
                writer.write_all(piece).await?;
            }
            writer.flush().await
        });
    }
}

async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}

const PATIENCE: Duration = Duration::from_secs(10);
