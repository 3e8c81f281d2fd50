//! The `[dnstap]` table, and what the target writes to that log.

use std::sync::Arc;

use oblique_dnstap::{Destination, Exchange, Settings, SocketProtocol, Tap};
use oblique_server::{Asked, Transport};
use oblique_service::Failure;
use oblique_service::config::ConfigPath;
use oblique_wire::{Header, QueryStyle};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct DnstapTable {
    file: Option<ConfigPath>,
    socket: Option<ConfigPath>,
    #[serde(default)]
    client_addresses: bool,
}

impl DnstapTable {
    pub(crate) fn settings(&self, identity: Option<Arc<str>>) -> Result<Settings, Failure> {
        let destination = match (&self.file, &self.socket) {
            (Some(file), None) => Destination::File(file.0.clone()),
            (None, Some(socket)) => Destination::Socket(socket.0.clone()),
            _ => return Err(Failure::new("[dnstap] needs either `file` or `socket`")),
        };
        Ok(Settings { destination, client_addresses: self.client_addresses, identity })
    }
}

pub(crate) fn record(tap: &Tap, asked: &Asked, reply: &[u8]) {
    // The query is rebuilt without its EDNS options, since a subnet or a cookie names the client.
    let style = QueryStyle { edns: asked.query.edns.is_some(), ..QueryStyle::BARE };
    let mut query = asked.query.question.to_query(style);
    Header { counts: [1, 0, 0, style.edns.into()], ..asked.query.header }.write_over(&mut query);
    let protocol = match asked.transport {
        Transport::Udp => SocketProtocol::Udp,
        Transport::Tcp => SocketProtocol::Tcp,
        Transport::Dot => SocketProtocol::Dot,
        Transport::Doq => SocketProtocol::Doq,
        // dnstap has no number for ODoH or HTTP/3.
        _ => SocketProtocol::Doh,
    };
    tap.record(&Exchange {
        client: asked.client,
        protocol,
        query: &query,
        reply,
        took: asked.at.elapsed(),
    });
}
