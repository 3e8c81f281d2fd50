//! The way to authoritative servers, which tests replace with a simulated network and clock.

mod meter;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use oblique_upstream::{Error, ask_tcp, ask_udp};
use oblique_wire::{Header, Question};
use rand::seq::IteratorRandom;

use crate::error::SetupError;

pub(crate) use meter::Meter;

/// The world outside the resolver.
pub trait Network: Send + Sync + 'static {
    /// Sends `query`, which asks `question`, and waits for the reply for as long as it is polled.
    fn exchange<'a>(
        &'a self,
        server: SocketAddr,
        question: &'a Question,
        query: Vec<u8>,
        protocol: IpProtocol,
    ) -> BoxFuture<'a, Result<Vec<u8>, NetworkError>>;

    /// The time by which signatures are judged, in Unix seconds.
    fn unix_time(&self) -> u64;
}

/// How a query travels to an authoritative server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpProtocol {
    /// From a socket of its own, with a random port and ID.
    Udp,
    /// On a connection of its own.
    Tcp,
}

/// Why an exchange ended without a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetworkError {
    /// This machine has no way there, as is common for IPv6.
    #[error("there is no route to the server")]
    NoRoute,
    /// The server's port is closed, or the connection broke.
    #[error("the server refused or closed the connection")]
    Closed,
    /// The fault is this machine's.
    #[error("this machine is out of descriptors or ports")]
    OutOfSockets,
}

/// The real network, and the system's clock.
#[derive(Debug, Default)]
pub struct Internet {
    sources: Vec<IpAddr>,
}

impl Internet {
    /// Sends each query from one of `sources`, chosen at random, or with none lets the system choose.
    pub fn from_addresses(sources: Vec<IpAddr>) -> Result<Self, SetupError> {
        for &source in &sources {
            UdpSocket::bind((source, 0))
                .map_err(|error| SetupError::SourceAddress(source, error))?;
        }
        Ok(Self { sources })
    }

    /// A server of a family that has no source address is not asked from another address.
    fn source_for(&self, server: SocketAddr) -> Result<Option<IpAddr>, NetworkError> {
        if self.sources.is_empty() {
            return Ok(None);
        }
        let suitable = self.sources.iter().filter(|source| source.is_ipv4() == server.is_ipv4());
        suitable.choose(&mut rand::rng()).map(|source| Some(*source)).ok_or(NetworkError::NoRoute)
    }
}

impl Network for Internet {
    fn exchange<'a>(
        &'a self,
        server: SocketAddr,
        question: &'a Question,
        query: Vec<u8>,
        protocol: IpProtocol,
    ) -> BoxFuture<'a, Result<Vec<u8>, NetworkError>> {
        static METER: LazyLock<Meter> = LazyLock::new(|| Meter::new("authoritative"));
        let source = match self.source_for(server) {
            Ok(source) => source,
            Err(error) => return Box::pin(std::future::ready(Err(error))),
        };
        let asking = async move {
            match protocol {
                IpProtocol::Udp => {
                    ask_udp(server, source, query, |reply| question.is_answered_by(reply)).await
                }
                // Boxing the rare case keeps the future of the common one small.
                IpProtocol::Tcp => Box::pin(ask_tcp(server, source, query)).await,
            }
        };
        let rcode = |reply: &Vec<u8>| Header::parse(reply).unwrap_or_default().rcode();
        Box::pin(async move { Ok(METER.measure(asking, rcode).await?) })
    }

    fn unix_time(&self) -> u64 {
        oblique_service::unix_time()
    }
}

impl From<Error> for NetworkError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unreachable(_) => Self::NoRoute,
            Error::Exhausted(_) => Self::OutOfSockets,
            _ => Self::Closed,
        }
    }
}
