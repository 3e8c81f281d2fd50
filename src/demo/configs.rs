//! The config files of the demo's three daemons.

use oblique_service::Failure;
use oblique_service::files::write_public;
use toml::{Table, toml};

use super::Args;
use super::layout::{Layout, Port};

pub(super) fn write(layout: &Layout, args: &Args) -> Result<(), Failure> {
    write_public(&layout.file(ZONE_FILE), include_str!("oblique.test.zone"))?;
    // Load tools are pointed at the demo, whose daemons share their cores with them.
    let limits = toml! {
        client-rate = 0
        client-connections = 0
        max-lag = "2s"
    };
    let configs = [
        ("target", target(layout, args)?),
        ("proxy", proxy(layout)),
        ("client", client(layout, args)),
    ];
    for (role, mut config) in configs {
        config.insert("limits".into(), limits.clone().into());
        // The default folder holds the rules and keys of the user's own daemons.
        config.insert("state-dir".into(), "demo-keys/state".into());
        write_public(&layout.file(&format!("{role}.toml")), config.to_string())?;
    }
    Ok(())
}

fn target(layout: &Layout, args: &Args) -> Result<Table, Failure> {
    let mut zones = vec![ZONE_FILE.to_owned()];
    for zone in &args.zone {
        zones.push(std::path::absolute(zone)?.to_string_lossy().into_owned());
    }
    let forward: Vec<String> = args.upstream.iter().map(ToString::to_string).collect();
    let at = |port| layout.address(port).to_string();
    Ok(toml! {
        [doh]
        listen = (at(Port::Target))
        idle-timeout = "120s"
        [dot]
        listen = (at(Port::Dot))
        idle-timeout = "120s"
        [doh3]
        listen = (at(Port::Target))
        idle-timeout = "120s"
        [doq]
        listen = (at(Port::Dot))
        idle-timeout = "120s"
        [tls]
        certificate = "target.pem"
        [keys]
        store = "demo-keys/store"
        machine = "demo-keys/demo.machine.json"
        odoh = "odoh"
        tls = "tls"
        [resolver]
        zones = zones
        forward = forward
        [dnssec]
        validate = (args.upstream.is_none())
        [service]
        metrics = (at(Port::TargetMetrics))
    })
}

fn proxy(layout: &Layout) -> Table {
    let target_port = layout.address(Port::Target).port();
    let allow = vec![format!("localhost:{target_port}"), format!("127.0.0.1:{target_port}")];
    let at = |port| layout.address(port).to_string();
    toml! {
        [https]
        listen = (at(Port::Proxy))
        idle-timeout = "120s"
        [http3]
        listen = (at(Port::Proxy))
        idle-timeout = "120s"
        [tls]
        certificate = "proxy.pem"
        key = "proxy.key"
        [targets]
        allow = allow
        allow-only = true
        ca = "ca.pem"
        [service]
        metrics = (at(Port::ProxyMetrics))
    }
}

fn client(layout: &Layout, args: &Args) -> Table {
    let at = |port| layout.address(port).to_string();
    toml! {
        ca = "ca.pem"
        [dns]
        listen = (at(Port::Stub))
        idle-timeout = "120s"
        [[proxy]]
        url = (layout.proxy_url())
        [[target]]
        url = (layout.target_url())
        mode = (args.mode.to_string())
        [routes]
        allow-same-operator = true
        [service]
        metrics = (at(Port::ClientMetrics))
    }
}

const ZONE_FILE: &str = "oblique.test.zone";
