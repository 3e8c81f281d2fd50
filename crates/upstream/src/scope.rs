//! A server's link-local address, whose interface is looked up each time that it is dialled.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use oblique_service::scope::interface_index;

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
    let index =
        interface_index(interface).map_err(|error| Error::Unreachable(error.to_string()))?;
    Ok(SocketAddrV6::new(address, port, 0, index).into())
}
