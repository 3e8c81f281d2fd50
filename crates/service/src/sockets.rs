//! Listening sockets, which are bound here or inherited from systemd or a predecessor.
//!
//! Descriptors belong to the whole process, so this module keeps its table in a static.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{FromRawFd, RawFd};

use parking_lot::Mutex;
use rustix::io::Errno;
pub use socket2::Type;
use socket2::{Domain, Socket};

use crate::{platform, workers};

/// Every socket of a daemon: the addresses of each listener, and whether it is TCP or UDP.
pub type Wanted = Vec<(Vec<SocketAddr>, Type)>;

/// The sockets of one address, among which the kernel spreads its clients.
///
/// A group that is bound here has one for each worker. An inherited one keeps its size: closing a
/// socket would lose what waits in it, and a new one would take clients from a predecessor that may
/// yet have to carry on.
pub struct Group {
    /// The address as bound.
    pub address: SocketAddr,
    /// There is at least one.
    pub sockets: Vec<Socket>,
}

/// Why an address cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}{}", self.hint())]
pub struct ListenError {
    /// The address that was wanted.
    pub address: SocketAddr,
    /// What the operating system said.
    pub cause: io::Error,
}

impl ListenError {
    fn hint(&self) -> &'static str {
        match self.cause.kind() {
            ErrorKind::PermissionDenied => "; ports below 1024 need CAP_NET_BIND_SERVICE",
            _ => "",
        }
    }
}

/// Returns the sockets of each address. `[::]` takes IPv4 too, unless an IPv4 address in the list
/// has the same port. An address that this machine does not have yet is served when it comes.
pub fn listen(addresses: &[SocketAddr], kind: Type) -> Result<Vec<Group>, ListenError> {
    let mut groups = Vec::new();
    for &address in addresses {
        let group = find_or_bind(address, addresses, kind)?;
        for socket in &group.sockets {
            let copy = socket.try_clone().map_err(|cause| ListenError { address, cause })?;
            TABLE.lock().in_use.push(copy);
        }
        groups.push(group);
    }
    Ok(groups)
}

/// Binds, while the process is still root, the sockets that [`listen`] will be asked for.
pub fn reserve(wanted: &Wanted) -> Result<(), ListenError> {
    for (addresses, kind) in wanted {
        for &address in addresses {
            let group = find_or_bind(address, addresses, *kind)?;
            TABLE.lock().unclaimed.extend(group.sockets);
        }
    }
    Ok(())
}

/// Closes the inherited sockets that no listener wants, so that their clients do not wait for ever.
pub fn close_unclaimed() {
    let unclaimed = std::mem::take(&mut TABLE.lock().unclaimed);
    for address in unclaimed.iter().filter_map(local_address).collect::<BTreeSet<_>>() {
        tracing::warn!(%address, "closing an inherited socket that the config does not name");
    }
}

/// Closes the copies that were kept for a successor, so that the listeners really close.
pub fn close_copies() {
    TABLE.lock().in_use.clear();
}

/// Returns the listening addresses that this machine does not have at present.
pub fn absent_addresses() -> BTreeSet<IpAddr> {
    let addresses: BTreeSet<_> = TABLE.lock().in_use.iter().filter_map(local_address).collect();
    let is_absent = |&(mut address): &SocketAddr| {
        address.set_port(0);
        UdpSocket::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
    };
    let single = addresses.into_iter().filter(|address| !address.ip().is_unspecified());
    single.filter(is_absent).map(|address| address.ip()).collect()
}

/// Takes the descriptors that the parent left open for this process.
#[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
pub(crate) fn inherit(descriptors: impl IntoIterator<Item = RawFd>) -> io::Result<()> {
    for descriptor in descriptors.into_iter().filter(|descriptor| *descriptor > 2) {
        std::fs::metadata(format!("/dev/fd/{descriptor}"))?;
        // SAFETY: it is open, and this runs once, before the process opens anything of its own.
        let socket = unsafe { Socket::from_raw_fd(descriptor) };
        socket.set_cloexec(true)?;
        socket.set_nonblocking(true)?;
        // This fails for any socket but TCP, which needs none of it.
        let _ = tune_tcp(&socket);
        TABLE.lock().unclaimed.push(socket);
    }
    Ok(())
}

/// Takes the inherited Unix socket of that kind, which leads to the predecessor.
pub(crate) fn take_unix(kind: Type) -> Option<Socket> {
    take_unclaimed(kind, |socket| socket.local_addr().is_ok_and(|own| own.is_unix()))
}

pub(crate) fn unclaimed_addresses(kind: Type) -> Vec<SocketAddr> {
    let table = TABLE.lock();
    table.unclaimed.iter().filter(|socket| is_of(kind, socket)).filter_map(local_address).collect()
}

pub(crate) fn copies_for_successor() -> io::Result<Vec<Socket>> {
    TABLE.lock().in_use.iter().map(Socket::try_clone).collect()
}

struct Table {
    /// Sockets that were inherited or reserved, and that no listener has asked for yet.
    unclaimed: Vec<Socket>,
    /// Copies of the listeners' sockets.
    in_use: Vec<Socket>,
}

fn take_unclaimed(kind: Type, is_wanted: impl Fn(&Socket) -> bool) -> Option<Socket> {
    let unclaimed = &mut TABLE.lock().unclaimed;
    let index = unclaimed.iter().position(|socket| is_of(kind, socket) && is_wanted(socket))?;
    Some(unclaimed.remove(index))
}

fn is_of(kind: Type, socket: &Socket) -> bool {
    socket.r#type().is_ok_and(|own| own == kind)
}

