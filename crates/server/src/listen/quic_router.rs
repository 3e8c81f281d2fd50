//! Brings each QUIC packet to the process that has its connection.
//!
//! During an upgrade, two processes have connections on one UDP socket. Only the new one reads it.
//! It knows the old one's packets by their connection IDs, and relays them over a Unix socket. Both
//! send directly.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::unix::net::UnixDatagram;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, ready};

use arc_swap::ArcSwapOption;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{
    AsyncUdpSocket, ConnectionId, ConnectionIdGenerator, EndpointConfig, Runtime, TokioRuntime,
    UdpPoller,
};
use quinn_proto::HashedConnectionIdGenerator;
use serde::{Deserialize, Serialize};

/// All of a server's QUIC sockets.
pub struct QuicRouter {
    id_key: u64,
    sockets: Mutex<Vec<Arc<RoutedSocket>>>,
    predecessor: Arc<ArcSwapOption<Predecessor>>,
    has_successor: AtomicBool,
}

impl QuicRouter {
    /// Returns the key by which this process's connection IDs can be told from others. It guards
    /// nothing, and only serves to route.
    pub fn id_key(&self) -> u64 {
        self.id_key
    }

    /// Sends the packets whose connection IDs were made with `id_key` to `relay`, until
    /// `predecessor_gone` completes.
    pub fn relay_to_predecessor(
        &self,
        relay: UnixDatagram,
        id_key: u64,
        predecessor_gone: impl Future<Output = ()> + Send + 'static,
    ) {
        let ids = HashedConnectionIdGenerator::from_key(id_key);
        let predecessor = self.predecessor.clone();
        predecessor.store(Some(Arc::new(Predecessor { relay, ids })));
        tokio::spawn(async move {
            predecessor_gone.await;
            predecessor.store(None);
        });
    }

    /// Leaves every socket to a successor, but those that it leaves `unread`, and takes the packets
    /// that it sends to `relay`.
    pub fn yield_to_successor(&self, relay: UnixDatagram, unread: &[SocketAddr]) -> io::Result<()> {
        self.has_successor.store(true, SeqCst);
        let mut sockets = self.sockets.lock().clone();
        // `[::]` takes IPv4 only if no other socket does.
        sockets.sort_by_key(|socket| socket.address.is_ipv6());
        for socket in &sockets {
            socket.set_reading(unread.contains(&socket.address));
        }
        relay.set_nonblocking(true)?;
        let relay = tokio::net::UnixDatagram::from_std(relay)?;
        tokio::spawn(async move {
            let mut buffer = vec![0; MAX_RELAYED_BYTES];
            while let Ok(length) = relay.recv(&mut buffer).await {
                if let Ok(relayed) = postcard::from_bytes::<Relayed<'_>>(&buffer[..length])
                    && let Some(socket) = sockets.iter().find(|socket| socket.covers(relayed.to))
                {
                    socket.deliver(&relayed);
                }
            }
        });
        Ok(())
    }

    pub(crate) fn new() -> Self {
        let (sockets, predecessor, has_successor) = Default::default();
        Self { id_key: rand::random(), sockets, predecessor, has_successor }
    }

    pub(super) fn has_successor(&self) -> bool {
        self.has_successor.load(SeqCst)
    }

    pub(super) fn endpoint_config(&self) -> EndpointConfig {
        let id_key = self.id_key;
        let mut config = EndpointConfig::default();
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
        config
    }

    /// The socket is not read until [`RoutedSocket::set_reading`] says so.
    pub(super) fn add(&self, socket: std::net::UdpSocket) -> io::Result<Arc<RoutedSocket>> {
        let socket = Arc::new(RoutedSocket {
            address: socket.local_addr()?,
            inner: TokioRuntime.wrap_udp_socket(socket)?,
            is_reading: AtomicBool::new(false),
            relayed: Mutex::default(),
            waker: AtomicWaker::new(),
            predecessor: self.predecessor.clone(),
        });
        self.sockets.lock().push(socket.clone());
        Ok(socket)
    }
}

/// A UDP socket as one process's endpoint sees it.
pub(super) struct RoutedSocket {
    inner: Arc<dyn AsyncUdpSocket>,
    address: SocketAddr,
    is_reading: AtomicBool,
    /// What a successor has passed back.
    relayed: Mutex<VecDeque<(RecvMeta, Vec<u8>)>>,
    waker: AtomicWaker,
    predecessor: Arc<ArcSwapOption<Predecessor>>,
}

impl RoutedSocket {
    pub(super) fn set_reading(&self, is_reading: bool) {
        self.is_reading.store(is_reading, SeqCst);
        self.waker.wake();
    }

    fn covers(&self, to: SocketAddr) -> bool {
        let (own, ip) = (self.address.ip(), to.ip().to_canonical());
        let is_covered = own == ip || (own.is_unspecified() && (own.is_ipv6() || ip.is_ipv4()));
        self.address.port() == to.port() && is_covered
    }

    fn deliver(&self, relayed: &Relayed<'_>) {
        // The successor may listen on another family of address than this socket does.
        let as_seen_here = |ip: IpAddr| match ip.to_canonical() {
            IpAddr::V4(ip) if self.address.is_ipv6() => ip.to_ipv6_mapped().into(),
            ip => ip,
        };
        let addr = match as_seen_here(relayed.from.ip()) {
            IpAddr::V6(ip) => SocketAddrV6::new(ip, relayed.from.port(), 0, relayed.scope).into(),
            ip @ IpAddr::V4(_) => SocketAddr::new(ip, relayed.from.port()),
        };
        let dst_ip = Some(relayed.to.ip()).filter(|ip| !ip.is_unspecified()).map(as_seen_here);
        let len = relayed.packet.len();
        let mut queue = self.relayed.lock();
        if queue.len() < MAX_RELAYED_WAITING {
            let meta = RecvMeta { addr, len, stride: len, ecn: None, dst_ip };
            queue.push_back((meta, relayed.packet.to_vec()));
        }
        self.waker.wake();
    }
}

