//! The forms that need only POSIX.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};

use socket2::{SockRef, Socket};

use super::{Neighbour, PortHolder};

pub(super) fn accept(listener: BorrowedFd<'_>) -> io::Result<(OwnedFd, SocketAddr)> {
    let (socket, peer) = SockRef::from(&listener).accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket.into(), peer.as_socket().ok_or(io::ErrorKind::ConnectionAborted)?))
}

pub(super) fn send_datagrams<'a>(
    socket: BorrowedFd<'_>,
    datagrams: impl Iterator<Item = (&'a [u8], SocketAddr)>,
) {
    for (datagram, to) in datagrams {
        let _ = SockRef::from(&socket).send_to(datagram, &to.into());
    }
}

pub(super) fn choose_port_on_connect(_: BorrowedFd<'_>) {}

pub(super) fn port_holder(_: SocketAddr) -> Option<PortHolder> {
    None
}

pub(super) fn neighbours() -> io::Result<Vec<Neighbour>> {
    Err(only_on_linux())
}

pub(super) fn solicit_neighbour(_: IpAddr) -> io::Result<()> {
    Err(only_on_linux())
}

pub(super) fn watch_neighbours() -> io::Result<OwnedFd> {
    Err(only_on_linux())
}

pub(super) fn next_neighbour_change(_: BorrowedFd<'_>) -> io::Result<Option<Neighbour>> {
    Err(only_on_linux())
}

fn only_on_linux() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "that works only on Linux")
}

/// POSIX tells only the peak, which would keep a daemon under memory pressure for ever.
pub(super) fn resident_memory() -> u64 {
    0
}

pub(super) fn release_free_memory(_is_urgent: bool) {}

pub(super) fn memory_limit() -> Option<u64> {
    None
}

pub(super) fn open_descriptors() -> u64 {
    std::fs::read_dir("/dev/fd").map_or(0, |files| files.count() as u64)
}

pub(super) fn limit_unsent(socket: &Socket, bytes: u32) {
    let _ = socket.set_send_buffer_size(bytes as usize);
}

/// macOS would give every client to one of them.
pub(super) fn balances_sockets() -> bool {
    false
}

pub(super) fn allow_absent_address(_: &Socket) -> bool {
    false
}

/// macOS reports no hard limit, and yet refuses a soft limit over this one.
pub(super) fn highest_descriptor_limit(hard_limit: Option<u64>) -> Option<u64> {
    const OPEN_MAX: u64 = 10_240;
    Some(hard_limit.map_or(OPEN_MAX, |limit| limit.min(OPEN_MAX)))
}
