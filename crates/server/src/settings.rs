//! What a server and each of its listeners can be told.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use ipnet::IpNet;
use oblique_net::Networks;
use oblique_service::config::duration;
use oblique_service::scope::listen_addresses;
use oblique_service::sockets::{Type, Wanted};
use oblique_service::{Budget, Size};
use serde::Deserialize;

use crate::clients::{Audience, Audiences};
use crate::metrics::Transport;

/// One transport's table, such as `[doh]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Listener {
    /// Where to listen; with none, the transport is off.
    #[serde(deserialize_with = "listen_addresses")]
    pub listen: Vec<SocketAddr>,
    /// How long a connection may go without a query.
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
    /// How long a connection may live.
    #[serde(deserialize_with = "duration")]
    pub max_age: Duration,
    /// How many queries a connection may carry.
    pub max_queries: Option<NonZeroU64>,
    /// Load balancers whose TCP connections and DNS datagrams start with a PROXY header.
    pub proxy_protocol: Networks,
    /// Load balancers whose `X-Forwarded-For` is believed.
    pub forwarded_for: Networks,
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            idle_timeout: Duration::from_secs(30),
            max_age: Duration::from_secs(3600),
            max_queries: None,
            proxy_protocol: Networks::default(),
            forwarded_for: Networks::default(),
        }
    }
}

impl Listener {
    /// Returns the default settings, at one address.
    pub fn at(address: SocketAddr) -> Self {
        Self { listen: vec![address], ..Self::default() }
    }

    /// Returns the port of its first address, if it is on.
    pub fn port(&self) -> Option<u16> {
        self.listen.first().map(SocketAddr::port)
    }

    /// Listens at that port of every address.
    pub fn listen_everywhere(&mut self, port: u16) {
        self.listen = vec![(Ipv6Addr::UNSPECIFIED, port).into()];
    }
}

/// All of a daemon's listeners, by what carries them. Plain DNS is in both lists.
#[derive(Clone, Debug)]
pub struct Listeners {
    pub(crate) tcp: Vec<Listener>,
    pub(crate) udp: Vec<Listener>,
}

impl Listeners {
    /// Copies the listeners that use TCP, and those that use UDP.
    pub fn new(tcp: &[&Listener], udp: &[&Listener]) -> Self {
        let copy = |listeners: &[&Listener]| listeners.iter().copied().cloned().collect();
        Self { tcp: copy(tcp), udp: copy(udp) }
    }

    /// Returns the sockets that they need.
    pub fn sockets(&self) -> Wanted {
        let tcp = self.tcp.iter().map(|listener| (listener.listen.clone(), Type::STREAM));
        let udp = self.udp.iter().map(|listener| (listener.listen.clone(), Type::DGRAM));
        tcp.chain(udp).collect()
    }

    /// Returns whether none of them has an address.
    pub fn are_off(&self) -> bool {
        self.tcp.iter().chain(&self.udp).all(|listener| listener.listen.is_empty())
    }
}

/// `[limits]`, which all listeners share. For a client's rate and connections, zero means no limit.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    /// Queries a second from one client.
    pub client_rate: u32,
    /// Bytes a second of amplification, in UDP replies to a client that has not proved its address.
    pub unproven_bytes: Size,
    /// Open connections from one client.
    pub client_connections: u32,
    /// IPv4 addresses that share this many bits are one client.
    pub ipv4_prefix: u8,
    /// The same for IPv6.
    pub ipv6_prefix: u8,
    /// Clients that have no limit of their own. `None` stands for loopback.
    pub exempt: Option<Networks>,
    /// If set, only these clients get any service.
    pub allow: Option<Networks>,
    /// Who is answered among those. The role works it out from its other settings.
    #[serde(skip)]
    pub audiences: Audiences,
    /// Clients that get no service, even if they are exempt.
    pub deny: Networks,
    /// Open connections in all. `None` leaves it to the limit on descriptors.
    pub max_connections: Option<NonZeroUsize>,
    /// Resident memory. `None` leaves it to the control group's limit.
    pub max_memory: Option<Size>,
    /// How long costly work may wait for the processor before it is shed.
    #[serde(deserialize_with = "duration")]
    pub max_lag: Duration,
    /// How long a client has to finish its handshake.
    #[serde(deserialize_with = "duration")]
    pub handshake_timeout: Duration,
    /// How long a client has to finish a request that it has begun.
    #[serde(deserialize_with = "duration")]
    pub request_timeout: Duration,
    /// Requests at once on one HTTP/2 or QUIC connection.
    pub max_streams: NonZeroU16,
    /// Requests that a client may abandon before its connection is closed.
    pub max_resets: u16,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            client_rate: 1000,
            unproven_bytes: Size(32 << 10),
            client_connections: 256,
            ipv4_prefix: 32,
            ipv6_prefix: 56,
            exempt: None,
            allow: None,
            audiences: Audiences::default(),
            deny: Networks::default(),
            max_connections: None,
            max_memory: None,
            max_lag: Duration::from_millis(50),
            handshake_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(5),
            max_streams: NonZeroU16::new(256).unwrap_or(NonZeroU16::MIN),
            max_resets: 256,
        }
    }
}

impl Limits {
    /// Returns how much of each thing fits in `max_memory` and the limit on descriptors.
    pub fn budget(&self) -> Budget {
        Budget::new(self.max_memory)
    }

    /// Returns the audience of listeners that are not meant for the public. It is `default` only if
    /// neither `allow_clients` nor `allow` names one.
    pub fn own_clients(&self, allow_clients: &Networks, default: Audience) -> Audience {
        match (allow_clients.0.is_empty(), &self.allow) {
            (false, _) => Audience::Listed(allow_clients.clone()),
            (true, Some(_)) => Audience::Everyone,
            (true, None) => default,
        }
    }

    /// Logs who may use each of the listeners, which are given with their tables' names.
    pub fn log_audiences(&self, listeners: &[(&str, &Listener, Transport)]) {
        for (name, _, transport) in listeners.iter().filter(|(_, table, _)| table.port().is_some())
        {
            tracing::info!("[{name}] serves {}", self.describe_audience(*transport));
        }
    }

    pub(crate) fn describe_audience(&self, transport: Transport) -> String {
        match (self.audience(transport), &self.allow) {
            (audience, None) => audience.to_string(),
            (Audience::Everyone, Some(allow)) => allow.to_string(),
            (audience, Some(allow)) => format!("{audience}, if also in {allow}"),
        }
    }

    pub(crate) fn audience(&self, transport: Transport) -> &Audience {
        match transport {
            Transport::Udp | Transport::Tcp => &self.audiences.plain,
            Transport::Dot | Transport::Doq => &self.audiences.encrypted,
            _ => &self.audiences.web,
        }
    }

    pub(crate) fn is_exempt(&self, client: IpAddr) -> bool {
        self.exempt.as_ref().map_or(client.is_loopback(), |exempt| exempt.contain(client))
    }

    /// Returns the prefix whose addresses count as one source with `client`.
    pub(crate) fn prefix_of(&self, client: IpAddr) -> IpNet {
        let length = match client {
            IpAddr::V4(_) => self.ipv4_prefix.min(32),
            IpAddr::V6(_) => self.ipv6_prefix.min(128),
        };
        IpNet::new_assert(client, length).trunc()
    }
}
