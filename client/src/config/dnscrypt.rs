//! Reads a `dnscrypt-proxy.toml`, by translating it into our own settings.

mod leftovers;
mod servers;

use std::path::Path;

use oblique_service::{Context, Failure, read_text};
use oblique_upstream::ServerUrl;
use toml::{Table, Value};

use super::Config;
use super::imported::{EntryFilter, Imported, unsafe_to_ignore};

/// Whether the text has one of dnscrypt-proxy's keys. None of ours has an underscore.
pub(super) fn is_its_config(text: &str) -> bool {
    let Ok(table) = text.parse::<Table>() else { return false };
    ["listen_addresses", "server_names", "sources", "static"]
        .iter()
        .any(|key| table.contains_key(*key))
}

pub(super) fn convert(text: &str, path: &Path) -> Result<Config, Failure> {
    let mut translation = Translation { theirs: text.parse()?, ..Translation::default() };
    translation.simple_settings()?;
    translation.first_hop()?;
    translation.servers()?;
    translation.client_subnet();
    translation.forwarding_rules(path)?;
    let Translation { theirs, ours, mut imported, filters, static_names } = translation;
    leftovers::sort("", &theirs, &mut imported.ignored)?;

    // A line number would be that of the translation, which the user has never seen.
    let mut config: Config = Config::parse(&ours.to_string(), path).map_err(|error| {
        let message = error.to_string();
        let cause = message.strip_prefix(&path.display().to_string()).unwrap_or(&message);
        Failure::new(cause.split_once(": ").map_or(cause, |(_, cause)| cause))
    })?;
    for (list, filter) in config.list.iter_mut().zip(filters) {
        list.filter = filter;
    }
    for (table, endpoints) in [("proxy", &mut config.proxy), ("target", &mut config.target)] {
        let names = static_names.iter().filter(|(own, _)| *own == table);
        for (endpoint, (_, name)) in endpoints.iter_mut().zip(names) {
            endpoint.name.clone_from(name);
        }
    }
    Ok(Config { imported, ..config })
}

/// Each setting is taken out of `theirs` as it is honoured, so what remains is not.
#[derive(Default)]
struct Translation {
    theirs: Table,
    ours: Table,
    imported: Imported,
    /// One for each `[[list]]` in `ours`.
    filters: Vec<EntryFilter>,
    /// The table and the name of each endpoint in `ours`.
    static_names: Vec<(&'static str, String)>,
}

impl Translation {
    fn simple_settings(&mut self) -> Result<(), Failure> {
        for (theirs, ours) in SAME_MEANING {
            // dnscrypt-proxy reads an empty text as no setting.
            if let Some(value) = self.take(theirs).filter(|value| value.as_str() != Some("")) {
                self.set(ours, value);
            }
        }
        for (theirs, ours) in SECONDS {
            if let Some(value) = self.take(theirs) {
                let seconds = value
                    .as_integer()
                    .ok_or_else(|| Failure::new("expected a number").within(theirs))?;
                self.set(ours, format!("{seconds}s").into());
            }
        }
        for key in ALWAYS_ON {
            if self.take(key) == Some(false.into()) {
                self.imported.ignored.push(key.into());
            }
        }
        match self.take("lb_strategy").as_ref().and_then(Value::as_str) {
            None | Some("first" | "fastest") => {}
            Some("random") => self.set("routes.strategy", "random".into()),
            Some(_) => self.imported.ignored.push("lb_strategy".into()),
        }
        self.imported.never_resume = self.take("tls_disable_session_tickets") == Some(true.into());
        // Encrypted DNS goes over TCP in any case.
        self.take("force_tcp");
        Ok(())
    }

    fn first_hop(&mut self) -> Result<(), Failure> {
        let mut hops =
            ["proxy", "http_proxy"].map(|key| strings(self.take(key).as_ref()).concat()).to_vec();
        hops.retain(|hop| !hop.is_empty());
        match &hops[..] {
            [] => {}
            [hop] => self.set("via", hop.as_str().into()),
            _ => return Err(unsafe_to_ignore("give it or `proxy`, not both").within("http_proxy")),
        }
        Ok(())
    }

