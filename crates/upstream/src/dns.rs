//! One connection that carries DNS messages, whatever the transport.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use oblique_wire::QueryStyle;

use crate::multiplex::Multiplexer;
use crate::{Connection, Connector, Error, HttpConnection, Scheme, Setup, doh, quic};

/// A connection that carries DNS messages, over any transport. Dropping it closes it.
pub struct DnsConnection(Carrier);

enum Carrier {
    Socket(Multiplexer),
    Quic(quinn::Connection),
    Http(HttpConnection, Box<Uri>),
}

impl DnsConnection {
    /// Returns what a query over `scheme` should carry.
    pub fn style(scheme: Scheme) -> QueryStyle {
        match scheme {
            Scheme::Udp | Scheme::Http => QueryStyle::BARE,
            Scheme::Tcp => QueryStyle { keepalive: true, ..QueryStyle::BARE },
            Scheme::Tls => QueryStyle::DOT,
            Scheme::Quic | Scheme::Https | Scheme::Http3 => QueryStyle::PADDED,
        }
    }

    /// Sends a query whose ID is 0, and returns the reply unchecked. The caller sets the deadline.
    pub async fn exchange(&self, query: &[u8]) -> Result<Vec<u8>, Error> {
        match &self.0 {
            Carrier::Socket(socket) => socket.exchange(query).await,
            Carrier::Quic(connection) => Box::pin(quic::exchange(connection, query)).await,
            Carrier::Http(connection, uri) => doh::exchange(connection, uri, query).await,
        }
    }

    /// Returns the HTTP connection underneath, if there is one.
    pub fn http(&self) -> Option<&HttpConnection> {
        match &self.0 {
            Carrier::Http(connection, _) => Some(connection),
            Carrier::Socket(_) | Carrier::Quic(_) => None,
        }
    }

    /// Completes when the connection takes no more queries.
    pub async fn closed(&self) {
        match &self.0 {
            Carrier::Socket(socket) => socket.closed().await,
            Carrier::Quic(connection) => drop(connection.closed().await),
            Carrier::Http(connection, _) => connection.closed().await,
        }
    }
}

impl Connection for DnsConnection {
    fn open(connector: &Connector) -> BoxFuture<'_, Result<(Self, Setup), Error>> {
        Box::pin(async move {
            let url = connector.url();
            let (carrier, setup) = match url.scheme {
                Scheme::Udp => {
                    let (socket, setup) = connector.udp().await?;
                    (Carrier::Socket(Multiplexer::over_datagrams(socket)), setup)
                }
                Scheme::Tcp | Scheme::Tls => {
                    let (stream, setup) = connector.stream().await?;
                    (Carrier::Socket(Multiplexer::over_stream(stream)), setup)
                }
                Scheme::Quic => {
                    let (connection, setup) = connector.quic(b"doq").await?;
                    (Carrier::Quic(connection), setup)
                }
                Scheme::Https | Scheme::Http3 | Scheme::Http => {
                    let (connection, setup) = HttpConnection::open(connector).await?;
                    let uri = url.uri(url.path_or("/dns-query"))?;
                    (Carrier::Http(connection, uri.into()), setup)
                }
            };
            Ok((Self(carrier), setup))
        })
    }

    fn capacity(&self) -> usize {
        self.http().map_or(PIPELINE_DEPTH, HttpConnection::capacity)
    }

    fn is_closed(&self) -> bool {
        match &self.0 {
            Carrier::Socket(socket) => socket.is_closed(),
            Carrier::Quic(connection) => connection.close_reason().is_some(),
            Carrier::Http(connection, _) => connection.is_closed(),
        }
    }

    async fn ping(&self, wait: Duration) -> bool {
        match &self.0 {
            Carrier::Http(connection, _) => connection.ping(wait).await,
            // These have no ping that we can send, so only an answer shows life.
            Carrier::Socket(_) | Carrier::Quic(_) => {
                tokio::time::sleep(wait).await;
                false
            }
        }
    }
}

const PIPELINE_DEPTH: usize = 100;
