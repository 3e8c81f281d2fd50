//! Makes a rule for each zone that a VPN has announced to systemd-resolved or NetworkManager.
//!
//! After `setup`, lookups no longer pass through those, so the stub must send a VPN's names to the
//! VPN. The message bus admits no dynamic user, so `setup` installs a socket that reads out what
//! the two know. Without that socket there are no such rules.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use oblique_resolver::{Flush, RuleSettings};
use oblique_service::{Failure, Throttle};
use oblique_wire::Name;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use crate::stub::Stub;

/// A zone, and the VPN's resolvers for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VpnZone {
    zone: Name,
    interface: String,
    servers: Vec<IpAddr>,
}

/// The names of the tunnels that are up, by their indexes.
type Tunnels = BTreeMap<u32, String>;

impl VpnZone {
    pub(crate) fn rule(&self) -> serde_json::Result<RuleSettings> {
        serde_json::from_value(json!({
            "zone": self.zone.to_string(),
            "forward": self.servers,
            "interface": self.interface,
            "when-down": "routes",
            "validate": false,
        }))
    }
}

/// Keeps the stub's rules in step with the VPNs that are up, through reloads too.
pub(crate) async fn follow(stub: Arc<Stub>) {
    let (mut tunnels, mut zones, warning) = (Tunnels::new(), Vec::new(), Throttle::new());
    let (mut changed_at, mut due) = (Instant::now(), Instant::now());
    loop {
        let current =
            if Path::new(SOCKET).exists() { tunnels_that_are_up() } else { Tunnels::new() };
        let now = Instant::now();
        if current != tunnels {
            (tunnels, changed_at, due) = (current, now, now);
        }
        let update = async {
            if now >= due {
                // A VPN announces its zones soon after its tunnel is up, and seldom changes them.
                due = now + MAX_PAUSE.min((now - changed_at) / 4);
                zones = announced(&tunnels).await?;
            }
            apply(&stub, &zones).await
        };
        if let Err(error) = update.await
            && warning.is_due()
        {
            tracing::warn!(%error, "cannot send a VPN's names to it");
        }
        sleep(TICK).await;
    }
}

async fn apply(stub: &Arc<Stub>, zones: &[VpnZone]) -> Result<(), Failure> {
    let old = stub.live().clone();
    let mut zones = zones.to_vec();
    zones.retain(|vpn| old.users_rules().iter().all(|rule| rule.zone != vpn.zone));
    if zones == old.vpn_zones {
        return Ok(());
    }
    let (count, rebuilding) = (zones.len(), old.clone());
    let live = tokio::task::spawn_blocking(move || rebuilding.with_vpn_zones(zones)).await??;
    // A reload may have come in between, and must not be undone.
    if Arc::ptr_eq(&old, &stub.live()) {
        stub.replace(live)?;
        // The machine's address may have changed too, which the new routes cannot notice.
        stub.live().resolver.flush(&Flush::zone(Name::root()));
        tracing::info!(zones = count, "the zones that go to a VPN have changed");
    }
    Ok(())
}

/// No network can make one of these appear, so a hotel cannot pass for a VPN.
pub(crate) fn is_tunnel(name: &str) -> bool {
    let device = Path::new("/sys/class/net").join(name);
    let facts = std::fs::read_to_string(device.join("uevent")).unwrap_or_default();
    device.join("tun_flags").exists()
        || ["DEVTYPE=wireguard", "DEVTYPE=ovpn"].iter().any(|kind| facts.contains(kind))
}

fn tunnels_that_are_up() -> Tunnels {
    let addresses = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    addresses
        .filter(|own| own.is_oper_up() && !own.is_link_local() && is_tunnel(&own.name))
        .filter_map(|own| Some((own.index?, own.name)))
        .collect()
}

async fn announced(tunnels: &Tunnels) -> io::Result<Vec<VpnZone>> {
    if tunnels.is_empty() {
        return Ok(Vec::new());
    }
    Ok(zones_in(&read_managers(UnixStream::connect(SOCKET).await?).await?, tunnels))
}

async fn read_managers(stream: impl AsyncRead + Unpin) -> io::Result<Vec<Value>> {
    let mut text = String::new();
    if timeout(TIMEOUT, stream.take(MAX_BYTES + 1).read_to_string(&mut text)).await?? as u64
        > MAX_BYTES
    {
        return Err(io::Error::other("the system's DNS settings are over 1 MiB"));
    }
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Reads the properties of both managers, as `busctl --json` prints them.
fn zones_in(managers: &[Value], tunnels: &Tunnels) -> Vec<VpnZone> {
    let mut zones: Vec<VpnZone> = Vec::new();
    for properties in managers.iter().map(|manager| &manager["data"][0]) {
        for (&index, interface) in tunnels {
            let links = from_network_manager(properties, interface);
            for (servers, domains) in links.into_iter().chain([from_resolved(properties, index)]) {
                let named = domains.iter().map(|domain| domain.trim_start_matches('~').parse());
                // A VPN that asks for every name gets only its own. The rest stay oblivious.
                for zone in named.flatten().filter(|zone: &Name| !zone.is_root()) {
                    if !servers.is_empty() && zones.iter().all(|known| known.zone != zone) {
                        let (interface, servers) = (interface.clone(), servers.clone());
                        zones.push(VpnZone { zone, interface, servers });
                    }
                }
            }
        }
    }
    zones
}

/// A link's servers and its domains.
type Link = (Vec<IpAddr>, Vec<String>);

fn from_resolved(properties: &Value, index: u32) -> Link {
    let servers: Vec<(u32, i32, Value)> = property(properties, "DNS");
    let domains: Vec<(u32, String, bool)> = property(properties, "Domains");
    let address = |octets: &Value| {
        let v4 = <[u8; 4]>::deserialize(octets).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::deserialize(octets).map(IpAddr::from)).ok()
    };
    (
        servers.iter().filter(|row| row.0 == index).filter_map(|row| address(&row.2)).collect(),
        domains.into_iter().filter(|row| row.0 == index).map(|row| row.1).collect(),
    )
}

fn from_network_manager(properties: &Value, interface: &str) -> Vec<Link> {
    let links: Vec<Value> = property(properties, "Configuration");
    let own = links.iter().filter(|link| link["interface"]["data"] == interface);
    own.map(|link| (property(link, "nameservers"), property(link, "domains"))).collect()
}

/// Each manager lacks the other's properties.
fn property<T: DeserializeOwned + Default>(properties: &Value, name: &str) -> T {
    T::deserialize(&properties[name]["data"]).unwrap_or_default()
}

const SOCKET: &str = "/run/oblique-vpns.sock";
const TICK: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: u64 = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_vpns_announce_is_read_up_to_1_mib_and_for_ten_seconds() {
        let padded = |length| tokio::io::repeat(b' ').take(length).chain(&b"{}"[..]);
        assert_eq!(read_managers(padded((1 << 20) - 2)).await.unwrap(), [json!({})]);
        let error = read_managers(padded((1 << 20) - 1)).await.unwrap_err();
        assert!(error.to_string().contains("over 1 MiB"), "{error}");

        let ((silent, _other_end), started) = (tokio::io::duplex(1), Instant::now());
        assert_eq!(read_managers(silent).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(started.elapsed().as_secs(), 10);
    }
}
