//! Brings each QUIC packet to the process and the worker that have its connection.
//!
//! Each worker has an endpoint for each address, and the kernel usually gives a packet to the right
//! one's socket. After a client's address has changed, or where there are fewer sockets than
//! workers, the reader passes it to the worker that its connection ID names.
//!
//! During an upgrade, two processes have connections on the same sockets. Only the new one reads
//! them. It relays the old one's packets over a Unix socket. Both send directly.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::unix::net::UnixDatagram;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use arc_swap::ArcSwapOption;
use futures_util::task::AtomicWaker;
use oblique_service::sockets::Group;
use oblique_service::workers::{self, PerWorker};
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, EndpointConfig, Runtime, TokioRuntime, UdpPoller};
use serde::{Deserialize, Serialize};

use super::quic_ids::Ids;
use super::quic_initials::{Initials, is_lone_initial};
use crate::connection::Frontend;
use crate::overload::FlowId;

/// All of a server's QUIC sockets.
pub struct QuicRouter {
    ids: Ids,
    ports: Mutex<Vec<Arc<Port>>>,
    predecessor: Arc<ArcSwapOption<Predecessor>>,
    has_successor: AtomicBool,
}

impl QuicRouter {
    /// Returns the key by which this process's connection IDs can be told from others.
    pub fn id_key(&self) -> u64 {
        self.ids.key
    }

    /// Sends the packets whose connection IDs were made with `id_key` to `relay`, until
    /// `predecessor_gone` completes.
    pub fn relay_to_predecessor(
        &self,
        relay: UnixDatagram,
        id_key: u64,
        predecessor_gone: impl Future<Output = ()> + Send + 'static,
    ) {
        let predecessor = self.predecessor.clone();
        predecessor.store(Some(Arc::new(Predecessor { relay, ids: Ids { key: id_key } })));
        tokio::spawn(async move {
            predecessor_gone.await;
            predecessor.store(None);
        });
    }

    /// Leaves every socket to a successor, but those that it leaves `unread`, and takes the packets
    /// that it sends to `relay`.
    pub fn yield_to_successor(&self, relay: UnixDatagram, unread: &[SocketAddr]) -> io::Result<()> {
        self.has_successor.store(true, SeqCst);
        let mut ports = self.ports.lock().clone();
        // `[::]` takes IPv4 only if no other socket does.
        ports.sort_by_key(|port| port.address.is_ipv6());
        for port in &ports {
            port.set_reading(unread.contains(&port.address));
        }
        relay.set_nonblocking(true)?;
        let relay = tokio::net::UnixDatagram::from_std(relay)?;
        tokio::spawn(async move {
            let mut buffer = vec![0; MAX_PACKET_BYTES];
            while let Ok(length) = relay.recv(&mut buffer).await {
                if let Ok(relayed) = postcard::from_bytes::<Relayed<'_>>(&buffer[..length])
                    && let Some(port) = ports.iter().find(|port| port.covers(relayed.to))
                {
                    port.deliver(&relayed);
                }
            }
        });
        Ok(())
    }

    pub(crate) fn new() -> Self {
        let (ports, predecessor, has_successor) = Default::default();
        Self { ids: Ids { key: rand::random() }, ports, predecessor, has_successor }
    }

    pub(super) fn has_successor(&self) -> bool {
        self.has_successor.load(SeqCst)
    }

    /// The sockets are not read until [`Port::set_reading`] says so.
    pub(super) fn add(&self, Group { address, sockets }: Group) -> io::Result<Arc<Port>> {
        let sockets = sockets.into_iter().enumerate().map(|(worker, socket)| {
            workers::on(worker, || TokioRuntime.wrap_udp_socket(socket.into()))
        });
        let port = Arc::new(Port {
            address,
            sockets: sockets.collect::<io::Result<_>>()?,
            inboxes: PerWorker::default(),
            is_reading: AtomicBool::new(false),
            ids: self.ids,
            newcomers: RandomState::new(),
            predecessor: self.predecessor.clone(),
        });
        self.ports.lock().push(port.clone());
        Ok(port)
    }
}

/// One address, on all workers.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    /// They are dealt to the workers in turn.
    sockets: Vec<Arc<dyn AsyncUdpSocket>>,
    inboxes: PerWorker<Inbox>,
    is_reading: AtomicBool,
    ids: Ids,
    /// Gives all the first packets of one handshake the same worker.
    newcomers: RandomState,
    predecessor: Arc<ArcSwapOption<Predecessor>>,
}

