//! Checks that this machine's lookups end at the stub, and that the stub's own do not come back.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use oblique_service::files::read_lossily;
use oblique_upstream::{AddressLookup, Host, ask_plain};
use oblique_wire::{Name, QueryStyle, Question, RecordType};
use tokio::process::Command;
use tokio::time::timeout;

use super::ask_dns;
use super::report::{Fault, Section};
use crate::config::{Config, PrivateNamePolicy};
use crate::containers;
use crate::control::without_dot;
use crate::local::Tracer;
use crate::plain::{PlainDns, Reason};
use crate::rules::interface_if_down;
use crate::setup::{CONTAINERS, RESOLV_CONF, nsswitch, unit_path};
use crate::vpn::is_tunnel;

/// Examines a running stub. One on another port than 53 may serve just a browser, so the system is
/// expected to use it only if it `is_systems_config`.
pub(super) async fn examine(section: &mut Section, config: &Config, is_systems_config: bool) {
    let Some(first) = config.dns.listen.first() else { return };
    let on_port_53 = config.dns.listen.iter().find(|address| address.port() == 53);
    let stub = reachable(on_port_53.unwrap_or(first));
    let serves_system = is_systems_config || on_port_53.is_some();
    if serves_system {
        let causes = faults(stub).await.into_iter();
        let mut faults: Vec<_> = causes.map(|cause| Fault::new(cause, RUN_SETUP)).collect();
        // `setup` mends most of these too, so they are named only once it has done its part.
        if faults.is_empty() {
            faults.extend(claimed_domains().await);
            faults.extend(container_fault().await.or_else(docker_fault));
        }
        if faults.is_empty() {
            let finding = "The system's lookups reach the stub, and have no way round it.";
            section.add("system", Ok(finding.into()));
        }
        for fault in faults {
            section.add("system", Err(fault));
        }
    }
    for fault in loops(config, stub, serves_system).await {
        section.add("loop", Err(fault));
    }
}

/// Says in which ways the system fails to use the stub, or could go round it.
pub(crate) async fn faults(stub: SocketAddr) -> Vec<String> {
    let mut faults = Vec::new();
    let tracer = Tracer::new();
    let _ = timeout(LOOKUP_TIMEOUT, ask_c_library(&tracer.0.to_string())).await;
    if !tracer.has_reached(stub).await {
        faults.push("a lookup through the C library does not reach the stub".to_owned());
    }

    let servers = AddressLookup::from_resolv_conf(&read_lossily(RESOLV_CONF)).servers();
    for server in servers.iter().filter(|server| !is_own(**server)) {
        faults.push(format!("{RESOLV_CONF} names {}, which is asked unencrypted", server.ip()));
    }
    let names_resolved = servers.iter().any(|server| *server != stub && server.ip() == RESOLVED);
    let has_module = nsswitch::without_resolve(&read_lossily(nsswitch::PATH)).is_some();
    if names_resolved || has_module && Path::new(RESOLVED_SOCKET).exists() {
        faults.push(
            "lookups pass through systemd-resolved, which gives a network the names under its search domain"
                .to_owned(),
        );
    }
    if does_network_manager_write().await {
        faults
            .push(format!("NetworkManager will put the next network's resolver in {RESOLV_CONF}"));
    }
    faults
}

/// Finds the links, other than a VPN's, to which systemd-resolved sends the names under a domain.
async fn claimed_domains() -> Vec<Fault> {
    if !Path::new(RESOLVED_SOCKET).exists() {
        return Vec::new();
    }
    let output = Command::new("resolvectl").arg("domain").output().await;
    let fault = |line: &str| {
        let (link, domains) = line.split_once(" (")?.1.split_once("): ")?;
        let cause = format!("systemd-resolved sends {link} the names under {domains}, unencrypted");
        let advice = "Run `oblique-client setup`. If the link's own settings name that domain, \
                      move it to a rule of the stub's.";
        (!is_tunnel(link)).then(|| Fault::new(cause, advice))
    };
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&printed).lines().filter_map(fault).collect()
}

async fn container_fault() -> Option<Fault> {
    if_addrs::get_if_addrs().ok()?.iter().find(|own| containers::is_bridge(&own.name))?;
    let servers = AddressLookup::from_resolv_conf(&read_lossily(RESOLV_CONF)).servers();
    let cause = match servers.iter().find(|server| server.is_ipv4() && !server.ip().is_loopback()) {
        Some(&server) => ask_dns(server, &Name::root()).await.err()?.cause,
        None => format!("{RESOLV_CONF} names only loopback, so containers ask Google unencrypted"),
    };
    Some(Fault::new(cause, RUN_SETUP))
}

