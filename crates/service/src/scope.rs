//! The interface that a link-local IPv6 address belongs to, as in `fe80::1%lan0` (RFC 4007).

use std::ffi::CString;
use std::net::SocketAddr;

use serde::{Deserialize, Deserializer, de};

use crate::config::one_or_many;

/// Why some text is no address of this machine's links.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum AddressError {
    #[error("there is no interface {0:?}")]
    NoInterface(String),
    #[error("{0:?} is not a socket address, such as \"127.0.0.1:53\" or \"[fe80::1%lan0]:53\"")]
    Syntax(String),
}

/// Returns the number of an interface, which is given by its name or by that number.
pub fn interface_index(interface: &str) -> Result<u32, AddressError> {
    let index = interface.parse().ok().or_else(|| index_of(interface));
    index.filter(|index| *index > 0).ok_or_else(|| AddressError::NoInterface(interface.into()))
}

/// Reads an address to listen on, whose scope may be the name of an interface.
pub fn listen_address(text: &str) -> Result<SocketAddr, AddressError> {
    let text = text.trim();
    let scoped =
        text.split_once('%').and_then(|(start, rest)| Some((start, rest.split_once(']')?)));
    let numeric = match scoped {
        Some((start, (interface, end))) => format!("{start}%{}]{end}", interface_index(interface)?),
        None => text.to_owned(),
    };
    numeric.parse().map_err(|_| AddressError::Syntax(text.into()))
}

/// Reads one or many of them from a config file.
pub fn listen_addresses<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<SocketAddr>, D::Error> {
    let texts: Vec<String> = one_or_many(deserializer)?;
    texts.iter().map(|text| listen_address(text).map_err(de::Error::custom)).collect()
}

/// Reads a single one, for a key that may be left out.
pub fn optional_listen_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SocketAddr>, D::Error> {
    listen_address(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

#[expect(unsafe_code, reason = "only the C library does this on both Linux and macOS")]
fn index_of(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: the call only reads the string, which ends in a zero and outlives it.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) })
}
