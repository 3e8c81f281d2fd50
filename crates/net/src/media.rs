//! Media types, and the headers that carry them.

use http::HeaderMap;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

/// A DNS message (RFC 8484).
pub const DNS: &str = "application/dns-message";

/// Returns whether the `Content-Type` is `wanted`, in any case and with any parameters.
pub fn is(headers: &HeaderMap, wanted: &str) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| {
        let parts = value.as_bytes().trim_ascii_start().split_at_checked(wanted.len());
        parts.is_some_and(|(bare, rest)| {
            // Each query is asked this several times, and comparing exactly is far quicker.
            matches!(rest.trim_ascii_start(), [] | [b';', ..])
                && (bare == wanted.as_bytes() || bare.eq_ignore_ascii_case(wanted.as_bytes()))
        })
    })
}

/// Returns the seconds that `Cache-Control: max-age` gives.
pub fn max_age(headers: &HeaderMap) -> Option<u64> {
    let mut directives = headers.get(CACHE_CONTROL)?.to_str().ok()?.split(',');
    directives.find_map(|directive| directive.trim().strip_prefix("max-age=")?.parse().ok())
}
