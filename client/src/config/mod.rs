//! The stub's config file, and those of the programs that its users move from.

mod blocking;
mod dnscrypt;
mod endpoint;
mod imported;
mod listeners;
mod routes;
mod schema;
pub(crate) mod stubby;
mod upstreams;

use std::path::Path;

use oblique_service::{Context, Failure};

pub(crate) use blocking::{BlockedAnswer, ListSource};
pub(crate) use endpoint::{Endpoint, UrlOrStamp};
pub(crate) use oblique_upstream::stamp::Role;
pub(crate) use routes::{OperatorTable, ServerListTable, Strategy};

pub(crate) use schema::{Config, PrivateNamePolicy};
pub(crate) use upstreams::validating;

/// Reads our own config, a `stubby.yml` or a `dnscrypt-proxy.toml`.
pub(crate) fn parse(text: &str, path: &Path) -> Result<Config, Failure> {
    let extension = path.extension().unwrap_or_default();
    if extension.eq_ignore_ascii_case("yml") || extension.eq_ignore_ascii_case("yaml") {
        return stubby::convert(text, path).context(path.display());
    }
    if !dnscrypt::is_its_config(text) {
        return Ok(Config::parse(text, path)?);
    }
    dnscrypt::convert(text, path).context(path.display())
}
