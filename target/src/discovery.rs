//! How clients find the encrypted listeners: SVCB records (RFC 9461 and 9462), and DNS stamps.

use std::net::IpAddr;

use oblique_service::Failure;
use oblique_upstream::stamp::{self, Properties, Role};
use oblique_upstream::{Host, Scheme, ServerUrl};
use oblique_wire::{Answer, Name, Question, Rcode, RecordType};

use crate::config::Config;
use crate::views::{View, Views};

/// What the target says of its own listeners.
pub(crate) struct Discovery {
    name: Name,
    addresses: Vec<IpAddr>,
    /// The best listener comes first.
    listeners: Vec<Listener>,
    has_gateway: bool,
}

#[derive(Clone)]
struct Listener {
    url: ServerUrl,
    alpn: &'static str,
}

/// One way to reach one view.
#[derive(PartialEq)]
pub(crate) struct Stamp {
    /// The default view is not named.
    view: Option<String>,
    url: ServerUrl,
    role: Role,
    promises: Properties,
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

    /// Returns the stamps of each view. `promises` are those that hold for all of them.
    pub(crate) fn stamps(&self, views: &Views, promises: Properties) -> Vec<Stamp> {
        let mut stamps = Vec::new();
        for view in views.all() {
            let mut add = |url: &ServerUrl, role: Role| {
                let no_filter = promises.no_filter && !views.may_filter(url, role == Role::Target);
                let view = (!view.is_default()).then(|| view.name.clone());
                let promises = Properties { no_filter, ..promises };
                stamps.push(Stamp { view, url: url.clone(), role, promises });
            };
            for listener in self.listeners_of(view, view.is_default()) {
                let url = &listener.url;
                if url.scheme == Scheme::Https && view.takes_oblivious_queries() {
                    add(url, Role::Target);
                }
                // A stamp cannot name HTTP/3.
                if url.scheme != Scheme::Http3 {
                    add(url, Role::Server);
                }
            }
        }
        stamps
    }

    /// Answers SVCB queries for `_dns.resolver.arpa`, and for `_dns.` before one of the target's names.
    ///
    /// The former keeps a client in `view`, which is its own. `address` is unknown if it is oblivious.
    pub(crate) fn answer(
        &self,
        question: &Question,
        views: &Views,
        view: &View,
        address: Option<IpAddr>,
    ) -> Option<Answer> {
        if question.qtype != RecordType::SVCB || question.qclass != Question::IN {
            return None;
        }
        let owner = question.name.wire().strip_prefix(b"\x04_dns")?;
        let (name, view, listeners) = if owner == b"\x08resolver\x04arpa\0" {
            let stays = view.is_default() || address.is_some_and(|own| view.has_client(own));
            let name = view.server_names.first().and_then(|name| name.parse().ok());
            (name.unwrap_or_else(|| self.name.clone()), view, self.listeners_of(view, stays))
        } else {
            let name = question.name.parent();
            let view = views.by_server_name(&name.to_string());
            if view.is_default() && name != self.name {
                return None;
            }
            (name, view, self.listeners_of(view, true))
        };
        let has_gateway = self.has_gateway && view.takes_oblivious_queries();
        let mut answer = Answer::empty(question, Rcode::NOERROR);
        for (priority, listener) in (1..).zip(&listeners) {
            answer.push(
                RecordType::SVCB,
                TTL,
                &self.record(priority, &name, listener, has_gateway),
            );
        }
        Some(answer)
    }

    /// Returns the listeners with the server name and the path that choose `view`. Those that have
    /// neither are left out, unless the client `stays` in the view without them.
    fn listeners_of(&self, view: &View, stays: bool) -> Vec<Listener> {
        let name = view.server_names.first();
        let adapt = |mut listener: Listener| {
            let url = &mut listener.url;
            let path = view.paths.first().filter(|_| url.scheme.is_http());
            if let Some(name) = name {
                url.host = Host::Name(name.clone());
            }
            if let Some(path) = path {
                url.path.clone_from(path);
            }
            (stays || name.is_some() || path.is_some()).then_some(listener)
        };
        self.listeners.iter().cloned().filter_map(adapt).collect()
    }

    /// Returns the data of one record, whose parameters must be in the order of their numbers.
    fn record(
        &self,
        priority: u16,
        name: &Name,
        Listener { url, alpn }: &Listener,
        has_gateway: bool,
    ) -> Vec<u8> {
        let mut data = [&priority.to_be_bytes(), name.wire()].concat();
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
            if has_gateway {
                put(OHTTP, &[]);
            }
        }
        data
    }
}

impl Stamp {
    pub(crate) fn log(&self) {
        let Self { url, role, promises, .. } = self;
        let (view, stamp) = (self.view.as_deref(), stamp::encode(*role, url, *promises));
        match role {
            Role::Target => tracing::info!(view, %url, stamp, "ODoH"),
            _ => tracing::info!(view, %url, stamp, "not oblivious"),
        }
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
