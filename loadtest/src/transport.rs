//! The transports that the load tester speaks.
//!
//! A new one is a variant of [`Mode`]. If it wraps DNS messages, as ODoH does, it also needs a
//! variant of `QueryForm` in `engine/lane.rs`.

use std::fmt;

use clap::ValueEnum;
use oblique_odoh::Protocol;
use oblique_upstream::Scheme;
use rustls::NamedGroup;
use serde::{Deserialize, Serialize};

/// A transport. dnsperf calls it the mode, and so do our flags and results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Udp,
    Tcp,
    #[value(alias = "tls")]
    Dot,
    /// DoH over HTTP/2
    #[value(alias = "doh2")]
    Doh,
    /// DoH over HTTP/1.1
    Doh1,
    /// DoH over HTTP/3
    Doh3,
    Doq,
    Odoh,
    /// DoH inside Oblivious HTTP
    Ohttp,
}

impl Mode {
    /// Returns how its queries are sealed, if they are.
    pub(crate) fn sealing(self) -> Option<Protocol> {
        match self {
            Self::Odoh => Some(Protocol::Odoh),
            Self::Ohttp => Some(Protocol::Ohttp),
            _ => None,
        }
    }

    /// The mode that a URL with this scheme stands for.
    pub(crate) fn of_scheme(scheme: Scheme) -> Self {
        match scheme {
            Scheme::Udp => Self::Udp,
            Scheme::Tcp => Self::Tcp,
            Scheme::Tls => Self::Dot,
            Scheme::Quic => Self::Doq,
            Scheme::Https => Self::Doh,
            Scheme::Http3 => Self::Doh3,
            Scheme::Http => Self::Doh1,
        }
    }

    /// The scheme of a server that is given without one.
    pub(crate) fn scheme(self) -> Scheme {
        match self {
            Self::Udp => Scheme::Udp,
            Self::Tcp => Scheme::Tcp,
            Self::Dot => Scheme::Tls,
            Self::Doq => Scheme::Quic,
            Self::Doh3 => Scheme::Http3,
            Self::Doh | Self::Doh1 | Self::Odoh | Self::Ohttp => Scheme::Https,
        }
    }

    /// Whether a server has to set up and hold connections for it.
    pub(crate) fn has_connections(self) -> bool {
        self != Self::Udp
    }

    /// Whether one connection can have several queries in flight.
    pub(crate) fn multiplexes(self) -> bool {
        self != Self::Doh1
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The one TLS key exchange that clients offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TlsGroup {
    X25519,
    X25519mlkem768,
    P256,
    P384,
}

impl From<TlsGroup> for NamedGroup {
    fn from(group: TlsGroup) -> Self {
        match group {
            TlsGroup::X25519 => Self::X25519,
            TlsGroup::X25519mlkem768 => Self::X25519MLKEM768,
            TlsGroup::P256 => Self::secp256r1,
            TlsGroup::P384 => Self::secp384r1,
        }
    }
}

impl fmt::Display for TlsGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::X25519 => "X25519",
            Self::X25519mlkem768 => "X25519MLKEM768",
            Self::P256 => "P-256",
            Self::P384 => "P-384",
        })
    }
}