/// The packets that another worker or a successor has read for one worker.
#[derive(Default)]
struct Inbox {
    packets: Mutex<VecDeque<(RecvMeta, Vec<u8>)>>,
    waker: AtomicWaker,
}

impl Port {
    pub(super) fn set_reading(&self, is_reading: bool) {
        self.is_reading.store(is_reading, SeqCst);
        self.inboxes.iter().for_each(|inbox| inbox.waker.wake());
    }

    /// Returns what that worker's endpoint is made from.
    pub(super) fn share_of(
        self: &Arc<Self>,
        worker: usize,
        frontend: Arc<Frontend>,
    ) -> (EndpointConfig, Arc<dyn AsyncUdpSocket>) {
        let (mut config, ids) = (EndpointConfig::default(), self.ids);
        config.cid_generator(move || ids.generator(worker));
        let socket = RoutedSocket {
            worker,
            own: self.sockets.iter().skip(worker).step_by(workers::count()).cloned().collect(),
            sender: self.sockets[worker % self.sockets.len()].clone(),
            port: self.clone(),
            initials: Initials::new(),
            frontend,
        };
        (config, Arc::new(socket))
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
        let meta = RecvMeta { addr, dst_ip, ..RecvMeta::default() };
        self.pass_to(self.ids.worker_of(relayed.packet).unwrap_or(0), relayed.packet, &meta);
    }

    /// A packet that finds no room is lost, as on a network, and QUIC sends it again.
    fn pass_to(&self, worker: usize, packet: &[u8], meta: &RecvMeta) {
        let inbox = self.inboxes.of(worker);
        let copy = packet[..packet.len().min(MAX_PACKET_BYTES)].to_vec();
        let mut packets = inbox.packets.lock();
        if packets.len() < MAX_WAITING {
            packets.push_back((*meta, copy));
        }
        drop(packets);
        inbox.waker.wake();
    }

    /// Passes on the datagrams that are not for `reader`, and closes the gaps. The kernel may have
    /// joined several, which come from one address but need not be of one connection.
    /// `may_pass` can take one for itself, which was to go to the given worker.
    fn sort(
        &self,
        reader: usize,
        buffer: &mut [u8],
        meta: &mut RecvMeta,
        may_pass: impl Fn(usize, &[u8], &RecvMeta) -> bool,
    ) {
        let predecessor = self.predecessor.load();
        let deal = || workers::deal(self.sockets.len(), || self.newcomers.hash_one(meta.addr));
        let mut kept = 0;
        for start in (0..meta.len).step_by(meta.stride.max(1)) {
            let range = start..meta.len.min(start + meta.stride);
            let packet = &buffer[range.clone()];
            if let Some(predecessor) = &*predecessor
                && predecessor.ids.worker_of(packet).is_some()
            {
                predecessor.relay(packet, meta, self.address);
                continue;
            }
            match self.ids.worker_of(packet).unwrap_or_else(deal) {
                worker if !may_pass(worker, packet, meta) => {}
                worker if worker != reader => self.pass_to(worker, packet, meta),
                _ if kept == start => kept += range.len(),
                _ => {
                    buffer.copy_within(range.clone(), kept);
                    kept += range.len();
                }
            }
        }
        meta.len = kept;
    }
}

/// An address as one worker's endpoint sees it.
struct RoutedSocket {
    port: Arc<Port>,
    worker: usize,
    /// The sockets that this worker reads: usually one, but an inherited set may be of any size.
    own: Vec<Arc<dyn AsyncUdpSocket>>,
    sender: Arc<dyn AsyncUdpSocket>,
    initials: Initials,
    frontend: Arc<Frontend>,
}

impl RoutedSocket {
    fn may_pass(&self, worker: usize, packet: &[u8], meta: &RecvMeta) -> bool {
        if !is_lone_initial(packet) {
            return true;
        }
        let source = self.frontend.settings.load().limits.prefix_of(meta.addr.ip().to_canonical());
        // A source's handshakes that are under way do not wait behind its new ones.
        let is_under_way = self.port.ids.worker_of(packet).is_some();
        let flow = FlowId {
            source: self.port.newcomers.hash_one(source),
            destination: is_under_way.into(),
        };
        let (port, meta) = (self.port.clone(), *meta);
        let later = move |packet: &[u8]| port.pass_to(worker, packet, &meta);
        self.initials.may_pass(self.frontend.shared.clients.schedulers.local(), flow, packet, later)
    }
}