fn local_address(socket: &Socket) -> Option<SocketAddr> {
    socket.local_addr().ok()?.as_socket()
}

fn find_or_bind(
    address: SocketAddr,
    siblings: &[SocketAddr],
    kind: Type,
) -> Result<Group, ListenError> {
    let has_ipv4_sibling =
        siblings.iter().any(|other| other.is_ipv4() && other.port() == address.port());
    let is_dual_stack = address.is_ipv6() && address.ip().is_unspecified() && !has_ipv4_sibling;
    let wanted = Binding { address, kind, is_dual_stack };
    let bound = match wanted.find_or_bind() {
        // The kernel has no IPv6, so "every address" means every IPv4 address.
        Err(error) if is_dual_stack && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            let address = (Ipv4Addr::UNSPECIFIED, address.port()).into();
            Binding { address, kind, is_dual_stack: false }.find_or_bind()
        }
        bound => bound,
    };
    bound.map_err(|cause| ListenError { address, cause })
}

struct Binding {
    address: SocketAddr,
    kind: Type,
    is_dual_stack: bool,
}

impl Binding {
    fn find_or_bind(&self) -> io::Result<Group> {
        let Some(first) = take_unclaimed(self.kind, |socket| self.is_met_by(socket)) else {
            return self.bind_group();
        };
        let address = local_address(&first).unwrap_or(self.address);
        let is_of_group =
            |socket: &Socket| local_address(socket) == Some(address) && self.is_met_by(socket);
        let others = std::iter::from_fn(|| take_unclaimed(self.kind, is_of_group));
        Ok(Group { address, sockets: [first].into_iter().chain(others).collect() })
    }

    /// The first socket offers to share its port only once it has it. So a second daemon that is
    /// started on the same port fails, and does not silently take some of the clients.
    fn bind_group(&self) -> io::Result<Group> {
        let first = self.bind(false)?;
        let address = local_address(&first).unwrap_or(self.address);
        let mut sockets = vec![first];
        if workers::count() > 1 && platform::balances_sockets() {
            sockets[0].set_reuse_port(true)?;
            for _ in 1..workers::count() {
                sockets.push(Self { address, ..*self }.bind(true)?);
            }
        }
        Ok(Group { address, sockets })
    }

    fn is_met_by(&self, socket: &Socket) -> bool {
        let Some(own) = local_address(socket) else { return false };
        if !own.ip().is_unspecified() || !self.address.ip().is_unspecified() {
            return own == self.address;
        }
        // A socket unit keeps its port for good, so its wildcard must do for either family.
        if std::env::var_os("LISTEN_FDS").is_some() {
            return own.port() == self.address.port();
        }
        let is_dual_stack = own.is_ipv6() && socket.only_v6().is_ok_and(|only_v6| !only_v6);
        own == self.address && is_dual_stack == self.is_dual_stack
    }

    fn bind(&self, is_joining: bool) -> io::Result<Socket> {
        let Self { address, kind, is_dual_stack } = *self;
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_nonblocking(true)?;
        if is_joining {
            socket.set_reuse_port(true)?;
        }
        if address.is_ipv6() {
            socket.set_only_v6(!is_dual_stack)?;
        }
        if kind == Type::STREAM {
            socket.set_reuse_address(true)?;
            tune_tcp(&socket)?;
        } else {
            // The kernel caps this at `net.core.rmem_max`.
            let _ = socket.set_recv_buffer_size(RECEIVE_BUFFER);
        }
        let mut bound = socket.bind(&address.into());
        let failed_with =
            |bound: &io::Result<()>, kind| bound.as_ref().is_err_and(|e| e.kind() == kind);
        if failed_with(&bound, ErrorKind::AddrNotAvailable)
            && platform::allow_absent_address(&socket)
        {
            if !is_joining {
                tracing::warn!(%address, "this machine does not have the address; waiting for it");
            }
            bound = socket.bind(&address.into());
        }
        if failed_with(&bound, ErrorKind::AddrInUse) && self.share_inherited_port() {
            socket.set_reuse_port(true)?;
            bound = socket.bind(&address.into());
        }
        bound?;
        if kind == Type::STREAM {
            socket.listen(BACKLOG)?;
        }
        Ok(socket)
    }

    /// When an address changes to one that overlaps it, as `0.0.0.0` does `[::]`, the predecessor
    /// still serves on the old socket. The kernel lets two share a port if both agree.
    fn share_inherited_port(&self) -> bool {
        let is_on_port = |socket: &&Socket| {
            is_of(self.kind, socket)
                && local_address(socket).is_some_and(|own| own.port() == self.address.port())
        };
        let table = TABLE.lock();
        let rivals = table.unclaimed.iter().filter(is_on_port);
        rivals.filter(|socket| socket.set_reuse_port(true).is_ok()).count() > 0
    }
}

/// Accepted sockets inherit these options, which saves system calls on each.
fn tune_tcp(listener: &Socket) -> io::Result<()> {
    listener.set_tcp_nodelay(true)?;
    // Without it, the kernel would queue megabytes for a client that does not read.
    platform::limit_unsent(listener, MAX_UNSENT_IN_KERNEL);
    Ok(())
}

static TABLE: Mutex<Table> = Mutex::new(Table { unclaimed: Vec::new(), in_use: Vec::new() });

const BACKLOG: i32 = 4096;
const RECEIVE_BUFFER: usize = 4 << 20;
const MAX_UNSENT_IN_KERNEL: u32 = 64 * 1024;
