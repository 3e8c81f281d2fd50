//! How clients find the encrypted listeners: SVCB records (RFC 9461 and 9462), and DNS stamps.

use std::net::IpAddr;

use oblique_service::Failure;
use oblique_upstream::stamp::{self, Properties, Role};
use oblique_upstream::{Host, Scheme, ServerUrl};
use oblique_wire::{Answer, Name, Question, Rcode, RecordType};

use crate::config::Config;

/// What the target says of its own listeners.
pub(crate) struct Discovery {
    name: Name,
    addresses: Vec<IpAddr>,
    /// The best listener comes first.
    listeners: Vec<Listener>,
    has_gateway: bool,
}

struct Listener {
    url: ServerUrl,
    alpn: &'static str,
}

impl Discovery {
    /// Returns `None` if neither the config nor the certificate gives the target a name.
    pub(crate) fn new(config: &Config, certified: Option<&str>) -> Result<Option<Self>, Failure> {
        let Some(text) = config.name.as_deref().map(str::trim).or(certified) else {
            return Ok(None);
        };
        let (Ok(host @ Host::Name(_)), Ok(name)) = (text.parse(), text.parse()) else {
            return Err(Failure::new(format_args!("name {text:?} is not a DNS name")));
        };
        let address = config.addresses.first().copied();
        let mut listeners = Vec::new();
        for (listener, scheme, alpn) in [
            (&config.doh, Scheme::Https, "h2"),
            (&config.doh3, Scheme::Http3, "h3"),
            (&config.dot, Scheme::Tls, "dot"),
            (&config.doq, Scheme::Quic, "doq"),
        ] {
            let Some(port) = listener.port() else { continue };
            let path = if scheme.is_http() { config.query_path()? } else { String::new() };
            let url =
                ServerUrl { scheme, host: host.clone(), port, path, address, interface: None };
            listeners.push(Listener { url, alpn });
        }
        let addresses = config.addresses.iter().copied().take(MAX_HINTS).collect();
        Ok(Some(Self { name, addresses, listeners, has_gateway: config.has_gateway() }))
    }

    pub(crate) fn log_stamps(&self, promises: Properties) {
        // A stamp cannot name HTTP/3.
        for Listener { url, .. } in
            self.listeners.iter().filter(|one| one.url.scheme != Scheme::Http3)
        {
            if url.scheme == Scheme::Https {
                tracing::info!(%url, stamp = stamp::encode(Role::Target, url, promises), "ODoH");
            }
            tracing::info!(%url, stamp = stamp::encode(Role::Server, url, promises), "not oblivious");
        }
    }

    /// Answers SVCB queries for `_dns.resolver.arpa`, and for `_dns.` before the target's name.
    pub(crate) fn answer(&self, question: &Question) -> Option<Answer> {
        if question.qtype != RecordType::SVCB || question.qclass != Question::IN {
            return None;
        }
        let owner = question.name.wire().strip_prefix(b"\x04_dns")?;
        if owner != b"\x08resolver\x04arpa\0" && owner != self.name.wire() {
            return None;
        }
        let mut answer = Answer::empty(question, Rcode::NOERROR);
        for (priority, listener) in (1..).zip(&self.listeners) {
            answer.push(RecordType::SVCB, TTL, &self.record(priority, listener));
        }
        Some(answer)
    }

    /// Returns the data of one record, whose parameters must be in the order of their numbers.
    fn record(&self, priority: u16, Listener { url, alpn }: &Listener) -> Vec<u8> {
        let mut data = [&priority.to_be_bytes(), self.name.wire()].concat();
        let mut put = |key: u16, value: &[u8]| {
            data.extend(key.to_be_bytes());
            data.extend((value.len() as u16).to_be_bytes());
            data.extend(value);
        };
        put(ALPN, &[&[alpn.len() as u8], alpn.as_bytes()].concat());
        put(PORT, &url.port.to_be_bytes());

        let mut ipv4_hints = Vec::new();
        let mut ipv6_hints = Vec::new();
        for address in &self.addresses {
            match address {
                IpAddr::V4(address) => ipv4_hints.extend(address.octets()),
                IpAddr::V6(address) => ipv6_hints.extend(address.octets()),
            }
        }
        for (key, hints) in [(IPV4_HINT, ipv4_hints), (IPV6_HINT, ipv6_hints)] {
            if !hints.is_empty() {
                put(key, &hints);
            }
        }

        if url.scheme.is_http() {
            put(DOH_PATH, format!("{}{{?dns}}", url.path).as_bytes());
            if self.has_gateway {
                put(OHTTP, &[]);
            }
        }
        data
    }
}

const ALPN: u16 = 1;
const PORT: u16 = 3;
const IPV4_HINT: u16 = 4;
const IPV6_HINT: u16 = 6;
const DOH_PATH: u16 = 7;
/// RFC 9540.
const OHTTP: u16 = 8;
const TTL: u32 = 300;
const MAX_HINTS: usize = 8;