impl AsyncUdpSocket for RoutedSocket {
    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.waker.register(cx.waker());
        if let Some((meta, packet)) = self.relayed.lock().pop_front() {
            let len = packet.len().min(buffers[0].len());
            buffers[0][..len].copy_from_slice(&packet[..len]);
            metas[0] = RecvMeta { len, ..meta };
            return Poll::Ready(Ok(1));
        }
        if !self.is_reading.load(SeqCst) {
            return Poll::Pending;
        }
        let count = ready!(self.inner.poll_recv(cx, buffers, metas))?;
        if let Some(predecessor) = &*self.predecessor.load() {
            for (buffer, meta) in buffers.iter_mut().zip(metas).take(count) {
                predecessor.take_its_own(buffer, meta, self.address);
            }
        }
        Poll::Ready(Ok(count))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.inner.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        self.inner.try_send(transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn max_transmit_segments(&self) -> usize {
        self.inner.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.inner.may_fragment()
    }
}

impl std::fmt::Debug for RoutedSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

struct Predecessor {
    relay: UnixDatagram,
    ids: HashedConnectionIdGenerator,
}

impl Predecessor {
    /// Relays its datagrams, and closes the gaps. The kernel may have joined several, which come
    /// from one address but need not be of one connection.
    fn take_its_own(&self, buffer: &mut [u8], meta: &mut RecvMeta, socket: SocketAddr) {
        let mut kept = 0;
        for start in (0..meta.len).step_by(meta.stride.max(1)) {
            let range = start..meta.len.min(start + meta.stride);
            let packet = &buffer[range.clone()];
            if connection_id(packet).is_some_and(|id| self.ids.validate(&id).is_ok()) {
                let to = SocketAddr::new(meta.dst_ip.unwrap_or(socket.ip()), socket.port());
                let scope = if let SocketAddr::V6(from) = meta.addr { from.scope_id() } else { 0 };
                // A packet that finds no room is lost, as on a network, and QUIC sends it again.
                if let Ok(bytes) =
                    postcard::to_stdvec(&Relayed { from: meta.addr, scope, to, packet })
                {
                    let _ = self.relay.send(&bytes);
                }
            } else {
                buffer.copy_within(range.clone(), kept);
                kept += range.len();
            }
        }
        meta.len = kept;
    }
}

/// A datagram on the relay. It passes from one release to the one before, so its form is fixed.
#[derive(Serialize, Deserialize)]
struct Relayed<'a> {
    from: SocketAddr,
    /// An address loses its scope when it is serialized.
    scope: u32,
    to: SocketAddr,
    packet: &'a [u8],
}

/// Returns the destination connection ID, if it has the length of ours (RFC 8999, section 5).
fn connection_id(packet: &[u8]) -> Option<ConnectionId> {
    let id = match packet {
        [0..0x80, id @ ..] | [_, _, _, _, _, ID_LENGTH, id @ ..] => id,
        _ => return None,
    };
    id.get(..ID_LENGTH.into()).map(ConnectionId::new)
}

const ID_LENGTH: u8 = 8;
const MAX_RELAYED_BYTES: usize = 4096;
const MAX_RELAYED_WAITING: usize = 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn joined_datagrams_are_parted_by_connection_and_only_1024_wait() {
        let (old, mut new_ids) = (QuicRouter::new(), HashedConnectionIdGenerator::new());
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let socket = old.add(socket).unwrap();
        let (near, far) = UnixDatagram::pair().unwrap();
        let mut predecessor =
            Predecessor { relay: near, ids: HashedConnectionIdGenerator::from_key(old.id_key()) };
        let short = |id: ConnectionId| [&[0x40][..], &id, &[7; 11]].concat();
        let long = |id: ConnectionId| [&[0xc0, 0, 0, 0, 1, 8][..], &id, &[7; 6]].concat();
        let theirs = [short(predecessor.ids.generate_cid()), long(predecessor.ids.generate_cid())];
        let ours = [long(new_ids.generate_cid()), vec![0x40, 1]];
        let mut joined = [&theirs[0][..], &ours[0], &theirs[1], &ours[1]].concat();
        let addr = "[::ffff:127.0.0.9]:5".parse().unwrap();
        let mut meta = RecvMeta { addr, len: joined.len(), stride: 20, ..RecvMeta::default() };

        predecessor.take_its_own(&mut joined, &mut meta, socket.address);
        assert_eq!(joined[..meta.len], ours.concat());
        for packet in theirs {
            let mut buffer = [0; 100];
            far.recv(&mut buffer).unwrap();
            let relayed: Relayed<'_> = postcard::from_bytes(&buffer).unwrap();
            assert!(relayed.packet == packet && socket.covers(relayed.to));
            (0..600).for_each(|_| socket.deliver(&relayed));
        }
        let queue = socket.relayed.lock();
        assert_eq!((queue.len(), queue[0].0.addr), (1024, "127.0.0.9:5".parse().unwrap()));
    }
}
