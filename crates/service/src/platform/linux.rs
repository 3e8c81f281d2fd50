//! The forms that only Linux has.

use std::fs;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::net::{
    MMsgHdr, SendAncillaryBuffer, SendFlags, SocketAddrAny, SocketFlags, acceptfrom_with, sendmmsg,
};
use socket2::Socket;

use super::PortHolder;
pub(super) use super::netlink::{
    neighbours, next_neighbour_change, solicit_neighbour, watch_neighbours,
};

pub(super) fn accept(listener: BorrowedFd<'_>) -> io::Result<(OwnedFd, SocketAddr)> {
    let (socket, peer) = acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
    Ok((socket, peer.ok_or(io::ErrorKind::ConnectionAborted)?))
}

/// Sends them all in one system call.
pub(super) fn send_datagrams<'a>(
    socket: BorrowedFd<'_>,
    datagrams: impl Iterator<Item = (&'a [u8], SocketAddr)>,
) {
    let mut parts = Vec::new();
    for (datagram, to) in datagrams {
        let control = SendAncillaryBuffer::default();
        parts.push((SocketAddrAny::from(to), [IoSlice::new(datagram)], control));
    }
    let mut messages: Vec<_> = parts
        .iter_mut()
        .map(|(to, datagram, control)| MMsgHdr::new_with_addr(to, datagram, control))
        .collect();
    let mut sent = 0;
    while sent < messages.len() {
        let outcome = sendmmsg(socket, &mut messages[sent..], SendFlags::empty());
        sent += outcome.unwrap_or(1).max(1);
    }
}

#[expect(unsafe_code, reason = "neither rustix nor socket2 has this option")]
pub(super) fn choose_port_on_connect(socket: BorrowedFd<'_>) {
    let is_on: libc::c_int = 1;
    // SAFETY: the socket is open, and the pointer and the length are those of `is_on`.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            (&raw const is_on).cast(),
            size_of_val(&is_on) as libc::socklen_t,
        );
    }
}

pub(super) fn port_holder(address: SocketAddr) -> Option<PortHolder> {
    let mut inodes = Vec::new();
    for table in ["udp", "udp6", "tcp", "tcp6"] {
        let text = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        inodes.extend(text.lines().filter_map(|line| inode_if_bound(line, address)));
    }
    (!inodes.is_empty()).then(|| PortHolder { program: program_with_socket(&inodes) })
}

/// Reads a row of a table in `/proc/net`, and returns its inode if it is in the way of `wanted`.
fn inode_if_bound(row: &str, wanted: SocketAddr) -> Option<u64> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, _, _, _, _, _, _, inode, ..] = columns[..] else { return None };
    let (address, port) = local.split_once(':')?;
    // The address is printed as 32-bit words in the machine's own byte order.
    let mut octets = Vec::new();
    for word in address.as_bytes().chunks(8) {
        octets.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&octets[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?).to_canonical(),
    };
    let overlaps =
        address == wanted.ip() || address.is_unspecified() || wanted.ip().is_unspecified();
    let is_listening = remote.ends_with(":0000");
    let is_in_the_way =
        is_listening && overlaps && u16::from_str_radix(port, 16) == Ok(wanted.port());
    inode.parse().ok().filter(|_| is_in_the_way)
}

fn program_with_socket(inodes: &[u64]) -> Option<(String, u32)> {
    let links: Vec<_> = inodes.iter().map(|inode| format!("socket:[{inode}]")).collect();
    let is_wanted = |descriptor: fs::DirEntry| {
        fs::read_link(descriptor.path())
            .is_ok_and(|to| links.iter().any(|link| to == Path::new(link)))
    };
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        if !fs::read_dir(process.path().join("fd")).ok()?.flatten().any(is_wanted) {
            return None;
        }
        let name = fs::read_to_string(process.path().join("comm")).ok()?;
        Some((crate::printable(&name), pid))
    })
}

pub(super) fn resident_memory() -> u64 {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

pub(super) fn release_free_memory(is_urgent: bool) {
    mimalloc::collect(is_urgent);
}

/// Returns the limit of this process's control group.
pub(super) fn memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
    fs::read_to_string(format!("/sys/fs/cgroup{group}/memory.max")).ok()?.trim().parse().ok()
}

pub(super) fn open_descriptors() -> u64 {
    // Newer kernels give the count as the folder's size, which spares listing every connection.
    match fs::metadata("/proc/self/fd").map(|folder| folder.len()) {
        Ok(count @ 1..) => count,
        _ => fs::read_dir("/proc/self/fd").map_or(0, |files| files.count() as u64),
    }
}

pub(super) fn limit_unsent(socket: &Socket, bytes: u32) {
    let _ = socket.set_tcp_notsent_lowat(bytes);
}

pub(super) fn balances_sockets() -> bool {
    true
}

/// The option serves for IPv6 too.
pub(super) fn allow_absent_address(socket: &Socket) -> bool {
    socket.set_freebind_v4(true).is_ok()
}

pub(super) fn highest_descriptor_limit(hard_limit: Option<u64>) -> Option<u64> {
    hard_limit
}
