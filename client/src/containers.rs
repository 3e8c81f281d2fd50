//! The address at which this machine's containers reach the stub.
//!
//! Docker and podman copy `resolv.conf` into a container without its loopback addresses, and put in
//! Google's if none is left. So `setup` gives the machine one more address, and names it there too.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use if_addrs::IfAddr;
use ipnet::Ipv4Net;
use oblique_server::{Asker, Client, DnsService};
use oblique_wire::{Answer, ExtendedError, Question};
use parking_lot::Mutex;

use crate::stub::Stub;

/// No router forwards a link-local address, and no device picks one of the last 256 (RFC 3927).
pub(crate) const ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(169, 254, 255, 53)), 53);

/// The stub at that address. Linux takes packets for it on any interface, so this refuses the LAN.
pub(crate) struct ForContainers {
    stub: Arc<Stub>,
    networks: Mutex<(Instant, Vec<Network>)>,
}

/// A network that this machine is on, and whether that lies inside the machine.
type Network = (Ipv4Net, bool);

impl ForContainers {
    pub(crate) fn new(stub: Arc<Stub>) -> Self {
        Self { stub, networks: Mutex::new((Instant::now(), networks())) }
    }

    fn admits(&self, client: IpAddr) -> bool {
        let IpAddr::V4(client) = client else { return false };
        let (read_at, known) = &mut *self.networks.lock();
        if read_at.elapsed() > MAX_AGE {
            (*known, *read_at) = (networks(), Instant::now());
        }
        is_inside(client, known)
    }
}

impl DnsService for ForContainers {
    fn answer_now(&self, question: &Question, asker: Asker<'_>) -> Option<Answer> {
        if self.admits(asker.address) {
            return self.stub.answer_now(question, asker);
        }
        let reason = "this address is for the machine's containers";
        Some(Answer::refusal(question, ExtendedError::new(ExtendedError::PROHIBITED, reason)))
    }

    fn answer<'a>(
        &'a self,
        question: &'a Question,
        asker: Asker<'a>,
        client: &'a Client,
    ) -> BoxFuture<'a, Answer> {
        self.stub.answer(question, asker, client)
    }
}

/// Says whether `setup` has given the machine the address, and none of `listen` takes it in.
pub(crate) fn need_listener(listen: &[SocketAddr]) -> bool {
    let on_port = || listen.iter().filter(|own| own.port() == ADDRESS.port());
    // `[::]` takes IPv4 too, unless an IPv4 address has the same port.
    let is_dual_stack = on_port().all(SocketAddr::is_ipv6);
    let takes_it = |own: &SocketAddr| {
        *own == ADDRESS || own.ip().is_unspecified() && (own.is_ipv4() || is_dual_stack)
    };
    !on_port().any(takes_it) && has_address()
}

pub(crate) fn has_address() -> bool {
    UdpSocket::bind((ADDRESS.ip(), 0)).is_ok()
}

/// Only the default bridges matter. On any other, the engine asks for the container, from loopback.
pub(crate) fn is_bridge(interface: &str) -> bool {
    ["docker", "podman", "cni", "nerdctl"].iter().any(|start| interface.starts_with(start))
}

fn networks() -> Vec<Network> {
    let network = |own: if_addrs::Interface| {
        let IfAddr::V4(v4) = &own.addr else { return None };
        Some((Ipv4Net::new(v4.ip, v4.prefixlen).ok()?, own.name == "lo" || is_bridge(&own.name)))
    };
    if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter_map(network).collect()
}

/// The longest prefix gets the reply, and a LAN may overlap a bridge.
fn is_inside(client: Ipv4Addr, networks: &[Network]) -> bool {
    let matching = networks.iter().filter(|(network, _)| network.contains(&client));
    let best =
        matching.min_by_key(|(network, is_inside)| (Reverse(network.prefix_len()), *is_inside));
    best.is_some_and(|(_, is_inside)| *is_inside)
}

/// podman makes its bridge just before a container's first query.
const MAX_AGE: Duration = Duration::from_millis(50);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lan_that_overlaps_a_bridge_is_not_taken_for_it() {
        for (lan, expected) in
            [("10.0.0.1/8", true), ("10.88.7.1/16", false), ("10.88.0.9/24", false)]
        {
            let networks = [("10.88.0.1/16", true), (lan, false)];
            let networks = networks.map(|(network, inside)| (network.parse().unwrap(), inside));
            assert_eq!(is_inside([10, 88, 0, 2].into(), &networks), expected, "{lan}");
        }
    }
}
