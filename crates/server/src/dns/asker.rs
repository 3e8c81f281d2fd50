//! Who asks a question, and how it came.

use std::net::IpAddr;

use http::Request;
use http::header::HOST;
use oblique_wire::Query;

use crate::clients::Client;

/// What a listener knows of the party behind one question.
///
/// It has no `Debug`, so that an address cannot slip into a log.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    /// The client's address. For an oblivious query, it is the proxy's.
    pub address: IpAddr,
    /// Whether the address cannot be forged. It can over UDP, unless a cookie vouches for it.
    pub is_proven: bool,
    /// Whether the query came sealed, through a proxy.
    pub is_oblivious: bool,
    /// The name by which the client knows this server, in the client's own spelling.
    ///
    /// For DoT and DoQ it is the handshake's, and with ECH the inner one. For HTTP it is the
    /// request's host, since one connection may serve several. An oblivious query has none.
    pub server_name: Option<&'a str>,
    /// The path of an HTTP request.
    pub path: Option<&'a str>,
    /// The client's own message, with its EDNS options. A question in JSON has none.
    pub query: Option<&'a Query>,
}

impl<'a> Asker<'a> {
    /// Returns one of which only the proven address is known.
    pub fn at(address: IpAddr) -> Self {
        Self {
            address,
            is_proven: true,
            is_oblivious: false,
            server_name: None,
            path: None,
            query: None,
        }
    }

    /// Returns the sender of an HTTP request.
    pub fn of_request<B>(request: &'a Request<B>, client: &Client) -> Self {
        let path = Some(request.uri().path());
        Self { server_name: host_of(request), path, ..Self::at(client.address()) }
    }

    /// Returns the sender of a sealed query for `path`, which `proxy` has relayed.
    pub fn oblivious(proxy: &Client, path: &'a str) -> Self {
        Self { is_oblivious: true, path: Some(path), ..Self::at(proxy.address()) }
    }

    /// Returns the same, with the message that was sent.
    pub fn sending(self, query: &'a Query) -> Self {
        Self { query: Some(query), ..self }
    }
}

/// Returns the host that a request is for, without the port.
pub(crate) fn host_of<B>(request: &Request<B>) -> Option<&str> {
    request.uri().host().or_else(|| {
        let host = request.headers().get(HOST)?.to_str().ok()?;
        let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        Some(name.map_or(host, |(name, _)| name))
    })
}
