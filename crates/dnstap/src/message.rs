//! How a query and its reply become dnstap messages.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost::Message as _;

use crate::schema::{CLIENT_QUERY, CLIENT_RESPONSE, Dnstap, INET, INET6, MESSAGE, Message};

/// A client's query and its reply.
pub struct Exchange<'a> {
    /// Who asked. It is written only if the settings say so.
    pub client: IpAddr,
    /// What carried the query.
    pub protocol: SocketProtocol,
    /// The query, in wire form.
    pub query: &'a [u8],
    /// The reply, in wire form.
    pub reply: &'a [u8],
    /// The time from the one to the other.
    pub took: Duration,
}

/// A transport, with its number in dnstap.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the transports' usual names")]
pub enum SocketProtocol {
    Udp = 1,
    Tcp = 2,
    Dot = 3,
    Doh = 4,
    Doq = 7,
}

impl Exchange<'_> {
    /// The encoded CLIENT_QUERY and CLIENT_RESPONSE messages.
    pub(crate) fn encode(&self, identity: Option<&str>, with_address: bool) -> [Vec<u8>; 2] {
        let replied = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let asked = replied.saturating_sub(self.took);
        let mut common = Message {
            socket_protocol: Some(self.protocol as i32),
            query_time_sec: Some(asked.as_secs()),
            query_time_nsec: Some(asked.subsec_nanos()),
            ..Message::default()
        };
        if with_address {
            let (family, octets) = match self.client.to_canonical() {
                IpAddr::V4(address) => (INET, address.octets().to_vec()),
                IpAddr::V6(address) => (INET6, address.octets().to_vec()),
            };
            common.socket_family = Some(family);
            common.query_address = Some(octets);
        }
        let query = Message {
            kind: CLIENT_QUERY,
            query_message: Some(self.query.to_vec()),
            ..common.clone()
        };
        let response = Message {
            kind: CLIENT_RESPONSE,
            response_time_sec: Some(replied.as_secs()),
            response_time_nsec: Some(replied.subsec_nanos()),
            response_message: Some(self.reply.to_vec()),
            ..common
        };
        [query, response].map(|message| {
            let identity = identity.map(|identity| identity.as_bytes().to_vec());
            Dnstap { identity, message: Some(message), kind: MESSAGE }.encode_to_vec()
        })
    }
}
