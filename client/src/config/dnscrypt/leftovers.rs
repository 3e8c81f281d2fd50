//! Sorts the settings that have not been translated: they are named, or they stop the start.

use oblique_service::Failure;
use toml::{Table, Value};

use crate::config::imported::unsafe_to_ignore;

/// Adds the harmless settings in `table` to `ignored`, and fails on any other.
pub(super) fn sort(prefix: &str, table: &Table, ignored: &mut Vec<String>) -> Result<(), Failure> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        let outermost = name.split('.').next().unwrap_or_default();
        match value {
            // A feature that is switched off or left empty asks for nothing.
            Value::Table(inner) if inner.get("enabled") == Some(&false.into()) => {}
            Value::Boolean(false) => {}
            Value::String(text) if text.is_empty() => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Table(inner) => sort(&format!("{name}."), inner, ignored)?,
            _ if HARMLESS.contains(&outermost) || HARMLESS.contains(&key.as_str()) => {
                ignored.push(name);
            }
            _ => return Err(unsafe_to_ignore(advice(&name)).within(name)),
        }
    }
    Ok(())
}

fn advice(name: &str) -> &'static str {
    match name {
        "cloaking_rules" => "move its names to a `hosts` file, in a config of Oblique's own",
        "blocked_ips.blocked_ips_file" | "ip_blacklist.blacklist_file" => {
            "use `filter-rebinding` or a block list, in a config of Oblique's own"
        }
        _ => "remove it to go on without it",
    }
}

/// Keys and whole tables without which the stub reveals no more than dnscrypt-proxy would.
const HARMLESS: &[&str] = &[
    "allowed_ips",
    "block_ipv6",
    "blocked_query_response",
    "broken_implementations",
    "cache_neg_min_ttl",
    "cache_neg_ttl",
    "cache_size",
    "captive_portals",
    "cert_ignore_timestamp",
    "cert_refresh_concurrency",
    "cert_refresh_delay",
    "cloak_ptr",
    "cloak_ttl",
    "daemonize",
    "direct_cert_fallback",
    "dns64",
    "dnscrypt_ephemeral_keys",
    "dnscrypt_servers",
    "enable_hot_reload",
    "http3",
    "http3_probe",
    "ip_encryption",
    "keepalive",
    "lb_estimator",
    "log_file",
    "log_file_latest",
    "log_files_max_age",
    "log_files_max_backups",
    "log_files_max_size",
    "log_format",
    "log_level",
    "max_clients",
    "monitoring_ui",
    "netprobe_address",
    "netprobe_timeout",
    "nx_log",
    "path",
    "query_log",
    "query_meta",
    "refused_code_in_responses",
    "reject_ttl",
    "schedules",
    "skip_incompatible",
    "timeout",
    "timeout_load_reduction",
    "tls_cipher_suite",
    "tls_key_log_file",
    "tls_prefer_rsa",
    "use_syslog",
];