    /// In place of a made-up subnet, a server is told to pass on none.
    fn client_subnet(&mut self) {
        let subnets = strings(self.take("edns_client_subnet").as_ref());
        self.imported.hides_subnet = !subnets.is_empty();
        if !subnets.iter().all(|subnet| subnet.ends_with("/0")) {
            self.imported.ignored.push("the addresses in edns_client_subnet".into());
        }
    }

    /// Reads lines of the form `ZONE SERVER[,SERVER...]`.
    fn forwarding_rules(&mut self, config_path: &Path) -> Result<(), Failure> {
        let file = strings(self.take("forwarding_rules").as_ref()).concat();
        if file.is_empty() {
            return Ok(());
        }
        let text =
            read_text(&config_path.with_file_name("").join(&file)).context("forwarding_rules")?;
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default();
            let mut words = line.split([' ', '\t', ',']).filter(|word| !word.is_empty());
            let Some(zone) = words.next() else { continue };
            let (servers, others): (Vec<_>, Vec<_>) =
                words.partition(|word| word.parse::<ServerUrl>().is_ok());
            let place = format!("{file}, line {number}");
            if servers.is_empty() {
                let advice =
                    "give a server's address, or the zone's names would leave this network";
                return Err(unsafe_to_ignore(advice).within(place));
            }
            if !others.is_empty() {
                self.imported.ignored.push(format!("{} in {place}", others.join(" ")));
            }
            let zone = ("zone".into(), zone.trim_start_matches("*.").into());
            self.push("rule", Table::from_iter([zone, ("forward".into(), servers.into())]));
        }
        Ok(())
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        match key.split_once('.') {
            Some((table, key)) => self.theirs.get_mut(table)?.as_table_mut()?.remove(key),
            None => self.theirs.remove(key),
        }
    }

    fn set(&mut self, key: &str, value: Value) {
        let Some((table, key)) = key.split_once('.') else {
            self.ours.insert(key.into(), value);
            return;
        };
        if let Value::Table(table) = self.ours.entry(table).or_insert(Table::new().into()) {
            table.insert(key.into(), value);
        }
    }

    fn push(&mut self, key: &str, table: Table) {
        if let Value::Array(tables) = self.ours.entry(key).or_insert(Value::Array(Vec::new())) {
            tables.push(table.into());
        }
    }
}

fn strings(value: Option<&Value>) -> Vec<String> {
    match value {
        Some(Value::Array(items)) => {
            items.iter().filter_map(Value::as_str).map(String::from).collect()
        }
        Some(Value::String(text)) => vec![text.clone()],
        _ => Vec::new(),
    }
}

const SAME_MEANING: [(&str, &str); 12] = [
    ("listen_addresses", "dns.listen"),
    ("user_name", "service.user"),
    ("fallback_resolver", "bootstrap"),
    ("fallback_resolvers", "bootstrap"),
    ("bootstrap_resolvers", "bootstrap"),
    ("blacklist.blacklist_file", "block-lists"),
    ("whitelist.whitelist_file", "allow-lists"),
    ("blocked_names.blocked_names_file", "block-lists"),
    ("allowed_names.allowed_names_file", "allow-lists"),
    ("local_doh.listen_addresses", "doh.listen"),
    ("local_doh.cert_file", "tls.certificate"),
    ("local_doh.cert_key_file", "tls.key"),
];
const SECONDS: [(&str, &str); 3] = [
    ("cache_min_ttl", "cache.min-ttl"),
    ("cache_max_ttl", "cache.max-ttl"),
    ("cache_neg_max_ttl", "cache.max-negative-ttl"),
];
/// The stub always behaves as if these were true.
const ALWAYS_ON: [&str; 6] = [
    "cache",
    "block_unqualified",
    "block_undelegated",
    "require_nolog",
    "require_nofilter",
    "ignore_system_dns",
];
