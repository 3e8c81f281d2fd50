//! Linux's table of neighbours, which holds what ARP and IPv6 neighbour discovery have found.

use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    DefaultMessage, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
    NlasIterator, parse_ip, parse_mac, parse_u16, parse_u32,
};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, bind, recv, send, socket_with,
};
use socket2::{Domain, Socket, Type};

use super::Neighbour;

pub(crate) fn watch_neighbours() -> io::Result<OwnedFd> {
    open(libc::RTMGRP_NEIGH as u32)
}

pub(crate) fn next_neighbour_change(watch: BorrowedFd<'_>) -> io::Result<Option<Neighbour>> {
    // The kernel sends each change in a small datagram of its own.
    let mut buffer = [0; 512];
    let (length, _) = recv(watch, &mut buffer[..], RecvFlags::DONTWAIT)?;
    let mut changed = Vec::new();
    read_datagram(&buffer[..length], &mut changed)?;
    Ok(changed.pop())
}

pub(crate) fn neighbours() -> io::Result<Vec<Neighbour>> {
    let socket = open(0)?;
    let mut request =
        NetlinkMessage::from(DefaultMessage::new(libc::RTM_GETNEIGH, vec![0; NDMSG_LEN]));
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    let mut bytes = Vec::new();
    request.emit(&mut bytes).map_err(io::Error::other)?;
    send(socket.as_fd(), &bytes, SendFlags::empty())?;

    let (mut all, mut buffer) = (Vec::new(), vec![0; MAX_DATAGRAM]);
    loop {
        // The kernel queues each part before the call that precedes it returns.
        let (length, _) = recv(socket.as_fd(), &mut buffer[..], RecvFlags::DONTWAIT)?;
        if read_datagram(&buffer[..length], &mut all)? {
            return Ok(all);
        }
    }
}

/// Asking for that outright needs CAP_NET_ADMIN, so an empty datagram goes to the discard port. It
/// cannot pass a router.
pub(crate) fn solicit_neighbour(address: IpAddr) -> io::Result<()> {
    let destination = SocketAddr::new(address, DISCARD_PORT);
    let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    match address {
        IpAddr::V4(_) => socket.set_ttl_v4(1)?,
        IpAddr::V6(_) => socket.set_unicast_hops_v6(1)?,
    }
    let send_to = |destination: SocketAddr| socket.send_to(&[], &destination.into()).map(drop);
    match address {
        // It could be on any link, and some of them may be down.
        IpAddr::V6(address) if address.is_unicast_link_local() => ipv6_links()?
            .into_iter()
            .map(|link| send_to(SocketAddrV6::new(address, DISCARD_PORT, 0, link).into()))
            .fold(Err(io::ErrorKind::NetworkUnreachable.into()), Result::or),
        IpAddr::V4(_) | IpAddr::V6(_) => send_to(destination),
    }
}

/// Returns the numbers of the interfaces that have a link-local IPv6 address.
fn ipv6_links() -> io::Result<Vec<u32>> {
    let table = fs::read_to_string("/proc/self/net/if_inet6")?;
    let rows = table.lines().filter(|row| row.starts_with("fe80"));
    Ok(rows.filter_map(|row| u32::from_str_radix(row.split(' ').nth(1)?, 16).ok()).collect())
}

fn open(groups: u32) -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    bind(&socket, &SocketAddrNetlink::new(0, groups))?;
    Ok(socket)
}

/// Adds the entries in `datagram` to `found`, and returns whether it ends a listing.
fn read_datagram(mut datagram: &[u8], found: &mut Vec<Neighbour>) -> io::Result<bool> {
    while !datagram.is_empty() {
        let message =
            NetlinkMessage::<DefaultMessage>::deserialize(datagram).map_err(io::Error::other)?;
        match &message.payload {
            NetlinkPayload::InnerMessage(entry) => found.extend(read_entry(entry)),
            NetlinkPayload::Done(done) if done.code.unwrap_or(0) == 0 => return Ok(true),
            NetlinkPayload::Error(error) => return Err(error.to_io()),
            _ => return Err(io::Error::other("the kernel's listing has broken off")),
        }
        let length = (message.header.length as usize).next_multiple_of(4);
        datagram = datagram.get(length..).unwrap_or_default();
    }
    Ok(false)
}

/// Reads a `struct ndmsg` and its attributes; see rtnetlink(7).
fn read_entry(message: &DefaultMessage) -> Option<Neighbour> {
    let (head, attributes) = message.payload().split_at_checked(NDMSG_LEN)?;
    let attributes = NlasIterator::new(attributes).ok()?;
    let attribute = |kind| {
        let mut rest = attributes;
        rest.find(|attribute| attribute.kind_bare() == kind).map(|attribute| attribute.value())
    };
    // Bridges have entries of their own, and loopback and tunnels have no MAC addresses.
    let is_ip = matches!(i32::from(head[0]), libc::AF_INET | libc::AF_INET6);
    if !is_ip || parse_u16(&head[8..10]).ok()? & libc::NUD_NOARP != 0 {
        return None;
    }
    let is_deleted = message.message_type() == libc::RTM_DELNEIGH;
    let updated =
        attribute(libc::NDA_CACHEINFO).and_then(|times| parse_u32(times.get(8..12)?).ok());
    let mac = match attribute(libc::NDA_LLADDR).filter(|_| !is_deleted) {
        // Links such as InfiniBand have other kinds of address, and so count as having none.
        Some(value) => Some(parse_mac(value).ok()?),
        None => None,
    };
    let address = parse_ip(attribute(libc::NDA_DST)?).ok()?;
    Some(Neighbour { address, mac, age: updated.unwrap_or(0) })
}

const NDMSG_LEN: usize = 12;
/// The most that the kernel puts into one part of a listing.
const MAX_DATAGRAM: usize = 32 * 1024;
const DISCARD_PORT: u16 = 9;
