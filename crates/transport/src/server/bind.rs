//! Listening sockets.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use oblique_service::Failure;
use socket2::{Domain, Socket, Type};

/// Binds each address. `[::]` takes IPv4 too, unless an IPv4 address has the same port.
pub(super) fn bind_all(addresses: &[SocketAddr], kind: Type) -> Result<Vec<Socket>, Failure> {
    let bind_one = |&address: &SocketAddr| {
        let has_ipv4 =
            addresses.iter().any(|other| other.is_ipv4() && other.port() == address.port());
        let is_dual = address.is_ipv6() && address.ip().is_unspecified() && !has_ipv4;
        let bound = match bind(address, kind, is_dual) {
            Err(error) if is_dual && rustix::io::Errno::from_io_error(&error) == Some(NO_IPV6) => {
                bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), kind, false)
            }
            bound => bound,
        };
        bound.map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::PermissionDenied => "; ports below 1024 need CAP_NET_BIND_SERVICE",
                _ => "",
            };
            Failure::new(format_args!("cannot listen on {address}: {error}{hint}"))
        })
    };
    addresses.iter().map(bind_one).collect()
}

fn bind(address: SocketAddr, kind: Type, is_dual: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!is_dual)?;
    }
    if kind == Type::STREAM {
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit it, which saves a system call on each.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
    } else {
        let _ = socket.set_recv_buffer_size(RECEIVE_BUFFER);
        socket.bind(&address.into())?;
    }
    Ok(socket)
}

const NO_IPV6: rustix::io::Errno = rustix::io::Errno::AFNOSUPPORT;
const BACKLOG: i32 = 4096;
const RECEIVE_BUFFER: usize = 4 << 20;
