//! Reads Stubby's `stubby.yml` as our own settings.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use oblique_service::config::ConfigPath;
use oblique_service::{Context, Failure, Span};
use yaml_rust2::{Yaml, YamlLoader};

use super::endpoint::{Endpoint, UrlOrStamp};
use super::imported::unsafe_to_ignore;
use super::routes::Strategy;
use super::schema::Config;

pub(crate) fn convert(text: &str, path: &Path) -> Result<Config, Failure> {
    // Aliases can expand without bound, and Stubby has no use for them.
    if text.split_whitespace().filter(|word| word.starts_with('*')).count() > MAX_ALIASES {
        return Err(Failure::new("it has too many YAML aliases"));
    }
    let documents = YamlLoader::load_from_str(text)?;
    let settings = documents.first().and_then(Yaml::as_hash);
    let settings = settings.ok_or_else(|| Failure::new("expected Stubby's settings"))?;

    let mut config = Config::parse("", path)?;
    // These are Stubby's defaults.
    config.imported.hides_subnet = true;
    config.routes.strategy = Strategy::RoundRobin;
    for (key, value) in settings {
        let key = scalar(key);
        apply(&mut config, &key, value, path).context(key)?;
    }
    Ok(config)
}

fn apply(config: &mut Config, key: &str, value: &Yaml, path: &Path) -> Result<(), Failure> {
    let word = scalar(value);
    let beside_config = || Some(ConfigPath(path.with_file_name("").join(&word)));
    let is_tls = |transport| scalar(transport) == "GETDNS_TRANSPORT_TLS";
    match (key, word.as_str()) {
        ("listen_addresses", _) => {
            for item in items(value) {
                config.dns.listen.push(parse_address(&scalar(item))?);
            }
        }
        ("upstream_recursive_servers", _) => {
            for item in items(value) {
                config.server.push(server(item)?);
                for (key, value) in item.as_hash().into_iter().flatten() {
                    let key = scalar(key);
                    if !SERVER_KEYS.contains(&key.as_str()) {
                        ignore(config, &key, &scalar(value)).context(key)?;
                    }
                }
            }
        }
        ("idle_timeout", _) => {
            let milliseconds: u32 = word
                .parse()
                .map_err(|_| Failure::new(format_args!("{word:?} is not understood")))?;
            config.routes.idle_timeout = Span(Duration::from_millis(milliseconds.into()));
        }
        ("round_robin_upstreams", "0") => config.routes.strategy = Strategy::Fastest,
        ("tls_ca_file", _) => config.ca = beside_config(),
        ("edns_client_subnet_private", _) => config.imported.hides_subnet = word != "0",
        ("dnssec_trust_anchors", _) => {
            config.dnssec.trust_anchors = vec![path.with_file_name("").join(&word)];
        }
        ("appdata_dir", _) => config.state_dir = beside_config(),
        ("dnssec" | "dnssec_return_status", "GETDNS_EXTENSION_TRUE") => {
            config.dnssec.validate = true
        }
        // The stub behaves like this anyway.
        ("dns_transport_list", _) if items(value).all(is_tls) => {}
        ("resolution_type", "GETDNS_RESOLUTION_STUB")
        | ("tls_authentication", "GETDNS_AUTHENTICATION_REQUIRED")
        | ("tls_query_padding_blocksize", "128")
        | ("round_robin_upstreams", "1") => {}
        _ => ignore(config, key, &word)?,
    }
    Ok(())
}

/// Names a setting without which the stub reveals no more than Stubby would, and fails on another.
fn ignore(config: &mut Config, key: &str, word: &str) -> Result<(), Failure> {
    let advice = match (key, word) {
        ("tls_min_version", "GETDNS_TLS1_3") => "TLS 1.2 is offered too; remove it to accept that",
        ("tls_ca_path", path) if path.trim_end_matches('/') != "/etc/ssl/certs" => {
            "put those authorities in one file, and give it as tls_ca_file"
        }
        ("tls_query_padding_blocksize", _) if !word.parse().is_ok_and(|block: u16| block < 128) => {
            "set it to 128, as RFC 8467 advises"
        }
        _ if !HARMLESS.contains(&key) => "remove it to go on without it",
        _ => {
            if !config.imported.ignored.iter().any(|named| named == key) {
                config.imported.ignored.push(key.to_owned());
            }
            return Ok(());
        }
    };
    Err(unsafe_to_ignore(advice))
}

fn server(table: &Yaml) -> Result<Endpoint, Failure> {
    let mut address = parse_address(&scalar(&table["address_data"]))?;
    match scalar(&table["tls_port"]).as_str() {
        "" => address.set_port(853),
        port => address.set_port(
            port.parse()
                .map_err(|_| Failure::new(format_args!("tls_port: {port:?} is not a port")))?,
        ),
    }
    let name = scalar(&table["tls_auth_name"]);
    let url = if name.is_empty() {
        format!("tls://{address}")
    } else {
        format!("tls://{address}#{name}")
    };
    let mut endpoint = Endpoint::from(url.parse::<UrlOrStamp>()?);
    for pin in items(&table["tls_pubkey_pinset"]) {
        endpoint.pins.push(scalar(&pin["value"]).parse()?);
    }
    // As in Stubby, pins with no name are the whole of the authentication.
    endpoint.pins_only = name.is_empty() && !endpoint.pins.is_empty();
    Ok(endpoint)
}

/// Reads `ADDRESS` or `ADDRESS@PORT`.
fn parse_address(text: &str) -> Result<SocketAddr, Failure> {
    let (address, port) = text.split_once('@').unwrap_or((text, "53"));
    match (address.parse(), port.parse()) {
        (Ok(address), Ok(port)) => Ok(SocketAddr::new(address, port)),
        _ => Err(Failure::new(format_args!("{text:?} is not an address"))),
    }
}

/// Returns the items of a list. A single value counts as a list of one.
fn items(value: &Yaml) -> impl Iterator<Item = &Yaml> {
    let items = value.as_vec().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter(|item| !item.is_badvalue() && !item.is_null())
}

fn scalar(value: &Yaml) -> String {
    match value {
        Yaml::String(text) | Yaml::Real(text) => text.trim().to_owned(),
        Yaml::Integer(number) => number.to_string(),
        _ => String::new(),
    }
}

const MAX_ALIASES: usize = 8;
const SERVER_KEYS: [&str; 5] =
    ["address_data", "address_type", "tls_auth_name", "tls_port", "tls_pubkey_pinset"];
/// With any value of these but those that `ignore` names, the stub is at least as strict.
const HARMLESS: &[&str] = &[
    "dns_transport_list",
    "dnssec",
    "dnssec_allowed_skew",
    "dnssec_return_status",
    "edns_do_bit",
    "edns_maximum_udp_payload_size",
    "limit_outstanding_queries",
    "log_level",
    "max_backoff_value",
    "port",
    "timeout",
    "tls_authentication",
    "tls_backoff_time",
    "tls_ca_path",
    "tls_cipher_list",
    "tls_ciphersuites",
    "tls_connection_retries",
    "tls_curves_list",
    "tls_max_version",
    "tls_min_version",
    "tls_query_padding_blocksize",
    "trust_anchors_backoff_time",
];