/// Mending either of these stops every container, so it is left to the user.
pub(crate) fn docker_fault() -> Option<Fault> {
    let settings = fs::read(DOCKER_SETTINGS).unwrap_or_default();
    let settings: serde_json::Value = serde_json::from_slice(&settings).unwrap_or_default();
    let servers: Vec<IpAddr> = serde_json::from_value(settings["dns"].clone()).unwrap_or_default();
    if let Some(other) = servers.iter().find(|server| !is_own((**server, 0).into())) {
        let cause = format!("{DOCKER_SETTINGS} has containers ask {other}, unencrypted");
        return Some(Fault::new(cause, "Remove `dns` from it, and restart Docker."));
    }
    let written = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    (written(DOCKER_PID.as_ref())? < written(&unit_path(CONTAINERS))?).then(|| {
        let cause = "Docker started before setup, so its containers may still ask the old resolver";
        Fault::new(cause, "Run `systemctl restart docker` when they can be stopped.")
    })
}

/// Returns the address at which this machine reaches a listener.
pub(crate) fn reachable(listener: &SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => *listener,
    }
}

/// `getent` uses the system's C library and its modules, which a static build of ours does not.
/// A system without it, such as OpenWrt, has no modules either.
async fn ask_c_library(name: &str) {
    if Command::new("getent").args(["ahosts", name]).kill_on_drop(true).output().await.is_err() {
        let _ = tokio::net::lookup_host((name, 0)).await;
    }
}

fn is_own(mut address: SocketAddr) -> bool {
    address.set_port(0);
    UdpSocket::bind(address).is_ok()
}

async fn does_network_manager_write() -> bool {
    let query = "--auto-start=no --timeout=5 call org.freedesktop.NetworkManager \
                 /org/freedesktop/NetworkManager/DnsManager org.freedesktop.DBus.Properties Get ss \
                 org.freedesktop.NetworkManager.DnsManager RcManager";
    let output = Command::new("busctl").args(query.split(' ')).output().await;
    output.is_ok_and(|output| {
        let manner = String::from_utf8_lossy(&output.stdout);
        output.status.success() && !manner.contains("unmanaged") && !manner.contains("immutable")
    })
}

/// Sends a tracer to each plain server that the stub asks, and sees whether it comes back.
async fn loops(config: &Config, stub: SocketAddr, serves_system: bool) -> Vec<Fault> {
    let mut suspects = Vec::new();
    let named = config.bootstrap_servers().unwrap_or_default();
    // Whoever goes through a first hop does not want the network to see what they run.
    if config.via.is_none() && (serves_system || !named.is_empty()) {
        let plain = PlainDns::new(named, config.system_servers());
        for server in plain.servers_for(Reason::Bypass) {
            let advice = "Set `bootstrap` to a resolver that does not, such as your provider's.";
            suspects.push((server, Some(Tracer::new()), "its proxies' addresses".into(), advice));
        }
        if config.private_names == PrivateNamePolicy::Network {
            for server in plain.servers_for(Reason::Private) {
                let tracer = "home.arpa".parse().ok().and_then(|zone| Tracer::under(&zone));
                let advice = "Replace `private-names` with a rule for the router's own domain.";
                suspects.push((server, tracer, "private names".into(), advice));
            }
        }
    }
    for rule in config.rule.iter().filter(|rule| interface_if_down(rule).is_none()) {
        for url in rule.forward.iter().filter(|url| !url.scheme.is_encrypted()) {
            let Host::Address(address) = url.host else { continue };
            let Ok(server) = url.socket_address(address) else { continue };
            let names = format!("the names under {}", without_dot(&rule.zone));
            let advice = "Make it answer that zone by itself, or remove the rule.";
            suspects.push((server, Tracer::under(&rule.zone), names, advice));
        }
    }
    let checks = suspects.into_iter().map(|(server, tracer, what, advice)| async move {
        let tracer = tracer?;
        let question = Question::new(tracer.0.clone(), RecordType::A);
        let _ = timeout(FORWARD_TIMEOUT, ask_plain(server, &question, QueryStyle::BARE)).await;
        let cause =
            format!("the stub asks {server} for {what}, and that forwards back to the stub");
        tracer.has_reached(stub).await.then(|| Fault::new(cause, advice))
    });
    join_all(checks).await.into_iter().flatten().collect()
}

pub(super) const RUN_SETUP: &str = "Run `oblique-client setup`.";
const DOCKER_SETTINGS: &str = "/etc/docker/daemon.json";
const DOCKER_PID: &str = "/run/docker.pid";
const RESOLVED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const RESOLVED_SOCKET: &str = "/run/systemd/resolve/io.systemd.Resolve";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
const FORWARD_TIMEOUT: Duration = Duration::from_secs(2);
