//! Who may use each kind of listener.

use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use if_addrs::{IfAddr, Interface};
use ipnet::Ipv6Net;
use oblique_net::{Networks, is_private};
use oblique_service::Throttle;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The clients that a listener answers. Others get REFUSED, or 403.
#[derive(Clone, Debug, Default)]
pub enum Audience {
    /// Every address.
    #[default]
    Everyone,
    /// Every address, though the service then asks for a token.
    TokenHolders,
    /// Loopback and private networks.
    Private,
    /// Those, and also the IPv6 neighbours on the links where this machine has a private IPv4
    /// address. At home, devices have global IPv6 addresses.
    Home,
    /// The networks that the operator has named.
    Listed(Networks),
}

/// The audience of each kind of listener.
#[derive(Clone, Debug, Default)]
pub struct Audiences {
    /// Plain DNS.
    pub plain: Audience,
    /// DoT and DoQ.
    pub encrypted: Audience,
    /// Everything over HTTP.
    pub web: Audience,
}

impl Audience {
    pub(crate) fn contains(&self, client: IpAddr) -> bool {
        match self {
            Self::Everyone | Self::TokenHolders => true,
            Self::Private => is_private(client),
            Self::Home => is_private(client) || is_neighbour(client),
            Self::Listed(networks) => networks.contain(client),
        }
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Everyone => "everyone",
            Self::TokenHolders => "everyone with a token",
            Self::Private => "loopback and private networks",
            Self::Home => "loopback, private networks and their IPv6 neighbours",
            Self::Listed(networks) => return networks.fmt(f),
        })
    }
}

/// The interfaces are read again when the last look is old, so a new prefix needs no reload.
fn is_neighbour(client: IpAddr) -> bool {
    static LINKS: LazyLock<Mutex<(Instant, Vec<Ipv6Net>)>> =
        LazyLock::new(|| (Instant::now(), home_links()).into());
    let IpAddr::V6(client) = client else { return false };
    let (read_at, links) = &mut *LINKS.lock();
    if read_at.elapsed() > MAX_AGE {
        (*read_at, *links) = (Instant::now(), home_links());
    }
    links.iter().any(|link| link.contains(&client))
}

fn home_links() -> Vec<Ipv6Net> {
    static WARNING: Throttle = Throttle::new();
    let addresses = if_addrs::get_if_addrs().unwrap_or_else(|error| {
        if WARNING.is_due() {
            tracing::warn!(%error, "cannot list the interfaces, so IPv6 neighbours are refused");
        }
        Vec::new()
    });
    let is_private = |own: &&Interface| matches!(&own.addr, IfAddr::V4(v4) if v4.ip.is_private());
    let at_home: Vec<_> = addresses.iter().filter(is_private).map(|own| own.index).collect();
    let link = |own: &Interface| match &own.addr {
        // A router may hold a larger prefix, of which it announces only the first /64.
        IfAddr::V6(v6) if at_home.contains(&own.index) => {
            Ipv6Net::new(v6.ip, v6.prefixlen.max(64)).ok()
        }
        _ => None,
    };
    addresses.iter().filter_map(link).collect()
}

const MAX_AGE: Duration = Duration::from_secs(1);
