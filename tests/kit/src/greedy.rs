//! Clients that ask for much and read nothing, for servers that a test has started.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, ConnectionError, Endpoint, RecvStream, SendStream, TransportConfig};

use crate::abuse::{self, Tls};
use crate::{Daemon, Site, ZONE, dns, runtime};

/// The protocols on which a client can have many queries in flight.
pub const PROTOCOLS: [&str; 4] = ["dot", "h2", "doq", "h3"];

/// Returns the usual zone, in which every name below `big.z.test` also has a TXT record of 58 KB.
pub fn zone_with_large_answers() -> String {
    format!("{ZONE}*.big TXT{}\n", format!(" \"{}\"", "x".repeat(255)).repeat(227))
}

/// A connection that is kept open.
pub enum Held {
    Tls(Box<Tls>),
    Quic(Quic),
    Refused,
}

/// Asks a target for `count` different large answers, or as many as QUIC lets it.
pub fn ask_without_reading(site: &Site, target: &Daemon, protocol: &str, count: u32) -> Held {
    let queries = (0..count).map(large_query);
    let address = if protocol.starts_with('h') { target.address } else { target.dot };
    if ["doq", "h3"].contains(&protocol) {
        let Some(mut quic) = Quic::try_connect(site, address, protocol) else {
            return Held::Refused;
        };
        for query in queries.take(100) {
            let bytes = if protocol == "doq" { framed(&query) } else { http3_get(&query) };
            if !quic.request(&bytes, true) {
                break;
            }
        }
        return Held::Quic(quic);
    }
    let mut bytes = if protocol == "h2" { abuse::http2_preface() } else { Vec::new() };
    for (number, query) in (0..).zip(queries) {
        let get = || abuse::http2_get(number, &doh_path(&query));
        bytes.extend(if protocol == "h2" { get() } else { framed(&query) });
    }
    let mut stream = dns::dot(address, &site.pki.client(protocol)).0;
    // A server that is short of memory may have closed the connection already.
    let _ = stream.write_all(&bytes);
    Held::Tls(stream.into())
}

pub fn large_query(number: u32) -> Vec<u8> {
    let mut query = dns::query(&format!("n{number}.big.z.test"), "TXT");
    query.metadata.id = 0;
    query.to_vec().unwrap()
}

pub fn doh_path(query: &[u8]) -> String {
    format!("/dns-query?dns={}", BASE64_URL_SAFE_NO_PAD.encode(query))
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

/// Returns a HEADERS frame that uses only QPACK's static table.
pub fn http3_get(query: &[u8]) -> Vec<u8> {
    let path = doh_path(query);
    let fields = [b"\0\0\xd1\xd7\x50\x09localhost\x51", &[path.len() as u8][..], path.as_bytes()];
    http3_frame(1, fields.concat().len() as u32, &fields.concat())
}

/// Returns a frame that declares `length` bytes, whatever `payload` has.
pub fn http3_frame(kind: u8, length: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &(0b11 << 62 | u64::from(length)).to_be_bytes(), payload].concat()
}

/// A QUIC connection whose streams take only a kilobyte each until they are read.
pub struct Quic {
    pub connection: Connection,
    pub streams: Vec<(SendStream, RecvStream)>,
    control: Option<SendStream>,
}

impl Quic {
    pub fn endpoint(site: &Site, protocol: &str) -> Endpoint {
        let crypto = QuicClientConfig::try_from(site.pki.client(protocol)).unwrap();
        let mut transport = TransportConfig::default();
        transport.stream_receive_window(1024u32.into());
        let mut config = quinn::ClientConfig::new(Arc::new(crypto));
        config.transport_config(transport.into());
        let _runtime = runtime().enter();
        let mut endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        endpoint.set_default_client_config(config);
        endpoint
    }

    pub fn connect(site: &Site, server: SocketAddr, protocol: &str) -> Self {
        Self::try_connect(site, server, protocol).unwrap()
    }

    fn try_connect(site: &Site, server: SocketAddr, protocol: &str) -> Option<Self> {
        let endpoint = Self::endpoint(site, protocol);
        let connecting = async { endpoint.connect(server, "localhost").unwrap().await };
        let connection = runtime().block_on(connecting).ok()?;
        let mut quic = Self { connection, streams: Vec::new(), control: None };
        if protocol == "h3" {
            quic.control = runtime().block_on(quic.connection.open_uni()).ok();
            // The stream's type, and an empty SETTINGS frame.
            quic.write_control(&[0, 4, 0]);
        }
        Some(quic)
    }

    /// Writes as much as the server takes before it closes the connection.
    pub fn write_control(&mut self, bytes: &[u8]) {
        if let Some(control) = &mut self.control {
            let _ = runtime().block_on(control.write_all(bytes));
        }
    }

    /// Writes to a new stream, as far as the server lets it. Returns whether it allowed the stream.
    pub fn request(&mut self, bytes: &[u8], is_finished: bool) -> bool {
        let opening = async {
            tokio::time::timeout(Duration::from_millis(100), self.connection.open_bi()).await
        };
        let Ok(Ok((mut send, receive))) = runtime().block_on(opening) else { return false };
        if runtime().block_on(send.write_all(bytes)).is_ok() && is_finished {
            let _ = send.finish();
        }
        self.streams.push((send, receive));
        true
    }

    /// Returns the code with which the server's application has closed the connection, if it has.
    pub fn close_code(&self) -> Option<u64> {
        match self.connection.close_reason()? {
            ConnectionError::ApplicationClosed(close) => Some(close.error_code.into()),
            other => panic!("the connection ended with {other}"),
        }
    }
}
