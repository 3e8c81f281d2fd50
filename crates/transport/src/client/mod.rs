//! The asking side of every transport.
//!
//! A [`Connector`] opens single connections, a [`Pool`] keeps them alive and shared, and an
//! [`Upstream`] or an [`odoh::Route`] asks questions through a pool.

mod addresses;
mod connector;
mod dial;
mod dns;
mod doh;
mod error;
mod http;
mod multiplex;
pub mod odoh;
mod plain;
mod pool;
mod quic;
mod tls;
mod tunnel;
mod upstream;

pub use addresses::{Lookup, system_name_servers};
pub use connector::{Connector, Setup};
pub use dial::{Dialer, is_public};
pub use dns::DnsConnection;
pub use doh::post;
pub use error::Error;
pub use http::HttpConnection;
pub use plain::{ask_plain, ask_tcp, ask_udp};
pub use pool::{Link, Pool, PoolLimits};
pub use tls::{EchList, Pin, Tls, TlsOptions, Trust};
pub use tunnel::Tunnel;
pub use upstream::Upstream;
