//! The interface that a link-local IPv6 address belongs to, as in `fe80::1%lan0` (RFC 4007).

use std::ffi::CString;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use crate::Error;

/// Makes a socket address on `interface`, which is a name or a number.
pub(crate) fn on_interface(
    address: IpAddr,
    port: u16,
    interface: Option<&str>,
) -> Result<SocketAddr, Error> {
    let (IpAddr::V6(address), Some(interface)) = (address, interface) else {
        return Ok(SocketAddr::new(address, port));
    };
    match interface.parse().ok().or_else(|| index_of(interface)) {
        Some(index @ 1..) => Ok(SocketAddrV6::new(address, port, 0, index).into()),
        _ => Err(Error::Unreachable(format!("there is no interface {interface:?}"))),
    }
}

#[expect(unsafe_code, reason = "only the C library does this on both Linux and macOS")]
fn index_of(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: the call only reads the string, which ends in a zero and outlives it.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) })
}
