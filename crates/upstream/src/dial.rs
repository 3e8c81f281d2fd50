//! Reaches an address, if policy allows it.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use oblique_net::{Stream, is_public};
use oblique_service::platform;
use tokio::net::{TcpSocket, TcpStream};

use crate::{AddressLookup, Error, ServerUrl, TlsOptions, Tunnel, Via};

/// How servers are found and reached.
#[derive(Clone, Debug)]
pub struct Dialer {
    /// Who is asked for a server's address.
    pub lookup: AddressLookup,
    /// Refuses every address that is not [public](is_public).
    pub public_only: bool,
    /// The address to connect from.
    pub source: Option<IpAddr>,
    /// Goes through a SOCKS or CONNECT proxy.
    pub tunnel: Option<Arc<dyn OpenStream>>,
    /// The longest that connecting may take, the handshake included.
    pub timeout: Duration,
}

/// Opens streams to servers by way of another machine, as a [`Tunnel`](crate::Tunnel) does.
pub trait OpenStream: Debug + Send + Sync {
    /// Returns a stream whose other end is `server`.
    fn open<'a>(&'a self, server: &'a ServerUrl) -> BoxFuture<'a, Result<Box<dyn Stream>, Error>>;

    /// Drops whatever would let the other machine link later streams to earlier ones.
    fn forget_identity(&self) {}
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            lookup: AddressLookup::System,
            public_only: false,
            source: None,
            tunnel: None,
            timeout: Duration::from_secs(2),
        }
    }
}

impl Dialer {
    /// Returns a dialer whose every connection goes through `via`, under a SOCKS login of its own.
    /// This one then serves only to reach `via`.
    pub fn through(self, via: &Via, tls: TlsOptions) -> Self {
        let timeout = self.timeout * TUNNEL_SLOWDOWN;
        let tunnel = Tunnel::new(via, self, tls);
        // With nobody to ask, no mistake elsewhere can look a server's name up.
        let lookup = AddressLookup::Servers([].into());
        Self { lookup, tunnel: Some(Arc::new(tunnel)), timeout, ..Self::default() }
    }

    /// Lengthens a wait for a server if there is a tunnel, whose round trip may take a second.
    pub fn stretch(&self, wait: Duration) -> Duration {
        if self.tunnel.is_some() { wait * TUNNEL_SLOWDOWN } else { wait }
    }

    /// Returns the addresses that may be dialled, with the two families taking turns (RFC 8305).
    pub(crate) fn permitted(&self, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Error> {
        addresses.retain(|address| !self.public_only || is_public(*address));
        if addresses.is_empty() {
            return Err(Error::Forbidden);
        }
        if let Some(source) = self.source {
            addresses.retain(|address| address.is_ipv4() == source.is_ipv4());
        }
        let Some(first) = addresses.first().copied() else {
            return Err(Error::Unreachable("the source address is of another family".into()));
        };
        if let Some(other) = addresses.iter().position(|other| other.is_ipv4() != first.is_ipv4()) {
            addresses.swap(1, other);
        }
        Ok(addresses)
    }

    pub(crate) async fn tcp(&self, address: SocketAddr) -> Result<TcpStream, Error> {
        self.tcp_socket(address)?.connect(address).await.map_err(|error| match error.kind() {
            // For IPv6 the same error only means that this machine has no such address.
            std::io::ErrorKind::AddrNotAvailable if address.is_ipv4() => {
                Error::Exhausted(error.to_string())
            }
            _ => error.into(),
        })
    }

    fn tcp_socket(&self, server: SocketAddr) -> std::io::Result<TcpSocket> {
        let socket = if server.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_nodelay(true)?;
        if let Some(source) = self.source {
            platform::choose_port_on_connect(socket.as_fd());
            socket.bind((source, 0).into())?;
        }
        Ok(socket)
    }

    /// Returns where a UDP socket for `server` is bound.
    pub(crate) fn local_address(&self, server: SocketAddr) -> SocketAddr {
        let any = match server {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        SocketAddr::new(self.source.unwrap_or(any), 0)
    }
}

/// Tries the next address when one fails or is slow, and keeps the first that works.
pub(crate) async fn race<T, F: Future<Output = Result<T, Error>>>(
    addresses: &[IpAddr],
    attempt: impl Fn(IpAddr) -> F,
) -> Result<T, Error> {
    let mut untried = addresses.iter().copied();
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        if let Some(address) = untried.next() {
            attempts.push(attempt(address));
        }
        tokio::select! {
            outcome = attempts.next() => match outcome {
                Some(Ok(done)) => return Ok(done),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or(Error::Forbidden)),
            },
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

const TUNNEL_SLOWDOWN: u32 = 4;
const HEAD_START: Duration = Duration::from_millis(250);

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// A port that is taken by binding stays taken for a minute after its connection has closed.
    #[test]
    fn a_source_address_takes_no_port_before_it_connects() {
        let source = IpAddr::from([127, 0, 0, 2]);
        let dialer = Dialer { source: Some(source), ..Dialer::default() };
        let socket = dialer.tcp_socket((Ipv4Addr::LOCALHOST, 853).into()).unwrap();
        assert_eq!(socket.local_addr().unwrap(), (source, 0).into());
    }
}