impl AsyncUdpSocket for RoutedSocket {
    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let inbox = self.port.inboxes.of(self.worker);
        inbox.waker.register(cx.waker());
        let sockets = if self.port.is_reading.load(SeqCst) { &self.own[..] } else { &[] };
        // The inbox and each socket get a share of the buffers, so that a busy one starves no other.
        let room = buffers.len();
        let mut count = 0;
        while count < room.div_ceil(sockets.len() + 1) {
            let Some((meta, packet)) = inbox.packets.lock().pop_front() else { break };
            let len = packet.len().min(buffers[count].len());
            buffers[count][..len].copy_from_slice(&packet[..len]);
            metas[count] = RecvMeta { len, stride: len, ..meta };
            count += 1;
        }
        for (index, socket) in sockets.iter().enumerate() {
            let share = count..count + (room - count).div_ceil(sockets.len() - index);
            if share.is_empty() {
                break;
            }
            let (buffers, metas) = (&mut buffers[share.clone()], &mut metas[share]);
            match socket.poll_recv(cx, buffers, metas) {
                Poll::Ready(Ok(read)) => {
                    for (buffer, meta) in buffers.iter_mut().zip(metas).take(read) {
                        self.port.sort(self.worker, buffer, meta, |worker, packet, meta| {
                            self.may_pass(worker, packet, meta)
                        });
                    }
                    count += read;
                }
                Poll::Ready(Err(error)) if count == 0 => return Poll::Ready(Err(error)),
                Poll::Ready(Err(_)) | Poll::Pending => {}
            }
        }
        if count == 0 { Poll::Pending } else { Poll::Ready(Ok(count)) }
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.sender.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        self.sender.try_send(transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.port.address)
    }

    fn max_transmit_segments(&self) -> usize {
        self.sender.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.sender.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.sender.may_fragment()
    }
}

impl std::fmt::Debug for RoutedSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.sender.fmt(f)
    }
}

struct Predecessor {
    relay: UnixDatagram,
    ids: Ids,
}

impl Predecessor {
    /// A packet that finds no room is lost here too.
    fn relay(&self, packet: &[u8], meta: &RecvMeta, port: SocketAddr) {
        let to = SocketAddr::new(meta.dst_ip.unwrap_or(port.ip()), port.port());
        let scope = if let SocketAddr::V6(from) = meta.addr { from.scope_id() } else { 0 };
        if let Ok(bytes) = postcard::to_stdvec(&Relayed { from: meta.addr, scope, to, packet }) {
            let _ = self.relay.send(&bytes);
        }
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

const MAX_PACKET_BYTES: usize = 4096;
const MAX_WAITING: usize = 1024;

#[cfg(test)]
mod tests {
    use oblique_service::sockets::{self, Type};
    use quinn::ConnectionId;

    use super::*;

    #[tokio::test]
    async fn joined_datagrams_are_parted_by_connection_and_only_1024_wait() {
        let (old, new) = (QuicRouter::new(), QuicRouter::new());
        let group = sockets::listen(&["127.0.0.1:0".parse().unwrap()], Type::DGRAM);
        let port = new.add(group.unwrap().remove(0)).unwrap();
        let (near, far) = UnixDatagram::pair().unwrap();
        new.relay_to_predecessor(near, old.id_key(), std::future::pending());
        let (mut old_ids, mut new_ids) = (old.ids.generator(1023), new.ids.generator(0));
        let short = |id: ConnectionId| [&[0x40][..], &id, &[7; 11]].concat();
        let long = |id: ConnectionId| [&[0xc0, 0, 0, 0, 1, 8][..], &id, &[7; 6]].concat();
        let theirs = [short(old_ids.generate_cid()), long(old_ids.generate_cid())];
        let ours = [long(new_ids.generate_cid()), vec![0x40, 1]];
        let mut joined = [&theirs[0][..], &ours[0], &theirs[1], &ours[1]].concat();
        let addr = "[::ffff:127.0.0.9]:5".parse().unwrap();
        let mut meta = RecvMeta { addr, len: joined.len(), stride: 20, ..RecvMeta::default() };

        port.sort(0, &mut joined, &mut meta, |_, _, _| true);
        assert_eq!(joined[..meta.len], ours.concat());
        for packet in theirs {
            assert_eq!(old.ids.worker_of(&packet), Some(1023));
            let mut buffer = [0; 100];
            far.recv(&mut buffer).unwrap();
            let relayed: Relayed<'_> = postcard::from_bytes(&buffer).unwrap();
            assert!(relayed.packet == packet && port.covers(relayed.to));
            (0..600).for_each(|_| port.deliver(&relayed));
        }
        let queue = port.inboxes.of(0).packets.lock();
        assert_eq!((queue.len(), queue[0].0.addr), (1024, "127.0.0.9:5".parse().unwrap()));
    }
}
