//! Outgoing connections, over every transport that Oblique speaks.
//!
//! Read these three types first:
//!
//! - A [`Connector`] opens single connections to the server at one [`ServerUrl`].
//! - A [`Pool`] keeps those connections open, shares them, and replaces those that die.
//! - An [`Upstream`] asks DNS questions through a pool.

mod addresses;
mod connector;
mod dial;
mod dns;
mod doh;
mod early_pings;
mod ech;
mod error;
mod hedging;
mod http;
mod lookup;
mod member;
mod multiplex;
mod plain;
mod pool;
mod quic;
mod request;
mod scope;
pub mod stamp;
mod tls;
mod trust;
mod tunnel;
mod upstream;
mod url;
mod via;

pub use connector::{Connection, Connector, Setup};
pub use dial::{Dialer, OpenStream};
pub use dns::DnsConnection;
pub use ech::{EchList, EchSource, InvalidEchList, StaleEchPolicy};
pub use error::Error;
pub use hedging::HedgeBudget;
pub use http::HttpConnection;
pub use lookup::{AddressLookup, system_name_servers, system_search_domains};
pub use plain::{ask_plain, ask_tcp, ask_udp};
pub use pool::{Pool, PoolLimits};
pub use request::{bearer, post};
pub use tls::TlsOptions;
pub use trust::{InvalidPin, Pin, Trust, TrustError};
pub use tunnel::Tunnel;
pub use upstream::Upstream;
pub use url::{Host, Scheme, ServerUrl, UrlError};
pub use via::Via;
