//! Translates the servers, relays and sources.

use oblique_service::Failure;
use oblique_upstream::stamp::{Role, Stamp};
use toml::{Table, Value};

use super::{Translation, strings};
use crate::config::imported::EntryFilter;

/// The servers and relays that the config asks for by name. No names means any.
struct Wanted {
    servers: Vec<String>,
    relays: Vec<String>,
    disabled: Vec<String>,
    is_oblivious: bool,
    /// Whether servers may come from sources. `odoh_servers` and `doh_servers` say only that.
    takes_listed: bool,
}

/// A server or a relay that is given by its stamp.
struct Static {
    name: String,
    stamp: String,
    /// It is absent for a protocol that is not spoken here.
    role: Option<Role>,
}

impl Translation {
    pub(super) fn servers(&mut self) -> Result<(), Failure> {
        let mut statics = Vec::new();
        for (name, entry) in self.take_table("static") {
            let stamps = strings(entry.get("stamp")).into_iter();
            statics.extend(stamps.map(|stamp| Static::new(name.clone(), stamp)));
        }
        let mut wanted = self.wanted(&statics)?;
        let inline = wanted.relays.iter().filter(|relay| relay.starts_with("sdns://"));
        statics.extend(inline.map(|stamp| Static::new(stamp.clone(), stamp.clone())));

        let (any_server, any_relay) = (wanted.servers.is_empty(), wanted.relays.is_empty());
        self.static_servers(statics, &mut wanted);
        // Names that are still wanted must come from the sources.
        let needs_servers = wanted.takes_listed && (any_server || !wanted.servers.is_empty());
        let needs_relays = wanted.is_oblivious && (any_relay || !wanted.relays.is_empty());
        self.sources(&wanted, needs_servers, needs_relays);
        if wanted.is_oblivious {
            // dnscrypt-proxy fetches keys directly too, and the public relays leave no other way.
            self.set("routes.allow-direct-key-fetch", true.into());
        }
        Ok(())
    }

    fn wanted(&mut self, statics: &[Static]) -> Result<Wanted, Failure> {
        let routes = self.take("anonymized_dns.routes");
        for route in routes.iter().filter_map(Value::as_array).flatten() {
            let relays = strings(route.get("via"));
            self.imported
                .relays_by_target
                .push((strings(route.get("server_name")).concat(), relays));
        }
        let routes = &self.imported.relays_by_target;
        let mut relays: Vec<_> = routes.iter().flat_map(|(_, relays)| relays.clone()).collect();
        if relays.iter().any(|relay| relay == "*") {
            relays.clear();
        }
        let is_oblivious = !routes.is_empty();
        let servers = strings(self.take("server_names").as_ref());
        let takes_odoh = self.take("odoh_servers") == Some(true.into());
        let takes_doh = self.take("doh_servers") != Some(false.into());
        let has_static = |role| {
            let is_named = |name| servers.is_empty() || servers.contains(name);
            statics.iter().any(|one| one.role == Some(role) && is_named(&one.name))
        };
        let fault = match is_oblivious {
            true if !takes_odoh && !has_static(Role::Target) => {
                "it hides your address with DNSCrypt relays, which are not spoken here; \
                 set odoh_servers = true, and use the ODoH sources and relays"
            }
            false if has_static(Role::Target) => {
                "an ODoH server needs a relay; give it a route under [anonymized_dns]"
            }
            false if !takes_doh && !has_static(Role::Server) => {
                "it allows no server that is spoken here; set doh_servers = true, or give ODoH \
                 routes under [anonymized_dns]"
            }
            _ => {
                let disabled = strings(self.take("disabled_server_names").as_ref());
                let takes_listed = if is_oblivious { takes_odoh } else { takes_doh };
                return Ok(Wanted { servers, relays, disabled, is_oblivious, takes_listed });
            }
        };
        Err(Failure::new(fault))
    }

    /// Adds the servers that are given by their stamps, and takes their names out of `wanted`.
    fn static_servers(&mut self, statics: Vec<Static>, wanted: &mut Wanted) {
        let (any_server, any_relay) = (wanted.servers.is_empty(), wanted.relays.is_empty());
        for Static { name, stamp, role } in statics {
            let (table, names, takes_any) = match (role, wanted.is_oblivious) {
                (Some(Role::Proxy), true) => ("proxy", &mut wanted.relays, any_relay),
                (Some(Role::Target), true) => ("target", &mut wanted.servers, any_server),
                (Some(Role::Server), false) => ("server", &mut wanted.servers, any_server),
                _ => {
                    self.imported.ignored.push(format!("static.{name}"));
                    continue;
                }
            };
            let is_named = names.extract_if(.., |wanted| *wanted == name).count() > 0;
            if (takes_any || is_named) && !wanted.disabled.contains(&name) {
                self.push(table, Table::from_iter([("url".into(), stamp.into())]));
                self.static_names.push((table, name));
            }
        }
    }

    fn sources(&mut self, wanted: &Wanted, needs_servers: bool, needs_relays: bool) {
        let drops_ipv4 = self.take("ipv4_servers") == Some(false.into());
        let drops_ipv6 = self.take("ipv6_servers") != Some(true.into());
        // As in dnscrypt-proxy, a server that is asked for by name need promise nothing.
        let needs_dnssec =
            self.take("require_dnssec") == Some(true.into()) && wanted.servers.is_empty();
        for (name, source) in self.take_table("sources") {
            let urls = [strings(source.get("urls")), strings(source.get("url"))].concat();
            let about = format!("{name} {}", urls.join(" ")).to_lowercase();
            let is_of_relays = about.contains("relays");
            let is_needed = if is_of_relays { needs_relays } else { needs_servers };
            match urls.iter().find(|url| url.starts_with("https://")) {
                Some(url) if is_needed && about.contains("odoh") == wanted.is_oblivious => {
                    let names = if is_of_relays { &wanted.relays } else { &wanted.servers };
                    let prefix = strings(source.get("prefix")).concat();
                    self.push("list", list_table(url, &source, &prefix, names, &wanted.disabled));
                    let needs_dnssec = needs_dnssec && !is_of_relays;
                    self.filters.push(EntryFilter { prefix, drops_ipv4, drops_ipv6, needs_dnssec });
                }
                _ => self.imported.ignored.push(format!("sources.{name}")),
            }
        }
    }

    fn take_table(&mut self, key: &str) -> Table {
        self.take(key).and_then(|value| value.try_into().ok()).unwrap_or_default()
    }
}

impl Static {
    fn new(name: String, stamp: String) -> Self {
        Self { name, role: stamp.parse::<Stamp>().ok().map(|stamp| stamp.role), stamp }
    }
}

fn list_table(
    url: &str,
    source: &Value,
    prefix: &str,
    include: &[String],
    exclude: &[String],
) -> Table {
    let unprefixed = |names: &[String]| -> Vec<String> {
        names.iter().map(|name| name.strip_prefix(prefix).unwrap_or(name).to_owned()).collect()
    };
    let mut list = Table::new();
    list.insert("url".into(), url.into());
    list.insert("include".into(), unprefixed(include).into());
    list.insert("exclude".into(), unprefixed(exclude).into());
    if let Some(key) = source.get("minisign_key") {
        list.insert("minisign-key".into(), key.clone());
    }
    if let Some(hours) = source.get("refresh_delay").and_then(Value::as_integer) {
        list.insert("refresh".into(), format!("{hours}h").into());
    }
    list
}
